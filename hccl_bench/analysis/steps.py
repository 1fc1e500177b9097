"""Where a curve's times stepped over a series of runs, and whether the newest run is slower. Plain numbers.

`levels` has a row for each run and a column for each band of sizes. It holds logarithms of times, and NaN where a run
lacks the band. The noise is the drift between runs, since a run's own intervals cannot see that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Levels = NDArray[np.float64]

FALSE_ALARMS = 0.01  # the chance, over all curves together, that drift alone gives a step or fails the newest run
_FALSE_DOUBTS = 0.2  # at most, that drift alone makes the newest run unsure
LEAST_EARLIER_RUNS = 4
_SHORTEST = 2  # runs at one level; a single run is a spike
LEAST_RUNS_FOR_A_STEP = 2 * _SHORTEST
_LEAST_DRIFT = 0.005
_SPIKE = 4.0  # standard deviations
_PROPOSAL_COST = 8.0  # low, since every proposed step is tested afterwards
_SUSPICIOUS = 2.5  # standard errors
_ODDS_AT_A_CHANGE = 10.0  # how much likelier a step is at a run whose versions, settings or hosts changed
_SURE = 0.95
_FEWEST_FOR_SHARED_DRIFT = 8  # runs
_CLEARER = 1.25  # how much a step must gain against the noise, since a fit always gains a little by chance


@dataclass(frozen=True)
class Step:
    place: int  # the first run at the new level
    earliest: int  # going by the times alone, it is within these places with 95% confidence
    latest: int
    changes: dict[int, float]  # of the logarithm, in each band that stepped


@dataclass(frozen=True)
class NewestBand:
    band: int
    change: float  # against the level since the last step
    drift: float  # the standard deviation between earlier runs
    verdict: str  # same, slower, faster or unsure


def find_steps(
    levels: Levels, threshold: float, tests: int, changed: Sequence[bool] = (), steady: Levels | None = None
) -> list[Step]:
    """`threshold` is a fraction. `tests` counts the bands of all curves, since the margin grows with their number.

    `steady` is each run's level in the curves that never stepped. It only helps to date a step.
    """
    if len(levels) < LEAST_RUNS_FOR_A_STEP:
        return []
    clean, rough = _without_spikes(levels)
    confirmed = _confirmed(clean, _proposed(clean / rough), math.log1p(threshold), tests)
    edges = [0, *confirmed, len(levels)]
    variance = _stretches(clean, edges)[2]
    odds = np.where(np.array(changed if len(changed) else [False] * len(levels)), _ODDS_AT_A_CHANGE, 1.0)
    steps: list[Step] = []
    for changes, end in zip(confirmed.values(), edges[2:], strict=True):
        start = steps[-1].place if steps else 0
        # Bands mostly drift together, so their mean is taken to be no steadier than they are.
        sides = np.column_stack(
            [(clean[start:end, band] - _mean(clean[start:end, band])) * np.sign(by) for band, by in changes.items()]
        )
        rise, noise = _mean(sides.T), float(variance[list(changes)].mean())
        if steady is not None:
            rise, noise = _without_shared_drift(rise, noise, steady[start:end])
        likelihood = _likelihood(rise, noise)
        likeliest = np.argsort(-likelihood)
        plausible = likeliest[: np.searchsorted(np.cumsum(likelihood[likeliest]), _SURE) + 1]
        place = int(plausible[np.argmax((likelihood * odds[start:end])[plausible])])
        steps.append(Step(start + place, start + int(plausible.min()), start + int(plausible.max()), changes))
    return steps


def judge_newest(levels: Levels, threshold: float, tests: int) -> list[NewestBand]:
    """The last row against those before it, in each band that enough of them have."""
    if len(levels) <= LEAST_EARLIER_RUNS:
        return []
    limit, (clean, rough) = math.log1p(threshold), _without_spikes(levels[:-1])
    edges = [0, *_confirmed(clean, _proposed(clean / rough), limit, tests), len(clean)]
    means, counts, variance, freedom = _stretches(clean, edges)
    judged = []
    for band, newest in enumerate(levels[-1]):
        if np.isnan(newest) or counts[:, band].sum() < LEAST_EARLIER_RUNS - 1 or freedom[band] < 1:
            continue
        last = np.flatnonzero(counts[:, band])[-1]
        change, drift = float(newest - means[last, band]), math.sqrt(variance[band])
        errors = abs(change) / (drift * math.sqrt(1 + 1 / counts[last, band]))
        if abs(change) > limit and errors > -stdtrit(freedom[band], FALSE_ALARMS / tests):
            verdict = "slower" if change > 0 else "faster"
        else:
            suspicious = max(_SUSPICIOUS, -stdtrit(freedom[band], _FALSE_DOUBTS / tests))
            verdict = "unsure" if change > limit and errors > suspicious else "same"
        judged.append(NewestBand(band, change, drift, verdict))
    return judged


def _mean(values: Levels) -> Levels:
    """Over the first axis, without the NaNs. NaN if there is nothing else."""
    counts = (~np.isnan(values)).sum(axis=0)
    return np.where(counts > 0, np.nansum(values, axis=0) / np.maximum(counts, 1), np.nan)


def _without_spikes(levels: Levels) -> tuple[Levels, Levels]:
    """Also gives each band's drift, roughly, from the jumps between neighbouring runs, which a step hardly changes."""
    clean, rough = levels.copy(), np.full(levels.shape[1], _LEAST_DRIFT)
    for band, column in enumerate(levels.T):
        if len(places := np.flatnonzero(~np.isnan(column))) < 3:
            continue
        values = column[places]
        rough[band] = max(1.4826 * np.median(np.abs(np.diff(values))) / math.sqrt(2), _LEAST_DRIFT)
        usual = np.pad(np.median([values[:-2], values[1:-1], values[2:]], axis=0), 1, mode="edge")
        # With few runs the rough drift is too uncertain to throw any of them away lightly.
        clean[places[np.abs(values - usual) > (_SPIKE + 20 / len(values)) * rough[band]], band] = np.nan
    return clean, rough


def _running(values: Levels) -> tuple[Levels, Levels]:
    """The sums and counts of the first 0, 1, 2... rows."""
    blank = np.zeros((1, *values.shape[1:]))
    sums, counts = np.nancumsum(values, axis=0), np.cumsum(~np.isnan(values), axis=0)
    return np.concatenate([blank, sums]), np.concatenate([blank, counts])


def _proposed(scaled: Levels) -> list[int]:
    """The cuts that explain the levels best, where each cut has a cost (optimal partitioning)."""
    sums, counts = _running(scaled)
    best, before = np.full(len(sums), -np.inf), np.zeros(len(sums), int)
    best[0], cost = 0, _PROPOSAL_COST + 2 * scaled.shape[1]
    for end in range(_SHORTEST, len(sums)):
        starts = slice(end - _SHORTEST + 1)
        explained = ((sums[end] - sums[starts]) ** 2 / np.maximum(counts[end] - counts[starts], 1)).sum(axis=1)
        gains = best[starts] + explained
        before[end] = gains.argmax()
        best[end] = gains[before[end]] - cost
    cuts = [int(before[-1])]
    while cuts[-1]:
        cuts.append(int(before[cuts[-1]]))
    return cuts[-2::-1]


def _stretches(levels: Levels, edges: list[int]) -> tuple[Levels, Levels, Levels, Levels]:
    """The mean and count of each stretch, and each band's variance around those means with its degrees of freedom."""
    sums, counts = (np.diff(running[edges], axis=0) for running in _running(levels))
    means = sums / np.maximum(counts, 1)
    freedom = counts.sum(axis=0) - (counts > 0).sum(axis=0)
    squares = np.nansum((levels - np.repeat(means, np.diff(edges), axis=0)) ** 2, axis=0)
    return means, counts, np.maximum(squares / np.maximum(freedom, 1), _LEAST_DRIFT**2), freedom


def _confirmed(levels: Levels, cuts: list[int], limit: float, tests: int) -> dict[int, dict[int, float]]:
    """Drops the weakest cut until each of the rest is, in some band, beyond both the threshold and the drift."""
    while cuts:
        means, counts, variance, freedom = _stretches(levels, [0, *cuts, len(levels)])
        changes, shares = np.diff(means, axis=0), 1 / np.maximum(counts, 1)
        errors = np.abs(changes) / np.sqrt(variance * (shares[1:] + shares[:-1]))
        errors[np.minimum(counts[1:], counts[:-1]) < _SHORTEST] = 0
        needed = -stdtrit(np.maximum(freedom, 1), FALSE_ALARMS / 2 / tests / len(levels))
        large = np.abs(changes) > limit
        if (weak := np.flatnonzero(~(large & (errors > needed)).any(axis=1))).size == 0:
            # Once a step stands, it takes less to say that another band shared it.
            shared = large & (errors > np.minimum(needed, _SUSPICIOUS))
            return {
                cut: {int(band): float(changes[index, band]) for band in np.flatnonzero(shared[index])}
                for index, cut in enumerate(cuts)
            }
        del cuts[weak[errors[weak].max(axis=1).argmin()]]
    return {}


def _without_shared_drift(rise: Levels, variance: float, steady: Levels) -> tuple[Levels, float]:
    """A run that is slow in every curve can look like the other level. Where curves drift alike, that is taken out."""
    known = ~np.isnan(rise)
    if known.sum() < _FEWEST_FOR_SHARED_DRIFT or np.isnan(steady[known]).any():
        return rise, variance
    after = (np.arange(len(rise)) >= _likelihood(rise, variance).argmax())[known]
    terms = np.column_stack([np.ones(known.sum()), after, steady[known]])
    fitted = np.linalg.lstsq(terms, rise[known], rcond=None)[0]
    left = max(float(((rise[known] - terms @ fitted) ** 2).sum() / (known.sum() - len(fitted))), _LEAST_DRIFT**2)
    plain = rise[known][after].mean() - rise[known][~after].mean()
    if fitted[1] / math.sqrt(left) < _CLEARER * plain / math.sqrt(variance):
        return rise, variance
    return rise - fitted[2] * steady, left


def _likelihood(values: Levels, variance: float) -> Levels:
    """For each place, the probability that a rise begins there, given that one begins somewhere."""
    sums, counts = (running[:-1] for running in _running(values))
    later_sums, later_counts = np.nansum(values) - sums, (~np.isnan(values)).sum() - counts
    explained = sums**2 / np.maximum(counts, 1) + later_sums**2 / np.maximum(later_counts, 1)
    weights = np.exp((explained - explained.max()) / (2 * variance))
    weights[(counts == 0) | (later_counts == 0)] = 0
    return np.asarray(weights / weights.sum())
