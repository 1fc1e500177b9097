"""One case being measured, with its rounds so far, and the one place where times become a row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import Any

from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Measurement, significant
from hccl_bench.hardware.known_settings import on_ai_cpu
from hccl_bench.hardware.support import COPIES_INCLUDED, copies_shares
from hccl_bench.measure.stopping import FEWEST_ROUNDS, StoppingRule
from hccl_bench.operations.registry import OPERATIONS, measured, operation_of
from hccl_bench.plan.plan import Plan
from hccl_bench.timing.estimate import WORST_FILED_ERROR, Estimate, Round, estimate, percentile
from hccl_bench.timing.modes import TIMINGS, TimingMode, is_lower_bound

LOWER_BOUND = "a lower bound, which leaves out the AI CPU's work on each call"
SHORT_BURSTS = "the host could queue only a few calls in advance, so the time may be about 1 us too high"
_FEW_CALLS = 4  # a burst's own hand-overs between streams are shared by its calls
_CLOCK_STEP = 1e-9

CaseSet = Sequence[Case]  # cases that run at the same time, each on its own group


@dataclass(frozen=True, kw_only=True)
class Times:
    """What the rounds of one case come to, in microseconds. A sweep and a soak each keep their samples in their way."""

    time: Estimate
    rounds: int
    calls: int  # in a round
    launches: Sequence[float]
    by_rank: Sequence[float]  # the median of each
    percentile: Callable[[float], float] | None = None  # of single calls
    short_bursts: bool = False

    def row(self, case: Case, plan: Plan, expansion: str, wrong: str, **further: Any) -> Measurement:
        """Returns the case's row, with the `further` columns. `wrong` says what the check found, if anything."""
        time, columns = self.time, further | {"rounds": self.rounds, "calls": self.calls, "expansion": expansion}
        if time.low is not None and time.high is not None:
            columns |= {"ci_low_us": significant(time.low), "ci_high_us": significant(time.high)}
            columns["noisy"] = time.error * 100 > plan.options.precision
        if self.launches:
            columns["launch_us"] = significant(median(self.launches), 4)
        if self.percentile:
            columns |= {f"p{percent}_us": significant(self.percentile(percent)) for percent in (50, 90, 99)}
        columns["rank_times_us"] = tuple(map(significant, self.by_rank))
        row = measured(case, significant(time.value), "wrong" if wrong else "ok", **columns)
        remarks = {
            COPIES_INCLUDED: copies_shares(plan.family, row),
            LOWER_BOUND: is_lower_bound(row),
            SHORT_BURSTS: self.short_bursts,
        }
        return replace(row, reason=wrong or "; ".join(remark for remark, applies in remarks.items() if applies))


@dataclass(eq=False)
class Trial:
    case_set: CaseSet
    plan: Plan
    mode: TimingMode
    rule: StoppingRule
    number: int  # by which the ranks know the prepared case
    expansion: str  # HCCL's mode
    calls: int = 1
    checked: bool = False
    wrong: dict[int, str] = field(default_factory=dict)
    rounds: list[Round] = field(default_factory=list)
    lone_rounds: list[Round] = field(default_factory=list)  # the first group, with the others idle
    numa_nodes: dict[int, int] = field(default_factory=dict)  # of each rank's host buffer, if it has one
    part_rounds: dict[str, list[Round]] = field(default_factory=dict)

    @property
    def spent(self) -> float:
        return sum(taken.elapsed for taken in self.rounds)

    def fit_calls(self, trial_round: Round) -> int:
        """Returns how many calls fill a round, going by this one."""
        if self.mode.gated:  # the host's clock also saw the gate
            return self.rule.calls(max(samples[0] for samples in trial_round.samples.values()))
        return self.rule.calls(trial_round.elapsed / trial_round.calls)

    def expected_seconds(self) -> float:
        per_round, fixed = self.spent / len(self.rounds), self.rule.fixed_rounds
        return per_round * fixed if fixed else max(per_round * FEWEST_ROUNDS, self.rule.budget)

    def progress(self) -> float:
        """Returns the share of its rounds that the case has had, if it is to use its whole budget."""
        count, fixed = len(self.rounds), self.rule.fixed_rounds
        return count / fixed if fixed else min(count / FEWEST_ROUNDS, self.spent / self.rule.budget)

    def finished(self, to_file: bool = False) -> bool:
        """Says whether the case has had enough rounds. One that is `to_file` gets more while its time is too vague."""

        def error() -> float:
            return max(estimate(_samples(case, self.rounds)).error for case in self.case_set)

        if not self.rule.stops(len(self.rounds), self.spent, lambda: error() * 100 <= self.plan.options.precision):
            return False
        extensible = to_file and not self.wrong and self.rule.allows_extension(len(self.rounds), self.spent)
        return not (extensible and error() > WORST_FILED_ERROR)

    def results(self) -> list[Measurement]:
        lone = estimate(_samples(self.case_set[0], self.lone_rounds)).value if self.lone_rounds else None
        return [self._result(case, lone) for case in self.case_set]

    def _result(self, case: Case, lone_us: float | None) -> Measurement:
        rounds = _samples(case, self.rounds)
        ordered = sorted(sample for samples in rounds for sample in samples)
        cut_up = sum(each.bursts > max(each.calls / _FEW_CALLS, 1) for each in self.rounds)
        times = Times(
            time=estimate(rounds),
            rounds=len(rounds),
            calls=self.calls,
            launches=[taken.launch * 1e6 for taken in self.rounds if taken.launch is not None],
            by_rank=_rank_times(case, self.rounds),
            percentile=partial(percentile, ordered) if self.mode.per_call else None,
            short_bursts=2 * cut_up >= len(rounds),
        )
        time_us = times.time.value
        parts_us = {part: estimate(_samples(case, taken)).value for part, taken in self.part_rounds.items()}
        operation = operation_of(case)
        columns = operation.metrics(self.plan.workload(case), time_us, parts_us) | {"checked": self.checked}
        by_rank = {part: _rank_times(case, taken) for part, taken in self.part_rounds.items()}
        columns |= operation.rank_metrics(case, by_rank)
        if self.numa_nodes:
            columns["numa_nodes"] = tuple(self.numa_nodes[rank] for rank in case.ranks)
        if case.groups == "all" and (lone_us or len(self.case_set) == 1):
            lone_us = lone_us or time_us
            columns |= {"lone_time_us": significant(lone_us), "slowdown": round(time_us / lone_us, 3)}
        if self.mode.needs == "graphs" and on_ai_cpu(self.expansion):
            # A graph cannot hold the marks around a call beside a matmul, so that time alone would lack the expansion.
            columns.pop("comm_slowdown", None)
        return times.row(case, self.plan, self.expansion, self._what_is_wrong(case), **columns)

    def _what_is_wrong(self, case: Case) -> str:
        if not (wrong := [rank for rank in case.ranks if rank in self.wrong]):
            return ""
        others = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
        return f"rank {wrong[0]}{others}: {self.wrong[wrong[0]]}"


def _rank_times(case: Case, rounds: Sequence[Round]) -> list[float]:
    """Returns each rank's median, in microseconds."""
    medians = (median(sample for taken in rounds for sample in taken.samples[rank]) for rank in case.ranks)
    return [max(seconds, _CLOCK_STEP) * 1e6 for seconds in medians]


def _samples(case: Case, rounds: Sequence[Round]) -> list[list[float]]:
    """Returns microseconds. A sample is the slowest rank's time, but a kernel's includes waiting for the others."""
    pick = min if TIMINGS[case.timing].profiled and not OPERATIONS[case.collective].rooted else max
    return [
        [
            max(pick(times), _CLOCK_STEP) * 1e6
            for times in zip(*(taken.samples[rank] for rank in case.ranks), strict=True)
        ]
        for taken in rounds
    ]
