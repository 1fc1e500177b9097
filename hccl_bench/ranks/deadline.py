"""--deadline: the time by which a command has ended, whatever hangs."""

import contextlib
import math
import time
from collections.abc import Iterator

import psutil

from hccl_bench.base.errors import Fault
from hccl_bench.ranks.signals import alarm, may_interrupt

_WRITING_SECONDS = 3.0  # kept for stopping the workers and writing the output
_WRITING_SHARE = 0.2  # of a short deadline, at most
_LONGEST_START_SECONDS = 3.0
_ALARM_SECONDS = 1.0  # after the time is up, for waits that do not look at the clock
_FOLLOWER_SECONDS = 4.0  # by which a follower outlasts the lead's deadline


def own_age() -> float:
    """The seconds since this process began. A script that execs hccl-bench began earlier, so there is a limit."""
    return min(max(time.time() - psutil.Process().create_time(), 0), _LONGEST_START_SECONDS)


class DeadlineReached(Fault):
    """The time for measuring is up. What is left of the deadline is for writing the output."""


class Deadline:
    """`seconds` count from `started`, on time.monotonic(). Without them there is no deadline."""

    def __init__(self, seconds: float | None = None, started: float | None = None) -> None:
        self.seconds = seconds
        self.doing = "starting"
        self.end = math.inf if seconds is None else (started or time.monotonic()) + seconds
        self._measuring_end = self.end - min(_WRITING_SECONDS, _WRITING_SHARE * (seconds or 0))
        self._noticed = False
        self._alarms: contextlib.ExitStack | None = None  # while it is enforced

    def remaining(self) -> float:
        """The seconds that are left for measuring."""
        return max(self._measuring_end - time.monotonic(), 0)

    def check(self) -> None:
        if not self.remaining():
            raise self.error()

    def error(self) -> DeadlineReached:
        self._noticed = True
        return DeadlineReached(f"the time ran out during {self.doing} (--deadline); the rest was not measured")

    def follow(self, seconds: float) -> None:
        """Takes the lead's deadline, which is so many seconds away, since the hosts start at different times."""
        self.end = self._measuring_end = time.monotonic() + seconds + _FOLLOWER_SECONDS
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
            if math.isfinite(seconds := self.remaining() + _ALARM_SECONDS):
                self._alarms.enter_context(alarm(seconds, self._ring, repeat=_ALARM_SECONDS / 2))

    def _ring(self) -> None:
        if not self._noticed and may_interrupt():
            raise self.error()
