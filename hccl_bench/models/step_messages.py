"""Finds the rows that make up one step of a model: those of the sweeps that have calls_per_step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, islice, product

from hccl_bench.cases.case import AXES, NOT_TREES
from hccl_bench.cases.identity import case_identity
from hccl_bench.cases.result import Result, unmeasured
from hccl_bench.hardware.topology import tier_of
from hccl_bench.operations import skew
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.fused_matmul import FusedMatmul
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.plan.env_axis import env_labels, env_values
from hccl_bench.plan.options import Sweep
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.sizes import size_request, varies_along

MAX_VARIANTS = 64
FUSING = "fusing"  # in a variant: 'on' takes the vendor's fused operators, and 'off' their composed forms
# A step sends a message in one way. Where a sweep lists several values of these, each makes a step of its own.
_ALTERNATIVES = ("num_devices", "topology_tier", "dtype", "reduce_op", *AXES)
# The sweeps that one call of moe_dispatch_combine replaces. The last two only serve the first two.
_EXCHANGE = ("dispatch", "combine", "token counts", "scales")

Variant = dict[str, object]


@dataclass(frozen=True)
class StepMessage:
    name: str
    calls_per_step: float
    rows: list[Result]  # one for each of the groups that send it at the same time


@dataclass(frozen=True)
class CountedStep:
    description: str  # of its scenario
    variant: Variant  # what sets it apart from the run's other steps
    messages: list[StepMessage]
    unplanned: int  # the counted sweeps of which the run has no case at all

    @property
    def includes_matmuls(self) -> bool:
        return any(isinstance(OPERATIONS[message.rows[0].collective], FusedMatmul) for message in self.messages)


@dataclass(frozen=True)
class _Sent:
    """One message of a step, with a planned row for each way in which it is measured."""

    sweep: Sweep
    rows: list[Result]
    calls: float
    swept: frozenset[str]  # the settings that any sweep of the plan names

    @property
    def name(self) -> str:
        return self.sweep.name or self.rows[0].collective

    @property
    def devices(self) -> set[int]:
        return {row.num_devices for row in self.rows}

    @property
    def is_fused(self) -> bool:
        return _is_fused(self.rows[0].collective)

    @property
    def can_fuse(self) -> bool:
        return self.is_fused and any(row.algorithm == "native" and row.status != "skipped" for row in self.rows)

    def in_form(self, algorithm: str) -> "_Sent":
        """Keeps one form of a fused operation. A backend that has no fused form leaves the composed one."""
        rows = [row for row in self.rows if row.algorithm == algorithm]
        return replace(self, rows=rows) if self.is_fused and rows else self

    def _value(self, row: Result, name: str) -> object:
        return _swept_label(row.env, self.swept) if name == "env" else getattr(row, name)

    @cached_property
    def choices(self) -> dict[str, list[object]]:
        values = {name: list(dict.fromkeys(self._value(row, name) for row in self.rows)) for name in _ALTERNATIVES}
        if self.sweep.tiers != "all" and len(self.sweep.tiers) < 2:  # the tier only follows the device count
            del values["topology_tier"]
        return {name: listed for name, listed in values.items() if len(listed) > 1}

    def rows_in(self, variant: Variant) -> list[Result]:
        return [row for row in self.rows if all(self._value(row, name) == variant[name] for name in self.choices)]


def counted_steps(plan: Plan, results: Sequence[Result]) -> list[CountedStep]:
    """Returns at most MAX_VARIANTS steps, and none if no sweep has calls_per_step.

    The plan says what a step holds, so a case that the results lack is in it as a failed row.
    """
    counted = [list(_sent(plan, sweep)) for sweep in plan.options.sweeps if sweep.calls_per_step]
    if not (messages := list(chain.from_iterable(counted))):
        return []
    # A case may have been measured in the fallback of its timing mode.
    by_case = {case_identity(row, ("timing",)): row for row in results}

    def message(sent: _Sent, variant: Variant) -> StepMessage:
        rows = [by_case.get(case_identity(row, ("timing",))) or _lost(row) for row in sent.rows_in(variant)]
        return StepMessage(sent.name, sent.calls, rows)

    ways = ((form | variant, own) for form, own in _forms(plan, messages) for variant in _variants(own))
    steps = (
        CountedStep(plan.options.description, variant, [message(sent, variant) for sent in own], counted.count([]))
        for variant, own in islice(ways, MAX_VARIANTS)
    )
    return [step for step in steps if all(each.rows for each in step.messages)]


def _lost(row: Result) -> Result:
    return row if row.status == "skipped" else unmeasured(row, "failed", "the run has no row for it")


def _variants(messages: Sequence[_Sent]) -> Iterator[Variant]:
    choices: dict[str, dict[object, None]] = {}
    for message in messages:
        for name, values in message.choices.items():
            choices.setdefault(name, {}).update(dict.fromkeys(values))
    return (dict(zip(choices, combination, strict=True)) for combination in product(*choices.values()))


def _forms(plan: Plan, messages: list[_Sent]) -> Iterator[tuple[Variant, list[_Sent]]]:
    """Yields the step as the scenario counts it and, where it has fused rows, with and without fusing."""
    fusing = messages
    for sweep in plan.options.sweeps:
        if not sweep.calls_per_step and all(map(_is_fused, sweep.collectives)):
            for fused in _sent(plan, sweep):
                fusing = _with_fused(fusing, fused)
    if fusing is not messages or not any(each.is_fused for each in messages):
        yield {}, [each.in_form("native") for each in messages]
    if any(row.algorithm == "native" for each in fusing if each.is_fused for row in each.rows):
        yield {FUSING: "on"}, [each.in_form("native") for each in fusing]
    if any(each.is_fused for each in fusing):
        yield {FUSING: "off"}, [each.in_form("composed") for each in fusing]


def _with_fused(messages: list[_Sent], fused: _Sent) -> list[_Sent]:
    """Puts a fused sweep that has no count in the place of the messages that it sends, with their count."""
    operation = OPERATIONS[fused.rows[0].collective]
    if isinstance(operation, FusedMatmul):
        held = [each for each in messages if _is_its_collective(each, fused, operation)]
        calls = sum(each.calls for each in held)
    else:
        held = [
            each
            for each in messages
            if not each.is_fused and each.sweep.name in _EXCHANGE and each.devices == fused.devices
        ]
        pair = [each.calls for each in held if each.sweep.name in _EXCHANGE[:2]]
        one_shape = len(size_request(fused.sweep).expert_shapes) == 1
        calls = pair[0] if one_shape and len(pair) == 2 and pair[0] == pair[1] else 0
    if not (calls and fused.can_fuse):
        return messages
    others = [each for each in messages if not any(each is other for other in held[1:])]
    return [replace(fused, calls=calls) if each is held[0] else each for each in others]


def _is_its_collective(plain: _Sent, fused: _Sent, operation: FusedMatmul) -> bool:
    """Says whether this message is the collective of a fused matmul, as 'attention' is of 'attention projection'."""
    own, other = ({(row.num_devices, row.dtype, row.size_bytes) for row in each.rows} for each in (fused, plain))
    named = bool(plain.sweep.name) and f"{fused.sweep.name} ".startswith(f"{plain.sweep.name} ")
    return named and plain.rows[0].collective == operation.collective.name and own == other


def _is_fused(operation: str) -> bool:
    return operation not in COLLECTIVES and OPERATIONS[operation].vendor_call is not None


def _sent(plan: Plan, sweep: Sweep) -> Iterator[_Sent]:
    """Finds a sweep's rows again. A row does not name its sweep, since sweeps share equal cases."""
    swept = frozenset(name for each in plan.options.sweeps for name in each.env)
    for name in sweep.collectives:
        curves: dict[tuple[str, int, str], dict[tuple[int, str], list[Result]]] = {}
        for row in plan.rows:
            if row.collective == name and _belongs(plan, sweep, row, swept):
                by_size = curves.setdefault((row.dtype, row.num_devices, row.skew), {})
                by_size.setdefault((row.size_bytes, row.shape), []).append(row)
        rows_by_place: dict[int, list[Result]] = {}
        for (dtype, devices, routing), by_size in curves.items():
            request = replace(size_request(sweep), matrix=plan.matrices.get(routing))
            # Two sizes that are rounded to one case are still two messages.
            apart = name in COLLECTIVES and request.named
            requests = [replace(request, sizes=[size]) for size in request.sizes] if apart else [request]
            sizes = (
                size for each in requests for size in OPERATIONS[name].sizes(each, DTYPES[dtype].itemsize, devices)
            )
            for place, size in enumerate(sizes):
                rows_by_place.setdefault(place, []).extend(by_size.get((size.size_bytes, size.shape), ()))
        yield from (_Sent(sweep, rows, sweep.calls_per_step or 0, swept) for rows in rows_by_place.values() if rows)


@lru_cache(maxsize=1024)
def _swept_label(label: str, swept: frozenset[str]) -> str:
    """Returns a row's env without the settings that the planner added because the operation needs them."""
    return env_labels({name: (value,) for name, value in env_values(label).items() if name in swept})[0]


def _belongs(plan: Plan, sweep: Sweep, row: Result, swept: frozenset[str]) -> bool:
    operation = OPERATIONS[row.collective]
    # The composed form has no use for the vendor's options, and one device has no stride.
    unused = {*(operation.vendor_axes if row.algorithm == "composed" else ()), "env"}
    unused |= {"stride"} if row.num_devices == 1 else set()
    return (
        row.dtype in sweep.dtype
        and (not sweep.devices or row.num_devices in sweep.devices)
        and (not operation.reduces or row.reduce_op in sweep.op)
        and (not operation.rooted or row.root == sweep.root)
        and _at_its_tier(plan, sweep, row)
        and all(
            _on_axis(plan, sweep, row, axis) for axis in AXES if varies_along(operation, axis) and axis not in unused
        )
        and bool({row.env, _swept_label(row.env, swept)} & set(sweep.values("env")))
    )


def _at_its_tier(plan: Plan, sweep: Sweep, row: Result) -> bool:
    if isinstance(sweep.tiers, str) or row.num_devices == 1 or row.stride != "1":
        return True
    if sweep.tiers:
        return row.topology_tier in sweep.tiers
    known = plan.location_of
    consecutive = [known[rank].place if rank in known else rank for rank in range(row.num_devices)]
    return row.topology_tier in (None, tier_of(plan.topology.grid, consecutive))


def _on_axis(plan: Plan, sweep: Sweep, row: Result, axis: str) -> bool:
    asked, value = sweep.values(axis), getattr(row, axis)
    if axis == "skew" and not skew.is_matrix_file(value):
        return value in (spec.lower() for spec in asked)
    if axis != "algorithm":
        return value in asked
    spellings = {spelling.lower() for spelling in asked}
    if value in NOT_TREES:
        return "native" in spellings
    # A tree from a file goes by the name that it has inside the file.
    return value.lower() in spellings or (value in plan.trees and any("." in spelling for spelling in spellings))
