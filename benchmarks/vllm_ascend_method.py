"""Our choice of the expert method against vllm-ascend's own function, over a grid of chips, layouts and tokens.

Usage: python benchmarks/vllm_ascend_method.py VLLM_ASCEND_CHECKOUT, at the tag v0.23.0. The file with the function
runs unchanged. What it imports is replaced by stand-ins that describe the chip and the layout, so vLLM is not needed.
"""

import importlib.util
import sys
from collections import Counter
from enum import Enum
from itertools import product
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

from common import state

from hccl_bench.models.decoder import parse_decoder
from hccl_bench.models.engines.engine import Traffic
from hccl_bench.models.engines.vllm_ascend import expert_method
from hccl_bench.models.layout import Layout
from tests.support.decoders import DECODERS

Chip = Enum("Chip", "A2 A3 A5 _310P")
CHIPS = {"A2": Chip.A2, "A3": Chip.A3, "950": Chip.A5}
METHODS = {"ALLGATHER": "all-gather", "MC2": "MC2", "ALLTOALL": "all-to-all"}
EXPERTS = [(8, 2), (128, 8), (256, 8), (384, 8), (512, 10)]  # in all, and for each token
TOKENS = (1, 24, 100, 101, 112, 113, 256, 257, 512, 513, 1024, 1025, 2048, 2049, 4096, 8192, 8193)
IMPORTED = (
    "torch vllm vllm.envs vllm.config vllm.distributed vllm.forward_context vllm.logger "
    "vllm_ascend vllm_ascend.envs vllm_ascend.ascend_config vllm_ascend.utils"
)


def load(checkout: Path) -> ModuleType:
    sys.modules.update({name: MagicMock() for name in IMPORTED.split()})
    spec = importlib.util.spec_from_file_location("theirs", checkout / "vllm_ascend/ascend_forward_context.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.AscendDeviceType = Chip
    module.is_moe_model = lambda config: True
    module.logger = SimpleNamespace(debug=lambda *arguments: None)
    module.get_ascend_config = lambda: SimpleNamespace(enable_prefill_mc2=False, enable_fused_mc2=0)
    return module


def their_method(module: ModuleType, traffic: Traffic) -> str:
    layout, experts = traffic.layout, traffic.decoder.experts
    config = SimpleNamespace(
        model_config=SimpleNamespace(
            get_num_experts=lambda: experts.count,
            hf_text_config=SimpleNamespace(num_experts_per_tok=experts.per_token),
        ),
        parallel_config=SimpleNamespace(
            tensor_parallel_size=layout.tp,
            pipeline_parallel_size=layout.pp,
            world_size_across_dp=layout.devices,
            enable_expert_parallel=layout.ep > 1,
        ),
        compilation_config=SimpleNamespace(cudagraph_capture_sizes=None),
    )
    module.get_ascend_device_type = lambda: CHIPS[traffic.family]
    module.get_ep_group = lambda: SimpleNamespace(world_size=layout.stage_devices)
    module._mc2_tokens_capacity = None  # a server sets it only once
    module.set_mc2_tokens_capacity(config, traffic.decode_batch, 1)
    return METHODS[module.select_moe_comm_method(traffic.tokens, config).name]


def main() -> None:
    module, chosen, differing = load(Path(sys.argv[1])), Counter(), []
    for count, per_token in EXPERTS:
        decoder = parse_decoder("", DECODERS["qwen3-30b"] | {"num_experts": count, "num_experts_per_tok": per_token})
        for tp, dp, pp, spread in product((1, 2, 4, 8, 16), (1, 2, 4, 8, 32), (1, 2), (False, True)):
            layout = Layout(tp, dp, tp * dp if spread else 1, pp)
            if layout.obstacle(decoder):
                continue
            for family, tokens, batch in product(CHIPS, TOKENS, (None, 100, 10_000)):
                traffic = Traffic(decoder, layout, tokens, family, mc2_tokens=batch)
                ours, theirs = expert_method(traffic, decoder.experts), their_method(module, traffic)
                chosen[family, theirs] += 1
                if ours != theirs:
                    differing.append(f"{family} {layout.title()} {tokens=} {batch=} {count=}: {ours}, not {theirs}")
    for (family, method), times in sorted(chosen.items()):
        print(f"{family}: {method} at {times} points")
    print(*differing[:10], sep="\n")
    state("points of the grid", chosen.total())
    state("points at which our method differs", len(differing), at_most=0)


if __name__ == "__main__":
    main()
