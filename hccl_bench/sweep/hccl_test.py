"""hccl_test's defaults and sizes, in front of the ordinary plan and loop."""

import os
from dataclasses import dataclass, replace
from typing import Any

from hccl_bench.base.errors import UserError, unknown
from hccl_bench.base.parsers import choice, parsed
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Result, timed
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.job.observer import Observer
from hccl_bench.job.recording import Recording
from hccl_bench.job.start import Job
from hccl_bench.measure.loop import case_sets
from hccl_bench.operations.collectives import COLLECTIVES, match_collective
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.plan import direct_calls, hccl_test
from hccl_bench.plan.hccl_modes import EXPANSION_MODE
from hccl_bench.plan.options import parse_device_ids
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.planner import default_devices, make_plan
from hccl_bench.plan.scenario import Request, parse_flags, resolve_request
from hccl_bench.sweep.run import SweepOutcome
from hccl_bench.timing.modes import host_bound

_DEFAULTS = {
    "dtype": "fp32",
    "iters": 20,
    "warmup_iters": 10,
    "minbytes": hccl_test.DEFAULT_SIZE,
    "maxbytes": hccl_test.DEFAULT_SIZE,
}

_MEMORY_FLAGS = {"zero_copy": ("-z", "zero_copy"), "symmetric_memory": ("-m", "symmetric")}


@dataclass(frozen=True)
class StandInPlan:
    plan: Plan
    first_value: int
    last_value: int
    values: dict[int, list[int]]  # the data_size values that round to each size share its measurement
    root: int
    repeats: bool  # -i 0


def stand_in_request(program: str, flags: dict[str, Any], observer: Observer) -> Request:
    collective = match_collective(program)
    if not (collective and collective.hccl_test):
        raise unknown("program", program, filter(None, (each.hccl_test for each in COLLECTIVES.values())))
    flags = _DEFAULTS | flags | {"rounds": 1, "no_db": True}
    memory = [
        mode
        for name, (short, mode) in _MEMORY_FLAGS.items()
        if parsed(short, flags.pop(name, "0"), choice("value", ("0", "1"))) == "1"
    ]
    if len(memory) > 1:
        raise UserError("-z 1 and -m 1 exclude each other; give one")
    flags |= {"memory": memory} if memory else {}
    device_time = parse_flags({"onlydevicetime": flags.get("onlydevicetime")}).get("onlydevicetime")
    flags["timing"] = "device" if device_time else "pipelined"
    if "stepfactor" in flags and flags.pop("stepbytes", None) is not None:
        observer.warn("both -f and -i are given; -f applies, as in hccl_test")
    if devices := os.environ.get("HCCL_TEST_USE_DEVS"):
        flags["device_ids"] = sorted(parsed("HCCL_TEST_USE_DEVS", devices, parse_device_ids))
    request = resolve_request(collective.name, flags)
    axes = request.options.sweeps[0]
    if len(axes.dtype) > 1 or len(axes.op) > 1 or len(axes.collectives) > 1:
        raise UserError("hccl-test takes one dtype, one operator and a number for -p; 'hccl-bench run' takes lists")
    if len(axes.values("call_path")) > 1:
        raise UserError("hccl-test takes one value for --calls; 'hccl-bench run' takes lists")
    return request


def _default_calls(inventory: Inventory, collective: str) -> tuple[str, list[str]]:
    """Returns the value of --calls that comes nearest to hccl_test here, and a note if that is not direct on hccl."""
    if not inventory.traits.ascend:
        return "torch", []
    if why := direct_calls.unreachable(inventory, collective):
        return "torch", [f"{why}, so the calls go through torch, and small messages look slower than in hccl_test"]
    return "direct", []


def plan_stand_in(job: Job, accelerator: str | None) -> StandInPlan:
    inventory, options, sweep = job.inventory, job.request.options, job.request.options.sweeps[0]
    collective, itemsize = COLLECTIVES[sweep.collectives[0]], DTYPES[sweep.dtype[0]].itemsize
    n = default_devices(options.npus or len(options.device_ids), inventory, None)
    if sweep.root >= n:
        raise UserError(f"-r {sweep.root} is outside a group of {n}; roots run from 0 to {n - 1}")
    first, last, listed = hccl_test.sweep_values(
        collective, n, sweep.minbytes or 0, sweep.maxbytes or 0, sweep.stepbytes, sweep.stepfactor
    )
    values: dict[int, list[int]] = {}
    for value in listed:
        values.setdefault(hccl_test.buffer_bytes(collective, itemsize, n, value), []).append(value)
    settled = EXPANSION_MODE in inventory.settings or "memory" in job.request.flagged
    mode = hccl_test.expansion_mode(accelerator, inventory.family, settled, inventory.versions.get("cann", ""))
    exact = {"sizes": tuple(values), "devices": (n,), "env": {EXPANSION_MODE: (mode,)} if mode else {}}
    if accelerator == "aiv_only":
        exact["accelerator"] = (accelerator,)
    notes: list[str] = []
    if "calls" not in job.request.flagged:
        calls, notes = _default_calls(inventory, collective.name)
        exact["calls"] = (calls,)
    options = options.model_copy(update={"sweeps": (sweep.model_copy(update=exact),)})
    plan = make_plan(replace(job.request, options=options), inventory, None)
    if not plan.cases:
        raise UserError(f"{plan.rows[0].title()}: {plan.rows[0].reason}")
    plan.notes += notes
    if "op" in job.request.flagged and not collective.reduces:
        plan.notes.append(f"-o has no effect on {collective.name}")
    if plan.cases[0].algorithm == "composed":
        plan.notes.append(f"{inventory.backend} has no {collective.name} here, so it is composed of other calls")
    plan.notes += [f"skipped {row.title()}: {row.reason}" for row in plan.rows if row.status == "skipped"][:1]
    return StandInPlan(plan, first, last, values, sweep.root, repeats=sweep.stepbytes == 0)


def run_stand_in(job: Job, planned: StandInPlan, observer: Observer) -> SweepOutcome:
    """`observer` gets each result as it arrives."""

    def again(results: list[Result]) -> list[Case]:
        return [result.case for result in timed(results)]

    writer = job.new_run(planned.plan, "hccl-test")
    job.announce(writer, len(planned.plan.cases))
    with Recording(job, writer, observer) as recording:
        recording.loop.measure(case_sets(planned.plan.cases), again if planned.repeats else None)
    # With direct calls the launches are HCCL's own, which hccl_test's times include too.
    if any(host_bound(row) and not row.is_direct for row in writer.results()):
        observer.warn("some of these times are Python's time to launch a call; -t 1 gives the device's time")
    return SweepOutcome(writer.folder, writer.plan, writer.results(), recording.exit_code, recording.stopped)
