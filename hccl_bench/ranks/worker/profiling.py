"""One window of the profiler on a rank: bursts of calls between fences, and then their kernels' durations."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psutil
import torch
import torch.distributed as dist

from hccl_bench.operations.workload import Workload
from hccl_bench.ranks.worker.member import Member
from hccl_bench.ranks.worker.timers import post_all, time_behind_gate
from hccl_bench.vendor_output import kernel_matching

_NO_KERNELS = "the profiler wrote no kernels; check that msprof is on PATH and that PROFILING_MODE is unset"
_LOOK_SECONDS = 0.2
_BUSY_SHARE = 0.02  # of a core; a thread that only polls stays below it


@contextlib.contextmanager
def pulsing_while_busy(pulse: Callable[[], None]) -> Iterator[None]:
    """Counts the CPU time of this thread and of child processes as progress. The runtime's own threads may spin."""
    clock, process, done = time.pthread_getcpuclockid(threading.get_ident()), psutil.Process(), threading.Event()

    def used() -> float:
        seconds = time.clock_gettime(clock)
        for child in process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                times = child.cpu_times()
                seconds += times.user + times.system
        return seconds

    def watch() -> None:
        before = used()
        while not done.wait(_LOOK_SECONDS):
            if (now := used()) - before > _BUSY_SHARE * _LOOK_SECONDS:
                pulse()
            before = now

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


class ProfilerWindow:
    def __init__(self, member: Member, folder: Path, fence: int) -> None:
        self._member, self._folder = member, folder
        self._fence = torch.zeros(fence, dtype=torch.float32, device=member.backend.device)
        self._bursts: list[kernel_matching.Burst] = []
        member.backend.synchronize()
        self._profiler = member.backend.profiler(folder)
        self._profiler.start()

    def record(self, case: int, workload: Workload, count: int, gate_seconds: float) -> bool:
        """Takes one burst, and says whether the host had queued all of it before it began.

        It needs the gate, because a kernel's duration includes its wait for a rank whose host launches later.
        """
        member = self._member
        fence = partial(dist.all_reduce, self._fence, group=member.membership.group)
        issue = partial(post_all, member.backend, member.rotation(workload, count))
        self._bursts.append(kernel_matching.Burst(case, kernel_matching.signature(workload), count))
        return time_behind_gate(member, gate_seconds, fence, issue, max(count, 1)).in_time

    def finish(self) -> list[list[list[float]] | str]:
        """Returns, for each case in turn, its bursts' durations or why they are unknown. The group must exist."""
        from hccl_bench.vendor_output.kernel_files import read_kernels  # only kernel timing needs ijson

        with pulsing_while_busy(self._member.pulse):  # parsing can take minutes, and says nothing meanwhile
            self._profiler.stop()
            recorded = read_kernels(self._folder)
        cases = dict.fromkeys(burst.case for burst in self._bursts)
        if not recorded:  # the profiler logs its errors and carries on
            return [_NO_KERNELS for _ in cases]
        matched = kernel_matching.match(recorded, self._bursts, self._fence.numel())
        return [matched[case] for case in cases]
