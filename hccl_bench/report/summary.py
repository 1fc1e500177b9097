"""The few numbers that characterise a curve."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from hccl_bench.cases.result import Measurement, by_curve, timed_and_right
from hccl_bench.hardware.expectations import share_of_nominal
from hccl_bench.store.run_folder import Dataset
from hccl_bench.timing.intervals import intervals_apart

CLIFF_DROP = 0.25


@dataclass(frozen=True)
class Cliff:
    before: Measurement
    after: Measurement

    @property
    def drop(self) -> float:
        return 1 - self.after.algbw_gb_s / self.before.algbw_gb_s


@dataclass(frozen=True)
class CurveSummary:
    dataset: Dataset
    rows: list[Measurement]  # those measured and right
    peak: Measurement
    share_of_nominal: float | None
    latency_us: float
    half_peak_bytes: int
    cliffs: list[Cliff]


def summarise(dataset: Dataset) -> Iterator[CurveSummary]:
    for rows in by_curve(timed_and_right(dataset.rows)):
        peak = max(rows, key=lambda row: row.algbw_gb_s)
        share = share_of_nominal(peak, dataset.topology)
        half = next(row for row in rows if row.algbw_gb_s >= peak.algbw_gb_s / 2)
        steps = (Cliff(before, after) for before, after in pairwise(rows))
        cliffs = [step for step in steps if intervals_apart(step.drop - CLIFF_DROP, step.before, step.after)]
        yield CurveSummary(dataset, rows, peak, share, min(row.time_us for row in rows), half.size_bytes, cliffs)
