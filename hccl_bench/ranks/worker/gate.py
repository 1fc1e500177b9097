"""The gate is work that keeps a device busy while the host queues a round behind it, and that ends by itself.

HCCL allows an event as a gate only in its AIV and CCU modes.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median_low

import torch

from hccl_bench.operations.calls import Call
from hccl_bench.ranks.worker.backends.base import Backend

MOST_STEPS = 800  # a stream holds about 1,000 tasks on CUDA and 1,800 on an NPU, and then the host waits
_STEP_SECONDS = 0.0004  # a step must last far longer than it takes to launch
_SIDES = (256, 512, 1024, 1536, 2048, 3072, 4096)  # the last takes 64 MB, which leaves most of an NPU's cache alone
_CALIBRATION_STEPS = 3
_SPIN_CYCLES = 1_000_000


class Gate:
    """A run of equal steps. They are matmuls, unless the backend has a kernel that only waits."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._launches: deque[float] = deque(maxlen=9)  # the host's seconds for a step, in the latest gates
        self._steps = 0
        steps = list(self._longer_and_longer_steps())
        for step in steps:
            self._step = step
            self._step()
            backend.synchronize()
            # A host that is held up makes a step look longer than it is, unless the step was queued before it began.
            tries = [self._time_step()]
            if tries[0][0] < _STEP_SECONDS and step is not steps[-1]:
                continue
            tries += [self._time_step(), self._time_step()]
            self._step_seconds = min(seconds for seconds, _ in tries)
            if self._step_seconds >= _STEP_SECONDS and any(in_time for _, in_time in tries):
                break

    def _longer_and_longer_steps(self) -> Iterator[Call]:
        spin: Callable[[int], None] | None = self._backend.spin
        if spin:
            yield partial(spin, _SPIN_CYCLES)
            return
        # Zeros draw the least power, so the gate does not slow the clock for the calls behind it.
        block = torch.zeros(2, _SIDES[-1] ** 2, dtype=torch.float16, device=self._backend.device)
        for side in _SIDES:
            operand, product = (row[: side * side].view(side, side) for row in block)
            yield partial(torch.mm, operand, operand, out=product)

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
        """Holds the current stream for this long after the last step is launched, if MOST_STEPS allow it."""
        if self._backend.spin:
            self._backend.spin(round(_SPIN_CYCLES * seconds / self._step_seconds))
            return
        launch = median_low(self._launches) if self._launches else 0.0
        gained = max(self._step_seconds - launch, self._step_seconds / 4)  # the device runs while the host launches
        self._steps = min(math.ceil(seconds / gained), MOST_STEPS)
        for _ in range(self._steps):
            self._step()

    def learn(self, closing_seconds: float) -> None:
        """Notes how long the host took to launch the latest gate."""
        if self._steps:
            self._launches.append(closing_seconds / self._steps)
