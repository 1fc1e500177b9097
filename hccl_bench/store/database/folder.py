"""Reading a database folder: its config, its tables and their provenance."""

import logging
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import UserError, printable
from hccl_bench.base.yaml_file import read_yaml
from hccl_bench.cases.result import Result
from hccl_bench.hardware.devices import DEVICES
from hccl_bench.hardware.topology import Topology
from hccl_bench.operations.collectives import COLLECTIVES, match_collective
from hccl_bench.plan.comm_config import CONFIG_NAME, CommConfig, parse_config
from hccl_bench.plan.plan import with_tier_names
from hccl_bench.store.database.provenance import PROVENANCE_FILE, Entry, Provenance, read_provenance
from hccl_bench.store.database.table import LINK_TABLES, Table, read_points, row_of, table_path
from hccl_bench.store.kinds import DATABASE
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.run_record import RunRecord
from hccl_bench.store.stored import LaterRelease

BACKUPS = "backups"  # inside a database folder; each folder in it is a whole copy

_log = logging.getLogger("hccl_bench")


@dataclass
class Database:
    folder: Path
    config: CommConfig | None
    config_text: str | None
    provenance: Provenance
    tables: dict[str, Table]  # by collective
    links: dict[str, Table] = field(default_factory=dict)  # those of LINK_TABLES

    @property
    def all_tables(self) -> dict[str, Table]:
        return self.tables | self.links

    def home_of(self, name: str) -> dict[str, Table]:
        """Returns the tables among which this operation's belongs."""
        return self.links if name in LINK_TABLES else self.tables

    @property
    def device(self) -> str:
        """Returns the config's device, or else the one in the folder's path. It is '' where neither names one."""
        home = _home(self.folder)
        in_path = home.parent.parent.name
        return (
            self.config.device if self.config else in_path if home.parent.name == "hccl" or in_path in DEVICES else ""
        )

    @property
    def version(self) -> str:
        """Returns the version in the folder's path, or else the config's. It is '' where neither names one."""
        if (home := _home(self.folder)).parent.name == "hccl":
            return home.name.removeprefix("v")
        return self.config.cann_version if self.config else ""

    @property
    def topology(self) -> Topology | None:
        if self.config and self.config_text:
            known = self.config.as_topology(self.config_text)
            return replace(known, by_host=self.provenance.by_host)
        if self.device in DEVICES:
            return DEVICES[self.device].topology
        return Topology(tuple(self.provenance.grid), by_host=self.provenance.by_host) if self.provenance.grid else None

    @property
    def topology_or_blank(self) -> Topology:
        """Returns the topology, or else a blank one, which names each tier by its number alone."""
        return self.topology or Topology(())

    def entries(self, collective: str) -> list[Entry]:
        """Returns the rows of one table in the file's order, each with its provenance."""
        table = self.all_tables[collective]
        return [self.provenance.entry(table, point) for point in table.points or table.tierless]

    def as_dataset(self) -> Dataset:
        rows: dict[tuple[str, str], Result] = {}
        for name, table in self.tables.items():
            for entry in self.entries(name):
                row = replace(row_of(entry.point, table.collective), device=self.device)
                if origin := entry.origin:
                    row = replace(row, timing=origin.timing, expansion=origin.expansion, checked=True)
                rows.setdefault((name, entry.key), row)
        if not rows:
            raise UserError(f"{self.folder}: no table has a row of a collective")
        tunings = [origin.tuning or {} for origin in self.provenance.origins]
        record = RunRecord(
            kind=DATABASE.name,
            settings={name: value for tuning in tunings for name, value in tuning.items()},
            versions={"cann": self.config.cann_version} if self.config else {},
        )
        topology = self.topology
        return Dataset(self.folder, with_tier_names(list(rows.values()), topology), record, topology)


def _home(folder: Path) -> Path:
    """Returns the folder itself or, for a backup, the folder of which it is a copy."""
    folder = folder.resolve()
    return folder.parent.parent if folder.parent.name == BACKUPS else folder


def folder_for(root: Path, device: str, version: str) -> Path:
    device, version = (re.sub(r"[/\0]|^\.", "_", name)[:100] for name in (device, version.removeprefix("v")))
    return root / device / "hccl" / f"v{version}"


def holds_database(folder: Path) -> bool:
    return (folder / CONFIG_NAME).is_file() or any(folder.glob("[Hh]com*.csv"))


def find_folders(path: Path) -> list[Path]:
    """Returns the database folder at this path, or all those under a root. Each device's newest comes last."""
    if holds_database(path):
        return [path]
    if not (found := databases_under(path)):
        raise UserError(f"{path}: {'no comm_config.yaml or hcom_*.csv here' if path.exists() else 'no such folder'}")
    return found


def databases_under(path: Path) -> list[Path]:
    found = {each for depth in ("v*", "hccl/v*", "*/hccl/v*") for each in path.glob(depth) if holds_database(each)}
    return sorted(found, key=lambda folder: (folder.parent, _version_order(folder.name[1:])))


def find_folder(path: Path) -> Path:
    """Returns the database folder at this path. Of several versions under it, it takes the newest and says so."""
    found = find_folders(path)
    newest = list({folder.parent: folder for folder in found}.values())
    if len(newest) > 1:
        raise UserError(f"{path} holds the databases of several devices; name one: {', '.join(map(str, newest))}")
    if len(found) > 1:
        _log.warning(printable(f"note: {path} holds {len(found)} versions; using the newest, {found[-1]}"))
    return found[-1]


def _version_order(version: str) -> list[tuple[int, int | str]]:
    """Sorts 8.3.RC1.alpha001, 8.3.RC1, 8.3.0 and 8.10.0 in this order. A word marks a version before a release."""
    parts = re.findall(r"[0-9]+|[a-z]+", version.lower())
    return [*((1, int(part)) if part.isdigit() else (-1, part) for part in parts), (0, 0)]


def other_table_names(config: CommConfig | None) -> dict[str, set[str]]:
    """Returns, for each collective, the further names that the config gives its table."""
    names: dict[str, set[str]] = {}
    for mapping in config.comm_operator_mappings.values() if config else ():
        collective = match_collective(mapping.kernel_type)
        if collective and collective.kernel != mapping.kernel_type:
            names.setdefault(collective.name, set()).add(mapping.kernel_type)
    return names


def open_database(folder: Path, problems: list[str] | None = None) -> Database:
    """Reads a folder. A bad file raises an error, unless there is a list of `problems` to add it to."""
    database = Database(folder, None, None, Provenance(), {})

    def load_config() -> None:
        document = read_yaml(folder / CONFIG_NAME)
        database.config, database.config_text = parse_config(document), document.text

    def load_provenance() -> None:
        database.provenance = read_provenance(folder / PROVENANCE_FILE, database.device, database.version)

    def attempt(path: Path, load: Any) -> None:
        try:
            if path.exists():
                load()
        except UserError as error:
            if problems is None or isinstance(error, LaterRelease):
                raise
            problems.append(str(error))

    attempt(folder / CONFIG_NAME, load_config)
    attempt(folder / PROVENANCE_FILE, load_provenance)
    aliases = other_table_names(database.config)
    for name in (*COLLECTIVES, *LINK_TABLES):
        paths = [table_path(folder, name), *(folder / f"{alias}.csv" for alias in sorted(aliases.get(name, ())))]
        path = next((path for path in paths if path.exists()), paths[0])
        attempt(path, lambda: database.home_of(name).update({name: read_points(path, name, problems)}))  # noqa: B023
    return database
