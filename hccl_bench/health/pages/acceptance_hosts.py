"""Puts into words what an acceptance found about each host, and what it covers."""

from collections.abc import Collection, Iterator
from typing import Any

from hccl_bench.base.units import format_ranks, format_size
from hccl_bench.documents.coverage_blocks import coverage_text, some_names
from hccl_bench.documents.document import Block, Heading
from hccl_bench.documents.language import labelled, prose, tr
from hccl_bench.health.acceptance.host_facts import Difference, MeasuredDevices
from hccl_bench.health.acceptance.judge import Acceptance
from hccl_bench.health.acceptance.readings import worst
from hccl_bench.health.pages.acceptance_readings import figures, pass_or_fail, why_missing
from hccl_bench.health.pages.hosts import Reasons, and_list, host_tables
from hccl_bench.health.pages.reasons import not_checked
from hccl_bench.health.verdict import STATES, HostVerdict

_MOST_NAMED = _MOST_DIFFERENCES = 4
_ORDER = ("failed", "untested", "passed")


def hosts_sentence(acceptance: Acceptance) -> str:
    """Returns a sentence such as '62 of 64 hosts passed; n17 and n42 did not.'"""
    hosts = acceptance.verdict.hosts
    failed, untested, passed = ([host.name for host in hosts if host.outcome == each] for each in _ORDER)
    if not (total := max(len(hosts), acceptance.file.expect.host_count)):
        return ""
    unnamed = total - len(hosts)
    if total == 1 and passed:
        return tr("The host {host} passed.", host=passed[0])
    if total == 1 and failed:
        return tr("The host {host} did not pass.", host=failed[0])
    parts = [
        tr("{passed} of {total} hosts passed", passed=len(passed), total=total),
        tr("{hosts} did not", hosts=and_list(failed)) if failed else "",
        tr("{hosts} could not be judged", hosts=and_list(untested)) if untested else "",
        tr("the runs lack {count} more", count=unnamed) if unnamed else "",
    ]
    return tr("{sentence}.", sentence=tr("; ").join(filter(None, parts)))


def coverage_sentence(acceptance: Acceptance) -> str:
    if not acceptance.coverage.devices:
        return ""
    return tr("The verdict covers {devices}.", devices=coverage_text(acceptance.coverage))


def remarks(acceptance: Acceptance) -> Iterator[str]:
    """Yields what a reader must know beside the verdict, even where it fails nothing."""
    if slow := [host.name for host in acceptance.verdict.hosts if host.outcome == "passed" and host.state != "good"]:
        yield tr("{hosts} passed only without --strict, and will not be listed as good.", hosts=and_list(slow))
    yield from not_checked(acceptance.verdict)
    if partly := [_left_out(name, own) for name, own in acceptance.devices.items() if 0 < own.measured < own.present]:
        yield tr("Not every device was measured: {hosts}.", hosts=some_names(partly))
    yield from map(_difference, acceptance.differences[:_MOST_DIFFERENCES])
    if more := [each.name for each in acceptance.differences[_MOST_DIFFERENCES:]]:
        yield tr("They also differ in {names}.", names=some_names(more))
    if acceptance.troubled:
        yield tr(
            "The measuring failed or ended early in {runs}.", runs=some_names([run.name for run in acceptance.troubled])
        )
    if names := list(dict.fromkeys(each.run for each in acceptance.set_aside if each.rows is None)):
        yield tr("The verdict does not use {runs}.", runs=some_names(names))


def _left_out(host: str, devices: MeasuredDevices) -> str:
    if devices.left_out:
        return tr("{host} without device {numbers}", host=host, numbers=format_ranks(devices.left_out))
    return tr("{host} with {count} of {total}", host=host, count=devices.measured, total=devices.present)


def _difference(difference: Difference) -> str:
    values = [
        tr("{value} on {hosts}", value=value or tr("not set"), hosts=and_list(hosts))
        for value, hosts in list(difference.hosts.items())[:_MOST_NAMED]
    ]
    name = {"devices": tr("their number of devices"), "chip": tr("chip")}.get(difference.name, difference.name)
    return tr("The hosts differ in {name}: {values}.", name=name, values=tr("; ").join(values))


def _summary(host: HostVerdict, reasons: Reasons) -> str:
    """Gives the gravest problem, or else the requirement with the least margin and any tolerated finding."""
    gravest = host.problems[0] if host.problems else None
    if not host.readings or (host.outcome != "passed" and gravest and not gravest.reading):
        return reasons.of(host)[0]
    reading = gravest.reading if gravest and gravest.reading else worst(host.readings)
    case = f"{reading.number}. {reading.case.collective}, {format_size(reading.case.size_bytes)}"
    value, _, margin = figures(reading)
    figure = why_missing(reading.gap) if reading.gap else value if reading.value is None else f"{value} ({margin})"
    text = labelled(case, figure)
    if host.outcome == "passed" and host.state != "good":
        return prose([tr("{sentence}.", sentence=text), reasons.of(host)[0]])
    return text


def host_blocks(acceptance: Acceptance, said: Collection[str]) -> Iterator[Block]:
    """Yields the table of hosts, the worst first. `said` are the sentences that the page has elsewhere."""
    hosts = sorted(acceptance.verdict.hosts, key=lambda h: (_ORDER.index(h.outcome), STATES.index(h.state), _margin(h)))
    reasons, rows = Reasons(said), []
    for host in hosts:
        devices = acceptance.devices.get(host.name, MeasuredDevices())
        word = tr("not tested") if host.outcome == "untested" else pass_or_fail(host.outcome == "passed")
        measured = tr("{met} of {total}", met=devices.measured, total=devices.present) if devices.present else "-"
        rows.append([host.name, word, measured, _summary(host, reasons)])
    if hosts:
        failed, notable = sum(host.outcome == "failed" for host in hosts), sum(host.state != "good" for host in hosts)
        header = [tr("host"), tr("verdict"), tr("devices"), tr("cause, or weakest requirement")]
        yield Heading(tr("Hosts"))
        yield from host_tables(header, "<<><", rows, failed, notable)


def _margin(host: HostVerdict) -> float:
    margin = worst(host.readings).margin if host.readings else None
    return float("-inf") if margin is None else margin


def hosts_data(acceptance: Acceptance) -> Iterator[dict[str, Any]]:
    reasons = Reasons()
    for host in acceptance.verdict.hosts:
        devices = acceptance.devices.get(host.name, MeasuredDevices())
        yield {
            "host": host.name,
            "outcome": host.outcome,
            "state": host.state,
            "devices": devices.present,
            "devices_measured": devices.measured,
            "devices_left_out": list(devices.left_out),
            "reasons": reasons.of(host),
        }
