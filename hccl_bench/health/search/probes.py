"""What the search for bad hosts asks of a cluster, real or simulated: to measure groups of ranks at the same time."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.topology import NamedTier

Group = tuple[int, ...]  # ranks
Link = tuple[int, int]  # two ranks, the lower one first

# The first three are for one rank, and `exchange` is for two. `reach` sends a few bytes between all pairs of a group.
Probe = Literal["stalls", "matmul", "copy", "exchange", "allreduce", "reach"]
Stage = Literal["roll_call", "device", "host", "pairs", "together"]
# `lost` is a worker that cannot be started, or whose host is gone. `untried` is a group that the deadline cut off.
Failure = Literal["", "wrong", "lost", "error", "hung", "untried"]


class Lateness(NamedTuple):
    rank: int
    ratio: float  # the other's wait, divided by its own
    late_us: float


class Outcome(NamedTuple):
    """What became of one group."""

    value: float = 0.0  # the microseconds of a call or, for `stalls`, the share of the time that was lost
    noise: float = 0.0  # the standard deviation of its rounds, as a share of the value
    latency_us: float = 0.0  # of a small allreduce, in an `exchange`
    late: Lateness | None = None
    delay_us: float = 0.0  # the part of the value that the late rank caused
    failure: Failure = ""
    cause: str = ""  # the first error, or what was seen in its place
    culprits: Group = ()  # those that died, got wrong data, or raised an error that is not about waiting for a peer
    behind: Group = ()  # those that came least far, or that could not connect

    def points_at(self, ranks: Collection[int]) -> bool:
        """Says whether the failure's suspects are all among these ranks."""
        suspects = self.culprits or self.behind
        return bool(suspects) and all(rank in ranks for rank in suspects)


class Measure(Protocol):
    def __call__(self, probe: Probe, groups: Sequence[Group], patient: bool) -> Sequence[Outcome]:
        """Measures groups that share no rank. Unless `patient`, a hang is given up after a brief wait."""


@dataclass(frozen=True)
class Cluster:
    locations: Sequence[RankLocation]  # in the order of the grid
    on_cpu: bool
    tier: Callable[[Group], NamedTier]
    can_join: Callable[[Group], bool] = lambda group: True  # whether the library can make a group of these ranks

    @cached_property
    def host_of(self) -> Mapping[int, str]:
        return {at.rank: at.host for at in self.locations}

    @cached_property
    def machine_of(self) -> Mapping[int, str]:
        return {at.rank: at.machine or at.host for at in self.locations}

    @cached_property
    def ranks_of(self) -> Mapping[str, list[int]]:
        ranks: dict[str, list[int]] = {}
        for at in self.locations:
            ranks.setdefault(at.host, []).append(at.rank)
        return ranks

    @cached_property
    def device_of(self) -> Mapping[int, int | None]:
        """Gives each rank's device as its host numbers it, or None on the CPU."""
        return {at.rank: at.physical for at in self.locations}

    def hosts_of(self, ranks: Sequence[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.host_of[rank] for rank in ranks))
