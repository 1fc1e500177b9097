"""Counts the parameters that one rank of a Megatron pipeline stage holds, and the gradient buckets that they form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, lcm

from hccl_bench.models.decoder import Layer
from hccl_bench.models.engines.engine import Traffic
from hccl_bench.models.engines.training import LayerParts

_BUCKET, _BUCKET_PER_REPLICA = 40_000_000, 1_000_000  # parameters
_TENSOR_ALIGNMENT, _BUCKET_ALIGNMENT = 64, 128  # of the distributed optimizer


@dataclass(frozen=True)
class Stage:
    traffic: Traffic
    index: int

    @property
    def is_first(self) -> bool:
        return self.index == 0

    @property
    def is_last(self) -> bool:
        return self.index == self.traffic.layout.pp - 1

    @property
    def shards_optimizer(self) -> bool:
        return self.traffic.zero != 0

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """Where the layers do not divide evenly, the first stages have one more."""
        each, spare = divmod(self.traffic.decoder.layers, self.traffic.layout.pp)
        start = self.index * each + min(self.index, spare)
        return self.traffic.decoder.stack[start : start + each + (self.index < spare)]

    @property
    def embedding(self) -> int:
        """Returns one rank's share of the embedding, or of the output layer."""
        decoder = self.traffic.decoder
        return -(-decoder.vocabulary // self.traffic.layout.tp) * decoder.hidden_size

    @property
    def copies_embedding(self) -> bool:
        """A tied embedding is on both ends of a pipeline."""
        return self.traffic.decoder.tied and self.is_first != self.is_last

    @cached_property
    def dense_tensors(self) -> list[int]:
        """Lists the tensors that every replica has, in the order in which Megatron registers them."""
        decoder = self.traffic.decoder
        tensors = [self.embedding] if self.is_first else []
        tensors += [size for layer in self.layers for size in self._layer_tensors(layer) if size > 0]
        if self.is_last:
            tensors += (
                [decoder.hidden_size] if decoder.tied and self.is_first else [decoder.hidden_size, self.embedding]
            )
        return tensors

    @cached_property
    def expert_tensors(self) -> list[int]:
        """Lists the tensors that expert parallelism spreads. They have buckets and a group of their own."""
        if self.traffic.layout.ep == 1:
            return []
        return [size for layer in self.layers if layer.routed for size in self._routed(layer)]

    def _layer_tensors(self, layer: Layer) -> Iterator[int]:
        decoder, layout = self.traffic.decoder, self.traffic.layout
        parts, norm = LayerParts(decoder, layer), decoder.hidden_size
        yield from (norm, parts.attention_output // layout.tp, parts.attention_input // layout.tp)
        yield from (*parts.attention_replicated_tensors, norm, parts.router)
        if layout.ep == 1:
            yield from self._routed(layer)
        yield from (2 * parts.feed_forward // layout.tp, parts.feed_forward // layout.tp)

    def _routed(self, layer: Layer) -> tuple[int, int]:
        """A grouped matmul keeps a rank's experts in two tensors."""
        projection = layer.routed // 3 // (self.traffic.layout.ep * self.traffic.layout.expert_tp)
        return 2 * projection, projection

    def dense_buckets(self) -> list[int]:
        tensors, replicas = self.dense_tensors, self.traffic.layout.dp * self.traffic.layout.cp
        if not (self.copies_embedding and self.shards_optimizer):
            return self._buckets(tensors, replicas)
        # Both copies must be sharded alike, so each has a bucket to itself.
        alone = self._buckets([self.embedding], replicas)
        if self.is_first:
            return self._buckets(tensors[1:], replicas) + alone
        return alone + self._buckets(tensors[:-1], replicas)

    def expert_buckets(self) -> list[int]:
        return self._buckets(self.expert_tensors, self.traffic.layout.expert_dp)

    def _buckets(self, tensors: Sequence[int], replicas: int) -> list[int]:
        """Buckets fill from the last tensor, and never split one. Later stages have no limit on their size."""
        limit = max(_BUCKET, _BUCKET_PER_REPLICA * self.traffic.layout.dp) if self.is_first else inf
        tensor_step, bucket_step = _TENSOR_ALIGNMENT, lcm(replicas, _BUCKET_ALIGNMENT)
        if not self.shards_optimizer:
            tensor_step = bucket_step = 1
        buckets, filled = [], 0
        for size in reversed(tensors):
            filled = _rounded_up(filled, tensor_step) + size
            if filled >= limit:
                buckets.append(filled)
                filled = 0
        return [_rounded_up(size, bucket_step) for size in (*buckets, filled) if size]


def _rounded_up(number: int, step: int) -> int:
    return -(-number // step) * step


def distinct_stages(traffic: Traffic) -> list[Stage]:
    """Returns the pipeline's stages, without those that equal an earlier one."""
    found: dict[object, Stage] = {}
    for index in range(traffic.layout.pp):
        stage = Stage(traffic, index)
        found.setdefault((stage.is_first, stage.is_last, stage.layers), stage)
    return list(found.values())
