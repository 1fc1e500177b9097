"""The time left in a run: the plan's expected duration, corrected by how long its stretches have really taken."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hccl_bench.cases.case import Case, CaseKey
from hccl_bench.measure.duration import DurationModel, Stretch

_TRUST_SECONDS = 0.05  # a correction starts as if the model had been right for this long


@dataclass
class _Account:
    """The expected and the real seconds of the stretches of one kind."""

    ahead: float = 0.0  # the model's time for the stretches that have not begun
    begun: float = 0.0  # the model's time for the stretches that have begun
    spent: float = 0.0  # the real time that the begun stretches have taken so far
    to_finish: float = 0.0  # the time that they still need, going by their own rounds

    @property
    def correction(self) -> float:
        return (self.spent + self.to_finish + _TRUST_SECONDS) / (self.begun + _TRUST_SECONDS)


@dataclass
class _Pending:
    stretch: Stretch
    account: _Account
    taken: int = 0
    timed: float = 0.0
    after_first: float = 0.0  # the wait for the first round also holds the check
    to_finish: float = 0.0

    def heard(self, seconds: float, timed: float) -> None:
        if self.taken:
            self.after_first += seconds
        else:
            self.account.ahead -= self.stretch.seconds
            self.account.begun += self.stretch.seconds
        self.account.spent += seconds
        self.taken += 1
        self.timed += timed
        if rounds := self.stretch.rounds:
            each = self.after_first / (self.taken - 1) if self.taken > 1 else timed + rounds.seconds - rounds.timed
            self.expect(each * max(rounds.count(self.timed / self.taken, self.taken) - self.taken, 0))

    def expect(self, seconds: float) -> None:
        self.account.to_finish += seconds - self.to_finish
        self.to_finish = seconds


class Forecast:
    """Keeps the time left. Each method that reports progress takes the seconds since the one before."""

    def __init__(self, model: DurationModel, cases: Sequence[Case]) -> None:
        self._model = model
        self._accounts: dict[str | int, _Account] = defaultdict(_Account)
        self._pending: dict[CaseKey, list[_Pending]] = defaultdict(list)
        self.add(cases)

    def add(self, cases: Sequence[Case]) -> None:
        for stretch in self._model.stretches(cases, with_starts=not self._accounts):
            pending = _Pending(stretch, self._accounts[stretch.kind])
            pending.account.ahead += stretch.seconds
            for key in stretch.keys:
                self._pending[key].append(pending)

    def sampled(self, case: Case, seconds: float, timed: float) -> None:
        """Notes a round of the case. `timed` is the part of it that counts towards the case's budget."""
        for pending in self._pending.get(case.key, ()):
            if pending.stretch.rounds or not pending.taken:
                pending.heard(seconds, timed)
                seconds = 0  # a start comes first in the list, and takes nearly all of the wait

    def finished(self, case: Case, seconds: float) -> None:
        for pending in self._pending.get(case.key, ()):
            if pending.stretch.rounds:
                pending.account.spent += seconds
        self.drop(case)

    def drop(self, case: Case) -> None:
        """Stops expecting any time for the case."""
        for pending in self._pending.pop(case.key, ()):
            pending.expect(0)
            if not pending.taken and not any(key in self._pending for key in pending.stretch.keys):
                pending.account.ahead -= pending.stretch.seconds

    def seconds_left(self) -> float:
        accounts = self._accounts.items()
        return max(sum(each.ahead * self._correction(kind) + each.to_finish for kind, each in accounts), 0)

    def _correction(self, kind: str | int) -> float:
        """Returns real time over expected time. A size that has not been seen takes that of the nearest that has."""
        if isinstance(kind, int):
            seen = [other for other, account in self._accounts.items() if isinstance(other, int) and account.spent]
            size = kind
            kind = min(seen, key=lambda other: abs(other - size), default=kind)
        return self._accounts[kind].correction
