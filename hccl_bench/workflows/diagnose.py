"""Diagnosing the ranks of a job."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import ExitCode, Stop, UserError
from hccl_bench.model.case import Case
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.scenario import Request, resolve_request
from hccl_bench.report.findings import verdict
from hccl_bench.workflows.examination import Examination
from hccl_bench.workflows.job import Job
from hccl_bench.workflows.recording import Recording

_CPU_SIZE, _ACCELERATOR_SIZE = 1 << 20, 64 << 20
_CPU_RANKS = 4


@dataclass(frozen=True)
class DiagnosisOutcome:
    folder: Path
    facts: dict[str, Any]  # `diagnosis` in run.json
    exit_code: int
    error: Stop | None


def diagnosis_request(flags: dict[str, Any]) -> Request:
    return resolve_request("sendrecv", flags | {"dtype": "int8", "no_db": True, "precision": 10, "time_budget": 0.03})


def diagnose(job: Job, size_bytes: int | None, threshold: float | None) -> DiagnosisOutcome:
    inventory, options = job.inventory, job.request.options
    world = len(inventory.locations) if inventory.locations else _CPU_RANKS
    counts = options.sweeps[0].devices or (world,)
    if len(counts) > 1 or counts[0] < 2 or (inventory.launched and counts[0] != world):
        raise UserError("--devices must be one number, 2 or more; under a launcher, leave it out")
    size_bytes = size_bytes or (_CPU_SIZE if inventory.on_cpu else _ACCELERATOR_SIZE)
    sweep = options.sweeps[0].model_copy(update={"devices": counts, "sizes": (size_bytes,)})
    request = replace(job.request, options=options.model_copy(update={"sweeps": (sweep,)}))
    plan = make_plan(request, inventory, job.topology)
    template = plan.rows.pop()
    if template.status == "skipped":
        raise UserError(f"cannot diagnose: {template.reason}")
    writer = job.new_run(plan, "diagnose")
    job.observer.say(f"examining {len(plan.locations)} ranks; run folder {writer.folder}")
    with Recording(job, writer) as recording:
        recording.facts["diagnosis"] = facts = _examine(recording, template.case, threshold)
        recording.exit_code = ExitCode.FINDING if facts["findings"] else ExitCode.OK
    return DiagnosisOutcome(writer.folder, recording.facts.get("diagnosis", {}), recording.exit_code, recording.stopped)


def _examine(recording: Recording, template: Case, threshold: float | None) -> dict[str, Any]:
    plan = recording.loop.plan
    found = Examination(recording.loop, template, threshold).run()
    return {
        "findings": [{"kind": each.kind, "ranks": each.ranks, "ratio": each.ratio} for each in found.findings],
        "verdict": verdict(found, plan.location_of),
        "notes": found.notes,
        "ranks": plan.in_grid_order(template.ranks),
        "links": [[*link, round(ratio, 3)] for link, ratio in found.ratios.items()],
    }
