"""Gives each host's state from stored runs. Every output of `diagnose` and `accept` is made from this verdict.

A host is good if every test that applies to it worked. It is bad if a fault is its own: it is absent or differs, its
hardware says so, it fails by itself, or the fault follows it from partner to partner. Otherwise it is untested.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

from hccl_bench.cases.result import Result
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.topology import NamedTier, Topology
from hccl_bench.health.acceptance.readings import Reading, link_floors
from hccl_bench.health.acceptance.requirements import LinkLimits
from hccl_bench.health.finding_kinds import TOLERABLE, Locations, blames_its_hosts
from hccl_bench.health.findings import sort_fabric, spare_unreached
from hccl_bench.health.stored_diagnosis import locations_in, read_diagnosis, unstored_run, wrong_rows
from hccl_bench.store.diagnosis_record import Diagnosis, Finding, Hosts, HostTests, MeasuredLink, State
from hccl_bench.store.evidence import hosts_of, sources
from hccl_bench.store.hardware_record import HostHardware, Unchecked
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.run_record import RunRecord

STATES: tuple[State, ...] = ("bad", "untested", "good")  # the worst first
_PARTNERS = 2  # with which a host must fail, since one bad link does not say which end is bad

# pages/reasons.py has the words for each.
ProblemKind = Literal[
    "finding", "wrong", "unfinished", "no_partner", "untraced", "undiagnosed",  # from the diagnosis
    "unchecked", "ports_down", "ports_unread", "network_untested",  # from the vendor's tools
    "requirement", "no_requirement", "slow_links", "no_links", "no_load_test", "failed_log", "unreadable",
    "absent", "untested", "few_hosts", "few_devices", "version",  # from `expect`
    "soak_wrong", "soak_fault", "soak_short",  # from `soak`
]  # fmt: skip


@dataclass(frozen=True)
class Problem:
    """Something that counts against hosts or against the whole cluster, or that a reader of the verdict must know."""

    kind: ProblemKind
    hosts: Hosts = ()
    state: State = "untested"  # the best state that its hosts can have
    fatal: bool = True  # it fails the command
    subject: str = ""  # a stage, a version's name, or a log
    found: str = ""
    expected: str = ""
    devices: tuple[int, ...] = ()
    row: Result | None = None
    reading: Reading | None = None
    unchecked: Unchecked | None = None
    finding: Finding | None = None
    locations: Locations = field(default_factory=dict)  # of the run that has the finding


@dataclass
class HostVerdict:
    name: str
    problems: list[Problem] = field(default_factory=list)  # the gravest first
    readings: list[Reading] = field(default_factory=list)  # that it took part in, unless another host spoiled them
    ratio: float | None = None  # as in HostTests

    @property
    def state(self) -> State:
        return min((problem.state for problem in self.problems), key=STATES.index, default="good")

    @property
    def outcome(self) -> Literal["failed", "untested", "passed"]:
        """Returns the outcome in an acceptance. It is the state, but a host with only a tolerated finding passes."""
        states = {problem.state for problem in self.problems if problem.fatal or not problem.finding}
        return "failed" if "bad" in states else "untested" if "untested" in states else "passed"


class Examined(NamedTuple):
    """A run with what its diagnosis and the vendor's tools found."""

    run: Dataset
    diagnosis: Diagnosis
    locations: Locations
    findings: list[Finding]  # with those about the fabric
    remarks: list[Finding]
    devices: dict[str, list[int]]  # the physical ids that have a rank, by host

    def tier_of(self, link: MeasuredLink) -> NamedTier:
        return NamedTier(link.tier, link.tier_name or (self.run.topology or Topology(())).tier_name(link.tier))


@dataclass(frozen=True)
class Required:
    """What a requirements file adds to a diagnosis."""

    readings: Sequence[Reading]
    problems: Sequence[Problem]  # what is not as the file expects
    strict: bool
    needs_diagnosis: bool
    roce: bool
    links: LinkLimits


@dataclass(frozen=True)
class Verdict:
    examined: list[Examined]
    hosts: list[HostVerdict]
    problems: list[Problem]  # those of the hosts too

    @property
    def passed(self) -> bool:
        return not any(problem.fatal for problem in self.problems)

    @property
    def findings(self) -> list[Finding]:
        return [finding for each in self.examined for finding in each.findings]

    def of_kind(self, *kinds: ProblemKind) -> list[Problem]:
        return [problem for problem in self.problems if problem.kind in kinds]


def judge(runs: Sequence[Dataset], required: Required | None = None) -> Verdict:
    """Returns each host's state with its reasons. Without requirements, the runs are judged as a diagnosis."""
    percent = required.links.min_under_load if required else None
    return judge_examined([findings_in(run, percent and percent / 100) for run in runs], required)


def judge_examined(
    examined: list[Examined], required: Required | None = None, known: Iterable[Problem] = ()
) -> Verdict:
    strict = not required or required.strict
    named = [host for each in examined for host in (*each.diagnosis.hosts, *hosts_of(each.run))]
    hosts = {name: HostVerdict(name) for name in named}
    problems = list(known)
    for each in examined:
        problems += [*_wrong_data(each), *_findings(each, strict), *_omitted_tests(each, strict)]
        problems += [*_unchecked_hardware(each), *_failed_logs(each.run)]
        for name, tests in each.diagnosis.hosts.items():
            hosts[name].ratio = max(filter(None, (tests.ratio, hosts[name].ratio)), default=None)
    problems += _ports(examined, tuple(hosts), bool(required and required.roce))
    if required:
        unmet = list(_unmet_requirements(required.readings, tuple(hosts)))
        counts_for = {id(problem.reading): problem.hosts for problem in unmet}
        for reading in (each for each in required.readings if _hosts_in(each)):
            for name in counts_for.get(id(reading), _hosts_in(reading)):
                hosts.setdefault(name, HostVerdict(name)).readings.append(reading)
        problems += [*required.problems, *unmet]
        if idle := tuple(name for name, host in hosts.items() if not host.readings):
            problems.append(Problem("no_requirement", idle, fatal=False))
        problems += _links(examined, required.links, tuple(hosts))
    if not required or required.needs_diagnosis:
        problems += _undiagnosed(examined, tuple(hosts))
    for problem in sorted(problems, key=lambda each: (STATES.index(each.state), not each.fatal)):
        for name in problem.hosts:
            hosts.setdefault(name, HostVerdict(name)).problems.append(problem)
    return Verdict(examined, [hosts[name] for name in (sorted(hosts) if required else hosts)], problems)


def judge_diagnosis(diagnosis: Diagnosis, locations: Iterable[RankLocation] | None = None) -> Verdict:
    """Judges a diagnosis that is in no run folder. By default, it has one rank for each host."""
    plan = {} if locations is None else {"kind": "diagnose", "plan": {"seats": list(map(vars, locations))}}
    return judge([unstored_run(diagnosis, RunRecord.model_validate(plan))])


def findings_in(run: Dataset, min_under_load: float | None = None) -> Examined:
    diagnosis, locations = read_diagnosis(run), locations_in(run)
    findings, remarks = sort_fabric(diagnosis, min_under_load)
    devices: dict[str, list[int]] = {}
    for at in locations.values():
        devices.setdefault(at.host, []).extend(() if at.physical is None else [at.physical])
    findings = spare_unreached(diagnosis.findings, len(devices or diagnosis.hosts)) + findings
    return Examined(run, diagnosis, locations, findings, diagnosis.remarks + remarks, devices)


def _findings(examined: Examined, strict: bool) -> Iterator[Problem]:
    """Yields the findings as problems. A host on which the tools show a fault is bad, whatever the finding's kind."""
    for finding in examined.findings:
        faulty = {event.host for event in finding.events if event.weight != "note"}
        fatal = strict or bool(faulty) or finding.symptom not in TOLERABLE
        bad = finding.dropped if blames_its_hosts(finding) else tuple(h for h in finding.dropped if h in faulty)
        others = () if bad == finding.dropped else tuple(host for host in finding.dropped if host not in bad)
        if bad:
            yield Problem("finding", bad, "bad", fatal, finding=finding, locations=examined.locations)
        if others or not bad:
            yield Problem("finding", others, "untested", fatal, finding=finding, locations=examined.locations)


def _was_meant_to_search(examined: Examined) -> bool:
    return bool(examined.diagnosis.unfinished or examined.run.record.with_diagnosis or examined.run.traits.probes)


def _lacking(diagnosis: Diagnosis, host: str) -> list[str]:
    return [stage for stage in diagnosis.stages if stage not in diagnosis.hosts.get(host, HostTests()).worked]


def _omitted_tests(examined: Examined, strict: bool) -> Iterator[Problem]:
    """Finds the hosts that lack a test, in a run that was meant to make a diagnosis."""
    run, diagnosis = examined.run, examined.diagnosis
    hosts, error = tuple(dict.fromkeys((*diagnosis.hosts, *hosts_of(run)))), run.record.error or ""
    if not diagnosis.stages:
        if _was_meant_to_search(examined):
            yield Problem("unfinished", hosts, subject=diagnosis.unfinished, found=error)
        return
    dropped = {host for finding in examined.findings for host in finding.dropped}
    lacking: dict[tuple[str, str], list[str]] = {}
    if diagnosis.unfinished or (error and run.traits.probes):
        lacking["not_reached", diagnosis.unfinished] = []
    for host in hosts:
        if (stages := _lacking(diagnosis, host)) and host not in dropped:
            why = diagnosis.hosts.get(host, HostTests()).omitted.get(stages[0], "not_reached")
            stage = diagnosis.unfinished or stages[0] if why == "not_reached" else stages[0]
            lacking.setdefault((why, stage), []).append(host)
    for (reason, stage), names in lacking.items():
        if reason == "not_reached":
            yield Problem("unfinished", tuple(names), subject=stage, found=error)
        else:  # a finding is the cause, and says whether this is tolerated
            kind: ProblemKind = "no_partner" if reason == "no_partner" else "untraced"
            yield Problem(kind, tuple(names), fatal=strict or not examined.findings, subject=stage)


def _undiagnosed(examined: Sequence[Examined], hosts: Hosts) -> Iterator[Problem]:
    tried = [each for each in examined if each.diagnosis.stages or _was_meant_to_search(each)]
    seen = {host for each in tried for host in (*each.diagnosis.hosts, *hosts_of(each.run))}
    if (others := tuple(host for host in hosts if host not in seen)) or not seen:
        yield Problem("undiagnosed", others)


def _wrong_data(examined: Examined) -> Iterator[Problem]:
    """Wrong data reaches the healthy ranks of a group too. A diagnosis that has found its source names that host."""
    run, locations = examined.run, examined.locations
    traced = any(finding.symptom == "wrong" for finding in examined.findings)
    groups: list[tuple[Result, Hosts]] = []
    if any(row.status == "wrong" for row in run.rows):
        spared = traced and run.traits.probes
        groups += [(row, () if spared else hosts) for row, _, hosts in sources(run) if row.status == "wrong"]
    if not run.traits.probes:  # a diagnosis of its own has these among its rows
        for row in wrong_rows(run, examined.diagnosis):
            hosts = tuple(dict.fromkeys(locations[rank].host for rank in row.ranks if rank in locations))
            groups.append((row, () if traced else hosts))
    for row, hosts in groups:
        yield Problem("wrong", hosts, "bad" if len(hosts) == 1 else "untested", row=row)


def _failed_logs(run: Dataset) -> Iterator[Problem]:
    for log in run.record.failures:
        hosts = (log.host,) if log.host else tuple(log.hosts)
        yield Problem(
            "failed_log", hosts, "bad" if len(hosts) == 1 else "untested", subject=log.source, found=log.error
        )


def _unchecked_hardware(examined: Examined) -> Iterator[Problem]:
    """Yields what the tools did not check. An absent tool leaves a host good, but a hung or silent one does not."""
    record = examined.run.record
    asked = record.backend == "hccl" and record.kind in ("diagnose", "accept") and record.format_version > 1
    answers = record.hardware.hosts if record.hardware else {}
    silent = HostHardware(unchecked=[Unchecked(tool="", why="silent")] if asked else [])
    for host in hosts_of(examined.run):
        for each in answers.get(host, silent).unchecked:
            devices = each.devices or tuple(examined.devices.get(host, ()))
            state: State = "untested" if each.failed else "good"
            yield Problem("unchecked", (host,), state, each.failed, unchecked=each, devices=devices)


def _ports(examined: Sequence[Examined], hosts: Hosts, expected: bool) -> Iterator[Problem]:
    """Looks at the RoCE ports that the job itself did not need. With `expected`, each of them must be up."""
    up: dict[str, dict[int, bool | None]] = {host: {} for host in hosts}
    networked: set[str] = set()
    for each in examined:
        own, hardware = hosts_of(each.run), each.run.record.hardware
        networked.update(own if len(own) > 1 else ())
        for host in own:
            read = hardware.hosts[host].roce_up if hardware and host in hardware.hosts else {}
            for device in each.devices.get(host, ()):
                if up[host].get(device) is not False:
                    up[host][device] = read.get(device, up[host].get(device))
    for host, ports in up.items():
        down = tuple(sorted(device for device, is_up in ports.items() if is_up is False))
        if expected and down:
            yield Problem("ports_down", (host,), "bad", devices=down)
        elif expected and not (ports and all(ports.values())):
            yield Problem("ports_unread", (host,))
        elif down and host not in networked:
            yield Problem("network_untested", (host,), "good", fatal=False, devices=down)


End = TypeVar("End", bound=Hashable)


def _at_fault(trials: Sequence[tuple[tuple[End, ...], bool | None]]) -> set[End]:
    """Returns the members that failed in all their groups, and with several partners that do well elsewhere.

    A trial is a group, and whether it met its limit. None means that this is not known.
    """
    proven = {end for ends, met in trials if met for end in ends}
    excused = {end for ends, met in trials if met is not False for end in ends}
    groups: dict[End, set[frozenset[End]]] = {}
    for ends, _ in trials:
        suspects = [end for end in ends if end not in proven]
        if len(suspects) == 1 and suspects[0] not in excused:
            groups.setdefault(suspects[0], set()).add(frozenset(ends))
    return {end for end, own in groups.items() if len(own) >= _PARTNERS}


def _hosts_in(reading: Reading) -> Hosts:
    if reading.host:
        return (reading.host,)
    return reading.source.hosts if reading.source and reading.source.row.status != "skipped" else ()


def _unmet_requirements(readings: Sequence[Reading], hosts: Hosts) -> Iterator[Problem]:
    """Yields the limits that are not met. A group that misses one does not say which of its hosts is bad."""
    shared: dict[object, list[Reading]] = {}
    for reading in readings:
        case, own = reading.case, _hosts_in(reading)
        if len(own) > 1:
            alike = reading.number, reading.key, case.collective, case.dtype, case.num_devices, case.size_bytes
            shared.setdefault(alike, []).append(reading)
        elif reading.outcome != "met":  # a reading that names no host may be any host's
            at_fault = own and (_met(reading) is False or (reading.gap and reading.gap.kind == "few_devices"))
            yield Problem("requirement", own or hosts, "bad" if at_fault else "untested", reading=reading)
    for group in shared.values():
        guilty = _at_fault([(_hosts_in(each), _met(each)) for each in group])
        for reading in (each for each in group if each.outcome != "met"):
            bad = tuple(host for host in _hosts_in(reading) if host in guilty)
            yield Problem("requirement", bad or _hosts_in(reading), "bad" if bad else "untested", reading=reading)


def _met(reading: Reading) -> bool | None:
    return {"met": True, "missed": False, "wrong": False}.get(reading.outcome)


def _links(examined: Sequence[Examined], limits: LinkLimits, hosts: Hosts) -> Iterator[Problem]:
    """Holds the diagnosis's links between hosts to the file's limits."""
    linked: set[str] = set()
    for run, diagnosis, locations, *_ in examined:
        host_of = {rank: at.host for rank, at in locations.items()}
        links = [link for link in diagnosis.links if host_of[link.ranks[0]] != host_of[link.ranks[1]]]
        linked.update(host_of[rank] for link in links for rank in link.ranks)
        floors = link_floors(run, links, limits)
        guilty = _at_fault([(link.ranks, link.gb_s >= floors[link.tier, link.tier_name]) for link in links])
        # Until its tests have ended, a host may lack the links that would clear it.
        guilty = {rank for rank in guilty if not _lacking(diagnosis, host_of[rank])}
        slowest: dict[tuple[str, State], tuple[float, float]] = {}
        slow = [link for link in links if link.gb_s < floors[link.tier, link.tier_name]]
        for link in sorted(slow, key=lambda link: link.gb_s):
            bad = guilty.intersection(link.ranks)
            figures = link.gb_s, floors[link.tier, link.tier_name]
            for rank in bad or link.ranks:
                slowest.setdefault((host_of[rank], "bad" if bad else "untested"), figures)
        for (host, state), (gb_s, floor) in slowest.items():
            yield Problem("slow_links", (host,), state, found=f"{gb_s:.3g}", expected=f"{floor:.3g}")
    if limits.min_gb_s and ((others := tuple(host for host in hosts if host not in linked)) or not linked):
        yield Problem("no_links", others)
    if limits.min_under_load and not any(each.diagnosis.under_load for each in examined):
        yield Problem("no_load_test")
