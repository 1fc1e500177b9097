"""Lists the messages that vllm-ascend sends in one step, by the rules of release 0.23.0.

The file names in the docstrings are those of its package `vllm_ascend`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

from hccl_bench.models.decoder import Experts
from hccl_bench.models.engines.engine import Engine, Traffic
from hccl_bench.models.step import Message
from hccl_bench.operations.experts.operation import DISPATCH_COMBINE

Method = Literal["all-gather", "MC2", "all-to-all"]

_MOST_MC2_TOKENS = 512  # on each rank
_DENSE_DIVIDED_ABOVE = 1000  # up to so many tokens, a dense model ignores sequence parallelism
_MOST_FUSED_RANKS = 8


def mc2_capacity(traffic: Traffic) -> int:
    """Returns the most tokens of a replica for which the server has reserved MC2's buffers."""
    tp = traffic.layout.tp
    return min(-(-traffic.decode_batch // tp), _MOST_MC2_TOKENS) * tp


def expert_method(traffic: Traffic, experts: Experts) -> Method:
    """Returns how tokens reach their experts, as select_moe_comm_method in ascend_forward_context.py chooses it."""
    ep, fits = traffic.layout.ep, traffic.tokens <= mc2_capacity(traffic)
    if ep == 1:
        return "all-gather"
    if traffic.family == "A2":
        return "MC2" if fits and ep >= 16 and experts.count // ep <= 24 else "all-gather"
    if fits:
        return "MC2"
    return "all-gather" if traffic.family == "950" and traffic.layout.devices <= experts.per_token else "all-to-all"


def _divides_tokens(traffic: Traffic) -> bool:
    """Says whether this step uses sequence parallelism, which the server calls FlashComm1."""
    return traffic.sequence_parallel and (bool(traffic.decoder.experts) or traffic.tokens > _DENSE_DIVIDED_ABOVE)


def _messages(traffic: Traffic) -> Iterator[Message]:
    decoder, layout = traffic.decoder, traffic.layout
    yield _reduction(traffic, "embedding", stage=0)
    for layer in traffic.layers:
        yield from _attention_input(traffic, layer)
        yield _reduction(traffic, "attention", layer)
        if layer == "expert" and decoder.experts:
            yield from _expert_layer(traffic, decoder.experts)
            continue
        if _divides_tokens(traffic):
            yield traffic.rows("feed-forward", "allgather", "tp", traffic.token_share, layer=layer)
        yield _reduction(traffic, "feed-forward", layer)
    yield from _pipeline(traffic)
    if _divides_tokens(traffic):
        yield traffic.rows("output", "allgather", layout.groups("tp", layout.pp - 1), traffic.token_share)
    yield traffic.logits()


def _reduction(traffic: Traffic, purpose: str, layer: str = "", stage: int | None = None) -> Message:
    """Returns the call that adds up the partial results of the tensor-parallel ranks."""
    groups = traffic.layout.groups("tp", stage)
    if _divides_tokens(traffic):
        return traffic.rows(purpose, "reducescatter", groups, traffic.token_share, layer=layer)
    return traffic.rows(purpose, "allreduce", groups, traffic.tokens, layer=layer)


def _attention_input(traffic: Traffic, layer: str) -> Iterator[Message]:
    """Latent attention gathers its two narrow projections, and not the hidden state (attention/mla_v1.py)."""
    if not _divides_tokens(traffic):
        return
    widths = [traffic.decoder.hidden_size]
    if latent := traffic.decoder.latent:
        widths = [latent.query_rank or traffic.decoder.hidden_size, latent.key_value_rank + latent.rotary_size]
    for width in widths:
        yield traffic.message("attention", "allgather", "tp", traffic.token_share * width, layer=layer)


def _expert_layer(traffic: Traffic, experts: Experts) -> Iterator[Message]:
    """Yields the calls of an expert layer, as in ops/fused_moe/prepare_finalize.py and token_dispatcher.py."""
    method = expert_method(traffic, experts)
    if method == "all-gather":
        yield from _all_gather(traffic, experts)
        return
    yield from [_mc2(traffic, experts)] if method == "MC2" else _all_to_all(traffic, experts)
    if not _divides_tokens(traffic):  # otherwise the tokens stay divided, and each rank has whole shared experts
        yield traffic.rows("expert output", "allgather", "tp", traffic.token_share, layer="expert")
        if experts.shared_size:
            yield _reduction(traffic, "shared experts", "expert")


def _all_gather(traffic: Traffic, experts: Experts) -> Iterator[Message]:
    """Every device gets every token. The shared experts' result is part of the last reduction."""
    send, hidden = partial(traffic.message, layer="expert"), traffic.decoder.hidden_size
    divided = _divides_tokens(traffic)
    group, tokens = ("ep", traffic.token_share) if divided else ("dp", traffic.tokens)
    quantized = traffic.dispatch_dtype if divided else None  # over dp, tokens are quantised after they arrive
    yield send("expert input", "allgather", group, tokens * hidden, dtype=quantized)
    yield send("router", "allgather", group, tokens * experts.count)
    if quantized:
        yield send("scales", "allgather", group, tokens, dtype="fp32")
    yield send("experts", "reducescatter", group, tokens * hidden)
    if not divided:
        yield _reduction(traffic, "experts", "expert")


def _mc2(traffic: Traffic, experts: Experts) -> Message:
    shape = traffic.token_share, traffic.decoder.hidden_size, experts.count, experts.per_token
    return traffic.rows(
        "experts",
        DISPATCH_COMBINE.name,
        "ep",
        traffic.token_share * experts.per_token,
        layer="expert",
        shape="x".join(map(str, shape)),
        axes=(("quantize", "int8"),) if traffic.dispatch_dtype else (),
    )


def _all_to_all(traffic: Traffic, experts: Experts) -> Iterator[Message]:
    rows = traffic.token_share * experts.per_token
    yield traffic.message("token counts", "allgather", "ep", experts.count, layer="expert", dtype="int32")
    if traffic.dispatch_dtype:
        yield traffic.message("scales", "alltoallv", "ep", rows, layer="expert", dtype="fp32")
    yield traffic.rows("dispatch", "alltoallv", "ep", rows, layer="expert", dtype=traffic.dispatch_dtype)
    yield traffic.rows("combine", "alltoallv", "ep", rows, layer="expert")


def _pipeline(traffic: Traffic) -> Iterator[Message]:
    """A stage passes on the hidden state and the residual. Each rank sends its slice of both (worker/worker.py)."""
    layout, hidden = traffic.layout, traffic.decoder.hidden_size
    whole = traffic.tokens * hidden
    gathers = not traffic.sequence_parallel and whole % layout.tp == 0
    elements = whole // layout.tp if gathers else traffic.token_share * hidden if _divides_tokens(traffic) else whole
    for stage in range(1, layout.pp):
        yield traffic.message("pipeline", "sendrecv", layout.between(stage - 1, stage), elements, calls=2)
        if gathers:
            yield traffic.message("pipeline", "allgather", layout.groups("tp", stage), elements, calls=2)


def _obstacle(traffic: Traffic) -> str:
    layout = traffic.layout
    if layout.ep not in (1, layout.stage_devices):
        return f"in vllm-ascend, --ep is either 1 or tp x dp, which is {layout.stage_devices}"
    if traffic.dispatch_dtype not in (None, "int8"):
        return "in vllm-ascend, --dispatch-dtype is int8 for a W8A8 model; leave it out for any other"
    if traffic.sequence_parallel and layout.tp == 1:
        return "in vllm-ascend, --sequence-parallel needs --tp above 1"
    if traffic.sequence_parallel and traffic.decoder.experts and layout.ep == 1:
        return "in vllm-ascend, --sequence-parallel needs --ep for a model with experts"
    return ""


def _notes(traffic: Traffic) -> Iterator[str]:
    layout, experts = traffic.layout, traffic.decoder.experts
    if experts and layout.ep > 1:
        decode = replace(traffic, tokens=1)
        small = expert_method(decode, experts)
        large = expert_method(replace(decode, tokens=mc2_capacity(traffic) + 1), experts)
        if small == large:
            yield f"On the {traffic.family}, experts at ep={layout.ep} use the {small} method for any number of tokens."
        else:
            yield (
                f"On the {traffic.family}, experts use {small} up to {mc2_capacity(traffic)} tokens of a replica "
                f"(see --mc2-tokens), and the {large} method above that."
            )
    if traffic.sequence_parallel and not _divides_tokens(traffic):
        yield f"A dense model uses sequence parallelism only above {_DENSE_DIVIDED_ABOVE:,} tokens."
    elif traffic.sequence_parallel and not experts and layout.tp <= _MOST_FUSED_RANKS:
        yield "The server fuses each layer's reducescatter with the matmul before it. --fused measures that operator."


VLLM_ASCEND = Engine(
    name="vllm-ascend",
    title="vllm-ascend 0.23.0",
    options=frozenset(
        {"tp", "ep", "pp", "sequences", "dispatch_dtype", "sequence_parallel", "mc2_tokens", "weight_bits", "context"}
    ),
    messages=_messages,
    weight_bytes=lambda traffic: traffic.weight_bytes(shared_experts_split=not traffic.sequence_parallel),
    obstacle=_obstacle,
    notes=_notes,
    depends_on_chip=True,
)
