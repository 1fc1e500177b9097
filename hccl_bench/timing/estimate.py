"""Estimates a time and its confidence interval from rounds of samples. docs/statistics.md has the methods."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist, median, stdev
from typing import Any

from hccl_bench.cases.result import Measurement


@dataclass(frozen=True)
class Round:
    """The samples of one round. All times are in seconds."""

    samples: Mapping[int, Sequence[float]]  # by rank
    calls: int
    elapsed: float  # by the host's clock
    launch: float | None = None  # the slowest host's, for each call
    bursts: int = 1  # into which the calls were split, each behind its own gate

    @classmethod
    def of(cls, reports: Mapping[int, Mapping[str, Any]], calls: int) -> "Round":
        launches = [report["launch"] for report in reports.values() if report.get("launch") is not None]
        elapsed = max(report["elapsed"] for report in reports.values())
        samples = {rank: report["samples"] for rank, report in reports.items()}
        return cls(samples, calls, elapsed, max(launches, default=None))


WORST_FILED_ERROR = 0.25  # a time with a larger error is measured longer, and otherwise stays out of the database
_T_975 = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776}  # the 97.5% quantile of Student's t, by number of rounds
_EXACT_UP_TO = 200


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None
    high: float | None

    @property
    def error(self) -> float:
        """Returns half the interval, as a fraction of the value."""
        return math.inf if self.low is None or self.high is None else (self.high - self.low) / 2 / self.value


def estimate(rounds: Sequence[Sequence[float]]) -> Estimate:
    """Returns the median sample, with a 95% interval from the rounds, since a round's calls are correlated."""
    value = median(sample for samples in rounds for sample in samples)
    round_medians = sorted(median(samples) for samples in rounds)
    count = len(round_medians)
    if count == 1:
        return Estimate(value, None, None)
    if count in _T_975:  # too few for order statistics to reach 95%
        factor = math.exp(_T_975[count] * stdev(map(math.log, round_medians)) / math.sqrt(count))
        return Estimate(value, value / factor, value * factor)
    outside = _lower_order_statistic(count)
    return Estimate(value, min(round_medians[outside], value), max(round_medians[-1 - outside], value))


@cache
def _lower_order_statistic(count: int) -> int:
    """Returns the index of the sorted value at which the median's distribution-free 95% interval begins."""
    if count > _EXACT_UP_TO:
        return int(count / 2 - NormalDist().inv_cdf(0.975) * math.sqrt(count) / 2) - 1
    below, tail = 0, 1
    while (tail := tail + math.comb(count, below + 1)) <= 0.025 * 2**count:
        below += 1
    return below


def percentile(ordered: Sequence[float], percent: float) -> float:
    position = (len(ordered) - 1) * percent / 100
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)


def intervals_apart(change: float, one: Measurement, other: Measurement) -> bool:
    """Says whether a relative change between two measurements exceeds the sum of their relative half-intervals."""
    return change > one.uncertainty + other.uncertainty


def clearly_faster(one: Measurement, other: Measurement) -> bool:
    return intervals_apart(other.time_us / one.time_us - 1, one, other)
