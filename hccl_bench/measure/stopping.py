"""How many calls a round has, and when a case has had enough rounds. The sampler and the forecast both follow it."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from hccl_bench.plan.options import Options
from hccl_bench.timing.modes import RoundLimits, TimingMode

FIXED_ROUNDS = 7  # when only -n is given
KERNEL_ROUNDS = 6  # the profiler gives its samples only after the last round
FEWEST_ROUNDS = 5  # when the budget is spent
MOST_ROUNDS = 200
_FEWEST_LONG_ROUNDS, _LONG_BUDGETS = 3, 10  # so many rounds are enough when the budget is spent so many times over
_EXTENSION, _LEAST_EXTENDED_SECONDS = 4, 1.0  # a vague time for the database gets this many times its rounds and budget
_MOST_WARMUP = 10
_CLOCK_STEP = 1e-9


@dataclass(frozen=True)
class StoppingRule:
    options: Options
    limits: RoundLimits
    fixed_rounds: int | None

    @property
    def budget(self) -> float:
        return self.options.time_budget or self.limits.budget_seconds

    def calls(self, call_seconds: float) -> int:
        """Returns how many such calls make a round."""
        filling = round(self.limits.round_seconds / max(call_seconds, _CLOCK_STEP))
        return self.options.iters or min(max(filling, self.limits.least_calls), self.limits.most_calls)

    def warmup(self, calls: int, first_round: bool) -> int:
        """Returns the number of untimed calls before a round of `calls`."""
        if first_round and self.options.warmup_iters is not None:
            return self.options.warmup_iters
        if first_round and self.options.iters:
            return min(self.options.iters, _MOST_WARMUP)
        return int(calls > self.limits.least_calls)  # another case has just had the caches

    def stops(self, rounds: int, spent: float, precise: Callable[[], bool]) -> bool:
        """Says whether a case is finished after so many rounds, which took `spent` seconds."""
        if self.fixed_rounds:
            return rounds >= self.fixed_rounds
        return (
            rounds >= MOST_ROUNDS
            or (rounds >= FEWEST_ROUNDS and spent >= self.budget)
            or (rounds >= _FEWEST_LONG_ROUNDS and spent >= _LONG_BUDGETS * self.budget)
            or (rounds >= self.limits.enough_rounds and precise())
        )

    def allows_extension(self, rounds: int, spent: float) -> bool:
        """Says whether a case that has stopped may go on, because its time is too vague for the database."""
        if self.options.rounds or rounds >= MOST_ROUNDS:
            return False
        return spent < _LEAST_EXTENDED_SECONDS or not self.stops(
            rounds // _EXTENSION, spent / _EXTENSION, lambda: False
        )

    def expected_rounds(self, round_seconds: float, precise_after: float) -> int:
        """Returns the rounds of a case whose interval becomes narrow enough after `precise_after` of them."""

        def stops_after(rounds: int) -> bool:
            return self.stops(rounds, rounds * round_seconds, lambda: rounds >= precise_after)

        return self.fixed_rounds or bisect_left(range(MOST_ROUNDS), True, key=stops_after)


def stopping_rule(options: Options, mode: TimingMode, on_cpu: bool) -> StoppingRule:
    usual = KERNEL_ROUNDS if mode.profiled else FIXED_ROUNDS if options.iters else None
    return StoppingRule(options, mode.limits(on_cpu), options.rounds or usual)
