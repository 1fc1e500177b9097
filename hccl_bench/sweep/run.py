"""A sweep: measure what a run folder lacks, and file it."""

from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from hccl_bench.base.errors import ExitCode, Fault, Stop, UserError
from hccl_bench.cases.case import Case, CaseKey
from hccl_bench.cases.result import Result, unmeasured
from hccl_bench.database import filing
from hccl_bench.job.recording import Recording
from hccl_bench.job.start import Job
from hccl_bench.measure.loop import NOT_TRIED, case_sets
from hccl_bench.measure.refine import Refiner, describe_refinement
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.planner import make_plan
from hccl_bench.store.kinds import RUN
from hccl_bench.store.rounds import failure_order
from hccl_bench.store.run_writer import RunWriter


@dataclass(frozen=True)
class SweepOutcome:
    folder: Path
    plan: Plan
    results: list[Result]
    exit_code: int
    error: Stop | None  # what ended the sweep early, left it empty, or kept it out of the database


def run_sweep(job: Job) -> SweepOutcome:
    plan = make_plan(job.request, job.inventory, job.topology)
    filing.preview(plan, job.inventory.settings, job.observer)
    return complete(job, job.new_run(plan, RUN.name))


def complete(job: Job, writer: RunWriter) -> SweepOutcome:
    recording = _measure_lacking(job, writer)
    results, error = writer.results(), recording.stopped
    if recording.exit_code == ExitCode.USAGE and not error:
        error = UserError(f"nothing was measured, as every case was skipped (the first: {results[0].reason})")
    try:
        started = writer.run_record.started
        filing.file_sweep(writer.plan, results, writer.folder, started, job.inventory.settings, job.observer)
    except UserError as refusal:
        unfiled = Fault(f"{refusal}; the run folder is whole, so 'hccl-bench db add {writer.folder}' can file it later")
        job.observer.error(unfiled)
        error = error or unfiled
        recording.add_finding()
    return SweepOutcome(writer.folder, writer.plan, results, recording.exit_code, error)


def _measure_lacking(job: Job, writer: RunWriter) -> Recording:
    options, rows = writer.plan.options, list(writer.rows.values())
    sets = [[row.case for row in case_set] for case_set in case_sets(rows) if any(map(_lacking, case_set))]
    refiner = Refiner(options.refine / 100, options.refine_points) if options.refine else None
    known = [unmeasured(row) if _lacking(row) else row for row in rows]
    further = refiner(known) if refiner and writer.run_record.status != "complete" else []
    failures = failure_order(writer.folder)
    for row in rows:
        if row.reason == NOT_TRIED:
            failures.pop(row.key, None)
    first, *later = _in_turn(sets, failures)
    to_file = {row.curve for row in writer.plan.rows if not options.no_db and not filing.exclusion(row)}
    job.announce(writer, sum(map(len, sets)))
    with Recording(job, writer) as recording:
        if further:
            recording.added(further)
        for batch in (first + case_sets(further), *later):
            recording.loop.measure(batch, refiner, to_file)
        for outcome in refiner.outcomes() if refiner else ():
            writer.withdraw(outcome.needless)
            job.observer.say(describe_refinement(outcome))
    return recording


def _in_turn(sets: list[list[Case]], failures: dict[CaseKey, int]) -> list[list[list[Case]]]:
    """Puts the cases in batches, so that a curve or a case that hangs every time holds up no other.

    The curves that never failed come first, and the curve that failed last comes last, with its sizes below the
    failure before those above it. The cases that have failed themselves follow all that were never tried.
    """
    latest = {key.curve: (turn, key.size_bytes) for key, turn in sorted(failures.items(), key=itemgetter(1))}
    batches: dict[tuple[int, int, bool], list[list[Case]]] = {}
    for case_set in sets:
        key = case_set[0].key
        turn, size = latest.get(key.curve, (-1, key.size_bytes))
        batches.setdefault((failures.get(key, -1), turn, key.size_bytes > size), []).append(case_set)
    return [batches[place] for place in sorted(batches)] or [[]]


def _lacking(row: Result) -> bool:
    return row.status in ("planned", "failed")
