"""What the stages of the search for bad hosts share: the way to measure, and the findings so far."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from hccl_bench.health.diagnosis import Finding, located
from hccl_bench.health.search.probes import Cluster, Group, Measure, Outcome, Probe, Stage

# Each waits once for the whole time-out, in which the library can name its error. The roll call is a fourth.
PATIENT_STAGES: tuple[Stage, ...] = ("host", "pairs", "together")
_SPOILING = ("device", "rank", "host", "stall")  # kinds of finding whose ranks would spoil any later group


class SearchState:
    def __init__(self, cluster: Cluster, measure: Measure) -> None:
        self.cluster, self._measure = cluster, measure
        self.stage: Stage = "roll_call"
        self.findings: list[Finding] = []
        self.dropped: set[str] = set()  # hosts
        self.excluded: set[int] = set()  # ranks
        self.unmeasured: list[str] = []
        self.unfinished = ""
        self._location_of = {at.rank: at for at in cluster.locations}
        self._waited: set[Stage] = set()

    def measure(self, probe: Probe, groups: Sequence[Group]) -> Sequence[Outcome]:
        if self.unfinished or not groups:
            return [Outcome(failure="untried")] * len(groups)
        outcomes = self._measure(probe, groups, self.stage in PATIENT_STAGES and self.stage not in self._waited)
        failures = {outcome.failure for outcome in outcomes}
        if "hung" in failures:
            self._waited.add(self.stage)
        if "untried" in failures:
            self.unfinished = self.stage
        return outcomes

    def live(self, ranks: Iterable[int]) -> list[int]:
        return [rank for rank in ranks if rank not in self.excluded]

    def finding(self, kind: str, ranks: Group, outcome: Outcome, ratio: float | None = None) -> Finding:
        return self.located(Finding(kind, ranks, ratio, cause=outcome.cause, symptom=outcome.failure or "slow"))

    def located(self, finding: Finding) -> Finding:
        return replace(located(finding, [self._location_of[rank] for rank in finding.ranks]), stage=self.stage)

    def keep(self, finding: Finding) -> None:
        self.findings.append(finding)
        self.dropped.update(finding.dropped)
        if finding.kind in _SPOILING or finding.symptom == "blocked":
            self.excluded.update(finding.ranks)

    def keep_links(self, links: Collection[Finding], suspicion: Callable[[Finding, str], tuple[bool, float]]) -> None:
        """Keeps findings about links between hosts, and drops one end of each. This is a greedy vertex cover.

        `suspicion` says whether a failure points at a link's host, and how slow that host's other links are.
        """
        degrees = Counter(host for each in links if self.dropped.isdisjoint(each.hosts) for host in each.hosts)
        for finding in sorted(links, key=lambda each: min(degrees[host] for host in each.hosts)):
            weights = {host: (host in self.dropped, degrees[host], suspicion(finding, host)) for host in finding.hosts}
            # Of equal ends the later one goes, so that the hostfile keeps its lead.
            self.keep(replace(finding, dropped=(max(reversed(finding.hosts), key=weights.__getitem__),)))
