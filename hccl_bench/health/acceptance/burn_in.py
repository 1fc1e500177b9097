"""Runs the soak that a requirements file asks for, and reads from stored soaks what counts against each host."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from hccl_bench.cases.result import Result
from hccl_bench.health.acceptance.host_facts import HostDevices, device_numbers
from hccl_bench.health.acceptance.requirements import Requirement
from hccl_bench.health.verdict import Problem
from hccl_bench.job.observer import WarningsOnly
from hccl_bench.job.recording import Recording
from hccl_bench.job.start import Job
from hccl_bench.measure.loop import case_sets
from hccl_bench.plan.plan import Plan
from hccl_bench.soak.diary import SoakDiary
from hccl_bench.soak.page import format_duration, has_soak_log
from hccl_bench.soak.turns import Soak
from hccl_bench.store.datasets import rank_locations
from hccl_bench.store.evidence import hosts_of
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.soak_log import SoakLog, curve_of, read_soak

_WHOLE_SOAK = 0.99  # of its time, since the last period ends with a round and not with the clock


def soaked_requirements(large_bytes: int) -> list[Requirement]:
    """Returns the soak's cases. They use every device, and wrong data in a host's own group names that host."""
    allreduce = {"collective": "allreduce", "sizes": ["4K", large_bytes]}
    spans = ({"devices": "host", "each": "host"}, {"devices": "all", "groups": "all"})  # so each key has its ranks
    return [Requirement.model_validate(allreduce | span) for span in spans]


class BurnIn(WarningsOnly):
    """A soak inside an acceptance. Its events go into the run's journal, and its rows are not stored."""

    def __init__(self, job: Job, recording: Recording, plan: Plan) -> None:
        super().__init__(job.observer)
        assert plan.options.soak
        self._cases, self._hardware = plan.cases, recording.hardware
        self._diary = SoakDiary(recording.writer, plan.options.soak, job.observer, own_plan=plan)
        loop = recording.probing_loop(replace(plan, locations=recording.loop.plan.locations), self)
        self._soak = Soak(loop, plan.options.soak, self._diary)

    def run(self) -> None:
        try:
            self._soak.run(case_sets(self._hardware.runnable(self._cases, self.finished)))
        finally:
            self._diary.close()

    def finished(self, results: Sequence[Result]) -> None:
        for case_set in case_sets(results):
            self._soak.ended(case_set)
            self._diary.ended(case_set)


def soak_problems(
    runs: Sequence[Dataset], hosts: Mapping[str, HostDevices], seconds: float | None
) -> Iterator[Problem]:
    """Holds each host to a soak of `seconds`. What went wrong in a soak counts even if none is asked for."""
    longest: dict[str, dict[int, float]] = {host: {} for host in hosts}  # by device
    for run in filter(has_soak_log, runs):
        log, locations = read_soak(run.path), rank_locations(run)
        numbers, soaked = device_numbers(locations.values()), _seconds_by_rank(run, log)
        for rank in soaked.keys() & locations.keys():
            own = longest[locations[rank].host]
            own[numbers[rank]] = max(own.get(numbers[rank], 0), soaked[rank])
        if not run.traits.has_soak_log:  # the rows of a soak of its own have this already
            yield from _wrong_data(log, {rank: at.host for rank, at in locations.items()})
        if fault := next((event for event in log.events if event.kind == "fault"), None):
            # A fault ends all the groups that run at the time, so it does not say whose it is.
            yield Problem("soak_fault", tuple(hosts_of(run)), found=fault.detail)
    if not seconds:
        return
    for host, own in longest.items():
        least = min(own.values(), default=0) if len(own) >= hosts[host].in_job else 0
        if least < _WHOLE_SOAK * seconds:
            yield Problem("soak_short", (host,), found=format_duration(least), expected=format_duration(seconds))
    if not longest:
        yield Problem("soak_short", found=format_duration(0), expected=format_duration(seconds))


def _seconds_by_rank(run: Dataset, log: SoakLog) -> dict[int, float]:
    """Adds up the periods in which each rank made a call. Only a row has the ranks of a group that ran by itself."""
    of_rows = {replace(row.curve, timing=""): row.ranks for row in run.rows if run.traits.has_soak_log}
    seconds: dict[int, float] = defaultdict(float)
    began = 0.0
    for period in log.periods:
        curves = {replace(curve_of(case.key), timing="") for case in period.cases if case.key}
        for rank in {rank for curve in curves for rank in of_rows.get(curve, curve.ranks)}:
            seconds[rank] += period.seconds - began
        began = period.seconds
    return seconds


def _wrong_data(log: SoakLog, host_of: Mapping[int, str]) -> Iterator[Problem]:
    """The events are only a sample, and a soak that was killed lacks its last period, so both are read."""
    keys = [case.key for period in log.periods for case in period.cases if case.wrong]
    keys += [event.key for event in log.events if event.kind == "wrong"]
    for curve in dict.fromkeys(curve_of(key) for key in keys if key):
        hosts = tuple(dict.fromkeys(host_of[rank] for rank in curve.ranks if rank in host_of))
        yield Problem("soak_wrong", hosts, "bad" if len(hosts) == 1 else "untested", subject=curve.title())
