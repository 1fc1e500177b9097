"""The figures of a decoder that decide its communication, read from its config.json. No model code runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.base.parsers import listed, parsed, whole

MAX_LAYERS = 10_000
_LARGEST_FIGURE = 1 << 24
USE_A_TRACE = (
    "for other models and layouts, run msmodeling with --chrome-trace-file and give that file to 'hccl-bench model'"
)


@dataclass(frozen=True)
class Experts:
    count: int
    per_token: int
    intermediate_size: int
    layers: int


@dataclass(frozen=True)
class Decoder:
    layers: int
    hidden_size: int
    intermediate_size: int  # of a dense layer
    vocabulary: int
    heads: int
    key_value_heads: int
    head_size: int  # of a head's output
    dtype: str
    experts: Experts | None

    @property
    def dense_layers(self) -> int:
        return self.layers - (self.experts.layers if self.experts else 0)


@dataclass(frozen=True)
class _Config:
    name: str
    values: Mapping[str, Any]

    def figure(self, *keys: str, default: int | None = None, least: int = 1, most: int = _LARGEST_FIGURE) -> int:
        """The first of these keys that has a value."""
        key = next((key for key in keys if self.values.get(key) is not None), None)
        if key:
            return int(parsed(f"{self.name}: {key}", self.values[key], whole(least, most)))
        if default is None:
            raise UserError(f"{self.name}: {keys[0]} is missing; give the model's whole config.json")
        return default

    def experts(self, layers: int) -> Experts:
        count = self.figure("n_routed_experts", "num_experts", "num_local_experts")
        per_token = self.figure("num_experts_per_tok", most=count)
        return Experts(count, per_token, self.figure("moe_intermediate_size", "intermediate_size"), layers)


def _no_layers(config: _Config, layers: int) -> int:
    return 0


def _all_layers(config: _Config, layers: int) -> int:
    return layers


def _qwen_layers(config: _Config, layers: int) -> int:
    numbers = config.values.get("mlp_only_layers") or None
    dense = set(parsed(f"{config.name}: mlp_only_layers", numbers, listed(whole(0, MAX_LAYERS))) or ())
    every = config.figure("decoder_sparse_step", default=1)
    return sum(layer not in dense for layer in range(every - 1, layers, every))


def _deepseek_layers(config: _Config, layers: int) -> int:
    first, every = config.figure("first_k_dense_replace", least=0), config.figure("moe_layer_freq", default=1)
    return sum(layer % every == 0 for layer in range(first, layers))


# For each model_type, how many of its layers have experts.
ARCHITECTURES: dict[str, Callable[[_Config, int], int]] = {
    "llama": _no_layers,
    "mistral": _no_layers,
    "qwen2": _no_layers,
    "qwen3": _no_layers,
    "mixtral": _all_layers,
    "qwen2_moe": _qwen_layers,
    "qwen3_moe": _qwen_layers,
    "deepseek_v3": _deepseek_layers,
}


def parse_decoder(name: str, values: Mapping[str, Any]) -> Decoder:
    config = _Config(name, values)
    architecture = _architecture(config)
    layers = config.figure("num_hidden_layers", most=MAX_LAYERS)
    hidden_size, heads = config.figure("hidden_size"), config.figure("num_attention_heads")
    expert_layers = ARCHITECTURES[architecture](config, layers)
    return Decoder(
        layers=layers,
        hidden_size=hidden_size,
        intermediate_size=config.figure("intermediate_size", default=0 if expert_layers == layers else None),
        vocabulary=config.figure("vocab_size"),
        heads=heads,
        key_value_heads=config.figure("num_key_value_heads", default=heads),
        head_size=config.figure("v_head_dim", "head_dim", default=hidden_size // heads),
        # Activations are served in 16 bits, however the weights are stored.
        dtype="fp16" if (values.get("dtype") or values.get("torch_dtype")) == "float16" else "bf16",
        experts=config.experts(expert_layers) if expert_layers else None,
    )


def _architecture(config: _Config) -> str:
    model_type = str(config.values.get("model_type") or "").lower()
    if model_type in ARCHITECTURES:
        return model_type
    classes = config.values.get("architectures")
    named = str(classes[0]) if isinstance(classes, list) and classes else ""
    by_class = {f"{known.replace('_', '')}forcausallm": known for known in ARCHITECTURES}
    if not model_type and named.lower() in by_class:
        return by_class[named.lower()]
    if not (model_type or named):
        raise UserError(
            f"{config.name}: it has neither model_type nor traceEvents; "
            "give a model's config.json, or the file that msmodeling's --chrome-trace-file wrote"
        )
    raise UserError(
        f"{config.name}: the architecture {(model_type or named)[:60]!r} is not one of {', '.join(ARCHITECTURES)}; "
        + USE_A_TRACE
    )
