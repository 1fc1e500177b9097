"""A soak's times against the clock."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from statistics import median

from matplotlib.dates import AutoDateLocator, DateFormatter, date2num
from matplotlib.figure import Figure

from hccl_bench.documents.language import tr
from hccl_bench.documents.plotting.drawing import inline_svg, styled
from hccl_bench.soak.summary import CaseHistory
from hccl_bench.store.soak_log import SoakLog

_MOST_LINES = 40


def soak_svg(
    log: SoakLog, cases: Sequence[CaseHistory], case_colour: str, median_colour: str, event_colours: Mapping[str, str]
) -> str:
    """Draws a single case in microseconds, and each of several against its own start."""
    last = log.periods[-1]
    began = last.at - timedelta(seconds=last.seconds)

    def clock(seconds: Sequence[float]) -> list[float]:
        return [_on_axis(began + timedelta(seconds=each)) for each in seconds]

    lines = []
    together: dict[float, list[float]] = {}
    for case in cases:
        unit = case.first_us if len(cases) > 1 else 1
        lines.append((case.seconds, [us / unit for us in case.medians_us]))
        for seconds, value in zip(*lines[-1], strict=True):
            together.setdefault(seconds, []).append(value)
    moments = sorted(together)
    with styled():
        figure = Figure((9.6, 3.4), layout="constrained")
        marks, axes = figure.subplots(2, sharex=True, height_ratios=(1, 8))
        for times, values in lines[:: -(-len(lines) // _MOST_LINES)]:
            axes.plot(clock(times), values, color=case_colour, linewidth=0.7)
        middle = [median(together[moment]) for moment in moments]
        axes.plot(clock(moments), middle, color=median_colour, linewidth=1.5, marker="o", markersize=2)
        axes.set_ylim(0, max(1.25 * max(middle), min(axes.get_ylim()[1], 3 * max(middle))))
        axes.set_ylabel(tr("ratio to the time at the start") if len(cases) > 1 else tr("time (µs)"))
        axes.set_xlim(clock([0, max(last.seconds * 1.01, 5)]))
        axes.xaxis.set_major_locator(AutoDateLocator(minticks=3, maxticks=9))
        axes.xaxis.set_major_formatter(DateFormatter("%H:%M:%S" if last.seconds < 12 * 3600 else "%m-%d %H:%M"))
        axes.set_xlabel(tr("time of day, starting on {date}", date=f"{began:%Y-%m-%d}"))
        for height, (kind, colour) in enumerate(event_colours.items()):
            marks.vlines(_marks(log, kind), -height - 0.9, -height, colors=colour, linewidth=1.5)
        marks.set_ylim(-len(event_colours), 0)
        marks.set_axis_off()
        return inline_svg(figure)


def _marks(log: SoakLog, kind: str) -> list[float]:
    """Returns the times of the listed events of this kind, and of the later periods that counted more of them."""
    listed = [event.at for event in log.events if event.kind == kind]
    counted = [
        period.at
        for before, period in zip(log.periods, log.periods[1:], strict=False)
        if listed
        and before.at > listed[-1]
        and any({"wrong": case.wrong, "stall": case.stalls}.get(kind) for case in period.cases)
    ]
    return [_on_axis(moment) for moment in listed + counted]


def _on_axis(moment: datetime) -> float:
    """Returns the time as the clock showed it, whatever the reader's time zone."""
    return float(date2num(moment.replace(tzinfo=None)))
