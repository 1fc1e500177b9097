"""hccl-bench db check"""

from pathlib import Path

import click

from hccl_bench.base.errors import ExitCode
from hccl_bench.cli.common import emit, emit_json, format_option, tell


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
    from hccl_bench.analysis.audit import audit
    from hccl_bench.base.files import write_output
    from hccl_bench.report.audit import audit_data, audit_table
    from hccl_bench.store.database.folder import find_folder
    from hccl_bench.workflows.gaps import find_gaps

    result = audit(find_folder(folder))
    gaps = find_gaps(result.database)
    if output_format == "json":
        emit_json(audit_data(result, gaps.matrix, gaps.missing))
    else:
        emit(audit_table(result, gaps.matrix, gaps.missing))
    if scenario and gaps.missing:
        write_output(scenario, gaps.scenario())
        tell(f"wrote {scenario}")
    elif scenario:
        reason = "nothing is lacking" if gaps.matrix else "without a config the matrix is unknown"
        tell(f"{scenario} was not written: {reason}")
    return ExitCode.FINDING if result.errors else ExitCode.OK
