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
from hccl_bench.plan.options import Options
from hccl_bench.ranks.launchers.detection import MAX_JOB_RANKS

_DEVICE_GIB = 64
_USUAL_DEVICES_PER_HOST = 8


def assumed_inventory(
    options: Options, ascend_device: str | None, locations: Sequence[RankLocation] = (), family: str | None = None
) -> tuple[Inventory, str]:
    """Returns the inventory, and the machine in words.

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
    """Guesses the chip's family. An A2 server shows eight devices, and an A3 sixteen."""
    return "A2" if 0 < len(host.npu_nodes()) <= _USUAL_DEVICES_PER_HOST else "A3"


def devices_per_host(inventory: Inventory, ascend_device: str | None, topology: Topology | None) -> int:
    if inventory.traits.ascend:
        alike = (device for device in DEVICES.values() if device.family == chip_family(inventory.chip))
        return (DEVICES.get((ascend_device or "").upper()) or next(alike)).per_host
    if topology:
        return prod(topology.grid[1:] or topology.grid)
    return 1 if inventory.on_cpu else _USUAL_DEVICES_PER_HOST


def in_super_pods(locations: Sequence[RankLocation], ascend_device: str | None) -> tuple[RankLocation, ...]:
    """Puts these A3 hosts into as few super-pods as can hold them. Only RoCE joins the hosts of a _ROCE device."""
    size = 1 if is_roce_name(ascend_device or "") else SUPER_POD_SERVERS
    pod_of = {name: str(number // size) for number, name in enumerate(dict.fromkeys(each.host for each in locations))}
    return tuple(replace(location, pod=pod_of[location.host]) for location in locations)


def host_locations(options: Options, slots: Sequence[int | None], per_host: int, on_cpu: bool) -> list[RankLocation]:
    """Returns the ranks as a launcher would start them. `slots` has a hostfile's ranks for each host, or None."""
    counts = [own or options.npus or len(options.device_ids) or per_host for own in slots]
    if options.device_ids and (most := max(own or 0 for own in slots)) > len(options.device_ids):
        raise UserError(f"a host of the hostfile has {most} slots, but --device-ids names {len(options.device_ids)}")
    if not on_cpu and (wanted := max(*counts, max(options.device_ids, default=-1) + 1)) > per_host:
        cure = "the hostfile, -p or --device-ids" if any(slots) else "-p or --device-ids"
        raise UserError(f"that needs {wanted} devices on a host, but one has {per_host}; correct {cure}")
    if (ranks := sum(counts)) > MAX_JOB_RANKS:
        raise UserError(f"{len(slots):,} hosts give {ranks:,} ranks, more than the limit of {MAX_JOB_RANKS:,}")
    locations: list[RankLocation] = []
    for number, count in enumerate(counts):
        for device in (options.device_ids or range(count))[:count]:
            name, index = f"host{number}", None if on_cpu else device
            locations.append(RankLocation(len(locations), name, name, index, index))
    return locations
