"""A matmul with a collective before or after it: as one fused operator of torch-npu, or composed of the two."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

from hccl_bench.cases.case import Case
from hccl_bench.operations.collective import Collective
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.operation import (
    FLOAT_DTYPES,
    FUSED_DTYPES,
    NEEDS_7_2,
    BoundCall,
    Operation,
    RankContext,
    Site,
    Size,
    SizeRequest,
    dimensions,
    hiding,
    listed,
)
from hccl_bench.operations.workload import Workload

DEFAULT_SHAPES = ("16x1024x1024", "128x1024x1024", "1024x1024x1024")
_ANY_K = range(1, 1 << 31)
_AIV_GROUPS = (2, 4, 8)  # on an A2 and an A3


@dataclass(frozen=True)
class FusedMatmul(Operation):
    """A rank multiplies `left` (M, K) by `right` (K, N)."""

    collective: Collective
    fused: Callable[[Any, Any, Any, str, Case], Any]  # takes torch-npu's function, the operands and the group's name
    group_sizes: Mapping[str, tuple[int, ...]]  # of the fused operator, by family; a family that is absent is tried
    _: KW_ONLY
    inner_sizes: range = _ANY_K
    parts: tuple[str, ...] = ("compute", "comm")
    least_devices: int = 2
    size_title: str = "M"
    size_options: tuple[str, ...] = ("shapes",)

    @property
    def gathers(self) -> bool:
        """Says whether the collective comes first."""
        return not self.collective.reduces

    def sizes(self, request: SizeRequest, itemsize: int, n: int) -> list[Size]:
        """Returns the bytes of the collective's whole buffer for each shape."""
        sizes = []
        for shape in request.shapes or DEFAULT_SHAPES:
            rows, inner, columns = dimensions(shape)
            size = (n * rows * inner if self.gathers else rows * columns) * itemsize
            sizes.append(Size(size, self.collective.message_bytes(size, n), shape))
        return sizes

    def in_doubt(self, case: Case, family: str) -> bool:
        return case.algorithm == "native" and family not in self.group_sizes

    def obstacle(self, workload: Workload, site: Site) -> str:
        case, family = workload.case, site.family
        rows, inner, _ = dimensions(case.shape)
        if case.dtype not in FLOAT_DTYPES:
            return f"{self.name} takes only {', '.join(FLOAT_DTYPES)}"
        if self.collective.name == "reducescatter" and rows % case.num_devices:
            return f"M must be a multiple of the {case.num_devices} devices"
        if case.algorithm != "native":
            return ""
        allowed = self.group_sizes.get(family)
        if allowed == ():
            return f"an {family} has no fused {self.name}"
        if allowed and case.num_devices not in allowed:
            return f"on an {family}, the fused operator needs {listed(allowed)} devices"
        if allowed and case.comm_mode == "aiv" and case.num_devices not in _AIV_GROUPS:
            return f"the mode aiv of the fused operator needs {listed(_AIV_GROUPS)} devices"
        if site.leaves_hccs:
            limit = "one host, or one module of a 16-card host" if family == "A2" else "one super-pod"
            return f"on an {family}, the fused operator needs the HCCS links inside {limit}"
        if case.comm_mode != "ai_cpu" and site.release < (7, 2):
            return f"--comm-mode needs {NEEDS_7_2}"
        if case.dtype not in FUSED_DTYPES:
            return f"the fused operator takes only {' and '.join(FUSED_DTYPES)}"
        if inner not in self.inner_sizes:
            return f"the fused operator needs a K from {self.inner_sizes[0]} to {self.inner_sizes[-1]}"
        return ""

    def _shapes(self, case: Case) -> dict[str, tuple[int, int]]:
        (rows, inner, columns), n = dimensions(case.shape), case.num_devices
        shapes = {"left": (rows, inner), "right": (inner, columns)}
        if self.gathers:
            return shapes | {"gathered": (n * rows, inner), "product": (n * rows, columns)}
        shares = {"share": (rows // n, columns)} if self.collective.split == "shares" else {}
        return shapes | {"product": (rows, columns)} | shares

    def buffer_bytes(self, workload: Workload, rank: int) -> dict[str, int]:
        return {name: a * b * workload.itemsize for name, (a, b) in self._shapes(workload.case).items()}

    def footprint(self, workload: Workload) -> int:
        """Returns the memory needed, with two of a fused operator's results: each lives until the next is made."""
        sizes = self.buffer_bytes(workload, 0)
        returned = sizes["product"] + (sizes.get("gathered", 0) if workload.case.comm_mode == "aiv" else 0)
        return sum(sizes.values()) + (2 * returned if workload.case.algorithm == "native" else 0)

    def _matrices(self, context: RankContext) -> dict[str, Any]:
        return {name: context.typed(name).view(shape) for name, shape in self._shapes(context.workload.case).items()}

    def bind(self, context: RankContext) -> BoundCall:
        case, matrices = context.workload.case, self._matrices(context)
        if case.algorithm == "native":
            function, group = getattr(context.vendor, str(self.vendor_call)), context.communicator_name(context.group)

            def fused() -> None:
                context.results["product"] = self.fused(function, matrices["left"], matrices["right"], group, case)

            return BoundCall(fused)
        context.results["product"] = matrices.get("share", matrices["product"])
        order = ("comm", "compute") if self.gathers else ("compute", "comm")
        first, second = (self.bind_part(context, part).call for part in order)

        def composed() -> None:
            first()
            second()

        return BoundCall(composed)

    def bind_part(self, context: RankContext, part: str) -> BoundCall:
        matrices, buffers = self._matrices(context), context.buffers
        if part == "compute":
            left = matrices.get("gathered", matrices["left"])
            return BoundCall(partial(context.torch.mm, left, matrices["right"], out=matrices["product"]))
        if self.gathers:
            ends = {"input": buffers["left"], "output": buffers["gathered"]}
        else:
            ends = {"input": buffers["product"], "output": buffers.get("share", buffers["product"])}
        plain = replace(context.workload.case, algorithm="native", reduce_op="" if self.gathers else "sum")
        return self.collective.bind(replace(context, workload=Workload(plain), buffers=ends))

    def fill(self, context: RankContext) -> bool:
        from hccl_bench.operations.matmul_data import fill_dense  # planning needs no numpy

        for name in context.buffers.keys() & {"left", "right", "gathered"}:
            fill_dense(context.torch, context.typed(name))
        return True

    def check(self, context: RankContext, run: Callable[[], None], pulse: Callable[[], None]) -> str | None:
        from hccl_bench.operations.matmul_data import check_fused  # planning needs no numpy

        return check_fused(context, self._matrices(context), run, pulse)

    def bus_bytes(self, case: Case) -> float:
        return 0  # the time includes compute, so it says nothing about the links

    def metrics(self, workload: Workload, time_us: float, parts_us: Mapping[str, float]) -> dict[str, Any]:
        return hiding(time_us, parts_us)


def _mode(case: Case) -> dict[str, str]:
    """Returns the argument comm_mode. The default is left out, because torch-npu 7.1 has no such argument."""
    return {} if case.comm_mode == "ai_cpu" else {"comm_mode": case.comm_mode}


def _all_gather_matmul(function: Any, left: Any, right: Any, group: str, case: Case) -> Any:
    keeps_gathered = case.comm_mode == "aiv"  # that mode cannot leave it out
    return function(left, right, group, case.num_devices, gather_output=keeps_gathered, **_mode(case))[0]


_SHARDED_GROUPS = {"A2": (2, 4, 8), "A3": (2, 4, 8, 16, 32)}
_SHARDED_K = range(256, 65535)

FUSED_MATMULS = MATMUL_ALLREDUCE, ALLGATHER_MATMUL, MATMUL_REDUCESCATTER = (
    FusedMatmul(
        "matmul_allreduce",
        "a matmul, then an allreduce",
        COLLECTIVES["allreduce"],
        lambda function, left, right, group, case: function(left, right, group),
        {"A2": (2, 4, 8), "A3": ()},
        vendor_call="npu_mm_all_reduce_base",
    ),
    FusedMatmul(
        "allgather_matmul",
        "an allgather, then a matmul",
        COLLECTIVES["allgather"],
        _all_gather_matmul,
        _SHARDED_GROUPS,
        inner_sizes=_SHARDED_K,
        axes=("comm_mode",),
        vendor_axes=("comm_mode",),
        vendor_call="npu_all_gather_base_mm",
    ),
    FusedMatmul(
        "matmul_reducescatter",
        "a matmul, then a reducescatter",
        COLLECTIVES["reducescatter"],
        lambda function, left, right, group, case: function(left, right, group, case.num_devices, **_mode(case)),
        _SHARDED_GROUPS,
        inner_sizes=_SHARDED_K,
        axes=("comm_mode",),
        vendor_axes=("comm_mode",),
        vendor_call="npu_mm_reduce_scatter_base",
    ),
)
