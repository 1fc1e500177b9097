"""One rank's dispatch and combine: its data, its calls in both forms, and its check. The experts change nothing."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hccl_bench.operations.calls import Call
from hccl_bench.operations.experts.routing import routing_of
from hccl_bench.operations.matmul_data import (
    EXACT_UP_TO,
    Indices,
    Rows,
    fill_dense,
    first_wrong,
    row_chunks,
    scrambled,
    write_rows,
)
from hccl_bench.operations.operation import RankContext
from hccl_bench.operations.patterns import POISON

_HEAVIEST = 2  # of the weights


class ExpertsOnRank:
    def __init__(self, context: RankContext) -> None:
        self._context, self._routing = context, routing_of(context.workload)
        self._shape, self._native = self._routing.shape, context.workload.case.algorithm == "native"
        self._ids = self._routing.expert_ids[context.rank]
        self._weights = 1 + scrambled(np.arange(self._ids.size), context.rank).reshape(self._ids.shape) % _HEAVIEST

    def _rows(self, name: str) -> Any:
        return self._context.typed(name).view(-1, self._shape.hidden)

    def _numbers(self, name: str) -> Any:
        context = self._context
        return context.typed(name, ("float32" if self._native else "") if name == "weights" else "int32")

    def _orders(self) -> dict[str, Indices]:
        """The composed form's permutations."""
        by_expert = np.argsort(self._ids.ravel(), kind="stable")
        regrouping = np.argsort(self._routing.arrivals(self._context.rank)[2], kind="stable")
        return {
            "send order": by_expert // self._shape.per_token,
            "expert order": regrouping,
            "return order": np.argsort(regrouping),
            "token order": np.argsort(by_expert),
        }

    def _write_routing(self) -> None:
        numbers = {"weights": self._weights} | ({"ids": self._ids} if self._native else self._orders())
        for name, values in numbers.items():
            target = self._numbers(name)
            target.copy_(self._context.torch.from_numpy(values.ravel()).to(target.dtype))

    def fill(self) -> None:
        self._write_routing()
        fill_dense(self._context.torch, self._rows("tokens"))

    def calls(self) -> tuple[Call, Call]:
        return self._native_calls() if self._native else self._composed_calls()

    def _native_calls(self) -> tuple[Call, Call]:
        context, shape, results = self._context, self._shape, self._context.results
        ids, weights = (self._numbers(name).view(self._ids.shape) for name in ("ids", "weights"))
        tokens = self._rows("tokens")
        handed_on: dict[str, Any] = {}
        group = {
            "group_ep": context.communicator_name(context.private_group),
            "ep_world_size": shape.ranks,
            "ep_rank_id": context.rank,
            "moe_expert_num": shape.experts,
        }

        def dispatch() -> None:
            returned = context.vendor.npu_moe_distribute_dispatch_v2(tokens, ids, expert_scales=weights, **group)
            results["dispatched"] = returned[0]
            handed_on.update(assist_info_for_combine=returned[2], ep_send_counts=returned[4], expand_scales=returned[6])

        def combine() -> None:
            results["combined"] = context.vendor.npu_moe_distribute_combine_v2(
                results["dispatched"], ids, expert_scales=weights, **handed_on, **group
            )

        return dispatch, combine

    def _composed_calls(self) -> tuple[Call, Call]:
        context, shape, torch = self._context, self._shape, self._context.torch
        sends, receives = self._routing.counts[context.rank].tolist(), self._routing.counts[:, context.rank].tolist()
        outgoing, incoming, returned = self._rows("outgoing"), self._rows("incoming"), self._rows("returned")
        dispatched, combined = self._rows("dispatched"), self._rows("combined")
        context.results.update(dispatched=dispatched, combined=combined)

        def permute(source: Any, order: str, target: Any) -> list[Call]:
            return [partial(torch.index_select, source, 0, self._numbers(order), out=target)] if len(target) else []

        def exchange(target: Any, source: Any, *splits: list[int]) -> Call:
            return partial(torch.distributed.all_to_all_single, target, source, *splits, group=context.group)

        weights = self._numbers("weights").view(shape.tokens, 1, -1)
        by_token = returned.view(shape.tokens, shape.per_token, -1)
        there = [
            *permute(self._rows("tokens"), "send order", outgoing),
            exchange(incoming, outgoing, receives, sends),
            *permute(incoming, "expert order", dispatched),
        ]
        back: list[Call] = [
            *permute(dispatched, "return order", incoming),
            exchange(outgoing, incoming, sends, receives),
            *permute(outgoing, "token order", returned),
            partial(torch.bmm, weights, by_token, out=combined.view(shape.tokens, 1, -1)),
        ]
        return partial(_in_turn, there), partial(_in_turn, back)

    def check(self, run: Callable[[], None], pulse: Callable[[], None]) -> str | None:
        context, me = self._context, self._context.rank
        values = Rows(self._shape.hidden, min(EXACT_UP_TO // (_HEAVIEST * self._shape.per_token), 127), context.variant)
        self._write_routing()
        write_rows(context.torch, self._rows("tokens"), partial(values.of, me), pulse)
        for stale in context.results.values():
            if stale.numel():
                stale.view(context.torch.uint8).fill_(POISON)
        run()
        if mismatch := self._wrong_dispatch(values, pulse):
            return f"after dispatch, {mismatch}"
        sums = self._weights.sum(axis=1)
        mismatch = first_wrong(context.results["combined"], lambda at: values.of(me, at) * sums[at, None], pulse)
        return mismatch and f"after combine, {mismatch}"

    def _wrong_dispatch(self, values: Rows, pulse: Callable[[], None]) -> str | None:
        """Each expert must hold exactly its tokens. Their order within an expert is the backend's affair."""
        sender, token, expert = self._routing.arrivals(self._context.rank)
        by_expert = np.argsort(expert, kind="stable")
        found: Counter[tuple[int, int]] = Counter()
        for rows in row_chunks(len(expert), self._shape.hidden):
            chunk = self._context.results["dispatched"].narrow(0, int(rows[0]), len(rows)).cpu().float().numpy()
            found.update((expert[by_expert[at]], hash(row.tobytes())) for at, row in zip(rows, chunk, strict=True))
            pulse()
        for at in by_expert:
            wanted = expert[at], hash(values.of(int(sender[at]), token[at : at + 1]).astype(np.float32).tobytes())
            if not found[wanted]:
                return f"expert {expert[at]} lacks token {token[at]} of rank {self._context.members[sender[at]]}"
            found[wanted] -= 1
            pulse()
        return None


def _in_turn(calls: list[Call]) -> None:
    for call in calls:
        call()
