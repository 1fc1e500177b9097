"""gloo on the CPU."""

import contextlib
import mmap
import os
from typing import Any

import torch

from hccl_bench.ranks.worker.backends.base import Backend


class Gloo(Backend):
    """Under the default scheduler gloo stalls for whole ticks; batch scheduling and pinning cure that."""

    name = "gloo"
    device = torch.device("cpu")

    def __init__(self, tune_scheduling: bool) -> None:
        torch.set_num_threads(1)
        self._cores: list[int] = []
        self._measures: list[str] = []
        if tune_scheduling:
            with contextlib.suppress(AttributeError, OSError):  # threads made later inherit it
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                self._measures.append("SCHED_BATCH")
            with contextlib.suppress(AttributeError, OSError):
                os.sched_setaffinity(0, os.sched_getaffinity(0))
                self._cores = sorted(os.sched_getaffinity(0))
                self._measures.append("pinned")

    def scheduling(self) -> str:
        return ", ".join(self._measures) or "default"

    def allocate(self, size: int, memory: str, group: Any) -> torch.Tensor:
        """Returns a block that starts on a page. At torch's own offset, sockets copy half as fast on some AMD CPUs."""
        block = super().allocate(size + mmap.PAGESIZE, memory, group)
        return block.narrow(0, -block.data_ptr() % mmap.PAGESIZE, size)

    def take_cores(self, index: int, sharing: int) -> None:
        if not self._cores:
            return
        each = max(len(self._cores) // sharing, 1)
        first = index * each % len(self._cores)
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(OSError):  # the thread may have ended
                os.sched_setaffinity(int(thread), self._cores[first : first + each])
