"""Judges runs against a requirements file, and says what the verdict covers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.health.acceptance.host_facts import Difference, differences, versions_of
from hccl_bench.health.acceptance.host_verdicts import HostVerdict, Problem, host_verdicts
from hccl_bench.health.acceptance.readings import Reading, readings_of
from hccl_bench.health.acceptance.required_rows import RequiredRows
from hccl_bench.health.acceptance.requirements import Expectation, Requirement, RequirementsFile
from hccl_bench.health.diagnosis import Diagnosis, Finding
from hccl_bench.health.stored_diagnosis import read_diagnosis
from hccl_bench.store.datasets import rank_locations
from hccl_bench.store.evidence import Coverage, SetAside, coverage, hosts_of, sources
from hccl_bench.store.run_folder import Dataset

ONLY_SLOW = ("slow", "late", "stall")  # a host with any other symptom is broken, and fails without --strict too


@dataclass(frozen=True)
class Verdict:
    number: int  # in the file, from 1
    requirement: Requirement
    readings: list[Reading]

    @property
    def met(self) -> bool:
        return all(reading.outcome == "met" for reading in self.readings)


@dataclass(frozen=True)
class Acceptance:
    file: RequirementsFile
    runs: Sequence[Dataset]
    verdicts: list[Verdict]
    hosts: list[HostVerdict]
    problems: list[Problem]  # those of the hosts too
    diagnoses: list[tuple[Dataset, Diagnosis]]
    coverage: Coverage  # of the readings that have a value
    set_aside: list[SetAside]
    differences: list[Difference]
    troubled: list[Dataset]  # the runs that ended early, or in which a case failed

    def of_kind(self, *kinds: str) -> list[Problem]:
        return [problem for problem in self.problems if problem.kind in kinds]

    @property
    def findings(self) -> int:
        return len(self.of_kind("finding"))

    @property
    def unreadable(self) -> list[SetAside]:
        return [each for each in self.set_aside if each.reason == "unreadable"]

    @property
    def passed(self) -> bool:
        objection = self.unreadable or any(problem.fatal for problem in self.problems)
        return not objection and all(verdict.met for verdict in self.verdicts)


def judge_runs(
    file: RequirementsFile, runs: Sequence[Dataset], strict: bool = False, unreadable: Sequence[SetAside] = ()
) -> Acceptance:
    """With `strict`, every host must have been diagnosed, and one that is slow fails like one that is broken."""
    runs = sorted(runs, key=lambda run: (run.name, run.path))  # so that the order they were named in changes nothing
    diagnoses = [(run, diagnosis) for run in runs if (diagnosis := read_diagnosis(run))]
    rows = RequiredRows(file, runs, _left_out(diagnoses))
    verdicts = [Verdict(n, each, list(readings_of(n, each, rows))) for n, each in enumerate(file.requirements, 1)]
    readings = [reading for verdict in verdicts for reading in verdict.readings]
    covered = coverage(each.source for each in readings if each.source and each.value is not None)
    alone = not diagnoses and rows.spans["all"] == 1  # a single device has no links to diagnose
    problems = [
        *_wrong_data(runs, diagnoses),
        *_failed_logs(runs),
        *_unexpected(file.expect, rows, readings),
        *_diagnosed(runs, diagnoses, list(rows.hosts), (strict or file.strict) and not alone),
    ]
    for_each = {verdict.number for verdict in verdicts if verdict.requirement.each}
    return Acceptance(
        file=file,
        runs=runs,
        verdicts=verdicts,
        hosts=host_verdicts(rows.hosts, readings, for_each, problems),
        problems=problems,
        diagnoses=diagnoses,
        coverage=covered,
        set_aside=[*sorted(unreadable, key=lambda each: each.run), *rows.set_aside],
        differences=differences(runs, rows.hosts),
        troubled=[run for run in rows.runs if _is_troubled(run)],
    )


def _left_out(diagnoses: list[tuple[Dataset, Diagnosis]]) -> set[str]:
    """Returns the hosts that an acceptance did not measure because its diagnosis had found them bad."""
    hosts: set[str] = set()
    for run, diagnosis in diagnoses:
        if run.traits.measurements and diagnosis.findings:
            measured = {host for source in sources(run) for host in source.hosts}
            hosts |= {host for finding in diagnosis.findings for host in finding.dropped} - measured
    return hosts


def _is_troubled(run: Dataset) -> bool:
    ended_badly = run.record.status not in (None, "complete") or any(row.status == "failed" for row in run.rows)
    return ended_badly and not run.record.failures


def _hosts_at(locations: Mapping[int, RankLocation], ranks: Sequence[int]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(locations[rank].host for rank in ranks if rank in locations))


def _wrong_data(runs: Sequence[Dataset], diagnoses: list[tuple[Dataset, Diagnosis]]) -> Iterator[Problem]:
    """Finds wrong data anywhere in the runs, whether or not a requirement is about it."""
    # Wrong data reaches the healthy ranks of a group too. A diagnosis that has found its source names that host.
    traced = {id(run) for run, each in diagnoses if any(finding.symptom == "wrong" for finding in each.findings)}
    for run in runs:
        if any(row.status == "wrong" for row in run.rows):
            for row, _, hosts in (each for each in sources(run) if each.row.status == "wrong"):
                yield Problem("wrong", () if run.traits.probes and id(run) in traced else hosts, row=row)
    for run, diagnosis in diagnoses:
        locations = rank_locations(run)
        for row in () if run.traits.probes else diagnosis.wrong:  # a diagnosis of its own has these among its rows
            yield Problem("wrong", () if id(run) in traced else _hosts_at(locations, row.ranks), row=row)


def _failed_logs(runs: Sequence[Dataset]) -> Iterator[Problem]:
    for run in runs:
        for log in run.record.failures:
            yield Problem("failed_log", (log.host,) if log.host else (), subject=log.source, found=log.error)


def _unexpected(expect: Expectation, rows: RequiredRows, readings: Sequence[Reading]) -> Iterator[Problem]:
    """Holds the hosts to `expect`. A host that is named in a run, but that nothing was measured on, is not enough."""
    yield from (Problem("absent", (host,)) for host in expect.host_names if host not in rows.hosts)
    if len(rows.hosts) < expect.host_count and not expect.host_names:
        yield Problem("few_hosts", found=str(len(rows.hosts)), expected=str(expect.host_count))
    used = [each.source for each in readings if each.source and each.source.row.status != "skipped"]
    judged = {each.host for each in readings}.union(*{source.hosts for source in used})
    if expect.host_names or len(judged - {""}) < expect.host_count:
        lacking = [host for host in expect.host_names or rows.hosts if host in rows.hosts and host not in judged]
        yield from (Problem("untested", (host,)) for host in lacking)
    if expect.devices_per_host:
        counts: dict[tuple[str, ...], int] = {(host,): each.in_job for host, each in rows.hosts.items()}
        for hosts, count in (counts or {(): 0}).items():
            if count < expect.devices_per_host:
                yield Problem("few_devices", hosts, found=str(count or ""), expected=str(expect.devices_per_host))
    for run in rows.runs if expect.versions else ():
        versions = versions_of(run)
        for name, wanted in expect.versions.items():
            found = versions.get(name, "")
            # torch's 2.7.1+cpu is a build of 2.7.1.
            if wanted.lower() not in (found.lower(), found.lower().partition("+")[0]):
                yield Problem("version", tuple(hosts_of(run)), subject=name, found=found, expected=wanted)


def _diagnosed(
    runs: Sequence[Dataset], diagnoses: list[tuple[Dataset, Diagnosis]], hosts: list[str], strict: bool
) -> Iterator[Problem]:
    examined: set[str] = set()
    for run, diagnosis in diagnoses:
        examined.update(diagnosis.hosts)
        locations = rank_locations(run)
        for finding in diagnosis.findings:
            yield Problem(
                "finding",
                finding.dropped,
                strict or finding.symptom not in ONLY_SLOW,
                finding=finding,
                locations=locations,
            )
        untested = tuple(host for host, found in diagnosis.hosts.items() if found.state == "untested")
        if untested or diagnosis.unfinished:
            yield Problem("unfinished", untested, found=run.record.error or "")
    for run in runs:
        if (stored := run.record.diagnosis) and not stored.evidence:  # the first release kept no more than this
            examined.update(hosts_of(run))
            locations = rank_locations(run)
            for each in stored.findings:
                finding = Finding(each.kind, each.ranks, each.ratio)
                yield Problem("finding", _hosts_at(locations, each.ranks), strict, finding=finding, locations=locations)
        elif not stored and (run.record.with_diagnosis or run.traits.probes):
            examined.update(hosts_of(run))
            yield Problem("unfinished", tuple(hosts_of(run)), found=run.record.error or "")
    if strict and ((others := tuple(host for host in hosts if host not in examined)) or not examined):
        yield Problem("undiagnosed", others)
