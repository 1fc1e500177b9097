"""One table of the database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path

from hccl_bench.base.csv_table import Line, format_csv, read_table, unescape
from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Measurement, Result, significant
from hccl_bench.operations.collective import Collective
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import DTYPES, match_dtype
from hccl_bench.operations.registry import measured

HEADER = ("message_bytes", "num_devices", "dtype", "topology_tier", "Duration(us)", "bandwidth_gbps")
LINK_TABLES = ("host_to_device", "device_to_host", "transfer")  # the simulator gets only a speed from each
ANY_TIER = -1  # of the points in `Table.tierless`
DURATION_COLUMNS = (
    "Average Duration(us)",
    "Profiling Average Duration(us)",
    "Duration(us)",
)  # as the simulator prefers them
_COLUMNS = dict(zip(HEADER, (int, int, str, int, float, float), strict=True)) | dict.fromkeys(DURATION_COLUMNS, float)
_DTYPE_ORDER = {dtype.database_name: index for index, dtype in enumerate(DTYPES.values())}

GroupShape = tuple[int, int]  # devices and tier: all that the simulator tells rows apart by


@dataclass(frozen=True)
class Point:
    message_bytes: int
    num_devices: int
    dtype: str
    tier: int
    duration_us: float
    bandwidth_gbps: float | None = None
    line: int = field(default=0, compare=False)
    user_cells: tuple[str, ...] = field(default=(), compare=False)  # under `Table.user_columns`

    @property
    def curve(self) -> GroupShape:
        return self.num_devices, self.tier

    @property
    def key(self) -> str:
        return f"{self.message_bytes},{self.num_devices},{self.dtype},{self.tier}"

    @property
    def true_bandwidth(self) -> float:
        return significant(self.message_bytes / self.duration_us / 1e3)


@dataclass
class Table:
    path: Path
    name: str  # of its operation
    points: list[Point] = field(default_factory=list)
    foreign: bool = False  # it has remarks, or a second duration, that a rewrite would drop
    user_columns: tuple[str, ...] = ()
    # In place of `points`, if there is no topology_tier column. The simulator then uses the rows at every tier.
    tierless: list[Point] = field(default_factory=list)

    @property
    def collective(self) -> Collective:
        return COLLECTIVES[self.name]

    def notes(self, point: Point) -> dict[str, str]:
        """Returns what users wrote beside a row, by the title of its column."""
        return {title: cell for title, cell in zip(self.user_columns, point.user_cells, strict=False) if cell}

    def put(self, rows: Sequence[tuple[Point, Mapping[str, str]]]) -> None:
        """Adds points with their notes. Each replaces the points of its key, and takes over their notes."""
        self.user_columns += tuple({t: None for _, notes in rows for t in notes if t not in self.user_columns})
        written = {point.key: point.user_cells for point in reversed(self.points) if any(point.user_cells)}
        keys = {point.key for point, _ in rows}
        self.points = [point for point in self.points if point.key not in keys]
        for point, notes in rows:
            columns = zip_longest(self.user_columns, written.get(point.key, ()))
            self.points.append(
                replace(point, user_cells=tuple(cell or notes.get(title, "") for title, cell in columns))
            )

    def curves(self) -> dict[GroupShape, list[Point]]:
        """Keeps the file's order, because the simulator takes the first row that matches exactly."""
        found: dict[GroupShape, list[Point]] = {}
        for point in self.points:
            found.setdefault(point.curve, []).append(point)
        return found


def point_of(row: Result) -> Point:
    """Makes a table's row of a result. One that is only planned gets a duration of 0, and one device has tier 0."""
    dtype = DTYPES[row.dtype].database_name
    return Point(row.message_bytes, row.num_devices, dtype, row.topology_tier or 0, row.time_us or 0)


def row_of(point: Point, collective: Collective) -> Measurement:
    dtype = match_dtype(point.dtype)
    case = Case(
        collective=collective.name, dtype=dtype.name if dtype else point.dtype,
        reduce_op="sum" if collective.reduces else "", root=0 if collective.rooted else None,
        num_devices=point.num_devices, topology_tier=None if point.tier == ANY_TIER else point.tier,
        message_bytes=point.message_bytes,
        size_bytes=collective.whole_bytes(point.message_bytes, point.num_devices),
    )  # fmt: skip
    return measured(case, point.duration_us)


def read_points(path: Path, name: str, problems: list[str] | None = None) -> Table:
    """Raises an error for a bad row. With `problems`, it adds the error to that list and goes on."""
    sheet = read_table(path, _COLUMNS, HEADER[:3])
    others = [place for place in range(len(sheet.titles)) if place not in sheet.places.values()]
    added = [place for place in others if sheet.titles[place] or any(line.cells[place] for line in sheet.lines)]
    foreign = sheet.has_remarks or sum(column in sheet.places for column in DURATION_COLUMNS) > 1
    table = Table(path, name, foreign=foreign, user_columns=tuple(unescape(sheet.titles[at]) for at in added))
    points = table.points if "topology_tier" in sheet.places else table.tierless
    for line in sheet.lines:
        try:
            points.append(_point(line, added))
        except UserError as error:
            if problems is None:
                raise
            problems.append(str(error))
    return table


def _point(line: Line, added: list[int]) -> Point:
    line.check_width()
    size, devices = _at_least(1, line, "message_bytes"), _at_least(1, line, "num_devices")
    tier = _at_least(0, line, "topology_tier") if "topology_tier" in line.sheet.places else ANY_TIER
    duration = next((value for name in DURATION_COLUMNS if (value := line.decimal(name)) is not None), None)
    if duration is None or duration <= 0:
        raise line.error("Duration(us) must be a number above 0")
    dtype = match_dtype(line.text("dtype"))
    return Point(
        size, devices, dtype.database_name if dtype else line.text("dtype"), tier, duration,
        bandwidth_gbps=line.decimal("bandwidth_gbps"), line=line.number,
        user_cells=tuple(unescape(line.cells[place]) for place in added),
    )  # fmt: skip


def _at_least(least: int, line: Line, column: str) -> int:
    if (value := line.integer(column)) is None or value < least:
        raise line.error(f"must be {least} or more", column)
    return value


def format_table(table: Table) -> str:
    """Sorts bf16 first, because the simulator takes the first row of a size whatever its dtype."""
    ordered = sorted(
        table.points or table.tierless,
        key=lambda p: (_DTYPE_ORDER.get(p.dtype, len(_DTYPE_ORDER)), p.dtype, p.curve, p.message_bytes),
    )
    rows: list[list[object]] = [[*HEADER, *table.user_columns]]
    for p in ordered:
        ours = p.message_bytes, p.num_devices, p.dtype, p.tier, p.duration_us, p.bandwidth_gbps or p.true_bandwidth
        rows.append([*ours, *p.user_cells, *[""] * (len(table.user_columns) - len(p.user_cells))])
    if table.tierless:
        for row in rows:
            del row[HEADER.index("topology_tier")]
    return format_csv(rows)


def table_stem(name: str) -> str:
    """Returns the name of an operation's table, which for a collective is that of its kernel."""
    return COLLECTIVES[name].kernel if name in COLLECTIVES else name


def table_path(folder: Path, name: str) -> Path:
    return folder / f"{table_stem(name)}.csv"
