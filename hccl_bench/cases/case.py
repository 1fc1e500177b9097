"""A case is one point to measure, and a curve is the cases that differ only in size. A new axis is a field here."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from hccl_bench.base.parsers import Parser, choice, matmul_shape, whole
from hccl_bench.base.units import format_ranks, format_size, plural

# The backend's own call, perhaps on a byte view, or a stand-in for it. Other algorithms are trees.
NOT_TREES = ("native", "bytes", "composed")
# The values of a communicator's hccl_op_expansion_mode on the 950.
COMMUNICATOR_MODES = {"default": 0, "aicpu_ts": 2, "aiv": 3, "aiv_only": 4, "ccu_ms": 5, "ccu_sched": 6, "aicpu": 7}
OVER_ROCE = "RoCE"  # the tier's name for a group that leaves the super-pod which the grid describes


@dataclass(frozen=True, kw_only=True)
class Axis:
    """An axis's flag, scenario key, column and label follow from this record. Older runs have its default."""

    default: str
    option: str = ""  # its flag and scenario key, where they differ from its column
    metavar: str
    help: str
    parse: Parser = str  # one of the listed values
    label: Callable[[Any], str]  # from a case whose value is not the default, to its part of a title
    in_database: tuple[str, ...] = ()  # values, besides the default, whose rows may enter the database
    every_operation: bool = True  # if not, only the operations that list this axis vary along it


def axis(**record: Any) -> Any:
    """Declares a field of `Curve` as an axis."""
    declared = Axis(**record)
    return field(default=declared.default, metadata={"axis": declared})


def tier_title(tier: int, name: str) -> str:
    return f"tier {tier} ({name})" if name else f"tier {tier}"


@dataclass(frozen=True, kw_only=True, slots=True)
class Curve:
    collective: str  # the name of any operation
    dtype: str
    reduce_op: str = ""
    root: int | None = None
    num_devices: int
    topology_tier: int | None = None
    ranks: tuple[int, ...] = ()
    timing: str = "pipelined"
    shape: str = ""  # the first number sets the size, so a curve has a letter in its place
    algorithm: str = axis(
        default="native",
        metavar="NAME|FILE,...",
        help="The algorithms: native (the default), built-in trees, or tree files.",
        label=attrgetter("algorithm"),
        in_database=("bytes",),
    )
    env: str = axis(
        default="",
        metavar="NAME=a,b",
        help="Try these values of a setting. You can give several. Quote commas like NAME='\"a,b\",c'.",
        label=attrgetter("env"),
    )
    groups: str = axis(
        default="one",
        metavar="one|all",
        help="Whether one group runs alone (the default), or all groups run at the same time.",
        parse=choice("groups value", ("one", "all")),
        label=lambda case: f"group {format_ranks(case.ranks, most=4)}",
    )
    stride: str = axis(
        default="1",
        metavar="N,...",
        help="How far apart a group's ranks are, as in a training job's dp and pp groups. The default is 1.",
        parse=lambda value: str(whole(1, 1 << 20)(value)),
        label=lambda case: f"stride {case.stride}",
    )
    skew: str = axis(
        default="even",
        metavar="SPEC,...",
        help="How the data is split among ranks: even (the default), zipf:S, hot:FRACTION, or a CSV matrix.",
        label=lambda case: f"skew {case.skew}",
        every_operation=False,
    )
    cache: str = axis(
        default="warm",
        metavar="warm|cold",
        help="Whether calls reuse their buffers (warm, the default), or take new ones each time (cold).",
        parse=choice("cache state", ("warm", "cold")),
        label=lambda case: "cold cache",
    )
    overlap: str = axis(
        default="",
        metavar="MxKxN,...",
        help="Run a bf16 matmul of this shape beside each call. The value none means no matmul.",
        parse=lambda value: "" if value.lower() in ("", "none") else matmul_shape(value),
        label=lambda case: f"overlap {case.overlap}",
        every_operation=False,
    )
    memory: str = axis(
        default="plain",
        metavar="MODE,...",
        help="HCCL's memory mode: plain (the default), zero_copy (hccl_test's -z 1), or symmetric (its -m 1).",
        parse=choice("memory mode", ("plain", "zero_copy", "symmetric")),
        label=lambda case: "zero copy" if case.memory == "zero_copy" else "symmetric memory",
    )
    accelerator: str = axis(
        default="default",
        metavar="MODE,...",
        help=f"On the 950, the communicator's mode, as hccl_test's -a: {', '.join(COMMUNICATOR_MODES)}.",
        parse=choice("accelerator", COMMUNICATOR_MODES),
        label=lambda case: f"accelerator {case.accelerator}",
    )
    call_path: str = axis(
        default="torch",
        option="calls",
        metavar="torch|direct",
        help="Whether calls go through torch (the default), or directly to libhccl, as those of hccl_test do.",
        parse=choice("way to call", ("torch", "direct")),
        label=lambda case: "direct calls",
        in_database=("direct",),
    )
    comm_mode: str = axis(
        default="ai_cpu",
        metavar="ai_cpu|aiv",
        help="The mode of a fused matmul: ai_cpu (the default, meant for training), or aiv, which servers use.",
        parse=choice("fused matmul mode", ("ai_cpu", "aiv")),
        label=lambda case: f"comm_mode {case.comm_mode}",
        every_operation=False,
    )
    comm_alg: str = axis(
        default="default",
        metavar="NAME,...",
        help=(
            "The algorithm of torch-npu's expert dispatch: default, hierarchy, "
            "fullmesh on an A2, or fullmesh_v1 and fullmesh_v2 on an A3."
        ),
        parse=choice("dispatch algorithm", ("default", "fullmesh", "fullmesh_v1", "fullmesh_v2", "hierarchy")),
        label=lambda case: f"comm_alg {case.comm_alg}",
        every_operation=False,
    )
    quantize: str = axis(
        default="none",
        metavar="none|int8",
        help="Whether tokens go to their experts as they are (none, the default), or as int8 with a scale for each.",
        parse=choice("quantisation", ("none", "int8")),
        label=lambda case: f"quantize {case.quantize}",
        every_operation=False,
    )
    senders: str = axis(
        default="half",
        metavar="N,...",
        help="For transfer: how many of the group's first ranks send to the others. The default is half of them.",
        parse=lambda value: "half" if value.lower() == "half" else str(whole(1, 1 << 20)(value)),
        label=lambda case: f"senders {case.senders}",
        every_operation=False,
    )
    blocks: str = axis(
        default="1",
        metavar="N,...",
        help="For transfer: the number of pieces in which each sender sends its data. The default is 1.",
        parse=lambda value: str(whole(1, 1 << 20)(value)),
        label=lambda case: f"blocks {case.blocks}",
        every_operation=False,
    )
    host_memory: str = axis(
        default="pinned",
        metavar="pinned|pageable",
        help="For host_to_device and device_to_host: whether the host's buffer is pinned (the default), or pageable.",
        parse=choice("kind of host memory", ("pinned", "pageable")),
        label=lambda case: "pageable memory",
        every_operation=False,
    )
    tier_name: str = field(default="", compare=False)

    @property
    def is_direct(self) -> bool:
        return self.call_path == "direct"

    def labels(self) -> dict[str, str]:
        """Returns the parts of the title, by field. An axis at its default has none."""
        labels = {
            "collective": self.collective,
            "dtype": f"{self.dtype} {self.reduce_op}".strip(),
            "num_devices": plural(self.num_devices, "device").replace(",", ""),
            "topology_tier": "" if self.topology_tier is None else tier_title(self.topology_tier, self.tier_name),
            "root": f"root {self.root}" if self.root else "",
            "shape": self.shape,
        }
        labels |= {name: each.label(self) for name, each in AXES.items() if getattr(self, name) != each.default}
        return {name: label for name, label in labels.items() if label}

    def title(self) -> str:
        """Returns a title like 'allreduce bf16 sum, 4 devices', with any axis that is not at its default."""
        collective, *others = self.labels().values()
        return f"{collective} {', '.join(others)}"


AXES: dict[str, Axis] = {each.name: each.metadata["axis"] for each in fields(Curve) if "axis" in each.metadata}
AXIS_OPTIONS = {name: each.option or name for name, each in AXES.items()}
CURVE_FIELDS = tuple(each.name for each in fields(Curve))
_curve_values = attrgetter(*(name for name in CURVE_FIELDS if name != "ranks"))


class CaseKey(NamedTuple):
    """This key is equal for a case and its result, in any run."""

    curve: Curve
    size_bytes: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Case(Curve):
    size_bytes: int
    message_bytes: int
    backend: str = ""
    device: str = ""
    imbalance: float | None = None
    refined: bool = False

    @property
    def curve(self) -> Curve:
        """Groups that run at the same time are a curve each. A lone group's ranks do not matter."""
        return _curve(_curve_values(self), () if self.groups == "one" else self.ranks)

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.curve, self.size_bytes)

    @property
    def case(self) -> "Case":
        """Returns the case alone, without the fields that a result adds."""
        return Case(**self.case_fields())

    def case_fields(self) -> dict[str, Any]:
        return dict(zip(CASE_FIELDS, _case_values(self), strict=True))

    def title(self) -> str:
        return f"{Curve.title(self)}, {format_size(self.size_bytes)}"


CASE_FIELDS = tuple(each.name for each in fields(Case))
_case_values = attrgetter(*CASE_FIELDS)


@lru_cache(maxsize=1 << 14)
def _curve(values: tuple[Any, ...], ranks: tuple[int, ...]) -> Curve:
    named: dict[str, Any] = dict(zip((name for name in CURVE_FIELDS if name != "ranks"), values, strict=True))
    _, times, rest = named["shape"].partition("x")
    named["shape"] = f"M{times}{rest}" if named["shape"] else ""
    return Curve(**named, ranks=ranks)
