"""A soak takes turns at the loop's sessions, over and over, and has every call checked."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Protocol

from hccl_bench.cases.case import CaseKey
from hccl_bench.cases.result import Result
from hccl_bench.measure.gating import NotGated
from hccl_bench.measure.loop import Loop, sessions
from hccl_bench.measure.ranks import Answers, Command, Script
from hccl_bench.measure.trial import CaseSet
from hccl_bench.timing.modes import TIMINGS
from hccl_bench.timing.soak import SoakReport

_ROUND_SECONDS = 0.25
_MOST_CHECKS = 500  # in a round
_LEAST_LAPS = 4  # over the cases of a short soak
_TURN_SECONDS = 300.0  # for each session, where there are several; long beside the restart that a change may cost

Reports = Mapping[int, SoakReport]


class SoakListener(Protocol):
    def begin(self) -> None:
        """Starts the soak's time, once the first group is open."""

    def checked(self, case_set: CaseSet, reports: Reports, warmup: bool) -> None: ...

    def retimed(self, old: CaseSet, new: CaseSet) -> None:
        """Notes that these cases have another timing from now on."""


class Soak:
    def __init__(
        self, loop: Loop, seconds: float, soak_listener: SoakListener, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._sampler = loop.sampler
        self._loop, self._seconds, self._soak_listener, self._clock = loop, seconds, soak_listener, clock
        self._deadline = self._turn_seconds = math.inf
        self._round_seconds = _ROUND_SECONDS
        self._checks: dict[CaseKey, int] = defaultdict(lambda: 1)  # that fill a round
        self._timed: set[CaseKey] = set()  # since the case last failed
        self._failed: set[CaseKey] = set()
        self._given_up: set[CaseKey] = set()
        self._turn_cut_short = False
        self._variants_used = 0
        self._retimed: dict[CaseKey, CaseSet] = {}  # by the key that was planned

    def run(self, sets: Sequence[CaseSet]) -> None:
        """Soaks until the time is over and every case has had a round."""
        turns = sessions(sets)
        if len(turns) > 1:
            self._turn_seconds = min(self._seconds / len(turns), _TURN_SECONDS)
        self._round_seconds = min(self._seconds / max(len(sets), 1) / _LEAST_LAPS, _ROUND_SECONDS)
        while any(map(self._due, map(self._current, sets))):
            for turn in turns:
                self._turn_cut_short = False
                self._loop.take_turns(filter(self._due, map(self._current, turn)), self._turn)

    def ended(self, rows: Sequence[Result]) -> None:
        """Notes the cases that the loop has ended after a fault. One that had been working comes back next turn."""
        key = rows[0].key
        if key in self._timed and rows[0].status == "failed":
            self._turn_cut_short = True
        else:
            self._given_up.add(key)
        self._timed.discard(key)
        self._failed.add(key)

    def _turn(self, queue: deque[CaseSet]) -> Script[None]:
        """Takes a session's turn, in which its cases take a round each, again and again."""
        if self._deadline == math.inf:
            self._deadline = self._clock() + self._seconds
            self._soak_listener.begin()
        warm: set[CaseKey] = set()  # each turn has groups of its own
        end = min(self._clock() + self._turn_seconds, self._deadline)
        while self._clock() < end and not self._turn_cut_short:
            yield from self._take_round(queue, warm)
        for _ in range(len(queue)):
            if self._untried(queue[0]):
                yield from self._take_round(queue, warm)
            else:
                queue.rotate(-1)
        queue.clear()

    def _current(self, planned: CaseSet) -> CaseSet:
        return self._retimed.get(planned[0].key, planned)

    def _untried(self, case_set: CaseSet) -> bool:
        return case_set[0].key not in self._timed and case_set[0].key not in self._failed

    def _due(self, case_set: CaseSet) -> bool:
        return self._untried(case_set) or (self._clock() < self._deadline and case_set[0].key not in self._given_up)

    def _take_round(self, queue: deque[CaseSet], warm: set[CaseKey]) -> Script[None]:
        """Takes a round of the first case set, which then goes to the back."""
        if queue[0][0].key not in warm:
            try:
                yield from self._warm_up(queue[0])
            except NotGated as problem:
                queue[0] = self._fall_back(queue[0], str(problem))
            warm.add(queue[0][0].key)
        case_set, case = queue[0], queue[0][0]
        gating = self._sampler.gating(case_set) if TIMINGS[case.timing].gated else None
        checks = self._loop.plan.options.iters or self._checks[case.key]
        reports = yield from self._ask_for(case_set, checks, gating.speed.gate_seconds(1) if gating else 0)
        self._soak_listener.checked(case_set, reports, warmup=False)
        self._timed.add(case.key)
        if gating:
            gating.speed.learn(max(median(report.queueings) for report in reports.values()), launch=0, calls=1)
        cycles = reports[case.ranks[0]].cycles
        seconds_a_check = max(median(cycles) * len(cycles) / checks, 1e-9)
        self._checks[case.key] = min(max(round(self._round_seconds / seconds_a_check), 1), _MOST_CHECKS)
        queue.rotate(-1)

    def _warm_up(self, case_set: CaseSet) -> Script[None]:
        """Makes the first call, whose setting up of links is no stall, and then finds a gate that is long enough."""
        self._soak_listener.checked(case_set, (yield from self._ask_for(case_set, 1, 0)), warmup=True)
        self._sampler.working_curves.add(case_set[0].curve)

        def ask(calls: int, warmup: int, gate_seconds: float) -> Script[Answers]:
            reports = yield from self._ask_for(case_set, calls, gate_seconds)
            # The call that is in time counts, so that every case has a time.
            self._soak_listener.checked(case_set, reports, warmup=any(each.missed for each in reports.values()))
            return {
                rank: {"samples": each.times, "elapsed": 0, "queueing": max(each.queueings), "in_time": not each.missed}
                for rank, each in reports.items()
            }

        if TIMINGS[case_set[0].timing].gated:
            gating = yield from self._sampler.ready_gating(case_set)
            yield from gating.take_round(1, 0, ask)

    def _fall_back(self, case_set: CaseSet, problem: str) -> CaseSet:
        case, timing = case_set[0], TIMINGS[case_set[0].timing].fallback
        self._loop.note_fallback(problem, case)
        self._retimed[case.key] = retimed = [replace(each, timing=timing) for each in case_set]
        self._loop.listener.replaced(case_set, retimed)
        self._soak_listener.retimed(case_set, retimed)
        return retimed

    def _ask_for(self, case_set: CaseSet, checks: int, gate_seconds: float) -> Script[Reports]:
        self._sampler.in_progress = [case_set]
        groups, workload = [case.ranks for case in case_set], self._loop.plan.workload(case_set[0]).as_data()
        order = {"workload": workload, "checks": checks, "first_variant": self._variants_used}
        self._variants_used += checks
        answers = yield Command(case_set[0].title(), "soak", order | {"gate_seconds": gate_seconds}, groups)
        return {rank: SoakReport(**answer) for rank, answer in answers.items()}
