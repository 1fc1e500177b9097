"""The collectives. Adding one means adding a record here."""

import re

from hccl_bench.base.errors import unknown
from hccl_bench.base.units import fold
from hccl_bench.operations import calls, layout
from hccl_bench.operations.collective import Collective

_DECORATION = re.compile(r"^(?:tensorcast|hcom|hccl|nccl)?(?:batch)?(.+?)(?:default|test|perf|perfmpi|aicpukernel)?$")


def _twice_others(n: int) -> float:
    return 2 * (n - 1) / n


def _others(n: int) -> float:
    return (n - 1) / n


def _whole(n: int) -> float:
    return 1.0 if n > 1 else 0.0


_UNEVEN = ("skew", "overlap")

# fmt: off
COLLECTIVES = {c.name: c for c in (
    Collective("allreduce", "every rank gets the reduction",
               layout.all_reduce, calls.all_reduce, _twice_others, "hcom_allReduce_", "all_reduce_test",
               reduces=True, in_database=True, simulator_op="tensor_cast.all_reduce.default"),
    Collective("allgather", "every rank gets every share",
               layout.all_gather, calls.all_gather, _others, "hcom_allGather_", "all_gather_test",
               split="shares", in_database=True, simulator_op="tensor_cast.all_gather.default"),
    Collective("reducescatter", "each rank gets a reduced share",
               layout.reduce_scatter, calls.reduce_scatter, _others, "hcom_reduceScatter_", "reduce_scatter_test",
               split="shares", reduces=True, in_database=True, simulator_op="tensor_cast.reduce_scatter.default"),
    Collective("alltoall", "equal parts between all pairs",
               layout.all_to_all, calls.all_to_all, _others, "hcom_alltoall_", "alltoall_test",
               split="pairs", in_database=True),
    Collective("alltoallv", "alltoall with split lists",
               layout.all_to_all, calls.all_to_all_v, _others, "hcom_alltoallv_", "alltoallv_test",
               split="pairs", axes=_UNEVEN, in_database=True, simulator_op="tensor_cast.all_to_all.default"),
    Collective("alltoallvc", "alltoall with a count matrix",
               layout.all_to_all, calls.all_to_all_vc, _others, "hcom_alltoallvc_", "alltoallvc_test",
               split="pairs", axes=_UNEVEN, vendor_call="all_to_all_vc", composed=calls.all_to_all_v),
    Collective("allgatherv", "allgather of uneven shares",
               layout.all_gather, calls.all_gather_v, _others, "hcom_allGatherv_", "all_gatherv_test",
               split="shares", axes=_UNEVEN,
               vendor_call="all_gather_into_tensor_uneven", composed=calls.all_gather_v_by_sends),
    Collective("reducescatterv", "reducescatter of uneven shares",
               layout.reduce_scatter, calls.reduce_scatter_v, _others, "hcom_reduceScatterv_", "reduce_scatterv_test",
               split="shares", reduces=True, axes=_UNEVEN,
               vendor_call="reduce_scatter_tensor_uneven", composed=calls.reduce_scatter_v_by_reduces),
    Collective("broadcast", "every rank gets the root's data",
               layout.broadcast, calls.broadcast, _whole, "hcom_broadcast_", "broadcast_test",
               rooted=True, in_database=True),
    Collective("reduce", "the root gets the reduction",
               layout.reduce, calls.reduce, _whole, "hcom_reduce_", "reduce_test",
               reduces=True, rooted=True),
    Collective("scatter", "each rank gets a root's share",
               layout.scatter, calls.scatter, _others, "hcom_scatter_", "scatter_test",
               split="shares", rooted=True,
               takes_async_op=False),  # torch-npu keeps each call's copy of the buffer until it is waited for
    Collective("sendrecv", "each rank sends to the next",
               layout.ring_shift, calls.ring_shift, _whole, "hcom_batchSendRecv_", None,
               least_devices=2, single_kernel=False),
)}
# fmt: on


def match_collective(spelling: str) -> Collective | None:
    """Finds the collective for any tool's spelling, such as all_reduce_test, hcom_allReduce_ or HcomAllGather."""
    return COLLECTIVES.get(bare_name(spelling))


def find_collective(spelling: str) -> Collective:
    if (collective := COLLECTIVES.get(spelling) or match_collective(spelling)) is None:
        raise unknown("collective", spelling, COLLECTIVES)
    return collective


def bare_name(spelling: str) -> str:
    """Removes a tool's prefix and suffix, so that all_reduce_test and hcom_allReduce_ both give allreduce."""
    match = _DECORATION.match(fold(spelling))
    return match[1] if match else ""
