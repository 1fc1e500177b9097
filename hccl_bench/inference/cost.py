"""What a step's messages cost by the simulator's own rule. A miss has no price, and never a price of zero."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from hccl_bench.analysis.lookup import LookupTable, consult, explain
from hccl_bench.hardware.topology import Grid, tier_of
from hccl_bench.inference.step import Message, Step
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.store.database.folder import Database


@dataclass(frozen=True)
class Line:
    message: Message
    tier: int
    time_us: float | None = None  # of one call
    method: str = ""  # as `db query` names it; empty without a database
    how: str = ""

    @property
    def step_us(self) -> float | None:
        return None if self.time_us is None else self.time_us * self.message.calls_per_step


@dataclass(frozen=True)
class Total:
    known_us: float
    complete: bool  # otherwise the true figure is higher

    def over(self, count: int) -> "Total":
        return replace(self, known_us=self.known_us / count)

    @property
    def time_us(self) -> float | None:
        return self.known_us if self.complete else None


def total_of(times_us: Sequence[float | None]) -> Total:
    return Total(sum(time_us for time_us in times_us if time_us is not None), None not in times_us)


@dataclass(frozen=True)
class Cost:
    step: Step
    lines: Sequence[Line]

    @property
    def misses(self) -> list[Line]:
        return [line for line in self.lines if line.method == "miss"]

    @property
    def total(self) -> Total:
        return total_of([line.step_us for line in self.lines])

    @property
    def per_token(self) -> Total | None:
        return self.total.over(self.step.all_tokens) if self.step.all_tokens else None

    def by_purpose(self) -> dict[str, Total]:
        return self._totals(lambda message: message.purpose)

    def by_layer(self) -> dict[str, Total]:
        """The cost of one layer of each kind."""
        totals = self._totals(lambda message: message.layer)
        return {kind: totals[kind].over(count) for kind, count in self.step.layers.items() if kind in totals}

    def _totals(self, key: Callable[[Message], str]) -> dict[str, Total]:
        times: dict[str, list[float | None]] = {}
        for line in self.lines:
            times.setdefault(key(line.message), []).append(line.step_us)
        return {name: total_of(listed) for name, listed in times.items()}


@dataclass
class Pricer:
    grid: Grid
    database: Database | None
    _curves: dict[tuple[str, int, int], LookupTable | None] = field(default_factory=dict)

    def cost(self, step: Step) -> Cost:
        """Messages that differ only in their ranks, and not in their tier, become one line."""
        merged: dict[tuple[Message, int, int], Message] = {}
        for message in step.messages:
            tier = tier_of(self.grid, (message.ranks[0], message.ranks[-1])) or 0
            key = replace(message, ranks=(), calls_per_step=0), len(message.ranks), tier
            if earlier := merged.get(key):
                message = replace(earlier, calls_per_step=earlier.calls_per_step + message.calls_per_step)
            merged[key] = message
        return Cost(step, [self._line(message, tier) for (_, _, tier), message in merged.items()])

    def _line(self, message: Message, tier: int) -> Line:
        if self.database is None:
            return Line(message, tier)
        name, devices = message.collective, len(message.ranks)
        if not COLLECTIVES[name].in_database:
            return Line(message, tier, None, "miss", f"a miss: no table holds {name}, so the simulator uses a formula")
        if (name, devices, tier) not in self._curves:
            self._curves[name, devices, tier] = consult(self.database, name, devices, tier)[1]
        if (curve := self._curves[name, devices, tier]) is None:
            where = self.database.topology_or_blank.tier_title(tier)
            return Line(message, tier, None, "miss", f"a miss: no {name} rows for {devices} devices at {where}")
        answer = curve.look_up(message.message_bytes)
        return Line(message, tier, answer.time_us, answer.how, explain(curve, answer))


def cheapest(costs: Sequence[Cost]) -> list[Cost]:
    """For each token count, the layout with the least communication per token. One with a miss cannot win."""
    best: dict[int | None, tuple[float, Cost]] = {}
    for cost in costs:
        time_us, tokens = cost.per_token.time_us if cost.per_token else None, cost.step.tokens
        if time_us is not None and (tokens not in best or time_us < best[tokens][0]):
            best[tokens] = time_us, cost
    return [cost for _, cost in best.values()]
