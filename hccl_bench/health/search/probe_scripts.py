"""Gives the commands that one group of a diagnosis gets, for each kind of probe. Groups run theirs independently."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import median, pstdev
from typing import Any, NamedTuple

from hccl_bench.base.units import format_size
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Measurement
from hccl_bench.hardware.traits import runs_on_cpu
from hccl_bench.health.search.duration import ALLREDUCE_ROUNDS, ROUNDS, STALL_PROBE_SECONDS
from hccl_bench.health.search.probes import Lateness, ProbeOutcome
from hccl_bench.measure import ranks
from hccl_bench.measure.gating import HostSpeed, NotGated
from hccl_bench.measure.ranks import Command
from hccl_bench.measure.sampler import Conditions, Listener, Sampler
from hccl_bench.plan.plan import Plan
from hccl_bench.timing.modes import TIMINGS

_LATE_US = {False: 500.0, True: 4000.0}  # on accelerators, and on the CPU, whose ranks share cores
_LATE_RATIO = 1.25  # low, since every wait includes the collective's own time, which can exceed the delay
_SMALL_BYTES = 64
_ARRIVALS = 7  # calls, of which each rank's median wait counts
_CALLS_OF_DELAY = 2  # a late rank may be late for its send and its receive


class Probed(NamedTuple):
    outcome: ProbeOutcome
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
        return Probed(ProbeOutcome(answers[rank]))

    def device(self, rank: int, work: str, copy_bytes: int, gated: bool) -> Script:
        """Times a matmul or a copy. The best round counts, since a throttled chip is slow in all of them."""
        order = {"work": work, "copy_bytes": copy_bytes, "rounds": ROUNDS, "gated": gated}
        seconds = (yield Command(f"a {work.replace('_', ' ')} on the device alone", "time_device", order))[rank]
        return Probed(ProbeOutcome(max(min(seconds), 1e-9) * 1e6, _noise(seconds)))

    def reach(self, case: Case) -> Script:
        """Checks one small alltoall, for which every two ranks must connect."""
        size = _SMALL_BYTES * case.num_devices
        case = replace(case, collective="alltoall", timing="pipelined", size_bytes=size, message_bytes=size)
        return _in_plain_words(self._checked(case), case)

    def _checked(self, case: Case) -> Script:
        sampler = self._sampler()
        yield from sampler.open([case])
        trial = yield from sampler.prepare([case], check=True)
        return Probed(_wrong_data(trial.wrong) or ProbeOutcome())

    def timed(self, case: Case) -> Script:
        """Checks and times the case. For a pair it also finds out whether one of the two comes late."""
        return _in_plain_words(self._timed(case), case)

    def _timed(self, case: Case) -> Script:
        sampler = self._sampler()
        yield from sampler.open([case])
        least = ALLREDUCE_ROUNDS if case.collective == "allreduce" else 1
        try:
            trial = yield from sampler.measure([case], True, least)
        except NotGated:
            trial = yield from sampler.measure([replace(case, timing=TIMINGS[case.timing].fallback)], True, least)
        (row,) = trial.results()
        seconds = [max(own[0] for own in each.samples.values()) for each in trial.rounds]
        outcome = ProbeOutcome(row.time_us, _noise(seconds), samples_us=[each * 1e6 for each in seconds])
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
        late = late_rank(waits_us, _LATE_US[runs_on_cpu(case.backend)])
        return (min if late else max)(waits_us.values()), late


def late_rank(waits_us: Mapping[int, float], least_us: float) -> Lateness | None:
    """Returns the rank of a pair that waits much less inside a collective than the other, and so came last."""
    (short, rank), (long, _) = sorted((wait, rank) for rank, wait in waits_us.items())
    is_late = long - short >= least_us and long >= _LATE_RATIO * short
    return Lateness(rank, round(long / short, 2), round(long - short)) if is_late else None


def _in_plain_words(script: Script, case: Case) -> Script:
    """Runs a script under a name that says what the group does. A cause quotes it, and goes to a network team."""
    doing = f"an {'exchange' if case.collective == 'sendrecv' else case.collective} of {format_size(case.size_bytes)}"
    answers: Any = None
    while True:
        try:
            command = script.send(answers)
        except StopIteration as ended:
            probed: Probed = ended.value
            return probed
        answers = yield command._replace(doing="setting up the group" if command.name == "open" else doing)


def _noise(seconds: list[float]) -> float:
    return pstdev(seconds) / max(median(seconds), 1e-9)


def _wrong_data(mismatches: Mapping[int, str | None]) -> ProbeOutcome | None:
    if not (wrong := tuple(sorted(rank for rank, text in mismatches.items() if text))):
        return None
    return ProbeOutcome(failure="wrong", cause=f"on rank {wrong[0]}, the {mismatches[wrong[0]]}", culprits=wrong)
