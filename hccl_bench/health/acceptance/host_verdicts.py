"""Gives each host one verdict, from its readings and from whatever else was found against it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hccl_bench.cases.result import Result
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.health.acceptance.host_facts import HostDevices, device_numbers
from hccl_bench.health.acceptance.readings import Reading, worst
from hccl_bench.health.diagnosis import Finding
from hccl_bench.store.datasets import rank_locations

# report/acceptance_hosts.py has the words for each.
Kind = Literal[
    "wrong", "failed_log", "absent", "untested", "few_hosts", "few_devices", "version", "finding", "unfinished",
    "undiagnosed",
]  # fmt: skip
Outcome = Literal["failed", "untested", "passed"]


@dataclass(frozen=True)
class Problem:
    """Something that counts against hosts, or against the whole cluster, and is no requirement's reading."""

    kind: Kind
    hosts: tuple[str, ...] = ()
    fatal: bool = True  # otherwise it is only said
    subject: str = ""  # a version's name, or a log's
    found: str = ""
    expected: str = ""
    row: Result | None = None
    finding: Finding | None = None
    locations: Mapping[int, RankLocation] = field(default_factory=dict)  # of the run that has the finding


@dataclass
class HostVerdict:
    name: str
    devices: int = 0  # that it is known to have
    readings: list[Reading] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    measured: int = 0  # the devices that every `each: host` requirement ran on or, without one, any requirement
    left_out: tuple[int, ...] = ()  # the other devices, if all their numbers are known

    @property
    def outcome(self) -> Outcome:
        if any(each.fatal for each in self.problems) or any(each.outcome != "met" for each in self.readings):
            return "failed"
        return "passed" if self.readings else "untested"

    @property
    def weakest(self) -> Reading | None:
        return worst(self.readings) if self.readings else None


def host_verdicts(
    hosts: Mapping[str, HostDevices], readings: Sequence[Reading], for_each: set[int], problems: Iterable[Problem]
) -> list[HostVerdict]:
    """Lists the hosts by name. `for_each` has the numbers of the `each: host` requirements.

    A group that spans hosts cannot say which of them was slow, so it speaks for its hosts only where no
    requirement tests each host by itself.
    """
    verdicts = {name: HostVerdict(name, devices.present) for name, devices in hosts.items()}
    for problem in problems:
        for name in problem.hosts:
            verdicts.setdefault(name, HostVerdict(name)).problems.append(problem)
    shared: dict[str, list[Reading]] = {}
    for reading in readings:
        if reading.host:
            verdicts.setdefault(reading.host, HostVerdict(reading.host)).readings.append(reading)
        elif reading.source and reading.source.row.status != "skipped":
            for name in reading.source.hosts:
                shared.setdefault(name, []).append(reading)
    used = _devices_used(readings)
    for name, verdict in verdicts.items():
        if not for_each:
            verdict.readings += shared.get(name, [])
        by_requirement = used.get(name, {})
        own = [devices for number, devices in by_requirement.items() if number in for_each]
        measured = set.intersection(*own) if own else set().union(*by_requirement.values())
        others = hosts[name].numbers - measured if name in hosts else set()
        verdict.measured = min(len(measured), verdict.devices)
        verdict.left_out = tuple(sorted(others)) if len(others) == verdict.devices - verdict.measured else ()
    return [verdicts[name] for name in sorted(verdicts)]


def _devices_used(readings: Sequence[Reading]) -> dict[str, dict[int, set[int]]]:
    """Returns the devices that have a value, by host and then by requirement."""
    used: dict[str, dict[int, set[int]]] = {}
    placed: dict[int, dict[int, tuple[str, int]]] = {}
    seen = set()
    for reading in readings:
        if reading.source is None or reading.value is None:
            continue
        row, run, hosts = reading.source
        if (key := (reading.number, id(run), row.ranks, row.num_devices)) in seen:
            continue
        seen.add(key)
        if id(run) not in placed:
            locations = rank_locations(run)
            numbers = device_numbers(locations.values())
            placed[id(run)] = {rank: (at.host, numbers[rank]) for rank, at in locations.items()}
        devices = [placed[id(run)][rank] for rank in row.ranks if rank in placed[id(run)]]
        for host, device in devices or [(host, n) for host in hosts for n in range(row.num_devices // len(hosts))]:
            used.setdefault(host, {}).setdefault(reading.number, set()).add(device)
    return used
