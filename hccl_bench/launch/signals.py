"""Turns Ctrl-C and SIGTERM into an exception, once, so that cleaning up cannot be interrupted."""

import signal
from types import FrameType

from hccl_bench.base.interruption import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def raise_on_signals() -> None:
    def handle(number: int, _: FrameType | None) -> None:
        ignore_signals()
        raise Interrupted(number)

    for number in _SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup stays in force
            signal.signal(number, handle)


def ignore_signals() -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
