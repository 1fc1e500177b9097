"""The error that Ctrl-C or SIGTERM becomes, and waits that they may always end."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from hccl_bench.base.errors import ExitCode, Stop


class Interrupted(Stop):
    def __init__(self, number: int, where: str = "", then: str = "") -> None:
        self.number = number
        self.exit_code = ExitCode.INTERRUPTED if number == signal.SIGINT else ExitCode.FAULT
        how = "interrupted" if number == signal.SIGINT else f"ended by {signal.Signals(number).name}"
        super().__init__(f"{where}{how}{then}")


@contextlib.contextmanager
def interruptible(then: str) -> Iterator[None]:
    """Ctrl-C and SIGTERM end the block, even where they are otherwise ignored. `then` ends the message."""

    def handle(number: int, _: FrameType | None) -> None:
        raise Interrupted(number, then=then)

    # Python lets only the main thread handle signals.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
