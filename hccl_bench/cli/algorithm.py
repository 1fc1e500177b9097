"""hccl-bench algorithm"""

from pathlib import Path
from typing import Any

import click

from hccl_bench.base.errors import UserError
from hccl_bench.base.parsers import parsed
from hccl_bench.cli.common import emit_document, format_option
from hccl_bench.cli.flags import FLAGS, given, with_flags


@click.command(short_help="Prove and show an algorithm tree.")
@click.argument("tree", metavar="NAME|FILE")
@click.option(
    "--collective",
    metavar="NAME",
    default="allgather",
    help="The collective: allgather (the default), reducescatter or allreduce.",
)
@click.option("--grid", metavar="N,...", help="The group's ranks on each level, outermost first.")
@click.option(
    "--config",
    metavar="FILE|DEVICE",
    help="Predict the time from these tiers. Without --grid, this also gives the grid.",
)
@click.option("--size", metavar="SIZE", default="64M", help="The whole buffer. The default is 64M.")
@click.option(
    *FLAGS["dtype"][0].split(), "dtype", metavar="NAME", default="bf16", help="The dtype. The default is bf16."
)
@with_flags("ccl_buffer")
@format_option("json")
def algorithm(tree: str, collective: str, size: str, dtype: str, output_format: str, **flags: Any) -> int:
    """Prove a tree by running it on symbols, and show its ownership, traffic and predicted time.

    \b
    Example:
      hccl-bench algorithm parallel --collective allreduce --grid 2,4
    """
    from hccl_bench.base import parsers
    from hccl_bench.operations.collectives import find_collective
    from hccl_bench.operations.dtypes import find_dtype
    from hccl_bench.operations.trees.tree import DEFAULT_CCL_BYTES
    from hccl_bench.plan.comm_config import find_topology
    from hccl_bench.plan.scenario import parse_flags
    from hccl_bench.trees.page import prove_tree

    chosen = parse_flags(given(flags))
    topology = find_topology(chosen["config"], Path(chosen["config"])) if "config" in chosen else None
    if not (grid := chosen.get("grid") or (topology and topology.grid)):
        raise UserError("give the group's shape with --grid, as in --grid 2,4")
    facts = prove_tree(
        tree,
        parsed("--collective", collective, find_collective),
        grid,
        topology=topology,
        size=parsed("--size", size, parsers.size),
        dtype=parsed("--dtype", dtype, find_dtype),
        ccl_bytes=chosen.get("ccl_buffer", DEFAULT_CCL_BYTES),
    )
    emit_document(facts.document(), output_format)
    return 0
