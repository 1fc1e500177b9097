"""Turns Ctrl-C and SIGTERM into an exception, once, so that cleaning up cannot be interrupted."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType

from hccl_bench.base.interruption import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class _Catcher:
    caught: int | None = None
    holding: bool = False
    cleaning_up: bool = False

    def handle(self, number: int, _: FrameType | None) -> None:
        if self.caught is None:
            self.caught = number
            self.raise_caught()

    def raise_caught(self) -> None:
        if self.caught is not None and not (self.holding or self.cleaning_up):
            raise Interrupted(self.caught)


_catchers: list[_Catcher] = []


def _own_signals() -> tuple[signal.Signals, ...]:
    """Python gives signals to the main thread alone."""
    return _SIGNALS if threading.current_thread() is threading.main_thread() else ()


def _catcher() -> _Catcher:
    return _catchers[-1] if _catchers and _own_signals() else _Catcher()


@contextlib.contextmanager
def raising_on_signals() -> Iterator[None]:
    """The first signal raises `Interrupted`. A handler of the caller's own is put back afterwards, and then called."""
    if not (before := {number: signal.getsignal(number) for number in _own_signals()}):
        yield
        return
    _catchers.append(catcher := _Catcher())
    try:
        for number, handler in before.items():
            if number != signal.SIGHUP or handler != signal.SIG_IGN:  # nohup stays in force
                signal.signal(number, catcher.handle)
        yield
    finally:
        catcher.cleaning_up = True
        _catchers.pop()
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
        for number, handler in before.items():
            if number == catcher.caught and callable(handler) and handler is not signal.default_int_handler:
                handler(number, None)


@contextlib.contextmanager
def holding_signals() -> Iterator[None]:
    """Raises a signal's exception only after the block. Use it to start a process and note it down as one step."""
    catcher = _catcher()
    before, catcher.holding = catcher.holding, True
    already = catcher.caught
    try:
        yield
    finally:
        catcher.holding = before
    if already is None:
        catcher.raise_caught()


def raise_lost_signal() -> None:
    """Python swallows an exception that is raised in a finaliser or a fork hook, so every wait asks again."""
    _catcher().raise_caught()


def may_interrupt() -> bool:
    """Whether a signal handler may raise an exception at this moment."""
    return not (_catcher().holding or _catcher().cleaning_up)


def ignore_signals() -> None:
    """Ignores them until the enclosing `raising_on_signals` ends or, without one, for good."""
    if _catchers:
        _catcher().cleaning_up = True
    else:
        for number in _own_signals():
            signal.signal(number, signal.SIG_IGN)
