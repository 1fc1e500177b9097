"""hccl on an Ascend NPU, through torch-npu."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch_npu

from hccl_bench.cases.case import COMMUNICATOR_MODES
from hccl_bench.hardware.releases import is_before
from hccl_bench.hardware.support import MEMORY_POOL_CALL
from hccl_bench.operations.calls import Call
from hccl_bench.operations.direct import HCCL_FUNCTIONS, HCCL_OPS, Count
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.ranks.worker.backends.accelerator import Accelerator
from hccl_bench.ranks.worker.backends.base import Graph, Profiler, Timed
from hccl_bench.ranks.worker.backends.libhccl import DirectCall, Libhccl

_BARRIER_BUFFER_MB = 1  # a communicator takes twice this, and otherwise twice HCCL_BUFFSIZE
_WATCHDOG = "HCCL_ASYNC_ERROR_HANDLING"  # torch-npu reads it for each new group
_CAPTURE_WAITS_BEFORE = ("2.7.1.post8", "2.9.0.post6", "2.10.0.post4", "2.11")  # the wheels of release 26.1


class SymmetricBlock:
    """Every member of the group must make and free its block at the same time, and with the same size."""

    def __init__(self, npu: Any, device: torch.device, group: Any, size: int) -> None:
        self._npu, self._hccl = npu, group._get_backend(device)
        self._pool = npu.MemPool(self._hccl.mem_allocator)
        with npu.use_mem_pool(self._pool, device=device):
            self.tensor = torch.zeros(size, dtype=torch.uint8, device=device)
        npu.synchronize()
        self._hccl.register_mem_pool(self._pool, symm=True)

    def free(self) -> None:
        self._npu.synchronize()
        self._hccl.deregister_mem_pool(self._pool)
        del self.tensor, self._pool, self._hccl  # in this order, and before the group is destroyed


class Hccl(Accelerator):
    vendor = torch_npu
    has_task_queue = True
    group_options: dict[str, Any] = {}  # HCCL derives its timeout from HCCL_EXEC_TIMEOUT, and warns about others

    def __init__(self, index: int) -> None:
        super().__init__("hccl", index, torch_npu.npu)
        self.library = Libhccl(torch_npu, self.device)
        self._symmetric: SymmetricBlock | None = None
        self._may_drop_watchdog = (
            is_before(torch_npu.__version__, _CAPTURE_WAITS_BEFORE) and _WATCHDOG not in os.environ
        )

    def expect_graphs(self, expected: bool) -> None:
        # An older capture waits until the watchdog, which looks once a second, has seen every earlier call. That would
        # add two seconds to each case. Without the watchdog, the supervisor still ends a hang and reads CANN's log.
        if self._may_drop_watchdog:
            os.environ[_WATCHDOG] = "0" if expected else "1"

    def open_group(self, members: Sequence[int], accelerator: str = "default") -> Any:
        if accelerator == "default":
            return super().open_group(members)
        return _configured_group(members, {"hccl_op_expansion_mode": COMMUNICATOR_MODES[accelerator]})

    def open_barrier_group(self, members: Sequence[int]) -> Any:
        return _configured_group(members, {"hccl_buffer_size": _BARRIER_BUFFER_MB})

    def close_group(self, group: Any) -> None:
        self.library.forget(group)
        super().close_group(group)

    def calls_issued(self, group: Any) -> int:
        return super().calls_issued(group) + self.library.calls_issued(group)

    def barrier(self, group: Any, direct: bool = False) -> None:
        if not direct:
            super().barrier(group)
            return
        # In the AI CPU mode, a communicator's calls share one pair of notifies. So they are kept on one stream.
        token = ctypes.c_void_p(self._token.data_ptr())
        arguments = (token, token, Count(1), DTYPES["fp32"].hccl_type, HCCL_OPS["sum"])
        self.direct_call(HCCL_FUNCTIONS["allreduce"], arguments, group)()

    def direct_call(self, function: str, arguments: Sequence[Any], group: Any) -> Call:
        return self.library.bind(function, arguments, group)

    def time(self, calls: Sequence[Call]) -> Timed:
        return self.library.time(calls) if isinstance(calls[0], DirectCall) else super().time(calls)

    def check_task_queue(self) -> None:
        # The queue raises a call's error once, and then drops every call without a word. If an event's destructor
        # gets that error, as in a batch of sends, nobody hears it. See NPUQueue.cpp and ~NPUEvent.
        probe = self.module.current_stream().record_event()
        self.synchronize()
        if not probe.query():
            raise RuntimeError("torch-npu's task queue has stopped, after an error that is only in CANN's log")

    def allocate(self, size: int, memory: str, group: Any) -> torch.Tensor:
        if memory == "symmetric":
            self._symmetric = SymmetricBlock(self.module, self.device, group, size)
            return self._symmetric.tensor
        block = super().allocate(size, memory, group)
        # On a driver that lacks them, torch-npu only warns and does without.
        if memory == "zero_copy" and not all(segment["is_expandable"] for segment in self.module.memory_snapshot()):
            raise RuntimeError("zero copy is off, because torch-npu has no expandable segments here; update the driver")
        return block

    def release_memory(self) -> None:
        if self._symmetric:
            self._symmetric.free()
            self._symmetric = None
        super().release_memory()

    def profiler(self, folder: Path) -> Profiler:
        # Level1 is the lowest that records element counts. With no schedule there is one
        # window, and stop() parses it before returning.
        details = torch_npu.profiler._ExperimentalConfig(
            profiler_level=torch_npu.profiler.ProfilerLevel.Level1,
            aic_metrics=torch_npu.profiler.AiCMetrics.PipeUtilization,
            export_type=torch_npu.profiler.ExportType.Text,
        )
        profiler: Profiler = torch_npu.profiler.profile(
            activities=[torch_npu.profiler.ProfilerActivity.CPU, torch_npu.profiler.ProfilerActivity.NPU],
            on_trace_ready=torch_npu.profiler.tensorboard_trace_handler(dir_name=str(folder)),
            experimental_config=details,
        )
        return profiler

    def offered_calls(self) -> list[str]:
        wanted = (operation.vendor_call for operation in OPERATIONS.values() if operation.vendor_call)
        offered = [name for name in wanted if hasattr(torch_npu, name) or hasattr(torch_npu.distributed, name)]
        if hasattr(torch_npu._C._distributed_c10d.ProcessGroupHCCL, MEMORY_POOL_CALL):
            offered.append(MEMORY_POOL_CALL)
        return offered + self.library.offered(HCCL_FUNCTIONS.values())

    def _new_graph(self) -> Graph:
        graph: Graph = torch_npu.npu.NPUGraph()
        return graph


def _configured_group(members: Sequence[int], config: dict[str, int]) -> Any:
    options = torch_npu._C._distributed_c10d.ProcessGroupHCCL.Options()
    options.hccl_config = config
    return dist.new_group(list(members), pg_options=options)
