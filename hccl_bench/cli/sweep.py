"""What `run` and `resume` share: measure what a run folder lacks, print it, and file it."""

from pathlib import Path
from typing import Any

from hccl_bench.analysis.refine import Refiner
from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.base.units import plural
from hccl_bench.cli.job import Job, Recording, announce
from hccl_bench.cli.printing import print_rows
from hccl_bench.measure.loop import units_of
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.row import Row
from hccl_bench.plan.site import Site
from hccl_bench.report.progress import tell
from hccl_bench.store.rounds import failure_order, rounds_by_case
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.workflows import filing


def complete(job: Job, writer: RunWriter) -> int:
    plan, options = writer.plan, writer.plan.options
    units = [[row.as_case() for row in unit] for unit in units_of(writer.rows.values()) if any(map(_lacking, unit))]
    refiner = Refiner(options.refine / 100, options.refine_points) if options.refine else None
    known = [row.as_case() if _lacking(row) else row for row in writer.rows.values()]
    further = refiner(known) if refiner and writer.info["status"] != "complete" else []
    untried, *failed = _in_turn(units, failure_order(writer.folder))
    announce(plan, writer, sum(map(len, units)))
    with Recording(job, writer) as recording:
        if further:
            recording.added(further)
        recording.loop.sampler.earlier_rounds = rounds_by_case(writer.folder, [unit[0] for unit in units])
        recording.loop.sampler.working_curves |= {row.curve for row in known if row.time_us is not None}
        recording.loop.measure(untried + units_of(further), refiner)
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
    filed = _file_rows(plan, job.site, rows, writer.folder)
    print_rows(rows, options.format)
    if recording.exit_code == ExitCode.USAGE:
        tell(f"error: nothing was measured, as every case was skipped (the first: {rows[0].reason})")
    elif any(row.status == "failed" for row in rows):
        tell(f"to measure the rest: hccl-bench resume {writer.folder}")
    job.cluster.exit_code = recording.exit_code or (ExitCode.OK if filed else ExitCode.FINDING)
    if job.cluster.exit_code != recording.exit_code:
        writer.end(writer.info["status"], job.cluster.exit_code)
    return job.cluster.exit_code


def _in_turn(units: list[list[Row]], failures: dict[tuple[Any, ...], int]) -> list[list[list[Row]]]:
    """Batches of units: those that have not failed, then those of each fault, with the latest fault last.

    So a case that hangs every time holds up no other.
    """
    batches: dict[int, list[list[Row]]] = {-1: []}
    for unit in units:
        batches.setdefault(failures.get(unit[0].key, -1), []).append(unit)
    return [batches[turn] for turn in sorted(batches)]


def _lacking(row: Row) -> bool:
    return row.status in ("planned", "failed")


def _file_rows(plan: Plan, site: Site, rows: list[Row], run: Path) -> bool:
    try:
        filing.file_sweep(plan, rows, run, site.settings, tell)
    except UserError as error:
        tell(f"error: {error}; the run folder is whole, so 'hccl-bench db add {run}' can file it later")
        return False
    return True
