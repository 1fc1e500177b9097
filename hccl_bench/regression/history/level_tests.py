"""Tests the newest run's levels against the recent level and against the baseline. It works on plain numbers.

`levels` is as in change_points.py, with the newest run in its last row. docs/statistics.md has the methods and the
constants.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from hccl_bench.regression.compare.noise import EQUIVALENCE_ALPHA
from hccl_bench.regression.history import change_points
from hccl_bench.regression.history.change_points import (
    LEAST_SD,
    Levels,
    optimal_partition,
    segments,
    significant_cuts,
    without_outliers,
)

LEAST_EARLIER_RUNS = 4
BASELINE_RUNS = 8
_WINDOW_RUNS = 8  # the latest runs, whose mean is held to the baseline
# The chance of a false alarm from each test, over all bands together.
_BAND_ALPHA = {"recent": 0.004, "baseline": 0.006}
_WHOLE_RUN_ALPHA = {"recent": 0.004, "baseline": 0.001}
_ALPHA_BASELINE_END = 0.01  # for one change point; a baseline that ends too early costs little
_PRIOR_SD, _PRIOR_DEGREES_OF_FREEDOM = 0.05, 2

Reference = Literal["recent", "baseline"]


@dataclass(frozen=True)
class BandVerdict:
    band: int
    reference: Reference
    change: float  # the newest run's level less that of the reference
    between_run_sd: float
    verdict: str  # same, slower, faster or unsure
    may_be_slower: bool  # a slowdown beyond the threshold is not ruled out


class _Spread(NamedTuple):
    """A standard deviation between runs, with its degrees of freedom."""

    sd: float
    freedom: float

    def margin(self, alpha: float, *counts: float) -> float:
        """Returns the one-sided margin of error for a difference between means of so many runs."""
        return float(-stdtrit(self.freedom, alpha) * self.sd * math.sqrt(sum(1 / count for count in counts)))

    def moderated(self) -> "_Spread":
        """Shrinks the variance towards a usual one, which matters only while there are few runs."""
        freedom = self.freedom + _PRIOR_DEGREES_OF_FREEDOM
        squares = self.freedom * self.sd**2 + _PRIOR_DEGREES_OF_FREEDOM * _PRIOR_SD**2
        return _Spread(math.sqrt(squares / freedom), freedom)


def judge_bands(levels: Levels, threshold: float, tests: int, start: int = 0) -> list[BandVerdict]:
    """Returns a verdict for each band that has enough earlier runs.

    `threshold` is a fraction, and `tests` counts the bands of all curves. The rows before `start` show how much runs
    vary, but they set no level.
    """
    return _judged(levels, math.log1p(threshold), tests, start, whole_run=False)


def whole_run_is_slower(mean_levels: Levels, threshold: float, start: int = 0) -> bool:
    """Tests each run's mean over all curves. That is one test, so it needs no correction for their number."""
    judged = _judged(mean_levels[:, None], math.log1p(threshold), 1, start, whole_run=True)
    return any(each.verdict == "slower" for each in judged)


def _judged(levels: Levels, limit: float, tests: int, start: int, whole_run: bool) -> list[BandVerdict]:
    if len(levels) <= max(LEAST_EARLIER_RUNS, start + 1):
        return []
    superseded, old_cuts, _ = _partitioned(levels[:start], limit, tests)
    accepted, cuts, baseline_end = _partitioned(levels[start:-1], limit, tests)
    earlier = np.concatenate([superseded, accepted])
    edges = sorted({0, *old_cuts, start, *(start + cut for cut in cuts), len(earlier)})
    means, counts, variance, freedom = segments(earlier, edges)
    alphas = _WHOLE_RUN_ALPHA if whole_run else _BAND_ALPHA
    judged = []
    for band, newest in enumerate(levels[-1].tolist()):
        known = np.flatnonzero(~np.isnan(accepted[:, band]))
        if math.isnan(newest) or not known.size or counts[:, band].sum() < LEAST_EARLIER_RUNS - 1 or freedom[band] < 1:
            continue
        last = np.flatnonzero(counts[:, band])[-1]
        spread = _Spread(math.sqrt(variance[band]), freedom[band])
        spread = spread.moderated() if whole_run else spread
        change, count = newest - float(means[last, band]), counts[last, band]
        significant = abs(change) > spread.margin(alphas["recent"] / tests, 1, count)
        verdicts = [_verdict(band, "recent", change, count, significant, spread, limit)]

        first = known[known < baseline_end] if known[0] < baseline_end else known
        baseline = first[:BASELINE_RUNS]
        if baseline[-1] < known[-1]:  # or else the baseline is the recent level
            spread = _successive_spread(earlier[:, band], edges) or spread
            level = float(accepted[baseline, band].mean())
            latest = known[(known > baseline[-1]) & (known >= edges[last] - start)][1 - _WINDOW_RUNS :]
            window = np.append(accepted[latest, band], newest)
            margin = spread.margin(alphas["baseline"] / tests, len(window), len(baseline))
            significant = window.mean() - level > max(limit, margin)
            against = _verdict(band, "baseline", newest - level, len(baseline), significant, spread, limit)
            verdicts += [against] if against.may_be_slower else []
        judged.append(max(verdicts, key=lambda each: (each.verdict == "slower", each.may_be_slower, each.change)))
    return judged


def _verdict(
    band: int, reference: Reference, change: float, count: float, significant: bool, spread: _Spread, limit: float
) -> BandVerdict:
    """Names a change against the mean of `count` runs. `same` must be shown, as in an equivalence test.

    The run must be within the limit wherever in its confidence interval that mean lies. Also, the runs must vary so
    little that a lucky one cannot hide twice the limit.
    """
    reach = max(spread.margin(EQUIVALENCE_ALPHA, count), spread.margin(EQUIVALENCE_ALPHA, count, 1) - limit)
    if significant and change > limit:
        verdict = "slower"
    elif significant and change < -limit and reference == "recent":
        verdict = "faster"
    else:
        verdict = "same" if abs(change) + reach <= limit else "unsure"
    return BandVerdict(band, reference, change, spread.sd, verdict, change + reach > limit)


def _partitioned(levels: Levels, limit: float, tests: int) -> tuple[Levels, list[int], int]:
    """Returns the levels without their outliers, their change points, and the row at which a baseline must end."""
    if not len(levels):
        return levels, [], 0
    clean, robust_sd = without_outliers(levels)
    proposed = optimal_partition(clean / robust_sd)
    cuts = list(significant_cuts(clean, proposed, limit, change_points.ALPHA / tests / len(clean)))
    # A slowdown must stay out of the baseline even while there are too few runs to confirm it.
    likely = [cut for cut in significant_cuts(clean, proposed, limit, _ALPHA_BASELINE_END) if cut >= LEAST_EARLIER_RUNS]
    return clean, cuts, min([*cuts, *likely, len(clean)])


def _successive_spread(levels: Levels, edges: list[int]) -> _Spread | None:
    """Estimates the spread from the mean square successive difference, which a creep does not inflate."""
    differences = np.concatenate([np.diff(part[~np.isnan(part)]) for part in np.split(levels, edges[1:-1])])
    if not (count := len(differences)):
        return None
    return _Spread(max(math.sqrt((differences**2).mean() / 2), LEAST_SD), 2 * count**2 / (3 * count - 1))
