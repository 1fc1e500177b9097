"""A collective as an operation. Its buffers, check and memory follow from its layout."""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from typing import Literal

from hccl_bench.cases.case import Case
from hccl_bench.operations import skew
from hccl_bench.operations.calls import Call, Operands
from hccl_bench.operations.layout import Counts, Layout
from hccl_bench.operations.operation import BoundCall, Operation, RankContext, Site, Size, SizeRequest
from hccl_bench.operations.trees.ownership import fit
from hccl_bench.operations.trees.schedule import MAX_LOOPS, bind_schedule, compile_rank
from hccl_bench.operations.trees.steps import Slots, TransferBatch
from hccl_bench.operations.trees.tree import built_in, from_json
from hccl_bench.operations.workload import Workload

_TORCH_OPS = {"sum": "SUM", "prod": "PRODUCT", "max": "MAX", "min": "MIN"}
REDUCE_OPS = tuple(_TORCH_OPS)


@dataclass(frozen=True)
class Collective(Operation):
    layout: Callable[[Counts, int], Layout]
    call: Callable[[Operands], Call]
    bus_factor: Callable[[int], float]  # as in nccl-tests
    kernel: str  # its type in an Ascend profile, and the name of its database table
    hccl_test: str | None  # hccl_test's program for it
    _: KW_ONLY
    split: Literal["none", "shares", "pairs"] = "none"  # how the whole buffer divides among ranks
    simulator_op: str | None = None  # the operator that comm_config maps to its table
    composed: Callable[[Operands], Call] | None = None
    takes_async_op: bool = True
    single_kernel: bool = True
    axes: tuple[str, ...] = ("overlap",)

    @property
    def uneven(self) -> bool:
        return "skew" in self.axes

    @property
    def counted_in_profile(self) -> bool:
        """Says whether the element count in an Ascend profile is known to be the message's."""
        return self.single_kernel and not self.uneven and self.split != "pairs"

    def message_bytes(self, size_bytes: int, n: int) -> int:
        """Returns the database's size for a whole buffer of `size_bytes`."""
        return size_bytes // n if self.split == "shares" else size_bytes

    def whole_bytes(self, message_bytes: int, n: int) -> int:
        return message_bytes * n if self.split == "shares" else message_bytes

    def granule(self, itemsize: int, n: int) -> int:
        """Returns the number of bytes of which every whole buffer is a multiple."""
        return itemsize * (1 if self.split == "none" else n)

    def counts(self, workload: Workload) -> Counts:
        """Returns the counts in elements of the dtype that the backend sees."""
        return _counts(workload, self.split == "pairs")

    def algorithms(self, asked: str, vendor_calls: Collection[str], as_bytes: bool) -> list[str]:
        if asked != "native":
            return [asked]
        if self.vendor_call and self.vendor_call not in vendor_calls:
            return ["composed"]
        return ["bytes" if as_bytes and not self.reduces else "native"]

    def sizes(self, request: SizeRequest, itemsize: int, n: int) -> list[Size]:
        """Rounds the sizes up to whole elements for every rank, and drops repeats."""
        if request.matrix and not request.named:
            buffers = [skew.matrix_count(request.matrix, self.split == "pairs") * itemsize]
        else:
            granule = self.granule(itemsize, n)
            wanted = (self.whole_bytes(size, n) if request.basis == "message" else size for size in request.sizes)
            buffers = list(dict.fromkeys(-(-size // granule) * granule for size in wanted))
        return [Size(size, self.message_bytes(size, n)) for size in buffers]

    def obstacle(self, workload: Workload, site: Site) -> str:
        if workload.is_tree and (not (slots := self._slots(workload)).chunk or len(slots.loops) > MAX_LOOPS):
            return f"a CCL buffer of {workload.ccl_bytes} bytes would take over {MAX_LOOPS:,} loops; raise --ccl-buffer"
        if site.unequal_servers and self.uneven and self.split == "shares" and workload.case.algorithm != "composed":
            return f"on an A3, {self.name} needs equally many ranks in all servers, and servers in all super-pods"
        return ""

    def imbalance(self, workload: Workload) -> float | None:
        matrix = self.counts(workload).matrix
        return skew.imbalance(matrix, self.split == "pairs") if matrix else None

    def buffer_bytes(self, workload: Workload, rank: int) -> dict[str, int]:
        layout = self.layout(self.counts(workload), rank)
        scratch = self._slots(workload).scratch(self.name) if workload.is_tree else 0
        counts = {"input": layout.input, "output": layout.output or 0, "scratch": scratch}
        return {name: count * workload.itemsize for name, count in counts.items()}

    def footprint(self, workload: Workload) -> int:
        busiest = workload.case.root or 0
        if matrix := self.counts(workload).matrix:
            loads = skew.loads(matrix, self.split == "pairs")
            busiest = loads.index(max(loads))
        return sum(self.buffer_bytes(workload, busiest).values())

    def bind(self, context: RankContext) -> BoundCall:
        workload, case, dist = context.workload, context.workload.case, context.torch.distributed
        operands = Operands(
            dist=dist,
            vendor=context.vendor and context.vendor.distributed,
            group=context.group,
            members=context.members,
            rank=context.rank,
            counts=self.counts(workload),
            input=context.typed("input"),
            output=context.typed("output"),
            op=getattr(dist.ReduceOp, _TORCH_OPS[case.reduce_op]) if self.reduces else None,
        )
        if workload.is_tree:
            slots = self._slots(workload)
            steps = _schedule(case.algorithm, workload.tree, self.name, context.level_sizes, slots, context.rank)
            call = bind_schedule(context.torch, steps, operands, context.typed("scratch"), case.reduce_op)
        elif case.algorithm == "composed" and self.composed:
            call = self.composed(operands)
        else:
            call = self.call(operands)
            return BoundCall(call, partial(call, async_op=True) if self.takes_async_op else None)
        return BoundCall(call)

    def check(self, context: RankContext, run: Callable[[], None], pulse: Callable[[], None]) -> str | None:
        from hccl_bench.operations.collective_check import check_layout  # planning needs no numpy

        counts = self.counts(context.workload)
        if counts.matrix:
            shortest = min(count for row in counts.matrix for count in row if count)
        else:
            shortest = counts.whole // (1 if self.split == "none" else counts.n)
        return check_layout(context, self.layout(counts, context.rank), shortest, run, pulse)

    def bus_bytes(self, case: Case) -> float:
        return case.size_bytes * self.bus_factor(case.num_devices)

    def _slots(self, workload: Workload) -> Slots:
        return Slots(workload.case.num_devices, self.counts(workload).whole, workload.ccl_bytes // workload.itemsize)


@lru_cache(maxsize=8)
def _counts(workload: Workload, pairs: bool) -> Counts:
    case, itemsize = workload.case, workload.dtype.itemsize
    whole, scale = case.size_bytes // itemsize, itemsize // workload.itemsize
    matrix = skew.skewed_counts(case.skew, workload.matrix, case.num_devices, whole, pairs, workload.seed)
    return Counts(case.num_devices, whole * scale, case.root or 0, matrix and skew.scaled(matrix, scale))


@lru_cache(maxsize=32)
def _schedule(
    name: str, text: str | None, collective: str, sizes: tuple[int, ...], slots: Slots, rank: int
) -> list[TransferBatch]:
    tree = built_in(name, sizes) if text is None else from_json(text)
    return compile_rank(fit(tree, collective, sizes), slots, rank)
