"""The messages that a decoder sends in one step under a layout."""

from collections.abc import Iterator
from dataclasses import dataclass

from hccl_bench.inference.decoder import Decoder, Experts
from hccl_bench.inference.layout import Layout
from hccl_bench.inference.step import Message, Step
from hccl_bench.operations.dtypes import DTYPES


@dataclass(frozen=True)
class Traffic:
    decoder: Decoder
    layout: Layout
    tokens: int  # of one data-parallel replica
    sequences: int | None = None  # None: one for each token, as in decode
    dispatch_dtype: str | None = None

    @property
    def layers(self) -> dict[str, int]:
        dense = self.decoder.dense_layers
        return {kind: count for kind, count in {"dense": dense, "expert": self.decoder.layers - dense}.items() if count}

    @property
    def routed_tokens(self) -> int:
        """The tokens that one rank dispatches.

        The ranks of a replica divide its tokens, unless they also share each expert and so all need every token.
        """
        return self.tokens if self.layout.expert_tp == self.layout.tp else -(-self.tokens // self.layout.tp)

    def step(self) -> Step:
        messages = [message for message in self._messages() if len(message.ranks) > 1]
        return Step(messages, self.layers, self.layout, self.tokens)

    def _messages(self) -> Iterator[Message]:
        decoder, layout = self.decoder, self.layout
        if decoder.dense_layers:
            yield self._rows("attention", "dense", "allreduce", "tp", self.tokens)
            yield self._rows("feed-forward", "dense", "allreduce", "tp", self.tokens)
        if decoder.experts:
            yield self._rows("attention", "expert", "allreduce", "tp", self.tokens)
            yield from self._routed(decoder.experts) if layout.ep > 1 else self._unrouted()
        for stage in range(layout.pp - 1):
            yield Message(
                purpose="pipeline",
                group="pp",
                ranks=layout.stage_boundary(stage),
                collective="sendrecv",
                dtype=decoder.dtype,
                message_bytes=self.tokens * decoder.hidden_size * DTYPES[decoder.dtype].itemsize,
                calls_per_step=1,
            )
        logits = (self.sequences or self.tokens) * -(-decoder.vocabulary // layout.tp)
        yield Message(
            purpose="logits",
            group="tp",
            ranks=layout.group("tp"),
            collective="allgather",
            dtype=decoder.dtype,
            message_bytes=logits * DTYPES[decoder.dtype].itemsize,
            calls_per_step=1,
        )

    def _unrouted(self) -> Iterator[Message]:
        """Every device holds a slice of every expert, so it needs the tokens of every replica."""
        yield self._rows("expert input", "expert", "allgather", "dp", self.tokens)
        yield self._rows("experts", "expert", "allreduce", "expert tp", self.tokens * self.layout.dp)

    def _routed(self, experts: Experts) -> Iterator[Message]:
        layout, rows = self.layout, self.routed_tokens * experts.per_token
        divided = layout.expert_tp != layout.tp
        yield self._rows("dispatch", "expert", "alltoallv", "ep", rows, self.dispatch_dtype)
        if divided:  # the devices that share an expert have received different tokens
            yield self._rows("expert input", "expert", "allgather", "expert tp", rows, self.dispatch_dtype)
        yield self._rows("experts", "expert", "allreduce", "expert tp", rows * layout.expert_tp if divided else rows)
        yield self._rows("combine", "expert", "alltoallv", "ep", rows)
        if divided:
            yield self._rows("expert output", "expert", "allgather", "tp", self.routed_tokens)

    def _rows(
        self, purpose: str, layer: str, collective: str, group: str, rows: int, dtype: str | None = None
    ) -> Message:
        """A message of this many hidden states, sent once in each layer of a kind."""
        dtype = dtype or self.decoder.dtype
        return Message(
            purpose=purpose,
            layer=layer,
            group=group,
            ranks=self.layout.group(group),
            collective=collective,
            dtype=dtype,
            message_bytes=rows * self.decoder.hidden_size * DTYPES[dtype].itemsize,
            calls_per_step=self.layers[layer],
        )
