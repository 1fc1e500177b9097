"""hccl-bench db query"""

from dataclasses import asdict
from pathlib import Path

import click

from hccl_bench.base.errors import ExitCode
from hccl_bench.base.parsers import listed, parsed, size, whole
from hccl_bench.cli.common import PATH, emit_document, emit_records, format_option
from hccl_bench.cli.simulated_device import simulated_device_option


@click.command(short_help="Show the time that the simulator would look up.")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--collective", metavar="NAME", required=True, help="The collective whose table is used.")
@click.option(
    "--sizes",
    "--size",
    "--message-bytes",
    "sizes",
    metavar="SIZE,...",
    required=True,
    help="The database's message_bytes.",
)
@click.option("--devices", metavar="N", required=True, help="The group size.")
@click.option(
    "--tier", metavar="N", help="The tier. By default it is the only one with rows, or else that of consecutive ranks."
)
@simulated_device_option("Take the tier at which msmodeling asks when it simulates this device.")
@click.option("--bracket-linear", is_flag=True, help="Use the line between the two neighbours, as a few mappings do.")
@format_option("csv", "json")
def query(
    folder: Path,
    collective: str,
    sizes: str,
    devices: str,
    tier: str | None,
    device_name: str | None,
    bracket_linear: bool,
    output_format: str,
) -> int:
    """Look times up in DIR by msmodeling's own rule. It exits 1 on a miss.

    \b
    Example:
      hccl-bench db query results/db --collective allreduce --sizes 3M --devices 2
    """
    from hccl_bench.database.pages.query import query_document
    from hccl_bench.database.query import query_database
    from hccl_bench.operations.collectives import find_collective
    from hccl_bench.plan.options import MAX_RANKS

    lookups, topology = query_database(
        folder,
        parsed("--collective", collective, find_collective).name,
        parsed("--sizes", sizes, listed(size)),
        parsed("--devices", devices, whole(1, MAX_RANKS)),
        tier=parsed("--tier", tier, whole(0, 15)),
        device_name=device_name,
        bracket_linear=bracket_linear,
    )
    if output_format == "table":
        emit_document(query_document(lookups, topology))
    else:
        emit_records([asdict(each) for each in lookups], output_format)
    return ExitCode.FINDING if any(each.time_us is None for each in lookups) else ExitCode.OK
