"""One inference step, as the messages that a rank sends in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hccl_bench.inference.layout import Layout


@dataclass(frozen=True, kw_only=True)
class Message:
    purpose: str
    layer: str = ""  # the kind of layer that sends it, if a layer does
    group: str = ""  # the kind of parallelism, such as tp
    ranks: Sequence[int]  # one of the groups that send it at the same time
    collective: str
    dtype: str
    message_bytes: int  # as the database counts them
    calls_per_step: int

    @property
    def consecutive(self) -> bool:
        """Whether its group is the first ranks, which is what a sweep without tiers measures."""
        return self.ranks[-1] == len(self.ranks) - 1


@dataclass(frozen=True)
class Step:
    messages: Sequence[Message]
    # A trace tells none of these.
    layers: Mapping[str, int] = field(default_factory=dict)  # how many there are of each kind
    layout: Layout | None = None
    tokens: int | None = None  # of one data-parallel replica

    @property
    def all_tokens(self) -> int | None:
        return self.layout.dp * self.tokens if self.layout and self.tokens else None
