"""What a dry run assumes of the machines, in place of starting a probe."""

import os
from typing import Any

from hccl_bench.base.units import format_size
from hccl_bench.hardware import host
from hccl_bench.hardware.devices import DEVICES, TYPICAL_CHIPS
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.settings import recorded
from hccl_bench.hardware.survey import cpu_facts, might_work
from hccl_bench.hardware.traits import BACKENDS, CPU_BACKEND
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.plan.options import Options

_DEVICE_GIB = 64


def assumed_inventory(options: Options, ascend_device: str | None, world: int | None = None) -> tuple[Inventory, str]:
    """The inventory, and a sentence that says what was assumed."""
    backend = options.backend
    if backend == "auto":
        usable = (b for b in BACKENDS if not might_work(b) and (not BACKENDS[b].ascend or host.npu_nodes()))
        backend = "hccl" if ascend_device else next(usable, CPU_BACKEND)
    traits = BACKENDS[backend]
    locations = tuple(RankLocation(rank, "localhost") for rank in range(world)) if world else None
    common: dict[str, Any] = {"settings": recorded(os.environ), "locations": locations, "launched": bool(world)}
    ranks = f"{world} ranks in grid order" if world else "as many devices as needed"
    if traits.on_cpu:
        inventory = Inventory(backend, **common, **cpu_facts())
        return inventory, f"assuming gloo on this host, with {format_size(inventory.memory)} of memory free"
    device = DEVICES.get((ascend_device or "").upper())
    chip = "an NVIDIA GPU" if not traits.ascend else TYPICAL_CHIPS[device.family if device else "A3"]
    memory = (device.memory_gib if device else _DEVICE_GIB) << 30
    calls = frozenset(c.vendor_call for c in OPERATIONS.values() if c.vendor_call and traits.ascend)
    inventory = Inventory(backend, chip, memory, traits.cache_bytes, vendor_calls=calls, **common)
    return inventory, f"assuming {backend} on {chip} with {format_size(memory)} free, and {ranks}"
