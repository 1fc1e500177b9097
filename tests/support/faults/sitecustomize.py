"""Makes a worker misbehave, from outside the product: FAULT=kind:rank:bytes, for calls on that many bytes.

FAULT_EVERY=N strikes only every Nth such call, and FAULT_WHEN=NAME=VALUE only workers with that setting.
Several faults are joined by commas. A rank is the job's, whatever group it is in. The kinds `cut` and `refused` are
for the link between two ranks, as in cut:1-3:0. `unplugged` hangs only in groups that span hosts.
"""

import math
import os
import signal
import subprocess
import sys
import time
from functools import cache, partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

from hand_over import hand_over

SLEEPS = {"stuck": 600, "pause": 1, "late": 0.01}
worker = SimpleNamespace(rank=None)


@cache
def start_stalling():
    """STALL_MS=held,free. The holder is in the worker's process group, and so ends with it."""
    held, free = os.environ.get("STALL_MS", "6,2").split(",")
    return subprocess.Popen([sys.executable, "-I", Path(__file__).with_name("hold.py"), str(os.getpid()), held, free])


def before(method, action):
    """Calls `action` with the arguments of one of the worker's commands, before that runs."""
    from hccl_bench.ranks.worker.commands import Commands

    def call(self, *arguments, **options):
        action(*arguments, **options)
        return real(self, *arguments, **options)

    real = getattr(Commands, method)
    setattr(Commands, method, call)


def is_victim(victim):
    return victim in ("all", str(worker.rank))


def install_in_worker(kind, victim, nbytes):
    def attach(*_):
        if is_victim(victim) and kind == "dead":
            raise RuntimeError("injected: the device cannot be opened")
        if is_victim(victim) and kind == "unraised":  # the call fails only after Python has left it
            os.environ.update(CANN_EMU_CALL_ERROR_BYTES=str(nbytes), CANN_EMU_REPORT_US="300000")

    def open_groups(groups, **_):
        ends = [int(rank) for rank in victim.split("-")]
        if worker.rank in ends and any(set(ends) <= set(group["ranks"]) for group in groups):
            if kind == "refused" and worker.rank == ends[0]:
                raise RuntimeError("injected")
            time.sleep(SLEEPS["stuck"])

    def open_across_hosts(groups, **_):
        if is_victim(victim) and any(math.prod(group["levels"][1:]) > 1 for group in groups):
            time.sleep(SLEEPS["stuck"])

    before("__init__", attach)
    if kind == "unplugged":
        before("open", open_across_hosts)
    elif kind in ("cut", "refused"):
        before("open", open_groups)
    elif kind != "dead":
        if kind == "stall":
            before("time_stalls", lambda **_: is_victim(victim) and start_stalling())
        install(kind, victim, nbytes)


def install(kind, victim, nbytes):
    import torch
    import torch.distributed as dist

    calls, every = count(1), int(os.environ.get("FAULT_EVERY", 1))
    last_result = {}

    def as_bytes(tensor):
        return tensor.view(-1).view(torch.uint8)

    def with_error_swallowed(call):
        """torch-npu raises its queue's error only once. An event's destructor that gets it says nothing."""
        event = torch.npu.current_stream().record_event()
        call()
        time.sleep(1)
        del event

    def wrap(real):
        def call(tensor, *arguments, **options):
            size = getattr(tensor, "nbytes", 0)
            hit = is_victim(victim) and nbytes in (0, size) and next(calls) % every == 0
            if hit and kind in ("kill", "stop"):
                os.kill(os.getpid(), signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
            if hit and kind in SLEEPS:
                time.sleep(SLEEPS[kind])
            if hit and kind == "crowded" and size and dist.get_world_size() > 2:
                time.sleep(0.25)
            if hit and kind == "stall":
                start_stalling()
            if hit and kind == "quote":
                Path("quoted").write_text(said := f"{os.environ['A_TOKEN']} {os.environ['A_URL']}")
                raise RuntimeError(f"cannot use {said}")
            if hit and kind == "raise":
                raise RuntimeError("injected")
            if hit and kind == "unraised":
                return with_error_swallowed(partial(real, tensor, *arguments, **options))
            result = None if hit and kind == "idle" else real(tensor, *arguments, **options)
            if hit and kind == "corrupt":
                as_bytes(tensor)[5 * tensor.element_size()] ^= 1
            if hit and kind == "garble" and isinstance(tensor, list):  # what a batch has received
                for work in result:
                    work.wait()
                as_bytes(tensor[0].tensor)[5] ^= 1
                return []
            if hit and kind == "low_half":
                as_bytes(tensor).view(-1, tensor.element_size())[:, : tensor.element_size() // 2] = 0
            if hit and kind == "swap":
                tensor.copy_(tensor.roll(tensor.numel() // 2))
            if kind == "stale" and size == nbytes:
                fresh = tensor.clone()
                if hit:
                    tensor.copy_(last_result[size])
                last_result[size] = fresh
            return result

        return call

    def misplacing(real):
        """Swaps the two halves of what arrives, as if two shards or tokens had changed places."""

        def call(tensor, *arguments, async_op=False, **options):
            work = real(tensor, *arguments, async_op=True, **options)
            work.wait()
            if is_victim(victim):
                tensor.copy_(tensor.roll(tensor.numel() // 2))
            return SimpleNamespace(wait=lambda: None)

        return call

    if kind == "misplace":
        for name in ("all_reduce", "all_gather_single", "reduce_scatter_single", "all_to_all_single"):
            setattr(dist, name, misplacing(getattr(dist, name)))
        return
    if kind == "teardown":
        dist.destroy_process_group = lambda group=None: os.kill(os.getpid(), signal.SIGSEGV)
    for name in ("all_reduce", "all_gather_single", "all_gather_into_tensor", "batch_isend_irecv"):
        if hasattr(dist, name):
            setattr(dist, name, wrap(getattr(dist, name)))


hand_over()
if "FAULT" in os.environ and "hccl_bench.ranks.worker.main" in sys.orig_argv:
    name, _, value = os.environ.get("FAULT_WHEN", "").partition("=")
    for spec in os.environ["FAULT"].split(",") if not name or os.environ.get(name) == value else ():
        kind, victim, nbytes = spec.split(":")
        install_in_worker(kind, victim, int(nbytes))
    before("__init__", lambda backend, rank, *_: setattr(worker, "rank", rank))  # the last to be added runs first
