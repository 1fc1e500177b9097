"""hccl-bench db"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.base.files import user_path
from hccl_bench.base.parsers import listed, parsed, size, whole
from hccl_bench.cli.common import PATH, emit, emit_document, emit_records, format_option, tell
from hccl_bench.cli.flags import given, with_flags
from hccl_bench.cli.simulated_device import simulated_device_option


@click.command(short_help="Add the rows of runs to the database.")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
@with_flags("db")
@click.option("--into", metavar="FOLDER", type=PATH, help="An existing msmodeling folder, in place of --db.")
@click.option("--dtype", metavar="NAME,...", help="File only these dtypes.")
@click.option(
    "--replace",
    "replacing",
    is_flag=True,
    help="Replace curves that were measured in another way, and keep a backup.",
)
@click.option("--unchecked", is_flag=True, help="Also take rows whose data nobody checked.")
@click.option("--device-name", metavar="NAME", help="The device to file the rows under, if the run does not name one.")
@click.option("--cann-version", metavar="VERSION", help="The version folder. The default is the run's.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
def add(
    runs: tuple[Path, ...], into: Path | None, replacing: bool, unchecked: bool, dry_run: bool, **flags: Any
) -> int:
    """Add the rows of each RUN to the database.

    It takes the rows of the backend's own call that were checked and right, and that have default values for
    options such as --op, --env and --skew.

    \b
    Example:
      hccl-bench db add results/example --db results/db --dry-run
    """
    from hccl_bench.cli.messages import Messages
    from hccl_bench.database.filing import AddOptions, add_runs
    from hccl_bench.database.merge import describe_conflicts
    from hccl_bench.database.op_mapping import needed_reference, reference_to
    from hccl_bench.plan.options import Options
    from hccl_bench.plan.scenario import parse_flags

    chosen = parse_flags(given(flags))
    if into and "db" in chosen:
        raise UserError("--db and --into both name the destination; give one")
    options = AddOptions(
        root=user_path(chosen.get("db", Options().db)),
        into=into,
        dtypes=chosen.get("dtype", ()),
        device_name=chosen.get("device_name"),
        cann_version=chosen.get("cann_version"),
        replace=replacing,
        unchecked=unchecked,
        dry_run=dry_run,
    )
    code = ExitCode.OK
    for filed in add_runs(runs, options, Messages()):
        for warning in filed.merge.warnings():
            tell(f"warning: {warning}")
        for line in describe_conflicts(filed.folder, filed.merge.refused):
            tell(f"error: {line}; --replace replaces such curves whole, keeping a backup")
            code = ExitCode.FINDING
        counts = ", ".join(f"{verb} {filed.merge.counts[verb]:,}" for verb in ("added", "updated", "removed"))
        lines = [f"{filed.folder}: rows {counts}" + (" (dry run: nothing changed)" if dry_run else "")]
        lines += [f"backup: {path}" for path in filed.backups]
        if into:
            lines += ["in op_mapping.yaml:", reference_to(filed.folder)]
        elif reference := needed_reference(filed.folder):
            lines += ["For msmodeling to find it, use 'hccl-bench db export', or set in op_mapping.yaml:", reference]
        emit("".join(f"{line}\n" for line in lines))
    return code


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
    from hccl_bench.database.coverage import SIMULATED_GRIDS, find_gaps, uncovered_groups
    from hccl_bench.database.pages import audit_document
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
    from hccl_bench.database.query import query_database, query_document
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
    from hccl_bench.database.fit import fit_database, fit_document, fit_records

    outcome = fit_database(folder, write)
    if outcome.backup:
        tell(f"updated the config; the old one is {outcome.backup}")
    if output_format == "table":
        emit_document(fit_document(outcome.tiers))
    else:
        emit_records(fit_records(outcome.tiers), output_format)
    return 0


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
    from hccl_bench.database.pages import export_document

    done = exporting.export(folder, exporting.ExportOptions(compute, out, model, device_name, checkout))
    for warning in done.warnings:
        tell(f"warning: {warning}")
    reference = needed_reference(Path(done.device.source))
    emit_document(export_document(done.folder, done.device, done.uncovered, reference, done.command, done.in_checkout))
    return 0


@click.group(
    short_help="Add to, check, query, fit and export the database.",
    commands=[add, check, query, fit, export],
)
def db() -> None:
    """The communication database that msmodeling reads.

    \b
    Example:
      hccl-bench db check results/db
    """
