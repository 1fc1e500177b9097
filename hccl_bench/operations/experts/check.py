"""The check of dispatch and combine on one rank.

Tokens have all the bits of their dtype, so a sum of many copies would be rounded. Each pass therefore gives a weight to
only one or two of a token's experts, and the passes go through all of them.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hccl_bench.operations.exact_operands import Bits, to_bits
from hccl_bench.operations.experts.on_rank import ExpertsOnRank
from hccl_bench.operations.matmul_data import first_wrong, read_rows, row_chunks, scrambled, write_rows
from hccl_bench.operations.patterns import POISON, Indices, MovePattern

_SCALES = 2.0 ** np.arange(-4, 4)  # powers of two, so that quantising rounds nothing
_LARGEST_INT8 = 127


def check_experts(rank: ExpertsOnRank, run: Callable[[], None], pulse: Callable[[], None]) -> str | None:
    shape, context = rank.shape, rank.context
    # 2x - x is exact in any order. Quantised tokens come back as different rows, whose sum is not.
    weights = (1,) if rank.quantized or shape.per_token == 1 else (2, -1)
    pattern = MovePattern(context.workload.itemsize, shape.hidden)
    repeats = 1 if pattern.well_sampled else pattern.phases
    count = max(-(-shape.per_token // len(weights)) * repeats, pattern.phases)
    mismatch = None
    for number in range(count):  # all of them, since the other ranks go on
        one_pass = _Pass(rank, pattern, context.variant * count + number, pulse)
        first_choice = (np.arange(shape.tokens) + number // repeats * len(weights)) % shape.per_token
        one_pass.fill(first_choice, weights)
        run()
        if not mismatch and number < pattern.phases:
            mismatch = one_pass.wrong_dispatch()
        mismatch = mismatch or one_pass.wrong_combine(first_choice)
    return mismatch


@dataclass(frozen=True)
class _Pass:
    rank: ExpertsOnRank
    pattern: MovePattern
    turn: int
    pulse: Callable[[], None]

    def fill(self, first_choice: Indices, weights: tuple[int, ...]) -> None:
        rank, torch = self.rank, self.rank.context.torch
        table = np.zeros(rank.ids.shape, np.float32)
        for step, weight in enumerate(weights):
            table[np.arange(len(table)), (first_choice + step) % rank.shape.per_token] = weight
        rank.write_routing(table)
        write_rows(torch, rank.tokens, self._own_tokens, self.pulse)
        if rank.quantized:
            experts = np.sort(rank.routing.arrivals(rank.context.rank)[2])
            outputs = rank.rows("expert output").narrow(0, 0, len(experts))
            write_rows(torch, outputs, lambda rows: self._expert_outputs(experts[rows]), self.pulse)
        for stale in rank.context.results.values():
            if stale.numel():
                stale.view(torch.uint8).fill_(POISON)

    def wrong_dispatch(self) -> str | None:
        """Checks that each expert holds exactly its tokens, in any order."""
        context = self.rank.context
        sender, token, expert = self.rank.routing.arrivals(context.rank)
        by_expert = np.argsort(expert, kind="stable")
        found = Counter(zip(expert[by_expert], map(hash, self._arrived(len(expert))), strict=True))
        for at in by_expert:
            wanted = expert[at], hash(self._as_dispatched(int(sender[at]), token[at : at + 1]))
            if not found[wanted]:
                owner = context.members[sender[at]]
                return f"after dispatch, expert {expert[at]} lacks token {token[at]} of rank {owner}, or has it altered"
            found[wanted] -= 1
            self.pulse()
        return None

    def wrong_combine(self, first_choice: Indices) -> str | None:
        def expected(rows: Indices) -> Bits:
            if self.rank.quantized:
                return self._expert_outputs(self.rank.ids[rows, first_choice[rows]])
            return self._own_tokens(rows)

        mismatch = first_wrong(self.rank.context.results["combined"], expected, self.pulse)
        return mismatch and f"after combine, {mismatch}"

    def _own_tokens(self, tokens: Indices) -> Bits:
        rank = self.rank
        if not rank.quantized:
            return self.pattern.rows(rank.context.rank, tokens, rank.shape.hidden, self.turn)
        values, scales = self._quantized(rank.context.rank, tokens)
        if rank.native:
            return to_bits(values * scales, rank.context.workload.dtype)
        return np.hstack([values, scales.view(np.int8)])

    def _quantized(self, sender: int, tokens: Indices) -> tuple[Bits, Bits]:
        """Returns the int8 rows and their scales. One element of each row is 127, which fixes the scale."""
        hidden = self.rank.shape.hidden
        values = MovePattern(1, hidden).rows(sender, tokens, hidden, self.turn).view(np.int8)
        values[np.arange(len(tokens)), (tokens + self.turn) % hidden] = _LARGEST_INT8
        scales = _SCALES[scrambled(tokens + self.turn, sender) % len(_SCALES)]
        return values, scales.astype(np.float32)[:, None]

    def _as_dispatched(self, sender: int, token: Indices) -> bytes:
        if self.rank.quantized:
            return _with_scale(*self._quantized(sender, token))
        return self.pattern.rows(sender, token, self.rank.shape.hidden, self.turn).tobytes()

    def _arrived(self, count: int) -> Iterator[bytes]:
        results, hidden = self.rank.context.results, self.rank.shape.hidden
        for rows in row_chunks(count, hidden):
            found = read_rows(results["dispatched"], rows)
            if not self.rank.quantized:
                yield from (row.tobytes() for row in found)
            else:
                scales = read_rows(results["scales"], rows) if self.rank.native else found[:, hidden:].copy()
                yield from map(_with_scale, found[:, :hidden], scales.view(np.float32))
            self.pulse()

    def _expert_outputs(self, experts: Indices) -> Bits:
        """Returns the experts' outputs.

        Each has one row for all its tokens, whose order is not known before the call.
        """
        hidden = self.rank.shape.hidden
        return self.pattern.elements(0, experts, np.arange(hidden), hidden, self.turn)


def _with_scale(values: Bits, scale: Bits) -> bytes:
    """Returns a row's bytes with its scale in half precision, since a chip's division may differ in the last bits."""
    with np.errstate(over="ignore", invalid="ignore"):
        return values.tobytes() + scale.astype(np.float16).tobytes()
