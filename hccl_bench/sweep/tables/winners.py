"""Finds and says which value of an axis, such as a setting or an algorithm, is fastest over which sizes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

from hccl_bench.cases.case import AXES
from hccl_bench.cases.result import Result, timed_and_right
from hccl_bench.documents.language import labelled, tr
from hccl_bench.documents.titles import curve_title
from hccl_bench.documents.wording import size_span
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.timing.estimate import clearly_faster

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Stretch:
    winner: str
    first_bytes: int
    last_bytes: int
    lead: float  # the runner-up's time over the winner's
    clear: bool  # their intervals are apart at most of its sizes


@dataclass(frozen=True)
class Contest:
    title: str
    stretches: list[Stretch]


def contests(rows: list[Result], axis: str) -> list[Contest]:
    import pandas as pd  # only a sweep with rivals needs it

    usual: dict[str, Any] = {axis: AXES[axis].default}
    frame = pd.DataFrame(
        [
            (replace(row.curve, **usual), row.size_bytes, getattr(row, axis), row.time_us, row)
            for row in timed_and_right(rows)
        ],
        columns=["curve", "size", "rival", "time", "row"],
    )
    frame["curve"], curves = pd.factorize(frame["curve"])
    frame = frame.sort_values(["curve", "size", "time"], kind="stable")
    place = frame.groupby(["curve", "size"]).cumcount()
    races = frame[place == 0].merge(frame[place == 1], on=["curve", "size"], suffixes=("", "_next"))
    races["lead"] = races["time_next"] / races["time"]
    races["apart"] = list(map(clearly_faster, races["row"], races["row_next"]))
    races["stretch"] = (races["rival"] != races["rival"].shift()).cumsum()
    return [
        Contest(curves[own["curve"].iloc[0]].title(), [_stretch(won) for _, won in own.groupby("stretch")])
        for _, own in races.groupby("curve")
    ]


def _stretch(won: "pd.DataFrame") -> Stretch:
    first, last = int(won["size"].min()), int(won["size"].max())
    return Stretch(won["rival"].iloc[0], first, last, geometric_mean(won["lead"]), bool(won["apart"].mean() > 0.5))


def winners(rows: list[Result]) -> Iterator[tuple[str, list[str]]]:
    """Yields a heading for each curve that has rivals, with a line for each stretch of sizes."""
    rows = [row for row in rows if row.collective in COLLECTIVES or not row.compute_us]  # fusing has its own summary
    for axis in ("env", "algorithm"):
        if len({getattr(row, axis) for row in rows}) < 2:
            continue
        usual: dict[str, Any] = {axis: AXES[axis].default}
        curves = (replace(curve, **usual) for curve in {row.curve for row in rows})
        titles = {curve.title(): curve_title(curve) for curve in curves}
        for contest in contests(rows, axis):
            title = titles.get(contest.title, contest.title)
            if axis == "env":
                heading = tr("Fastest setting for {curve}", curve=title)
            else:
                heading = tr("Fastest algorithm for {curve}", curve=title)
            yield heading, list(map(_line, contest.stretches))


def _line(stretch: Stretch) -> str:
    values = {"winner": stretch.winner or tr("no further setting"), "lead": f"{stretch.lead:.2f}"}
    if stretch.clear:
        text = tr("{winner} (the next best takes {lead} times as long)", **values)
    else:
        text = tr("{winner} (the next best takes {lead} times as long, which is within noise)", **values)
    return labelled(size_span(stretch.first_bytes, stretch.last_bytes), text)
