"""The links of a diagnosis, as a heat map."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from hccl_bench.documents.language import tr
from hccl_bench.documents.plotting.drawing import inline_svg, styled


def heat_map_svg(ranks: Sequence[int], ratios: Mapping[tuple[int, int], float]) -> str:
    """Each measured link's time divided by what is usual for its tier."""
    index = {rank: position for position, rank in enumerate(ranks)}
    cell = -(-len(ranks) // 256)  # beyond this, a cell shows the worst of several links
    grid = np.full((-(-len(ranks) // cell),) * 2, np.nan)
    for (a, b), ratio in ratios.items():
        row, column = index[a] // cell, index[b] // cell
        grid[row, column] = grid[column, row] = np.fmax(grid[row, column], ratio)
    with styled():
        figure = Figure((5.6, 4.6), layout="constrained")
        axes = figure.add_subplot()
        axes.grid(False)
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
        figure.colorbar(image, label=tr("ratio to the tier's usual time"))
        return inline_svg(figure)
