"""Finds the scenario that a target names, and lays the flags over it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import UserError, unknown
from hccl_bench.base.schema import Schema
from hccl_bench.base.yaml_file import Document, Place, normal_key, read_yaml, validate
from hccl_bench.operations.registry import OPERATIONS, match_operation
from hccl_bench.plan.options import Options, Sweep

_RANGE = ("minbytes", "maxbytes", "stepfactor", "stepbytes")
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


@dataclass(frozen=True)
class Request:
    """What the user asked for. Every entry of `options.sweeps` is complete in itself."""

    options: Options
    flagged: frozenset[str] = frozenset()  # the options that came from flags
    folder: Path = field(default_factory=Path)  # the scenario's; its file names start here

    def locate(self, option: str, name: str) -> Path:
        beside = self.folder / Path(name).expanduser()
        return beside if option not in self.flagged and beside.exists() else Path(name).expanduser()


def bundled_scenarios() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    folder = package / "scenarios" if (package / "scenarios").is_dir() else package.parent / "scenarios"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_scenario(path: Path) -> Options:
    document = read_yaml(path)
    return validate(Options, document.data, lambda place: document.describe(_as_typed(document, place)))


def _as_typed(document: Document, place: Place) -> Place:
    """A place in the schema, under the spellings that the file uses for its keys."""
    typed: Place = ()
    for part in place:
        siblings = (p[-1] for p in document.lines if p[:-1] == typed and p and isinstance(p[-1], str))
        found = next((key for key in siblings if Options.field_for(str(key)) == part), part)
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
    scenario = load_scenario(path) if path else Options()
    shared = _given(scenario)
    _check_consistent(given, "--")
    sweeps = []
    for layer in scenario.sweeps or (Sweep(),):
        for source in (shared, _given(layer)):
            _check_consistent(source, "", f"{path}: ")
        merged = _overlay(_overlay(shared, _given(layer)), given)
        sweeps.append(
            Sweep.model_construct(**{key: value for key, value in merged.items() if key in Sweep.model_fields})
        )
        if not sweeps[-1].collectives:
            raise UserError(f"{path}: names no collective; add 'collectives: [allreduce]'")
    settings = {key: value for key, value in _overlay(shared, given).items() if key not in Sweep.model_fields}
    options = Options.model_construct(**{**settings, "sweeps": tuple(sweeps)})
    return Request(options, frozenset(given), path.parent if path else Path())


def _scenario_path(target: str) -> Path | None:
    bundled = bundled_scenarios()
    if "," in target and not Path(target).is_file() or match_operation(target) and "." not in target:  # noqa: RUF021
        return None
    if Path(target).is_file() or "/" in target or target.lower().endswith((".yaml", ".yml")):
        return Path(target)
    if (name := target.lower().replace("_", "-")) in bundled:
        return bundled[name]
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
