"""The rules by which msmodeling gets a time from one curve of a table."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, linear_regression

from hccl_bench.base.units import format_number, format_size
from hccl_bench.hardware.topology import tier_of
from hccl_bench.store.database.folder import Database
from hccl_bench.store.database.table import Point, Table

_DTYPE_TOLERANCE = 0.10

Pair = tuple[int, float]  # message bytes, microseconds


@dataclass(frozen=True)
class Answer:
    time_us: float | None
    how: str  # exact, line, clamped, between or miss
    below: Pair | None = None
    above: Pair | None = None


class LookupTable:
    """The rows of one device count and tier, of every dtype, in file order."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.first: dict[int, float] = {}
        for size, time in pairs:
            self.first.setdefault(size, time)
        self.sizes = sorted(self.first)
        sizes, times = zip(*pairs, strict=True)
        self.slope, self.intercept = linear_regression(sizes, times) if len(self.sizes) > 1 else (0.0, fmean(times))

    def look_up(self, size: float, between: bool = False) -> Answer:
        """Looks a size up. `between` is the rule of the calibrated model, and of a `bracket_linear` mapping."""
        index = bisect_left(self.sizes, size)
        if index < len(self.sizes) and self.sizes[index] == size:
            return Answer(self.first[self.sizes[index]], "exact")
        if index in (0, len(self.sizes)):
            return Answer(None, "miss")
        below, above = ((at, self.first[at]) for at in self.sizes[index - 1 : index + 1])
        if between:
            return Answer(
                below[1] + (size - below[0]) / (above[0] - below[0]) * (above[1] - below[1]), "between", below, above
            )
        line = self.intercept + self.slope * size
        time = min(max(line, min(below[1], above[1])), max(below[1], above[1]))
        return Answer(time, "line" if time == line else "clamped", below, above)

    def time_inside(self, size: float, between: bool = False) -> float:
        """Looks up a size that is known to lie within the table."""
        time_us = self.look_up(size, between).time_us
        assert time_us is not None
        return time_us


def leave_one_out(pairs: Sequence[Pair]) -> list[float]:
    """Returns, for each inner size, the relative error of looking it up in the table without it."""
    whole = LookupTable(pairs)
    total = [len(pairs), *(sum(terms) for terms in zip(*((x, y, x * x, x * y) for x, y in pairs), strict=True))]
    at_size: dict[int, list[float]] = {}
    for size, time in pairs:
        at_size.setdefault(size, []).append(time)
    errors = []
    for before, size, after in zip(whole.sizes, whole.sizes[1:], whole.sizes[2:], strict=False):
        times = at_size[size]
        own = (len(times), len(times) * size, sum(times), len(times) * size * size, size * sum(times))
        n, x, y, xx, xy = (everything - part for everything, part in zip(total, own, strict=True))
        slope = (n * xy - x * y) / (n * xx - x * x)
        low, high = sorted((whole.first[before], whole.first[after]))
        errors.append(abs(min(max((y - slope * x) / n + slope * size, low), high) / times[0] - 1))
    return errors


def consult(
    database: Database, collective: str, devices: int, tier: int | None, ranks: Sequence[int] = ()
) -> tuple[int | None, LookupTable | None]:
    """Returns a tier and its curve. By default it is that of `ranks`, the only one, or that of consecutive ranks."""
    table = database.tables.get(collective)
    if table and table.tierless:
        return tier, _curve([point for point in table.tierless if point.num_devices == devices])
    curves = table.curves() if table else {}
    tiers = [at for n, at in curves if n == devices]
    topology = database.topology
    if tier is None and len(tiers) == 1 and (not ranks or not topology or topology.by_host):
        tier = tiers[0]
    elif tier is None and topology and devices > 1:
        tier = tier_of(topology.grid, ranks or (0, devices - 1)) or 0
    return tier, None if tier is None else _curve(curves.get((devices, tier), []))


def _curve(points: list[Point]) -> LookupTable | None:
    return LookupTable([(point.message_bytes, point.duration_us) for point in points]) if points else None


def explain(curve: LookupTable, answer: Answer) -> str:
    if answer.below and answer.above:
        ends = " and ".join(
            f"{format_size(size)} ({format_number(time)} us)" for size, time in (answer.below, answer.above)
        )
        return {
            "line": f"interpolated on one line through all rows, between {ends}",
            "clamped": f"interpolated, and clamped to the nearer of {ends}",
            "between": f"interpolated on the line between {ends}",
        }[answer.how]
    if answer.how == "exact":
        return "an exact hit: the first row of that size"
    return f"a miss: outside the rows' range, {format_size(curve.sizes[0])} to {format_size(curve.sizes[-1])}"


def dtype_disagreement(table: Table) -> str:
    """Reports dtypes whose times differ, because the profiling model takes a row without looking at its dtype."""
    times: dict[tuple[int, int, int], dict[str, float]] = {}
    for point in table.points:
        times.setdefault((point.message_bytes, *point.curve), {}).setdefault(point.dtype, point.duration_us)
    excess = {place: max(each.values()) / min(each.values()) - 1 for place, each in times.items()}
    if not (apart := [place for place in excess if excess[place] > _DTYPE_TOLERANCE]):
        return ""
    size, devices, _ = worst = max(apart, key=excess.__getitem__)
    fastest, slowest = (pick(times[worst], key=times[worst].__getitem__) for pick in (min, max))
    return (
        f"{table.path.name}: dtypes differ by over {_DTYPE_TOLERANCE:.0%} at {len(apart)} of {len(times)} sizes "
        f"(worst: {slowest} {excess[worst]:.0%} above {fastest} at {format_size(size)}, {devices} devices), "
        "and msmodeling's profiling model mixes them; 'db add --dtype' files one alone"
    )
