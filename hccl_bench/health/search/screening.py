"""Searches for bad hosts. The search works from the inside out, so that one fault cannot hide the rest.

The stages are the roll call, each device alone, each host alone, pairs of hosts, and all survivors together.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from math import inf

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.topology import NamedTier
from hccl_bench.health.search import fabric, pairings
from hccl_bench.health.search.blame import Blame
from hccl_bench.health.search.devices import DEVICE_PROBES, look_for_stalls, time_devices, time_host_links
from hccl_bench.health.search.first_rounds import natural_order, rounds_between_hosts, rounds_inside_hosts
from hccl_bench.health.search.link_search import LinkSearch
from hccl_bench.health.search.link_table import LinkTable
from hccl_bench.health.search.probes import Cluster, Group, Link, Measure, ProbeOutcome, SearchStage
from hccl_bench.health.search.slow_groups import AllreduceLimit, compare_alike
from hccl_bench.health.search.standard import NOISY_THRESHOLD, PARTNERS, TRIES
from hccl_bench.health.search.state import SearchState
from hccl_bench.health.search.summary import host_tests, measured_link, rank_ratios
from hccl_bench.health.search.together import allreduce_of_all, connect_all_pairs
from hccl_bench.store.diagnosis_record import Diagnosis, Finding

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
    ranks = {host: rank for rank, host in enumerate(sorted(set(chain.from_iterable(times)), key=natural_order))}
    locations = [RankLocation(rank, host, place=rank) for host, rank in ranks.items()]
    cluster = Cluster(locations, False, lambda group: NamedTier(0, "inter_node"), switches=switches or {})
    table = LinkTable(cluster, between=True, fixed_threshold=threshold)
    for (one, other), own in times.items():
        outcomes = [ProbeOutcome(time) for time in own if 0 < time < inf] or [ProbeOutcome(failure="error")]
        for outcome in outcomes if one != other else ():
            table.add(pairings.link_of(ranks[one], ranks[other]), outcome, alone=True, near=True)
    screening = Screening(cluster, lambda probe, groups, full_wait: [], size_bytes, threshold)
    return screening.judge(table)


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
        self._thresholds: dict[str, float] = {}
        self._under_load: float | None = None
        self._allreduce = AllreduceLimit(self._state)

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

        table = LinkTable(cluster, between=False, fixed_threshold=self._threshold_inside())
        self._search(table, partial(rounds_inside_hosts, state))
        by_size: dict[int, list[Group]] = defaultdict(list)
        for host, ranks in ranks_of.items():
            if host not in state.dropped and len(ranks) > 2 and cluster.can_join(tuple(ranks)):
                by_size[len(ranks)].append(tuple(ranks))
        for groups in by_size.values():
            results = dict(zip(groups, state.measure("allreduce", groups), strict=True))
            bad, threshold, usual_us = compare_alike(
                state, "allreduce", results, self._threshold_inside(), self._allreduce.exceeded
            )
            self._note_threshold(threshold)
            self._allreduce.host_us = max(self._allreduce.host_us, usual_us)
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
        state = self._state
        table = LinkTable(self._cluster, between=True, fixed_threshold=self._threshold)
        search = self._search(table, partial(rounds_between_hosts, state))
        if not (reading := table.read()).working or state.unfinished:
            return
        self._describe_racks(table, complete=pairings.pairs_all_hosts(self._cluster))
        if search.samples:
            self._under_load = round(1 / fabric.loss_under_load(search.samples), 3)
        if not any(each.symptom == "slow" and (each.ratio or 0) >= reading.fabric_threshold for each in state.fabric):
            gone = state.dropped | state.cut_off
            state.fabric += fabric.congestion(reading, search.samples, search.busiest_rounds(), gone, self._size_bytes)
        left = set(state.survivors(self._cluster.ranks_of))
        for times in search.rounds:
            if own := sorted(time for link, time in times.items() if left.issuperset(self._cluster.hosts_of(link))):
                self._allreduce.busy_link_us = max(self._allreduce.busy_link_us, own[int(_BUSY_SHARE * len(own))])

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
        state.tables[state.stage] = table
        self._note_threshold(reading.threshold)
        blame = Blame(reading, self._size_bytes, tries)
        findings = blame.findings
        if cut_short:  # there was no time to try the slow links alone, so they are reported and drop nobody
            named = {rank for each in findings for rank in each.ranks}
            unsure = (each for each in Blame(reading, self._size_bytes, 0).findings if named.isdisjoint(each.ranks))
            findings = findings + [each.model_copy(update={"dropped": ()}) for each in unsure]
        ratios = rank_ratios(table, self._state.fabric) if any(each.kind == "link" for each in findings) else {}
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
            self._state.fabric.append(entry)

    def _other_hosts_decide(self, late: Finding) -> bool:
        """Says whether this rank has only one mate. On a busy host, it can be late for that one by chance."""
        ranks_of = self._cluster.ranks_of
        return self._state.stage == "host" and len(ranks_of) > 1 and len(ranks_of[late.hosts[0]]) == 2

    def _describe_racks(self, table: LinkTable, complete: bool) -> None:
        if table.records and not any(each.symptom in ("slow", "split") for each in self._state.fabric):
            found = fabric.racks(table.read(), self._state.dropped, complete, self._size_bytes)
            self._state.fabric += [found] if found else []

    def _all_together(self) -> None:
        if not pairings.pairs_all_hosts(self._cluster):
            connect_all_pairs(self._state)
        allreduce_of_all(self._state, self._allreduce.exceeded)

    def diagnosis(self) -> Diagnosis:
        """Returns what is known so far."""
        state, findings = self._state, [*self._state.findings, *self._known]
        records = [record for table in state.tables.values() for record in table.read().working]
        found = (each.sets for each in state.fabric if each.symptom != "rails" and len(each.sets) > 1)
        return Diagnosis(
            findings=findings,
            remarks=state.remarks,
            fabric=state.fabric,
            stages=tuple(self._stages),
            hosts=host_tests(state, findings, self._hosts, list(self._stages), self._finished),
            sets=tuple(fabric.switch_sets(self._cluster)) or next(found, ()),
            links=[measured_link(record, self._size_bytes) for record in records],
            under_load=self._under_load,
            size_bytes=self._size_bytes,
            left_out=sorted(rank for each in findings if each.kind == "stall" for rank in each.ranks),
            delay_subtracted=any(record.delayed for record in records),
            thresholds=self._thresholds,
            unfinished=next((stage for stage in self._stages if stage not in self._finished), ""),
            unmeasured=list(dict.fromkeys(state.unmeasured)),
        )
