"""Which ranks a diagnosis measures together: rounds of disjoint pairs, and turns on a machine."""

import random
from collections.abc import Mapping, Sequence
from itertools import zip_longest

ALL_PAIRS_UP_TO = 32
_RANDOM_ROUNDS = 3

Link = tuple[int, int]


def pair_rounds(ranks: Sequence[int], seed: int = 0) -> list[list[Link]]:
    """`ranks` are in grid order. Every pair for a small world; about log N rounds for a large one."""
    rounds = _tournament(len(ranks)) if len(ranks) <= ALL_PAIRS_UP_TO else _sample(len(ranks), seed)
    return [[(min(ranks[a], ranks[b]), max(ranks[a], ranks[b])) for a, b in pairs] for pairs in rounds if pairs]


def machine_turns(machines: Mapping[int, str]) -> list[list[int]]:
    """Every rank once, with one rank of each machine in a turn, so that none takes a core from another."""
    mates: dict[str, list[int]] = {}
    for rank, machine in machines.items():
        mates.setdefault(machine, []).append(rank)
    return [[rank for rank in turn if rank is not None] for turn in zip_longest(*mates.values())]


def _tournament(count: int) -> list[list[Link]]:
    locations = count + count % 2
    rounds = []
    for turn in range(locations - 1):
        pairs = [
            (turn, locations - 1),
            *(((turn + k) % (locations - 1), (turn - k) % (locations - 1)) for k in range(1, locations // 2)),
        ]
        rounds.append([(a, b) for a, b in pairs if max(a, b) < count])
    return rounds


def _sample(count: int, seed: int) -> list[list[Link]]:
    """A hypercube's edges reach every tier; random rounds give each rank peers on further hosts."""
    rounds = [
        [(a, a ^ 1 << bit) for a in range(count) if a < a ^ 1 << bit < count] for bit in range((count - 1).bit_length())
    ]
    seen = {pair for pairs in rounds for pair in pairs}
    shuffler = random.Random(seed)
    for _ in range(_RANDOM_ROUNDS):
        order = shuffler.sample(range(count), count)
        pairs = [(min(pair), max(pair)) for pair in zip(order[::2], order[1::2], strict=False)]
        rounds.append([pair for pair in pairs if pair not in seen])
        seen.update(pairs)
    return rounds
