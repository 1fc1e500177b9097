"""The result of a diagnosis, and the rules for ranks that are late or that stall."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median, median_high, median_low

from hccl_bench.cases.result import Result
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.topology import NamedTier
from hccl_bench.health.search.probes import Link
from hccl_bench.store.hardware_record import HealthEvent

_PROBES = 3  # in a row, since a busy host can make a rank seem stalled twice by chance
_LEAST_RUNNING = 0.001  # a share of time; keeps the ratio finite for a rank that never ran
# On an overloaded machine all ranks run little, and their ratios are large by chance.
_CLEAR_SHARE, _CROWDED_RATIO = 0.15, 3.0
_LATE_RATIO = 1.25  # low, since every wait includes the collective's own time, which can exceed the delay


@dataclass(frozen=True)
class Finding:
    kind: str  # roll_call, device, rank, host, link, group, late, stall or hardware
    ranks: tuple[int, ...]
    ratio: float | None  # None unless something is slow, is late or stalls
    links: tuple[Link, ...] = ()
    late_us: float | None = None
    stalled_share: float | None = None
    hosts: tuple[str, ...] = ()
    devices: dict[str, tuple[int, ...]] = field(default_factory=dict, hash=False)  # by host, as the host numbers them
    cause: str = ""  # the first error, or what was seen in its place
    symptom: str = (
        "slow"  # or hung, error, wrong, lost, late, stall, absent, gone, unusable, differs, blocked or degraded
    )
    stage: str = ""  # of the search
    probe: str = ""  # what a device alone was bad at: matmul or copy
    dropped: tuple[str, ...] = ()  # the hosts that it makes bad; of a link between hosts, only one end
    signs: tuple[HealthEvent, ...] = ()  # what npu-smi and hccn_tool show on its devices


@dataclass(frozen=True)
class HostState:
    state: str  # good, bad or untested
    ratio: float | None = None  # the time of its slowest device's links, divided by that of healthy ones


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    ratios: dict[Link, float]
    tiers: dict[Link, NamedTier]
    bandwidths: dict[Link, float]  # GB/s in each direction: the best of the link's measurements
    size_bytes: int  # what each end of a link sent
    wrong: list[Result]  # exchanges that delivered wrong data
    left_out: list[int]  # stalling ranks, whose links were not measured
    delay_subtracted: bool  # a late rank's delay is in the bandwidths, and was taken out of the ratios
    hosts: dict[str, HostState] = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)  # by stage: the ratio from which a time was slow
    unfinished: str = ""  # the stage in which the deadline came
    unmeasured: list[str] = field(default_factory=list)  # probes that no device could run, such as the matmul


def located(finding: Finding, locations: Sequence[RankLocation]) -> Finding:
    """Adds the hosts and devices of the finding's ranks, which are at `locations`. All those hosts are dropped."""
    devices: dict[str, list[int]] = {}
    for at in locations:
        devices.setdefault(at.host, []).extend(() if at.physical is None else [at.physical])
    known = {host: tuple(numbers) for host, numbers in devices.items() if numbers}
    return replace(finding, hosts=tuple(devices), devices=known, dropped=tuple(devices))


def late_ranks(waits_us: Mapping[int, float], least_us: float) -> list[Finding]:
    """Returns the ranks that wait much less inside a collective than the others, and so came last."""
    usual = sorted(waits_us.values())[len(waits_us) // 2]
    return [
        Finding("late", (rank,), round(usual / wait, 2), late_us=round(usual - wait), symptom="late")
        for rank, wait in waits_us.items()
        if usual - wait >= least_us and usual >= _LATE_RATIO * wait
    ]


def stall_ratios(stalled_shares: Mapping[int, float]) -> dict[int, float]:
    """Says how many times as much the usual rank runs as each one. Gaps that most ranks have are nobody's fault."""
    running = {rank: max(1 - share, _LEAST_RUNNING) for rank, share in stalled_shares.items()}
    usual = median_high(running.values())
    return {rank: usual / share for rank, share in running.items()}


def diagnose_stalls(
    hosts: Mapping[int, str], threshold: float, measure: Callable[[], Mapping[int, float]]
) -> list[Finding]:
    """Returns the ranks that stall in every one of several probes. A host whose ranks all stall is one finding."""
    suspects = set(hosts)
    shares, ratios = [], []
    for _ in range(_PROBES):
        shares.append(measure())
        ratios.append(stall_ratios(shares[-1]))
        usual = median_low(shares[-1].values())
        suspects = {
            rank
            for rank in suspects
            if ratios[-1][rank] >= (threshold if shares[-1][rank] - usual >= _CLEAR_SHARE else _CROWDED_RATIO)
        }
        if not suspects:
            return []
    partly_well = {host for rank, host in hosts.items() if rank not in suspects}
    culprits: dict[int | str, list[int]] = {}
    for rank in sorted(suspects):
        culprits.setdefault(rank if hosts[rank] in partly_well else hosts[rank], []).append(rank)
    return [
        Finding(
            "stall",
            tuple(ranks),
            round(median(probe[rank] for probe in ratios for rank in ranks), 2),
            stalled_share=median(probe[rank] for probe in shares for rank in ranks),
            symptom="stall",
        )
        for ranks in culprits.values()
    ]
