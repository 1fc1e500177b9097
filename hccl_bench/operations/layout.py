"""Where each element of a collective comes from and goes to, on one rank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

Matrix = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Counts:
    """The element counts of one case. Ranks here are places in the group."""

    n: int
    whole: int
    root: int = 0
    matrix: Matrix | None = None  # uneven splits: a row per sender, or one row of shares

    def sends(self, rank: int) -> list[int]:
        return list(self.matrix[rank % len(self.matrix)]) if self.matrix else [self.whole // self.n] * self.n

    def receives(self, rank: int) -> list[int]:
        if not self.matrix:
            return self.sends(rank)
        return [self.matrix[sender % len(self.matrix)][rank] for sender in range(self.n)]

    def sent_before(self, sender: int, receiver: int) -> int:
        return sum(self.sends(sender)[:receiver]) if self.matrix else receiver * (self.whole // self.n)

    @property
    def shares(self) -> list[int]:
        return self.sends(0)


@dataclass(frozen=True)
class Piece:
    """A stretch of the output, and the input that it must equal."""

    at: int
    length: int
    source: int | None  # None: the reduction over all ranks
    source_at: int


@dataclass(frozen=True)
class Layout:
    input: int
    output: int | None  # None: the result replaces the input
    pieces: Callable[[], list[Piece]]  # lazy, since planning needs only the counts


def _in_order(lengths: list[int], source_at: Callable[[int], int]) -> list[Piece]:
    starts = accumulate(lengths, initial=0)
    return [Piece(at, length, s, source_at(s)) for s, (at, length) in enumerate(zip(starts, lengths, strict=False))]


def _own_share(counts: Counts, rank: int) -> int:
    return counts.matrix[0][rank] if counts.matrix else counts.whole // counts.n


def all_reduce(c: Counts, rank: int) -> Layout:
    return Layout(c.whole, None, lambda: [Piece(0, c.whole, None, 0)])


def reduce(c: Counts, rank: int) -> Layout:
    return Layout(c.whole, None, lambda: [Piece(0, c.whole, None, 0)] if rank == c.root else [])


def broadcast(c: Counts, rank: int) -> Layout:
    return Layout(c.whole, None, lambda: [Piece(0, c.whole, c.root, 0)])


def all_gather(c: Counts, rank: int) -> Layout:
    return Layout(_own_share(c, rank), c.whole, lambda: _in_order(c.shares, lambda _: 0))


def reduce_scatter(c: Counts, rank: int) -> Layout:
    share = _own_share(c, rank)
    return Layout(c.whole, share, lambda: [Piece(0, share, None, c.sent_before(0, rank))])


def scatter(c: Counts, rank: int) -> Layout:
    share = _own_share(c, rank)
    return Layout(c.whole if rank == c.root else 0, share, lambda: [Piece(0, share, c.root, rank * share)])


def all_to_all(c: Counts, rank: int) -> Layout:
    sent, received = (sum(c.sends(rank)), sum(c.receives(rank))) if c.matrix else (c.whole, c.whole)
    return Layout(sent, received, lambda: _in_order(c.receives(rank), lambda sender: c.sent_before(sender, rank)))


def ring_shift(c: Counts, rank: int) -> Layout:
    return Layout(c.whole, c.whole, lambda: [Piece(0, c.whole, (rank - 1) % c.n, 0)])
