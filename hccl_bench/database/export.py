"""db export: a folder with which msmodeling uses a database's tables. Nothing outside that folder changes."""

import contextlib
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from filelock import FileLock, Timeout

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import user_path
from hccl_bench.base.units import format_size, plural
from hccl_bench.database import calibrated
from hccl_bench.database.coverage import (
    SIMULATED_GRIDS,
    Uncovered,
    asked_tier,
    find_simulated,
    simulated_topology,
    uncovered_groups,
)
from hccl_bench.database.link_fit import fit_network
from hccl_bench.database.link_speeds import LEAST_SIZE, SERVING_FILE, host_link, link_speeds, serving_text
from hccl_bench.database.op_mapping import MAPPING_NAME, find_compute_folder, needed_reference, redirected_mapping
from hccl_bench.database.simulator_device import LAUNCHER, PROFILE_MODULE, FittedDevice, profile_text
from hccl_bench.database.update import LOCK_SECONDS
from hccl_bench.hardware.devices import is_ascend_name
from hccl_bench.hardware.topology import Topology
from hccl_bench.ranks.signals import ignore_signals, raising_on_signals
from hccl_bench.store.database.folder import Database, find_folder, open_database
from hccl_bench.store.database.lookup import consult
from hccl_bench.store.database.table import format_table, table_path

_LAUNCHER_NAME, _COMPUTE, _TABLES, _CALIBRATED = "simulate.py", "compute", "hccl", "calibrated"
_BUILDER = "tensor_cast.performance_model.calibration.comm_build"
_DEFAULT_DEVICE = "TEST_DEVICE"  # msmodeling's own default
_LEAST_PLACES = 1024  # the simulator refuses ranks beyond its grid
_EXAMPLE_GROUP_SIZES = (8, 4, 2, 16, 32)
_MEASURE_LARGER = f"measure sizes of {format_size(LEAST_SIZE)} or more"


@dataclass(frozen=True)
class ExportOptions:
    compute: Path | None  # None: for the calibrated model, which needs no compute database
    out: Path
    model: str
    device_name: str | None = None
    checkout: Path | None = None


@dataclass(frozen=True)
class Exported:
    folder: Path
    device: FittedDevice
    uncovered: list[Uncovered] | None  # None if no table was exported
    commands: list[str]
    in_checkout: bool  # the checkout is unknown, so the commands must be run there
    warnings: list[str]
    reference: str | None = None  # the line with which the profiling model would read the database itself
    calibrated_dtypes: Sequence[str] = ()


def export(folder: Path, options: ExportOptions) -> Exported:
    database = open_database(find_folder(folder))
    if not any(table.points or table.tierless for table in database.all_tables.values()):
        raise UserError(f"{database.folder} has no rows to export; measure some with 'hccl-bench run'")
    compute = find_compute_folder(options.compute) if options.compute else None
    checkout, out = _checkout(options.checkout, compute), options.out.resolve()
    _check_destination(out, [database.folder, compute, checkout])
    if compute:
        return _for_profiling(database, compute, checkout, options)
    return _for_calibrated(database, checkout, options)


def _for_profiling(database: Database, compute: Path, checkout: Path | None, options: ExportOptions) -> Exported:
    mapping, out = redirected_mapping(compute, Path("..", _TABLES)), options.out.resolve()
    device = _fitted_device(database, _base_device(options.device_name, database.device, mapping.device))
    tables = _renumbered(database, device)
    # The simulator would take a table that ours lack from the compute folder, without a word.
    copied = [path for path in compute.iterdir() if path.is_file() and not path.name.startswith("hcom_")]
    _write(out, device, {Path(_COMPUTE, MAPPING_NAME): mapping.text} | _table_texts(tables, _TABLES), copied)

    # Later versions call this --profiling-database-path, and still take the name that every release has.
    model_flags = ["--performance-model", "profiling", "--profiling-database", str(out / _COMPUTE)]
    command = _command(checkout, _simulation(out, options.model, device, tables, model_flags))
    warnings = _warnings(database, device, checkout)
    if pointers := sum(map(_is_lfs_pointer, copied)):
        warnings.append(
            f"the compute database has Git LFS pointers in place of {plural(pointers, 'table')}; "
            "run 'git lfs pull' in its checkout, and export again"
        )
    uncovered, reference = uncovered_groups(tables, device.grid), needed_reference(database.folder)
    return Exported(options.out, device, uncovered, [command], not checkout, warnings, reference)


def _for_calibrated(database: Database, checkout: Path | None, options: ExportOptions) -> Exported:
    # Another Ascend chip's compute would be a wrong guess. A CPU's or a GPU's tables have no right one.
    default = "" if is_ascend_name(database.device) else _DEFAULT_DEVICE
    device = _fitted_device(database, _base_device(options.device_name, database.device, default))
    tables, out = calibrated.usable_part(_at_every_tier(_renumbered(database, device), device)), options.out.resolve()
    if not tables.tables and device.speeds:  # the simulator's formulas need no table
        _write(out, device, {})
        command = _command(checkout, _simulation(out, options.model, device, tables, []))
        return Exported(options.out, device, None, [command], not checkout, _warnings(database, device, checkout))
    if not tables.tables and not database.tables:
        raise UserError(f"{database.folder} has only small copies or transfers; {_MEASURE_LARGER}")
    if not tables.tables:
        raise UserError(
            f"{database.folder} has no row for the calibrated model, which takes {', '.join(calibrated.TABLES)} "
            "in bf16, fp16 or fp32; measure those, or pass --compute for the profiling model"
        )
    _write(out, device, _table_texts(tables, _CALIBRATED))

    # The profile lies beside its tables, so that the next export takes it away and a stale one is never used.
    profile, audit = out / _CALIBRATED / "profile.sqlite", out / _CALIBRATED / "audit.yaml"
    stack = ("cann" if is_ascend_name(database.device) else "v") + (database.version or "unknown")
    some = [word for name in tables.tables for word in ("--collective", calibrated.TABLES[name])]
    build = [
        ["python", "-m", _BUILDER],
        [str(out / _CALIBRATED)],
        ["--device", device.name, "--software-stack", stack],  # a profile of another device is ignored in silence
        some if len(tables.tables) < len(calibrated.TABLES) else [],
        ["--output", str(profile)],
        ["--audit-output", str(audit)],
    ]
    model_flags = ["--performance-model", "calibrated", "--analytic-calibration-profile", str(profile)]
    commands = [
        _command(checkout, each) for each in (build, _simulation(out, options.model, device, tables, model_flags))
    ]
    warnings = _warnings(database, device, checkout)
    if checkout and not checkout.joinpath(*_BUILDER.split(".")).with_suffix(".py").is_file():
        warnings.append(f"{checkout} has no calibrated model; use msmodeling 26.2 or later, or pass --compute")
    uncovered, dtypes = uncovered_groups(tables, device.grid), calibrated.dtypes_of(tables)
    return Exported(options.out, device, uncovered, commands, not checkout, warnings, calibrated_dtypes=dtypes)


def _table_texts(database: Database, part: str) -> dict[Path, str]:
    return {table_path(Path(part), name): format_table(table) for name, table in database.tables.items()}


def _write(out: Path, device: FittedDevice, texts: dict[Path, str], compute_files: Sequence[Path] = ()) -> None:
    texts = texts | {Path(_LAUNCHER_NAME): LAUNCHER, Path(f"{PROFILE_MODULE}.py"): profile_text(device)}
    if serving := serving_text(device.speeds):
        texts[Path(SERVING_FILE)] = serving
    with staged(out, entry=_LAUNCHER_NAME, outdated=(_COMPUTE, _TABLES, _CALIBRATED, SERVING_FILE)) as draft:
        for part in {path.parent for path in texts}:
            (draft / part).mkdir(exist_ok=True)
        for path in compute_files:
            shutil.copyfile(path, draft / _COMPUTE / path.name)
        for path, text in texts.items():
            (draft / path).write_bytes(text.encode(errors="backslashreplace"))


def _checkout(named: Path | None, compute: Path | None) -> Path | None:
    candidates = [named.resolve()] if named else compute.resolve().parents if compute else []
    found = next((path for path in candidates if (path / "cli/inference/text_generate.py").is_file()), None)
    if named and not found:
        raise UserError(f"--msmodeling {named} has no cli/inference/text_generate.py; name the checkout's top folder")
    return found


def _check_destination(out: Path, sources: list[Path | None]) -> None:
    for kept in (path.resolve() for path in sources if path):
        if out.is_relative_to(kept) or kept.is_relative_to(out):
            raise UserError(f"--out {out} overlaps {kept}, which must not change; name a folder elsewhere")
    if out.exists() and (out.is_file() or (any(out.iterdir()) and not was_staged(out) and not _is_export(out))):
        raise UserError(f"--out {out} exists and is not an earlier export; name a new folder")


def _is_export(folder: Path) -> bool:
    try:
        return (folder / _LAUNCHER_NAME).read_bytes().startswith(b'"""Written by hccl-bench')
    except OSError:
        return was_staged(folder)  # another export may have begun to replace it


def _base_device(named: str | None, measured: str, otherwise: str) -> str:
    if named:
        return find_simulated(named)
    if known := next((name for name in (measured, otherwise) if name in SIMULATED_GRIDS), None):
        return known
    raise UserError(
        f"msmodeling has no device {measured or 'of these tables'}; say which to simulate with --device-name"
    )


def _fitted_device(database: Database, base: str) -> FittedDevice:
    """Fits a device to the tables. It gets their grid, so that the simulator asks for the tiers that they have."""
    topology = database.topology or simulated_topology(base)
    full_mesh = {index for index, tier in topology.tiers.items() if tier.type.upper() == "FULL_MESH"}
    outer, *inner = topology.grid
    least = 2 if 0 in full_mesh else max(2, _LEAST_PLACES // prod(inner))  # a mesh's size decides its bandwidth
    grid = (max(outer, least), *inner)
    kept = [tier for tier, size in enumerate(grid) if size > 1]  # the simulator takes no dimension of 1
    named = {new: topology.tiers[old] for new, old in enumerate(kept) if topology.tier_name(old)}
    measured_on = (
        "" if database.device in (base, "") else "_TO_" + re.sub(r"[^A-Z0-9]+", "_", database.device.upper())[:40]
    )
    return FittedDevice(
        name=f"{base}_FITTED{measured_on}",
        base=base,
        source=str(database.folder.resolve()),
        topology=Topology(tuple(grid[tier] for tier in kept), named),
        tiers=dict(enumerate(kept)),
        full_mesh=full_mesh,
        fit=fit_network(database, grid, full_mesh),
        base_tiers=len(SIMULATED_GRIDS[base]),
        speeds=link_speeds(database),
    )


def _renumbered(database: Database, device: FittedDevice) -> Database:
    """Returns the tables with the fitted device's tier numbers."""
    numbers = {old: new for new, old in device.tiers.items()}
    tables = {}
    for name, table in database.tables.items():
        points = [replace(point, tier=numbers[point.tier]) for point in table.points if point.tier in numbers]
        tables[name] = replace(table, points=points)
    return replace(database, tables=tables)


def _at_every_tier(database: Database, device: FittedDevice) -> Database:
    """Repeats the rows of a table that has no tiers at each tier, which is how the profiling model reads them."""
    tables = {}
    for name, table in database.tables.items():
        repeated = [replace(point, tier=tier) for point in table.tierless for tier in device.tiers]
        tables[name] = replace(table, points=table.points + repeated, tierless=[])
    return replace(database, tables=tables)


def _example_group_size(database: Database, device: FittedDevice) -> int:
    """Chooses a group size for which the tables have the collectives of a dense model."""

    def curves(devices: int) -> int:
        tier = asked_tier(device.grid, devices)
        return sum(consult(database, name, devices, tier)[1] is not None for name in ("allreduce", "allgather"))

    return max(_EXAMPLE_GROUP_SIZES, key=curves)


def _simulation(
    out: Path, model: str, device: FittedDevice, tables: Database, model_flags: list[str]
) -> list[list[str]]:
    """Returns the words of the command that simulates one decode step, line by line."""
    path, devices = user_path(model), str(_example_group_size(tables, device))
    if path.exists():
        model = str((path.parent if path.is_file() else path).resolve())
    return [
        ["python", str(out / _LAUNCHER_NAME), model],
        ["--device", device.name],
        model_flags,
        ["--num-devices", devices, "--tp-size", devices, "--num-queries", "8", "--query-length", "1"],
        ["--context-length", "1024", "--decode"],
    ]


def _command(checkout: Path | None, lines: list[list[str]]) -> str:
    setting = [f"PYTHONPATH={shlex.quote(str(checkout))}"] if checkout else []
    return " \\\n  ".join([*setting, *map(shlex.join, filter(None, lines))])


def _warnings(database: Database, device: FittedDevice, checkout: Path | None) -> list[str]:
    warnings = []
    if database.device != device.base:
        warnings.append(
            f"the tables were measured on {database.device or 'an unknown device'}, so the simulation has "
            f"that machine's links and the compute of {device.base}"
        )
    if lost := sum(p.tier not in device.tiers.values() for table in database.tables.values() for p in table.points):
        warnings.append(f"{plural(lost, 'row')} at a tier that the grid lacks were left out; see 'hccl-bench db check'")
    if low := sum(entry.is_lower_bound for name in database.all_tables for entry in database.entries(name)):
        warnings.append(f"the times of {plural(low, 'row')} leave out the AI CPU's work; see 'hccl-bench db check'")
    if unused := [name for name, table in database.links.items() if table.points and name not in device.speeds]:
        warnings.append(f"no speed is passed on for {' or '.join(unused)}; {_MEASURE_LARGER}")
    if checkout and host_link(device.speeds) and not _has_host_fields(checkout):
        warnings.append(f"the devices of {checkout} have no fields for the host's link, so the fitted one has none")
    return warnings


def _has_host_fields(checkout: Path) -> bool:
    path = checkout / "tensor_cast/device.py"
    return path.is_file() and b"host_bandwidth_bytes_ps" in path.read_bytes()


def _is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(100).startswith(b"version https://git-lfs")


_LOCK, _DRAFT, _REPLACED = ".lock", ".draft", ".replaced"


def was_staged(folder: Path) -> bool:
    """Tells whether `staged` is writing this folder, or was stopped there before it had a whole first version."""
    names = {path.name for path in folder.iterdir()}
    return names == {_LOCK} or (_LOCK in names and _DRAFT in names)


@contextlib.contextmanager
def staged(folder: Path, entry: str, outdated: Collection[str]) -> Iterator[Path]:
    """Yields an empty folder. When the block ends well, what it holds replaces the same names in `folder`.

    `entry` is the file through which the others are used. It is absent while they move, so that even a killed
    process leaves no mixture of old and new that could be used. The `outdated` names go, even if
    nothing replaces them.
    """
    draft, replaced = folder / _DRAFT, folder / _REPLACED
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with raising_on_signals(), FileLock(folder / _LOCK, timeout=LOCK_SECONDS):
            try:
                _remove(draft, replaced)
                draft.mkdir()
                replaced.mkdir()
                yield draft
                ignore_signals()
                _swap(folder, draft, replaced, entry, outdated)
            finally:
                ignore_signals()
                _remove(draft, replaced)
    except Timeout:
        raise UserError(f"{folder} has been locked by another hccl-bench for {LOCK_SECONDS} s; try again") from None
    except OSError as error:
        raise UserError(f"cannot write in {folder}: {error.strerror or error}; nothing there has changed") from None


def _swap(folder: Path, draft: Path, replaced: Path, entry: str, outdated: Collection[str]) -> None:
    others = [path.name for path in draft.iterdir() if path.name != entry]
    present = {path.name for path in folder.iterdir()}
    moves = [(folder / name, replaced / name) for name in dict.fromkeys((entry, *others, *outdated)) if name in present]
    moves += [(draft / name, folder / name) for name in (*others, entry)]
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()


def _remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
