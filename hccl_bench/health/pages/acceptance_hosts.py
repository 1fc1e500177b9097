"""Puts into words what an acceptance found about each host, and what it covers."""

from collections.abc import Iterator, Sequence
from typing import Any

from hccl_bench.base.units import format_ranks, format_size
from hccl_bench.documents.coverage_blocks import coverage_text, some_names
from hccl_bench.documents.document import Block, Heading
from hccl_bench.documents.language import labelled, prose, tr
from hccl_bench.documents.titles import case_title
from hccl_bench.health.acceptance.host_facts import Difference
from hccl_bench.health.acceptance.host_verdicts import HostVerdict, Problem
from hccl_bench.health.acceptance.judge import Acceptance
from hccl_bench.health.pages import findings
from hccl_bench.health.pages.acceptance_readings import explanation, figures, pass_or_fail, why_missing
from hccl_bench.health.pages.host_states import HostEntry, and_list, host_tables

_MOST_NAMED = _MOST_DIFFERENCES = 4
_ORDER = ("failed", "untested", "passed")


def hosts_sentence(acceptance: Acceptance) -> str:
    """Returns a sentence such as '62 of 64 hosts passed; n17 and n42 did not.'"""
    failed, untested, passed = ([host.name for host in acceptance.hosts if host.outcome == each] for each in _ORDER)
    if not (total := max(len(acceptance.hosts), acceptance.file.expect.host_count)):
        return ""
    unnamed = total - len(acceptance.hosts)
    if total == 1 and (passed or failed):
        host = acceptance.hosts[0].name
        return tr("The host {host} passed.", host=host) if passed else tr("The host {host} did not pass.", host=host)
    parts = [
        tr("{passed} of {total} hosts passed", passed=len(passed), total=total),
        tr("{hosts} did not", hosts=and_list(failed)) if failed else "",
        tr("no requirement was measured on {hosts}", hosts=and_list(untested)) if untested else "",
        tr("the runs lack {count} more", count=unnamed) if unnamed else "",
    ]
    return tr("{sentence}.", sentence=tr("; ").join(filter(None, parts)))


def coverage_sentence(acceptance: Acceptance) -> str:
    if not acceptance.coverage.devices:
        return ""
    return tr("The verdict covers {devices}.", devices=coverage_text(acceptance.coverage))


def remarks(acceptance: Acceptance) -> Iterator[str]:
    """Yields what a reader must know beside the verdict, even where it fails nothing."""
    if partly := [host for host in acceptance.hosts if 0 < host.measured < host.devices]:
        yield tr("Not every device was measured: {hosts}.", hosts=some_names(list(map(_left_out, partly))))
    yield from map(_difference, acceptance.differences[:_MOST_DIFFERENCES])
    if more := [each.name for each in acceptance.differences[_MOST_DIFFERENCES:]]:
        yield tr("They also differ in {names}.", names=some_names(more))
    if acceptance.troubled:
        yield tr(
            "The measuring failed or ended early in {runs}.", runs=some_names([run.name for run in acceptance.troubled])
        )
    if names := list(dict.fromkeys(each.run for each in acceptance.set_aside if each.rows is None)):
        yield tr("The verdict does not use {runs}.", runs=some_names(names))


def _left_out(host: HostVerdict) -> str:
    if host.left_out:
        return tr("{host} without device {numbers}", host=host.name, numbers=format_ranks(host.left_out))
    return tr("{host} with {count} of {total}", host=host.name, count=host.measured, total=host.devices)


def _difference(difference: Difference) -> str:
    values = [
        tr("{value} on {hosts}", value=value or tr("not set"), hosts=and_list(hosts))
        for value, hosts in list(difference.hosts.items())[:_MOST_NAMED]
    ]
    name = {"devices": tr("their number of devices"), "chip": tr("chip")}.get(difference.name, difference.name)
    return tr("The hosts differ in {name}: {values}.", name=name, values=tr("; ").join(values))


def problem_text(problem: Problem) -> str:
    """Returns a sentence that does not need the host's name."""
    found, expected = problem.found, problem.expected
    if problem.row:
        return tr("Wrong data in {case}: {reason}.", case=case_title(problem.row), reason=problem.row.reason)
    if problem.finding:
        return findings.sentence(problem.finding, problem.locations)
    if problem.kind == "version":
        version = {"name": problem.subject, "expected": expected}
        if found:
            return tr("The file expects {name} {expected}, but it is {found}.", found=found, **version)
        return tr("The file expects {name} {expected}, but the run does not record this version.", **version)
    return {
        "failed_log": tr("The log {log} holds no result: {error}", log=problem.subject, error=found),
        "absent": tr("The file expects this host, but no run is from it."),
        "untested": tr("The file expects this host, but no requirement was measured on it."),
        "few_hosts": tr(
            "The file expects {expected} hosts, but the runs have {found}.", expected=expected, found=found
        ),
        "few_devices": tr(
            "The file expects {expected} devices on each host, but the number in the runs is {found}.",
            expected=expected,
            found=found or tr("not recorded"),
        ),
        "unfinished": tr("The diagnosis did not finish: {error}.", error=found or tr("the run ended first")),
        "undiagnosed": tr("No diagnosis was run, and --strict needs one."),
    }[problem.kind]


def problem_lines(problems: Sequence[Problem]) -> list[str]:
    """Returns a line for each problem, with the hosts that share it in front."""
    hosts: dict[str, dict[str, None]] = {}
    for problem in problems:
        hosts.setdefault(problem_text(problem), {}).update(dict.fromkeys(() if problem.finding else problem.hosts))
    return [labelled(some_names(list(names)), text) if names else text for text, names in hosts.items()]


def host_reasons(host: HostVerdict) -> list[str]:
    """Says why a host did not pass, and what was found on one that did."""
    said = [problem_text(problem) for problem in sorted(host.problems, key=lambda each: not each.fatal)[:_MOST_NAMED]]
    if (weakest := host.weakest) and weakest.outcome != "met" and not any(p.row is weakest.case for p in host.problems):
        said.append(tr("Requirement {number}: {explanation}", number=weakest.number, explanation=explanation(weakest)))
    if host.outcome == "untested":
        said.append(tr("No requirement was measured on it."))
    return list(dict.fromkeys(said))


def _summary(host: HostVerdict) -> str:
    """Gives the first cause of a failure, or else the requirement with the least margin and any finding."""
    problems, weakest = sorted(host.problems, key=lambda each: not each.fatal), host.weakest
    if not weakest or (problems and problems[0].fatal):
        return host_reasons(host)[0]
    case = f"{weakest.number}. {weakest.case.collective}, {format_size(weakest.case.size_bytes)}"
    value, _, margin = figures(weakest)
    figure = why_missing(weakest.gap) if weakest.gap else value if weakest.value is None else f"{value} ({margin})"
    text = labelled(case, figure)
    return prose([tr("{sentence}.", sentence=text), problem_text(problems[0])]) if problems else text


def accepted_hosts(acceptance: Acceptance) -> list[HostEntry]:
    """A host that the diagnosis found slow is not good, even where it passes without --strict."""
    states = {"failed": "bad", "untested": "untested", "passed": "good"}
    return [
        HostEntry(host.name, "bad" if host.problems else states[host.outcome], prose(host_reasons(host)))
        for host in acceptance.hosts
    ]


def host_blocks(acceptance: Acceptance) -> Iterator[Block]:
    """Yields the table of hosts, the worst first."""
    hosts = sorted(acceptance.hosts, key=lambda host: (_ORDER.index(host.outcome), not host.problems, _margin(host)))
    if hosts:
        failed = sum(host.outcome == "failed" for host in hosts)
        notable = sum(host.outcome != "passed" or bool(host.problems) for host in hosts)
        header = [tr("host"), tr("verdict"), tr("devices"), tr("cause, or weakest requirement")]
        yield Heading(tr("Hosts"))
        yield from host_tables(header, "<<><", list(map(_cells, hosts)), failed, notable)


def _margin(host: HostVerdict) -> float:
    weakest = host.weakest
    return float("-inf") if weakest is None or weakest.margin is None else weakest.margin


def _cells(host: HostVerdict) -> list[str]:
    return [
        host.name,
        "-" if host.outcome == "untested" else pass_or_fail(host.outcome == "passed"),
        tr("{met} of {total}", met=host.measured, total=host.devices) if host.devices else "-",
        _summary(host),
    ]


def host_data(host: HostVerdict) -> dict[str, Any]:
    return {
        "host": host.name,
        "outcome": host.outcome,
        "devices": host.devices,
        "devices_measured": host.measured,
        "devices_left_out": list(host.left_out),
        "reasons": host_reasons(host),
    }
