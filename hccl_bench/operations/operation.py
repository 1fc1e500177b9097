"""What every operation provides: its sizes, limits, buffers, call, check and metrics."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from hccl_bench.model.case import Case
from hccl_bench.operations.calls import Call
from hccl_bench.operations.layout import Matrix
from hccl_bench.operations.workload import Workload


@dataclass(frozen=True)
class SizeRequest:
    """What a sweep says about sizes. Each operation reads the part that concerns it."""

    sizes: Sequence[int]
    basis: str = "buffer"
    named: bool = True  # by the user, and not by default
    matrix: Matrix | None = None
    shapes: Sequence[str] = ()


class Size(NamedTuple):
    size_bytes: int
    message_bytes: int
    shape: str = ""


@dataclass(frozen=True)
class RankContext:
    """One rank's view of a case. torch arrives here, so that operations can be planned without it."""

    workload: Workload
    torch: Any
    vendor: Any  # the backend's own additions to torch, if any
    group: Any
    members: Sequence[int]  # world ranks, in group order
    rank: int  # place in the group
    level_sizes: tuple[int, ...]  # the group's ranks on each level of the grid, innermost first
    buffers: Mapping[str, Any]  # tensors of bytes, as `buffer_bytes` asked for them

    def typed(self, name: str) -> Any:
        """A buffer in the dtype that the backend sees."""
        dtype = "uint8" if self.workload.as_bytes else str(self.workload.dtype.torch_name)
        return self.buffers[name].view(getattr(self.torch, dtype))


class BoundCall(NamedTuple):
    call: Call
    post: Callable[[], Any]  # makes the call, and returns its work if the caller must still wait for that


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

    def algorithms(self, asked: str, vendor_calls: Collection[str], as_bytes: bool) -> list[str]:
        """The `algorithm` of each curve that one value of --algorithm gives."""
        return [asked]

    def sizes(self, request: SizeRequest, itemsize: int, n: int) -> list[Size]:
        raise NotImplementedError

    def obstacle(self, workload: Workload, family: str) -> str:
        """Why this case cannot run on this family of chips, or ''."""
        return ""

    def imbalance(self, workload: Workload) -> float | None:
        """The busiest rank's traffic over the mean, where ranks differ."""
        return None

    def buffer_bytes(self, workload: Workload, rank: int) -> dict[str, int]:
        raise NotImplementedError

    def footprint(self, workload: Workload) -> int:
        """The bytes that the busiest rank holds."""
        return sum(self.buffer_bytes(workload, 0).values())

    def bind(self, context: RankContext) -> BoundCall:
        raise NotImplementedError

    def check(self, context: RankContext, run: Callable[[], None], pulse: Callable[[], None]) -> str | None:
        """Fills the buffers, calls `run`, and says where this rank's result first is wrong. None if it is right.

        A long check calls `pulse` now and then, so that it is not taken for a hang.
        """
        raise NotImplementedError

    def bus_bytes(self, case: Case) -> float:
        """The bytes from which the bus bandwidth follows."""
        raise NotImplementedError

    def metrics(self, case: Case, time_us: float, parts_us: Mapping[str, float]) -> dict[str, Any]:
        """Further columns, from the time and from the times of the parts that were also timed alone."""
        return {}
