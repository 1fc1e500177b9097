"""Whether the hosts fit a device of msmodeling's, and the grid of those that fit none."""

from dataclasses import dataclass
from math import prod

from hccl_bench.hardware import box16
from hccl_bench.hardware.devices import Device
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.hardware.servers import by_server
from hccl_bench.hardware.topology import Tier, Topology


@dataclass(frozen=True)
class Layout:
    topology: Topology
    server_places: int  # how many places of the grid one server covers


def _servers_and_size(inventory: Inventory) -> tuple[int, int]:
    """Returns the number of servers, and how many devices one has. Ranks without a device are not counted."""
    located = [location for location in inventory.locations or () if location.physical is not None]
    highest = max((location.physical or 0 for location in located), default=-1)
    return len(by_server(located)), max(highest + 1, inventory.device_count)


def contradiction(device: Device, inventory: Inventory) -> str:
    """Says why the device's grid cannot describe these hosts, or returns ''."""
    servers, size = _servers_and_size(inventory)
    if size > device.per_host:
        return f"{device.name} has only {device.per_host} devices in a server"
    if servers > 1 and prod(device.grid) == device.per_host:
        return f"{device.name} describes only one server"
    return ""


def own_layout(inventory: Inventory, device: Device | None) -> Layout | None:
    """Returns the grid of hosts that contradict `device`, or whose chip has no device. None means the default."""
    servers, size = _servers_and_size(inventory)
    if inventory.family == box16.FAMILY and inventory.hccs is not False and box16.MODULE < size <= box16.CARDS:
        return Layout(box16.topology(servers), box16.CARDS)
    if device is None or size > device.per_host:
        return None
    tiers = dict(enumerate((Tier("inter_node"), *device.tiers)))
    return Layout(Topology((servers, *device.grid), tiers), device.per_host)
