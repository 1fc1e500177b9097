"""Gives a history as JSON."""

import math
from typing import Any

from hccl_bench.cases.case import CURVE_FIELDS, Curve
from hccl_bench.cases.result import STATUSES
from hccl_bench.documents.coverage_blocks import coverage_data, set_aside_data
from hccl_bench.models.pages import step_cost
from hccl_bench.regression.history.change_points import ChangePoint
from hccl_bench.regression.history.groups import group_hosts
from hccl_bench.regression.history.hosts_page import hosts_data
from hccl_bench.regression.history.newest_run import NewestCurve
from hccl_bench.regression.history.trends import Trend
from hccl_bench.regression.history.workflow import History
from hccl_bench.store.past_runs import PastRun


def largest_change(step: ChangePoint) -> float:
    return max(step.changes.values(), key=abs)


def sizes_of(trend: Trend, step: ChangePoint) -> tuple[int, int]:
    return trend.bands[min(step.changes)].first_bytes, trend.bands[max(step.changes)].last_bytes


def _axes(curve: Curve) -> dict[str, Any]:
    return {name: getattr(curve, name) for name in CURVE_FIELDS}


def _run_data(run: PastRun) -> dict[str, Any]:
    return {
        "run": run.name,
        "started": run.started.isoformat(),
        **{key: getattr(run.about.record, key) for key in ("kind", "status", "tags", "versions")},
        "settings": run.about.record.comparable_settings,
        "cases": {status: count for status in STATUSES if (count := run.rows.count(status))},
    }


def _step_data(trend: Trend, step: ChangePoint) -> dict[str, Any]:
    first, last = sizes_of(trend, step)
    return _axes(trend.curve) | {
        "hardware": trend.cluster.hardware,
        "cluster": trend.cluster.name,
        "hosts": group_hosts(trend.curve, trend.runs[step.place]),
        "run": trend.runs[step.place].name,
        "earliest": trend.runs[step.earliest].name,
        "latest": trend.runs[step.latest].name,
        "ratio": round(math.exp(largest_change(step)), 4),
        "from_bytes": first,
        "to_bytes": last,
        "differences": {run.name: found for run, found in trend.differences(step)},
    }


def _newest_data(curve: NewestCurve) -> dict[str, Any]:
    first, last = curve.sizes or (None, None)
    return _axes(curve.curve) | {
        "hosts": group_hosts(curve.curve, curve.run),
        "verdict": curve.verdict,
        "ratio": curve.judged and round(math.exp(curve.judged.change), 4),
        "drift": curve.judged and round(curve.judged.between_run_sd, 4),
        "from_bytes": first,
        "to_bytes": last,
        "reference": curve.judged and curve.judged.reference,
        "doubtful": curve.doubtful,
    }


def history_data(history: History) -> dict[str, Any]:
    newest = history.newest
    check = newest and {
        "run": newest.run.name,
        "outcome": newest.outcome,
        "curves": list(map(_newest_data, newest.curves)),
        "differences": newest.differences,
        "baseline": newest.baseline.name,
    }
    return {
        "runs": list(map(_run_data, history.runs)),
        "damaged": [{"folder": str(each.folder), "problem": each.problem} for each in history.damaged],
        "steps": [_step_data(trend, step) for trend in history.trends for step in trend.change_points],
        "check": check,
        "hosts": hosts_data(history.hosts),
        "covers": history.coverage and coverage_data(history.coverage),
        "set_aside": set_aside_data(history.set_aside),
        "step_costs": step_cost.history_data(history.step_costs),
    }
