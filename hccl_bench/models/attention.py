"""Counts the parameters of each kind of attention."""

from typing import NamedTuple

from hccl_bench.models.config import Config


class Attention(NamedTuple):
    split: int  # the parameters that tensor parallelism divides
    replicated: int
    key_value: int = 0  # the part of `split` that makes keys and values, and is divided only by whole heads


def grouped(config: Config, *, bias: bool = False, head_norms: bool = False, gated: bool = False) -> Attention:
    """Counts grouped-query attention. `bias` is on the queries, keys and values, and a gate doubles the queries."""
    hidden, heads, size = config.hidden_size, config.heads, config.head_size
    value_size = config.figure("v_head_dim", default=size)
    projected = heads * size * (1 + gated) + config.key_value_heads * (size + value_size)
    all_biases = bool(config.values.get("attention_bias") or config.values.get("bias"))
    split = hidden * (projected + heads * value_size) + projected * (bias or all_biases)
    key_value = hidden * config.key_value_heads * (size + value_size)
    return Attention(split, 2 * size * head_norms + hidden * (all_biases and not bias), key_value)


def latent(config: Config) -> Attention:
    """Counts DeepSeek's multi-head latent attention, with the indexer of its sparse form."""
    if not (rank := config.optional("kv_lora_rank")):
        return grouped(config)
    hidden, heads, query_rank = config.hidden_size, config.heads, config.optional("q_lora_rank")
    plain, rotary, value = map(config.optional, ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
    split = heads * ((query_rank or hidden) * (plain + rotary) + rank * (plain + value) + value * hidden)
    index_heads, index_size = config.optional("index_n_heads"), config.optional("index_head_dim")
    indexer = query_rank * index_heads * index_size + hidden * (index_size + index_heads)
    return Attention(split, (hidden + 1) * (query_rank + rank) + hidden * rotary + indexer)


def compressed(config: Config) -> Attention:
    """Counts DeepSeek-V4's attention, without its compressors and indexers."""
    hidden, width = config.hidden_size, config.heads * config.head_size
    query_rank, output_rank = config.optional("q_lora_rank"), config.optional("o_lora_rank")
    split = (query_rank + output_rank) * width + config.optional("o_groups") * output_rank * hidden
    return Attention(split, hidden * (query_rank + config.head_size))


def gated_delta(config: Config) -> Attention:
    """Counts the linear attention of Qwen3-Next and Qwen3.5."""
    value_heads = config.optional("linear_num_value_heads")
    keys = config.optional("linear_num_key_heads") * config.optional("linear_key_head_dim")
    values = value_heads * config.optional("linear_value_head_dim")
    convolution = (2 * keys + values) * config.optional("linear_conv_kernel_dim")
    return Attention(config.hidden_size * (2 * keys + 3 * values + 2 * value_heads) + convolution, 0)


class LinearHeads(NamedTuple):
    heads: int
    size: int
    kernel: int  # of the convolution; 0 if there is none


def linear_heads(config: Config) -> LinearHeads:
    """Reads the shape of the linear attention of GLM-5.3 and Ling."""
    nested = config.part("linear_attn_config")
    return LinearHeads(
        nested.optional("num_heads") or config.optional("linear_num_heads") or config.heads,
        nested.optional("head_dim") or config.optional("linear_head_dim") or config.head_size,
        nested.optional("short_conv_kernel_size")
        or config.optional("linear_conv_kernel_dim", "short_conv_kernel_size"),
    )


def linear(config: Config, *, narrow_gates: bool) -> Attention:
    """Counts Kimi's delta attention, which has two gates. Ling 2.5's form has one gate, and no convolution."""
    hidden, (heads, size, kernel) = config.hidden_size, linear_heads(config)
    width = heads * size
    if not kernel:
        return Attention(5 * hidden * width, 0)
    split = hidden * (4 * width + heads) + 3 * width * kernel + 2 * width * (size if narrow_gates else hidden)
    return Attention(split, 2 * hidden * size * narrow_gates)


def gemma_global(config: Config) -> Attention:
    """Counts a full-attention layer of Gemma 4, which has wider heads and may use its keys as values."""
    size, shared = config.figure("global_head_dim", default=config.head_size), config.values.get("attention_k_eq_v")
    stored = config.figure("num_global_key_value_heads", default=config.key_value_heads)
    heads = 2 * config.heads + (stored if shared else 2 * config.key_value_heads)
    return Attention(config.hidden_size * size * heads, 2 * size)
