"""db check: what is wrong with a database, what it lacks, and how well it interpolates."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from hccl_bench.analysis.lookup import leave_one_out
from hccl_bench.base.units import format_number, plural
from hccl_bench.hardware.devices import DEVICES
from hccl_bench.hardware.topology import Topology, format_grid, tier_capacity
from hccl_bench.model.result import Result
from hccl_bench.operations.dtypes import DTYPES, match_dtype
from hccl_bench.store.database.folder import Database, open_database, other_table_names
from hccl_bench.store.database.merge import dtype_disagreement
from hccl_bench.store.database.table import HEADER, Point, Table, row_of

_BANDWIDTH_TOLERANCE = 0.02
_ROUNDING = 0.006  # other tools print two decimals
_LINK_TOLERANCE = 1.05


@dataclass(frozen=True)
class CurveError:
    table: str
    num_devices: int
    topology_tier: int
    sizes: int
    mean_percent: float | None
    worst_percent: float | None


@dataclass
class Audit:
    database: Database
    errors: list[str]
    warnings: list[str] = field(default_factory=list)
    curves: list[CurveError] = field(default_factory=list)


def audit(folder: Path) -> Audit:
    problems: list[str] = []
    result = Audit(database := open_database(folder, problems), problems)
    if not database.config and not problems:
        result.warnings.append(
            "there is no comm_config.yaml" + ("" if database.topology else ", so tiers go unchecked")
        )
    aliases = other_table_names(database.config)
    for name, table in database.tables.items():
        result.errors += _format_errors(table, name in aliases)
        result.errors += _row_errors(table, database)
        result.warnings += filter(None, [dtype_disagreement(table), *_warnings(table, database)])
        for (devices, tier), points in sorted(table.curves().items()):
            errors = [100 * error for error in leave_one_out([(p.message_bytes, p.duration_us) for p in points])]
            mean, worst = (round(fmean(errors), 1), round(max(errors), 1)) if errors else (None, None)
            result.curves.append(CurveError(name, devices, tier, len({p.message_bytes for p in points}), mean, worst))
    return result


def _format_errors(table: Table, aliased: bool) -> Iterator[str]:
    """This program reads a table as a spreadsheet saved it, but the simulator does not."""
    if aliased and table.path.stem != table.collective.kernel:
        yield f"{table.path}: the simulator looks only for {table.collective.kernel}.csv; copy the table to that name"
    with table.path.open(encoding="utf-8-sig") as file:
        header = [cell.strip('"') for cell in next((line for line in file if line.strip()), "").rstrip("\n").split(",")]
    if not ({*HEADER[:4]} <= {*header} and {HEADER[4], f"Average {HEADER[4]}"} & {*header}):
        yield f"{table.path}:1: the simulator needs commas, and as the first line exactly {','.join(HEADER)}"


def _row_errors(table: Table, database: Database) -> Iterator[str]:
    first: dict[str, Point] = {}
    topology, links = database.topology, _nominal_links(database)
    for point in table.points:
        where = f"{table.path}:{point.line}"
        if (earlier := first.setdefault(point.key, point)) is not point:
            yield f"{where}: a duplicate of line {earlier.line}, which shadows it; delete one"
        if topology and (problem := _impossible(point, topology)):
            yield f"{where}: impossible tier: {problem}"
        stated, true = point.bandwidth_gbps, point.true_bandwidth
        if stated is not None and abs(stated - true) > _BANDWIDTH_TOLERANCE * true + _ROUNDING:
            yield f"{where}: bandwidth_gbps is {stated:g}, but the size and duration give {format_number(true)}"
        # A larger group also uses the inner tiers' links, all at once.
        usable = [
            speed
            for tier, speed in links.items()
            if tier == point.tier or (tier > point.tier and point.num_devices > 2)
        ]
        bus = row_of(point, table.collective).busbw_gb_s or 0
        if point.tier in links and bus > _LINK_TOLERANCE * sum(usable):
            yield f"{where}: a bus bandwidth of {format_number(bus)} GB/s exceeds the links' {sum(usable):g} GB/s"


def _nominal_links(database: Database) -> dict[int, float]:
    topology, measured = database.topology, database.provenance.measured_tiers
    if topology is None or database.device.upper().startswith("CPU"):
        return {}
    built_in = DEVICES[database.device].topology.tiers if database.device in DEVICES else {}
    tiers = {index: built_in.get(index) if str(index) in measured else tier for index, tier in topology.tiers.items()}
    return {index: tier.bandwidth_gbps for index, tier in tiers.items() if tier and tier.bandwidth_gbps}


def _impossible(point: Point, topology: Topology) -> str:
    grid = topology.grid
    if point.tier >= len(grid):
        return f"the grid {format_grid(grid)} has no tier {point.tier}"
    if point.num_devices < 2:
        return "one device spans no tier"
    if point.tier and (grid[point.tier] == 1 or point.num_devices > tier_capacity(grid, point.tier)):
        return f"{point.num_devices} devices cannot form a group at tier {point.tier} of the grid {format_grid(grid)}"
    return ""


def _warnings(table: Table, database: Database) -> Iterator[str]:
    leading: dict[tuple[int, tuple[int, int]], str] = {}
    shadowed = [p for p in table.points if leading.setdefault((p.message_bytes, p.curve), p.dtype) != p.dtype]
    if hidden := [point for point in shadowed if point.dtype == DTYPES["bf16"].database_name]:
        yield f"{table.path}:{hidden[0].line}: {plural(len(hidden), 'bf16 row')} shadowed by another dtype's"
    elif shadowed:
        yield f"{table.path.name}: {plural(len(shadowed), 'row')} shadowed by another dtype's on exact hits"
    if odd := next((point for point in table.points if not match_dtype(point.dtype)), None):
        yield f"{table.path}:{odd.line}: unknown dtype {odd.dtype!r}"
    origins = (database.provenance.origin(table.collective.kernel, point) for point in table.points)
    if unknown := sum(origin is None for origin in origins):
        yield f"{table.path.name}: {plural(unknown, 'row')} of unknown origin"


def lacking(database: Database, matrix: list[Result]) -> list[Result]:
    """The matrix's measurable cases that the tables do not have."""
    present = {
        (name, p.curve, p.dtype, p.message_bytes) for name, table in database.tables.items() for p in table.points
    }
    return [
        row
        for row in matrix
        if row.status == "planned"
        and (row.collective, (row.num_devices, row.topology_tier), DTYPES[row.dtype].database_name, row.message_bytes)
        not in present
    ]
