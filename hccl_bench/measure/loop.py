"""The measuring loop starts workers, opens each set of groups once, runs the sampler on them, and outlives faults."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from hccl_bench.cases.case import Case, CaseKey, Curve
from hccl_bench.cases.result import AnyCase, Result, unmeasured
from hccl_bench.faults.error_codes import retry_can_help
from hccl_bench.hardware.known_settings import EXPANSION_MODE
from hccl_bench.measure.gating import NotGated
from hccl_bench.measure.ranks import NOT_CAPTURABLE, UNSUPPORTED, CallError, RankFault, Ranks, Script, run_alone
from hccl_bench.measure.sampler import Conditions, Listener, NeedsFreshWorkers, Sampler, needs_private_group
from hccl_bench.measure.trial import CaseSet
from hccl_bench.plan.env_axis import env_values
from hccl_bench.plan.hccl_modes import worker_settings
from hccl_bench.plan.plan import Plan
from hccl_bench.timing.modes import TIMINGS

DEVICE_RECOVERY_SECONDS = 10.0  # an NPU may refuse a new process for this long after the last one
_MOST_HANGS = 2  # of one curve in one launch, since each costs a whole time-out
NOT_TRIED = f"not tried, as {_MOST_HANGS} sizes of this curve hung or crashed; 'hccl-bench resume' tries it"

# Given the rows just measured on some groups, further cases to measure while these are still open.
FollowUp = Callable[[list[Result]], list[Case]]
# It takes some of the queue's cases on their open groups, and removes those that it is done with.
Turn = Callable[[deque[CaseSet]], Script[None]]


def case_sets(cases: Iterable[AnyCase]) -> list[list[AnyCase]]:
    """Returns the sets that run together. Under `--groups all`, those are the cases that differ only in their group."""
    sets: dict[CaseKey, list[AnyCase]] = {}
    for case in cases:
        key = case.key if case.groups == "one" else CaseKey(replace(case.curve, ranks=()), case.size_bytes)
        sets.setdefault(key, []).append(case)
    return list(sets.values())


def wait_for_busy_device(fault: str, errors: Iterable[str], listener: Listener, seconds_left: float) -> bool:
    """Waits if one of the errors may pass and the deadline allows it. Returns whether to try once more."""
    if seconds_left <= DEVICE_RECOVERY_SECONDS or not any(map(retry_can_help, errors)):
        return False
    listener.note(f"{fault}; trying once more in {DEVICE_RECOVERY_SECONDS:g} s, as a device may still be busy")
    time.sleep(DEVICE_RECOVERY_SECONDS)
    return True


def sessions(sets: Iterable[CaseSet]) -> list[list[CaseSet]]:
    """Groups the case sets that share their workers and groups. Sessions with the same workers follow each other."""
    by_env: dict[str, dict[tuple[Any, ...], list[CaseSet]]] = {}
    for case_set in sets:
        by_groups = by_env.setdefault(worker_settings(case_set[0]), {})
        case, private = case_set[0], needs_private_group(case_set[0])
        # An A2's process has one context for fused operators, which serves one communicator and one algorithm.
        context = private, private and case.comm_alg
        by_groups.setdefault((tuple(each.ranks for each in case_set), case.accelerator, context), []).append(case_set)
    return [members for by_groups in by_env.values() for members in by_groups.values()]


def _kind(case: Case) -> tuple[str, ...]:
    return case.collective, case.algorithm, case.timing


def _rest_of_curve(case: Case, queue: Iterable[CaseSet]) -> list[CaseSet]:
    return [each for each in queue if each[0].curve == case.curve and each[0].size_bytes >= case.size_bytes]


class Loop:
    def __init__(
        self,
        plan: Plan,
        ranks: Ranks,
        listener: Listener,
        profile_folder: Path | None = None,
        conditions: Conditions | None = None,
    ) -> None:
        self.plan, self.ranks, self.listener = plan, ranks, listener
        self.sampler = Sampler(plan, listener, conditions or Conditions())
        self._profile_folder = profile_folder
        self._env: str | None = None  # of the workers now running
        self._connected = self._open = self._tried_again = False
        self._cannot_start: dict[str, RankFault] = {}
        self._noted: set[str] = set()
        self._finished: list[Result] = []
        self._hangs: Counter[Curve] = Counter()  # crashes count too
        self._postponed: list[CaseSet] = []

    def hand_over(self, successor: "Loop") -> None:
        """Gives the running workers to a loop with another plan for the same ranks, which saves starting them again."""
        successor._env, successor._connected = self._env, self._connected
        self._env, self._connected = None, False

    def measure(
        self, sets: Iterable[CaseSet], follow_up: FollowUp | None = None, to_file: Set[Curve] = frozenset()
    ) -> list[Result]:
        """Measures each case until its time is known. The curves `to_file` are headed for the database."""

        def turn(queue: deque[CaseSet]) -> Script[None]:
            if TIMINGS[queue[0][0].timing].profiled:
                return self.sampler.kernel_batch(queue, self._finish, self._profile_folder or Path(self.ranks.scratch))
            return self.sampler.window(queue, self._finish, to_file)

        return self.take_turns(sets, turn, follow_up)

    def take_turns(self, sets: Iterable[CaseSet], turn: Turn, follow_up: FollowUp | None = None) -> list[Result]:
        """Opens each session's groups, and runs `turn` on them until its queue is empty."""
        measured = []
        for members in sessions(sets):
            # Cold cases first, before a warm one has pulled the buffers into the cache.
            queue = deque(sorted(members, key=lambda case_set: case_set[0].cache != "cold"))
            measured += self._session(queue, turn, follow_up)
        postponed, self._postponed = self._postponed, []
        return measured + self.take_turns(postponed, turn, follow_up) if postponed else measured

    def _session(self, queue: deque[CaseSet], turn: Turn, follow_up: FollowUp | None) -> list[Result]:
        measured: dict[CaseKey, Result] = {}
        while queue:
            self._finished = []
            while queue:
                self._step(queue, turn)
            measured |= {row.key: row for row in self._finished}
            if follow_up and (further := follow_up(self._finished)):
                self.listener.added(further)
                queue.extend(case_sets(further))
        self._close()
        return list(measured.values())

    def _step(self, queue: deque[CaseSet], turn: Turn) -> None:
        case, everyone = queue[0][0], list(self.plan.location_of)
        env = worker_settings(case)
        setting_up = not self._open and env not in self._cannot_start
        try:
            self.sampler.in_progress = list(queue)
            self._start(env)
            if not self._open:
                graphs = any(case_set[0].timing == "graph" for case_set in queue)
                run_alone(self.sampler.open(queue[0], graphs), self.ranks, everyone)
                self._open, self._tried_again, setting_up = True, False, False
            run_alone(turn(queue), self.ranks, everyone)
            if TIMINGS[case.timing].profiled:
                self._close()
                self.stop_workers()  # a process can be trusted with one profiler window only
            elif self.sampler.needs_fresh_groups:
                self._close()
        except NeedsFreshWorkers:
            self.stop_workers(gently=False)
        except NotGated as problem:
            self._fall_back(str(problem), queue)
        except RankFault as fault:
            connected = self._connected
            if setting_up and self._try_again(env, fault):
                return
            # Workers that cannot start under a swept setting say nothing about the other settings.
            survivable = isinstance(fault, CallError) and (connected or bool(env))
            skipped = self._blame(fault, queue)
            if not (survivable or self.plan.options.keep_going):
                raise
            if not skipped:
                self._note_once(f"{fault}; going on with fresh workers")
            self.stop_workers(gently=False)

    def _try_again(self, env: str, fault: RankFault) -> bool:
        """Tries once more after an error that may pass, and then not until a group has been set up."""
        if self._tried_again or not retry_can_help(str(fault)):
            return False
        self.stop_workers(gently=False)
        seconds_left = self.sampler.conditions.seconds_left()
        self._tried_again = wait_for_busy_device(str(fault), [str(fault)], self.listener, seconds_left)
        if self._tried_again:
            self._cannot_start.pop(env, None)
        return self._tried_again

    def _start(self, env: str) -> None:
        if self._env == env:
            return
        self.stop_workers()
        if env in self._cannot_start:
            raise self._cannot_start[env]
        self._env = env
        try:
            self.ranks.start(self._scenario_settings() | env_values(env))
        except RankFault as fault:
            self._cannot_start[env] = fault
            raise
        self._connected = True

    def _scenario_settings(self) -> dict[str, str]:
        """Returns the mode that the scenario may have added to the settings, which no shell has exported."""
        mode = self.sampler.conditions.settings.get(EXPANSION_MODE)
        return {EXPANSION_MODE: mode} if mode and self.plan.options.prefer_aiv else {}

    def _fall_back(self, problem: str, queue: deque[CaseSet]) -> None:
        """Gives the queue's cases of this kind the mode's fallback, under its own name."""
        case = self.sampler.in_progress[0][0]
        fallback = TIMINGS[case.timing].fallback
        alike = [case_set for case_set in queue if _kind(case_set[0]) == _kind(case)]
        if case.timing == "graph":
            self._close()  # which also frees the case's graph
        if case.timing == "graph" and not self.plan.graphs_by_default:
            self._end(alike, queue, "skipped", f"graph timing must queue its replays in advance, but {problem}")
            return
        self.note_fallback(problem, case)
        for case_set in alike:
            queue.remove(case_set)
            queue.append([replace(row, timing=fallback) for row in case_set])
            self.listener.replaced(list(case_set), list(queue[-1]))

    def note_fallback(self, problem: str, case: Case) -> None:
        fallback = TIMINGS[case.timing].fallback
        self._note_once(f"{problem}, so {case.collective} gets {fallback} timing, which includes the host's launches")

    def _blame(self, fault: RankFault, queue: deque[CaseSet]) -> bool:
        """Ends the cases that the fault concerns. Returns whether it only means that the backend lacks them."""
        sets = self.sampler.in_progress
        case, kind = sets[0][0], fault.kind if isinstance(fault, CallError) and self._open else ""
        rest_of_curve = _rest_of_curve(case, queue)
        untried = len(sets) == 1 and case.curve not in self.sampler.working_curves
        if kind == NOT_CAPTURABLE and self.plan.graphs_by_default:
            self._open = False  # the workers are about to be stopped
            self._fall_back(f"a graph cannot capture its calls ({fault})", queue)
        elif kind == NOT_CAPTURABLE:
            self._end(rest_of_curve if untried else sets, queue, "skipped", f"cannot be captured in a graph: {fault}")
        elif kind == UNSUPPORTED and untried and self.plan.in_doubt(case):
            self._end(
                rest_of_curve, queue, "skipped", f"tried, as the vendor's documents disagree, and refused: {fault}"
            )
        else:
            self._end(sets, queue, "failed", str(fault))
            if len(sets) == 1 and self._open and self.plan.options.keep_going and not isinstance(fault, CallError):
                self._set_curve_aside(case, queue)
            return False
        return True

    def _set_curve_aside(self, hung: Case, queue: deque[CaseSet]) -> None:
        """Postpones the larger sizes of a curve that hung until all other curves are done, or gives them up."""
        self._hangs[hung.curve] += 1
        larger = _rest_of_curve(hung, queue)
        if self._hangs[hung.curve] >= _MOST_HANGS:
            self._end(larger, queue, "failed", NOT_TRIED)
            return
        for case_set in larger:
            queue.remove(case_set)
        self._postponed += larger

    def _end(self, sets: list[CaseSet], queue: deque[CaseSet], status: str, reason: str) -> None:
        for case_set in sets:
            queue.remove(case_set)
            self._finish([unmeasured(row, status, reason) for row in case_set])

    def _note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.listener.note(text)

    def _finish(self, rows: Sequence[Result]) -> None:
        self._finished += rows
        self.listener.finished(rows)

    def _close(self) -> None:
        if self._open:
            self._open = False
            try:
                self.ranks.ask([list(self.plan.location_of)], "freeing a communicator", "close")
            except RankFault as fault:
                self.listener.note(f"{fault}; nothing measured is lost")
                self.stop_workers(gently=False)

    def stop_workers(self, gently: bool = True) -> None:
        """Stops the workers, so that whatever is measured next gets fresh ones."""
        if self._env is not None:
            self._env, self._connected, self._open = None, False, False
            self.ranks.stop(gently)
