"""hccl-bench db"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.base.files import user_path
from hccl_bench.base.parsers import listed, parsed, size, whole
from hccl_bench.cli.common import PATH, emit_document, emit_records, format_option, simulated_device_option, tell
from hccl_bench.cli.flags import given, with_flags


@click.command(short_help="Add the rows of runs or of other databases.")
@click.argument("sources", metavar="FOLDER...", nargs=-1, required=True, type=PATH)
@with_flags("db")
@click.option("--into", metavar="FOLDER", type=PATH, help="An existing msmodeling folder, in place of --db.")
@click.option("--dtype", metavar="NAME,...", help="File only these dtypes.")
@click.option(
    "--replace",
    "replacing",
    is_flag=True,
    help="Take the new rows even where they conflict or were measured in another way. The old ones go into a backup.",
)
@click.option(
    "--unchecked", is_flag=True, help="Also take rows whose data nobody checked, or whose time is very uncertain."
)
@click.option("--device-name", metavar="NAME", help="The device to file the rows under, if FOLDER does not name one.")
@click.option("--cann-version", metavar="VERSION", help="The version folder. The default is that of FOLDER.")
@click.option("--dry-run", is_flag=True, help="Show each change from the old time to the new, and change nothing.")
def add(
    sources: tuple[Path, ...], into: Path | None, replacing: bool, unchecked: bool, dry_run: bool, **flags: Any
) -> int:
    """Add the rows of each FOLDER, which is a run, a colleague's database or a backup.

    Of a run, it takes the rows of the backend's own call that were checked and right, and that have default values
    for options such as --op, --env and --skew. Where a new time conflicts with a stored one, the stored one stays,
    and the command exits 1.

    \b
    Example:
      hccl-bench db add results/example --db results/db --dry-run
    """
    from hccl_bench.cli.messages import Messages
    from hccl_bench.database import filing
    from hccl_bench.database.offers import AddOptions
    from hccl_bench.database.pages import filed_document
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
    for filed in filing.add(sources, options, Messages()):
        emit_document(filed_document(filed, dry_run))
        for warning in filing.dtype_warnings(filed):
            tell(f"warning: {warning}")
        for line in filing.objections(filed):
            tell(f"error: {line}")
            code = ExitCode.FINDING
        for line in filing.advice(filed, options.choosing_flags()):
            tell(line)
    return code


@click.command(short_help="Find errors, gaps and poor interpolation.")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--scenario", metavar="FILE", type=PATH, help="Write the sweep that fills the gaps.")
@simulated_device_option("Say which groups msmodeling will miss when it simulates this device.")
@format_option("json")
def check(folder: Path, scenario: Path | None, device_name: str | None, output_format: str) -> int:
    """Check every database in DIR, and exit 1 if one has errors.

    \b
    Example:
      hccl-bench db check results/db --scenario gaps.yaml
    """
    from hccl_bench.database.audit import audit
    from hccl_bench.database.coverage import find_gaps
    from hccl_bench.database.pages import audit_document, joined_audits
    from hccl_bench.job.outputs import File, Outputs
    from hccl_bench.store.database.folder import find_folder, find_folders

    files = Outputs([scenario], [folder])
    to_fill = find_folder(folder) if scenario else None
    audits = {each: audit(each) for each in find_folders(folder)}
    gaps = {each: find_gaps(found.database) for each, found in audits.items()}
    documents = [audit_document(found, gaps[each], device_name) for each, found in audits.items()]
    emit_document(joined_audits(documents), output_format)
    if scenario and to_fill and gaps[to_fill].missing:
        files.write([File(scenario, gaps[to_fill].scenario())], tell)
    elif to_fill:
        reason = "nothing is lacking" if gaps[to_fill].matrix else "without a config, the device's groups are not known"
        tell(f"{scenario} was not written: {reason}")
    return ExitCode.FINDING if any(found.errors for found in audits.values()) else ExitCode.OK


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
@click.option("--calibrated", is_flag=True, help="Answer as the calibrated model does, and not as the profiling model.")
@click.option("--dtype", metavar="NAME", help="The dtype, for --calibrated. The default is bf16.")
@format_option("csv", "json")
def query(
    folder: Path,
    collective: str,
    sizes: str,
    devices: str,
    tier: str | None,
    device_name: str | None,
    bracket_linear: bool,
    calibrated: bool,
    dtype: str | None,
    output_format: str,
) -> int:
    """Look times up in DIR by msmodeling's own rule. It exits 1 on a miss.

    \b
    Example:
      hccl-bench db query results/db --collective allreduce --sizes 3M --devices 2
    """
    from hccl_bench.database.query import query_database, query_document
    from hccl_bench.operations.collectives import find_collective
    from hccl_bench.operations.dtypes import find_dtype
    from hccl_bench.plan.options import MAX_RANKS

    if dtype and not calibrated:
        raise UserError("the profiling model does not look at the dtype; add --calibrated, or leave out --dtype")
    lookups, topology = query_database(
        folder,
        parsed("--collective", collective, find_collective).name,
        parsed("--sizes", sizes, listed(size)),
        parsed("--devices", devices, whole(1, MAX_RANKS)),
        tier=parsed("--tier", tier, whole(0, 15)),
        device_name=device_name,
        bracket_linear=bracket_linear,
        calibrated_dtype=parsed("--dtype", dtype or "bf16", find_dtype) if calibrated else None,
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


@click.command(short_help="Build a folder and the commands for msmodeling.")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option(
    "--compute",
    metavar="FOLDER",
    type=PATH,
    help="Export for the profiling model, with this compute database: msmodeling's folder with op_mapping.yaml.",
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
    help="The checkout, for the printed commands. With --compute, the default is the one that holds it.",
)
def export(
    folder: Path, compute: Path | None, out: Path, device_name: str | None, model: str, checkout: Path | None
) -> int:
    """Build a folder with which msmodeling uses the tables in DIR, and print the simulator's commands.

    Without --compute, it is for the calibrated model of msmodeling 26.2 or later. The folder also holds a device
    whose links are fitted to the tables. Where host_to_device, device_to_host or transfer was measured, the
    simulator gets their speeds too. Nothing in the checkout changes.

    \b
    Example:
      hccl-bench db export results/db
    """
    from hccl_bench.database import export as exporting
    from hccl_bench.database.pages import export_document

    done = exporting.export(folder, exporting.ExportOptions(compute, out, model, device_name, checkout))
    for warning in done.warnings:
        tell(f"warning: {warning}")
    emit_document(export_document(done))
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
