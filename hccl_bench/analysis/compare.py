"""Whether one set of runs is slower than another, allowing for noise, drift and the number of cases."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from statistics import NormalDist, fmean, median
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.model.result import Result
from hccl_bench.store.run_folder import Dataset

FALSE_ALARMS = 0.02  # the chance, over all tests together, that noise alone makes one fail
_LEAST_NOISE = 0.005
_MAD_TO_SIGMA = 1.4826
_CURVES_FOR_SCATTER = 6

Key = tuple[Any, ...]
Side = dict[Key, list[Result | None]]  # a case's row in each run


@dataclass
class CaseVerdict:
    base: list[Result | None]
    new: list[Result | None]
    row: Result  # one of the new side's, for its axes
    base_us: float
    new_us: float
    noise: float = 0.0  # the standard error of the log ratio
    verdict: str = "same"  # or slower, faster, unsure

    @property
    def log_ratio(self) -> float:
        return math.log(self.new_us / self.base_us)


@dataclass
class CurveVerdict:
    cases: list[CaseVerdict]
    verdict: str = "same"
    ratio: float = 1.0  # over `stretch`
    stretch: list[CaseVerdict] = field(default_factory=list)  # the sizes that the verdict is about


@dataclass
class Comparison:
    curves: list[CurveVerdict]
    now_wrong: list[Result]
    only_base: list[Result]
    only_new: list[Result]
    differences: dict[str, tuple[str, str]]
    notes: list[str]

    @property
    def regressed(self) -> bool:
        return bool(self.now_wrong) or any(curve.verdict == "slower" for curve in self.curves)


def compare(base: list[Dataset], new: list[Dataset], threshold: float) -> Comparison:
    """`threshold` is a fraction."""
    notes = []
    tiered = all(any(row.topology_tier is not None for run in side for row in run.rows) for side in (base, new))
    before, after = (_cases(side, tiered) for side in (base, new))
    curves: dict[Key, list[CaseVerdict]] = {}
    for key in filter(before.__contains__, after):
        old, fresh = _present(before[key]), _present(after[key])
        if len(timings := {row.timing for row in old + fresh if row.timing}) > 1:
            raise UserError(f"{fresh[0].title()} has {' and '.join(sorted(timings))} timing, which cannot be compared")
        base_us, new_us = (math.exp(fmean(math.log(row.time_us or 1) for row in rows)) for rows in (old, fresh))
        curves.setdefault(key[:-1], []).append(CaseVerdict(before[key], after[key], fresh[0], base_us, new_us))
    wrong = [row for run in new for row in run.rows if row.status == "wrong"]
    if not curves and not wrong:
        first = [
            next((_present(rows)[0].title() for rows in side.values()), "nothing measured") for side in (before, after)
        ]
        raise UserError(f"no case in common: the base starts with '{first[0]}', the new side with '{first[1]}'")
    if len(base) == 1 and len(new) == 1:
        notes.append(
            "with one run a side, drift between runs is unknown; give several, joined by commas, to measure it"
        )
    if any(not row.timing for run in base + new for row in run.rows):
        notes.append("some database rows are of unknown timing; make sure that both sides were timed alike")
    verdicts = [CurveVerdict(sorted(cases, key=attrgetter("row.size_bytes"))) for cases in curves.values()]
    _Judge(verdicts, threshold).judge()
    return Comparison(verdicts, wrong, _only(before, after), _only(after, before), _differences(base, new), notes)


def _only(side: Side, other: Side) -> list[Result]:
    return [_present(rows)[0] for key, rows in side.items() if key not in other]


def _cases(runs: list[Dataset], tiered: bool) -> Side:
    """Without `tiered`, one side is an imported log that does not know its tier."""
    axes = attrgetter(*(a for a in CURVE_AXES if a not in ("timing", "algorithm") and (tiered or a != "topology_tier")))
    side: Side = {}
    for index, run in enumerate(runs):
        for row in run.rows:
            if row.status == "ok":
                # A database does not tell these two apart.
                algorithm = "native" if row.algorithm == "bytes" else row.algorithm
                rows = side.setdefault((*axes(row), algorithm, row.curve[-1], row.size_bytes), [None] * len(runs))
                if (known := rows[index]) and known.topology_tier != row.topology_tier:
                    raise UserError(f"{run.name} has several tiers, and the other side none; import that with --tier")
                rows[index] = known or row
    return side


def _present(rows: list[Result | None]) -> list[Result]:
    return [row for row in rows if row]


def _robust_sigma(values: list[float]) -> float:
    middle = median(values)
    return _MAD_TO_SIGMA * median(abs(value - middle) for value in values)


def _variance_of_mean(values: list[float]) -> float:
    mean = fmean(values) if values else 0.0
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1) / len(values) if len(values) > 1 else 0.0


class _Judge:
    def __init__(self, curves: list[CurveVerdict], threshold: float) -> None:
        self.curves, self.limit = curves, math.log1p(threshold)
        self.cases = [case for curve in curves for case in curve.cases]

    def judge(self) -> None:
        if not self.cases:
            return
        self._estimate_noise()
        tests = len(self.cases) + sum(len(_stretches(curve.cases)) for curve in self.curves)
        self.z = NormalDist().inv_cdf(1 - FALSE_ALARMS / tests)
        self.shift = median(case.log_ratio for case in self.cases)
        middles = [median(case.log_ratio for case in curve.cases) for curve in self.curves]
        # How much whole curves wander, which neither the rounds nor neighbouring sizes reveal.
        self.scatter = _robust_sigma(middles) if len(middles) >= _CURVES_FOR_SCATTER else 0.0
        self.z_curves = NormalDist().inv_cdf(1 - FALSE_ALARMS / len(middles))
        for curve in self.curves:
            for case in curve.cases:
                case.verdict = self._test([case])[0]
            self._judge_curve(curve)

    def _estimate_noise(self) -> None:
        """A few rounds can understate a case's noise, so it is never taken for less than is typical."""
        for case in self.cases:
            sides = (_present(case.base), _present(case.new))
            case.noise = math.sqrt(
                sum(sum((row.uncertainty / 2) ** 2 for row in rows) / len(rows) ** 2 for rows in sides)
            )
        jumps = [b.log_ratio - a.log_ratio for curve in self.curves for a, b in pairwise(curve.cases)]
        roughness = _robust_sigma(jumps) / math.sqrt(2) if len(jumps) >= 4 else 0.0
        floor = max(roughness, median(case.noise for case in self.cases), _LEAST_NOISE)
        for case in self.cases:
            case.noise = max(case.noise, floor)

    def _test(self, cases: list[CaseVerdict]) -> tuple[str, float]:
        """The verdict on these cases together, and their log ratio."""
        weights = [case.noise**-2 for case in cases]
        change = sum(weight * case.log_ratio for weight, case in zip(weights, cases, strict=True)) / sum(weights)
        size, sign = abs(change), math.copysign(1, change)
        if size <= self.limit:
            return "same", change
        # Where the run as a whole moved the other way, that hides part of the change.
        hidden = max(-sign * self.shift, 0)
        margin = size + min(hidden, self.limit) - self.z / math.sqrt(sum(weights)) - self.limit
        if margin <= 0 or size <= max(self.z_curves * self.scatter, 2.5 * self._drift(cases)):
            return "unsure", change
        return "slower" if change > 0 else "faster", change

    def _drift(self, cases: list[CaseVerdict]) -> float:
        """The standard error of the change, from how each side's runs differ among themselves."""
        variance = 0.0
        for rows, mean in (("base", "base_us"), ("new", "new_us")):
            runs = zip(*(getattr(case, rows) for case in cases), strict=True)
            offsets = [
                [math.log(row.time_us / getattr(c, mean)) for row, c in zip(run, cases, strict=True) if row]
                for run in runs
            ]
            variance += _variance_of_mean([fmean(run) for run in offsets if run])
        return math.sqrt(variance)

    def _judge_curve(self, curve: CurveVerdict) -> None:
        flagged = [[case] for case in curve.cases if case.verdict in ("slower", "faster")]
        tested = [(self._test(stretch), stretch) for stretch in [*_stretches(curve.cases), *flagged]]
        (curve.verdict, change), curve.stretch = tested[0]
        for verdict in ("faster", "slower"):
            if found := [each for each in tested if each[0][0] == verdict]:
                # The stretch that stands out most: large in its change, and long.
                (curve.verdict, change), curve.stretch = max(
                    found, key=lambda each: abs(each[0][1]) * len(each[1]) ** 0.5
                )
        curve.ratio = math.exp(change)


def _stretches(cases: list[CaseVerdict]) -> list[list[CaseVerdict]]:
    """The whole curve, then its largest and its smallest sizes in growing numbers."""
    lengths = sorted({round(1.4**power) for power in range(2, 40)} & set(range(2, len(cases))))
    return [cases, *(cases[-length:] for length in lengths), *(cases[:length] for length in lengths)]


def _differences(base: list[Dataset], new: list[Dataset]) -> dict[str, tuple[str, str]]:
    def described(runs: list[Dataset]) -> dict[str, str]:
        facts = [
            run.facts("versions")
            | run.facts("settings")
            | {"backend": run.rows[0].backend, "device": run.rows[0].device}
            for run in runs
        ]
        names = {name for each in facts for name in each}
        return {name: " / ".join(dict.fromkeys(each.get(name) or "unset" for each in facts)) for name in names}

    old, fresh = described(base), described(new)
    pairs = {name: (old.get(name, "unset"), fresh.get(name, "unset")) for name in sorted(old.keys() | fresh.keys())}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
