"""Estimates the standard error of the logarithm of a ratio of two times. docs/statistics.md has the methods.

Noise comes from intervals, from repeated runs and from the scatter between neighbouring sizes. How much a curve
changed never enters: a slowdown that many curves share would then hide itself.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

MAD_TO_SD = 1.4826  # for normal data, the standard deviation over the median absolute deviation
EQUIVALENCE_ALPHA = 0.05  # of each one-sided test that `same` must pass
_NEIGHBOUR_SPREAD = 1.14  # the standard deviation of a value less the median of four others
_SIZES_FOR_SCATTER = 6  # in a shorter curve, a real step cannot be told from scatter
LEAST_NOISE = 0.005
_ASSUMED_NOISE = 0.1  # where there is neither an interval nor a curve long enough
# Scatter beyond these is a change of the curve's shape, and must not excuse itself.
_MOST_SCATTER_WITH_INTERVALS, _MOST_SCATTER = 0.15, 0.35


class Time(NamedTuple):
    value: float
    uncertainty: float | None = None  # half its 95% interval, as a fraction of the value


Repeats = Sequence[Time | None]  # a case's time in each run of one side; None where that run lacks it


class Pair:
    """One case on both sides. Each side needs at least one time, and a side's runs keep their order in every pair."""

    __slots__ = ("base", "base_value", "change", "has_intervals", "interval_noise", "new", "new_value")

    def __init__(self, base: Repeats, new: Repeats) -> None:
        self.base, self.new = base, new
        self.base_value, base_variance = _summary(base)
        self.new_value, new_variance = _summary(new)
        self.change = math.log(self.new_value / self.base_value)
        self.has_intervals = base_variance is not None and new_variance is not None
        self.interval_noise = math.sqrt((base_variance or 0) + (new_variance or 0))


def _summary(repeats: Repeats) -> tuple[float, float | None]:
    """Returns the median of the runs, and the variance of its logarithm if they have intervals."""
    times = [time for time in repeats if time]
    if len(times) == 1:
        value, uncertainty = times[0]
        return value, None if uncertainty is None else _log_variance(uncertainty)
    variances = [_log_variance(time.uncertainty) for time in times if time.uncertainty is not None]
    value = math.exp(median(math.log(time.value) for time in times))
    return value, sum(variances) / len(variances) / len(times) if variances else None


def _log_variance(uncertainty: float) -> float:
    return (math.asinh(uncertainty) / 2) ** 2  # asinh gives the half-width on a log scale


def standard_errors(curves: Sequence[Sequence[Pair]]) -> list[list[float]]:
    """Returns the standard error of each pair's change. Every curve is in the order of its sizes."""
    deviations = [_deviations([pair.change for pair in curve]) for curve in curves]
    everywhere = [deviation for curve in deviations for deviation in curve]
    usual = _robust_sd(everywhere) if everywhere else None
    noise = []
    for curve, own in zip(curves, deviations, strict=True):
        scatter = usual
        if own and usual is not None:
            # One curve gives only a rough figure, so the usual one stands unless this curve clearly differs.
            rough = _robust_sd(own)
            scatter = min(max(usual, rough / 1.4), rough * 2.5)
        # A few rounds can understate a case's noise, so it is never taken for less than is typical of its curve.
        stated = [pair.interval_noise for pair in curve if pair.has_intervals]
        floor = max(median(stated) if len(stated) >= _SIZES_FOR_SCATTER else 0.0, LEAST_NOISE)
        with_intervals = max(floor, min(scatter or 0, _MOST_SCATTER_WITH_INTERVALS))
        without = max(floor, _ASSUMED_NOISE if scatter is None else min(scatter, _MOST_SCATTER))
        noise.append([max(pair.interval_noise, with_intervals if pair.has_intervals else without) for pair in curve])
    return noise


def shows_scatter(curve: Sequence[object]) -> bool:
    """Says whether a curve has enough sizes to show its own noise."""
    return len(curve) >= _SIZES_FOR_SCATTER


def _deviations(changes: list[float]) -> list[float]:
    """Returns the absolute residuals of the sizes, scaled to the standard deviation of one size.

    They come from successive differences, which spikes inflate, or from a running median, which steps inflate. The
    smaller set is used. A shift of the whole curve alters neither.
    """
    if not shows_scatter(changes):
        return []
    jumps = [second - first for first, second in pairwise(changes)]
    slope = median(jumps)
    from_previous = [abs(jump - slope) / math.sqrt(2) for jump in jumps]
    from_neighbours = []
    for place, change in enumerate(changes):
        start = min(max(place - 2, 0), len(changes) - 5)
        _, low, high, _ = sorted(changes[start:place] + changes[place + 1 : start + 5])
        from_neighbours.append(abs(change - (low + high) / 2) / _NEIGHBOUR_SPREAD)
    return min(from_previous, from_neighbours, key=median)


def _robust_sd(deviations: list[float]) -> float:
    return MAD_TO_SD * median(deviations)


def between_run_error(pairs: Sequence[Pair]) -> float:
    """Returns the standard error of these pairs' common change that is due to each side's runs differing."""
    sides = [
        _run_offsets([(pair.base, pair.base_value) for pair in pairs]),
        _run_offsets([(pair.new, pair.new_value) for pair in pairs]),
    ]
    known = [_variance(offsets) for offsets in sides if len(offsets) > 1]
    if not known:
        return 0.0
    # A side with one run is taken to vary as the other does.
    return math.sqrt(sum((_variance(side) if len(side) > 1 else known[0]) / len(side) for side in sides))


def _run_offsets(cases: list[tuple[Repeats, float]]) -> list[float]:
    runs = (
        [math.log(time.value / middle) for repeats, middle in cases if (time := repeats[run])]
        for run in range(len(cases[0][0]))
    )
    return [median(offsets) for offsets in runs if offsets]


def _variance(values: list[float]) -> float:
    mean = sum(values) / len(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)
