"""A case is one point to measure; a result is its row."""

from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

from hccl_bench.base.units import format_ranks, format_size
from hccl_bench.operations.collectives import COLLECTIVES

STATUSES = ("ok", "wrong", "skipped", "failed", "planned")
# The backend's own call, perhaps on a byte view, or a stand-in for it. Other labels are trees.
NOT_TREES = ("native", "bytes", "composed")


@dataclass(kw_only=True, slots=True)
class Row:
    """The one row type. Its fields are the columns of results.csv, in order.

    A planned row is a case; measuring fills in the rest.
    """

    collective: str
    dtype: str
    reduce_op: str = ""
    root: int | None = None
    num_devices: int
    topology_tier: int | None = None
    ranks: tuple[int, ...] = ()
    size_bytes: int
    message_bytes: int
    time_us: float | None = None
    ci_low_us: float | None = None
    ci_high_us: float | None = None
    algbw_gb_s: float | None = None
    busbw_gb_s: float | None = None
    status: str = "planned"
    checked: bool = False
    noisy: bool = False
    reason: str = ""
    backend: str = ""
    device: str = ""
    timing: str = "pipelined"
    algorithm: str = "native"
    env: str = ""
    groups: str = "one"
    skew: str = "even"
    cache: str = "warm"
    rounds: int | None = None
    calls: int | None = None
    p50_us: float | None = None
    p90_us: float | None = None
    p99_us: float | None = None
    imbalance: float | None = None
    lone_time_us: float | None = None
    slowdown: float | None = None
    refined: bool = False
    rank_times_us: tuple[float, ...] = ()
    launch_us: float | None = None

    @property
    def curve(self) -> tuple[Any, ...]:
        """Equal for rows that differ only in size. Concurrent groups are a curve each."""
        return (*_curve_axes(self), () if self.groups == "one" else self.ranks)

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for rows of the same case."""
        return (*self.curve, self.size_bytes)

    @property
    def uncertainty(self) -> float:
        """Half the interval as a fraction of the time; 0 where there is none."""
        if self.ci_low_us is None or self.ci_high_us is None or not self.time_us:
            return 0.0
        return (self.ci_high_us - self.ci_low_us) / 2 / self.time_us

    def as_case(self) -> "Row":
        """This row before it was measured."""
        planned = (*CURVE_AXES, "ranks", "size_bytes", "message_bytes", "backend", "device", "imbalance", "refined")
        return Row(**{name: getattr(self, name) for name in planned})

    def set_time(self, time_us: float) -> None:
        self.time_us = significant(time_us, 9)
        algbw = self.size_bytes / self.time_us / 1e3
        self.algbw_gb_s = significant(algbw)
        self.busbw_gb_s = significant(algbw * COLLECTIVES[self.collective].bus_factor(self.num_devices)) or None

    def curve_title(self) -> str:
        """'allreduce bf16 sum, 4 devices, tier 0', with any further axis that is not the default."""
        parts = [
            " ".join(filter(None, (self.collective, self.dtype, self.reduce_op))),
            f"{self.num_devices} device{'s' * (self.num_devices > 1)}",
            "" if self.topology_tier is None else f"tier {self.topology_tier}",
            f"root {self.root}" if self.root else "",
            "" if self.algorithm == "native" else self.algorithm,
            self.env,
            f"group {format_ranks(self.ranks, most=4)}" if self.groups != "one" else "",
            "" if self.skew == "even" else f"skew {self.skew}",
            "" if self.cache == "warm" else "cold cache",
        ]
        return ", ".join(filter(None, parts))

    def title(self) -> str:
        return f"{self.curve_title()}, {format_size(self.size_bytes)}"

    def as_data(self) -> dict[str, Any]:
        return dict(zip(COLUMNS, column_values(self), strict=True))

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Row":
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in data.items() if k in COLUMNS}
        return cls(**values)


COLUMNS = tuple(column.name for column in fields(Row))
column_values = attrgetter(*COLUMNS)
CURVE_AXES = (
    *("collective", "dtype", "reduce_op", "root", "num_devices", "topology_tier"),
    *("algorithm", "env", "groups", "skew", "cache", "timing"),
)
_curve_axes = attrgetter(*CURVE_AXES)


def significant(value: float, digits: int = 6) -> float:
    return float(f"{value:.{digits}g}")


def by_curve(rows: "list[Row]") -> list[list[Row]]:
    """Rows grouped into curves, each by rising size."""
    curves: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        curves.setdefault(row.curve, []).append(row)
    return [sorted(curve, key=attrgetter("size_bytes")) for curve in curves.values()]
