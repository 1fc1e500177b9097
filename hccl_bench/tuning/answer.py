"""The answer of a tuning, as run.json stores it and as --format json prints it."""

from typing import Any

from hccl_bench.base.units import format_size
from hccl_bench.cases.result import significant
from hccl_bench.tuning.candidates import TuningPlan
from hccl_bench.tuning.choice import Confirmation, Tuner


def recommended(plan: TuningPlan, tuner: Tuner) -> dict[str, str]:
    """Returns the value to use for every setting that was tried. An empty value means unset."""
    return {name: tuner.winner.candidate.get(name, "") if tuner.winner else "" for name in plan.names}


def tuning_data(plan: TuningPlan, tuner: Tuner) -> dict[str, Any]:
    confirmation = tuner.winner and tuner.winner.confirmation
    return {
        "keep_defaults": tuner.winner is None,
        "settings": recommended(plan, tuner),
        "confirmation": confirmation and _confirmation_data(confirmation),
        "candidates": [
            {
                "settings": dict(entry.candidate),
                "first_gain": entry.first_gain and significant(entry.first_gain, 4),
                "ruled_out": entry.ruled_out or None,
                "confirmation": entry.confirmation and _confirmation_data(entry.confirmation),
            }
            for entry in tuner.entries
        ],
    }


def _confirmation_data(found: Confirmation) -> dict[str, Any]:
    figures = ("gain", "low", "high", "defaults_us", "tuned_us", "worst_change")
    curve, size = found.worst_case
    named = {"holds": found.holds, "pairs": found.pairs, "worst_case": f"{curve.title()}, {format_size(size)}"}
    return named | {name: significant(getattr(found, name), 4) for name in figures}
