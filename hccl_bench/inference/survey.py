"""All that is known about a model's steps, under each layout and token count that was asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hccl_bench.hardware.devices import DEVICES
from hccl_bench.hardware.topology import Grid, Topology
from hccl_bench.inference.cost import Cost
from hccl_bench.inference.layout import Layout
from hccl_bench.inference.traffic import Traffic
from hccl_bench.store.database.folder import Database


@dataclass(frozen=True)
class Survey:
    name: str
    costs: Sequence[Cost]
    traffics: Sequence[Traffic]  # none for a trace
    refused: Mapping[Layout, str]  # with the reason
    database: Database | None
    grid: Grid
    grid_device: str  # the device that has this grid, if the user did not type it
    grid_assumed: bool

    @property
    def topology(self) -> Topology:
        """For the names of the tiers."""
        if self.database and self.database.topology and self.database.topology.grid == self.grid:
            return self.database.topology
        return DEVICES[self.grid_device].topology if self.grid_device in DEVICES else Topology(self.grid)
