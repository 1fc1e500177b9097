"""Takes the samples of the cases that share a set of groups."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from itertools import accumulate, compress, count
from pathlib import Path
from typing import Any

from hccl_bench.cases.case import Case, CaseKey
from hccl_bench.cases.result import Result, unmeasured
from hccl_bench.hardware.devices import is_roce_name
from hccl_bench.hardware.servers import by_server, crosses_roce
from hccl_bench.hardware.settings import blocks_host
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.measure.conditions import Conditions
from hccl_bench.measure.gating import Gating, HostSpeed, NotGated, Reports
from hccl_bench.measure.listener import Listener
from hccl_bench.measure.ranks import CallError, Ranks
from hccl_bench.measure.remarks import with_remarks
from hccl_bench.measure.stopping import KERNEL_ROUNDS, stopping_rule
from hccl_bench.measure.trial import CaseSet, Trial
from hccl_bench.operations.registry import operation_of
from hccl_bench.plan.env_axis import env_values
from hccl_bench.plan.options import Options
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.timing_choice import expansion_of
from hccl_bench.timing.expansion import on_ai_cpu
from hccl_bench.timing.modes import TIMINGS, hides_expansion
from hccl_bench.timing.rounds import Round
from hccl_bench.vendor_output.kernel_matching import fence_count

# Rounds of different cases take turns within about this long, so that a passing disturbance costs each case one round.
WINDOW_SECONDS = 8.0
FIXED_WINDOW_SECONDS = 2.0  # when the user fixes the counts, and so expects rows to come steadily
KERNEL_BATCH = 48
KERNEL_BATCH_BYTES = 64 << 30  # of all its calls: a large call is many tasks, and each is a record to parse
KERNEL_WARMUP = 5
_KERNEL_CALLS = ((1 << 20, 10), (64 << 20, 4), (1 << 62, 2))  # up to this size, this many calls a round
_LONGEST_PROFILER_GATE = 1.0  # seconds
_PROFILER_SLOWDOWN = 3  # of launching, while the profiler records the host too
# Across RoCE each captured call builds links of its own, and before CANN 9.0 only the end of the group frees them.
_ROCE_GRAPH_CALLS = 10
_ROCE_CAPTURES_PER_GROUP = 200
_KEPT_GRAPHS_PER_GROUP = 24  # in the AIV mode; each holds streams


def _kernel_calls(size_bytes: int, options: Options) -> int:
    return options.iters or next(calls for size, calls in _KERNEL_CALLS if size_bytes <= size)


def kernel_batch_length(sizes: Sequence[int], options: Options) -> int:
    """Returns how many of the cases of these sizes share the next profiler window."""
    bursts = 1 + (options.rounds or KERNEL_ROUNDS)
    totals = accumulate(size * bursts * _kernel_calls(size, options) for size in sizes[:KERNEL_BATCH])
    return max(sum(total <= KERNEL_BATCH_BYTES for total in totals), 1)


class NeedsFreshWorkers(Exception):
    """No case is at fault, but the workers must be started again before the queue goes on."""


class Sampler:
    """A case set stays in the queue, and keeps its rounds, until it finishes. So a fault loses nothing."""

    def __init__(
        self,
        plan: Plan,
        ranks: Ranks,
        listener: Listener,
        finish: Callable[[Sequence[Result]], None],
        profile_folder: Path | None = None,
        conditions: Conditions | None = None,
    ) -> None:
        conditions = conditions or Conditions()
        self.plan, self.ranks, self.listener, self.finish = plan, ranks, listener, finish
        self.in_progress: list[CaseSet] = []  # what the command under way is about
        self.settings, self.compare_with_lone = conditions.settings, conditions.compare_with_lone
        self.profile_folder, self.earlier_rounds = profile_folder, conditions.earlier_rounds
        self.working_curves = set(conditions.working_curves)  # those of which a call has succeeded
        self._trials: dict[CaseKey, Trial] = {}
        self._host_speeds: dict[tuple[Any, ...], HostSpeed] = defaultdict(HostSpeed)
        self._gatings: dict[tuple[Any, ...], Gating] = {}
        self._prepared: set[int] = set()
        self._gate_built = False
        self._kept_graphs = 0
        self._captured_across_roce = 0  # calls, on the groups that are open
        self._no_gate: dict[str, str] = {}  # why, by the workers' settings
        self._numbers, self._batches = count(), count(1)

    @property
    def needs_fresh_groups(self) -> bool:
        """Says whether graphs have left so much behind in the open groups that these should be opened again."""
        return self._captured_across_roce >= _ROCE_CAPTURES_PER_GROUP or self._kept_graphs >= _KEPT_GRAPHS_PER_GROUP

    def forget_group(self) -> None:
        """Notes that the ranks' prepared cases have ended with their group."""
        self._prepared.clear()
        self._gate_built, self._captured_across_roce, self._kept_graphs = False, 0, 0

    def window(self, queue: deque[CaseSet]) -> None:
        """Measures the next few seconds' worth of the queue, with events or the host's clock."""
        trials: list[Trial] = []
        expected, first = 0.0, queue[0][0]
        limit = FIXED_WINDOW_SECONDS if self.plan.options.iters or self.plan.options.rounds else WINDOW_SECONDS
        for case_set in list(queue):
            if expected >= limit or (case_set[0].cache, case_set[0].timing) != (first.cache, first.timing):
                break
            if self.needs_fresh_groups:
                break
            trial = self._prepare(case_set)
            if not trial.rounds:
                self._calibrate(trial)
            self._round(trial, first=True)
            expected += trial.expected_seconds()
            if not self._settled(trial, queue):
                trials.append(trial)
                if trial.mode.exclusive:
                    break
        # The case that is furthest behind goes next, so that every case's rounds span the whole window.
        waiting = sorted((trial.progress(), place, trial) for place, trial in enumerate(trials))
        while waiting:
            _, place, trial = heappop(waiting)
            self._round(trial)
            if not self._settled(trial, queue):
                heappush(waiting, (trial.progress(), place, trial))

    def kernel_batch(self, queue: deque[CaseSet]) -> None:
        """Measures the next batch of the queue under one profiler window."""
        options = self.plan.options
        length = kernel_batch_length([case_set[0].size_bytes for case_set in queue], options)
        trials = [self._prepare(case_set) for case_set in list(queue)[:length]]
        sets, groups = [trial.case_set for trial in trials], [queue[0][0].ranks]
        folder = (self.profile_folder or Path(self.ranks.scratch)) / f"batch{next(self._batches)}"
        while self.profile_folder and folder.exists():  # a resumed run has earlier batches
            folder = folder.with_name(f"batch{next(self._batches)}")
        for trial in trials:
            trial.calls = _kernel_calls(trial.case_set[0].size_bytes, options)
        launches = [self._unprofiled_launch(trial) for trial in trials]
        self.in_progress = sets
        fence = fence_count([self.plan.workload(case_set[0]) for case_set in sets])
        self.ranks.ask(groups, "starting the profiler", "start_profile", folder=str(folder), fence=fence)
        counting = [self._profile(trial) for trial in trials]
        self.in_progress = sets
        answers = self.ranks.ask(groups, "parsing the profile", "stop_profile")
        for index, trial in enumerate(trials):
            times = {rank: answer[index] for rank, answer in sorted(answers.items())}
            problem = next((f"rank {rank}: {found}" for rank, found in times.items() if isinstance(found, str)), None)
            queue.remove(trial.case_set)
            del self._trials[trial.case_set[0].key]
            if problem:
                self.finish([unmeasured(row, "failed", problem) for row in trial.case_set])
                continue
            if (ungated := self._gating(trial.case_set).problem) and operation_of(trial.case_set[0]).rooted:
                reason = f"its kernel's time would include the wait for late ranks, because {ungated}"
                self.finish([unmeasured(row, "skipped", reason) for row in trial.case_set])
                continue
            for bursts_by_rank in compress(zip(*times.values(), strict=True), counting[index]):
                trial.rounds.append(
                    Round(dict(zip(times, bursts_by_rank, strict=True)), trial.calls, 0, launches[index])
                )
                self.listener.sampled(trial.case_set, trial.rounds[-1])
            self._finish_with_results(trial)

    def _profile(self, trial: Trial) -> list[bool]:
        """Takes the case's bursts, and says which of them count. One that missed its gate is taken again."""
        options, gating = self.plan.options, self._gating(trial.case_set)
        warmup = min(KERNEL_WARMUP, trial.calls) if options.warmup_iters is None else options.warmup_iters
        seconds = _PROFILER_SLOWDOWN * gating.speed.gate_seconds(trial.calls)
        # Calls that wait behind a gate would be expanded in advance. msmodeling's collector has no gate either.
        with_expansion = on_ai_cpu(self._expansion(trial.case_set[0])) and not hides_expansion(trial.case_set[0])
        self._ask(trial, "profile", calls=warmup, gate_seconds=0)
        counts = [False]
        while not trial.rule.stops(sum(counts), 0, lambda: False):
            ungated = with_expansion or bool(gating.problem)
            in_time = self._ask(trial, "profile", calls=trial.calls, gate_seconds=0 if ungated else seconds)
            counts.append(ungated or all(in_time.values()))
            if not counts[-1]:
                seconds *= 2
                if seconds > _LONGEST_PROFILER_GATE:
                    gating.problem = "the host cannot queue a round in time under the profiler"
        return counts

    def _expansion(self, case: Case) -> str:
        return expansion_of(case, self.plan.family, self.settings, self.plan.versions)

    def _unprofiled_launch(self, trial: Trial) -> float | None:
        """Returns the host's time for a call, which the profiler would lengthen."""
        try:
            return self._gated_round(trial, trial.calls, warmup=0, lone=False).launch
        except NotGated:
            return None

    def _ask(self, trial: Trial, command: str, lone: bool = False, **arguments: Any) -> dict[int, Any]:
        self.in_progress = [trial.case_set]
        groups = [row.ranks for row in (trial.case_set[:1] if lone else trial.case_set)]
        return self.ranks.ask(groups, trial.case_set[0].title(), command, case=trial.number, **arguments)

    def _prepare(self, case_set: CaseSet) -> Trial:
        """Prepares the case on its ranks, and checks it unless that has been done."""
        case, options = case_set[0], self.plan.options
        if case.key not in self._trials:
            mode = TIMINGS[case.timing]
            rule = stopping_rule(options, mode, BACKENDS[self.plan.backend].on_cpu)
            trial = Trial(case_set, self.plan, mode, rule, next(self._numbers))
            trial.rounds = (
                [] if mode.profiled or operation_of(case).parts else list(self.earlier_rounds.get(case.key, ()))
            )
            trial.calls = trial.rounds[-1].calls if trial.rounds else 1
            self._trials[case.key] = trial
        trial = self._trials[case.key]
        if trial.number not in self._prepared:
            check, workload = options.check and not trial.checked, self.plan.workload(case).as_data()
            order = {"timer": trial.mode.timer or case.timing, "keep_graphs": self._expansion(case).startswith("AIV")}
            answers = self._ask(trial, "prepare", workload=workload, check=check, **order)
            self._prepared.add(trial.number)
            if check:
                trial.checked, trial.wrong = True, {rank: mismatch for rank, mismatch in answers.items() if mismatch}
                self.working_curves.add(case.curve)
        return trial

    def _gating(self, case_set: CaseSet, part: str = "") -> Gating:
        """Hosts launch a kind of call equally fast on any group, but HCCL may block them on only some groups."""
        case = case_set[0]
        kind = replace(case.curve, dtype="", reduce_op="", ranks=(), topology_tier=None), part
        key = kind, tuple(each.ranks for each in case_set)
        return self._gatings.setdefault(key, Gating(self._host_speeds[kind]))

    def _most_captured(self, trial: Trial) -> int:
        """Returns the limit on the calls in a graph of this case, or 0 if there is none."""
        if trial.mode.needs != "graphs" or not BACKENDS[self.plan.backend].ascend:
            return 0
        settings = {**self.settings, **env_values(trial.case_set[0].env)}
        groups = ([self.plan.location_of[rank] for rank in case.ranks] for case in trial.case_set)
        if self.plan.family == "A3" and not is_roce_name(self.plan.device):
            return _ROCE_GRAPH_CALLS if any(crosses_roce(group, settings) for group in groups) else 0
        return _ROCE_GRAPH_CALLS if any(len(by_server(group)) > 1 for group in groups) else 0

    def _gated_round(self, trial: Trial, calls: int, warmup: int, lone: bool, part: str = "") -> Round:
        most_captured = self._most_captured(trial)

        def ask(calls: int, warmup: int, seconds: float) -> Reports:
            order = {"calls": calls, "warmup": warmup, "alone": lone, "part": part, "most_captured": most_captured}
            reports = self._ask(trial, "time", lone, **order, gate_seconds=seconds)
            self._kept_graphs = max(report.get("kept_graphs", 0) for report in reports.values())
            if most_captured:
                self._captured_across_roce += max(report["captured"] for report in reports.values())
            return reports

        return self._ready_gating(trial.case_set, part).take_round(calls, warmup, ask)

    def _ready_gating(self, case_set: CaseSet, part: str = "") -> Gating:
        """Builds the ranks' gates, unless the answer has a `problem`."""
        gating, env = self._gating(case_set, part), case_set[0].env
        if blocking := blocks_host({**self.settings, **env_values(env)}):
            self._no_gate[env] = f"with {blocking} the host waits for each call"
        gating.problem = gating.problem or self._no_gate.get(env, "")
        if not self._gate_built and not gating.problem:
            self._build_gate(case_set)
        return gating

    def _build_gate(self, case_set: CaseSet) -> None:
        try:
            self.ranks.ask([row.ranks for row in case_set], "timing a first matmul", "build_gate")
        except CallError as error:
            self._no_gate[case_set[0].env] = f"calls are queued behind a matmul, and that matmul cannot run ({error})"
            raise NeedsFreshWorkers from None  # a failed operator breaks torch-npu's task queue
        self._gate_built = True

    def _time(self, trial: Trial, calls: int, warmup: int, lone: bool = False, part: str = "") -> Round:
        if trial.mode.gated:
            return self._gated_round(trial, calls, warmup, lone, part)
        return Round.of(self._ask(trial, "time", lone, calls=calls, warmup=warmup, alone=lone, part=part), calls)

    def _calibrate(self, trial: Trial) -> None:
        """Finds the calls per round. Its calls are also the default warm-up."""
        if self.plan.options.iters:
            trial.calls = self.plan.options.iters
            return
        trial.calls = trial.fit_calls(self._time(trial, 1, warmup=int(not trial.checked)))
        if trial.calls > trial.rule.limits.least_calls and not trial.mode.gated:
            trial.calls = trial.fit_calls(self._time(trial, trial.calls, warmup=0))
        if (most := self._most_captured(trial)) and trial.calls > most:
            trial.calls -= trial.calls % most  # whole replays of one graph

    def _round(self, trial: Trial, first: bool = False) -> None:
        warmup = trial.rule.warmup(trial.calls, first)
        trial.rounds.append(self._time(trial, trial.calls, warmup))
        self.working_curves.add(trial.case_set[0].curve)
        self.listener.sampled(trial.case_set, trial.rounds[-1])
        for part in operation_of(trial.case_set[0]).parts:
            trial.part_rounds.setdefault(part, []).append(self._time(trial, trial.calls, warmup=1, part=part))
        if len(trial.case_set) > 1 and self.compare_with_lone:
            trial.lone_rounds.append(self._time(trial, trial.calls, min(warmup, 1), lone=True))

    def _settled(self, trial: Trial, queue: deque[CaseSet]) -> bool:
        if not trial.finished():
            return False
        self._ask(trial, "release")
        self._prepared.remove(trial.number)
        del self._trials[trial.case_set[0].key]
        queue.remove(trial.case_set)
        self._finish_with_results(trial)
        return True

    def _finish_with_results(self, trial: Trial) -> None:
        self.finish([with_remarks(row, self.plan, self.settings, trial.rounds) for row in trial.results()])
