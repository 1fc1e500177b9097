"""Runs the stage of the search for bad hosts that tests each device alone, for its speed and for stalls."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from statistics import median, median_high, median_low
from typing import NamedTuple

from hccl_bench.health.search.pairings import machine_turns
from hccl_bench.health.search.probes import Probe
from hccl_bench.health.search.slow_groups import compare_alike
from hccl_bench.health.search.standard import TRIES
from hccl_bench.health.search.state import SearchState

DEVICE_PROBES: tuple[Probe, ...] = ("matmul", "copy")
_STALL_RATIO = {False: 1.25, True: 1.5}  # on accelerators, and on the CPU, whose ranks share cores
_LEAST_RUNNING = 0.001  # a share of time; keeps the ratio finite for a rank that never ran
# On an overloaded machine all ranks run little, and their ratios are large by chance.
_CLEAR_SHARE, _CROWDED_RATIO = 0.15, 3.0


class Stall(NamedTuple):
    ranks: tuple[int, ...]
    ratio: float  # how many times as much the usual rank runs
    share: float  # of the time for which they stand still


def time_devices(state: SearchState, probe: Probe, fixed_threshold: float | None) -> float:
    """Finds the devices that fail or are slow at this probe. Returns the threshold."""
    groups = [(rank,) for rank in state.live(state.cluster.host_of)]
    outcomes = state.measure(probe, groups)
    if {each.failure for each in outcomes} == {"hung"}:  # the brief wait may be too short for this kind of device
        outcomes = state.measure(probe, groups, full_wait=True)
    failures = {each.failure for each in outcomes}
    if failures == {"error"} and probe == "matmul":
        state.unmeasured.append(probe)  # the operator is not installed
        return 0
    if failures in ({"hung"}, {"error"}) and len(groups) > 1:
        state.keep(state.finding("job", tuple(rank for (rank,) in groups), outcomes[0], probe=probe))
        return 0
    comparison = compare_alike(state, probe, dict(zip(groups, outcomes, strict=True)), fixed_threshold)
    for group, outcome, ratio in comparison.bad:
        state.keep(state.finding("device", group, outcome, ratio, probe=probe))
    return comparison.threshold


def look_for_stalls(state: SearchState) -> None:
    cluster = state.cluster

    def stalled_shares(ranks: Collection[int]) -> dict[int, float]:
        shares = dict.fromkeys(ranks, 0.0)
        for turn in machine_turns({rank: cluster.machine_of[rank] for rank in state.live(ranks)}):
            for rank, outcome in zip(turn, state.measure("stalls", [(rank,) for rank in turn]), strict=True):
                shares[rank] = outcome.value
                if outcome.failure and outcome.failure != "untried":
                    state.keep(state.finding("device", (rank,), outcome))
        return shares

    if hosts := {rank: cluster.host_of[rank] for rank in state.live(cluster.host_of)}:
        for ranks, ratio, share in find_stalls(hosts, _STALL_RATIO[cluster.on_cpu], lambda: stalled_shares(hosts)):
            state.keep(cluster.finding("stall", ranks, symptom="stall", ratio=ratio, stalled_share=share))


def find_stalls(hosts: Mapping[int, str], threshold: float, measure: Callable[[], Mapping[int, float]]) -> list[Stall]:
    """Returns the ranks that stall in every one of several probes. A host whose ranks all stall is one entry."""
    suspects = set(hosts)
    shares, ratios = [], []
    for _ in range(TRIES):
        shares.append(measure())
        ratios.append(_stall_ratios(shares[-1]))
        usual = median_low(shares[-1].values())
        suspects = {
            rank
            for rank in suspects
            if ratios[-1][rank] >= (threshold if shares[-1][rank] - usual >= _CLEAR_SHARE else _CROWDED_RATIO)
        }
        if not suspects:
            return []
    partly_well = {host for rank, host in hosts.items() if rank not in suspects}
    stalling: dict[int | str, list[int]] = defaultdict(list)
    for rank in sorted(suspects):
        stalling[rank if hosts[rank] in partly_well else hosts[rank]].append(rank)
    return [
        Stall(
            tuple(ranks),
            round(median(probe[rank] for probe in ratios for rank in ranks), 2),
            median(probe[rank] for probe in shares for rank in ranks),
        )
        for ranks in stalling.values()
    ]


def _stall_ratios(stalled_shares: Mapping[int, float]) -> dict[int, float]:
    """Says how many times as much the usual rank runs as each one. Gaps that most ranks have are nobody's fault."""
    running = {rank: max(1 - share, _LEAST_RUNNING) for rank, share in stalled_shares.items()}
    usual = median_high(running.values())
    return {rank: usual / share for rank, share in running.items()}
