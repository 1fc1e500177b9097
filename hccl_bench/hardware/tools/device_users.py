"""Tells our own workers from the other processes that npu-smi lists on a device."""

import contextlib
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import psutil

from hccl_bench.hardware.tools.readings import Process

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # Linux gives the first namespace this fixed number
_PRIVILEGED = (1 << 38) - 1  # a privileged container has every capability
_WORKER_MODULE = "hccl_bench.ranks.worker.main"
_IDLE_WORKER_MB = 1024  # at most, for a worker that has only opened its device


def in_container() -> bool:
    with contextlib.suppress(OSError):
        return os.readlink("/proc/self/ns/pid") != _HOST_PID_NAMESPACE
    return False


def sees_all_processes() -> bool:
    """Says whether npu-smi lists the whole host's processes. In a container that is not privileged, it does not."""
    if not in_container():
        return True
    found = re.search(r"^CapEff:\s*(\w+)", Path("/proc/self/status").read_text(errors="replace"), re.MULTILINE)
    return bool(found and int(found[1], 16) & _PRIVILEGED == _PRIVILEGED)


def _is_worker(pid: int | None) -> bool:
    with contextlib.suppress(psutil.Error, OverflowError):
        return bool(pid) and _WORKER_MODULE in psutil.Process(pid).cmdline()
    return False


def strangers(listed: Sequence[Process], workers: Collection[int], pids_are_ours: bool) -> list[Process]:
    """Returns the processes on one device that are not this job's. `workers` are the pids that its rank has had.

    Before a rank has started, one worker may hold the device, since it was asked what the device is. Unless
    `pids_are_ours`, npu-smi shows numbers that mean nothing in this container. Then the smallest processes are taken
    for ours, one for each worker that has not ended yet, so that we never accuse ourselves.
    """
    others = [each for each in listed if each.pid not in workers and each.pid_in_container not in workers]
    if len(others) < len(listed) or (pids_are_ours and workers):
        return others
    if workers:
        candidates, count = others, max(sum(map(psutil.pid_exists, workers)), 1)
    else:
        idle = [each for each in others if each.memory_mb <= _IDLE_WORKER_MB]
        candidates = [each for each in idle if not pids_are_ours or _is_worker(each.pid_in_container or each.pid)]
        count = 1
    ours = sorted(candidates, key=lambda each: each.memory_mb)[:count]
    return [each for each in others if each not in ours]
