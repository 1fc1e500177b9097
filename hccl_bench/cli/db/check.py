"""hccl-bench db check"""

from pathlib import Path

import click

from hccl_bench.base.errors import ExitCode
from hccl_bench.cli.common import PATH, emit_document, format_option, tell
from hccl_bench.cli.simulated_device import simulated_device_option


@click.command(short_help="Find errors, gaps and poor interpolation.")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--scenario", metavar="FILE", type=PATH, help="Write the sweep that fills the gaps.")
@simulated_device_option("Say which groups msmodeling will miss when it simulates this device.")
@format_option("json")
def check(folder: Path, scenario: Path | None, device_name: str | None, output_format: str) -> int:
    """Check the database in DIR, and exit 1 if it has errors.

    \b
    Example:
      hccl-bench db check results/db --scenario gaps.yaml
    """
    from hccl_bench.database.audit import audit
    from hccl_bench.database.coverage import SIMULATED_GRIDS, uncovered_groups
    from hccl_bench.database.gaps import find_gaps
    from hccl_bench.database.pages.check import audit_document
    from hccl_bench.job.outputs import File, Outputs
    from hccl_bench.store.database.folder import find_folder

    files = Outputs([scenario], [folder])
    result = audit(find_folder(folder))
    gaps = find_gaps(result.database)
    uncovered = uncovered_groups(result.database, SIMULATED_GRIDS[device_name]) if device_name else []
    emit_document(audit_document(result, gaps.matrix, gaps.missing, device_name, uncovered), output_format)
    if scenario and gaps.missing:
        files.write([File(scenario, gaps.scenario())], tell)
    elif scenario:
        reason = "nothing is lacking" if gaps.matrix else "without a config the matrix is unknown"
        tell(f"{scenario} was not written: {reason}")
    return ExitCode.FINDING if result.errors else ExitCode.OK
