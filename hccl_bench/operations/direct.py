"""--calls direct: each collective as libhccl's own function, with the arguments that hccl_test gives it."""

import ctypes
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from itertools import accumulate
from typing import Any

from hccl_bench.operations.collective import Collective
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.layout import Counts, Layout
from hccl_bench.operations.operation import BoundCall, RankContext

HCCL_OPS = {"sum": 0, "prod": 1, "max": 2, "min": 3}  # HcclReduceOp
_SEND, _RECEIVE = 0, 1  # HcclSendRecvType

# Without a type, ctypes would cut a count to 32 bits.
Count = ctypes.c_uint64


class _SendRecvItem(ctypes.Structure):
    _fields_ = (
        ("direction", ctypes.c_int),
        ("buffer", ctypes.c_void_p),
        ("count", Count),
        ("dtype", ctypes.c_int),
        ("peer", ctypes.c_uint32),
    )


def _array(values: Iterable[int]) -> Any:
    listed = list(values)
    return (Count * len(listed))(*listed)


def _counts_and_offsets(counts: list[int]) -> tuple[Any, Any]:
    return _array(counts), _array(accumulate(counts[:-1], initial=0))


@dataclass(frozen=True)
class _Operands:
    """One rank's buffers and counts, as C values."""

    send: ctypes.c_void_p
    receive: ctypes.c_void_p
    dtype: int
    op: int | None
    counts: Counts
    rank: int

    @property
    def whole(self) -> Count:
        return Count(self.counts.whole)

    @property
    def share(self) -> Count:
        return Count(self.counts.shares[self.rank])

    @property
    def shares(self) -> tuple[Any, Any]:
        return _counts_and_offsets(self.counts.shares)


def _all_to_all_v(o: _Operands) -> tuple[Any, ...]:
    sends, receives = _counts_and_offsets(o.counts.sends(o.rank)), _counts_and_offsets(o.counts.receives(o.rank))
    return o.send, *sends, o.dtype, o.receive, *receives, o.dtype


def _all_to_all_vc(o: _Operands) -> tuple[Any, ...]:
    matrix = _array(count for sender in range(o.counts.n) for count in o.counts.sends(sender))
    return o.send, matrix, o.dtype, o.receive, o.dtype


def _ring_shift(o: _Operands) -> tuple[Any, ...]:
    items = (_SendRecvItem * 2)(
        _SendRecvItem(_RECEIVE, o.receive, o.whole, o.dtype, (o.rank - 1) % o.counts.n),
        _SendRecvItem(_SEND, o.send, o.whole, o.dtype, (o.rank + 1) % o.counts.n),
    )
    return items, len(items)


# For each collective, its function and the arguments that come before the communicator and the stream.
_CALLS: dict[str, tuple[str, Callable[[_Operands], tuple[Any, ...]]]] = {
    "allreduce": ("HcclAllReduce", lambda o: (o.send, o.receive, o.whole, o.dtype, o.op)),
    "allgather": ("HcclAllGather", lambda o: (o.send, o.receive, o.share, o.dtype)),
    "reducescatter": ("HcclReduceScatter", lambda o: (o.send, o.receive, o.share, o.dtype, o.op)),
    "alltoall": ("HcclAlltoAll", lambda o: (o.send, o.share, o.dtype, o.receive, o.share, o.dtype)),
    "alltoallv": ("HcclAlltoAllV", _all_to_all_v),
    "alltoallvc": ("HcclAlltoAllVC", _all_to_all_vc),
    "allgatherv": ("HcclAllGatherV", lambda o: (o.send, o.share, o.receive, *o.shares, o.dtype)),
    "reducescatterv": ("HcclReduceScatterV", lambda o: (o.send, *o.shares, o.receive, o.share, o.dtype, o.op)),
    "broadcast": ("HcclBroadcast", lambda o: (o.send, o.whole, o.dtype, o.counts.root)),
    "reduce": ("HcclReduce", lambda o: (o.send, o.receive, o.whole, o.dtype, o.op, o.counts.root)),
    "scatter": ("HcclScatter", lambda o: (o.send, o.receive, o.share, o.dtype, o.counts.root)),
    "sendrecv": ("HcclBatchSendRecv", _ring_shift),
}
HCCL_FUNCTIONS = {collective: function for collective, (function, _) in _CALLS.items()}


@dataclass(frozen=True)
class DirectCollective(Collective):
    """A collective that runs on the current stream, without torch's events, copies and second stream."""

    def bind(self, context: RankContext) -> BoundCall:
        workload = context.workload
        operands = _Operands(
            send=_address(context.buffers["input"]),
            receive=_address(context.buffers["output"]),
            dtype=(DTYPES["uint8"] if workload.as_bytes else workload.dtype).hccl_type,
            op=HCCL_OPS.get(workload.case.reduce_op),
            counts=self.counts(workload),
            rank=context.rank,
        )
        function, arguments = _CALLS[self.name]
        return BoundCall(context.backend.direct_call(function, arguments(operands), context.group))


def _address(buffer: Any) -> ctypes.c_void_p:
    """Returns a buffer's address. An empty tensor has a null pointer, which HCCL would refuse."""
    return ctypes.c_void_p(buffer.untyped_storage().data_ptr() + buffer.storage_offset())


def _out_of_place(layout: Callable[[Counts, int], Layout], counts: Counts, rank: int) -> Layout:
    usual = layout(counts, rank)
    return replace(usual, output=usual.input) if usual.output is None else usual


@cache
def direct_form(collective: Collective) -> DirectCollective:
    """Returns the collective as hccl_test calls it, with reductions that write to a second buffer."""
    record: dict[str, Any] = {each.name: getattr(collective, each.name) for each in fields(collective)}
    record |= {"vendor_call": None, "composed": None}
    if collective.reduces:
        record["layout"] = partial(_out_of_place, collective.layout)
    return DirectCollective(**record)
