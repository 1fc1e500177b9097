"""What is timed. Each timing mode has a timer here, whose `round` holds all that lies between the two marks.

A timer is a prepared case on a rank. The gated modes share `time_behind_gate`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

from hccl_bench.measure.ranks import NotCapturable
from hccl_bench.operations.calls import Call
from hccl_bench.operations.registry import operation_of
from hccl_bench.operations.workload import Workload
from hccl_bench.ranks.worker.backends.base import Backend, Graph
from hccl_bench.ranks.worker.buffers import Bound
from hccl_bench.ranks.worker.member import Member


@dataclass(frozen=True)
class RoundOrder:
    """What the lead asks of one round."""

    calls: int
    warmup: int
    alone: bool = False  # the other groups stay idle
    gate_seconds: float = 0.0
    part: str = ""  # of the operation, in place of the whole
    most_captured: int = 0  # calls in a graph, which a longer round replays several times; 0 for no limit


@dataclass(frozen=True)
class RoundReport:
    """What a rank measured in one round. All times are in seconds."""

    samples: list[float]
    elapsed: float  # by the host's clock
    launch: float | None = None  # for each call
    queueing: float = 0.0  # from the gate's last launch until the last call was on the device
    in_time: bool = True  # that was before the first timed call began
    captured: int = 0  # the calls that this case has put in graphs since its last report
    kept_graphs: int = 0  # the used graphs that stay alive until the group closes


def time_behind_gate(member: Member, gate_seconds: float, lead_in: Call, issue: Call, calls: int) -> RoundReport:
    """Queues the gate, `lead_in`, a mark, the `calls` that `issue` makes, and a mark. The time is between the marks.

    `lead_in` must hold a collective, so that the ranks start together although their gates end apart.
    """
    backend, started = member.backend, perf_counter()
    # Without a task queue, a call that has returned is on the device, so the host's own clock will do.
    mark_host = backend.mark_host if backend.has_task_queue else perf_counter
    host_seconds = backend.between if backend.has_task_queue else lambda first, second: second - first
    member.phase += 1

    closing = mark_host()
    if gate_seconds:
        member.gate.close(gate_seconds)
    closed = mark_host()
    lead_in()
    start, issuing = backend.mark(), mark_host()
    issue()
    end, issued = backend.mark(), mark_host()
    not_begun = backend.has_task_queue or not backend.reached(start)
    backend.synchronize()

    queueing = host_seconds(closed, issued)
    if gate_seconds:
        member.gate.learn(host_seconds(closing, closed))
    return RoundReport(
        samples=[backend.between(start, end) / calls],
        elapsed=perf_counter() - started,
        launch=host_seconds(issuing, issued) / calls,
        queueing=queueing,
        in_time=queueing <= backend.between(closed, start) if backend.has_task_queue else not_begun,
    )


def post_all(backend: Backend, calls: Sequence[Bound]) -> None:
    """Waits only at the end, so that the device does not hand over between two streams after every call.

    Without a task queue the backend is NCCL, whose plain calls stay on the current stream and need no handover.
    """
    works = []
    for bound in calls:
        if bound.post and backend.has_task_queue:
            works.append(bound.post())
        else:
            bound.call()
    for work in works:
        work.wait()


class Timer:
    """Checks and times one case, from the command `prepare` until `release`."""

    def __init__(self, member: Member, workload: Workload) -> None:
        self.member, self.workload, self.backend = member, workload, member.backend
        self.operation = operation_of(workload.case)
        self._filled: list[Bound] = []
        self._latest: list[Bound] = []  # the calls of the round under way

    def check(self) -> str | None:
        bound = self.member.bind(self.workload)
        return self._verify(bound, bound.call)

    def take(self, order: RoundOrder) -> RoundReport:
        """Takes one round, after which the memory holds zeros again."""
        report = self.round(order)
        if self._latest and self._latest[0].spans is not None:
            spans = [bound.spans.pop() for bound in reversed(self._latest[order.warmup :]) if bound.spans]
            seconds = [self.backend.between(*span) for span in reversed(spans)]
            report = replace(report, samples=seconds if len(report.samples) > 1 else [fmean(seconds)])
        for bound in self._filled:
            bound.whole.zero_()
        self._filled, self._latest = [], []
        return report

    def round(self, order: RoundOrder) -> RoundReport:
        raise NotImplementedError

    def release(self) -> None:
        """Frees what the case holds on the device."""

    def _verify(self, bound: Bound, call: Call) -> str | None:
        def run() -> None:
            self.member.phase += 1
            call()
            self.backend.synchronize()
            self.member.phase += 1

        mismatch = self.operation.check(bound.context, run, self.member.pulse)
        bound.whole.zero_()
        return mismatch

    def _rotation(self, order: RoundOrder, count: int) -> list[Bound]:
        """Returns the next calls, on buffers that hold the operation's data."""
        self._latest = self.member.rotation(self.workload, count, order.part)
        self._filled += [bound for bound in dict.fromkeys(self._latest) if self.operation.fill(bound.context)]
        if self._filled:
            self.backend.synchronize()
        return self._latest

    def _warmed_up(self, order: RoundOrder) -> list[Call]:
        """Returns the round's calls, once the warm-up is over and the ranks have met."""
        calls = [bound.call for bound in self._rotation(order, order.warmup + order.calls)]
        for call in calls[: order.warmup]:
            call()
        self.member.meet(order.alone)
        return calls[order.warmup :]


class Pipelined(Timer):
    def round(self, order: RoundOrder) -> RoundReport:
        calls, started = self._warmed_up(order), perf_counter()
        if self.workload.case.is_direct:
            # As in hccl_test, the start follows a collective on the device. So a host that woke late adds nothing.
            self.member.align(order.alone)
        timed = self.backend.time(calls)
        return RoundReport([timed.seconds / order.calls], perf_counter() - started, timed.launch)


class Isolated(Timer):
    def round(self, order: RoundOrder) -> RoundReport:
        calls, started = self._warmed_up(order), perf_counter()
        timed = []
        for call in calls:
            self.member.meet(order.alone)
            timed.append(self.backend.time([call]))
        launches = sorted(each.launch for each in timed if each.launch is not None)
        launch = launches[len(launches) // 2] if launches else None
        return RoundReport([each.seconds for each in timed], perf_counter() - started, launch)


class Arrival(Timer):
    def round(self, order: RoundOrder) -> RoundReport:
        calls, started = self._warmed_up(order), perf_counter()
        return RoundReport([self._waiting_time(call) for call in calls], perf_counter() - started)

    def _waiting_time(self, call: Any) -> float:
        """Returns the time from entering the collective to its end. The rank that arrives last waits least."""
        work = call(async_op=True)
        entered = perf_counter()
        work.wait()
        self.backend.synchronize()
        return perf_counter() - entered


class Device(Timer):
    def round(self, order: RoundOrder) -> RoundReport:
        rotation = self._rotation(order, order.warmup + order.calls)
        warmup, timed = rotation[: order.warmup], rotation[order.warmup :]
        return self._behind_gate(order, warmup, partial(post_all, self.backend, timed))

    def _behind_gate(self, order: RoundOrder, warmup: Sequence[Bound], issue: Call) -> RoundReport:
        def lead_in() -> None:
            self.member.align(order.alone)
            # The gate has had the cache. And ranks leave a barrier apart, which would count in full. They leave this
            # call as they will leave the last timed one, so that skew cancels.
            post_all(self.backend, warmup[-1:])

        for bound in warmup[:-1]:
            bound.call()
        if warmup[:-1]:
            self.backend.synchronize()
        return time_behind_gate(self.member, order.gate_seconds, lead_in, issue, order.calls)


class _Capture(NamedTuple):
    graph: Graph
    calls: int
    bound: Bound  # keeps alive the tensors that the graph reads


class Replayed(Device):
    def __init__(self, member: Member, workload: Workload) -> None:
        super().__init__(member, workload)
        self._captures: dict[str, _Capture] = {}  # by the operation's part
        self._unreported = 0  # captured calls

    def check(self) -> str | None:
        bound = self.member.bind(self.workload)
        self.operation.fill(bound.context)
        return self._verify(bound, self._graph_of(bound, "", 1).replay)

    def round(self, order: RoundOrder) -> RoundReport:
        bound, *warmup = self._rotation(order, 1 + order.warmup)
        if bound.spans is not None:
            return super().round(order)  # a graph cannot hold the marks that time a stretch of a call
        most = order.most_captured or order.calls
        length = max(count for count in range(1, most + 1) if order.calls % count == 0)
        graph = self._graph_of(bound, order.part, length)

        def issue() -> None:
            for _ in range(order.calls // length):
                graph.replay()

        captured, self._unreported = self._unreported, 0
        report = self._behind_gate(order, warmup, issue)
        return replace(report, captured=captured, kept_graphs=len(self.member.kept_graphs))

    def release(self) -> None:
        while self._captures:
            self.member.retire(self._captures.popitem()[1].graph)

    def _graph_of(self, bound: Bound, part: str, calls: int) -> Graph:
        if part in self._captures:
            if self._captures[part].calls == calls:
                return self._captures[part].graph
            self.member.retire(self._captures.pop(part).graph)
        bound.call()  # HCCL sets up an algorithm's links at its first call, which a capture cannot hold
        self.backend.synchronize()
        kept = self.member.kept_graphs  # with one pool, their memory does not add up
        try:
            graph = self.backend.capture([bound.call] * calls, kept[-1].pool() if kept else None)
        except RuntimeError as error:
            raise NotCapturable(str(error)) from error
        self._captures[part] = _Capture(graph, calls, bound)
        self._unreported += calls
        graph.replay()  # the first replay also loads the graph
        self.backend.synchronize()
        return graph


TIMERS: dict[str, type[Timer]] = {
    "pipelined": Pipelined,
    "isolated": Isolated,
    "arrival": Arrival,
    "device": Device,
    "graph": Replayed,
}
