"""Which experts each token goes to. Every rank works out the same routing by itself."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from hccl_bench.operations import skew
from hccl_bench.operations.experts.shape import ExpertShape
from hccl_bench.operations.patterns import Indices
from hccl_bench.operations.workload import Workload

_CERTAIN = 1 << 30  # the chance of an expert that every token picks


@dataclass(frozen=True, eq=False)
class Routing:
    """The experts' chances lie end to end, and a token picks evenly spaced points among them.

    So it never picks an expert twice, and the loads are as --skew asks, with no random error.
    """

    shape: ExpertShape
    ends: Indices  # of each expert's chance

    def _first_points(self) -> Indices:
        """Returns the first point of every token of every rank, in rising order."""
        count = self.shape.tokens * self.shape.ranks
        return (2 * np.arange(count) + 1) * _CERTAIN // (2 * count)

    @cached_property
    def expert_ids(self) -> Indices:
        """Returns the experts by rank, token and choice."""
        first = self._first_points().reshape(self.shape.tokens, self.shape.ranks).T
        points = first[:, :, None] + _CERTAIN * np.arange(self.shape.per_token)
        return np.ascontiguousarray(np.searchsorted(self.ends, points, side="right"))

    @cached_property
    def received(self) -> list[int]:
        """Returns how many rows each rank gets. It does not use `expert_ids`, so that a plan needs little memory."""
        first, local = self._first_points(), self.shape.local_experts
        laps, rest = np.divmod(self.ends[local - 1 :: local], _CERTAIN)
        return [int(rows) for rows in np.diff(laps * len(first) + np.searchsorted(first, rest), prepend=0)]

    def sends(self, rank: int) -> list[int]:
        """Returns the rows that a rank sends to each."""
        owners = self.expert_ids[rank].ravel() // self.shape.local_experts
        return [int(rows) for rows in np.bincount(owners, minlength=self.shape.ranks)]

    def receives(self, rank: int) -> list[int]:
        """Returns the rows that a rank gets from each."""
        return [int(rows) for rows in np.bincount(self.arrivals(rank)[0], minlength=self.shape.ranks)]

    def arrivals(self, rank: int) -> tuple[Indices, Indices, Indices]:
        """Returns the sender, token and expert of each row that a rank gets, ordered by sender, expert and token."""
        sender, token, choice = np.nonzero(self.expert_ids // self.shape.local_experts == rank)
        expert = self.expert_ids[sender, token, choice]
        order = np.lexsort((token, expert, sender))
        return sender[order], token[order], expert[order]


def _chances(weights: list[int], per_token: int) -> list[int]:
    """Returns each expert's chance that a token picks it. What a popular expert cannot take goes to the others."""
    certain: set[int] = set()
    while True:
        others = [expert for expert in range(len(weights)) if expert not in certain]
        shares = skew.apportion((per_token - len(certain)) * _CERTAIN, [weights[expert] for expert in others])
        chances = dict(zip(others, shares, strict=True))
        if not (over := {expert for expert, chance in chances.items() if chance > _CERTAIN}):
            return [chances.get(expert, _CERTAIN) for expert in range(len(weights))]
        certain |= over


@lru_cache(maxsize=4)
def routing_of(workload: Workload) -> Routing:
    shape = ExpertShape.of(workload.case)
    by_rank = skew.skewed_counts(workload.case.skew, workload.matrix, shape.ranks, _CERTAIN, False, workload.seed)
    weights = [1 + (by_rank[0][expert // shape.local_experts] if by_rank else 0) for expert in range(shape.experts)]
    return Routing(shape, np.cumsum(_chances(weights, shape.per_token)))
