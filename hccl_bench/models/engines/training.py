"""Holds what the training engines share, including the tensors at which buckets and shards are cut."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from hccl_bench.models.decoder import Decoder, Experts, Layer
from hccl_bench.models.engines.engine import Traffic
from hccl_bench.models.layout import Layout
from hccl_bench.models.step import Message


class Tensor(NamedTuple):
    elements: int
    rows: int  # its first dimension


@dataclass(frozen=True)
class LayerParts:
    """The parameters of each part of a layer.

    This is exact for grouped-query attention. Any other attention has the right total, in fewer tensors than it has.
    """

    decoder: Decoder
    layer: Layer

    @property
    def attention_input(self) -> int:
        """Counts the projections to queries, keys and values."""
        dense = 0 if self.layer.routed else 3 * self.feed_forward
        return self.layer.split - dense - self.attention_output

    @property
    def attention_output(self) -> int:
        return self.decoder.hidden_size * self.decoder.attention_width

    @property
    def attention_replicated(self) -> int:
        """Counts the norms of queries and keys, and the narrow projections of latent attention."""
        return self.layer.replicated - 2 * self.decoder.hidden_size - self.router

    @property
    def attention_replicated_tensors(self) -> tuple[int, ...]:
        """Grouped-query attention has one norm for the queries and one for the keys."""
        whole = self.attention_replicated
        return (whole,) if self.decoder.latent else (whole - whole // 2, whole // 2)

    @property
    def feed_forward(self) -> int:
        """Counts one of the three projections of the dense feed-forward, or of the shared experts."""
        if self.layer.routed:
            return self.layer.shared // 3
        return self.decoder.hidden_size * self.decoder.intermediate_size

    @property
    def router(self) -> int:
        experts = self.decoder.experts
        return self.decoder.hidden_size * experts.count if experts and self.layer.routed else 0

    def in_transformers(self, with_experts: bool = True) -> list[Tensor]:
        """Returns the tensors of the layer in transformers, in the order in which the forward pass uses them."""
        decoder, hidden = self.decoder, self.decoder.hidden_size
        keys = min(hidden * decoder.key_value_heads * decoder.head_size, self.attention_input // 3)
        experts = decoder.experts.count if decoder.experts else 1
        routed = self.layer.routed // 3 if with_experts else 0

        def from_hidden(elements: int) -> Tensor:
            return Tensor(elements, max(elements // hidden, 1))

        tensors = [
            Tensor(hidden, hidden),
            *map(from_hidden, (self.attention_input - 2 * keys, keys, keys)),
            *(Tensor(size, size) for size in self.attention_replicated_tensors),
            Tensor(self.attention_output, hidden),
            Tensor(hidden, hidden),
            from_hidden(self.router),
            Tensor(2 * routed, experts),
            Tensor(routed, experts),
            *[from_hidden(self.feed_forward)] * 2,
            Tensor(self.feed_forward, hidden),
        ]
        return [tensor for tensor in tensors if tensor.elements > 0]


def arrange(layout: Layout, decoder: Decoder) -> Layout:
    """With expert parallelism each device holds whole experts. Without it, tp splits them like any other weight."""
    copies = layout.stage_devices // (layout.ep if layout.ep > 1 else layout.tp)
    return replace(layout, stages_outermost=True, expert_dp=max(copies, 1))


def replicas(layout: Layout) -> str:
    """Returns the kind of group whose ranks have the same weights. Context parallelism copies them too."""
    return "dp cp" if layout.cp > 1 else "dp"


def all_groups_at_once(message: Message) -> dict[str, object]:
    """Returns the keys with which a sweep measures a message as the job sends it."""
    stride = message.ranks[1] - message.ranks[0]
    several = len(list(islice(message.groups or (), 2))) > 1
    return {"stride": stride if stride > 1 else None, "groups": "all" if several else None}


def merged(messages: Iterable[Message]) -> list[Message]:
    """Adds up the calls of messages that are otherwise equal, and drops those that are never sent."""
    calls: dict[Message, float] = {}
    for message in messages:
        if message.calls_per_step and message.message_bytes and len(message.ranks) > 1:
            uncounted = replace(message, calls_per_step=0)
            calls[uncounted] = calls.get(uncounted, 0) + message.calls_per_step
    return [replace(message, calls_per_step=count) for message, count in calls.items()]


def bucket_counts(buckets: Sequence[int], last_waits: bool) -> Iterator[tuple[int, int, bool]]:
    """Yields each size with its count, and whether compute hides it. No backward pass is left to hide the last."""
    behind_compute = buckets[:-1] if last_waits else buckets
    yield from ((size, count, True) for size, count in sorted(Counter(behind_compute).items()))
    if last_waits and buckets:
        yield buckets[-1], 1, False


def expert_exchange(traffic: Traffic, experts: Experts, tokens: int, passes: int) -> Iterator[Message]:
    """Yields the all-to-all exchange of one rank's `tokens`. The backward pass sends each message the other way."""
    rows = tokens * experts.per_token
    yield traffic.message("token counts", "allgather", "ep", experts.count, layer="expert", dtype="int64", calls=passes)
    yield traffic.rows("dispatch", "alltoallv", "ep", rows, layer="expert", calls=2 * passes)
    yield traffic.rows("combine", "alltoallv", "ep", rows, layer="expert", calls=2 * passes)


def context_obstacle(traffic: Traffic) -> str:
    """Refuses context parallelism for mixed attention, since linear and sliding layers exchange other tensors."""
    decoder, cp = traffic.decoder, traffic.layout.cp
    if cp > 1 and len({LayerParts(decoder, layer).attention_input for layer in set(decoder.stack)}) > 1:
        return f"cannot list what --cp {cp} sends, because the layers have different kinds of attention"
    return ""
