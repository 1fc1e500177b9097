"""Lists the messages of one training step under torch's FSDP2, or under its DDP with `--zero 0`.

torch leaves context and expert parallelism to the trainer. Those rules follow the FSDP2 trainer of MindSpeed-LLM.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from hccl_bench.models.decoder import Decoder
from hccl_bench.models.engines import training
from hccl_bench.models.engines.engine import Engine, Traffic
from hccl_bench.models.engines.training import LayerParts, Tensor
from hccl_bench.models.step import Message

_FIRST_BUCKET, _BUCKET = (1 << 20) // 4, (25 << 20) // 4  # DDP's defaults, in fp32 elements
_BYTES_PER_PARAMETER = 16  # the weight, its gradient and Adam's two moments, all in fp32


def _messages(traffic: Traffic) -> list[Message]:
    weights = _replicated(traffic) if traffic.zero == 0 else _sharded(traffic)
    return training.merged([*_activations(traffic), *weights])


def _activations(traffic: Traffic) -> Iterator[Message]:
    decoder, tokens = traffic.decoder, traffic.tokens // traffic.layout.cp
    for kind, count in traffic.layers.items():
        passes = count * traffic.micro_batches
        # Ulysses exchanges queries and keys, then values and the output. Keys and values are repeated for every head.
        for size in (decoder.key_size, decoder.head_size):
            elements = tokens * decoder.heads * size
            yield traffic.message("context", "alltoall", "cp", elements, layer=kind, calls=4 * passes)
        if kind == "expert" and decoder.experts:
            yield from training.expert_exchange(traffic, decoder.experts, tokens, passes)


def _sharded(traffic: Traffic) -> Iterator[Message]:
    decoder, layout, micro_batches = traffic.decoder, traffic.layout, traffic.micro_batches
    everyone = training.replicas(layout)
    for layer, count in Counter(decoder.stack).items():
        tensors = LayerParts(decoder, layer).in_transformers(with_experts=layout.ep == 1)
        shards = {everyone: _shard(tensors, layout.devices)}
        if layout.ep > 1:
            shards["expert dp"] = layer.routed // layout.devices
        for group, shard in shards.items():
            send = partial(traffic.message, over=group, elements=shard, layer=layer.kind, hidden=True)
            yield send("parameters", "allgather", calls=2 * count * micro_batches)  # again for the backward pass
            yield send("gradients", "reducescatter", dtype="fp32", calls=count * micro_batches)
    # The root unit stays gathered. It is the first to be needed and the last to be reduced, so nothing hides it.
    embedding, after_layers = _outside_layers(decoder)
    root = _shard([embedding, *after_layers], layout.devices)
    yield traffic.message("embeddings", "allgather", everyone, root, calls=micro_batches)
    yield traffic.message("embeddings", "reducescatter", everyone, root, dtype="fp32", calls=micro_batches)


def _outside_layers(decoder: Decoder) -> tuple[Tensor, list[Tensor]]:
    """Returns the embedding, and the tensors that follow the last layer."""
    embedding = Tensor(decoder.embedding_parameters, decoder.vocabulary)
    final_norm = Tensor(decoder.hidden_size, decoder.hidden_size)
    return embedding, [final_norm] if decoder.tied else [final_norm, embedding]


def _shard(tensors: Iterable[Tensor], ranks: int) -> int:
    """FSDP pads each tensor until every rank has the same number of its rows."""
    return sum(-(-tensor.rows // ranks) * tensor.elements // tensor.rows for tensor in tensors)


def _replicated(traffic: Traffic) -> Iterator[Message]:
    decoder = traffic.decoder
    embedding, after_layers = _outside_layers(decoder)
    layers = [tensor for layer in decoder.stack for tensor in LayerParts(decoder, layer).in_transformers()]
    buckets, everyone = _ddp_buckets([embedding, *layers, *after_layers]), training.replicas(traffic.layout)
    for size, count, hidden in training.bucket_counts(buckets, last_waits=True):
        yield traffic.message("gradients", "allreduce", everyone, size, dtype="fp32", calls=count, hidden=hidden)


def _ddp_buckets(tensors: Sequence[Tensor]) -> list[int]:
    """DDP fills buckets in the order in which gradients become ready, and never splits a tensor."""
    buckets: list[int] = []
    filled = 0
    for tensor in reversed(tensors):
        filled += tensor.elements
        if filled >= (_BUCKET if buckets else _FIRST_BUCKET):
            buckets.append(filled)
            filled = 0
    return [*buckets, filled] if filled else buckets


def _weight_bytes(traffic: Traffic) -> int:
    return traffic.decoder.parameters * _BYTES_PER_PARAMETER // (1 if traffic.zero == 0 else traffic.layout.devices)


def _obstacle(traffic: Traffic) -> str:
    layout, heads = traffic.layout, traffic.decoder.heads
    if traffic.zero == 1:
        return "--zero 1 is Megatron's distributed optimizer; leave it out for FSDP, or give --zero 0 for DDP"
    if traffic.zero == 0 and layout.ep > 1:
        return f"--zero 0 is DDP, which keeps all experts on every device; leave out --ep {layout.ep} or --zero"
    if heads % layout.cp:
        return f"--cp {layout.cp} does not divide the {heads} attention heads"
    if traffic.tokens % layout.cp:
        return f"--cp {layout.cp} does not divide the {traffic.tokens} tokens"
    return training.context_obstacle(traffic)


def _notes(traffic: Traffic) -> Iterator[str]:
    if traffic.zero == 0:
        yield "This is DDP, with fp32 gradients in buckets of 25 MB."
    else:
        yield "Each layer is sharded as one unit. Gradients are reduced in fp32, after every micro-batch."


FSDP = Engine(
    name="fsdp",
    title="FSDP2 or DDP in torch 2.13",
    options=frozenset({"cp", "ep", "micro_batches", "zero"}),
    messages=_messages,
    weight_bytes=_weight_bytes,
    arrange=training.arrange,
    obstacle=_obstacle,
    notes=_notes,
    trains=True,
    sweep_keys=training.all_groups_at_once,
)
