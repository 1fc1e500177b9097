"""The data of the check: inputs that depend on rank and position, and the results that they must give.

Every stretch is a window into a precomputed tile, so filling and comparing run at the speed of a copy, in constant
memory, at any position. Consecutive passes are the phases of a cycle. They take the same windows from other tiles, so
that each bit of each element is both 0 and 1 within a cycle.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from hccl_bench.operations.dtypes import Dtype
from hccl_bench.operations.exact_operands import Bits, exact_operands, phase_count, random_bits

POISON = 0xFF  # a NaN or -1
ALL_PHASES_UP_TO = 1 << 20  # bytes; a larger buffer gets one pass, since more would slow a sweep down
_ENOUGH_SAMPLES = 64  # among this many random elements, every bit is both 0 and 1
_WIDEST_ELEMENT = 16  # bytes

Bytes = NDArray[np.uint8]
Indices = NDArray[np.int64]


def noise(name: str, length: int, low: int, high: int) -> Bytes:
    return (random_bits(name, length) % np.uint8(high - low + 1) + np.uint8(low)).astype(np.uint8)


def _scatter(*numbers: int) -> int:
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest(), "little")


def _blocks(start: int, length: int, block: int) -> Iterator[tuple[int, int, int]]:
    """Yields (block number, offset in it, length) for each block that a stretch touches."""
    end = start + length
    while start < end:
        number, offset = divmod(start, block)
        yield number, offset, min(block - offset, end - start)
        start += block - offset


class Pattern:
    """An endless buffer for each rank and pass. The rank None stands for the reduction over all ranks."""

    itemsize: int
    block: int  # elements that come from one window
    phases: int
    cycles: int  # that the shortest piece needs
    well_sampled: bool  # one pass has so many elements that each bit of the dtype is both 0 and 1 on each rank

    def passes(self, variant: int, size_bytes: int) -> range:
        """Returns the numbers of one check's passes. The next variant continues where this one ends."""
        count = 1 if self.well_sampled and size_bytes > ALL_PHASES_UP_TO else self.cycles * self.phases
        return range(variant * count, (variant + 1) * count)

    def chunks(self, rank: int | None, start: int, length: int, turn: int) -> Iterator[Bytes]:
        """Yields the bytes of a stretch of elements."""
        cycle, phase = divmod(turn, self.phases)
        tile = self._tile(rank, phase)
        for number, offset, size in _blocks(start, length, self.block):
            at = self._window(rank, number, cycle) + offset
            yield tile[at * self.itemsize : (at + size) * self.itemsize]

    def rows(self, rank: int | None, rows: Indices, width: int, turn: int) -> Bits:
        """Returns consecutive rows of the buffer, seen as a matrix of this width."""
        raw = np.concatenate(list(self.chunks(rank, int(rows[0]) * width, len(rows) * width, turn)))
        return raw.view(f"u{self.itemsize}").reshape(len(rows), width)

    def elements(self, rank: int | None, rows: Indices, columns: Indices, width: int, turn: int) -> Bits:
        """Returns any rows and columns of that matrix, which is slower."""
        cycle, phase = divmod(turn, self.phases)
        numbers, offsets = np.divmod(rows[:, None] * width + columns, self.block)
        first, last = int(numbers.min()), int(numbers.max())
        windows = np.array([self._window(rank, number, cycle) for number in range(first, last + 1)])
        found: Bits = self._tile(rank, phase).view(f"u{self.itemsize}")[windows[numbers - first] + offsets]
        return found

    def _tile(self, rank: int | None, phase: int) -> Bytes:
        raise NotImplementedError

    def _window(self, rank: int | None, block_number: int, cycle: int) -> int:
        """Returns the element of the tile at which this block starts."""
        raise NotImplementedError


_MOVE_BLOCK_BYTES = 1 << 20


@dataclass
class MovePattern(Pattern):
    """For data that is only moved. `shortest` is the fewest elements that any rank gets from another."""

    itemsize: int
    shortest: int

    def __post_init__(self) -> None:
        self.block, self.phases = _MOVE_BLOCK_BYTES // self.itemsize, 2
        self.cycles = -(-4 // (self.shortest * self.itemsize))  # so that a wrong byte is not right by chance
        self.well_sampled = self.shortest * self.itemsize >= _ENOUGH_SAMPLES * _WIDEST_ELEMENT

    def _tile(self, rank: int | None, phase: int) -> Bytes:
        return _move_tile(phase)

    def _window(self, rank: int | None, block_number: int, cycle: int) -> int:
        assert rank is not None
        return _scatter(rank, block_number, cycle) % self.block


@cache
def _move_tile(phase: int) -> Bytes:
    """Returns bytes that, like their inverses, make normal numbers in every IEEE-like format."""
    if phase:
        return ~_move_tile(0)
    raw = random_bits("move", 2 * _MOVE_BLOCK_BYTES)
    tile: Bytes = raw & np.uint8(0x80) | raw % np.uint8(112) + np.uint8(8)
    return tile


_REDUCE_BLOCK = 1 << 17


@dataclass
class ReducePattern(Pattern):
    """For reductions. Two neighbouring ranks contribute to each element, so the order of reduction cannot matter.

    The pair rotates with the position, and from cycle to cycle, until every rank has led in even the shortest output.
    """

    dtype: Dtype
    op: str
    n: int
    shortest: int

    def __post_init__(self) -> None:
        self.itemsize, self.block, self.phases = self.dtype.itemsize, _REDUCE_BLOCK, phase_count(self.dtype)
        self.cycles = -(-self.n // self.shortest)
        self.well_sampled = self.shortest >= _ENOUGH_SAMPLES * self.n

    def _tile(self, rank: int | None, phase: int) -> Bytes:
        return _reduce_tiles(self.dtype, self.op, self.n, rank)[phase]

    def _window(self, rank: int | None, block_number: int, cycle: int) -> int:
        first_lead = (block_number * self.block + cycle * self.shortest) % self.n
        return _scatter(block_number, cycle) % max(self.block // self.n, 1) * self.n + first_lead


_operands = lru_cache(maxsize=2)(exact_operands)


@lru_cache(maxsize=4)
def _reduce_tiles(dtype: Dtype, op: str, n: int, rank: int | None) -> list[Bytes]:
    """Returns a tile for each phase. At index i, rank i mod n leads and the next rank seconds it."""
    tiles = []
    for lead, second, result, neutral in _operands(dtype, op, 2 * (_REDUCE_BLOCK + n)):
        if n == 1 or rank is None:
            values = lead if n == 1 else result
        else:
            values = np.full_like(lead, neutral[0])
            values[rank::n] = lead[rank::n]
            values[(rank - 1) % n :: n] = second[(rank - 1) % n :: n]
        tiles.append(values.view(np.uint8))
    return tiles
