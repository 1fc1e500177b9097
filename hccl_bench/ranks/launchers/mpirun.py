"""How ranks under mpirun learn where rank 0 listens, when nothing in their environment says so."""

import ipaddress
import os
import socket
from collections.abc import Sequence

import psutil

from hccl_bench.base.errors import Fault, UserError
from hccl_bench.ranks.launchers import open_mpi, pmi
from hccl_bench.ranks.launchers.detection import Launcher

MPI_LAUNCHERS = ("mpich", "openmpi")
_MOST_ADDRESSES = 32  # PMI-1 carries a value of 1,024 characters


def exchange(launcher: Launcher, port: int | None, timeout: float) -> tuple[str, int]:
    """Rank 0 gives its port. Every rank gets the address at which it can reach rank 0, and that port."""
    own = _interfaces()
    text = ",".join([str(port), *_offered(own)]) if port else None
    try:
        if launcher.name == "mpich":
            text = pmi.broadcast(text, timeout)
        else:
            text = open_mpi.broadcast(text, timeout, launcher.parent())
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
    """The address that the hostfile means, since every host reaches that one; failing that, all of this host's."""
    addresses = list(dict.fromkeys(str(interface.ip) for interface in own))
    try:
        named = socket.gethostbyname(os.environ.get("MPIR_CVAR_CH3_INTERFACE_HOSTNAME") or socket.gethostname())
    except (OSError, UnicodeError):
        named = None
    return [named] if named and named in addresses else addresses[:_MOST_ADDRESSES]


def choose_address(offered: Sequence[str], own: Sequence[ipaddress.IPv4Interface]) -> str:
    """An address that this host has too, such as docker's bridge, does not lead to another host."""
    mine = {str(interface.ip) for interface in own}
    foreign = [address for address in offered if address not in mine]
    nearby = [address for address in foreign if any(ipaddress.IPv4Address(address) in each.network for each in own)]
    return next(iter(nearby or foreign), "127.0.0.1")
