"""Holds a model's steps under each layout and token count that was asked for, and their rankings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hccl_bench.models.cost import Cost, Line
from hccl_bench.models.engines.engine import Engine, Traffic
from hccl_bench.models.layout import Layout
from hccl_bench.models.machines import Machines
from hccl_bench.models.step import Step


@dataclass(frozen=True)
class Ranking:
    tokens: int  # the value of --tokens from which the load follows
    load: int  # the tokens of all replicas together
    costs: Sequence[Cost]  # one for each layout that fits its devices at this load

    @property
    def cheapest(self) -> Cost | None:
        """Returns the step with the least communication. One with a miss cannot win."""
        complete = [cost for cost in self.costs if cost.total.complete]
        return min(complete, key=lambda cost: cost.total.known_us, default=None)


def at_load_of(traffic: Traffic, replicas: int, trains: bool) -> Traffic:
    """Returns the step in which this layout does the work that so many replicas would do."""

    def scaled(count: int) -> int:
        return -(-count * replicas // traffic.layout.dp)

    if trains:
        return replace(traffic, micro_batches=scaled(traffic.micro_batches))
    return replace(traffic, tokens=scaled(traffic.tokens), sequences=scaled(traffic.sequence_count))


@dataclass(frozen=True)
class Survey:
    name: str
    machines: Machines
    engine: Engine | None  # None for a scenario
    costs: Sequence[Cost]
    # Only a config gives these.
    traffics: Sequence[Traffic] = ()
    refused: Mapping[Layout, str] = field(default_factory=dict)  # with the reason
    rankings: Sequence[Ranking] = ()
    cache_too_large: Sequence[Step] = ()  # the steps whose weights fit, but not together with their KV cache

    @property
    def priced(self) -> bool:
        return bool(self.machines.price_lists)

    @property
    def all_costs(self) -> list[Cost]:
        """Lists the steps that were asked for, and then the further ones that the rankings need."""
        ranked = (cost for ranking in self.rankings for cost in ranking.costs)
        return list({id(cost): cost for cost in (*self.costs, *ranked)}.values())

    @property
    def misses(self) -> list[Line]:
        return [line for cost in self.all_costs for line in cost.misses]

    @property
    def too_large(self) -> dict[Layout, int]:
        """Lists the layouts whose weights do not fit, with the bytes that a device would hold."""
        steps = (cost.step for cost in self.costs)
        return {
            step.layout: step.weight_bytes for step in steps if step.layout and step.weight_bytes > self.machines.memory
        }
