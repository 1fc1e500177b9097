"""Takes rounds behind a gate, and accepts only those that every rank's host had queued before they began."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from hccl_bench.timing.rounds import Round

MOST_BURST = 128  # calls behind one gate; a longer round is several bursts
_FIRST_LAUNCH_SECONDS = 1e-4
_HEADROOM = 1.5
_SET_UP_CALLS = 8  # the gate's own launches, the warm-up and the barrier take about as long as this many calls
_MISSES_BEFORE_FEWER_CALLS = 3
_HOPELESS_SECONDS = 0.25  # a host that misses so long a gate with one call is waiting for the device

Reports = dict[int, dict[str, Any]]  # by rank


class NotGated(Exception):
    """These calls cannot be queued behind a gate. The message says why."""


def gate_seconds(calls: int, launch_seconds: float) -> float:
    """How long a gate must last for a host that queues one call in `launch_seconds`."""
    return _HEADROOM * launch_seconds * (calls + _SET_UP_CALLS)


@dataclass
class Gating:
    """What is known about queueing one kind of call."""

    burst: int = MOST_BURST
    problem: str = ""
    _queueing: deque[float] = field(default_factory=lambda: deque([_FIRST_LAUNCH_SECONDS], maxlen=9))  # for a call

    def gate_seconds(self, calls: int) -> float:
        return gate_seconds(calls, median(self._queueing))

    def learn(self, queueing: float, calls: int) -> None:
        """The slowest host took this long to queue so many calls."""
        self._queueing.append(queueing / (calls + _SET_UP_CALLS))

    def take_round(self, calls: int, warmup: int, ask: Callable[[int, int, float], Reports]) -> Round:
        """`ask` takes the calls, the warm-up calls and the gate's seconds of one burst."""
        bursts: list[tuple[int, Round]] = []
        left = calls
        while left:
            bursts.append(self._burst(left, 0 if bursts else warmup, ask))
            left -= bursts[-1][0]
        samples = {
            rank: [sum(count * burst.samples[rank][0] for count, burst in bursts) / calls]
            for rank in bursts[0][1].samples
        }
        launch = sum(count * (burst.launch or 0.0) for count, burst in bursts) / calls
        return Round(samples, calls, sum(burst.elapsed for _, burst in bursts), launch)

    def _burst(self, wanted: int, warmup: int, ask: Callable[[int, int, float], Reports]) -> tuple[int, Round]:
        if self.problem:
            raise NotGated(self.problem)
        calls = min(wanted, self.burst)
        seconds, misses = self.gate_seconds(calls), 0
        while True:
            reports = ask(calls, warmup, seconds)
            queueing = max(report["queueing"] for report in reports.values())
            if all(report["in_time"] for report in reports.values()):
                self.learn(queueing, calls)
                return calls, Round.of(reports, calls)
            misses, warmup = misses + 1, min(warmup, 1)
            if misses >= _MISSES_BEFORE_FEWER_CALLS and calls > 1:
                # A longer gate has not helped, so the device's queue is full.
                calls = self.burst = max(calls // 4, 1)
                misses = 0
            elif misses >= _MISSES_BEFORE_FEWER_CALLS and seconds >= _HOPELESS_SECONDS:
                self.problem = "the host waits for the device inside each call"
                raise NotGated(self.problem)
            elif seconds < _HOPELESS_SECONDS or calls > 1:
                seconds = min(2 * max(seconds, queueing), max(_HOPELESS_SECONDS, 2 * self.gate_seconds(calls)))
