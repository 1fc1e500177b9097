"""Chooses the ranks that a diagnosis measures together: rounds of disjoint pairs, and turns on a machine."""

import random
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from math import inf
from typing import TypeVar

from hccl_bench.health.search.probes import Cluster, Link

ALL_PAIRS_UP_TO = 32  # ranks
ALL_HOST_PAIRS_UP_TO = 8
_RANDOM_ROUNDS = 3

AnyGroup = TypeVar("AnyGroup", bound=tuple[int, ...])


def link_of(one: int, other: int) -> Link:
    return (one, other) if one < other else (other, one)


def every_host_pair(hosts: int, ranks: int) -> bool:
    """Says whether a job is so small that each host is paired with every other."""
    return hosts <= ALL_HOST_PAIRS_UP_TO or ranks <= ALL_PAIRS_UP_TO


def pairs_all_hosts(cluster: Cluster) -> bool:
    return every_host_pair(len(cluster.ranks_of), len(cluster.host_of))


def pair_rounds(ranks: Sequence[int]) -> list[list[Link]]:
    """`ranks` are in grid order. Returns every pair of a few ranks, and about log N rounds for many."""
    rounds = tournament(len(ranks)) if len(ranks) <= ALL_PAIRS_UP_TO else _sample(len(ranks))
    return [[link_of(ranks[a], ranks[b]) for a, b in pairs] for pairs in rounds if pairs]


def neighbour_rounds(ranks: Sequence[int]) -> list[list[Link]]:
    """Returns two rounds, which pair each rank with the one before it and the one after it."""
    return [list(map(link_of, ranks[first::2], ranks[first + 1 :: 2])) for first in (0, 1)]


def distant_rounds(ranks: Sequence[int]) -> list[list[Link]]:
    """Returns two rounds that pair the first half with the second, and so load every uplink at once."""
    half = len(ranks) // 2
    first, second = ranks[:half], ranks[half:]
    return [list(map(link_of, first, [*second[shift:], *second[:shift]])) for shift in (0, half // 2 | 1)]


def crossed_round(pairs: Iterable[tuple[Sequence[int], Sequence[int]]], shift: int) -> list[Link]:
    """Pairs the ranks of each two hosts so that their positions differ by `shift`."""
    return [
        link_of(rank, other[position])
        for one, other in pairs
        for index, rank in enumerate(one)
        if index != (position := (index + shift) % max(len(one), len(other))) and position < len(other)
    ]


def side_by_side(schedules: Iterable[Sequence[Sequence[Link]]]) -> list[list[Link]]:
    """Merges the rounds of sets of ranks that do not overlap."""
    return [[link for pairs in turn for link in pairs] for turn in zip_longest(*schedules, fillvalue=())]


def batches(
    groups: Iterable[AnyGroup], needs: Callable[[AnyGroup], Iterable[Hashable]], width: float = inf
) -> list[list[AnyGroup]]:
    """Packs groups into few batches of at most `width`, in which no two groups need the same thing."""
    packed: list[list[AnyGroup]] = []
    unfilled: list[tuple[set[Hashable], list[AnyGroup]]] = []
    for group in groups:
        own = {*group, *needs(group)}
        if (batch := next((each for each in unfilled if own.isdisjoint(each[0])), None)) is None:
            unfilled.append(batch := (set(), []))
            packed.append(batch[1])
        batch[0].update(own)
        batch[1].append(group)
        if len(batch[1]) >= width:
            unfilled.remove(batch)
    return packed


def machine_turns(machines: Mapping[int, str]) -> list[list[int]]:
    """Gives every rank a turn, with one rank of each machine in it, so that none takes a core from another."""
    mates: dict[str, list[int]] = {}
    for rank, machine in machines.items():
        mates.setdefault(machine, []).append(rank)
    return [[rank for rank in turn if rank is not None] for turn in zip_longest(*mates.values())]


@cache
def tournament(count: int) -> list[list[Link]]:
    """Returns a round robin of `count` players, by the circle method."""
    even = count + count % 2
    rounds = []
    for turn in range(even - 1):
        pairs = [
            (turn, even - 1),
            *(((turn + k) % (even - 1), (turn - k) % (even - 1)) for k in range(1, even // 2)),
        ]
        rounds.append([(a, b) for a, b in pairs if max(a, b) < count])
    return rounds


def _sample(count: int) -> list[list[Link]]:
    """Returns a hypercube's edges, which reach every tier, and random rounds that give each rank more peers."""
    rounds = [
        [(a, a ^ 1 << bit) for a in range(count) if a < a ^ 1 << bit < count] for bit in range((count - 1).bit_length())
    ]
    seen = {pair for pairs in rounds for pair in pairs}
    shuffler = random.Random(0)
    for _ in range(_RANDOM_ROUNDS):
        order = shuffler.sample(range(count), count)
        pairs = list(map(link_of, order[::2], order[1::2]))
        rounds.append([pair for pair in pairs if pair not in seen])
        seen.update(pairs)
    return rounds
