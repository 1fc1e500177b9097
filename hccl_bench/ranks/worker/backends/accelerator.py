"""What hccl and nccl share: streams, events and graphs."""

import ctypes
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
import torch.distributed as dist

from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.operations.calls import Call
from hccl_bench.ranks.worker.backends.base import LAUNCH_CALLS, Aside, Backend, Graph, HostBlock, Timed

_TICK_SECONDS, _DAY_SECONDS = 1e-9, 24 * 3600


def numa_node_of(core: int) -> int:
    """Returns the core's NUMA node, which is 0 where the kernel knows of no nodes."""
    links = Path(f"/sys/devices/system/cpu/cpu{core}").glob("node[0-9]*")
    return next((int(link.name.removeprefix("node")) for link in links), 0)


def host_zeros(size: int, pinned: bool) -> torch.Tensor:
    block = torch.empty(size, dtype=torch.uint8, pin_memory=pinned)
    block.numpy().fill(0)  # torch would use many threads, and each page goes to the node of the first that writes it
    return block


class Accelerator(Backend):
    """What NPUs and GPUs have in common. `module` is torch_npu.npu or torch.cuda."""

    def __init__(self, name: str, index: int, module: Any) -> None:
        self.name, self.module = name, module
        self.module.set_device(index)  # before any group: communicators bind to the current device
        self.device = torch.device(BACKENDS[name].device_type, index)
        self._token = torch.zeros(1, dtype=torch.float32, device=self.device)
        self._host_blocks: dict[bool, HostBlock] = {}  # by whether they are pinned

    def groups_opened(self) -> None:
        # Streams are dealt in turn from a small pool, so one taken now is none of the open communicators'.
        self._idle_stream, self._side_stream = self.module.Stream(), self.module.Stream()

    def barrier(self, group: Any, direct: bool = False) -> None:
        # dist.barrier is this same allreduce, but has to guess the device, and holds up the host.
        dist.all_reduce(self._token, group=group)

    def synchronize(self) -> None:
        self.module.synchronize()

    def free_memory(self) -> int:
        return int(self.module.mem_get_info(self.device.index)[0])

    def host_block(self, size: int, pinned: bool) -> HostBlock:
        if pinned not in self._host_blocks or self._host_blocks[pinned].tensor.numel() < size:
            node = numa_node_of(ctypes.CDLL(None).sched_getcpu())
            self._host_blocks[pinned] = HostBlock(host_zeros(size, pinned), node)
        return self._host_blocks[pinned]

    def release_memory(self) -> None:
        self._host_blocks.clear()
        self.module.empty_cache()

    def time(self, calls: Sequence[Call]) -> Timed:
        """Times the calls with events. Each call waits on its work, so the end mark follows the last collective."""
        start, began = self.mark(), perf_counter()
        for call in calls[:LAUNCH_CALLS]:
            call()
        launching = perf_counter() - began
        launched = self.mark_host() if self.has_task_queue else None
        for call in calls[LAUNCH_CALLS:]:
            call()
        end = self.mark()
        self.synchronize()
        if launched is not None:
            launching = max(self.between(start, launched), 0)
        return Timed(self.between(start, end), launching / min(len(calls), LAUNCH_CALLS))

    def mark(self) -> Any:
        event = self.module.Event(enable_timing=True)
        event.record()
        return event

    def aside(self, call: Call, marked: bool = False) -> Aside:
        self._side_stream.wait_stream(self.module.current_stream())
        with self.module.stream(self._side_stream):
            call()
            end = self.mark() if marked else None

        def wait() -> Any:
            self.module.current_stream().wait_stream(self._side_stream)
            return end

        return Aside(wait)

    def mark_host(self) -> Any:
        # A Python call returns before torch-npu's own thread has passed it on. This event takes the same path
        # behind it, and nothing else delays it, since its stream is idle.
        event = self.module.Event(enable_timing=True)
        event.record(self._idle_stream)
        return event

    def reached(self, mark: Any) -> bool:
        return bool(mark.query())

    def between(self, first: Any, second: Any) -> float:
        seconds = float(first.elapsed_time(second)) / 1e3
        # A 950 subtracts unsigned numbers. Of a negative interval only the sign is left.
        return -_TICK_SECONDS if seconds > _DAY_SECONDS else seconds

    def capture(self, calls: Sequence[Call], pool: Any = None) -> Graph:
        graph = self._new_graph()
        # Thread-local, because the backend's watchdog thread goes on querying its events.
        with self.module.graph(graph, pool, stream=self._idle_stream, capture_error_mode="thread_local"):
            for call in calls:
                call()
        return graph

    def _new_graph(self) -> Graph:
        raise NotImplementedError

    def offered_calls(self) -> list[str]:
        """Returns the names of the vendor's optional functions that are present."""
        return []

    def facts(self) -> dict[str, Any]:
        index = self.device.index
        free, total = self.module.mem_get_info(index)
        properties = self.module.get_device_properties(index)
        return {
            "device": index,
            "chip": self.module.get_device_name(index),
            "memory": free,
            "total_memory": total,
            "cache_bytes": getattr(properties, "L2_cache_size", 0),
        }


@cache
def open_accelerator(name: str, index: int) -> Accelerator:
    """Opens a device once, so that the worker that probed it goes on to use it."""
    if BACKENDS[name].ascend:
        from hccl_bench.ranks.worker.backends.npu import Hccl

        return Hccl(index)
    from hccl_bench.ranks.worker.backends.gpu import Nccl

    return Nccl(index)
