"""Small configs, written from the models' public figures."""

import json
from pathlib import Path


def _decoder(model_type, layers, hidden, intermediate, heads, key_value_heads, vocabulary, **further):
    return {
        "model_type": model_type,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_attention_heads": heads,
        "num_key_value_heads": key_value_heads,
        "vocab_size": vocabulary,
        **further,
    }


DECODERS = {
    "llama-8b": _decoder("llama", 32, 4096, 14336, 32, 8, 128256),
    "qwen2-7b": _decoder("qwen2", 28, 3584, 18944, 28, 4, 152064),
    "mixtral": _decoder("mixtral", 32, 4096, 14336, 32, 8, 32000, num_local_experts=8, num_experts_per_tok=2),
    "qwen3-30b": _decoder(
        "qwen3_moe", 48, 2048, 6144, 32, 4, 151936,
        head_dim=128, num_experts=128, num_experts_per_tok=8, moe_intermediate_size=768,
    ),
    "deepseek-v3": _decoder(
        "deepseek_v3", 61, 7168, 18432, 128, 128, 129280,
        v_head_dim=128, n_routed_experts=256, num_experts_per_tok=8, moe_intermediate_size=2048,
        first_k_dense_replace=3, n_shared_experts=1,
        q_lora_rank=1536, kv_lora_rank=512, qk_nope_head_dim=128, qk_rope_head_dim=64,
    ),
    "qwen3-235b": _decoder(
        "qwen3_moe", 94, 4096, 12288, 64, 4, 151936,
        head_dim=128, num_experts=128, num_experts_per_tok=8, moe_intermediate_size=1536,
    ),
}  # fmt: skip
HYBRIDS = {
    "glm-5.3": _decoder(
        "glm5_next_text", 45, 4096, 12288, 64, 64, 154880,
        head_dim=0, v_head_dim=256, q_lora_rank=1536, kv_lora_rank=512, qk_nope_head_dim=256, qk_rope_head_dim=0,
        n_routed_experts=288, num_experts_per_tok=8, moe_intermediate_size=2048, n_shared_experts=1,
        first_k_dense_replace=3, index_n_heads=32, index_head_dim=128, index_kpool=4,
        linear_attn_config={"num_heads": 64, "head_dim": 128, "short_conv_kernel_size": 4},
    ),
    "ling-3": _decoder(
        "bailing_hybrid", 42, 2560, 6144, 32, 32, 157184,
        head_dim=128, v_head_dim=128, kv_lora_rank=512, qk_nope_head_dim=128, qk_rope_head_dim=64,
        num_experts=512, num_experts_per_tok=8, moe_intermediate_size=768, num_shared_experts=1,
        first_k_dense_replace=2, layer_group_size=6, short_conv_kernel_size=4,
    ),
}  # fmt: skip


def write_config(name, folder=Path(), **changes):
    path = folder / name / "config.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((DECODERS | HYBRIDS)[name] | changes))
    return path
