"""What `run` and `resume` share: measure what a run folder lacks, print it, and file it."""

from pathlib import Path
from typing import Any

from hccl_bench.analysis.refine import Refiner
from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.base.units import plural
from hccl_bench.cli.printing import print_rows
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.measure.loop import case_sets
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.row import Row
from hccl_bench.report.progress import tell
from hccl_bench.store.rounds import failure_order, rounds_by_case
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.workflows import filing
from hccl_bench.workflows.job import Job, Recording, announce


def complete(job: Job, writer: RunWriter) -> int:
    plan, options = writer.plan, writer.plan.options
    sets = [
        [row.as_case() for row in case_set]
        for case_set in case_sets(writer.rows.values())
        if any(map(_lacking, case_set))
    ]
    refiner = Refiner(options.refine / 100, options.refine_points) if options.refine else None
    known = [row.as_case() if _lacking(row) else row for row in writer.rows.values()]
    further = refiner(known) if refiner and writer.info["status"] != "complete" else []
    untried, *failed = _in_turn(sets, failure_order(writer.folder))
    announce(plan, writer, sum(map(len, sets)))
    with Recording(job, writer) as recording:
        if further:
            recording.added(further)
        recording.loop.sampler.earlier_rounds = rounds_by_case(writer.folder, [case_set[0] for case_set in sets])
        recording.loop.sampler.working_curves |= {row.curve for row in known if row.time_us is not None}
        recording.loop.measure(untried + case_sets(further), refiner)
        for batch in failed:
            recording.loop.measure(batch, refiner)
        for outcome in refiner.outcomes() if refiner else ():
            writer.withdraw(outcome.needless)
            spent = "; --refine-points is spent" if outcome.budget_spent else ""
            tell(
                f"refined {outcome.title}: {plural(outcome.kept, 'size')} added; the error left is about "
                f"{outcome.mean_error:.1%} on average, {outcome.worst_error:.0%} at worst{spent}"
            )
    rows = writer.results()
    filed = _file_rows(plan, job.inventory, rows, writer.folder)
    print_rows(rows, options.format)
    if recording.exit_code == ExitCode.USAGE:
        tell(f"error: nothing was measured, as every case was skipped (the first: {rows[0].reason})")
    elif any(row.status == "failed" for row in rows):
        tell(f"to measure the rest: hccl-bench resume {writer.folder}")
    job.cluster.exit_code = recording.exit_code or (ExitCode.OK if filed else ExitCode.FINDING)
    if job.cluster.exit_code != recording.exit_code:
        writer.end(writer.info["status"], job.cluster.exit_code)
    return job.cluster.exit_code


def _in_turn(sets: list[list[Row]], failures: dict[tuple[Any, ...], int]) -> list[list[list[Row]]]:
    """Batches of sets: those that have not failed, then those of each fault, with the latest fault last.

    So a case that hangs every time holds up no other.
    """
    batches: dict[int, list[list[Row]]] = {-1: []}
    for case_set in sets:
        batches.setdefault(failures.get(case_set[0].key, -1), []).append(case_set)
    return [batches[turn] for turn in sorted(batches)]


def _lacking(row: Row) -> bool:
    return row.status in ("planned", "failed")


def _file_rows(plan: Plan, inventory: Inventory, rows: list[Row], run: Path) -> bool:
    try:
        filing.file_sweep(plan, rows, run, inventory.settings, tell)
    except UserError as error:
        tell(f"error: {error}; the run folder is whole, so 'hccl-bench db add {run}' can file it later")
        return False
    return True
