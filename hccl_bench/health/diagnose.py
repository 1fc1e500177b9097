"""Diagnosing the ranks of a job."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import plural
from hccl_bench.cases.case import Case
from hccl_bench.faults.health_events import host_switches
from hccl_bench.health.finding_kinds import blames_its_hosts
from hccl_bench.health.findings import hardware_findings, roll_call_findings
from hccl_bench.health.pages.diagnosis import diagnosis_record
from hccl_bench.health.search.examination import Examination
from hccl_bench.health.switches import Switches, switches_of
from hccl_bench.health.verdict import Verdict, judge, judge_diagnosis
from hccl_bench.job.recording import Recording
from hccl_bench.job.start import Job
from hccl_bench.measure.loop import Loop
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.scenario import Request, resolve_request
from hccl_bench.ranks.rendezvous.members import LeftOut
from hccl_bench.store.diagnosis_record import Diagnosis, DiagnosisRecord, HostTests
from hccl_bench.store.run_writer import RunWriter

_CPU_SIZE, _ACCELERATOR_SIZE = 1 << 20, 64 << 20
_CPU_RANKS = 4


@dataclass(frozen=True)
class DiagnosisOutcome:
    verdict: Verdict
    exit_code: int


def diagnosis_request(flags: dict[str, Any]) -> Request:
    return resolve_request("sendrecv", flags | {"dtype": "int8", "no_db": True, "precision": 10, "time_budget": 0.03})


def default_size(on_cpu: bool) -> int:
    return _CPU_SIZE if on_cpu else _ACCELERATOR_SIZE


def diagnose(
    job: Job, size_bytes: int | None, threshold: float | None, given: Switches | None = None
) -> DiagnosisOutcome:
    inventory = job.inventory
    world = len(inventory.locations) if inventory.locations else _CPU_RANKS
    counts = job.request.options.sweeps[0].devices or (world,)
    least = 1 if job.ranks.left_out else 2
    if len(counts) > 1 or counts[0] < least or (inventory.launched and counts[0] != world):
        raise UserError("--devices must be one number, 2 or more; under a launcher, leave it out")
    plan, template = diagnosis_plan(job, job.request, counts[0], size_bytes)
    writer = job.new_run(plan, "diagnose")
    for note in plan.notes:
        job.observer.warn(note)
    job.observer.say(f"examining {plural(len(plan.locations), 'rank')}; run folder {writer.folder}")
    note_left_out(job, writer)
    with Recording(job, writer, awaits_verdict=True, compare_with_lone=False, bad_rows_count=False) as recording:
        recording.hardware.look_before((), all_together=True)
        examine(job, recording.loop, template, threshold, recording, given)
    note_summary(writer)
    verdict = judge([writer.dataset()])
    recording.conclude(verdict.passed)
    return DiagnosisOutcome(verdict, recording.exit_code)


def diagnosis_plan(job: Job, request: Request, ranks: int, size_bytes: int | None = None) -> tuple[Plan, Case]:
    """Returns a plan without cases, and the exchange over all ranks from which the examination makes its own."""
    size_bytes = size_bytes or default_size(job.inventory.on_cpu)
    changes = {"devices": (ranks,), "sizes": (size_bytes,)}
    lone = {"collectives": ("allgather",)} if ranks == 1 else {}  # the last rank of a broken job has no partner
    sweep = request.options.sweeps[0].model_copy(update=changes | lone)
    request = replace(request, options=request.options.model_copy(update={"sweeps": (sweep,)}))
    plan = make_plan(replace(request, takes_lower_bound=True), job.inventory, job.topology)
    template = plan.rows.pop()
    if template.status == "skipped":
        raise UserError(f"cannot diagnose: {template.reason}")
    return plan, template.case


def examine(
    job: Job, loop: Loop, template: Case, threshold: float | None, recording: Recording, given: Switches | None
) -> Examination:
    """Searches the job for bad hosts, and stores what was seen, however the search ends. The workers keep running."""
    known, hardware = roll_call_findings(job.ranks.left_out.values()), recording.hardware
    known += hardware_findings(hardware.events, loop.plan.locations, hardware.obstacles)
    detected = [host_switches(recording.writer.run_record.hardware), job.ranks.members.switches]
    switches = switches_of(job.ranks.hosts, given, detected, job.observer.warn)
    examination = Examination(job, loop.plan, loop.listener, template)
    found = None
    try:
        found = examination.run(threshold, known, job.ranks.hosts, switches)
    finally:
        recording.writer.note(diagnosis=DiagnosisRecord(evidence=found or examination.so_far()))
        note_left_out(job, recording.writer)
    return examination


def note_left_out(job: Job, writer: RunWriter) -> None:
    """Adds the hosts that left the job to the run's diagnosis, unless the search has blamed them already."""
    record = writer.run_record.diagnosis
    found = (record and record.evidence) or Diagnosis(stages=())
    blamed = {host for finding in found.findings if blames_its_hosts(finding) for host in finding.dropped}
    if lost := roll_call_findings(each for each in job.ranks.left_out.values() if each.host not in blamed):
        writer.note(diagnosis=DiagnosisRecord(evidence=found.model_copy(update={"findings": found.findings + lost})))


def note_summary(writer: RunWriter) -> None:
    """Adds the findings and their sentences to run.json, for the programs that read it."""
    verdict = judge([writer.dataset()])
    if writer.run_record.diagnosis or verdict.findings:
        writer.note(diagnosis=diagnosis_record(verdict))


def verdict_of_failed_start(hosts: Sequence[str], left_out: Iterable[LeftOut]) -> Verdict:
    """Judges a job that ended at its rendezvous. The hosts that did come are untested."""
    tests = dict.fromkeys(hosts, HostTests())
    found = Diagnosis(findings=roll_call_findings(left_out), stages=(), hosts=tests, unfinished="roll_call")
    return judge_diagnosis(found)
