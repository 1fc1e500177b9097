"""The groups that the simulator will ask for on a device, and whether the tables have them at that tier."""

from dataclasses import dataclass
from math import prod

from hccl_bench.base.errors import unknown
from hccl_bench.hardware.devices import DEVICES
from hccl_bench.hardware.topology import Grid, Topology, tier_of
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.store.database.folder import Database

# TEST_DEVICE is what msmodeling simulates when no device is named.
SIMULATED_GRIDS: dict[str, Grid] = {name: device.grid for name, device in DEVICES.items()} | {"TEST_DEVICE": (256, 8)}
_USUAL_GROUP_SIZES = (2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Uncovered:
    num_devices: int
    topology_tier: int
    collectives: list[str]  # those that have no rows there
    other_tiers: list[int]  # at which some of them do have rows for this many devices


def find_simulated(spelling: str) -> str:
    if (name := spelling.strip().upper()) not in SIMULATED_GRIDS:
        raise unknown("msmodeling device", spelling, SIMULATED_GRIDS)
    return name


def simulated_topology(name: str) -> Topology:
    return DEVICES[name].topology if name in DEVICES else Topology(SIMULATED_GRIDS[name])


def asked_tier(grid: Grid, devices: int) -> int:
    """The simulator's tensor and expert groups are consecutive ranks."""
    return tier_of(grid, (0, devices - 1)) or 0


def tiers_with_rows(database: Database, collective: str, devices: int) -> set[int]:
    table = database.tables.get(collective)
    return {point.tier for point in table.points if point.num_devices == devices} if table else set()


def uncovered_groups(database: Database, grid: Grid) -> list[Uncovered]:
    """Over the usual group sizes, and any other that the tables have."""
    mapped = [name for name, collective in COLLECTIVES.items() if collective.simulator_op]
    sizes = {point.num_devices for table in database.tables.values() for point in table.points}
    at_any_tier = {(name, point.num_devices) for name, table in database.tables.items() for point in table.tierless}
    found = []
    for devices in sorted(size for size in sizes.union(_USUAL_GROUP_SIZES) if 1 < size <= prod(grid)):
        tier, tiers = asked_tier(grid, devices), {name: tiers_with_rows(database, name, devices) for name in mapped}
        if lacking := [name for name in mapped if tier not in tiers[name] and (name, devices) not in at_any_tier]:
            found.append(Uncovered(devices, tier, lacking, sorted({at for name in lacking for at in tiers[name]})))
    return found
