"""Proves a schedule by running it on symbols in place of data."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import pairwise, zip_longest

from hccl_bench.base.errors import ExitCode, Stop
from hccl_bench.base.units import name_ranks
from hccl_bench.operations.trees.steps import CCL, INPUT, OUTPUT, Slots, Span, TransferBatch

# A run of elements: its length, the position of the first in the whole buffer, and a bit for
# each rank whose input it contains. No bits: never written.
Run = tuple[int, int, int]


class ProofError(Stop):
    exit_code = ExitCode.FINDING


class _Buffer:
    def __init__(self, length: int, position: int = 0, sources: int = 0) -> None:
        self.length = length
        self.starts = [0]
        self.runs: dict[int, Run] = {0: (length, position, sources)}

    def _cut(self, at: int) -> None:
        if at not in self.runs and at != self.length:
            if not 0 <= at < self.length:
                raise ProofError(f"element {at} lies outside a buffer of {self.length}")
            index = bisect_right(self.starts, at)
            start = self.starts[index - 1]
            length, position, sources = self.runs[start]
            self.runs[start] = (at - start, position, sources)
            self.runs[at] = (start + length - at, position + at - start, sources)
            self.starts.insert(index, at)

    def read(self, start: int, length: int) -> list[Run]:
        if (run := self.runs.get(start)) and run[0] == length:
            return [run]
        self._cut(start)
        self._cut(start + length)
        inside = self.starts[bisect_left(self.starts, start) : bisect_left(self.starts, start + length)]
        return [self.runs[at] for at in inside]

    def write(self, start: int, runs: list[Run]) -> None:
        for length, position, sources in runs:
            for covered, _, _ in self.read(start, length):
                self.runs[start] = (covered, position, sources)
                start += covered
                position += covered


class _Rank:
    def __init__(self, collective: str, slots: Slots, rank: int) -> None:
        self.rank, self.collective, self.slots = rank, collective, slots
        gathers = collective == "allgather"
        outputs = {"allgather": slots.count, "reducescatter": slots.length, "allreduce": 0}
        self.buffers = {
            INPUT: _Buffer(slots.length if gathers else slots.count, rank * slots.length * gathers, 1 << rank),
            OUTPUT: _Buffer(outputs[collective]),
            CCL: _Buffer(min(slots.scratch(collective), slots.ccl_count)),
        }

    def read(self, span: Span) -> list[Run]:
        runs = self.buffers[span[0]].read(span[1], span[2])
        for run in runs:
            if not run[2]:
                raise ProofError(f"rank {self.rank} reads {span[0]}[{span[1]}:] before anything is written there")
        return runs

    def write(self, span: Span, runs: list[Run]) -> None:
        if span[0] == INPUT and self.collective != "allreduce":
            raise ProofError(f"rank {self.rank} overwrites its input")
        self.buffers[span[0]].write(span[1], runs)

    def reduce(self, target: Span, source: Span) -> None:
        start = target[1]
        for length, position, sources in self.read(source):
            for covered, held, present in self.read((target[0], start, length)):
                if held != position:
                    raise ProofError(f"rank {self.rank} reduces element {position} into element {held}")
                if present & sources:
                    raise ProofError(f"rank {self.rank} adds {_named(present & sources)} twice to element {held}")
                self.write((target[0], start, covered), [(covered, position, present | sources)])
                start += covered
                position += covered

    def check_result(self) -> None:
        slots = self.slots
        result = self.buffers[INPUT if self.collective == "allreduce" else OUTPUT]
        expected = self.rank * slots.length if self.collective == "reducescatter" else 0
        for length, position, sources in result.read(0, result.length):
            wanted = 1 << expected // slots.length if self.collective == "allgather" else (1 << slots.ranks) - 1
            if sources and position != expected:
                raise ProofError(f"rank {self.rank} ends with element {position} in the place of element {expected}")
            if sources != wanted:
                raise ProofError(f"rank {self.rank} ends without {_named(wanted & ~sources)} in element {expected}")
            expected += length


def _named(sources: int) -> str:
    return "the data of " + name_ranks(rank for rank in range(sources.bit_length()) if sources >> rank & 1)


def prove(collective: str, slots: Slots, schedules: list[list[TransferBatch]]) -> None:
    """Raises ProofError unless transfers match, nothing deadlocks, and every result is exactly right.

    A rank posts a step's transfers together, so if each step's sends and receives match in
    order, no rank can wait for ever.
    """
    ranks = [_Rank(collective, slots, rank) for rank in range(slots.ranks)]
    for number, steps in enumerate(zip_longest(*schedules, fillvalue=TransferBatch()), start=1):
        try:
            _run_step(ranks, steps)
        except ProofError as error:
            raise ProofError(f"step {number}: {error}") from None
    for rank in ranks:
        rank.check_result()


def _run_step(ranks: list[_Rank], steps: tuple[TransferBatch, ...]) -> None:
    inboxes: dict[int, dict[int, list[tuple[int, list[Run]]]]] = defaultdict(dict)
    for rank, step in zip(ranks, steps, strict=True):
        _check_no_race(rank.rank, step)
        for peer, span in reversed(step.sends):
            inboxes[peer].setdefault(rank.rank, []).append((span[2], rank.read(span)))
    for rank, step in zip(ranks, steps, strict=True):
        inbox = inboxes[rank.rank]
        for target, source in step.copies:
            rank.write(target, rank.read(source))
        for peer, span in step.receives:
            if not inbox.get(peer):
                raise ProofError(f"deadlock: rank {rank.rank} waits for data that rank {peer} does not send")
            length, runs = inbox[peer].pop()
            if length != span[2]:
                raise ProofError(f"rank {peer} sends {length} elements where rank {rank.rank} expects {span[2]}")
            rank.write(span, runs)
        for target, source in step.reductions:
            rank.reduce(target, source)
    for receiver, inbox in inboxes.items():
        for sender, left in inbox.items():
            if left:
                raise ProofError(f"deadlock: rank {sender} sends data that rank {receiver} does not receive")


def _check_no_race(rank: int, step: TransferBatch) -> None:
    """Checks that a step writes nothing twice, and nothing while it is being read."""
    written = sorted([span for _, span in step.receives] + [target for target, _ in step.copies])
    clashes = [b for a, b in pairwise(written) if a[0] == b[0] and a[1] + a[2] > b[1]]
    for buffer, start, length in {span for _, span in step.sends} | {source for _, source in step.copies}:
        index = bisect_left(written, (buffer, start + length, 0))
        if index and (last := written[index - 1])[0] == buffer and last[1] + last[2] > start:
            clashes.append(last)
    if clashes:
        raise ProofError(f"rank {rank} writes {clashes[0][0]}[{clashes[0][1]}:] while another transfer uses it")
