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
        while not self._calibrate(*shape) and shape != _LARGEST:
            shape[shape.index(min(shape))] *= 2

    def _calibrate(self, m: int, k: int, n: int) -> bool:
        """Whether a matmul of this shape is long enough."""
        # Zeros draw the least power, so the gate does not slow the clock for the calls behind it.
        zeros = partial(torch.zeros, dtype=torch.float16, device=self._backend.device)
        self._step: Call = partial(torch.mm, zeros(m, k), zeros(k, n), out=zeros(m, n))
        self._step()
        self._backend.synchronize()
        # A host that is held up makes a step look longer than it is, unless the step was queued before it began.
        tries = [self._time_step() for _ in range(3)]
        self._step_seconds = min(seconds for seconds, _ in tries)
        return self._step_seconds >= _STEP_SECONDS and any(in_time for _, in_time in tries)

    def _time_step(self) -> tuple[float, bool]:
        backend = self._backend
        began = backend.mark_host()
        for _ in range(_CALIBRATION_STEPS):
            self._step()
        start = backend.mark()
        self._step()
        end, issued = backend.mark(), backend.mark_host()
        backend.synchronize()
        return backend.between(start, end), backend.between(began, issued) <= backend.between(began, start)

    def close(self, seconds: float) -> None:
        """Holds the current stream for at least this long."""
        for _ in range(math.ceil(seconds / self._step_seconds)):
            self._step()
