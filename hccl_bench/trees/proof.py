"""Proving an algorithm tree, and counting its traffic."""

import gc
from math import prod
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.hardware.topology import Grid, Topology
from hccl_bench.operations.collective import Collective
from hccl_bench.operations.dtypes import Dtype
from hccl_bench.operations.operation import SizeRequest
from hccl_bench.operations.trees import ownership, proof, schedule, tree_file
from hccl_bench.operations.trees.steps import Slots, traffic
from hccl_bench.operations.trees.tree import TREE_COLLECTIVES
from hccl_bench.trees.page import TreeFacts, level_links

MAX_PROOF_WORK = 5_000_000  # steps and transfers, over all ranks and loops


def _check_work(work: int) -> None:
    if work > MAX_PROOF_WORK:
        raise UserError(
            f"the proof would take more than the limit of {MAX_PROOF_WORK:,} steps and transfers; "
            "lower --grid or --size, or raise --ccl-buffer"
        )


def prove_tree(
    tree: str, collective: Collective, grid: Grid, *, topology: Topology | None, size: int, dtype: Dtype, ccl_bytes: int
) -> TreeFacts:
    """`tree` is a built-in name or a file. With a topology, the time is predicted too."""
    if collective.name not in TREE_COLLECTIVES:
        raise UserError(f"--collective: trees describe only {', '.join(TREE_COLLECTIVES)}")
    sizes, ranks = tuple(grid[::-1]), prod(grid)
    _check_work(ranks * (ranks - 1))  # the least that any tree needs
    name, text = tree_file.find_tree(tree, Path(tree))
    fitted = ownership.fit(tree_file.tree_for(tree if text else name, text, sizes), collective.name, sizes, name)
    size_bytes = collective.sizes(SizeRequest([size]), dtype.itemsize, ranks)[0].size_bytes
    slots = Slots(ranks, size_bytes // dtype.itemsize, ccl_bytes // dtype.itemsize)
    if not slots.chunk:
        raise UserError(f"--ccl-buffer is below the limit of one element for each of {ranks} ranks; raise it")
    # Ranks and loops are alike, so the first loop of one rank gives the work.
    first_loop = schedule.compile_rank(fitted, Slots(ranks, slots.chunk * ranks, slots.ccl_count), 0)
    _check_work(ranks * len(slots.loops) * sum(1 + len(step.sends) for step in first_loop))
    links = level_links(topology, sizes) if topology else None
    gc.disable()  # millions of small tuples, none in a cycle
    try:
        schedules = [schedule.compile_rank(fitted, slots, rank) for rank in range(ranks)]
        proof.prove(collective.name, slots, schedules)
        return TreeFacts(name, fitted, slots, dtype.itemsize, traffic(schedules, sizes, dtype.itemsize), links)
    finally:
        gc.enable()
