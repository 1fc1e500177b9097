"""Shortens the lists of ranks in a command. Every host gets the command, so a whole list would cost hosts x ranks."""

from collections.abc import Sequence
from typing import Any

from hccl_bench.plan.options import MAX_RANKS

_RANGES = "~ranges"
_SHORTEST = 32
_MOST_NUMBERS = 16 * MAX_RANKS


def shortened(data: Any) -> Any:
    """JSON data in which each long list of evenly spaced whole numbers has become its ranges."""
    if isinstance(data, dict):
        return {key: shortened(value) for key, value in data.items()}
    if not isinstance(data, list | tuple):
        return data
    if set(map(type, data)) != {int}:
        return [shortened(item) for item in data]
    if len(data) >= _SHORTEST and 4 * len(ranges := _ranges(data)) < len(data):
        return {_RANGES: ranges}
    return data


def _ranges(numbers: Sequence[int]) -> list[list[int]]:
    """Each is a first number, a step and a count."""
    ranges = [[numbers[0], 0, 1]]
    for number in numbers[1:]:
        first, step, count = last = ranges[-1]
        if count == 1:
            last[1:] = number - first, 2
        elif number == first + step * count:
            last[2] += 1
        else:
            ranges.append([number, 0, 1])
    return ranges


def restored(data: Any) -> Any:
    """Undoes `shortened`. It raises ValueError for more numbers than any job has."""
    left = _MOST_NUMBERS

    def restore(item: Any) -> Any:
        nonlocal left
        if isinstance(item, list):
            return [restore(each) for each in item]
        if not isinstance(item, dict):
            return item
        if _RANGES not in item:
            return {key: restore(value) for key, value in item.items()}
        if (left := left - sum(abs(count) for _, _, count in item[_RANGES])) < 0:
            raise ValueError("too many ranks")
        return [first + step * index for first, step, count in item[_RANGES] for index in range(count)]

    return restore(data)
