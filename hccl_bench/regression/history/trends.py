"""Follows each curve through the runs of one cluster, and finds its change points."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

import numpy as np
import pandas as pd

from hccl_bench.cases.case import Curve
from hccl_bench.cases.identity import curve_identity
from hccl_bench.regression.history.change_points import ChangePoint, Levels, find_change_points
from hccl_bench.store.clusters import Cluster
from hccl_bench.store.past_runs import PastRun

BANDS = 3  # small, middle and large sizes, since latency and bandwidth change apart
UNSET = "unset"

Differences = dict[str, tuple[str, str]]


@dataclass(frozen=True)
class Band:
    first_bytes: int
    last_bytes: int
    usual_us: float  # the median time of its last size


@dataclass
class Trend:
    """One curve on one cluster, over the runs that measured it."""

    curve: Curve
    cluster: Cluster
    runs: list[PastRun]
    bands: list[Band]
    levels: Levels
    change_points: list[ChangePoint] = field(default_factory=list)

    def differences(self, point: ChangePoint) -> list[tuple[PastRun, Differences]]:
        """Returns what changed at each run where the change point may be."""
        pairs = pairwise(self.runs[point.earliest - 1 : point.latest + 1])
        return [(run, found) for before, run in pairs if (found := differences(before, run))]


def find_trends(clusters: Mapping[Cluster, Sequence[PastRun]], threshold: float) -> list[Trend]:
    """Returns a trend for each curve of each cluster. The runs are oldest first, and `threshold` is a fraction."""
    trends = [trend for cluster, runs in clusters.items() for trend in _trends(cluster, runs)]
    tests = sum(len(trend.bands) for trend in trends)
    conditions = {id(run): _conditions(run, tags=False) for runs in clusters.values() for run in runs}

    def change_points(trend: Trend, steady: Levels | None = None) -> list[ChangePoint]:
        changed = [False, *(conditions[id(a)] != conditions[id(b)] for a, b in pairwise(trend.runs))]
        return find_change_points(trend.levels, threshold, tests, changed, steady)

    for trend in trends:
        trend.change_points = change_points(trend)
    shared = mean_levels([trend for trend in trends if not trend.change_points])
    for trend in trends:
        if trend.change_points and shared:
            trend.change_points = change_points(trend, np.array([shared.get(id(run), np.nan) for run in trend.runs]))
    return trends


def mean_levels(trends: Sequence[Trend]) -> dict[int, float]:
    """Returns each run's mean level over these trends, by the run's `id`."""
    by_run: dict[int, list[float]] = {}
    for trend in trends:
        for run, level in zip(trend.runs, np.nanmean(trend.levels, axis=1).tolist(), strict=True):
            by_run.setdefault(id(run), []).append(level)
    return {run: fmean(levels) for run, levels in by_run.items()}


def _conditions(run: PastRun, tags: bool) -> dict[str, str]:
    record = run.about.record
    found = record.versions | record.comparable_settings
    found |= {"hosts": " ".join(sorted(record.hosts))} if record.hosts else {}
    return found | ({f"tag {name}": value for name, value in record.tags.items()} if tags else {})


def differences(before: PastRun, after: PastRun) -> Differences:
    """Returns the old and the new value of each version, setting, list of hosts and tag that changed."""
    old, new = _conditions(before, tags=True), _conditions(after, tags=True)
    pairs = {name: (old.get(name, UNSET), new.get(name, UNSET)) for name in sorted(old.keys() | new.keys())}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _trends(cluster: Cluster, runs: Sequence[PastRun]) -> list[Trend]:
    keys: dict[Curve, int] = {}
    numbers = [[keys.setdefault(curve_identity(curve), len(keys)) for curve in run.rows.curves] for run in runs]
    newest = {
        number: curve
        for own, run in zip(numbers, runs, strict=True)
        for number, curve in zip(own, run.rows.curves, strict=True)
    }
    columns = {
        "key": np.concatenate([np.array(own, int)[run.rows.curve] for own, run in zip(numbers, runs, strict=True)]),
        "run": np.repeat(np.arange(len(runs)), [len(run.rows.curve) for run in runs]),
        "size": np.concatenate([run.rows.size_bytes for run in runs]),
        "level": np.log(np.concatenate([run.rows.time_us for run in runs])),
    }
    by_key = dict(list(pd.DataFrame(columns).dropna().groupby("key")))
    return [_trend(curve, cluster, runs, by_key[number]) for number, curve in newest.items() if number in by_key]


def _trend(curve: Curve, cluster: Cluster, runs: Sequence[PastRun], rows: pd.DataFrame) -> Trend:
    # A size that only one run has, as after --refine, says nothing about change.
    if (repeated := rows["size"].duplicated(keep=False)).any():
        rows = rows[repeated]
    places, row = np.unique(rows["run"].to_numpy(), return_inverse=True)
    sizes, column = np.unique(rows["size"].to_numpy(), return_inverse=True)
    times = np.full((len(places), len(sizes)), np.nan)
    times[row, column] = rows["level"].to_numpy()
    parts = np.array_split(np.arange(len(sizes)), min(BANDS, len(sizes)))
    bands = [Band(int(sizes[at[0]]), int(sizes[at[-1]]), math.exp(np.nanmedian(times[:, at[-1]]))) for at in parts]
    levels = np.column_stack([_levels(times[:, at]) for at in parts])
    return Trend(curve, cluster, [runs[place] for place in places], bands, levels)


def _levels(times: Levels) -> Levels:
    """Returns each run's median over the sizes, after each size's own level is taken out (a median polish)."""
    median = np.nanmedian if np.isnan(times).any() else np.median  # the first is many times slower
    levels = np.zeros(len(times))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN")  # a run without these sizes
        for _ in range(2):
            levels = median(times - median(times - levels[:, None], axis=0), axis=1)
    return np.asarray(levels - median(levels))
