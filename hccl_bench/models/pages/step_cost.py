"""Shows the cost of a model's step, with which a report, a comparison and a history begin."""

from collections.abc import Iterator, Sequence
from typing import Any

from hccl_bench.base.units import format_number, format_size
from hccl_bench.documents.document import Block, Bullets, Details, Heading, Paragraph, Table
from hccl_bench.documents.language import comma_list, labelled, prose, tr
from hccl_bench.models.step_cost import StepChange, StepCost, StepHistory, step_costs
from hccl_bench.models.step_messages import FUSING, CountedStep, StepMessage
from hccl_bench.store.run_folder import Dataset

_MOST_IN_A_VERDICT = 3  # a step as its scenario counts it, and with and without fusing
_MOST_MESSAGES = 10


def format_calls(calls: float) -> str:
    return f"{calls:.0f}" if calls == round(calls) else format_number(calls)


def _time(microseconds: float) -> str:
    return f"{microseconds:,.0f}" if microseconds >= 1000 else format_number(microseconds)


def _cell(cost: StepCost) -> str:
    return tr("partial") if cost.missing else _time(cost.known_us)


def _percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{round(ratio - 1, 3) + 0:+.1%}"


def variant_title(step: CountedStep) -> str:
    """Says what sets a step apart from the others of its run."""
    forms = {"on": tr("With fusing"), "off": tr("Without fusing")}
    return comma_list(
        forms[str(value)] if name == FUSING else f"{name} {value}" for name, value in step.variant.items()
    )


def _titles(steps: Sequence[CountedStep]) -> list[str]:
    several = len({step.description for step in steps}) > 1
    return [comma_list(filter(None, [step.description if several else "", variant_title(step)])) for step in steps]


def _titled(title: str, text: str) -> str:
    return labelled(title, text) if title else text


def what_is_counted(steps: Sequence[CountedStep]) -> str:
    if any(step.includes_matmuls for step in steps):
        return tr(
            "The steps with and without fusing include the matmuls that can be fused, one for every call of their "
            "message. No other compute is counted."
        )
    return tr("Compute is not counted.")


def _cost_sentence(cost: StepCost) -> str:
    if cost.missing:
        return tr(
            "The step is partial: {missing} of its {count} messages have no time, and the others take {time} us.",
            missing=cost.missing,
            count=len(cost.times_us) + cost.step.unplanned,
            time=_time(cost.known_us),
        )
    if cost.step.includes_matmuls:
        return tr("A step's communication and matmuls take {time} us.", time=_time(cost.known_us))
    return tr("A step's communication takes {time} us.", time=_time(cost.known_us))


def cost_line(cost: StepCost, run: str = "") -> str:
    return _titled(run, _titled(variant_title(cost.step), _cost_sentence(cost)))


def _change_sentence(change: StepChange) -> str:
    if change.ratio is None:
        return tr(
            "The step is partial, so it is not compared. Messages without a time: {base} in the base and {new} in the "
            "new runs, of {count}.",
            base=change.base.missing,
            new=change.new.missing,
            count=len(change.new.times_us) + change.new.step.unplanned,
        )
    figures = {"base": _time(change.base.known_us), "new": _time(change.new.known_us), "change": _percent(change.ratio)}
    if change.new.step.includes_matmuls:
        return tr("A step's communication and matmuls went from {base} to {new} us ({change}).", **figures)
    return tr("A step's communication went from {base} to {new} us ({change}).", **figures)


def _message_cells(message: StepMessage) -> list[str]:
    row = message.rows[0]
    return [message.name, row.collective, format_size(row.message_bytes), format_calls(message.calls_per_step)]


def _message_header() -> list[str]:
    return [tr("purpose"), tr("collective"), tr("message"), tr("calls")]


def _step_data(step: CountedStep) -> dict[str, Any]:
    return {"description": step.description, "variant": step.variant, "includes_matmuls": step.includes_matmuls}


def _cost_data(cost: StepCost) -> dict[str, Any]:
    return {
        "step_us": cost.time_us and round(cost.time_us, 3),
        "partial": bool(cost.missing),
        "known_us": round(cost.known_us, 3),
        "missing": cost.missing,
    }


def report_blocks(runs: Sequence[Dataset]) -> list[Block]:
    sentences, steps = [], []
    for run in runs:
        for cost in step_costs(run):
            sentences.append(cost_line(cost, run.name if len(runs) > 1 else ""))
            steps.append(cost.step)
    if not steps:
        return []
    return [Heading(tr("The cost of a step")), Bullets(sentences), Paragraph(what_is_counted(steps), quiet=True)]


def row_data(run: Dataset) -> list[dict[str, Any]]:
    """Returns for each row the steps that it is a part of. The records are empty if the run has no step."""
    costs = step_costs(run)
    parts: dict[int, list[dict[str, Any]]] = {}
    for cost in costs:
        calls: dict[int, float] = {}
        for message in cost.step.messages:
            calls |= {id(row): calls.get(id(row), 0) + message.calls_per_step for row in message.rows}
        whole = _step_data(cost.step) | _cost_data(cost)
        for row, count in calls.items():
            parts.setdefault(row, []).append(whole | {"calls_per_step": count})
    return [{"step_costs": parts.get(id(row), [])} if costs else {} for row in run.rows]


def comparison_sentences(changes: Sequence[StepChange]) -> list[str]:
    """Returns the sentences for a verdict. Many steps are only in the table."""
    titles = _titles([change.new.step for change in changes])
    said = [_titled(title, _change_sentence(change)) for title, change in zip(titles, changes, strict=True)]
    return said if len(said) <= _MOST_IN_A_VERDICT else []


def comparison_blocks(changes: Sequence[StepChange]) -> Iterator[Block]:
    if not changes:
        return
    steps = [change.new.step for change in changes]
    titles = [title or tr("As counted") for title in _titles(steps)]
    yield Heading(tr("The cost of a step"))
    if len(changes) == 1:
        yield from (
            Paragraph(_titled(variant_title(steps[0]), _change_sentence(changes[0]))),
            _message_table(changes[0]),
        )
    else:
        rows = [
            [title, _cell(change.base), _cell(change.new), _percent(change.ratio)]
            for title, change in zip(titles, changes, strict=True)
        ]
        yield Table([tr("measured with"), tr("base (us)"), tr("new (us)"), tr("change")], rows, "<>>>")
        yield from (Details(title, [_message_table(change)]) for title, change in zip(titles, changes, strict=True))
    notes = [what_is_counted(steps)]
    if any(len(step.messages) > _MOST_MESSAGES for step in steps):
        notes.append(tr("Only the {count} messages that changed most are shown.", count=_MOST_MESSAGES))
    if any(change.counts_differ for change in changes):
        notes.append(tr("The base counted other calls. Here it is priced with the new runs' calls_per_step."))
    yield Paragraph(prose(notes), quiet=True)


def _message_table(change: StepChange) -> Table:
    """Lists the messages without a time, and then those that changed the step most."""
    lines = [
        (message, base, new, None if base is None or new is None else (new - base) * message.calls_per_step)
        for message, base, new in zip(change.new.step.messages, change.base.times_us, change.new.times_us, strict=True)
    ]
    lines.sort(key=lambda line: (line[3] is not None, -abs(line[3] or 0)))
    rows = [
        [*_message_cells(message), format_number(base), format_number(new), "-" if more is None else f"{more:+,.1f}"]
        for message, base, new, more in lines[:_MOST_MESSAGES]
    ]
    return Table([*_message_header(), tr("base (us)"), tr("new (us)"), tr("in a step (us)")], rows, "<<>>>>>")


def comparison_data(changes: Sequence[StepChange]) -> list[dict[str, Any]]:
    return [
        _step_data(change.new.step)
        | {"base": _cost_data(change.base), "new": _cost_data(change.new)}
        | {"ratio": change.ratio and round(change.ratio, 4)}
        for change in changes
    ]


def _history_titles(histories: Sequence[StepHistory]) -> list[str]:
    several = len({each.cluster for each in histories}) > 1
    titles = _titles([each.costs[-1].step for each in histories])
    return [
        comma_list(filter(None, [*(each.cluster if several else ()), title]))
        for each, title in zip(histories, titles, strict=True)
    ]


def _history_sentences(history: StepHistory) -> list[str]:
    """Compares the newest run with the last whole one before it and, so that a creep shows, with the first."""
    newest, earlier = history.costs[-1], history.earlier
    if newest.missing or not earlier:
        return [_cost_sentence(newest), tr("This figure is from the run {run}.", run=history.runs[-1].name)]
    said = [
        _change_sentence(history.since(earlier[-1])),
        tr("This compares the run {new} with {base}.", base=history.runs[earlier[-1]].name, new=history.runs[-1].name),
    ]
    if earlier[1:]:
        first = history.since(earlier[0])
        said.append(
            tr(
                "Since {run}, where it took {time} us, the change is {change}.",
                run=history.runs[earlier[0]].name,
                time=_time(first.base.known_us),
                change=_percent(first.ratio),
            )
        )
    return said


def history_sentences(histories: Sequence[StepHistory], newest: str) -> list[str]:
    """Returns the sentences for a verdict, which are about the steps of the run with this name."""
    said = [
        _titled(variant_title(each.costs[-1].step), _history_sentences(each)[0])
        for each in histories
        if each.runs[-1].name == newest
    ]
    return said if len(said) <= _MOST_IN_A_VERDICT else []


def history_blocks(histories: Sequence[StepHistory]) -> Iterator[Block]:
    if not histories:
        return
    titled = list(zip(_history_titles(histories), histories, strict=True))
    yield Heading(tr("The cost of a step"))
    yield Bullets([_titled(title, prose(_history_sentences(each))) for title, each in titled])
    notes = [what_is_counted([each.costs[-1].step for each in histories])]
    if partial := {
        id(run) for each in histories for run, cost in zip(each.runs, each.costs, strict=True) if cost.missing
    }:
        notes.append(tr("Runs with a partial step, which is never compared: {count}.", count=len(partial)))
    yield Paragraph(prose(notes), quiet=True)
    for title, each in titled:
        rows = [[run.name, _cell(cost)] for run, cost in zip(each.runs, each.costs, strict=True)]
        yield Details(_titled(title, tr("The step in each run")), [Table([tr("run"), tr("step (us)")], rows, "<>")])


def history_data(histories: Sequence[StepHistory]) -> list[dict[str, Any]]:
    records = []
    for each in histories:
        ratio = each.since(each.earlier[-1]).ratio if each.earlier else None
        runs = [{"run": run.name} | _cost_data(cost) for run, cost in zip(each.runs, each.costs, strict=True)]
        where = {"hardware": each.cluster.hardware, "cluster": each.cluster.name}
        records.append(_step_data(each.costs[-1].step) | where | {"runs": runs, "ratio": ratio and round(ratio, 4)})
    return records
