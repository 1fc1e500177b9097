"""What a dry run assumes of the machines, in place of starting a probe."""

import os
from typing import Any

from hccl_bench.backends import host
from hccl_bench.backends.choice import ASSUMED_CACHE_BYTES, cpu_facts, might_work
from hccl_bench.base.units import format_size
from hccl_bench.collectives.records import COLLECTIVES
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.plan.devices import DEVICES, TYPICAL_CHIPS
from hccl_bench.plan.options import Options
from hccl_bench.plan.settings import recorded
from hccl_bench.plan.site import Seat, Site

_DEVICE_GIB = 64


def assumed_site(options: Options, ascend_device: str | None, world: int | None = None) -> tuple[Site, str]:
    """The site, and a sentence that says what was assumed."""
    backend = options.backend
    if backend == "auto":
        usable = (b for b in BACKENDS if not might_work(b) and (b != "hccl" or host.npu_nodes()))
        backend = "hccl" if ascend_device else next(usable, "gloo")
    seats = tuple(Seat(rank, "localhost") for rank in range(world)) if world else None
    common: dict[str, Any] = {"settings": recorded(os.environ), "seats": seats, "launched": bool(world)}
    ranks = f"{world} ranks in grid order" if world else "as many devices as needed"
    if backend == "gloo":
        site = Site(backend, **common, **cpu_facts())
        return site, f"assuming gloo on this host, with {format_size(site.memory)} of memory free"
    device = DEVICES.get((ascend_device or "").upper())
    chip = "an NVIDIA GPU" if backend == "nccl" else TYPICAL_CHIPS[device.family if device else "A3"]
    memory = (device.memory_gib if device else _DEVICE_GIB) << 30
    calls = frozenset(c.vendor_call for c in COLLECTIVES.values() if c.vendor_call and backend == "hccl")
    site = Site(backend, chip, memory, ASSUMED_CACHE_BYTES[backend], vendor_calls=calls, **common)
    return site, f"assuming {backend} on {chip} with {format_size(memory)} free, and {ranks}"
