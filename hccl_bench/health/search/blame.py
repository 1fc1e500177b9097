"""Lays the blame for what a table of links shows: on ranks, on hosts, on single links, or on the fabric.

It measures nothing, so live ranks and stored results get the same judgement.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from math import inf
from statistics import median, median_low
from typing import Any, Literal

from hccl_bench.health.search.fabric import fabric_entry, readings, switch_sets
from hccl_bench.health.search.link_table import LinkRecord, Mesh, Port, Reading, components, connected, leaving
from hccl_bench.health.search.probes import Lateness
from hccl_bench.health.search.standard import FABRIC_THRESHOLD, PARTNERS, TRIES
from hccl_bench.store.diagnosis_record import Fabric, Finding

_MOST_OF = 0.7  # of a port's links must fail before it is blamed for them, and likewise of a host's ranks
_SYMPTOMS = ("wrong", "lost", "error", "hung")  # the most telling first


Guilty = dict[Port, list[LinkRecord]]  # each port with the links that show its fault


class Blame:
    """`tries` is how often something must have been slow with no other traffic. With 0, any time counts."""

    def __init__(self, reading: Reading, size_bytes: int, tries: int = TRIES) -> None:
        self._reading, self._table, self._cluster = reading, reading.table, reading.table.cluster
        self._size_bytes, self._tries = size_bytes, tries
        self._link_tries = TRIES if tries > 1 else 1  # a single link has no second partner to confirm it
        self.findings: list[Finding] = []
        self.fabric: list[Fabric] = []
        self._guilty: dict[int, list[LinkRecord]] = {}  # by rank: the links that show it
        self._explained: set[LinkRecord] = set()
        self._excused: set[int] = set()  # ranks that fail like all others
        self._connected = connected(reading.table)
        self._judge_failures()
        self._judge_slowness()
        self._blame_ranks()
        self._blame_links()
        self._blame_lateness()

    def _judge_failures(self) -> None:
        reading, guilty = self._reading, Guilty()
        part_of = {port: part for mesh in self._connected for part in mesh for port in part}
        for port in dict.fromkeys(port for record in reading.failed for port in record.ports):
            if failed := self._own_failures(port, part_of):
                guilty[port] = failed
        if self._table.between and reading.failed:
            sides = [side for mesh in self._connected for side in self._smaller_sides(mesh, guilty)]
            sides += self._whole_switches(guilty) + self._unconnected_hosts()
            mute = {port: port.records for port in self._table.ports.values() if all(r.failure for r in port.records)}
            dead = self._cluster.hosts_of(chain.from_iterable(self._whole_switches(mute)))
            self._divide("split", sides, reading.failed, guilty, set(dead))
        self._judge_dead_meshes(guilty)
        self._convict(guilty)

    def _smaller_sides(self, mesh: Mesh, guilty: Guilty) -> list[list[int]]:
        """Returns the ranks of each side that is cut off from the largest."""
        if len(mesh[0]) == 1 or mesh[0][0].network.crossed:
            return []
        sides = [part for part in mesh[1:] if len(part) > 1]
        # Where no side has most of the ports, a port by itself may just not have met its own side.
        if len(mesh[0]) < sum(map(len, mesh)) / (2 if sides else 3):
            for part in mesh[1 + len(sides) :]:
                if not self._raised_all(part[0]):
                    guilty.pop(part[0], None)
                    sides.append(part)
        return [[port.rank for port in part] for part in sides]

    def _own_failures(self, port: Port, part_of: dict[Port, list[Port]]) -> list[LinkRecord]:
        """Returns the port's failed links, if the failures are its own."""
        records = port.records
        failed = [record for record in records if record.failure]
        if any(r.failure and r.failure.failure == "lost" and port.rank in r.failure.culprits for r in failed):
            return failed
        own, works = part_of.get(port), len(failed) < len(records)
        # A partner counts if it works with others. Once the port works too, it counts only on the port's own side.
        fair = [
            record
            for record in failed
            if (part_of.get(record.other(port)) is own if works else len(part_of[record.other(port)]) > 1)
        ]
        if len(fair) >= PARTNERS and len(fair) >= _MOST_OF * (len(fair) + len(records) - len(failed)):
            return failed
        return failed if not works and self._raised_all(port) else []

    def _raised_all(self, port: Port) -> bool:
        """Says whether this port alone raised the error of each of its links. Wrong data may be the sender's fault."""
        failures = [record.failure for record in port.records]
        if any(each is None or each.culprits != (port.rank,) for each in failures):
            return False
        return len(failures) >= PARTNERS or any(each and each.failure != "wrong" for each in failures)

    def _unconnected_hosts(self) -> list[list[int]]:
        """Returns the ranks of the sets of hosts that no link joins to the largest, on any rail or tier."""
        host_of, ranks_of = self._cluster.host_of, self._cluster.ranks_of
        edges = ((host_of[record.link[0]], host_of[record.link[1]]) for record in self._reading.working)
        return [[ranks_of[host][0] for host in hosts] for hosts in components(ranks_of, edges)[1:] if len(hosts) > 1]

    def _whole_switches(self, guilty: Guilty) -> list[list[int]]:
        """Takes the blame from ports if all others on their rail and switch are bad too. Returns their ranks."""
        cluster, mates = self._cluster, defaultdict(list)
        for port in self._table.ports.values() if guilty and cluster.switch_of else ():
            if port.rank in cluster.switch_of and not port.network.crossed:
                mates[cluster.switch_of[port.rank], cluster.rail_of[port.rank], port.network].append(port)
        whole = [ports for ports in mates.values() if len(ports) > 1 and all(port in guilty for port in ports)]
        for port in (port for ports in whole for port in ports):
            del guilty[port]
        return [[port.rank for port in ports] for ports in whole]

    def _judge_dead_meshes(self, guilty: Guilty) -> None:
        """Blames a host in which no link works. If that is so on a whole rail or in all hosts, nobody is to blame."""
        reading = self._reading
        meshes = [[part[0] for part in mesh] for mesh in self._connected if len(mesh[0]) == 1 and len(mesh) > 2]
        everywhere = not reading.working and len(self._cluster.ranks_of) > 1
        if not (self._table.between or everywhere):
            unexplained = (ports for ports in meshes if guilty.keys().isdisjoint(ports))
            guilty |= {port: port.records for ports in unexplained for port in ports}
            return
        links = reading.failed if everywhere else self._links_of(port for ports in meshes for port in ports)
        links = [record for record in links if record not in self._explained]
        ports = {port for record in links for port in record.ports}
        speaking = {rank for record in links if record.failure for rank in record.failure.culprits}
        if 2 * len(speaking) > len(ports) > 2:  # an error that most ranks have is no sign against any of them
            for port in ports:
                guilty.pop(port, None)
        if len(links := [record for record in links if guilty.keys().isdisjoint(record.ports)]) > 1:
            self._excused = {rank for record in links for rank in record.link}
            self._keep("job", self._excused, links, links=())

    def _judge_slowness(self) -> None:
        reading, guilty, suspects = self._reading, Guilty(), Guilty()
        sides: list[list[int]] = []
        for mesh in reading.fast:
            if len(mesh[0]) == 1:
                self._judge_whole_mesh([part[0] for part in mesh], guilty)
                continue
            for part in mesh[1:]:
                links = [(r, other) for r, other in leaving(part) if self._counts(r) and other in reading.trusted]
                if len(links) < PARTNERS or sum(record.tries_alone for record, _ in links) < self._tries:
                    continue
                if len(part) > 1:
                    slow = median_low(record.ratio for record, _ in links) >= reading.fabric_threshold
                    sides += [[port.rank for port in part]] if slow and self._table.between else []
                else:
                    suspects[part[0]] = [record for record, _ in links]
        behind = {host for ranks in sides for host in self._cluster.hosts_of(ranks)}
        for port, records in suspects.items():  # only the partners on its own side of a slow uplink count
            is_behind = {record: self._cluster.host_of[record.other(port).rank] in behind for record in records}
            own_side = self._cluster.host_of[port.rank] in behind
            if len(set(is_behind.values())) > 1:
                own_side = is_behind[min(records, key=lambda record: record.ratio)]
            records = [record for record in records if is_behind[record] == own_side]
            if len(records) >= PARTNERS and self._is_slow(port, records):
                guilty[port] = records
        if self._table.between:
            sides += self._whole_switches(guilty) + self._behind_own_switch(guilty)
            slow_ones = [record for record in reading.working if record not in reading.fast_links]
            self._divide("slow", sides, slow_ones, guilty)
        self._convict(guilty)

    def _counts(self, record: LinkRecord) -> bool:
        return not record.failure and (record.tries_alone > 0 or not self._tries)

    def _is_slow(self, port: Port, records: list[LinkRecord]) -> bool:
        """Says whether the port is slow with most partners, and with some by more than distance explains."""
        reading = self._reading
        beyond = sorted(r.ratio / (1 if self._cluster.share_switch(r.link) else reading.distant) for r in records)
        best = min(record.ratio for record in port.records if not record.failure)
        # The links that are much slower than its best also cross a slow uplink.
        usual = median_low([record.ratio for record in records if record.ratio < FABRIC_THRESHOLD * best] or [best])
        return usual >= reading.threshold and beyond[-1] >= reading.threshold and beyond[-2] >= reading.doubtful

    def _judge_whole_mesh(self, ports: list[Port], guilty: Guilty) -> None:
        """Blames a host in which all links are slow. One rail that is slow on all hosts is nobody's fault."""
        reading = self._reading
        links = [record for record in self._links_of(ports) if self._counts(record)]
        if len(ports) <= 2 or len(links) < TRIES:
            return
        ratio = median_low(record.ratio for record in links)
        if self._table.between and ratio >= reading.fabric_threshold:
            self._keep("group", [port.rank for port in ports], links, dropped=())
        elif not self._table.between and ratio >= reading.threshold * reading.distant:
            guilty |= dict.fromkeys(ports, links)

    def _behind_own_switch(self, guilty: Guilty) -> list[list[int]]:
        """Takes the blame from a host that is alone on one of two switches. Its uplink may as well be the cause."""
        cluster = self._cluster
        ports = [port for port in guilty if cluster.host_of[port.rank] in self._reading.alone_on_switch]
        if len(switch_sets(cluster)) != 2 or not ports:
            return []
        if len(ports) < _MOST_OF * len(cluster.ranks_of[cluster.host_of[ports[0].rank]]):
            return []  # its other ports show that the way is clear
        for port in ports:
            del guilty[port]
        return [[port.rank for port in ports]]

    def _divide(
        self,
        symptom: Literal["split", "slow"],
        sides: list[list[int]],
        records: list[LinkRecord],
        guilty: Collection[Port],
        dead: Collection[str] = (),
    ) -> None:
        """Makes one entry of the sides that the rails show. `records` are the bad links.

        The largest side comes first, unless its hosts are on a `dead` switch and do not even reach each other.
        """
        cluster = self._cluster
        hosts = [cluster.hosts_of(ranks) for ranks in sides]
        named = {host for own in hosts for host in own}
        on_switch = [[host for host in own if host in named] for own in switch_sets(cluster)]
        edges = ((own[0], host) for own in (*hosts, *on_switch) for host in own)
        sets = components((host for host in cluster.ranks_of if host in named), edges)
        blamed = {cluster.host_of[rank] for rank in (*self._guilty, *(port.rank for port in guilty))}
        linked = {cluster.host_of[port.rank] for port in self._table.ports.values()}
        rest = [host for host in cluster.ranks_of if host not in named and host not in blamed and host in linked]
        first = {host: index for index, host in enumerate(cluster.ranks_of)}
        sets = sorted(filter(None, [rest, *sets]), key=lambda own: (own[0] in dead, -len(own), first[own[0]]))
        side_of = {host: side for side, own in enumerate(sets) for host in own}
        across, inside = [], []
        for record in records if len(sets) > 1 else ():
            one, other = (side_of.get(cluster.host_of[rank]) for rank in record.link)
            if one != other and None not in (one, other):
                across.append(record)
            elif named.issuperset(cluster.hosts_of(record.link)) and cluster.share_switch(record.link):
                inside.append(record)
        self._explained.update(across, inside)
        # Where each rail has its own switches, a link between two rails crosses their uplinks wherever its hosts are.
        if across and (rails := {cluster.rail_of[r] for ranks in sides for r in ranks}) < {*cluster.rail_of.values()}:
            crossed = (record for record in records if record.network.crossed)
            self._explained.update(r for r in crossed if any(cluster.rail_of[rank] in rails for rank in r.link))
        if symptom == "split" and across:
            self.fabric.append(fabric_entry(cluster, symptom, sets, cause=_worst_failure(across)["cause"]))
        elif across := [record for record in across if self._counts(record)]:
            self.fabric.append(
                fabric_entry(cluster, symptom, sets, **readings(self._reading, across, self._size_bytes))
            )

    def _links_of(self, ports: Iterable[Port]) -> list[LinkRecord]:
        return list(dict.fromkeys(record for port in ports for record in port.records))

    def _convict(self, guilty: Guilty) -> None:
        for port, records in guilty.items():
            self._guilty.setdefault(port.rank, []).extend(records)

    def _blame_ranks(self) -> None:
        on_host = defaultdict(list)
        for rank in sorted(self._guilty):
            on_host[self._cluster.host_of[rank]].append(rank)
        for host, own in on_host.items():
            ranks = self._cluster.ranks_of[host]
            whole = len(own) >= (_MOST_OF if self._table.between else 1) * len(ranks)
            for culprit in [ranks] if whole else [[rank] for rank in own]:
                links = list(dict.fromkeys(record for rank in culprit for record in self._guilty.get(rank, ())))
                self._keep("host" if whole else "rank", culprit, links)

    def _blame_links(self) -> None:
        """Blames the bad links that nothing else explains. Those between the same two hosts are one finding."""
        reading, routes = self._reading, defaultdict(list)
        slow = [r for r in reading.working if r.tries_alone >= self._link_tries and r.ratio >= reading.slow_link_ratio]
        accounted_for = self._guilty.keys() | self._excused
        for record in sorted([*reading.failed, *slow], key=lambda record: record.link):
            if record not in self._explained and accounted_for.isdisjoint(record.link):
                routes[self._cluster.hosts_of(record.link) if self._table.between else record.link].append(record)
        for records in routes.values():
            ranks, more = {rank for record in records for rank in record.link}, {}
            if not any(record.failure or record.tries_alone >= TRIES for record in records):
                # One slow time leaves out only a host that has shown nothing better.
                unproven = (port.rank for record in records for port in record.ports if port not in reading.trusted)
                more["dropped"] = self._cluster.hosts_of(unproven)
            self._keep("link", ranks, records, **more)

    def _blame_lateness(self) -> None:
        """Blames the ranks that were late in every try, on most of their links."""
        seen: dict[int, list[Lateness]] = defaultdict(list)
        links = Counter[int]()
        for record in self._reading.working:
            if record.late and record.tries >= TRIES:
                seen[record.late.rank].append(record.late)
        for record in self._reading.working if seen else ():
            links.update(record.link)
        for rank, own in sorted(seen.items()):
            if 2 * len(own) > links[rank]:
                ratio, late_us = round(median(each.ratio for each in own), 2), round(median(e.late_us for e in own))
                self.findings.append(
                    self._cluster.finding("late", [rank], symptom="late", ratio=ratio, late_us=late_us)
                )

    def _keep(self, kind: str, ranks: Collection[int], records: Sequence[LinkRecord], **fields: Any) -> None:
        self._explained.update(records)
        failed, slow = [r for r in records if r.failure], [r for r in records if not r.failure]
        if len(slow) > len(failed):
            if kind in ("rank", "host"):  # a slow uplink on the way to some partners is not this host's fault
                limit = FABRIC_THRESHOLD * min(record.ratio for record in slow)
                slow = [record for record in slow if record.ratio < limit]
            fields = readings(self._reading, slow, self._size_bytes) | {"symptom": "slow"} | fields
        else:  # a partner may have been bad too, and its error is not this finding's
            own = [r for r in failed if r.failure and (not r.failure.culprits or {*r.failure.culprits} & {*ranks})]
            fields = _worst_failure(own or failed) | fields
        if kind == "host" and self._table.between and (fields.get("ratio") or inf) < FABRIC_THRESHOLD:
            fields["hint"] = "" if self._cluster.switch_of.keys() >= set(ranks) else "distance"
        links = tuple(sorted(record.link for record in records))
        self.findings.append(self._cluster.finding(kind, ranks, **{"links": links} | fields))


def _worst_failure(records: Iterable[LinkRecord]) -> dict[str, Any]:
    failures = [record.failure for record in records if record.failure]
    counts = Counter(each.failure for each in failures)
    worst = min(failures, key=lambda each: (-counts[each.failure], _SYMPTOMS.index(each.failure)))
    return {"symptom": worst.failure, "cause": worst.cause}
