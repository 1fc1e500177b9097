"""This host's own network addresses."""

import contextlib
import ipaddress
import socket

import psutil

LOOPBACK = "127.0.0.1"


def as_address(text: str) -> str | None:
    """The usual spelling of a numeric address, or None for a name."""
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return str(getattr(address, "ipv4_mapped", None) or address)


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(as_address(address) or address).is_loopback


def own_addresses() -> dict[str, str]:
    """The interface of each address."""
    return {
        address: name
        for name, found in reversed(psutil.net_if_addrs().items())
        for each in found
        if each.family in (socket.AF_INET, socket.AF_INET6) and (address := as_address(each.address))
    }


def resolve(host: str) -> list[str]:
    """The addresses of a name. The list is empty if the name is unknown."""
    try:
        return [as_address(str(found[4][0])) or "" for found in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []


def near_end(connection: socket.socket) -> str:
    """This host's address on a connection."""
    return LOOPBACK if connection.family == socket.AF_UNIX else as_address(connection.getsockname()[0]) or LOOPBACK


def address_towards(peer: str) -> str:
    """The address from which this host would reach a numeric one. It asks the routing table, and sends nothing."""
    family = socket.AF_INET6 if ":" in peer else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((peer, 9))
        return near_end(probe)
    return LOOPBACK
