"""Our KV cache sizes against the tensors that transformers really caches, and against vllm-ascend's own code.

Usage: python benchmarks/kv_sizes.py VLLM_ASCEND_CHECKOUT, at the tag v0.23.0. It needs transformers 5.27 or later.

Each model has the attention that transformers gives its type by default, but few layers and small weights. It reads a
prompt on the CPU, and the bytes in its cache are counted. For latent attention, vllm-ascend's get_kv_cache_spec and
page_size_bytes run unchanged on stand-ins for vLLM's layers. This counts and does not time, so any machine will do.
"""

import ast
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import torch
import transformers
from common import state

from hccl_bench.models.decoder import parse_decoder
from hccl_bench.models.kv_cache import PAGE_TOKENS
from tests.support.decoders import DECODERS

CONTEXTS = (PAGE_TOKENS, 3 * PAGE_TOKENS)  # below and above the window
SMALL = {
    "num_hidden_layers": 6, "hidden_size": 256, "intermediate_size": 32, "moe_intermediate_size": 16,
    "vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
FEW = {"num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
GROUPED = {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 128}
LATENT = FEW | {"n_routed_experts": 4, "num_attention_heads": 4, "num_key_value_heads": 4}
MODELS = {
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 200},
    "mixtral": GROUPED,
    "qwen2": GROUPED | {"use_sliding_window": True, "sliding_window": 200, "max_window_layers": 2},
    "qwen3_moe": GROUPED | FEW | {"num_experts": 4},
    "gpt_oss": FEW | {"num_local_experts": 4, "sliding_window": 200},
    "llama4_text": GROUPED | {"num_local_experts": 2, "intermediate_size_mlp": 32, "attention_chunk_size": 200},
    "gemma4_text": {"sliding_window": 200, "hidden_size_per_layer_input": 0}
    | {"num_hidden_layers": 12, "num_kv_shared_layers": 2},
    "mimo_v2_flash": FEW | {"n_routed_experts": 4, "num_attention_heads": 8},
    "qwen3_next": FEW | {"num_experts": 4, "shared_expert_intermediate_size": 16},
    "deepseek_v3": LATENT,
    "deepseek_v32": LATENT | {"index_n_heads": 2},
    "deepseek_v4": FEW | {"n_routed_experts": 4, "num_attention_heads": 8, "index_n_heads": 2}
    | {"compress_ratios": [0, 4, 128, 4, 128, 4]},
    "glm5_next_text": LATENT | {"linear_num_heads": 4, "index_n_heads": 2},
    "bailing_hybrid": FEW | {"num_local_experts": 4, "num_attention_heads": 4, "num_key_value_heads": 4},
}  # fmt: skip


def our_bytes(values: dict, context: int, tp: int = 1) -> int:
    return sum(tensor.device_bytes(context, tp) for tensor in parse_decoder("", values).cache)


def held_bytes(held: object) -> int:
    """Adds up the floating-point tensors in a cache's layers. Values that are only a copy of the keys do not count."""
    tensors, waiting = {}, [dict(vars(layer)) for layer in held.layers]
    for layer in waiting:
        if isinstance(layer.get("keys"), torch.Tensor) and torch.equal(layer["keys"], layer["values"]):
            del layer["values"]
    while waiting:
        each = waiting.pop()
        if isinstance(each, dict | list | tuple):
            waiting += each.values() if isinstance(each, dict) else each
        elif isinstance(each, torch.Tensor) and each.is_floating_point():
            tensors[each.data_ptr()] = each.nbytes
    return sum(tensors.values())


def against_transformers(model_type: str) -> bool:
    config = transformers.AutoConfig.for_model(model_type, **SMALL | MODELS[model_type])
    model, equal = transformers.AutoModel.from_config(config, dtype=torch.bfloat16).eval(), True
    for context in CONTEXTS:
        with torch.no_grad():
            theirs = held_bytes(model(torch.randint(3, 64, (1, context)), use_cache=True).past_key_values)
        ours = our_bytes(config.to_dict() | MODELS[model_type], context)
        print(f"{model_type:16} {context:4} tokens: {ours:>12,} against {theirs:>12,}", flush=True)
        equal &= ours == theirs
    return equal


def definition(path: Path, name: str) -> ast.Module:
    found = next(node for node in ast.walk(ast.parse(path.read_text())) if getattr(node, "name", "") == name)
    future = ast.parse("from __future__ import annotations").body
    return ast.Module([*future, found], [])


@dataclass(frozen=True, kw_only=True)
class MLAAttentionSpec:
    block_size: int
    num_kv_heads: int
    head_size: int
    dtype: torch.dtype
    cache_dtype_str: str | None = None


class MLAAttention(SimpleNamespace):
    """Stands in for vLLM's layer, which caches one head of the latent and the rotary part."""

    def get_kv_cache_spec(self, config: object) -> MLAAttentionSpec:
        return MLAAttentionSpec(block_size=PAGE_TOKENS, num_kv_heads=1, head_size=self.head_size, dtype=torch.bfloat16)


def vllm_ascend_page_bytes(checkout: Path, values: dict) -> int:
    """Returns one page of all layers, on one rank."""
    config, sparse = SimpleNamespace(**values), "index_head_dim" in values
    widths = config.kv_lora_rank, config.qk_rope_head_dim
    kinds = values.get("indexer_types", ["full"] * config.num_hidden_layers)
    layers = {
        str(place): MLAAttention(head_size=sum(widths), impl=SimpleNamespace(has_indexer=sparse and kind != "shared"))
        for place, kind in enumerate(kinds)
    }
    names = {
        "__name__": __name__, "torch": torch, "dataclass": dataclass, "field": field, "defaultdict": defaultdict,
        "MLAAttentionSpec": MLAAttentionSpec, "MLAAttention": MLAAttention, "Attention": type("Attention", (), {}),
        "AttentionLayerBase": object, "get_layers_from_vllm_config": lambda *_: layers, "has_ec_transfer": bool,
        "get_dtype_size": lambda dtype: dtype.itemsize,
        "_get_c8_k_cache_dtype": lambda: torch.int8, "_get_c8_k_scale_cache_dtype": lambda: torch.float16,
    }  # fmt: skip
    for file, name in (
        ("core/kv_cache_interface", "AscendMLAAttentionSpec"),
        ("worker/model_runner_v1", "get_kv_cache_spec"),
    ):
        path = checkout / f"vllm_ascend/{file}.py"
        exec(compile(definition(path, name), path, "exec"), names)
    runner = SimpleNamespace(
        vllm_config=SimpleNamespace(cache_config=SimpleNamespace(cache_dtype="auto")),
        model_config=SimpleNamespace(hf_text_config=config),
        use_compress=False,
        use_sparse=sparse,
        sparse_head_dim=(*widths, values.get("index_head_dim")),
        block_size=PAGE_TOKENS,
        kv_cache_dtype=torch.bfloat16,
        sfa_dcp_replicated_indexer_size=1,
    )
    return sum(spec.page_size_bytes for spec in names["get_kv_cache_spec"](runner).values())


def against_vllm_ascend(checkout: Path, name: str, values: dict) -> bool:
    theirs = 256 * vllm_ascend_page_bytes(checkout, values)
    ours = {our_bytes(values, 256 * PAGE_TOKENS, tp) for tp in (1, 4, 16)}
    print(f"{name:16} 32,768 tokens on each rank: {max(ours):>14,} against {theirs:>14,}")
    return ours == {theirs}


def main() -> None:
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    deepseek = DECODERS["deepseek-v3"]
    sparse = deepseek | {"model_type": "deepseek_v32", "index_head_dim": 128}
    sharing = sparse | {
        "model_type": "glm_moe_dsa",
        "indexer_types": ["full", "shared", "shared", "shared"] * 15 + ["full"],
    }
    latent = {"deepseek_v3": deepseek, "deepseek_v32": sparse, "shared indexers": sharing}
    equal = sum(against_vllm_ascend(Path(sys.argv[1]), name, values) for name, values in latent.items())
    state(f"forms of latent attention that equal vllm-ascend's, of {len(latent)}", equal, at_least=len(latent))
    equal = sum(map(against_transformers, sys.argv[2:] or MODELS))
    state(
        f"architectures that equal transformers {transformers.__version__}", equal, at_least=len(sys.argv[2:] or MODELS)
    )


if __name__ == "__main__":
    main()
