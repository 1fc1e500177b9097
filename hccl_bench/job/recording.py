"""Runs the loop for a job, stores everything in the run folder first, and decides the job's exit code."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hccl_bench.base.errors import ExitCode, Fault, Stop
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Result, timed, unmeasured
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.job.causes import Causes
from hccl_bench.job.hardware_watch import HardwareWatch
from hccl_bench.job.observer import Observer
from hccl_bench.job.start import Job
from hccl_bench.measure.loop import Loop
from hccl_bench.measure.sampler import Conditions
from hccl_bench.plan.plan import Plan
from hccl_bench.ranks.signals import Interrupted, ignore_signals
from hccl_bench.store.communicator_record import CommunicatorRecord
from hccl_bench.store.rounds import rounds_by_case
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.run_record import Status
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.timing.estimate import Round


def exit_code_of(error: BaseException | None, statuses: set[str], finding: bool) -> ExitCode:
    """Decides a measuring command's exit code from what stopped it, its rows' statuses, and its own verdict."""
    if error:
        return error.exit_code if isinstance(error, Stop) else ExitCode.FAULT
    if "wrong" in statuses:
        return ExitCode.FINDING
    if "failed" in statuses:
        return ExitCode.FAULT
    if finding:
        return ExitCode.FINDING
    return ExitCode.OK if "ok" in statuses else ExitCode.USAGE


class Recording:
    """The loop's listener. Within its `with` block, `loop.measure` may be called any number of times.

    `finding` is the workflow's own verdict on the ended run: true if it found something bad. With `awaits_verdict`,
    the run counts as a fault until the workflow calls `conclude`, after the block. Without `bad_rows_count`, wrong
    and failed rows change neither the status nor the exit code.
    """

    def __init__(
        self,
        job: Job,
        writer: RunWriter,
        observer: Observer | None = None,
        *,
        finding: Callable[[Dataset], bool] = lambda run: False,
        awaits_verdict: bool = False,
        compare_with_lone: bool = True,
        bad_rows_count: bool = True,
    ) -> None:
        self.writer, self._job, self._observer = writer, job, observer or job.observer
        self._finding, self._bad_rows_count = finding, bad_rows_count
        self._awaits_verdict = awaits_verdict
        self.exit_code = ExitCode.FAULT  # until the block has ended
        self.stopped: Stop | None = None
        self._error: BaseException | None = None
        self.hardware = HardwareWatch(job, writer)
        profiles = writer.folder.resolve() / "profiles" if writer.plan.options.keep_profile else None
        lacking = [row.case for row in writer.rows.values() if row.status in ("planned", "failed")]
        self._conditions = Conditions(
            settings=job.inventory.settings,
            compare_with_lone=compare_with_lone,
            earlier_rounds=rounds_by_case(writer.folder, lacking),
            working_curves={row.curve for row in timed(writer.rows.values())},
            seconds_left=job.deadline.remaining,
        )
        job.ranks.pool.report_to(Causes(job, writer, self._observer.warn, self.hardware.after_fault))
        self.loop = Loop(writer.plan, job.ranks.pool, self, profiles, self._conditions)

    def probing_loop(self, plan: Plan, observer: Observer | None = None) -> Loop:
        """Returns a loop that takes over from `loop`. Its rows are not stored, so they cannot pass for measurements."""
        conditions = Conditions(settings=self._job.inventory.settings, compare_with_lone=False)
        loop = Loop(plan, self.loop.ranks, _Unrecorded(observer or self._observer), conditions=conditions)
        self.loop.hand_over(loop)
        return loop

    def replan(self, plan: Plan, running: Sequence[RankLocation]) -> None:
        """Takes another plan before any row is measured, with a fresh `loop` that starts only the ranks `running`."""
        self._observer.ended()
        self._observer.started(plan, plan.cases)
        self.writer.replan(plan)
        on_running = replace(plan, locations=list(running))
        self._job.ranks.pool.assign(on_running)
        self.loop = Loop(on_running, self.loop.ranks, self, conditions=self._conditions)

    def __enter__(self) -> "Recording":
        self.writer.begin()
        self._job.ranks.pool.assign(self.writer.plan)
        self._observer.started(
            self.writer.plan, [row for row in self.writer.rows.values() if row.status in ("planned", "failed")]
        )
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        """Ends the run. After a fault or an interruption the workflow goes on, so that it can return its rows."""
        ignore_signals()
        self._observer.ended()
        pool = self._job.ranks.pool
        if isinstance(error, Stop):
            self.stopped = error
            self._observer.error(error)
        self._error, found = error, False
        self.writer.note(status=self._status(), error=error and str(error))
        if pool.scheduling:
            self.writer.note(scheduling=pool.scheduling)
        try:
            if error is None or self.stopped:
                self._look_after()
                found = self._finding(self.writer.dataset())
        except BaseException as unjudged:
            self._error = error or unjudged
            raise
        finally:
            self._end_run(found)
            self.loop.ranks.stop(gently=error is None)
            pool.release()
            if not self._awaits_verdict or (error and not self.stopped):
                self.hardware.pack_evidence(self.exit_code)
        return isinstance(error, Stop)

    def _look_after(self) -> None:
        """Asks the tools a last time. A bug of ours leaves that host unchecked, and what was found stays."""
        bugs: list[Stop] = []
        self._job.ranks.pool.kept_bugs = bugs
        self.hardware.look_after(faulted=self._status() == "failed")
        if bugs:
            self._observer.error(bugs[0])
            self._error = self.stopped = self.stopped or bugs[0]
            self.writer.note(status=self._status(), error=str(self.stopped))

    def conclude(self, passed: bool) -> None:
        """Takes the verdict on the ended run, which by now has all that the vendor's tools showed."""
        self._awaits_verdict = False
        self._end_run(finding=not passed)
        self.hardware.pack_evidence(self.exit_code)

    def add_finding(self) -> None:
        """Counts something bad that a workflow found after the block."""
        self._end_run(finding=True)

    def _statuses(self) -> set[str]:
        return {row.status for row in self.writer.results()} if self._bad_rows_count else {"ok"}

    def _status(self) -> Status:
        if isinstance(self._error, Interrupted):
            return "interrupted"
        return "failed" if self._error or "failed" in self._statuses() else "complete"

    def _end_run(self, finding: bool) -> None:
        self.exit_code = exit_code_of(self._error, self._statuses(), finding)
        if self._awaits_verdict and not self._error:
            self.exit_code = ExitCode.FAULT
        try:
            self.writer.end(self._status(), self.exit_code)
        except Fault as fault:
            self._observer.error(fault)
            self.stopped = self.stopped or fault
            self._error, self.exit_code = fault, fault.exit_code
        self._job.ranks.exit_code = self.exit_code

    def opened(self, cost: CommunicatorRecord) -> None:
        self.writer.opened(cost)

    def sampled(self, case_set: Sequence[Case], taken: Round) -> None:
        self.writer.sampled(case_set, taken)
        self._observer.sampled(case_set[0], taken)

    def finished(self, results: Sequence[Result]) -> None:
        self.writer.record(results)
        for result in results:
            if result.status == "wrong":
                self._observer.say(f"wrong result in {result.title()}: {result.reason}")
        self._observer.finished(results)

    def added(self, cases: Sequence[Case]) -> None:
        self.writer.record([unmeasured(case) for case in cases])
        self._observer.added(cases)

    def replaced(self, old: Sequence[Case], new: Sequence[Case]) -> None:
        self.writer.record([unmeasured(case) for case in new])
        self.writer.withdraw(old)
        self._observer.replaced(old, new)

    def note(self, text: str) -> None:
        self._observer.warn(text)


class _Unrecorded:
    """A listener that only shows progress."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def opened(self, cost: CommunicatorRecord) -> None:
        pass

    def sampled(self, case_set: Sequence[Case], taken: Round) -> None:
        self._observer.sampled(case_set[0], taken)

    def finished(self, results: Sequence[Result]) -> None:
        self._observer.finished(results)

    def added(self, cases: Sequence[Case]) -> None:
        self._observer.added(cases)

    def replaced(self, old: Sequence[Case], new: Sequence[Case]) -> None:
        self._observer.replaced(old, new)

    def note(self, text: str) -> None:
        self._observer.warn(text)
