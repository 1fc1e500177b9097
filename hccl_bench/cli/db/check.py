"""hccl-bench db check"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hccl_bench.base.errors import ExitCode
from hccl_bench.cli.common import emit, emit_json, format_option, tell

if TYPE_CHECKING:
    from hccl_bench.model.result import Result
    from hccl_bench.store.database.folder import Database

_MATRIX = "a3-matrix"  # its axes are the collection matrix of every device


@click.command(short_help="Find errors and gaps, and how well it interpolates.")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--scenario", metavar="FILE", type=click.Path(path_type=Path), help="Write the sweep that fills the gaps."
)
@format_option("json")
def check(folder: Path, scenario: Path | None, output_format: str) -> int:
    """Check the database in DIR, and exit 1 if it has errors.

    \b
    Example:
      hccl-bench db check results/db --scenario gaps.yaml
    """
    from hccl_bench.analysis.audit import audit, lacking
    from hccl_bench.base.files import write_output
    from hccl_bench.plan.scenario_writer import Wanted, scenario_text
    from hccl_bench.report.audit import audit_data, audit_table
    from hccl_bench.store.database.folder import find_folder

    result = audit(find_folder(folder))
    options = _collection_options(result.database)
    matrix = _matrix(result.database, options)
    gaps = lacking(result.database, matrix)
    if output_format == "json":
        emit_json(audit_data(result, matrix, gaps))
    else:
        emit(audit_table(result, matrix, gaps))
    if scenario and gaps:
        wanted = (
            Wanted(row.collective, row.dtype, row.num_devices, row.topology_tier, row.message_bytes) for row in gaps
        )
        write_output(scenario, scenario_text(f"What {result.database.folder} lacks", options, wanted))
        tell(f"wrote {scenario}")
    elif scenario:
        tell(
            f"{scenario} was not written: "
            + ("nothing is lacking" if matrix else "without a config the matrix is unknown")
        )
    return ExitCode.FINDING if result.errors else ExitCode.OK


def _collection_options(database: "Database") -> dict[str, object]:
    """The options under which new rows would land in this folder."""
    from hccl_bench.hardware.devices import is_ascend_name

    topology, device, origins = database.topology, database.device, database.provenance.origins
    timing = origins[-1]["timing"] if origins else "kernel" if is_ascend_name(device) else None
    return {
        "backend": "gloo" if device.upper().startswith("CPU") else "hccl" if is_ascend_name(device) else "nccl",
        "device_name": device,
        "cann_version": database.config.cann_version if database.config else database.folder.name.removeprefix("v"),
        "grid": list(topology.grid) if topology and not topology.by_host else None,
        "timing": timing,
    }


def _matrix(database: "Database", options: dict[str, object]) -> "list[Result]":
    """The collection matrix, planned for this device, so that what cannot fit is marked as skipped."""
    from dataclasses import replace

    from hccl_bench.launch.assumed import assumed_inventory
    from hccl_bench.operations.collectives import COLLECTIVES
    from hccl_bench.plan.planner import make_plan
    from hccl_bench.plan.scenario import resolve_request

    if not (topology := database.topology):
        return []
    request = resolve_request(_MATRIX, {"backend": options["backend"], "timing": "isolated", "dry_run": True})
    inventory, _ = assumed_inventory(request.options, database.device)
    plan = make_plan(request, inventory, replace(topology, device=None))
    return [row for row in plan.rows if COLLECTIVES[row.collective].simulator_op]
