"""All that is known about a model's steps, under each layout and token count that was asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hccl_bench.models.cluster import Machines
from hccl_bench.models.cost import Cost, Line
from hccl_bench.models.engines.engine import Engine
from hccl_bench.models.layout import Layout
from hccl_bench.models.ranking import Ranking
from hccl_bench.models.traffic import Traffic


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

    @property
    def priced(self) -> bool:
        return bool(self.machines.price_lists)

    @property
    def all_costs(self) -> list[Cost]:
        """The steps that were asked for, and then the further ones that the rankings need."""
        ranked = (cost for ranking in self.rankings for cost in ranking.costs)
        return list({id(cost): cost for cost in (*self.costs, *ranked)}.values())

    @property
    def misses(self) -> list[Line]:
        return [line for cost in self.all_costs for line in cost.misses]

    @property
    def too_large(self) -> dict[Layout, int]:
        """The layouts whose weights do not fit, with the bytes that a device would hold."""
        steps = (cost.step for cost in self.costs)
        return {
            step.layout: step.weight_bytes for step in steps if step.layout and step.weight_bytes > self.machines.memory
        }
