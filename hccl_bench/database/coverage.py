"""What a database lacks: groups that the simulator will ask for, and cases that msmodeling recommends."""

from collections import Counter
from dataclasses import dataclass, replace
from math import prod

from hccl_bench.base.errors import unknown
from hccl_bench.cases.result import Result
from hccl_bench.hardware.devices import DEVICES, backend_of, is_ascend_name
from hccl_bench.hardware.topology import Grid, Topology, tier_of
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.scenario import resolve_request
from hccl_bench.plan.scenario_writer import Wanted, scenario_text
from hccl_bench.ranks.rendezvous.assumed import assumed_inventory
from hccl_bench.store.database.folder import Database
from hccl_bench.timing.modes import SELECTABLE

# TEST_DEVICE is what msmodeling simulates when no device is named.
SIMULATED_GRIDS: dict[str, Grid] = {name: device.grid for name, device in DEVICES.items()} | {"TEST_DEVICE": (256, 8)}
MAPPED = [name for name, collective in COLLECTIVES.items() if collective.simulator_op]  # what the simulator reads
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
    """Returns the tier of consecutive ranks, which is where the simulator puts tensor and expert groups."""
    return tier_of(grid, (0, devices - 1)) or 0


def tiers_with_rows(database: Database, collective: str, devices: int) -> set[int]:
    table = database.tables.get(collective)
    return {point.tier for point in table.points if point.num_devices == devices} if table else set()


def uncovered_groups(database: Database, grid: Grid) -> list[Uncovered]:
    """Finds the groups that the tables lack, among the usual sizes and any other that they have."""
    sizes = {point.num_devices for table in database.tables.values() for point in table.points}
    at_any_tier = {(name, point.num_devices) for name, table in database.tables.items() for point in table.tierless}
    found = []
    for devices in sorted(size for size in sizes.union(_USUAL_GROUP_SIZES) if 1 < size <= prod(grid)):
        tier, tiers = asked_tier(grid, devices), {name: tiers_with_rows(database, name, devices) for name in MAPPED}
        if lacking := [name for name in MAPPED if tier not in tiers[name] and (name, devices) not in at_any_tier]:
            found.append(Uncovered(devices, tier, lacking, sorted({at for name in lacking for at in tiers[name]})))
    return found


_MATRIX = "a3-matrix"  # its axes are the collection matrix of every device


@dataclass(frozen=True)
class Gaps:
    database: Database
    matrix: list[Result]  # empty if the database's grid is unknown
    missing: list[Result]

    def scenario(self) -> str:
        wanted = (
            Wanted(row.collective, row.dtype, row.num_devices, row.topology_tier, row.message_bytes)
            for row in self.missing
        )
        return scenario_text(f"What {self.database.folder} lacks", collection_options(self.database), wanted)


def find_gaps(database: Database) -> Gaps:
    matrix = _matrix(database)
    return Gaps(database, matrix, _lacking(database, matrix))


def collection_options(database: Database) -> dict[str, object]:
    """Returns the options under which new rows would be filed in this folder."""
    topology, device = database.topology, database.device
    # Most rows decide, and not the latest run, which may have been a trial in another mode.
    origins = [entry.origin for name in database.tables for entry in database.entries(name) if entry.origin]
    rows = Counter(origin.method() for origin in origins)
    usual = max(origins, key=lambda origin: (rows[origin.method()], origin.started), default=None)
    # Rows of unknown origin are taken for those of msmodeling's own collector: kernel times in the AIV mode.
    timing = usual.timing if usual else "kernel" if is_ascend_name(device) else None
    return {
        "backend": backend_of(device).name,
        "device_name": device,
        "cann_version": database.version,
        "grid": list(topology.grid) if topology and not topology.by_host else None,
        "timing": timing if timing in SELECTABLE and not (usual and usual.lower_bound) else None,
        "prefer_aiv": usual.expansion == "AIV" if usual else is_ascend_name(device),
    }


def _matrix(database: Database) -> list[Result]:
    """Plans the collection matrix for this device, so that the cases that cannot fit are marked as skipped."""
    if not (topology := database.topology):
        return []
    backend = collection_options(database)["backend"]
    request = resolve_request(_MATRIX, {"backend": backend, "timing": "isolated", "dry_run": True})
    inventory, _ = assumed_inventory(request.options, database.device)
    (whole,) = request.options.sweeps
    # The simulator ignores the dtype, and a further one would only disturb its interpolation.
    filed = {point.dtype for table in database.tables.values() for point in table.points}
    dtypes = tuple(name for name in whole.dtype if DTYPES[name].database_name in filed) or ("bf16",)
    collectives = tuple(name for name in whole.collectives if COLLECTIVES[name].simulator_op)
    sweep = whole.model_copy(update={"dtype": dtypes, "collectives": collectives})
    request = replace(request, options=request.options.model_copy(update={"sweeps": (sweep,)}))
    return make_plan(request, inventory, replace(topology, device=None)).rows


def _lacking(database: Database, matrix: list[Result]) -> list[Result]:
    """Lists the matrix's cases that can be measured and are not in the tables."""
    present = {
        (name, p.curve, p.dtype, p.message_bytes) for name, table in database.tables.items() for p in table.points
    }
    return [
        row
        for row in matrix
        if row.status == "planned"
        and (row.collective, (row.num_devices, row.topology_tier), DTYPES[row.dtype].database_name, row.message_bytes)
        not in present
    ]
