"""Tells our own workers from the other processes that npu-smi lists on a device."""

import contextlib
import os
from collections.abc import Collection, Sequence

import psutil

from hccl_bench.hardware.tools.readings import Process

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # Linux gives the first namespace this fixed number
_WORKER_MODULE = "hccl_bench.ranks.worker.main"
_IDLE_WORKER_MB = 1024  # at most, for a worker that has only opened its device


def in_container() -> bool:
    with contextlib.suppress(OSError):
        return os.readlink("/proc/self/ns/pid") != _HOST_PID_NAMESPACE
    return False


def _is_worker(pid: int | None) -> bool:
    with contextlib.suppress(psutil.Error, OverflowError):
        return bool(pid) and _WORKER_MODULE in psutil.Process(pid).cmdline()
    return False


def strangers(listed: Sequence[Process], workers: Collection[int], pids_are_ours: bool) -> list[Process]:
    """Returns the processes on one device that are not this job's. `workers` are the pids that its rank has had.

    Before a rank has started, one worker may hold the device, since it was asked what the device is. Unless
    `pids_are_ours`, npu-smi shows numbers that mean nothing in this container. Then the smallest process is taken for
    our worker if it could be that, so that we never accuse ourselves.
    """
    others = [each for each in listed if each.pid not in workers and each.pid_in_container not in workers]
    if len(others) < len(listed):
        return others
    if pids_are_ours:
        candidates = [] if workers else [each for each in others if _is_worker(each.pid_in_container or each.pid)]
    else:
        candidates = others
    own = min(candidates, key=lambda each: each.memory_mb, default=None)
    return [each for each in others if each is not own or (not workers and each.memory_mb > _IDLE_WORKER_MB)]
