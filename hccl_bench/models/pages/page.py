"""Lays out one step of a model in full, or several as a table of layouts against tokens."""

from collections.abc import Iterator, Mapping, Sequence

from hccl_bench.base.units import format_number, format_ranks, format_size
from hccl_bench.documents.document import (
    Block,
    Bullets,
    Check,
    Details,
    Document,
    Heading,
    Paragraph,
    Plot,
    Table,
)
from hccl_bench.documents.language import prose, tr
from hccl_bench.hardware.topology import Topology
from hccl_bench.models.cost import Cost, Line
from hccl_bench.models.layout import Layout
from hccl_bench.models.pages.measured_cost import format_total, step_verdict
from hccl_bench.models.pages.notes import basis, miss_notes, remarks
from hccl_bench.models.pages.records import survey_data
from hccl_bench.models.pages.step_cost import format_calls
from hccl_bench.models.survey import Survey
from hccl_bench.operations.experts.operation import DISPATCH_COMBINE

_TOKEN_COLUMNS = 5  # as many as fit a terminal
_NOTES_SHOWN = 12
_STEPS_IN_DETAIL = 60


def model_document(survey: Survey) -> Document:
    priced, topology, misses = survey.priced, survey.machines.topology, survey.misses
    if len(survey.costs) == 1:
        cost = survey.costs[0]
        blocks: list[Block] = [
            Heading(f"{survey.name}: {_step_title(survey, cost)}"),
            *_step_blocks(cost, priced, topology),
        ]
    else:
        blocks = list(_comparison_blocks(survey))
    if misses:
        blocks += [Heading(tr("Messages without a price")), _shortened(miss_notes(misses, topology))]
        blocks += [Paragraph(tr("--scenario writes the sweep that measures them."))]
    if survey.refused:
        reasons = [f"{layout.title()}: {reason}" for layout, reason in survey.refused.items()]
        blocks += [Heading(tr("Layouts that are left out")), _shortened(reasons)]
    blocks += [_shortened(list(remarks(survey))), Paragraph(prose(basis(survey.machines)), quiet=True)]
    checks = [
        Check(
            _step_title(survey, cost),
            "passed" if cost.total.complete else "failed",
            "; ".join([*miss_notes(cost.misses, topology), *cost.step.unknown]),
        )
        for cost in survey.costs
        if priced
    ]
    complete = (
        priced
        and all(cost.total.complete for cost in survey.all_costs)
        and not (survey.too_large or survey.cache_too_large)
    )
    title = tr("The communication of {model}", model=survey.name)
    return Document(title, blocks, _verdict(survey), "good" if complete else "unsure", checks, survey_data(survey))


def _step_title(survey: Survey, cost: Cost) -> str:
    if cost.step.layout:
        return cost.step.title()
    return tr("the step in the simulator's trace") if survey.engine else tr("the step in the scenario")


def _step_blocks(cost: Cost, priced: bool, topology: Topology) -> Iterator[Block]:
    if not cost.lines:
        return
    header = [tr("purpose"), tr("collective"), tr("dtype"), tr("group"), tr("tier"), tr("message"), tr("calls")]
    rows = [
        [
            _purpose(cost, line),
            _collective(line),
            line.message.dtype,
            _group(line),
            topology.tier_cell(line.tier),
            format_size(line.message.message_bytes),
            format_calls(line.message.calls_per_step),
        ]
        for line in cost.lines
    ]
    yield Table(header, rows, "<<<<<>>")
    if not priced:
        return
    methods = {"exact": tr("exact row"), "miss": tr("not found")}
    rows = [
        [
            _purpose(cost, line),
            _collective(line),
            format_number(line.time_us),
            format_number(line.step_us),
            methods.get(line.method, tr("interpolated")),
        ]
        for line in cost.lines
    ]
    missed = [index for index, line in enumerate(cost.lines) if line.method == "miss"]
    yield Table(
        [tr("purpose"), tr("collective"), tr("call (us)"), tr("step (us)"), tr("lookup")], rows, "<<>><", missed
    )
    yield _totals(cost)


def _purpose(cost: Cost, line: Line) -> str:
    """Adds the kind of layer where two kinds send it, and a mark where compute usually hides it."""
    message = line.message
    layers = {other.message.layer for other in cost.lines if other.message.purpose == message.purpose}
    purpose = f"{message.purpose} ({message.layer})" if len(layers) > 1 and message.layer else message.purpose
    return f"{purpose} ~" if message.hidden else purpose


def _collective(line: Line) -> str:
    """Names the line's collective. The MC2 pair gets a short name, so that the table fits a terminal."""
    return "MC2 pair" if line.message.collective == DISPATCH_COMBINE.name else line.message.collective


def _group(line: Line) -> str:
    message = line.message
    if message.group and (message.group != "pp" or len(message.ranks) > 2):
        return f"{message.group}={len(message.ranks)}"
    return format_ranks(message.ranks, most=2) if message.tier is None else str(len(message.ranks))


def _totals(cost: Cost) -> Table:
    whole = cost.total.time_us
    rows = [
        [purpose, format_total(total), f"{total.known_us / whole:.0%}" if whole else ""]
        for purpose, total in cost.by_purpose().items()
    ]
    layers = {"dense": tr("one dense layer"), "expert": tr("one expert layer")}
    rows += [[layers[kind], format_total(total), ""] for kind, total in cost.by_layer().items()]
    if hidden := cost.hidden:
        rows.append([tr("usually hidden (~)"), format_total(hidden), f"{hidden.known_us / whole:.0%}" if whole else ""])
    rows.append([tr("the whole step"), format_total(cost.total), ""])
    if cost.per_token:
        rows.append([tr("one token"), format_total(cost.per_token), ""])
    return Table([tr("part"), tr("time (us)"), tr("share")], rows, "<>>")


def _comparison_blocks(survey: Survey) -> Iterator[Block]:
    costs, per_replica = survey.costs, tr("tokens")
    if survey.priced:
        yield Heading(tr("Communication in one step of {model} (us)", model=survey.name))
    if survey.priced and survey.rankings:
        yield from _ranking_blocks(survey)
    elif survey.priced:
        yield from _layout_tables(per_replica, {_place(cost): format_total(cost.total) for cost in costs})
    else:
        yield Heading(tr("The sum of the messages in one step of {model} (bytes)", model=survey.name))
        yield from _layout_tables(per_replica, {_place(cost): format_size(_sent_bytes(cost)) for cost in costs})
    for cost in survey.all_costs if len(costs) <= _STEPS_IN_DETAIL else ():
        yield Details(_step_title(survey, cost), list(_step_blocks(cost, survey.priced, survey.machines.topology)))


def _place(cost: Cost) -> tuple[Layout | None, int]:
    return cost.step.layout, cost.step.tokens or 0


def _sent_bytes(cost: Cost) -> float:
    return sum(line.message.message_bytes * line.message.calls_per_step for line in cost.lines)


def _ranking_blocks(survey: Survey) -> Iterator[Block]:
    """Yields the time of a step, the time of a token, and their plot. All three are at the same loads."""
    yield Paragraph(
        tr("The load is the tokens of all replicas together. A layout with fewer replicas has more tokens in each."),
        quiet=True,
    )
    steps = {(cost.step.layout, each.load): format_total(cost.total) for each in survey.rankings for cost in each.costs}
    yield from _layout_tables(tr("load"), steps)
    yield Heading(tr("Communication per token, at the same total load (us)"))
    yield Paragraph(tr("A star marks the lowest time in each column."), quiet=True)
    cells: dict[tuple[Layout | None, int], str] = {}
    for ranking in survey.rankings:
        best = ranking.cheapest
        for cost in ranking.costs:
            cells[cost.step.layout, ranking.load] = "* " * (cost is best) + format_total(cost.total.over(ranking.load))
    yield from _layout_tables(tr("load"), cells)
    if any(cost.total.time_us for ranking in survey.rankings for cost in ranking.costs):
        yield Plot(lambda: _svg(survey), tr("A step is not drawn if it sends no message, or if one has no price."))


def _svg(survey: Survey) -> str:
    from hccl_bench.models.pages.plot import layout_svg  # matplotlib takes longer to load than all the rest takes

    return layout_svg(survey)


def _layout_tables(counted: str, cells: Mapping[tuple[Layout | None, int], str]) -> Iterator[Table]:
    """Yields tables with a row for each layout, and a column for each count of tokens."""
    layouts = list(dict.fromkeys(layout for layout, _ in cells if layout))
    tokens = list(dict.fromkeys(count for _, count in cells))
    for start in range(0, len(tokens), _TOKEN_COLUMNS):
        shown = tokens[start : start + _TOKEN_COLUMNS]
        header = [tr("layout"), tr("devices"), f"{counted}: {shown[0]}", *map(str, shown[1:])]
        rows = [
            [each.title(), str(each.devices), *(cells.get((each, count), "") for count in shown)] for each in layouts
        ]
        yield Table(header, rows, "<>" + ">" * len(shown))


def _shortened(notes: Sequence[str]) -> Bullets:
    hidden = len(notes) - _NOTES_SHOWN
    more = [tr("There are {count} more, which --output FILE.json lists.", count=hidden)] if hidden > 0 else []
    return Bullets([*notes[:_NOTES_SHOWN], *more])


def _verdict(survey: Survey) -> str:
    if not any(cost.lines or cost.step.unknown for cost in survey.costs):
        return tr("No message is sent, because no device shares its work with another.")
    if not any(cost.lines for cost in survey.costs):
        return tr("The step's messages are unknown, because none of its collectives could be read.")
    if not survey.priced:
        return tr("Pass --db to look up the times of these messages, or --scenario to measure them.")
    if len(survey.costs) == 1:
        return step_verdict(survey.costs[0].total)
    if not survey.rankings and survey.cache_too_large:
        return tr("No layout is ranked, because none can hold the weights and the KV cache.")
    if not survey.rankings:
        return tr("No layout is ranked, because none can hold the weights.")
    best = [(cost.total.over(ranking.load), cost) for ranking in survey.rankings if (cost := ranking.cheapest)]
    if not best:
        return tr("No layout is ranked, because every step has a message without a price.")
    per_token, least = min(best, key=lambda pair: pair[0].known_us)
    sentences = [
        tr(
            "The lowest communication time per token is {time} us, with {step}. Compute is not counted.",
            time=format_total(per_token),
            step=_step_title(survey, least),
        )
    ]
    if survey.misses:
        sentences.append(
            tr("A step with '>' or '?' has a message without a price. It is not ranked, and may cost less.")
        )
    return prose(sentences)
