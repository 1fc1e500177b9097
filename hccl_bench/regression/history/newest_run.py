"""Gives each curve of the newest run a verdict, from the earlier runs of its cluster."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from hccl_bench.cases.case import Curve
from hccl_bench.cases.identity import curve_identity
from hccl_bench.cases.result import STATUSES
from hccl_bench.regression.history.level_tests import LEAST_EARLIER_RUNS, BandVerdict, judge_bands, whole_run_is_slower
from hccl_bench.regression.history.trends import Differences, Trend, differences, mean_levels
from hccl_bench.store.past_runs import PastRun

VERDICTS = ("wrong", "failed", "slower", "skipped", "absent", "unsure", "new", "faster", "same")  # the worst first
REGRESSIONS = VERDICTS[:3]


@dataclass(frozen=True)
class NewestCurve:
    curve: Curve
    run: PastRun  # the latest that has it
    verdict: str  # one of VERDICTS
    sizes: tuple[int, int] | None = None  # the first and the last, of the bands that have this verdict
    judged: BandVerdict | None = None  # the one of them that changed most

    @property
    def doubtful(self) -> bool:
        """Says whether a regression is neither shown nor ruled out."""
        if self.verdict == "unsure":
            return self.judged is not None and self.judged.may_be_slower
        return self.verdict in ("skipped", "absent")


@dataclass(frozen=True)
class Newest:
    run: PastRun
    curves: list[NewestCurve]
    differences: Differences  # from the run before it
    baseline: PastRun  # the first run whose level is accepted
    earlier_runs: int  # of its cluster

    @property
    def unjudged(self) -> bool:
        return all(curve.verdict == "new" for curve in self.curves)

    @property
    def outcome(self) -> str:
        status = self.run.about.record.status
        if status == "failed" or any(curve.verdict in REGRESSIONS for curve in self.curves):
            return "regression"
        doubtful = status != "complete" or self.unjudged or any(curve.doubtful for curve in self.curves)
        return "inconclusive" if doubtful else "no_regression"

    def fails(self, strict: bool) -> bool:
        return self.outcome == "regression" or (strict and self.outcome == "inconclusive")


def judge_newest(runs: Sequence[PastRun], trends: Sequence[Trend], threshold: float, since: datetime) -> Newest:
    """Judges the last of one cluster's runs. The runs before `since` set no level, and no curve is expected of them."""
    run = runs[-1]
    accepted = [each for each in runs if each.started >= since]
    current = [trend for trend in trends if trend.runs[-1] is run]
    tests = sum(len(trend.bands) for trend in current)
    means = mean_levels(current)
    timed = [each for each in runs if id(each) in means]
    broad = whole_run_is_slower(np.array([means[id(each)] for each in timed]), threshold, _start(timed, since))

    found = list(_by_status(run, trends, since))
    for trend in current:
        bands = judge_bands(trend.levels, threshold, tests, _start(trend.runs, since))
        if broad:  # the slowdown is proven, so each band need not prove it again
            bands = [replace(each, verdict="slower") if each.change > math.log1p(threshold) else each for each in bands]
        found += _by_bands(trend, bands)
    found += [absent for trend in trends if (absent := _absent(trend, accepted))]
    worst: dict[Curve, NewestCurve] = {}
    for curve in sorted(found, key=lambda each: (VERDICTS.index(each.verdict), not each.doubtful)):
        worst.setdefault(curve_identity(curve.curve), curve)
    changed = differences(runs[-2], run) if len(runs) > 1 else {}
    return Newest(run, list(worst.values()), changed, accepted[0], len(runs) - 1)


def _start(runs: Sequence[PastRun], since: datetime) -> int:
    return sum(run.started < since for run in runs)


def _by_status(run: PastRun, trends: Sequence[Trend], since: datetime) -> Iterator[NewestCurve]:
    own = {curve_identity(trend.curve): trend for trend in trends}
    for place, curve in enumerate(run.rows.curves):
        statuses = {STATUSES[status] for status in run.rows.status[run.rows.curve == place]}
        yield from (NewestCurve(curve, run, status) for status in statuses & {"wrong", "failed"})
        trend = own.get(curve_identity(curve))
        if trend and "skipped" in statuses and _skips_a_measured_size(run, place, trend, since):
            yield NewestCurve(curve, run, "skipped")
        elif trend and "ok" in statuses and trend.runs[-1] is not run:  # it has no size in common with the others
            yield NewestCurve(curve, run, "new")


def _by_bands(trend: Trend, bands: list[BandVerdict]) -> Iterator[NewestCurve]:
    if not bands:
        yield NewestCurve(trend.curve, trend.runs[-1], "new")
    for kind in sorted({(each.verdict, each.may_be_slower) for each in bands}):
        alike = [each for each in bands if (each.verdict, each.may_be_slower) == kind]
        sizes = trend.bands[alike[0].band].first_bytes, trend.bands[alike[-1].band].last_bytes
        yield NewestCurve(trend.curve, trend.runs[-1], kind[0], sizes, max(alike, key=lambda each: abs(each.change)))


def _absent(trend: Trend, accepted: Sequence[PastRun]) -> NewestCurve | None:
    """Finds the bands that the newest run lacks, though four of the accepted runs have them, or most of those runs."""
    has = ~np.isnan(trend.levels[_start(trend.runs, accepted[0].started) :])
    lacks = ~has[-1] if trend.runs[-1] is accepted[-1] else True
    usual = has.sum(axis=0) >= min(LEAST_EARLIER_RUNS, (len(accepted) - 1) // 2 + 1)
    if not (bands := np.flatnonzero(usual & lacks)).size:
        return None
    sizes = trend.bands[bands[0]].first_bytes, trend.bands[bands[-1]].last_bytes
    return NewestCurve(trend.curve, trend.runs[-1], "absent", sizes)


def _skips_a_measured_size(run: PastRun, place: int, trend: Trend, since: datetime) -> bool:
    """Compares the skipped sizes with those of the latest earlier run that measured the curve."""
    if not (earlier := [each.rows for each in trend.runs if each is not run and each.started >= since]):
        return False
    rows, before = run.rows, earlier[-1]
    skipped = rows.size_bytes[(rows.curve == place) & (rows.status == STATUSES.index("skipped"))]
    same = np.array([curve_identity(curve) == curve_identity(trend.curve) for curve in before.curves])
    return bool(np.isin(skipped, before.size_bytes[same[before.curve] & ~np.isnan(before.time_us)]).any())
