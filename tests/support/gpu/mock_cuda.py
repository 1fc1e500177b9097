"""torch.cuda for a worker without a GPU. It tests the product's own nccl branches, and nothing of CUDA or NCCL.

Tensors live on the CPU, and gloo moves them at once. A clock says when the one stream would have finished:
each collective takes LATENCY_SECONDS and its largest tensor's bytes at BYTES_PER_SECOND.
"""

import contextlib
import os
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

LATENCY_SECONDS, BYTES_PER_SECOND = 20e-6, 2.5e8
NCCL_VERSION = (2, 27, 3)
_CALLS = "all_reduce reduce broadcast all_gather_single reduce_scatter_single scatter all_to_all_single"

stream = SimpleNamespace(busy_until=0.0, capturing=None)


def occupy(seconds):
    stream.busy_until = max(stream.busy_until, time.perf_counter()) + seconds


def synchronize():
    time.sleep(max(stream.busy_until - time.perf_counter(), 0))


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self, other_stream=None):
        # As with CUDA_DEVICE_MAX_CONNECTIONS=1, an event on another stream waits for this one too.
        occupy(0)
        self.time = stream.busy_until

    def query(self):
        return time.perf_counter() >= self.time

    def elapsed_time(self, later):
        return (later.time - self.time) * 1e3


class Graph:
    def __init__(self):
        self.calls = []

    def replay(self):
        for call in self.calls:
            call()

    def reset(self):
        self.calls = None


@contextlib.contextmanager
def capturing(graph, pool=None, **options):
    stream.capturing = graph
    yield
    stream.capturing = None


def on_the_stream(real):
    def call(*arguments, async_op=False, **options):
        assert not async_op, "on nccl, async_op adds a second stream and its events to every call"
        if stream.capturing:
            return stream.capturing.calls.append(partial(call, *arguments, **options))
        occupy(LATENCY_SECONDS + max(getattr(each, "nbytes", 0) for each in arguments) / BYTES_PER_SECOND)
        return real(*arguments, **options)

    return call


def install():
    import torch
    import torch.distributed as dist

    from hccl_bench.ranks.worker.backends import accelerator

    uuids = os.environ.get("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-b").split(",")
    functions = {
        "device_count": lambda: len(uuids),
        "set_device": lambda index: None,
        "get_device_name": lambda index: "Mock GPU",
        "get_device_properties": lambda index: SimpleNamespace(L2_cache_size=50 << 20, uuid=uuids[index]),
        "mem_get_info": lambda index: (8 << 30, 8 << 30),
        "empty_cache": lambda: None,
        "synchronize": synchronize,
        "_sleep": lambda cycles: occupy(cycles / 1.5e9),
        "Stream": object,
        "Event": Event,
        "CUDAGraph": Graph,
        "graph": capturing,
    }
    vars(torch.cuda).update(functions)
    torch.cuda.nccl.version, dist.is_nccl_available = lambda: NCCL_VERSION, lambda: True
    accelerator.BACKENDS = {"nccl": replace(accelerator.BACKENDS["nccl"], device_type="cpu")}
    accelerator.host_zeros = lambda size, pinned: torch.zeros(size, dtype=torch.uint8)
    connect = dist.init_process_group
    dist.init_process_group = lambda backend, **options: connect("gloo", **options)
    for name in _CALLS.split():
        setattr(dist, name, on_the_stream(getattr(dist, name)))
