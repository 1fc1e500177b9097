"""hccl_test's defaults, banner and table, in front of the ordinary plan and loop."""

import os
from dataclasses import replace
from typing import Any

from hccl_bench.base.errors import UserError, unknown
from hccl_bench.base.schema import choice
from hccl_bench.cli.common import emit, parsed
from hccl_bench.measure.loop import case_sets
from hccl_bench.operations.collectives import COLLECTIVES, match_collective
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.plan import hccl_test
from hccl_bench.plan.options import parse_device_ids
from hccl_bench.plan.planner import default_devices, make_plan
from hccl_bench.plan.row import Row
from hccl_bench.plan.scenario import Request, parse_flags, resolve_request
from hccl_bench.report.progress import tell
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.timing.modes import host_bound
from hccl_bench.workflows import job

_DEFAULTS = {
    "dtype": "fp32",
    "iters": 20,
    "warmup_iters": 10,
    "minbytes": hccl_test.DEFAULT_SIZE,
    "maxbytes": hccl_test.DEFAULT_SIZE,
}
_HEADER = "data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:\n"


def _request(program: str, flags: dict[str, Any]) -> Request:
    collective = match_collective(program)
    if not (collective and collective.hccl_test):
        raise unknown("program", program, filter(None, (each.hccl_test for each in COLLECTIVES.values())))
    flags = _DEFAULTS | flags | {"rounds": 1, "no_db": True}
    device_time = parse_flags({"onlydevicetime": flags.get("onlydevicetime")}).get("onlydevicetime")
    flags["timing"] = "device" if device_time else "pipelined"
    if "stepfactor" in flags and flags.pop("stepbytes", None) is not None:
        tell("warning: both -f and -i are given; -f applies, as in hccl_test")
    if devices := os.environ.get("HCCL_TEST_USE_DEVS"):
        flags["device_ids"] = sorted(parsed("HCCL_TEST_USE_DEVS", devices, parse_device_ids))
    request = resolve_request(collective.name, flags)
    axes = request.options.sweeps[0]
    if len(axes.dtype) > 1 or len(axes.op) > 1 or len(axes.collectives) > 1:
        raise UserError("hccl-test takes one dtype, one operator and a number for -p; 'hccl-bench run' takes lists")
    return request


def stand_in(program: str, flags: dict[str, Any]) -> int:
    accelerator = parsed("-a", flags.get("accelerator"), choice("accelerator", hccl_test.ACCELERATORS))
    request = _request(program, {name: value for name, value in flags.items() if name != "accelerator"})
    options, axes = request.options, request.options.sweeps[0]
    collective, itemsize = COLLECTIVES[axes.collectives[0]], DTYPES[axes.dtype[0]].itemsize
    with job.lead({"program": program, **flags}, request, needs_npu="hccl-test measures NPUs") as joined:
        inventory = joined.inventory
        n = default_devices(options.npus or len(options.device_ids), inventory, None)
        if axes.root >= n:
            raise UserError(f"-r {axes.root} is outside a group of {n}; roots run from 0 to {n - 1}")
        begin, end, values = hccl_test.sweep_values(
            collective, n, axes.minbytes or 0, axes.maxbytes or 0, axes.stepbytes, axes.stepfactor
        )
        lines: dict[int, list[int]] = {}  # values that round to one size share its measurement
        for value in values:
            lines.setdefault(hccl_test.buffer_bytes(collective, itemsize, n, value), []).append(value)
        mode = hccl_test.expansion_mode(accelerator, inventory.family, hccl_test.EXPANSION_MODE in inventory.settings)
        exact = {"sizes": tuple(lines), "devices": (n,), "env": {hccl_test.EXPANSION_MODE: (mode,)} if mode else {}}
        options = options.model_copy(update={"sweeps": (axes.model_copy(update=exact),)})
        plan = make_plan(replace(request, options=options), inventory, None)
        planned = [row for row in plan.rows if row.status == "planned"]
        if not planned:
            raise UserError(f"{plan.rows[0].title()}: {plan.rows[0].reason}")
        if "op" in flags and not collective.reduces:
            plan.notes.append(f"-o has no effect on {collective.name}")
        if planned[0].algorithm == "composed":
            plan.notes.append(f"{inventory.backend} has no {collective.name} here, so it is composed of other calls")
        plan.notes += [f"skipped {row.title()}: {row.reason}" for row in plan.rows if row.status == "skipped"][:1]
        writer = RunWriter.create(plan, "hccl-test", job.machine_facts(joined, plan))
        job.announce(plan, writer, len(planned))
        emit(
            f"the minbytes is {begin}, maxbytes is {end}, "
            f"iters is {options.iters}, warmup_iters is {options.warmup_iters}\n{_HEADER}"
        )
        soak = axes.stepbytes == 0

        def show(rows: list[Row]) -> None:
            for row in rows:
                if row.time_us is None:
                    tell(f"{row.title()} {row.status}: {row.reason}")
                else:
                    emit("".join(_line(value, row, axes.root) for value in lines[row.size_bytes]))

        def again(rows: list[Row]) -> list[Row]:
            return [row.as_case() for row in rows if row.time_us is not None]

        with job.Recording(joined, writer, on_rows=show) as recording:
            recording.loop.measure(case_sets(planned), again if soak else None)
        if any(map(host_bound, writer.results())):
            tell("warning: some of these times are Python's time to launch a call; -t 1 gives the device's time")
        return recording.exit_code


def _line(value: int, row: Row, root: int) -> str:
    """The root's own mean, as hccl_test prints it. The run folder has the slowest rank's."""
    time_us = row.rank_times_us[root]
    verdict = "failed" if row.status == "wrong" else "success" if row.checked else "NULL"
    return f"{value:<17} | {time_us:<14.2f} | {row.size_bytes / time_us / 1e3:<20.5f} | {verdict}\n"
