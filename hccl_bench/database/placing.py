"""Gives rows a device and a tier of its grid after they were measured, so that the database can take them."""

from collections.abc import Sequence
from dataclasses import replace

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import OVER_ROCE
from hccl_bench.cases.result import Result
from hccl_bench.hardware.devices import CPU_DEVICE, DEVICES, is_ascend_name, is_cpu_name, is_roce_name
from hccl_bench.hardware.servers import by_server
from hccl_bench.hardware.topology import format_grid, tier_capacity, tier_of
from hccl_bench.hardware.traits import runs_on_cpu
from hccl_bench.plan.device_naming import requested_topology, require_fit
from hccl_bench.plan.options import Options
from hccl_bench.plan.placement import host_topology
from hccl_bench.plan.plan import Plan, with_tier_names
from hccl_bench.plan.scenario import Request
from hccl_bench.store.run_folder import Dataset


def imported_plan(rows: Sequence[Result], options: Options, tier: int | None) -> tuple[Plan, list[Result]]:
    """Returns a plan and the placed rows. The rows arrive with tiers of the grid [hosts, ranks per host], or none."""
    topology = requested_topology(Request(options))
    device = options.device_name or (topology and topology.device) or ""
    if device.upper() in DEVICES:
        device = device.upper()
        topology = topology or DEVICES[device].topology
    if is_ascend_name(device) and any(row.backend == "nccl" for row in rows):
        raise UserError(f"nccl-tests does not measure the Ascend device {device}; name the GPU instead")
    if on_cpu := [row for row in rows if runs_on_cpu(row.backend)]:
        if len(on_cpu) < len(rows):
            raise UserError("some of these runs are of the CPU and some are not; import them apart")
        if device and not is_cpu_name(device):
            raise UserError(f"the log is of a run on the CPU, so it cannot be filed under {device}")
        device = device or CPU_DEVICE
    notes, placed = [], []
    for row in rows:
        spans = row.topology_tier
        if row.num_devices == 1:
            spans = None
        elif tier is not None:
            spans = tier
        elif topology and spans != 0:
            spans = tier_of(topology.grid, (0, row.num_devices - 1)) or 0
            notes = ["tiers are those of consecutive ranks in the grid; if the ranks sat elsewhere, pass --tier"]
        grid = topology.grid if topology else (1, row.num_devices)
        if spans and (spans >= len(grid) or row.num_devices > tier_capacity(grid, spans)):
            where = topology.tier_title(spans) if topology else f"tier {spans}"
            raise UserError(
                f"{row.num_devices} devices do not fit {where} of the grid {format_grid(grid)}; correct --tier"
            )
        placed.append(replace(row, device=device, topology_tier=spans, tier_name=""))
    within = max((row.num_devices for row in placed if row.topology_tier), default=1)
    hosts = max((-(-row.num_devices // within) for row in placed if row.topology_tier == 0), default=1)
    topology = topology or host_topology(hosts, within)
    version = options.cann_version or topology.cann_version or ""
    backend = rows[0].backend if rows else ""
    return Plan(options, backend, "", device, version, topology, notes=notes), with_tier_names(placed, topology)


def renamed_plan(run: Dataset, plan: Plan, name: str) -> tuple[Plan, list[Result]]:
    """Assigns a run that knew only its chip to the named device, and gives its rows that device's tiers."""
    memory = run.record.devices.memory_bytes
    require_fit(name, plan.device, memory)
    if is_roce_name(name) and any(row.topology_tier == 0 and row.tier_name != OVER_ROCE for row in run.rows):
        raise UserError(f"{name} has RoCE between its servers, but {run.path} is not known to; name another device")
    topology, places = plan.topology, {location.rank: location.place for location in plan.locations}
    if device := DEVICES.get(name.upper()):
        name, topology, servers = device.name, device.topology, by_server(plan.locations)
        if (len(servers) > 1 and len(device.grid) == 1) or any(
            (each.physical or 0) >= device.per_host for each in plan.locations
        ):
            raise UserError(f"the ranks of {run.path} do not fit the grid of {name}; name another device")
        places = {each.rank: n * device.per_host + (each.physical or 0) for n, on in enumerate(servers) for each in on}

    def moved(row: Result) -> Result:
        tier = tier_of(topology.grid, [places[rank] for rank in row.ranks]) if row.time_us else row.topology_tier
        outside = row.tier_name == OVER_ROCE and not is_roce_name(name)
        return replace(
            row, device=name, topology_tier=tier, tier_name=OVER_ROCE if outside else topology.tier_name(tier)
        )

    return replace(plan, device=name, topology=topology), list(map(moved, run.rows))
