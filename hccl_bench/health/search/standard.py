"""Works out what a healthy device or link reaches, and how far from that is slow."""

from collections.abc import Iterable, Sequence
from math import exp, log, sqrt
from statistics import NormalDist, fmean, median, median_low

# Between healthy hosts of a real cluster, links differ steadily by up to 11%. A loss of 15% must still show.
QUIET_THRESHOLD = 1.12
NOISY_THRESHOLD = {False: 1.3, True: 2.0}  # on accelerators, and on the CPU, whose ranks share cores
UNEVEN_THRESHOLD = 1.2  # as far as a spread that is only roughly known can raise the threshold
FABRIC_THRESHOLD = 1.5  # below this, paths through the switches may differ by design
TRIES = 3  # of whatever is slow, so that a passing disturbance blames nobody
PARTNERS = 2  # healthy ports with which a port must be bad, since one bad link does not say which end is bad
_DEVIATIONS = 3
_FALSE_ALARMS = 0.001  # the chance that the slowest of all healthy devices exceeds the threshold


def threshold_for_noise(noises: Iterable[float], on_cpu: bool) -> float:
    """Returns the ratio from which a time is slow, going by the noise between rounds, which no steady fault raises."""
    return round(min(max(1 + _DEVIATIONS * median([*noises] or [0]), QUIET_THRESHOLD), NOISY_THRESHOLD[on_cpu]), 2)


def threshold_for_spread(samples: Iterable[Sequence[float]]) -> float:
    """Returns the ratio that no healthy device is likely to exceed. Each sample has times that should be equal.

    It grows with the spread between the usual times, and with their number, since the slowest of many is slower.
    """
    ratios = []
    for times in samples:
        usual = healthy_time(times)
        ratios.append([log(time / usual) for time in times])
    deviations = -NormalDist().inv_cdf(_FALSE_ALARMS / max(sum(map(len, ratios)), 1))
    threshold = QUIET_THRESHOLD
    for _ in range(2):  # the first pass leaves out the tails of a wide spread
        squares, freedom, limit = 0.0, 0, log(threshold)
        for own in filter(None, ([each for each in own if abs(each) < limit] for own in ratios)):
            mean = fmean(own)
            squares, freedom = squares + sum((each - mean) ** 2 for each in own), freedom + len(own) - 1
        margin = deviations * sqrt(squares / max(freedom, 1))
        cautious = min(exp(margin * (1 + 2 / max(freedom, 2))), UNEVEN_THRESHOLD)  # few times show too little spread
        threshold = max(QUIET_THRESHOLD, exp(margin) if freedom > 30 else cautious, cautious)
    return round(threshold, 2)


def doubtful_from(threshold: float) -> float:
    """Returns the ratio from which a time is measured again. It is lower, as noise can flatter a slow link once."""
    return float(threshold**0.7)


def healthy_time(times: Sequence[float]) -> float:
    """Returns the usual one of these times. Up to half of them may be slow, and fewer than half may be fast."""
    limit = median_low(times) * QUIET_THRESHOLD
    return median(time for time in times if time <= limit)
