"""hccl-bench db fit"""

from pathlib import Path

import click

from hccl_bench.cli.common import PATH, emit_document, emit_records, format_option, tell


@click.command(short_help="Fit a latency and a bandwidth to each tier.")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option(
    "--write", is_flag=True, help="Put the fitted figures in comm_config.yaml, keeping its comments and a backup."
)
@format_option("csv", "json")
def fit(folder: Path, write: bool, output_format: str) -> int:
    """Fit time = latency + bus bytes / bandwidth to each tier of the database in DIR.

    \b
    Example:
      hccl-bench db fit results/db
    """
    from hccl_bench.database.fitting import fit_database
    from hccl_bench.database.pages.fit import fit_document, fit_records

    outcome = fit_database(folder, write)
    if outcome.backup:
        tell(f"updated the config; the old one is {outcome.backup}")
    if output_format == "table":
        emit_document(fit_document(outcome.tiers))
    else:
        emit_records(fit_records(outcome.tiers), output_format)
    return 0
