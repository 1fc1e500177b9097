"""db check: what is wrong with a database, and how well it interpolates."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

import pandas as pd

from hccl_bench.base.units import format_number, plural
from hccl_bench.database import calibrated
from hccl_bench.hardware.devices import DEVICES, is_cpu_name
from hccl_bench.hardware.known_settings import EXPANSION_MODE
from hccl_bench.hardware.topology import Topology, format_grid, tier_capacity
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import DTYPES, match_dtype
from hccl_bench.store.database.folder import Database, open_database, other_table_names
from hccl_bench.store.database.lookup import Pair, dtype_disagreement, leave_one_out
from hccl_bench.store.database.provenance import PROVENANCE_FILE
from hccl_bench.store.database.table import (
    ANY_TIER,
    DURATION_COLUMNS,
    HEADER,
    LINK_TABLES,
    Point,
    Table,
    row_of,
    table_path,
    table_stem,
)

_BANDWIDTH_TOLERANCE = 0.02
_ROUNDING = 0.006  # other tools print two decimals
_LINK_TOLERANCE = 1.05
_LARGE_ERROR_PERCENT = 50
_LINES_SHOWN = 8


@dataclass(frozen=True)
class CurveError:
    table: str
    num_devices: int
    topology_tier: int | None  # None: the table has no such column
    sizes: int
    mean_percent: float | None
    worst_percent: float | None


@dataclass(frozen=True)
class CalibratedUse:
    """What msmodeling's calibrated model makes of the tables."""

    dtypes: list[str]
    worst_percent: float | None
    obstacles: list[str]  # to building from the folder itself, and not from an export


@dataclass
class Audit:
    database: Database
    errors: list[str]
    calibrated: CalibratedUse
    warnings: list[str] = field(default_factory=list)
    curves: list[CurveError] = field(default_factory=list)


def audit(folder: Path) -> Audit:
    problems: list[str] = []
    database = open_database(folder, problems)
    error = calibrated.worst_error(database)
    use = CalibratedUse(
        calibrated.dtypes_of(database), error and round(100 * error, 1), [*calibrated.builder_obstacles(folder)]
    )
    result = Audit(database, problems, use)
    if not database.config and not problems:
        result.warnings.append(
            "there is no comm_config.yaml" + ("" if database.topology else ", so tiers go unchecked")
        )
    aliases = other_table_names(database.config)
    for name, stored in database.tables.items():
        table = replace(stored, points=stored.points or stored.tierless)
        if table.tierless:
            result.warnings.append(
                f"{table.path.name} has no topology_tier column, so the simulator uses its rows at every tier"
            )
        result.errors += _format_errors(table, name in aliases)
        result.errors += _row_errors(table, database)
        result.warnings += filter(None, [dtype_disagreement(table), *_warnings(table, database)])
        result.warnings += _bandwidth_warnings(table)
        result.warnings += _noise_warnings(table, database)
        for (devices, tier), points in sorted(table.curves().items()):
            errors = [100 * error for error in leave_one_out([(p.message_bytes, p.duration_us) for p in points])]
            mean, worst = (round(fmean(errors), 1), round(max(errors), 1)) if errors else (None, None)
            sizes = len({point.message_bytes for point in points})
            result.curves.append(CurveError(name, devices, None if tier == ANY_TIER else tier, sizes, mean, worst))
    result.warnings += _interpolation_warnings(result.curves, database.topology_or_blank)
    result.warnings += _mode_warnings(database)
    result.warnings += _lost_rows(database)
    return result


def _format_errors(table: Table, aliased: bool) -> Iterator[str]:
    """Finds what hccl-bench can read but the simulator cannot, such as a table as a spreadsheet saved it."""
    if aliased and table.path.stem != table.collective.kernel:
        yield f"{table.path}: the simulator looks only for {table.collective.kernel}.csv; copy the table to that name"
    try:
        frame = pd.read_csv(table.path, low_memory=False)  # as the simulator does
    except UnicodeError:
        yield f"{table.path}: the simulator reads only UTF-8; save the table in that encoding ('CSV UTF-8' in Excel)"
        return
    except (pd.errors.ParserError, pd.errors.EmptyDataError):
        yield f"{table.path}: the simulator needs commas between cells, and no line longer than the first"
        return
    header = [name for name in HEADER if not (table.tierless and name == "topology_tier")]
    keys = header[:-2]
    durations = [name for name in frame.columns if name in DURATION_COLUMNS]
    if not (durations and {*keys} <= {*frame.columns}):
        yield f"{table.path}:1: the simulator needs commas, and as the first line exactly {','.join(header)}"
    elif len(frame) == len(table.points) > 0:  # otherwise the bad rows have been named already
        numbers = frame.select_dtypes("number").columns
        if texts := [name for name in (*keys, *durations) if name != "dtype" and name not in numbers]:
            yield f"{table.path}: the simulator takes {texts[0]} for text; write plain numbers, such as 1234.5"


def _row_errors(table: Table, database: Database) -> Iterator[str]:
    first: dict[str, Point] = {}
    topology, links = database.topology, _nominal_links(database)
    for point in table.points:
        where = f"{table.path}:{point.line}"
        if (earlier := first.setdefault(point.key, point)) is not point:
            yield f"{where}: a duplicate of line {earlier.line}, which the simulator reads first; delete one"
        if topology and point.tier != ANY_TIER and (problem := _impossible(point, topology)):
            yield f"{where}: impossible tier: {problem}"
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
    if topology is None or is_cpu_name(database.device):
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
        where = f"{topology.tier_title(point.tier)} of the grid {format_grid(grid)}"
        return f"{point.num_devices} devices cannot form a group at {where}"
    return ""


def _warnings(table: Table, database: Database) -> Iterator[str]:
    leading: dict[tuple[int, tuple[int, int]], str] = {}
    shadowed = [p for p in table.points if leading.setdefault((p.message_bytes, p.curve), p.dtype) != p.dtype]
    if hidden := [point for point in shadowed if point.dtype == DTYPES["bf16"].database_name]:
        yield (
            f"{table.path}:{hidden[0].line}: msmodeling's profiling model takes another dtype's row in place of "
            f"{plural(len(hidden), 'bf16 row')}, because that comes first; move the bf16 rows to the top"
        )
    if odd := next((point for point in table.points if not match_dtype(point.dtype)), None):
        yield f"{table.path}:{odd.line}: unknown dtype {odd.dtype!r}"
    entries = database.entries(table.collective.name)
    if unknown := sum(entry.origin is None for entry in entries):
        yield f"{table.path.name}: {plural(unknown, 'row')} of unknown origin"
    if low := [entry.point for entry in entries if entry.is_lower_bound]:
        yield (
            f"{table.path.name}: {plural(len(low), 'row')} with only a lower bound, which leaves out the AI CPU's work "
            f"({_lines(low)}); measure again with the default timing, whose rows replace such rows"
        )


def _bandwidth_warnings(table: Table) -> Iterator[str]:
    off = [
        point
        for point in table.points
        if point.bandwidth_gbps is not None
        and abs(point.bandwidth_gbps - point.true_bandwidth) > _BANDWIDTH_TOLERANCE * point.true_bandwidth + _ROUNDING
    ]
    if off:
        more = f" (and likewise in {plural(len(off) - 1, 'more row')})" if len(off) > 1 else ""
        yield (
            f"{table.path}:{off[0].line}: bandwidth_gbps is {off[0].bandwidth_gbps:g}, but the size and duration give "
            f"{format_number(off[0].true_bandwidth)}{more}; the simulator reads only the duration"
        )


def _noise_warnings(table: Table, database: Database) -> Iterator[str]:
    if noisy := [entry.point for entry in database.entries(table.collective.name) if entry.noisy]:
        yield (
            f"{table.path.name}: {plural(len(noisy), 'row')} marked noisy when measured ({_lines(noisy)}); "
            "measure again with a larger --time-budget"
        )
    curves: dict[tuple[tuple[int, int], str], dict[int, Point]] = {}
    for point in table.points:
        curves.setdefault((point.curve, point.dtype), {}).setdefault(point.message_bytes, point)
    rough = []
    for by_size in curves.values():
        points = [by_size[size] for size in sorted(by_size)]
        rough += [points[place] for place in rough_places([(p.message_bytes, p.duration_us) for p in points])]
    if rough:
        yield (
            f"{table.path.name}: {plural(len(rough), 'row')} may be noisy ({_lines(rough)}), because a time is "
            "far above those of the sizes around it; measure again to tell noise from a real step"
        )


def _lines(points: list[Point]) -> str:
    lines = sorted(point.line for point in points)
    more = f" and {len(lines) - _LINES_SHOWN:,} more" if len(lines) > _LINES_SHOWN else ""
    return f"{'line' if len(lines) == 1 else 'lines'} {', '.join(map(str, lines[:_LINES_SHOWN]))}{more}"


def _interpolation_warnings(curves: list[CurveError], topology: Topology) -> Iterator[str]:
    if poor := [curve for curve in curves if (curve.worst_percent or 0) > _LARGE_ERROR_PERCENT]:
        worst = max(poor, key=lambda curve: curve.worst_percent or 0)
        tier = "" if worst.topology_tier is None else f", {topology.tier_title(worst.topology_tier)}"
        yield (
            f"the leave-one-out error is over {_LARGE_ERROR_PERCENT}% in {plural(len(poor), 'curve')}, and reaches "
            f"{worst.worst_percent:.0f}% for {worst.table}, {worst.num_devices} devices{tier}; "
            "the profiling model may be far off between sizes, so add some with 'run --refine'"
        )


def _mode_warnings(database: Database) -> Iterator[str]:
    tables: dict[str, Counter[str]] = {}
    for name in database.tables:
        for entry in database.entries(name):
            if entry.origin and entry.origin.expansion:
                tables.setdefault(entry.origin.expansion, Counter())[name] += 1
    if len(tables) > 1:
        parts = (
            f"{mode} in {plural(rows.total(), 'row')} of {', '.join(rows)}" for mode, rows in sorted(tables.items())
        )
        yield (
            f"the tables mix HCCL's expansion modes ({'; '.join(parts)}), but a server runs in one; measure the others "
            f"again with that {EXPANSION_MODE}, and file them with 'db add --replace'"
        )


def _lost_rows(database: Database) -> Iterator[str]:
    for name in (*COLLECTIVES, *LINK_TABLES):
        table, path = database.all_tables.get(name), table_path(database.folder, name)
        if table is None and path.exists():
            continue  # it cannot be read, which is an error already
        present = {point.key for point in table.points} if table else set()
        if lost := [key for key in database.provenance.rows.get(table_stem(name), {}) if key not in present]:
            yield (
                f"{path.name} has lost {plural(len(lost), 'row')} that {PROVENANCE_FILE} lists, such as {lost[0]}; "
                "if that was not intended, restore the table or file the runs again with 'db add'"
            )


OUT_OF_LINE = 1.3


def rough_places(curve: Sequence[Pair]) -> list[int]:
    """Returns the places of spikes, and of times well above the next. Sizes must be distinct and rising."""
    return [place for place in range(len(curve) - 1) if _falls(curve, place) or _spikes(curve, place)]


def _falls(curve: Sequence[Pair], place: int) -> bool:
    return curve[place][1] > OUT_OF_LINE * curve[place + 1][1]


def _spikes(curve: Sequence[Pair], place: int) -> bool:
    """Says whether a time is well above the lines through its neighbours. A step lies on the line of one side."""
    if not 2 <= place < len(curve) - 2:
        return False
    size, time = curve[place]
    lines = ((place - 2, place - 1), (place - 1, place + 1), (place + 1, place + 2))
    return all(time > OUT_OF_LINE * _on_line(curve[first], curve[second], size) for first, second in lines)


def _on_line(first: Pair, second: Pair, size: int) -> float:
    return first[1] + (second[1] - first[1]) * (size - first[0]) / (second[0] - first[0])
