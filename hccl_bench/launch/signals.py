"""Turns Ctrl-C and SIGTERM into an exception, once, so that cleaning up cannot be interrupted."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from hccl_bench.base.interruption import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def raising_on_signals() -> Iterator[None]:
    """Puts the earlier handlers back afterwards. It does nothing outside the main thread, which alone gets signals."""

    def handle(number: int, _: FrameType | None) -> None:
        ignore_signals()
        raise Interrupted(number)

    before = {number: signal.getsignal(number) for number in _own_signals()}
    try:
        for number, handler in before.items():
            if number != signal.SIGHUP or handler != signal.SIG_IGN:  # nohup stays in force
                signal.signal(number, handle)
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _own_signals() -> tuple[signal.Signals, ...]:
    return _SIGNALS if threading.current_thread() is threading.main_thread() else ()


def ignore_signals() -> None:
    """Until the enclosing `raising_on_signals` ends."""
    for number in _own_signals():
        signal.signal(number, signal.SIG_IGN)
