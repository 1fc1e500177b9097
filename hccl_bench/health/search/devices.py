"""Runs the stage of the search for bad hosts that tests each device alone, for its speed and for stalls."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from statistics import median, median_high, median_low
from typing import NamedTuple

from hccl_bench.health.search.pairings import machine_turns
from hccl_bench.health.search.probes import Group, Probe, ProbeOutcome
from hccl_bench.health.search.slow_groups import compare_alike
from hccl_bench.health.search.standard import TRIES, healthy_time
from hccl_bench.health.search.state import SearchState

DEVICE_PROBES: tuple[Probe, ...] = ("matmul", "copy")
_OPTIONAL = ("matmul", "host_copy")  # a healthy site may lack the operator, or forbid pinned memory
# Lost lanes halve the speed of a host's link at least. Less may only mean that the memory is on a far NUMA node.
_LOST_LANES = 1.75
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
    return _keep_bad(state, probe, _on_every_device(state, probe), fixed_threshold)


def time_host_links(state: SearchState, fixed_threshold: float | None) -> None:
    """Finds the devices that fail or are slow at a copy from their host.

    The slots of a server may differ by design, so a device is compared only with the same one on other hosts. The
    devices of a host share its memory, so they are timed in turns.
    """
    cluster, threshold = state.cluster, max(fixed_threshold or 0, _LOST_LANES)
    first = _on_every_device(state, "host_copy")
    _keep_bad(state, "host_copy", {group: each for group, each in first.items() if each.failure}, threshold)
    by_device: dict[int | None, list[Group]] = defaultdict(list)
    for rank in state.live(rank for (rank,) in first):
        by_device[cluster.location_of[rank].physical].append((rank,))
    alone: dict[Group, ProbeOutcome] = {}
    for groups in by_device.values():
        results = dict(zip(groups, state.measure("host_copy", groups), strict=True))
        _keep_bad(state, "host_copy", results, threshold)
        alone |= {group: each for group, each in results.items() if not each.failure}
    if alone and len(cluster.ranks_of) == 1:  # a single host has only its other devices to go by
        usual = healthy_time([each.value for each in alone.values()])
        for group, each in alone.items():
            if (ratio := round(each.value / usual, 2)) >= threshold:
                state.remark(state.finding("device", group, each, ratio, probe="host_copy"))


def _on_every_device(state: SearchState, probe: Probe) -> dict[Group, ProbeOutcome]:
    """Runs a probe on all devices at once. Returns nothing if all fail alike, since that blames none of them."""
    groups: list[Group] = [(rank,) for rank in state.live(state.cluster.host_of)]
    outcomes = state.measure(probe, groups)
    # The brief wait may be too short for this kind of device. From then on it grows with what the devices needed.
    if 2 * sum(each.failure == "hung" for each in outcomes) > len(groups):
        outcomes = state.measure(probe, groups, full_wait=True)
    failures = {each.failure for each in outcomes}
    if failures == {"error"} and probe in _OPTIONAL:
        state.unmeasured.append(probe)
    elif failures in ({"hung"}, {"error"}) and len(groups) > 1:
        state.keep(state.finding("job", tuple(rank for (rank,) in groups), outcomes[0], probe=probe))
    else:
        return dict(zip(groups, outcomes, strict=True))
    return {}


def _keep_bad(state: SearchState, probe: Probe, alike: dict[Group, ProbeOutcome], threshold: float | None) -> float:
    comparison = compare_alike(state, probe, alike, threshold)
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
