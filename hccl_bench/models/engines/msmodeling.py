"""Lists the messages that the msmodeling simulator sends in one step."""

from collections.abc import Iterator
from functools import partial

from hccl_bench.models.decoder import Experts
from hccl_bench.models.engines.engine import Engine, Traffic
from hccl_bench.models.step import Message


def routed_tokens(traffic: Traffic) -> int:
    """Returns the tokens that one rank dispatches.

    The ranks of a replica divide its tokens, unless they also share each expert and so all need every token.
    """
    return traffic.tokens if traffic.layout.expert_tp == traffic.layout.tp else traffic.token_share


def _messages(traffic: Traffic) -> Iterator[Message]:
    decoder, layout, tokens = traffic.decoder, traffic.layout, traffic.tokens
    if decoder.dense_layers:
        yield traffic.rows("attention", "allreduce", "tp", tokens, layer="dense")
        yield traffic.rows("feed-forward", "allreduce", "tp", tokens, layer="dense")
    if decoder.experts:
        yield traffic.rows("attention", "allreduce", "tp", tokens, layer="expert")
        yield from _routed(traffic, decoder.experts) if layout.ep > 1 else _unrouted(traffic)
    for stage in range(layout.pp - 1):
        yield traffic.rows("pipeline", "sendrecv", layout.between(stage, stage + 1), tokens)
    yield traffic.logits()


def _unrouted(traffic: Traffic) -> Iterator[Message]:
    """Yields the calls without --ep, where each device has a slice of every expert and so needs every token."""
    yield traffic.rows("expert input", "allgather", "dp", traffic.tokens, layer="expert")
    yield traffic.rows("experts", "allreduce", "expert tp", traffic.tokens * traffic.layout.dp, layer="expert")


def _routed(traffic: Traffic, experts: Experts) -> Iterator[Message]:
    layout, rows = traffic.layout, routed_tokens(traffic) * experts.per_token
    send, divided = partial(traffic.rows, layer="expert"), layout.expert_tp != layout.tp
    yield send("dispatch", "alltoallv", "ep", rows, dtype=traffic.dispatch_dtype)
    if divided:  # the devices that share an expert have received different tokens
        yield send("expert input", "allgather", "expert tp", rows, dtype=traffic.dispatch_dtype)
    yield send("experts", "allreduce", "expert tp", rows * layout.expert_tp if divided else rows)
    yield send("combine", "alltoallv", "ep", rows)
    if divided:
        yield send("expert output", "allgather", "tp", routed_tokens(traffic))


MSMODELING = Engine(
    name="msmodeling",
    title="msmodeling",
    options=frozenset({"tp", "ep", "pp", "sequences", "dispatch_dtype", "weight_bits", "context"}),
    messages=_messages,
    weight_bytes=Traffic.weight_bytes,
)
