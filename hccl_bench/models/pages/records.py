"""Gives a model's steps as records, for CSV and JSON."""

from typing import Any

from hccl_bench.cases.result import significant
from hccl_bench.models.cost import Cost, Line
from hccl_bench.models.layout import Layout
from hccl_bench.models.survey import Ranking, Survey

# Programs rely on this order, so newer columns come last.
LINE_COLUMNS = (
    "collective", "num_devices", "message_bytes", "calls_per_step", "time_us", "step_us", "method", "purpose", "layer",
    "group", "topology_tier", "dtype", "tp", "dp", "ep", "pp", "tokens", "cp", "micro_batches", "shape", "hidden",
    "engine", "sequences",
)  # fmt: skip


def line_records(survey: Survey) -> list[dict[str, Any]]:
    records = (
        _line_record(line) | _step_fields(cost) | {"engine": _engine(survey), "sequences": cost.step.sequences}
        for cost in survey.costs
        for line in cost.lines
    )
    return [{name: record[name] for name in LINE_COLUMNS} for record in records]


def _engine(survey: Survey) -> str:
    return survey.engine.name if survey.engine else ""


def _line_record(line: Line) -> dict[str, Any]:
    message = line.message
    return {
        "collective": message.collective,
        "num_devices": len(message.ranks),
        "message_bytes": message.message_bytes,
        "calls_per_step": message.calls_per_step,
        "time_us": _rounded(line.time_us),
        "step_us": _rounded(line.step_us),
        "method": line.method,
        "purpose": message.purpose,
        "layer": message.layer,
        "group": message.group,
        "topology_tier": line.tier,
        "dtype": message.dtype,
        "shape": message.shape,
        "hidden": message.hidden,
    }


def _step_fields(cost: Cost) -> dict[str, int | None]:
    step = cost.step
    sizes = step.layout.sizes() if step.layout else dict.fromkeys(Layout().sizes(), None)
    cp = sizes.pop("cp")
    return {**sizes, "tokens": step.tokens, "cp": cp, "micro_batches": step.micro_batches if step.layout else None}


def _rounded(time_us: float | None) -> float | None:
    return None if time_us is None else significant(time_us, 9)


def _ranking_record(ranking: Ranking) -> dict[str, Any]:
    best = ranking.cheapest
    steps = [
        _step_fields(cost)
        | {"step_us": _rounded(cost.total.time_us), "cheapest": cost is best, "sequences": cost.step.sequences}
        for cost in ranking.costs
    ]
    return {"load": ranking.load, "steps": steps}


def survey_data(survey: Survey) -> dict[str, Any]:
    rankings = survey.rankings if survey.priced else ()
    winners = {(cost.step.layout, ranking.tokens) for ranking in rankings if (cost := ranking.cheapest)}
    steps = [
        _step_fields(cost)
        | {
            "step_us": _rounded(cost.total.time_us),
            "token_us": _rounded(cost.per_token.time_us) if cost.per_token else None,
            "cheapest": (cost.step.layout, cost.step.tokens) in winners,
            "purpose_us": {name: _rounded(total.time_us) for name, total in cost.by_purpose().items()},
            "layer_us": {name: _rounded(total.time_us) for name, total in cost.by_layer().items()},
            "lines": list(map(_line_record, cost.lines)),
            "weight_bytes": cost.step.weight_bytes or None,
            "fits": cost.step.fits(survey.machines.memory) if cost.step.layout else None,
            "unknown_operators": list(cost.step.unknown),
            "sequences": cost.step.sequences,
            "kv_cache_bytes": cost.step.cache_bytes or None,
        }
        for cost in survey.costs
    ]
    decoder = survey.traffics[0].decoder if survey.traffics else None
    return {
        "model": survey.name,
        "grid": survey.machines.grid,
        "steps": steps,
        "refused": [layout.sizes() | {"reason": reason} for layout, reason in survey.refused.items()],
        "engine": _engine(survey),
        "parameters": decoder.parameters if decoder else None,
        "not_counted": list(decoder.unmodelled) if decoder else [],
        "rankings": list(map(_ranking_record, rankings)),
    }
