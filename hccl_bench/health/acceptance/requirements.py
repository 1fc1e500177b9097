"""Reads a requirements file: which hosts a cluster must have, which cases it must run, and how fast."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from math import inf
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator as Parsed

from hccl_bench.base.errors import UserError, unknown
from hccl_bench.base.files import read_text
from hccl_bench.base.parsers import above, at, choice, duration, listed, text, whole
from hccl_bench.base.schema import Schema
from hccl_bench.base.yaml_file import MAX_BYTES, Document, Place, normal_key, parse_yaml, validate
from hccl_bench.cases.case import AXES, Case
from hccl_bench.hardware.secrets import redacted
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.plan.options import MAX_RANKS, Names, Numbers, Options, Sweep
from hccl_bench.plan.scenario import Request, bundled_scenarios, parse_flags
from hccl_bench.plan.sizes import MAX_CASES, check_case_count, size_request, too_many, varies_along
from hccl_bench.ranks.launchers.hostfile import MAX_HOSTS, expand_names

MAX_REQUIREMENTS = 10_000
LIMITS = ("min_busbw_gb_s", "min_algbw_gb_s", "max_time_us", "min_of_nominal", "min_of_known_nominal")
# The options of `run` that the file may set, above its requirements. The first ones can decide a verdict.
_DECIDING_OPTIONS = ("backend", "timing", "config", "grid", "device_name")
FILE_OPTIONS = (
    *_DECIDING_OPTIONS,
    *("description", "precision", "time_budget", "iters", "rounds", "warmup_iters", "timeout", "max_memory"),
    *("deadline", "keep_going"),
)
# An acceptance judges the cluster under the settings that it has.
_NOT_FOR_ACCEPTANCE = ("env", "calls_per_step")
_SPANS = ("host", "all")
_ENTRY_LINE = re.compile(r"^ *- +(?:[{*&]|\w+ *: )", re.MULTILINE)


def _share(value: Any) -> float:
    if not text(value).endswith("%"):  # 0.5 could mean a half, or half a percent
        raise UserError(f"{text(value)[:40]!r} has no percent sign; write it like 50%")
    return float(above(0, 1000)(value))


def _devices(value: Any) -> Any:
    def parse(item: Any) -> Any:
        return (choice("value", _SPANS) if text(item)[:1].isalpha() else whole(1, MAX_RANKS))(item)

    counts = listed(parse)(value)
    if len(counts) > 1 and set(counts) & set(_SPANS):
        raise UserError("'host' and 'all' stand alone; write another requirement for the other counts")
    return counts


def _hosts(value: Any) -> Any:
    is_count = not isinstance(value, list | dict) and text(value).isdecimal()
    if is_count:
        return whole(1, MAX_RANKS)(value)
    # A name may have a space, as one taken from a log's file name can.
    entries = map(text, value if isinstance(value, list) else [value])
    names = [name for entry in entries for name in (expand_names(entry) if re.search(r"[\[,]", entry) else [entry])]
    if len(names) > MAX_HOSTS:
        raise UserError(f"more than the limit of {MAX_HOSTS:,} hosts")
    return tuple(dict.fromkeys(names))


def _versions(value: Any) -> dict[str, Names]:
    if not isinstance(value, dict):
        raise UserError("expected names with their versions, as in {cann: 8.5.0}")
    _refuse_blanks(value)
    return {
        normal_key(name): tuple(map(text, allowed if isinstance(allowed, list) else [allowed]))
        for name, allowed in value.items()
    }


def _refuse_blanks(entry: Any) -> None:
    """Refuses a key without a value, since taking the default would silently drop a condition."""
    for key, value in entry.items() if isinstance(entry, dict) else ():
        if value in (None, "", [], {}) and normal_key(key) != "name":
            raise at(UserError("has no value; give one, or remove the key"), key)


class _Demands(Schema):
    strict: bool = False
    soak: Annotated[float | None, Parsed(duration)] = None


class Expectation(Schema):
    """What the cluster must consist of."""

    hosts: Annotated[int | Names, Parsed(_hosts)] = ()  # how many, or which
    devices_per_host: Annotated[int, Parsed(whole(1, MAX_RANKS))] = 0
    versions: Annotated[dict[str, Names], Parsed(_versions)] = {}  # those that are allowed, by name
    roce: bool = False  # every port must be up, even where the job does not need it

    @property
    def host_names(self) -> Names:
        return () if isinstance(self.hosts, int) else self.hosts

    @property
    def host_count(self) -> int:
        return self.hosts if isinstance(self.hosts, int) else len(self.hosts)


class LinkLimits(Schema):
    """What each link between hosts must reach in the diagnosis."""

    min_gb_s: Annotated[float | None, Parsed(above(0))] = None
    min_of_known_nominal: Annotated[float | None, Parsed(_share)] = None  # percent
    min_under_load: Annotated[float | None, Parsed(_share)] = None  # percent of what it reaches alone


class Requirement(Sweep):
    devices: Annotated[Numbers | Names, Parsed(_devices)] = ()  # type: ignore[assignment]
    algorithm: Annotated[Names, Parsed(listed(choice("form", ("native", "composed"))))] = ("native",)
    min_busbw_gb_s: Annotated[float | None, Parsed(above(0))] = None
    min_algbw_gb_s: Annotated[float | None, Parsed(above(0))] = None
    max_time_us: Annotated[float | None, Parsed(above(0))] = None
    min_of_nominal: Annotated[float | None, Parsed(_share)] = None  # percent
    min_of_known_nominal: Annotated[float | None, Parsed(_share)] = None  # the same, but only where that is known
    each: Annotated[str, Parsed(choice("value", ("host",)))] = ""

    SPELLINGS = Sweep.SPELLINGS | {"size": "sizes", "tier": "tiers"}

    @property
    def limits(self) -> dict[str, float]:
        return {name: limit for name in LIMITS if (limit := getattr(self, name)) is not None}

    @property
    def span(self) -> str:
        """This is 'host' or 'all' where the cluster decides the number of devices, and otherwise ''."""
        return next((each for each in self.devices if isinstance(each, str)), "")

    @property
    def within_host(self) -> bool:
        return bool(self.each) or self.span == "host"

    def counts(self, spans: Mapping[str, int] | None = None) -> Numbers:
        """Returns the numbers of devices. Without `spans`, 'host' and 'all' stand for the smallest valid group."""
        return tuple(
            each if isinstance(each, int) else spans[each] if spans else max(2, self.root + 1) for each in self.devices
        )

    def sweep(self, spans: Mapping[str, int] | None = None) -> Sweep:
        """Returns what to plan. The planner gives an operation all its forms, so `algorithm` is not passed on."""
        given = {name: getattr(self, name) for name in self.model_fields_set & Sweep.model_fields.keys()}
        given.pop("algorithm", None)
        given |= {"devices": self.counts(spans)} | ({"groups": ("all",)} if self.each else {})
        return Sweep.model_construct(**given)

    def cases(self, spans: Mapping[str, int] | None = None) -> Iterator[Case]:
        """Yields what must be measured. The cases have no ranks or timing, and a tier only if one is named."""
        request = size_request(self)
        tiers: list[Any] = list(self.tiers) or [None]
        for name, n, dtype in product(self.collectives, self.counts(spans), self.dtype):
            operation = OPERATIONS[name]
            varied = {axis: self.values(axis) for axis in AXES if varies_along(operation, axis)}
            varied |= {"groups": ("all",)} if self.each else {}
            for tier, op, size, point in product(
                tiers if n > 1 else [None],
                self.op if operation.reduces else [""],
                operation.sizes(request, DTYPES[dtype].itemsize, n),
                product(*varied.values()),
            ):
                axes: dict[str, Any] = dict(zip(varied, point, strict=True))
                root = self.root if operation.rooted else None
                case = Case(
                    collective=name, dtype=dtype, reduce_op=op, root=root, num_devices=n, topology_tier=tier,
                    timing="", **size._asdict(), **axes,
                )  # fmt: skip
                yield operation.in_form(case, case.algorithm)


@dataclass(frozen=True)
class RequirementsFile:
    path: Path
    text: str
    options: Options
    requirements: list[Requirement]
    expect: Expectation = field(default_factory=Expectation)
    links: LinkLimits = field(default_factory=LinkLimits)
    strict: bool = False  # as --strict
    soak: float | None = None  # seconds
    flagged: frozenset[str] = frozenset()  # the options that flags have overridden

    @property
    def timing(self) -> str:
        """The only timing that counts, or '' if any does."""
        return "" if self.options.timing == "auto" else self.options.timing

    def request(self, flags: dict[str, Any]) -> Request:
        """Returns a sweep for each requirement, with the flags laid over the file's options."""
        given = parse_flags(flags)
        own = self.options.model_fields_set - ({"config", "grid"} if given.keys() & {"config", "grid"} else set())
        options = {name: getattr(self.options, name) for name in own} | given
        if self.soak and (options.get("deadline") or inf) <= self.soak:
            raise UserError(f"{self.path}: the deadline would end the job before its soak is over; give a later one")
        options |= {"sweeps": tuple(each.sweep() for each in self.requirements), "no_db": True}
        return Request(Options.model_construct(**options), frozenset(given), self.path.parent, source=self.path)

    def under(self, request: Request) -> "RequirementsFile":
        """Returns the file with the options of this request, so that the flags count in the verdict too."""
        return replace(self, options=request.options, flagged=request.flagged)


def read_requirements(path: Path) -> RequirementsFile:
    """Reads the file, or else the bundled one of this name."""
    bundled = next(iter(bundled_scenarios().values())).parent / "requirements" / f"{path.name}.yaml"
    if path == Path(path.name) and not path.is_file() and bundled.is_file():
        return replace(read_requirements(bundled), path=path)
    if path.is_dir():
        raise UserError(f"{path} is a folder; name the requirements file first, and the runs after it")
    return parse_requirements(path, read_text(path, MAX_BYTES))


def parse_requirements(path: Path, content: str) -> RequirementsFile:
    check_requirement_count(path, len(_ENTRY_LINE.findall(content)))  # a quick guess, since parsing is slow
    document = parse_yaml(str(path), content)
    above_them, entries, expect, links, demands = {}, None, Expectation(), LinkLimits(), {}
    for key, value in document.data.items():
        name = Options.field_for(key)
        if name in (*_DECIDING_OPTIONS, "expect", "links", *_Demands.model_fields):
            _refuse_blanks_at(document, (), {key: value})
        if name == "requirements":
            entries = value
        elif name == "expect":
            _refuse_blanks_at(document, ("expect",), value)
            expect = validate(Expectation, value, lambda inner: document.describe(("expect", *inner)))
        elif name == "links":
            _refuse_blanks_at(document, ("links",), value)
            links = validate(LinkLimits, value, lambda inner: document.describe(("links", *inner)))
        elif name in _Demands.model_fields:
            demands[key] = value
        elif name in FILE_OPTIONS:
            above_them[key] = value
        elif Requirement.field_for(key) in Requirement.model_fields:
            raise UserError(f"{document.where([key])}: {key} belongs inside an entry of the list 'requirements'")
        else:
            known = ["requirements", "expect", "links", *_Demands.model_fields, *FILE_OPTIONS]
            raise UserError(f"{document.where([key])}: {unknown('key', key, known)}")
    options, asked = validate(Options, above_them, document.describe), validate(_Demands, demands, document.describe)
    if not entries or not isinstance(entries, list):
        raise UserError(
            f"{document.where(['requirements'])}: expected 'requirements:' with a list under it, such as "
            "'- {collective: allreduce, devices: 8, sizes: 1G, min_busbw_gb_s: 120}'"
        )
    check_requirement_count(path, len(entries))
    requirements, cases = [], 0
    for index, entry in enumerate(entries):
        requirements.append(_requirement(document, ("requirements", index), entry))
        cases += sum(1 for _ in requirements[-1].cases())
        if cases > MAX_CASES:
            raise too_many(f"{path}: the requirements have")
    return RequirementsFile(
        path, redacted(document.text), options, requirements, expect, links, asked.strict, asked.soak
    )


def check_requirement_count(origin: Path, count: int) -> None:
    if count > MAX_REQUIREMENTS:
        raise UserError(
            f"{origin}: {count:,} requirements are more than the limit of {MAX_REQUIREMENTS:,}; "
            "keep the ones that matter, or split them among several files"
        )


def _refuse_blanks_at(document: Document, place: Place, entry: Any) -> None:
    try:
        _refuse_blanks(entry)
    except UserError as error:
        raise UserError(f"{document.describe((*place, *error.place))}: {error}") from None


def _requirement(document: Document, place: Place, entry: Any) -> Requirement:
    typed: Mapping[Any, str] = {Requirement.field_for(key): key for key in entry} if isinstance(entry, dict) else {}

    def describe(inner: Place) -> str:
        return document.describe((*place, *(typed.get(part, part) for part in inner)))

    for name in _NOT_FOR_ACCEPTANCE:
        if name in typed:
            raise UserError(f"{describe((name,))}: a requirement does not take this key; remove it")
    requirement = validate(Requirement, entry, describe)
    _refuse_blanks_at(document, place, entry)
    try:
        _check_complete(requirement)
    except UserError as error:
        raise UserError(f"{document.where(place)}: {error}") from None
    return requirement


def _check_complete(requirement: Requirement) -> None:
    """Refuses a requirement whose verdict would depend on a default, or on which of two keys wins."""
    if not requirement.collectives:
        raise UserError("the requirement names no collective; add 'collective: allreduce'")
    if not requirement.devices:
        raise UserError("the requirement does not say how many devices take part; add 'devices: 8'")
    request, given, counts = size_request(requirement), requirement.model_fields_set, requirement.counts()
    for operation in map(OPERATIONS.__getitem__, requirement.collectives):
        if not (request.named or request.shapes or operation.size_options[0] in given):
            raise UserError(f"the requirement names no size of {operation.name}; add '{operation.size_options[0]}'")
        if "composed" in requirement.algorithm and not operation.vendor_call:
            raise UserError(f"{operation.name} has no composed form; remove 'algorithm'")
    if requirement.sizes and given & {"minbytes", "maxbytes", "stepfactor", "stepbytes"}:
        raise UserError("the requirement has both a list and a range of sizes; give one")
    if not requirement.limits.keys() - {"min_of_known_nominal"}:
        raise UserError(f"the requirement sets no limit that always applies; add one of {', '.join(LIMITS[:-1])}")
    if requirement.tiers == "all":
        raise UserError("'tiers: all' does not say what must be measured; list the tiers, as in 'tiers: [0, 1]'")
    if requirement.each and "groups" in given:
        raise UserError("'each: host' already runs all groups at once; remove 'groups'")
    if requirement.each and requirement.span == "all":
        raise UserError("'devices: all' is one group over all hosts; for each host's own, write 'devices: host'")
    if requirement.root >= min(counts):
        raise UserError(f"the root {requirement.root} is outside a group of {min(counts)}")
    check_case_count([(requirement, [(n, len(requirement.tiers) or 1) for n in counts])])
    if next(requirement.cases(), None) is None:
        raise UserError("the requirement describes no case; check its sizes")
