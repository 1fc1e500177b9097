"""A round of a soak on a rank: every call is filled, timed and checked."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

from hccl_bench.operations.calls import Call
from hccl_bench.operations.workload import Workload
from hccl_bench.ranks.worker.backends.base import Timed
from hccl_bench.ranks.worker.member import Member
from hccl_bench.ranks.worker.timers import Device, RoundOrder
from hccl_bench.timing.soak import SoakReport

_TICK_SECONDS = 0.02


class SoakRound(Device):
    def __init__(self, member: Member, workload: Workload) -> None:
        super().__init__(member, workload)
        self._report = SoakReport()
        self._issued_before: int | None = None  # while this rank is inside a barrier or a call
        self._waited = 0.0
        self._cycle_start = perf_counter()

    def soak(self, checks: int, first_variant: int, gate_seconds: float) -> SoakReport:
        """Makes this many checks, and times every call in them. With `gate_seconds` of 0 there is no gate."""
        bound, report = self.member.bind(self.workload), self._report

        def timed_call() -> None:
            self._meet()
            with self._communicating():
                timed = self._time_gated(bound.call, gate_seconds) if gate_seconds else self.backend.time([bound.call])
            report.times.append(timed.seconds)
            report.launches += [] if timed.launch is None else [timed.launch]
            cycle, waited = self._end_cycle()
            report.cycles.append(cycle)
            report.waits.append(waited)

        with self._watching():
            for variant in range(first_variant, first_variant + checks):
                varied = replace(bound, context=replace(bound.context, variant=variant))
                if mismatch := self._verify(varied, timed_call):
                    report.wrong.append((len(report.times) - 1, mismatch))
            self._meet()  # so that a stall in the last comparison is seen too
        cycle, waited = self._end_cycle()
        report.cycles[-1] += cycle
        report.waits[-1] += waited
        self.release()
        return report

    def _time_gated(self, call: Call, gate_seconds: float) -> Timed:
        def issue() -> None:
            self._issued_before = self._issued()  # the gate's barrier is not what this rank waits for
            call()

        taken = self._behind_gate(RoundOrder(calls=1, warmup=0, gate_seconds=gate_seconds), [], issue)
        self._report.queueings.append(taken.queueing)
        if not taken.in_time:
            self._report.missed.append(len(self._report.times))
        return Timed(taken.samples[0], taken.launch)

    def _meet(self) -> None:
        with self._communicating():
            self.member.meet(alone=False)

    def _end_cycle(self) -> tuple[float, float]:
        started, self._cycle_start = self._cycle_start, perf_counter()
        waited, self._waited = self._waited, 0.0
        return self._cycle_start - started, waited

    def _issued(self) -> int:
        _, issued, _ = self.member.position()
        return issued

    @contextlib.contextmanager
    def _communicating(self) -> Iterator[None]:
        self._issued_before = self._issued()
        yield
        self._issued_before = None

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Counts the ticks at which this rank has issued a call and waits for it.

        In a stall, every rank's call is slow. But a rank that is frozen, busy or late counts no ticks.
        """
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_TICK_SECONDS):
                if (before := self._issued_before) is not None and self._issued() > before:
                    self._waited += _TICK_SECONDS

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
