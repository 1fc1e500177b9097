"""Lays out the links of a diagnosis, as tables and as a heat map."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from statistics import median

from hccl_bench.base.units import format_number, format_size
from hccl_bench.documents.document import Block, Details, Paragraph, Plot, Table
from hccl_bench.documents.language import prose, tr
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.topology import NamedTier
from hccl_bench.health.pages.reasons import blind_spots, first_few, remark_sentences
from hccl_bench.health.verdict import Examined

MAX_LISTED_LINKS = 500
_MOST_UNFOLDED_LINKS = 40
_MOST_CELLS, _MOST_LABELS, _MOST_FIGURES = 256, 24, 12  # along one axis of the heat map
_LONGEST_LABEL = 24


def link_blocks(examined: Examined) -> list[Block]:
    diagnosis = examined.diagnosis
    remarks = [Paragraph(text) for text in first_few(remark_sentences(examined))]
    notes = [Paragraph(tr("Note: {note}.", note=note), quiet=True) for note in blind_spots(examined)]
    if not diagnosis.links:
        return [Paragraph(tr("No link was measured.")), *remarks, *notes]
    by_tier: dict[NamedTier, list[float]] = {}
    for link in diagnosis.links:
        by_tier.setdefault(examined.tier_of(link), []).append(link.gb_s)
    tiers = [
        [tier.cell, f"{len(rates):,}", *map(format_number, (min(rates), median(rates), max(rates)))]
        for tier, rates in sorted(by_tier.items())
    ]
    header = [tr("tier"), tr("links"), tr("slowest (GB/s)"), tr("median (GB/s)"), tr("fastest (GB/s)")]
    return [
        Paragraph(_method(examined)),
        Table(header, tiers, ">>>>>"),
        *remarks,
        *notes,
        heat_map(examined, {link.ranks: link.ratio for link in diagnosis.links}),
        _each_link(examined),
    ]


def _method(examined: Examined) -> str:
    size = format_size(examined.diagnosis.size_bytes)
    if not examined.run.traits.first_hand:
        return tr("These are stored results between pairs of hosts, at {size} bytes. Nothing was measured.", size=size)
    method = tr(
        "The two ends of each link sent each other {size} bytes, while other pairs did the same. "
        "The bandwidth is for one direction.",
        size=size,
    )
    late = tr("A late rank's delay lowers the bandwidth of its links. Their ratios do not include that delay.")
    return prose([method, late if examined.diagnosis.delay_subtracted else ""])


def _each_link(examined: Examined) -> Details:
    every = examined.diagnosis.links
    links = sorted(every, key=lambda link: -link.ratio)[:MAX_LISTED_LINKS]
    blamed = {link for finding in examined.findings for link in finding.links}
    listed = Table(
        [tr("one end"), tr("other end"), tr("tier"), "GB/s", tr("ratio to a healthy link's time")],
        [
            [
                *(_end(examined.locations[rank], examined.run.traits.first_hand) for rank in link.ranks),
                examined.tier_of(link).cell,
                format_number(link.gb_s),
                f"{link.ratio:.2f}",
            ]
            for link in links
        ],
        "<<>>>",
        [place for place, link in enumerate(links) if link.ranks in blamed],
    )
    if len(links) < len(every):
        summary = tr("The {count} slowest links (the JSON output has all of them)", count=len(links))
    else:
        summary = tr("Every link, with the slowest first")
    return Details(summary, [listed], open=len(links) <= _MOST_UNFOLDED_LINKS)


def _end(location: RankLocation, has_ranks: bool) -> str:
    if not has_ranks:
        return location.host
    if location.physical is None:
        return tr("{host}, rank {rank}", host=location.host, rank=location.rank)
    return tr("{host}, device {device} (rank {rank})", host=location.host, device=location.physical, rank=location.rank)


def heat_map(examined: Examined, ratios: Mapping[tuple[int, int], float]) -> Plot:
    """Plots the links between hosts or, on a single host, between its ranks. `ratios` are by pair of ranks."""
    in_order = sorted(examined.locations.values(), key=lambda at: at.place)
    caption = tr("A darker cell is a slower link. Grey pairs failed, or were not measured.")
    if len(examined.devices) == 1:
        labels = {at.rank: str(at.rank) for at in in_order}
        sets, axis = [list(labels.values())], tr("rank")
    else:
        labels = {at.rank: at.host for at in in_order}
        sets, axis = hosts_by_set(examined), tr("host")
        more = tr("A cell shows the slowest link between two hosts, or inside one.")
        caption = prose([caption, more, tr("Lines separate the sets of hosts.") if len(sets) > 1 else ""])
    cells = [(labels[a], labels[b], ratio) for (a, b), ratio in ratios.items()]
    broken = (link for each in examined.findings if each.ratio is None for link in each.links)
    failed = {(labels[a], labels[b]) for a, b in broken if a in labels and b in labels}
    caption = prose([caption, tr("A cross marks a link that failed.") if failed else ""])
    return Plot(lambda: _heat_map_svg(sets, axis, cells, failed), caption)


def hosts_by_set(examined: Examined) -> list[list[str]]:
    """Groups the hosts that have ranks by their sets. Those in no set come last."""
    diagnosis = examined.diagnosis
    apart = [each.sets for each in diagnosis.fabric if each.symptom in ("split", "slow")]
    known = diagnosis.sets if len(diagnosis.sets) > 1 else next(iter(apart), ())
    number = {host: place for place, hosts in enumerate(known) for host in hosts}
    sets: dict[int, dict[str, None]] = {}
    for at in sorted(examined.locations.values(), key=lambda at: at.place):
        sets.setdefault(number.get(at.host, len(known)), {})[at.host] = None
    return [list(sets[place]) for place in sorted(sets)]


def _heat_map_svg(
    sets: Sequence[Sequence[str]],
    axis_name: str,
    cells: Sequence[tuple[str, str, float]],
    failed: Collection[tuple[str, str]],
) -> str:
    import matplotlib
    import numpy as np
    from matplotlib.figure import Figure

    from hccl_bench.documents.plotting.drawing import inline_svg, styled

    names = [name for each in sets for name in each]
    index = {name: position for position, name in enumerate(names)}
    cell = -(-len(names) // _MOST_CELLS)  # beyond that many, a cell shows the worst of several links
    grid = np.full((-(-len(names) // cell),) * 2, np.nan)
    for a, b, ratio in cells:
        row, column = index[a] // cell, index[b] // cell
        grid[row, column] = grid[column, row] = np.fmax(grid[row, column], ratio)
    with styled():
        figure = Figure((6.4, 5.4), layout="constrained")
        axes = figure.add_subplot()
        axes.grid(False)
        top = max([2.0, *(ratio for _, _, ratio in cells)])
        colours = matplotlib.colormaps["YlOrRd"].with_extremes(bad="#eeeeee")
        image = axes.imshow(grid, cmap=colours, vmin=1, vmax=top, interpolation="none")
        ticks = range(0, len(grid), -(-len(grid) // _MOST_LABELS))
        labels = [names[tick * cell][:_LONGEST_LABEL] for tick in ticks]
        axes.set_xticks(ticks, labels, rotation=90 if max(map(len, labels)) > 2 else 0, parse_math=False)
        axes.set_yticks(ticks, labels, parse_math=False)
        axes.set(xlabel=axis_name, ylabel=axis_name)
        for edge in accumulate(map(len, sets[:-1])) if len(sets) <= _MOST_LABELS else ():
            axes.axhline(edge / cell - 0.5, color="black", linewidth=0.8)
            axes.axvline(edge / cell - 0.5, color="black", linewidth=0.8)
        crosses = {(index[a] // cell, index[b] // cell) for pair in failed for a, b in (pair, pair[::-1])}
        if crosses:
            axes.plot(*zip(*sorted(crosses), strict=True), "kx", markersize=min(12, 200 / len(grid)))
        for (row, column), ratio in np.ndenumerate(grid if len(grid) <= _MOST_FIGURES else grid[:0]):
            if not np.isnan(ratio) and (row, column) not in crosses:
                colour = "white" if ratio > 0.7 * top else "black"
                axes.text(column, row, f"{ratio:.1f}", ha="center", va="center", color=colour)
        figure.colorbar(image, label=tr("ratio to a healthy link's time"))
        return inline_svg(figure)
