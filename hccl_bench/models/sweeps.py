"""The sweeps that measure a model's messages."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from hccl_bench.cases.case import AXIS_OPTIONS
from hccl_bench.models.cost import Cost, Line
from hccl_bench.models.engines.engine import Engine
from hccl_bench.models.engines.msmodeling import routed_tokens
from hccl_bench.models.prices import fits_a_table
from hccl_bench.models.step import Message
from hccl_bench.models.traffic import Traffic
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.experts.operation import DISPATCH_COMBINE
from hccl_bench.operations.fused_matmul import ALLGATHER_MATMUL, MATMUL_ALLREDUCE, MATMUL_REDUCESCATTER, FusedMatmul
from hccl_bench.operations.operation import dimensions
from hccl_bench.plan.scenario_writer import SweepKeys, Wanted


@dataclass(frozen=True)
class Sweeper:
    engine: Engine | None
    tier_for: Callable[[Line], int | None]  # the tier to ask for; None gives consecutive ranks

    def whole_steps(self, costs: Sequence[Cost]) -> list[Wanted]:
        """Returns all messages. The calls of several steps must not add up, so only a single step has counts."""
        return [
            self._wanted(line)._replace(calls_per_step=line.message.calls_per_step if len(costs) == 1 else None)
            for cost in costs
            for line in cost.lines
        ]

    def misses(self, lines: Sequence[Line]) -> Iterator[Wanted]:
        """Yields the cases that give these lines a price. They are not a whole step, so they have no counts."""
        for line in (replace(each, tier=tier) for each in lines for tier in each.missing_tiers):
            yield (wanted := self._wanted(line, for_tables=fits_a_table(line.message)))
            if not fits_a_table(line.message):
                continue
            # A run rounds a size up to whole elements for every rank. The tables also need a row below it.
            collective, devices = COLLECTIVES[wanted.collective], wanted.devices
            whole = collective.whole_bytes(wanted.message_bytes, devices)
            below = whole - whole % collective.granule(DTYPES[wanted.dtype].itemsize, devices)
            if 0 < below < whole:
                yield wanted._replace(message_bytes=collective.message_bytes(below, devices))

    def keeps_ranks(self, message: Message) -> bool:
        """Says whether the message's sweep measures the right ranks even without a grid."""
        keys = dict(message.axes) | dict(self.engine.sweep_keys(message) if self.engine else {})
        return message.consecutive or message.tier is not None or "stride" in keys

    def _wanted(self, line: Line, for_tables: bool = False) -> Wanted:
        """A table takes only rows whose axes are at their defaults."""
        message = line.message
        keys: dict[str, object] = {}
        if message.collective == DISPATCH_COMBINE.name:
            keys = {"sizes": None, **dict(zip(DISPATCH_COMBINE.size_options, dimensions(message.shape), strict=True))}
        elif message.shape:
            keys = {"sizes": None, "shapes": message.shape}
        if not for_tables:
            keys |= {AXIS_OPTIONS[axis]: value for axis, value in message.axes}
            keys |= self.engine.sweep_keys(message) if self.engine else {}
        if "stride" in keys:  # it says where the ranks are
            keys["tiers"] = None
        group = len(message.ranks), self.tier_for(line)
        return Wanted(
            message.collective, message.dtype, *group, message.message_bytes, message.purpose, keys=tuple(keys.items())
        )


def fused_sweeps(traffics: Sequence[Traffic], engine: Engine) -> list[SweepKeys]:
    """Returns sweeps of the chip's operators that combine communication with compute, in the model's own shapes."""
    # The MC2 pair has no backward pass, and a step that already sends it needs no second sweep.
    lacking = [each for each in traffics if not engine.trains and not any(sent.shape for sent in engine.messages(each))]
    return [*_projections(traffics, engine.trains), *_expert_exchanges(lacking)]


def _projections(traffics: Sequence[Traffic], trains: bool) -> Iterator[SweepKeys]:
    rows: dict[tuple[str, str, int, int, int, str], set[int]] = {}
    for traffic in traffics:
        tp = traffic.layout.tp
        for name, operation, (count, inner, columns) in _matmuls(traffic, trains):
            allowed = operation.group_sizes.get(traffic.family, range(2, tp + 1))  # other chips are tried
            if tp in allowed and inner in operation.inner_sizes:
                rows.setdefault((name, operation.name, tp, inner, columns, traffic.decoder.dtype), set()).add(count)
    for (name, collective, tp, inner, columns, dtype), counts in rows.items():
        yield {
            "name": name,
            "collectives": collective,
            "shapes": [f"{count}x{inner}x{columns}" for count in sorted(counts)],
            "devices": tp,
            "dtype": dtype,
            "comm_mode": "" if trains or collective == MATMUL_ALLREDUCE.name else "aiv",
        }


def _matmuls(traffic: Traffic, trains: bool) -> Iterator[tuple[str, FusedMatmul, tuple[int, int, int]]]:
    """A projection ends in an allreduce or, with sequence parallelism, in a reducescatter of whole shares."""
    decoder, tp = traffic.decoder, traffic.layout.tp
    tokens = traffic.tokens // traffic.layout.cp
    hidden, share = decoder.hidden_size, -(-tokens // tp)
    widths = {"attention projection": decoder.attention_width // tp}
    if decoder.dense_layers:
        widths["feed-forward projection"] = decoder.intermediate_size // tp
    for name, width in widths.items():
        if not trains:  # MindSpeed fuses only under sequence parallelism
            yield name, MATMUL_ALLREDUCE, (tokens, width, hidden)
        yield name, MATMUL_REDUCESCATTER, (share * tp, width, hidden)
    if trains and decoder.dense_layers:  # a server does not fuse the allgather
        yield "feed-forward input", ALLGATHER_MATMUL, (share, hidden, 2 * decoder.intermediate_size // tp)


def _expert_exchanges(traffics: Sequence[Traffic]) -> Iterator[SweepKeys]:
    tokens: dict[tuple[int, int, int, int, bool, str], set[int]] = {}
    for traffic in traffics:
        if (experts := traffic.decoder.experts) and traffic.layout.ep > 1:
            layer = traffic.decoder.hidden_size, experts.count, experts.per_token
            key = *layer, traffic.layout.ep, traffic.dispatch_dtype == "int8", traffic.decoder.dtype
            tokens.setdefault(key, set()).add(routed_tokens(traffic))
    for (hidden_size, count, per_token, devices, quantized, dtype), counts in tokens.items():
        yield {
            "name": "dispatch and combine",
            "collectives": DISPATCH_COMBINE.name,
            "tokens": sorted(counts),
            "hidden_size": hidden_size,
            "experts": count,
            "experts_per_token": per_token,
            "devices": devices,
            "dtype": "" if dtype == "bf16" else dtype,
            "quantize": "int8" if quantized else "",
        }
