"""The measured cost of a step: a run's times, multiplied by its sweeps' calls_per_step."""

from collections.abc import Sequence
from dataclasses import dataclass

from hccl_bench.cases.result import Result, timed_and_right
from hccl_bench.models.cost import Total, total_of
from hccl_bench.models.step_messages import CountedStep, StepMessage, counted_steps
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
