"""The one owner of signal handlers. Ctrl-C and SIGTERM become an exception, once, so that cleaning up is safe."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import FrameType

from hccl_bench.base.errors import ExitCode, Stop

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_BRIEF_SECONDS = 0.5  # a wait this short may finish, although the deadline has passed
_AT_ONCE = 0.001  # since an alarm of 0 seconds is no alarm


class Interrupted(Stop):
    def __init__(self, number: int, where: str = "", then: str = "") -> None:
        self.number = number
        self.exit_code = ExitCode.INTERRUPTED if number == signal.SIGINT else ExitCode.FAULT
        how = "interrupted" if number == signal.SIGINT else f"ended by {signal.Signals(number).name}"
        super().__init__(f"{where}{'ended by --deadline' if number == signal.SIGALRM else how}{then}")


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


def _in_main_thread() -> bool:
    """Says whether this is the main thread, to which alone Python gives signals."""
    return threading.current_thread() is threading.main_thread()


def _catcher() -> _Catcher:
    return _catchers[-1] if _catchers and _in_main_thread() else _Catcher()


@contextlib.contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in numbers if _in_main_thread()}
    try:
        for number in before:
            signal.signal(number, handler)
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous or signal.SIG_DFL)


@contextlib.contextmanager
def raising_on_signals() -> Iterator[None]:
    """Has the first signal raise `Interrupted`. The caller's own handler is put back afterwards, and then called."""
    if not _in_main_thread():
        yield
        return
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    catcher = _Catcher()
    try:
        with _handling([each for each in _SIGNALS if not (under_nohup and each == signal.SIGHUP)], catcher.handle):
            _catchers.append(catcher)
            try:
                yield
            finally:
                catcher.cleaning_up = True
                _catchers.pop()
    finally:
        handler = catcher.caught and signal.getsignal(catcher.caught)
        if catcher.caught and callable(handler) and handler is not signal.default_int_handler:
            handler(catcher.caught, None)


@contextlib.contextmanager
def interruptible(then: str) -> Iterator[None]:
    """Ctrl-C, SIGTERM and --deadline end the block, even where they are otherwise ignored. `then` ends the message."""
    began = time.monotonic()

    def handle(number: int, _: FrameType | None) -> None:
        if number != signal.SIGALRM or time.monotonic() - began > _BRIEF_SECONDS:  # the alarm repeats
            raise Interrupted(number, then=then)

    with _handling((signal.SIGINT, signal.SIGTERM, signal.SIGALRM), handle):
        yield


@contextlib.contextmanager
def alarm(seconds: float, ring: Callable[[], None], repeat: float = 0) -> Iterator[None]:
    """Calls `ring`, which may raise, after `seconds` and then every `repeat`. An outer alarm waits for the block."""
    if not _in_main_thread():
        yield
        return
    began, outer, outer_repeat = time.monotonic(), *signal.getitimer(signal.ITIMER_REAL)
    try:
        with _handling([signal.SIGALRM], lambda *_: ring()):
            try:
                signal.setitimer(signal.ITIMER_REAL, max(seconds, _AT_ONCE), repeat)
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        if outer:
            signal.setitimer(signal.ITIMER_REAL, max(began + outer - time.monotonic(), _AT_ONCE), outer_repeat)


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
    """Raises a signal's exception again, since Python swallows one that is raised in a finaliser or a fork hook."""
    _catcher().raise_caught()


def may_interrupt() -> bool:
    """Says whether a signal handler may raise an exception at this moment."""
    return not (_catcher().holding or _catcher().cleaning_up)


def ignore_signals() -> None:
    """Ignores signals until the enclosing `raising_on_signals` ends or, without one, for good."""
    if _catchers:
        _catcher().cleaning_up = True
    elif _in_main_thread():
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
