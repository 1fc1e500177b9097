"""Reads checked figures from a model's config.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.base.parsers import parsed, whole

MAX_LAYERS = 10_000
_LARGEST_FIGURE = 1 << 24


@dataclass(frozen=True)
class Config:
    name: str  # for messages
    values: Mapping[str, Any]

    def figure(self, *keys: str, default: int | None = None, least: int = 1, most: int = _LARGEST_FIGURE) -> int:
        """Returns the value of the first of these keys that has one."""
        key = next((key for key in keys if self.values.get(key) is not None), None)
        if key:
            return int(parsed(f"{self.name}: {key}", self.values[key], whole(least, most)))
        if default is None:
            raise UserError(f"{self.name}: {keys[0]} is missing; give the model's whole config.json")
        return default

    def optional(self, *keys: str) -> int:
        """Returns 0 for a part that the model lacks."""
        return self.figure(*keys, default=0, least=0)

    def per_layer(self, key: str) -> Sequence[Any]:
        """Returns a list with an entry for each layer, or an empty one if the key holds no list."""
        entries = self.values.get(key)
        if not isinstance(entries, list):
            return []
        if len(entries) < self.layers:
            raise UserError(f"{self.name}: {key} has {len(entries)} entries, but there are {self.layers} layers")
        return entries[: self.layers]

    def figures_per_layer(self, key: str) -> list[int]:
        if not (entries := self.per_layer(key)):
            raise UserError(f"{self.name}: {key} is missing; give the model's whole config.json")
        return [parsed(f"{self.name}: {key}", entry, whole(0, _LARGEST_FIGURE)) for entry in entries]

    def full_attention(self, interval: int) -> list[bool]:
        """Says for each layer whether it attends to all tokens. By default, one in every `interval` layers does."""
        if kinds := self.per_layer("layer_types"):
            return [kind not in ("linear_attention", "sliding_attention", "chunked_attention") for kind in kinds]
        interval = self.figure("full_attention_interval", "layer_group_size", default=interval)
        return [(layer + 1) % interval == 0 for layer in range(self.layers)]

    def part(self, key: str) -> "Config":
        """Returns the figures that are nested under a key, which may be none."""
        values = self.values.get(key)
        return Config(f"{self.name}: {key}", values if isinstance(values, dict) else {})

    @property
    def layers(self) -> int:
        return self.figure("num_hidden_layers", most=MAX_LAYERS)

    @property
    def hidden_size(self) -> int:
        return self.figure("hidden_size")

    @property
    def heads(self) -> int:
        return self.figure("num_attention_heads")

    @property
    def key_value_heads(self) -> int:
        return self.figure("num_key_value_heads", default=self.heads)

    @property
    def head_size(self) -> int:
        return self.optional("head_dim") or self.hidden_size // self.heads  # latent attention may give 0
