"""One rank's dispatch and combine: its data, and its calls in both forms. The experts do no work."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hccl_bench.operations.calls import Call
from hccl_bench.operations.experts.routing import routing_of
from hccl_bench.operations.experts.shape import SCALE_BYTES
from hccl_bench.operations.matmul_data import fill_dense
from hccl_bench.operations.operation import RankContext
from hccl_bench.operations.patterns import Indices

_DYNAMIC_QUANTIZATION = 2  # torch-npu's quant_mode for int8 with a scale for each token


class ExpertsOnRank:
    def __init__(self, context: RankContext) -> None:
        case = context.workload.case
        self.context, self.routing = context, routing_of(context.workload)
        self.shape, self.ids = self.routing.shape, self.routing.expert_ids[context.rank]
        self.native, self.quantized = case.algorithm == "native", case.quantize == "int8"

    def rows(self, name: str) -> Any:
        return self.context.typed(name).view(-1, self.shape.hidden)

    def _sent_rows(self, name: str) -> Any:
        """Returns a buffer of the composed dispatch. A quantised row is int8, followed by its scale."""
        if not self.quantized:
            return self.rows(name)
        return self.context.typed(name, "int8").view(-1, self.shape.hidden + SCALE_BYTES)

    @property
    def tokens(self) -> Any:
        return self.rows("tokens") if self.native else self._sent_rows("tokens")

    def _numbers(self, name: str) -> Any:
        return self.context.typed(name, ("float32" if self.native else "") if name == "weights" else "int32")

    def _orders(self) -> dict[str, Indices]:
        """Returns the composed form's permutations."""
        by_expert = np.argsort(self.ids.ravel(), kind="stable")
        regrouping = np.argsort(self.routing.arrivals(self.context.rank)[2], kind="stable")
        return {
            "send order": by_expert // self.shape.per_token,
            "expert order": regrouping,
            "return order": np.argsort(regrouping),
            "token order": np.argsort(by_expert),
        }

    def write_routing(self, weights: NDArray[Any]) -> None:
        numbers = {"weights": weights} | ({"ids": self.ids} if self.native else self._orders())
        for name, values in numbers.items():
            target = self._numbers(name)
            target.copy_(self.context.torch.from_numpy(values.ravel()).to(target.dtype))

    def fill(self) -> None:
        self.write_routing(np.full(self.ids.shape, 1 / self.shape.per_token))
        if self.native or not self.quantized:
            fill_dense(self.context.torch, self.tokens)
        if self.quantized and len(outputs := self.rows("expert output")):
            fill_dense(self.context.torch, outputs)

    def calls(self) -> tuple[Call, Call]:
        return self._native_calls() if self.native else self._composed_calls()

    def _native_calls(self) -> tuple[Call, Call]:
        context, shape, results = self.context, self.shape, self.context.results
        ids, weights = (self._numbers(name).view(self.ids.shape) for name in ("ids", "weights"))
        tokens, outputs = self.tokens, self.rows("expert output") if self.quantized else None
        handed_on: dict[str, Any] = {}
        common = {
            "expert_scales": weights,
            "group_ep": context.communicator_name(context.private_group),
            "ep_world_size": shape.ranks,
            "ep_rank_id": context.rank,
            "moe_expert_num": shape.experts,
        } | self._algorithm_argument()
        # An A3 insists on the arguments of tensor parallelism, even for a group of one. An A2 has no such arguments.
        on_a2 = context.vendor.npu.get_device_name().startswith("Ascend910B")
        if not on_a2:
            common |= {"group_tp": common["group_ep"], "tp_world_size": 1, "tp_rank_id": 0}
        quant_mode = _DYNAMIC_QUANTIZATION if self.quantized else 0

        def dispatch() -> None:
            returned = context.vendor.npu_moe_distribute_dispatch_v2(tokens, ids, quant_mode=quant_mode, **common)
            results["dispatched"] = returned[0]
            if quant_mode:
                results["scales"] = returned[1]
            handed_on.update(assist_info_for_combine=returned[2], ep_send_counts=returned[4], expand_scales=returned[6])
            if not on_a2:
                handed_on["tp_send_counts"] = returned[5]

        def combine() -> None:
            results["combined"] = context.vendor.npu_moe_distribute_combine_v2(
                results["dispatched"] if outputs is None else outputs, ids, **handed_on, **common
            )

        return dispatch, combine

    def _algorithm_argument(self) -> dict[str, str]:
        """Returns the argument comm_alg, if torch-npu has it. Release 7.1 takes the algorithm from the environment."""
        asked = self.context.workload.case.comm_alg
        schema = self.context.torch.ops.npu.npu_moe_distribute_dispatch_v2.default._schema
        return {"comm_alg": asked} if asked != "default" and "comm_alg" in str(schema) else {}

    def _composed_calls(self) -> tuple[Call, Call]:
        context, shape, torch = self.context, self.shape, self.context.torch
        sends, receives = self.routing.sends(context.rank), self.routing.receives(context.rank)

        def permute(source: Any, order: str, target: Any) -> list[Call]:
            return [partial(torch.index_select, source, 0, self._numbers(order), out=target)] if len(target) else []

        def exchange(target: Any, source: Any, *splits: list[int]) -> Call:
            return partial(torch.distributed.all_to_all_single, target, source, *splits, group=context.group)

        outgoing, incoming, dispatched = map(self._sent_rows, ("outgoing", "incoming", "dispatched"))
        there = [
            *permute(self.tokens, "send order", outgoing),
            exchange(incoming, outgoing, receives, sends),
            *permute(incoming, "expert order", dispatched),
        ]
        outputs, leaving, arriving = dispatched, incoming, outgoing
        if self.quantized:  # the rows on the way back have another width
            outputs, leaving, arriving = map(self.rows, ("expert output", "leaving", "arriving"))
        returned, combined = self.rows("returned"), self.rows("combined")
        weights = self._numbers("weights").view(shape.tokens, 1, -1)
        by_token = returned.view(shape.tokens, shape.per_token, -1)
        back: list[Call] = [
            *permute(outputs, "return order", leaving),
            exchange(arriving, leaving, sends, receives),
            *permute(arriving, "token order", returned),
            partial(torch.bmm, weights, by_token, out=combined.view(shape.tokens, 1, -1)),
        ]
        context.results.update(dispatched=dispatched, combined=combined)
        return partial(_in_turn, there), partial(_in_turn, back)


def _in_turn(calls: list[Call]) -> None:
    for call in calls:
        call()
