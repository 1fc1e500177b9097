"""What Ascend links allow, and what others have published. Neither is a pass mark."""

from dataclasses import dataclass
from math import ceil, prod

from hccl_bench.hardware.devices import DEVICES, chip_family
from hccl_bench.hardware.topology import Topology
from hccl_bench.operations.collective import Collective


def family_of(device: str) -> str:
    """From a database device's name, or from a chip's."""
    return DEVICES[device].family if device in DEVICES else chip_family(device)


def nominal_topology(device: str) -> Topology | None:
    """The device's grid and links. For a bare chip, those of its family's usual server."""
    usual = (each for each in DEVICES.values() if each.family == family_of(device))
    found = DEVICES.get(device) or next(usual, None)
    return found.topology if found else None


def usable_gb_s(topology: Topology, tier: int, n: int) -> float | None:
    """One device's nominal bandwidth at this tier. On a mesh, n ranks use only n - 1 of its links."""
    links = topology.tiers.get(tier)
    if not links or not links.bandwidth_gbps:
        return None
    if links.type != "FULL_MESH" or tier != len(topology.grid) - 1 or topology.grid[tier] < 2:
        return links.bandwidth_gbps
    peers = topology.grid[tier] - 1
    return links.bandwidth_gbps * min(n - 1, peers) / peers


def ceiling_gb_s(device: str, tier: int, n: int, collective: Collective) -> float | None:
    """The bus bandwidth that the links allow a group, if it fills as few hosts as it can."""
    topology = nominal_topology(device)
    # How the 950's outer tiers share their links is not known.
    if not topology or (family_of(device) == "950" and tier < len(topology.grid) - 1):
        return None
    if collective.name == "sendrecv":  # every rank has one peer
        n = 2
    link = usable_gb_s(topology, tier, n)
    hosts = max(2, ceil(n / prod(topology.grid[tier + 1 :])))
    per_host = ceil(n / hosts)
    inner = usable_gb_s(topology, tier + 1, per_host)
    if not link or not inner or inner == link or topology.tiers[tier + 1].type == "SIO":
        return link  # the innermost tier, one rank on each host, or an A3's HCCS
    # Each rank has its own port, and only part of the traffic leaves a host.
    if collective.split == "pairs":
        crossing = link * (n - 1) / (n - per_host)
    elif collective.rooted:
        crossing = link * per_host
    else:
        crossing = link * per_host * ((n - 1) / n) / ((hosts - 1) / hosts)
    return min(crossing, link + inner)


@dataclass(frozen=True)
class Published:
    """One party's measurement, on consecutive ranks."""

    family: str
    collective: str
    busbw_gb_s: dict[int, float]  # by the number of devices
    size_bytes: int  # the whole buffer
    dtype: str
    origin: str
    small_us: str = ""  # what small messages took


_A3_ORIGIN = "GitHub, Kingsley-Yoimiya/lab-workspace, hccl_campaign_20260711.md"
_A3_COUNTS = (16, 32, 64, 128)
_A3_FIGURES = {
    "allreduce": (155, 150, 147, 138),
    "allgather": (119, 105, 77, 64),
    "reducescatter": (110, 101, 78, 51),
    "broadcast": (92, 84, 80, 80),
}
PUBLISHED = (
    Published(
        "A2", "allreduce", {2: 18.5, 4: 53, 8: 124}, 1 << 30, "fp16",
        "GitHub, xiaowanCN/aiconfigurator-npu, ascend_910b's nccl_perf.txt", "41-65",
    ),
    Published(
        "A2", "alltoall", {8: 100}, 128 << 20, "", "GitHub, superQCman/CPU_NPU_model, a2a_32kb_aligned.txt", "125",
    ),
    *(
        Published("A3", collective, dict(zip(_A3_COUNTS, figures, strict=True)), 256 << 20, "fp32", _A3_ORIGIN)
        for collective, figures in _A3_FIGURES.items()
    ),
)  # fmt: skip


def published_for(device: str, collective: str, n: int, tier: int) -> Published | None:
    """Only for a group on the same links as the published one."""
    family = family_of(device)
    own, usual = nominal_topology(device), next((each for each in DEVICES.values() if each.family == family), None)
    if (
        not own
        or not usual
        or len(own.grid) != len(usual.grid)
        or own.tiers.get(tier) != usual.topology.tiers.get(tier)
    ):
        return None
    if tier != (0 if n > usual.per_host else 1):
        return None
    return next((p for p in PUBLISHED if (p.family, p.collective) == (family, collective) and n in p.busbw_gb_s), None)
