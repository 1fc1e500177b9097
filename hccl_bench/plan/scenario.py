"""Finds the scenario that a target names, and lays the flags over it."""

import contextlib
import os
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import UserError, unknown
from hccl_bench.base.files import read_text, user_path
from hccl_bench.base.schema import Schema
from hccl_bench.base.yaml_file import MAX_BYTES, Document, Place, normal_key, parse_yaml, validate
from hccl_bench.hardware.devices import backend_of, is_ascend_name
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.operations.registry import OPERATIONS, match_operation
from hccl_bench.plan.comm_config import find_topology
from hccl_bench.plan.options import Options, Sweep
from hccl_bench.timing.modes import TIMINGS
from hccl_bench.timing.soak import SOAK_TIMING

_TIMES_ALONE = "a soak times each call alone"
_UNTIL_THE_END = "a soak goes on until its time is over"
_NO_DATABASE = "a soak's rows never enter the database"
# The options that a soak leaves at their defaults, and why.
_NOT_WITH_SOAK = {
    "check": "a soak checks every call",
    "timing": _TIMES_ALONE,
    "onlydevicetime": _TIMES_ALONE,
    "keep_profile": _TIMES_ALONE,
    "rounds": _UNTIL_THE_END,
    "time_budget": _UNTIL_THE_END,
    "refine": _NO_DATABASE,
    "db": _NO_DATABASE,
}
_MODEL_CONFIG = re.compile(r'^\s*\{.*"(model_type|architectures|hidden_size|num_hidden_layers)"\s*:', re.DOTALL)
_RANGE = ("minbytes", "maxbytes", "stepfactor", "stepbytes")
_SCALE = ("devices", "sizes", *_RANGE)  # what `on_cpu` may change
# Giving the key cancels these, where they came from a weaker source.
_CANCELS = {
    "sizes": _RANGE,
    "stepfactor": ("stepbytes",),
    "stepbytes": ("stepfactor",),
    "grid": ("config",),
    "config": ("grid",),
    "db": ("no_db",),
    "timing": ("onlydevicetime",),
}


class Scenario(Options):
    """A scenario file: the options, and what to measure instead if the ranks turn out to run on the CPU."""

    on_cpu: Sweep | None = None


@dataclass(frozen=True)
class Request:
    """What the user asked for. Every entry of `options.sweeps` is complete in itself."""

    options: Options
    flagged: frozenset[str] = frozenset()  # the options that came from flags
    folder: Path = field(default_factory=Path)  # the scenario's; its file names start here
    scenario_device: str | None = None  # the Ascend device of a scenario's config that --grid has replaced
    cpu_scales: tuple[dict[str, Any], ...] = ()  # for each sweep, its groups and sizes under `on_cpu`
    source: Path | None = None  # the scenario or the requirements file
    compared_envs: tuple[str, ...] = ()  # labels of the settings in other plans, with which its times will be compared
    takes_lower_bound: bool = False  # the default timing may leave out the AI CPU's work, as when links are compared

    def fitted_to(self, inventory: Inventory) -> "Request":
        if not (inventory.on_cpu and self.cpu_scales):
            return self
        pairs = zip(self.options.sweeps, self.cpu_scales, strict=True)
        sweeps = tuple(sweep.model_copy(update=scale) for sweep, scale in pairs)
        return replace(self, options=self.options.model_copy(update={"sweeps": sweeps}), cpu_scales=())

    def locate(self, option: str, name: str) -> Path:
        beside = self.folder / user_path(name)
        return beside if option not in self.flagged and beside.exists() else user_path(name)

    def input_files(self) -> list[Path]:
        """Lists the files that a job with this request may read."""
        named = [(option, getattr(self.options, option)) for option in ("hostfile", "rank_table", "config")]
        for option in ("algorithm", "skew"):
            named += [(option, value) for sweep in self.options.sweeps for value in sweep.values(option)]
        files = [self.source, *(self.locate(option, name) for option, name in named if name)]
        return [path for path in files if path and os.path.exists(path)]


def bundled_scenarios() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    folder = package / "scenarios" if (package / "scenarios").is_dir() else package.parent / "scenarios"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_scenario(path: Path) -> Scenario:
    if (path / "config.json").is_file():
        raise _not_a_scenario(path / "config.json")
    text = read_text(path, MAX_BYTES)
    if _MODEL_CONFIG.match(text):
        raise _not_a_scenario(path)
    document = parse_yaml(str(path), text)
    scenario = validate(Scenario, document.data, lambda place: document.describe(_as_typed(document, place)))
    if scenario.on_cpu and (others := scenario.on_cpu.model_fields_set - set(_SCALE)):
        raise UserError(f"{document.describe(('on_cpu',))}: it takes only devices and the sizes, not {min(others)}")
    return scenario


def _not_a_scenario(config: Path) -> UserError:
    return UserError(
        f"{config} is a model's config, not a scenario; 'hccl-bench model {shlex.quote(str(config))} --scenario FILE', "
        "with your --tp and --tokens, writes a scenario of its collectives"
    )


def _as_typed(document: Document, place: Place) -> Place:
    """Returns a place in the schema with its keys spelt as the file spells them."""
    typed: Place = ()
    for part in place:
        siblings = (p[-1] for p in document.lines if p[:-1] == typed and p and isinstance(p[-1], str))
        found = next((key for key in siblings if Scenario.field_for(str(key)) == part), part)
        typed = (*typed, normal_key(found) if isinstance(found, str) else found)
    return typed


def parse_flags(flags: dict[str, Any]) -> dict[str, Any]:
    return _given(validate(Options, flags, lambda place: _flag_name(str(place[0]))))


def resolve_request(target: str | None, flags: dict[str, Any]) -> Request:
    flags = dict(flags)
    if str(flags.get("npus", "0"))[:1].isalpha():  # comm_config's notes write `-p allreduce`
        flags["collectives"] = flags.pop("npus")
    elif target is None:
        target = "quick"
    path = _scenario_path(target) if target else None
    if target and path is None:
        flags["collectives"] = [*target.split(","), *filter(None, flags.get("collectives", "").split(","))]
    given = parse_flags(flags)
    scenario = load_scenario(path) if path else Scenario()
    shared = _given(scenario)
    on_cpu = _given(shared.pop("on_cpu", Sweep()))
    _check_consistent(given, "--")
    sweeps, cpu_scales = [], []
    for layer in scenario.sweeps or (Sweep(),):
        for source in (shared, _given(layer), on_cpu):
            _check_consistent(source, "", f"{path}: ")
        own = _overlay(shared, _given(layer))
        if given.keys() & {"sizes", "collectives", *_RANGE} and "calls_per_step" not in given:
            own.pop("calls_per_step", None)  # the counts were those of other messages
        sweeps.append(_sweep(_overlay(own, given)))
        if not sweeps[-1].collectives:
            raise UserError(f"{path}: names no collective; add 'collectives: [allreduce]'")
        if on_cpu:
            scaled = _sweep(_overlay(_overlay(own, on_cpu), given))
            cpu_scales.append({key: getattr(scaled, key) for key in _SCALE})
    settings = {key: value for key, value in _overlay(shared, given).items() if key not in Sweep.model_fields}
    options = Options.model_construct(**{**settings, "sweeps": tuple(sweeps)})
    if options.hosts and not options.dry_run:
        where = "--hosts" if "hosts" in given else f"{path}: hosts"
        raise UserError(f"{where} is only for --dry-run, since a launcher gives a run its hosts; remove it to measure")
    request = Request(
        options, frozenset(given), path.parent if path else Path(), cpu_scales=tuple(cpu_scales), source=path
    )
    return _keeping_device(request, scenario.config) if scenario.config and not options.config else request


def _sweep(values: dict[str, Any]) -> Sweep:
    return Sweep.model_construct(**{key: value for key, value in values.items() if key in Sweep.model_fields})


def _keeping_device(request: Request, config: str) -> Request:
    """Keeps the device of the scenario's config in the request, when --grid replaces that config's grid."""
    with contextlib.suppress(UserError):  # a config that is not in use need not be readable
        device = find_topology(config, request.locate("config", config)).device
        if device and is_ascend_name(device):
            backend = backend_of(device).name if request.options.backend == "auto" else request.options.backend
            options = request.options.model_copy(update={"backend": backend})
            return replace(request, options=options, scenario_device=device)
    return request


def _scenario_path(target: str) -> Path | None:
    bundled = bundled_scenarios()
    if "," in target and not Path(target).is_file() or match_operation(target) and "." not in target:  # noqa: RUF021
        return None
    if Path(target).is_file() or "/" in target or target.lower().endswith((".yaml", ".yml")):
        return Path(target)
    if (name := target.lower().replace("_", "-")) in bundled:
        return bundled[name]
    if Path(target, "config.json").is_file():
        return Path(target)
    raise unknown("collective or scenario", target, [*OPERATIONS, *bundled])


def _flag_name(option: str) -> str:
    short = next((f"-{key}/" for key, name in Options.SPELLINGS.items() if name == option and len(key) == 1), "")
    return "target" if option == "collectives" else f"{short}--{option.replace('_', '-')}"


def _given(schema: Schema) -> dict[str, Any]:
    return {key: getattr(schema, key) for key in schema.model_fields_set}


def _check_consistent(given: dict[str, Any], dashes: str, where: str = "") -> None:
    clashes = [("sizes", key) for key in _RANGE] + [("stepfactor", "stepbytes")]
    for one, other in clashes:
        if one in given and other in given:
            raise UserError(f"{where}{dashes}{one} and {dashes}{other} both set the sizes; give one")


def _overlay(weak: dict[str, Any], strong: dict[str, Any]) -> dict[str, Any]:
    cancelled = {other for key in strong for other in _CANCELS.get(key, ())}
    kept = {key: value for key, value in weak.items() if key not in cancelled}
    if "sizes" in kept and any(key in strong for key in _RANGE):
        sizes = kept.pop("sizes")
        kept |= {
            "minbytes": min(*sizes, strong.get("maxbytes", sizes[0])),
            "maxbytes": max(*sizes, strong.get("minbytes", 0)),
        }
    if "tag" in kept and "tag" in strong:
        return kept | strong | {"tag": kept["tag"] | strong["tag"]}
    return kept | strong


def adapt_to_soak(request: Request) -> Request:
    """Refuses a flag that a soak cannot honour. A scenario's key is dropped, so any scenario can be soaked."""
    options = request.options
    if not options.soak:
        return request
    defaults = {name: Options.model_fields[name].default for name in _NOT_WITH_SOAK}
    if "timing" in request.flagged and options.timing == TIMINGS[SOAK_TIMING].fallback:
        defaults["timing"] = options.timing
    for name, why in _NOT_WITH_SOAK.items():
        if name in request.flagged and getattr(options, name) != defaults[name]:
            raise UserError(f"--{name.replace('_', '-')} does not go with --soak, because {why}; leave it out")
    return replace(request, options=options.model_copy(update=defaults | {"no_db": True}))
