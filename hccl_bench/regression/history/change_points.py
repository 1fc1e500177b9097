"""Finds the change points of a curve over a series of runs: the runs from which its times stay at another level.

`levels` has a row for each run and a column for each band of sizes. It holds logarithms of times, and NaN where a run
lacks the band. The noise is the variation between runs, which a run's own intervals cannot show. docs/statistics.md
has the methods and the constants.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from hccl_bench.regression.compare.noise import MAD_TO_SD

Levels = NDArray[np.float64]

ALPHA = 0.01  # the chance of a false change point, over all bands and places together
_SHORTEST_SEGMENT = 2  # runs; a single run is an outlier
LEAST_RUNS_FOR_A_CHANGE = 2 * _SHORTEST_SEGMENT
LEAST_SD = 0.005
_OUTLIER_SDS = 4.0
_PENALTY = 8.0  # low, since every proposed change point is tested afterwards
_SHARED_T = 2.5  # the t statistic from which another band shares a confirmed change point
_PRIOR_ODDS = 10.0  # how much likelier a change point is at a run whose versions, settings or hosts changed
_CREDIBLE = 0.95
_LEAST_RUNS_FOR_A_COVARIATE = 8
_COVARIATE_GAIN = 1.25  # the least rise in signal over noise, since a regression always gains a little by chance


@dataclass(frozen=True)
class ChangePoint:
    place: int  # the first run at the new level
    earliest: int  # going by the times alone, it is within these places with a probability of 95%
    latest: int
    changes: dict[int, float]  # of the logarithm, in each band that changed


class Segments(NamedTuple):
    """The runs between change points. `means` and `counts` have a row for each segment."""

    means: Levels
    counts: Levels
    variance: Levels  # of each band around the segments' means, pooled
    degrees_of_freedom: Levels


def find_change_points(
    levels: Levels, threshold: float, tests: int, changed: Sequence[bool] = (), steady: Levels | None = None
) -> list[ChangePoint]:
    """Returns the change points, oldest first. `threshold` is a fraction, and `tests` counts the bands of all curves.

    `changed` marks the runs whose versions, settings or hosts changed. `steady` is each run's level in the curves that
    have no change point. Both only help to date a change point.
    """
    if len(levels) < LEAST_RUNS_FOR_A_CHANGE:
        return []
    clean, robust_sd = without_outliers(levels)
    confirmed = significant_cuts(
        clean, optimal_partition(clean / robust_sd), math.log1p(threshold), ALPHA / tests / len(clean)
    )
    edges = [0, *confirmed, len(levels)]
    variance = segments(clean, edges).variance
    odds = np.where(np.array(changed if len(changed) else [False] * len(levels)), _PRIOR_ODDS, 1.0)
    found: list[ChangePoint] = []
    for changes, end in zip(confirmed.values(), edges[2:], strict=True):
        start = found[-1].place if found else 0
        # Bands mostly vary together, so their mean is taken to be no steadier than they are.
        sides = np.column_stack(
            [(clean[start:end, band] - _mean(clean[start:end, band])) * np.sign(by) for band, by in changes.items()]
        )
        rise, noise = _mean(sides.T), float(variance[list(changes)].mean())
        if steady is not None:
            rise, noise = _adjusted_for(rise, noise, steady[start:end])
        posterior = _posterior(rise, noise)
        likeliest = np.argsort(-posterior)
        plausible = likeliest[: np.searchsorted(np.cumsum(posterior[likeliest]), _CREDIBLE) + 1]
        place = int(plausible[np.argmax((posterior * odds[start:end])[plausible])])
        found.append(ChangePoint(start + place, start + int(plausible.min()), start + int(plausible.max()), changes))
    return found


def _mean(values: Levels) -> Levels:
    """Returns the mean over the first axis without the NaNs, or NaN if there is nothing else."""
    counts = (~np.isnan(values)).sum(axis=0)
    return np.where(counts > 0, np.nansum(values, axis=0) / np.maximum(counts, 1), np.nan)


def without_outliers(levels: Levels) -> tuple[Levels, Levels]:
    """Returns the levels with NaN for each outlier (a Hampel filter), and each band's robust standard deviation.

    That comes from the differences between neighbouring runs, so a change point hardly affects it.
    """
    clean, robust_sd = levels.copy(), np.full(levels.shape[1], LEAST_SD)
    for band, column in enumerate(levels.T):
        if len(places := np.flatnonzero(~np.isnan(column))) < 3:
            continue
        values = column[places]
        robust_sd[band] = max(MAD_TO_SD * np.median(np.abs(np.diff(values))) / math.sqrt(2), LEAST_SD)
        middles = np.sort([values[:-2], values[1:-1], values[2:]], axis=0)[1]
        usual = np.concatenate([middles[:1], middles, middles[-1:]])
        # With few runs the standard deviation is too uncertain to throw any of them away lightly.
        clean[places[np.abs(values - usual) > (_OUTLIER_SDS + 20 / len(values)) * robust_sd[band]], band] = np.nan
    return clean, robust_sd


def _running(values: Levels) -> tuple[Levels, Levels]:
    """Returns the sums and counts of the first 0, 1, 2... rows."""
    blank = np.zeros((1, *values.shape[1:]))
    sums, counts = np.nancumsum(values, axis=0), np.cumsum(~np.isnan(values), axis=0)
    return np.concatenate([blank, sums]), np.concatenate([blank, counts])


def optimal_partition(scaled: Levels) -> list[int]:
    """Returns the cuts that minimise the sum of squares within the segments, plus a penalty for each cut."""
    sums, counts = _running(scaled)
    best, before = np.full(len(sums), -np.inf), np.zeros(len(sums), int)
    best[0], cost = 0, _PENALTY + 2 * scaled.shape[1]
    for end in range(_SHORTEST_SEGMENT, len(sums)):
        starts = slice(end - _SHORTEST_SEGMENT + 1)
        explained = ((sums[end] - sums[starts]) ** 2 / np.maximum(counts[end] - counts[starts], 1)).sum(axis=1)
        gains = best[starts] + explained
        before[end] = gains.argmax()
        best[end] = gains[before[end]] - cost
    cuts = [int(before[-1])]
    while cuts[-1]:
        cuts.append(int(before[cuts[-1]]))
    return cuts[-2::-1]


def segments(levels: Levels, edges: list[int]) -> Segments:
    sums, counts = (np.diff(running[edges], axis=0) for running in _running(levels))
    means = sums / np.maximum(counts, 1)
    freedom = counts.sum(axis=0) - (counts > 0).sum(axis=0)
    squares = np.nansum((levels - np.repeat(means, np.diff(edges), axis=0)) ** 2, axis=0)
    return Segments(means, counts, np.maximum(squares / np.maximum(freedom, 1), LEAST_SD**2), freedom)


def significant_cuts(levels: Levels, cuts: list[int], limit: float, alpha: float) -> dict[int, dict[int, float]]:
    """Drops the weakest cut until each of the rest exceeds `limit` and passes a two-sample t test in some band.

    Returns the change of each such band at each cut.
    """
    cuts = list(cuts)
    while cuts:
        means, counts, variance, freedom = segments(levels, [0, *cuts, len(levels)])
        changes, shares = np.diff(means, axis=0), 1 / np.maximum(counts, 1)
        t_statistic = np.abs(changes) / np.sqrt(variance * (shares[1:] + shares[:-1]))
        t_statistic[np.minimum(counts[1:], counts[:-1]) < _SHORTEST_SEGMENT] = 0
        critical = -stdtrit(np.maximum(freedom, 1), alpha / 2)
        large = np.abs(changes) > limit
        if (weak := np.flatnonzero(~(large & (t_statistic > critical)).any(axis=1))).size == 0:
            # Once a change point stands, it takes less to say that another band shared it.
            shared = large & (t_statistic > np.minimum(critical, _SHARED_T))
            return {
                cut: {int(band): float(changes[index, band]) for band in np.flatnonzero(shared[index])}
                for index, cut in enumerate(cuts)
            }
        del cuts[weak[t_statistic[weak].max(axis=1).argmin()]]
    return {}


def _adjusted_for(rise: Levels, variance: float, steady: Levels) -> tuple[Levels, float]:
    """Regresses out the level of the steady curves, since a run that is slow in every curve can mislead the dating."""
    known = ~np.isnan(rise)
    if known.sum() < _LEAST_RUNS_FOR_A_COVARIATE or np.isnan(steady[known]).any():
        return rise, variance
    after = (np.arange(len(rise)) >= _posterior(rise, variance).argmax())[known]
    terms = np.column_stack([np.ones(known.sum()), after, steady[known]])
    fitted = np.linalg.lstsq(terms, rise[known], rcond=None)[0]
    left = max(float(((rise[known] - terms @ fitted) ** 2).sum() / (known.sum() - len(fitted))), LEAST_SD**2)
    plain = rise[known][after].mean() - rise[known][~after].mean()
    if fitted[1] / math.sqrt(left) < _COVARIATE_GAIN * plain / math.sqrt(variance):
        return rise, variance
    return rise - fitted[2] * steady, left


def _posterior(values: Levels, variance: float) -> Levels:
    """Returns for each place the probability that the change is there, given that there is one."""
    sums, counts = (running[:-1] for running in _running(values))
    later_sums, later_counts = np.nansum(values) - sums, (~np.isnan(values)).sum() - counts
    explained = sums**2 / np.maximum(counts, 1) + later_sums**2 / np.maximum(later_counts, 1)
    weights = np.exp((explained - explained.max()) / (2 * variance))
    weights[(counts == 0) | (later_counts == 0)] = 0
    return np.asarray(weights / weights.sum())
