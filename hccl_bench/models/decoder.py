"""Reads the figures that decide a decoder's communication and its size from its config.json."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from hccl_bench.base.errors import UserError
from hccl_bench.models.architectures import Architecture, find_architecture
from hccl_bench.models.config import Config
from hccl_bench.models.kv_cache import CacheTensor

_WIDTH_KEYS = ("quantize", "quant_method", "quant_algo", "moe_quant_algo", "expert_dtype", "store_dtype")
_OTHER_PARTS = {
    "the vision encoder": ("vision_config",),
    "the audio encoder": ("audio_config",),
    "the layers that draft further tokens": ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules"),
    "the embeddings of single layers": ("hidden_size_per_layer_input",),
    "the Engram tables": ("engram_layer_ids",),
}


@dataclass(frozen=True)
class Experts:
    count: int
    per_token: int
    intermediate_size: int
    shared_size: int  # the intermediate size of all shared experts together, or 0
    layers: int


class Latent(NamedTuple):
    """The widths of multi-head latent attention."""

    query_rank: int  # 0 if the queries are not compressed
    key_value_rank: int
    rotary_size: int


@dataclass(frozen=True)
class Layer:
    """The parameters of one layer, by how they are spread over devices."""

    split: int  # attention and a dense feed-forward, which tensor parallelism divides
    replicated: int  # norms, the router, and the narrow projections of latent attention
    shared: int = 0  # the shared experts
    routed: int = 0  # all other experts

    @property
    def kind(self) -> str:
        return "expert" if self.routed else "dense"

    @property
    def parameters(self) -> int:
        return self.split + self.replicated + self.shared + self.routed


@dataclass(frozen=True)
class Decoder:
    config: Config  # for further figures
    architecture: Architecture
    stack: tuple[Layer, ...]
    key_value_parameters: int  # of the projections that are copied where tp exceeds the key-value heads
    hidden_size: int
    intermediate_size: int  # of a dense layer
    vocabulary: int
    heads: int
    key_value_heads: int
    head_size: int  # of a head's output
    key_size: int  # of a head's keys
    latent: Latent | None
    attention_width: int  # the input of attention's last projection
    dtype: str
    experts: Experts | None
    tied: bool  # whether the output layer uses the embedding's weights
    weight_bits: int  # of the narrowest weights
    unmodelled: tuple[str, ...]  # the parts whose traffic and weights are not counted

    @property
    def layers(self) -> int:
        return len(self.stack)

    @property
    def dense_layers(self) -> int:
        return self.layers - (self.experts.layers if self.experts else 0)

    @property
    def embedding_parameters(self) -> int:
        """Counts the embedding's parameters. The output layer has as many."""
        return self.vocabulary * self.hidden_size

    @cached_property
    def parameters(self) -> int:
        final_norm = self.hidden_size
        return sum(layer.parameters for layer in self.stack) + self.embedding_parameters * (2 - self.tied) + final_norm

    @cached_property
    def cache(self) -> list[CacheTensor]:
        """Lists the tensors of all layers' KV caches."""
        layers = self.architecture.cache(self.config) if self.architecture.cache else ()
        if not (tensors := [tensor for layer in layers for tensor in layer if tensor.entry_bytes]):
            raise UserError(f"{self.config.name}: the size of this model's KV cache is not known; leave out --context")
        return tensors

    @cached_property
    def all_layers(self) -> Layer:
        """Adds up the parameters of all layers."""
        return Layer(*map(sum, zip(*(vars(layer).values() for layer in self.stack), strict=True)))


def parse_decoder(name: str, values: Mapping[str, Any]) -> Decoder:
    configs = [Config(name, values)]
    if isinstance(inner := values.get("text_config"), dict):
        configs.insert(0, Config(f"{name}: text_config", inner))
    architecture = find_architecture(configs)
    # A figure may stand at either level, and the language model's own comes first.
    given = {key: value for each in reversed(configs) for key, value in each.values.items() if value is not None}
    config = Config(configs[0].name, given)
    has_experts = architecture.has_experts(config)
    experts = _experts(config, architecture, sum(has_experts)) if any(has_experts) else None
    dense_keys = "intermediate_size_mlp", "dense_intermediate_size"
    dense_size = config.optional(*dense_keys) or config.figure(
        "intermediate_size", default=0 if all(has_experts) else None
    )
    hidden, head_size = config.hidden_size, config.figure("v_head_dim", default=config.head_size)
    feed_forward, norms = 3 * hidden, 2 * hidden  # gate, up and down projections, for each unit of their width
    attentions = architecture.attention(config)
    stack = (
        Layer(
            attention.split,
            attention.replicated + norms + hidden * experts.count,
            feed_forward * experts.shared_size,
            feed_forward * experts.intermediate_size * experts.count,
        )
        if experts and sparse
        else Layer(attention.split + feed_forward * dense_size, attention.replicated + norms)
        for attention, sparse in zip(attentions, has_experts, strict=True)
    )
    latent = Latent(*map(config.optional, ("q_lora_rank", "kv_lora_rank", "qk_rope_head_dim")))
    others = (part for part, keys in _OTHER_PARTS.items() if any(given.get(key) for key in keys))
    return Decoder(
        config=config,
        architecture=architecture,
        key_value_parameters=sum(attention.key_value for attention in attentions),
        stack=tuple(stack),
        hidden_size=hidden,
        intermediate_size=dense_size,
        vocabulary=config.figure("vocab_size"),
        heads=config.heads,
        key_value_heads=config.key_value_heads,
        head_size=head_size,
        key_size=config.optional("qk_nope_head_dim") + latent.rotary_size
        if latent.key_value_rank
        else config.head_size,
        latent=latent if latent.key_value_rank else None,
        attention_width=config.optional("o_groups") * config.optional("o_lora_rank") or config.heads * head_size,
        # Activations have 16 bits, however the weights are stored.
        dtype="fp16" if (given.get("dtype") or given.get("torch_dtype")) == "float16" else "bf16",
        experts=experts,
        tied=bool(given.get("tie_word_embeddings", architecture.ties_embedding)),
        weight_bits=min(_quantized_bits(given), default=16),
        unmodelled=(*others, *architecture.unmodelled),
    )


def _experts(config: Config, architecture: Architecture, layers: int) -> Experts:
    count = config.figure("n_routed_experts", "num_experts", "num_local_experts")
    return Experts(
        count=count,
        per_token=config.figure("num_experts_per_tok", "num_experts_per_token", "top_k_experts", most=count),
        intermediate_size=config.figure("moe_intermediate_size", "expert_intermediate_size", "intermediate_size"),
        shared_size=architecture.shared_width(config),
        layers=layers,
    )


def _quantized_bits(values: Mapping[str, Any]) -> Iterator[int]:
    """Yields each width of weights that the config names, in the spellings of the usual quantisation tools."""
    scheme = _mapping(values.get("quantization_config"))
    levels = [values, scheme, scheme.get("quantization"), *_mapping(scheme.get("quantized_layers")).values()]
    names = {str(_mapping(level).get(key)) for level in levels for key in _WIDTH_KEYS}
    yield from map(int, re.findall(r"(?:fp|int|\bw)([48])", " ".join(names).lower()))
    groups = _mapping(scheme.get("config_groups")).values()
    widths = [scheme.get("bits"), *(_mapping(_mapping(group).get("weights")).get("num_bits") for group in groups)]
    yield from (bits for bits in widths if isinstance(bits, int) and 0 < bits < 16)


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
