"""The sweeps that measure a model's messages."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from hccl_bench.inference.cost import Cost, Line
from hccl_bench.inference.traffic import Traffic
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.plan.scenario_writer import SweepKeys, Wanted

TierFor = Callable[[Line], int | None]  # the tier to ask for; None gives consecutive ranks


def _wanted(line: Line, tier_for: TierFor) -> Wanted:
    message = line.message
    return Wanted(
        message.collective, message.dtype, len(message.ranks), tier_for(line), message.message_bytes, message.purpose
    )


def whole_steps(costs: Sequence[Cost], tier_for: TierFor) -> list[Wanted]:
    """The calls of several steps must not add up, so only a single step has counts."""
    return [
        _wanted(line, tier_for)._replace(calls_per_step=line.message.calls_per_step if len(costs) == 1 else None)
        for cost in costs
        for line in cost.lines
    ]


def misses(costs: Sequence[Cost], tier_for: TierFor) -> Iterator[Wanted]:
    """Those that a table can hold. They are only a part of a step, so they have no counts."""
    for line in (line for cost in costs for line in cost.misses if COLLECTIVES[line.message.collective].in_database):
        yield (wanted := _wanted(line, tier_for))
        # A run rounds a size up to whole elements for every rank. The tables also need a row below it.
        collective, devices = COLLECTIVES[wanted.collective], wanted.devices
        whole = collective.whole_bytes(wanted.message_bytes, devices)
        below = whole - whole % collective.granule(DTYPES[wanted.dtype].itemsize, devices)
        if 0 < below < whole:
            yield wanted._replace(message_bytes=collective.message_bytes(below, devices))


def fused_sweeps(traffics: Iterable[Traffic]) -> list[SweepKeys]:
    """The model's own shapes, for the operations that combine communication with compute."""
    shapes: dict[tuple[str, int], dict[str, None]] = {}
    routed: dict[tuple[int, int, int, int], set[int]] = {}
    for traffic in traffics:
        decoder, layout = traffic.decoder, traffic.layout
        widths = {"attention": decoder.heads * decoder.head_size}
        if decoder.dense_layers:
            widths["feed-forward"] = decoder.intermediate_size
        for purpose, width in widths.items() if layout.tp > 1 else ():
            shape = f"{traffic.tokens}x{width // layout.tp}x{decoder.hidden_size}"
            shapes.setdefault((purpose, layout.tp), {})[shape] = None
        if (experts := decoder.experts) and layout.ep > 1:
            key = decoder.hidden_size, experts.count, experts.per_token, layout.ep
            routed.setdefault(key, set()).add(traffic.routed_tokens)
    matmuls: list[SweepKeys] = [
        {
            "name": f"{purpose} projection",
            "collectives": "matmul_allreduce",
            "shapes": list(listed),
            "devices": devices,
            "dtype": "bf16",
        }
        for (purpose, devices), listed in shapes.items()
    ]
    exchanges: list[SweepKeys] = [
        {
            "name": "dispatch and combine",
            "collectives": "moe_dispatch_combine",
            "tokens": sorted(tokens),
            "hidden_size": hidden_size,
            "experts": count,
            "experts_per_token": per_token,
            "devices": devices,
        }
        for (hidden_size, count, per_token, devices), tokens in routed.items()
    ]
    return matmuls + exchanges
