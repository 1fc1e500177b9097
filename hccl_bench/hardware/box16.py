"""The Atlas 200T A2 Box16: one server with two modules of eight cards, which PCIe joins card to card.

The rule comes from the page on HCCL_INTRA_ROCE_ENABLE in HCCL's user guide.
"""

from collections.abc import Iterable, Mapping, Sequence

from hccl_bench.hardware.devices import A2_MESH_TIER
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.known_settings import INTRA_ROCE
from hccl_bench.hardware.topology import Tier, Topology

FAMILY, MODULE, CARDS = "A2", 8, 16
_BETWEEN_MODULES = "inter_module"
UNMATCHED = (
    "a group on both modules of a 16-card A2 needs the same cards of each, such as 0 with 8; "
    f"choose such cards with --tiers 1 or --device-ids, or set {INTRA_ROCE}=1"
)


def topology(servers: int) -> Topology:
    return Topology(
        (servers, CARDS // MODULE, MODULE), {0: Tier("inter_node"), 1: Tier(_BETWEEN_MODULES), 2: A2_MESH_TIER}
    )


def _cards_by_module(group: Iterable[RankLocation]) -> dict[int, set[int]]:
    cards: dict[int, set[int]] = {}
    for location in group:
        module, card = divmod(location.physical or 0, MODULE)
        cards.setdefault(module, set()).add(card)
    return cards


def crosses_pcie(grid: Topology, group: Sequence[RankLocation], settings: Mapping[str, str]) -> bool:
    """Says whether the group is on both modules of one server, and uses the PCIe between them."""
    if grid.tier_name(1) != _BETWEEN_MODULES or settings.get(INTRA_ROCE) == "1":
        return False
    return len({each.server or each.host for each in group}) == 1 and len(_cards_by_module(group)) > 1


def is_unmatched(grid: Topology, group: Sequence[RankLocation], settings: Mapping[str, str]) -> bool:
    """Says whether HCCL cannot join this group, because a card's partner in the other module is not in it."""
    if not crosses_pcie(grid, group, settings):
        return False
    first, *others = _cards_by_module(group).values()
    return any(cards != first for cards in others)
