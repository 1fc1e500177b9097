"""provenance.json, which says for each row of a database where it came from and how it was measured."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import read_json_object
from hccl_bench.hardware.expectations import family_of
from hccl_bench.hardware.known_settings import EXPANSION_MODE, expansion_mode, on_ai_cpu
from hccl_bench.hardware.settings import format_settings
from hccl_bench.store.database.table import Point, Table, table_stem
from hccl_bench.store.novelty import field_names, require_known
from hccl_bench.store.run_record import MAX_RUN_FILE_BYTES
from hccl_bench.store.stored import FORMAT_VERSION, check_version

PROVENANCE_FILE = "provenance.json"


@dataclass(frozen=True)
class Origin:
    """The run that measured a row, and its method."""

    run: str
    timing: str
    tuning: dict[str, str] | None  # None: not known, as for imported logs
    expansion: str = ""  # HCCL's expansion mode; '' on other backends, and where it is not known
    lower_bound: bool = False  # the time leaves out the AI CPU's work
    started: str = ""  # the run's start in UTC, so that a later one sorts last; '' before format version 3

    def settings(self) -> str:
        """Describes the tuning apart from the expansion mode, which is the same whether it is set or the default."""
        if self.tuning is None:
            return "unknown settings"
        return format_settings({k: v for k, v in self.tuning.items() if not (self.expansion and k == EXPANSION_MODE)})

    def method(self) -> str:
        """Describes all that must be equal for two rows to be in one curve."""
        bound = " (a lower bound)" if self.lower_bound else ""
        mode = f" in the {self.expansion} mode" if self.expansion else ""
        return f"{self.timing} timing{bound}{mode} and {self.settings()}"


@dataclass(frozen=True)
class Entry:
    """A row of a table, with all that is known about it."""

    point: Point
    origin: Origin | None = None  # None: hccl-bench did not write the row, or its duration was changed since
    interval: tuple[float, ...] = ()  # the two ends of the duration's 95% interval, if it has one
    noisy: bool = False
    notes: Mapping[str, str] = field(default_factory=dict)  # the cells of users' own columns

    @property
    def key(self) -> str:
        return self.point.key

    @property
    def time_us(self) -> float:
        return self.point.duration_us

    @property
    def is_lower_bound(self) -> bool:
        return bool(self.origin and self.origin.lower_bound)


@dataclass
class Provenance:
    grid: list[int] = field(default_factory=list)
    by_host: bool = False
    measured_tiers: dict[str, str] = field(default_factory=dict)  # tiers whose figures are 'peak' or 'fit', not nominal
    origins: list[Origin] = field(default_factory=list)
    # By table and row key: the origin's index, the duration and, if there is one, the two ends of its interval.
    rows: dict[str, dict[str, list[int | float]]] = field(default_factory=dict)
    noisy: dict[str, set[str]] = field(default_factory=dict)  # by table: the keys of rows that were marked noisy

    def entry(self, table: Table, point: Point) -> Entry:
        kernel, notes = table_stem(table.name), table.notes(point)
        recorded = self.rows.get(kernel, {}).get(point.key)
        if not recorded or recorded[1] != point.duration_us:
            return Entry(point, notes=notes)
        noisy = point.key in self.noisy.get(kernel, ())
        return Entry(point, self.origins[int(recorded[0])], tuple(recorded[2:]), noisy, notes)

    def record(self, entries: Iterable[tuple[str, Entry]]) -> None:
        """Replaces the record of all rows. Each entry comes with the kernel name of its table."""
        known = [(entry.origin, kernel, entry) for kernel, entry in entries if entry.origin]
        self.origins, self.rows, self.noisy = [], {}, {}
        indexes: dict[str, int] = {}
        for origin, kernel, entry in sorted(known, key=lambda each: each[0].started):
            if (index := indexes.setdefault(repr(origin), len(indexes))) == len(self.origins):
                self.origins.append(origin)
            self.rows.setdefault(kernel, {})[entry.key] = [index, entry.time_us, *entry.interval]
            if entry.noisy:
                self.noisy.setdefault(kernel, set()).add(entry.key)

    def text(self) -> str:
        data = {"format_version": FORMAT_VERSION, **vars(self), "origins": list(map(asdict, self.origins))}
        return json.dumps(data, default=sorted) + "\n"


def read_provenance(path: Path, device: str, version: str) -> Provenance:
    """Reads the file of a folder that holds the times of this device and CANN version."""
    data = read_json_object(path, MAX_RUN_FILE_BYTES)
    check_version(path, data)
    del data["format_version"]
    require_known(path, "key", data, field_names(Provenance))
    stored: list[Any] = data["origins"] if isinstance(data.get("origins"), list) else []
    for origin in stored:
        require_known(path, "key", origin if isinstance(origin, dict) else (), field_names(Origin))
    try:
        provenance = TypeAdapter(Provenance).validate_python(data)
        rows = (row for table in provenance.rows.values() for row in table.values())
        if not all(len(row) in (2, 4) and 0 <= row[0] < len(stored) for row in rows):
            raise ValueError
    except ValueError:
        raise UserError(f"{path}: damaged; restore it, or delete it to mark all rows as of unknown origin") from None
    for index, origin in enumerate(provenance.origins):
        if "expansion" not in stored[index]:
            provenance.origins[index] = migrated(origin, device, version)
    return provenance


def migrated(origin: Origin, device: str, version: str) -> Origin:
    """Completes an origin of format version 1 or 2. Those releases queued the calls of kernel timing ahead too."""
    if origin.tuning is None:
        return origin
    mode = expansion_mode(family_of(device), origin.tuning, cann=version)
    return replace(origin, expansion=mode, lower_bound=on_ai_cpu(mode) and origin.timing in ("device", "kernel"))
