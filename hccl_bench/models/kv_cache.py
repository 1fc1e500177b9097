"""Lists the tensors that each kind of layer keeps of a sequence, which decide the size of its KV cache."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from hccl_bench.models.attention import linear_heads
from hccl_bench.models.config import Config

PAGE_TOKENS = 128  # vllm-ascend's block size
_ELEMENT_BYTES, _STATE_BYTES = 2, 4  # a cache has 16 bits, but a recurrent state has 32


class CacheTensor(NamedTuple):
    heads: int  # tensor parallelism divides them, and copies them once there are more ranks than heads
    entry_bytes: int  # of one head
    most_entries: int | None = None  # a sliding window, or 1 for a state that does not grow
    tokens_per_entry: int = 1

    def entries(self, context: int) -> int:
        entries = context // self.tokens_per_entry
        return entries if self.most_entries is None else min(entries, self.most_entries)

    def device_bytes(self, context: int, tp: int) -> int:
        return -(-self.heads // tp) * self.entries(context) * self.entry_bytes

    def pages(self, context: int) -> int:
        return -(-self.entries(context) // PAGE_TOKENS)


CacheByLayer = Sequence[Sequence[CacheTensor]]


def _keys_and_values(heads: int, key_size: int, value_size: int, window: int = 0) -> list[CacheTensor]:
    """Returns a layer's two tensors. A window includes the next token, which is not in the cache yet."""
    return [
        CacheTensor(heads, size * _ELEMENT_BYTES, window - 1 if window else None) for size in (key_size, value_size)
    ]


def _pooled(size: int, tokens: int, overlapping: bool = False) -> list[CacheTensor]:
    """Returns a tensor with one entry for so many tokens, and the keys and gates that wait for the next entry."""
    waiting = 2 * tokens * size * (4 if overlapping else 1) if tokens > 1 else 0
    return [CacheTensor(1, size * _ELEMENT_BYTES, None, tokens), CacheTensor(1, waiting * _ELEMENT_BYTES, 1)]


def _attention(config: Config, layer: int, window: int = 0) -> list[CacheTensor]:
    """Returns the tensors of one layer. Latent attention has a single head, which every rank needs whole."""
    if not (rank := config.optional("kv_lora_rank")):
        value_size = config.figure("v_head_dim", default=config.head_size)
        return _keys_and_values(config.key_value_heads, config.head_size, value_size, window)
    tensors = _keys_and_values(1, rank, config.optional("qk_rope_head_dim"))
    if config.per_layer("indexer_types")[layer : layer + 1] != ["shared"]:
        tensors += _pooled(config.optional("index_head_dim"), config.figure("index_kpool", default=1))
    return tensors


def _windowed(config: Config, full: Sequence[bool], key: str = "sliding_window") -> CacheByLayer:
    return [_attention(config, layer, 0 if is_full else config.optional(key)) for layer, is_full in enumerate(full)]


def plain(config: Config) -> CacheByLayer:
    if config.values.get("use_sliding_window") and not config.per_layer("layer_types"):
        return _windowed(config, [layer < config.optional("max_window_layers") for layer in range(config.layers)])
    return _windowed(config, config.full_attention(1))


def mistral(config: Config) -> CacheByLayer:
    return plain(config) if config.per_layer("layer_types") else _windowed(config, [False] * config.layers)


def llama4(config: Config) -> CacheByLayer:
    return _windowed(config, config.full_attention(4), "attention_chunk_size")


def mimo(config: Config) -> CacheByLayer:
    """Its sliding layers have more key-value heads than the others."""
    heads = config.figure("swa_num_key_value_heads", default=2 * config.key_value_heads)
    window = config.optional("sliding_window_size") + 1 if config.optional("sliding_window_size") else 0
    sizes = config.head_size, config.figure("v_head_dim", default=config.head_size)
    sliding = _keys_and_values(heads, *sizes, window or config.optional("sliding_window"))
    full = [not kind for kind in config.per_layer("hybrid_layer_pattern")] or config.full_attention(6)
    return [_attention(config, layer) if is_full else sliding for layer, is_full in enumerate(full)]


def gemma(config: Config) -> CacheByLayer:
    """Its full layers have wider heads, and its last layers may read the cache of earlier ones."""
    size, heads = config.figure("global_head_dim", default=512), config.key_value_heads
    if config.values.get("attention_k_eq_v"):
        heads = config.figure("num_global_key_value_heads", default=heads)
    own = config.full_attention(6)[: max(config.layers - config.optional("num_kv_shared_layers"), 0)]
    sliding = _attention(config, 0, config.optional("sliding_window"))
    return [_keys_and_values(heads, size, size) if is_full else sliding for is_full in own]


def deepseek_v4(config: Config) -> CacheByLayer:
    """Each layer has a window, and most also keep one compressed entry for every few tokens."""
    size, layers = config.head_size, []
    for ratio in config.figures_per_layer("compress_ratios"):
        tensors = [CacheTensor(1, size * _ELEMENT_BYTES, config.figure("sliding_window") - 1)]
        if ratio == 4:  # these entries overlap, and an indexer searches them
            tensors += _pooled(size, ratio, True) + _pooled(config.figure("index_head_dim"), ratio, True)
        elif ratio:
            tensors += _pooled(size, ratio)
        layers.append(tensors)
    return layers


def _hybrid(config: Config, interval: int, state: Sequence[CacheTensor]) -> CacheByLayer:
    full = config.full_attention(interval)
    return [_attention(config, layer) if is_full else state for layer, is_full in enumerate(full)]


def qwen_hybrid(config: Config) -> CacheByLayer:
    """A linear layer keeps a state of fixed size, and the last inputs of its convolution."""
    key_heads, value_heads = config.figure("linear_num_key_heads"), config.figure("linear_num_value_heads")
    key_size, value_size = config.figure("linear_key_head_dim"), config.figure("linear_value_head_dim")
    inputs = config.figure("linear_conv_kernel_dim") * _ELEMENT_BYTES
    recurrent = CacheTensor(value_heads, key_size * value_size * _STATE_BYTES + value_size * inputs, 1)
    return _hybrid(config, 4, [recurrent, CacheTensor(key_heads, 2 * key_size * inputs, 1)])


def linear_hybrid(interval: int) -> Callable[[Config], CacheByLayer]:
    """Returns the rule for GLM-5.3 and Ling, in which every so many layers have latent attention."""

    def cache(config: Config) -> CacheByLayer:
        heads, size, kernel = linear_heads(config)
        state = [size * size * _STATE_BYTES, 3 * size * kernel * _ELEMENT_BYTES]
        return _hybrid(config, interval, [CacheTensor(heads, each, 1) for each in state])

    return cache
