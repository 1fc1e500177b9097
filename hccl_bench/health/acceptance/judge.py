"""Holds runs to a requirements file, and says what the verdict covers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.health.acceptance.burn_in import soak_problems
from hccl_bench.health.acceptance.host_facts import (
    Difference,
    MeasuredDevices,
    differences,
    host_versions,
    measured_devices,
)
from hccl_bench.health.acceptance.readings import Reading, readings_of
from hccl_bench.health.acceptance.required_rows import RequiredRows
from hccl_bench.health.acceptance.requirements import Expectation, Requirement, RequirementsFile, parse_requirements
from hccl_bench.health.verdict import Problem, Required, Verdict, findings_in, judge
from hccl_bench.ranks.launchers.hostfile import spelled_as
from hccl_bench.store.evidence import Coverage, SetAside, coverage, hosts_of, sources
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.run_record import damaged


@dataclass(frozen=True)
class RequirementResult:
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
    verdict: Verdict
    results: list[RequirementResult]
    devices: dict[str, MeasuredDevices]  # by host
    coverage: Coverage  # of the readings that have a value
    set_aside: list[SetAside]
    differences: list[Difference]
    troubled: list[Dataset]  # the runs that ended early, or in which a case failed

    @property
    def passed(self) -> bool:
        return self.verdict.passed


def judge_runs(
    file: RequirementsFile, runs: Sequence[Dataset], strict: bool = False, unreadable: Sequence[SetAside] = ()
) -> Acceptance:
    """With `strict`, every host must have been diagnosed, and one that is slow fails like one that is broken."""
    runs = sorted(runs, key=lambda run: (run.name, run.path))  # so that the order they were named in changes nothing
    unreadable, strict = sorted(unreadable, key=lambda each: each.run), strict or file.strict
    rows = RequiredRows(file, runs, _left_out(runs))
    results = [
        RequirementResult(number, each, list(readings_of(number, each, rows)))
        for number, each in enumerate(file.requirements, 1)
    ]
    readings = [reading for result in results for reading in result.readings]
    problems = [*_unexpected(file.expect, rows, readings), *(Problem("unreadable", found=u.detail) for u in unreadable)]
    problems += soak_problems(rows.runs, rows.hosts, file.soak)
    # A single device has no links to diagnose.
    alone = rows.spans["all"] == 1 and not any(run.record.diagnosis for run in runs)
    required = Required(readings, problems, strict, strict and not alone, file.expect.roce, file.links)
    valued = [(each.number, each.source) for each in readings if each.source and each.value is not None]
    return Acceptance(
        file=file,
        runs=runs,
        verdict=judge(runs, required),
        results=results,
        devices=measured_devices(rows.hosts, valued, {each.number for each in results if each.requirement.each}),
        coverage=coverage(source for _, source in valued),
        set_aside=[*unreadable, *rows.set_aside],
        differences=differences(runs, rows.hosts),
        troubled=[run for run in rows.runs if _is_troubled(run)],
    )


def judge_recorded(run: Dataset) -> Acceptance:
    """Judges a stored acceptance again, by the requirements that it was given."""
    try:
        file = _recorded_file(run.record.requirements or "")
    except UserError:
        raise damaged(run.path, "'requirements'") from None
    return judge_runs(file, [run])


@lru_cache(maxsize=16)
def _recorded_file(text: str) -> RequirementsFile:
    """A run has its own grid and nominal figures, and the file that `config` names may be gone."""
    file = parse_requirements(Path("requirements"), text)
    return replace(file, options=file.options.model_copy(update={"config": None}))


def _left_out(runs: Sequence[Dataset]) -> set[str]:
    """Returns the hosts that an acceptance did not measure because its diagnosis had dropped them."""
    hosts: set[str] = set()
    for run in (each for each in runs if each.traits.measurements and each.record.diagnosis):
        if dropped := {host for finding in findings_in(run).findings for host in finding.dropped}:
            hosts |= dropped - {host for source in sources(run) for host in source.hosts}
    return hosts


def _is_troubled(run: Dataset) -> bool:
    ended_badly = run.record.status not in (None, "complete") or any(row.status == "failed" for row in run.rows)
    return ended_badly and not run.record.failures


def _unexpected(expect: Expectation, rows: RequiredRows, readings: Sequence[Reading]) -> Iterator[Problem]:
    """Holds the hosts to `expect`. A host that is named in a run, but that nothing was measured on, is not enough."""
    named = spelled_as(expect.host_names, rows.hosts)
    yield from (Problem("absent", (host,), "bad") for host in named if host not in rows.hosts)
    if len(rows.hosts) < expect.host_count and not named:
        yield Problem("few_hosts", found=str(len(rows.hosts)), expected=str(expect.host_count))
    used = [each.source for each in readings if each.source and each.source.row.status != "skipped"]
    judged = {each.host for each in readings}.union(*{source.hosts for source in used})
    if named or len(judged - {""}) < expect.host_count:
        lacking = [host for host in named or rows.hosts if host in rows.hosts and host not in judged]
        yield from (Problem("untested", (host,)) for host in lacking)
    if wanted := expect.devices_per_host:
        counts: dict[tuple[str, ...], int] = {(host,): each.in_job for host, each in rows.hosts.items()}
        for hosts, count in (counts or {(): 0}).items():
            if count < wanted:
                found = str(count or "")
                yield Problem("few_devices", hosts, "bad" if count else "untested", found=found, expected=str(wanted))
    for run in rows.runs:
        for name, allowed in expect.versions.items():
            yield from _other_versions(run, name, allowed)


def _other_versions(run: Dataset, name: str, allowed: Sequence[str]) -> Iterator[Problem]:
    hosts_with: dict[str, list[str]] = {}
    for host in hosts_of(run) or [""]:
        for version in sorted(host_versions(run, host, name)):
            hosts_with.setdefault(version, []).extend([host] if host else [])
    for found, hosts in hosts_with.items():
        if not any(_is_version(found, each) for each in allowed):
            yield Problem("version", tuple(hosts), "bad" if found else "untested", True, name, found, "/".join(allowed))


def _is_version(found: str, wanted: str) -> bool:
    """v8.5 is 8.5.0, as it is in a database, and torch's 2.7.1+cpu is a build of 2.7.1."""

    def plain(version: str) -> str:
        version = version.lower().removeprefix("v")
        while version.endswith(".0"):
            version = version.removesuffix(".0")
        return version

    return bool(found) and plain(wanted) in (plain(found), plain(found.partition("+")[0]))
