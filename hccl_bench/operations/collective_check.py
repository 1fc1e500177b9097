"""The check of a collective: calls of its own on freshly filled buffers, compared bit for bit in chunks."""

from collections.abc import Callable

import numpy as np

from hccl_bench.operations.dtypes import Dtype
from hccl_bench.operations.exact_operands import to_numbers
from hccl_bench.operations.layout import Layout
from hccl_bench.operations.operation import RankContext
from hccl_bench.operations.patterns import POISON, Bytes, MovePattern, Pattern, ReducePattern


def check_layout(
    context: RankContext, layout: Layout, shortest: int, run: Callable[[], None], pulse: Callable[[], None]
) -> str | None:
    """Describes the first wrong element, if any. `shortest` is the fewest elements that a rank gets from another."""
    workload, case, itemsize = context.workload, context.workload.case, context.workload.itemsize
    source, target = context.buffers["input"], context.buffers["output"]
    pattern: Pattern = MovePattern(itemsize, shortest)
    if case.reduce_op:
        pattern = ReducePattern(workload.dtype, case.reduce_op, case.num_devices, shortest)
    result = source if layout.output is None else target
    mismatch = None
    for turn in pattern.passes(context.variant, case.size_bytes):  # all of them, since the other ranks go on
        at = 0
        for chunk in pattern.chunks(context.rank, 0, layout.input, turn):
            source.narrow(0, at, len(chunk)).copy_(context.torch.from_numpy(chunk))
            at += len(chunk)
            pulse()
        target.fill_(POISON)
        run()
        for piece in layout.pieces():
            at = piece.at * itemsize
            for chunk in pattern.chunks(piece.source, piece.source_at, piece.length, turn):
                found = result.narrow(0, at, len(chunk)).cpu().numpy()
                if mismatch is None and not np.array_equal(found, chunk):
                    mismatch = _first_bad(workload.dtype, bool(case.reduce_op), at, found, chunk)
                at += len(chunk)
                pulse()
    return mismatch


def _first_bad(dtype: Dtype, as_number: bool, at: int, found: Bytes, expected: Bytes) -> str:
    first = int(np.argmax(found != expected)) // dtype.itemsize * dtype.itemsize
    got, wanted = (values[first : first + dtype.itemsize].tobytes() for values in (found, expected))
    return f"first bad index {(at + first) // dtype.itemsize} {difference(got, wanted, dtype if as_number else None)}"


def difference(got: bytes, wanted: bytes, dtype: Dtype | None) -> str:
    """Describes a wrong element by its bits and, if a dtype is given, by its value."""

    def shown(element: bytes) -> str:
        bits = "0x" + element[::-1].hex()
        return f"{to_numbers(np.frombuffer(element, f'u{len(element)}'), dtype)[0]!s} ({bits})" if dtype else bits

    return f"holds {shown(got)}, not {shown(wanted)}"
