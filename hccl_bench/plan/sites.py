"""Tells an operation where its groups lie."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.releases import release_of
from hccl_bench.hardware.servers import by_server, crosses_roce
from hccl_bench.hardware.topology import Grid
from hccl_bench.operations.operation import A2_MESH, Site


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
