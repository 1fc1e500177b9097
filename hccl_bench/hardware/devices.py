"""msmodeling's Atlas devices, and the chips that are in them."""

import re
from dataclasses import dataclass

from hccl_bench.hardware.topology import Grid, Tier, Topology
from hccl_bench.hardware.traits import BACKENDS, CPU_BACKEND, Traits


@dataclass(frozen=True)
class Device:
    name: str
    family: str  # its row in the support table
    memory_gib: int
    per_host: int
    grid: Grid
    tiers: tuple[Tier, ...]
    # A pattern. msmodeling names no chip, but its compute rates match these chips' cores and clocks.
    # It is '' where the chip is not known. Such a device is never detected, and any chip of its family may be named so.
    chip: str
    hccs: bool | None = None  # whether HCCS joins its cards, where the same chip is sold both ways
    provisional: bool = False  # its figures are older than the first release of msmodeling that has it

    @property
    def topology(self) -> Topology:
        return Topology(self.grid, dict(enumerate(self.tiers)), self.name)


A2_MESH_TIER = Tier("intra_node", 196, 0.5, "FULL_MESH")
_A2 = (128, 8), (Tier("inter_node", 25, 1.5), A2_MESH_TIER)
_A2_PCIE = (8,), (Tier("pcie", 64, 0.2),)
_A3_INNER = Tier("intra_pod", 196, 0.5), Tier("die_level", 224, 0.2, "SIO")
SUPER_POD_SERVERS = 48  # the most that one super-pod of A3s holds
_A3 = (SUPER_POD_SERVERS, 8, 2), (Tier("inter_pod", 196, 5.5), *_A3_INNER)
A3_ROCE_TIER = Tier("inter_pod", 24.5, 5.5)
_A3_ROCE = (2, 8, 2), (A3_ROCE_TIER, *_A3_INNER)
_350 = (2, 2, 4), (Tier("inter_cpu", 24, 4.5), Tier("pcie_switch", 32, 3), Tier("ub", 159, 1.5, "FULL_MESH"))
# The Atlas 850 and 950 have the figures of msmodeling's source of May 2026. Only the mesh of the RoCE servers has
# that of its design document, which counts all seven links. Release 26.2 may have others.
_UB_SERVER, _UB_BETWEEN_SERVERS = Tier("intra_node", 840, 2.3), Tier("inter_node", 448, 4.5)
_850_NETWORKS: dict[str, tuple[int, Grid, tuple[Tier, ...]]] = {
    "": (8, (128, 8), (_UB_BETWEEN_SERVERS, _UB_SERVER)),
    "_ROCE": (8, (8, 8), (Tier("inter_node", 50, 10), Tier("intra_node", 392, 1.5, "FULL_MESH"))),
    "_FM16": (16, (16,), (Tier("intra_node", 840, 1.5, "FULL_MESH"),)),
}
_850_SERVERS = (("850_486T", 112), ("850_486T", 128), ("850E_486T", 96), ("850E_425T", 96))
_950_POD = (16, 8, 8), (Tier("inter_union", 224, 4.5), _UB_BETWEEN_SERVERS, _UB_SERVER)
# It is not known how many devices share one link of these tiers, or how many of its links one group can use.
SHARED_IN_UNKNOWN_WAYS = (*_350[1][:-1], *_950_POD[1])
_B4 = "Ascend910B4(-1)?"

DEVICES = {
    device.name: device
    for device in (
        Device("ATLAS_800_A2_376T_64G", "A2", 64, 8, *_A2, "Ascend910B2C?"),
        Device("ATLAS_800_A2_313T_64G", "A2", 64, 8, *_A2, "Ascend910B3"),
        Device("ATLAS_800_A2_280T_64G", "A2", 64, 8, *_A2, _B4, hccs=True),
        Device("ATLAS_800_A2_280T_64G_PCIE", "A2", 64, 8, *_A2_PCIE, _B4, hccs=False),
        Device("ATLAS_800_A2_280T_32G_PCIE", "A2", 32, 8, *_A2_PCIE, _B4, hccs=False),
        Device("ATLAS_800_A3_752T_128G_DIE", "A3", 64, 16, *_A3, "Ascend910_938[12]"),
        Device("ATLAS_800_A3_560T_128G_DIE", "A3", 64, 16, *_A3, "Ascend910_9362"),
        Device("ATLAS_800_A3_560T_128G_DIE_ROCE", "A3", 64, 16, *_A3_ROCE, "Ascend910_9362"),
        Device("ATLAS_350_425T_112G", "950", 112, 16, *_350, "Ascend950PR.*"),
        Device("ATLAS_350_425T_84G", "950", 84, 16, *_350, "Ascend950PR.*"),
        *(
            Device(f"ATLAS_{server}_{gib}G{suffix}", "950", gib, *network, chip="", provisional=True)
            for suffix, network in _850_NETWORKS.items()
            for server, gib in _850_SERVERS
        ),
        *(
            Device(f"ATLAS_950_486T_{gib}G", "950", gib, 8, *_950_POD, chip="", provisional=True)
            for gib in (96, 128, 144)
        ),
    )
}

# A bare "Ascend910B" is the original 910, not an A2.
_FAMILIES = {"A2": r"Ascend910B\d", "A3": r"Ascend910_93", "950": r"Ascend950"}
ASCEND_FAMILIES = (*_FAMILIES, "Ascend")
SERVER_GRIDS: dict[str, Grid] = {"A3": (8, 2)}  # where the family alone decides it
TYPICAL_CHIPS = {"A2": "Ascend910B1", "A3": "Ascend910_93xx", "950": "Ascend950"}  # for dry runs


def chip_family(chip: str) -> str:
    return next((family for family, pattern in _FAMILIES.items() if re.match(pattern, chip)), "Ascend")


def devices_with_chip(chip: str, total_memory: int) -> list[Device]:
    """Returns the devices that have this chip and this much memory. They differ only in their wiring."""
    fitting = [device for device in DEVICES.values() if device.chip and re.fullmatch(device.chip, chip)]
    if len({device.memory_gib for device in fitting}) == 1:
        return fitting
    return [device for device in fitting if 0.85 < total_memory / (device.memory_gib << 30) <= 1]


def wiring_matters(chip: str) -> bool:
    return any(device.hccs is not None and re.fullmatch(device.chip, chip) for device in DEVICES.values())


def server_topology(family: str, servers: int) -> Topology:
    """Returns the grid and the tiers' names of a family in SERVER_GRIDS, without any one device's figures."""
    tiers = next(device.tiers for device in DEVICES.values() if device.family == family)
    named = {index: Tier(tier.name, type=tier.type) for index, tier in enumerate(tiers)}
    return Topology((servers, *SERVER_GRIDS[family]), named)


CPU_DEVICE = "CPU_GLOO"


def is_ascend_name(name: str | None) -> bool:
    return (name or "").upper().startswith(("ATLAS", "ASCEND"))


def is_roce_name(name: str) -> bool:
    """Says whether this is an A3 whose tier 0 is RoCE, and not HCCS."""
    return name.upper().endswith("_ROCE") and not name.upper().startswith("ATLAS_850")


def is_cpu_name(name: str) -> bool:
    return name.upper().startswith("CPU")


def backend_of(device: str) -> Traits:
    """Returns the backend that measures the database device of this name."""
    return BACKENDS[CPU_BACKEND if is_cpu_name(device) else "hccl" if is_ascend_name(device) else "nccl"]
