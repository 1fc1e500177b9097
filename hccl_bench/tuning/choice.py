"""Chooses among settings: each is measured once, and the best must then beat the defaults again.

The best of many noisy measurements looks better than it is, so only the second step's figures are reported.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean, stdev

from hccl_bench.cases.case import CaseKey
from hccl_bench.tuning.candidates import Candidate

LEAST_GAIN = 0.02  # a smaller one is not worth leaving the vendor's defaults
FEWEST_PAIRS, MOST_PAIRS = 3, 8
_FINALISTS = 2  # that may fail to hold before the defaults are kept
DEFAULTS: Candidate = {}

Times = Mapping[CaseKey, float]  # microseconds
Measure = Callable[[Candidate], Times]  # with fresh workers each time


class RuledOut(Exception):
    """A candidate hung, crashed, gave wrong data, or cannot run a case."""


@dataclass(frozen=True)
class Confirmation:
    """The result of a paired t test. A gain is the share of the defaults' time that is saved."""

    pairs: int
    gain: float
    low: float  # of its 95% interval
    high: float
    defaults_us: float  # a step's time
    tuned_us: float
    worst_case: CaseKey
    worst_change: float  # its time over its time under the defaults, less 1

    @property
    def holds(self) -> bool:
        return self.low > 0 and self.gain >= LEAST_GAIN

    @property
    def hopeless(self) -> bool:
        return self.gain <= 0 or self.high < LEAST_GAIN


@dataclass
class Entry:
    """A candidate, and what became of it."""

    candidate: Candidate
    first_gain: float | None = None
    ruled_out: str = ""  # why
    confirmation: Confirmation | None = None


@dataclass
class Tuner:
    """Screens candidates and confirms the best. Its `entries` stay valid if `run` is interrupted."""

    weights: Mapping[CaseKey, float]
    measure: Measure
    entries: list[Entry] = field(default_factory=list)
    winner: Entry | None = None
    # Gives the device memory that a communicator took under a candidate, where that was measured.
    memory_bytes: Callable[[Candidate], int | None] = lambda candidate: None

    def run(self, candidates: Sequence[Candidate], combine: bool = False) -> None:
        """Tries the candidates. With `combine` each changes one setting, and the best are also tried together."""
        self.entries = [Entry(candidate) for candidate in candidates]
        defaults_us = self._step_us(self.measure(DEFAULTS))
        for entry in self.entries:
            self._screen(entry, defaults_us)
        best_values = {name: value for entry in self._promising()[::-1] for name, value in entry.candidate.items()}
        if combine and len(best_values) > 1:
            self.entries.append(Entry(best_values))
            self._screen(self.entries[-1], defaults_us)
        disappointments = 0
        for entry in self._promising():
            self._confirm(entry)
            if entry.confirmation and entry.confirmation.holds:
                self.winner = entry
                return
            disappointments += not entry.ruled_out
            if disappointments == _FINALISTS:
                return

    def _step_us(self, times: Times) -> float:
        return sum(self.weights[key] * time_us for key, time_us in times.items())

    def _promising(self) -> list[Entry]:
        """Returns the candidates that gained, the best first. Each setting counts as a small loss, to prefer few."""
        gaining = [entry for entry in self.entries if (entry.first_gain or 0) >= LEAST_GAIN]
        return sorted(gaining, key=lambda entry: len(entry.candidate) * LEAST_GAIN / 2 - (entry.first_gain or 0))

    def _screen(self, entry: Entry, defaults_us: float) -> None:
        try:
            entry.first_gain = 1 - self._step_us(self.measure(entry.candidate)) / defaults_us
        except RuledOut as why:
            entry.ruled_out = str(why)

    def _confirm(self, entry: Entry) -> None:
        pairs: list[tuple[Times, Times]] = []
        while len(pairs) < MOST_PAIRS:
            try:
                # The order alternates, so that a steady drift favours neither side.
                if len(pairs) % 2:
                    tuned, defaults = self.measure(entry.candidate), self.measure(DEFAULTS)
                else:
                    defaults, tuned = self.measure(DEFAULTS), self.measure(entry.candidate)
            except RuledOut as why:
                entry.ruled_out = str(why)
                return
            pairs.append((defaults, tuned))
            if len(pairs) >= FEWEST_PAIRS and ((found := self._judge(pairs)).holds or found.hopeless):
                break
        entry.confirmation = self._judge(pairs)

    def _judge(self, pairs: Sequence[tuple[Times, Times]]) -> Confirmation:
        from scipy.special import stdtrit  # Student's t; only a confirmation needs it

        steps = [(self._step_us(defaults), self._step_us(tuned)) for defaults, tuned in pairs]
        logs = [math.log(tuned / defaults) for defaults, tuned in steps]
        margin = stdtrit(len(logs) - 1, 0.975) * stdev(logs) / math.sqrt(len(logs))
        ratios = {key: geometric_mean(tuned[key] / defaults[key] for defaults, tuned in pairs) for key in pairs[0][0]}
        worst = max(ratios, key=ratios.__getitem__)
        return Confirmation(
            pairs=len(pairs),
            gain=1 - math.exp(fmean(logs)),
            low=1 - math.exp(fmean(logs) + margin),
            high=1 - math.exp(fmean(logs) - margin),
            defaults_us=geometric_mean(defaults for defaults, _ in steps),
            tuned_us=geometric_mean(tuned for _, tuned in steps),
            worst_case=worst,
            worst_change=ratios[worst] - 1,
        )
