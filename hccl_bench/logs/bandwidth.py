"""Checks a log's times, collective and number of ranks against its own bandwidth columns."""

import math
import re
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from hccl_bench.operations.collective import Collective
from hccl_bench.plan.options import MAX_RANKS
from hccl_bench.vendor_output.log_tables import LoggedRow

_NUMBER = re.compile(r"\d{1,12}(?:\.(\d{1,20}))?(?:[eE]([+-]?0?\d))?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_UNITS = (1e3, 2**30 / 1e6)  # bytes a microsecond in 1 GB/s; some hccl_test builds print GiB/s
_TIME_TOLERANCE = 1.02
_FACTOR_TOLERANCE = 1.0005


class _Figure(NamedTuple):
    """A printed number, and the range that rounds to it."""

    value: float
    low: float
    high: float


def _readings(cell: str) -> list[_Figure]:
    """Returns each way to read a number, since a comma may be a decimal mark or may group thousands."""
    spellings = [cell.replace(",", "."), *([cell.replace(",", "")] if _GROUPED.fullmatch(cell) else [])]
    figures = []
    for number in filter(None, map(_NUMBER.fullmatch, spellings)):
        value, half = float(number[0]), 10.0 ** (int(number[2] or 0) - len(number[1] or "")) / 2
        figures.append(_Figure(value, max(value - half, 0), value + half))
    return figures


def confirmed_time(found: LoggedRow, buffer_size: int, from_hccl: bool) -> float | None:
    """Returns the one reading of the time that agrees with the row's algorithm bandwidth, if there is one."""
    times = _readings(found.time)
    # Early nccl-tests print the bus bandwidth in both columns; rank_counts() confirms such a row.
    if (bandwidths := _readings(found.algbw)) and (from_hccl or found.algbw != found.busbw):
        times = [
            time
            for time in times
            if not time.value
            or any(
                time.low * bandwidth.low / _TIME_TOLERANCE
                <= size / unit
                <= time.high * bandwidth.high * _TIME_TOLERANCE
                for bandwidth in bandwidths
                for size in (found.size, buffer_size)
                for unit in _UNITS
            )
        ]
    return times[0].value if len(times) == 1 else None


def rank_counts(found: LoggedRow, collective: Collective, from_hccl: bool) -> range:
    """Returns the numbers of ranks with which this collective gives the row's bus bandwidth."""
    counts = range(1, MAX_RANKS + 1)
    buses, algs, times = _readings(found.busbw), _readings(found.algbw), _readings(found.time)
    if not (buses and algs and times and found.size):
        return counts
    if from_hccl:
        low, high = buses[0].low / algs[0].high, buses[-1].high / algs[0].low if algs[0].low else math.inf
    else:
        low, high = buses[0].low * times[0].low * 1e3 / found.size, buses[-1].high * times[-1].high * 1e3 / found.size
    low, high, factor = low / _FACTOR_TOLERANCE, high * _FACTOR_TOLERANCE, collective.bus_factor
    if factor(2) == factor(3):
        return counts if low <= factor(2) <= high else range(0)
    return counts[bisect_left(counts, low, key=factor) : bisect_right(counts, high, key=factor)]
