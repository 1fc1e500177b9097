"""The one sampler. It prepares, checks and times the cases that share a set of open groups.

Its methods are scripts of commands. A sweep runs one script at a time, and a diagnosis runs one on each of many groups.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import accumulate, compress, count
from pathlib import Path
from typing import Any, Protocol

from hccl_bench.base.units import name_ranks
from hccl_bench.cases.case import Case, CaseKey, Curve
from hccl_bench.cases.result import Result, significant, unmeasured
from hccl_bench.hardware.devices import is_roce_name
from hccl_bench.hardware.known_settings import on_ai_cpu
from hccl_bench.hardware.servers import by_server, crosses_roce
from hccl_bench.hardware.settings import blocks_host
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.measure.gating import Gating, HostSpeed, NotGated
from hccl_bench.measure.ranks import Answers, CallError, Command, Script
from hccl_bench.measure.stopping import KERNEL_ROUNDS, stopping_rule
from hccl_bench.measure.trial import CaseSet, Trial
from hccl_bench.operations.registry import OPERATIONS, operation_of
from hccl_bench.plan.env_axis import env_values
from hccl_bench.plan.hccl_modes import worker_settings
from hccl_bench.plan.options import Options
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.timing_choice import expansion_of
from hccl_bench.store.communicator_record import CommunicatorRecord
from hccl_bench.timing.estimate import Round
from hccl_bench.timing.modes import TIMINGS, hides_expansion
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


def needs_private_group(case: Case) -> bool:
    return case.algorithm == "native" and OPERATIONS[case.collective].needs_private_group


class Listener(Protocol):
    def opened(self, cost: CommunicatorRecord) -> None: ...
    def sampled(self, case_set: Sequence[Case], taken: Round) -> None: ...
    def finished(self, results: Sequence[Result]) -> None: ...
    def added(self, cases: Sequence[Case]) -> None: ...
    def replaced(self, old: Sequence[Case], new: Sequence[Case]) -> None: ...
    def note(self, text: str) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Conditions:
    settings: Mapping[str, str] = field(default_factory=dict)  # of the workers, before any --env
    compare_with_lone: bool = True  # under --groups all, also time the first group while the others are idle
    earlier_rounds: Mapping[CaseKey, list[Round]] = field(default_factory=dict)  # of a run that is resumed
    working_curves: Set[Curve] = frozenset()  # those of which a call has already succeeded
    seconds_left: Callable[[], float] = lambda: math.inf  # until the job's deadline


def _communicator_record(case_set: CaseSet, costs: Sequence[Mapping[str, Any]]) -> CommunicatorRecord:
    """Sums up the members' costs. A step has ended when the last rank has finished it, so no wait counts twice."""
    case, built = case_set[0], max(cost["build"] for cost in costs)
    called = max(cost["build"] + cost["first_call"] for cost in costs)
    memories = [cost["memory"] for cost in costs if cost["memory"] is not None]
    return CommunicatorRecord(
        num_devices=case.num_devices,
        topology_tier=case.topology_tier,
        env=worker_settings(case),
        accelerator=case.accelerator,
        groups=len(case_set),
        first_in_process=any(cost["first_in_process"] for cost in costs),
        build_seconds=[significant(built, 4)],
        first_call_seconds=[significant(called - built, 4)],
        memory_bytes=[max(*memories, 0)] if memories else [],
    )


class NeedsFreshWorkers(Exception):
    """No case is at fault, but the workers must be started again before the queue goes on."""


Finish = Callable[[Sequence[Result]], None]


@dataclass
class _OpenGroups:
    """What the ranks hold until their groups close."""

    prepared: set[int] = field(default_factory=set)  # the numbers of trials
    gate_built: bool = False
    captured_across_roce: int = 0  # calls
    kept_graphs: int = 0


class Sampler:
    """A case set stays in the queue, and keeps its rounds, until it finishes. So a fault loses nothing.

    The samplers of groups that run at the same time share their `host_speeds`.
    """

    def __init__(
        self,
        plan: Plan,
        listener: Listener,
        conditions: Conditions,
        host_speeds: defaultdict[Any, HostSpeed] | None = None,
    ) -> None:
        self.plan, self.listener, self.conditions = plan, listener, conditions
        self.in_progress: list[CaseSet] = []  # what the command under way is about
        self.working_curves = set(conditions.working_curves)  # those of which a call has succeeded
        self._host_speeds = defaultdict(HostSpeed) if host_speeds is None else host_speeds
        self._trials: dict[CaseKey, Trial] = {}
        self._gatings: dict[tuple[Any, ...], Gating] = {}
        self._open = _OpenGroups()
        self._no_gate: dict[str, str] = {}  # why, by the workers' settings
        self._numbers, self._batches = count(), count(1)

    @property
    def needs_fresh_groups(self) -> bool:
        """Says whether graphs have left so much behind in the open groups that these should be opened again."""
        left = self._open
        return left.captured_across_roce >= _ROCE_CAPTURES_PER_GROUP or left.kept_graphs >= _KEPT_GRAPHS_PER_GROUP

    def open(self, case_set: CaseSet, graphs: bool = False) -> Script[None]:
        """Opens the groups of the case set. Every rank of their world takes part, member or not."""
        case, plan = case_set[0], self.plan
        groups = [
            {"ranks": plan.in_grid_order(each.ranks), "levels": plan.level_sizes(each.ranks)} for each in case_set
        ]
        order = {"groups": groups, "private": needs_private_group(case), "accelerator": case.accelerator}
        order["graphs"] = graphs
        answers = yield Command(f"setting up the group of {name_ranks(case.ranks)} for {case.title()}", "open", order)
        self._open = _OpenGroups()
        if costs := [answer for answer in answers.values() if answer]:
            self.listener.opened(_communicator_record(case_set, costs))

    def measure(self, case_set: CaseSet, check: bool, least_rounds: int = 1) -> Script[Trial]:
        """Measures one case set by itself. It raises `NotGated` if the case needs its timing's fallback."""
        trial = yield from self._begin(case_set, check)
        while len(trial.rounds) < least_rounds or not trial.finished():
            yield from self._round(trial)
        yield from self._release(trial)
        return trial

    def window(self, queue: deque[CaseSet], finish: Finish, to_file: Set[Curve] = frozenset()) -> Script[None]:
        """Measures the next few seconds' worth of the queue. The curves `to_file` are headed for the database."""

        def settle(trial: Trial) -> Script[bool]:
            if not trial.finished(to_file=trial.case_set[0].curve in to_file):
                return False
            yield from self._release(trial)
            queue.remove(trial.case_set)
            finish(trial.results())
            return True

        trials: list[Trial] = []
        expected, first = 0.0, queue[0][0]
        limit = FIXED_WINDOW_SECONDS if self.plan.options.iters or self.plan.options.rounds else WINDOW_SECONDS
        for case_set in list(queue):
            alike = (case_set[0].cache, case_set[0].timing) == (first.cache, first.timing)
            if expected >= limit or not alike or self.needs_fresh_groups:
                break
            trial = yield from self._begin(case_set, self.plan.options.check)
            expected += trial.expected_seconds()
            if not (yield from settle(trial)):
                trials.append(trial)
                if trial.mode.exclusive:
                    break
        # The case that is furthest behind goes next, so that every case's rounds span the whole window.
        waiting = sorted((trial.progress(), place, trial) for place, trial in enumerate(trials))
        while waiting:
            _, place, trial = heappop(waiting)
            yield from self._round(trial)
            if not (yield from settle(trial)):
                heappush(waiting, (trial.progress(), place, trial))

    def kernel_batch(self, queue: deque[CaseSet], finish: Finish, profiles: Path) -> Script[None]:
        """Measures the next batch of the queue under one profiler window, which writes into a folder in `profiles`."""
        options = self.plan.options
        sets = list(queue)[: kernel_batch_length([case_set[0].size_bytes for case_set in queue], options)]
        groups, trials, launches, counting = [sets[0][0].ranks], [], [], []
        while (folder := profiles / f"batch{next(self._batches)}").exists():
            pass  # a resumed run has earlier batches
        for case_set in sets:
            trials.append((yield from self.prepare(case_set, options.check)))
            trials[-1].calls = _kernel_calls(case_set[0].size_bytes, options)
        for trial in trials:
            launches.append((yield from self._unprofiled_launch(trial)))
        self.in_progress = sets
        fence = fence_count([self.plan.workload(case_set[0]) for case_set in sets])
        yield Command("starting the profiler", "start_profile", {"folder": str(folder), "fence": fence}, groups)
        for trial in trials:
            counting.append((yield from self._profile(trial)))
        self.in_progress = sets
        answers = yield Command("parsing the profile", "stop_profile", {}, groups)
        for index, trial in enumerate(trials):
            times = {rank: answer[index] for rank, answer in sorted(answers.items())}
            problem = next((f"rank {rank}: {found}" for rank, found in times.items() if isinstance(found, str)), None)
            queue.remove(trial.case_set)
            del self._trials[trial.case_set[0].key]
            if problem:
                finish([unmeasured(row, "failed", problem) for row in trial.case_set])
                continue
            if (ungated := self.gating(trial.case_set).problem) and operation_of(trial.case_set[0]).rooted:
                reason = f"its kernel's time would include the wait for late ranks, because {ungated}"
                finish([unmeasured(row, "skipped", reason) for row in trial.case_set])
                continue
            for bursts_by_rank in compress(zip(*times.values(), strict=True), counting[index]):
                samples = dict(zip(times, bursts_by_rank, strict=True))
                trial.rounds.append(Round(samples, trial.calls, 0, launches[index]))
                self.listener.sampled(trial.case_set, trial.rounds[-1])
            finish(trial.results())

    def _profile(self, trial: Trial) -> Script[list[bool]]:
        """Takes the case's bursts, and says which of them count. One that missed its gate is taken again."""
        options, gating = self.plan.options, self.gating(trial.case_set)
        warmup = min(KERNEL_WARMUP, trial.calls) if options.warmup_iters is None else options.warmup_iters
        seconds = _PROFILER_SLOWDOWN * gating.speed.gate_seconds(trial.calls)
        # Calls that wait behind a gate would be expanded in advance. msmodeling's collector has no gate either.
        with_expansion = on_ai_cpu(trial.expansion) and not hides_expansion(trial.case_set[0])
        yield self._command(trial, "profile", calls=warmup, gate_seconds=0)
        counts = [False]
        while not trial.rule.stops(sum(counts), 0, lambda: False):
            ungated = with_expansion or bool(gating.problem)
            in_time = yield self._command(trial, "profile", calls=trial.calls, gate_seconds=0 if ungated else seconds)
            counts.append(ungated or all(in_time.values()))
            if not counts[-1]:
                seconds *= 2
                if seconds > _LONGEST_PROFILER_GATE:
                    gating.problem = "the host cannot queue a round in time under the profiler"
        return counts

    def _unprofiled_launch(self, trial: Trial) -> Script[float | None]:
        """Returns the host's time for a call, which the profiler would lengthen."""
        try:
            return (yield from self._gated_round(trial, trial.calls, warmup=0, lone=False)).launch
        except NotGated:
            return None

    def _command(self, trial: Trial, name: str, lone: bool = False, **arguments: Any) -> Command:
        self.in_progress = [trial.case_set]
        groups = [row.ranks for row in (trial.case_set[:1] if lone else trial.case_set)]
        return Command(trial.case_set[0].title(), name, {"case": trial.number, **arguments}, groups)

    def prepare(self, case_set: CaseSet, check: bool) -> Script[Trial]:
        """Prepares the case on its ranks. With `check` it checks the case too, unless that has been done."""
        case = case_set[0]
        if case.key not in self._trials:
            mode, plan = TIMINGS[case.timing], self.plan
            rule = stopping_rule(plan.options, mode, BACKENDS[plan.backend].on_cpu)
            expansion = expansion_of(case, plan.family, self.conditions.settings, plan.versions)
            trial = self._trials[case.key] = Trial(case_set, plan, mode, rule, next(self._numbers), expansion)
            if not (mode.profiled or operation_of(case).parts):
                trial.rounds = list(self.conditions.earlier_rounds.get(case.key, ()))
            trial.calls = trial.rounds[-1].calls if trial.rounds else 1
        trial = self._trials[case.key]
        if trial.number not in self._open.prepared:
            check, workload = check and not trial.checked, self.plan.workload(case).as_data()
            order = {"timer": trial.mode.timer or case.timing, "keep_graphs": trial.expansion.startswith("AIV")}
            answers = yield self._command(trial, "prepare", False, workload=workload, check=check, **order)
            self._open.prepared.add(trial.number)
            if check:
                trial.checked, trial.wrong = True, {rank: mismatch for rank, mismatch in answers.items() if mismatch}
                self.working_curves.add(case.curve)
        return trial

    def gating(self, case_set: CaseSet, part: str = "") -> Gating:
        """Returns what is known about queueing these calls. Groups share the hosts' speed, but not a blockage."""
        case = case_set[0]
        kind = replace(case.curve, dtype="", reduce_op="", ranks=(), topology_tier=None), part
        key = kind, tuple(each.ranks for each in case_set)
        return self._gatings.setdefault(key, Gating(self._host_speeds[kind]))

    def ready_gating(self, case_set: CaseSet, part: str = "") -> Script[Gating]:
        """Builds the ranks' gates, unless the answer has a `problem`."""
        gating, env = self.gating(case_set, part), case_set[0].env
        if blocking := blocks_host({**self.conditions.settings, **env_values(env)}):
            self._no_gate[env] = f"with {blocking} the host waits for each call"
        gating.problem = gating.problem or self._no_gate.get(env, "")
        if not self._open.gate_built and not gating.problem:
            try:
                yield Command("timing a first matmul", "build_gate", {}, [row.ranks for row in case_set])
            except CallError as error:
                self._no_gate[env] = f"calls are queued behind a matmul, and that matmul cannot run ({error})"
                raise NeedsFreshWorkers from None  # a failed operator breaks torch-npu's task queue
            self._open.gate_built = True
        return gating

    def _most_captured(self, trial: Trial) -> int:
        """Returns the limit on the calls in a graph of this case, or 0 if there is none."""
        if trial.mode.needs != "graphs" or not BACKENDS[self.plan.backend].ascend:
            return 0
        settings = {**self.conditions.settings, **env_values(trial.case_set[0].env)}
        groups = ([self.plan.location_of[rank] for rank in case.ranks] for case in trial.case_set)
        if self.plan.family == "A3" and not is_roce_name(self.plan.device):
            return _ROCE_GRAPH_CALLS if any(crosses_roce(group, settings) for group in groups) else 0
        return _ROCE_GRAPH_CALLS if any(len(by_server(group)) > 1 for group in groups) else 0

    def _gated_round(self, trial: Trial, calls: int, warmup: int, lone: bool, part: str = "") -> Script[Round]:
        most_captured = self._most_captured(trial)

        def burst(calls: int, warmup: int, seconds: float) -> Script[Answers]:
            order = {"calls": calls, "warmup": warmup, "alone": lone, "part": part, "most_captured": most_captured}
            reports = yield self._command(trial, "time", lone, **order, gate_seconds=seconds)
            self._open.kept_graphs = max(report.get("kept_graphs", 0) for report in reports.values())
            if most_captured:
                self._open.captured_across_roce += max(report.get("captured", 0) for report in reports.values())
            return reports

        gating = yield from self.ready_gating(trial.case_set, part)
        return (yield from gating.take_round(calls, warmup, burst))

    def time(self, trial: Trial, calls: int, warmup: int, lone: bool = False, part: str = "") -> Script[Round]:
        """Takes one round of a prepared case, which does not count towards its row."""
        if trial.mode.gated:
            return (yield from self._gated_round(trial, calls, warmup, lone, part))
        reports = yield self._command(trial, "time", lone, calls=calls, warmup=warmup, alone=lone, part=part)
        return Round.of(reports, calls)

    def _begin(self, case_set: CaseSet, check: bool) -> Script[Trial]:
        trial = yield from self.prepare(case_set, check)
        if not trial.rounds:
            yield from self._calibrate(trial)
        yield from self._round(trial, first=True)
        return trial

    def _calibrate(self, trial: Trial) -> Script[None]:
        """Finds the calls per round. Its calls are also the default warm-up."""
        if self.plan.options.iters:
            trial.calls = self.plan.options.iters
            return
        trial.calls = trial.fit_calls((yield from self.time(trial, 1, warmup=int(not trial.checked))))
        if trial.calls > trial.rule.limits.least_calls and not trial.mode.gated:
            trial.calls = trial.fit_calls((yield from self.time(trial, trial.calls, warmup=0)))
        if (most := self._most_captured(trial)) and trial.calls > most:
            trial.calls -= trial.calls % most  # whole replays of one graph

    def _round(self, trial: Trial, first: bool = False) -> Script[None]:
        warmup = trial.rule.warmup(trial.calls, first)
        trial.rounds.append((yield from self.time(trial, trial.calls, warmup)))
        self.working_curves.add(trial.case_set[0].curve)
        self.listener.sampled(trial.case_set, trial.rounds[-1])
        for part in operation_of(trial.case_set[0]).parts:
            taken = yield from self.time(trial, trial.calls, warmup=1, part=part)
            trial.part_rounds.setdefault(part, []).append(taken)
        if len(trial.case_set) > 1 and self.conditions.compare_with_lone:
            trial.lone_rounds.append((yield from self.time(trial, trial.calls, min(warmup, 1), lone=True)))

    def _release(self, trial: Trial) -> Script[None]:
        if operation_of(trial.case_set[0]).over_host_link:
            trial.numa_nodes = yield self._command(trial, "numa_node")
        yield self._command(trial, "release")
        self._open.prepared.remove(trial.number)
        del self._trials[trial.case_set[0].key]
