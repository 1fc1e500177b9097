"""Templates: a leaf's planned exchanges as transfers between real buffers, with no needless copy."""

from collections.abc import Iterator
from dataclasses import dataclass

from hccl_bench.operations.trees import peer_orders
from hccl_bench.operations.trees.ownership import Algorithm, FittedLeaf
from hccl_bench.operations.trees.steps import CCL, INPUT, OUTPUT, Slots, Span, TransferBatch

Transfers = list[tuple[int, int, int]]  # peer, slot, elements


@dataclass(frozen=True)
class Window:
    """The elements of every slot that a node works on, on one rank."""

    algorithm: Algorithm
    slots: Slots
    rank: int
    loop_start: int
    start: int
    length: int

    def exchanges(self, leaf: FittedLeaf) -> Iterator[tuple[Transfers, Transfers]]:
        members = self.algorithm.across(self.rank, leaf.active)
        offsets = [slot - self.rank for slot in self.algorithm.across(self.rank, leaf.before.spans - {*leaf.active})]
        room, stride, length = self.slots.count - self.start, self.slots.length, self.length

        def expand(units: list[tuple[int, int]]) -> Transfers:
            return [
                (members[peer], slot, elements)
                for peer, unit in units
                for offset in offsets
                if (elements := min(length, room - (slot := members[unit] + offset) * stride)) > 0
            ]

        for exchange in peer_orders.plan(leaf.planner, str(leaf.op), members.index(self.rank), len(members)):
            yield expand(exchange.sends), expand(exchange.receives)


def all_gather(window: Window, leaf: FittedLeaf) -> list[TransferBatch]:
    """Receives land where they belong. The rank's own slot is sent from the input."""
    in_place = window.algorithm.collective == "allreduce"
    buffer, own = (INPUT, None) if in_place else (OUTPUT, window.rank)
    stride, start = window.slots.length, window.start
    return [
        TransferBatch(
            [(peer, (INPUT, start, n) if slot == own else (buffer, slot * stride + start, n)) for peer, slot, n in out],
            [(peer, (buffer, slot * stride + start, n)) for peer, slot, n in arriving],
        )
        for out, arriving in window.exchanges(leaf)
    ]


def reduce_scatter(window: Window, leaf: FittedLeaf) -> list[TransferBatch]:
    """Returns a reduce-scatter's steps. It sums the rank's own slot in the output, and others in the CCL buffer.

    A slot's first contribution is received straight into that place and the input added to it.
    Later ones wait in CCL slots that hold nothing. Allreduce works in place instead.
    """
    in_place = window.algorithm.collective == "allreduce"
    rank, stride, start = window.rank, window.slots.length, window.start
    chunk, ccl_start = window.slots.chunk, window.start - window.loop_start
    begun = set(window.algorithm.across(rank, leaf.before.spans) if leaf.before.reduced and not in_place else ())

    def current(slot: int, n: int) -> Span:
        if slot not in begun:
            return INPUT, slot * stride + start, n
        return (OUTPUT, start, n) if slot == rank else (CCL, slot * chunk + ccl_start, n)

    steps = []
    for out, arriving in window.exchanges(leaf):
        step = TransferBatch([(peer, current(slot, n)) for peer, slot, n in out])
        firsts = set() if in_place else {slot for _, slot, _ in arriving} - begun
        begun |= firsts
        free = (slot for slot in range(window.slots.ranks) if slot not in begun or slot == rank)
        for peer, slot, n in arriving:
            if slot in firsts:
                firsts.remove(slot)
                landing, addend = current(slot, n), (INPUT, slot * stride + start, n)
            else:
                landing = addend = (CCL, next(free) * chunk + ccl_start, n)
            step.receives.append((peer, landing))
            step.reductions.append((current(slot, n), addend))
        begun.difference_update(slot for _, slot, _ in out)
        steps.append(step)
    return steps


TEMPLATES = {"allgather": all_gather, "reducescatter": reduce_scatter}
