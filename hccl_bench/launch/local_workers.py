"""The workers that one supervisor starts, watches and kills."""

import contextlib
import ipaddress
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping
from typing import Any

import psutil

from hccl_bench.base.channel import Message
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.launch.standby import Standby, spawn

QUIT_SECONDS = 5.0


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def interface_of(address: str) -> str | None:
    interfaces = psutil.net_if_addrs().items()
    return next(
        (name for name, found in interfaces if any(a.address.partition("%")[0] == address for a in found)), None
    )


def network_settings(backend: str, address: str, given: Mapping[str, str]) -> dict[str, str]:
    """Points the backends at the interface that is known to reach the other ranks, unless the user has."""
    interface = interface_of(address)
    names = ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"] if is_loopback(address) else ["GLOO_SOCKET_IFNAME"]
    settings = {name: interface for name in names if interface and not given.get(name)}
    chosen = given.get("HCCL_IF_IP") or given.get("HCCL_SOCKET_IFNAME")
    if BACKENDS[backend].ascend and not is_loopback(address) and not chosen:
        settings["HCCL_IF_IP"] = address  # or HCCL takes the interface whose name sorts first
    return settings


class LocalWorkers:
    """`spec` is the lead's start message; `address` is this host's, as the other ranks reach it."""

    def __init__(self, spec: dict[str, Any], locations: list[dict[str, Any]], address: str, standby: Standby) -> None:
        self._scratch = spec["scratch"]
        if BACKENDS[spec["backend"]].on_cpu:
            # Forking after the import is safe only where no device runtime has been loaded.
            workers = spawn(spec["backend"], len(locations), spec["env"])
        else:
            ready = [
                None if spec["env"] else standby.take(spec["backend"], location["device"]) for location in locations
            ]
            workers = [worker or spawn(spec["backend"], 1, spec["env"])[0] for worker in ready]
        standby.dismiss()
        self.channels = {location["rank"]: worker.channel for location, worker in zip(locations, workers, strict=True)}
        self._processes = {
            location["rank"]: worker.process for location, worker in zip(locations, workers, strict=True)
        }
        self._outputs = [worker.output for worker in workers if worker.output]
        order = {key: spec[key] for key in ("tune_scheduling", "beat_seconds", "machine_mates")}
        order |= {"do": "attach", "network": network_settings(spec["backend"], address, os.environ | spec["env"])}
        for location in locations:
            self.channels[location["rank"]].send(order | location)

    def startup_beat(self, rank: int) -> Message | None:
        """A worker that is still importing torch cannot speak, but its use of the CPU and disk shows progress."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self._processes[rank].pid)
            return {"is": "beat", "position": [0, 0, sum(process.cpu_times()[:2]) + sum(process.num_ctx_switches())]}
        return None

    def printed(self) -> list[str]:
        """The lines that are new."""
        return [line for output in self._outputs for line in output.new_lines()]

    def exit_message(self, rank: int) -> Message:
        try:
            return {"is": "exit", "code": self._processes[rank].wait(1)}
        except subprocess.TimeoutExpired:
            return {"is": "exit", "code": 1}

    def stop(self, gently: bool) -> list[str]:
        """Returns the last lines that they printed."""
        processes = set(self._processes.values())
        if gently:
            for channel in self.channels.values():
                channel.send({"do": "quit", "with": {}})
            self._wait(processes, QUIT_SECONDS)
        for process in processes:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # the group includes forked ranks and the profiler's helpers
        self._wait(processes, 2)
        for channel in self.channels.values():
            channel.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
        lines = []
        for output in self._outputs:
            with output.file:
                lines += output.new_lines(finished=True)
        return lines

    @staticmethod
    def _wait(processes: set[subprocess.Popen[bytes]], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while any(process.poll() is None for process in processes) and time.monotonic() < deadline:
            time.sleep(0.005)
