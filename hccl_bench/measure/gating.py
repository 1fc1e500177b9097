"""Takes rounds behind a gate, and accepts only those that every rank's host had queued before they began."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median_low

from hccl_bench.measure.ranks import Answers, Script
from hccl_bench.timing.estimate import Round

MOST_BURST = 128  # calls behind one gate; a longer round is several bursts
LONGEST_GATE_SECONDS = 0.25  # a slow host gets fewer calls instead, and one that misses it with one call is blocked
_FIRST_LAUNCH_SECONDS = 2e-4
_HEADROOM = 1.5
_SET_UP_CALLS = 4  # the barrier, the warm-up and the marks take about as long as this many calls
_MISSES_BEFORE_FEWER_CALLS = 3
_REMEMBERED_BURSTS = 9

# It takes the calls, the warm-up calls and the gate's seconds of one burst, and returns the ranks' reports.
Burst = Callable[[int, int, float], Script[Answers]]


class NotGated(Exception):
    """These calls cannot be queued behind a gate. The message says why."""


def gate_seconds(calls: int, launch_seconds: float) -> float:
    """Returns how long a gate must last for a host that queues one call in `launch_seconds`."""
    return HostSpeed(launch_seconds).gate_seconds(calls)


class HostSpeed:
    """How fast the slowest host queues one kind of call. Launching the gate itself is no part of it."""

    def __init__(self, guess: float = _FIRST_LAUNCH_SECONDS) -> None:
        self._launch, self._set_up = guess, _SET_UP_CALLS * guess
        self._seen: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED_BURSTS)

    def learn(self, queueing: float, launch: float, calls: int) -> None:
        """Notes a burst, which took `queueing` seconds to queue in all, and `launch` for each of its timed calls."""
        self._seen.append((launch, max(queueing - calls * launch, 0.0)))
        self._launch, self._set_up = map(median_low, zip(*self._seen, strict=True))

    def gate_seconds(self, calls: int) -> float:
        return min(_HEADROOM * (self._set_up + calls * self._launch), LONGEST_GATE_SECONDS)

    def most_calls(self) -> int:
        """Returns how many calls fit behind the longest gate."""
        return max(int((LONGEST_GATE_SECONDS / _HEADROOM - self._set_up) / max(self._launch, 1e-9)), 1)


@dataclass
class Gating:
    """What is known about queueing one kind of call on one set of groups."""

    speed: HostSpeed = field(default_factory=HostSpeed)
    burst: int = MOST_BURST
    problem: str = ""
    _full_bursts: int = 0  # that were in time, since `burst` last changed
    _bursts_to_grow: int = 2

    def take_round(self, calls: int, warmup: int, ask: Burst) -> Script[Round]:
        """Takes a round in as few bursts as the hosts can queue in time."""
        bursts: list[Round] = []
        left = calls
        while left:
            bursts.append((yield from self._burst(left, min(warmup, 1) if bursts else warmup, ask)))
            left -= bursts[-1].calls
        if len(bursts) == 1:
            return bursts[0]
        samples = {
            rank: [sum(burst.calls * burst.samples[rank][0] for burst in bursts) / calls] for rank in bursts[0].samples
        }
        launch = sum(burst.calls * (burst.launch or 0.0) for burst in bursts) / calls
        return Round(samples, calls, sum(burst.elapsed for burst in bursts), launch, len(bursts))

    def _burst(self, wanted: int, warmup: int, ask: Burst) -> Script[Round]:
        if self.problem:
            raise NotGated(self.problem)
        calls = min(wanted, self.burst, self.speed.most_calls())
        seconds, misses = self.speed.gate_seconds(calls), 0
        while True:
            reports = yield from ask(calls, warmup, seconds)
            queueing = max(report["queueing"] for report in reports.values())
            if all(report["in_time"] for report in reports.values()):
                taken = Round.of(reports, calls)
                self.speed.learn(queueing, taken.launch or 0.0, calls)
                self._let_burst_recover(calls)
                return taken
            misses, warmup = misses + 1, min(warmup, 1)
            if misses >= _MISSES_BEFORE_FEWER_CALLS and calls > 1:
                # A longer gate has not helped, so the device's queue is full.
                calls = self.burst = max(calls // 4, 1)
                misses, self._full_bursts, self._bursts_to_grow = 0, 0, 2 * self._bursts_to_grow
            elif misses >= _MISSES_BEFORE_FEWER_CALLS and seconds >= LONGEST_GATE_SECONDS:
                self.problem = "the host waits for the device inside each call"
                raise NotGated(self.problem)
            else:
                # One miss is most often a passing stall, whose length says nothing about the next try.
                seconds = min(2 * (max(seconds, queueing) if misses > 1 else seconds), LONGEST_GATE_SECONDS)

    def _let_burst_recover(self, calls: int) -> None:
        self._full_bursts += calls == self.burst
        if self._full_bursts >= self._bursts_to_grow:
            self.burst, self._full_bursts = min(2 * self.burst, MOST_BURST), 0
