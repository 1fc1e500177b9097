"""The doctor's checks: the stack first, then a small trial of everything through the ordinary loop."""

import os
import platform
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import ExitCode, Stop, UserError
from hccl_bench.base.units import format_size
from hccl_bench.cli.common import emit
from hccl_bench.hardware import host, settings
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.hardware.survey import Facts, might_work, survey
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.launch.detection import detect
from hccl_bench.launch.signals import Interrupted
from hccl_bench.launch.standby import Standby
from hccl_bench.measure.loop import case_sets
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.limits import curve_obstacle
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.row import Row
from hccl_bench.plan.scenario import parse_flags, resolve_request
from hccl_bench.report.text import wrap
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.timing.modes import SELECTABLE, TIMINGS
from hccl_bench.workflows import job

_TRIAL = {"sizes": "12K", "dtype": "fp32", "iters": 2, "rounds": 2, "timeout": 60, "no_db": True, "keep_going": True}
_PRIVATE = ("_IP", "IFNAME", "_PATH", "_HOME", "_FILE", "_DIR", "ADDR")  # shown as set, without their values


@dataclass
class _Chart:
    failures: list[str] = field(default_factory=list)

    def say(self, mark: str, what: str, detail: str) -> None:
        emit("\n".join(wrap(f"{mark:<5} {what}: {detail}", hang=" " * 6)) + "\n")
        self.failures += [what] * (mark == "FAIL")

    def check(self, good: object, what: str, detail: str, problem: str) -> None:
        self.say("ok" if good else "FAIL", what, detail if good else problem)


def checkup(flags: dict[str, Any]) -> int:
    if detect():
        raise UserError("doctor checks one host and starts its own ranks; run it without a launcher")
    chart, wanted = _Chart(), parse_flags(flags).get("backend", "auto")
    recorded = settings.recorded(os.environ)
    chart.check(not might_work("gloo"), "torch", host.versions().get("torch", ""), might_work("gloo"))
    backend, facts = _find_backend(chart, wanted)
    if backend == "hccl":
        _check_ascend(chart, facts, recorded)
    if "problem" not in facts:
        _trial(chart, flags | {"backend": backend}, facts)
    summary = {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        **facts.get("versions", host.versions()),
        "backend": backend,
        "chip": facts.get("chip", "unknown"),
        **{name: "(set)" if any(part in name for part in _PRIVATE) else value for name, value in recorded.items()},
        "failed": ", ".join(chart.failures) or "nothing",
    }
    emit(
        "\nSummary for a bug report\n"
        + "".join(f"{line}\n" for item in summary.items() for line in wrap(": ".join(item), "  "))
    )
    return ExitCode.FINDING if chart.failures else ExitCode.OK


def _find_backend(chart: _Chart, wanted: str) -> tuple[str, Facts]:
    """The backend to try. If an expected accelerator fails, the CPU is tried, to show whether the rest works."""
    expected = {"hccl": bool(host.npu_nodes() or not might_work("hccl")), "nccl": not might_work("nccl")}
    for backend in expected:
        if wanted == backend or (wanted == "auto" and expected[backend]):
            facts = _survey(backend)
            if "problem" not in facts:
                memory = f"{format_size(facts['memory'])} of {format_size(facts['total_memory'])} free"
                chart.say("ok", "devices", f"{facts['device_count']} x {facts['chip']}, {memory}")
                return backend, facts
            chart.say("FAIL", backend, facts["problem"])
        elif wanted == "auto" and backend == "hccl":
            chart.say("note", "hccl", "no NPU and no torch-npu here, so CANN and the driver are not checked")
    return "gloo", _survey("gloo")


def _survey(backend: str) -> Facts:
    standby = Standby()
    try:
        return survey(backend, 0, standby.probe)
    finally:
        standby.dismiss()


def _check_ascend(chart: _Chart, facts: Facts, recorded: dict[str, str]) -> None:
    versions = facts["versions"]
    torch, plugin = (versions.get(name, "").split(".")[:2] for name in ("torch", "torch_npu"))
    chart.check(
        torch == plugin,
        "torch-npu",
        versions["torch_npu"],
        f"{versions['torch_npu']} is for another torch; install matching versions",
    )
    chart.check(
        versions.get("cann"), "CANN", versions.get("cann", ""), "its version is unknown; source CANN's set_env.sh"
    )
    chart.say("ok" if "driver" in versions else "note", "driver", versions.get("driver", "its version is unknown"))
    chart.check(
        shutil.which("msprof"),
        "msprof",
        "on PATH",
        "not on PATH, so kernel timing cannot work; source CANN's set_env.sh",
    )
    problems = settings.hazards(recorded)
    problems += [
        f"{name} turns torch-npu's profiler off; unset it"
        for name in ("PROFILING_MODE", "PROFILER_SAMPLECONFIG")
        if name in recorded
    ]
    chart.check(not problems, "settings", "none spoils a measurement", "; ".join(problems))


def _trial(chart: _Chart, flags: dict[str, Any], facts: Facts) -> None:
    backend = flags["backend"]
    with tempfile.TemporaryDirectory() as scratch:
        usual = {"devices": min(facts.get("device_count", 2), 2), "out": str(Path(scratch, "run"))}
        request = resolve_request(",".join(COLLECTIVES), _TRIAL | usual | flags)
        try:
            with job.lead(flags, request) as joined:
                plan = make_plan(request, joined.inventory, None)
                modes = [TIMINGS[name] for name in SELECTABLE if name != plan.rows[0].timing]
                timings = [mode.name for mode in modes if mode.needs in ("", *BACKENDS[backend].features)]
                batches = [plan.rows, *([_retimed(plan.rows[0], timing, joined.inventory)] for timing in timings)]
                plan.rows = [row for batch in batches for row in batch]

                def show(rows: list[Row]) -> None:
                    for row in rows:
                        _show(chart, row, plan.rows[0].timing, BACKENDS[backend].cure)

                show([row for row in plan.rows if row.status == "skipped"])
                with job.Recording(joined, RunWriter.create(plan, "doctor", {}), on_rows=show) as recording:
                    for batch in batches:
                        recording.loop.measure(case_sets(row for row in batch if row.status == "planned"))
                if recording.stopped:
                    raise recording.stopped
        except Stop as error:
            if isinstance(error, Interrupted | UserError):
                raise
            chart.say("FAIL", "ranks", f"{error}; {BACKENDS[backend].cure}")


def _retimed(case: Row, timing: str, inventory: Inventory) -> Row:
    reason = curve_obstacle(inventory, replace(case, timing=timing))
    return replace(case, timing=timing, status="skipped" if reason else case.status, reason=reason or case.reason)


def _show(chart: _Chart, row: Row, usual_timing: str, cure: str) -> None:
    what = row.collective if row.timing == usual_timing else f"{row.timing} timing"
    if row.status == "skipped":
        chart.say("note", what, f"skipped: {row.reason}")
    else:
        detail = f"right on {row.num_devices} ranks" + ", composed of other calls" * (row.algorithm == "composed")
        chart.check(row.status == "ok", what, detail, f"{row.reason}; {cure}")
