"""Planning a sweep without starting a rank."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.database.filing import exclusion
from hccl_bench.hardware.devices import DEVICES
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.survey import might_work
from hccl_bench.hardware.topology import Topology
from hccl_bench.measure.duration import DurationModel
from hccl_bench.plan.device_naming import named_ascend_device, requested_topology
from hccl_bench.plan.options import ranks_wanted
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.rank_table import read_rank_table
from hccl_bench.plan.scenario import Request
from hccl_bench.ranks.launchers.detection import Launcher, detect
from hccl_bench.ranks.launchers.hostfile import read_hostfile
from hccl_bench.ranks.rendezvous.assumed import assumed_inventory, devices_per_host, host_locations, in_super_pods
from hccl_bench.store.database.folder import folder_for
from hccl_bench.sweep.dry_run_page import Booking


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    inventory: Inventory
    machine: str  # what was assumed, in words
    hosts: int
    ranks_per_host: int
    ranks: int

    def booking(self) -> Booking:
        plan = self.plan
        here = self.hosts == 1 and not might_work(plan.backend)
        return Booking(
            machine=self.machine,
            hosts=self.hosts,
            ranks_per_host=self.ranks_per_host,
            ranks=self.ranks,
            super_pods=len({each.pod for each in self.inventory.locations or ()}) if plan.family == "A3" else 1,
            free_bytes=self.inventory.memory,
            seconds=DurationModel(plan, os.cpu_count() if here else None).seconds(),
            database=self._database(),
            database_rows=sum(not exclusion(row) for row in plan.rows),
        )

    def _database(self) -> Path | None:
        """Returns the database folder. The parts that only the real machine can tell are in capitals."""
        plan, options = self.plan, self.plan.options
        if options.no_db or not options.check:
            return None
        named = plan.device != self.inventory.chip and (options.device_name or plan.topology.device)
        known = self.inventory.on_cpu or named
        version = "VERSION" if plan.version == "unknown" else plan.version
        return folder_for(Path(options.db), plan.device if known else "DEVICE", version)


def dry_run(request: Request, slots: Sequence[int | None] = ()) -> DryRun | None:
    """Plans the request on assumed machines. Under a launcher, ranks other than 0 get None.

    A caller that plans more than once passes the `hostfile_slots`, since a hostfile can be read only once.
    """
    if (launcher := detect(per_host=request.options.per_host)) and launcher.rank:
        return None
    slots = slots or hostfile_slots(request)
    request = _with_known_hosts(request, launcher, slots)
    options, topology = request.options, requested_topology(request)
    device = named_ascend_device(options, topology) or request.scenario_device
    topology = _with_device(topology, device)
    inventory, machine = assumed_inventory(options, device)
    per_host = devices_per_host(inventory, device, topology)
    if options.rank_table:
        if options.hosts:
            raise UserError("--hosts and --rank-table both give the hosts; give one")
        table = read_rank_table(request.locate("rank_table", options.rank_table))
        inventory, machine = assumed_inventory(options, device, family=table.family)
        if not inventory.on_cpu:  # CPU ranks rehearse the table on this host
            inventory, machine = assumed_inventory(options, device, table.locations, table.family)
        plan = make_plan(request, inventory, topology)
        on_each = Counter("" if inventory.on_cpu else location.host for location in table.locations)
        return DryRun(plan, inventory, machine, len(on_each), max(on_each.values()), len(table.locations))
    if hosts := options.hosts or (0 if launcher else _hosts_unasked(request, inventory, topology, per_host)):
        locations = host_locations(options, slots or [None] * hosts, per_host, inventory.on_cpu)
        if inventory.family == "A3":
            locations = list(in_super_pods(locations, device))
        if hosts > 1 or any(slots) or not inventory.on_cpu:  # one host starts as many CPU ranks as the cases need
            inventory, machine = assumed_inventory(options, device, locations)
            inventory = replace(inventory, device_count=0 if inventory.on_cpu else per_host)
    elif launcher:
        locations = [RankLocation(rank, "localhost") for rank in range(launcher.world)]
        inventory = replace(inventory, locations=tuple(locations), launched=True)
    plan = make_plan(request, inventory, topology)
    hosts, ranks_per_host = _layout(plan, inventory, per_host)
    ranks = len(inventory.locations or ()) if hosts > 1 and slots else hosts * ranks_per_host
    return DryRun(plan, inventory, machine, hosts, ranks_per_host, ranks)


def hostfile_slots(request: Request) -> tuple[int | None, ...]:
    """Reads the request's hostfile, if it has one, and returns the ranks that each line gives its host."""
    options = request.options
    if options.hostfile and options.hosts:
        raise UserError("--hosts and --hostfile both give the hosts; give one")
    lines = read_hostfile(request.locate("hostfile", options.hostfile)) if options.hostfile else ()
    return tuple(line.slots for line in lines)


def _with_known_hosts(request: Request, launcher: Launcher | None, slots: Sequence[int | None]) -> Request:
    """Gives the request the hosts of its hostfile, or of a launcher that counts hosts."""
    options = request.options
    if slots:
        hosts, npus = len(slots), options.npus
    elif launcher and launcher.per_host:
        hosts, npus = options.hosts or launcher.world, options.npus or launcher.devices
    else:
        return request
    update = {"hosts": None if options.rank_table else hosts, "npus": npus, "hostfile": None}
    return replace(request, options=options.model_copy(update=update))


def _with_device(topology: Topology | None, device: str | None) -> Topology | None:
    """A bare grid keeps the device's name and, if it has the device's shape, its tiers."""
    known = DEVICES.get((device or "").upper())
    if topology is None or topology.device or not known:
        return topology
    tiers = known.topology.tiers if known.grid[1:] == topology.grid[1:] else {}
    return replace(topology, device=known.name, tiers=tiers)


def _hosts_unasked(request: Request, inventory: Inventory, topology: Topology | None, per_host: int) -> int:
    """Counts the hosts that the largest group needs, or 0 where the planner finds that by itself on a grid."""
    options = request.options
    largest = ranks_wanted(options.sweeps)
    on_grid = topology and largest and (largest <= prod(topology.grid) or "devices" not in request.flagged)
    # All groups of a model's step are those of its job, however large the grid is.
    one_job = any(sweep.calls_per_step and "all" in sweep.values("groups") for sweep in options.sweeps)
    if inventory.on_cpu or (on_grid and not (one_job or options.npus or options.device_ids)):
        return 0
    crosses_hosts = any(sweep.tiers == "all" or 0 in list(sweep.tiers) for sweep in options.sweeps if sweep.devices)
    return max(ceil(largest / (options.npus or len(options.device_ids) or per_host)), 2 if crosses_hosts else 1)


def _layout(plan: Plan, inventory: Inventory, per_host: int) -> tuple[int, int]:
    """Returns the hosts, and the ranks to start on each."""
    hosts = Counter(location.host for location in inventory.locations or ())
    if len(hosts) > 1:
        return len(hosts), max(hosts.values())
    ranks = max((location.rank + 1 for location in plan.locations), default=1)
    return (1, ranks) if inventory.on_cpu or ranks <= per_host else (ceil(ranks / per_host), per_host)
