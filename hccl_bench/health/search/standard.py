"""What a healthy device or link reaches, and how far from that is slow."""

from bisect import bisect_right
from collections.abc import Iterable
from statistics import median

QUIET_THRESHOLD = 1.1  # a steady loss of 15% makes a call take 1.18 times as long
NOISY_THRESHOLD = {False: 1.3, True: 2.0}  # on accelerators, and on the CPU, whose ranks share cores
TRIES = 3  # of whatever is slow, so that a passing disturbance blames nobody
FEW_TIMES = 64  # among so few, one lucky time can set the standard, so that is measured again too
_DEVIATIONS = 3
_TOO_FEW = 0.05  # of all times: so few may be fast by luck, or by better hardware than the rest has


def threshold_for(noises: Iterable[float], on_cpu: bool) -> float:
    """Returns the ratio from which a time is slow. It follows the rounds' noise, which no steady fault raises."""
    return round(min(max(1 + _DEVIATIONS * median([*noises] or [0]), QUIET_THRESHOLD), NOISY_THRESHOLD[on_cpu]), 2)


def doubtful_from(threshold: float) -> float:
    """Returns the ratio from which a time is measured again. It is lower, as noise can flatter a slow link once."""
    return float(threshold**0.7)


def healthy_time(times: Iterable[float], threshold: float) -> float:
    """Returns the median of the fastest cluster of times, however many slower ones there are.

    This is a mean shift from the fast end: it moves to the median of all times that are not slow, until it rests.
    """
    ordered = sorted(times)
    standard = ordered[int(_TOO_FEW * (len(ordered) - 1))]
    while (shifted := median(ordered[: bisect_right(ordered, standard * threshold)])) > standard:
        standard = shifted
    return standard
