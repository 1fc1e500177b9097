"""Changes a database folder on disk: locked, atomic, and with a backup of whatever is replaced."""

import contextlib
import io
import os
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import write_atomically
from hccl_bench.base.yaml_file import normal_key, parse_yaml
from hccl_bench.cases.result import significant
from hccl_bench.database.merge import Change, Merge, Offer, same_tiers
from hccl_bench.hardware.devices import is_ascend_name
from hccl_bench.hardware.topology import Grid, Tier, Topology
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.comm_config import CONFIG_NAME, parse_config
from hccl_bench.ranks.signals import interruptible
from hccl_bench.store.database.folder import (
    BACKUPS,
    Database,
    databases_under,
    holds_database,
    open_database,
    other_table_names,
)
from hccl_bench.store.database.provenance import PROVENANCE_FILE, Provenance
from hccl_bench.store.database.table import Table, format_table, row_of, table_path, table_stem

LOCK_SECONDS = 120


@dataclass(frozen=True)
class Destination:
    folder: Path
    root: Path | None = None  # the --db that holds it; None if it was named with --into

    def require_right_level(self) -> None:
        """Refuses to put one database inside another, where its rows would meet no stored row and hide or be hidden."""
        if self.root is None:
            if not holds_database(self.folder) and (below := databases_under(self.folder)):
                raise UserError(f"--into {self.folder}: this holds the database {below[0]}; name that, or use --db")
        elif any(any(self.root.glob(f"{depth}hcom_*.csv")) for depth in ("", "v*/", "hccl/v*/")):
            raise UserError(
                f"--db {self.root}: this is part of a database, and not the root that holds DEVICE/hccl/vVERSION; "
                "name that root, or use 'db add --into FOLDER' for one folder of tables"
            )

    def add_command(self, sources: Iterable[Path], *flags: str) -> str:
        """Returns the `db add` command that files these runs or databases here."""
        where = ["--db", str(self.root)] if self.root else ["--into", str(self.folder)]
        return shlex.join(["hccl-bench", "db", "add", *dict.fromkeys(map(str, sources)), *where, *flags])


@dataclass(frozen=True)
class Filed:
    """What a merge did to one database folder or, in a dry run, what it would do."""

    destination: Destination
    database: Database  # as it is afterwards
    merge: Merge
    changes: list[Change]
    backup: Path | None


@contextlib.contextmanager
def locked(folder: Path, later: str = "try again later") -> Iterator[None]:
    """Holds the folder's lock. Ctrl-C ends the wait for it, and `later` then says what to do."""
    from filelock import FileLock, Timeout  # only the lead writes

    waiting = f" while waiting for the lock of {folder}, which is unchanged; {later}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as held:
            with interruptible(waiting):
                held.enter_context(FileLock(folder / ".lock", timeout=LOCK_SECONDS))
            yield
    except Timeout:
        raise UserError(f"{folder} has been locked by another hccl-bench for {LOCK_SECONDS} s; try again") from None
    except OSError as error:
        raise UserError(f"cannot write the database {folder}: {error.strerror}") from None


def require_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise UserError(f"cannot write the database in {existing}; choose another with --db, or pass --no-db")


def require_same_device(database: Database, device: str) -> None:
    """Keeps one device's times out of another's folder."""
    if (database.config or is_ascend_name(database.device)) and database.device != device:
        raise UserError(f"{database.folder} is the database of {database.device}, but these rows are of {device}")


def merge_into(
    destination: Destination, offers: Sequence[Offer], replacing: bool = False, dry_run: bool = False
) -> Filed:
    folder = destination.folder
    later = f"file the rows later with: {destination.add_command(offer.source for offer in offers)}"
    with contextlib.nullcontext() if dry_run else locked(folder, later):
        database = open_database(folder)
        for offer in offers:
            require_same_device(database, offer.device)
        merge = Merge(database, replacing)
        merge.add(offers)
        changes, backup = merge.changes(), None
        # msmodeling's own folders have no config, and are left without one.
        files = _apply(database, merge, changes, with_config=bool(destination.root or database.config))
        if files and not dry_run:
            drops_remarks = any(database.all_tables[change.curve.collective].foreign for change in changes)
            if drops_remarks or merge.has_new_grid or any(change.drops_a_time for change in changes):
                backup = _back_up(folder)
            write_atomically(files)
        return Filed(destination, database, merge, changes, backup)


def _back_up(folder: Path) -> Path:
    """Copies the database into a new folder inside it, which `db add` takes like any other database."""
    backup = folder / BACKUPS / f"{datetime.now():%Y%m%d-%H%M%S-%f}"
    backup.mkdir(parents=True)
    for path in (folder / CONFIG_NAME, folder / PROVENANCE_FILE, *folder.glob("*.csv")):
        if path.is_file():
            shutil.copyfile(path, backup / path.name)
    return backup


def _apply(database: Database, merge: Merge, changes: list[Change], with_config: bool) -> dict[Path, str]:
    """Makes the changes to the database in memory, and returns the files that then need writing."""
    if not changes and not merge.has_new_grid:
        return {}
    old_names, touched = other_table_names(database.config), {change.curve.collective for change in changes}
    for name in touched:
        table = database.home_of(name).setdefault(name, Table(table_path(database.folder, name), name))
        own = [change for change in changes if change.curve.collective == name]
        removed = {change.old.key for change in own if change.old and not change.new}
        table.points, table.tierless = [point for point in table.points if point.key not in removed], []
        table.put([(change.new.point, change.new.notes) for change in own if change.new])
    if merge.has_new_grid:
        database.config, database.config_text, database.provenance = None, None, Provenance()
    database.provenance.record(
        (table_stem(curve.collective), entry) for curve, rows in merge.curves.items() for entry in rows.values()
    )
    for offer in merge.used:
        _describe(database, offer, with_config)

    files, new_names = {}, other_table_names(database.config)
    for name, table in database.all_tables.items():
        for each in sorted({table_stem(name), *old_names.get(name, ()), *new_names.get(name, ())}):
            if not (path := database.folder / f"{each}.csv").exists() or name in touched:
                files[path] = format_table(table)
    files[database.folder / PROVENANCE_FILE] = database.provenance.text()
    return files | ({database.folder / CONFIG_NAME: database.config_text} if database.config_text else {})


def _describe(database: Database, offer: Offer, with_config: bool) -> None:
    """Brings the grid and the config up to date with an offer whose rows were taken."""
    known, topology, provenance = database.topology, offer.topology, database.provenance
    grid = tuple(map(max, known.grid, topology.grid)) if known and same_tiers(known, topology) else topology.grid
    provenance.grid, provenance.by_host = list(grid), topology.by_host
    if not with_config:
        return
    text, offered = database.config_text, topology.config_text
    if text is None or (offered and text.startswith(GENERATED) and not offered.startswith(GENERATED)):
        text, provenance.measured_tiers = offered or blank_config(), dict(offer.measured_tiers)
    config = ConfigText(text)
    config.describe(offer.device, offer.version, grid)
    nominal = {
        i: tier for i, tier in topology.tiers.items() if tier.bandwidth_gbps and str(i) not in offer.measured_tiers
    }
    lacking = {index: tier for index, tier in nominal.items() if index not in config.tiers()}
    config.set_tiers(lacking)
    config.set_tiers(_peak_tiers(database, config.tiers(), topology))
    database.config_text = config.text()
    database.config = parse_config(parse_yaml(CONFIG_NAME, database.config_text))


def _peak_tiers(database: Database, listed: set[int], topology: Topology) -> dict[int, Tier]:
    """Gives each tier that has rows but no nominal figures the best bandwidth and latency in the tables."""
    measured, tiers = database.provenance.measured_tiers, {}
    rows = [row_of(point, table.collective) for table in database.tables.values() for point in table.points]
    for index in {int(row.topology_tier or 0) for row in rows} & set(range(len(topology.grid))):
        if index not in listed or measured.get(str(index)) == "peak":
            measured[str(index)] = "peak"
            own = [row for row in rows if row.topology_tier == index]
            peak, least = max(row.busbw_gb_s or 0 for row in own), min(row.time_us for row in own)
            tier = topology.tiers.get(index, Tier(f"tier_{index}"))
            tiers[index] = replace(tier, bandwidth_gbps=significant(peak, 3), latency_us=significant(least, 3))
    return tiers


def set_fitted_tiers(folder: Path, figures: Mapping[int, tuple[float, float]]) -> Path:
    """Puts each tier's (bandwidth, latency) in the config, and returns its backup."""
    with locked(folder):
        database = open_database(folder)
        if not (database.config and database.config_text):
            raise UserError(f"{folder} has no {CONFIG_NAME} to update")
        inside = {tier: pair for tier, pair in figures.items() if tier < len(database.config.topology.grid_shape)}
        config = ConfigText(database.config_text)
        config.set_tiers({tier: Tier(f"tier_{tier}", *pair) for tier, pair in inside.items()})
        database.provenance.measured_tiers |= dict.fromkeys(map(str, inside), "fit")
        backup = _back_up(folder)
        write_atomically({folder / PROVENANCE_FILE: database.provenance.text(), folder / CONFIG_NAME: config.text()})
        return backup / CONFIG_NAME


GENERATED = "# Written by hccl-bench. Where a tier has no nominal figures, it has measured ones (see provenance.json)."


def blank_config() -> str:
    mappings = "".join(
        f"  {c.simulator_op}:\n    kernel_type: {c.kernel}\n    hccl_test_op: {c.name.removesuffix('v')}\n"
        for c in COLLECTIVES.values()
        if c.simulator_op
    )
    head = "device:\ncann_version:\ncollection_date:\ntopology:\n  grid_shape: []\n  tiers: {}\n"
    return f"{GENERATED}\n{head}comm_operator_mappings:\n{mappings}"


class ConfigText:
    def __init__(self, text: str) -> None:
        self._yaml = YAML()
        self._yaml.preserve_quotes, self._yaml.width = True, 4096
        try:
            self._data = self._yaml.load(text)
        except (YAMLError, ValueError) as error:
            raise UserError(
                f"the config cannot be rewritten: {str(error).splitlines()[0]}; put that value in quotes"
            ) from None

    def describe(self, device: str, version: str, grid: Grid) -> None:
        self._data[_key(self._data, "device")] = device
        self._data[_key(self._data, "cann_version")] = DoubleQuotedScalarString(version)
        self._data[_key(self._data, "collection_date")] = DoubleQuotedScalarString(date.today().isoformat())
        shape = CommentedSeq(grid)
        shape.fa.set_flow_style()
        key = _key(self._topology, "grid_shape")
        if self._topology[key] != shape:
            self._topology[key] = shape

    def tiers(self) -> set[int]:
        return set(map(int, self._topology[_key(self._topology, "tiers")]))

    def set_tiers(self, tiers: Mapping[int, Tier]) -> None:
        """Adds these tiers, or updates their two figures."""
        listed = self._topology[_key(self._topology, "tiers")]
        if not listed:
            listed.fa.set_block_style()
        for index, tier in sorted(tiers.items()):
            if (entry := listed.get(_key(listed, str(index)))) is None:
                entry = listed[index] = CommentedMap(vars(tier))
                entry.fa.set_flow_style()
            entry[_key(entry, "bandwidth_gbps")], entry[_key(entry, "latency_us")] = (
                tier.bandwidth_gbps,
                tier.latency_us,
            )

    @property
    def _topology(self) -> Any:
        return self._data[_key(self._data, "topology")]

    def text(self) -> str:
        out = io.StringIO()
        self._yaml.dump(self._data, out)
        return out.getvalue()


def _key(mapping: Any, name: str) -> Any:
    return next((key for key in mapping if normal_key(str(key)) == name), name)
