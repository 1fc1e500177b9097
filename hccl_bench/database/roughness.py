"""Finds the rows of one curve that look like noise, from their sizes and times alone."""

from collections.abc import Sequence

from hccl_bench.store.database.lookup import Pair

OUT_OF_LINE = 1.3


def rough_places(curve: Sequence[Pair]) -> list[int]:
    """Returns the places of spikes, and of times well above the next. Sizes must be distinct and rising."""
    return [place for place in range(len(curve) - 1) if _falls(curve, place) or _spikes(curve, place)]


def _falls(curve: Sequence[Pair], place: int) -> bool:
    return curve[place][1] > OUT_OF_LINE * curve[place + 1][1]


def _spikes(curve: Sequence[Pair], place: int) -> bool:
    """Whether a time is well above the lines through its neighbours. A step lies on the line of one side."""
    if not 2 <= place < len(curve) - 2:
        return False
    size, time = curve[place]
    lines = ((place - 2, place - 1), (place - 1, place + 1), (place + 1, place + 2))
    return all(time > OUT_OF_LINE * _on_line(curve[first], curve[second], size) for first, second in lines)


def _on_line(first: Pair, second: Pair, size: int) -> float:
    return first[1] + (second[1] - first[1]) * (size - first[0]) / (second[0] - first[0])
