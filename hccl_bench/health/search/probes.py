"""Defines what the search for bad hosts asks of a real or simulated cluster: to measure groups at the same time."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.topology import NamedTier
from hccl_bench.store.diagnosis_record import Finding, Hosts

Group = tuple[int, ...]  # ranks
Link = tuple[int, int]  # two ranks, the lower one first

# The first four are for one rank, and `exchange` is for two. `reach` sends a few bytes between all pairs of a group.
Probe = Literal["stalls", "matmul", "copy", "host_copy", "exchange", "allreduce", "reach"]
SearchStage = Literal["roll_call", "device", "host", "pairs", "together"]
# `lost` is a worker that cannot be started, or whose host is gone. `untried` is a group that the deadline cut off.
# `busy` is a device that a worker which we ended still holds.
Symptom = Literal["", "wrong", "lost", "error", "hung", "untried", "busy"]


class Lateness(NamedTuple):
    rank: int
    ratio: float  # the other's wait, divided by its own
    late_us: float


class ProbeOutcome(NamedTuple):
    """Holds the times of one group, or how it failed."""

    value: float = 0.0  # the microseconds of a call or, for `stalls`, the share of the time that was lost
    noise: float = 0.0  # the standard deviation of its rounds, as a share of the value
    latency_us: float = 0.0  # of a small allreduce, in an `exchange`
    late: Lateness | None = None
    delay_us: float = 0.0  # the part of the value that the late rank caused
    failure: Symptom = ""
    cause: str = ""  # the first error, or what was seen in its place
    culprits: Group = ()  # those that died, got wrong data, or raised an error that is not about waiting for a peer
    behind: Group = ()  # those that came least far, or that could not connect
    samples_us: Sequence[float] = ()  # of a call, in each round

    def points_at(self, ranks: Collection[int]) -> bool:
        """Says whether the failure's suspects are all among these ranks."""
        suspects = self.culprits or self.behind
        return bool(suspects) and all(rank in ranks for rank in suspects)


class Measure(Protocol):
    def __call__(self, probe: Probe, groups: Sequence[Group], full_wait: bool) -> Sequence[ProbeOutcome]:
        """Measures groups that share no rank. Unless `full_wait`, a hang is given up after a brief wait."""


@dataclass(frozen=True)
class Cluster:
    locations: Sequence[RankLocation]  # in the order of the grid
    on_cpu: bool
    tier: Callable[[Group], NamedTier]
    can_join: Callable[[Group], bool] = lambda group: True  # whether the library can make a group of these ranks
    switches: Mapping[str, str] = field(default_factory=dict)  # by host, where it is known
    has_network: bool = True  # whether the library has collectives between hosts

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
    def location_of(self) -> Mapping[int, RankLocation]:
        return {at.rank: at for at in self.locations}

    @cached_property
    def rail_of(self) -> Mapping[int, int]:
        """Gives each rank's position in its host. The ranks of all hosts with one position are a rail."""
        return {rank: rail for ranks in self.ranks_of.values() for rail, rank in enumerate(ranks)}

    @cached_property
    def switch_of(self) -> Mapping[int, str]:
        """Gives the switch of each rank whose host has a known one."""
        return {at.rank: self.switches[at.host] for at in self.locations if at.host in self.switches}

    def share_switch(self, link: Link) -> bool:
        """Says whether a link is known to stay inside one switch. Each rail may have a switch of its own."""
        switch = self.switch_of.get(link[0])
        return bool(switch) and switch == self.switch_of.get(link[1]) and self.rail_of[link[0]] == self.rail_of[link[1]]

    def hosts_of(self, ranks: Iterable[int]) -> Hosts:
        return tuple(dict.fromkeys(self.host_of[rank] for rank in ranks))

    def finding(self, kind: str, ranks: Iterable[int], **fields: Any) -> Finding:
        """Returns a finding with the hosts and devices of these ranks. By default it drops all those hosts."""
        ranks = tuple(sorted(ranks))
        devices: dict[str, list[int]] = {}
        for at in map(self.location_of.__getitem__, ranks):
            devices.setdefault(at.host, []).extend(() if at.physical is None else [at.physical])
        known = {host: tuple(numbers) for host, numbers in devices.items() if numbers}
        fields.setdefault("dropped", tuple(devices))
        return Finding(kind=kind, ranks=ranks, hosts=tuple(devices), devices=known, **fields)
