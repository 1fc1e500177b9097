"""The speeds of the host's link and of a transfer, as msmodeling's fields take them."""

from collections.abc import Mapping
from dataclasses import dataclass

from hccl_bench.cases.result import significant
from hccl_bench.store.database.folder import Database
from hccl_bench.store.database.table import Point

SERVING_FILE = "communication_config.yaml"
LEAST_SIZE = 1 << 20  # a smaller one shows mostly the latency
_SERVING_CHANNELS = {"host_to_device": "host2device", "transfer": "device2device"}
_LEAST_SPAN = 4  # between two times, for a line through them to be steady against noise


@dataclass(frozen=True)
class LinkSpeed:
    """One device's speed. A time is the latency, plus the bytes divided by the bandwidth."""

    largest: Point  # the row that decides the bandwidth
    gb_s: float
    latency_us: float


def link_speeds(database: Database) -> dict[str, LinkSpeed]:
    """Takes one curve of each link table that reaches a large size.

    In a simulated job all devices copy at once, and a cache goes to another host. So the curve is that of the largest
    group, and for a transfer it is at the outermost tier.
    """
    speeds = {}
    for name, table in database.links.items():
        if large := [point for point in table.points if point.message_bytes >= LEAST_SIZE]:
            largest = min(
                large, key=lambda p: (p.tier * (name == "transfer"), -p.num_devices, -p.message_bytes, -p.duration_us)
            )
            speeds[name] = _line(min(table.curves()[largest.curve], key=lambda point: point.message_bytes), largest)
    return speeds


def _line(small: Point, large: Point) -> LinkSpeed:
    """Returns the line through both rows. If they are too close for that, or it starts below 0, the latency is 0."""
    if large.duration_us >= _LEAST_SPAN * small.duration_us and large.true_bandwidth > small.true_bandwidth:
        bytes_per_us = (large.message_bytes - small.message_bytes) / (large.duration_us - small.duration_us)
        latency_us = small.duration_us - small.message_bytes / bytes_per_us
        return LinkSpeed(large, significant(bytes_per_us / 1e3, 4), significant(latency_us, 3))
    return LinkSpeed(large, significant(large.true_bandwidth, 4), 0)


def host_link(speeds: Mapping[str, LinkSpeed]) -> LinkSpeed | None:
    """Returns the slower direction, because a device of the simulator has one figure for both."""
    copies = (speed for name, speed in speeds.items() if name != "transfer")
    return min(copies, key=lambda speed: speed.gb_s, default=None)


def serving_text(speeds: Mapping[str, LinkSpeed]) -> str:
    """Returns the block for an instance group of ServingCast, or '' if nothing of it was measured.

    It has no field for a latency, so it gets what the largest size really reached. The figures are whole
    numbers, since its YAML reader takes 2e10 for text.
    """
    lines = "".join(
        f"  {channel}_bandwidth: {max(round(speeds[name].largest.true_bandwidth * 1e9), 1)}\n  {channel}_rate: 1.0\n"
        for name, channel in _SERVING_CHANNELS.items()
        if name in speeds
    )
    header = "# Written by hccl-bench. Put this into each instance group of ServingCast's instances file.\n"
    return f"{header}communication_config:\n{lines}" if lines else ""
