"""Where the lead supervisor, rank 0, listens, and how the others learn of it."""

import contextlib
import errno
import os
import re
import shlex
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from hccl_bench.base.errors import Fault, UserError
from hccl_bench.hardware.survey import torch_environment
from hccl_bench.ranks.launchers.detection import Launcher
from hccl_bench.ranks.launchers.hostfile import is_host, same_name
from hccl_bench.ranks.launchers.interfaces import (
    LOOPBACK,
    address_towards,
    as_address,
    is_loopback,
    own_addresses,
    resolve,
)
from hccl_bench.ranks.launchers.mpirun import MPI_LAUNCHERS, exchange
from hccl_bench.ranks.supervisor.children import run_child
from hccl_bench.ranks.timeouts import TIMEOUTS
from hccl_bench.store.run_record import safe_command

DEFAULT_PORT = 29500
_BACKLOG = 4096


@dataclass(frozen=True)
class Address:
    host: str  # or, with no port, the name of a socket that only this host can reach
    port: int | None = None

    def __str__(self) -> str:
        return "a socket on this host" if self.port is None else f"{self.host}:{self.port}"

    def connect(self) -> socket.socket:
        if self.port is not None:
            return socket.create_connection((self.host, self.port), timeout=TIMEOUTS.connect)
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
                return socket.create_server(self.host, family=socket.AF_UNIX, backlog=_BACKLOG)
            if self.host == "localhost" or (as_address(self.host) and _is_own(self.host)):
                family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
                return socket.create_server((self.host, self.port), family=family, backlog=_BACKLOG)
            # Another address forwards to this host, as a Kubernetes Service does. And a host's own name often
            # resolves to a loopback address there, but to the real one elsewhere.
            both = socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if both else socket.AF_INET
            return socket.create_server(("", self.port), family=family, backlog=_BACKLOG, dualstack_ipv6=both)
        except OSError as error:
            if error.errno == errno.EADDRINUSE and self.port is not None:
                raise UserError(_port_in_use(self.port)) from None
            raise UserError(f"rank 0 cannot listen on {self}: {error.strerror}") from None


def _port_in_use(port: int) -> str:
    """Names the job that holds the port, if it is one of ours. Linux shows only this user's, except to root."""
    with contextlib.suppress(psutil.Error):
        for each in psutil.net_connections("tcp"):
            if not (each.pid and each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port):
                continue
            process = psutil.Process(each.pid)
            words = process.cmdline()
            if ours := [at for at, word in enumerate(words[:4]) if Path(word).name in ("hccl-bench", "hccl_bench")]:
                command = shlex.join(["hccl-bench", *safe_command(words[ours[0] + 1 :])])
                since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(process.create_time()))
                return (
                    f"port {port} is in use by an earlier job, which has run since {since}: {command[:200]}; to stop "
                    f"it on all its hosts, run 'kill {each.pid}' on {socket.gethostname()}, or else set MASTER_PORT "
                    "to a free port"
                )
    return f"port {port} is in use on rank 0's host; set MASTER_PORT to a free one"


def listen_for_hosts() -> tuple[list[str], socket.socket]:
    """Listens on a free port for the hosts that --ssh starts. It also returns the addresses for them to try."""
    outer = [each for each in own_addresses() if not (is_loopback(each) or each.startswith("fe80"))]
    given = _given_host()  # a shell often has a loopback address there, for training on one host
    is_usable = given and given != "localhost" and not (as_address(given) and is_loopback(given))
    addresses = [given] if is_usable else sorted(outer, key=lambda each: (":" in each, each))
    return addresses, Address("", _given_port() or 0).listen()


def _is_own(address: str) -> bool:
    return is_loopback(address) or as_address(address) in own_addresses()


def find_lead(launcher: Launcher, timeout: float) -> tuple[Address, socket.socket | None]:
    """Returns the lead's address and, on the lead itself, the socket that listens there."""
    host, leads = _given_host(), launcher.rank == 0
    by_hand = launcher.name == "environment" and not launcher.per_host
    if launcher.one_host and (not host or launcher.name == "torchrun"):
        address = Address(f"\0hccl-bench-{os.getuid()}-{_job_name(launcher)}")
    elif launcher.one_host or (by_hand and os.environ.get("LOCAL_WORLD_SIZE") == str(launcher.world)):
        address = Address(host if host and as_address(host) and is_loopback(host) else LOOPBACK, _port())
    elif launcher.name == "torchrun" and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        # torchrun's agent holds MASTER_PORT, so the lead takes any port and posts it in the agent's store.
        own = _own_name(host) if leads else ""
        listener = Address(own, 0).listen() if leads else None
        return _through_agent_store(Address(own, listener.getsockname()[1]) if listener else None, timeout), listener
    elif host := host or _first_host(launcher):
        address = Address(host, _port())
    elif launcher.name in MPI_LAUNCHERS:
        listener = Address("", _given_port() or 0).listen() if leads else None
        return Address(*exchange(launcher, listener.getsockname()[1] if listener else None, timeout)), listener
    elif by_hand and "LOCAL_WORLD_SIZE" not in os.environ:
        address = Address(LOOPBACK, _port())
    else:
        raise UserError(
            "these ranks span hosts but have no address to meet at; set MASTER_ADDR to rank 0's host "
            "(and MASTER_PORT to a free port) on every rank"
        )
    return address, address.listen() if leads else None


def _own_name(master: str) -> str:
    """Returns MASTER_ADDR if that is this host. If it only forwards one port, further ports need our own address."""
    addresses = resolve(master)
    return master if not addresses or any(map(_is_own, addresses)) else address_towards(addresses[0])


def _first_host(launcher: Launcher) -> str:
    first = next(iter(launcher.hosts), None)
    if launcher.name == "hostfile" and first and same_name(first, "localhost"):
        raise UserError("the hostfile's first host is localhost, which the others cannot reach; give its name there")
    if first and not is_host(first):
        raise UserError(f"the launcher's first host, {first[:60]!r}, is not a host's name; set MASTER_ADDR")
    return first or ""


def _job_name(launcher: Launcher) -> str:
    if launcher.name == "slurm":
        return f"{os.environ.get('SLURM_JOB_ID')}.{os.environ.get('SLURM_STEP_ID')}"
    parent = launcher.parent()
    return str(parent.pid if parent else 0)


def _given_host() -> str:
    host = os.environ.get("MASTER_ADDR", "").strip().removeprefix("[").removesuffix("]")
    if host and not is_host(host):
        raise UserError(f"MASTER_ADDR={host[:60]!r} is not a host's name or address; a port belongs in MASTER_PORT")
    return host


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


def _through_agent_store(own: Address | None, timeout: float) -> Address:
    """Returns the lead's address from torchrun's store, where the lead first posts it as `own`."""
    seconds = max(timeout, TIMEOUTS.agent_store) if own else timeout
    command = [sys.executable, "-m", "hccl_bench.ranks.launchers.agent_store", str(own or ""), str(seconds)]
    done = run_child(command, env=torch_environment())
    posted = re.search(r"(\S+):(\d{1,5})\s*$", done.stdout[-300:])
    if done.returncode or not posted:
        raise Fault(f"rank 0 never arrived at torchrun's store in {seconds:g} s; see its output" if not own else
                    "cannot reach torchrun's store; check --master-addr and --master-port")  # fmt: skip
    return Address(posted[1], int(posted[2]))
