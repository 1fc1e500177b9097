"""Holds the times and failures of the links that were measured, and says what they show.

The ends of links are ports. Ports that reach each other form a component, either through links that work at all or
through links that are fast. A fault of a host leaves a port by itself, and a fault of the fabric leaves several.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from statistics import median_low
from typing import NamedTuple, TypeVar

from hccl_bench.hardware.topology import NamedTier
from hccl_bench.health.search.probes import Cluster, Lateness, Link, ProbeOutcome
from hccl_bench.health.search.standard import (
    FABRIC_THRESHOLD,
    PARTNERS,
    UNEVEN_THRESHOLD,
    doubtful_from,
    healthy_time,
    threshold_for_noise,
    threshold_for_spread,
)

_CONGESTED = 1.25  # times the links' time alone, from which their time under load is no standard
_LUCKY = 1.08  # times as fast as the other rails, from which a rail sets no standard of its own
_DISTANT_SHARE = 0.2  # of the links between healthy ports must be slower, before that counts as the fabric's design
_SAME_SPEED = 1.03


class Network(NamedTuple):
    tier: NamedTier
    crossed: bool  # its links join different rails


@dataclass(slots=True, eq=False)
class Port:
    """A rank, as the end of the links of one network."""

    rank: int
    network: Network
    records: list["LinkRecord"] = field(default_factory=list, repr=False)


@dataclass(slots=True, eq=False)
class Kind:
    """Stands for the links that should be equally fast."""

    network: Network
    family: Hashable  # the kinds for which one time without load stands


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
    kind: Kind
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
        return self.kind.network

    def other(self, port: Port) -> Port:
        return self.ports[self.ports[0] is port]


@dataclass
class LinkTable:
    """The links of one stage: those inside hosts, or those `between` them. A `fixed_threshold` is the user's."""

    cluster: Cluster
    between: bool
    fixed_threshold: float | None = None
    records: dict[Link, LinkRecord] = field(default_factory=dict)
    ports: dict[tuple[int, Network], Port] = field(default_factory=dict)
    alone_us: dict[Hashable, float] = field(default_factory=dict)  # by family: a usual link's time without load
    load_is_harmless: bool = False  # some links were measured alone too, and were no faster
    noises: list[float] = field(default_factory=list)
    latencies_us: list[float] = field(default_factory=list)
    _kinds: dict[Hashable, Kind] = field(default_factory=dict)
    _reading: "Reading | None" = None

    def network(self, link: Link) -> Network:
        """Returns the link's network. Two hosts have no other partners than those on other rails."""
        rail_of = self.cluster.rail_of
        crossed = self.between and rail_of[link[0]] != rail_of[link[1]] and len(self.cluster.ranks_of) > 2
        return Network(self.cluster.tier(link), crossed)

    def _kind(self, link: Link) -> Kind:
        """Returns the link's kind. Where other hosts have the same pair of devices, only that pair is alike."""
        network, rail_of, hosts = self.network(link), self.cluster.rail_of, len(self.cluster.ranks_of)
        by_devices = hosts > 2 and not network.crossed if self.between else hosts > 1
        key = network, by_devices and (rail_of[link[0]], rail_of[link[1]])
        return self._kinds.get(key) or self._kinds.setdefault(key, Kind(network, network if self.between else key))

    def _port(self, rank: int, network: Network) -> Port:
        return self.ports.get((rank, network)) or self.ports.setdefault((rank, network), Port(rank, network))

    def add(self, link: Link, outcome: ProbeOutcome, alone: bool, near: bool) -> None:
        self._reading = None
        if (record := self.records.get(link)) is None:
            kind = self._kind(link)
            ports = self._port(link[0], kind.network), self._port(link[1], kind.network)
            record = self.records[link] = LinkRecord(link, ports, kind, near, late=outcome.late)
            for port in ports:
                port.records.append(record)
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


def meshes(table: LinkTable, joining: Iterable[LinkRecord], dividing: Collection[LinkRecord]) -> list[Mesh]:
    """Returns the components that the joining links make, for each mesh that has several."""
    if not dividing:
        return []
    parts = components(table.ports.values(), (record.ports for record in joining))
    index = {port: number for number, part in enumerate(parts) for port in part}
    found = components(range(len(parts)), ((index[each.ports[0]], index[each.ports[1]]) for each in dividing))
    return [[parts[number] for number in mesh] for mesh in found if len(mesh) > 1]


def connected(table: LinkTable) -> list[Mesh]:
    """Returns the components of the links that work, in the meshes that failed links divide."""
    records = table.records.values()
    return meshes(table, (each for each in records if not each.failure), [each for each in records if each.failure])


def leaving(part: list[Port]) -> Iterator[tuple[LinkRecord, Port]]:
    """Yields each link that leaves a component, with its far end."""
    inside = set(part)
    for port in part:
        for record in port.records:
            if (other := record.other(port)) not in inside:
                yield record, other


class Reading:
    """Compares the links of a table with each other, and sets their ratios."""

    def __init__(self, table: LinkTable) -> None:
        self.table = table
        self.working = [record for record in table.records.values() if not record.failure]
        self.failed = [record for record in table.records.values() if record.failure]
        # Most links between different rails have only a time under load, so ports are judged by the others.
        self.straight = [record for record in self.working if not record.kind.network.crossed]
        self._times = self._best_times()
        self.standards = standards = self._standards()
        for record in self.working:
            ratio = record.net_us / standards[record.kind]
            record.ratio = max(ratio, 1.0) if record.delayed else ratio

    def _best_times(self) -> dict[Kind, list[float]]:
        """Returns each port's best time, by kind. Other traffic can only make a link slower."""
        best: dict[Kind, dict[Port, float]] = defaultdict(dict)
        delayed: dict[Kind, list[float]] = defaultdict(list)
        ends = 2 if self.table.between or len(self.table.cluster.ranks_of) == 1 else 1  # else a port has one of a kind
        for record in self.working:
            if record.delayed:  # what is left after a delay was subtracted is too rough to be a standard
                delayed[record.kind].append(record.best_us)
                continue
            own, time = best[record.kind], record.net_us
            for port in record.ports[:ends]:
                if time < own.get(port, inf):
                    own[port] = time
        return delayed | {kind: list(own.values()) for kind, own in best.items()}

    def _standards(self) -> dict[Kind, float]:
        standards = {kind: healthy_time(own) for kind, own in self._times.items()}
        families = defaultdict(list)
        for kind in standards:
            families[kind.family].append(kind)
        for family, kinds in families.items():
            usual = min(median_low(standards[kind] for kind in kinds), self.table.alone_us.get(family, inf))
            # By chance, one rail may have met only near partners, or only collisions.
            standards |= {kind: usual for kind in kinds if not 1 / _LUCKY < standards[kind] / usual < _CONGESTED}
        return standards

    @cached_property
    def threshold(self) -> float:
        """The ratio from which a port is slow. Collisions widen the spread of links, so it counts only so far."""
        if self.table.fixed_threshold:
            return self.table.fixed_threshold
        spread = threshold_for_spread(times for kind, times in self._times.items() if not kind.network.crossed)
        return max(threshold_for_noise(self.table.noises, self.table.cluster.on_cpu), min(spread, UNEVEN_THRESHOLD))

    @cached_property
    def doubtful(self) -> float:
        return doubtful_from(self.threshold)

    @cached_property
    def fabric_threshold(self) -> float:
        """The ratio from which a path through the switches is slow."""
        return max(FABRIC_THRESHOLD, self.threshold)

    @cached_property
    def slow_link_ratio(self) -> float:
        """The ratio from which a single link is slow."""
        by_default = self.table.between and not self.table.fixed_threshold
        return self.distant * (self.fabric_threshold if by_default else self.threshold)

    @cached_property
    def cleared(self) -> set[Port]:
        """The ports that have a link as fast as the standard. Slowness does not follow them to every partner."""
        doubtful = self.doubtful
        return {port for record in self.straight if record.ratio < doubtful for port in record.ports}

    @cached_property
    def distant(self) -> float:
        """How many times as long the distant links of healthy ports take: between racks, or between a host's cards."""
        table, cleared, records = self.table, self.cleared, self.straight
        if not table.between and len(table.cluster.ranks_of) > 1:
            return 1.0  # each link is compared with the same one on other hosts
        if table.alone_us and not table.load_is_harmless:
            records = [each for each in records if each.tries_alone]
        if table.between:
            records = [r for r in records if r.ratio < FABRIC_THRESHOLD and not table.cluster.share_switch(r.link)]
        ratios = sorted(each.ratio for each in records if cleared.issuperset(each.ports)) or [1.0]
        ratio = ratios[int((1 - _DISTANT_SHARE) * (len(ratios) - 1))]
        return ratio if ratio > _SAME_SPEED else 1.0

    @cached_property
    def alone_on_switch(self) -> set[str]:
        """The hosts that have no partner on their own switch, unless that is so for most."""
        cluster, hosts_on = self.table.cluster, defaultdict(list)
        if self.table.between and cluster.switches:
            for host in cluster.hosts_of(port.rank for port in self.table.ports.values()):
                hosts_on[cluster.switches.get(host)].append(host)
        alone = {hosts[0] for switch, hosts in hosts_on.items() if switch and len(hosts) == 1}
        return alone if 2 * len(alone) < len(cluster.ranks_of) else set()

    @cached_property
    def fast_links(self) -> dict[LinkRecord, None]:
        """The links that are as fast as a link of their kind and distance should be."""
        cleared, doubtful, host_of = self.cleared, self.doubtful, self.table.cluster.host_of
        if_distant = doubtful * self.distant
        if_cleared = max(self.fabric_threshold if self.table.between else self.slow_link_ratio, if_distant)
        # A host that is alone on its switch and has no fast link at all may stand in a rack of its own.
        remote = self.alone_on_switch and self.alone_on_switch - {host_of[port.rank] for port in cleared}

        def is_fast(record: LinkRecord) -> bool:
            unclear = [port for port in record.ports if port not in cleared]
            if not unclear or (record.ratio < FABRIC_THRESHOLD and remote.issuperset(host_of[p.rank] for p in unclear)):
                return True
            return record.ratio < if_distant and not record.near and not any(map(self._slower_than_distant, unclear))

        return dict.fromkeys(r for r in self.straight if r.ratio < doubtful or (r.ratio < if_cleared and is_fast(r)))

    def _slower_than_distant(self, port: Port) -> bool:
        """Says whether several links are slower than distance explains. The port's faster links are then near ones."""
        records = [record for record in port.records if not record.failure]
        limit = FABRIC_THRESHOLD * min(record.ratio for record in records)
        sure = (record for record in records if record.tries_alone or self.table.load_is_harmless)
        return sum(self.threshold * self.distant <= record.ratio < limit for record in sure) >= PARTNERS

    @cached_property
    def trusted(self) -> set[Port]:
        """The ports that are not slow, as far as the table shows."""
        return {port for record in self.fast_links for port in record.ports}

    @cached_property
    def fast(self) -> list[Mesh]:
        """The components of the fast links, in the meshes that slow links divide."""
        fast = self.fast_links
        return meshes(self.table, fast, [record for record in self.straight if record not in fast])
