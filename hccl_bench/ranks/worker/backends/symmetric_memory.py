"""A block of memory that HCCL has registered as a symmetric window of one group."""

from typing import Any

import torch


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
