"""nccl on an NVIDIA GPU."""

import os
from typing import Any

import torch

from hccl_bench.ranks.worker.backends.accelerator import Accelerator
from hccl_bench.ranks.worker.backends.base import Graph


class Nccl(Accelerator):
    def __init__(self, index: int) -> None:
        # CUDA spreads streams over this many hardware queues, and streams that share one wait for each other.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
        super().__init__("nccl", index, torch.cuda)
        self.spin = torch.cuda._sleep

    def facts(self) -> dict[str, Any]:
        # Under a job's cgroups, each rank may see its own GPU as number 0. Only this tells them apart.
        uuid = getattr(torch.cuda.get_device_properties(self.device.index), "uuid", "")
        return super().facts() | {"uuid": str(uuid)}

    def _new_graph(self) -> Graph:
        return torch.cuda.CUDAGraph()
