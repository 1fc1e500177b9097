"""A soak: repeat a sweep's cases for a time, and check every call."""

from collections.abc import Sequence

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.base.files import write_atomically
from hccl_bench.base.units import plural
from hccl_bench.cases.result import Result
from hccl_bench.documents.formats import as_html
from hccl_bench.faults.health_events import faults_of
from hccl_bench.job.observer import WarningsOnly
from hccl_bench.job.recording import Recording
from hccl_bench.job.start import Job
from hccl_bench.measure.loop import case_sets
from hccl_bench.plan.planner import make_plan
from hccl_bench.ranks.signals import ignore_signals
from hccl_bench.soak.diary import SoakDiary
from hccl_bench.soak.page import format_duration, soak_document
from hccl_bench.soak.turns import Soak
from hccl_bench.store.kinds import SOAK
from hccl_bench.store.run_folder import read_run
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.sweep.run import SweepOutcome

PAGE_FILE = "soak.html"


class _SoakRecording(Recording):
    def __init__(self, job: Job, writer: RunWriter, seconds: float) -> None:
        super().__init__(job, writer, WarningsOnly(job.observer), finding=lambda run: bool(faults_of(run)))
        self.diary = SoakDiary(writer, seconds, job.observer)
        self.soak = Soak(self.loop, seconds, self.diary)

    def finished(self, results: Sequence[Result]) -> None:
        self.soak.ended(results)
        self.diary.ended(results)


def run_soak(job: Job) -> SweepOutcome:
    """Runs a soak and writes its page. The job's request must have been through `adapt_to_soak`."""
    plan, seconds = make_plan(job.request, job.inventory, job.topology), job.request.options.soak
    assert seconds
    if not plan.cases:
        raise UserError(f"there is nothing to soak, as every case is skipped (the first: {plan.rows[0].reason})")
    writer = job.new_run(plan, SOAK.name)
    for note in plan.notes:
        job.observer.warn(note)
    job.observer.say(
        f"soaking {plural(len(plan.cases), 'case')} on {plural(len(plan.locations), 'rank')} "
        f"for {format_duration(seconds)}; run folder {writer.folder}"
    )
    recording = _SoakRecording(job, writer, seconds)
    with recording:
        try:
            recording.hardware.look_before(plan.cases)
            recording.soak.run(case_sets(recording.hardware.runnable(plan.cases, recording.finished)))
        finally:
            ignore_signals()
            recording.diary.close()
    results, error = writer.results(), recording.stopped
    if recording.exit_code == ExitCode.USAGE and not error:
        error = UserError(f"nothing was soaked, as every case was skipped (the first: {results[0].reason})")
    try:
        write_atomically({writer.folder / PAGE_FILE: as_html(soak_document(read_run(writer.folder)))})
        job.observer.say(f"wrote {writer.folder / PAGE_FILE}")
    except (OSError, UserError) as problem:
        job.observer.warn(f"cannot write {writer.folder / PAGE_FILE}: {problem}")
    return SweepOutcome(writer.folder, plan, results, recording.exit_code, error)
