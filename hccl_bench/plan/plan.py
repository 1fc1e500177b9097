"""The plan: every case of a run, with all that is needed to measure it. Plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from pydantic import TypeAdapter

from hccl_bench.cases.case import CURVE_FIELDS, OVER_ROCE, Case, Curve
from hccl_bench.cases.result import Result, result_from
from hccl_bench.hardware.devices import is_roce_name
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.servers import crosses_roce
from hccl_bench.hardware.support import group_in_doubt, in_doubt, travels_as_bytes
from hccl_bench.hardware.topology import Tier, Topology, shape_of
from hccl_bench.operations.layout import Matrix
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.operations.trees.tree import DEFAULT_CCL_BYTES
from hccl_bench.operations.trees.tree_file import tree_as_json
from hccl_bench.operations.workload import Workload
from hccl_bench.plan.options import Options

_SIZE_FIELDS = ("size_bytes", "message_bytes", "status", "reason", "imbalance", "shape", "expansion")
_PLAIN_FIELDS = (
    "backend", "family", "device", "version", "cache_bytes", "trees", "matrices", "notes", "versions",
    "graphs_by_default",
)  # fmt: skip
STORED_KEYS = (*_PLAIN_FIELDS, "options", "topology", "seats", "case_fields", "curves")


@dataclass
class Plan:
    options: Options
    backend: str
    family: str
    device: str
    version: str
    topology: Topology
    cache_bytes: int = 0
    locations: list[RankLocation] = field(default_factory=list)  # the ranks to start
    rows: list[Result] = field(default_factory=list)
    trees: dict[str, str] = field(default_factory=dict)  # users' YAML, by the name in the rows
    matrices: dict[str, Matrix] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)  # of the packages that it was made for
    graphs_by_default: bool = False  # nobody asked for its graphs, so a case that cannot have one gets the fallback

    @cached_property
    def location_of(self) -> dict[int, RankLocation]:
        return {location.rank: location for location in self.locations}

    @property
    def cases(self) -> list[Case]:
        """Returns the cases that are to be measured, which are all but the skipped ones."""
        return [row.case for row in self.rows if row.status == "planned"]

    def workload(self, case: Case) -> Workload:
        return Workload(
            case,
            as_bytes=travels_as_bytes(self.family, case.dtype, self.versions, case.is_direct),
            matrix=self.matrices.get(case.skew),
            seed=self.options.seed,
            tree=tree_as_json(case.algorithm, text) if (text := self.trees.get(case.algorithm)) else None,
            ccl_bytes=self.options.ccl_buffer or DEFAULT_CCL_BYTES,
            evict_bytes=2 * self.cache_bytes if case.cache == "cold" else 0,
        )

    def tier_name(self, tier: int | None, group: Sequence[RankLocation], settings: Mapping[str, str]) -> str:
        """Returns the grid's name for the tier, or RoCE for a group that leaves the grid's super-pod."""
        hccs_grid = self.family == "A3" and not is_roce_name(self.device)
        return OVER_ROCE if hccs_grid and crosses_roce(group, settings) else self.topology.tier_name(tier)

    def in_grid_order(self, ranks: tuple[int, ...]) -> list[int]:
        return sorted(ranks, key=lambda rank: self.location_of[rank].place)

    def level_sizes(self, ranks: tuple[int, ...]) -> tuple[int, ...]:
        """Returns how many ranks the group has on each level, innermost first."""
        return shape_of(self.topology.grid, sorted(self.location_of[rank].place for rank in ranks))[::-1]

    def in_doubt(self, row: Case) -> bool:
        if OPERATIONS[row.collective].in_doubt(row, self.family):
            return True
        group = [self.location_of[rank] for rank in row.ranks]
        if group_in_doubt(self.family, self.versions, row.collective, group):
            return True
        return in_doubt(self.family, row.collective, row.dtype, row.reduce_op)

    def as_data(self) -> dict[str, Any]:
        curves: dict[Curve, dict[str, Any]] = {}
        for row in self.rows:
            if row.curve not in curves:
                curves[row.curve] = {axis: getattr(row, axis) for axis in CURVE_FIELDS} | {"cases": []}
            curves[row.curve]["cases"].append([getattr(row, name) for name in _SIZE_FIELDS])
        return {name: getattr(self, name) for name in _PLAIN_FIELDS} | {
            "options": self.options.as_data(),
            "topology": asdict(self.topology),
            "seats": [vars(location) for location in self.locations],
            "case_fields": _SIZE_FIELDS,
            "curves": list(curves.values()),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Plan":
        data = dict(data)
        names = data.pop("case_fields")
        rows = []
        for curve in data.pop("curves"):
            shared = curve | {"backend": data["backend"], "device": data["device"]}
            rows += [result_from(shared | dict(zip(names, case, strict=True))) for case in curve["cases"]]
        data["topology"] = topology_from_data(data["topology"])
        data["options"] = Options.model_validate(data["options"])
        data["locations"] = locations_from_data(data.pop("seats"))
        return cls(**data, rows=with_tier_names(rows, data["topology"]))


def with_tier_names(rows: list[Result], topology: Topology | None) -> list[Result]:
    """Gives each row its tier's name, which the first release did not store."""
    if topology is None:
        return rows
    names = (row.tier_name or topology.tier_name(row.topology_tier) for row in rows)
    return [
        row if row.tier_name == name else replace(row, tier_name=name) for row, name in zip(rows, names, strict=True)
    ]


@cache
def _checker(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def locations_from_data(seats: Any) -> list[RankLocation]:
    return list(_checker(list[RankLocation]).validate_python(seats))


def topology_from_data(data: dict[str, Any]) -> Topology:
    _checker(Topology).validate_python(data)  # its result is not used, since it would turn a config's 25 into 25.0
    tiers = {int(key): Tier(**tier) for key, tier in data["tiers"].items()}
    return replace(Topology(**data), grid=tuple(map(int, data["grid"])), tiers=tiers)
