"""The check: a call of its own on freshly filled buffers, compared in chunks."""

from collections.abc import Callable

import numpy as np
import torch

from hccl_bench.operations.patterns import POISON, Bytes, MovePattern, ReducePattern
from hccl_bench.operations.workload import Workload
from hccl_bench.worker.buffers import Bound


def verify(
    workload: Workload, rank: int, bound: Bound, run: Callable[[], None], pulse: Callable[[], None]
) -> str | None:
    """None if this rank's result is right; otherwise where it first is not. `run` makes the call."""
    collective, counts, itemsize = workload.collective, workload.counts, workload.itemsize
    layout = collective.layout(counts, rank)
    pattern = ReducePattern(workload.dtype, workload.op, workload.n) if collective.reduces else MovePattern(itemsize)
    result = bound.input if layout.output is None else bound.output
    shortest = _shortest_piece(workload)
    mismatch = None
    for turn in range(pattern.passes(shortest)):  # all of them, since the other ranks go on
        at = 0
        for chunk in pattern.chunks(rank, 0, layout.input, turn, shortest):
            bound.input.narrow(0, at, len(chunk)).copy_(torch.from_numpy(chunk))
            at += len(chunk)
            pulse()
        bound.output.fill_(POISON)
        run()
        for piece in layout.pieces():
            at = piece.at * itemsize
            for chunk in pattern.chunks(piece.source, piece.source_at, piece.length, turn, shortest):
                found = result.narrow(0, at, len(chunk)).cpu().numpy()
                if mismatch is None and not np.array_equal(found, chunk):
                    mismatch = _describe(workload, at, found, chunk)
                at += len(chunk)
                pulse()
    bound.whole.zero_()
    return mismatch


def _shortest_piece(workload: Workload) -> int:
    counts = workload.counts
    if counts.matrix:
        return min(count for row in counts.matrix for count in row if count)
    return counts.whole // (1 if workload.collective.split == "none" else counts.n)


def _describe(workload: Workload, at: int, found: Bytes, expected: Bytes) -> str:
    width = workload.dtype.itemsize
    first = int(np.argmax(found != expected)) // width * width
    shown = [values[first : first + width].copy() for values in (found, expected)]
    if workload.collective.reduces:
        dtype = getattr(torch, str(workload.dtype.torch_name))
        got, wanted = (str(torch.from_numpy(value).view(dtype).item()) for value in shown)
    else:
        got, wanted = ("0x" + value[::-1].tobytes().hex() for value in shown)
    return f"first bad index {(at + first) // width} holds {got}, not {wanted}"
