"""Gives a comparison as records and as JSON, for programs to read."""

from typing import Any

from hccl_bench.cases.case import CURVE_FIELDS, Curve
from hccl_bench.cases.result import Result, by_curve
from hccl_bench.documents.communicators import cost_changes
from hccl_bench.documents.coverage_blocks import coverage_data, set_aside_data
from hccl_bench.documents.language import tr
from hccl_bench.models.pages import step_cost
from hccl_bench.regression.compare.matching import CaseVerdict, Comparison

_FIRST_AXES = (
    *("collective", "dtype", "reduce_op", "root", "num_devices", "topology_tier"),
    *("algorithm", "env", "groups", "skew", "cache", "timing", "ranks"),
)


def format_change(ratio: float) -> str:
    return f"{round((ratio - 1) * 100):+d}%"


def comparison_notes(comparison: Comparison) -> list[str]:
    notes = []
    if len(comparison.base) == len(comparison.new) == 1:
        notes.append(tr("the drift between runs is unknown; give several runs for each side, joined by commas"))
    if comparison.timing_unknown:
        notes.append(tr("some database rows have an unknown timing mode; make sure that both sides used the same mode"))
    if comparison.failed_without_base == 1:
        notes.append(tr("1 case failed in the new runs, and the base runs have no time for it either"))
    elif count := comparison.failed_without_base:
        notes.append(
            tr("{count:,} cases failed in the new runs, and the base runs have no time for them either", count=count)
        )
    return notes


def _axes(row: Result) -> dict[str, Any]:
    return {name: getattr(row, name) for name in _FIRST_AXES}


def _further_axes(row: Result) -> dict[str, Any]:
    """Returns the other axes. They come after the verdict, so that the first columns keep their places."""
    return {name: getattr(row, name) for name in CURVE_FIELDS if name not in _FIRST_AXES}


def case_records(comparison: Comparison) -> list[dict[str, Any]]:
    """Returns a record for every case of either side."""

    def record(row: Result, verdict: str, base: float | None, new: float | None) -> dict[str, Any]:
        return _axes(row) | {
            "size_bytes": row.size_bytes,
            "base_us": base and round(base, 3),
            "new_us": new and round(new, 3),
            "ratio": base and new and round(new / base, 4),
            "verdict": verdict,
            "curve_verdict": "",
            "new_status": row.status,
            "reason": row.reason,
            **_further_axes(row),
        }

    def paired(case: CaseVerdict, curve: str) -> dict[str, Any]:
        return record(case.row, case.verdict, case.base_us, case.new_us) | {"curve_verdict": curve}

    return [
        *(paired(case, curve.verdict) for curve in comparison.curves for case in curve.cases),
        *(record(row, "wrong", None, row.time_us) for row in comparison.now_wrong),
        *(record(case.new, "failed", case.base.time_us, None) for case in comparison.now_failed),
        *(record(case.new, "only_base", case.base.time_us, None) for case in comparison.now_skipped),
        *(record(row, "only_base", row.time_us, None) | {"new_status": ""} for row in comparison.only_base),
        *(record(row, "only_new", None, row.time_us) for row in comparison.only_new),
    ]


def _curve_record(rows: list[Result], verdict: str, ratio: float | None = None) -> dict[str, Any]:
    sizes = {"from_bytes": rows[0].size_bytes, "to_bytes": rows[-1].size_bytes}
    return _axes(rows[0]) | _further_axes(rows[0]) | {"verdict": verdict, "ratio": ratio and round(ratio, 4)} | sizes


def _judged_curves(comparison: Comparison) -> list[dict[str, Any]]:
    return [_curve_record([case.row for case in each.stretch], each.verdict, each.ratio) for each in comparison.curves]


def curve_records(comparison: Comparison) -> list[dict[str, Any]]:
    """Returns a record for each curve of either side, with its worst verdict."""
    records: dict[Curve, dict[str, Any]] = {}
    for verdict, rows in (("wrong", comparison.now_wrong), ("failed", [case.new for case in comparison.now_failed])):
        for curve in by_curve(rows):
            records.setdefault(curve[0].curve, _curve_record(curve, verdict))
    for judged, record in zip(comparison.curves, _judged_curves(comparison), strict=True):
        records.setdefault(judged.cases[0].row.curve, record)
    skipped = [case.new for case in comparison.now_skipped]
    for verdict, rows in (("only_base", skipped + comparison.only_base), ("only_new", comparison.only_new)):
        for curve in by_curve(rows):
            records.setdefault(curve[0].curve, _curve_record(curve, verdict))
    return list(records.values())


def comparison_data(comparison: Comparison) -> dict[str, Any]:
    return {
        "regression": comparison.regressed,
        "curves": _judged_curves(comparison),
        "cases": case_records(comparison),
        "differences": comparison.differences,
        "notes": comparison_notes(comparison),
        "outcome": comparison.outcome,
        "doubts": comparison.doubts,
        **scope_data(comparison),
        "step_costs": step_cost.comparison_data(comparison.step_costs),
        "communicators": [change.as_data() for change in cost_changes(comparison.base, comparison.new)],
    }


def scope_data(comparison: Comparison) -> dict[str, Any]:
    """Returns what the verdict covers, and what it set aside."""
    return {
        "covers": {"base": coverage_data(comparison.base_coverage), "new": coverage_data(comparison.new_coverage)},
        "set_aside": set_aside_data(comparison.set_aside),
    }
