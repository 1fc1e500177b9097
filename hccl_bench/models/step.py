"""Describes one step of a model by the messages that a rank sends in it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from hccl_bench.models.layout import Layout


@dataclass(frozen=True, kw_only=True)
class Message:
    purpose: str
    layer: str = ""  # the kind of layer that sends it, if a layer does
    group: str = ""  # the kind of parallelism, such as tp
    ranks: Sequence[int]  # one of the groups that send it at the same time
    groups: Iterable[Sequence[int]] = ()  # all of them, where they are known; this must be hashable
    tier: int | None = None  # where a scenario gives it in place of the ranks
    collective: str  # the name of any operation
    dtype: str
    message_bytes: int  # as the database counts them
    calls_per_step: float
    shape: str = ""  # of a fused operation, as in a row of results
    axes: tuple[tuple[str, str], ...] = ()  # the values that it needs on axes, such as ("quantize", "int8")
    hidden: bool = False  # whether it usually runs behind compute

    @property
    def consecutive(self) -> bool:
        """Says whether its group is the first ranks, which is what a sweep without tiers measures."""
        return self.tier is None and self.ranks[-1] == len(self.ranks) - 1


@dataclass(frozen=True)
class Step:
    messages: Sequence[Message]
    # Only a config tells these.
    layers: Mapping[str, int] = field(default_factory=dict)  # how many there are of each kind
    layout: Layout | None = None
    tokens: int | None = None  # of one data-parallel replica, in one micro-batch
    sequences: int | None = None  # of one replica that serves
    micro_batches: int = 1
    weight_bytes: int = 0  # the least that the fullest device holds
    cache_bytes: int = 0  # of the KV cache on one device
    notes: Sequence[str] = ()  # whole sentences for the reader
    unknown: Sequence[str] = ()  # operators that may communicate, and are not among the messages

    @property
    def all_tokens(self) -> int | None:
        return self.layout.dp * self.tokens * self.micro_batches if self.layout and self.tokens else None

    def fits(self, memory: int) -> bool:
        return self.weight_bytes + self.cache_bytes <= memory

    def title(self) -> str:
        batches = f" micro-batches={self.micro_batches}" if self.micro_batches > 1 else ""
        return f"{self.layout.title()} tokens={self.tokens}{batches}" if self.layout else ""
