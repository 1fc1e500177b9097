"""Finds the groups that fail, or that are slow each time that they are measured."""

from collections.abc import Callable, Iterable, Sequence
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
