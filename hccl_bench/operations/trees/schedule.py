"""Compiles a fitted tree into one rank's flat list of steps, and binds those steps to tensors."""

from dataclasses import replace
from typing import Any

from hccl_bench.operations.calls import Call, Operands
from hccl_bench.operations.trees.ownership import Algorithm, FittedLeaf
from hccl_bench.operations.trees.steps import CCL, INPUT, OUTPUT, Slots, Span, TransferBatch
from hccl_bench.operations.trees.templates import TEMPLATES, Window
from hccl_bench.operations.trees.tree import Node, Parallel, Sequence

MAX_LOOPS = 10_000
_REDUCERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}


def compile_rank(algorithm: Algorithm, slots: Slots, rank: int) -> list[TransferBatch]:
    """Returns a rank's steps. All ranks get equally many, and a transfer has the same step at both ends."""
    schedule = []
    for start in slots.loops:
        length = min(slots.chunk, slots.length - start)
        steps = _compile(algorithm.root, Window(algorithm, slots, rank, start, start, length)) or [TransferBatch()]
        if algorithm.collective == "allgather" or (algorithm.collective, slots.ranks) == ("reducescatter", 1):
            steps[0].copies.append(((OUTPUT, rank * slots.length + start, length), (INPUT, start, length)))
        schedule += steps
    return schedule


def sends_to_several(node: Node) -> bool:
    """Says whether a step of this tree counts on using several links at once."""
    if isinstance(node, Sequence):
        return any(map(sends_to_several, node.children))
    return isinstance(node, Parallel) or node.planner == "mesh"


def _compile(node: Node, window: Window) -> list[TransferBatch]:
    if isinstance(node, FittedLeaf):
        return TEMPLATES[str(node.op)](window, node)
    if isinstance(node, Sequence):
        return [step for child in node.children for step in _compile(child, window)]
    assert isinstance(node, Parallel) and node.ratio
    lengths = [window.length * share // sum(node.ratio) for share in node.ratio[:-1]]
    merged: list[TransferBatch] = []
    start = window.start
    for child, length in zip(node.children, [*lengths, window.length - sum(lengths)], strict=True):
        # The children's k-th steps share a batch. gloo and NCCL overlap its sends, but HCCL runs them in turn.
        for index, step in enumerate(_compile(child, replace(window, start=start, length=length))):
            if index < len(merged):
                merged[index].absorb(step)
            else:
                merged.append(step)
        start += length
    return merged


def bind_schedule(torch: Any, schedule: list[TransferBatch], operands: Operands, scratch: Any, reduce_op: str) -> Call:
    buffers = {INPUT: operands.input, OUTPUT: operands.output, CCL: scratch}
    reducer: Any = getattr(torch, _REDUCERS[reduce_op]) if reduce_op else None

    def view(span: Span) -> Any:
        return buffers[span[0]].narrow(0, span[1], span[2])

    steps = [
        (
            operands.batch([(peer, view(s)) for peer, s in step.sends], [(peer, view(s)) for peer, s in step.receives]),
            [(view(target), view(source)) for target, source in step.copies],
            [(view(target), view(source)) for target, source in step.reductions],
        )
        for step in schedule
    ]

    def call() -> None:
        for post, copies, reductions in steps:
            works = post()
            for target, source in copies:
                target.copy_(source)
            for work in works:
                work.wait()
            for target, source in reductions:
                reducer(target, source, out=target)

    return call
