"""What a rank does for each command of the lead. Each public method of `Commands` is one command."""

import gc
from dataclasses import asdict
from pathlib import Path
from time import perf_counter
from typing import Any

from hccl_bench.operations.workload import Workload
from hccl_bench.ranks.worker.backends.base import Backend
from hccl_bench.ranks.worker.buffers import Membership
from hccl_bench.ranks.worker.lone_probes import device_seconds, stalled_share
from hccl_bench.ranks.worker.member import Member
from hccl_bench.ranks.worker.profiling import ProfilerWindow
from hccl_bench.ranks.worker.soak import SoakRound
from hccl_bench.ranks.worker.timers import TIMERS, RoundOrder, Timer


class Commands:
    def __init__(self, backend: Backend, rank: int, machine_mates: list[int]) -> None:
        self.member = Member(backend)
        self._backend, self._rank, self._machine_mates = backend, rank, machine_mates
        self._prepared: dict[int, Timer] = {}

    def execute(self, name: str, arguments: dict[str, Any]) -> Any:
        self.member.phase = 1
        gc.disable()  # a collection must not land in a timed region
        try:
            answer = getattr(self, name)(**arguments)
            self._backend.check_task_queue()
            return answer
        finally:
            gc.enable()

    def listen(self, address: str) -> int:
        return self._backend.listen(address)

    def connect(self, address: str, port: int, world: list[int]) -> str:
        self._index = {rank: index for index, rank in enumerate(world)}  # a run may start only some ranks
        self._backend.connect(address, port, self._index[self._rank], len(world))
        return self._backend.scheduling()

    def open(
        self, groups: list[dict[str, Any]], private: bool = False, accelerator: str = "default", graphs: bool = False
    ) -> dict[str, Any] | None:
        """Opens the groups. A member answers with what its own group cost."""
        self._backend.expect_graphs(graphs)
        active = {rank for group in groups for rank in group["ranks"]}
        if self._rank in active:
            mates = [rank for rank in self._machine_mates if rank in active]
            self._backend.take_cores(mates.index(self._rank), len(mates))
        membership, creating = None, 0.0
        for group in groups:
            members = [self._index[rank] for rank in group["ranks"]]
            started = perf_counter()
            handle = self._backend.open_group(sorted(members), accelerator)
            seconds = perf_counter() - started
            second = self._backend.open_group(sorted(members), accelerator) if private else None
            self.member.pulse()
            if self._rank in group["ranks"]:
                creating = seconds
                membership = Membership(
                    handle, sorted(members), members, tuple(group["levels"]), self._index[self._rank], second
                )
        indices = sorted(self._index[rank] for rank in active)
        everyone = self._backend.open_barrier_group(indices) if len(groups) > 1 else None
        return self.member.join(membership, everyone, creating)._asdict() if membership else None

    def close(self) -> None:
        for case in list(self._prepared):
            self.release(case)  # NCCL hangs if a graph outlives its group
        self.member.leave()

    def disconnect(self) -> None:
        """Leaves the world. The rank can then connect to another."""
        self.close()
        self._backend.disconnect()

    def quit(self) -> None:
        self.disconnect()

    def build_gate(self) -> None:
        self.member.gate.close(0)

    def prepare(
        self, case: int, workload: dict[str, Any], timer: str, check: bool, keep_graphs: bool = False
    ) -> str | None:
        """Prepares a case. With `check`, it returns where this rank's result is wrong, if it is."""
        self.member.keeps_graphs = keep_graphs
        self._prepared[case] = TIMERS[timer](self.member, Workload.from_data(workload))
        return self._prepared[case].check() if check else None

    def time(self, case: int, **order: Any) -> dict[str, Any]:
        asked = RoundOrder(**order)
        report = self._prepared[case].take(asked)
        if not asked.gate_seconds:
            self.member.meet(asked.alone)  # or this rank's reply would disturb those still timing
        return asdict(report)

    def numa_node(self, case: int) -> int:
        """Returns the NUMA node of the host's buffer that the case uses."""
        workload = self._prepared[case].workload
        return self._backend.host_block(workload.case.size_bytes, workload.case.host_memory == "pinned").numa_node

    def release(self, case: int) -> None:
        self._prepared.pop(case).release()

    def soak(self, workload: dict[str, Any], checks: int, first_variant: int, gate_seconds: float) -> dict[str, Any]:
        return vars(SoakRound(self.member, Workload.from_data(workload)).soak(checks, first_variant, gate_seconds))

    def time_stalls(self, seconds: float) -> float:
        return stalled_share(seconds)

    def time_device(self, work: str, copy_bytes: int, rounds: int, gated: bool) -> list[float]:
        return device_seconds(self.member, work, copy_bytes, rounds, gated)

    def start_profile(self, folder: str, fence: int) -> None:
        self._window = ProfilerWindow(self.member, Path(folder, f"rank{self._rank}"), fence)

    def profile(self, case: int, calls: int, gate_seconds: float) -> bool:
        return self._window.record(case, self._prepared[case].workload, calls, gate_seconds)

    def stop_profile(self) -> list[list[list[float]] | str]:
        return self._window.finish()
