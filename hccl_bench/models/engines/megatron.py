"""Lists the messages of a training step in Megatron-Core, with the ring attention and latent attention of MindSpeed."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from hccl_bench.models.decoder import Experts
from hccl_bench.models.engines import training
from hccl_bench.models.engines.engine import Engine, Traffic
from hccl_bench.models.engines.megatron_stage import Stage, distinct_stages
from hccl_bench.models.engines.training import LayerParts
from hccl_bench.models.step import Message
from hccl_bench.operations.collectives import COLLECTIVES

# For each parameter: a 16-bit weight with an fp32 gradient, and the fp32 copy and two moments that Adam keeps.
_WEIGHT_AND_GRADIENT_BYTES, _OPTIMIZER_BYTES = 6, 12


def stage_messages(stage: Stage) -> list[Message]:
    """Returns what one rank of a pipeline stage sends in a step."""
    traffic = stage.traffic
    messages: list[Message] = []
    for kind, count in Counter(layer.kind for layer in stage.layers).items():
        messages += _layer(traffic, kind, count * traffic.micro_batches)
    return training.merged([*messages, *_ends(stage), *_pipeline(stage), *_weights(stage)])


def _busiest_stage(traffic: Traffic) -> Stage:
    """Returns the stage that sends most. Stages work side by side, so their traffic does not add up."""

    def sent(stage: Stage) -> float:
        return sum(
            COLLECTIVES[each.collective].whole_bytes(each.message_bytes, len(each.ranks)) * each.calls_per_step
            for each in stage_messages(stage)
        )

    return max(distinct_stages(traffic), key=sent)


def _attended_tokens(traffic: Traffic) -> int:
    """Returns the tokens of a micro-batch that go through one rank's attention."""
    return traffic.tokens // traffic.layout.cp


def _held_tokens(traffic: Traffic) -> int:
    """Returns the tokens of a micro-batch that one rank holds between two layers."""
    return _attended_tokens(traffic) // (traffic.layout.tp if traffic.sequence_parallel else 1)


def _column_parallel(traffic: Traffic, purpose: str, kind: str, passes: int, width: int) -> Iterator[Message]:
    """Yields the calls of a column-parallel matmul, which needs its whole input and sums that input's gradients."""
    send = partial(traffic.message, over="tp", elements=_held_tokens(traffic) * width, layer=kind, calls=passes)
    if traffic.sequence_parallel:
        yield send(purpose, "allgather")
        yield send(purpose, "reducescatter")
        # The gathered input is not kept. The backward pass gathers it again, while it computes the input's gradient.
        yield send("regather", "allgather", hidden=True)
    else:
        yield send(purpose, "allreduce")


def _row_parallel(traffic: Traffic, purpose: str, kind: str, passes: int, width: int) -> Iterator[Message]:
    """Yields the calls of a row-parallel matmul, which sums its outputs and needs that sum's whole gradient."""
    for collective in ("allgather", "reducescatter") if traffic.sequence_parallel else ("allreduce",):
        yield traffic.message(purpose, collective, "tp", _held_tokens(traffic) * width, layer=kind, calls=passes)


def _layer(traffic: Traffic, kind: str, passes: int) -> Iterator[Message]:
    """Yields the calls of one kind of layer. `passes` is the number of such layers times the micro-batches."""
    hidden, experts = traffic.decoder.hidden_size, traffic.decoder.experts if kind == "expert" else None
    yield from _attention(traffic, kind, passes)
    if not experts or experts.shared_size:
        purpose = "shared experts" if experts else "feed-forward"
        yield from _column_parallel(traffic, purpose, kind, passes, hidden)
        yield from _row_parallel(traffic, purpose, kind, passes, hidden)
    if experts:
        yield from _experts(traffic, experts, passes)


def _attention(traffic: Traffic, kind: str, passes: int) -> Iterator[Message]:
    decoder, layout = traffic.decoder, traffic.layout
    if decoder.latent:  # every rank has the narrow projections, so only their outputs travel
        query_rank, key_value_rank, rotary = decoder.latent
        yield from _column_parallel(traffic, "attention", kind, passes, query_rank or decoder.hidden_size)
        yield from _column_parallel(traffic, "attention", kind, passes, key_value_rank)
        if traffic.sequence_parallel:
            yield from _row_parallel(traffic, "attention", kind, passes, rotary)
    else:
        yield from _column_parallel(traffic, "attention", kind, passes, decoder.hidden_size)
    yield from _row_parallel(traffic, "attention", kind, passes, decoder.hidden_size)
    # Keys and values go round the ring in the forward pass, and again with their gradients in the backward pass.
    heads = (decoder.heads if decoder.latent else decoder.key_value_heads) // layout.tp
    block = _attended_tokens(traffic) * heads * (decoder.key_size + decoder.head_size)
    yield traffic.message(
        "context", "sendrecv", "cp", block, layer=kind, calls=3 * (layout.cp - 1) * passes, hidden=True
    )


def _experts(traffic: Traffic, experts: Experts, passes: int) -> Iterator[Message]:
    tokens, send = _held_tokens(traffic), partial(traffic.message, layer="expert", calls=2 * passes)
    rows = tokens * experts.per_token
    yield from training.expert_exchange(traffic, experts, tokens, passes)
    yield send("router weights", "alltoallv", "ep", rows)
    # Without expert parallelism, the ranks that share the experts gather each other's rows.
    yield send("token counts", "allgather", "expert tp", experts.count, dtype="int64", calls=passes)
    for collective in ("allgather", "reducescatter"):
        yield send("experts", collective, "expert tp", rows * traffic.decoder.hidden_size)
        yield send("router weights", collective, "expert tp", rows, calls=passes)


def _ends(stage: Stage) -> Iterator[Message]:
    traffic = stage.traffic
    passes, hidden = traffic.micro_batches, traffic.decoder.hidden_size
    if stage.is_first:
        yield from _row_parallel(traffic, "embedding", "", passes, hidden)
    if stage.is_last:
        yield from _column_parallel(traffic, "output layer", "", passes, hidden)
        # For each token: the largest logit, the target's logit, and the sum of the exponentials.
        yield traffic.message("loss", "allreduce", "tp", _attended_tokens(traffic), dtype="fp32", calls=3 * passes)


def _pipeline(stage: Stage) -> Iterator[Message]:
    """Activations go to the next stage, and their gradients to the one before."""
    traffic, neighbours = stage.traffic, 2 - stage.is_first - stage.is_last
    pipelines = traffic.layout.between(*range(traffic.layout.pp))
    yield traffic.rows(
        "pipeline", "sendrecv", pipelines, _held_tokens(traffic), calls=neighbours * traffic.micro_batches
    )


def _weights(stage: Stage) -> Iterator[Message]:
    traffic, layout = stage.traffic, stage.traffic.layout
    for group, buckets in (training.replicas(layout), stage.dense_buckets()), ("expert dp", stage.expert_buckets()):
        replicas, _ = layout.size_and_stride(group)
        # A later stage ends its backward pass early, and reduces while the stages before it still compute.
        for size, count, hidden in training.bucket_counts(buckets, last_waits=stage.is_first):
            send = partial(traffic.message, over=group, calls=count, hidden=hidden)
            if stage.shards_optimizer:
                yield send("gradients", "reducescatter", elements=size // replicas, dtype="fp32")
                yield send("parameters", "allgather", elements=size // replicas)
            else:
                yield send("gradients", "allreduce", elements=size, dtype="fp32")
    yield traffic.message("norm gradients", "allreduce", "tp", _partly_summed(stage), dtype="fp32")
    if stage.copies_embedding:
        ends = layout.between(0, layout.pp - 1)
        yield traffic.message("tied embedding", "allreduce", ends, stage.embedding, dtype="fp32")


def _partly_summed(stage: Stage) -> int:
    """Counts the parameters that all tp ranks have, but for which each rank sees only some tokens or heads."""
    decoder = stage.traffic.decoder
    if stage.traffic.sequence_parallel:
        return sum(layer.replicated for layer in stage.layers) + decoder.hidden_size * stage.is_last
    if decoder.latent:
        return decoder.latent[0] * len(stage.layers)
    return sum(LayerParts(decoder, layer).attention_replicated for layer in stage.layers)


def _weight_bytes(traffic: Traffic) -> int:
    def held(stage: Stage) -> int:
        layout, dense, experts = traffic.layout, sum(stage.dense_tensors), sum(stage.expert_tensors)
        optimized = dense // (layout.dp * layout.cp) + experts // layout.expert_dp
        if not stage.shards_optimizer:
            optimized = dense + experts
        return (dense + experts) * _WEIGHT_AND_GRADIENT_BYTES + optimized * _OPTIMIZER_BYTES

    return max(map(held, distinct_stages(traffic)))


def _obstacle(traffic: Traffic) -> str:
    decoder, layout, tokens = traffic.decoder, traffic.layout, traffic.tokens
    if decoder.key_value_heads % layout.tp and not decoder.latent:
        return f"--tp {layout.tp} does not divide the {decoder.key_value_heads} key-value heads, which Megatron needs"
    if decoder.experts and layout.tp > 1 and not traffic.sequence_parallel:
        return f"Megatron trains experts at --tp {layout.tp} only with --sequence-parallel"
    if layout.cp > 1 and tokens % (2 * layout.cp):
        return f"--cp {layout.cp} cuts a sequence into {2 * layout.cp} parts, which does not divide the {tokens} tokens"
    if traffic.sequence_parallel and tokens % (layout.tp * layout.cp):
        return f"--sequence-parallel needs tp x cp = {layout.tp * layout.cp} to divide the {tokens} tokens"
    return training.context_obstacle(traffic)


def _notes(traffic: Traffic) -> Iterator[str]:
    layout = traffic.layout
    if layout.pp > 1:
        stage = _busiest_stage(traffic)
        yield (
            f"The stages work side by side. This is stage {stage.index + 1} of {layout.pp}, which sends the most, "
            f"with {len(stage.layers)} of the {traffic.decoder.layers} layers."
        )
    if layout.dp * layout.cp > 1:
        yield "The buckets are those of --overlap-grad-reduce. Without it, they form one bucket, which nothing hides."


MEGATRON = Engine(
    name="megatron",
    title="Megatron-Core 0.12.1 with MindSpeed 26.1",
    options=frozenset({"tp", "cp", "ep", "pp", "sequence_parallel", "micro_batches", "zero"}),
    messages=lambda traffic: stage_messages(_busiest_stage(traffic)),
    layers=lambda traffic: Counter(layer.kind for layer in _busiest_stage(traffic).layers),
    weight_bytes=_weight_bytes,
    arrange=training.arrange,
    obstacle=_obstacle,
    notes=_notes,
    trains=True,
    sweep_keys=training.all_groups_at_once,
)
