"""Plots of one time divided by another: a comparison by size, and a history by date."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, DateFormatter, date2num
from matplotlib.figure import Figure
from numpy.typing import NDArray

from hccl_bench.base.units import format_size
from hccl_bench.report.drawing import fit_margins, inline_svg, set_doubling_ticks, styled
from hccl_bench.report.language import tr
from hccl_bench.report.panels import COLOURS


def _ratio_scale(axes: Axes, label: str) -> None:
    """For logarithms of ratios, so that twice and half the time are equally far from 1."""
    bottom, top = axes.get_ylim()
    span = top - bottom
    if span > 2:
        marks = [2.0 ** (power * math.ceil(span / 5)) for power in range(-20, 21)]
    elif span > 0.9:
        marks = [0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 7]
    else:
        marks = [step / (10 if span > 0.4 else 20) for step in range(1, 60)]
    marks = [mark for mark in marks if bottom <= math.log(mark) <= top]
    axes.set_yticks(np.log(marks), [f"{mark:.3g}" for mark in marks])
    axes.set_ylabel(label)


def ratio_svg(curves: Sequence[Mapping[int, float]], threshold: float) -> str:
    """Each curve maps sizes to the new time over the base's, and has the next of COLOURS."""
    with styled():
        figure = Figure((9.6, 2.7))
        axes = figure.add_subplot()
        axes.axhspan(-math.log1p(threshold), math.log1p(threshold), color="#000000", alpha=0.07, linewidth=0)
        axes.axhline(0, color="#555555", linewidth=0.8)
        for ratios, colour in zip(curves, COLOURS, strict=False):
            x, y = np.log2(np.array(list(ratios), float)), np.log(list(ratios.values()))
            axes.plot(x, y, color=colour, marker="o", markersize=3, linewidth=1.3)
        sizes = sorted({size for ratios in curves for size in ratios})
        set_doubling_ticks(axes, sizes, 16, format_size)
        axes.set_xlabel(tr("size (bytes)"))
        _ratio_scale(axes, tr("new time / base time"))
        fit_margins(figure)
        return inline_svg(figure)


def trend_svg(dates: Sequence[datetime], levels: NDArray[np.float64], steps: Sequence[int]) -> str:
    """`levels` has a row of logarithms for each date, and a column for each line. `steps` are places in `dates`."""
    days = np.asarray(date2num([date.replace(tzinfo=None) for date in dates]))
    with styled():
        figure = Figure((9.6, 2.4))
        axes = figure.add_subplot()
        for line, colour in zip(levels.T, COLOURS, strict=False):
            known, marker = ~np.isnan(line), "o" if len(dates) <= 60 else ""
            axes.plot(days[known], line[known], color=colour, marker=marker, markersize=2.5, linewidth=1.1)
        for step in steps:
            axes.axvline(days[step], color="#9c0018", linestyle="--", linewidth=1)
        bottom, top = axes.get_ylim()
        axes.set_ylim(min(bottom, -0.12), max(top, 0.12))  # or a steady curve's noise would fill the plot
        if np.ptp(days) < 1 / 24:
            axes.set_xlim(days.min() - 1 / 48, days.max() + 1 / 48)
        axes.xaxis.set_major_locator(AutoDateLocator(minticks=3, maxticks=8))
        axes.xaxis.set_major_formatter(DateFormatter("%Y-%m-%d" if np.ptp(days) >= 4 else "%m-%d %H:%M"))
        _ratio_scale(axes, tr("ratio to the median time"))
        fit_margins(figure)
        return inline_svg(figure)
