"""How long a plan will take, by the loop's own rules, on a machine of usual speed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hccl_bench.cases.case import Case, CaseKey
from hccl_bench.hardware.expectations import links_of, usable_gb_s
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.measure.gating import gate_seconds
from hccl_bench.measure.loop import case_sets, sessions
from hccl_bench.measure.sampler import kernel_batch_length
from hccl_bench.measure.stopping import StoppingRule, stopping_rule
from hccl_bench.measure.trial import CaseSet
from hccl_bench.operations.registry import OPERATIONS, operation_of
from hccl_bench.plan.hccl_modes import worker_settings
from hccl_bench.plan.plan import Plan
from hccl_bench.timing.modes import TIMINGS, TimingMode


@dataclass(frozen=True)
class Speeds:
    start_seconds: float  # of fresh workers, which import torch
    group_seconds: float  # to build a communicator and its links
    latency_seconds: float  # of a small call
    bus_gb_s: float  # where the topology has no figure


# The CPU's are those of gloo over loopback. The accelerator's are guesses from published figures.
CPU = Speeds(start_seconds=3, group_seconds=0.05, latency_seconds=3e-4, bus_gb_s=0.7)
ACCELERATOR = Speeds(start_seconds=8, group_seconds=1, latency_seconds=2e-5, bus_gb_s=20)
SHARE_OF_NOMINAL = 0.6  # what large messages reach
CHECK_GB_S = 0.6  # the host fills and compares the buffers
COMMAND_SECONDS = 1e-3  # from the lead to the ranks and back
LAUNCH_SECONDS = 2e-4  # in which Python and torch-npu issue one call
_LAUNCH_THREADS = 2  # Python's, and that of torch-npu's task queue
PARSE_SECONDS = 30  # of one profiler window
_USUAL_PRECISION = 5.0
_UNGATED_ROUNDS = 30  # until that precision is reached, where the host's noise is in every round


@dataclass(frozen=True)
class Rounds:
    """The rounds of one case."""

    seconds: float  # of each, as the lead sees it
    timed: float  # the part of that which counts towards the budget
    usual: float  # how many are usually needed for the precision
    rule: StoppingRule

    def count(self, timed: float, taken: int = 0) -> int:
        """Returns the number of rounds in all, if each counts `timed` seconds and `taken` were not yet enough."""
        # A noisy case is expected to go on for as long again.
        return self.rule.expected_rounds(timed, self.usual if taken <= self.usual else 2 * taken)


@dataclass(frozen=True)
class Stretch:
    """A part of a run whose end the lead hears of: a start, a group, a case, or a batch under the profiler."""

    kind: str | int  # stretches of one kind are misjudged alike; for a case it is the order of magnitude of its size
    keys: tuple[CaseKey, ...]  # the first news of any of these cases shows that `once` has been spent
    once: float  # the seconds outside its rounds
    rounds: Rounds | None = None

    @property
    def seconds(self) -> float:
        return self.once + (self.rounds.seconds * self.rounds.count(self.rounds.timed) if self.rounds else 0)


class DurationModel:
    """Predicts the seconds of a plan. If the ranks run on this host, they take turns on its `cores`."""

    def __init__(self, plan: Plan, cores: int | None) -> None:
        self._plan, self._cores = plan, cores
        self._on_cpu = BACKENDS[plan.backend].on_cpu
        self._speeds = CPU if self._on_cpu else ACCELERATOR
        self._per_machine = max(Counter(location.machine for location in plan.locations).values(), default=1)

    def seconds(self) -> float:
        return sum(stretch.seconds for stretch in self.stretches(self._plan.cases)) + (self._plan.options.soak or 0)

    def stretches(self, cases: Iterable[Case], with_starts: bool = True) -> Iterator[Stretch]:
        # CPU ranks are forked after one import.
        start = self._speeds.start_seconds * (1 if self._on_cpu else self._crowding(self._per_machine))
        group, running = self._speeds.group_seconds, None
        for sets in sessions(case_sets(cases)):
            if TIMINGS[sets[0][0].timing].profiled:
                yield from self._batches(sets, start + group + PARSE_SECONDS)
                continue
            if with_starts:
                keys, settings = tuple(case_set[0].key for case_set in sets), worker_settings(sets[0][0])
                yield Stretch("group", keys, group) if settings == running else Stretch("start", keys, start + group)
                running = settings
            yield from map(self._case, sets)

    def _batches(self, sets: list[CaseSet], overhead: float) -> Iterator[Stretch]:
        while sets:
            length = kernel_batch_length([case_set[0].size_bytes for case_set in sets], self._plan.options)
            batch, sets = [self._case(case_set) for case_set in sets[:length]], sets[length:]
            keys = tuple(key for stretch in batch for key in stretch.keys)
            yield Stretch("batch", keys, overhead + sum(stretch.seconds for stretch in batch))

    def _crowding(self, ranks: int, threads: int = 1) -> float:
        return max(min(ranks, self._per_machine) * threads / self._cores, 1) if self._cores else 1

    def _call_seconds(self, case: Case) -> float:
        speeds, tier, links = self._speeds, case.topology_tier, links_of(case, self._plan.topology)
        nominal = None if self._on_cpu or tier is None else usable_gb_s(links, tier, case.num_devices)
        rate = nominal * SHARE_OF_NOMINAL if nominal else speeds.bus_gb_s
        hops = max(case.num_devices - 1, 1) if self._on_cpu else 1  # gloo goes round a ring
        return speeds.latency_seconds * hops + OPERATIONS[case.collective].bus_bytes(case) / rate / 1e9

    def _case(self, case_set: CaseSet) -> Stretch:
        case, options = case_set[0], self._plan.options
        mode, ranks = TIMINGS[case.timing], case.num_devices * len(case_set)
        limits, crowding = mode.limits(self._on_cpu), self._crowding(ranks)
        rule = stopping_rule(options, mode, self._on_cpu)
        call, launch = self._call_seconds(case), LAUNCH_SECONDS * self._crowding(ranks, _LAUNCH_THREADS)
        if self._on_cpu:
            call *= crowding
        elif not mode.gated:  # the device waits for the host
            call = max(call, launch)
        calls = rule.calls(call)
        timed = calls * call + (gate_seconds(calls, launch) if mode.gated else 0)
        each_round = timed + call * (calls > limits.least_calls) + COMMAND_SECONDS * crowding
        # The operation's parts also run alone, and so does the first of several groups.
        each_round *= len(operation_of(case).parts) + min(len(case_set), 2)
        once = rule.warmup(calls, first_round=True) * call + 2 * COMMAND_SECONDS * crowding
        if not options.iters:  # one call, and then a round, find the calls that fill a round
            once += COMMAND_SECONDS * crowding + call + (gate_seconds(1, launch) if mode.gated else 0)
            once += each_round if calls > limits.least_calls and not mode.gated else 0
        if options.check:
            once += call + case.size_bytes / CHECK_GB_S / 1e9 * crowding
        rounds = Rounds(each_round, timed, self._usual_rounds(mode, rule), rule)
        return Stretch(case.size_bytes.bit_length() // 2, (case.key,), once, rounds)

    def _usual_rounds(self, mode: TimingMode, rule: StoppingRule) -> float:
        usual: float = rule.limits.enough_rounds if mode.gated else _UNGATED_ROUNDS
        # An interval narrows with the square root of the rounds.
        return max(usual * min(_USUAL_PRECISION / rule.options.precision, 100) ** 2, rule.limits.enough_rounds)
