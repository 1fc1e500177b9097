"""Under which device name and version a run's rows are filed, and which topology applies."""

import re
from dataclasses import dataclass
from math import prod

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import plural
from hccl_bench.hardware import box16
from hccl_bench.hardware.devices import (
    CPU_DEVICE,
    DEVICES,
    Device,
    chip_family,
    devices_with_chip,
    is_ascend_name,
    is_cpu_name,
    is_roce_name,
)
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.hardware.servers import by_server, crosses_roce, hccs_joins_servers
from hccl_bench.hardware.topology import Tier, Topology, format_grid
from hccl_bench.plan.comm_config import find_topology
from hccl_bench.plan.options import Options
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.scenario import Request, bundled_scenarios


@dataclass(frozen=True)
class Layout:
    topology: Topology
    server_places: int  # how many places of the grid one server covers


def _servers_and_size(inventory: Inventory) -> tuple[int, int]:
    """Returns the number of servers, and how many devices one has. Ranks without a device are not counted."""
    located = [location for location in inventory.locations or () if location.physical is not None]
    highest = max((location.physical or 0 for location in located), default=-1)
    return len(by_server(located)), max(highest + 1, inventory.device_count)


def contradiction(device: Device, inventory: Inventory) -> str:
    """Says why the device's grid cannot describe these hosts, or returns ''."""
    servers, size = _servers_and_size(inventory)
    if size > device.per_host:
        return f"{device.name} has only {device.per_host} devices in a server"
    if servers > 1 and prod(device.grid) == device.per_host:
        return f"{device.name} describes only one server"
    return ""


def own_layout(inventory: Inventory, device: Device | None) -> Layout | None:
    """Returns the grid of hosts that contradict `device`, or whose chip has no device. None means the default."""
    servers, size = _servers_and_size(inventory)
    if inventory.family == box16.FAMILY and inventory.hccs is not False and box16.MODULE < size <= box16.CARDS:
        return Layout(box16.topology(servers), box16.CARDS)
    if device is None or size > device.per_host:
        return None
    tiers = dict(enumerate((Tier("inter_node"), *device.tiers)))
    return Layout(Topology((servers, *device.grid), tiers), device.per_host)


def requested_topology(request: Request) -> Topology | None:
    options = request.options
    if not options.config:
        return Topology(options.grid) if options.grid else None
    topology = find_topology(options.config, request.locate("config", options.config))
    if options.grid and options.grid != topology.grid:
        raise UserError(
            f"--grid {format_grid(options.grid)} is not {options.config}'s {format_grid(topology.grid)}; give one"
        )
    return topology


def gives_way(request: Request, inventory: Inventory) -> bool:
    """Says whether the config is only a bundled scenario's guess, and the machine is known better."""
    if not request.options.config or "config" in request.flagged or not inventory.traits.ascend:
        return False
    examined = inventory.total_memory or devices_with_chip(inventory.chip, 0)
    return bool(examined) and any(path.parent == request.folder for path in bundled_scenarios().values())


def named_ascend_device(options: Options, topology: Topology | None) -> str | None:
    return next(
        (name for name in (options.device_name, topology.device if topology else None) if is_ascend_name(name)), None
    )


def _detected_device(inventory: Inventory) -> Device | None:
    """Returns the device with this chip and wiring, or None if msmodeling has none or it cannot be told."""
    fitting = devices_with_chip(inventory.chip, inventory.total_memory)
    locations, settings = inventory.locations or (), inventory.settings
    roce_only = crosses_roce(locations, settings) and not hccs_joins_servers(locations, settings)
    if roce_only and (over_roce := [device for device in fitting if is_roce_name(device.name)]):
        return over_roce[0]
    return next((device for device in fitting if device.hccs in (None, inventory.hccs)), None)


def require_fit(name: str, chip: str, total_memory: int) -> None:
    """Refuses a name of msmodeling's that belongs to another chip."""
    if not (device := DEVICES.get(name.upper())):
        return
    fitting = [each.name for each in devices_with_chip(chip, total_memory)]
    if device.family != chip_family(chip) or (device.chip and fitting and device.name not in fitting):
        cure = f"name {' or '.join(fitting)}, or leave the name out" if fitting else "leave the name out"
        raise UserError(f"{device.name} is another device: the chip here is {chip}; {cure}")


def device_name(options: Options, inventory: Inventory, topology: Topology | None) -> str:
    given = options.device_name
    if not inventory.traits.ascend:  # never file another machine's times under an NPU's name
        if given and not is_ascend_name(given):
            return given if not inventory.on_cpu or is_cpu_name(given) else f"CPU_{given}"
        return CPU_DEVICE if inventory.on_cpu else re.sub(r"\W+", "_", inventory.chip).upper()
    configured = topology.device if topology else None
    for named in filter(None, (given, configured)):
        require_fit(named, inventory.chip, inventory.total_memory)
    detected = _detected_device(inventory)
    name = given or configured or (detected.name if detected else inventory.chip)
    if is_roce_name(name) and hccs_joins_servers(inventory.locations or (), inventory.settings):
        raise UserError(
            f"{name} has RoCE between its servers, but some of these share a super-pod; "
            "leave the name out, or set HCCL_INTER_HCCS_DISABLE=TRUE"
        )
    return name.upper() if name.upper() in DEVICES else name


@dataclass(frozen=True)
class Machine:
    """What the hosts are taken for."""

    name: str  # under which their rows are filed
    topology: Topology | None  # None: the default grid
    server_places: int | None = None
    warning: str = ""


def identify(options: Options, inventory: Inventory, given: Topology | None) -> Machine:
    """Settles the device and its grid. A built-in device gives way to the chip's name if the hosts contradict it."""
    name = device_name(options, inventory, given)
    device = DEVICES.get(name)
    named = device is not None and named_ascend_device(options, given) is not None
    built_in = given is None or (device is not None and given == device.topology)
    if device and not (named and not built_in) and (reason := contradiction(device, inventory)):
        warning = f"{reason}, so the rows get the chip's own name" if named else ""
        layout = own_layout(inventory, device) if built_in else None
        return _laid_out(inventory.chip, layout, None if built_in else given, warning)
    if given or device:
        return Machine(name, given or DEVICES[name].topology)
    return _laid_out(name, own_layout(inventory, None), None, "")


def _laid_out(name: str, layout: Layout | None, otherwise: Topology | None, warning: str) -> Machine:
    if layout is None:
        return Machine(name, otherwise, warning=warning)
    return Machine(name, layout.topology, layout.server_places, warning)


def conclusion(plan: Plan, inventory: Inventory) -> str:
    """Says what an Ascend machine was taken for, and how to say otherwise."""
    detected = _detected_device(inventory)
    if detected and plan.device == detected.name:
        why = f"which fits the chip {inventory.chip}"
    elif plan.device != inventory.chip:
        why = "as it was named"
    elif detected and (reason := contradiction(detected, inventory)):
        why = f"after the chip, since {reason}"
    elif any(device.hccs is not None for device in devices_with_chip(inventory.chip, inventory.total_memory)):
        why = "after the chip, since 'npu-smi info -t topo' shows no wiring that msmodeling has a profile of"
    else:
        why = "after the chip, of which msmodeling has no profile"
    servers = len(by_server(plan.locations))
    where = plural(servers, "server")
    if servers > 1 and plan.family == "A3" and "" not in (pods := {location.pod for location in plan.locations}):
        where += f" in {plural(len(pods), 'super-pod')}"
    # A built-in device's grid describes the largest cluster of its kind, and not this one.
    usual = plan.device in DEVICES and plan.topology.grid == DEVICES[plan.device].grid
    grid = "" if usual else f" with the grid {format_grid(plan.topology.grid)}"
    flags = "--device-name, --config or --rank-table" if servers > 1 else "--device-name"
    return f"the device is {plan.device}, {why}; {where}{grid}. If that is wrong, use {flags}"


def version(options: Options, inventory: Inventory, topology: Topology | None) -> str:
    if options.cann_version:
        return options.cann_version
    if not inventory.traits.ascend:  # NCCL has a version of its own, and gloo is a part of torch
        return (inventory.versions.get(inventory.backend) or inventory.versions.get("torch", "unknown")).partition("+")[
            0
        ]
    found = inventory.versions.get("cann") or (topology and topology.cann_version)
    if not found and not (options.no_db or options.dry_run):
        raise UserError("the CANN version could not be detected; pass --cann-version, or --no-db")
    return found or "unknown"
