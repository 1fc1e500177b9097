"""Lists the model types that a config may name. A new one is a record in ARCHITECTURES."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from hccl_bench.base.errors import UserError
from hccl_bench.base.parsers import listed, parsed, whole
from hccl_bench.models import attention, kv_cache
from hccl_bench.models.attention import Attention
from hccl_bench.models.config import MAX_LAYERS, Config
from hccl_bench.models.kv_cache import CacheByLayer

USE_A_TRACE = (
    "for other models and layouts, run msmodeling with --chrome-trace and give that file to 'hccl-bench model'"
)

ByLayer = Callable[[Config], Sequence[Attention]]


def _no_layers(config: Config) -> list[bool]:
    return [False] * config.layers


def _all_layers(config: Config) -> list[bool]:
    return [True] * config.layers


def _every(config: Config, key: str) -> list[bool]:
    step = config.figure(key, default=1)
    return [(layer + 1) % step == 0 for layer in range(config.layers)]


def _qwen_layers(config: Config) -> list[bool]:
    numbers = config.values.get("mlp_only_layers") or None
    dense = set(parsed(f"{config.name}: mlp_only_layers", numbers, listed(whole(0, MAX_LAYERS))) or ())
    return [sparse and layer not in dense for layer, sparse in enumerate(_every(config, "decoder_sparse_step"))]


def _deepseek_layers(config: Config) -> list[bool]:
    if kinds := config.per_layer("mlp_layer_types") or config.per_layer("moe_layer_freq"):
        return [kind not in ("dense", 0) for kind in kinds]
    first, every = config.figure("first_k_dense_replace", least=0), config.figure("moe_layer_freq", default=1)
    return [layer >= first and layer % every == 0 for layer in range(config.layers)]


def _llama4_layers(config: Config) -> list[bool]:
    if isinstance(numbers := config.values.get("moe_layers"), list):
        return [layer in numbers for layer in range(config.layers)]
    return _every(config, "interleave_moe_layer_step")


def _gemma_layers(config: Config) -> list[bool]:
    return [bool(config.values.get("enable_moe_block"))] * config.layers


def _alike(count: Callable[..., Attention], **traits: bool) -> ByLayer:
    return lambda config: [count(config, **traits)] * config.layers


def _qwen_hybrid(config: Config) -> list[Attention]:
    full, linear = attention.grouped(config, head_norms=True, gated=True), attention.gated_delta(config)
    return [full if is_full else linear for is_full in config.full_attention(4)]


def _gemma_hybrid(config: Config) -> list[Attention]:
    full, sliding = attention.gemma_global(config), attention.grouped(config, head_norms=True)
    return [full if is_full else sliding for is_full in config.full_attention(6)]


def _glm_hybrid(config: Config) -> list[Attention]:
    full, linear = attention.latent(config), attention.linear(config, narrow_gates=True)
    return [full if is_full else linear for is_full in config.full_attention(4)]


def _ling_hybrid(config: Config) -> list[Attention]:
    linear = attention.linear(config, narrow_gates=config.values.get("no_kda_lora") is False)
    full = attention.latent(config)
    return [full if is_full else linear for is_full in config.full_attention(1)]


def _ling_shared_width(config: Config) -> int:
    width = config.optional("moe_shared_expert_intermediate_size", "moe_intermediate_size")
    return config.optional("num_shared_experts", "n_shared_experts") * width


def _shared_width(config: Config) -> int:
    own = config.optional("shared_expert_intermediate_size", "shared_intermediate_size", "share_expert_dim")
    return own or config.optional("n_shared_experts") * config.optional("moe_intermediate_size", "intermediate_size")


def _intermediate_size(config: Config) -> int:
    return config.figure("intermediate_size")


_PLAIN, _BIASED = _alike(attention.grouped), _alike(attention.grouped, bias=True)
_NORMED, _LATENT = _alike(attention.grouped, head_norms=True), _alike(attention.latent)


@dataclass(frozen=True)
class Architecture:
    has_experts: Callable[[Config], Sequence[bool]] = _no_layers  # for each layer
    attention: ByLayer = _PLAIN
    shared_width: Callable[[Config], int] = _shared_width  # the intermediate size of all shared experts together
    ties_embedding: bool = False  # unless the config says otherwise
    unmodelled: tuple[str, ...] = ()  # the parts whose traffic is not listed
    cache: Callable[[Config], CacheByLayer] | None = kv_cache.plain  # None if its size is not known


_DEEPSEEK = Architecture(_deepseek_layers, _LATENT)
_QWEN3, _QWEN3_MOE = Architecture(attention=_NORMED), Architecture(_qwen_layers, _NORMED)
_DENSE_FIRST = Architecture(_deepseek_layers)
_RESIDUAL_STREAMS = ("the further residual streams between pipeline stages",)
_DEEPSEEK_V4 = Architecture(
    _all_layers, _alike(attention.compressed), unmodelled=_RESIDUAL_STREAMS, cache=kv_cache.deepseek_v4
)

ARCHITECTURES = {
    "llama": Architecture(),
    "llama4": Architecture(_llama4_layers, shared_width=_intermediate_size, cache=kv_cache.llama4),
    "mistral": Architecture(cache=kv_cache.mistral),
    "mixtral": Architecture(_all_layers, cache=kv_cache.mistral),
    "qwen2": Architecture(attention=_BIASED),
    "qwen2_vl": Architecture(attention=_BIASED),
    "qwen2_5_vl": Architecture(attention=_BIASED),
    "qwen2_moe": Architecture(_qwen_layers, _BIASED),
    "qwen3": _QWEN3,
    "qwen3_vl": _QWEN3,
    "qwen3_moe": _QWEN3_MOE,
    "qwen3_vl_moe": _QWEN3_MOE,
    "qwen3_next": Architecture(_qwen_layers, _qwen_hybrid, cache=kv_cache.qwen_hybrid),
    "qwen3_5": Architecture(attention=_qwen_hybrid, cache=kv_cache.qwen_hybrid),
    "qwen3_5_moe": Architecture(_all_layers, _qwen_hybrid, cache=kv_cache.qwen_hybrid),
    "deepseek_v2": _DEEPSEEK,
    "deepseek_v3": _DEEPSEEK,
    "deepseek_v32": _DEEPSEEK,
    "deepseek_v4": _DEEPSEEK_V4,
    "deepseek_v41": replace(_DEEPSEEK_V4, cache=None),
    "kimi_k2": _DEEPSEEK,
    "kimi_k25": _DEEPSEEK,
    "glm4_moe": _DENSE_FIRST,
    "glm_moe_dsa": _DEEPSEEK,
    "glm5_next": Architecture(
        _deepseek_layers, _glm_hybrid, unmodelled=_RESIDUAL_STREAMS, cache=kv_cache.linear_hybrid(4)
    ),
    "bailing_moe": Architecture(_deepseek_layers, _NORMED, _ling_shared_width),
    "bailing_hybrid": Architecture(_deepseek_layers, _ling_hybrid, _ling_shared_width, cache=kv_cache.linear_hybrid(1)),
    "pangu_embedded": Architecture(),
    "minimax_m2": Architecture(_all_layers, unmodelled=("the norm of queries and keys over all heads",)),
    "minimax_m3": replace(_DENSE_FIRST, cache=None),
    "minimax_m3_vl": replace(_DENSE_FIRST, cache=None),
    "gpt_oss": Architecture(_all_layers),
    "gemma4": Architecture(_gemma_layers, _gemma_hybrid, _intermediate_size, ties_embedding=True, cache=kv_cache.gemma),
    "mimo": Architecture(attention=_BIASED),
    "mimo_v2_flash": replace(_DENSE_FIRST, cache=kv_cache.mimo),
    "step3p7": _DENSE_FIRST,
}

# Types whose layers do not send what a layer of attention and feed-forward sends.
_REFUSED = {
    "nemotron_h": "each of its layers has only one of Mamba, attention and feed-forward",
    "nemotron-nas": "each of its layers has a shape of its own, and some have no attention",
    "kimi_k3": "its experts work on a narrower hidden state than its attention",
}


def find_architecture(configs: Sequence[Config]) -> Architecture:
    """Returns the first known type or class that these configs name. The language model's own comes first."""
    names = [name for config in configs for name in _names(config)]
    source = configs[-1].name
    if not names:
        raise UserError(
            f"{source}: it has neither model_type nor traceEvents; "
            "give a model's config.json, or the file that msmodeling's --chrome-trace wrote"
        )
    if refused := next((name for name in names if name in _REFUSED), None):
        raise UserError(f"{source}: cannot list the traffic of {refused}, because {_REFUSED[refused]}; {USE_A_TRACE}")
    known = {_bare(name): architecture for name, architecture in ARCHITECTURES.items()}
    if found := next((known[_bare(name)] for name in names if _bare(name) in known), None):
        return found
    raise UserError(
        f"{source}: the architecture {names[0][:60]!r} is not one of {', '.join(ARCHITECTURES)}; {USE_A_TRACE}"
    )


def _names(config: Config) -> Iterator[str]:
    if model_type := config.values.get("model_type"):
        yield str(model_type).lower()
    if isinstance(classes := config.values.get("architectures"), list) and classes:
        yield str(classes[0])


def _bare(name: str) -> str:
    """Spells a type like qwen3_vl_text and a class like Qwen3VLForConditionalGeneration alike."""
    return re.sub(r"(_text|forcausallm|forconditionalgeneration)$|_", "", name.lower())
