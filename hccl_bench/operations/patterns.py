"""The data of the check: inputs that depend on rank and position, and the results that they must give.

Every stretch is a window into one precomputed tile, so filling and comparing run at the
speed of a copy, in constant memory, at any position.
"""

import hashlib
from collections.abc import Iterator
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from hccl_bench.operations.dtypes import Dtype

POISON = 0xFF  # a NaN or -1; no pattern contains it
Bytes = NDArray[np.uint8]

# Per operator: the other ranks' value, the ranges of the two contributors, and the result.
# All stay below 128, so that every dtype holds them exactly in any order of reduction.
_RULES = {
    "sum": (0, (1, 63), (1, 63), np.add),
    "prod": (1, (2, 11), (2, 11), np.multiply),
    "max": (1, (64, 127), (2, 63), np.maximum),
    "min": (127, (1, 63), (64, 126), np.minimum),
}


def noise(name: str, length: int, low: int, high: int) -> Bytes:
    """The same on every host, whatever its numpy."""
    raw = np.frombuffer(hashlib.shake_128(name.encode()).digest(length), np.uint8)
    return (raw % np.uint8(high - low + 1) + np.uint8(low)).astype(np.uint8)


def _scatter(*numbers: int) -> int:
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest(), "little")


def _blocks(start: int, length: int, block: int) -> Iterator[tuple[int, int, int]]:
    """(block number, offset in it, length) for each block that a stretch touches."""
    end = start + length
    while start < end:
        number, offset = divmod(start, block)
        yield number, offset, min(block - offset, end - start)
        start += block - offset


def encode(values: Bytes, dtype: Dtype) -> Bytes:
    if dtype.name == "bf16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)
    return values.astype(str(dtype.torch_name)).view(np.uint8)


class MovePattern:
    """For collectives that only move data: bytes that are finite in every floating-point format."""

    BLOCK = 1 << 20

    def __init__(self, itemsize: int) -> None:
        self.itemsize = itemsize

    @staticmethod
    @cache
    def _tile() -> Bytes:
        values = noise("move", 2 * MovePattern.BLOCK, 0, 237)
        return np.where(values < 119, values + 1, values + 10).astype(np.uint8)

    def passes(self, shortest: int) -> int:
        """Enough that a wrong piece of one byte is not missed by chance."""
        return -(-4 // (shortest * self.itemsize))

    def chunks(self, rank: int | None, start: int, length: int, turn: int, shortest: int) -> Iterator[Bytes]:
        assert rank is not None
        for number, offset, size in _blocks(start * self.itemsize, length * self.itemsize, self.BLOCK):
            at = _scatter(rank, number, turn) % self.BLOCK + offset
            yield self._tile()[at : at + size]


class ReducePattern:
    """For reductions: two neighbouring ranks, rotating with position, contribute to each element."""

    BLOCK = 1 << 17

    def __init__(self, dtype: Dtype, op: str, n: int) -> None:
        self.dtype, self.op, self.n = dtype, op, n

    def passes(self, shortest: int) -> int:
        """Enough for every rank to decide an element of even the shortest output."""
        return -(-self.n // shortest)

    def chunks(self, rank: int | None, start: int, length: int, turn: int, shortest: int) -> Iterator[Bytes]:
        """A rank's input or, for None, the reduction over all ranks."""
        tile, itemsize = _reduce_tile(self.dtype, self.op, self.n, rank), self.dtype.itemsize
        for number, offset, size in _blocks(start, length, self.BLOCK):
            first_lead = (number * self.BLOCK + turn * shortest) % self.n
            at = _scatter(number, turn) % max(self.BLOCK // self.n, 1) * self.n + first_lead + offset
            yield tile[at * itemsize : (at + size) * itemsize]


@lru_cache(maxsize=4)
def _reduce_tile(dtype: Dtype, op: str, n: int, rank: int | None) -> Bytes:
    """At index i, rank i mod n leads and the next rank seconds it."""
    neutral, lead_range, second_range, combine = _RULES[op]
    length = 2 * (ReducePattern.BLOCK + n)
    lead, second = noise("lead", length, *lead_range), noise("second", length, *second_range)
    if n == 1:
        return encode(lead, dtype)
    if rank is None:
        return encode(combine(lead, second), dtype)
    values = np.full(length, neutral, np.uint8)
    values[rank::n] = lead[rank::n]
    values[(rank - 1) % n :: n] = second[(rank - 1) % n :: n]
    return encode(values, dtype)
