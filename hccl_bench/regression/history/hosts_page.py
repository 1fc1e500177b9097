"""Gives the hosts of a history as sentences, tables, plots, test cases, gauges and JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from hccl_bench.base.units import format_ranks
from hccl_bench.documents.coverage_blocks import some_names
from hccl_bench.documents.document import (
    Block,
    Bullets,
    Check,
    Details,
    Figures,
    Gauge,
    Heading,
    Paragraph,
    Plot,
    Table,
)
from hccl_bench.documents.language import comma_list, current, labelled, prose, tr
from hccl_bench.documents.wording import count_runs
from hccl_bench.faults.hardware_text import counter_name, place_text
from hccl_bench.health.finding_kinds import symptom_words
from hccl_bench.health.verdict import STATES
from hccl_bench.regression.history.hosts import LIGHT, HostHistory, Worsening
from hccl_bench.regression.history.link_times import LINKS_BETWEEN, LINKS_INSIDE
from hccl_bench.regression.history.plot import figure_svg
from hccl_bench.regression.history.worsening import LEAST_READINGS
from hccl_bench.store.past_runs import PastRun

_MOST_ROWS, _MOST_LINES, _MOST_PLOTS = 20, 10, 24

Hosts = Sequence[HostHistory]


def _names(hosts: Hosts) -> list[str]:
    """Adds the cluster to a name that several hosts have."""
    uses = Counter(host.name for host in hosts)
    return [f"{host.name} ({host.cluster})" if uses[host.name] > 1 and host.cluster else host.name for host in hosts]


def _day(run: PastRun) -> str:
    return f"{run.started:%Y-%m-%d}"


def host_sentences(hosts: Hosts, runs: int) -> Iterator[str]:
    if not hosts:
        return
    named = list(zip(_names(hosts), hosts, strict=True))
    ever, tested = sum(bool(host.faults) for host in hosts), sum(bool(h.faults or h.count("good")) for h in hosts)
    counts = {"runs": count_runs(runs), "bad": ever, "total": tested}
    if ever:
        yield tr("Of the tested hosts, {bad:,} of {total:,} had a fault at some time in {runs}.", **counts)
    elif tested:
        yield tr("No host was bad in {runs}.", **counts)
    if names := [name for name, host in named if host.still_bad]:
        yield tr("Still bad when last tested: {hosts}.", hosts=some_names(names))
    if names := [name for name, host in named if not host.still_bad and host.verdicts[-1][1] == "untested"]:
        yield tr("Untested in their latest run: {hosts}.", hosts=some_names(names))
    if names := [name for name, host in named if host.worsening]:
        yield tr("Getting worse: {hosts}.", hosts=some_names(names))
    elif any(host.followed for host in hosts):
        yield tr("No host is getting worse in what could be followed.")
    else:
        yield tr("There are too few readings to tell whether a host is getting worse.")


def _cause_words(cause: str) -> str:
    return {
        "requirement": tr("missed a requirement"),
        "slow_links": tr("had links below the limit"),
        "ports_down": tr("had a port down"),
        "few_devices": tr("had too few devices"),
        "version": tr("had another version"),
    }.get(cause) or symptom_words(cause)


def _measure_words(measure: str) -> tuple[str, str]:
    """Returns a measure's name and its unit."""
    ratio = tr("ratio to the usual time")
    return {
        LINKS_BETWEEN: (tr("links between hosts"), ratio),
        LINKS_INSIDE: (tr("links inside the host"), ratio),
        LIGHT: (tr("received light"), "dBm"),
    }.get(measure) or (counter_name(measure), tr("count per day"))


def _figure(measure: str, value: float) -> str:
    if measure in (LINKS_BETWEEN, LINKS_INSIDE):
        return f"{value:.2f}x"
    if measure == LIGHT:
        return f"{value:.1f} dBm"
    return tr("{count}/day", count=f"{value:,.0f}" if value >= 10 else f"{value:.2g}")


def _worst_of_each_measure(host: HostHistory) -> Iterator[tuple[Worsening, list[int]]]:
    """Yields each measure's largest change, with all the devices that share the measure's change."""
    for measure in dict.fromkeys(each.measure for each in host.worsening):
        alike = [each for each in host.worsening if each.measure == measure]
        devices = sorted(each.device for each in alike if each.device is not None)
        yield max(alike, key=lambda each: abs(each.now - each.before)), devices


def _worsening_rows(name: str, host: HostHistory) -> Iterator[list[str]]:
    for worst, devices in _worst_of_each_measure(host):
        figures = (_figure(worst.measure, value) for value in (worst.before, worst.now))
        yield [name, format_ranks(devices) or "-", _measure_words(worst.measure)[0], *figures, _day(worst.since)]


def _verdict_row(name: str, host: HostHistory) -> list[str]:
    words = {"bad": tr("bad"), "untested": tr("not tested"), "good": tr("good")}
    run, state = host.verdicts[-1]
    causes: Counter[str] = Counter(_cause_words(fault.cause) for _, fault in host.faults)
    why = comma_list(f"{cause} ({count:,})" for cause, count in causes.most_common())
    counts = (f"{count:,}" for count in (len(host.verdicts), host.count("bad"), host.count("untested")))
    return [name, *counts, words[state], _day(run), why]


def _folded(header: list[str], rows: list[list[str]], align: str, shown: int, alarming: int) -> Iterator[Block]:
    if shown:
        yield Table(header, rows[:shown], align, range(min(alarming, shown)))
    if more := rows[shown:]:
        yield Paragraph(tr("The page and the JSON list {count:,} more.", count=len(more)), quiet=True)
        yield Details(tr("The other rows"), [Table(header, more, align, range(max(alarming - shown, 0)))])


def host_blocks(hosts: Hosts) -> Iterator[Block]:
    if not hosts:
        return
    named = list(zip(_names(hosts), hosts, strict=True))
    yield Heading(tr("Hosts"))
    notable = sum(bool(host.in_doubt or host.faults) for host in hosts)
    header = [tr("host"), tr("runs"), tr("bad"), tr("untested"), tr("latest"), tr("date"), tr("why it was bad")]
    shown = len(hosts) if len(hosts) <= _MOST_LINES else min(max(notable, 1), _MOST_ROWS)
    yield from _folded(
        header, [_verdict_row(*each) for each in named], "<>>><><", shown, sum(h.still_bad for h in hosts)
    )
    if lines := [_last_fault(name, host) for name, host in named if host.faults]:
        yield Bullets(lines[:_MOST_LINES])
    if more := lines[_MOST_LINES:]:
        yield Details(tr("The last fault of the other hosts"), [Bullets(more)])
    if rows := [row for each in named for row in _worsening_rows(*each)]:
        yield Heading(tr("Getting worse"))
        header = [tr("host"), tr("device"), tr("what"), tr("before"), tr("now"), tr("since")]
        yield from _folded(header, rows, "<<<>>>", min(len(rows), _MOST_ROWS), 0)
    yield Paragraph(_coverage(hosts), quiet=True)
    if rows:
        yield Figures(tr("Hosts over time"), _plots(named))


def _last_fault(name: str, host: HostHistory) -> str:
    run, fault = host.faults[-1]
    when = tr("{host} was last bad on {date}, in {run}", host=name, date=_day(run), run=run.name)
    return labelled(when, fault.sentence[current()])


def _coverage(hosts: Hosts) -> str:
    followed = Counter(measure for host in hosts for measure in host.followed)
    counts = comma_list(f"{_measure_words(measure)[0]} ({count:,})" for measure, count in sorted(followed.items()))
    needed = tr("A figure is followed once it has {count} readings.", count=LEAST_READINGS)
    return prose([needed, tr("Followed, with the number of hosts: {counts}.", counts=counts) if counts else ""])


def _plots(named: Sequence[tuple[str, HostHistory]]) -> list[Block]:
    plots: list[Block] = []
    for name, worst in [(name, worst) for name, host in named for worst, _ in _worst_of_each_measure(host)][
        :_MOST_PLOTS
    ]:
        what, unit = _measure_words(worst.measure)
        place = name if worst.device is None else place_text(name, [worst.device])
        plots += [Heading(labelled(place, what), 3), Plot(partial(figure_svg, worst.runs, worst.values, unit))]
    return plots


def host_checks(hosts: Hosts) -> Iterator[Check]:
    """Yields a skipped test case for each host that needs a look, since a host never sets the exit code."""
    for name, host in zip(_names(hosts), hosts, strict=True):
        said = [_last_fault(name, host)] if host.still_bad else []
        said += [
            f"Getting worse since {since}: {what}, from {before} to {now}."
            for _, _, what, before, now, since in _worsening_rows(name, host)
        ]
        if said:
            yield Check(f"host {name}", "skipped", " ".join(said))


def host_gauges(hosts: Hosts) -> Iterator[Gauge]:
    for host in hosts:
        labels = {"host": host.name, "cluster": host.cluster}
        for state in STATES:
            meaning = "The number of runs in which a host had each state."
            yield Gauge("host_runs", meaning, host.count(state), labels | {"state": state})
        for measure in sorted(host.followed):
            count = sum(each.measure == measure for each in host.worsening)
            meaning = "The number of a host's devices on which a measure is getting worse."
            yield Gauge("host_worsening_devices", meaning, count, labels | {"measure": measure})


def hosts_data(hosts: Hosts) -> list[dict[str, Any]]:
    return [
        {
            "host": host.name,
            "cluster": host.cluster,
            "runs": len(host.verdicts),
            **{state: host.count(state) for state in STATES},
            "state": host.verdicts[-1][1],
            "last_run": host.verdicts[-1][0].name,
            "causes": host.causes,
            "faults": [
                {"run": run.name, "cause": each.cause, "reason": each.sentence["en"]} for run, each in host.faults
            ],
            "followed": sorted(host.followed),
            "worsening": list(map(_worsening_data, host.worsening)),
        }
        for host in hosts
    ]


def _worsening_data(found: Worsening) -> dict[str, Any]:
    figures = {"before": round(found.before, 3), "now": round(found.now, 3)}
    return {"measure": found.measure, "device": found.device, **figures, "since": found.since.name}
