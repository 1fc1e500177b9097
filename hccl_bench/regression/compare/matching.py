"""Matches the cases of two sets of runs, and says whether the new set is slower or has lost cases."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import plural
from hccl_bench.cases.case import CaseKey, Curve
from hccl_bench.cases.identity import case_identity
from hccl_bench.cases.result import Measurement, Result
from hccl_bench.models.step_cost import StepChange, step_changes
from hccl_bench.regression.compare.changes import Judgement, Stretch, judge
from hccl_bench.regression.compare.noise import Pair, Time
from hccl_bench.store.datasets import open_datasets, runs_without_record
from hccl_bench.store.evidence import Coverage, SetAside, coverage, sources, unfit
from hccl_bench.store.run_folder import Dataset

Side = dict[CaseKey, list[Result | None]]  # a case's row in each run
# How a case was measured. These tell curves apart only where one run has the same case in both ways.
_METHODS = ("timing", "call_path")
_DESCRIBING = ("backend", "device", "call_path")


@dataclass
class CaseVerdict:
    row: Result  # one of the new side's, for its axes
    base_us: float
    new_us: float
    verdict: str  # same, slower, faster or unsure


@dataclass
class CurveVerdict:
    cases: list[CaseVerdict]
    verdict: str
    ratio: float  # over `stretch`
    stretch: list[CaseVerdict]  # the sizes that the verdict is about
    suspect: Stretch | None  # a slowdown that is neither shown nor ruled out


@dataclass
class Unmeasured:
    """A case that the base measured, with the row in which the new side says why it did not."""

    base: Result
    new: Result


@dataclass
class Comparison:
    base: list[Dataset]  # the runs that count
    new: list[Dataset]
    threshold: float
    strict: bool = False  # then a doubt fails the comparison
    set_aside: list[SetAside] = field(default_factory=list)
    unread: int = 0  # new runs that could not be read
    base_coverage: Coverage = field(default_factory=Coverage)  # of the cases that both sides measured
    new_coverage: Coverage = field(default_factory=Coverage)
    curves: list[CurveVerdict] = field(default_factory=list)
    now_wrong: list[Result] = field(default_factory=list)
    now_failed: list[Unmeasured] = field(default_factory=list)  # or never reached
    now_skipped: list[Unmeasured] = field(default_factory=list)
    sometimes_failed: list[Unmeasured] = field(default_factory=list)  # but measured in another of the new runs
    only_base: list[Result] = field(default_factory=list)  # the new side did not plan them
    cut_short: list[Result] = field(default_factory=list)  # in `only_base`, and past the end of an imported log
    only_new: list[Result] = field(default_factory=list)
    differences: dict[str, tuple[str, str]] = field(default_factory=dict)
    timing_unknown: bool = False  # of some database rows
    failed_without_base: int = 0  # cases
    step_costs: list[StepChange] = field(default_factory=list)

    @property
    def unfinished(self) -> list[Dataset]:
        """Lists the new runs that failed, were interrupted, or are still running."""
        return [run for run in self.new if run.record.status not in (None, "complete")]

    @property
    def regressed(self) -> bool:
        return bool(self.now_wrong or self.now_failed) or any(curve.verdict == "slower" for curve in self.curves)

    @property
    def doubts(self) -> list[str]:
        """Lists the reasons why a regression cannot be ruled out."""
        counts = [
            (
                sum(curve.suspect is not None for curve in self.curves),
                "curve",
                "may be slower",
            ),
            (len(self.now_skipped), "case", "that the base measured had to be skipped"),
            (len(self.sometimes_failed), "case", "failed in some of the new runs"),
            (len(self.cut_short), "case", "may be missing because the new log ends early"),
            (len(self.unfinished), "new run", "did not end well"),
            (self.unread, "new run", "could not be read"),
        ]
        return [f"{plural(count, noun)} {what}" for count, noun, what in counts if count]

    @property
    def outcome(self) -> str:
        if self.regressed:
            return "regression"
        return "inconclusive" if self.doubts else "no_regression"

    @property
    def fails(self) -> bool:
        return self.regressed or (self.strict and bool(self.doubts))


def compare_folders(base: Sequence[Path], new: Sequence[Path], threshold: float, strict: bool = False) -> Comparison:
    """Compares runs, databases, or folders of runs. `threshold` is a fraction."""
    before, after = open_datasets(base), open_datasets(new)
    comparison = compare(before, after, threshold, strict)
    unread = _unread(new, after)
    comparison.set_aside += _unread(base, before) + unread
    comparison.unread = len(unread)
    return comparison


def _unread(paths: Sequence[Path], opened: Sequence[Dataset]) -> list[SetAside]:
    """Names the runs that a folder of runs holds, but that were passed over because they have no run.json."""
    runs = [run.path for run in opened]
    return [
        SetAside(str(lost), "unreadable", "no run.json")
        for path in paths
        if path not in runs
        for lost in runs_without_record(path, runs)
    ]


def compare(base: list[Dataset], new: list[Dataset], threshold: float, strict: bool = False) -> Comparison:
    """Compares the measurements of two sides. `threshold` is a fraction."""
    base, new, set_aside = _measurements(base, new)
    matching = _Matching(base, new)
    before, after = matching.cases(base, "ok"), matching.cases(new, "ok")
    result = Comparison(
        base,
        new,
        threshold,
        strict,
        set_aside,
        base_coverage=_coverage(base, before, after),
        new_coverage=_coverage(new, after, before),
        curves=_judged_curves(before, after, threshold, strict),
        now_wrong=[row for run in new for row in run.rows if row.status == "wrong"],
        only_new=[_first(rows) for key, rows in after.items() if key not in before],
    )
    wrong, skipped = matching.cases(new, "wrong"), matching.cases(new, "skipped")
    failed = matching.cases(new, "failed", "planned")
    log_ends = _largest_sizes(after) if not any(run.traits.first_hand for run in new) else {}
    for key, rows in before.items():
        if key in failed:
            kind = result.sometimes_failed if key in after else result.now_failed
            kind.append(Unmeasured(_first(rows), _first(failed[key])))
        elif key in after or key in wrong:
            continue
        elif key in skipped:
            result.now_skipped.append(Unmeasured(_first(rows), _first(skipped[key])))
        else:
            result.only_base.append(_first(rows))
            curve, size = key
            if size > log_ends.get(curve, size):
                result.cut_short.append(_first(rows))
    if not (result.curves or result.regressed):
        first = [next((_first(rows).title() for rows in side.values()), "nothing measured") for side in (before, after)]
        raise UserError(f"no case in common: the base starts with '{first[0]}', the new side with '{first[1]}'")
    result.differences = _differences(base, new)
    result.timing_unknown = any(not row.timing for run in base + new for row in run.rows)
    result.failed_without_base = len(failed.keys() - before.keys())
    result.step_costs = step_changes(base, new, matching.key)
    return result


def _measurements(base: list[Dataset], new: list[Dataset]) -> tuple[list[Dataset], list[Dataset], list[SetAside]]:
    """Sets probes and trials aside, unless all runs are of one kind and so are like each other."""
    if len({run.traits for run in base + new}) == 1:
        return base, new, []
    for side in (base, new):
        if all(map(unfit, side)):
            raise UserError(f"{side[0].name} is {side[0].traits.what}, which holds no measurements; name another run")
    set_aside = [aside for run in base + new if (aside := unfit(run))]
    return [run for run in base if not unfit(run)], [run for run in new if not unfit(run)], set_aside


class _Matching:
    """Pairs the rows of the two sides, and leaves open the fields that a side may not know."""

    def __init__(self, base: list[Dataset], new: list[Dataset]) -> None:
        # An imported log may not know its tier.
        tiered = all(any(row.topology_tier is not None for run in side for row in run.rows) for side in (base, new))
        self._unknown = () if tiered else ("topology_tier",)
        self._open: dict[Curve, tuple[str, ...]] = {}  # for the curves that a run measured in several ways
        for run in base + new:
            for method in _METHODS:
                if len({getattr(row, method) for row in run.rows}) > 1:
                    self._keep_apart(run.rows, method)

    def _keep_apart(self, rows: Sequence[Result], method: str) -> None:
        seen: dict[CaseKey, str] = {}
        for row in rows:
            key, value = case_identity(row, self._unknown + _METHODS), getattr(row, method)
            if row.status == "ok" and seen.setdefault(key, value) != value:
                self._open[key.curve] = tuple(name for name in self._open.get(key.curve, _METHODS) if name != method)

    def key(self, row: Result) -> CaseKey:
        key = case_identity(row, self._unknown + _METHODS)
        if self._open and key.curve in self._open:
            return case_identity(row, self._unknown + self._open[key.curve])
        return key

    def cases(self, runs: list[Dataset], *statuses: str) -> Side:
        side: Side = {}
        for index, run in enumerate(runs):
            for row in run.rows:
                if row.status not in statuses:
                    continue
                rows = side.setdefault(self.key(row), [None] * len(runs))
                if (known := rows[index]) and row.status == "ok" and known.topology_tier != row.topology_tier:
                    raise UserError(f"{run.name} has several tiers, and the other side none; import that with --tier")
                rows[index] = known or row
        return side


def _coverage(runs: list[Dataset], own: Side, other: Side) -> Coverage:
    compared = {id(row) for key, rows in own.items() if key in other for row in rows}
    return coverage(each for run in runs for each in sources(run) if id(each.row) in compared)


def _first(rows: list[Result | None]) -> Result:
    return next(row for row in rows if row)


def _largest_sizes(side: Side) -> dict[Curve, int]:
    return dict(sorted(side, key=lambda key: key.size_bytes))


def _judged_curves(before: Side, after: Side, threshold: float, strict: bool) -> list[CurveVerdict]:
    sizes: dict[Curve, list[int]] = {}
    for key in filter(before.__contains__, after):
        _require_one_timing(before[key], after[key])
        sizes.setdefault(key.curve, []).append(key.size_bytes)
    curves = {
        curve: {
            size: Pair(_times(before[CaseKey(curve, size)]), _times(after[CaseKey(curve, size)]))
            for size in sorted(common)
        }
        for curve, common in sizes.items()
    }
    return [
        _curve_verdict([_first(after[CaseKey(curve, size)]) for size in pairs], list(pairs.values()), judgement)
        for (curve, pairs), judgement in zip(
            curves.items(), judge(list(curves.values()), threshold, strict), strict=True
        )
    ]


def _times(rows: list[Result | None]) -> list[Time | None]:
    return [
        Time(row.time_us, None if row.ci_low_us is None or row.ci_high_us is None else row.uncertainty)
        if isinstance(row, Measurement)
        else None
        for row in rows
    ]


def _curve_verdict(rows: list[Result], pairs: list[Pair], judgement: Judgement) -> CurveVerdict:
    cases = [
        CaseVerdict(row, pair.base_value, pair.new_value, verdict)
        for row, pair, verdict in zip(rows, pairs, judgement.cases, strict=True)
    ]
    finding = judgement.finding
    stretch = [cases[place] for place in finding.places]
    return CurveVerdict(cases, finding.verdict, finding.ratio, stretch, judgement.suspect)


def _require_one_timing(base: list[Result | None], new: list[Result | None]) -> None:
    timings = {row.timing for row in base + new if row and row.timing}
    if len(timings) < 2:
        return
    in_base = {row.timing for row in base if row and row.timing}
    if len(in_base) == 1:
        advice = (
            f"the base has {min(in_base)}, so measure the new side with --timing {min(in_base)}, or take a new base"
        )
    else:
        advice = "join only runs of one timing, and give both sides the same --timing"
    if timings == {"device", "pipelined"}:
        advice += " (on accelerators, earlier releases used pipelined timing by default)"
    raise UserError(
        f"{_first(new).title()} has {' and '.join(sorted(timings))} timing, which cannot be compared; {advice}"
    )


def _differences(base: list[Dataset], new: list[Dataset]) -> dict[str, tuple[str, str]]:
    def described(runs: list[Dataset]) -> dict[str, str]:
        facts = [
            run.record.versions
            | run.record.comparable_settings
            | {name: " / ".join(sorted({getattr(row, name) for row in run.rows})) for name in _DESCRIBING}
            for run in runs
        ]
        names = {name for each in facts for name in each}
        return {name: " / ".join(sorted({each.get(name) or "unset" for each in facts})) for name in names}

    old, fresh = described(base), described(new)
    pairs = {name: (old.get(name, "unset"), fresh.get(name, "unset")) for name in sorted(old.keys() | fresh.keys())}
    if not all(run.traits.first_hand for run in base + new):  # a log does not say what was set
        pairs = {name: pair for name, pair in pairs.items() if "unset" not in pair}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
