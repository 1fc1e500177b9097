"""What the planner knows of the machines: the backend, the chip, and where each rank would run."""

from dataclasses import dataclass, field

from hccl_bench.hardware.devices import chip_family
from hccl_bench.hardware.traits import BACKENDS, Traits


@dataclass(frozen=True)
class RankLocation:
    rank: int
    host: str
    machine: str = ""  # hosts that are containers or namespaces share one machine's memory and cores
    device: int | None = None  # as torch numbers it
    physical: int | None = None  # as the host numbers it
    place: int = 0  # in the grid, row-major
    server: str = ""  # where it is known; several hosts that are containers may share one
    pod: str = ""  # its super-pod, where it is known


@dataclass(frozen=True)
class Inventory:
    backend: str
    chip: str
    memory: int  # free bytes: of the fullest device or, on the CPU, of the fullest machine
    cache_bytes: int
    host: str = "localhost"
    locations: tuple[RankLocation, ...] | None = None  # None: any number of ranks can be started here
    launched: bool = False  # an external launcher fixed the locations
    device_count: int = 0
    total_memory: int = 0
    vendor_calls: frozenset[str] = frozenset()
    versions: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    hccs: bool | None = None  # whether HCCS joins the host's devices, where the chip leaves that open

    @property
    def traits(self) -> Traits:
        return BACKENDS[self.backend]

    @property
    def on_cpu(self) -> bool:
        return self.traits.on_cpu

    @property
    def family(self) -> str:
        """Returns the name of this backend's or chip's row in the support table."""
        return chip_family(self.chip) if self.traits.ascend else self.backend
