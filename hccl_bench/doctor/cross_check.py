"""doctor --cross-check: measures three cases in every way that this machine offers."""

import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import Case, CaseKey
from hccl_bench.cases.result import Measurement, Result
from hccl_bench.doctor.checks import checks_alone, profiler_obstacle, shareable, system_name
from hccl_bench.doctor.cross_check_verdict import (
    LONG_ROUND,
    SHORT_ROUND,
    CrossCheck,
    Machine,
    Omission,
    Probe,
    Reading,
    cross_check,
)
from hccl_bench.hardware import settings
from hccl_bench.hardware.known_settings import EXPANSION_MODE, expansion_mode, on_ai_cpu
from hccl_bench.job.observer import Observer
from hccl_bench.job.recording import Recording
from hccl_bench.job.start import Job
from hccl_bench.measure.loop import case_sets
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.env_axis import env_values
from hccl_bench.plan.limits import curve_obstacle
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.scenario import Request, resolve_request
from hccl_bench.ranks.signals import Interrupted
from hccl_bench.ranks.supervisor.vendor_programs import ProgramFailed, find_program, run_program
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.timing.estimate import Round
from hccl_bench.timing.modes import TIMINGS

_SMALL_BYTES, _PILOT_BYTES, _LEAST_LARGE_BYTES, _MOST_LARGE_BYTES = 8 << 10, 4 << 20, 256 << 10, 512 << 20
_LARGE_US = 1000  # a call this long hides its launch, and every fixed cost is small beside it
_LONGEST_US = 10_000
_ROUNDS = 11  # enough that the interval leaves out the slowest and the fastest round
_STEP_SECONDS = 120  # a start of hccl_test, or the parsing of one profile, can take over half a minute
_FLAGS = {"sizes": _PILOT_BYTES, "dtype": "fp32", "timeout": _STEP_SECONDS, "no_db": True, "keep_going": True}
_QUEUE_SETTINGS = ("TASK_QUEUE_ENABLE", "PER_STREAM_QUEUE", "CUDA_DEVICE_MAX_CONNECTIONS")

Wanted = Sequence[tuple[str, Case]]  # each case with the name of its way


@dataclass(frozen=True)
class CrossCheckResult:
    check: CrossCheck
    facts: dict[str, Any]  # about the machine, with no name, address, path or secret
    exit_code: int


def cross_check_request(flags: dict[str, Any]) -> Request:
    """Returns the request. It has two ranks by default, or all ranks that a launcher has started."""
    request = resolve_request("allreduce,allgather", _FLAGS | ({"devices": 2} if checks_alone(flags) else {}) | flags)
    if len(request.options.sweeps[0].devices) > 1:
        raise UserError("--cross-check takes one number for --devices")
    return request


def vendor_program(folder: Path, flags: dict[str, Any]) -> Path:
    if not checks_alone(flags):
        raise UserError("--hccl-test starts mpirun itself, on this host; run it without a launcher")
    return find_program(folder, str(COLLECTIVES["allreduce"].hccl_test))


def run_cross_check(job: Job, program: Path | None, began: float) -> CrossCheckResult:
    """Measures and judges. `program` is the vendor's all_reduce_test, and `began` is the command's monotonic start."""
    inventory = job.inventory
    if inventory.on_cpu:
        raise UserError("--cross-check compares the timings of an accelerator, and gloo has only the host's clock")
    if program and not inventory.traits.ascend:
        raise UserError(f"--hccl-test needs the hccl backend, but this is {inventory.backend}; leave it out")
    plan = make_plan(replace(job.request, takes_lower_bound=True), inventory, None)
    if len(plan.cases) < len(plan.rows) or plan.cases[0].num_devices < 2:
        raise UserError(f"--cross-check needs two devices or more: {plan.rows[0].reason or 'raise --devices'}")
    ranks, mode = (
        plan.cases[0].ranks,
        expansion_mode(inventory.family, inventory.settings, cann=plan.versions.get("cann", "")),
    )
    hosts = len({plan.location_of[rank].host for rank in ranks})
    collector = _Collector(job.observer)
    with tempfile.TemporaryDirectory() as scratch:
        plan.options = plan.options.model_copy(update={"out": str(Path(scratch, "run"))})
        recording = Recording(job, RunWriter.create(plan, "doctor", {}), collector, bad_rows_count=False)
        measuring = _Measuring(job, recording, collector)
        with recording:
            measuring.all_ways(program, mode)
        if isinstance(recording.stopped, Interrupted):
            raise recording.stopped
        if recording.stopped:
            measuring.cut_short(str(recording.stopped))
        check = cross_check(measuring.readings, measuring.omissions, Machine(on_ai_cpu(mode), hosts > 1))
        if not check.passed:
            recording.add_finding()
    queues = {name: inventory.settings[name] for name in _QUEUE_SETTINGS if name in inventory.settings}
    facts = {
        "system": system_name(),
        "backend": inventory.backend,
        "chip": inventory.chip,
        "expansion_mode": mode,
        "ranks": len(ranks),
        "hosts": hosts,
        "versions": inventory.versions,
        "settings": shareable(settings.tuning(inventory.settings) | queues),
        "seconds": round(time.monotonic() - began),
    }
    return CrossCheckResult(check, facts, recording.exit_code)


class _Collector(Observer):
    """Keeps the rows, and each round's time for one call by the host's clock."""

    def __init__(self, outer: Observer) -> None:
        self._outer = outer
        self.rows: dict[CaseKey, Result] = {}
        self.host_us: dict[CaseKey, list[float]] = {}

    def warn(self, text: str) -> None:
        self._outer.warn(text)

    def sampled(self, case: Case, taken: Round) -> None:
        self.host_us.setdefault(case.key, []).append(taken.elapsed / taken.calls * 1e6)

    def finished(self, results: Sequence[Result]) -> None:
        self.rows |= {row.key: row for row in results}


class _Measuring:
    def __init__(self, job: Job, recording: Recording, collector: _Collector) -> None:
        self._inventory, self._say = job.inventory, job.observer.say
        self._recording, self._plan, self._collector = recording, recording.writer.plan, collector
        self._under_way = "device"  # the way that an early end is reported with
        self.readings: list[Reading] = []
        self.omissions: list[Omission] = []

    def cut_short(self, why: str) -> None:
        self.omissions.append(Omission(self._under_way, f"{why}, so this and any later ways are incomplete"))

    def all_ways(self, program: Path | None, mode: str) -> None:
        """Measures in the most important ways first, since a fault may end the job."""
        if not (cases := self._cases()):
            return
        small, _, large = cases
        self._by_host_clock(replace(large, timing="pipelined"))
        wanted = [("device", case) for case in cases]
        if self._inventory.traits.ascend:
            wanted += [("direct", replace(case, call_path="direct")) for case in cases]
        wanted += [("graph", replace(case, timing="graph")) for case in cases]
        self._measure("in long rounds", wanted, LONG_ROUND)
        self._measure("in short rounds", [("short", case) for case in cases], SHORT_ROUND)
        if TIMINGS["kernel"].needs in self._inventory.traits.features:
            self._with_profiler(cases)
        if program:
            self._vendor("vendor", program, [small, large])
            self._vendor_behind_gate(program, small, mode)

    def _cases(self) -> list[Case]:
        """Returns a small allreduce, a medium allgather, and an allreduce that takes at least a millisecond here."""
        reduce, gather = (replace(case, timing="device") for case in self._plan.cases)
        ungated = replace(reduce, timing="pipelined")
        pilots = self._rows("the speed", [("pipelined", ungated), ("device", reduce)], calls=2, rounds=2)
        if len(pilots) < 2:
            return []
        # The host's clock sets a limit too, in case the device's clock is what is wrong.
        growth = min(_LARGE_US / pilots[1][1].time_us, _LONGEST_US / min(self._collector.host_us[ungated.key]))
        fitting = 1 << max(math.ceil(math.log2(reduce.size_bytes * growth)), 0)
        most = min(_MOST_LARGE_BYTES, self._inventory.memory >> 23 << 20)  # an eighth, in whole megabytes
        large = max(min(fitting, most), _LEAST_LARGE_BYTES)
        share = math.ceil(large / 16 / gather.num_devices / 512) * 512
        return [
            replace(reduce, size_bytes=_SMALL_BYTES, message_bytes=_SMALL_BYTES),
            replace(gather, size_bytes=share * gather.num_devices, message_bytes=share),
            replace(reduce, size_bytes=large, message_bytes=large),
        ]

    def _by_host_clock(self, case: Case) -> None:
        if self._measure("by the host's clock", [("pipelined", case)], LONG_ROUND):
            # A disturbance can only add to the host's time, so the fastest round is the truest.
            fastest, second, *_ = sorted(self._collector.host_us[case.key])
            self.readings.append(Reading("host", _probe(case), fastest, second / fastest - 1))

    def _with_profiler(self, cases: Sequence[Case]) -> None:
        if obstacle := profiler_obstacle(self._inventory.settings):
            self.omissions.append(Omission("kernel", obstacle, impossible=True))
        else:
            wanted = [("kernel", replace(case, timing="kernel")) for case in cases]
            self._measure("with the profiler", wanted, SHORT_ROUND)

    def _vendor_behind_gate(self, program: Path, case: Case, mode: str) -> None:
        """Runs hccl_test -t 1. That works only in the AIV and CCU modes, so in any other both tools change to AIV."""
        if not mode.startswith(("AIV", "CCU")):
            case = replace(case, env=f"{EXPANSION_MODE}=AIV")
            direct = replace(case, call_path="direct")
            ours = case if curve_obstacle(self._inventory, direct) else direct
            if not self._measure("in the AIV mode", [("aiv", ours)], LONG_ROUND):
                return
        self._vendor("vendor_gated", program, [case], "-t", 1)

    def _vendor(self, way: str, program: Path, cases: Sequence[Case], *more: object) -> None:
        self._under_way = way
        self._say(f"running {' '.join(map(str, [program.name, *more]))}")
        self._recording.loop.stop_workers()  # HCCL's ports on a device serve one process
        first, last = cases[0].size_bytes, cases[-1].size_bytes
        arguments = ["-b", first, "-e", last, "-i", last - first or first, "-d", cases[0].dtype, "-n", LONG_ROUND]
        if self._inventory.family == "950":
            arguments += ["-a", "default"]  # or it would choose a mode of its own
        try:
            table = run_program(
                program, cases[0].num_devices, [*arguments, *more], env_values(cases[0].env), _STEP_SECONDS
            )
        except ProgramFailed as problem:
            self.omissions.append(Omission(way, str(problem)))
            return
        if table.timing_reset:
            self.omissions.append(Omission(way, "it ignores -t 1 under these settings", impossible=True))
            return
        rows = {row.size: row for row in table.measurements}
        for case in cases:
            row = rows.get(case.size_bytes)
            if row is None or not 0 < (time_us := _number(row.time)) < math.inf:
                self.omissions.append(Omission(way, f"it printed no time for {case.size_bytes} bytes"))
            elif row.verdict == "failed" or row.size in table.failed_elsewhere:
                self.omissions.append(Omission(way, f"its check of the data failed at {case.size_bytes} bytes"))
            else:
                self.readings.append(Reading(way, _probe(case), time_us))

    def _measure(self, how: str, wanted: Wanted, calls: int) -> bool:
        """Adds a reading or an omission for each case, and says whether all have a reading."""
        rows = self._rows(how, wanted, calls, _ROUNDS)
        self.readings += [Reading(way, _probe(r), r.time_us, r.uncertainty, r.launch_us or 0.0) for way, r in rows]
        return len(rows) == len(wanted)

    def _rows(self, how: str, wanted: Wanted, calls: int, rounds: int) -> list[tuple[str, Measurement]]:
        self._under_way = wanted[-1][0]
        self._say(f"measuring {how}")
        obstacles = {case.key: curve_obstacle(self._inventory, case) for _, case in wanted}
        possible = [case for _, case in wanted if not obstacles[case.key]]
        counts = {"iters": calls, "rounds": rounds, "warmup_iters": SHORT_ROUND}
        self._plan.options = self._plan.options.model_copy(update=counts)
        self._recording.added(possible)
        self._collector.rows.clear()
        self._collector.host_us.clear()
        self._recording.loop.measure(case_sets(possible))
        good = []
        for way, case in wanted:
            row = self._collector.rows.get(case.key)
            if obstacles[case.key]:
                self.omissions.append(Omission(way, obstacles[case.key], impossible=True))
            elif row is None:  # it was measured with the mode's fallback
                self.omissions.append(Omission(way, "the host could not queue a round's calls in time"))
            elif isinstance(row, Measurement) and row.status == "ok":
                good.append((way, row))
            else:
                why = f"wrong data on {row.reason}" if row.status == "wrong" else row.reason
                self.omissions.append(Omission(way, why, impossible=row.status == "skipped"))
        return good


def _probe(case: Case) -> Probe:
    return Probe(case.collective, case.size_bytes)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
