"""The doctor's checks: the stack first, then a small trial of everything through the ordinary loop."""

import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import Stop, UserError
from hccl_bench.base.units import format_size
from hccl_bench.cases.result import Result
from hccl_bench.faults.hardware_text import by_place, event_sentences, topic_names, unchecked_lines
from hccl_bench.faults.health_events import host_hardware, merged, state_events
from hccl_bench.hardware import host, settings
from hccl_bench.hardware.devices import chip_family
from hccl_bench.hardware.hccl_timeouts import SETUP_TIMEOUT
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.hardware.releases import numpy_check, numpy_version
from hccl_bench.hardware.setting_advice import advice
from hccl_bench.hardware.survey import Facts, might_work, survey
from hccl_bench.hardware.tools.inspection import TOPICS, inspect_host
from hccl_bench.hardware.traits import BACKENDS, CPU_BACKEND
from hccl_bench.job.observer import Observer
from hccl_bench.job.recording import Recording
from hccl_bench.job.start import open_job
from hccl_bench.measure.loop import case_sets
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.limits import curve_obstacle
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.scenario import parse_flags, resolve_request
from hccl_bench.ranks.launchers.detection import detect
from hccl_bench.ranks.signals import Interrupted
from hccl_bench.ranks.supervisor.standby import Standby
from hccl_bench.store.hardware_record import HostHardware
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.timing.modes import SELECTABLE, TIMINGS

_TRIAL = {"sizes": "12K", "dtype": "fp32", "iters": 2, "rounds": 2, "timeout": 60, "no_db": True, "keep_going": True}
_PRIVATE = ("_IP", "IFNAME", "_PATH", "_HOME", "_FILE", "_DIR", "ADDR", "COMM_ID", "HOSTID")


@dataclass(frozen=True)
class Check:
    mark: str  # ok, note or FAIL
    what: str
    detail: str


@dataclass
class Checklist:
    on_check: Callable[[Check], None]
    checks: list[Check] = field(default_factory=list)
    summary: dict[str, str] = field(default_factory=dict)  # for a bug report

    @property
    def failures(self) -> list[str]:
        return [check.what for check in self.checks if check.mark == "FAIL"]

    def say(self, mark: str, what: str, detail: str) -> None:
        self.checks.append(Check(mark, what, detail))
        self.on_check(self.checks[-1])

    def check(self, good: object, what: str, detail: str, problem: str) -> None:
        self.say("ok" if good else "FAIL", what, detail if good else problem)


class _TrialObserver(Observer):
    def __init__(self, checklist: Checklist, usual_timing: str, cure: str, outer: Observer) -> None:
        self._checklist, self._usual_timing, self._cure, self._outer = checklist, usual_timing, cure, outer
        self._last_reason = ""

    def warn(self, text: str) -> None:
        self._outer.warn(text)

    def finished(self, results: Sequence[Result]) -> None:
        for row in results:
            what = row.collective if row.timing == self._usual_timing else f"{row.timing} timing"
            what = "direct calls" if row.is_direct else what
            if row.status == "skipped":
                self._checklist.say("note", what, f"skipped: {row.reason}")
            else:
                how = ", composed of other calls" if row.algorithm == "composed" else ""
                right = f"right on {row.num_devices} ranks{how}"
                problem = "the same fault" if row.reason == self._last_reason else f"{row.reason}; {self._cure}"
                self._checklist.check(row.status == "ok", what, right, problem)
                self._last_reason = row.reason


def checks_alone(flags: Mapping[str, Any]) -> bool:
    """Says whether this process was started by hand, or by a launcher only once on each host."""
    launcher = detect(per_host=bool(flags.get("per_host")))
    return launcher is None or launcher.per_host


def check_host(flags: dict[str, Any], on_check: Callable[[Check], None], observer: Observer) -> Checklist:
    if not checks_alone(flags):
        raise UserError("doctor checks one host and starts its own ranks; run it without a launcher")
    checklist, wanted = Checklist(on_check), parse_flags(flags).get("backend", "auto")
    recorded = settings.recorded(os.environ)
    checklist.check(not might_work(CPU_BACKEND), "torch", host.versions().get("torch", ""), might_work(CPU_BACKEND))
    backend, facts = _find_backend(checklist, wanted)
    if wanted in ("auto", "hccl") and not might_work("hccl"):  # also if hccl failed, since numpy may be why
        versions = host.ascend_versions() | facts.get("versions", {})
        mark, detail = numpy_check(numpy_version(), versions)
        checklist.say(mark, "numpy", detail)
    if BACKENDS[backend].ascend:
        _check_ascend(checklist, facts, recorded)
    if BACKENDS[backend].ascend or (host.npu_nodes() and wanted in ("auto", "hccl")):
        _check_hardware(checklist, facts if BACKENDS[backend].ascend else {})
    for warning in advice((), recorded, backend, chip_family(facts.get("chip", ""))):
        checklist.say("note", "settings", warning)
    if "problem" not in facts:
        _trial(checklist, flags | {"backend": backend}, facts, observer)
    checklist.summary = {
        "system": system_name(),
        **facts.get("versions", host.versions()),
        "numpy": numpy_version() or "none",
        "backend": backend,
        "chip": facts.get("chip", "unknown"),
        **shareable(recorded),
        "failed": ", ".join(checklist.failures) or "nothing",
    }
    return checklist


def system_name() -> str:
    return f"{platform.system()} {platform.release()} {platform.machine()}"


def shareable(recorded: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings without the values that are addresses or paths."""
    return {name: "(set)" if any(part in name for part in _PRIVATE) else value for name, value in recorded.items()}


def profiler_obstacle(recorded: Mapping[str, str]) -> str:
    """Says why kernel timing cannot work on this host, or returns ''."""
    if not shutil.which("msprof"):
        return "msprof is not on PATH, so kernel timing cannot work; source CANN's set_env.sh"
    names = [name for name in ("PROFILING_MODE", "PROFILER_SAMPLECONFIG") if name in recorded]
    return f"{' and '.join(names)} turns torch-npu's profiler off; unset it" if names else ""


def _find_backend(checklist: Checklist, wanted: str) -> tuple[str, Facts]:
    """Returns the backend to try. If an expected accelerator fails, the CPU shows whether the rest works."""
    expected = {"hccl": bool(host.npu_nodes() or not might_work("hccl")), "nccl": not might_work("nccl")}
    for backend in expected:
        if wanted == backend or (wanted == "auto" and expected[backend]):
            facts = _survey(backend)
            if "problem" not in facts:
                memory = f"{format_size(facts['memory'])} of {format_size(facts['total_memory'])} free"
                checklist.say("ok", "devices", f"{facts['device_count']} x {facts['chip']}, {memory}")
                return backend, facts
            checklist.say("FAIL", backend, f"{facts['problem']}. The checks below therefore run on the CPU")
        elif wanted == "auto" and BACKENDS[backend].ascend:
            checklist.say("note", "hccl", "no NPU and no torch-npu here, so CANN and the driver are not checked")
    return CPU_BACKEND, _survey(CPU_BACKEND)


def _survey(backend: str) -> Facts:
    standby = Standby()
    try:
        return survey(backend, 0, standby.probe)
    finally:
        standby.dismiss()


def _check_ascend(checklist: Checklist, facts: Facts, recorded: dict[str, str]) -> None:
    versions = facts["versions"]
    torch, plugin = (versions.get(name, "").split(".")[:2] for name in ("torch", "torch_npu"))
    checklist.check(
        torch == plugin,
        "torch-npu",
        versions["torch_npu"],
        f"{versions['torch_npu']} is for another torch; install matching versions",
    )
    checklist.check(
        versions.get("cann"), "CANN", versions.get("cann", ""), "its version is unknown; source CANN's set_env.sh"
    )
    checklist.say("ok" if "driver" in versions else "note", "driver", versions.get("driver", "its version is unknown"))
    obstacle = profiler_obstacle(recorded)
    if shutil.which("msprof"):
        checklist.check(not obstacle, "msprof", "on PATH", obstacle)
    else:  # only kernel timing needs it
        checklist.say("note", "msprof", obstacle)
    problems = settings.hazards(recorded)
    checklist.check(not problems, "settings", "none spoils a measurement", "; ".join(problems))


def _check_hardware(checklist: Checklist, facts: Facts) -> None:
    """Asks the vendor's tools, which may tell why hccl does not start. Then `facts` is empty."""
    devices = host.visible_devices("hccl") or range(facts.get("device_count", 0))
    reading = inspect_host(dict.fromkeys(devices, ()), chip_family(facts.get("chip", "")))
    name = host.identity()["host"]
    hardware, events = host_hardware(reading), merged(state_events({name: reading}, needed=()))
    for own in by_place(events):
        # Others may rightly be at work on a shared host.
        broken = any(event.weight != "note" and event.kind != "process" for event in own)
        checklist.say("FAIL" if broken else "note", "hardware", event_sentences(own))
    for each in hardware.unchecked:
        (line,) = unchecked_lines({name: HostHardware(unchecked=[each])})
        checklist.say("FAIL" if each.failed else "note", "hardware", line)
    lacking = {topic for each in hardware.unchecked for topic in each.topics} | {"counters"}  # those need a run
    lacking |= set() if any(device.hccs for device in reading.devices.values()) else {"hccs"}
    if not events and (checked := [topic for topic in TOPICS if topic not in lacking]):
        checklist.say("ok", "hardware", f"nothing is amiss in {topic_names(checked)}")
    if hardware.firmware:
        checklist.say("ok" if len(hardware.firmware) == 1 else "note", "firmware", " and ".join(hardware.firmware))


def _trial(checklist: Checklist, flags: dict[str, Any], facts: Facts, observer: Observer) -> None:
    backend = flags["backend"]
    with tempfile.TemporaryDirectory() as scratch:
        usual = {"devices": min(facts.get("device_count", 2), 2), "out": str(Path(scratch, "run"))}
        if BACKENDS[backend].ascend:
            usual["timeout"] = SETUP_TIMEOUT
        request = resolve_request(",".join(COLLECTIVES), _TRIAL | usual | flags)
        try:
            with open_job(flags, request, observer, alone=True) as job:
                plan = make_plan(request, job.inventory, None)
                modes = [TIMINGS[name] for name in SELECTABLE if name != plan.rows[0].timing]
                features = BACKENDS[backend].features - (set() if shutil.which("msprof") else {"profiler"})
                timings = [mode.name for mode in modes if mode.needs in ("", *features)]
                batches = [plan.rows, *([_varied(plan.rows[0], job.inventory, timing=timing)] for timing in timings)]
                if BACKENDS[backend].ascend:
                    batches.append([_varied(plan.rows[0], job.inventory, call_path="direct")])
                plan.rows = [row for batch in batches for row in batch]
                trial = _TrialObserver(checklist, plan.rows[0].timing, BACKENDS[backend].cure, observer)
                trial.finished([row for row in plan.rows if row.status == "skipped"])
                with Recording(job, RunWriter.create(plan, "doctor", {}), trial) as recording:
                    for batch in batches:
                        rows = recording.loop.measure(case_sets(row for row in batch if row.status == "planned"))
                        if batch is batches[0] and all(row.status == "failed" for row in rows):
                            break  # each further trial would wait for the same time-out
                if recording.stopped:
                    raise recording.stopped
        except Stop as error:
            if isinstance(error, Interrupted | UserError):
                raise
            checklist.say("FAIL", "ranks", f"{error}; {BACKENDS[backend].cure}")


def _varied(case: Result, inventory: Inventory, **changes: Any) -> Result:
    varied = replace(case, **changes)
    reason = curve_obstacle(inventory, varied)
    return replace(varied, status="skipped", reason=reason) if reason else varied
