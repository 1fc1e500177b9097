"""The last stage of the search for bad hosts: all the hosts that are left, in one group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hccl_bench.health.search.narrowing import Hosts, Narrowing, Trouble
from hccl_bench.health.search.pairings import tournament
from hccl_bench.health.search.probes import Group, Probe
from hccl_bench.health.search.slow_groups import Slowness, confirm, never_slow
from hccl_bench.health.search.state import SearchState

MOST_REACHED = 1024  # hosts in one group in which all pairs connect
_MOST_PASSES = 16  # each drops at least one host


def survivors(state: SearchState) -> Hosts:
    return tuple(host for host in state.cluster.ranks_of if host not in state.dropped)


def connect_all_pairs(state: SearchState) -> None:
    """Has the first devices of every two hosts connect. A larger job is cut into blocks, of which every two meet."""
    hosts, reach = survivors(state), Together(state, "reach", never_slow)
    if len(hosts) <= MOST_REACHED:
        reach.clear([hosts])
        return
    blocks = [hosts[start : start + MOST_REACHED // 2] for start in range(0, len(hosts), MOST_REACHED // 2)]
    for pairs in tournament(len(blocks)):
        reach.clear([blocks[min(pair)] + blocks[max(pair)] for pair in pairs])


@dataclass(frozen=True)
class Together:
    state: SearchState
    probe: Probe
    slowness: Slowness

    def clear(self, groups: list[Hosts]) -> None:
        """Runs groups of hosts, and drops hosts from them until they are well."""
        narrowing = Narrowing(self._attempt, self.state.cluster.host_of)
        for passes_left in reversed(range(_MOST_PASSES)):
            groups = [tuple(host for host in hosts if host not in self.state.dropped) for hosts in groups]
            if not (troubles := [each for each in self._attempt([each for each in groups if len(each) > 1]) if each]):
                return
            causes = narrowing.causes(troubles) if passes_left else troubles
            groups = [each.hosts for each in troubles]
            if not self._keep(troubles if self.state.unfinished else causes, groups, last_pass=not passes_left):
                return

    def _keep(self, causes: list[Trouble], whole: list[Hosts], last_pass: bool) -> bool:
        """Returns False if there is no host to drop, so that another pass would show the same."""
        state, links = self.state, {}
        for hosts, outcome, ratio in causes:
            if len(hosts) > 2 and self.probe == "allreduce" and not last_pass:  # the next pass tries the others again
                hosts = tuple(host for host in hosts if outcome.points_at(state.cluster.ranks_of[host])) or hosts
            kind = {1: "host", 2: "link"}.get(len(hosts), "group")
            finding = state.finding(kind, self._ranks(hosts), outcome, ratio)
            if kind == "link":
                links[finding] = outcome
            elif kind == "group" and self.probe == "reach" and not (last_pass or state.unfinished):
                state.unmeasured.append(self.probe)  # its halves work, so the library cannot connect so many pairs
                return False
            elif hosts in whole and (ratio or state.unfinished):
                state.keep(replace(finding, dropped=()))
                return False
            else:
                state.keep(finding)
        state.keep_links(links, lambda link, host: (links[link].points_at(state.cluster.ranks_of[host]), 0))
        return True

    def _ranks(self, hosts: Hosts) -> Group:
        ranks_of, each_host = self.state.cluster.ranks_of, 1 if self.probe == "reach" else None
        return tuple(sorted(rank for host in hosts for rank in ranks_of[host][:each_host]))

    def _attempt(self, groups: Sequence[Hosts]) -> list[Trouble | None]:
        ranks = [self._ranks(hosts) for hosts in groups]
        results = zip(ranks, self.state.measure(self.probe, ranks), strict=True)
        bad = {each.group: each for each in confirm(self.state, self.probe, results, self.slowness)}
        return [
            Trouble(hosts, bad[own].outcome, bad[own].ratio) if own in bad else None
            for hosts, own in zip(groups, ranks, strict=True)
        ]
