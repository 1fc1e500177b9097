"""The message in which a supervisor gives the lead the answers of all its ranks."""

from collections.abc import Mapping, Sequence
from typing import Any

from hccl_bench.base.channel import Message

_ROUND_COMMAND = "time"


def answers_report(number: int, command: str, asked: Sequence[int], answers: Mapping[int, Any]) -> Message:
    """Of a round, the lead needs each rank's samples, but only the worst of the other figures. So it gets no more."""
    whole = len(answers) == len(asked)  # then the lead knows the ranks from its own order
    values = [answers[rank] for rank in asked] if whole else list(answers.values())
    report: Message = {"is": "answers", "number": number} | ({} if whole else {"ranks": list(answers)})
    if command != _ROUND_COMMAND or len(values) == 1:
        return report | {"values": values}
    worst = {key: _worst([value[key] for value in values]) for key in values[0] if key != "samples"}
    return report | {"values": [value["samples"] for value in values], "worst": worst}


def _worst(figures: list[Any]) -> Any:
    known = [figure for figure in figures if figure is not None]
    return all(known) if known and isinstance(known[0], bool) else max(known, default=None)


def values_in(report: Message) -> list[Any]:
    """The answer of each rank. In a round's, every figure but the samples is the worst of the rank's host."""
    worst = report.get("worst")
    return [dict(worst, samples=samples) for samples in report["values"]] if worst else list(report["values"])
