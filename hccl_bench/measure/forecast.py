"""The time left in a run: the plan's expected duration, corrected by how long its steps have really taken."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hccl_bench.measure.duration import DurationModel, Step
from hccl_bench.model.case import Case, CaseKey

_TRUST_SECONDS = 0.05  # the model weighs as much as this much of what was seen


@dataclass
class _Account:
    """Of the steps of one kind, in seconds."""

    ahead: float = 0.0  # as expected
    behind: float = 0.0  # as expected
    spent: float = 0.0  # really

    @property
    def correction(self) -> float:
        return (self.spent + _TRUST_SECONDS) / (self.behind + _TRUST_SECONDS)


@dataclass
class _Pending:
    step: Step
    left: float
    begun: bool = False


class Forecast:
    """Each method that reports progress takes the seconds since the one before."""

    def __init__(self, model: DurationModel, cases: Sequence[Case]) -> None:
        self._model = model
        self._accounts: dict[str | int, _Account] = defaultdict(_Account)
        self._pending: dict[CaseKey, list[_Pending]] = defaultdict(list)
        self.add(cases)

    def add(self, cases: Sequence[Case]) -> None:
        for step in self._model.steps(cases, with_starts=not self._accounts):
            pending = _Pending(step, step.seconds)
            self._accounts[step.kind].ahead += step.seconds
            for key in step.keys:
                self._pending[key].append(pending)

    def sampled(self, case: Case, seconds: float) -> None:
        for pending in self._pending.get(case.key, ()):
            if pending.begun and not pending.step.rounds:
                continue
            expected = pending.step.worth(seconds) if pending.begun else pending.step.once + pending.step.each_round
            self._settle(pending, min(expected, pending.left), seconds)
            seconds = 0  # a start comes first in the list, and takes nearly all of the wait

    def finished(self, case: Case, seconds: float) -> None:
        for pending in self._pending.pop(case.key, ()):
            if pending.step.rounds:
                self._settle(pending, pending.left, seconds)

    def drop(self, case: Case) -> None:
        """The case was not measured, so its time says nothing about the others."""
        for pending in self._pending.pop(case.key, ()):
            if not any(key in self._pending for key in pending.step.keys):
                self._accounts[pending.step.kind].ahead -= pending.left

    def _settle(self, pending: _Pending, expected: float, seconds: float) -> None:
        account = self._accounts[pending.step.kind]
        pending.begun = True
        pending.left -= expected
        account.ahead -= expected
        if seconds:
            account.behind += expected
            account.spent += seconds

    def seconds_left(self) -> float:
        return max(sum(account.ahead * self._correction(kind) for kind, account in self._accounts.items()), 0)

    def _correction(self, kind: str | int) -> float:
        """A size that has not been seen goes by the nearest that has."""
        if isinstance(kind, int):
            seen = [other for other, account in self._accounts.items() if isinstance(other, int) and account.spent]
            size = kind
            kind = min(seen, key=lambda other: abs(other - size), default=kind)
        return self._accounts[kind].correction
