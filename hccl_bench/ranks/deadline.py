"""--deadline: the time by which a command has ended, whatever hangs."""

import contextlib
import math
import time
from collections.abc import Iterator

import psutil

from hccl_bench.base.errors import Fault
from hccl_bench.ranks.signals import alarm, may_interrupt
from hccl_bench.ranks.timeouts import TIMEOUTS

_OLDEST_AGE = 3.0


def own_age() -> float:
    """Returns the seconds since this process began. A script that execs hccl-bench began earlier, hence the limit."""
    return min(max(time.time() - psutil.Process().create_time(), 0), _OLDEST_AGE)


class DeadlineReached(Fault):
    """The time for measuring is up. What is left of the deadline is for writing the output."""


class Deadline:
    """`seconds` count from `started`, on time.monotonic(). Without them there is no deadline."""

    def __init__(self, seconds: float | None = None, started: float | None = None) -> None:
        self.seconds = seconds
        self.doing = "starting"
        self.end = math.inf if seconds is None else (started or time.monotonic()) + seconds
        self._measuring_end = self.end - TIMEOUTS.writing(seconds or 0)
        self._noticed = False
        self._alarms: contextlib.ExitStack | None = None  # while it is enforced

    def remaining(self) -> float:
        """Returns the seconds that are left for measuring."""
        return max(self._measuring_end - time.monotonic(), 0)

    def until_end(self) -> float | None:
        """Returns the seconds until the deadline itself, if there is one. Hosts can share this, but not a clock."""
        return self.end - time.monotonic() if math.isfinite(self.end) else None

    def check(self) -> None:
        if not self.remaining():
            raise self.error()

    def error(self) -> DeadlineReached:
        self._noticed = True
        return DeadlineReached(f"the time ran out during {self.doing} (--deadline); the rest was not measured")

    def shorten(self, seconds: float | None) -> None:
        """Has the lead end within a follower's deadline, which is so many seconds away, if that comes first."""
        if seconds is not None and (end := time.monotonic() + seconds) < self.end:
            self.seconds = self.seconds or max(seconds, 0)
            self.end, self._measuring_end = end, end - TIMEOUTS.writing(self.seconds)
            self._set_alarm()

    def follow(self, seconds: float | None) -> None:
        """Has a follower end just after its own deadline, or after the lead's if that is given and comes first."""
        leads = math.inf if seconds is None else time.monotonic() + seconds
        self._measuring_end = min(self.end, leads) + TIMEOUTS.follower_overrun
        self._set_alarm()

    @contextlib.contextmanager
    def enforced(self) -> Iterator[None]:
        """Ends waits that never call `check`, such as a name lookup or a hung tool. Only the main thread can."""
        with contextlib.ExitStack() as self._alarms:
            try:
                self._set_alarm()
                yield
            finally:
                self._alarms = None

    def _set_alarm(self) -> None:
        if self._alarms:
            self._alarms.close()
            if math.isfinite(seconds := self.remaining() + TIMEOUTS.alarm):
                self._alarms.enter_context(alarm(seconds, self._ring, repeat=TIMEOUTS.alarm / 2))

    def _ring(self) -> None:
        if not self._noticed and may_interrupt():
            raise self.error()
