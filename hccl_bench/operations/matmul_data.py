"""The operands of a matmul, and its check. Dense operands are timed, and those of the check have an exact product.

In the check, one operand holds the pattern of a collective's check. The other holds a single 1 for each row or column
of the product, and so only selects from the first. The product thus has all the bits of the pattern.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hccl_bench.operations.collective_check import difference
from hccl_bench.operations.dtypes import Dtype, find_dtype
from hccl_bench.operations.exact_operands import Bits, to_bits
from hccl_bench.operations.operation import RankContext
from hccl_bench.operations.patterns import POISON, Indices, MovePattern, Pattern, ReducePattern, noise

RowSource = Callable[[Indices], Bits]  # gives the elements of some rows of a matrix
_CHUNK = 1 << 17
_TILE = 1 << 16


def scrambled(numbers: Indices, salt: int) -> Indices:
    """Maps numbers to random ones, which are the same on every host, whatever its numpy."""
    mixed = (numbers.astype(np.uint64) + np.uint64(salt * 0x9E3779B1 % 2**63)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
    result: Indices = (mixed >> np.uint64(33)).astype(np.int64)
    return result


def row_chunks(count: int, width: int) -> Iterator[Indices]:
    step = max(_CHUNK // width, 1)
    return (np.arange(start, min(start + step, count)) for start in range(0, count, step))


def write_rows(torch: Any, matrix: Any, values: RowSource, pulse: Callable[[], None]) -> None:
    for rows in row_chunks(*matrix.shape):
        raw = torch.from_numpy(np.ascontiguousarray(values(rows)).view(np.uint8))
        matrix.narrow(0, int(rows[0]), len(rows)).copy_(raw.view(matrix.dtype))
        pulse()


def read_rows(matrix: Any, rows: Indices) -> Bits:
    """Returns the bits of consecutive rows."""
    numbers = matrix.narrow(0, int(rows[0]), len(rows)).cpu().float().numpy()  # numpy has no bf16
    return to_bits(numbers, find_dtype(str(matrix.dtype)))


def first_wrong(matrix: Any, expected: RowSource, pulse: Callable[[], None]) -> str | None:
    for rows in row_chunks(*matrix.shape):
        found, wanted = read_rows(matrix, rows), expected(rows)
        if not np.array_equal(found, wanted):
            row, column = np.argwhere(found != wanted)[0]
            elements = found[row, column].tobytes(), wanted[row, column].tobytes()
            return f"row {rows[row]}, column {column} {difference(*elements, find_dtype(str(matrix.dtype)))}"
        pulse()
    return None


@dataclass(frozen=True)
class SelectingProduct:
    """One pass of a matmul's check. All ranks select alike, so a sum of products selects from the pattern's sum."""

    inner: int
    columns: int
    dtype: Dtype
    pattern: Pattern
    turn: int
    patterned: Literal["left", "right"]  # the operand that holds the pattern

    def write(self, torch: Any, left: Any, right: Any, rank: int, pulse: Callable[[], None]) -> None:
        write_rows(torch, left, partial(self.left, rank), pulse)
        write_rows(torch, right, partial(self.right, rank), pulse)

    def left(self, rank: int, rows: Indices) -> Bits:
        if self.patterned == "left":
            return self.pattern.rows(rank, rows, self.inner, self.turn)
        return self._ones(self._selected(rows)[:, None] == np.arange(self.inner))

    def right(self, rank: int, rows: Indices) -> Bits:
        if self.patterned == "right":
            return self.pattern.rows(rank, rows, self.columns, self.turn)
        return self._ones(rows[:, None] == self._selected(np.arange(self.columns)))

    def product(self, rank: int | None, rows: Indices) -> Bits:
        """Returns rows of the product with this rank's pattern or, for None, of the sum over all ranks."""
        if self.patterned == "left":
            return self.pattern.elements(rank, rows, self._selected(np.arange(self.columns)), self.inner, self.turn)
        return self.pattern.elements(rank, self._selected(rows), np.arange(self.columns), self.columns, self.turn)

    def _selected(self, places: Indices) -> Indices:
        return scrambled(places, self.turn // self.pattern.phases) % self.inner

    def _ones(self, where: NDArray[np.bool_]) -> Bits:
        ones: Bits = where * to_bits(np.ones(1), self.dtype)
        return ones


def lone_product(right: Any, variant: int) -> SelectingProduct:
    """Returns the check of a matmul whose data stays on its rank, in a single pass."""
    (inner, columns), dtype = right.shape, find_dtype(str(right.dtype))
    return SelectingProduct(inner, columns, dtype, MovePattern(dtype.itemsize, columns), variant, "right")


@cache
def _dense_tile() -> NDArray[np.float32]:
    """Returns values with both signs and many exponents. None is zero, since a chip runs zeros faster."""
    return ((noise("dense", _TILE, 0, 249) - 124.5) / 1000).astype(np.float32)


def fill_dense(torch: Any, tensor: Any) -> None:
    """Sends one tile from the host, and doubles it on the device."""
    flat = tensor.view(-1)
    done = min(_TILE, len(flat))
    flat.narrow(0, 0, done).copy_(torch.from_numpy(_dense_tile()[:done]).to(tensor.dtype))
    while (more := min(done, len(flat) - done)) > 0:
        flat.narrow(0, done, more).copy_(flat.narrow(0, 0, more))
        done += more


def check_fused(
    context: RankContext, matrices: Mapping[str, Any], run: Callable[[], None], pulse: Callable[[], None]
) -> str | None:
    torch, left, right = context.torch, matrices["left"], matrices["right"]
    gathers = "gathered" in matrices
    first_row = context.rank * len(matrices["share"]) if "share" in matrices else 0

    def expected(exact: SelectingProduct, rows: Indices) -> Bits:
        if not gathers:
            return exact.product(None, rows + first_row)
        senders, own_rows = np.divmod(rows, len(left))
        if exact.patterned == "right":
            return exact.product(context.rank, own_rows)
        return np.concatenate([exact.product(int(each), own_rows[senders == each]) for each in np.unique(senders)])

    mismatch = None
    for exact in _passes(context, len(right), right.shape[1], gathers):  # all of them, since the other ranks go on
        exact.write(torch, left, right, context.rank, pulse)
        for stale in (*(matrices[name] for name in matrices.keys() - {"left", "right"}), *context.results.values()):
            stale.view(torch.uint8).fill_(POISON)
        run()
        mismatch = mismatch or first_wrong(context.results["product"], partial(expected, exact), pulse)
    return mismatch


def _passes(context: RankContext, inner: int, columns: int, gathers: bool) -> Iterator[SelectingProduct]:
    """Yields the passes of a plain collective for the operand that travels, and then one for the other operand."""
    dtype, case = context.workload.dtype, context.workload.case
    pattern: Pattern = ReducePattern(dtype, "sum", case.num_devices, columns)
    if gathers:
        pattern = MovePattern(dtype.itemsize, min(inner, columns))
    product = partial(SelectingProduct, inner, columns, dtype, pattern)
    for turn in pattern.passes(context.variant, case.size_bytes):
        yield product(turn, "left" if gathers else "right")
    yield product(context.variant, "right" if gathers else "left")
