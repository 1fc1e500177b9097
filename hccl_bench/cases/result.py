"""A result is a case with what became of it. Its fields are the columns of results.csv."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, TypeVar

from hccl_bench.cases.case import Case, Curve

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
    expansion: str = ""
    metrics: str = ""
    sender_shares: tuple[float, ...] = ()
    numa_nodes: tuple[int, ...] = ()

    @property
    def metric_values(self) -> dict[str, str]:
        return {name: value for name, _, value in (each.partition("=") for each in self.metrics.split())}

    def as_data(self) -> dict[str, Any]:
        return dict(zip(COLUMNS, column_values(self), strict=True))


@dataclass(frozen=True, kw_only=True, slots=True)
class Measurement(Result):
    """A result that has a time. Its data may still have been wrong."""

    time_us: float = 0.0
    algbw_gb_s: float = 0.0

    @property
    def uncertainty(self) -> float:
        """Returns half the interval as a fraction of the time, or 0 where there is no interval."""
        if self.ci_low_us is None or self.ci_high_us is None:
            return 0.0
        return (self.ci_high_us - self.ci_low_us) / 2 / self.time_us


# Users' programs rely on this order. Any other field follows these by itself, and an axis explains itself.
MEANINGS = {
    "collective": "The name of the operation.",
    "dtype": "The type of the elements.",
    "reduce_op": "The reduce operator, for a collective that reduces.",
    "root": "The root's position in its group, for a collective that has one.",
    "num_devices": "The number of ranks in the group.",
    "topology_tier": "The outermost tier of the grid that the group spans.",
    "ranks": "The ranks of the group, separated by spaces.",
    "size_bytes": "The whole buffer, as it was really used.",
    "message_bytes": "The size by which the database knows this case.",
    "time_us": "The median time of one call.",
    "ci_low_us": "The lower end of the time's 95% interval.",
    "ci_high_us": "The upper end of that interval.",
    "algbw_gb_s": "size_bytes divided by the time, in 10^9 bytes per second.",
    "busbw_gb_s": "The bus bandwidth, as nccl-tests defines it. It is empty where the time includes a matmul.",
    "status": (
        "ok, wrong, skipped or failed. A case that was never reached has failed. In a dry run, a case is planned."
    ),
    "checked": "Whether the data was checked.",
    "noisy": "Whether the interval is wider than --precision.",
    "reason": "Why the status is not ok. On an ok row, it is a remark about the time.",
    "backend": "hccl, nccl or gloo.",
    "device": "The device's name in the database.",
    "timing": (
        "The timing mode that was really used. It is blocking where each call makes the host wait. "
        "A diagnosis can also have arrival, and a soak isolated_device."
    ),
    "algorithm": (
        "native is the backend's own call. bytes is that call on a view of bytes. composed is built from "
        "other calls. Any other value names a tree."
    ),
    "env": "The settings of this case, from --env.",
    "groups": (
        "one, or all if every group ran at the same time. In a diagnosis, alone marks a link that was "
        "measured again by itself. In an import, it marks the logs of different hosts."
    ),
    "skew": "How unevenly the data was split.",
    "cache": "warm or cold.",
    "rounds": "The number of rounds.",
    "calls": "The number of calls in each round.",
    "p50_us": "The median of single calls, for isolated and kernel timing.",
    "p90_us": "Their 90th percentile.",
    "p99_us": "Their 99th percentile.",
    "imbalance": "The load of the busiest rank divided by the mean load.",
    "lone_time_us": "With --groups all, the time of the first group while the others are idle.",
    "slowdown": "time_us divided by lone_time_us.",
    "refined": "Whether --refine added this size.",
    "rank_times_us": "The median time of each rank, in the order of ranks.",
    "launch_us": "On an accelerator, the time that the host needs to issue one call.",
    "shape": ("MxKxN for a matmul operation. For experts, it is tokens x hidden size x experts x experts per token."),
    "overlap": "The shape of the matmul that ran beside each call.",
    "compute_us": "The time of the matmul alone.",
    "comm_us": "The time of the collective alone.",
    "hidden": "The share of the shorter of those two that costs no time.",
    "compute_slowdown": "With --overlap, the matmul's time beside the collective, divided by its time alone.",
    "comm_slowdown": "The same for the collective.",
    "dispatch_us": "The time of sending the tokens to their experts.",
    "combine_us": "The time of bringing them back.",
    "busiest_rank": "The rank that receives the most tokens, if the ranks differ.",
    "tier_name": "The name of topology_tier, where it has one.",
    "expansion": "The HCCL_OP_EXPANSION_MODE that applied, set or by default. HCCL may leave it for some calls.",
    "metrics": "An operation's own figures that have no column, as NAME=VALUE, separated by spaces.",
    "sender_shares": "For a transfer with more senders than receivers, each sender's share of their summed speed.",
    "numa_nodes": "For a copy to or from the host, the NUMA node on which each rank made its host buffer.",
}
COLUMNS = tuple(dict.fromkeys([*MEANINGS, *(each.name for each in fields(Result))]))
_KNOWN_COLUMNS = frozenset(COLUMNS)
column_values = attrgetter(*COLUMNS)

AnyCase = TypeVar("AnyCase", bound=Case)


def unmeasured(case: Case, status: str = "planned", reason: str = "") -> Result:
    return Result(**case.case_fields(), status=status, reason=reason)


def as_columns(figures: Mapping[str, Any]) -> dict[str, Any]:
    """Moves the figures that have no column of their own into the column `metrics`."""
    own = [f"{name}={value:.6g}" for name, value in figures.items() if name not in _KNOWN_COLUMNS and value is not None]
    columns = {name: value for name, value in figures.items() if name in _KNOWN_COLUMNS}
    return columns | {"metrics": " ".join(own)} if own else columns


def result_from(data: Mapping[str, Any]) -> Result:
    """Makes a result from stored columns. Those that are absent get their defaults."""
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
    """Groups cases into curves, and sorts each by rising size."""
    curves: dict[Curve, list[AnyCase]] = {}
    for case in cases:
        curves.setdefault(case.curve, []).append(case)
    return [sorted(curve, key=attrgetter("size_bytes")) for curve in curves.values()]
