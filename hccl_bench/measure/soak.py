"""A soak: the loop's sessions, over and over, with a sampler that has every call checked."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Protocol

from hccl_bench.measure.loop import Loop, sessions
from hccl_bench.measure.sampling import Sampler
from hccl_bench.measure.trial import CaseSet
from hccl_bench.model.case import CaseKey
from hccl_bench.model.result import Result
from hccl_bench.timing.soak import SoakReport

_ROUND_SECONDS = 0.25
_MOST_CHECKS = 500  # in a round
_LEAST_LAPS = 4  # over the cases of a short soak
_TURN_SECONDS = 300.0  # for each session, where there are several; long beside the restart that a change may cost

Reports = Mapping[int, SoakReport]


class SoakListener(Protocol):
    def begin(self) -> None:
        """The first group is open, and the soak's time starts."""

    def checked(self, case_set: CaseSet, reports: Reports, warmup: bool) -> None: ...


class Soak(Sampler):
    """Takes the place of the loop's sampler."""

    def __init__(
        self, loop: Loop, seconds: float, soak_listener: SoakListener, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__(loop.plan, loop.ranks, loop.listener, loop.sampler.finish)
        loop.sampler = self
        self._loop, self._seconds, self._soak_listener, self._clock = loop, seconds, soak_listener, clock
        self._deadline = self._turn_seconds = math.inf
        self._round_seconds = _ROUND_SECONDS
        self._checks: dict[CaseKey, int] = defaultdict(lambda: 1)  # that fill a round
        self._warm: set[CaseKey] = set()  # on the group that is open
        self._timed: set[CaseKey] = set()  # since the case last failed
        self._failed: set[CaseKey] = set()
        self._given_up: set[CaseKey] = set()
        self._turn_cut_short = False
        self._variants_used = 0

    def run(self, sets: Sequence[CaseSet]) -> None:
        """Until the time is over, and every case has had a round."""
        turns = sessions(sets)
        if len(turns) > 1:
            self._turn_seconds = min(self._seconds / len(turns), _TURN_SECONDS)
        self._round_seconds = min(self._seconds / max(len(sets), 1) / _LEAST_LAPS, _ROUND_SECONDS)
        while any(map(self._due, sets)):
            for turn in turns:
                self._turn_cut_short = False
                self._loop.measure(filter(self._due, turn))

    def ended(self, rows: Sequence[Result]) -> None:
        """The loop has ended these cases after a fault. One that had been working comes back in the next turn."""
        key = rows[0].key
        if key in self._timed and rows[0].status == "failed":
            self._turn_cut_short = True
        else:
            self._given_up.add(key)
        self._timed.discard(key)
        self._failed.add(key)

    def forget_group(self) -> None:
        self._warm.clear()

    def window(self, queue: deque[CaseSet]) -> None:
        """A session's turn, in which its cases take a round each, again and again."""
        if self._deadline == math.inf:
            self._deadline = self._clock() + self._seconds
            self._soak_listener.begin()
        end = min(self._clock() + self._turn_seconds, self._deadline)
        while self._clock() < end and not self._turn_cut_short:
            self._take_round(queue[0])
            queue.rotate(-1)
        for case_set in filter(self._untried, queue):
            self._take_round(case_set)
        queue.clear()

    def _untried(self, case_set: CaseSet) -> bool:
        return case_set[0].key not in self._timed and case_set[0].key not in self._failed

    def _due(self, case_set: CaseSet) -> bool:
        return self._untried(case_set) or (self._clock() < self._deadline and case_set[0].key not in self._given_up)

    def _take_round(self, case_set: CaseSet) -> None:
        case = case_set[0]
        if case.key not in self._warm:  # a first call sets up links, which is no stall
            self._soak_listener.checked(case_set, self._ask_for(case_set, 1), warmup=True)
            self._warm.add(case.key)
            self.working_curves.add(case.curve)
        checks = self.plan.options.iters or self._checks[case.key]
        reports = self._ask_for(case_set, checks)
        self._soak_listener.checked(case_set, reports, warmup=False)
        self._timed.add(case.key)
        cycles = reports[case.ranks[0]].cycles
        seconds_a_check = max(median(cycles) * len(cycles) / checks, 1e-9)
        self._checks[case.key] = min(max(round(self._round_seconds / seconds_a_check), 1), _MOST_CHECKS)

    def _ask_for(self, case_set: CaseSet, checks: int) -> Reports:
        self.in_progress = [case_set]
        groups, workload = [case.ranks for case in case_set], self.plan.workload(case_set[0]).as_data()
        order = {"workload": workload, "checks": checks, "first_variant": self._variants_used}
        self._variants_used += checks
        answers = self.ranks.ask(groups, case_set[0].title(), "soak", **order)
        return {rank: SoakReport(**answer) for rank, answer in answers.items()}
