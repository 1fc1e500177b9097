"""Lists the messages of a model's step under each layout, and prices them."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import read_json_object
from hccl_bench.hardware.topology import format_grid
from hccl_bench.models.architectures import USE_A_TRACE
from hccl_bench.models.cost import Cost, Pricer
from hccl_bench.models.decoder import Decoder, parse_decoder
from hccl_bench.models.engines.engine import Engine, Traffic
from hccl_bench.models.engines.megatron import MEGATRON
from hccl_bench.models.engines.registry import DEFAULT_ENGINE, ENGINES
from hccl_bench.models.layout import Layout
from hccl_bench.models.machines import MachineOptions, Machines, find_machines
from hccl_bench.models.options import StepOptions, flag
from hccl_bench.models.scenario import read_scenario_step
from hccl_bench.models.simulator_trace import is_trace, read_trace
from hccl_bench.models.step import Step
from hccl_bench.models.survey import Ranking, Survey, at_load_of
from hccl_bench.models.transfer import PricedTransfer, plan_transfer, price_transfer
from hccl_bench.plan.options import MAX_RANKS
from hccl_bench.plan.scenario import bundled_scenarios

MAX_CONFIG_BYTES = 16 << 20
MAX_STEPS = 10_000
MAX_STAGES = 200_000  # of all steps together, since each pipeline stage has its own messages
MAX_DEVICES = 4 * MAX_RANKS  # of all layouts together, since each group's tier is worked out
_OF_EVERY_ENGINE = {"engine", "dp", "devices", "tokens"}
_OF_A_TRANSFER = {"transfer", "to_tp", "engine", "tp", "dp", "ep", "pp", "devices"}
_OF_KIND = {"kv": {"context", "sequences"}, "weights": {"cp", "weight_bits"}}
_CONTENTS = {"kv": "the KV cache", "weights": "weights"}


def survey_model(source: Path, options: StepOptions, hardware: MachineOptions) -> Survey:
    if options.to_tp:
        raise UserError("--to-tp is the layout that receives a transfer; also pass --transfer kv or --transfer weights")
    path, name = _find(source)
    if _is_scenario(path):
        return _survey_scenario(path, options, hardware)
    machines = find_machines(hardware)
    pricer = Pricer(machines.grid, machines.price_lists)
    with _reading(path):
        if is_trace(path):
            _refuse_flags(f"{path} is a trace", options.given())
            return Survey(name, machines, DEFAULT_ENGINE, [pricer.cost(read_trace(path))])
        decoder = parse_decoder(str(path), read_json_object(path, MAX_CONFIG_BYTES))
    engine = ENGINES[options.engine or DEFAULT_ENGINE.name]
    _check(options, engine)
    traffics, refused = _traffics(decoder, options, engine, machines)
    costs = [pricer.cost(engine.step(traffic)) for traffic in traffics]
    rankings, left_out = _rankings(traffics, costs, engine, pricer, machines.memory)
    return Survey(name, machines, engine, costs, traffics, refused, rankings, left_out)


def survey_transfer(source: Path, options: StepOptions, hardware: MachineOptions) -> PricedTransfer:
    """Prices the transfer that `options.transfer` names, from the layout that the other options describe."""
    path, name = _find(source)
    kind = options.transfer or "kv"
    if unused := [field for field in options.given() if field not in _OF_A_TRANSFER | _OF_KIND[kind]]:
        raise UserError(f"{flag(unused[0])} does not change a transfer of {_CONTENTS[kind]}; leave it out")
    if lists := [field for field, value in vars(options).items() if isinstance(value, tuple) and len(value) > 1]:
        raise UserError(f"a transfer starts from one layout; give {flag(lists[0])} one value")
    if kind == "kv" and not options.context:
        raise UserError("--transfer kv needs the length of a sequence; pass --context N")
    engine = ENGINES[options.engine or (DEFAULT_ENGINE if kind == "kv" else MEGATRON).name]
    if kind == "kv" and engine.trains:
        raise UserError(f"the engine {engine.name} trains, so it has no KV cache; leave out --engine")
    with _reading(path):
        if _is_scenario(path) or is_trace(path):
            raise UserError(f"--transfer needs the model's sizes, which {path} lacks; give its config.json")
        decoder = parse_decoder(str(path), read_json_object(path, MAX_CONFIG_BYTES))
    machines = find_machines(hardware)
    # Only the layout matters here, so the engine's limits on a step's tokens do not apply.
    (traffic,), _ = _traffics(decoder, options, replace(engine, obstacle=lambda traffic: ""), machines)
    return price_transfer(name, plan_transfer(kind, traffic, options.to_tp), machines)


def _find(source: Path) -> tuple[Path, str]:
    """Returns the file to read, and the model's name."""
    path = source / "config.json" if source.is_dir() else source
    return path, path.resolve().parent.name if path.name == "config.json" else path.name


def _is_scenario(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") or (not path.exists() and str(path) in bundled_scenarios())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise UserError(
            f"{path}: no such file; give a model's config.json, a trace from msmodeling, or a scenario"
        ) from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise UserError(f"{path}: a damaged or cut-off .gz file; copy it again") from None


def _survey_scenario(path: Path, options: StepOptions, hardware: MachineOptions) -> Survey:
    _refuse_flags(f"{path} is a scenario", [name for name in options.given() if name != "devices"])
    if len(options.devices) > 1:
        raise UserError("a scenario is priced at one device count; give --devices one value")
    step, grid = read_scenario_step(path, options.devices[0] if options.devices else None)
    machines = find_machines(
        hardware if hardware.db or hardware.device_name or hardware.grid else replace(hardware, grid=grid)
    )
    if grid and len(grid) != len(machines.grid) and any(message.tier is not None for message in step.messages):
        raise UserError(
            f"{path} counts its tiers on the grid {format_grid(grid)}, but the prices are for "
            f"{format_grid(machines.grid)}; write the scenario again for that grid"
        )
    return Survey(path.name, machines, None, [Pricer(machines.grid, machines.price_lists).cost(step)])


def _refuse_flags(source: str, given: list[str]) -> None:
    if given:
        raise UserError(f"{source}, which has its own layout and tokens; leave out {flag(given[0])}")


def _size_lists(options: StepOptions) -> list[tuple[int, ...]]:
    return [sizes or (1,) for sizes in (options.tp, options.dp or options.devices, options.ep, options.cp, options.pp)]


def _check(options: StepOptions, engine: Engine) -> None:
    for field in options.given():
        if field not in engine.options | _OF_EVERY_ENGINE and getattr(options, field) != (1,):
            others = " or ".join(name for name, other in ENGINES.items() if field in other.options)
            raise UserError(f"the engine {engine.name} has no {flag(field)}; leave it out, or pass --engine {others}")
    if options.dp and options.devices:
        raise UserError("--dp and --devices both set the number of replicas; give one")
    lists, tokens = _size_lists(options), options.tokens or (1,)
    if (count := prod(map(len, lists)) * len(tokens)) > MAX_STEPS:
        raise UserError(f"the lists give {count:,} steps, which is over the limit of {MAX_STEPS:,}; shorten them")
    if (stages := count // len(lists[-1]) * sum(lists[-1])) > MAX_STAGES:
        raise UserError(
            f"the steps have {stages:,} pipeline stages in all, which is over the limit of {MAX_STAGES:,}; "
            "lower --pp, or shorten the lists"
        )
    if options.sequences and options.sequences > min(tokens):
        raise UserError(f"--sequences {options.sequences} is more than --tokens {min(tokens)}; each needs a token")


def _traffics(
    decoder: Decoder, options: StepOptions, engine: Engine, machines: Machines
) -> tuple[list[Traffic], dict[Layout, str]]:
    # A server sends its experts int8 tokens only if their weights are quantised too.
    bits = min(decoder.weight_bits, 8) if options.dispatch_dtype == "int8" else decoder.weight_bits
    any_step = Traffic(
        replace(decoder, weight_bits=options.weight_bits or bits),
        Layout(),
        tokens=1,
        family=machines.family,
        sequences=options.sequences,
        dispatch_dtype=options.dispatch_dtype,
        sequence_parallel=bool(options.sequence_parallel),
        micro_batches=options.micro_batches or 1,
        zero=options.zero,
        mc2_tokens=options.mc2_tokens,
        context=options.context or 0,
    )
    accepted: dict[Layout, list[Traffic]] = {}
    refused: dict[Layout, str] = {}
    for tp, size, ep, cp, pp in product(*_size_lists(options)):
        replicas = size if options.dp else size // (tp * cp * pp) if options.devices else ep // (tp * cp)
        layout = engine.arrange(Layout(tp, max(replicas, 1), ep, pp, cp), decoder)
        steps = [replace(any_step, layout=layout, tokens=count) for count in sorted(options.tokens or (1,))]
        if options.devices and layout.devices != size:
            refused[layout] = f"--tp {tp}{f', --cp {cp}' * (cp > 1)} and --pp {pp} do not divide --devices {size}"
        elif layout.devices > MAX_RANKS:
            refused[layout] = f"{layout.devices:,} devices are more than the limit of {MAX_RANKS:,}"
        elif obstacle := layout.obstacle(decoder) or next(filter(None, map(engine.obstacle, steps)), ""):
            refused[layout] = obstacle
        else:
            accepted[layout] = steps
    if not accepted:
        reason = next(iter(refused.values()))
        raise UserError(f"{reason}; {USE_A_TRACE}" if engine is DEFAULT_ENGINE else reason)
    if (devices := sum(layout.devices for layout in accepted)) > MAX_DEVICES:
        raise UserError(
            f"the layouts have {devices:,} devices in all, over the limit of {MAX_DEVICES:,}; shorten the lists"
        )
    if options.dispatch_dtype and all(layout.ep == 1 for layout in accepted):
        raise UserError("--dispatch-dtype needs --ep above 1, since nothing is dispatched without it")
    return [traffic for steps in accepted.values() for traffic in steps], refused


def _rankings(
    traffics: list[Traffic], costs: list[Cost], engine: Engine, pricer: Pricer, memory: int
) -> tuple[list[Ranking], list[Step]]:
    """Ranks the layouts at the load of the one with the most replicas. The others take more in each replica.

    It also returns the steps that are left out only because of their KV cache.
    """

    def key(traffic: Traffic) -> tuple[object, ...]:
        return traffic.layout, traffic.tokens, traffic.sequence_count, traffic.micro_batches

    known = dict(zip(map(key, traffics), costs, strict=True))
    fitting = [traffic for traffic, cost in zip(traffics, costs, strict=True) if cost.step.fits(memory)]
    replicas = max((traffic.layout.dp for traffic in fitting), default=1)
    rivals: dict[tuple[int, int], list[Cost]] = {}
    for traffic in fitting:
        loaded = at_load_of(traffic, replicas, engine.trains)
        if key(loaded) not in known:
            known[key(loaded)] = pricer.cost(engine.step(loaded))
        load = traffic.tokens * traffic.micro_batches * replicas
        if known[key(loaded)].step.fits(memory):
            rivals.setdefault((traffic.tokens, load), []).append(known[key(loaded)])
    steps = (cost.step for cost in known.values())
    left_out = [step for step in steps if step.weight_bytes <= memory and not step.fits(memory)]
    return [Ranking(tokens, load, listed) for (tokens, load), listed in rivals.items()], left_out
