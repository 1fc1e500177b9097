"""Finds the grid, chip, memory and prices of the machines on which a step is priced."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.database.coverage import SIMULATED_GRIDS
from hccl_bench.hardware.devices import DEVICES, chip_family
from hccl_bench.hardware.topology import Grid, Topology, format_grid
from hccl_bench.models.prices import PriceList, open_price_list

ASSUMED_DEVICE = DEVICES["ATLAS_800_A3_752T_128G_DIE"]
_MOST_MEMORY = max(device.memory_gib for device in DEVICES.values()) << 30


@dataclass(frozen=True)
class MachineOptions:
    """Holds what the user said about the machines."""

    db: Sequence[Path] = ()
    device_name: str | None = None
    grid: Grid = ()
    device_memory: int | None = None  # in bytes


@dataclass(frozen=True)
class Machines:
    """Holds the facts that follow from the options, and says which of them are only assumed."""

    price_lists: Sequence[PriceList]
    grid: Grid
    grid_device: str  # the device that has this grid, if the user did not type it
    grid_assumed: bool
    family: str
    family_assumed: bool
    memory: int
    memory_assumed: bool

    @property
    def topology(self) -> Topology:
        """Returns the grid, with the names of its tiers where they are known."""
        for known in (each.topology for each in self.price_lists):
            if known and known.grid == self.grid:
                return known
        return DEVICES[self.grid_device].topology if self.grid_device in DEVICES else Topology(self.grid)


def find_machines(options: MachineOptions) -> Machines:
    price_lists = [open_price_list(path) for path in options.db]
    _require_alike(price_lists)
    name = options.device_name or (price_lists[0].device if price_lists else "")
    if options.grid:
        grid, owner = options.grid, ""
    elif options.device_name or not price_lists:
        owner = options.device_name or ASSUMED_DEVICE.name
        grid = SIMULATED_GRIDS[owner]
    elif topology := next(filter(None, (each.topology for each in price_lists)), None):
        grid, owner = topology.grid, name
    else:
        folder = price_lists[0].folder
        raise UserError(f"{folder} does not say its grid, so tiers are unknown; pass --device-name or --grid")
    device = DEVICES.get(name)
    family = device.family if device else chip_family(name.capitalize().replace("910b", "910B"))
    return Machines(
        price_lists=price_lists,
        grid=grid,
        grid_device=owner,
        grid_assumed=not (name or options.grid),
        family=ASSUMED_DEVICE.family if family == "Ascend" else family,
        family_assumed=family == "Ascend",
        memory=options.device_memory or (device.memory_gib << 30 if device else _MOST_MEMORY),
        memory_assumed=not (options.device_memory or device),
    )


def _require_alike(price_lists: Sequence[PriceList]) -> None:
    """Refuses folders of different devices, or whose grids would number their tiers differently."""
    for other in price_lists[1:]:
        first = price_lists[0]
        if other.device != first.device:
            raise UserError(
                f"{first.folder} is of {first.device}, but {other.folder} of {other.device}; give one device"
            )
        if first.topology and other.topology and len(first.topology.grid) != len(other.topology.grid):
            grids = format_grid(first.topology.grid), format_grid(other.topology.grid)
            raise UserError(
                f"{first.folder} has the grid {grids[0]}, but {other.folder} has {grids[1]}; give --db only one of them"
            )
