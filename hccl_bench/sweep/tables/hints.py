"""Finds what an Ascend curve can be held against. These are hints, and never a verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hccl_bench.cases.result import Measurement, Result, by_curve, timed_and_right
from hccl_bench.hardware.devices import is_ascend_name
from hccl_bench.hardware.expectations import Published, ceiling_gb_s, has_usual_tiers, published_for, size_gap
from hccl_bench.hardware.topology import Topology
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.timing.intervals import intervals_apart
from hccl_bench.timing.modes import host_bound

RISING_GAIN = 0.10  # over the last doubling of the size
LARGE_BYTES = 16 << 20  # below this, the time is mostly latency, and says little about the links
_PUBLISHED_SPAN = 4  # a curve must come within this factor of a published figure's size
_LIKE_SIZES = 2  # and within this factor to be compared with it
FAR_BELOW = 0.75  # of a published figure; healthy machines and methods differ by less


@dataclass(frozen=True)
class Hint:
    peak: Measurement
    ceiling_gb_s: float | None
    published: Published | None
    share_of_published: float | None  # of the row whose size is nearest to that figure's
    rising: bool | None  # None: the curve does not span a doubling, or is too noisy to tell
    tests_links: bool  # whether the curve has large messages, and the host did not hold its peak back


def hints(rows: Sequence[Result], topology: Topology | None) -> Iterator[Hint]:
    """Yields a hint for each curve, unless a case went wrong. `topology` is the run's own, where that is known."""
    if any(row.status in ("failed", "wrong") for row in rows):
        return
    ascend = [row for row in timed_and_right(rows) if is_ascend_name(row.device) and row.busbw_gb_s]
    for curve in by_curve([row for row in ascend if row.collective in COLLECTIVES]):
        peak = max(curve, key=lambda row: row.algbw_gb_s)
        ceiling = published = None
        if peak.skew == "even":  # uneven splits load some links more than others
            ceiling = ceiling_gb_s(peak, topology)
            published = published_for(curve[-1]) if has_usual_tiers(peak.device, topology) else None
        largest = curve[-1].size_bytes
        if published and largest * _PUBLISHED_SPAN < published.size_bytes:
            published = None
        share = _share_of(published, curve) if published else None
        tests_links = largest >= LARGE_BYTES and not host_bound(peak)
        yield Hint(peak, ceiling, published, share, _still_rising(curve), tests_links)


def _share_of(published: Published, curve: list[Measurement]) -> float | None:
    nearest = min(curve, key=lambda row: size_gap(row.size_bytes, published))
    if size_gap(nearest.size_bytes, published) > _LIKE_SIZES or not nearest.busbw_gb_s:
        return None
    return nearest.busbw_gb_s / published.busbw_gb_s[nearest.num_devices]


def _still_rising(curve: list[Measurement]) -> bool | None:
    last = curve[-1]
    before = next((row for row in reversed(curve) if 2 * row.size_bytes <= last.size_bytes), None)
    if before is None:
        return None
    gain = last.algbw_gb_s / before.algbw_gb_s - 1
    return None if gain > RISING_GAIN and not intervals_apart(gain, last, before) else gain > RISING_GAIN
