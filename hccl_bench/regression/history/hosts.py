"""Follows hosts over diagnoses and acceptances: their verdicts, and the figures of their links, light and counters."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hccl_bench.documents.language import LANGUAGES, speaking
from hccl_bench.health.acceptance.judge import judge_recorded
from hccl_bench.health.pages.reasons import problem_text
from hccl_bench.health.verdict import Examined, Problem, Verdict, judge
from hccl_bench.regression.history.change_points import Levels
from hccl_bench.regression.history.link_times import (
    LINKS_BETWEEN,
    LINKS_INSIDE,
    LinkTimes,
    Port,
    link_times,
    slower_with_old_partners,
)
from hccl_bench.regression.history.worsening import LEAST_READINGS, RECENT, find_rises
from hccl_bench.store.clusters import CLUSTER_TAG
from hccl_bench.store.diagnosis_record import State
from hccl_bench.store.past_runs import PastRun
from hccl_bench.store.run_folder import read_run
from hccl_bench.store.run_record import RunRecord

LIGHT = "light"
# The counters that are followed, each with a growth per day that is too small to mean anything.
_IDLE_RATES = {"link_downs": 0.1, "damaged_frames": 10, "hccs_errors": 10}
_LEAST_FACTOR = 10  # by which a counter must grow faster than before
_LEAST_DB, _LEAST_SUDDEN_DB = 2.0, 3.0  # of light lost; a new module at either end makes a step that may mean nothing
_DARK_MW = 1e-4  # the least that a module can tell
_DAY_SECONDS = 86400


class Fault(NamedTuple):
    """Why a host was bad in one run."""

    cause: str  # the finding's symptom, or else the kind of the problem
    sentence: dict[str, str]  # by language; the problem itself would keep its whole run in memory


@dataclass(frozen=True)
class HostsInRun:
    run: PastRun
    states: dict[str, State]
    faults: dict[str, Fault]
    figures: dict[str, tuple[list[str], list[int | None], Levels]]  # by measure: the hosts, devices and values
    links: dict[str, LinkTimes]  # by measure
    size_bytes: int  # with which its links were timed


@dataclass(frozen=True)
class Worsening:
    measure: str
    device: int | None
    before: float  # a ratio of times, dBm, or a count per day
    now: float
    since: PastRun
    runs: list[PastRun]
    values: Levels


@dataclass
class HostHistory:
    name: str
    cluster: str  # the tag, if its runs have one
    verdicts: list[tuple[PastRun, State]] = field(default_factory=list)  # the oldest first
    faults: list[tuple[PastRun, Fault]] = field(default_factory=list)
    followed: set[str] = field(default_factory=set)  # the measures of which it has enough readings
    worsening: list[Worsening] = field(default_factory=list)

    def count(self, state: State) -> int:
        return sum(own == state for _, own in self.verdicts)

    @property
    def causes(self) -> dict[str, int]:
        return dict(Counter(fault.cause for _, fault in self.faults).most_common())

    @property
    def still_bad(self) -> bool:
        """Says whether it has not been good since it was last bad."""
        return next((state for _, state in reversed(self.verdicts) if state != "untested"), None) == "bad"

    @property
    def in_doubt(self) -> bool:
        return bool(self.worsening) or self.still_bad or self.verdicts[-1][1] != "good"


def hosts_in(run: PastRun, whole: RunRecord) -> HostsInRun | None:
    """Judges a diagnosis or an acceptance as its own command did. Returns None for any other run."""
    if whole.requirements is not None:
        verdict = judge_recorded(read_run(run.about.path, whole)).verdict
    elif whole.traits.probes and whole.diagnosis:  # of its many rows, only those with wrong data count
        verdict = judge(
            [read_run(run.about.path, whole) if run.rows.count("wrong") else replace(run.about, record=whole)]
        )
    else:
        return None
    return summary_of(run, verdict)


def summary_of(run: PastRun, verdict: Verdict) -> HostsInRun:
    states, faults = {}, {}
    for host in verdict.hosts:
        # A file may expect hosts that this job was never given. A name with a space stands for an unknown host.
        if " " in host.name or any(problem.kind == "absent" for problem in host.problems):
            continue
        states[host.name] = host.state
        if host.state == "bad":
            faults[host.name] = _fault(host.problems[0])
    examined = verdict.examined[0]
    links = dict(link_times(run, examined.locations))
    by_port = {measure: each.best for measure, each in links.items()} | dict(_hardware_figures(examined))
    figures = {}
    for measure, values in by_port.items():
        if own := [(host, device, value) for (host, device), value in values.items() if host in states]:
            hosts, devices, numbers = zip(*own, strict=True)
            figures[measure] = list(hosts), list(devices), np.array(numbers, float)
    return HostsInRun(run, states, faults, figures, links, examined.diagnosis.size_bytes)


def _fault(problem: Problem) -> Fault:
    sentence = {}
    for language in LANGUAGES:
        with speaking(language):
            sentence[language] = problem_text(problem)
    return Fault(problem.finding.symptom if problem.finding else problem.kind, sentence)


def _hardware_figures(examined: Examined) -> Iterator[tuple[str, dict[Port, float]]]:
    hosts = examined.run.record.hardware.hosts if examined.run.record.hardware else {}
    yield LIGHT, {Port(host, device): mw for host, own in hosts.items() for device, mw in own.light_mw.items()}
    for kind in _IDLE_RATES:
        yield (
            kind,
            {Port(host, n): each for host, own in hosts.items() for n, each in own.counters.get(kind, {}).items()},
        )


def follow_hosts(screenings: Sequence[HostsInRun], threshold: float) -> list[HostHistory]:
    """Returns the hosts, and first those that need a look. The runs are oldest first, and `threshold` is a fraction."""
    hosts: dict[tuple[str, str], HostHistory] = {}
    by_name: list[dict[str, HostHistory]] = []  # for each run
    for each, clusters in zip(screenings, _clusters(screenings), strict=True):
        by_name.append({})
        for name, cluster in clusters.items():
            if (cluster, name) not in hosts:
                hosts[cluster, name] = HostHistory(name, cluster)
            host = by_name[-1][name] = hosts[cluster, name]
            host.verdicts.append((each.run, each.states[name]))
            host.faults += [(each.run, each.faults[name])] if name in each.faults else []
    for measure in (LINKS_BETWEEN, LINKS_INSIDE, LIGHT, *_IDLE_RATES):
        _follow_measure(measure, screenings, by_name, threshold)
    return sorted(
        hosts.values(), key=lambda host: (not host.still_bad, not host.worsening, not host.in_doubt, -len(host.faults))
    )


def _clusters(screenings: Sequence[HostsInRun]) -> list[dict[str, str]]:
    """Gives each run's hosts their cluster, since two clusters may use the same names.

    In a run without the tag, a host belongs to its cluster from the other runs, if it has only one.
    """
    tags = [each.run.about.record.tags.get(CLUSTER_TAG, "") for each in screenings]
    tags_of: dict[str, set[str]] = {}
    for each, tag in zip(screenings, tags, strict=True):
        for name in each.states if tag else ():
            tags_of.setdefault(name, set()).add(tag)
    only = {name: min(own) for name, own in tags_of.items() if len(own) == 1}
    return [
        {name: tag or only.get(name, "") for name in each.states} for each, tag in zip(screenings, tags, strict=True)
    ]


def _follow_measure(
    measure: str, screenings: Sequence[HostsInRun], by_name: Sequence[dict[str, HostHistory]], threshold: float
) -> None:
    """Adds to each host what has become worse in this measure."""
    is_link = measure in (LINKS_BETWEEN, LINKS_INSIDE)
    readings: dict[tuple[int, int | None, int], tuple[HostHistory, list[int], list[float]]] = {}
    for place, each in enumerate(screenings):
        names, devices, values = each.figures.get(measure, ([], [], np.empty(0)))
        size = each.size_bytes if is_link else 0  # a small message hides a slow link
        for name, device, value in zip(names, devices, values.tolist(), strict=True):
            host = by_name[place][name]
            if (key := (id(host), device, size)) not in readings:
                readings[key] = host, [], []
            readings[key][1].append(place)
            readings[key][2].append(value)
    days = np.array([each.run.started.timestamp() / _DAY_SECONDS for each in screenings])
    series = [_figures(measure, np.array(places), np.array(own), days) for _, places, own in readings.values()]
    scale = _scale(measure, threshold)
    rises = find_rises([scale.level(figures) for _, figures in series], scale.least, scale.best, scale.sudden)
    # Only the size of a device's latest reading says how it is now.
    latest = {key[:2]: key for key in sorted(readings, key=lambda key: readings[key][1][-1])}
    for key, (places, figures), rise in zip(readings, series, rises, strict=True):
        if latest[key[:2]] != key or len(figures) < LEAST_READINGS:
            continue
        host = readings[key][0]
        host.followed.add(measure)
        if rise and is_link:
            links = [screenings[place].links[measure] for place in places]
            before, now = links[: rise.since], links[rise.since :][-RECENT:]
            rise = (
                rise if slower_with_old_partners(Port(host.name, key[1]), before, now, (1 + threshold) ** 0.5) else None
            )
        if rise:
            runs = [screenings[place].run for place in places]
            levels = scale.figure(rise.before), scale.figure(rise.now)
            host.worsening.append(Worsening(measure, key[1], *levels, runs[rise.since], runs, figures))


def _figures(measure: str, places: Levels, values: Levels, days: Levels) -> tuple[list[int], Levels]:
    """Turns what was read into what is shown: a ratio as it is, light as dBm, and a counter as its growth per day."""
    if measure == LIGHT:
        values = 10 * np.log10(np.maximum(values, _DARK_MW))
    elif measure in _IDLE_RATES:
        grown, elapsed = np.diff(values), np.diff(days[places.astype(int)])
        grown = np.where(grown < 0, values[1:], grown)  # it was cleared, and has counted at least this since
        places, values = places[1:][elapsed > 0], np.maximum(grown, 0)[elapsed > 0] / elapsed[elapsed > 0]
    known = np.isfinite(values)
    return places[known].tolist(), values[known]


class _Scale(NamedTuple):
    """Maps a measure's figures to levels, on which more is worse."""

    least: float  # the smallest rise that counts
    offset: float | None  # a level is the logarithm of the figure plus this; without it, the figure's negative
    best: float = -math.inf
    sudden: float = 0

    def level(self, figures: Levels) -> Levels:
        return -figures if self.offset is None else np.log(figures + self.offset)

    def figure(self, level: float) -> float:
        return -level if self.offset is None else max(round(math.exp(level) - self.offset, 6), 0.0)


def _scale(measure: str, threshold: float) -> _Scale:
    if measure == LIGHT:
        return _Scale(_LEAST_DB, None, sudden=_LEAST_SUDDEN_DB)
    if measure in _IDLE_RATES:
        return _Scale(math.log(_LEAST_FACTOR), _IDLE_RATES[measure])
    # A link that beats the usual ones had a near partner, so it is no loss if that partner leaves.
    return _Scale(math.log1p(threshold), 0, best=0)
