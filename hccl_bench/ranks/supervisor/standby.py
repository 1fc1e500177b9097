"""Starts worker processes. They start early, so that they import torch while the lead imports, probes and plans."""

import contextlib
import functools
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
from hccl_bench.base.errors import UserError
from hccl_bench.base.processes import describe_exit
from hccl_bench.hardware import host
from hccl_bench.hardware.survey import Facts, might_work, torch_environment
from hccl_bench.hardware.traits import BACKENDS, runs_on_cpu
from hccl_bench.plan.options import Options
from hccl_bench.ranks.launchers.detection import detect
from hccl_bench.ranks.messages import Probe, WorkerReport, reader
from hccl_bench.ranks.rendezvous.handshake import TOKEN_VARIABLE
from hccl_bench.ranks.signals import holding_signals
from hccl_bench.ranks.supervisor.children import start_child, wait_for
from hccl_bench.ranks.supervisor.worker_output import OutputFile, WarningsOnce
from hccl_bench.ranks.timeouts import TIMEOUTS

_MOST_AHEAD = 16  # more ranks than a host has are a mistake, or make the start too slow for this to matter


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
    output = OutputFile({**os.environ, **environment})  # with the token, which a worker may have from elsewhere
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
        """Has `count` workers stand by, or with 0 one for each device. The count is a guess, and may prove wrong."""
        if backend != self._backend:
            self.dismiss()
        self._backend, on_cpu, present = backend, BACKENDS[backend].on_cpu, len(host.npu_nodes())
        if not on_cpu:
            count = min(count or present or 2, present or os.cpu_count() or 2)
        while len(self._workers) < count:
            with holding_signals():
                self._workers += spawn(backend, count if on_cpu else 1, self.settings)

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

    def take_all(self, backend: str, count: int) -> list[Worker]:
        """Takes the forks of one process, which end together and so must all be used."""
        if backend != self._backend or count != len(self._workers):
            return []
        taken, self._workers = self._workers, []
        return taken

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


@functools.cache
def own_standby(unset: tuple[str, ...], /) -> Standby:
    """Returns this process's standby, in which `start_ahead` may have left workers."""
    return Standby(unset)


def start_ahead(options: Options) -> bool:
    """Starts the workers that a job on this host alone is likely to need. Returns whether this is such a job."""
    with contextlib.suppress(UserError):  # the job reports it
        if options.hostfile or options.per_host or detect():
            return False
        backends = BACKENDS if options.backend == "auto" else [options.backend]
        backend = min((name for name in backends if not might_work(name)), key=runs_on_cpu, default="")
        count = options.ranks_asked_for() or (2 if runs_on_cpu(backend) else 0)
        if backend and count <= _MOST_AHEAD and not any(sweep.env for sweep in options.sweeps):
            own_standby(()).start(backend, count)
        return True
    return False
