"""Starts worker processes. On accelerators they start early, so that they import torch while one of them probes."""

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from hccl_bench.base.channel import CLOSED, POLL_SECONDS, Channel
from hccl_bench.base.processes import describe_exit
from hccl_bench.hardware.survey import Facts, torch_environment
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.ranks.messages import Probe, WorkerReport, reader
from hccl_bench.ranks.rendezvous.handshake import TOKEN_VARIABLE
from hccl_bench.ranks.signals import holding_signals
from hccl_bench.ranks.supervisor.children import start_child, wait_for
from hccl_bench.ranks.supervisor.worker_output import OutputFile, WarningsOnce
from hccl_bench.ranks.timeouts import TIMEOUTS


@dataclass(eq=False)
class Worker:
    process: subprocess.Popen[bytes]
    channel: Channel
    output: OutputFile  # which the forks of one process share
    device: int | None = None  # once it has probed one, it can serve no other


def spawn(backend: str, ranks: int, settings: Mapping[str, str]) -> list[Worker]:
    """Starts one process, which forks if it is to hold several ranks. An empty setting is unset."""
    environment = {n: v for n, v in (torch_environment() | dict(settings)).items() if v or n not in settings}
    # With it, a group first builds the whole job's communicator, for which the other ranks never come.
    environment.pop("RANK_TABLE_FILE", None)
    environment.pop(TOKEN_VARIABLE, None)
    if BACKENDS[backend].on_cpu:
        environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    pairs = [socket.socketpair() for _ in range(ranks)]
    descriptors = [theirs.fileno() for _, theirs in pairs]
    output = OutputFile(environment)
    process = start_child(
        [sys.executable, "-m", "hccl_bench.ranks.worker.main", backend, *map(str, descriptors)],
        env=environment, pass_fds=descriptors,
        stdin=subprocess.DEVNULL, stdout=output.file, stderr=output.file, start_new_session=True,
    )  # fmt: skip
    for _, theirs in pairs:
        theirs.close()
    return [Worker(process, Channel(ours, reader(WorkerReport)), output) for ours, _ in pairs]


class Standby:
    """Workers that have no rank yet. They get none of the variables in `unset`."""

    def __init__(self, unset: Sequence[str] = ()) -> None:
        self.settings = dict.fromkeys(unset, "")
        self._backend = ""
        self._workers: list[Worker] = []

    def start(self, backend: str, count: int) -> None:
        if backend != self._backend:
            self.dismiss()
        self._backend = backend
        while len(self._workers) < count:
            with holding_signals():
                self._workers += spawn(backend, 1, self.settings)

    def probe(
        self, backend: str, device: int, seconds: float = TIMEOUTS.probe, meanwhile: Callable[[], None] = lambda: None
    ) -> Facts:
        """Has a worker probe a device. That can take minutes, so it often calls `meanwhile`, which may raise."""
        self.start(backend, 1)
        worker = self._workers[0]
        facts = self._ask(worker, device, seconds, meanwhile)
        if "problem" in facts:  # otherwise its output is passed on once the worker has a rank
            facts["problem"] = worker.output.without_secrets(facts["problem"])
            WarningsOnce().show(worker.output.new_lines(finished=True))
        return facts

    @staticmethod
    def _ask(worker: Worker, device: int, seconds: float, meanwhile: Callable[[], None]) -> Facts:
        worker.channel.send(Probe(device))
        deadline = time.monotonic() + seconds
        with selectors.PollSelector() as selector:
            selector.register(worker.channel, selectors.EVENT_READ)
            while time.monotonic() < deadline:
                for message in worker.channel.receive() if selector.select(POLL_SECONDS) else ():
                    if message is CLOSED:
                        return {"problem": f"the probe {describe_exit(worker.process.wait())}"}
                    facts: Facts = message.value
                    worker.device = facts.pop("device", None)
                    return facts
                meanwhile()
        return {"problem": f"the device did not answer in {seconds:.0f} s"}

    def take(self, backend: str, device: int | None) -> Worker | None:
        fitting = [worker for worker in self._workers if backend == self._backend and worker.device in (device, None)]
        if not fitting:
            return None
        self._workers.remove(fitting[0])
        return fitting[0]

    @holding_signals()
    def dismiss(self) -> None:
        for worker in self._workers:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(worker.process.pid, signal.SIGKILL)
        wait_for({worker.process for worker in self._workers}, TIMEOUTS.kill)
        for worker in self._workers:
            worker.channel.close()
            worker.output.file.close()
        self._workers = []
