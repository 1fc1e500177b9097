"""Shows the measured cost with which a run ends: its times, multiplied by its sweeps' calls_per_step."""

from collections.abc import Sequence
from dataclasses import dataclass

from hccl_bench.base.units import format_number, format_size
from hccl_bench.cases.result import Result, timed_and_right
from hccl_bench.documents.document import Block, Document, Heading, Paragraph, Table
from hccl_bench.documents.language import tr
from hccl_bench.documents.wording import status_word
from hccl_bench.models.cost import Total, total_of
from hccl_bench.models.pages.step_cost import cost_line, format_calls, variant_title, what_is_counted
from hccl_bench.models.step_cost import StepCost
from hccl_bench.models.step_messages import MAX_VARIANTS, CountedStep, StepMessage, counted_steps
from hccl_bench.plan.plan import Plan


@dataclass(frozen=True)
class MeasuredLine:
    name: str
    row: Result
    calls_per_step: float
    time_us: float | None  # None unless the row was timed and right

    @property
    def step_us(self) -> float | None:
        return None if self.time_us is None else self.time_us * self.calls_per_step


@dataclass(frozen=True)
class MeasuredStep:
    counted: CountedStep

    @property
    def variant(self) -> dict[str, object]:
        return self.counted.variant

    @property
    def lines(self) -> list[MeasuredLine]:
        return list(map(_line, self.counted.messages))

    @property
    def total(self) -> Total:
        return total_of([*(line.step_us for line in self.lines), *[None] * self.counted.unplanned])


def measured_steps(plan: Plan, results: Sequence[Result]) -> list[MeasuredStep]:
    """Returns a step for each way in which the run measured it, and none if no sweep has calls_per_step."""
    return list(map(MeasuredStep, counted_steps(plan, results)))


def _line(message: StepMessage) -> MeasuredLine:
    if untimed := [row for row in message.rows if not timed_and_right([row])]:
        return MeasuredLine(message.name, untimed[0], message.calls_per_step, None)
    slowest = max(timed_and_right(message.rows), key=lambda row: row.time_us)
    return MeasuredLine(message.name, slowest, message.calls_per_step, slowest.time_us)


def format_total(total: Total) -> str:
    """Marks a total with an unknown part as a lower bound."""
    if total.complete:
        return format_number(total.known_us)
    return f">{format_number(total.known_us)}" if total.known_us else "?"


def measured_document(description: str, steps: Sequence[MeasuredStep]) -> Document:
    title = tr("The measured cost of a step")
    blocks: list[Block] = [Heading(f"{title}: {description}" if description else title)]
    if len(steps) > 1:
        rows = [[variant_title(step.counted) or tr("As counted"), format_total(step.total)] for step in steps]
        blocks.append(Table([tr("measured with"), tr("step (us)")], rows, "<>"))
        if len(steps) == MAX_VARIANTS:
            blocks.append(Paragraph(tr("At most {count} combinations are shown.", count=MAX_VARIANTS)))
        verdict = what_is_counted([step.counted for step in steps])
        if not all(step.total.complete for step in steps):
            verdict += " " + tr("A step with '>' or '?' has a message without a time.")
        return Document(title, blocks, verdict)
    (step,) = steps
    rows = [
        [
            line.name,
            line.row.collective,
            str(line.row.num_devices),
            format_size(line.row.message_bytes),
            format_calls(line.calls_per_step),
            status_word(line.row.status) if line.time_us is None else format_number(line.time_us),
            format_number(line.step_us),
        ]
        for line in step.lines
    ]
    header = [
        tr("purpose"),
        tr("collective"),
        tr("devices"),
        tr("message"),
        tr("calls"),
        tr("call (us)"),
        tr("step (us)"),
    ]
    blocks.append(Table(header, rows, "<<>>>>>"))
    if noisy := sum(line.row.noisy for line in step.lines):
        blocks.append(Paragraph(tr("Times that were marked noisy: {count} of {all}.", count=noisy, all=len(rows))))
    if step.variant:  # only a composed form was measured
        return Document(title, blocks, cost_line(StepCost(step.counted, [line.time_us for line in step.lines])))
    return Document(title, blocks, step_verdict(step.total))


def step_verdict(total: Total) -> str:
    time = format_number(total.known_us)
    if total.complete:
        return tr("Communication takes {time} us a step. Compute is not counted.", time=time)
    if not total.known_us:
        return tr("The cost of a step is unknown, because none of its messages has a time.")
    return tr(
        "Communication takes more than {time} us a step, because some messages have no time. Compute is not counted.",
        time=time,
    )
