"""The record of an engine."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from hccl_bench.models.decoder import Decoder
from hccl_bench.models.layout import Layout
from hccl_bench.models.step import Message, Step
from hccl_bench.models.traffic import Traffic


@dataclass(frozen=True, kw_only=True)
class Engine:
    name: str  # the value of --engine
    title: str  # with the release that the rules follow
    options: frozenset[str]  # the fields of `Serving` that it takes, besides dp, devices and tokens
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
            micro_batches=traffic.micro_batches,
            weight_bytes=self.weight_bytes(traffic),
            notes=tuple(self.notes(traffic)),
        )
