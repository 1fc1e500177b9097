"""hccl-bench algorithm"""

import gc
from math import prod
from pathlib import Path
from typing import Any

import click

from hccl_bench.base.errors import UserError
from hccl_bench.cli.common import emit, emit_json, format_option, parsed
from hccl_bench.cli.flags import FLAGS, given, with_flags

MAX_PROOF_WORK = 5_000_000  # steps and transfers, over all ranks and loops


def _check_work(work: int) -> None:
    if work > MAX_PROOF_WORK:
        raise UserError(
            f"the proof would take more than the limit of {MAX_PROOF_WORK:,} steps and transfers; "
            "lower --grid or --size, or raise --ccl-buffer"
        )


@click.command(short_help="Prove and show an algorithm tree.")
@click.argument("tree", metavar="NAME|FILE")
@click.option(
    "--collective", metavar="NAME", default="allgather", help="allgather (default), reducescatter or allreduce."
)
@click.option("--grid", metavar="N,...", help="The group's ranks on each level, outermost first.")
@click.option(
    "--config", metavar="FILE|DEVICE", help="Predict the time from these tiers. Also gives the grid, if that is not."
)
@click.option("--size", metavar="SIZE", default="64M", help="The whole buffer. Default 64M.")
@click.option(*FLAGS["dtype"][0].split(), "dtype", metavar="NAME", default="bf16", help="Default bf16.")
@with_flags("ccl_buffer")
@format_option("json")
def algorithm(tree: str, collective: str, size: str, dtype: str, output_format: str, **flags: Any) -> int:
    """Prove a tree by running it on symbols, and show its ownership, traffic and predicted time.

    \b
    Example:
      hccl-bench algorithm parallel --collective allreduce --grid 2,4
    """
    from hccl_bench.base import schema
    from hccl_bench.operations.collectives import find_collective
    from hccl_bench.operations.dtypes import find_dtype
    from hccl_bench.operations.trees import cost, ownership, proof, schedule, tree_file
    from hccl_bench.operations.trees.steps import Slots
    from hccl_bench.operations.trees.tree import DEFAULT_CCL_BYTES, TREE_COLLECTIVES
    from hccl_bench.plan.comm_config import find_topology
    from hccl_bench.plan.scenario import parse_flags
    from hccl_bench.plan.sizes import buffer_sizes
    from hccl_bench.report.tree_view import TreeFacts, level_links

    chosen = parse_flags(given(flags))
    record = parsed("--collective", collective, find_collective)
    if record.name not in TREE_COLLECTIVES:
        raise UserError(f"--collective: trees describe only {', '.join(TREE_COLLECTIVES)}")
    topology = find_topology(chosen["config"], Path(chosen["config"])) if "config" in chosen else None
    if not (grid := chosen.get("grid") or (topology and topology.grid)):
        raise UserError("give the group's shape with --grid, as in --grid 2,4")
    sizes, ranks = tuple(grid[::-1]), prod(grid)
    _check_work(ranks * (ranks - 1))  # the least that any tree needs
    name, text = tree_file.find_tree(tree, Path(tree))
    fitted = ownership.fit(tree_file.tree_for(tree if text else name, text, sizes), record.name, sizes, name)
    itemsize = parsed("--dtype", dtype, find_dtype).itemsize
    (size_bytes,) = buffer_sizes([parsed("--size", size, schema.size)], "buffer", record, itemsize, ranks)
    slots = Slots(ranks, size_bytes // itemsize, chosen.get("ccl_buffer", DEFAULT_CCL_BYTES) // itemsize)
    if not slots.chunk:
        raise UserError(f"--ccl-buffer is below the limit of one element for each of {ranks} ranks; raise it")
    # Ranks and loops are alike, so the first loop of one rank gives the work.
    first_loop = schedule.compile_rank(fitted, Slots(ranks, slots.chunk * ranks, slots.ccl_count), 0)
    _check_work(ranks * len(slots.loops) * sum(1 + len(step.sends) for step in first_loop))
    links = level_links(topology, sizes) if topology else None
    gc.disable()  # millions of small tuples, none in a cycle
    schedules = [schedule.compile_rank(fitted, slots, rank) for rank in range(ranks)]
    proof.prove(record.name, slots, schedules)
    facts = TreeFacts(name, fitted, slots, itemsize, cost.traffic(schedules, sizes, itemsize), links)
    if output_format == "json":
        emit_json(facts.as_data())
    else:
        emit(facts.as_text())
    return 0
