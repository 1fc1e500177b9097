"""Draws a report's plots of time and bandwidth, against the size or the number of devices."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_size
from hccl_bench.cases.result import Result
from hccl_bench.documents.language import current, tr
from hccl_bench.documents.plotting.drawing import fit_margins, fitted, image, inline_svg, set_doubling_ticks, styled
from hccl_bench.documents.plotting.panels import Panel, size_panels
from hccl_bench.store.run_folder import Dataset

MAX_EXPORTED_PANELS = 40


def _x(rows: Sequence[Result], over_devices: bool) -> list[int]:
    return [row.num_devices if over_devices else row.size_bytes for row in rows]


def _times(rows: Sequence[Result]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Returns the times, and the two ends of their intervals."""
    middle = np.array([row.time_us for row in rows], float)
    low = np.array([row.ci_low_us or row.time_us for row in rows], float)
    high = np.array([row.ci_high_us or row.time_us for row in rows], float)
    # A wide interval from few rounds must not flatten the curves.
    return middle, np.array([np.maximum(low, middle / 2), np.minimum(high, middle * 2)])


def _line(axes: Axes, across: list[int], y: NDArray[np.float64], band: NDArray[np.float64] | None, colour: str) -> None:
    """Draws one curve. Its logarithms go on linear scales, which matplotlib draws several times faster."""
    x = np.log2(np.array(across, float))
    axes.plot(x, y, color=colour, marker="o", markersize=2.5, linewidth=1.3)
    if band is not None and (band[0] != band[1]).any():
        axes.fill(np.r_[x, x[::-1]], np.r_[band[0], band[1][::-1]], color=colour, alpha=0.16, linewidth=0)


def _label_x(axes: Axes, panel: Panel, over_devices: bool) -> None:
    values = sorted({value for series in panel.series for value in _x(series.rows, over_devices)})
    set_doubling_ticks(axes, values, 8, "{:g}".format if over_devices else format_size)
    axes.set_xlabel(tr("devices") if over_devices else tr("size (bytes)"))


def _draw_times(axes: Axes, panel: Panel, over_devices: bool) -> None:
    for series in panel.series:
        middle, ends = _times(series.rows)
        _line(axes, _x(series.rows, over_devices), np.log10(middle), np.log10(ends), series.colour)
    _label_x(axes, panel, over_devices)
    bottom, top = axes.get_ylim()
    steps = (1,) if top - bottom > 2.5 else (1, 2, 5) if top - bottom > 0.8 else (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
    marks = [step * 10.0**power for power in range(math.floor(bottom), math.ceil(top)) for step in steps]
    marks = [mark for mark in marks if bottom <= math.log10(mark) <= top] or [
        float(f"{10 ** ((bottom + top) / 2):.3g}")
    ]
    axes.set_yticks(np.log10(marks), [f"{mark:,.7g}" if mark < 1e7 else f"{mark:,.0f}" for mark in marks])
    axes.set_ylabel(tr("time (µs)"))


def _draw_second(axes: Axes, panel: Panel, over_devices: bool) -> None:
    column = panel.second_column
    for series in panel.series:
        if rows := [row for row in series.rows if getattr(row, column) is not None]:
            y = np.array([getattr(row, column) for row in rows], float)
            middle, ends = _times(rows)
            _line(axes, _x(rows, over_devices), y, None if column == "hidden" else y * middle / ends, series.colour)
    _label_x(axes, panel, over_devices)
    bottom, top = axes.get_ylim()
    axes.set_ylim((min(bottom, 0), max(top, 1)) if column == "hidden" else (0, top))
    axes.locator_params(axis="y", nbins=5)
    labels = {
        "busbw_gb_s": tr("bus bandwidth (GB/s)"),
        "hidden": tr("hidden share of the shorter part"),
        "algbw_gb_s": tr("algorithm bandwidth (GB/s)"),
    }
    axes.set_ylabel(labels[column])


@cache
def _canvas(role: str, language: str) -> Figure:
    """Returns a figure that a page's panels share, because making one takes as long as drawing it."""
    figure = Figure((4.8, 2.9))
    figure.add_subplot()
    return figure


def _emptied(axes: Axes) -> Axes:
    for artist in (*axes.lines, *axes.patches):
        artist.remove()
    axes.relim()
    axes.set_autoscale_on(True)
    return axes


def panel_svg(panel: Panel, over_devices: bool = False) -> str:
    """Draws two images, which a phone shows one under the other. The page adds the title and legend."""
    images = []
    with styled():
        for draw in (_draw_times, _draw_second):
            figure = _canvas(draw.__name__, current())
            draw(_emptied(figure.axes[0]), panel, over_devices)
            fit_margins(figure)
            images.append(inline_svg(figure))
    return "".join(images)


def export_image(datasets: list[Dataset], kind: str) -> bytes:
    panels = size_panels(datasets)
    if not panels:
        raise UserError("there is nothing to plot: no case was measured")
    if len(panels) > MAX_EXPORTED_PANELS:
        raise UserError(
            f"{len(panels)} panels are over the limit of {MAX_EXPORTED_PANELS} for one image; use --format html"
        )
    measured_on = ", ".join(
        dict.fromkeys(f"{row.backend} {row.device}".strip() for d in datasets for row in d.rows[:1])
    )
    names = [name for panel in panels for name in (panel.title, *(series.label for series in panel.series))]
    with styled("".join([measured_on, *names])):
        figure = Figure((10, 3.5 * len(panels)), layout="constrained")
        for panel, (time, second) in zip(panels, figure.subplots(len(panels), 2, squeeze=False), strict=True):
            _draw_times(time, panel, over_devices=False)
            _draw_second(second, panel, over_devices=False)
            time.set_title(fitted(panel.title, 66, lines=2), loc="left", fontweight="bold")
            second.set_title(fitted(measured_on, 40), loc="right", color="#555555", fontsize=9)
            labels = [fitted(series.label, 60, lines=2) for series in panel.series]
            time.legend(time.lines, labels, framealpha=0.75, edgecolor="none", fontsize=8)
        return image(figure, kind)
