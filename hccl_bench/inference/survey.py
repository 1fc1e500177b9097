"""All that is known about a model's steps, under each layout and token count that was asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hccl_bench.hardware.topology import Grid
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
