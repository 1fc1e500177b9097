"""Chooses the next links to measure: those that may join a component of ports to another."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice, product
from math import inf

from hccl_bench.health.search.link_table import LinkRecord, LinkTable, Mesh, Port, connected, leaving
from hccl_bench.health.search.pairings import link_of
from hccl_bench.health.search.probes import Link
from hccl_bench.health.search.standard import PARTNERS, TRIES

_SPLIT_LINKS = 4  # that must fail before two components count as divided
_OTHER_SUSPECTS = 3  # with which a suspect is tried, since they may share a switch
_CANDIDATES = 8  # components or ports that are looked at for one new link

Divided = list[Counter[int]]  # for each component of a mesh: how often a link to each other one was bad


class Bridges:
    """Gives links that share no rank, once. Components are known by their index in the mesh, so 0 is the largest."""

    def __init__(self, table: LinkTable, shuffler: random.Random) -> None:
        self._table, self._cluster = table, table.cluster
        self._random = shuffler
        self._busy: set[int] = set()
        self._members: dict[int, set[Port]] = {}  # by the id of a component
        self._new_only = False

    def across_failures(self, only_alike: bool, suspects_first: bool) -> list[Link]:
        """Each link that fails costs a wait. With `only_alike`, only those are chosen that are likely to work."""
        self._new_only, links = True, []
        for mesh in connected(self._table):
            divided = self._divided(mesh, lambda record: int(record.failure is not None))
            idle = self._random.sample(range(1, len(mesh)), len(mesh) - 1)
            for number in reversed(range(1, len(mesh))):
                own, single = divided[number], len(mesh[number]) == 1
                if only_alike:
                    links += self._first(mesh, number, dict.fromkeys(_alike(divided, number), 1))
                    continue
                missing = (PARTNERS if single else _SPLIT_LINKS) - own[0]
                largest = {0: missing if own[0] and not single else 1} if missing > 0 else {}
                others = self._others(mesh, divided, number, idle)
                links += self._first(mesh, number, others | largest if suspects_first else largest | others)
        return links

    def across_slowness(self, settled: Callable[[list[Port]], bool], suspects_first: bool) -> list[Link]:
        """`settled` says whether a component needs no further link, unless there are signs of a slow uplink."""
        meshes, host_of, links = self._table.read().fast, self._cluster.host_of, []
        suspects_on = Counter(host_of[part[0].rank] for mesh in meshes for part in mesh if len(part) == 1)
        for mesh in meshes:
            divided = self._divided(mesh, lambda record: 0 if record.failure else record.tries_alone)
            if len(mesh[0]) == 1 and sum(own.total() for own in divided) >= 4 * TRIES:
                continue  # all its links are slow
            large = [number for number, part in enumerate(mesh) if len(part) > 1] if self._table.between else []
            thorough = any(sum(n for each, n in divided[own].items() if each < len(large)) >= PARTNERS for own in large)
            unsettled = [n for n in range(1, len(mesh)) if (thorough and n < len(large)) or not settled(mesh[n])]
            part_of = {port: n for n in large[:_CANDIDATES] for port in mesh[n]} if thorough else {}
            idle = self._random.sample(unsettled, len(unsettled))
            for number in reversed(unsettled):
                if not self._busy.isdisjoint(port.rank for port in mesh[number]):
                    continue
                # The first rounds may count as a try, and the ports of one host confirm each other.
                confirmed = self._table.load_is_harmless or suspects_on[host_of[mesh[number][0].rank]] > TRIES
                home = self._home(mesh, number, part_of)
                healthy = {home: 1} if divided[number][home] < (PARTNERS if confirmed else TRIES) else {}
                others = self._others(mesh, divided, number, idle)
                links += self._first(mesh, number, others | healthy if suspects_first else healthy | others)
        return links

    def _divided(self, mesh: Mesh, evidence: Callable[[LinkRecord], int]) -> Divided:
        index = {port: number for number, part in enumerate(mesh) for port in part}
        divided = [Counter[int]() for _ in mesh]
        for number in range(1, len(mesh)):  # the links of the largest are seen from their other ends
            for record, other in leaving(mesh[number]):
                if (count := evidence(record)) and other in index:
                    divided[number][index[other]] += count
                    divided[0][number] += count if index[other] == 0 else 0
        divided[0] = +divided[0]
        return divided

    def _home(self, mesh: Mesh, number: int, large: Mapping[Port, int]) -> int:
        """Returns the large component with which a port by itself does best. The others are beyond a slow uplink."""
        if len(mesh[number]) > 1:
            return 0
        links = sorted((r for r in mesh[number][0].records if not r.failure), key=lambda record: record.ratio)
        partners = (record.other(mesh[number][0]) for record in links)
        return next((large[port] for port in partners if port in large), 0)

    def _others(self, mesh: Mesh, divided: Divided, number: int, idle: list[int]) -> dict[int, int]:
        """Returns the smaller components that this one should still meet. It uses up `idle` as those become busy."""
        own, large = divided[number], []
        if len(mesh[number]) == 1 and 0 in own:  # before a port is blamed, it meets the other sides
            large = [each for each, part in enumerate(mesh[:_CANDIDATES]) if len(part) > 1 and 0 in divided[each]]
        while idle and (idle[-1] == number or mesh[idle[-1]][0].rank in self._busy):
            idle.pop()
        enough = len(own) - (0 in own) >= _OTHER_SUSPECTS
        others = large if enough else [*large, *_alike(divided, number), *reversed(idle[-_CANDIDATES:])]
        return {each: 1 for each in others if each != number and each not in own}

    def _first(self, mesh: Mesh, number: int, targets: dict[int, int]) -> list[Link]:
        """Returns links to the first of the targets that has a free port. Each target has the number of links."""
        for target, count in targets.items():
            if links := list(islice(self._links(mesh[number], mesh[target]), count)):
                return links
        return []

    def _links(self, part: list[Port], target: list[Port]) -> Iterator[Link]:
        """Yields links between two components, and marks their ranks as busy. The least tried come first."""
        cluster, table, network = self._cluster, self._table, part[0].network
        if not (ours := self._some_free(part)):
            return
        mates = []
        if len(part) == 1 and cluster.switch_of:  # its partners' partners lead to the hosts on its switch
            inside = self._members.get(id(target)) or self._members.setdefault(id(target), set(target))
            partners = [record.other(part[0]) for record in part[0].records]
            near = (record.other(port) for port in partners for record in port.records)
            mates = [port.rank for port in near if cluster.share_switch((ours[0], port.rank)) and port in inside]

        def priority(link: Link) -> tuple[int, float]:
            record = table.records.get(link)
            return (record.tries_alone, -record.ratio) if record else (0, -inf)

        for link in sorted((link_of(*pair) for pair in product(ours, mates + self._some_free(target))), key=priority):
            record = table.records.get(link)
            if record and (self._new_only or record.failure or record.tries_alone >= TRIES):
                continue
            between = cluster.host_of[link[0]] != cluster.host_of[link[1]]
            free = self._busy.isdisjoint(link) and between == table.between
            if free and cluster.can_join(link) and table.network(link) == network:
                self._busy.update(link)
                yield link

    def _some_free(self, part: list[Port]) -> list[int]:
        some = self._random.sample(part, _CANDIDATES) if len(part) > _CANDIDATES else part
        return [port.rank for port in some if port.rank not in self._busy]


def _alike(divided: Divided, number: int) -> list[int]:
    """Returns the components that are divided from the same third as this one, and so are likely on its side."""
    own = divided[number]
    found = {each for third in islice(own, _CANDIDATES) for each in islice(divided[third], _CANDIDATES**2)}
    return sorted(found - own.keys() - {number})
