"""The gate: work that keeps a device busy while the host queues a round behind it, and that ends by itself."""

import math
from functools import partial

import torch

from hccl_bench.operations.calls import Call
from hccl_bench.worker.backends.base import Backend

_STEP_SECONDS = 0.0005  # a step must last far longer than it takes to launch
_LARGEST = [4096, 2048, 2048]  # 40 MB of operands, which leaves most of an NPU's cache alone
_CALIBRATION_STEPS = 3


class Gate:
    """A run of matmuls. HCCL allows an event as a gate only in its AIV and CCU modes."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        shape = [256, 256, 256]
        self._step, self._step_seconds = self._calibrated(*shape)
        while self._step_seconds < _STEP_SECONDS and shape != _LARGEST:
            shape[shape.index(min(shape))] *= 2
            self._step, self._step_seconds = self._calibrated(*shape)

    def _calibrated(self, m: int, k: int, n: int) -> tuple[Call, float]:
        # Zeros draw the least power, so the gate does not slow the clock for the calls behind it.
        zeros = partial(torch.zeros, dtype=torch.float16, device=self._backend.device)
        step = partial(torch.mm, zeros(m, k), zeros(k, n), out=zeros(m, n))
        step()
        self._backend.synchronize()
        # The shortest of three, since a host that is held up makes a step look longer than it is.
        seconds = min(self._backend.time([step] * _CALIBRATION_STEPS).seconds for _ in range(3))
        return step, seconds / _CALIBRATION_STEPS

    def close(self, seconds: float) -> None:
        """Holds the current stream for at least this long."""
        for _ in range(math.ceil(seconds / self._step_seconds)):
            self._step()
