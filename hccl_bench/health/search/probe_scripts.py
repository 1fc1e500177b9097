"""The commands that one group of a diagnosis gets, for each kind of probe. Groups run theirs independently."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from statistics import median, pstdev
from typing import Any, NamedTuple

from hccl_bench.base.units import name_ranks
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Measurement
from hccl_bench.hardware.traits import runs_on_cpu
from hccl_bench.health.diagnosis import late_ranks
from hccl_bench.health.search.duration import ROUNDS, STALL_PROBE_SECONDS
from hccl_bench.health.search.probes import Lateness, Outcome
from hccl_bench.measure.gating import LONGEST_GATE_SECONDS, HostSpeed
from hccl_bench.measure.listener import Listener
from hccl_bench.measure.stopping import stopping_rule
from hccl_bench.measure.trial import Trial
from hccl_bench.plan.plan import Plan
from hccl_bench.ranks.groups import Command
from hccl_bench.timing.modes import TIMINGS
from hccl_bench.timing.rounds import Round

_LATE_US = {False: 500.0, True: 4000.0}  # on accelerators, and on the CPU, whose ranks share cores
_SMALL_BYTES = 64
_ARRIVALS = 7  # calls, of which each rank's median wait counts
_CALLS_OF_DELAY = 2  # a late rank may be late for its send and its receive
_MISSES = 2  # of the longest gate, after which a group does without one
_TIMED, _SMALL = 0, 1  # the numbers by which the ranks know their prepared cases

Answers = dict[int, Any]  # by rank


class Probed(NamedTuple):
    outcome: Outcome
    row: Measurement | None = None


Script = Generator[Command, Answers, Probed]


@dataclass
class Scripts:
    plan: Plan
    listener: Listener
    host_speed: HostSpeed = field(default_factory=HostSpeed)

    def stalls(self, rank: int) -> Script:
        answers = yield Command("the search for stalls", "time_stalls", {"seconds": STALL_PROBE_SECONDS})
        return Probed(Outcome(answers[rank]))

    def device(self, rank: int, work: str, copy_bytes: int, gated: bool) -> Script:
        """The best round counts, since a throttled chip is slow in all of them."""
        order = {"work": work, "copy_bytes": copy_bytes, "rounds": ROUNDS, "gated": gated}
        seconds = (yield Command(f"a {work} on the device alone", "time_device", order))[rank]
        return Probed(Outcome(max(min(seconds), 1e-9) * 1e6, _noise(seconds)))

    def reach(self, case: Case) -> Script:
        """Checks one small alltoall, for which every two ranks must connect."""
        size = _SMALL_BYTES * case.num_devices
        case = replace(case, collective="alltoall", timing="pipelined", size_bytes=size, message_bytes=size)
        yield self._open(case)
        mismatches = yield self._prepare(case, _TIMED, check=True)
        return Probed(_wrong_data(mismatches) or Outcome())

    def timed(self, case: Case) -> Script:
        """Checks and times the case. For a pair it also finds out whether one of the two comes late."""
        yield self._open(case)
        mismatches = yield self._prepare(case, _TIMED, check=True)
        if not (trial := (yield from self._rounds(case))):
            ungated = replace(case, timing=TIMINGS[case.timing].fallback)
            yield Command(case.title(), "release", {"case": _TIMED})
            yield self._prepare(ungated, _TIMED, check=False)
            trial = yield from self._rounds(ungated)
            assert trial
        trial.checked, trial.wrong = True, {rank: text for rank, text in mismatches.items() if text}
        (row,) = trial.results()
        outcome = Outcome(row.time_us, _noise([max(own[0] for own in each.samples.values()) for each in trial.rounds]))
        if case.collective == "sendrecv" and not trial.wrong:
            latency_us, late = yield from self._arrivals(case)
            # Behind a gate, the device runs the calls without waiting for a late host.
            delay_us = _CALLS_OF_DELAY * late.late_us if late and not trial.mode.gated else 0
            outcome = outcome._replace(latency_us=latency_us, late=late, delay_us=delay_us)
        return Probed(_wrong_data(mismatches) or outcome, row)

    def _open(self, case: Case) -> Command:
        group = {"ranks": self.plan.in_grid_order(case.ranks), "levels": self.plan.level_sizes(case.ranks)}
        return Command(f"setting up the group of {name_ranks(case.ranks)}", "open", {"groups": [group]})

    def _prepare(self, case: Case, number: int, check: bool) -> Command:
        workload, timer = self.plan.workload(case).as_data(), TIMINGS[case.timing].timer or case.timing
        return Command(case.title(), "prepare", {"case": number, "workload": workload, "timer": timer, "check": check})

    def _rounds(self, case: Case) -> Generator[Command, Answers, Trial | None]:
        """Follows the sampler's stopping rule. Returns None if the rounds need a gate, and cannot be put behind one."""
        mode = TIMINGS[case.timing]
        trial = Trial(
            [case], self.plan, mode, stopping_rule(self.plan.options, mode, runs_on_cpu(case.backend)), _TIMED
        )
        if not (first := (yield from self._round(trial, warmup=0))):
            return None
        trial.calls = trial.fit_calls(first)
        while not (trial.rounds and trial.finished()):
            if not (taken := (yield from self._round(trial, trial.rule.warmup(trial.calls, not trial.rounds)))):
                return None
            trial.rounds.append(taken)
            self.listener.sampled([case], taken)
        return trial

    def _round(self, trial: Trial, warmup: int) -> Generator[Command, Answers, Round | None]:
        order, doing = {"case": _TIMED, "calls": trial.calls, "warmup": warmup}, trial.case_set[0].title()
        if not trial.mode.gated:
            return Round.of((yield Command(doing, "time", order)), trial.calls)
        seconds, misses = self.host_speed.gate_seconds(trial.calls), 0
        while misses < _MISSES:
            reports = yield Command(doing, "time", order | {"gate_seconds": seconds})
            if all(report["in_time"] for report in reports.values()):
                taken = Round.of(reports, trial.calls)
                self.host_speed.learn(
                    max(each["queueing"] for each in reports.values()), taken.launch or 0, taken.calls
                )
                return taken
            misses += seconds >= LONGEST_GATE_SECONDS
            seconds = min(4 * seconds, LONGEST_GATE_SECONDS)
        return None

    def _arrivals(self, pair: Case) -> Generator[Command, Answers, tuple[float, Lateness | None]]:
        """Each rank times its own wait inside a small allreduce, so no two clocks are compared."""
        sizes: dict[str, Any] = {"size_bytes": _SMALL_BYTES, "message_bytes": _SMALL_BYTES}
        case = replace(pair, collective="allreduce", reduce_op="sum", timing="arrival", **sizes)
        yield self._prepare(case, _SMALL, check=False)
        reports = yield Command(case.title(), "time", {"case": _SMALL, "calls": _ARRIVALS, "warmup": 1})
        waits_us = {rank: max(median(report["samples"]), 1e-9) * 1e6 for rank, report in reports.items()}
        if late := late_ranks(waits_us, _LATE_US[runs_on_cpu(case.backend)]):
            return min(waits_us.values()), Lateness(late[0].ranks[0], late[0].ratio or 1, late[0].late_us or 0)
        return max(waits_us.values()), None


def _noise(seconds: list[float]) -> float:
    return pstdev(seconds) / max(median(seconds), 1e-9)


def _wrong_data(mismatches: Mapping[int, str | None]) -> Outcome | None:
    if not (ranks := tuple(sorted(rank for rank, text in mismatches.items() if text))):
        return None
    return Outcome(failure="wrong", cause=f"on rank {ranks[0]}, the {mismatches[ranks[0]]}", culprits=ranks)
