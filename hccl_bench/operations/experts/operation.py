"""moe_dispatch_combine as an operation. What needs numpy is imported only when such a case is planned."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hccl_bench.cases.case import Case
from hccl_bench.cases.result import significant
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.experts.native_limits import (
    HIERARCHY_SETTINGS,
    algorithm_of,
    buffsize_needed_mb,
    native_obstacle,
)
from hccl_bench.operations.experts.shape import DEFAULT_BUFFSIZE_MB, SCALE_BYTES, ExpertShape, buffsize_mb
from hccl_bench.operations.operation import (
    FLOAT_DTYPES,
    BoundCall,
    Operation,
    RankContext,
    Site,
    Size,
    SizeRequest,
    dimensions,
)
from hccl_bench.operations.workload import Workload

if TYPE_CHECKING:
    from hccl_bench.operations.experts.on_rank import ExpertsOnRank

MAX_PER_TOKEN = 64  # the check takes a pass for every two
MAX_CHOICES = 50_000_000  # over all ranks, since each rank works out the whole routing
_INDEX_BYTES = 4


def _received(workload: Workload) -> list[int]:
    from hccl_bench.operations.experts.routing import routing_of

    return routing_of(workload).received


def _on_rank(context: RankContext) -> "ExpertsOnRank":
    from hccl_bench.operations.experts.on_rank import ExpertsOnRank

    return ExpertsOnRank(context)


@dataclass(frozen=True)
class DispatchCombine(Operation):
    def sizes(self, request: SizeRequest, itemsize: int, n: int) -> list[Size]:
        """Returns the bytes that one rank dispatches for each shape, before any quantisation."""
        sizes = []
        for shape in request.expert_shapes:
            tokens, hidden, _, per_token = dimensions(shape)
            size = tokens * per_token * hidden * itemsize
            sizes.append(Size(size, size, shape))
        return sizes

    def needed_settings(self, cases: Sequence[Case], site: Site) -> dict[str, str]:
        possible = [case for case in cases if not _obstacle(case) and not native_obstacle(case, site)]
        needed = max((buffsize_needed_mb(case, site) for case in possible), default=0)
        return {"HCCL_BUFFSIZE": str(needed)} if needed > DEFAULT_BUFFSIZE_MB else {}

    def caution(self, case: Case, site: Site) -> str:
        if (case.algorithm, case.comm_alg, algorithm_of(case, site)) != ("native", "default", "hierarchy"):
            return ""
        settings = " and ".join(map("=".join, HIERARCHY_SETTINGS.items()))
        return f"with {settings}, torch-npu's dispatch uses the algorithm hierarchy; --comm-alg chooses another"

    def in_doubt(self, case: Case, family: str) -> bool:
        return case.algorithm == "native" and family not in ("A2", "A3")

    def obstacle(self, workload: Workload, site: Site) -> str:
        case = workload.case
        if (reason := _obstacle(case)) or case.algorithm != "native":
            return reason
        if reason := native_obstacle(case, site):
            return reason
        if (needed := buffsize_needed_mb(case, site)) > (present := buffsize_mb(site.settings)):
            return f"needs HCCL_BUFFSIZE={needed} (MB) or more, but it is {present}; raise or unset it"
        return ""

    def imbalance(self, workload: Workload) -> float | None:
        if _obstacle(workload.case):
            return None
        received = _received(workload)
        return round(max(received) * len(received) / sum(received), 4)

    def buffer_bytes(self, workload: Workload, rank: int) -> dict[str, int]:
        shape = ExpertShape.of(workload.case)
        row, sent = shape.hidden * workload.itemsize, shape.tokens * shape.per_token
        native, quantized = workload.case.algorithm == "native", workload.case.quantize == "int8"
        received = shape.most_received if native else _received(workload)[rank]
        sizes = {"expert output": received * row} if quantized else {}
        if native:
            return sizes | {"tokens": shape.tokens * row, "ids": sent * _INDEX_BYTES, "weights": sent * 4}
        there = {"tokens": shape.tokens, "outgoing": sent, "incoming": received, "dispatched": received}
        back = {"returned": sent, "combined": shape.tokens} | (
            {"leaving": received, "arriving": sent} if quantized else {}
        )
        orders = {"send order": sent, "token order": sent, "expert order": received, "return order": received}
        for counts, each in (
            (there, shape.hidden + SCALE_BYTES if quantized else row),
            (back, row),
            (orders, _INDEX_BYTES),
        ):
            sizes |= {name: count * each for name, count in counts.items()}
        return sizes | {"weights": sent * workload.itemsize}

    def footprint(self, workload: Workload) -> int:
        shape, received = ExpertShape.of(workload.case), _received(workload)
        own = sum(self.buffer_bytes(workload, received.index(max(received))).values())
        if workload.case.algorithm != "native":
            return own
        # The operators allocate their results for the worst routing, and the last ones live until the next are made.
        return own + 2 * (shape.most_received + shape.tokens) * shape.hidden * workload.itemsize

    def bind(self, context: RankContext) -> BoundCall:
        dispatch, combine = _on_rank(context).calls()

        def call() -> None:
            dispatch()
            combine()

        return BoundCall(call)

    def bind_part(self, context: RankContext, part: str) -> BoundCall:
        """Times one part between marks inside the pair, since the vendor allows the two only together."""
        (dispatch, combine), mark = _on_rank(context).calls(), context.backend.mark
        spans: list[tuple[Any, Any]] = []

        def call() -> None:
            start = mark()
            dispatch()
            middle = mark()
            combine()
            spans.append((start, middle) if part == "dispatch" else (middle, mark()))

        return BoundCall(call, spans=spans)

    def fill(self, context: RankContext) -> bool:
        _on_rank(context).fill()
        return True

    def check(self, context: RankContext, run: Callable[[], None], pulse: Callable[[], None]) -> str | None:
        from hccl_bench.operations.experts.check import check_experts

        return check_experts(_on_rank(context), run, pulse)

    def bus_bytes(self, case: Case) -> float:
        there = case.size_bytes // DTYPES[case.dtype].itemsize if case.quantize == "int8" else case.size_bytes
        return (there + case.size_bytes) * (case.num_devices - 1) / case.num_devices

    def metrics(self, workload: Workload, time_us: float, parts_us: Mapping[str, float]) -> dict[str, Any]:
        received = _received(workload)
        busiest = workload.case.ranks[received.index(max(received))] if len(set(received)) > 1 else None
        return {f"{part}_us": significant(parts_us[part]) for part in self.parts} | {"busiest_rank": busiest}


def _obstacle(case: Case) -> str:
    """Says what rules out both forms, or returns ''."""
    shape = ExpertShape.of(case)
    if case.dtype not in FLOAT_DTYPES:
        return f"{case.collective} takes only {', '.join(FLOAT_DTYPES)}"
    if shape.experts % shape.ranks:
        return f"{shape.experts} experts cannot be shared equally by {shape.ranks} devices"
    if shape.per_token > min(shape.experts, MAX_PER_TOKEN):
        return f"a token can pick at most {min(shape.experts, MAX_PER_TOKEN)} experts"
    if shape.tokens * shape.per_token * shape.ranks > MAX_CHOICES:
        return f"all ranks together would send more than the limit of {MAX_CHOICES:,} rows"
    if case.skew.endswith(":reverse"):
        return "combine already is the way back, so the skew cannot be reversed"
    return ""


DISPATCH_COMBINE = DispatchCombine(
    "moe_dispatch_combine",
    "tokens go to their experts and back",
    axes=("skew", "quantize", "comm_alg"),
    vendor_axes=("comm_alg",),
    least_devices=2,
    vendor_call="npu_moe_distribute_dispatch_v2",
    parts=("dispatch", "combine"),
    needs_private_group=True,
    size_options=("tokens", "hidden_size", "experts", "experts_per_token"),
    size_title="tokens",
)
