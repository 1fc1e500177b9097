"""hccl-bench db export"""

from pathlib import Path

import click

from hccl_bench.cli.common import PATH, emit_document, tell
from hccl_bench.cli.simulated_device import simulated_device_option


@click.command(short_help="Build a folder and a command line for msmodeling.")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option(
    "--compute",
    metavar="FOLDER",
    required=True,
    type=PATH,
    help="msmodeling's compute database, which is the folder with op_mapping.yaml.",
)
@click.option(
    "--out",
    metavar="FOLDER",
    type=PATH,
    default="results/export",
    help="Where to build it. The default is results/export.",
)
@simulated_device_option(
    "The device whose compute is simulated. By default it is that of the tables, or else of the mapping."
)
@click.option("--model", metavar="NAME|FOLDER", default="Qwen/Qwen3-32B", help="The model in the printed command.")
@click.option(
    "--msmodeling",
    "checkout",
    metavar="FOLDER",
    type=PATH,
    help="The checkout. By default it is the one that holds the compute database.",
)
def export(folder: Path, compute: Path, out: Path, device_name: str | None, model: str, checkout: Path | None) -> int:
    """Build a folder with which msmodeling uses the tables in DIR, and print the simulator's command line.

    The folder also holds a device whose links are fitted to the tables. Nothing in the checkout changes.

    \b
    Example:
      hccl-bench db export results/db --compute my-compute-database
    """
    from hccl_bench.database import export as exporting
    from hccl_bench.database.op_mapping import needed_reference
    from hccl_bench.database.pages.export import export_document

    done = exporting.export(folder, exporting.ExportOptions(compute, out, model, device_name, checkout))
    for warning in done.warnings:
        tell(f"warning: {warning}")
    reference = needed_reference(Path(done.device.source))
    emit_document(export_document(done.folder, done.device, done.uncovered, reference, done.command, done.in_checkout))
    return 0
