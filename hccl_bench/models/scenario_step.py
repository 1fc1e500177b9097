"""Reads the messages of a scenario as one step."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import AXES, AXIS_OPTIONS
from hccl_bench.hardware.topology import Grid
from hccl_bench.models.step import Message, Step
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.fused_matmul import FusedMatmul
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.plan.options import Sweep
from hccl_bench.plan.scenario import resolve_request
from hccl_bench.plan.sizes import check_case_count, size_request, varies_along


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
