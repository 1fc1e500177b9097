"""Writes a model's steps as a scenario, and reads the messages of a scenario as one step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import AXES, AXIS_OPTIONS
from hccl_bench.database.coverage import collection_options
from hccl_bench.hardware.topology import Grid
from hccl_bench.models.cost import Cost, Line
from hccl_bench.models.engines.engine import Engine, Traffic
from hccl_bench.models.engines.msmodeling import routed_tokens
from hccl_bench.models.prices import DatabasePrices, fits_a_table
from hccl_bench.models.step import Message, Step
from hccl_bench.models.survey import Survey
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.experts.operation import DISPATCH_COMBINE
from hccl_bench.operations.fused_matmul import ALLGATHER_MATMUL, MATMUL_ALLREDUCE, MATMUL_REDUCESCATTER, FusedMatmul
from hccl_bench.operations.operation import dimensions
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.plan.options import Sweep
from hccl_bench.plan.scenario import resolve_request
from hccl_bench.plan.scenario_writer import SweepKeys, Wanted, scenario_text
from hccl_bench.plan.sizes import check_case_count, size_request, varies_along
from hccl_bench.store.database.folder import Database


@dataclass(frozen=True)
class ModelScenario:
    text: str
    only_misses: bool
    warnings: list[str]


def model_scenario(survey: Survey, fused: bool) -> ModelScenario:
    """Returns the messages that have no price. If all have one, or nothing prices them, it returns all of them."""
    if fused and not survey.traffics:
        raise UserError("--fused needs the model's shapes; give its config.json as the source")
    costs, machines = survey.all_costs, survey.machines
    lines = [line for cost in costs for line in cost.lines]
    if not lines:
        raise UserError("this step sends no message, so there is no scenario to write; raise --tp, --ep or --pp")
    database = next((each.database for each in machines.price_lists if isinstance(each, DatabasePrices)), None)
    topology = next(filter(None, (each.topology for each in machines.price_lists)), None)
    options: dict[str, object] = {} if machines.grid_assumed else {"grid": list(machines.grid)}
    warnings = []
    if topology and topology.grid[1:] != machines.grid[1:]:
        folder = machines.price_lists[0].folder
        warnings.append(f"{folder} was measured on another grid, so the scenario's rows cannot be added to it")
        topology = None
    elif database:
        options = collection_options(database) | _database_root(database) | ({} if topology else options)
    elif topology and topology.by_host:
        options = {}

    def tier_for(line: Line) -> int | None:
        """Returns the tier to ask for, or None for consecutive ranks, which suit a grid by host of any size."""
        by_host = topology is not None and topology.by_host and len(line.missing_tiers) < 2
        return line.message.tier if machines.grid_assumed or (by_host and line.message.consecutive) else line.tier

    maker = SweepMaker(survey.engine, tier_for)
    # What no table can hold is left to a run of the whole step, unless runs already give prices.
    only_tables = all(isinstance(each, DatabasePrices) for each in machines.price_lists)
    misses = [line for line in survey.misses if fits_a_table(line.message) or not only_tables]
    wanted = list(maker.misses(misses)) if misses else maker.whole_steps(costs)
    only_misses = bool(misses)
    if all("stride" in dict(case.keys) for case in wanted):
        options.pop("grid", None)  # strides place the ranks, and 'groups: all' would fill the whole grid
    single_kernels = all(
        case.collective in COLLECTIVES and COLLECTIVES[case.collective].single_kernel for case in wanted
    )
    if options.get("timing") == "kernel" and (fused or not single_kernels):
        del options["timing"]  # it would skip the sends and the fused operators
    further = _fused(survey, warnings) if fused else []
    if machines.grid_assumed and not all(maker.keeps_ranks(line.message) for line in lines):
        warnings.append(
            "some groups are not consecutive ranks, but without a grid the scenario can only measure such ranks; "
            "pass --device-name, --grid or --db"
        )
    return ModelScenario(
        scenario_text(_description(survey, only_misses), options, wanted, further), only_misses, warnings
    )


def _database_root(database: Database) -> dict[str, object]:
    """Returns the option that makes new rows reach this folder, if it lies where a run would put them."""
    folder = database.folder
    return {"db": str(folder.parents[2])} if len(folder.parents) > 2 and folder.parent.name == "hccl" else {}


def _fused(survey: Survey, warnings: list[str]) -> list[SweepKeys]:
    machines = survey.machines
    sweeps = fused_sweeps(survey.traffics, survey.engine) if survey.engine else []
    if not sweeps:
        warnings.append(f"--fused adds nothing, since the {machines.family} has no further operator for this layout")
    elif machines.family_assumed:
        warnings.append(f"the fused operators are those of the {machines.family}; name another chip with --device-name")
    return sweeps


def _description(survey: Survey, only_misses: bool) -> str:
    step, description = survey.costs[0].step, f"The collectives of {survey.name}"
    if survey.engine:
        description += f" in {survey.engine.title}"
    if len(survey.costs) == 1 and step.layout:
        description += f" with {step.title()}"
    return f"{description} that {survey.machines.price_lists[0].folder} lacks" if only_misses else description


@dataclass(frozen=True)
class SweepMaker:
    """Turns the lines of a step into the cases of a scenario."""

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
        """Returns the case that measures a line. For a database's table, its axes must stay at their defaults."""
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


class ScenarioStep(NamedTuple):
    step: Step
    grid: Grid  # to which its tiers refer, if it names one


def read_scenario_step(path: Path, devices: int | None) -> ScenarioStep:
    """Returns the sweeps that have calls_per_step or, if none has, all of them. `devices` replaces theirs."""
    options = resolve_request(str(path), {"devices": str(devices)} if devices else {}).options
    counted = [sweep for sweep in options.sweeps if sweep.calls_per_step]
    sweeps = counted or options.sweeps
    if any(len(sweep.devices) != 1 for sweep in sweeps):
        raise UserError(f"{path}: a step needs one device count in each sweep; pass --devices N")
    check_case_count((sweep, [(sweep.devices[0], 1)]) for sweep in sweeps)
    messages = [message for sweep in sweeps for message in _messages(path, sweep) if len(message.ranks) > 1]
    notes = [] if counted else ["No sweep has calls_per_step, so each message counts once."]
    if any(isinstance(OPERATIONS[message.collective], FusedMatmul) for message in messages):
        notes.append("The time of a fused matmul includes its compute.")
    return ScenarioStep(Step(messages, notes=notes), options.grid)


def _messages(path: Path, sweep: Sweep) -> Iterator[Message]:
    (devices,), dtype = sweep.devices, _only(path, "dtype", sweep.dtype)
    if isinstance(sweep.tiers, str) or len(sweep.tiers) > 1:
        raise _several(path, "tiers")
    for name in sweep.collectives:
        operation = OPERATIONS[name]
        along = [axis for axis in AXES if varies_along(operation, axis) and axis != "env"]
        axes = {axis: _only(path, AXIS_OPTIONS[axis], sweep.values(axis)) for axis in along}
        stride = int(axes.get("stride", 1))
        for size in operation.sizes(size_request(sweep), DTYPES[dtype].itemsize, devices):
            yield Message(
                purpose=sweep.name or name,
                ranks=range(0, devices * stride, stride),
                tier=sweep.tiers[0] if sweep.tiers else None,
                collective=name,
                dtype=dtype,
                message_bytes=size.message_bytes,
                calls_per_step=_whole_if_possible(sweep.calls_per_step or 1),
                shape=size.shape,
                axes=tuple((axis, value) for axis, value in axes.items() if value != AXES[axis].default),
            )


def _several(path: Path, key: str) -> UserError:
    return UserError(f"{path}: a step sends a message in one way, but a sweep has several values of {key}; keep one")


def _only(path: Path, key: str, values: Sequence[str]) -> str:
    if len(values) > 1:
        raise _several(path, key)
    return values[0]


def _whole_if_possible(calls: float) -> float:
    return int(calls) if calls == int(calls) else calls
