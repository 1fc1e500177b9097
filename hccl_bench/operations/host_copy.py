"""host_to_device and device_to_host: every rank of a group copies over its own link to the host, all at once."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

from hccl_bench.base.units import format_size
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import significant
from hccl_bench.operations.layout import Layout, Piece
from hccl_bench.operations.operation import BoundCall, Operation, RankContext, Site, Size, SizeRequest
from hccl_bench.operations.workload import Workload

_FIRST_DEFAULT_SIZE = 4 << 10
_LARGEST = 4 << 30  # every rank holds this in the host's memory, where torch keeps pinned blocks for good


@dataclass(frozen=True)
class HostCopy(Operation):
    to_device: bool
    _: KW_ONLY
    axes: tuple[str, ...] = ("host_memory",)
    in_database: bool = True
    over_host_link: bool = True

    def blocks_host(self, case: Case) -> bool:
        # For pageable memory, CANN's runtime turns even an asynchronous copy into a wait and a synchronous copy.
        return case.host_memory == "pageable"

    def sizes(self, request: SizeRequest, itemsize: int, n: int) -> list[Size]:
        sizes = request.in_whole_elements(itemsize)
        return [size for size in sizes if request.named or size.size_bytes >= _FIRST_DEFAULT_SIZE]

    def obstacle(self, workload: Workload, site: Site) -> str:
        case = workload.case
        if site.on_cpu:
            return "the CPU has no link to its host; this needs an NPU or a GPU"
        if case.size_bytes > _LARGEST:
            return f"a copy is limited to {format_size(_LARGEST)}, because every rank holds it in the host's memory"
        if case.timing == "graph" and self.blocks_host(case):
            return "a graph cannot hold a copy of pageable memory; leave out --timing"
        return ""

    def buffer_bytes(self, workload: Workload, rank: int) -> dict[str, int]:
        return {"device": workload.case.size_bytes}

    def bind(self, context: RankContext) -> BoundCall:
        source, target = self._source_and_target(context)
        return BoundCall(partial(target.copy_, source, non_blocking=not self.blocks_host(context.workload.case)))

    def check(self, context: RankContext, run: Callable[[], None], pulse: Callable[[], None]) -> str | None:
        from hccl_bench.operations.collective_check import check_layout  # planning needs no numpy

        source, target = self._source_and_target(context)
        length = context.workload.case.size_bytes // context.workload.itemsize
        layout = Layout(length, length, lambda: [Piece(0, length, context.rank, 0)])
        mismatch = check_layout(
            replace(context, buffers={"input": source, "output": target}), layout, length, run, pulse
        )
        (source if self.to_device else target).zero_()  # timed copies must leave the device's zeros as they are
        return mismatch

    def bus_bytes(self, case: Case) -> float:
        return 0  # nothing passes between devices

    def metrics(self, workload: Workload, time_us: float, parts_us: Mapping[str, float]) -> dict[str, Any]:
        n, size = workload.case.num_devices, workload.case.size_bytes
        return {"total_gb_s": significant(n * size / time_us / 1e3, 3)} if n > 1 else {}

    def _source_and_target(self, context: RankContext) -> tuple[Any, Any]:
        case, evict, on_device = context.workload.case, context.workload.evict_bytes, context.buffers["device"]
        block = context.backend.host_block(case.size_bytes + evict, pinned=case.host_memory == "pinned").tensor
        # With a cold cache, the host's stretch moves on together with the device's.
        on_host = block.narrow(0, on_device.storage_offset() % evict if evict else 0, case.size_bytes)
        return (on_host, on_device) if self.to_device else (on_device, on_host)


HOST_COPIES = (
    HostCopy("host_to_device", "each device copies from its host", to_device=True),
    HostCopy("device_to_host", "each device copies to its host", to_device=False),
)
