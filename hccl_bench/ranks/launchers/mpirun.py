"""How ranks under mpirun learn where rank 0 listens, when nothing in their environment says so."""

import contextlib
import ctypes
import ipaddress
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import psutil

from hccl_bench.base.errors import Fault, UserError
from hccl_bench.ranks.launchers.detection import Launcher
from hccl_bench.ranks.supervisor.children import run_child

MPI_LAUNCHERS = ("mpich", "openmpi")
_MOST_ADDRESSES = 32  # PMI-1 carries a value of 1,024 characters
_MOST_BYTES = 1024
_PMI_KEY = "hccl-bench-lead"
_LIBRARY = "libmpi.so.40"  # of Open MPI 3 to 5


def exchange(launcher: Launcher, port: int | None, timeout: float) -> tuple[str, int]:
    """Rank 0 gives its port. Every rank gets the address at which it can reach rank 0, and that port."""
    own = _interfaces()
    text = ",".join([str(port), *_offered(own)]) if port else None
    try:
        if launcher.name == "mpich":
            text = _through_pmi(text, timeout)
        else:
            text = _through_open_mpi(text, timeout, launcher.parent())
    except TimeoutError:
        raise Fault(
            f"the {launcher.world} ranks did not meet through mpirun in {timeout:g} s; check each host's output, "
            "or set MASTER_ADDR to rank 0's host on every rank"
        ) from None
    except OSError as error:
        raise UserError(
            f"mpirun cannot tell the ranks where rank 0 is ({error.strerror or error}), and it does that for only one "
            "command in a script; set MASTER_ADDR to rank 0's host on every rank"
        ) from None
    lead_port, *addresses = text.split(",")
    return choose_address(addresses, own), int(lead_port)


def _interfaces() -> list[ipaddress.IPv4Interface]:
    states = psutil.net_if_stats()
    found = (
        ipaddress.IPv4Interface(f"{each.address}/{each.netmask or 32}")
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET and (name not in states or states[name].isup)
    )
    return [interface for interface in found if not interface.is_loopback]


def _offered(own: Sequence[ipaddress.IPv4Interface]) -> list[str]:
    """Returns the address that the hostfile means, since every host reaches it, or else all of this host's."""
    addresses = list(dict.fromkeys(str(interface.ip) for interface in own))
    try:
        named = socket.gethostbyname(os.environ.get("MPIR_CVAR_CH3_INTERFACE_HOSTNAME") or socket.gethostname())
    except (OSError, UnicodeError):
        named = None
    return [named] if named and named in addresses else addresses[:_MOST_ADDRESSES]


def choose_address(offered: Sequence[str], own: Sequence[ipaddress.IPv4Interface]) -> str:
    """Picks one of the lead's addresses. One that this host has too, such as docker's bridge, does not lead there."""
    mine = {str(interface.ip) for interface in own}
    foreign = [address for address in offered if address not in mine]
    nearby = [address for address in foreign if any(ipaddress.IPv4Address(address) in each.network for each in own)]
    return next(iter(nearby or foreign), "127.0.0.1")


def _through_pmi(text: str | None, timeout: float) -> str:
    """Broadcasts through MPICH's mpirun, which gives each rank a socket that speaks PMI-1.

    Rank 0 gives the text, which must hold no space or '='. It raises OSError if mpirun does not play its part.
    """
    descriptor = os.environ.get("PMI_FD", "")
    if not descriptor.isdecimal():
        raise OSError("PMI_FD is not set")
    with socket.socket(fileno=int(descriptor)) as connection, connection.makefile() as replies:
        connection.settimeout(timeout)

        def ask(command: str) -> dict[str, str]:
            connection.sendall(f"cmd={command}\n".encode())
            reply = {name: value for name, _, value in (word.partition("=") for word in replies.readline().split())}
            if not reply or reply.get("rc", "0") != "0":
                raise OSError(f"it refused '{command.split()[0]}'")
            return reply

        ask("init pmi_version=1 pmi_subversion=1")
        entry = f"kvsname={ask('get_my_kvsname').get('kvsname')} key={_PMI_KEY}"
        if text:
            ask(f"put {entry} value={text}")
        ask("barrier_in")
        text = text or ask(f"get {entry}").get("value", "")
        ask("finalize")  # or mpirun takes this rank's exit for a crash
    return text


def _through_open_mpi(text: str | None, timeout: float, daemon: psutil.Process | None) -> str:
    """Broadcasts through Open MPI's library, in a short process, so that the supervisor never loads it.

    Rank 0 gives the text. `daemon` is Open MPI's process on this host. It raises OSError if the broadcast fails.
    """
    command = [sys.executable, "-m", __name__, _library_of(daemon), text or ""]
    try:
        done = run_child(command, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    if done.returncode or not done.stdout.split():
        said = [line.strip() for line in done.stderr.splitlines() if line.strip("-* ")]
        raise OSError(said[0] if said else f"its library ended with code {done.returncode}")
    return done.stdout.split()[-1]


def _library_of(daemon: psutil.Process | None) -> str:
    """Returns the library that was installed with this mpirun, which need not be on the loader's path."""
    with contextlib.suppress(psutil.Error):
        if daemon:
            prefix = Path(daemon.exe()).parent.parent
            return next((str(path) for path in sorted(prefix.glob(f"lib*/{_LIBRARY}"))), _LIBRARY)
    return _LIBRARY


def _broadcast_in_this_process() -> None:
    try:
        mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)  # its plug-ins need its symbols
    except OSError as error:
        sys.exit(str(error))
    world, byte = (ctypes.byref(ctypes.c_char.in_dll(mpi, name)) for name in ("ompi_mpi_comm_world", "ompi_mpi_byte"))
    message = ctypes.create_string_buffer(sys.argv[2].encode(), _MOST_BYTES)
    mpi.MPI_Init(None, None)  # any error ends this process
    mpi.MPI_Bcast(message, _MOST_BYTES, byte, 0, world)
    mpi.MPI_Finalize()
    print(message.value.decode())


if __name__ == "__main__":
    _broadcast_in_this_process()
