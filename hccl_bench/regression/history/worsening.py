"""Decides which of many series have become worse. It works on plain numbers, and docs/analysis.md has the method.

A series is one figure of one device, oldest first, on a scale where more is worse and where its noise is about even.
A device is compared only with its own past, since healthy devices differ from each other.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hccl_bench.regression.compare.noise import MAD_TO_SD
from hccl_bench.regression.history.change_points import Levels

LEAST_READINGS = 8
RECENT = 5  # readings, all of which must be worse, so that a burst or a bad day is not enough
_BLOCK = 8  # readings, whose median is a level that the device has held
_DEVIATIONS = 3


class Rise(NamedTuple):
    before: float  # the best level that the series has held
    now: float  # the median of its latest readings
    since: int  # from this reading on, all are clearly worse


def find_rises(series: Sequence[Levels], least: float, best: float = -math.inf, sudden: float = 0) -> list[Rise | None]:
    """Returns each series' rise, if it is larger than `least` and than the noise.

    No level counts as below `best`. A rise that came mostly in one step must also be larger than `sudden`.
    """
    noises = {place: _noise(values) for place, values in enumerate(series) if len(values) >= LEAST_READINGS}
    # A few readings can agree by chance, so no series is taken to be steadier than the usual one.
    usual = float(np.median([*noises.values()] or [0]))
    return [
        _rise(values, least, max(noises[place], usual), best, sudden) if place in noises else None
        for place, values in enumerate(series)
    ]


def _noise(values: Levels) -> float:
    """Returns the standard deviation from the differences between neighbours, which a creep or a step leaves alone."""
    return float(MAD_TO_SD * np.median(np.abs(np.diff(values))) / math.sqrt(2))


def _rise(values: Levels, least: float, noise: float, best: float, sudden: float) -> Rise | None:
    earlier, recent = np.split(values, [-min(RECENT, len(values) // 2)])
    blocks = max(len(earlier) // _BLOCK, 1)
    medians = np.median(earlier[: blocks * _BLOCK].reshape(blocks, -1), axis=1)
    before, now = max(float(medians.min()), best), float(np.median(recent))
    limit = before + max(least / 2, _DEVIATIONS * noise)
    if now - before <= least or recent.min() <= limit:
        return None
    if now - before <= min(sudden, 2 * np.diff(values).max()):
        return None
    return Rise(before, now, int(np.flatnonzero(values <= limit)[-1]) + 1)
