"""The plots, drawn with matplotlib."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, DateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from numpy.typing import NDArray

from hccl_bench.base.errors import UserError, printable
from hccl_bench.base.units import format_size
from hccl_bench.model.result import Result
from hccl_bench.report.language import tr
from hccl_bench.report.panels import COLOURS, Panel, size_panels
from hccl_bench.store.run_folder import Dataset

MAX_EXPORTED_PANELS = 40
STYLE: Any = {
    "font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "hccl-bench", "text.parse_math": False,
    "axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.color": "#e4e4e4",
    "axes.axisbelow": True, "xtick.minor.visible": False, "ytick.minor.visible": False,
}  # fmt: skip


def _powers(low: float, high: float, base: int, most: int) -> list[float]:
    first, last = math.ceil(math.log(low, base) - 1e-9), math.floor(math.log(high, base) + 1e-9)
    step = max(math.ceil((last - first + 1) / most), 1)
    return [float(base) ** power for power in range(first, last + 1, step)]


def _draw(time: Axes, bandwidth: Axes, panel: Panel, across: Callable[[Result], int], label: str) -> None:
    """Both axes hold logarithms on linear scales, which matplotlib draws several times faster."""
    for series in panel.series:
        x = np.log2([float(across(row)) for row in series.rows])
        middle = np.array([row.time_us for row in series.rows], float)
        low = np.array([row.ci_low_us or row.time_us for row in series.rows], float)
        high = np.array([row.ci_high_us or row.time_us for row in series.rows], float)
        rate = np.array([row.busbw_gb_s or row.algbw_gb_s or 0 for row in series.rows], float)
        # A wide interval from few rounds must not flatten the curves.
        low, high = np.maximum(low, middle / 2), np.minimum(high, middle * 2)
        for axes, y, band in (
            (time, np.log10(middle), np.log10([low, high])),
            (bandwidth, rate, rate * middle / [high, low]),
        ):
            axes.plot(x, y, color=series.colour, marker="o", markersize=2.5, linewidth=1.3)
            if (low < high).any():
                axes.fill(
                    np.r_[x, x[::-1]], np.r_[band[0], band[1][::-1]], color=series.colour, alpha=0.16, linewidth=0
                )
    values = sorted({across(row) for series in panel.series for row in series.rows})
    ticks = values if len(values) <= 7 else _powers(values[0], values[-1], 2, 8) or [values[0], values[-1]]
    for axes in (time, bandwidth):
        axes.set_xticks(
            np.log2(np.array(ticks, float)), [format_size(t) if "size" in label else f"{t:g}" for t in ticks]
        )
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlabel(label)
    bottom, top = time.get_ylim()
    steps = (1,) if top - bottom > 2.5 else (1, 2, 5) if top - bottom > 0.8 else (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
    marks = [step * 10.0**power for power in range(math.floor(bottom), math.ceil(top)) for step in steps]
    marks = [mark for mark in marks if bottom <= math.log10(mark) <= top] or [
        float(f"{10 ** ((bottom + top) / 2):.3g}")
    ]
    time.set_yticks(np.log10(marks), [f"{mark:,.7g}" if mark < 1e7 else f"{mark:,.0f}" for mark in marks])
    time.set_ylabel("time (µs)")
    bandwidth.set_ylim(bottom=0)
    bandwidth.locator_params(axis="y", nbins=5)
    bandwidth.set_ylabel("bus bandwidth (GB/s)")


def _saved(figure: Figure, kind: str) -> bytes:
    out = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure.savefig(out, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else None)
    return out.getvalue()


def inline_svg(figure: Figure) -> str:
    text = _saved(figure, "svg").decode()
    return text[text.index("<svg") : text.index("<metadata>")] + text[text.index("</metadata>") + len("</metadata>") :]


def panel_svg(panel: Panel, over_devices: bool = False) -> str:
    """Holds no text of the user's: the page adds the title and legend."""
    with matplotlib.rc_context(STYLE):
        figure = Figure((9.6, 2.9))
        axes = figure.add_axes((0.075, 0.16, 0.4, 0.8)), figure.add_axes((0.57, 0.16, 0.41, 0.8))
        if over_devices:
            _draw(*axes, panel, lambda row: row.num_devices, "devices")
        else:
            _draw(*axes, panel, lambda row: row.size_bytes, "size (bytes)")
        return inline_svg(figure)


def heat_map_svg(ranks: Sequence[int], ratios: Mapping[tuple[int, int], float]) -> str:
    """Each measured link's time over what is usual for its tier."""
    index = {rank: position for position, rank in enumerate(ranks)}
    cell = -(-len(ranks) // 256)  # beyond this, a cell shows the worst of several links
    grid = np.full((-(-len(ranks) // cell),) * 2, np.nan)
    for (a, b), ratio in ratios.items():
        row, column = index[a] // cell, index[b] // cell
        grid[row, column] = grid[column, row] = np.fmax(grid[row, column], ratio)
    with matplotlib.rc_context(STYLE | {"axes.grid": False}):
        figure = Figure((5.6, 4.6), layout="constrained")
        axes = figure.add_subplot()
        top = max([2.0, *ratios.values()])
        image = axes.imshow(
            grid,
            cmap=matplotlib.colormaps["YlOrRd"].with_extremes(bad="#eeeeee"),
            vmin=1,
            vmax=top,
            interpolation="none",
        )
        ticks = range(0, len(grid), -(-len(grid) // 16))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(ticks, [str(ranks[tick * cell]) for tick in ticks])
            axis.set_label_text(tr("rank"))
        for (row, column), ratio in np.ndenumerate(grid if len(grid) <= 12 else grid[:0]):
            if not np.isnan(ratio):
                axes.text(
                    column,
                    row,
                    f"{ratio:.1f}",
                    ha="center",
                    va="center",
                    color="white" if ratio > 0.7 * top else "black",
                )
        figure.colorbar(image, label=tr("time over the tier's usual"))
        return inline_svg(figure)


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
    with matplotlib.rc_context(STYLE):
        figure = Figure((9.6, 2.7))
        axes = figure.add_axes((0.075, 0.17, 0.905, 0.8))
        axes.axhspan(-math.log1p(threshold), math.log1p(threshold), color="#000000", alpha=0.07, linewidth=0)
        axes.axhline(0, color="#555555", linewidth=0.8)
        for ratios, colour in zip(curves, COLOURS, strict=False):
            x, y = np.log2(np.array(list(ratios), float)), np.log(list(ratios.values()))
            axes.plot(x, y, color=colour, marker="o", markersize=3, linewidth=1.3)
        sizes = sorted({size for ratios in curves for size in ratios})
        ticks = sizes if len(sizes) <= 7 else _powers(sizes[0], sizes[-1], 2, 16) or [sizes[0], sizes[-1]]
        axes.set_xticks(np.log2(np.array(ticks, float)), list(map(format_size, ticks)))
        axes.set_xlabel(tr("size (bytes)"))
        _ratio_scale(axes, tr("new time over base"))
        return inline_svg(figure)


def trend_svg(dates: Sequence[datetime], levels: NDArray[np.float64], steps: Sequence[int]) -> str:
    """`levels` has a row of logarithms for each date, and a column for each line. `steps` are places in `dates`."""
    days = np.asarray(date2num([date.replace(tzinfo=None) for date in dates]))
    with matplotlib.rc_context(STYLE):
        figure = Figure((9.6, 2.4))
        axes = figure.add_axes((0.075, 0.17, 0.905, 0.8))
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
        _ratio_scale(axes, tr("time over its median"))
        return inline_svg(figure)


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
    with matplotlib.rc_context(STYLE):
        figure = Figure((10, 3.5 * len(panels)), layout="constrained")
        for panel, (time, bandwidth) in zip(panels, figure.subplots(len(panels), 2, squeeze=False), strict=True):
            _draw(time, bandwidth, panel, lambda row: row.size_bytes, "size (bytes)")
            time.set_title(printable(panel.title)[:70], loc="left", fontweight="bold")
            bandwidth.set_title(printable(measured_on)[:50], loc="right", color="#555555", fontsize=9)
            time.legend(
                time.lines, [printable(series.label)[:60] for series in panel.series], frameon=False, fontsize=8
            )
        return _saved(figure, kind)
