"""Gives the hosts' states as a sentence, a table, gauges, JSON and hostfiles."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hccl_bench.base.errors import printable
from hccl_bench.documents.coverage_blocks import some_names
from hccl_bench.documents.document import Block, Check, Details, Gauge, Paragraph, Table
from hccl_bench.documents.language import comma_list, prose, tr
from hccl_bench.health.acceptance.required_rows import Gap
from hccl_bench.health.finding_kinds import DOUBTS, symptom_words
from hccl_bench.health.pages.reasons import first_few, problem_lines, problem_text
from hccl_bench.health.verdict import STATES, HostVerdict, Problem, Verdict
from hccl_bench.ranks.launchers.hostfile import HostLine, spelled_as
from hccl_bench.store.diagnosis_record import State

_MOST_NAMED = 4
_MOST_REASONS = 3  # of one host
_LONGEST_REASON = 500  # in a hostfile
_LEAST_UNFOLDED, _MOST_UNFOLDED = 16, 40


@dataclass(frozen=True)
class HostEntry:
    name: str
    state: State
    reason: str = ""
    ratio: float | None = None  # as in HostTests


class Reasons:
    """Words each problem once, since thousands of hosts may share it. `said` are sentences that stand elsewhere."""

    def __init__(self, said: Collection[str] = ()) -> None:
        self._said = said
        self._texts: dict[int, str] = {}

    def of(self, host: HostVerdict) -> list[str]:
        """Says why a host is not good. Of its unmet requirements, only the first is given."""
        problems = [each for each in host.problems if each.state != "good"]
        unmet = (each for each in problems if each.reading and each.reading.gap != Gap("left_out"))
        first_unmet = next(unmet, None)
        chosen = [each for each in problems if each is first_unmet or not each.reading] or problems[:1]
        return list(dict.fromkeys(map(self._text, chosen[:_MOST_REASONS])))

    def _text(self, problem: Problem) -> str:
        if id(problem) not in self._texts:
            text = problem_text(problem)
            self._texts[id(problem)] = _briefly(problem) if problem.finding and text in self._said else text
        return self._texts[id(problem)]


def _briefly(problem: Problem) -> str:
    assert problem.finding
    if problem.state == "bad" or problem.finding.hint in DOUBTS:
        return tr("It {symptom}.", symptom=symptom_words(problem.finding.symptom))
    if problem.finding.symptom == "split":
        return tr("It is cut off from the largest set of hosts.")
    if problem.finding.kind == "link":
        return tr("It is left out to clear a link.")
    return tr("It was in a group that failed.")


def host_entries(verdict: Verdict) -> list[HostEntry]:
    reasons = Reasons()
    return [HostEntry(host.name, host.state, prose(reasons.of(host)), host.ratio) for host in verdict.hosts]


def and_list(names: Sequence[str]) -> str:
    """Lists a few names with 'and' before the last, and counts the rest of many."""
    if not 1 < len(names) <= _MOST_NAMED:
        return some_names(names)
    return tr("{names} and {last}", names=comma_list(names[:-1]), last=names[-1])


def hosts_sentence(verdict: Verdict) -> str:
    """Returns sentences such as '62 of 64 hosts passed. n17 and n42 failed.', or nothing for a single host."""
    if (total := len(verdict.hosts)) < 2:
        return ""
    bad, untested, good = ([host.name for host in verdict.hosts if host.state == state] for state in STATES)
    parts = [
        tr("{good:,} of {total:,} hosts passed.", good=len(good), total=total)
        if bad or untested
        else tr("All {total:,} hosts passed.", total=total),
        tr("{hosts} failed.", hosts=and_list(bad)) if bad else "",
        tr("{hosts} could not be tested.", hosts=and_list(untested)) if untested else "",
    ]
    return prose(parts)


def host_tables(
    header: Sequence[str], align: str, rows: Sequence[Sequence[str]], bad: int, notable: int
) -> Iterator[Block]:
    """Lays out rows whose first `bad` are bad, and whose first `notable` need a look. One screen stays unfolded."""
    shown = min(max(notable, _LEAST_UNFOLDED), _MOST_UNFOLDED)
    if len(rows) <= shown + _MOST_NAMED:  # so few are not worth a fold
        shown = len(rows)
    yield Table(header, rows[:shown], align, range(min(bad, shown)))
    if rows[shown:]:
        text = tr("The table shows the worst {shown} of {total:,} hosts.", shown=shown, total=len(rows))
        yield Paragraph(text, quiet=True)
    if more := rows[shown:notable]:
        summary = tr("{count:,} more hosts that need a look", count=len(more))
        yield Details(summary, [Table(header, more, align, range(max(bad - shown, 0)))])
    if others := rows[max(shown, notable) :]:
        yield Details(tr("The other {count:,} hosts, which passed", count=len(others)), [Table(header, others, align)])


def hosts_data(verdict: Verdict) -> list[dict[str, Any]]:
    return [
        {"host": host.name, "state": host.state, "reason": host.reason, "ratio": host.ratio}
        for host in host_entries(verdict)
    ]


def host_gauges(verdict: Verdict) -> Iterator[Gauge]:
    counts = Counter(host.state for host in verdict.hosts)
    asked = {host for each in verdict.examined if each.run.record.hardware for host in each.devices}
    for state in STATES:
        yield Gauge("hosts", "The number of hosts in each state.", counts[state], {"state": state})
    for host in verdict.hosts:
        labels = {"host": host.name}
        yield Gauge("host_good", "1 for a good host, and 0 for a bad or untested one.", host.state == "good", labels)
        yield Gauge("host_bad", "1 for a host that has a fault of its own.", host.state == "bad", labels)
        if host.ratio is not None:
            meaning = "The usual time of the links of a host's slowest device, divided by that of healthy ones."
            yield Gauge("host_link_time_ratio", meaning, host.ratio, labels)
        unchecked = {device for each in host.problems if each.unchecked for device in each.devices}
        if unchecked or host.name in asked:
            meaning = "The number of a host's devices of which npu-smi and hccn_tool could not check everything."
            yield Gauge("host_unchecked_devices", meaning, len(unchecked), labels)
    if shares := [each.diagnosis.under_load for each in verdict.examined if each.diagnosis.under_load]:
        yield Gauge("under_load_ratio", "The share of its bandwidth that a link keeps under load.", min(shares))


def hardware_checks(verdict: Verdict) -> Iterator[Check]:
    """Yields a test case where the vendor's tools were asked. It is skipped if they do not apply to some part."""
    problems = verdict.of_kind("unchecked", "network_untested")
    if problems or any(each.run.record.hardware for each in verdict.examined):
        message = " ".join(first_few(problem_lines(problems)))
        failed = any(each.fatal for each in problems)
        yield Check("the hardware is checked", "failed" if failed else "skipped" if problems else "passed", message)


def host_lists(
    hosts: Sequence[HostEntry], hostfile: Sequence[HostLine], why_untested: str = ""
) -> tuple[str, str, str]:
    """Returns the good, the bad and the untested hosts, in the form of the hostfile that was given.

    A host of the hostfile that has no entry is untested.
    """
    lines = {host.name: host.text for host in hostfile}
    entries: dict[str, list[HostEntry]] = {name: [] for name in lines}
    # n1#2 is a second host named n1, and a hostfile cannot tell the two apart.
    for host, name in zip(hosts, spelled_as((host.name.partition("#")[0] for host in hosts), lines), strict=True):
        entries.setdefault(name, []).append(host)
    texts: dict[State, list[str]] = {state: [] for state in STATES}
    for name, found in entries.items():
        worst = min(found, key=lambda host: STATES.index(host.state), default=HostEntry(name, "untested", why_untested))
        line = lines.get(name) or printable(name)
        if name not in lines and " " in name:  # no launcher can use it, as with 'number 4' for a host that never came
            line = f"# {line}"
        if worst.state != "good":
            line += f"  # {printable(worst.reason or 'It was not tested.')[:_LONGEST_REASON]}"
        texts[worst.state].append(f"{line}\n")
    return "".join(texts["good"]), "".join(texts["bad"]), "".join(texts["untested"])
