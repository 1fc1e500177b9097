"""Plots a figure over the dates. It uses a template, since matplotlib would take most of a long history's time."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import numpy as np

from hccl_bench.documents.formats import filled
from hccl_bench.documents.language import tr
from hccl_bench.documents.plotting.style import COLOURS, ratio_marks
from hccl_bench.regression.history.change_points import Levels
from hccl_bench.regression.history.trends import Trend
from hccl_bench.store.past_runs import PastRun

WIDTH, HEIGHT = 920, 210
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 42, 8, HEIGHT - 24  # the edges of the plot itself
_LEAST_RANGE = 0.12  # either way, or a steady curve's noise would fill the plot
_MOST_DOTS, _MOST_DATES = 60, 8
_DAY = timedelta(days=1)
_DATE_STEPS = (
    *(timedelta(minutes=minutes) for minutes in (10, 30, 60, 180, 360, 720)),
    *(days * _DAY for days in (1, 2, 7, 14, 28, 56, 91, 182, 364)),
)


def trend_svg(trend: Trend) -> str:
    low, high = min(1.1 * np.nanmin(trend.levels), -_LEAST_RANGE), max(1.1 * np.nanmax(trend.levels), _LEAST_RANGE)
    steps = [point.place for point in trend.change_points]
    return _svg(trend.runs, trend.levels, (low, high), ratio_marks(low, high), tr("ratio to the median time"), steps)


def figure_svg(runs: Sequence[PastRun], values: Levels, label: str) -> str:
    """Plots one figure of a host, on a linear scale."""
    ticks = _round_ticks(float(values.min()), float(values.max()))
    return _svg(runs, values[:, None], (ticks[0], ticks[-1]), {tick: f"{tick:g}" for tick in ticks}, label, ())


def _round_ticks(low: float, high: float) -> list[float]:
    """Returns a few round numbers that enclose the range."""
    least = (high - low) / 4 or 1
    step = next(each for factor in (1, 2, 5, 10) if (each := factor * 10 ** math.floor(math.log10(least))) >= least)
    return [count * step for count in range(math.floor(low / step), math.floor(high / step) + 2)]


def _svg(
    runs: Sequence[PastRun],
    columns: Levels,
    limits: tuple[float, float],
    marks: Mapping[float, str],
    label: str,
    steps: Sequence[int],
) -> str:
    zone = runs[-1].started.tzinfo  # one for all, so that the runs stay in their order
    dates = [run.started.astimezone(zone).replace(tzinfo=None) for run in runs]
    margin = max((dates[-1] - dates[0]) / 50, timedelta(minutes=10))
    first, last = dates[0] - margin, dates[-1] + margin

    def across(moments: Sequence[datetime]) -> list[float]:
        return [round(LEFT + (RIGHT - LEFT) * ((moment - first) / (last - first)), 1) for moment in moments]

    def up(levels: Sequence[float]) -> list[float]:
        return list(np.interp(levels, limits, (BOTTOM, TOP)).round(1).tolist())

    xs, lines = across(dates), []
    for levels, colour in zip(columns.T, COLOURS, strict=False):
        points = [(x, y, run.name) for x, y, run in zip(xs, up(levels), runs, strict=True) if not math.isnan(y)]
        path = " ".join(f"{x:g},{y:g}" for x, y, _ in points)
        lines.append((colour, path, points if len(points) <= _MOST_DOTS else []))
    days = _date_marks(first, last)
    return filled(
        "trend.svg",
        size=(WIDTH, HEIGHT),
        edges=(LEFT, RIGHT, TOP, BOTTOM),
        label=label,
        ratios=zip(up(list(marks)), marks.values(), strict=True),
        dates=zip(across(list(days)), days.values(), strict=True),
        lines=lines,
        steps=[(xs[place], runs[place].name) for place in steps],
    )


def _date_marks(first: datetime, last: datetime) -> dict[datetime, str]:
    least = (last - first) / _MOST_DATES
    step = next((each for each in _DATE_STEPS if each >= least), (least.days + 1) * _DAY)
    midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
    start = midnight + min(step, _DAY) * ((first - midnight) // min(step, _DAY) + 1)
    marks = (start + count * step for count in range((last - start) // step + 1))
    return {mark: f"{mark:%Y-%m-%d}" if step >= _DAY else f"{mark:%m-%d %H:%M}" for mark in marks}
