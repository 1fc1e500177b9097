"""What a dry run assumes of the machines, in place of starting a probe."""

import os
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.hardware import host
from hccl_bench.hardware.devices import DEVICES, SUPER_POD_SERVERS, TYPICAL_CHIPS, chip_family, is_roce_name
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.settings import recorded
from hccl_bench.hardware.survey import cpu_facts, might_work
from hccl_bench.hardware.topology import Topology
from hccl_bench.hardware.traits import BACKENDS, CPU_BACKEND
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.plan.options import MAX_RANKS, Options

_DEVICE_GIB = 64
_USUAL_DEVICES_PER_HOST = 8


def assumed_inventory(
    options: Options, ascend_device: str | None, locations: Sequence[RankLocation] = (), family: str | None = None
) -> tuple[Inventory, str]:
    """The inventory, and the machine in words.

    With no locations, there are as many devices as the cases need. `family` counts where no device is named.
    """
    backend = options.backend
    if backend == "auto":
        usable = (b for b in BACKENDS if not might_work(b) and (not BACKENDS[b].ascend or host.npu_nodes()))
        backend = "hccl" if ascend_device or family else next(usable, CPU_BACKEND)
    traits = BACKENDS[backend]
    common: dict[str, Any] = {
        "settings": recorded(os.environ),
        "locations": tuple(locations) or None,
        "launched": len({location.host for location in locations}) > 1,
    }
    if traits.on_cpu:
        return Inventory(backend, **common, **cpu_facts()), f"{backend} on this host's CPU"
    device = DEVICES.get((ascend_device or "").upper())
    memory = (device.memory_gib if device else _DEVICE_GIB) << 30
    if not traits.ascend:
        return Inventory(backend, "NVIDIA GPU", memory, traits.cache_bytes, **common), f"{backend} on NVIDIA GPUs"
    family = device.family if device else family or _likely_family()
    calls = frozenset(each.vendor_call for each in OPERATIONS.values() if each.vendor_call)
    common |= {"vendor_calls": calls, "versions": host.ascend_versions()}
    inventory = Inventory(backend, TYPICAL_CHIPS[family], memory, traits.cache_bytes, **common)
    return inventory, f"{backend} on Ascend {family} chips"


def _likely_family() -> str:
    """An A2 server shows eight devices, and an A3 sixteen."""
    return "A2" if 0 < len(host.npu_nodes()) <= _USUAL_DEVICES_PER_HOST else "A3"


def devices_per_host(inventory: Inventory, ascend_device: str | None, topology: Topology | None) -> int:
    if inventory.traits.ascend:
        alike = (device for device in DEVICES.values() if device.family == chip_family(inventory.chip))
        return (DEVICES.get((ascend_device or "").upper()) or next(alike)).per_host
    if topology:
        return prod(topology.grid[1:] or topology.grid)
    return 1 if inventory.on_cpu else _USUAL_DEVICES_PER_HOST


def in_super_pods(locations: Sequence[RankLocation], ascend_device: str | None) -> tuple[RankLocation, ...]:
    """These ranks of A3 hosts, in as few super-pods as can hold them. Only RoCE joins the hosts of a _ROCE device."""
    size = 1 if is_roce_name(ascend_device or "") else SUPER_POD_SERVERS
    pod_of = {name: str(number // size) for number, name in enumerate(dict.fromkeys(each.host for each in locations))}
    return tuple(replace(location, pod=pod_of[location.host]) for location in locations)


def host_locations(options: Options, hosts: int, per_host: int, on_cpu: bool) -> list[RankLocation]:
    """The ranks of this many like hosts, as a launcher would start them."""
    if not on_cpu and (wanted := max(options.npus or 0, max(options.device_ids, default=-1) + 1)) > per_host:
        raise UserError(f"that needs {wanted} devices on a host, but one has {per_host}; correct -p or --device-ids")
    devices = (options.device_ids or range(options.npus or per_host))[: options.npus]
    if hosts * len(devices) > MAX_RANKS:
        raise UserError(f"--hosts {hosts} gives more than the limit of {MAX_RANKS:,} ranks")
    locations: list[RankLocation] = []
    for name in (f"host{number}" for number in range(hosts)):
        for device in devices:
            index = None if on_cpu else device
            locations.append(RankLocation(len(locations), name, name, index, index))
    return locations
