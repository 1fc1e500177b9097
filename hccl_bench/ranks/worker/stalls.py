"""A rank times its own gaps: the stretches in which it wanted to run, and did not."""

from collections.abc import Callable
from time import perf_counter

_GAP_SECONDS = 200e-6  # well above an interrupt, and well below a scheduler's time slice


def stalled_share(seconds: float, clock: Callable[[], float] = perf_counter) -> float:
    """The share of about `seconds` that was lost in gaps.

    It spins, because a CPU quota never throttles a process that sleeps.
    """
    started = last = clock()
    lost = 0.0
    while last - started < seconds:
        now = clock()
        if now - last >= _GAP_SECONDS:
            lost += now - last
        last = now
    return lost / (last - started)
