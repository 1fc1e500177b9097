"""All that a soak knows of one case, in memory that does not grow with its calls."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import median
from typing import NamedTuple

from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Result, significant, unmeasured
from hccl_bench.measure.trial import Times
from hccl_bench.plan.plan import Plan
from hccl_bench.store.soak_log import CasePeriod, curve_key
from hccl_bench.timing.estimate import Estimate, estimate
from hccl_bench.timing.soak import Histogram, SoakReport, slowest, timed_calls

_ROUNDS_KEPT = 64


class _Medians(NamedTuple):
    """The figures of one round. Times are in seconds."""

    time: float
    launch: float | None
    by_rank: "array[float]"


@dataclass
class _Counts:
    calls: int = 0
    wrong: int = 0
    stalls: int = 0
    times: Histogram = field(default_factory=Histogram)


class CaseTally:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.total, self._period = _Counts(), _Counts()
        self.first_wrong = self.first_fault = ""
        self._rounds = self._calls_a_round = 0
        self._kept: list[_Medians] = []
        self._stride = 1  # every so many rounds is kept, so that those kept span the whole soak

    def count(self, calls: int = 0, wrong: int = 0, stalls: int = 0) -> None:
        for counts in (self.total, self._period):
            counts.calls += calls
            counts.wrong += wrong
            counts.stalls += stalls

    def add_times(self, reports: Mapping[int, SoakReport]) -> None:
        own = [reports[rank] for rank in self.case.ranks]
        if not (calls := timed_calls(own)):
            return
        own = [replace(report, times=[report.times[call] for call in calls]) for report in own]
        times = slowest(own)
        if self._rounds % self._stride == 0:
            launch = max((median(report.launches) for report in own if report.launches), default=None)
            self._kept.append(_Medians(median(times), launch, array("f", (median(each.times) for each in own))))
        if len(self._kept) == _ROUNDS_KEPT:
            self._kept, self._stride = self._kept[::2], self._stride * 2
        self._rounds, self._calls_a_round = self._rounds + 1, len(times)
        for counts in (self.total, self._period):
            counts.times.add(times)

    def retime(self, case: Case) -> None:
        """Changes the case's timing. The counts of calls are kept, and the times so far are dropped."""
        self.case, self._kept = case, []
        self._rounds, self._stride = 0, 1
        self.total.times, self._period.times = Histogram(), Histogram()

    def end_period(self) -> CasePeriod | None:
        """Ends the period and returns it, or None if the case has made no call in it."""
        period, self._period = self._period, _Counts()
        if not period.calls:
            return None
        return CasePeriod(
            curve=self.case.curve.title(),
            key=curve_key(self.case.curve),
            size_bytes=self.case.size_bytes,
            calls=period.calls,
            wrong=period.wrong,
            stalls=period.stalls,
            median_us=_microseconds(period.times.percentile(50)) if period.times.count else None,
            slowest_us=_microseconds(period.times.percentile(100)) if period.times.count else None,
        )

    def result(self, plan: Plan, expansion: str) -> Result:
        """Returns the row so far."""
        total = self.total
        wrong = self.first_wrong and f"{total.wrong:,} of {total.calls:,} calls; the first {self.first_wrong}"
        if self.first_fault and not wrong:
            return unmeasured(self.case, "failed", self.first_fault)
        if not total.times.count:
            return unmeasured(self.case, "wrong" if wrong else "planned", wrong)
        # The time is the median of all calls, and its interval comes from the rounds that were kept.
        time_us = _microseconds(total.times.percentile(50))
        spread = estimate([[_microseconds(kept.time)] for kept in self._kept])
        times = Times(
            time=Estimate(time_us, spread.low and min(spread.low, time_us), spread.high and max(spread.high, time_us)),
            rounds=self._rounds,
            calls=self._calls_a_round,
            launches=[kept.launch * 1e6 for kept in self._kept if kept.launch is not None],
            by_rank=[_microseconds(median(own)) for own in zip(*(kept.by_rank for kept in self._kept), strict=True)],
            percentile=lambda percent: _microseconds(total.times.percentile(percent)),
        )
        return times.row(self.case, plan, expansion, wrong, checked=True)


def _microseconds(seconds: float) -> float:
    return significant(max(seconds * 1e6, 1e-3), 4)
