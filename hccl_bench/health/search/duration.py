"""Says how long the search for bad hosts waits for a group, and how long it takes on a cluster of usual speed."""

from math import ceil, log2

from hccl_bench.health.search import pairings
from hccl_bench.health.search.link_search import SAMPLE_STEPS
from hccl_bench.health.search.probes import Probe
from hccl_bench.health.search.state import FULL_WAIT_STAGES
from hccl_bench.health.search.together import MOST_REACHED
from hccl_bench.measure.duration import ACCELERATOR, CHECK_GB_S, CPU

STALL_PROBE_SECONDS = 0.2  # two periods of a Linux CPU quota
FIRST_STEP_SECONDS = {False: 15.0, True: 2.0}  # allowed for a device's first operator, which loads its kernels
ROUNDS = 5  # of each group
ALLREDUCE_ROUNDS = 16  # enough to see that some are slow
_CALLS_IN_A_ROUND = 3  # with its warm-up
_DEVICE_SECONDS = 0.5
_MESSAGES, _MESSAGE_SECONDS = 14, 1e-4  # that the lead exchanges with each host of a group, and its work for each
_LINK_SECONDS = 0.01  # to connect to one more peer
_LEAST_TIMEOUT = {False: 10.0, True: 5.0}  # seconds, on accelerators and on the CPU
_HEALTHY_STEPS = 4


def brief_timeout(slowest_step: float, hosts: int, on_cpu: bool) -> float:
    """Returns the seconds after which a group counts as hung, once its stage has waited a whole time-out.

    `slowest_step` is the longest that a healthy group has needed for one command.
    """
    return max(_LEAST_TIMEOUT[on_cpu], _HEALTHY_STEPS * slowest_step) * max(log2(hosts), 1)


def longest_wait_seconds(timeout: float) -> float:
    """Returns the sum of the whole time-outs that a broken cluster can cost, with the roll call's."""
    return (1 + len(FULL_WAIT_STAGES)) * timeout


def batch_seconds(probe: Probe, groups: int, ranks: int, hosts: int, size_bytes: int, on_cpu: bool) -> float:
    """Returns the seconds in which healthy groups, each of so many ranks on so many hosts, are measured."""
    speeds, lead = CPU if on_cpu else ACCELERATOR, groups * hosts * _MESSAGE_SECONDS
    if ranks == 1:
        return lead + (STALL_PROBE_SECONDS if probe == "stalls" else _DEVICE_SECONDS)
    connecting = _MESSAGES * lead + speeds.group_seconds * log2(ranks)
    if probe == "reach":
        return connecting + ranks * _LINK_SECONDS
    call = size_bytes / speeds.bus_gb_s / 1e9 * (2 if probe == "allreduce" else 1)
    rounds = ALLREDUCE_ROUNDS if probe == "allreduce" else ROUNDS
    return connecting + size_bytes / CHECK_GB_S / 1e9 + rounds * _CALLS_IN_A_ROUND * call


def screen_seconds(hosts: int, devices_per_host: int, on_cpu: bool, size_bytes: int) -> float:
    """Returns the seconds that the search takes on a healthy and quiet cluster, once its workers have started."""
    ranks = hosts * devices_per_host

    def batch(probe: Probe, groups: int, members: int, spanned: int) -> float:
        return batch_seconds(probe, groups, members, spanned, size_bytes, on_cpu)

    seconds = 2 * batch("matmul", ranks, 1, 1) + devices_per_host * batch("stalls", hosts, 1, 1)
    if not on_cpu:
        seconds += batch("host_copy", ranks, 1, 1) + devices_per_host * batch("host_copy", hosts, 1, 1)
    seconds += len(pairings.pair_rounds(range(devices_per_host))) * batch("exchange", ranks // 2, 2, 1)
    if devices_per_host > 2:
        seconds += batch("allreduce", hosts, devices_per_host, 1)
    if hosts == 1:
        return seconds
    seconds += batch("allreduce", 1, ranks, hosts)
    one_round = batch("exchange", ranks // 2, 2, 2)
    seconds += min(SAMPLE_STEPS, ranks // 2 if ranks > 3 else 0) * batch("exchange", max(hosts // 8, 1), 2, 2)
    if ranks <= pairings.ALL_PAIRS_UP_TO:
        return seconds + devices_per_host * len(pairings.tournament(hosts)) * one_round
    seconds += one_round * (devices_per_host > 1)  # between different rails
    if pairings.every_host_pair(hosts, ranks):
        return seconds + len(pairings.tournament(hosts)) * one_round
    reached = min(hosts, MOST_REACHED)
    turns = 1 if hosts == reached else len(pairings.tournament(ceil(2 * hosts / reached)))
    return seconds + 4 * one_round + turns * batch("reach", hosts // reached, reached, reached)
