"""Puts the ranks on a grid, and finds the groups that a device count and tier call for."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from math import prod

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import plural
from hccl_bench.hardware.devices import DEVICES, SERVER_GRIDS, server_topology
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.releases import release_of
from hccl_bench.hardware.servers import by_server, crosses_roce
from hccl_bench.hardware.topology import Grid, Tier, Topology, format_grid, groups_at_tier, tier_capacity, tier_of
from hccl_bench.operations.operation import A2_MESH, Site
from hccl_bench.plan.options import MAX_RANKS

Group = tuple[int, ...]

_BETWEEN_SERVERS = ("inter_host", "inter_node", "inter_pod", "inter_union")  # names of tiers


@dataclass(frozen=True)
class Placement:
    topology: Topology
    locations: Sequence[RankLocation]  # by rank

    @cached_property
    def _rank_at(self) -> dict[int, int]:
        return {
            location.place: location.rank for location in sorted(self.locations, key=lambda location: location.place)
        }

    def tier(self, group: Group) -> int | None:
        return tier_of(self.topology.grid, [self.locations[rank].place for rank in group])

    def groups(self, n: int, tier: int | None, every: bool) -> list[Group]:
        """Returns the first group of n ranks at the tier, or all disjoint ones. With no tier, they are in a row."""
        found: Iterator[Group]
        if tier is None:
            chunks = (tuple(range(start, start + n)) for start in range(0, len(self.locations) - n + 1, n))
            first_tier = self.tier(tuple(range(n))) if n <= len(self.locations) else None
            found = (group for group in chunks if self.tier(group) == first_tier)
        else:
            tiles = groups_at_tier(self.topology.grid, list(self._rank_at), n, tier)
            found = (tuple(sorted(self._rank_at[place] for place in tile)) for tile in tiles)
        return list(found if every else islice(found, 1))

    def strided_groups(self, n: int, stride: int, every: bool) -> list[Group]:
        """Returns the first group of n ranks that are `stride` apart, or every such group that the ranks hold whole."""
        firsts = (rank for rank in range(len(self.locations) - (n - 1) * stride) if rank // stride % n == 0)
        return [tuple(range(first, first + n * stride, stride)) for first in islice(firsts, None if every else 1)]

    def why_no_strided_group(self, n: int, stride: int) -> str:
        return f"needs {(n - 1) * stride + 1} ranks at a stride of {stride}; there are {len(self.locations)}"

    def why_no_group(self, n: int, tier: int | None) -> str:
        grid = self.topology.grid
        if n > len(self.locations):
            return f"needs {n} ranks; there are {len(self.locations)}"
        assert tier is not None
        where = f"{self.topology.tier_title(tier)} of the grid {format_grid(grid)}"
        if grid[tier] == 1:
            return f"{where} has one unit, so no group spans it"
        if n > tier_capacity(grid, tier):
            return f"{where} holds at most {tier_capacity(grid, tier)} devices"
        if len({location.place // prod(grid[tier + 1 :]) for location in self.locations}) == 1:
            servers = {location.server or location.host for location in self.locations}
            if len(servers) == 1 and self.topology.tier_name(tier) in _BETWEEN_SERVERS:
                return f"{where} is between servers, and you have only one"
            return f"these ranks are too close together to cross {where}"
        return f"{n} of these ranks cannot be spread evenly across {where}"


def host_topology(hosts: int, per_host: int) -> Topology:
    return Topology((hosts, per_host), {0: Tier("inter_host"), 1: Tier("intra_host")}, by_host=True)


def place_ranks(
    inventory: Inventory, given: Topology | None, per_host: int | None, largest: int, server_places: int | None = None
) -> Placement:
    """Gives each rank its place in the grid.

    `per_host` is -p, `largest` the largest group asked for, and `server_places` one server's share of the grid.
    """
    if given and prod(given.grid) > MAX_RANKS:
        raise UserError(f"the grid {format_grid(given.grid)} has more than the limit of {MAX_RANKS:,} places")
    if inventory.locations is None:
        world = per_host or (prod(given.grid) if given else largest)
        locations = [RankLocation(rank, inventory.host, place=rank) for rank in range(world)]
        return Placement(_holding(given or host_topology(1, world), world), locations)
    if given and all(location.physical is None for location in inventory.locations):  # a layout to rehearse
        return Placement(
            _holding(given, len(inventory.locations)),
            [replace(location, place=location.rank) for location in inventory.locations],
        )
    hosts = by_server(inventory.locations)
    inner = {s.rank: i if s.physical is None else s.physical for on in hosts for i, s in enumerate(on)}
    for on in hosts:
        if len({inner[location.rank] for location in on}) < len(on):
            raise UserError(f"two ranks have the same device of the server {on[0].server}; start one rank per device")
    needed = max(max(inner.values()) + 1, inventory.device_count)
    topology = given or _default_topology(inventory, len(hosts), needed)
    span = server_places or _host_span(inventory, topology, len(hosts), needed)
    start = {location.rank: index * span for index, on in enumerate(hosts) for location in on}
    locations = [
        replace(location, place=start[location.rank] + inner[location.rank]) for location in inventory.locations
    ]
    return Placement(_holding(topology, len(hosts) * span), locations)


def _holding(topology: Topology, places: int) -> Topology:
    """Returns the topology with room for this many places. Only its outermost size grows, so the tiers stay."""
    outer, *inner = topology.grid
    return replace(topology, grid=(max(outer, -(-places // prod(inner))), *inner))


def _default_topology(inventory: Inventory, hosts: int, needed: int) -> Topology:
    if inventory.family in SERVER_GRIDS:
        return server_topology(inventory.family, hosts)
    return host_topology(hosts, needed)


def _host_span(inventory: Inventory, topology: Topology, hosts: int, needed: int) -> int:
    """Returns how many places of the grid one host covers."""
    grid: Grid = topology.grid
    device = DEVICES.get(topology.device or "")
    known = (
        prod(SERVER_GRIDS[inventory.family])
        if inventory.family in SERVER_GRIDS
        else device.per_host
        if device
        else None
    )
    blocks = [prod(grid[start:]) for start in range(len(grid), 0, -1)]
    if hosts == 1 and (len(grid) == 1 or prod(grid) == (known or needed)):
        blocks.append(prod(grid))
    span = next((block for block in blocks if block >= max(needed, known or 0)), None)
    if span is None or (known and span != known):
        raise UserError(
            f"the grid {format_grid(grid)} contradicts the placement: {plural(hosts, 'host')} of "
            f"{max(needed, known or 0)} devices; give a grid whose inner sizes multiply to one host's devices"
        )
    return span


def site_of(
    inventory: Inventory, grid: Grid, swept: Mapping[str, str], groups: Sequence[Sequence[RankLocation]]
) -> Site:
    def mesh(location: RankLocation) -> Hashable:
        if inventory.locations is None:  # a dry run, in which only the grid says where a rank is
            return location.place // min(grid[-1], A2_MESH)
        return location.server or location.host, (location.physical or 0) // A2_MESH

    settings = inventory.settings | dict(swept)
    leaves_hccs = splits_mesh = unequal = False
    if inventory.family == "A2":
        spread = [counts for group in groups if len(counts := Counter(map(mesh, group)).values()) > 1]
        leaves_hccs, splits_mesh = bool(spread), any(min(counts) < A2_MESH for counts in spread)
    elif inventory.family == "A3":
        leaves_hccs = any(crosses_roce(group, settings) for group in groups)
        unequal = any(map(_has_unequal_servers, groups))
    release = release_of(inventory.versions)
    return Site(inventory.family, release, settings, leaves_hccs, splits_mesh, unequal, inventory.on_cpu)


def _has_unequal_servers(group: Sequence[RankLocation]) -> bool:
    servers = by_server(group)
    in_pods = Counter(server[0].pod for server in servers)
    return len(set(map(len, servers))) > 1 or len(set(in_pods.values())) > 1
