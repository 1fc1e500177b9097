"""Holds the times and failures of the links that were measured, and says what they show.

The ends of links are ports. Ports that reach each other form a component, either through links that work at all or
through links that are fast. A fault of a host leaves a port by itself, and a fault of the fabric leaves several.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from statistics import median_low
from typing import NamedTuple, TypeVar

from hccl_bench.hardware.topology import NamedTier
from hccl_bench.health.search.probes import Cluster, Lateness, Link, ProbeOutcome
from hccl_bench.health.search.standard import (
    FABRIC_THRESHOLD,
    UNEVEN_THRESHOLD,
    doubtful_from,
    healthy_time,
    threshold_for_noise,
    threshold_for_spread,
)

_CONGESTED = 1.25  # times the links' time alone, from which their time under load is no standard
_DISTANT_SHARE = 0.2  # of the links between healthy ports must be slower, before that counts as the fabric's design
_SAME_SPEED = 1.03


class Network(NamedTuple):
    tier: NamedTier
    crossed: bool  # its links join different rails


class Port(NamedTuple):
    """A rank, as the end of the links of one network."""

    rank: int
    network: Network


Node = TypeVar("Node", bound=Hashable)


def components(nodes: Iterable[Node], edges: Iterable[tuple[Node, Node]]) -> list[list[Node]]:
    """Returns the connected components of a graph. The largest is first, and each keeps the order of `nodes`."""
    member_of = {node: [node] for node in nodes}
    for one, other in edges:
        if (kept := member_of[one]) is not (merged := member_of[other]):
            if len(kept) < len(merged):
                kept, merged = merged, kept
            kept += merged
            for node in merged:
                member_of[node] = kept
    found: dict[int, list[Node]] = defaultdict(list)
    for node, members in member_of.items():
        found[id(members)].append(node)
    return sorted(found.values(), key=len, reverse=True)


@dataclass(slots=True, eq=False)
class LinkRecord:
    link: Link
    ports: tuple[Port, Port]
    kind: Hashable  # links of one kind should be equally fast
    near: bool  # its ends may well share a switch, so it has no right to the time of a distant link
    tries: int = 0
    tries_alone: int = 0  # with no other traffic on its path
    best_us: float = inf  # as it was measured
    net_us: float = inf  # without a late rank's delay
    failure: ProbeOutcome | None = None
    late: Lateness | None = None  # in every try
    delayed: bool = False
    ratio: float = inf  # of its time to a healthy link's, as of the table's latest reading

    @property
    def network(self) -> Network:
        return self.ports[0].network

    def other(self, port: Port) -> Port:
        return self.ports[self.ports[0] == port]


@dataclass
class LinkTable:
    """The links of one stage: those inside hosts, or those `between` them. A `fixed_threshold` is the user's."""

    cluster: Cluster
    between: bool
    fixed_threshold: float | None = None
    records: dict[Link, LinkRecord] = field(default_factory=dict)
    records_of: dict[Port, list[LinkRecord]] = field(default_factory=dict)
    alone_us: dict[Hashable, float] = field(default_factory=dict)  # by `family`: a usual link's time without load
    load_is_harmless: bool = False  # some links were measured alone too, and were no faster
    noises: list[float] = field(default_factory=list)
    latencies_us: list[float] = field(default_factory=list)
    _reading: "Reading | None" = None

    def network(self, link: Link) -> Network:
        """Returns the link's network. Two hosts have no other partners than those on other rails."""
        rail_of = self.cluster.rail_of
        crossed = self.between and rail_of[link[0]] != rail_of[link[1]] and len(self.cluster.ranks_of) > 2
        return Network(self.cluster.tier(link), crossed)

    def family(self, record: LinkRecord) -> Hashable:
        """Returns what the links have in common whose time without load stands for this link's."""
        return record.network if self.between else record.kind

    def _kind(self, link: Link, network: Network) -> Hashable:
        """Where other hosts have the same pair of devices, only that pair is alike."""
        cluster, hosts = self.cluster, len(self.cluster.ranks_of)
        if self.between:
            return network, cluster.rail_of[link[0]] if hosts > 2 and not network.crossed else None
        return network, (cluster.rail_of[link[0]], cluster.rail_of[link[1]]) if hosts > 1 else None

    def add(self, link: Link, outcome: ProbeOutcome, alone: bool, near: bool) -> None:
        self._reading = None
        if (record := self.records.get(link)) is None:
            network = self.network(link)
            ports = Port(link[0], network), Port(link[1], network)
            record = self.records[link] = LinkRecord(link, ports, self._kind(link, network), near, late=outcome.late)
            for port in ports:
                self.records_of.setdefault(port, []).append(record)
            if not outcome.failure:
                self.noises.append(outcome.noise)
                self.latencies_us.append(outcome.latency_us)
        if outcome.failure:
            record.failure = outcome
            return
        record.near = near or not self.between
        record.tries += 1
        record.tries_alone += alone
        record.best_us = min(record.best_us, outcome.value)
        record.net_us = min(record.net_us, max(outcome.value - outcome.delay_us, outcome.value / 1000))
        if record.late:
            record.late = outcome.late if outcome.late and outcome.late.rank == record.late.rank else None
        record.delayed = record.delayed or outcome.delay_us > 0

    def set_times_alone(self, alone_us: dict[Hashable, float], load_is_harmless: bool) -> None:
        self.alone_us, self.load_is_harmless, self._reading = alone_us, load_is_harmless, None

    def read(self) -> "Reading":
        """Returns what the table shows now. That holds until a link is added."""
        self._reading = self._reading or Reading(self)
        return self._reading


Mesh = list[list[Port]]  # the components of a set of ports that should all reach each other, the largest first


class Reading:
    """Compares the links of a table with each other, and sets their ratios."""

    def __init__(self, table: LinkTable) -> None:
        self.table = table
        self.working = [record for record in table.records.values() if not record.failure]
        self.failed = [record for record in table.records.values() if record.failure]
        times = self._best_times()
        self.standards = self._standards(times)
        for record in self.working:
            ratio = record.net_us / self.standards[record.kind]
            record.ratio = max(ratio, 1.0) if record.delayed else ratio
        self._times = times

    def _best_times(self) -> dict[Hashable, list[float]]:
        """Returns each port's best time, by kind. Other traffic can only make a link slower."""
        best: dict[Hashable, dict[int, float]] = defaultdict(dict)
        delayed: dict[Hashable, list[float]] = defaultdict(list)
        for record in self.working:
            if record.delayed:  # what is left after a delay was subtracted is too rough to be a standard
                delayed[record.kind].append(record.best_us)
                continue
            own = best[record.kind]
            for rank in record.link if self.table.between or len(self.table.cluster.ranks_of) == 1 else record.link[:1]:
                if record.net_us < own.get(rank, inf):
                    own[rank] = record.net_us
        return delayed | {kind: list(own.values()) for kind, own in best.items()}

    def _standards(self, times: dict[Hashable, list[float]]) -> dict[Hashable, float]:
        standards = {kind: healthy_time(own) for kind, own in times.items()}
        kinds_of: dict[Hashable, list[Hashable]] = defaultdict(list)
        for kind, record in {record.kind: record for record in self.working}.items():
            kinds_of[self.table.family(record)].append(kind)
        for family, kinds in kinds_of.items():
            usual = min(median_low(standards[kind] for kind in kinds), self.table.alone_us.get(family, inf))
            standards |= {kind: usual for kind in kinds if standards[kind] >= _CONGESTED * usual}
        return standards

    @cached_property
    def threshold(self) -> float:
        """The ratio from which a port is slow. Collisions widen the spread of links, so it counts only so far."""
        if self.table.fixed_threshold:
            return self.table.fixed_threshold
        crossed = {
            record.kind for record in self.working if record.network.crossed
        }  # each has only its time under load
        samples = (times for kind, times in self._times.items() if kind not in crossed)
        spread = min(threshold_for_spread(samples), UNEVEN_THRESHOLD)
        return max(threshold_for_noise(self.table.noises, self.table.cluster.on_cpu), spread)

    @cached_property
    def doubtful(self) -> float:
        return doubtful_from(self.threshold)

    @cached_property
    def fabric_threshold(self) -> float:
        """The ratio from which a path through the switches is slow."""
        return max(FABRIC_THRESHOLD, self.threshold)

    @cached_property
    def cleared(self) -> set[Port]:
        """The ports that have a fast link. Slowness does not follow them from partner to partner."""
        return {port for record in self.working if record.ratio < self.doubtful for port in record.ports}

    @cached_property
    def distant(self) -> float:
        """How many times as long the distant links of healthy ports take: between racks, or between a host's cards."""
        table, cleared = self.table, self.cleared
        if not table.between and len(table.cluster.ranks_of) > 1:
            return 1.0  # each link is compared with the same one on other hosts
        records = (record for record in self.working if cleared.issuperset(record.ports))
        records = (each for each in records if each.tries_alone or table.load_is_harmless or not table.alone_us)
        if table.between:
            crossing = (each for each in records if not table.cluster.share_switch(each.link))
            records = (each for each in crossing if each.ratio < FABRIC_THRESHOLD and not each.network.crossed)
        ratios = sorted(record.ratio for record in records) or [1.0]
        ratio = ratios[int((1 - _DISTANT_SHARE) * (len(ratios) - 1))]
        return ratio if ratio > _SAME_SPEED else 1.0

    @cached_property
    def alone_on_switch(self) -> set[str]:
        """The hosts that have no partner on their own switch, unless that is so for most."""
        cluster, hosts_on = self.table.cluster, defaultdict(set)
        for rank, _ in self.table.records_of if self.table.between and cluster.switch_of else ():
            hosts_on[cluster.switch_of.get(rank)].add(cluster.host_of[rank])
        alone = {host for switch, hosts in hosts_on.items() if switch and len(hosts) == 1 for host in hosts}
        return alone if 2 * len(alone) < len(cluster.ranks_of) else set()

    @cached_property
    def _distant_hosts(self) -> set[str]:
        """Those of them that have no fast link on any port. They may stand in a rack of their own."""
        host_of = self.table.cluster.host_of
        return self.alone_on_switch and self.alone_on_switch - {
            host_of[p.rank] for p in self.cleared if not p.network.crossed
        }

    @cached_property
    def _suspects(self) -> set[Port]:
        """The ports that are slower with several partners than distance explains. Their faster links may be near."""
        limit, found = self.threshold * self.distant, set()
        for port in self.table.records_of.keys() - self.cleared:
            ratios = [
                (record.ratio, record.tries_alone) for record in self.table.records_of[port] if not record.failure
            ]
            if sum(alone > 0 and limit <= ratio < FABRIC_THRESHOLD * min(ratios)[0] for ratio, alone in ratios) > 1:
                found.add(port)
        return found

    def is_fast(self, record: LinkRecord) -> bool:
        """Says whether a link that worked is as fast as a link of its kind and distance should be."""
        if record.ratio < self.doubtful:
            return True
        limit = self.doubtful * self.distant
        if not (unclear := [port for port in record.ports if port not in self.cleared]):
            return record.ratio < max(
                self.fabric_threshold if self.table.between else self.threshold * self.distant, limit
            )
        if self._distant_hosts.issuperset(self.table.cluster.host_of[rank] for rank, _ in unclear):
            return record.ratio < max(FABRIC_THRESHOLD, limit)
        return record.ratio < limit and not record.near and self._suspects.isdisjoint(unclear)

    @cached_property
    def connected(self) -> list[Mesh]:
        """The components of the links that work, in the meshes where a link failed."""
        return self._meshes(self.table.records.values(), lambda record: not record.failure) if self.failed else []

    @cached_property
    def fast(self) -> list[Mesh]:
        """The components of the fast links, in the meshes of working links where some are slow."""
        return self._meshes(self.working, self.is_fast)

    @cached_property
    def trusted(self) -> set[Port]:
        """The ports that are not slow, as far as the table shows."""
        return {port for record in self.working if self.is_fast(record) for port in record.ports}

    def _meshes(self, records: Iterable[LinkRecord], joins: Callable[[LinkRecord], bool]) -> list[Mesh]:
        joining: list[tuple[Port, Port]] = []
        dividing: list[tuple[Port, Port]] = []
        for record in records:
            (joining if joins(record) else dividing).append(record.ports)
        if not dividing:
            return []
        parts = components(self.table.records_of, joining)
        index = {port: number for number, part in enumerate(parts) for port in part}
        meshes = components(range(len(parts)), ((index[one], index[other]) for one, other in dividing))
        return [[parts[number] for number in mesh] for mesh in meshes if len(mesh) > 1]

    @cached_property
    def slow_link_ratio(self) -> float:
        """The ratio from which a single link is slow."""
        by_default = self.table.between and not self.table.fixed_threshold
        return self.distant * (self.fabric_threshold if by_default else self.threshold)

    def leaving(self, part: list[Port]) -> Iterator[tuple[LinkRecord, Port]]:
        """Yields each link that leaves a component, with its far end."""
        inside = set(part)
        for port in part:
            for record in self.table.records_of[port]:
                if (other := record.other(port)) not in inside:
                    yield record, other
