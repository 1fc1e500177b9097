"""hccl-bench db add"""

from pathlib import Path
from typing import Any

import click

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.base.files import user_path
from hccl_bench.cli.common import PATH, emit, tell
from hccl_bench.cli.flags import given, with_flags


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
