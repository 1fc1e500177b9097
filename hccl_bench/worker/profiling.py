"""One window of the profiler on a rank: bursts of calls between fences, and then their kernels' durations."""

from pathlib import Path

import torch
import torch.distributed as dist

from hccl_bench.importers import kernel_matching
from hccl_bench.importers.kernel_files import read_kernels
from hccl_bench.operations.workload import Workload
from hccl_bench.worker.member import Member
from hccl_bench.worker.timers import post_all

_NO_KERNELS = "the profiler wrote no kernels; check that msprof is on PATH and that PROFILING_MODE is unset"


class ProfilerWindow:
    def __init__(self, member: Member, folder: Path, fence: int) -> None:
        self._member, self._folder = member, folder
        self._fence = torch.zeros(fence, dtype=torch.float32, device=member.backend.device)
        self._bursts: list[kernel_matching.Burst] = []
        member.backend.synchronize()
        self._profiler = member.backend.profiler(folder)
        self._profiler.start()

    def record(self, case: int, workload: Workload, bursts: list[int], gate_seconds: float) -> None:
        member = self._member
        for count in bursts:
            calls = member.rotation(workload, count)
            member.phase += 1
            if gate_seconds:  # a kernel's duration includes its wait for a rank whose host launches later
                member.gate.close(gate_seconds)
            dist.all_reduce(self._fence, group=member.membership.group)
            post_all(calls)
            member.backend.synchronize()
            self._bursts.append(kernel_matching.Burst(case, kernel_matching.signature(workload), count))

    def finish(self) -> list[list[list[float]] | str]:
        """For each case in turn, its bursts' durations or why they are unknown. The group must still exist."""
        self._profiler.stop()
        cases = dict.fromkeys(burst.case for burst in self._bursts)
        recorded = read_kernels(self._folder)
        if not recorded:  # the profiler logs its errors and carries on
            return [_NO_KERNELS for _ in cases]
        matched = kernel_matching.match(recorded, self._bursts, self._fence.numel())
        return [matched[case] for case in cases]
