"""The commands that one group of a diagnosis gets, for each kind of probe. Groups run theirs independently."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import median, pstdev
from typing import Any, NamedTuple

from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Measurement
from hccl_bench.hardware.traits import runs_on_cpu
from hccl_bench.health.diagnosis import late_ranks
from hccl_bench.health.search.duration import ROUNDS, STALL_PROBE_SECONDS
from hccl_bench.health.search.probes import Lateness, Outcome
from hccl_bench.measure import ranks
from hccl_bench.measure.conditions import Conditions
from hccl_bench.measure.gating import HostSpeed, NotGated
from hccl_bench.measure.listener import Listener
from hccl_bench.measure.ranks import Command
from hccl_bench.measure.sampler import Sampler
from hccl_bench.plan.plan import Plan
from hccl_bench.timing.modes import TIMINGS

_LATE_US = {False: 500.0, True: 4000.0}  # on accelerators, and on the CPU, whose ranks share cores
_SMALL_BYTES = 64
_ARRIVALS = 7  # calls, of which each rank's median wait counts
_CALLS_OF_DELAY = 2  # a late rank may be late for its send and its receive


class Probed(NamedTuple):
    outcome: Outcome
    row: Measurement | None = None


Script = ranks.Script[Probed]


@dataclass
class Scripts:
    plan: Plan
    listener: Listener
    settings: Mapping[str, str] = field(default_factory=dict)  # of the workers
    _host_speeds: defaultdict[Any, HostSpeed] = field(default_factory=lambda: defaultdict(HostSpeed))

    def stalls(self, rank: int) -> Script:
        answers = yield Command("the search for stalls", "time_stalls", {"seconds": STALL_PROBE_SECONDS})
        return Probed(Outcome(answers[rank]))

    def device(self, rank: int, work: str, copy_bytes: int, gated: bool) -> Script:
        """Times a matmul or a copy. The best round counts, since a throttled chip is slow in all of them."""
        order = {"work": work, "copy_bytes": copy_bytes, "rounds": ROUNDS, "gated": gated}
        seconds = (yield Command(f"a {work} on the device alone", "time_device", order))[rank]
        return Probed(Outcome(max(min(seconds), 1e-9) * 1e6, _noise(seconds)))

    def reach(self, case: Case) -> Script:
        """Checks one small alltoall, for which every two ranks must connect."""
        size = _SMALL_BYTES * case.num_devices
        case = replace(case, collective="alltoall", timing="pipelined", size_bytes=size, message_bytes=size)
        sampler = self._sampler()
        yield from sampler.open([case])
        trial = yield from sampler.prepare([case], check=True)
        return Probed(_wrong_data(trial.wrong) or Outcome())

    def timed(self, case: Case) -> Script:
        """Checks and times the case. For a pair it also finds out whether one of the two comes late."""
        sampler = self._sampler()
        yield from sampler.open([case])
        try:
            trial = yield from sampler.measure([case], check=True)
        except NotGated:
            trial = yield from sampler.measure([replace(case, timing=TIMINGS[case.timing].fallback)], check=True)
        (row,) = trial.results()
        outcome = Outcome(row.time_us, _noise([max(own[0] for own in each.samples.values()) for each in trial.rounds]))
        if case.collective == "sendrecv" and not trial.wrong:
            latency_us, late = yield from self._arrivals(sampler, case)
            # Behind a gate, the device runs the calls without waiting for a late host.
            delay_us = _CALLS_OF_DELAY * late.late_us if late and not trial.mode.gated else 0
            outcome = outcome._replace(latency_us=latency_us, late=late, delay_us=delay_us)
        return Probed(_wrong_data(trial.wrong) or outcome, row)

    def _sampler(self) -> Sampler:
        return Sampler(self.plan, self.listener, Conditions(settings=self.settings), self._host_speeds)

    def _arrivals(self, sampler: Sampler, pair: Case) -> ranks.Script[tuple[float, Lateness | None]]:
        """Has each rank time its own wait inside a small allreduce, so that no two clocks are compared."""
        sizes: dict[str, Any] = {"size_bytes": _SMALL_BYTES, "message_bytes": _SMALL_BYTES}
        case = replace(pair, collective="allreduce", reduce_op="sum", timing="arrival", **sizes)
        trial = yield from sampler.prepare([case], check=False)
        taken = yield from sampler.time(trial, _ARRIVALS, warmup=1)
        waits_us = {rank: max(median(waits), 1e-9) * 1e6 for rank, waits in taken.samples.items()}
        if late := late_ranks(waits_us, _LATE_US[runs_on_cpu(case.backend)]):
            return min(waits_us.values()), Lateness(late[0].ranks[0], late[0].ratio or 1, late[0].late_us or 0)
        return max(waits_us.values()), None


def _noise(seconds: list[float]) -> float:
    return pstdev(seconds) / max(median(seconds), 1e-9)


def _wrong_data(mismatches: Mapping[int, str | None]) -> Outcome | None:
    if not (wrong := tuple(sorted(rank for rank, text in mismatches.items() if text))):
        return None
    return Outcome(failure="wrong", cause=f"on rank {wrong[0]}, the {mismatches[wrong[0]]}", culprits=wrong)
