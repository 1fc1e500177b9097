"""Measures pairs of ranks, tries the suspects again beside ranks that are known to be good, and lays the blame."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import nsmallest
from statistics import median, median_low

from hccl_bench.hardware.topology import NamedTier
from hccl_bench.health.diagnosis import Finding
from hccl_bench.health.search.pairings import batches, link_of
from hccl_bench.health.search.probes import Cluster, Lateness, Link, Outcome
from hccl_bench.health.search.standard import FEW_TIMES, TRIES, doubtful_from, healthy_time, threshold_for

_MOST_OF = 0.7  # of a rank's links must be bad before it is blamed for them, and likewise of a host's ranks
_WITNESSES = 2  # good ranks with which a rank must fail, since one bad link does not say which end is bad
_MOST_PASSES = 12
_MOST_ALONE = 8  # links of one machine in one pass, where they take turns
_REFERENCES = 2  # healthy links of each tier, which are measured beside the suspects
_OTHER_CONDITIONS = 1.15  # if the references' time changes by this factor, the suspects' times are scaled too
_SYMPTOMS = ("wrong", "lost", "error", "hung")  # the most telling first

Port = tuple[int, NamedTier]  # a rank, as the end of links of one tier


@dataclass(slots=True)
class LinkRecord:
    tier: NamedTier
    times: list[float] = field(default_factory=list)  # without a late rank's delay
    best_us: float = float("inf")  # as it was measured
    failure: Outcome | None = None
    late: Lateness | None = None  # in every try
    delayed: bool = False
    ratio: float = 0.0  # of its time to a healthy link's, once it has worked
    state: str = "open"  # good, bad, or open while it needs more tries


class LinkSearch:
    """The links of one stage: those inside hosts, or those between them.

    `measure` takes links that share no rank. `peers` lists the ranks that a rank could be tried with in place of a
    given peer, best first. If `take_turns`, links of one machine can slow each other, so suspects run alone.
    """

    def __init__(
        self,
        cluster: Cluster,
        measure: Callable[[list[Link]], Sequence[Outcome]],
        peers: Callable[[int, int], Iterable[int]],
        threshold: float | None,
        take_turns: bool,
    ) -> None:
        self._cluster, self._measure, self._peers, self._take_turns = cluster, measure, peers, take_turns
        self._given_threshold = threshold
        self.threshold = 0.0  # until the first rounds have shown the noise
        self.links: dict[Link, LinkRecord] = {}
        self.standards: dict[NamedTier, float] = {}
        self.latency_us = 0.0
        self._cut_short = False
        self._links_of: dict[int, list[Link]] = {}
        self._suspect: dict[Link, LinkRecord] = {}  # those that are open or bad
        self._trusted: set[Port] = set()  # each has a good link
        self._references: dict[NamedTier, list[Link]] = {}

    def run(self, rounds: Iterable[Sequence[Link]]) -> list[Finding]:
        """Returns findings without hosts and devices."""
        put_off = self._first_rounds(rounds)
        for _ in range(_MOST_PASSES):
            explained = {rank for finding in self._culprits(final=False) for rank in finding.ranks}
            cleared = [link for link in put_off if link not in self.links and self._both_trusted(link)]
            if not (wanted := [*self._new_partners(explained), *self._doubted(explained), *cleared]):
                break
            self._try_again(list(dict.fromkeys(wanted)))
        for record in () if self._cut_short else self._suspect.values():
            if record.state == "open" and record.ratio >= self.threshold:
                record.state = "bad"  # there were too many to try them all again
        culprits = self._culprits(final=True)
        return culprits + self._bad_links({rank for finding in culprits for rank in finding.ranks}) + self._late()

    def rank_ratio(self, rank: int) -> float:
        """Returns the median ratio of a rank's links, or 0 if none worked."""
        ratios = [ratio for link in self._links_of.get(rank, ()) if (ratio := self.links[link].ratio)]
        return median_low(ratios) if ratios else 0

    def _first_rounds(self, rounds: Iterable[Sequence[Link]]) -> list[Link]:
        """Returns the links that were put off, because an end had only failed so far and each try costs a wait."""
        put_off, worked, failures = [], [], Counter[int]()
        hopeless: set[int] = set()
        for pairs in rounds:
            put_off += [link for link in pairs if not hopeless.isdisjoint(link)]
            links = [link for link in pairs if hopeless.isdisjoint(link)]
            for link, outcome in zip(links, self._measure(links), strict=True):
                self._record(link, outcome)
                if outcome.failure:
                    failures.update(link)
                else:
                    worked.append(outcome)
            hopeless = {
                rank for rank, count in failures.items() if count == len(self._links_of.get(rank, ())) >= _WITNESSES
            }
        self.threshold = self._given_threshold or threshold_for((each.noise for each in worked), self._cluster.on_cpu)
        self.latency_us = median([each.latency_us for each in worked] or [0])
        self._judge(self.links)
        return put_off

    def _record(self, link: Link, outcome: Outcome, scale: float = 1.0) -> None:
        if outcome.failure == "untried":
            self._cut_short = True
            return
        if (record := self.links.get(link)) is None:
            record = self.links[link] = LinkRecord(self._cluster.tier(link), late=outcome.late)
            for end in link:
                self._links_of.setdefault(end, []).append(link)
        if outcome.failure:
            record.failure = outcome
            return
        record.times.append(max(outcome.value - outcome.delay_us, outcome.value / 1000) / scale)
        record.best_us = min(record.best_us, outcome.value)
        if record.late:
            record.late = outcome.late if outcome.late and outcome.late.rank == record.late.rank else None
        record.delayed = record.delayed or outcome.delay_us > 0

    def _judge(self, links: Iterable[Link]) -> None:
        records = {link: self.links[link] for link in links if link in self.links}
        for tier in {record.tier for record in records.values() if record.times} - self.standards.keys():
            self._set_standard(tier, {link: r for link, r in records.items() if r.tier == tier and r.times})
        doubtful = doubtful_from(self.threshold)
        for link, record in records.items():
            if record.times:
                ratio = median_low(record.times) / self.standards[record.tier]
                record.ratio = max(ratio, 1.0) if record.delayed else ratio
            if record.failure:
                record.state = "bad"
            elif min(record.times) < doubtful * self.standards[record.tier]:
                record.state = "open" if record.late and len(record.times) < TRIES else "good"
            elif len(record.times) < TRIES:
                record.state = "open"
            else:
                record.state = "bad" if record.ratio >= self.threshold else "good"
            if record.state == "good":
                self._suspect.pop(link, None)
                self._trusted.update(((link[0], record.tier), (link[1], record.tier)))
            else:
                self._suspect[link] = record

    def _set_standard(self, tier: NamedTier, records: dict[Link, LinkRecord]) -> None:
        """A time from which a delay was subtracted is too rough to be the standard."""
        times = {link: median(record.times) for link, record in records.items() if not record.delayed}
        times = times or {link: record.best_us for link, record in records.items()}
        standard = self.standards[tier] = healthy_time(times.values(), self.threshold)
        usual = nsmallest(_REFERENCES, times, key=lambda link: abs(times[link] - standard))
        healthy = [link for link in usual if times[link] < doubtful_from(self.threshold) * standard]
        self._references[tier] = [link for link in healthy if not records[link].delayed]

    def _both_trusted(self, link: Link) -> bool:
        tier = self._cluster.tier(link)
        return all((end, tier) in self._trusted for end in link)

    def _new_partners(self, explained: set[int]) -> Iterator[Link]:
        """Gives a trusted partner to each suspect that has no good link, and too few links with trusted ranks."""
        busy: set[int] = set()
        for link, record in self._suspect.items():
            for rank, peer in (link, link[::-1]):
                port = rank, record.tier
                if port in self._trusted or rank in busy or rank in explained:
                    continue
                if len(self._witnessed(port)) >= _WITNESSES:
                    continue
                for other in self._peers(rank, peer):
                    if (other, record.tier) not in self._trusted or other in busy or other in explained:
                        continue
                    if (new := link_of(rank, other)) not in self.links and self._cluster.tier(new) == record.tier:
                        busy.update(new)
                        yield new
                        break

    def _doubted(self, explained: set[int]) -> Iterator[Link]:
        turns = Counter[str]()
        for link, record in self._suspect.items():
            if record.state == "open" and explained.isdisjoint(link):
                turns[machine := self._cluster.machine_of[link[0]]] += 1
                if not self._take_turns or turns[machine] <= _MOST_ALONE:
                    yield link

    def _try_again(self, links: list[Link]) -> None:
        """Measures some healthy links too, since links that ran together may all be faster by themselves."""
        tiers = {self._cluster.tier(link) for link in links}
        references = [link for tier in tiers for link in self._references.get(tier, ()) if link not in self._suspect]
        outcomes: dict[Link, Outcome] = {}
        for batch in batches([*links, *references], self._cluster.machine_of if self._take_turns else None):
            outcomes.update(zip(batch, self._measure(batch), strict=True))
        scales = {}
        for tier in tiers:
            now = [outcomes[link] for link in references if self.links[link].tier == tier]
            if times := [each.value for each in now if not each.failure]:
                change = median(times) / self.standards[tier]
                scales[tier] = change if max(change, 1 / change) >= _OTHER_CONDITIONS else 1.0
        for link, outcome in outcomes.items():
            self._record(link, outcome, scales.get(self._cluster.tier(link), 1.0))
        if len(self.links) <= FEW_TIMES:
            self.standards.clear()
        self._judge(outcomes if self.standards else self.links)

    def _witnessed(self, port: Port) -> list[Link]:
        """Returns the port's links whose other end is trusted."""
        rank, tier = port
        return [
            link
            for link in self._links_of[rank]
            if self.links[link].tier == tier and (link[0] + link[1] - rank, tier) in self._trusted
        ]

    def _is_guilty(self, port: Port, final: bool) -> bool:
        rank = port[0]
        states = [self.links[link].state for link in self._witnessed(port)]
        bad = states.count("bad")
        if bad >= _WITNESSES and bad >= _MOST_OF * (bad + states.count("good")):
            return True
        failures = [failure for link in self._links_of[rank] if (failure := self.links[link].failure)]
        if any(each.failure == "lost" and rank in each.culprits for each in failures):
            return True
        if not final or port in self._trusted or not failures or any(rank not in each.culprits for each in failures):
            return False
        # There are too few witnesses, so the first error decides. Wrong data may be the sender's fault too.
        return len(failures) >= _WITNESSES or (failures[0].failure != "wrong" and failures[0].culprits == (rank,))

    def _culprits(self, final: bool) -> list[Finding]:
        """Returns the ranks and the hosts to blame."""
        cluster = self._cluster
        bad = {link: record for link, record in self._suspect.items() if record.state == "bad"}
        guilty: dict[str, set[int]] = {}
        for port in {(end, record.tier) for link, record in bad.items() for end in link}:
            if self._is_guilty(port, final):
                guilty.setdefault(cluster.host_of[port[0]], set()).add(port[0])
        inside = Counter(host for a, b in bad if (host := cluster.host_of[a]) == cluster.host_of[b])
        findings = []
        for host in sorted(guilty.keys() | inside.keys(), key=lambda host: cluster.ranks_of[host][0]):
            ranks, own = cluster.ranks_of[host], guilty.get(host, set())
            if host in inside:
                all_bad = inside[host] > _WITNESSES and all(each.state != "good" for each in self._records(ranks))
                whole = len(own) == len(ranks) or (all_bad and not own)
            else:
                whole = len(own) >= _MOST_OF * len(ranks)
            for culprit in [ranks] if whole else [[rank] for rank in sorted(own)]:
                links = {link for rank in culprit for link in self._links_of.get(rank, ()) if link in self._suspect}
                findings.append(self._finding("host" if whole else "rank", culprit, sorted(links)))
        return findings

    def _records(self, ranks: Iterable[int]) -> Iterator[LinkRecord]:
        return (self.links[link] for rank in ranks for link in self._links_of.get(rank, ()))

    def _bad_links(self, explained: set[int]) -> list[Finding]:
        """The links between the same two hosts are one finding."""
        routes: dict[object, list[Link]] = {}
        for link in sorted(self._suspect):
            if self.links[link].state == "bad" and explained.isdisjoint(link):
                hosts = frozenset(self._cluster.hosts_of(link))
                routes.setdefault(hosts if len(hosts) > 1 else link, []).append(link)
        return [self._finding("link", {end for link in links for end in link}, links) for links in routes.values()]

    def _finding(self, kind: str, ranks: Iterable[int], links: list[Link]) -> Finding:
        ranks = tuple(sorted(ranks))
        failures = [failure for link in links if (failure := self.links[link].failure)]
        if kind != "link":  # a partner may have been bad too, and its error is not this finding's
            failures = [each for each in failures if not each.culprits or set(each.culprits) & set(ranks)] or failures
        slow = [link for link in links if not self.links[link].failure and self.links[link].state == "bad"]
        if len(slow) > len(failures) or (len(slow) >= _WITNESSES and kind != "link"):
            return Finding(kind, ranks, round(median(self.links[link].ratio for link in slow), 2), tuple(links))
        counts = Counter(each.failure for each in failures)
        worst = min(failures, key=lambda each: (-counts[each.failure], _SYMPTOMS.index(each.failure)))
        return Finding(kind, ranks, None, tuple(links), cause=worst.cause, symptom=worst.failure)

    def _late(self) -> list[Finding]:
        """Returns the ranks that were late in every try, on most of their links."""
        seen: dict[int, list[Lateness]] = {}
        for record in self.links.values():
            if record.late and len(record.times) >= TRIES:
                seen.setdefault(record.late.rank, []).append(record.late)
        return [
            Finding(
                "late",
                (rank,),
                round(median(each.ratio for each in own), 2),
                late_us=round(median(each.late_us for each in own)),
                symptom="late",
            )
            for rank, own in sorted(seen.items())
            if 2 * len(own) > sum(each.state != "open" and not each.failure for each in self._records([rank]))
        ]
