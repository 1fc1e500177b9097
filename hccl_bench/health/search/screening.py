"""Searches for bad hosts. The search works from the inside out, so that one fault cannot hide the rest.

The stages are the roll call, each device alone, each host alone, pairs of hosts, and all survivors together.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, zip_longest
from math import inf, log2
from statistics import median, median_low

from hccl_bench.cases.result import bandwidth_gb_s
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.topology import NamedTier
from hccl_bench.health.search import fabric, pairings
from hccl_bench.health.search.blame import Blame
from hccl_bench.health.search.devices import DEVICE_PROBES, look_for_stalls, time_devices, time_host_links
from hccl_bench.health.search.link_search import LinkSearch
from hccl_bench.health.search.link_table import LinkTable
from hccl_bench.health.search.probes import Cluster, Group, Link, Measure, ProbeOutcome, SearchStage
from hccl_bench.health.search.slow_groups import compare_alike
from hccl_bench.health.search.standard import NOISY_THRESHOLD, PARTNERS, TRIES
from hccl_bench.health.search.state import SearchState
from hccl_bench.health.search.together import allreduce_of_all, connect_all_pairs
from hccl_bench.store.diagnosis_record import Diagnosis, Fabric, Finding, HostTests, MeasuredLink, Omission

_GROUP_RATIO = {False: 2.0, True: 3.0}  # to what the links allow; on accelerators, and on the CPU
_BUSY_SHARE = 0.95  # an allreduce waits for its slowest link, so it is held to the time that this share of links keeps


def judge_pairs(
    times: Mapping[tuple[str, str], Sequence[float]],
    size_bytes: int,
    threshold: float | None = None,
    switches: Mapping[str, str] | None = None,
) -> Diagnosis:
    """Judges the microseconds of pairs of hosts that were measured one at a time. Each host stands for one rank.

    A pair without a finite time has failed. A pair that is missing is no fault.
    """
    ranks = {host: rank for rank, host in enumerate(sorted(set(chain.from_iterable(times)), key=_natural))}
    locations = [RankLocation(rank, host, place=rank) for host, rank in ranks.items()]
    cluster = Cluster(locations, False, lambda group: NamedTier(0, "inter_node"), switches=switches or {})
    table = LinkTable(cluster, between=True, fixed_threshold=threshold)
    for (one, other), own in times.items():
        outcomes = [ProbeOutcome(time) for time in own if 0 < time < inf] or [ProbeOutcome(failure="error")]
        for outcome in outcomes if one != other else ():
            table.add(pairings.link_of(ranks[one], ranks[other]), outcome, alone=True, near=True)
    screening = Screening(cluster, lambda probe, groups, full_wait: [], size_bytes, threshold)
    return screening.judge(table)


def _natural(name: str) -> list[int | str]:
    """Returns a key that sorts node2 before node10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", name))]


class Screening:
    """`known` are findings from before the search. Their ranks are left out from their stage on.

    `hosts` are all that the job lists, present or not.
    """

    def __init__(
        self,
        cluster: Cluster,
        measure: Measure,
        size_bytes: int,
        threshold: float | None = None,
        known: Sequence[Finding] = (),
        hosts: Sequence[str] = (),
    ) -> None:
        self._cluster, self._state, self._size_bytes = cluster, SearchState(cluster, measure), size_bytes
        self._threshold, self._known = threshold, list(known)
        self._hosts = [*dict.fromkeys(chain(hosts, cluster.ranks_of))]
        self._stages: dict[SearchStage, Callable[[], None]] = {
            "roll_call": lambda: None,
            "device": self._each_device,
            "host": self._each_host,
        }
        if len(self._hosts) > 1 and cluster.has_network:
            self._stages |= {"pairs": self._pairs_of_hosts, "together": self._all_together}
        elif len(self._hosts) > 1:
            self._state.unmeasured.append("network")
        self._finished: list[SearchStage] = []
        self._tables: dict[SearchStage, LinkTable] = {}
        self._thresholds: dict[str, float] = {}
        self._fabric: list[Fabric] = []
        self._under_load: float | None = None
        self._host_allreduce_us = self._busy_link_us = 0.0

    def run(self, announce: Callable[[str, Sequence[str]], None] = lambda stage, stages: None) -> Diagnosis:
        for stage, examine in self._stages.items():
            self._state.stage = stage
            announce(stage, tuple(self._stages))
            for finding in [each for each in self._known if each.stage == stage]:
                self._state.keep(finding)
                self._known.remove(finding)
            examine()
            if self._state.unfinished:
                break
            self._finished.append(stage)
        return self.diagnosis()

    def judge(self, table: LinkTable) -> Diagnosis:
        """Judges links between hosts that were measured elsewhere, in place of a run."""
        self._state.stage, self._stages, self._finished = "pairs", {"pairs": lambda: None}, ["pairs"]
        self._blame(table, tries=1)
        self._describe_racks(table, complete=True)
        return self.diagnosis()

    def _each_device(self) -> None:
        for probe in DEVICE_PROBES:
            self._note_threshold(time_devices(self._state, probe, self._threshold_inside()))
        if not self._cluster.on_cpu:
            time_host_links(self._state, self._threshold)
        look_for_stalls(self._state)

    def _threshold_inside(self) -> float | None:
        """Returns the threshold inside a host, if it is fixed. Ranks on the CPU take cores from each other."""
        return self._threshold or (NOISY_THRESHOLD[True] if self._cluster.on_cpu else None)

    def _note_threshold(self, threshold: float) -> None:
        if threshold:
            self._thresholds[self._state.stage] = max(threshold, self._thresholds.get(self._state.stage, 0))

    def _each_host(self) -> None:
        cluster, state = self._cluster, self._state
        ranks_of = {host: state.live(ranks) for host, ranks in cluster.ranks_of.items()}

        def first_rounds(search: LinkSearch) -> None:
            for links in pairings.side_by_side(map(pairings.pair_rounds, ranks_of.values())):
                search.run_round(filter(cluster.can_join, links))

        self._search(LinkTable(cluster, between=False, fixed_threshold=self._threshold_inside()), first_rounds)
        by_size: dict[int, list[Group]] = defaultdict(list)
        for host, ranks in ranks_of.items():
            if host not in state.dropped and len(ranks) > 2 and cluster.can_join(tuple(ranks)):
                by_size[len(ranks)].append(tuple(ranks))
        for groups in by_size.values():
            results = dict(zip(groups, state.measure("allreduce", groups), strict=True))
            bad, threshold, usual_us = compare_alike(
                state, "allreduce", results, self._threshold_inside(), self._beyond_links
            )
            self._note_threshold(threshold)
            self._host_allreduce_us = max(self._host_allreduce_us, usual_us)
            if len(bad) == len(groups) > 1 and len({each.outcome.failure for each in bad}) == 1:  # all hosts alike
                _, outcome, ratio = bad[0]
                kind, more = ("group", {"dropped": ()}) if ratio else ("job", {})
                state.keep(state.finding(kind, tuple(chain.from_iterable(groups)), outcome, ratio, **more))
                continue
            for group, outcome, ratio in bad:
                own_error = outcome.failure in ("error", "lost") and len(outcome.culprits) == 1
                state.keep(
                    state.finding(*("rank", outcome.culprits) if own_error else ("group", group), outcome, ratio)
                )

    def _pairs_of_hosts(self) -> None:
        table = LinkTable(self._cluster, between=True, fixed_threshold=self._threshold)
        search = self._search(table, self._first_rounds_between)
        if not (reading := table.read()).working or self._state.unfinished:
            return
        self._describe_racks(table, complete=self._every_pair())
        if search.samples:
            self._under_load = round(1 / fabric.loss_under_load(search.samples), 3)
        if not any(each.symptom == "slow" and (each.ratio or 0) >= reading.fabric_threshold for each in self._fabric):
            gone = self._state.dropped | self._state.cut_off
            self._fabric += fabric.congestion(reading, search.samples, search.busiest_rounds(), gone, self._size_bytes)
        left = set(self._state.survivors(self._cluster.ranks_of))
        for times in search.rounds:
            if own := sorted(time for link, time in times.items() if left.issuperset(self._cluster.hosts_of(link))):
                self._busy_link_us = max(self._busy_link_us, own[int(_BUSY_SHARE * len(own))])

    def _every_pair(self) -> bool:
        return pairings.every_host_pair(len(self._cluster.ranks_of), len(self._cluster.host_of))

    def _first_rounds_between(self, search: LinkSearch) -> None:
        """Pairs each device with the same device of other hosts: on its own switch first, and then far away."""
        cluster, state = self._cluster, self._state
        order = sorted(cluster.ranks_of, key=lambda host: _natural(cluster.switches.get(host, "")))
        hosts = [cluster.ranks_of[host] for host in order]
        rails = [state.live(rank for rank in rail if rank is not None) for rail in zip_longest(*hosts)]
        near = pairings.pair_rounds if self._every_pair() else pairings.neighbour_rounds
        for links in pairings.side_by_side(map(near, rails)):
            search.run_round(links)
        for links in () if self._every_pair() else pairings.side_by_side(map(pairings.distant_rounds, rails)):
            search.run_round(links, near=False)

        def crossed(pairs: list[Link], shift: int) -> list[Link]:
            links = pairings.crossed_round(((hosts[a], hosts[b]) for a, b in pairs), shift)
            return search.untried(filter(state.excluded.isdisjoint, links))

        if not (links := crossed(pairings.neighbour_rounds(range(len(hosts)))[0], 1)):
            return
        working = {rank for record in search.table.read().working for rank in record.link}
        outcomes = state.measure("exchange", links)
        fair = [each for link, each in zip(links, outcomes, strict=True) if working.issuperset(link)]
        failed = [each for each in fair if each.failure in ("hung", "error")]
        if len(failed) > max(len(fair) / 2, 1):
            self._fabric.append(fabric.fabric_entry(cluster, "rails", [cluster.ranks_of], cause=failed[0].cause))
            return
        search.add_round(links, outcomes)
        for shift in range(1, len(rails)) if len(cluster.host_of) <= pairings.ALL_PAIRS_UP_TO else ():
            for pairs in pairings.tournament(len(hosts)):
                search.run_round(crossed([pairings.link_of(*pair) for pair in pairs], shift))

    def _search(self, table: LinkTable, first_rounds: Callable[[LinkSearch], None]) -> LinkSearch:
        """Measures the links of a stage. What they show is kept even if a signal ends the search."""
        search, mtu = LinkSearch(table, partial(self._state.measure, "exchange")), set()
        try:
            first_rounds(search)
            search.finish()
            mtu = self._pass_small_messages(table) if table.between else set()
        except BaseException:
            search.cut_short = True
            raise
        finally:
            self._blame(table, TRIES if search.cut_short else PARTNERS, mtu, search.cut_short)
        return search

    def _pass_small_messages(self, table: LinkTable) -> set[Link]:
        """Returns some links that hung, but on which small messages pass. That is how a wrong MTU shows."""
        hung = (record.link for record in table.read().failed if record.failure and record.failure.failure == "hung")
        links = next(iter(pairings.batches(hung, lambda link: ())), [])
        return {link for link, each in zip(links, self._state.measure("reach", links), strict=True) if not each.failure}

    def _blame(self, table: LinkTable, tries: int, mtu: set[Link] | None = None, cut_short: bool = False) -> None:
        state, reading, mtu = self._state, table.read(), mtu or set()
        if not table.records:
            return
        self._tables[state.stage] = table
        self._note_threshold(reading.threshold)
        blame = Blame(reading, self._size_bytes, tries)
        findings = blame.findings
        if cut_short:  # there was no time to try the slow links alone, so they are reported and drop nobody
            named = {rank for each in findings for rank in each.ranks}
            unsure = (each for each in Blame(reading, self._size_bytes, 0).findings if named.isdisjoint(each.ranks))
            findings = findings + [each.model_copy(update={"dropped": ()}) for each in unsure]
        ratios = self._rank_ratios(table) if any(each.kind == "link" for each in findings) else {}
        late = {each.ranks for each in state.findings if each.kind == "late"}
        for finding in findings:
            if finding.kind == "late" and (finding.ranks in late or self._other_hosts_decide(finding)):
                continue
            if finding.symptom == "hung" and (not mtu.isdisjoint(finding.links) or (mtu and not finding.links)):
                finding = finding.model_copy(update={"hint": "mtu"})
            failures = [failure for link in finding.links if (failure := table.records[link].failure)]
            suspicion = {}
            for host in finding.hosts if finding.kind == "link" else ():
                own = [rank for rank in finding.ranks if self._cluster.host_of[rank] == host]
                suspicion[host] = any(each.points_at(own) for each in failures), max(ratios.get(r, 0) for r in own)
            state.keep(finding, suspicion)
        for entry in blame.fabric:
            if entry.symptom == "split":
                state.cut_off.update(chain.from_iterable(entry.sets[1:]))
                side = set(entry.sets[0])
                if any(len(side.intersection(self._cluster.hosts_of(link))) == 1 for link in mtu):
                    entry = entry.model_copy(update={"hint": "mtu"})
            self._fabric.append(entry)

    def _other_hosts_decide(self, late: Finding) -> bool:
        """Says whether this rank has only one mate. On a busy host, it can be late for that one by chance."""
        ranks_of = self._cluster.ranks_of
        return self._state.stage == "host" and len(ranks_of) > 1 and len(ranks_of[late.hosts[0]]) == 2

    def _describe_racks(self, table: LinkTable, complete: bool) -> None:
        if table.records and not any(each.symptom in ("slow", "split") for each in self._fabric):
            found = fabric.racks(table.read(), self._state.dropped, complete, self._size_bytes)
            self._fabric += [found] if found else []

    def _all_together(self) -> None:
        if not self._every_pair():
            connect_all_pairs(self._state)
        allreduce_of_all(self._state, self._beyond_links)

    def _beyond_links(self, group: Group, times: list[float]) -> float | None:
        """Returns how many times as long an allreduce takes as its links allow, if that is too long."""
        hosts, on_cpu = len(self._cluster.hosts_of(group)), self._cluster.on_cpu
        readings = [table.read() for stage, table in self._tables.items() if hosts > 1 or stage == "host"]
        if not (readings := [each for each in readings if each.standards]):
            return None
        latency_us = max(median(each.table.latencies_us) for each in readings)
        link_us = max(max(each.standards.values()) * each.distant for each in readings)
        if hosts == 1 or on_cpu:  # in a ring, each rank sends the whole buffer twice over the slowest link
            expected = 2 * max(link_us, self._busy_link_us) + 2 * len(group) * latency_us
        else:  # each host reduces first, so a port carries only its share of the buffer
            inside = self._host_allreduce_us or (link_us if len(group) > hosts else 0)
            between = 2 * (self._busy_link_us or link_us) * hosts / len(group)
            expected = inside + between + 2 * log2(len(group)) * latency_us
        ratio = min(times) / expected
        return ratio if ratio >= _GROUP_RATIO[on_cpu] else None

    def _rank_ratios(self, table: LinkTable) -> dict[int, float]:
        """Returns how many times as long each rank's usual link takes as that of a healthy rank.

        Links that cross a slow uplink or may only have collided are left out, if the rank has others.
        """
        reading, host_of, ratios = table.read(), self._cluster.host_of, defaultdict(list)
        sets = next((each.sets for each in self._fabric if each.symptom == "slow"), ())
        set_of = {host: number for number, hosts in enumerate(sets) for host in hosts}
        for record in reading.working:
            one, other = record.link
            sure = record.tries_alone or record.ratio < reading.threshold
            fair = bool(sure) and set_of.get(host_of[one]) == set_of.get(host_of[other])
            for rank in record.link:
                ratios[rank].append((record.ratio, fair))
        usual = {
            rank: median_low([ratio for ratio, fair in own if fair] or [min(own)[0]]) for rank, own in ratios.items()
        }
        # The links' ratios are to the best times, which most links miss by a little.
        fair_ratios = [ratio for own in ratios.values() for ratio, fair in own if fair]
        healthy = min(max(median_low(fair_ratios or [1]), 1), reading.threshold)
        return {rank: ratio / healthy for rank, ratio in usual.items()}

    def diagnosis(self) -> Diagnosis:
        """Returns what is known so far."""
        state, findings = self._state, [*self._state.findings, *self._known]
        records = [record for table in self._tables.values() for record in table.read().working]
        links = [
            MeasuredLink(
                ranks=record.link,
                ratio=round(record.ratio, 3),
                tier=record.network.tier.number,
                tier_name=record.network.tier.name,
                gb_s=bandwidth_gb_s(self._size_bytes, record.best_us),
            )
            for record in records
        ]
        found = (each.sets for each in self._fabric if each.symptom != "rails" and len(each.sets) > 1)
        return Diagnosis(
            findings=findings,
            remarks=state.remarks,
            fabric=self._fabric,
            stages=tuple(self._stages),
            hosts=self._host_tests(findings),
            sets=tuple(fabric.switch_sets(self._cluster)) or next(found, ()),
            links=links,
            under_load=self._under_load,
            size_bytes=self._size_bytes,
            left_out=sorted(rank for each in findings if each.kind == "stall" for rank in each.ranks),
            delay_subtracted=any(record.delayed for record in records),
            thresholds=self._thresholds,
            unfinished=next((stage for stage in self._stages if stage not in self._finished), ""),
            unmeasured=list(dict.fromkeys(state.unmeasured)),
        )

    def _host_tests(self, findings: list[Finding]) -> dict[str, HostTests]:
        cluster, worst = self._cluster, defaultdict[str, float](float)
        for table in self._tables.values():
            for rank, ratio in self._rank_ratios(table).items():
                worst[cluster.host_of[rank]] = max(round(ratio, 3), worst[cluster.host_of[rank]])
        between = self._tables["pairs"].read().working if "pairs" in self._tables else []
        paired = {cluster.host_of[rank] for record in between for rank in record.link}
        failed = {(host, each.stage) for each in findings for host in each.dropped}
        left, tests = set(self._state.survivors(cluster.ranks_of)), {}
        for host in self._hosts:
            omitted: dict[str, Omission] = {}
            for stage in self._stages:
                if (host, stage) in failed:
                    omitted[stage] = "failed"
                elif stage not in self._finished or host not in cluster.ranks_of:
                    omitted[stage] = "not_reached"
                elif (stage == "pairs" and host not in paired) or (stage == "together" and host not in left):
                    omitted[stage] = "not_reached" if omitted else "no_partner"
            worked = tuple(stage for stage in self._stages if stage not in omitted)
            switch = cluster.switches.get(host, "")
            tests[host] = HostTests(worked=worked, omitted=omitted, ratio=worst.get(host), switch=switch)
        return tests
