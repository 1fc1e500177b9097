"""The search for bad hosts. It works from the inside out, so that one fault cannot hide the rest.

The stages are the roll call, each device alone, each host alone, pairs of hosts, and all survivors together.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

from hccl_bench.cases.result import bandwidth_gb_s
from hccl_bench.health.diagnosis import Diagnosis, Finding, HostState, diagnose_stalls
from hccl_bench.health.search import pairings
from hccl_bench.health.search.link_search import LinkSearch
from hccl_bench.health.search.probes import Cluster, Group, Link, Measure, Probe, Stage
from hccl_bench.health.search.slow_groups import BadGroup, Slowness, compare_alike, never_slow
from hccl_bench.health.search.standard import NOISY_THRESHOLD
from hccl_bench.health.search.state import SearchState
from hccl_bench.health.search.together import Together, connect_all_pairs, survivors
from hccl_bench.ranks.rendezvous.absence import LeftOut

# On accelerators, and on the CPU, whose ranks share cores.
_STALL_RATIO = {False: 1.25, True: 1.5}
_GROUP_RATIO = {False: 2.0, True: 3.0}  # to the time of a plain ring over healthy links
_NEARBY = 32  # hosts on each side, among which a suspect gets a new partner
_DEVICE_PROBES: tuple[Probe, ...] = ("matmul", "copy")


def roll_call_findings(left_out: Iterable[LeftOut]) -> list[Finding]:
    return [
        Finding("roll_call", (), None, hosts=(host,), cause=cause, symptom=why, stage="roll_call", dropped=(host,))
        for host, why, cause in left_out
    ]


def host_states(hosts: Iterable[str], findings: Iterable[Finding], finished: bool) -> dict[str, HostState]:
    bad = {host for finding in findings for host in finding.dropped}
    return {host: HostState("bad" if host in bad else "good" if finished else "untested") for host in hosts}


class Screening:
    """`known` are findings from before the search. Their ranks are left out from their stage on."""

    def __init__(
        self,
        cluster: Cluster,
        measure: Measure,
        size_bytes: int,
        threshold: float | None = None,
        known: Sequence[Finding] = (),
    ) -> None:
        self._cluster, self._state, self._size_bytes = cluster, SearchState(cluster, measure), size_bytes
        self._threshold, self._known = threshold, known
        self._searches: dict[Stage, LinkSearch] = {}
        self._thresholds: dict[str, float] = {}

    def run(self, hosts: Sequence[str] = ()) -> Diagnosis:
        """`hosts` are all that the job lists, present or not."""
        stages: dict[Stage, Callable[[], None]] = {
            "roll_call": lambda: None,
            "device": self._each_device,
            "host": self._each_host,
            "pairs": self._pairs_of_hosts,
            "together": self._all_together,
        }
        for stage, examine in stages.items():
            self._state.stage = stage
            for finding in self._known:
                if finding.stage == stage:
                    self._state.keep(finding)
            if not self._state.unfinished:
                examine()
        return self._diagnosis([*dict.fromkeys(chain(hosts, self._cluster.ranks_of))])

    def _each_device(self) -> None:
        for probe in _DEVICE_PROBES:
            ranks = self._state.live(self._cluster.host_of)
            bad = self._compare(probe, [(rank,) for rank in ranks])
            if probe == "matmul" and ranks and [each.outcome.failure for each in bad] == ["error"] * len(ranks):
                self._state.unmeasured.append(probe)  # the operator is not installed
                continue
            for group, outcome, ratio in bad:
                self._state.keep(replace(self._state.finding("device", group, outcome, ratio), probe=probe))
        hosts = {rank: self._cluster.host_of[rank] for rank in self._state.live(self._cluster.host_of)}
        if hosts:
            threshold = _STALL_RATIO[self._cluster.on_cpu]
            for finding in diagnose_stalls(hosts, threshold, lambda: self._stalled_shares(hosts)):
                self._state.keep(self._state.located(finding))

    def _threshold_inside(self) -> float | None:
        """Returns the threshold inside a host, if it is fixed. Ranks on the CPU take cores from each other."""
        return self._threshold or (NOISY_THRESHOLD[True] if self._cluster.on_cpu else None)

    def _stalled_shares(self, ranks: Collection[int]) -> dict[int, float]:
        shares = dict.fromkeys(ranks, 0.0)
        machines = {rank: self._cluster.machine_of[rank] for rank in self._state.live(ranks)}
        for turn in pairings.machine_turns(machines):
            for rank, outcome in zip(turn, self._state.measure("stalls", [(rank,) for rank in turn]), strict=True):
                shares[rank] = outcome.value
                if outcome.failure and outcome.failure != "untried":
                    self._state.keep(self._state.finding("device", (rank,), outcome))
        return shares

    def _each_host(self) -> None:
        cluster = self._cluster
        ranks_of = {host: self._state.live(ranks) for host, ranks in cluster.ranks_of.items()}

        def peers(rank: int, peer: int) -> Iterator[int]:
            mates = ranks_of[cluster.host_of[rank]]
            return (mate for mate in mates if mate != rank and cluster.can_join(pairings.link_of(rank, mate)))

        rounds = pairings.side_by_side(map(pairings.pair_rounds, ranks_of.values()))
        possible = [list(filter(cluster.can_join, pairs)) for pairs in rounds]
        self._search_links(possible, peers, self._threshold_inside(), take_turns=True)
        by_size: dict[int, list[Group]] = {}
        for host, ranks in ranks_of.items():
            if host not in self._state.dropped and len(ranks) > 2 and cluster.can_join(tuple(ranks)):
                by_size.setdefault(len(ranks), []).append(tuple(ranks))
        for groups in by_size.values():
            for group, outcome, ratio in self._compare("allreduce", groups, self._beyond_links):
                if outcome.failure in ("error", "lost") and len(outcome.culprits) == 1:
                    self._state.keep(self._state.finding("rank", outcome.culprits, outcome))
                else:
                    self._state.keep(self._state.finding("group", group, outcome, ratio))

    def _pairs_of_hosts(self) -> None:
        """Each device is paired with the same device of other hosts, so that every port carries one link at a time."""
        cluster = self._cluster
        rails = [
            self._state.live(rank for rank in rail if rank is not None)
            for rail in zip_longest(*cluster.ranks_of.values())
        ]
        seats = {rank: (rail, index) for rail in rails for index, rank in enumerate(rail)}

        def peers(rank: int, peer: int) -> Iterator[int]:
            """Ranks near the old peer are on the same tier. Other rails come last, and two hosts have only those."""
            own, index = seats[peer]
            for rail in chain([own], (rail for rail in rails if rail is not own)):
                for step in range(min(2 * _NEARBY, 2 * len(rail))):
                    other = rail[(index + (step + 1) // 2 * (-1) ** step) % len(rail)]
                    if cluster.host_of[other] != cluster.host_of[rank]:
                        yield other

        if len(self._cluster.host_of) <= pairings.ALL_PAIRS_UP_TO:
            every_pair = pairings.crossed_rounds(list(cluster.ranks_of.values()))
            rounds = [list(filter(self._state.excluded.isdisjoint, pairs)) for pairs in every_pair]
        else:
            rounds = pairings.side_by_side(map(self._rail_rounds, rails))
        self._search_links(rounds, peers, self._threshold, take_turns=cluster.on_cpu)

    def _rail_rounds(self, rail: list[int]) -> list[list[Link]]:
        if self._every_pair():
            return pairings.pair_rounds(rail)
        rounds, tier = pairings.neighbour_rounds(rail), self._cluster.tier
        # Between two super-pods, devices use other ports than they do towards their neighbours.
        if len(rail) > 2 and tier((rail[0], rail[-1])) != (near := tier(rounds[0][0])):
            rounds.append([link for link in pairings.opposite_round(rail) if tier(link) != near])
        return rounds

    def _every_pair(self) -> bool:
        return pairings.every_host_pair(len(self._cluster.ranks_of), len(self._cluster.host_of))

    def _search_links(
        self,
        rounds: list[list[Link]],
        peers: Callable[[int, int], Iterable[int]],
        threshold: float | None,
        take_turns: bool,
    ) -> None:
        state = self._state
        search = LinkSearch(self._cluster, partial(state.measure, "exchange"), peers, threshold, take_turns)
        links, late = [], {finding.ranks for finding in state.findings if finding.kind == "late"}
        for finding in map(state.located, search.run(rounds)):
            if finding.kind == "link" and len(finding.hosts) > 1:
                links.append(finding)
            elif finding.kind != "late" or not (finding.ranks in late or self._other_hosts_decide(finding)):
                state.keep(finding)
        if search.links:
            self._searches[state.stage], self._thresholds[state.stage] = search, search.threshold
        if len(links) > 1 and not search.standards:  # no two hosts can talk, so dropping some would clear nothing
            ranks = tuple(sorted({rank for finding in links for rank in finding.ranks}))
            state.keep(state.located(replace(links[0], kind="group", ranks=ranks, links=())))
            return

        def suspicion(finding: Finding, host: str) -> tuple[bool, float]:
            failures = [failure for link in finding.links if (failure := search.links[link].failure)]
            own = [rank for rank in finding.ranks if self._cluster.host_of[rank] == host]
            return any(each.points_at(own) for each in failures), max(map(search.rank_ratio, own))

        state.keep_links(links, suspicion)

    def _other_hosts_decide(self, late: Finding) -> bool:
        """On a busy host, a rank can be late for its only mate by chance. A late rank is late for other hosts too."""
        ranks_of = self._cluster.ranks_of
        return late.stage == "host" and len(ranks_of) > 1 and len(ranks_of[late.hosts[0]]) == 2

    def _all_together(self) -> None:
        if not self._every_pair():
            connect_all_pairs(self._state)
        Together(self._state, "allreduce", self._beyond_links).clear([survivors(self._state)])

    def _beyond_links(self, group: Group, times: list[float]) -> float | None:
        """Compares an allreduce with a ring, in which each rank sends its buffer twice over the slowest tier."""
        hosts = len(self._cluster.hosts_of(group))
        searches = [search for stage, search in self._searches.items() if hosts > 1 or stage == "host"]
        if not (standards := [time for search in searches for time in search.standards.values()]):
            return None
        steps = 2 * (len(group) if self._cluster.on_cpu else hosts + len(group) // hosts)
        ratio = min(times) / (2 * max(standards) + steps * max(search.latency_us for search in searches))
        return ratio if ratio >= _GROUP_RATIO[self._cluster.on_cpu] else None

    def _compare(self, probe: Probe, groups: list[Group], also: Slowness = never_slow) -> list[BadGroup]:
        bad, threshold = compare_alike(self._state, probe, groups, self._threshold_inside(), also)
        self._thresholds[self._state.stage] = max(threshold, self._thresholds.get(self._state.stage, 0))
        return bad

    def _diagnosis(self, hosts: list[str]) -> Diagnosis:
        ratios, tiers, bandwidths, delayed = {}, {}, {}, False
        worst: dict[str, float] = {}
        for search in self._searches.values():
            for link, record in search.links.items():
                if record.times:
                    ratios[link], tiers[link] = record.ratio, record.tier
                    bandwidths[link] = bandwidth_gb_s(self._size_bytes, record.best_us)
                    delayed = delayed or record.delayed
            for host, ranks in self._cluster.ranks_of.items():
                if ratio := max(map(search.rank_ratio, ranks)):
                    worst[host] = max(ratio, worst.get(host, 0))
        states = host_states(hosts, self._state.findings, finished=not self._state.unfinished)
        return Diagnosis(
            findings=self._state.findings,
            ratios=ratios,
            tiers=tiers,
            bandwidths=bandwidths,
            size_bytes=self._size_bytes,
            wrong=[],
            left_out=sorted(rank for each in self._state.findings if each.kind == "stall" for rank in each.ranks),
            delay_subtracted=delayed,
            hosts=states | {host: HostState(states[host].state, round(ratio, 3)) for host, ratio in worst.items()},
            thresholds=self._thresholds,
            unfinished=self._state.unfinished,
            unmeasured=list(dict.fromkeys(self._state.unmeasured)),
        )
