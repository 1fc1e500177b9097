"""Defines what an engine is given, and the record by which it lists the messages of one step."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hccl_bench.models.decoder import Decoder
from hccl_bench.models.layout import Groups, Layout
from hccl_bench.models.step import Message, Step
from hccl_bench.operations.dtypes import DTYPES

DEFAULT_DECODE_BATCH = 256  # vLLM's default for --max-num-seqs, which also sets the largest captured graph


@dataclass(frozen=True)
class Traffic:
    """Holds what an engine needs to know to list the messages of one step."""

    decoder: Decoder
    layout: Layout
    tokens: int  # of one data-parallel replica, in one micro-batch
    family: str = "A3"  # of the chip
    sequences: int | None = None  # None: it follows from the tokens
    dispatch_dtype: str | None = None
    sequence_parallel: bool = False
    micro_batches: int = 1
    zero: int | None = None  # None: the engine's default
    mc2_tokens: int | None = None
    context: int = 0  # the tokens in each sequence's KV cache; 0 if it is not counted

    @property
    def decode_batch(self) -> int:
        """Returns the most tokens that a step of decode can have."""
        return self.mc2_tokens or DEFAULT_DECODE_BATCH

    @property
    def sequence_count(self) -> int:
        """Unless the user gave the count, each token is a sequence in decode, and a larger step is one prefill."""
        return self.sequences or (self.tokens if self.tokens <= self.decode_batch else 1)

    @property
    def layers(self) -> dict[str, int]:
        dense = self.decoder.dense_layers
        return {kind: count for kind, count in {"dense": dense, "expert": self.decoder.layers - dense}.items() if count}

    @property
    def token_share(self) -> int:
        """Returns one tensor-parallel rank's share of the tokens, rounded up."""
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
        """Returns the allgather with which a served step ends. It has a row for each sequence."""
        elements = self.sequence_count * -(-self.decoder.vocabulary // self.layout.tp)
        return self.message("logits", "allgather", self.layout.groups("tp", self.layout.pp - 1), elements)

    def weight_bytes(self, shared_experts_split: bool = True) -> int:
        """Returns the least that the fullest device holds for serving, which is the mean over the stages."""
        decoder, layout, layers = self.decoder, self.layout, self.decoder.all_layers
        split = layers.split + decoder.embedding_parameters * (2 - decoder.tied)
        copies = max(layout.tp // decoder.key_value_heads, 1)
        split += decoder.key_value_parameters * (copies - 1)
        shared = layers.shared // layout.tp if shared_experts_split else layers.shared
        held = split // layout.tp + layers.replicated + shared + layers.routed // (layout.ep * layout.expert_tp)
        return held * decoder.weight_bits // 8 // layout.pp

    def cache_bytes(self) -> int:
        """Returns the KV cache that one device holds for the step's sequences, as the mean over the stages."""
        tensors = self.decoder.cache if self.context else ()
        sequence = sum(tensor.device_bytes(self.context, self.layout.tp) for tensor in tensors)
        return self.sequence_count * sequence // self.layout.pp


@dataclass(frozen=True, kw_only=True)
class Engine:
    name: str  # the value of --engine
    title: str  # with the release that the rules follow
    options: frozenset[str]  # the fields of `StepOptions` that it takes, besides dp, devices and tokens
    messages: Callable[[Traffic], Iterable[Message]]  # those over a single rank are dropped afterwards
    weight_bytes: Callable[[Traffic], int]  # the least that the fullest device holds, with any optimizer state
    arrange: Callable[[Layout, Decoder], Layout] = lambda layout, decoder: layout  # sets the order of the ranks
    obstacle: Callable[[Traffic], str] = lambda traffic: ""  # why it cannot run a layout that divides the model
    notes: Callable[[Traffic], Iterable[str]] = lambda traffic: ()
    layers: Callable[[Traffic], Mapping[str, int]] = lambda traffic: traffic.layers  # that send the listed messages
    trains: bool = False  # then a larger load means more micro-batches, and not more tokens in each
    depends_on_chip: bool = False  # whether the chip decides how tokens reach their experts
    sweep_keys: Callable[[Message], Mapping[str, object]] = lambda message: {}  # laid over those of its sweep

    def step(self, traffic: Traffic) -> Step:
        return Step(
            messages=[message for message in self.messages(traffic) if len(message.ranks) > 1],
            layers=self.layers(traffic),
            layout=traffic.layout,
            tokens=traffic.tokens,
            sequences=None if self.trains else traffic.sequence_count,
            micro_batches=traffic.micro_batches,
            weight_bytes=self.weight_bytes(traffic),
            cache_bytes=traffic.cache_bytes(),
            notes=tuple(self.notes(traffic)),
        )
