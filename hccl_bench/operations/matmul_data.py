"""The operands of a matmul: dense ones to time, and sparse ones whose product is exact.

In the check, each row of the left operand holds a single 1, and so picks one row of the right operand. Which row, and
what it holds, depends on the rank and the position, so a shard in the wrong place gives other numbers.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hccl_bench.operations.patterns import Bytes, noise

Indices = NDArray[np.int64]
EXACT_UP_TO = 256  # bf16 holds every whole number up to this
_STARTS = 65_521  # a prime
_CHUNK = 1 << 20
_TILE = 1 << 16


def scrambled(numbers: Indices, salt: int) -> Indices:
    """The same on every host, whatever its numpy."""
    mixed = (numbers.astype(np.uint64) + np.uint64(salt * 0x9E3779B1 % 2**63)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
    result: Indices = (mixed >> np.uint64(33)).astype(np.int64)
    return result


class Rows:
    """For each rank, as many rows as are asked for, of whole numbers from 1 to `top`."""

    def __init__(self, width: int, top: int, variant: int) -> None:
        values = noise(f"rows {variant}", _STARTS + width, 1, top)
        self._windows = np.lib.stride_tricks.sliding_window_view(values, width)

    def of(self, rank: int, rows: Indices) -> Bytes:
        picked: Bytes = self._windows[scrambled(rows, rank) % _STARTS]
        return picked


def row_chunks(count: int, width: int) -> Iterator[Indices]:
    step = max(_CHUNK // width, 1)
    return (np.arange(start, min(start + step, count)) for start in range(0, count, step))


def write_rows(torch: Any, matrix: Any, values: Callable[[Indices], Any], pulse: Callable[[], None]) -> None:
    for rows in row_chunks(*matrix.shape):
        matrix.narrow(0, int(rows[0]), len(rows)).copy_(torch.from_numpy(values(rows)).to(matrix.dtype))
        pulse()


def first_wrong(matrix: Any, expected: Callable[[Indices], Any], pulse: Callable[[], None]) -> str | None:
    for rows in row_chunks(*matrix.shape):
        found, wanted = matrix.narrow(0, int(rows[0]), len(rows)).cpu().float().numpy(), expected(rows)
        if len(wrong := np.argwhere(found != wanted)):
            row, column = wrong[0]
            return f"row {rows[row]}, column {column} holds {found[row, column]:g}, not {wanted[row, column]}"
        pulse()
    return None


@dataclass(frozen=True)
class ExactProduct:
    """Sums over up to `summands` ranks stay exact."""

    inner: int
    width: int
    variant: int
    summands: int = 1

    def right(self, rank: int, rows: Indices) -> Bytes:
        return _rows(self.width, min(EXACT_UP_TO // self.summands, 127), self.variant).of(rank, rows)

    def picked(self, rank: int, rows: Indices) -> Indices:
        return scrambled(rows, -1 - rank) % self.inner

    def left(self, rank: int, rows: Indices) -> Bytes:
        values = np.zeros((len(rows), self.inner), np.uint8)
        values[np.arange(len(rows)), self.picked(rank, rows)] = 1
        return values

    def summed(self, ranks: Sequence[int], rows: Indices) -> NDArray[np.int32]:
        """These rows of the sum of the ranks' own products."""
        total = np.zeros((len(rows), self.width), np.int32)
        for rank in ranks:
            total += self.right(rank, self.picked(rank, rows))
        return total


@lru_cache(maxsize=2)
def _rows(width: int, top: int, variant: int) -> Rows:
    return Rows(width, top, variant)


@cache
def _dense_tile() -> NDArray[np.float32]:
    """Of both signs and many exponents, and never zero. A chip runs zeros faster, as they draw less power."""
    return ((noise("dense", _TILE, 0, 249) - 124.5) / 1000).astype(np.float32)


def fill_dense(torch: Any, tensor: Any) -> None:
    """Sends one tile from the host, and doubles it on the device."""
    flat = tensor.view(-1)
    done = min(_TILE, len(flat))
    flat.narrow(0, 0, done).copy_(torch.from_numpy(_dense_tile()[:done]).to(tensor.dtype))
    while (more := min(done, len(flat) - done)) > 0:
        flat.narrow(0, done, more).copy_(flat.narrow(0, 0, more))
        done += more
