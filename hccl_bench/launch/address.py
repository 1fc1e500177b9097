"""Where the lead supervisor, rank 0, listens, and how the others learn of it."""

import errno
import os
import re
import socket
import subprocess
import sys
from dataclasses import dataclass

from hccl_bench.base.errors import Fault, UserError
from hccl_bench.base.processes import die_with_parent
from hccl_bench.hardware.survey import torch_environment
from hccl_bench.launch.detection import Launcher
from hccl_bench.launch.mpirun import MPI_LAUNCHERS, exchange

DEFAULT_PORT = 29500
_EXCHANGE_SECONDS = 60  # at least, for importing torch on a busy host


@dataclass(frozen=True)
class Address:
    host: str  # or, with no port, the name of a socket that only this host can reach
    port: int | None = None

    def __str__(self) -> str:
        return "a socket on this host" if self.port is None else f"{self.host}:{self.port}"

    def connect(self) -> socket.socket:
        if self.port is not None:
            return socket.create_connection((self.host, self.port), timeout=3)
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(self.host)
        except OSError:
            connection.close()
            raise
        return connection

    def listen(self) -> socket.socket:
        try:
            if self.port is None:
                return socket.create_server(self.host, family=socket.AF_UNIX, backlog=4096)
            # A host's own name often resolves to a loopback address there, and to the real one elsewhere.
            numeric = ":" in self.host or self.host.replace(".", "").isdigit() or self.host == "localhost"
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            return socket.create_server((self.host if numeric else "", self.port), family=family, backlog=4096)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise UserError(f"port {self.port} is in use on rank 0's host; set MASTER_PORT to a free one") from None
            raise UserError(
                f"rank 0 cannot listen on {self}: {error.strerror}; MASTER_ADDR must be rank 0's host"
            ) from None


def find_lead(launcher: Launcher, timeout: float) -> tuple[Address, socket.socket | None]:
    """The lead's address and, on the lead itself, the socket that listens there."""
    host, leads = os.environ.get("MASTER_ADDR"), launcher.rank == 0
    if launcher.one_host and (not host or launcher.name == "torchrun"):
        address = Address(f"\0hccl-bench-{os.getuid()}-{_job_name(launcher)}")
    elif launcher.name == "torchrun" and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        # torchrun's agent holds MASTER_PORT, so the lead takes any port and posts it in the agent's store.
        listener = Address(str(host), 0).listen() if leads else None
        port = _through_agent_store(listener.getsockname()[1] if listener else 0, timeout)
        return Address(str(host), port), listener
    elif host := host or _first_slurm_host(launcher):
        address = Address(host, _port())
    elif launcher.name in MPI_LAUNCHERS:
        listener = Address("", _given_port() or 0).listen() if leads else None
        return Address(*exchange(launcher, listener.getsockname()[1] if listener else None, timeout)), listener
    elif launcher.name == "environment" and os.environ.get("LOCAL_WORLD_SIZE") in (None, str(launcher.world)):
        address = Address("127.0.0.1", _port())
    else:
        raise UserError(
            "these ranks span hosts but have no address to meet at; set MASTER_ADDR to rank 0's host "
            "(and MASTER_PORT to a free port) on every rank"
        )
    return address, address.listen() if leads else None


def _job_name(launcher: Launcher) -> str:
    if launcher.name == "slurm":
        return f"{os.environ.get('SLURM_JOB_ID')}.{os.environ.get('SLURM_STEP_ID')}"
    parent = launcher.parent()
    return str(parent.pid if parent else 0)


def _given_port() -> int | None:
    given = os.environ.get("MASTER_PORT")
    if given and not (given.isdecimal() and 0 < int(given) < 65536):
        raise UserError(f"MASTER_PORT={given!r} is not a port; use a number from 1 to 65535")
    return int(given) if given else None


def _port() -> int:
    if given := _given_port():
        return given
    job, step = (os.environ.get(name, "") for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    if job.isdecimal():  # so that jobs which share a node do not collide
        return 20000 + (int(job) * 31 + (int(step) if step.isdecimal() else 0)) % 9000
    return DEFAULT_PORT


def _first_slurm_host(launcher: Launcher) -> str | None:
    """'npu[03-06,09],gpu1' gives 'npu03'. mpirun may put rank 0 elsewhere."""
    names = ("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST")
    nodes = next((os.environ[name] for name in names if name in os.environ), None)
    if not nodes or launcher.name in MPI_LAUNCHERS:
        return None
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0]


def _through_agent_store(port: int, timeout: float) -> int:
    seconds = max(timeout, _EXCHANGE_SECONDS) if port else timeout
    command = [sys.executable, "-m", "hccl_bench.launch.agent_store", str(port), str(seconds)]
    done = subprocess.run(
        command, capture_output=True, env=torch_environment(), preexec_fn=die_with_parent, check=False
    )
    if done.returncode:
        raise Fault(f"rank 0 never arrived at torchrun's store in {seconds:g} s; see its output" if not port else
                    "cannot reach torchrun's store; check --master-addr and --master-port")  # fmt: skip
    return int(done.stdout.split()[-1])
