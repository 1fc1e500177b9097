"""Under which device name and version a run's rows are filed, and which topology applies."""

import re

from hccl_bench.base.errors import UserError
from hccl_bench.hardware.devices import CPU_DEVICE, DEVICES, device_for_chip, is_ascend_name, is_cpu_name
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.hardware.topology import Topology, format_grid
from hccl_bench.plan.comm_config import find_topology
from hccl_bench.plan.options import Options
from hccl_bench.plan.scenario import Request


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


def named_ascend_device(options: Options, topology: Topology | None) -> str | None:
    return next(
        (name for name in (options.device_name, topology.device if topology else None) if is_ascend_name(name)), None
    )


def device_name(options: Options, inventory: Inventory, topology: Topology | None) -> str:
    given = options.device_name
    if not inventory.traits.ascend:  # never file another machine's times under an NPU's name
        if given and not is_ascend_name(given):
            return given if not inventory.on_cpu or is_cpu_name(given) else f"CPU_{given}"
        return CPU_DEVICE if inventory.on_cpu else re.sub(r"\W+", "_", inventory.chip).upper()
    detected = device_for_chip(inventory.chip, inventory.total_memory)
    name = given or (detected and detected.name) or (topology and topology.device)
    if not name:
        if options.no_db or options.dry_run:
            return inventory.chip
        fitting = [device.name for device in DEVICES.values() if device.family == inventory.family]
        raise UserError(
            f"the chip {inventory.chip} does not tell which database device this is; pass --device-name"
            f"{' (' + ', '.join(fitting) + ')' if fitting else ''}, or --no-db"
        )
    for named in (name, topology and topology.device):
        if (device := DEVICES.get((named or "").upper())) and device.family != inventory.family:
            raise UserError(
                f"{device.name} is an {device.family} device, but the chip here is {inventory.chip}; name the right one"
            )
    return name.upper() if name.upper() in DEVICES else name


def version(options: Options, inventory: Inventory, topology: Topology | None) -> str:
    if options.cann_version:
        return options.cann_version
    if not inventory.traits.ascend:
        return inventory.versions.get("torch", "unknown").partition("+")[0]
    found = inventory.versions.get("cann") or (topology and topology.cann_version)
    if not found and not (options.no_db or options.dry_run):
        raise UserError("the CANN version could not be detected; pass --cann-version, or --no-db")
    return found or "unknown"
