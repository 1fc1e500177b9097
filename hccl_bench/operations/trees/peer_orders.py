"""The peer orders mesh, ring and nhr: with which peers a member of a group exchanges data at each step.

Unit u is the data that member u ends a reduce-scatter with, or starts an all-gather with.
Each order is written as a reduce-scatter; its all-gather is the same steps backwards.
"""

from collections.abc import Callable
from typing import NamedTuple


class Exchange(NamedTuple):
    sends: list[tuple[int, int]]  # (peer, unit)
    receives: list[tuple[int, int]]


def mesh(me: int, size: int) -> list[Exchange]:
    # Each rank starts at its own neighbour, so that they do not all send to rank 0 first.
    peers = [(me + distance) % size for distance in range(1, size)]
    return [Exchange([(peer, peer) for peer in peers], [(peer, me) for peer in reversed(peers)])] if peers else []


def ring(me: int, size: int) -> list[Exchange]:
    right, left = (me + 1) % size, (me - 1) % size
    return [Exchange([(right, (me - 1 - k) % size)], [(left, (me - 2 - k) % size)]) for k in range(size - 1)]


def nhr(me: int, size: int) -> list[Exchange]:
    steps = []
    for step in range((size - 1).bit_length()):
        distance = 1 << step
        behind = range(distance, size, 2 * distance)
        sends = [((me - distance) % size, (me - gap) % size) for gap in behind]
        receives = [((me + distance) % size, (me + distance - gap) % size) for gap in behind]
        steps.append(Exchange(sends, receives))
    return steps


PLANNERS: dict[str, Callable[[int, int], list[Exchange]]] = {"mesh": mesh, "ring": ring, "nhr": nhr}


def plan(planner: str, op: str, me: int, size: int) -> list[Exchange]:
    steps = PLANNERS[planner](me, size)
    return steps if op == "reducescatter" else [Exchange(step.receives, step.sends) for step in reversed(steps)]
