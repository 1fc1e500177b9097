"""Resuming a run folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.database import filing
from hccl_bench.job.start import Job, machine_facts
from hccl_bench.plan.scenario import Request, parse_flags
from hccl_bench.plan.swept_secrets import restore_secrets
from hccl_bench.ranks.rendezvous.placement import relocate
from hccl_bench.store.run_folder import read_plan
from hccl_bench.store.run_record import read_record
from hccl_bench.store.run_writer import RunWriter, now
from hccl_bench.sweep.run import SweepOutcome, complete


def resume_sweep(job: Job, folder: Path) -> SweepOutcome:
    writer = RunWriter.reopen(folder)
    locations = relocate(writer.plan, writer.run_record, job.inventory)
    writer.plan = replace(writer.plan, options=job.request.options, locations=locations, notes=[])
    this_time = {"at": now(), "hosts": machine_facts(job, writer.plan)["hosts"]}
    writer.note(resumed=[*writer.run_record.resumed, this_time])
    filing.preview(writer.plan, job.inventory.settings, job.observer)
    return complete(job, writer)


def stored_request(folder: Path, flags: dict[str, Any]) -> Request:
    """Returns the options that the run was started with, changed by these flags."""
    record = read_record(folder)
    if record.traits.has_soak_log:
        raise UserError(
            f"{folder} is a soak, which tests an unbroken stretch of time and cannot be resumed; "
            "start a new one with 'hccl-bench run --soak'"
        )
    if not record.traits.resumable:
        raise UserError(f"{folder} was made by '{record.kind}', which cannot be resumed; run that again")
    plan, changes = read_plan(folder, record), parse_flags(flags)
    if changes.get("backend", "auto") not in ("auto", plan.backend):
        raise UserError(
            f"{folder} was measured with the backend {plan.backend}, not {changes['backend']}; start a new run"
        )
    options = restore_secrets(plan.options, changes.pop("env", {}))
    # The plan has the topology, so the config file is no longer needed.
    settled = {
        "backend": plan.backend,
        "config": None,
        # The hosts are those of this start, and the old hostfile may be gone.
        "hostfile": changes.get("hostfile"),
        "per_host": changes.get("per_host", False),
        "no_db": changes.get("no_db", plan.options.no_db and "db" not in changes),
    }
    return Request(
        options.model_copy(
            update={"format": "table", "db": record.database_root or plan.options.db} | changes | settled
        )
    )
