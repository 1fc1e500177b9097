"""Finds the groups that fail, or that are slow each time that they are measured."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import log2
from statistics import median
from typing import NamedTuple

from hccl_bench.health.search.pairings import batches
from hccl_bench.health.search.probes import Group, Probe, ProbeOutcome
from hccl_bench.health.search.standard import (
    TRIES,
    doubtful_from,
    healthy_time,
    threshold_for_noise,
    threshold_for_spread,
)
from hccl_bench.health.search.state import SearchState

_GROUP_RATIO = {False: 2.0, True: 3.0}  # to what the links allow; on accelerators, and on the CPU
_FEW_TIMES = 64  # among so few, luck can set the standard, so all are measured again

Slowness = Callable[[Group, list[float]], float | None]  # gives a ratio if these times of a group are too long


class BadGroup(NamedTuple):
    group: Group
    outcome: ProbeOutcome
    ratio: float | None  # if it worked, but slowly


class Comparison(NamedTuple):
    bad: list[BadGroup]
    threshold: float
    usual_us: float


@dataclass
class AllreduceLimit:
    """Knows how long an allreduce may take, from what the earlier stages measured."""

    state: SearchState
    host_us: float = 0  # of a usual host's own allreduce
    busy_link_us: float = 0  # of a link between hosts, while all of them run

    def exceeded(self, group: Group, times: list[float]) -> float | None:
        """Returns how many times as long an allreduce takes as its links allow, if that is too long."""
        hosts, on_cpu = len(self.state.cluster.hosts_of(group)), self.state.cluster.on_cpu
        readings = [table.read() for stage, table in self.state.tables.items() if hosts > 1 or stage == "host"]
        if not (readings := [each for each in readings if each.standards]):
            return None
        latency_us = max(median(each.table.latencies_us) for each in readings)
        link_us = max(max(each.standards.values()) * each.distant for each in readings)
        if hosts == 1 or on_cpu:  # in a ring, each rank sends the whole buffer twice over the slowest link
            expected = 2 * max(link_us, self.busy_link_us) + 2 * len(group) * latency_us
        else:  # each host reduces first, so a port carries only its share of the buffer
            inside = self.host_us or (link_us if len(group) > hosts else 0)
            between = 2 * (self.busy_link_us or link_us) * hosts / len(group)
            expected = inside + between + 2 * log2(len(group)) * latency_us
        ratio = min(times) / expected
        return ratio if ratio >= _GROUP_RATIO[on_cpu] else None


def never_slow(group: Group, times: list[float]) -> None:
    return None


def compare_alike(
    state: SearchState,
    probe: Probe,
    results: dict[Group, ProbeOutcome],
    fixed_threshold: float | None,
    also: Slowness = never_slow,
) -> Comparison:
    """Compares groups that should be equally fast, and measures the slow ones again."""
    if not (worked := {group: [each] for group, each in results.items() if not each.failure}):
        return Comparison(confirm(state, probe, results.items(), also), 0, 0)
    least = threshold_for_noise((first.noise for (first,) in worked.values()), on_cpu=False)
    times = [first.value for (first,) in worked.values()]
    if len(results) <= _FEW_TIMES and max(times) > doubtful_from(fixed_threshold or least) * healthy_time(times):
        for _ in range(TRIES - 1):
            for tries, outcome in zip(worked.values(), state.measure(probe, list(worked)), strict=True):
                tries += [] if outcome.failure == "untried" else [outcome]
        results = results | {group: _typical(tries) for group, tries in worked.items()}
        times = [each.value for each in results.values() if not each.failure] or times
    threshold = fixed_threshold or max(least, threshold_for_spread([times]))
    standard = healthy_time(times)
    doubtful = doubtful_from(threshold) * standard

    def slowness(group: Group, times: list[float]) -> float | None:
        if min(times) >= doubtful and (len(times) < TRIES or median(times) >= threshold * standard):
            return median(times) / standard
        return also(group, times)

    return Comparison(confirm(state, probe, results.items(), slowness), threshold, standard)


def _typical(tries: Sequence[ProbeOutcome]) -> ProbeOutcome:
    return next((each for each in tries if each.failure), sorted(tries, key=lambda each: each.value)[len(tries) // 2])


def confirm(
    state: SearchState, probe: Probe, results: Iterable[tuple[Group, ProbeOutcome]], slowness: Slowness
) -> list[BadGroup]:
    """Returns the groups that failed, and those that are still slow after more tries. On the CPU they take turns."""
    bad: list[BadGroup] = []
    times: dict[Group, list[float]] = {}
    cluster = state.cluster
    while True:
        earlier, times = times, {}
        for group, outcome in results:
            if outcome.failure:
                bad += [] if outcome.failure == "untried" else [BadGroup(group, outcome, None)]
            elif ratio := slowness(group, own := [*earlier.get(group, ()), outcome.value]):
                if len(own) < TRIES:
                    times[group] = own
                else:
                    bad.append(BadGroup(group, outcome, round(ratio, 2)))
        if not times:
            return bad
        turns = batches(times, lambda group: [cluster.machine_of[rank] for rank in group if cluster.on_cpu])
        results = [each for turn in turns for each in zip(turn, state.measure(probe, turn), strict=True)]
