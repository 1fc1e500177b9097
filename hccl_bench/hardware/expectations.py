"""What Ascend links allow, and what others have published. Neither is a pass mark."""

from dataclasses import dataclass, replace
from math import ceil, prod
from typing import Literal

from hccl_bench.cases.case import OVER_ROCE, Case
from hccl_bench.cases.result import Measurement
from hccl_bench.hardware.devices import A3_ROCE_TIER, DEVICES, SHARED_IN_UNKNOWN_WAYS, chip_family
from hccl_bench.hardware.topology import Topology
from hccl_bench.hardware.traits import runs_on_cpu
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.transfer import sender_count


def family_of(device: str) -> str:
    """Returns the family of chips for the name of a database device or of a chip."""
    return DEVICES[device].family if device in DEVICES else chip_family(device)


def nominal_topology(device: str) -> Topology | None:
    """Returns the device's grid and links. A bare chip gets those of its family's usual server."""
    usual = (each for each in DEVICES.values() if each.family == family_of(device))
    found = DEVICES.get(device) or next(usual, None)
    return found.topology if found else None


def links_of(case: Case, topology: Topology) -> Topology:
    """Returns the links that a case uses. A group that leaves the grid's super-pod has RoCE at tier 0."""
    return replace(topology, tiers={**topology.tiers, 0: A3_ROCE_TIER}) if case.tier_name == OVER_ROCE else topology


def usable_gb_s(topology: Topology, tier: int, n: int) -> float | None:
    """Returns one device's nominal bandwidth at this tier. On a mesh, n ranks use only n - 1 of its links."""
    links = topology.tiers.get(tier)
    if not links or not links.bandwidth_gbps:
        return None
    if links.type != "FULL_MESH" or tier != len(topology.grid) - 1 or topology.grid[tier] < 2:
        return links.bandwidth_gbps
    peers = topology.grid[tier] - 1
    return links.bandwidth_gbps * min(n - 1, peers) / peers


def has_usual_tiers(device: str, own: Topology | None) -> bool:
    """Says whether a run's own grid numbers its tiers as the device's usual server does."""
    if (usual := nominal_topology(device)) is None:
        return False
    if own is None:
        return True
    return len(own.grid) == len(usual.grid) if own.by_host else own.grid[1:] == usual.grid[1:]


def _rated_topology(case: Case, own: Topology | None) -> Topology | None:
    """Returns the given topology if it has link speeds, and otherwise the device's."""
    if runs_on_cpu(case.backend):  # a grid is only rehearsed there, so its figures describe other hardware
        return None
    if own and any(tier.bandwidth_gbps for tier in own.tiers.values()):
        return own
    return nominal_topology(case.device) if has_usual_tiers(case.device, own) else None


def _has_both_dies(case: Case, links: Topology) -> bool:
    """Says whether a group on A3s has both dies of its modules. A group whose ranks are not known is taken to."""
    innermost = links.tiers.get(len(links.grid) - 1)
    modules = {rank // 2 for rank in case.ranks}
    return bool(innermost and innermost.type == "SIO") and 2 * len(modules) <= case.num_devices


def ceiling_gb_s(case: Case, topology: Topology | None = None) -> float | None:
    """Returns the bus bandwidth that the links allow a case's group, if it fills as few hosts as it can.

    `topology` is the run's own, or one with the same grid whose figures shall count. None means that it is not known.
    """
    rated, tier, n = _rated_topology(case, topology), case.topology_tier, case.num_devices
    if not rated or tier is None or tier >= len(rated.grid) or rated.tiers.get(tier) in SHARED_IN_UNKNOWN_WAYS:
        return None
    links, collective = links_of(case, rated), COLLECTIVES.get(case.collective)
    if case.collective == "transfer" and 2 * sender_count(case) != n:
        return None  # a rank's peers may be on different tiers
    if case.collective in ("sendrecv", "transfer"):  # every rank has one peer
        n = 2
    link = usable_gb_s(links, tier, n)
    hosts = max(2, ceil(n / prod(links.grid[tier + 1 :])))
    per_host = ceil(n / hosts)
    inner = usable_gb_s(links, tier + 1, per_host)
    if link and n > 2 and (inner == link or tier == len(links.grid) - 2) and _has_both_dies(case, links):
        return link * (n - 1) / (n - 2)  # one peer is on the same module, and needs no HCCS
    if not link or not inner or per_host == 1 or inner == link or links.tiers[tier + 1].type == "SIO":
        return link  # the innermost tier, one rank on each host, or an A3's HCCS
    # Each rank has its own port, and only part of the traffic leaves a host.
    if collective and collective.split == "pairs":
        crossing = link * (n - 1) / (n - per_host)
    elif collective and collective.rooted:
        crossing = link * per_host
    else:
        crossing = link * per_host * ((n - 1) / n) / ((hosts - 1) / hosts)
    return min(crossing, link + inner)


def share_of_nominal(row: Measurement, topology: Topology | None) -> float | None:
    """Returns a row's bus bandwidth as a fraction of its ceiling. Every report and verdict uses this one figure."""
    ceiling = ceiling_gb_s(row, topology)
    return row.busbw_gb_s / ceiling if ceiling and row.busbw_gb_s else None


Method = Literal["hccl_test", "events_around_run", "events_around_call", "events_in_turns", "host_clock"]


@dataclass(frozen=True)
class Published:
    """One party's measurement on consecutive ranks, with the same call as ours. torch's list forms add copies."""

    family: str
    collective: str
    busbw_gb_s: dict[int, float]  # by the number of devices
    size_bytes: int  # the whole buffer
    dtype: str
    method: Method
    origin: str
    small_us: str = ""  # what small messages took


_MIB = 1 << 20
_A3_CAMPAIGN = "GitHub, Kingsley-Yoimiya/lab-workspace, hccl_campaign_20260711.md"
_A3_REPORT = "GitHub, Horacehxw/msModeling, comm_alignment_report_20260312.md"
# The collective, the dies, each die's share in MiB, and the bus bandwidth. The report implies an A3 and MiB.
_A3_REPORTED = (
    ("allgather", 8, 3.5, 154), ("allgather", 16, 5, 181), ("allgather", 16, 8.8, 203), ("allgather", 16, 40, 204),
    ("reducescatter", 8, 3.5, 127), ("reducescatter", 16, 8.8, 170), ("reducescatter", 16, 40, 172),
)  # fmt: skip
PUBLISHED = (
    Published(
        "A2", "allreduce", {2: 18.5, 4: 53, 8: 124}, 1024 * _MIB, "fp16", "events_around_run",
        "GitHub, xiaowanCN/aiconfigurator-npu, ascend_910b's nccl_perf.txt", "41-65",
    ),
    Published(
        "A2", "allgather", {2: 19, 4: 48, 8: 130}, 1024 * _MIB, "fp32", "events_around_call",
        "GitHub, gameofdimension/limulidae, README.md",
    ),
    Published(
        "A2", "alltoall", {8: 100}, 128 * _MIB, "", "hccl_test",
        "GitHub, superQCman/CPU_NPU_model, a2a_32kb_aligned.txt", "125",
    ),
    Published("A3", "allreduce", {16: 155, 32: 150, 64: 147, 128: 138}, 256 * _MIB, "fp32", "host_clock", _A3_CAMPAIGN),
    Published("A3", "broadcast", {16: 92, 32: 84, 64: 80, 128: 80}, 256 * _MIB, "fp32", "host_clock", _A3_CAMPAIGN),
    *(
        Published("A3", collective, {dies: figure}, round(dies * share) * _MIB, "", "events_in_turns", _A3_REPORT)
        for collective, dies, share, figure in _A3_REPORTED
    ),
)  # fmt: skip


def size_gap(size_bytes: int, published: Published) -> float:
    """Returns the factor, of 1 or more, by which a size differs from that of a published figure."""
    return max(size_bytes / published.size_bytes, published.size_bytes / max(size_bytes, 1))


def published_for(case: Case) -> Published | None:
    """Returns a published measurement of the same collective on the same links, at the nearest size."""
    family, own, n = family_of(case.device), nominal_topology(case.device), case.num_devices
    usual = next((each for each in DEVICES.values() if each.family == family), None)
    if not own or not usual or len(own.grid) != len(usual.grid):
        return None
    tier = 0 if n > usual.per_host else 1
    if case.topology_tier != tier or links_of(case, own).tiers[tier] != usual.tiers[tier]:
        return None
    alike = (each for each in PUBLISHED if (each.family, each.collective) == (family, case.collective))
    fitting = (each for each in alike if n in each.busbw_gb_s)
    return min(fitting, key=lambda each: size_gap(case.size_bytes, each), default=None)
