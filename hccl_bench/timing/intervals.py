"""The one test of whether two measurements differ by more than their noise."""

from hccl_bench.cases.result import Measurement


def intervals_apart(change: float, one: Measurement, other: Measurement) -> bool:
    """Whether a relative change between two measurements exceeds the sum of their relative half-intervals."""
    return change > one.uncertainty + other.uncertainty


def clearly_faster(one: Measurement, other: Measurement) -> bool:
    return intervals_apart(other.time_us / one.time_us - 1, one, other)
