"""Finds the cost of a model's step in stored runs. One run defines the step, and each run's own times price it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import CaseKey
from hccl_bench.cases.identity import case_identity, curve_identity
from hccl_bench.cases.result import Result, timed_and_right
from hccl_bench.models.step_messages import CountedStep, counted_steps
from hccl_bench.store.clusters import Cluster
from hccl_bench.store.past_runs import PastRun
from hccl_bench.store.run_folder import Dataset, read_plan, read_run
from hccl_bench.store.run_record import step_identity

Key = Callable[[Result], CaseKey]


@dataclass(frozen=True)
class StepCost:
    step: CountedStep
    times_us: Sequence[float | None]  # of one call of each message; None unless all its groups were timed and right

    @property
    def missing(self) -> int:
        return sum(time is None for time in self.times_us) + self.step.unplanned

    @property
    def known_us(self) -> float:
        pairs = zip(self.step.messages, self.times_us, strict=True)
        return sum(message.calls_per_step * (time or 0) for message, time in pairs)

    @property
    def time_us(self) -> float | None:
        """Returns the time of the whole step, or None if it is partial."""
        return None if self.missing else self.known_us


@dataclass(frozen=True)
class StepChange:
    base: StepCost
    new: StepCost
    counts_differ: bool = False  # the base was measured for another step, and is priced with the new side's counts

    @property
    def ratio(self) -> float | None:
        """Returns the new time divided by the base time, or None if either is partial."""
        return self.new.time_us / self.base.time_us if self.base.time_us and self.new.time_us else None


@dataclass(frozen=True)
class StepHistory:
    """One step on one cluster, in each run of its scenario, oldest first."""

    cluster: Cluster
    runs: Sequence[PastRun]
    costs: Sequence[StepCost]

    @property
    def earlier(self) -> list[int]:
        """Lists the places of the earlier runs that have a time for every message."""
        return [place for place, cost in enumerate(self.costs[:-1]) if not cost.missing]

    def since(self, place: int) -> StepChange:
        return StepChange(self.costs[place], self.costs[-1])


def priced(step: CountedStep, times: Mapping[CaseKey, float], key: Key = case_identity) -> StepCost:
    """Prices a step from these times. A message costs what the slowest of its groups costs."""

    def slowest(rows: Sequence[Result]) -> float | None:
        found = [times[own] for row in rows if (own := key(row)) in times]
        return max(found) if len(found) == len(rows) else None

    return StepCost(step, [slowest(message.rows) for message in step.messages])


def median_times(rows: Sequence[Result], key: Key = case_identity) -> dict[CaseKey, float]:
    """Returns each case's median over its repeats. A case that was wrong even once has no time."""
    repeats: dict[CaseKey, list[float]] = {}
    for row in timed_and_right(rows):
        repeats.setdefault(key(row), []).append(row.time_us)
    wrong = {key(row) for row in rows if row.status == "wrong"}
    return {case: median(times) for case, times in repeats.items() if case not in wrong}


def steps_of(run: Dataset) -> list[CountedStep]:
    if not (run.traits.measurements and step_identity(run.record)):
        return []
    return counted_steps(read_plan(run.path, run.record), run.rows)


def step_costs(run: Dataset) -> list[StepCost]:
    steps = steps_of(run)
    times = median_times(run.rows) if steps else {}
    return [priced(step, times) for step in steps]


def step_changes(base: Sequence[Dataset], new: Sequence[Dataset], key: Key) -> list[StepChange]:
    """Prices the new side's steps on both sides or, if it has none, those of the base. `key` pairs the cases."""
    in_base, in_new = ({own: run for run in side if (own := step_identity(run.record))} for side in (base, new))
    if not (defining := in_new or in_base):
        return []
    before, after = (median_times([row for run in side for row in run.rows], key) for side in (base, new))
    return [
        StepChange(priced(step, before, key), priced(step, after, key), bool(in_base) and identity not in in_base)
        for identity, run in defining.items()
        for step in steps_of(run)
    ]


def step_histories(clusters: Mapping[Cluster, Sequence[PastRun]]) -> list[StepHistory]:
    """Follows each step through the runs of its scenario on one cluster. The one that ran last comes first."""
    series: dict[tuple[Cluster, str], list[PastRun]] = {}
    for cluster, runs in clusters.items():
        for run in runs:
            if run.step:
                series.setdefault((cluster, run.step), []).append(run)
    histories = []
    for (cluster, _), runs in sorted(series.items(), key=lambda each: each[1][-1].started, reverse=True):
        steps = _newest_steps(runs)
        costs = [[priced(step, times) for step in steps] for times in map(_past_times, runs)]
        histories += [StepHistory(cluster, runs, own) for own in zip(*costs, strict=True)]
    return histories


def _newest_steps(runs: Sequence[PastRun]) -> list[CountedStep]:
    for run in reversed(runs):
        with suppress(UserError):  # a damaged plan must not end a history, and the run before has the same step
            return steps_of(read_run(run.about.path))
    return []


def _past_times(run: PastRun) -> dict[CaseKey, float]:
    curves, rows = list(map(curve_identity, run.rows.curves)), run.rows
    columns = zip(rows.curve.tolist(), rows.size_bytes.tolist(), rows.time_us.tolist(), strict=True)
    return {CaseKey(curves[curve], size): time for curve, size, time in columns if time > 0}
