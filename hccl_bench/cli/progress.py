"""Progress on stderr: a bar on a terminal, plain lines in a pipe."""

import contextlib
import sys
import time
from collections.abc import Sequence
from typing import Any

from hccl_bench.base.units import format_size
from hccl_bench.cli.common import tell
from hccl_bench.cli.messages import Messages
from hccl_bench.model.case import Case
from hccl_bench.model.result import Result
from hccl_bench.plan.plan import Plan

_REDRAW_SECONDS = 0.25
_LINE_SECONDS = 5.0


class Progress:
    """Draws only between rounds, with no thread of its own to disturb one."""

    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._started = self._shown = time.monotonic()
        self._bar: Any = None
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, TextColumn
            from rich.progress import Progress as Bar

            columns = BarColumn(20), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
            self._bar = Bar(
                *columns, console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._task = self._bar.add_task("starting the ranks", total=total)
            self._bar.start()

    def grow(self, cases: int) -> None:
        self._total += cases

    def at(self, row: Case, finished: int = 0) -> None:
        self._done += finished
        now = time.monotonic()
        if now - self._shown < (_REDRAW_SECONDS if self._bar else _LINE_SECONDS):
            return
        self._shown = now
        left = round((now - self._started) / self._done * (self._total - self._done)) if self._done else None
        remaining = "" if left is None else f"{left // 60}:{left % 60:02} left, "
        if self._bar:
            case = f"{row.collective} {row.dtype} x{row.num_devices} {format_size(row.size_bytes)}"
            self._bar.update(
                self._task, completed=self._done, total=self._total, description=remaining + case, refresh=True
            )
        else:
            tell(f"{self._done}/{self._total} cases, {remaining}at {row.title()}")

    def close(self) -> None:
        if self._bar:
            with contextlib.suppress(OSError):
                self._bar.stop()


class MessagesAndProgress(Messages):
    def started(self, plan: Plan, cases: Sequence[Case]) -> None:
        self._progress = Progress(len(cases))

    def added(self, cases: Sequence[Case]) -> None:
        self._progress.grow(len(cases))

    def sampled(self, case: Case) -> None:
        self._progress.at(case)

    def finished(self, results: Sequence[Result]) -> None:
        self._progress.at(results[0], len(results))

    def ended(self) -> None:
        self._progress.close()
