"""Tuning: measure a step's cases under each candidate, and recommend one or the defaults."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hccl_bench.base.errors import ExitCode, Fault, Stop
from hccl_bench.base.units import plural
from hccl_bench.cases.case import CaseKey
from hccl_bench.cases.result import Result, timed, unmeasured
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.job.observer import WarningsOnly
from hccl_bench.job.recording import Recording
from hccl_bench.job.start import Job
from hccl_bench.measure.loop import case_sets
from hccl_bench.plan.device_naming import named_ascend_device, requested_topology
from hccl_bench.plan.scenario import Request
from hccl_bench.plan.swept_secrets import hide_secrets
from hccl_bench.ranks.launchers.detection import detect
from hccl_bench.ranks.rendezvous.assumed import assumed_inventory
from hccl_bench.store.communicator_record import CommunicatorRecord
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.tuning.candidates import Candidate, TuningPlan, plan_tuning, step_key
from hccl_bench.tuning.choice import RuledOut, Times, Tuner
from hccl_bench.tuning.page import describe, tuning_data


@dataclass(frozen=True)
class TuningOutcome:
    folder: Path
    plan: TuningPlan
    tuner: Tuner
    exit_code: int
    error: Stop | None  # why there is no recommendation


class _WrongDefaults(Stop):
    exit_code = ExitCode.FINDING


class _BadRow(Exception):
    def __init__(self, row: Result) -> None:
        self.row = row


class _TuningRecording(Recording):
    """Gives a candidate up at its first bad row, since each further one could cost a time-out."""

    def __init__(self, job: Job, writer: RunWriter, plan: TuningPlan) -> None:
        super().__init__(job, writer, WarningsOnly(job.observer), compare_with_lone=False, bad_rows_count=False)
        self._plan, self._say = plan, job.observer.say
        self._timings: dict[CaseKey, str] = {}  # of the cases that count: those that the defaults first measured
        self._candidate: Candidate = {}
        self._memories: list[tuple[Candidate, int]] = []

    def opened(self, cost: CommunicatorRecord) -> None:
        super().opened(cost)
        self._memories += [(self._candidate, taken) for taken in cost.memory_bytes]

    def memory_bytes(self, candidate: Candidate) -> int | None:
        """Returns the most device memory that one communicator took under this candidate."""
        return max((taken for each, taken in self._memories if each == candidate), default=None)

    def finished(self, results: Sequence[Result]) -> None:
        super().finished(results)
        if bad := [row for row in results if row.status in ("wrong", "failed")]:
            raise _BadRow(bad[0])

    def times(self, candidate: Candidate) -> Times:
        self._say(f"measuring with {describe(candidate)}")
        self._candidate, rows = candidate, self._plan.rows(candidate)
        try:
            self._require_all_cases(rows)
            rows = self._measure([row for row in rows if row.status == "planned"])
            self._require_all_cases(rows)
            self._timings = self._timings or {step_key(row): row.timing for row in timed(rows)}
            return self._comparable_times(rows)
        except _BadRow as bad:
            why = _why(bad.row)
            unreached = [row for row in self.writer.rows.values() if row.status == "planned"]
            self.writer.record([unmeasured(row, "skipped", "its settings are ruled out") for row in unreached])
            if not candidate:
                kind = _WrongDefaults if bad.row.status == "wrong" else Fault
                raise kind(f"cannot tune, because the defaults do not work: {why}; try 'hccl-bench doctor'") from None
            self._say(f"ruled out {describe(candidate)}: {why}")
            raise RuledOut(why) from None

    def _measure(self, rows: list[Result]) -> list[Result]:
        cases = [row.case for row in rows]
        self.added(cases)
        try:
            measured = self.loop.measure(case_sets(cases))
        except _BadRow:
            self.loop.stop_workers(gently=False)
            raise
        self.loop.stop_workers()
        return measured

    def _require_all_cases(self, rows: list[Result]) -> None:
        for row in rows:
            if row.status == "skipped" and step_key(row) in self._timings:
                raise _BadRow(row)

    def _comparable_times(self, rows: list[Result]) -> Times:
        counted = [row for row in timed(rows) if step_key(row) in self._timings]
        if not counted:
            raise _BadRow(rows[0])
        for row in counted:
            if row.timing != (usual := self._timings[step_key(row)]):
                raise _BadRow(unmeasured(row, "skipped", f"it got {row.timing} timing, in place of {usual} timing"))
        return {step_key(row): row.time_us for row in counted}


def _why(row: Result) -> str:
    title = replace(row, env="").title()
    if row.status == "wrong":
        return f"wrong data in {title} ({row.reason})"
    return row.reason if row.status == "failed" else f"{title} cannot be compared ({row.reason})"


def tune(job: Job) -> TuningOutcome:
    plan = plan_tuning(job.request, job.inventory, job.topology)
    # Which cases are measured depends on the results, so the stored plan lists none.
    writer = job.new_run(replace(plan.step, options=plan.request.options, rows=[]), "tune")
    for note in plan.step.notes:
        job.observer.warn(note)
    for name in sorted(job.inventory.settings.keys() & set(plan.names)):
        job.observer.warn(f"{name} is set in this shell, but the defaults are measured without it")
    job.observer.say(
        f"trying {plural(len(plan.candidates), 'candidate')} on {plural(len(plan.step.cases), 'case')} "
        f"and {plural(len(plan.step.locations), 'rank')}; run folder {writer.folder}"
    )
    recording = _TuningRecording(job, writer, plan)
    tuner = Tuner(plan.weights, recording.times, memory_bytes=recording.memory_bytes)
    with recording:
        tuner.run(plan.candidates, combine=plan.documented)
        writer.note(tuning=tuning_data(plan, tuner))
    return TuningOutcome(writer.folder, plan, tuner, recording.exit_code, recording.stopped)


def plan_without_ranks(request: Request) -> tuple[TuningPlan, str] | None:
    """Returns the plan, and what was assumed about the machines. Only rank 0 of a launcher gets them."""
    if (launcher := detect()) and launcher.rank:
        return None
    request = replace(request, options=hide_secrets(request.options)[0])
    topology = requested_topology(request)
    named = named_ascend_device(request.options, topology)
    locations = [RankLocation(rank, "localhost") for rank in range(launcher.world if launcher else 0)]
    inventory, assumption = assumed_inventory(request.options, named, locations)
    return plan_tuning(request, inventory, topology), assumption
