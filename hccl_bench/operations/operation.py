"""What every operation provides: its sizes, limits, buffers, call, check and metrics."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

from hccl_bench.cases.case import AXES, Case
from hccl_bench.cases.result import significant
from hccl_bench.operations.calls import Call
from hccl_bench.operations.layout import Matrix
from hccl_bench.operations.workload import Workload

Release = tuple[int, int]  # of torch-npu with its CANN, as the vendor numbers them: 7.1, 7.2, 7.3, 26.0
A2_MESH = 8  # devices that HCCS joins: a server, or one module of a 16-card server

NEEDS_7_2 = "torch-npu 7.2 and CANN 8.3, or later ones"
NEEDS_7_3 = "torch-npu 7.3 and CANN 8.5, or later ones"
NEEDS_26_0 = "torch-npu 26.0 and CANN 9.0, or later ones"
FLOAT_DTYPES = ("bf16", "fp16", "fp32")
FUSED_DTYPES = ("bf16", "fp16")


@dataclass(frozen=True)
class Site:
    """Where a case would run, as far as the limits of an operation depend on it."""

    family: str
    release: Release
    settings: Mapping[str, str]
    leaves_hccs: bool  # a group is on several meshes of an A2, or on several super-pods of an A3
    splits_mesh: bool  # such a group has only a part of an A2's mesh
    unequal_servers: bool  # a group on A3s has more ranks in one server, or more servers in one super-pod
    on_cpu: bool = False


class Size(NamedTuple):
    size_bytes: int
    message_bytes: int
    shape: str = ""


@dataclass(frozen=True)
class SizeRequest:
    """What a sweep says about sizes. Each operation reads the part that concerns it."""

    sizes: Sequence[int]
    basis: str = "buffer"
    named: bool = True  # by the user, and not by default
    matrix: Matrix | None = None
    shapes: Sequence[str] = ()  # MxKxN
    expert_shapes: Sequence[str] = ()  # tokens x hidden size x experts x experts per token

    def in_whole_elements(self, itemsize: int) -> list[Size]:
        """Returns the sizes, rounded up to whole elements, without repeats."""
        return [Size(size, size) for size in dict.fromkeys(-(-size // itemsize) * itemsize for size in self.sizes)]


@dataclass(frozen=True)
class RankContext:
    """One rank's view of a case. torch arrives here, so that operations can be planned without it."""

    workload: Workload
    torch: Any
    backend: Any  # a worker's Backend
    group: Any
    private_group: Any  # the same ranks, on a communicator that carries nothing else
    members: Sequence[int]  # world ranks, in group order
    rank: int  # place in the group
    level_sizes: tuple[int, ...]  # the group's ranks on each level of the grid, innermost first
    buffers: Mapping[str, Any]  # tensors of bytes, as `buffer_bytes` asked for them
    results: dict[str, Any] = field(default_factory=dict)  # tensors that a call returned, for the check
    variant: int = 0  # a check fills other data for each, so that an earlier call's result is wrong

    @property
    def vendor(self) -> Any:
        """Returns the backend's own additions to torch, if any."""
        return self.backend.vendor

    def typed(self, name: str, dtype: str = "") -> Any:
        """Returns a buffer in this torch dtype, or else in the one that the backend sees."""
        dtype = dtype or ("uint8" if self.workload.as_bytes else str(self.workload.dtype.torch_name))
        return self.buffers[name].view(getattr(self.torch, dtype))

    def communicator_name(self, group: Any) -> str:
        """Returns the name by which torch-npu's fused operators know a group. It builds the communicator."""
        device = self.backend.device
        return str(group._get_backend(self.torch.device(device.type)).get_hccl_comm_name(device.index))


class BoundCall(NamedTuple):
    call: Call
    post: Callable[[], Any] | None = None  # makes the call without waiting for it, and returns its work
    # Where only a stretch of each call counts, the call adds the backend's marks of its start and end here.
    spans: list[tuple[Any, Any]] | None = None


@dataclass(frozen=True)
class Operation:
    name: str
    summary: str
    _: KW_ONLY
    axes: tuple[str, ...] = ()  # the axes that it varies along, of those that not every operation has
    reduces: bool = False  # takes --op
    rooted: bool = False  # takes --root
    in_database: bool = False
    least_devices: int = 1
    single_kernel: bool = False  # a call is one profiler record on every chip and CANN version
    vendor_call: str | None = None  # a backend that lacks this function has only the `composed` form
    vendor_axes: tuple[str, ...] = ()  # those of `axes` that are arguments of the vendor's function
    parts: tuple[str, ...] = ()  # also timed, in rounds between those of the whole
    size_options: tuple[str, ...] = ("sizes", "minbytes", "maxbytes", "stepfactor", "stepbytes")
    needs_private_group: bool = False
    over_host_link: bool = False  # each rank works with its host's memory, and makes no call of HCCL
    size_title: str = ""  # of the first number of its shape, if it has one

    def algorithms(self, asked: str, vendor_calls: Collection[str], as_bytes: bool) -> list[str]:
        """Returns the `algorithm` of each curve that one value of --algorithm gives."""
        if asked != "native" or not self.vendor_call:
            return [asked]
        return ["native", "composed"] if vendor_calls else ["composed"]

    def in_form(self, case: Case, algorithm: str) -> Case:
        """Returns the case with this algorithm. The composed form has no use for the vendor's options."""
        unused = self.vendor_axes if algorithm == "composed" else ()
        values: dict[str, Any] = {axis: AXES[axis].default for axis in unused}
        return replace(case, algorithm=algorithm, **values)

    def for_case(self, case: Case) -> "Operation":
        """Returns the record that applies to this case, where some cases have other parts than the rest."""
        return self

    def blocks_host(self, case: Case) -> bool:
        """Says whether each call makes the host wait for the device, so that no calls can be queued in advance."""
        return False

    def sizes(self, request: SizeRequest, itemsize: int, n: int) -> list[Size]:
        raise NotImplementedError

    def needed_settings(self, cases: Sequence[Case], site: Site) -> dict[str, str]:
        """Returns the variables without which these cases of one curve cannot run."""
        return {}

    def caution(self, case: Case, site: Site) -> str:
        """Returns what a user should know before this curve is measured, or ''."""
        return ""

    def in_doubt(self, case: Case, family: str) -> bool:
        """Says whether the vendor leaves open if this case can run. Then a refusal is no fault."""
        return False

    def obstacle(self, workload: Workload, site: Site) -> str:
        """Says why this case cannot run at this site, or returns ''."""
        return ""

    def imbalance(self, workload: Workload) -> float | None:
        """Returns the busiest rank's traffic divided by the mean, if the ranks differ."""
        return None

    def buffer_bytes(self, workload: Workload, rank: int) -> dict[str, int]:
        raise NotImplementedError

    def footprint(self, workload: Workload) -> int:
        """Returns the bytes that the busiest rank holds."""
        return sum(self.buffer_bytes(workload, 0).values())

    def bind(self, context: RankContext) -> BoundCall:
        raise NotImplementedError

    def bind_part(self, context: RankContext, part: str) -> BoundCall:
        raise NotImplementedError

    def fill(self, context: RankContext) -> bool:
        """Writes the data on which calls are timed, and says whether it did. The buffers arrive as zeros."""
        return False

    def check(self, context: RankContext, run: Callable[[], None], pulse: Callable[[], None]) -> str | None:
        """Fills the buffers, calls `run`, and says where this rank's result first is wrong. None if it is right.

        A long check calls `pulse` now and then, so that it is not taken for a hang.
        """
        raise NotImplementedError

    def bus_bytes(self, case: Case) -> float:
        """Returns the bytes from which the bus bandwidth follows."""
        raise NotImplementedError

    def metrics(self, workload: Workload, time_us: float, parts_us: Mapping[str, float]) -> dict[str, Any]:
        """Returns further figures, from the time and from the times of the parts that were also timed alone.

        One that is named like a column fills that column. Any other must be a number, and goes into `metrics`.
        """
        return {}

    def rank_metrics(self, case: Case, parts_us: Mapping[str, Sequence[float]]) -> dict[str, Any]:
        """Returns further columns, from each rank's time for each part. The times are in the order of `case.ranks`."""
        return {}


def dimensions(shape: str) -> list[int]:
    return [int(number) for number in shape.split("x")]


def hiding(time_us: float, parts_us: Mapping[str, float]) -> dict[str, float]:
    """Returns the parts' times and `hidden`, which is 1 if the shorter part costs nothing, and 0 if they add up."""
    compute, comm = parts_us["compute"], parts_us["comm"]
    hidden = (compute + comm - time_us) / min(compute, comm)
    return {"compute_us": significant(compute), "comm_us": significant(comm), "hidden": round(hidden, 3) + 0.0}


def listed(numbers: tuple[int, ...]) -> str:
    return f"{', '.join(map(str, numbers[:-1]))} or {numbers[-1]}"
