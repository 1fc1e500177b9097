"""Diagnosing the ranks of a job."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hccl_bench.base.errors import Stop, UserError
from hccl_bench.cases.case import Case
from hccl_bench.faults.hardware_text import cause_text
from hccl_bench.health.diagnosis import Diagnosis, Finding
from hccl_bench.health.hardware_findings import explained, hardware_findings
from hccl_bench.health.pages.findings import Locations, notes, verdict
from hccl_bench.health.search.examination import Examination
from hccl_bench.health.search.screening import host_states, roll_call_findings
from hccl_bench.health.stored_diagnosis import evidence, read_diagnosis
from hccl_bench.job.recording import Recording
from hccl_bench.job.start import Job
from hccl_bench.measure.loop import Loop
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.scenario import Request, resolve_request
from hccl_bench.ranks.rendezvous.absence import LeftOut
from hccl_bench.store.run_folder import Dataset

_CPU_SIZE, _ACCELERATOR_SIZE = 1 << 20, 64 << 20
_CPU_RANKS = 4
_FINDING_KEYS = ("kind", "ranks", "ratio", "hosts", "devices", "symptom", "stage", "dropped")


@dataclass(frozen=True)
class DiagnosisOutcome:
    run: Dataset
    exit_code: int
    error: Stop | None


def diagnosis_request(flags: dict[str, Any]) -> Request:
    return resolve_request("sendrecv", flags | {"dtype": "int8", "no_db": True, "precision": 10, "time_budget": 0.03})


def default_size(on_cpu: bool) -> int:
    return _CPU_SIZE if on_cpu else _ACCELERATOR_SIZE


def diagnose(job: Job, size_bytes: int | None, threshold: float | None) -> DiagnosisOutcome:
    inventory = job.inventory
    world = len(inventory.locations) if inventory.locations else _CPU_RANKS
    counts = job.request.options.sweeps[0].devices or (world,)
    least = 1 if job.ranks.left_out else 2
    if len(counts) > 1 or counts[0] < least or (inventory.launched and counts[0] != world):
        raise UserError("--devices must be one number, 2 or more; under a launcher, leave it out")
    plan, template = diagnosis_plan(job, job.request, counts[0], size_bytes)
    writer = job.new_run(plan, "diagnose")
    job.observer.say(f"examining {len(plan.locations)} ranks; run folder {writer.folder}")
    with Recording(job, writer, finding=_found_something, compare_with_lone=False, bad_rows_count=False) as recording:
        recording.hardware.look_before((), all_together=True)
        writer.note(diagnosis=examine(job, recording.loop, template, threshold, recording))
        add_hardware(recording)
    return DiagnosisOutcome(writer.dataset(), recording.exit_code, recording.stopped)


def _found_something(run: Dataset) -> bool:
    stored = run.record.diagnosis and run.record.diagnosis.evidence
    return bool(stored and (stored.findings or stored.unfinished))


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


def examine(job: Job, loop: Loop, template: Case, threshold: float | None, recording: Recording) -> dict[str, Any]:
    """Searches the job for bad hosts, and returns what run.json stores as `diagnosis`. The workers keep running."""
    known, hardware = roll_call_findings(job.ranks.left_out.values()), recording.hardware
    known += hardware_findings(hardware.events, loop.plan.locations, hardware.obstacles)
    found = Examination(job, loop.plan, loop.listener, template, recording.causes).run(
        threshold, known, job.ranks.hosts
    )
    # A host may also be lost after its last test.
    lost = roll_call_findings(each for each in job.ranks.left_out.values() if found.hosts[each.host].state != "bad")
    states = host_states((each.hosts[0] for each in lost), lost, finished=False)
    found = replace(found, findings=found.findings + lost, hosts=found.hosts | states)
    return diagnosis_facts(found, loop.plan.location_of)


def add_hardware(recording: Recording) -> None:
    """Asks the tools once more, and adds what they show to the diagnosis. Without one, their faults make one."""
    writer, hardware = recording.writer, recording.hardware
    hardware.look_after()
    if hardware.events:
        found = read_diagnosis(writer.dataset()) or Diagnosis([], {}, {}, {}, 0, [], [], False)
        found = explained(found, hardware.events, writer.plan.locations, hardware.obstacles)
        if found.findings:
            writer.note(diagnosis=diagnosis_facts(found, writer.plan.location_of))


def failed_start_diagnosis(hosts: Sequence[str], left_out: Iterable[LeftOut]) -> Diagnosis:
    """Returns the diagnosis of a job that ended at its roll call. The hosts that did come are untested."""
    findings = roll_call_findings(left_out)
    states = host_states(hosts, findings, finished=False)
    return Diagnosis(findings, {}, {}, {}, 0, [], [], False, hosts=states, unfinished="roll_call")


def _cause(finding: Finding) -> str:
    return "; ".join(filter(None, [finding.cause, cause_text(finding.signs)])) or finding.symptom


def diagnosis_facts(found: Diagnosis, locations: Locations) -> dict[str, Any]:
    findings = [
        {name: getattr(each, name) for name in _FINDING_KEYS} | {"cause": _cause(each)} for each in found.findings
    ]
    return {
        "findings": findings,
        "verdict": verdict(found, locations),
        "notes": notes(found, locations),
        "ranks": sorted(locations, key=lambda rank: locations[rank].place),
        "links": [[*link, round(ratio, 3)] for link, ratio in found.ratios.items()],
        "evidence": evidence(found),
    }
