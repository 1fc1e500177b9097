"""Finds the groups that fail, or that are slow each time that they are measured."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import NamedTuple

from hccl_bench.health.search.pairings import batches
from hccl_bench.health.search.probes import Group, Outcome, Probe
from hccl_bench.health.search.standard import FEW_TIMES, TRIES, doubtful_from, healthy_time, threshold_for
from hccl_bench.health.search.state import SearchState

Slowness = Callable[[Group, list[float]], float | None]  # gives a ratio if these times of a group are too long


class BadGroup(NamedTuple):
    group: Group
    outcome: Outcome
    ratio: float | None  # if it worked, but slowly


def never_slow(group: Group, times: list[float]) -> None:
    return None


def compare_alike(
    state: SearchState, probe: Probe, groups: list[Group], fixed: float | None, also: Slowness = never_slow
) -> tuple[list[BadGroup], float]:
    """Measures groups that should be equally fast. Returns the bad ones, and the threshold, which may be `fixed`."""
    outcomes = state.measure(probe, groups)
    worked = {group: [each] for group, each in zip(groups, outcomes, strict=True) if not each.failure}
    threshold = fixed or threshold_for((first.noise for (first,) in worked.values()), on_cpu=False)
    times = [first.value for (first,) in worked.values()] or [0]
    if len(groups) <= FEW_TIMES and max(times) > doubtful_from(threshold) * healthy_time(times, threshold):
        for _ in range(TRIES - 1):
            for tries, outcome in zip(worked.values(), state.measure(probe, list(worked)), strict=True):
                tries.append(outcome)
        outcomes = [_typical(worked.get(group, [each])) for group, each in zip(groups, outcomes, strict=True)]
        times = [each.value for each in outcomes if not each.failure] or [0]
    standard = healthy_time(times, threshold)
    doubtful = doubtful_from(threshold) * standard

    def slowness(group: Group, times: list[float]) -> float | None:
        if min(times) >= doubtful and (len(times) < TRIES or median(times) >= threshold * standard):
            return median(times) / standard
        return also(group, times)

    return confirm(state, probe, zip(groups, outcomes, strict=True), slowness), threshold


def _typical(tries: Sequence[Outcome]) -> Outcome:
    return next((each for each in tries if each.failure), sorted(tries, key=lambda each: each.value)[len(tries) // 2])


def confirm(
    state: SearchState, probe: Probe, results: Iterable[tuple[Group, Outcome]], slowness: Slowness
) -> list[BadGroup]:
    """Returns the groups that failed, and those that are still slow after more tries. On the CPU they take turns."""
    bad: list[BadGroup] = []
    times: dict[Group, list[float]] = {}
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
        turns = batches(times, state.cluster.machine_of if state.cluster.on_cpu else None)
        results = [each for turn in turns for each in zip(turn, state.measure(probe, turn), strict=True)]
