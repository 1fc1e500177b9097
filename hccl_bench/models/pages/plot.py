"""Plots the communication of each layout against the total load of a step."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from hccl_bench.base.errors import UserError
from hccl_bench.documents.language import tr
from hccl_bench.documents.plotting.drawing import fitted, image, inline_svg, styled
from hccl_bench.documents.plotting.style import COLOURS
from hccl_bench.models.survey import Survey

_MOST_TICKS = 9
_LINEAR_UP_TO = 10  # the ratio of the longest time to the shortest


def layout_svg(survey: Survey) -> str:
    with styled():
        return inline_svg(_figure(survey))


def layout_image(survey: Survey, kind: str) -> bytes:
    if not survey.priced or not _curves(survey):
        raise UserError(
            "there is nothing to plot; give a config.json, layouts that hold its weights, "
            "and a --db that has all messages of some step"
        )
    title = tr("{model} on {device}, without compute", model=survey.name, device=survey.machines.price_lists[0].device)
    with styled(title):
        figure = _figure(survey)
        figure.suptitle(fitted(title, 100), x=0.01, ha="left", fontweight="bold")
        return image(figure, kind)


def _curves(survey: Survey) -> dict[str, dict[int, float]]:
    """Returns each layout's time for a step, by load."""
    curves: dict[str, dict[int, float]] = {}
    for ranking in survey.rankings:
        for cost in ranking.costs:
            if cost.step.layout and (time_us := cost.total.time_us):
                curves.setdefault(cost.step.layout.title(), {})[ranking.load] = time_us
    return curves


def _per_token(times_us: dict[int, float]) -> list[float]:
    return [time_us / load for load, time_us in times_us.items()]


def _figure(survey: Survey) -> Figure:
    curves = _curves(survey)
    best = {each.load: cost.total.known_us for each in survey.rankings if (cost := each.cheapest) and cost.lines}
    # There are only so many colours that can be told apart. They go to the layouts that win, then to the next best.
    ranked = sorted(
        curves, key=lambda name: (best.items().isdisjoint(curves[name].items()), min(_per_token(curves[name])))
    )
    colours = dict(zip((name for name in curves if name in ranked[: len(COLOURS)]), COLOURS, strict=False))

    figure = Figure((9.6, 3.6), layout="constrained")
    step, token = figure.subplots(1, 2)
    for name, times_us in curves.items():
        style = {"color": colours.get(name, "#cccccc"), "zorder": 3 if name in colours else 2, "markersize": 3}
        step.plot(list(times_us), list(times_us.values()), "o-", **style)
        token.plot(list(times_us), _per_token(times_us), "o-", label=name if name in colours else None, **style)
    if best:
        least = list(best), _per_token(best)
        token.plot(*least, "*", color="black", markersize=9, zorder=4, label=tr("lowest time per token"))
    counts = sorted({load for times_us in curves.values() for load in times_us})
    ticks = counts[:: -(-len(counts) // _MOST_TICKS)]
    for axes, label in ((step, tr("communication per step (µs)")), (token, tr("communication per token (µs)"))):
        axes.set(xscale="log", yscale="log", xlabel=tr("tokens of all replicas"), ylabel=label)
        axes.set_xticks(ticks, map(str, ticks))
        bottom, top = axes.get_ylim()
        if top > _LINEAR_UP_TO * bottom:
            axes.yaxis.set_major_locator(LogLocator(subs=(1,) if top > 1000 * bottom else (1, 2, 5)))
        else:
            axes.set(yscale="linear", ylim=(0, top))
        axes.yaxis.set_major_formatter("{x:,.8g}")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_minor_locator(NullLocator())
    token.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
