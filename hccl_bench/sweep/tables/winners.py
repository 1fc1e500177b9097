"""Finds which value of an axis, such as a setting or an algorithm, is fastest over which sizes."""

from dataclasses import dataclass, replace
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

from hccl_bench.cases.case import AXES
from hccl_bench.cases.result import Result, timed_and_right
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
