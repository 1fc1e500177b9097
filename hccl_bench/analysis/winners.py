"""Which value of an axis, such as a setting or an algorithm, is fastest over which sizes."""

from dataclasses import dataclass, replace
from itertools import groupby
from statistics import geometric_mean
from typing import Any

from hccl_bench.model.case import AXES, Curve
from hccl_bench.model.result import Measurement, Result, timed_and_right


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
    fields: dict[Curve, dict[int, list[Measurement]]] = {}
    usual: dict[str, Any] = {axis: AXES[axis].default}
    for row in timed_and_right(rows):
        fields.setdefault(replace(row.curve, **usual), {}).setdefault(row.size_bytes, []).append(row)
    found = []
    for curve, by_size in fields.items():
        races = [sorted(race, key=lambda row: row.time_us) for _, race in sorted(by_size.items()) if len(race) > 1]
        stretches = [
            _stretch(winner, list(won)) for winner, won in groupby(races, key=lambda race: getattr(race[0], axis))
        ]
        found += [Contest(curve.title(), stretches)] if stretches else []
    return found


def _stretch(winner: str, races: list[list[Measurement]]) -> Stretch:
    leads = [race[1].time_us / race[0].time_us for race in races]
    apart = [lead - 1 > race[0].uncertainty + race[1].uncertainty for lead, race in zip(leads, races, strict=True)]
    return Stretch(
        winner, races[0][0].size_bytes, races[-1][0].size_bytes, geometric_mean(leads), 2 * sum(apart) > len(apart)
    )
