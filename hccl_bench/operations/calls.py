"""The torch.distributed call of each collective, bound ahead so that timing covers only the call.

torch arrives inside `Operands`, which keeps this module importable without it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hccl_bench.operations.layout import Counts

Call = Callable[..., object]  # without arguments; some also take async_op
Transfers = Sequence[tuple[int, Any]]  # (peer, tensor)


@dataclass(frozen=True)
class Posted:
    """The works of a batch, as one work."""

    works: list[Any]

    def wait(self) -> None:
        for work in self.works:
            work.wait()


def bind_batch(
    dist: Any, group: Any, members: Sequence[int], sends: Transfers, receives: Transfers
) -> Callable[[], list[Any]]:
    """Returns a function that posts the transfers as one batch, which HCCL and NCCL need in order not to deadlock."""
    batch = [
        dist.P2POp(function, tensor, members[peer], group)
        for function, transfers in ((dist.irecv, receives), (dist.isend, sends))
        for peer, tensor in transfers
        if tensor.numel()
    ]
    return partial(dist.batch_isend_irecv, batch) if batch else list


@dataclass(frozen=True)
class Operands:
    dist: Any  # torch.distributed
    vendor: Any  # the backend's own additions to it, if any
    group: Any
    members: Sequence[int]  # world ranks, in group order
    rank: int  # place in the group
    counts: Counts
    input: Any
    output: Any
    op: Any

    @property
    def root(self) -> int:
        return self.members[self.counts.root]

    def newest(self, *names: str) -> Any:
        """Returns the first of these functions that this torch has. Later names are deprecated."""
        return next(getattr(self.dist, name) for name in names if hasattr(self.dist, name))

    def batch(self, sends: Transfers, receives: Transfers) -> Callable[[], list[Any]]:
        return bind_batch(self.dist, self.group, self.members, sends, receives)

    def exchange(self, sends: Transfers, receives: Transfers) -> Call:
        post = self.batch(sends, receives)

        def call(async_op: bool = False) -> Posted:
            posted = Posted(post())
            if not async_op:
                posted.wait()
            return posted

        return call


def all_reduce(o: Operands) -> Call:
    return partial(o.dist.all_reduce, o.input, op=o.op, group=o.group)


def reduce(o: Operands) -> Call:
    return partial(o.dist.reduce, o.input, o.root, op=o.op, group=o.group)


def broadcast(o: Operands) -> Call:
    return partial(o.dist.broadcast, o.input, o.root, group=o.group)


def all_gather(o: Operands) -> Call:
    # The list form would pad and copy on an NPU.
    return partial(o.newest("all_gather_single", "all_gather_into_tensor"), o.output, o.input, group=o.group)


def reduce_scatter(o: Operands) -> Call:
    function = o.newest("reduce_scatter_single", "reduce_scatter_tensor")
    return partial(function, o.output, o.input, op=o.op, group=o.group)


def scatter(o: Operands) -> Call:
    shares = list(o.input.split(o.counts.shares)) if o.rank == o.counts.root else None
    return partial(o.dist.scatter, o.output, shares, o.root, group=o.group)


def all_to_all(o: Operands) -> Call:
    return partial(o.dist.all_to_all_single, o.output, o.input, group=o.group)


def all_to_all_v(o: Operands) -> Call:
    # Split lists, even equal ones, are what makes HCCL run AlltoAllV.
    splits = o.counts.receives(o.rank), o.counts.sends(o.rank)
    return partial(o.dist.all_to_all_single, o.output, o.input, *splits, group=o.group)


def all_to_all_vc(o: Operands) -> Call:
    matrix = [o.counts.sends(sender) for sender in range(o.counts.n)]
    return partial(o.vendor.all_to_all_vc, o.output, o.input, matrix, group=o.group)


def all_gather_v(o: Operands) -> Call:
    return partial(
        o.vendor.all_gather_into_tensor_uneven, o.output, o.input, output_split_sizes=o.counts.shares, group=o.group
    )


def reduce_scatter_v(o: Operands) -> Call:
    return partial(
        o.vendor.reduce_scatter_tensor_uneven,
        o.output,
        o.input,
        input_split_sizes=o.counts.shares,
        op=o.op,
        group=o.group,
    )


def ring_shift(o: Operands) -> Call:
    n = o.counts.n
    return o.exchange([((o.rank + 1) % n, o.input)], [((o.rank - 1) % n, o.output)])


def all_gather_v_by_sends(o: Operands) -> Call:
    shares = o.output.split(o.counts.shares)
    peers = [peer for peer in range(o.counts.n) if peer != o.rank]
    exchange = o.exchange([(peer, o.input) for peer in peers], [(peer, shares[peer]) for peer in peers])

    def call() -> None:
        shares[o.rank].copy_(o.input)
        exchange()

    return call


def reduce_scatter_v_by_reduces(o: Operands) -> Call:
    shares = o.input.split(o.counts.shares)
    owners = [(member, share) for member, share in zip(o.members, shares, strict=True) if share.numel()]

    def call() -> None:
        for member, share in owners:
            o.dist.reduce(share, member, op=o.op, group=o.group)
        o.output.copy_(shares[o.rank])

    return call
