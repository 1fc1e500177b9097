"""db export: a folder with which msmodeling uses a database's tables. Nothing outside that folder changes."""

import re
import shlex
import shutil
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import user_path
from hccl_bench.base.units import plural
from hccl_bench.database.coverage import (
    SIMULATED_GRIDS,
    Uncovered,
    asked_tier,
    find_simulated,
    simulated_topology,
    uncovered_groups,
)
from hccl_bench.database.link_fit import fit_network
from hccl_bench.database.op_mapping import MAPPING_NAME, find_compute_folder, redirected_mapping
from hccl_bench.database.simulator_device import LAUNCHER, PROFILE_MODULE, FittedDevice, profile_text
from hccl_bench.database.staging import staged, was_staged
from hccl_bench.hardware.topology import Topology
from hccl_bench.store.database.folder import Database, find_folder, open_database
from hccl_bench.store.database.lookup import consult
from hccl_bench.store.database.table import format_table, table_path

_LAUNCHER_NAME, _COMPUTE, _TABLES = "simulate.py", "compute", "hccl"
_LEAST_PLACES = 1024  # the simulator refuses ranks beyond its grid
_EXAMPLE_GROUP_SIZES = (8, 4, 2, 16, 32)


@dataclass(frozen=True)
class ExportOptions:
    compute: Path
    out: Path
    model: str
    device_name: str | None = None
    checkout: Path | None = None


@dataclass(frozen=True)
class Exported:
    folder: Path
    device: FittedDevice
    uncovered: list[Uncovered]
    command: str
    in_checkout: bool  # the checkout is unknown, so the command must be run there
    warnings: list[str]


def export(folder: Path, options: ExportOptions) -> Exported:
    database, compute = open_database(find_folder(folder)), find_compute_folder(options.compute)
    if not any(table.points or table.tierless for table in database.tables.values()):
        raise UserError(f"{database.folder} has no rows to export; measure some with 'hccl-bench run'")
    mapping = redirected_mapping(compute, Path("..", _TABLES))
    checkout, out = _checkout(options.checkout, compute), options.out.resolve()
    _check_destination(out, [database.folder, compute], checkout)
    device = _fitted_device(database, _base_device(options.device_name, database.device, mapping.device))
    tables = _renumbered(database, device)

    # The simulator would take a table that ours lack from the compute folder, without a word.
    copied = [path for path in compute.iterdir() if path.is_file() and not path.name.startswith("hcom_")]
    texts = {Path(_LAUNCHER_NAME): LAUNCHER, Path(f"{PROFILE_MODULE}.py"): profile_text(device)}
    texts[Path(_COMPUTE, MAPPING_NAME)] = mapping.text
    texts |= {table_path(Path(_TABLES), name): format_table(table) for name, table in tables.tables.items()}
    with staged(out, entry=_LAUNCHER_NAME) as draft:
        for part in (_COMPUTE, _TABLES):
            (draft / part).mkdir()
        for path in copied:
            shutil.copyfile(path, draft / _COMPUTE / path.name)
        for path, text in texts.items():
            (draft / path).write_bytes(text.encode(errors="backslashreplace"))

    command = _command(out, checkout, options.model, device.name, _example_group_size(tables, device))
    warnings = _warnings(database, device, copied)
    return Exported(options.out, device, uncovered_groups(tables, device.grid), command, not checkout, warnings)


def _checkout(named: Path | None, compute: Path) -> Path | None:
    candidates = [named.resolve()] if named else compute.resolve().parents
    found = next((path for path in candidates if (path / "cli/inference/text_generate.py").is_file()), None)
    if named and not found:
        raise UserError(f"--msmodeling {named} has no cli/inference/text_generate.py; name the checkout's top folder")
    return found


def _check_destination(out: Path, sources: list[Path], checkout: Path | None) -> None:
    for kept in (path.resolve() for path in (*sources, checkout) if path):
        if out.is_relative_to(kept) or kept.is_relative_to(out):
            raise UserError(f"--out {out} overlaps {kept}, which must not change; name a folder elsewhere")
    if out.exists() and (out.is_file() or (any(out.iterdir()) and not was_staged(out) and not _is_export(out))):
        raise UserError(f"--out {out} exists and is not an earlier export; name a new folder")


def _is_export(folder: Path) -> bool:
    try:
        return (folder / _LAUNCHER_NAME).read_bytes().startswith(b'"""Written by hccl-bench')
    except OSError:
        return was_staged(folder)  # another export may have begun to replace it


def _base_device(named: str | None, measured: str, mapped: str) -> str:
    if named:
        return find_simulated(named)
    if known := next((name for name in (measured, mapped) if name in SIMULATED_GRIDS), None):
        return known
    raise UserError("neither database names a device that msmodeling has; say which to simulate with --device-name")


def _fitted_device(database: Database, base: str) -> FittedDevice:
    """Fits a device to the tables. It gets their grid, so that the simulator asks for the tiers that they have."""
    topology = database.topology or simulated_topology(base)
    full_mesh = {index for index, tier in topology.tiers.items() if tier.type.upper() == "FULL_MESH"}
    outer, *inner = topology.grid
    least = 2 if 0 in full_mesh else max(2, _LEAST_PLACES // prod(inner))  # a mesh's size decides its bandwidth
    grid = (max(outer, least), *inner)
    kept = [tier for tier, size in enumerate(grid) if size > 1]  # the simulator takes no dimension of 1
    named = {new: topology.tiers[old] for new, old in enumerate(kept) if topology.tier_name(old)}
    measured_on = "" if database.device == base else "_TO_" + re.sub(r"[^A-Z0-9]+", "_", database.device.upper())[:40]
    return FittedDevice(
        name=f"{base}_FITTED{measured_on}",
        base=base,
        source=str(database.folder.resolve()),
        topology=Topology(tuple(grid[tier] for tier in kept), named),
        tiers=dict(enumerate(kept)),
        full_mesh=full_mesh,
        fit=fit_network(database, grid, full_mesh),
        base_tiers=len(SIMULATED_GRIDS[base]),
    )


def _renumbered(database: Database, device: FittedDevice) -> Database:
    """Returns the tables with the fitted device's tier numbers."""
    numbers = {old: new for new, old in device.tiers.items()}
    tables = {}
    for name, table in database.tables.items():
        points = [replace(point, tier=numbers[point.tier]) for point in table.points if point.tier in numbers]
        tables[name] = replace(table, points=points)
    return replace(database, tables=tables)


def _example_group_size(database: Database, device: FittedDevice) -> int:
    """Chooses a group size for which the tables have the collectives of a dense model."""

    def curves(devices: int) -> int:
        tier = asked_tier(device.grid, devices)
        return sum(consult(database, name, devices, tier)[1] is not None for name in ("allreduce", "allgather"))

    return max(_EXAMPLE_GROUP_SIZES, key=curves)


def _command(out: Path, checkout: Path | None, model: str, device: str, devices: int) -> str:
    path = user_path(model)
    if path.exists():
        model = str((path.parent if path.is_file() else path).resolve())
    lines = [
        ["python", str(out / _LAUNCHER_NAME), model],
        ["--device", device],
        # Later versions call this --profiling-database-path, and still take the name that every release has.
        ["--performance-model", "profiling", "--profiling-database", str(out / _COMPUTE)],
        ["--num-devices", str(devices), "--tp-size", str(devices), "--num-queries", "8", "--query-length", "1"],
        ["--context-length", "1024", "--decode"],
    ]
    setting = [f"PYTHONPATH={shlex.quote(str(checkout))}"] if checkout else []
    return " \\\n  ".join([*setting, *map(shlex.join, lines)])


def _warnings(database: Database, device: FittedDevice, copied: list[Path]) -> list[str]:
    warnings = []
    if database.device != device.base:
        warnings.append(
            f"the tables were measured on {database.device}, so the simulation has that machine's links "
            f"and the compute of {device.base}"
        )
    if lost := sum(p.tier not in device.tiers.values() for table in database.tables.values() for p in table.points):
        warnings.append(f"{plural(lost, 'row')} at a tier that the grid lacks were left out; see 'hccl-bench db check'")
    if pointers := sum(map(_is_lfs_pointer, copied)):
        warnings.append(
            f"the compute database has Git LFS pointers in place of {plural(pointers, 'table')}; "
            "run 'git lfs pull' in its checkout, and export again"
        )
    return warnings


def _is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(100).startswith(b"version https://git-lfs")
