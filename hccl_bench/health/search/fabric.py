"""Describes the level between a host and the cluster: the sets of hosts, and what their links lose under load."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from statistics import fmean, median, median_high, median_low
from typing import Any

from hccl_bench.cases.result import bandwidth_gb_s
from hccl_bench.health.search.link_table import LinkRecord, Reading, components
from hccl_bench.health.search.probes import Cluster, Link
from hccl_bench.health.search.standard import FABRIC_THRESHOLD
from hccl_bench.store.diagnosis_record import Fabric, Hosts

_CONGESTED = 1.25  # times a link's time alone
_LEAST_LINKS = 4  # of a host or switch in one round, before their median says more than a few collisions
_MOST_SWITCHES = 4  # that name one set

Round = dict[Link, float]  # the microseconds of links that ran at the same time
Losses = list[tuple[Hosts, float]]  # the ends of each link of a round, and how many times as long it took as alone


def fabric_entry(cluster: Cluster, symptom: Any, sets: Iterable[Iterable[str]], **fields: Any) -> Fabric:
    hosts = tuple(map(tuple, sets))
    names = []
    for own in hosts:
        switches = dict.fromkeys(cluster.switches.get(host, "") for host in own)
        names.append(",".join(switches) if "" not in switches and len(switches) <= _MOST_SWITCHES else "")
    return Fabric(symptom=symptom, sets=hosts, switches=tuple(names) if any(names) else (), **fields)


def readings(reading: Reading, records: Sequence[LinkRecord], size_bytes: int) -> dict[str, Any]:
    """Returns how slow these links usually are, as the fields of a finding."""
    ratio = median(record.ratio for record in records)
    usual = bandwidth_gb_s(size_bytes, median(reading.standards[record.kind] for record in records))
    return {"ratio": round(ratio, 2), "gb_s": usual / ratio, "usual_gb_s": usual}


def switch_sets(cluster: Cluster) -> list[Hosts]:
    """Returns the hosts of each switch, or nothing unless every host's switch is known."""
    sets = defaultdict(list)
    for host in cluster.ranks_of:
        sets[cluster.switches.get(host)].append(host)
    return [] if None in sets else [tuple(hosts) for hosts in sets.values()]


def racks(reading: Reading, bad: Collection[str], complete: bool, size_bytes: int) -> Fabric | None:
    """Returns the sets of hosts whose links are faster inside than between them, if the times show such sets.

    Unless the table is `complete`, two parts of one set may never have been paired. Then sets count only if they
    follow the order of the hosts, or their switches.
    """
    cluster, routes = reading.table.cluster, defaultdict(list)
    for record in reading.straight:
        routes[cluster.hosts_of(record.link)].append(record)
    hosts = dict.fromkeys(host for host in cluster.ranks_of if host not in bad)
    routes = defaultdict(list, {ends: own for ends, own in routes.items() if ends[0] in hosts and ends[1] in hosts})
    fast = {ends for ends, own in routes.items() if median_low(r.ratio for r in own) < reading.doubtful}
    switches = [[host for host in own if host in hosts] for own in switch_sets(cluster)]
    edges = [*((one, other) for one, other in fast), *((own[0], host) for own in switches for host in own)]
    sets = components(hosts, edges)
    set_of = {host: number for number, own in enumerate(sets) for host in own}
    across = [r for (a, b), own in routes.items() if set_of[a] != set_of[b] for r in own]
    across = [record for record in across if record.tries_alone or reading.table.load_is_harmless]
    inside = [ends in fast for ends in routes if set_of[ends[0]] == set_of[ends[1]]]
    in_order = len(list(groupby(hosts, set_of.get))) == len(sets)
    if len(across) < 2 or not (switches or (len(sets[-1]) > 1 and (complete or in_order))):
        return None
    if median_low(r.ratio for r in across) < reading.threshold or sum(inside) < 0.8 * len(inside):
        return None
    order = {host: index for index, host in enumerate(hosts)}
    sets.sort(key=lambda own: order[own[0]])
    return fabric_entry(cluster, "slow", sets, **readings(reading, across, size_bytes))


def loss_under_load(samples: Mapping[Link, tuple[float, float]]) -> float:
    """Returns how many times as long a usual link takes under load. `samples` have its time under load, and alone."""
    return max(median_high([loaded / alone for loaded, alone in samples.values()] or [1]), 1)


def congestion(
    reading: Reading,
    samples: Mapping[Link, tuple[float, float]],
    rounds: Sequence[Round],
    bad: Collection[str],
    size_bytes: int,
) -> list[Fabric]:
    """Returns an entry if links lose much under load, and one for the hosts that lose much more than the others.

    `rounds` are those in which all ports were busy, with the slowest first.
    """
    cluster, loss, entries = reading.table.cluster, loss_under_load(samples), []
    hosts = [host for host in cluster.ranks_of if host not in bad]

    def entry(sets: Iterable[Iterable[str]], ratio: float) -> Fabric:
        usual = bandwidth_gb_s(size_bytes, median(alone for _, alone in samples.values()))
        return fabric_entry(cluster, "congested", sets, ratio=round(ratio, 2), gb_s=usual / ratio, usual_gb_s=usual)

    if loss >= max(_CONGESTED, reading.threshold):
        entries.append(entry(switch_sets(cluster) or _two_sides(reading, rounds, hosts, loss) or [hosts], loss))
    if samples:
        losses = [_losses(reading, times, hosts) for times in rounds[:2]]
        behind, ratio = _worst_switch(cluster, losses) if switch_sets(cluster) else _worst_hosts(losses)
        if len(behind := behind.intersection(hosts)) > 1:
            sets = [host for host in hosts if host in behind], [host for host in hosts if host not in behind]
            entries.append(entry(sets, ratio))
    return entries


def _losses(reading: Reading, times: Round, hosts: Sequence[str]) -> Losses:
    cluster, records, well = reading.table.cluster, reading.table.records, set(hosts)
    return [
        (ends, time / reading.standards[records[link].kind] / reading.distant)
        for link, time in times.items()
        if well.issuperset(ends := cluster.hosts_of(link))
    ]


def _worst_switch(cluster: Cluster, rounds: Sequence[Losses]) -> tuple[set[str], float]:
    """Returns the hosts of the switch whose links lose most, and their loss, if the other links lose much less."""
    losses = [({cluster.switches[host] for host in ends}, loss) for own in rounds for ends, loss in own]
    of_switch = defaultdict(list)
    for switches, loss in losses:
        for switch in switches:
            of_switch[switch].append(loss)
    usual = {switch: median(own) for switch, own in of_switch.items() if len(own) >= _LEAST_LINKS}
    best = (0.0, "")
    for suspect in sorted(usual, key=usual.__getitem__)[-_MOST_SWITCHES:]:  # its partners lose as much as it does
        others = [loss for switches, loss in losses if suspect not in switches]
        if len(others) >= _LEAST_LINKS and usual[suspect] >= FABRIC_THRESHOLD * max(median(others), 1):
            best = max(best, (fmean(of_switch[suspect]) / fmean(others), suspect))
    return {host for host, switch in cluster.switches.items() if switch == best[1]}, usual.get(best[1], 1)


def _worst_hosts(rounds: Sequence[Losses]) -> tuple[set[str], float]:
    """Returns the hosts that lose much more than most, and their loss.

    Their partners lose as much, but those change from round to round. So a host's smaller loss counts.
    """
    of_host: dict[str, list[float]] = defaultdict(list)
    for losses in rounds:
        in_round = defaultdict(list)
        for ends, loss in losses:
            for host in ends:
                in_round[host].append(loss)
        for host, own in in_round.items():
            of_host[host] += [median(own)] if len(own) >= _LEAST_LINKS else []
    least = {host: min(own) for host, own in of_host.items() if len(own) > 1}
    limit = FABRIC_THRESHOLD * max(median([*least.values()] or [1]), 1)
    worst = {host for host, loss in least.items() if loss >= limit}
    # A host may have had only such partners, and be well itself.
    worst &= {host for losses in rounds for ends, _ in losses if not worst.issuperset(ends) for host in ends}
    return worst, median([least[host] for host in worst] or [1])


def _two_sides(reading: Reading, rounds: Sequence[Round], hosts: Sequence[str], loss: float) -> list[list[str]]:
    """Returns two sets of hosts, if exactly the links between them were slowed under load."""
    cluster, records = reading.table.cluster, reading.table.records
    slowed = {
        cluster.hosts_of(link)
        for times in rounds
        for link, time in times.items()
        if time >= loss**0.5 * reading.standards[records[link].kind] * reading.distant
    }
    # Each host stands twice in this graph, once for each side. A slowed link puts its ends on opposite sides.
    edges = (((a, side), (b, not side)) for a, b in slowed if a in hosts and b in hosts for side in (False, True))
    parts = components(((host, side) for host in hosts for side in (False, True)), edges)
    if len(parts) != 2 or len(slowed) < len(hosts):
        return []
    return [[host for host, own in parts[0] if own == side] for side in (False, True)]
