"""Holds what the stages of the search for bad hosts share: the way to measure, and the findings so far."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from hccl_bench.health.search.link_table import LinkTable
from hccl_bench.health.search.probes import Cluster, Group, Measure, Probe, ProbeOutcome, SearchStage
from hccl_bench.health.search.standard import TRIES
from hccl_bench.store.diagnosis_record import Fabric, Finding

# Each waits once for the whole timeout, in which the library can name its error. So does the roll call.
FULL_WAIT_STAGES: tuple[SearchStage, ...] = ("host", "pairs", "together")
_SPOILING = ("device", "rank", "host", "stall", "job")  # kinds of finding whose ranks would spoil any later group

Suspicion = Mapping[str, tuple[bool, float]]  # by host: whether a failure points at it, and how slow its links are


class SearchState:
    def __init__(self, cluster: Cluster, measure: Measure) -> None:
        self.cluster, self._measure = cluster, measure
        self.stage: SearchStage = "roll_call"
        self.tables: dict[SearchStage, LinkTable] = {}
        self.fabric: list[Fabric] = []
        self.remarks: list[Finding] = []
        self.dropped: set[str] = set()  # hosts, apart from those that are left out to clear a link
        self.cut_off: set[str] = set()  # the hosts on the smaller sides of a split
        self.excluded: set[int] = set()  # ranks
        self.unmeasured: list[str] = []
        self.unfinished = ""
        self._findings: list[Finding] = []
        self._suspicions: dict[int, Suspicion] = {}  # by the index of a finding about a link between hosts
        self._waited: set[SearchStage] = set()

    def measure(self, probe: Probe, groups: Sequence[Group], full_wait: bool = False) -> Sequence[ProbeOutcome]:
        if self.unfinished or not groups:
            return [ProbeOutcome(failure="untried")] * len(groups)
        full_wait = full_wait or (self.stage in FULL_WAIT_STAGES and self.stage not in self._waited)
        outcomes = self._measure(probe, groups, full_wait)
        for _ in range(TRIES - 1):
            if busy := [group for group, each in zip(groups, outcomes, strict=True) if each.failure == "busy"]:
                again = dict(zip(busy, self._measure(probe, busy, full_wait), strict=True))
                outcomes = [again.get(group, each) for group, each in zip(groups, outcomes, strict=True)]
        failures = {outcome.failure for outcome in outcomes}
        if "hung" in failures:
            self._waited.add(self.stage)
        if failures & {"untried", "busy"}:  # a device that stays busy shows nothing about its host or its partners
            self.unfinished = self.stage
        return [ProbeOutcome(failure="untried") if each.failure == "busy" else each for each in outcomes]

    def live(self, ranks: Iterable[int]) -> list[int]:
        return [rank for rank in ranks if rank not in self.excluded]

    def finding(
        self, kind: str, ranks: Group, outcome: ProbeOutcome, ratio: float | None = None, **more: object
    ) -> Finding:
        return self.cluster.finding(
            kind, ranks, ratio=ratio, cause=outcome.cause, symptom=outcome.failure or "slow", **more
        )

    def keep(self, finding: Finding, suspicion: Suspicion | None = None) -> None:
        """Keeps a finding. Of a link between hosts, only one end is dropped, and `suspicion` helps to choose it."""
        self._findings.append(finding if finding.stage else finding.model_copy(update={"stage": self.stage}))
        if finding.kind == "link" and len(finding.dropped) == 2:
            self._suspicions[len(self._findings) - 1] = suspicion or dict.fromkeys(finding.hosts, (False, 0))
            return
        self.dropped.update(finding.dropped)
        if (finding.kind in _SPOILING and finding.dropped) or finding.symptom == "blocked":
            self.excluded.update(finding.ranks)

    def remark(self, finding: Finding) -> None:
        """Keeps something that is said, but fails nothing and drops nobody."""
        self.remarks.append(finding.model_copy(update={"stage": self.stage, "dropped": ()}))

    def survivors(self, hosts: Iterable[str]) -> tuple[str, ...]:
        gone = self.dropped | self.cut_off | self._cover()
        return tuple(host for host in hosts if host not in gone)

    @property
    def findings(self) -> list[Finding]:
        findings, cover = list(self._findings), self._cover()
        for index in self._suspicions:
            ends = findings[index].hosts
            dropped = [host for host in ends if host in self.dropped | self.cut_off] or [
                *filter(cover.__contains__, ends)
            ]
            findings[index] = findings[index].model_copy(update={"dropped": tuple(dropped[:1])})
        return findings

    def _cover(self) -> set[str]:
        """Chooses anew each time which hosts to leave out, so a host comes back once its partner is found bad."""
        gone = self.dropped | self.cut_off
        links = [each for each in self._suspicions.values() if gone.isdisjoint(each)]
        return fewest_hosts(links, list(self.cluster.ranks_of)) if links else set()


def fewest_hosts(links: Collection[Suspicion], order: Sequence[str]) -> set[str]:
    """Returns few hosts that include an end of every link. They are the fewest, unless the links form cycles."""
    partners: dict[str, set[str]] = defaultdict(set)
    suspicion: dict[str, tuple[bool, float]] = {}
    for link in links:
        for host, own in link.items():
            partners[host].update(link.keys() - {host})
            suspicion[host] = max(own, suspicion.get(host, own))
    position = {host: index for index, host in enumerate(order)}
    chosen = set()
    while partners:
        # If a host has one bad link, its partner clears at least as much. Of equal ends the later one goes, so that
        # the hostfile keeps its lead.
        candidates = {partner for own in partners.values() if len(own) == 1 for partner in own} or partners.keys()
        chosen.add(host := max(candidates, key=lambda each: (len(partners[each]), suspicion[each], position[each])))
        for partner in partners.pop(host):
            partners[partner].remove(host)
            if not partners[partner]:
                del partners[partner]
    return chosen
