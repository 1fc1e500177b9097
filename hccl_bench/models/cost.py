"""Adds up what a step's messages cost. A message without a price never counts as free."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from hccl_bench.hardware.topology import Grid, tier_of
from hccl_bench.models.prices import Price, PriceList
from hccl_bench.models.step import Message, Step


@dataclass(frozen=True)
class Line:
    message: Message
    tier: int
    time_us: float | None = None  # of one call
    method: str = ""  # as `db query` names it; empty without a database
    how: str = ""
    missing_tiers: tuple[int, ...] = ()  # every tier at which one of its groups has no price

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
        total = total_of([line.step_us for line in self.lines])
        return replace(total, complete=False) if self.step.unknown else total

    @property
    def hidden(self) -> Total | None:
        """Returns the part of the total that usually runs behind compute, if there is one."""
        times_us = [line.step_us for line in self.lines if line.message.hidden]
        return total_of(times_us) if times_us else None

    @property
    def per_token(self) -> Total | None:
        return self.total.over(self.step.all_tokens) if self.step.all_tokens else None

    def by_purpose(self) -> dict[str, Total]:
        return self._totals(lambda message: message.purpose)

    def by_layer(self) -> dict[str, Total]:
        """Returns the cost of one layer of each kind."""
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
    price_lists: Sequence[PriceList]  # the first that has a price gives it
    _tiers: dict[Iterable[Sequence[int]], dict[int, Sequence[int]]] = field(default_factory=dict)

    def cost(self, step: Step) -> Cost:
        """Prices a step. Messages that differ in their ranks but not in their tiers become one line."""
        merged: dict[tuple[Message, int, frozenset[int]], Message] = {}
        for message in step.messages:
            unplaced = replace(message, ranks=(), groups=(), calls_per_step=0)
            key = unplaced, len(message.ranks), frozenset(self._group_at_each_tier(message))
            if earlier := merged.get(key):
                message = replace(earlier, calls_per_step=earlier.calls_per_step + message.calls_per_step)
            merged[key] = message
        return Cost(step, [self._line(message) for message in merged.values()])

    def _group_at_each_tier(self, message: Message) -> dict[int, Sequence[int]]:
        if message.tier is not None:
            return {message.tier: message.ranks}
        groups = message.groups or (message.ranks,)
        if groups not in self._tiers:
            found: dict[int, Sequence[int]] = {}
            for ranks in groups:
                found.setdefault(tier_of(self.grid, (ranks[0], ranks[-1])) or 0, ranks)
            self._tiers[groups] = dict(sorted(found.items()))
        return self._tiers[groups]

    def _line(self, message: Message) -> Line:
        """Prices a message by its slowest group. Without prices, it takes the group at the outermost tier."""
        placed = {tier: replace(message, ranks=ranks) for tier, ranks in self._group_at_each_tier(message).items()}
        if not self.price_lists:
            return Line(placed[min(placed)], min(placed))
        prices = {tier: self._price(each, tier) for tier, each in placed.items()}
        missing = tuple(tier for tier, price in prices.items() if price.time_us is None)
        tier = missing[0] if missing else max(prices, key=lambda tier: prices[tier].time_us or 0)
        return Line(placed[tier], tier, *prices[tier], missing)

    def _price(self, message: Message, tier: int) -> Price:
        reasons: dict[str, None] = {}
        for price_list in self.price_lists:
            price = price_list.price(message, tier)
            if price.time_us is not None:
                return price
            reasons[price.how] = None
        return Price.miss("; ".join(reasons))
