"""The check of a collective: a call of its own on freshly filled buffers, compared in chunks."""

from collections.abc import Callable

import numpy as np

from hccl_bench.operations.layout import Layout
from hccl_bench.operations.operation import RankContext
from hccl_bench.operations.patterns import POISON, Bytes, MovePattern, ReducePattern


def check_layout(
    context: RankContext, layout: Layout, shortest: int, run: Callable[[], None], pulse: Callable[[], None]
) -> str | None:
    """`shortest` is the fewest elements that any rank gets from another."""
    workload, case, itemsize = context.workload, context.workload.case, context.workload.itemsize
    source, target = context.buffers["input"], context.buffers["output"]
    pattern = (
        ReducePattern(workload.dtype, case.reduce_op, case.num_devices) if case.reduce_op else MovePattern(itemsize)
    )
    result = source if layout.output is None else target
    mismatch = None
    passes = pattern.passes(shortest)
    first = context.variant * passes
    for turn in range(first, first + passes):  # all of them, since the other ranks go on
        at = 0
        for chunk in pattern.chunks(context.rank, 0, layout.input, turn, shortest):
            source.narrow(0, at, len(chunk)).copy_(context.torch.from_numpy(chunk))
            at += len(chunk)
            pulse()
        target.fill_(POISON)
        run()
        for piece in layout.pieces():
            at = piece.at * itemsize
            for chunk in pattern.chunks(piece.source, piece.source_at, piece.length, turn, shortest):
                found = result.narrow(0, at, len(chunk)).cpu().numpy()
                if mismatch is None and not np.array_equal(found, chunk):
                    mismatch = _describe(context, at, found, chunk)
                at += len(chunk)
                pulse()
    return mismatch


def _describe(context: RankContext, at: int, found: Bytes, expected: Bytes) -> str:
    torch, dtype = context.torch, context.workload.dtype
    first = int(np.argmax(found != expected)) // dtype.itemsize * dtype.itemsize
    shown = [values[first : first + dtype.itemsize].copy() for values in (found, expected)]
    if context.workload.case.reduce_op:
        got, wanted = (torch.from_numpy(value).view(getattr(torch, str(dtype.torch_name))).item() for value in shown)
    else:
        got, wanted = ("0x" + value[::-1].tobytes().hex() for value in shown)
    return f"first bad index {(at + first) // dtype.itemsize} holds {got}, not {wanted}"
