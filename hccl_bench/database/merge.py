"""Merging a run's rows into a database folder, without mixing what must not be mixed."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_size
from hccl_bench.base.yaml_file import parse_yaml
from hccl_bench.cases.result import Result, significant, timed
from hccl_bench.database.config_text import GENERATED, ConfigText, blank_config
from hccl_bench.hardware.devices import DEVICES, chip_family, is_ascend_name
from hccl_bench.hardware.topology import Tier, Topology, format_grid
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.comm_config import CONFIG_NAME, parse_config
from hccl_bench.store.database.folder import PROVENANCE_FILE, Database, Origin, Provenance, other_table_names
from hccl_bench.store.database.table import GroupShape, Point, Table, format_table, point_of, row_of, table_path
from hccl_bench.timing.expansion import expansion_mode, on_ai_cpu
from hccl_bench.timing.modes import fidelity

DTYPE_TOLERANCE = 0.10

FiledCurve = tuple[str, GroupShape]


@dataclass(frozen=True)
class Contribution:
    """The rows that one run offers to a database."""

    rows: Sequence[Result]  # a preview has no times yet
    origin: Origin
    topology: Topology
    device: str
    version: str


def same_tiers(one: Topology, other: Topology) -> bool:
    return one.by_host == other.by_host and (one.by_host or one.grid[1:] == other.grid[1:])


def grid_conflict(database: Database, topology: Topology) -> str:
    known = database.topology
    if known is None or same_tiers(known, topology) or not (database.config or database.tables):
        return ""
    theirs, ours = ("[hosts, ranks per host]" if t.by_host else format_grid(t.grid) for t in (known, topology))
    return f"its tiers are those of the grid {theirs}, not {ours}"


def conflicts(database: Database, contribution: Contribution) -> dict[FiledCurve, str]:
    """Finds the offered curves that must not replace or join the folder's own, and says how they differ."""
    offered = dict.fromkeys(
        (row.collective, (row.num_devices, int(row.topology_tier or 0))) for row in contribution.rows
    )
    if reason := grid_conflict(database, contribution.topology):
        return dict.fromkeys(offered, reason)
    found: dict[FiledCurve, str] = {}
    for name, table in database.tables.items():
        if table.tierless:
            found |= {curve: "its table has no topology_tier column" for curve in offered if curve[0] == name}
        for point in table.points:
            if (name, point.curve) in offered and (name, point.curve) not in found:
                origin = database.provenance.origin(table.collective.kernel, point)
                if origin is None:
                    found[name, point.curve] = "it has rows of unknown origin there"
                elif origin.method() != contribution.origin.method() and not _truer(contribution, origin):
                    found[name, point.curve] = (
                        f"its rows there have {origin.method()}, not {contribution.origin.method()}"
                    )
    return found


def _truer(contribution: Contribution, old: Origin) -> bool:
    new, name = contribution.origin, contribution.device
    family = DEVICES[name].family if name in DEVICES else chip_family(name)
    ai_cpu = on_ai_cpu(expansion_mode(family, new.tuning or {}))
    return new.tuning == old.tuning and fidelity(new.timing, ai_cpu) > fidelity(old.timing, ai_cpu) > 0


def _superseded(database: Database, contribution: Contribution) -> set[FiledCurve]:
    """Finds the offered curves that the folder has from a less accurate timing, under the same settings."""
    offered = {(row.collective, (row.num_devices, row.topology_tier)) for row in contribution.rows}
    return {
        (name, point.curve)
        for name, table in database.tables.items()
        for point in table.points
        if (name, point.curve) in offered
        and (origin := database.provenance.origin(table.collective.kernel, point))
        and _truer(contribution, origin)
    }


@dataclass
class Merge:
    """Changes a database in memory, and lists the files that then need writing."""

    database: Database
    keep_config_absent: bool = False
    counts: Counter[str] = field(default_factory=Counter)  # of rows added, updated and removed
    refused: dict[FiledCurve, str] = field(default_factory=dict)
    superseded: set[FiledCurve] = field(default_factory=set)
    touched: set[str] = field(default_factory=set)
    to_back_up: set[Path] = field(default_factory=set)
    _stale_names: dict[str, set[str]] = field(default_factory=dict)  # from a config that was replaced

    def add(self, contribution: Contribution, replacing: bool) -> None:
        database, clashing = self.database, conflicts(self.database, contribution)
        if replacing and clashing:
            self._clear(clashing, everything=bool(grid_conflict(database, contribution.topology)))
        else:
            self.refused |= clashing
        if superseded := _superseded(database, contribution) - clashing.keys():
            self._clear(superseded, everything=False)
            self.superseded |= superseded
        accepted: dict[str, list[Point]] = {}
        noisy_keys: dict[str, set[str]] = {}
        for row in timed(contribution.rows):
            point = point_of(row)
            if replacing or (row.collective, point.curve) not in clashing:
                accepted.setdefault(row.collective, []).append(point)
                if row.noisy:
                    noisy_keys.setdefault(row.collective, set()).add(point.key)
        for name, points in accepted.items():
            table = database.tables.setdefault(name, Table(table_path(database.folder, name), COLLECTIVES[name]))
            keys = {point.key for point in points}
            updated = len(keys & {point.key for point in table.points})
            self.counts.update(updated=updated, added=len(keys) - updated)
            table.put(points)
            database.provenance.note(table.collective.kernel, points, contribution.origin, noisy_keys.get(name, set()))
            self.touched.add(name)
            if table.foreign:
                self.to_back_up.add(table.path)
        if accepted:
            self._describe(contribution)

    def _clear(self, curves: Collection[FiledCurve], everything: bool) -> None:
        database = self.database
        for name, table in database.tables.items():
            kept = [point for point in table.points if not everything and (name, point.curve) not in curves]
            tierless = table.tierless if everything or any(curve[0] == name for curve in curves) else []
            if removed := len(table.points) - len(kept) + len(tierless):
                self.counts["removed"] += removed
                self.touched.add(name)
                self.to_back_up.add(table.path)
                table.points, table.tierless = kept, []
        self.to_back_up.add(database.folder / PROVENANCE_FILE)
        if everything:
            self.to_back_up.add(database.folder / CONFIG_NAME)
            self._stale_names = other_table_names(database.config)
            database.config, database.config_text, database.provenance = None, None, Provenance()

    def _describe(self, contribution: Contribution) -> None:
        database, topology, provenance = self.database, contribution.topology, self.database.provenance
        known = database.topology
        grid = tuple(map(max, known.grid, topology.grid)) if known and same_tiers(known, topology) else topology.grid
        provenance.grid, provenance.by_host = list(grid), topology.by_host
        if self.keep_config_absent and not database.config:
            return
        text = database.config_text
        if text is None or (topology.config_text and text.startswith(GENERATED)):
            text, provenance.measured_tiers = topology.config_text or blank_config(), {}
        config = ConfigText(text)
        config.describe(contribution.device, contribution.version, grid)
        config.set_tiers(self._tiers_to_write(config.tiers(), topology))
        database.config_text = config.text()
        database.config = parse_config(parse_yaml(CONFIG_NAME, database.config_text))

    def _tiers_to_write(self, listed: set[int], topology: Topology) -> dict[int, Tier]:
        """Gives a tier its nominal figures or, without any, the best bandwidth and latency in the tables."""
        measured = self.database.provenance.measured_tiers
        tiers = {index: tier for index, tier in topology.tiers.items() if index not in listed and tier.bandwidth_gbps}
        rows = [row_of(point, table.collective) for table in self.database.tables.values() for point in table.points]
        for index in {int(row.topology_tier or 0) for row in rows} & set(range(len(topology.grid))) - set(tiers):
            if index not in listed or measured.get(str(index)) == "peak":
                measured[str(index)] = "peak"
                own = [row for row in rows if row.topology_tier == index]
                peak, least = max(row.busbw_gb_s or 0 for row in own), min(row.time_us for row in own)
                tier = topology.tiers.get(index, Tier(f"tier_{index}"))
                tiers[index] = replace(tier, bandwidth_gbps=significant(peak, 3), latency_us=significant(least, 3))
        return tiers

    def files(self) -> dict[Path, str]:
        if not self.touched:
            return {}
        database, files = self.database, {}
        aliases = other_table_names(database.config)
        for name, table in database.tables.items():
            names = {table.collective.kernel, *aliases.get(name, ()), *self._stale_names.get(name, ())}
            for path in (database.folder / f"{each}.csv" for each in sorted(names)):
                if name in self.touched or not path.exists():
                    files[path] = format_table(table)
            present = {point.key for point in table.points}
            recorded = database.provenance.rows.get(table.collective.kernel, {})
            for key in recorded.keys() - present:
                del recorded[key]
        files[database.folder / PROVENANCE_FILE] = database.provenance.text()
        return files | ({database.folder / CONFIG_NAME: database.config_text} if database.config_text else {})

    def warnings(self) -> list[str]:
        found = (dtype_disagreement(self.database.tables[name]) for name in sorted(self.touched))
        return [warning for warning in found if warning]


def dtype_disagreement(table: Table) -> str:
    """Reports dtypes whose times differ, because the simulator takes a row without looking at its dtype."""
    if len({point.dtype for point in table.points}) < 2:
        return ""
    import pandas as pd  # a sweep of one dtype never needs it

    points = pd.DataFrame(map(vars, table.points))
    times = points.pivot_table("duration_us", ["message_bytes", "num_devices", "tier"], "dtype", aggfunc="first")
    excess = times.max(axis=1) / times.min(axis=1) - 1
    if not (apart := int((excess > DTYPE_TOLERANCE).sum())):
        return ""
    worst = int(excess.argmax())
    (size, devices, _), by_dtype = times.index[worst], times.iloc[worst]
    return (
        f"{table.path.name}: dtypes differ by over {DTYPE_TOLERANCE:.0%} at {apart} of {len(times)} sizes (worst: "
        f"{by_dtype.idxmax()} {excess.max():.0%} above {by_dtype.idxmin()} at {format_size(int(size))}, "
        f"{devices} devices), and the simulator mixes them; 'db add --dtype' files one alone"
    )


def require_same_kind(database: Database, device: str) -> None:
    """Keeps one device's times out of another's folder."""
    if (database.config or is_ascend_name(database.device)) and database.device != device:
        raise UserError(f"{database.folder} is the database of {database.device}, but these rows are of {device}")


def describe_conflicts(folder: Path, found: dict[FiledCurve, str], topology: Topology | None = None) -> list[str]:
    """Returns one line for each reason."""
    names: dict[str, list[str]] = {}
    for (collective, (devices, tier)), reason in found.items():
        where = topology.tier_title(tier) if topology else f"tier {tier}"
        names.setdefault(reason, []).append(f"{collective} on {devices} devices at {where}")
    return [
        f"{folder} does not take {curves[0]}{f' and {len(curves) - 1} more' * (len(curves) > 1)}: {reason}"
        for reason, curves in names.items()
    ]
