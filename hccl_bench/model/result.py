"""A result is a case with what became of it. Its fields are the columns of results.csv."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, TypeVar

from hccl_bench.model.case import Case, Curve

STATUSES = ("ok", "wrong", "skipped", "failed", "planned")


@dataclass(frozen=True, kw_only=True, slots=True)
class Result(Case):
    status: str = "planned"
    reason: str = ""
    checked: bool = False
    noisy: bool = False
    time_us: float | None = None
    ci_low_us: float | None = None
    ci_high_us: float | None = None
    algbw_gb_s: float | None = None
    busbw_gb_s: float | None = None
    rounds: int | None = None
    calls: int | None = None
    p50_us: float | None = None
    p90_us: float | None = None
    p99_us: float | None = None
    lone_time_us: float | None = None
    slowdown: float | None = None
    rank_times_us: tuple[float, ...] = ()
    launch_us: float | None = None
    compute_us: float | None = None
    comm_us: float | None = None
    hidden: float | None = None
    compute_slowdown: float | None = None
    comm_slowdown: float | None = None
    dispatch_us: float | None = None
    combine_us: float | None = None
    busiest_rank: int | None = None

    def as_data(self) -> dict[str, Any]:
        return dict(zip(COLUMNS, column_values(self), strict=True))


@dataclass(frozen=True, kw_only=True, slots=True)
class Measurement(Result):
    """A result that has a time. Its data may still have been wrong."""

    time_us: float = 0.0
    algbw_gb_s: float = 0.0

    @property
    def uncertainty(self) -> float:
        """Half the interval as a fraction of the time; 0 where there is none."""
        if self.ci_low_us is None or self.ci_high_us is None:
            return 0.0
        return (self.ci_high_us - self.ci_low_us) / 2 / self.time_us


# Users' programs rely on this order. Any other field follows these by itself.
_ORDERED_COLUMNS = """
    collective dtype reduce_op root num_devices topology_tier ranks size_bytes message_bytes time_us ci_low_us
    ci_high_us algbw_gb_s busbw_gb_s status checked noisy reason backend device timing algorithm env groups skew cache
    rounds calls p50_us p90_us p99_us imbalance lone_time_us slowdown refined rank_times_us launch_us shape
"""
COLUMNS = tuple(dict.fromkeys([*_ORDERED_COLUMNS.split(), *(each.name for each in fields(Result))]))
_KNOWN_COLUMNS = frozenset(COLUMNS)
column_values = attrgetter(*COLUMNS)

AnyCase = TypeVar("AnyCase", bound=Case)


def unmeasured(case: Case, status: str = "planned", reason: str = "") -> Result:
    return Result(**case.case_fields(), status=status, reason=reason)


def result_from(data: Mapping[str, Any]) -> Result:
    """From stored columns. Those that are absent get their defaults."""
    values: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in data.items()
        if name in _KNOWN_COLUMNS
    }
    if values.get("time_us") is None:
        return Result(**values)
    if values.get("algbw_gb_s") is None:
        values["algbw_gb_s"] = bandwidth_gb_s(values["size_bytes"], values["time_us"])
    return Measurement(**values)


def timed(results: Iterable[Result]) -> list[Measurement]:
    return [result for result in results if isinstance(result, Measurement)]


def timed_and_right(results: Iterable[Result]) -> list[Measurement]:
    return [result for result in timed(results) if result.status == "ok"]


def significant(value: float, digits: int = 6) -> float:
    return float(f"{value:.{digits}g}")


def bandwidth_gb_s(size_bytes: float, time_us: float) -> float:
    return significant(size_bytes / time_us / 1e3)


def by_curve(cases: Iterable[AnyCase]) -> list[list[AnyCase]]:
    """Grouped into curves, each by rising size."""
    curves: dict[Curve, list[AnyCase]] = {}
    for case in cases:
        curves.setdefault(case.curve, []).append(case)
    return [sorted(curve, key=attrgetter("size_bytes")) for curve in curves.values()]
