"""This host's own network addresses."""

import contextlib
import ipaddress
import socket

import psutil

LOOPBACK = "127.0.0.1"


def as_address(text: str) -> str | None:
    """Returns the usual spelling of a numeric address, or None for a name."""
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return str(getattr(address, "ipv4_mapped", None) or address)


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(as_address(address) or address).is_loopback


def own_addresses() -> dict[str, str]:
    """Returns the interface of each of this host's addresses."""
    return {
        address: name
        for name, found in reversed(psutil.net_if_addrs().items())
        for each in found
        if each.family in (socket.AF_INET, socket.AF_INET6) and (address := as_address(each.address))
    }


def resolve(host: str) -> list[str]:
    """Returns the addresses of a name. The list is empty if the name is unknown."""
    try:
        return [as_address(str(found[4][0])) or "" for found in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []


def near_end(connection: socket.socket) -> str:
    """Returns this host's address on a connection."""
    return LOOPBACK if connection.family == socket.AF_UNIX else as_address(connection.getsockname()[0]) or LOOPBACK


def far_end(connection: socket.socket) -> str:
    """Returns the peer's address on a connection, as far as it is still known."""
    with contextlib.suppress(OSError):
        return LOOPBACK if connection.family == socket.AF_UNIX else str(as_address(connection.getpeername()[0]))
    return "an unknown host"


def address_towards(peer: str) -> str:
    """Returns the address from which this host would reach a numeric one. It only asks the routing table."""
    family = socket.AF_INET6 if ":" in peer else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((peer, 9))
        return near_end(probe)
    return LOOPBACK
