"""Progress on stderr: a bar on a terminal, plain lines in a pipe."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from hccl_bench.base.units import format_size, plural
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Measurement, Result
from hccl_bench.cli.common import tell
from hccl_bench.cli.messages import Messages
from hccl_bench.measure.duration import DurationModel
from hccl_bench.measure.forecast import Forecast
from hccl_bench.plan.plan import Plan
from hccl_bench.timing.estimate import Round

_REDRAW_SECONDS = 0.25
_LINE_SECONDS = 5.0
_STAGES = {
    "roll_call": "the rendezvous",
    "device": "each device alone",
    "host": "each host alone",
    "pairs": "pairs of hosts",
    "together": "all good hosts together",
}


class Progress:
    """Draws only between rounds, with no thread of its own to disturb one."""

    def __init__(self, total: int, seconds_left: Callable[[], float]) -> None:
        self._total, self._done, self._seconds_left = total, 0, seconds_left
        self._began = self._shown = time.monotonic()
        self._stage = ""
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

    def enter_stage(self, name: str, number: int, count: int) -> None:
        """From now on, progress is counted in stages."""
        if (stage := f"stage {number}/{count}: {name}") == self._stage:
            return
        self._stage, self._done, self._shown = stage, 0, time.monotonic()
        if self._bar:
            self._bar.columns = self._bar.columns[0], self._bar.columns[-1]  # the text has the count
            self._bar.update(self._task, completed=number - 1, total=count)
        self._show_stage(stage)

    def _show_stage(self, text: str) -> None:
        if self._bar:
            self._bar.update(self._task, description=text, refresh=True)
        else:
            tell(text)

    def at(self, row: Case, finished: int = 0) -> None:
        self._done += finished
        now = time.monotonic()
        if now - self._shown < (_REDRAW_SECONDS if self._bar else _LINE_SECONDS):
            return
        self._shown = now
        if self._stage:
            done = f", {plural(self._done, 'test')} done" if self._done else ""
            self._show_stage(f"{self._stage}{done}, {format_clock(now - self._began)} so far")
            return
        remaining = f"{format_clock(self._seconds_left())} left, "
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


def format_clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


class MessagesAndProgress(Messages):
    def started(self, plan: Plan, cases: Sequence[Case]) -> None:
        self._forecast = Forecast(DurationModel(plan, os.cpu_count()), cases)
        self._heard = time.monotonic()
        self._soak_ends = self._heard + (plan.options.soak or 0)
        self._progress = Progress(len(cases), self._seconds_left)

    def _seconds_left(self) -> float:
        return max(self._forecast.seconds_left(), self._soak_ends - time.monotonic())

    def _lap(self) -> float:
        """Returns the seconds since the last call."""
        before, self._heard = self._heard, time.monotonic()
        return self._heard - before

    def stage(self, name: str, stages: Sequence[str]) -> None:
        self._progress.enter_stage(_STAGES.get(name, name), stages.index(name) + 1, len(stages))

    def added(self, cases: Sequence[Case]) -> None:
        self._forecast.add(cases)
        self._progress.grow(len(cases))

    def replaced(self, old: Sequence[Case], new: Sequence[Case]) -> None:
        self._forecast.drop(old[0])
        self._forecast.add(new)

    def sampled(self, case: Case, taken: Round) -> None:
        self._forecast.sampled(case, self._lap(), taken.elapsed)
        self._progress.at(case)

    def finished(self, results: Sequence[Result]) -> None:
        seconds = self._lap()
        if isinstance(results[0], Measurement):
            self._forecast.finished(results[0], seconds)
        else:
            self._forecast.drop(results[0])
        self._progress.at(results[0], len(results))

    def ended(self) -> None:
        self._progress.close()
