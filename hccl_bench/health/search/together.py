"""Runs the last stage of the search for bad hosts, in which all the hosts that are left form one group."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from hccl_bench.health.search.narrowing import Narrowing, Trouble
from hccl_bench.health.search.pairings import tournament
from hccl_bench.health.search.probes import Group, Probe
from hccl_bench.health.search.slow_groups import Slowness, confirm, never_slow
from hccl_bench.health.search.state import SearchState
from hccl_bench.store.diagnosis_record import Hosts

MOST_REACHED = 1024  # hosts in one group in which all pairs connect
_MOST_PASSES = 16  # each drops at least one host
_ERRATIC_RATIO = {False: 3.0, True: 5.0}  # to a fast call; on accelerators, and on the CPU, whose ranks share cores
_ERRATIC_SHARE = 0.15  # of the calls


def connect_all_pairs(state: SearchState) -> None:
    """Has the first devices of every two hosts connect. A larger job is cut into blocks, of which every two meet."""
    hosts, reach = tuple(state.cluster.ranks_of), Together(state, "reach", never_slow)
    if len(hosts) <= MOST_REACHED:
        reach.clear([hosts])
        return
    blocks = [hosts[start : start + MOST_REACHED // 2] for start in range(0, len(hosts), MOST_REACHED // 2)]
    for pairs in tournament(len(blocks)):
        if "reach" not in state.unmeasured:
            reach.clear([blocks[min(pair)] + blocks[max(pair)] for pair in pairs])


def allreduce_of_all(state: SearchState, slowness: Slowness) -> None:
    """Runs an allreduce of all hosts. The median hides it if only some calls are slow, so that gets a remark."""
    together = Together(state, "allreduce", slowness)
    together.clear([hosts := tuple(state.cluster.ranks_of)])
    ranks = together.ranks(state.survivors(hosts))
    if samples := sorted(together.samples_us.get(ranks, ())):
        fast = samples[len(samples) // 4]
        slow = [sample for sample in samples if sample >= _ERRATIC_RATIO[state.cluster.on_cpu] * fast]
        if len(slow) >= max(_ERRATIC_SHARE * len(samples), 2):
            figures = {"ratio": round(median(slow) / fast, 2), "slow_share": len(slow) / len(samples)}
            state.remark(state.cluster.finding("group", ranks, symptom="erratic", **figures))


@dataclass
class Together:
    state: SearchState
    probe: Probe
    slowness: Slowness
    samples_us: dict[Group, Sequence[float]] = field(default_factory=dict)
    _tried_without_one: bool = False

    def clear(self, groups: list[Hosts]) -> None:
        """Runs groups of hosts, and drops hosts from them until they are well."""
        narrowing = Narrowing(self._attempt, self.state.cluster.host_of)
        well: set[Hosts] = set()
        for passes_left in reversed(range(_MOST_PASSES)):
            left = [hosts for hosts in map(self.state.survivors, groups) if len(hosts) > 1 and hosts not in well]
            if not (troubles := [each for each in self._attempt(left) if each]):
                return
            whole = [each.hosts for each in troubles]
            well.update(hosts for hosts in left if hosts not in whole)
            causes = narrowing.causes(troubles) if passes_left else troubles
            go_on = [self._keep(each, each.hosts in whole) for each in (troubles if self.state.unfinished else causes)]
            if not all(go_on):
                return

    def _keep(self, cause: Trouble, whole: bool) -> bool:
        """Returns False if there is no host to drop, so that another pass would show the same."""
        state, (hosts, outcome, ratio) = self.state, cause
        ranks = self.ranks(hosts)
        suspects = tuple(host for host in hosts if outcome.points_at(state.cluster.ranks_of[host]))
        if len(hosts) == 1:
            state.keep(state.finding("host", ranks, outcome, ratio))
        elif len(hosts) == 2:
            state.keep(state.finding("link", ranks, outcome, ratio), {host: (host in suspects, 0) for host in hosts})
        elif whole and (ratio or state.unfinished):
            state.keep(state.finding("group", ranks, outcome, ratio, dropped=()))
            return False
        elif self.probe == "reach":
            state.unmeasured.append(self.probe)  # its halves work, so the library cannot connect so many pairs
            return False
        elif suspects and not self._tried_without_one:
            self._tried_without_one = True
            state.keep(state.finding("group", ranks, outcome, ratio, dropped=suspects))
        else:
            state.keep(state.finding("job" if whole else "group", ranks, outcome, ratio))
        return True

    def ranks(self, hosts: Hosts) -> Group:
        ranks_of, each_host = self.state.cluster.ranks_of, 1 if self.probe == "reach" else None
        return tuple(sorted(rank for host in hosts for rank in ranks_of[host][:each_host]))

    def _attempt(self, groups: Sequence[Hosts]) -> list[Trouble | None]:
        ranks = [self.ranks(hosts) for hosts in groups]
        results = dict(zip(ranks, self.state.measure(self.probe, ranks), strict=True))
        self.samples_us = {group: outcome.samples_us for group, outcome in results.items()} or self.samples_us
        bad = {each.group: each for each in confirm(self.state, self.probe, results.items(), self.slowness)}
        return [
            Trouble(hosts, bad[own].outcome, bad[own].ratio) if own in bad else None
            for hosts, own in zip(groups, ranks, strict=True)
        ]
