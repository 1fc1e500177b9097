"""What an engine needs to know to list the messages of one step."""

from dataclasses import dataclass
from typing import Any

from hccl_bench.models.decoder import Decoder
from hccl_bench.models.layout import Groups, Layout
from hccl_bench.models.step import Message
from hccl_bench.operations.dtypes import DTYPES


@dataclass(frozen=True)
class Traffic:
    decoder: Decoder
    layout: Layout
    tokens: int  # of one data-parallel replica, in one micro-batch
    family: str = "A3"  # of the chip
    sequences: int | None = None  # None: the engine's default
    dispatch_dtype: str | None = None
    sequence_parallel: bool = False
    micro_batches: int = 1
    zero: int | None = None  # None: the engine's default
    mc2_tokens: int | None = None  # None: the engine's default

    @property
    def layers(self) -> dict[str, int]:
        dense = self.decoder.dense_layers
        return {kind: count for kind, count in {"dense": dense, "expert": self.decoder.layers - dense}.items() if count}

    @property
    def token_share(self) -> int:
        """One tensor-parallel rank's share of the tokens, rounded up."""
        return -(-self.tokens // self.layout.tp)

    def message(
        self,
        purpose: str,
        collective: str,
        over: str | Groups,
        elements: int,
        *,
        layer: str = "",
        dtype: str | None = None,
        calls: float | None = None,
        **further: Any,
    ) -> Message:
        """Returns a message over a kind of group. By default it is sent once, or once in each layer of a kind.

        For allgather and reducescatter, `elements` are one rank's share.
        """
        groups = self.layout.groups(over) if isinstance(over, str) else over
        dtype = dtype or self.decoder.dtype
        return Message(
            purpose=purpose,
            layer=layer,
            group=groups.kind,
            ranks=groups.first,
            groups=groups,
            collective=collective,
            dtype=dtype,
            message_bytes=elements * DTYPES[dtype].itemsize,
            calls_per_step=self.layers.get(layer, 1) if calls is None else calls,
            **further,
        )

    def rows(self, purpose: str, collective: str, over: str | Groups, rows: int, **further: Any) -> Message:
        """Returns a message of this many hidden states."""
        return self.message(purpose, collective, over, rows * self.decoder.hidden_size, **further)

    def logits(self) -> Message:
        """Returns the allgather with which a served step ends. By default each token is a sequence, as in decode."""
        elements = (self.sequences or self.tokens) * -(-self.decoder.vocabulary // self.layout.tp)
        return self.message("logits", "allgather", self.layout.groups("tp", self.layout.pp - 1), elements)

    def weight_bytes(self, shared_experts_split: bool = True) -> int:
        """Returns the least that the fullest device holds for serving, which is the mean over the stages."""
        decoder, layout, layers = self.decoder, self.layout, self.decoder.all_layers
        split = layers.split + decoder.embedding_parameters * (2 - decoder.tied)
        shared = layers.shared // layout.tp if shared_experts_split else layers.shared
        held = split // layout.tp + layers.replicated + shared + layers.routed // (layout.ep * layout.expert_tp)
        return held * decoder.weight_bits // 8 // layout.pp
