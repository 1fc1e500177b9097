"""HCCL names the cause of a hang only when its own time-outs end, so they must end before ours.

`hang_seconds` is how long the lead waits for ranks that make no progress.
"""

import math
from collections.abc import Mapping

EXEC_TIMEOUT, CONNECT_TIMEOUT = "HCCL_EXEC_TIMEOUT", "HCCL_CONNECT_TIMEOUT"
_DEFAULTS = {EXEC_TIMEOUT: 1836, CONNECT_TIMEOUT: 120}  # HCCL allows no shorter connection time-out, so we set none
# After its time-out, HCCL first looks for the pair that could not connect. A log in its guide shows 51 s for that.
_REPORTING_SECONDS = {EXEC_TIMEOUT: 2, CONNECT_TIMEOUT: 55}
_SHORTEST_EXEC_SECONDS = 10  # a call must outlast a resent packet, which takes 4.3 s
_EXEC_ABOVE_CONNECT = 150  # so that a rank that cannot connect speaks before those that wait for it in a call
SETUP_TIMEOUT = 180.0  # enough for HCCL's report of a failed connection


def timeout_settings(hang_seconds: float, given: Mapping[str, str]) -> dict[str, str]:
    """Returns the workers' time-out for a call, unless the user has set one or HCCL's own is short enough."""
    seconds = max(
        hang_seconds * 2 / 3, _EXEC_ABOVE_CONNECT if hang_seconds >= SETUP_TIMEOUT else _SHORTEST_EXEC_SECONDS
    )
    return {} if given.get(EXEC_TIMEOUT) or seconds >= _DEFAULTS[EXEC_TIMEOUT] else {EXEC_TIMEOUT: str(int(seconds))}


def seconds_to_report(name: str, settings: Mapping[str, str]) -> float:
    """Returns how long a hang must last until HCCL has reported it under this time-out."""
    try:
        seconds = float(settings.get(name) or _DEFAULTS[name])
    except ValueError:
        return 0  # HCCL refuses such a value at once
    return seconds + _REPORTING_SECONDS[name] if seconds > 0 else math.inf


def overlong_timeouts(hang_seconds: float, given: Mapping[str, str]) -> list[str]:
    """Returns a warning for each time-out of the user's that is longer than ours would have been, and outlasts us."""
    ours = timeout_settings(hang_seconds, {})
    return [
        f"{name}={given[name]} lets HCCL wait longer than the {hang_seconds:.0f} s that the ranks get, "
        "so the cause of a hang may be missing; unset it, or give them more time"
        for name in _DEFAULTS
        if given.get(name) and seconds_to_report(name, given) > max(hang_seconds, seconds_to_report(name, ours))
    ]


def cut_short(waited: float, settings: Mapping[str, str]) -> str:
    """Says which of HCCL's reports come later than a hang was ended. It returns '' if none does."""
    late = [
        f"{what} only after {needed:.0f} s" if math.isfinite(needed) else f"{what} never"
        for name, what in ((EXEC_TIMEOUT, "a stuck call"), (CONNECT_TIMEOUT, "a failed connection"))
        if (needed := seconds_to_report(name, settings)) > waited
    ]
    return f"the ranks waited {waited:.0f} s, and HCCL reports {' and '.join(late)}" if late else ""
