"""Plots the new time divided by the base time, against the size."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from hccl_bench.base.units import format_size
from hccl_bench.documents.language import tr
from hccl_bench.documents.plotting.drawing import fit_margins, inline_svg, set_doubling_ticks, styled
from hccl_bench.documents.plotting.style import COLOURS, ratio_marks


def ratio_svg(curves: Sequence[Mapping[int, float]], threshold: float) -> str:
    """Draws curves that map sizes to ratios. They get the colours of COLOURS in order."""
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
        marks = ratio_marks(*axes.get_ylim())
        axes.set_yticks(list(marks), list(marks.values()))
        axes.set_ylabel(tr("new time / base time"))
        fit_margins(figure)
        return inline_svg(figure)
