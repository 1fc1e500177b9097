"""The worker processes that one supervisor starts, watches and kills."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Collection, Mapping

import psutil

from hccl_bench.hardware.known_settings import BASE_PORT, HOST_PORTS
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.ranks.launchers.interfaces import is_loopback, own_addresses
from hccl_bench.ranks.messages import Execute
from hccl_bench.ranks.supervisor.children import wait_for
from hccl_bench.ranks.supervisor.standby import Standby, Worker, spawn
from hccl_bench.ranks.timeouts import TIMEOUTS


def network_settings(backend: str, address: str, given: Mapping[str, str]) -> dict[str, str]:
    """Points the backends at the interface that is known to reach the other ranks, unless the user has."""
    interface = own_addresses().get(address)
    names = ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"] if is_loopback(address) else ["GLOO_SOCKET_IFNAME"]
    settings = {name: interface for name in names if interface and not given.get(name)}
    chosen = given.get("HCCL_IF_IP") or given.get("HCCL_SOCKET_IFNAME")
    if BACKENDS[backend].ascend and not is_loopback(address) and not chosen:
        settings["HCCL_IF_IP"] = address  # or HCCL takes the interface whose name sorts first
    return settings | (port_settings(given) if BACKENDS[backend].ascend else {})


class LocalWorkers:
    """The workers by rank. CPU ranks that were started together are forks of one process."""

    def __init__(self, standby: Standby) -> None:
        self.by_rank: dict[int, Worker] = {}
        self.pids: dict[int, int] = {}  # of each rank's latest worker, once it has said so
        self._standby = standby
        self._dying: dict[int, tuple[subprocess.Popen[bytes], float]] = {}  # by rank, with the end of the wait for it

    def start(self, backend: str, env: Mapping[str, str], devices: Mapping[int, int | None]) -> None:
        """Starts a worker for each rank in `devices`, or takes one that stands by."""
        settings = self._standby.settings | dict(env)
        for rank in devices:
            self.pids.pop(rank, None)
        if BACKENDS[backend].on_cpu:
            # Forking after the import is safe only where no device runtime has been loaded.
            forks = [] if env else self._standby.take_all(backend, len(devices))
            self.by_rank.update(zip(devices, forks or spawn(backend, len(devices), settings), strict=True))
        else:
            for rank, device in devices.items():
                ready = None if env else self._standby.take(backend, device)
                self.by_rank[rank] = ready or spawn(backend, 1, settings)[0]

    def device_is_held(self, rank: int) -> bool:
        """Says whether the rank's killed worker has yet to leave the driver. A new one would find the device busy."""
        process, until = self._dying.get(rank, (None, 0))
        if process and process.poll() is None and time.monotonic() < until:
            return True
        self._dying.pop(rank, None)
        return False

    def startup_position(self, rank: int) -> list[float] | None:
        """Returns a worker's use of the CPU and disk, which shows progress while it imports torch and cannot speak."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.by_rank[rank].process.pid)
            return [0, 0, sum(process.cpu_times()[:2]) + sum(process.num_ctx_switches())]
        return None

    def printed(self) -> dict[int, list[str]]:
        """Returns the lines that are new, by rank."""
        return {rank: worker.output.new_lines() for rank, worker in self.by_rank.items()}

    def exit_code(self, rank: int) -> int:
        try:
            return self.by_rank[rank].process.wait(1)
        except subprocess.TimeoutExpired:
            return 1

    def stop(self, ranks: Collection[int], gently: bool) -> dict[int, list[str]]:
        """Returns the last lines that these ranks printed. The caller closes their channels."""
        workers = {rank: self.by_rank.pop(rank) for rank in ranks}
        needed = {worker.process for worker in self.by_rank.values()}
        processes = {worker.process for worker in workers.values()} - needed
        if gently:
            for worker in workers.values():
                worker.channel.send(Execute("quit"))
            wait_for(processes, TIMEOUTS.quit)
        for process in processes:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # the group includes forked ranks and the profiler's helpers
        for rank, worker in workers.items():
            if worker.process in needed and rank in self.pids and not worker.channel.closed:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(self.pids[rank], signal.SIGKILL)
        until = time.monotonic() + TIMEOUTS.leave_device
        wait_for(processes, TIMEOUTS.kill)
        for rank, worker in workers.items():
            if worker.process in processes and worker.process.poll() is None:
                self._dying[rank] = worker.process, until
        lines = {rank: each.output.new_lines(finished=each.process in processes) for rank, each in workers.items()}
        for worker in workers.values():
            if worker.process in processes:
                worker.output.file.close()
        return lines


def port_settings(given: Mapping[str, str]) -> dict[str, str]:
    """Lets the system choose the host's port, unless the user has. Any program may hold HCCL's default ports."""
    return {} if given.get(HOST_PORTS) or given.get(BASE_PORT) else {HOST_PORTS: "auto"}
