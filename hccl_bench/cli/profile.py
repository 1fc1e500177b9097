"""hccl-bench profile"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hccl_bench.base.errors import UserError
from hccl_bench.base.parsers import parsed
from hccl_bench.cli.common import emit, emit_records, format_option, tell

if TYPE_CHECKING:
    from hccl_bench.importers.profile import Profile


@click.command(short_help="List the collectives in an Ascend profile.")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--devices", metavar="N", help="The group size, where the profile lacks it.")
@click.option(
    "--scenario", metavar="FILE", type=click.Path(path_type=Path), help="Write a sweep of exactly these cases."
)
@click.option(
    "--db", metavar="FOLDER", type=click.Path(path_type=Path), help="Show this database's time beside the profile's."
)
@format_option("csv", "json")
def profile(folder: Path, devices: str | None, scenario: Path | None, db: Path | None, output_format: str) -> int:
    """List the collectives of the profile in DIR (one rank's folder, or a folder of them).

    \b
    Example:
      hccl-bench profile prof/ --devices 8 --scenario model.yaml
    """
    from dataclasses import asdict

    from hccl_bench.base.parsers import whole
    from hccl_bench.importers.profile import read_profile
    from hccl_bench.plan.options import MAX_RANKS
    from hccl_bench.report.profile import profile_table

    found = read_profile(folder, parsed("--devices", devices, whole(1, MAX_RANKS)))
    if db:
        _add_database_times(found, db)
    if scenario:
        _write_scenario(found, folder, scenario)
    if output_format == "table":
        emit(profile_table(found, with_database=bool(db)))
    else:
        emit_records([asdict(entry) for entry in found.entries], output_format)
        for note in found.notes:
            tell(f"note: {note}")
    return 0


def _add_database_times(found: "Profile", folder: Path) -> None:
    from hccl_bench.analysis.lookup import consult
    from hccl_bench.store.database.folder import find_folder, open_database

    database = open_database(find_folder(folder))
    for entry in found.entries:
        if entry.message_bytes and entry.num_devices:
            _, curve = consult(database, entry.operator, entry.num_devices, None, entry.ranks)
            entry.database_us = curve.look_up(entry.message_bytes).time_us if curve else None
    found.notes.append(
        f"database times are those of {database.device}; '-' is a miss, or a call of unknown size or group"
    )


def _write_scenario(found: "Profile", folder: Path, path: Path) -> None:
    from hccl_bench.base.files import write_output
    from hccl_bench.base.units import plural
    from hccl_bench.operations.collectives import COLLECTIVES
    from hccl_bench.plan.scenario_writer import Wanted, scenario_text

    sized = [entry for entry in found.entries if entry.operator in COLLECTIVES and entry.message_bytes]
    if not sized:
        raise UserError(
            f"{folder} gives no message sizes, so no scenario; run it without --scenario to see what is missing"
        )
    if any(entry.num_devices is None for entry in sized):
        raise UserError(f"{folder} does not give every group's size; pass --devices")
    wanted = {
        Wanted(entry.operator, entry.dtype, entry.num_devices or 0, None, entry.message_bytes or 0) for entry in sized
    }
    write_output(
        path,
        scenario_text(f"The collectives of the profile {folder.resolve().name}", {"timing": "kernel"}, sorted(wanted)),
    )
    left = sum(entry.calls for entry in found.entries if not entry.fused) - sum(entry.calls for entry in sized)
    tell(
        f"wrote {path}: {plural(len(wanted), 'case')}"
        + f"; {plural(left, 'call')} of unknown size left out" * bool(left)
    )
