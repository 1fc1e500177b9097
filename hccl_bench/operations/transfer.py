"""transfer: data goes one way, from a group's first ranks to the others, as a KV cache or a model's weights do.

The senders' buffers are laid end to end, and each receiver gets an equal stretch of that whole.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from hccl_bench.base.units import plural
from hccl_bench.cases.case import Case
from hccl_bench.operations.calls import Posted, bind_batch
from hccl_bench.operations.layout import Layout, Piece
from hccl_bench.operations.operation import BoundCall, Operation, RankContext, Site, Size, SizeRequest
from hccl_bench.operations.workload import Workload

_BATCH_BLOCKS = 1024  # of one rank; HCCL limits the sends and receives that one group call can hold
_FROM_BARRIER = "from a barrier"


def sender_count(case: Case) -> int:
    return int(case.senders) if case.senders.isdecimal() else case.num_devices // 2


class Flow(NamedTuple):
    """The elements that one sender sends to one receiver. Ranks are places in the group."""

    sender: int
    receiver: int
    source_at: int
    at: int  # in the receiver's buffer
    length: int


@dataclass(frozen=True)
class Routes:
    """Who sends what to whom. All lengths are in elements of the case's dtype."""

    senders: int
    receivers: int
    length: int  # of one sender's buffer
    blocks: int

    @classmethod
    def of(cls, workload: Workload) -> "Routes":
        case, senders = workload.case, sender_count(workload.case)
        return cls(senders, case.num_devices - senders, case.size_bytes // workload.dtype.itemsize, int(case.blocks))

    @property
    def most_peers(self) -> int:
        """Returns a bound on the number of peers that any rank has."""
        return -(-max(self.senders, self.receivers) // min(self.senders, self.receivers)) + 1

    def flows(self, rank: int) -> Iterator[Flow]:
        """Yields the flows that start or end at this rank."""
        total = self.senders * self.length
        for peer in range(self.senders, self.senders + self.receivers) if rank < self.senders else range(self.senders):
            sender, receiver = sorted((rank, peer))
            first, end = (total * (receiver - self.senders + step) // self.receivers for step in (0, 1))
            start, stop = max(first, sender * self.length), min(end, (sender + 1) * self.length)
            if start < stop:
                yield Flow(sender, receiver, start - sender * self.length, start - first, stop - start)

    def cuts(self, flow: Flow) -> list[int]:
        """Returns where the flow's pieces start, and its end. A block that two receivers share is two pieces."""
        start, stop = flow.source_at, flow.source_at + flow.length
        nearby = range(start * self.blocks // self.length, stop * self.blocks // self.length + 1)
        edges = (block * self.length // self.blocks for block in nearby)
        return [0, *(edge - start for edge in edges if start < edge < stop), flow.length]


@dataclass(frozen=True)
class Transfer(Operation):
    _: KW_ONLY
    axes: tuple[str, ...] = ("senders", "blocks", "overlap")
    in_database: bool = True
    least_devices: int = 2

    def algorithms(self, asked: str, vendor_calls: Collection[str], as_bytes: bool) -> list[str]:
        return ["bytes" if as_bytes and asked == "native" else asked]

    def in_form(self, case: Case, algorithm: str) -> Case:
        """A row has the number of senders, so that the same traffic is the same case however it was asked for."""
        return replace(case, algorithm=algorithm, senders=str(max(sender_count(case), 1)))

    def for_case(self, case: Case) -> Operation:
        return _INCAST if 2 * sender_count(case) > case.num_devices else self

    def sizes(self, request: SizeRequest, itemsize: int, n: int) -> list[Size]:
        return request.in_whole_elements(itemsize)

    def obstacle(self, workload: Workload, site: Site) -> str:
        routes = Routes.of(workload)
        if routes.receivers < 1:
            return f"no rank is left to receive; give --devices {routes.senders + 1} or more, or fewer --senders"
        if routes.length < routes.blocks:
            return f"this size has too few elements for {plural(routes.blocks, 'block')}"
        if routes.senders * routes.length < routes.receivers:
            return f"this size has too few elements for {plural(routes.receivers, 'receiver')}"
        return ""

    def buffer_bytes(self, workload: Workload, rank: int) -> dict[str, int]:
        layout = _layout(workload, rank)
        return {"input": layout.input * workload.itemsize, "output": (layout.output or 0) * workload.itemsize}

    def footprint(self, workload: Workload) -> int:
        routes = Routes.of(workload)
        return max(routes.length, -(-routes.senders * routes.length // routes.receivers)) * workload.dtype.itemsize

    def bind(self, context: RankContext) -> BoundCall:
        batches = _batches(context)

        def call() -> None:
            for batch in batches:
                Posted(batch()).wait()

        return BoundCall(call, lambda: Posted([work for batch in batches for work in batch()]))

    def bind_part(self, context: RankContext, part: str) -> BoundCall:
        """In calls that follow each other, a receiver holds all its senders to one pace. So each starts afresh here."""
        backend, transfer = context.backend, self.bind(context).call
        spans: list[tuple[Any, Any]] = []

        def call() -> None:
            backend.barrier(context.group)
            start = backend.mark()
            transfer()
            spans.append((start, backend.mark()))

        return BoundCall(call, spans=spans)

    def check(self, context: RankContext, run: Callable[[], None], pulse: Callable[[], None]) -> str | None:
        from hccl_bench.operations.collective_check import check_layout  # planning needs no numpy

        routes = Routes.of(context.workload)
        shortest = min(routes.length // routes.blocks, routes.senders * routes.length // routes.receivers)
        return check_layout(context, _layout(context.workload, context.rank), shortest, run, pulse)

    def bus_bytes(self, case: Case) -> float:
        """Returns the bytes that pass through the busiest rank's links."""
        senders = sender_count(case)
        return case.size_bytes * max(senders / max(case.num_devices - senders, 1), 1)

    def rank_metrics(self, case: Case, parts_us: Mapping[str, Sequence[float]]) -> dict[str, Any]:
        if _FROM_BARRIER not in parts_us:
            return {}
        rates = [1 / time_us for time_us in parts_us[_FROM_BARRIER][: sender_count(case)]]
        total = sum(rates)
        return {"sender_shares": tuple(round(rate / total, 4) for rate in rates)}


def _layout(workload: Workload, rank: int) -> Layout:
    """Returns the rank's layout, in elements of the dtype that the backend sees."""
    routes, scale = Routes.of(workload), workload.dtype.itemsize // workload.itemsize
    if rank < routes.senders:
        return Layout(routes.length * scale, 0, list)
    pieces = [Piece(f.at * scale, f.length * scale, f.sender, f.source_at * scale) for f in routes.flows(rank)]
    return Layout(0, sum(piece.length for piece in pieces), lambda: pieces)


def _batches(context: RankContext) -> list[Callable[[], list[Any]]]:
    """Binds the rank's batches. Each has blocks for every peer, and both ends put a block into the same batch."""
    workload, rank = context.workload, context.rank
    routes, scale = Routes.of(workload), workload.dtype.itemsize // workload.itemsize
    sending, per_peer = rank < routes.senders, max(_BATCH_BLOCKS // routes.most_peers, 1)
    buffer = context.typed("input" if sending else "output")
    batches: dict[int, list[tuple[int, Any]]] = defaultdict(list)
    for flow in routes.flows(rank):
        peer, at = (flow.receiver, flow.source_at) if sending else (flow.sender, flow.at)
        lengths = [(stop - start) * scale for start, stop in pairwise(routes.cuts(flow))]
        for index, block in enumerate(buffer.narrow(0, at * scale, flow.length * scale).split(lengths)):
            batches[index // per_peer].append((peer, block))
    dist, group, members = context.torch.distributed, context.group, context.members
    return [
        bind_batch(dist, group, members, blocks if sending else (), () if sending else blocks)
        for blocks in batches.values()
    ]


TRANSFER = Transfer("transfer", "one way, from the first ranks to the others")
_INCAST = replace(TRANSFER, parts=(_FROM_BARRIER,))
