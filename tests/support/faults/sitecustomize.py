"""Makes a worker misbehave, from outside the product: FAULT=kind:rank:bytes, for calls on that many bytes."""

import os
import signal
import subprocess
import sys
import time
from functools import cache
from pathlib import Path


@cache
def start_stalling():
    """STALL_MS=held,free. The holder is in the worker's process group, and so ends with it."""
    held, free = os.environ.get("STALL_MS", "6,2").split(",")
    return subprocess.Popen([sys.executable, "-I", Path(__file__).with_name("hold.py"), str(os.getpid()), held, free])


def install(kind, victim, nbytes):
    import torch.distributed as dist

    def wrap(real):
        def call(tensor, *arguments, **options):
            size = getattr(tensor, "nbytes", 0)
            hit = victim in ("all", str(dist.get_rank())) and nbytes in (0, size)
            if hit and kind in ("kill", "stop"):
                os.kill(os.getpid(), signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
            if hit and kind in ("stuck", "late"):
                time.sleep(600 if kind == "stuck" else 0.01)
            if hit and kind == "stall":
                start_stalling()
            if hit and kind == "quote":
                Path("quoted").write_text(said := f"{os.environ['A_TOKEN']} {os.environ['A_URL']}")
                raise RuntimeError(f"cannot use {said}")
            if hit and kind == "raise":
                raise RuntimeError("injected")
            result = None if hit and kind == "idle" else real(tensor, *arguments, **options)
            if hit and kind == "corrupt":
                tensor[5] += 1
            if hit and kind == "swap":
                tensor.copy_(tensor.roll(tensor.numel() // 2))
            return result

        return call

    if kind == "teardown":
        dist.destroy_process_group = lambda group=None: os.kill(os.getpid(), signal.SIGSEGV)
    for name in ("all_reduce", "all_gather_single", "all_gather_into_tensor", "batch_isend_irecv"):
        if hasattr(dist, name):
            setattr(dist, name, wrap(getattr(dist, name)))


if "FAULT" in os.environ and "hccl_bench.worker.main" in sys.orig_argv:
    kind, victim, nbytes = os.environ["FAULT"].split(":")
    install(kind, victim, int(nbytes))
