"""The flat schedule that a tree compiles to, the buffers that it refers to, and what it puts on the links."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

INPUT, OUTPUT, CCL = "input", "output", "ccl"

Span = tuple[str, int, int]  # buffer, first element, length


@dataclass(slots=True)
class TransferBatch:
    """One step of a schedule. Its transfers are posted together, beside its copies and before its reductions."""

    sends: list[tuple[int, Span]] = field(default_factory=list)  # (peer, source)
    receives: list[tuple[int, Span]] = field(default_factory=list)  # (peer, target)
    copies: list[tuple[Span, Span]] = field(default_factory=list)  # (target, source)
    reductions: list[tuple[Span, Span]] = field(default_factory=list)  # target = target op source

    def absorb(self, other: "TransferBatch") -> None:
        self.sends += other.sends
        self.receives += other.receives
        self.copies += other.copies
        self.reductions += other.reductions


@dataclass(frozen=True)
class Slots:
    """How a buffer of `count` elements divides into a slot per rank, and passes through the CCL buffer."""

    ranks: int
    count: int
    ccl_count: int

    @property
    def length(self) -> int:
        """Elements in a slot. Where the count does not divide, the last slots are shorter or empty."""
        return -(-self.count // self.ranks)

    @property
    def chunk(self) -> int:
        """Elements of each slot that one loop handles; 0 if the CCL buffer is too small."""
        return min(self.length, self.ccl_count // self.ranks)

    @property
    def loops(self) -> range:
        return range(0, self.length, self.chunk)

    def scratch(self, collective: str) -> int:
        """Returns the elements of the CCL buffer in use. An all-gather receives straight into its output."""
        return 0 if collective == "allgather" else self.chunk * self.ranks


@dataclass(frozen=True)
class Traffic:
    steps: list[list[int]]  # for each step and level, the most bytes that any one rank sends

    def level_steps(self, level: int) -> int:
        return sum(step[level] > 0 for step in self.steps)

    def level_bytes(self, level: int) -> int:
        return sum(step[level] for step in self.steps)

    def predict_us(self, links: Sequence[tuple[float, float]]) -> float:
        """Predicts the time from each level's (latency in us, GB/s). A step lasts as long as its slowest level."""
        return sum(
            max(
                (latency + sent / gb_s / 1e3 for sent, (latency, gb_s) in zip(step, links, strict=True) if sent),
                default=0,
            )
            for step in self.steps
        )


def traffic(schedules: list[list[TransferBatch]], sizes: tuple[int, ...], itemsize: int) -> Traffic:
    """Adds up the schedules' transfers. Each counts on the outermost level on which its two ranks differ."""
    blocks = [prod(sizes[: level + 1]) for level in range(len(sizes))]
    busiest = [[0] * len(sizes) for _ in schedules[0]]
    for rank, schedule in enumerate(schedules):
        for most, step in zip(busiest, schedule, strict=True):
            sent = [0] * len(sizes)
            for peer, (_, _, length) in step.sends:
                level = 0
                while peer // blocks[level] != rank // blocks[level]:
                    level += 1
                sent[level] += length * itemsize
            most[:] = map(max, most, sent)
    return Traffic(busiest)
