"""Divides a layer's parameters into tensors, since gradient buckets and shards are cut at their boundaries."""

from dataclasses import dataclass
from typing import NamedTuple

from hccl_bench.models.decoder import Decoder, Layer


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
        """The projections to queries, keys and values."""
        dense = 0 if self.layer.routed else 3 * self.feed_forward
        return self.layer.split - dense - self.attention_output

    @property
    def attention_output(self) -> int:
        return self.decoder.hidden_size * self.decoder.attention_width

    @property
    def attention_replicated(self) -> int:
        """The norms of queries and keys, and the narrow projections of latent attention."""
        return self.layer.replicated - 2 * self.decoder.hidden_size - self.router

    @property
    def attention_replicated_tensors(self) -> tuple[int, ...]:
        """Grouped-query attention has one norm for the queries and one for the keys."""
        whole = self.attention_replicated
        return (whole,) if self.decoder.latent else (whole - whole // 2, whole // 2)

    @property
    def feed_forward(self) -> int:
        """Each of the three projections of the dense feed-forward, or of the shared experts."""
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
