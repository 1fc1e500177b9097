"""--refine: which sizes to add so that the simulator's interpolation stays within a tolerance."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import fmean

from hccl_bench.base.units import plural
from hccl_bench.cases.case import Case, Curve
from hccl_bench.cases.result import Measurement, Result, timed_and_right
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.store.database.lookup import LookupTable

_AT_ONCE = 12  # sizes per curve and pass
_PROBED_AT = (0.05, 0.25, 0.5, 0.75, 0.95)  # places in a gap, on a log scale
_FINEST_ALIGNMENT = 32


@dataclass(frozen=True)
class Outcome:
    title: str
    kept: int
    needless: list[Measurement]
    mean_error: float
    worst_error: float
    budget_spent: bool
    noisy_gaps: int  # too noisy to probe to the tolerance; their error counts as at least their noise
    gaps: int


def _pairs(rows: list[Measurement]) -> list[tuple[int, float]]:
    return [(row.message_bytes, row.time_us) for row in rows]


def _errors(table: LookupTable, truth: LookupTable, low: int, high: int) -> list[float]:
    """Returns how far the table's answers in one gap are from the line between its measured ends."""
    sizes = (low * (high / low) ** place for place in _PROBED_AT)
    return [abs(table.time_inside(x) / truth.time_inside(x, between=True) - 1) for x in sizes]


def _middle(low: Result, high: Result) -> int | None:
    """Returns an aligned size near the geometric middle. Odd sizes are slower on HCCL, and models send none."""
    middle = math.sqrt(low.message_bytes * high.message_bytes)
    collective = COLLECTIVES[low.collective]
    granule = collective.message_bytes(collective.granule(DTYPES[low.dtype].itemsize, low.num_devices), low.num_devices)
    unit = math.lcm(granule, max(1 << max(int(middle).bit_length() - 7, 0), _FINEST_ALIGNMENT))
    size = round(middle / unit) * unit
    return size if low.message_bytes < size < high.message_bytes else None


@dataclass
class Refiner:
    tolerance: float  # a fraction
    budget: int  # added sizes per curve
    curves: dict[Curve, dict[int, Result]] = field(default_factory=dict)

    def learn(self, rows: list[Result]) -> list[dict[int, Result]]:
        touched = {}
        for row in rows:
            if row.collective in COLLECTIVES and row.groups == "one" and row.skew == "even" and row.num_devices > 1:
                touched[row.curve] = self.curves.setdefault(row.curve, {})
                touched[row.curve][row.message_bytes] = row
        return list(touched.values())

    def __call__(self, rows: list[Result]) -> list[Case]:
        """Takes new results, and returns the cases to measure next."""
        return [case for curve in self.learn(rows) for case in self._further(curve)]

    def _further(self, curve: dict[int, Result]) -> list[Case]:
        measured = _measured(curve)
        room = self.budget - sum(row.refined for row in curve.values())
        if len(measured) < 2 or room <= 0 or any(row.status == "planned" for row in curve.values()):
            return []
        table = LookupTable(_pairs(measured))
        wanted = []
        for low, high in pairwise(measured):
            size, width = _middle(low, high), math.log(high.message_bytes / low.message_bytes)
            if size is None or size in curve or width <= math.log1p(self.tolerance):
                continue
            limit = max(self.tolerance, low.uncertainty, high.uncertainty)
            error = max(_errors(table, table, low.message_bytes, high.message_bytes))
            rise = abs(math.log(high.time_us / low.time_us))
            if error > limit:
                wanted.append((error * math.sqrt(width), size))
            elif rise > 2 * limit and not (low.refined or high.refined):
                wanted.append((0.0, size))  # both ends fit, but only a measurement shows what lies between
        return [_case(measured[0], size) for _, size in sorted(wanted, reverse=True)[: min(room, _AT_ONCE)]]

    def outcomes(self) -> list[Outcome]:
        return [self._outcome(curve) for curve in self.curves.values() if len(_measured(curve)) > 1]

    def _outcome(self, curve: dict[int, Result]) -> Outcome:
        """Drops the added sizes that the table does just as well without."""
        kept = _measured(curve)
        truth, needless = LookupTable(_pairs(kept)), []
        for row in [row for row in kept if row.refined]:
            index = kept.index(row)
            low, high = kept[index - 1].message_bytes, kept[index + 1].message_bytes
            table = LookupTable(_pairs(kept[:index] + kept[index + 1 :]))
            at_point = abs(table.time_inside(row.message_bytes) / row.time_us - 1)
            if max(at_point, *_errors(table, truth, low, high)) <= max(self.tolerance / 2, row.uncertainty):
                needless.append(kept.pop(index))
        table = LookupTable(_pairs(kept))
        gaps, noisy_gaps = [], 0
        for below, above in pairwise(kept):
            errors = _errors(table, truth, below.message_bytes, above.message_bytes)
            if (noise := max(below.uncertainty, above.uncertainty)) > self.tolerance:
                errors = [max(error, noise) for error in errors]
                noisy_gaps += 1
            gaps.append((math.log(above.message_bytes / below.message_bytes), errors))
        return Outcome(
            title=kept[0].curve.title(),
            kept=sum(row.refined for row in kept),
            needless=needless,
            mean_error=sum(width * fmean(errors) for width, errors in gaps) / sum(width for width, _ in gaps),
            worst_error=max(max(errors) for _, errors in gaps),
            budget_spent=sum(row.refined for row in curve.values()) >= self.budget,
            noisy_gaps=noisy_gaps,
            gaps=len(gaps),
        )


def _measured(curve: dict[int, Result]) -> list[Measurement]:
    return timed_and_right(curve[size] for size in sorted(curve))


def _case(like: Result, message_bytes: int) -> Case:
    size = COLLECTIVES[like.collective].whole_bytes(message_bytes, like.num_devices)
    return replace(like.case, size_bytes=size, message_bytes=message_bytes, refined=True)


def describe_refinement(outcome: Outcome) -> str:
    parts = [f"refined {outcome.title}: {plural(outcome.kept, 'size')} added"]
    error = f"{outcome.mean_error:.1%} on average, {outcome.worst_error:.1%} at worst"
    if outcome.noisy_gaps:
        parts.append(
            f"too noisy to probe in {outcome.noisy_gaps} of {plural(outcome.gaps, 'gap')}, so the error left is "
            f"unknown, and may be {error} or more; a larger --time-budget lowers the noise"
        )
    else:
        parts.append(f"the error left is about {error}")
    if outcome.budget_spent:
        parts.append("the limit of --refine-points is reached")
    return "; ".join(parts)
