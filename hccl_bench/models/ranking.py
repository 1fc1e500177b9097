"""Ranks layouts at the same total load."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hccl_bench.models.cost import Cost
from hccl_bench.models.traffic import Traffic


@dataclass(frozen=True)
class Ranking:
    tokens: int  # the value of --tokens from which the load follows
    load: int  # the tokens of all replicas together
    costs: Sequence[Cost]  # one for each layout whose weights fit

    @property
    def cheapest(self) -> Cost | None:
        """The step with the least communication. One with a miss cannot win."""
        complete = [cost for cost in self.costs if cost.total.complete]
        return min(complete, key=lambda cost: cost.total.known_us, default=None)


def at_load_of(traffic: Traffic, replicas: int, trains: bool) -> Traffic:
    """Returns the step in which this layout does the work that so many replicas would do."""

    def scaled(count: int) -> int:
        return -(-count * replicas // traffic.layout.dp)

    if trains:
        return replace(traffic, micro_batches=scaled(traffic.micro_batches))
    return replace(traffic, tokens=scaled(traffic.tokens), sequences=traffic.sequences and scaled(traffic.sequences))
