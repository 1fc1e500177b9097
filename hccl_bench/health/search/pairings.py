"""Which ranks a diagnosis measures together: rounds of disjoint pairs, and turns on a machine."""

import random
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from typing import TypeVar

from hccl_bench.health.search.probes import Link

ALL_PAIRS_UP_TO = 32  # ranks
ALL_HOST_PAIRS_UP_TO = 8
_RANDOM_ROUNDS = 3

AnyGroup = TypeVar("AnyGroup", bound=tuple[int, ...])


def link_of(one: int, other: int) -> Link:
    return (one, other) if one < other else (other, one)


def every_host_pair(hosts: int, ranks: int) -> bool:
    """Says whether a job is so small that each host is paired with every other."""
    return hosts <= ALL_HOST_PAIRS_UP_TO or ranks <= ALL_PAIRS_UP_TO


def pair_rounds(ranks: Sequence[int]) -> list[list[Link]]:
    """`ranks` are in grid order. Returns every pair of a few ranks, and about log N rounds for many."""
    rounds = tournament(len(ranks)) if len(ranks) <= ALL_PAIRS_UP_TO else _sample(len(ranks))
    return [[link_of(ranks[a], ranks[b]) for a, b in pairs] for pairs in rounds if pairs]


def neighbour_rounds(ranks: Sequence[int]) -> list[list[Link]]:
    """Returns two rounds, which pair each rank with the one before it and the one after it."""
    return [list(map(link_of, ranks[first::2], ranks[first + 1 :: 2])) for first in (0, 1)]


def opposite_round(ranks: Sequence[int]) -> list[Link]:
    """Pairs each rank with the one that is half the job away."""
    return list(map(link_of, ranks[: len(ranks) // 2], ranks[len(ranks) // 2 :]))


def crossed_rounds(hosts: Sequence[Sequence[int]]) -> list[list[Link]]:
    """Returns every pair of ranks on two different hosts. The first rounds pair equal devices."""
    most = max(map(len, hosts))
    return [
        [
            link_of(rank, hosts[b][seat])
            for a, b in pairs
            for index, rank in enumerate(hosts[a])
            if (seat := (index + shift) % most) < len(hosts[b])
        ]
        for shift in range(most)
        for pairs in tournament(len(hosts))
    ]


def side_by_side(schedules: Iterable[Sequence[Sequence[Link]]]) -> list[list[Link]]:
    """Merges the rounds of sets of ranks that do not overlap."""
    return [[link for pairs in turn for link in pairs] for turn in zip_longest(*schedules, fillvalue=())]


def batches(groups: Iterable[AnyGroup], machines: Mapping[int, str] | None = None) -> list[list[AnyGroup]]:
    """Packs groups into few batches in which no two share a rank or, if `machines` are given by rank, a machine."""
    packed: list[tuple[set[object], list[AnyGroup]]] = []
    for group in groups:
        needs: set[object] = {machines[rank] for rank in group} if machines else set(group)
        if (batch := next((each for each in packed if needs.isdisjoint(each[0])), None)) is None:
            packed.append(batch := (set(), []))
        batch[0].update(needs)
        batch[1].append(group)
    return [members for _, members in packed]


def machine_turns(machines: Mapping[int, str]) -> list[list[int]]:
    """Gives every rank a turn, with one rank of each machine in it, so that none takes a core from another."""
    mates: dict[str, list[int]] = {}
    for rank, machine in machines.items():
        mates.setdefault(machine, []).append(rank)
    return [[rank for rank in turn if rank is not None] for turn in zip_longest(*mates.values())]


@cache
def tournament(count: int) -> list[list[Link]]:
    """Returns a round robin of `count` players, by the circle method."""
    seats = count + count % 2
    rounds = []
    for turn in range(seats - 1):
        pairs = [
            (turn, seats - 1),
            *(((turn + k) % (seats - 1), (turn - k) % (seats - 1)) for k in range(1, seats // 2)),
        ]
        rounds.append([(a, b) for a, b in pairs if max(a, b) < count])
    return rounds


def _sample(count: int) -> list[list[Link]]:
    """A hypercube's edges reach every tier, and random rounds give each rank further peers."""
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
