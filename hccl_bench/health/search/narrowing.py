"""Narrows a group of hosts that fails, or is too slow, down to the hosts that cause it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hccl_bench.health.search.probes import ProbeOutcome
from hccl_bench.store.diagnosis_record import Hosts

_SMALL = 4  # hosts, up to which each is replaced in turn


class Trouble(NamedTuple):
    """A group of hosts that failed or, with a ratio, was slower than its links allow."""

    hosts: Hosts
    outcome: ProbeOutcome
    ratio: float | None = None


@dataclass(frozen=True)
class Narrowing:
    """`attempt` runs groups of hosts at the same time, and gives None for each that is well."""

    attempt: Callable[[Sequence[Hosts]], list[Trouble | None]]
    host_of: Mapping[int, str]

    def causes(self, troubles: Sequence[Trouble]) -> list[Trouble]:
        """Returns the smallest sets of hosts that cause the troubles. It may find only one of several."""
        found, unexplained = [], []
        stuck: list[str] = []
        for trouble in troubles:
            culprits, behind = self._hosts(trouble.outcome.culprits), self._hosts(trouble.outcome.behind)
            if trouble.outcome.failure == "lost" or (trouble.outcome.failure == "error" and len(culprits) == 1):
                found += [trouble._replace(hosts=(host,)) for host in culprits]
            else:
                unexplained.append(trouble)
                stuck += behind if len(behind) < len(trouble.hosts) else ()
        found += self._dead_links(tuple(stuck))
        return found or [self._by_halving(unexplained[0])]

    def _hosts(self, ranks: Sequence[int]) -> Hosts:
        return tuple(dict.fromkeys(self.host_of[rank] for rank in ranks))

    def _dead_links(self, stuck: Hosts) -> list[Trouble]:
        """Finds which of the hosts that were stuck wait for each other, in log N steps for any number of links.

        Step b splits them by bit b of their index. A host is stuck again only if its partner has the same bit.
        """
        partners = list(range(len(stuck)))
        for bit in range(max(len(stuck) - 1, 0).bit_length()):
            halves = [tuple(host for index, host in enumerate(stuck) if index >> bit & 1 == side) for side in (0, 1)]
            troubles = [each for each in self._attempt(halves) if each]
            again = {host for each in troubles for host in self._hosts(each.outcome.behind) or each.hosts}
            partners = [partner ^ (host not in again) << bit for host, partner in zip(stuck, partners, strict=True)]
        pairs = [(stuck[a], stuck[b]) for a, b in enumerate(partners) if a < b < len(stuck) and partners[b] == a]
        return [each for each in self._attempt(pairs) if each]

    def _by_halving(self, whole: Trouble) -> Trouble:
        """Of the three ways to join four quarters into halves, one keeps any two hosts together."""
        trouble, spare, largest_well = whole, None, 0
        while len(hosts := trouble.hosts) > 2:
            a, b, c, d = (hosts[len(hosts) * k // 4 : len(hosts) * (k + 1) // 4] for k in range(4))
            for halves in ((a + b, c + d), (a + c, b + d), (a + d, b + c)):
                results = self._attempt(halves)
                if smaller := next(filter(None, results), None):
                    other = halves[1 - results.index(smaller)]
                    trouble, spare = smaller, other[0] if None in results else spare or other[0]
                    largest_well = max(largest_well, len(other) if None in results else 0)
                    break
            else:
                break
        if spare is None or len(trouble.hosts) > _SMALL:
            # Unless as many other hosts were well together, the cause may be the size of the group.
            return trouble if largest_well >= len(trouble.hosts) else whole
        replaced = {host: tuple(spare if each == host else each for each in trouble.hosts) for host in trouble.hosts}
        needed = tuple(host for host, others in replaced.items() if not self._attempt([others])[0])
        return trouble._replace(hosts=needed) if needed else whole

    def _attempt(self, groups: Sequence[Hosts]) -> list[Trouble | None]:
        """A single host has been measured alone already."""
        several = [hosts for hosts in groups if len(hosts) > 1]
        results = dict(zip(several, self.attempt(several), strict=True))
        return [results.get(hosts) for hosts in groups]
