"""Holds what a diagnosis and an acceptance both end with: each host as good, bad or untested, with the reason."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hccl_bench.documents.coverage_blocks import some_names
from hccl_bench.documents.document import Block, Details, Gauge, Paragraph, Table
from hccl_bench.documents.language import comma_list, tr

STATES = ("bad", "untested", "good")  # the worst first
_MOST_NAMED = 4
_LEAST_UNFOLDED, _MOST_UNFOLDED = 16, 40


@dataclass(frozen=True)
class HostEntry:
    name: str
    state: str
    reason: str = ""
    ratio: float | None = None  # the time of its slowest links, divided by that of healthy ones


def and_list(names: Sequence[str]) -> str:
    """Lists a few names with 'and' before the last, and counts the rest of many."""
    if not 1 < len(names) <= _MOST_NAMED:
        return some_names(names)
    return tr("{names} and {last}", names=comma_list(names[:-1]), last=names[-1])


def host_tables(
    header: Sequence[str], align: str, rows: Sequence[Sequence[str]], bad: int, notable: int
) -> Iterator[Block]:
    """Lays out rows whose first `bad` are bad, and whose first `notable` need a look. One screen stays unfolded."""
    shown = min(max(notable, _LEAST_UNFOLDED), _MOST_UNFOLDED)
    yield Table(header, rows[:shown], align, range(min(bad, shown)))
    if rows[shown:]:
        text = tr("The table shows the worst {shown} of {total:,} hosts.", shown=shown, total=len(rows))
        yield Paragraph(text, quiet=True)
    if more := rows[shown:notable]:
        summary = tr("{count:,} more hosts that need a look", count=len(more))
        yield Details(summary, [Table(header, more, align, range(max(bad - shown, 0)))])
    if others := rows[max(shown, notable) :]:
        yield Details(tr("The other {count:,} hosts, which passed", count=len(others)), [Table(header, others, align)])


def hosts_data(hosts: Sequence[HostEntry]) -> list[dict[str, Any]]:
    return [{"host": host.name, "state": host.state, "reason": host.reason, "ratio": host.ratio} for host in hosts]


def host_gauges(hosts: Sequence[HostEntry]) -> Iterator[Gauge]:
    counts = Counter(host.state for host in hosts)
    for state in STATES:
        yield Gauge("hosts", "The number of hosts in each state.", counts[state], {"state": state})
    for host in hosts:
        labels = {"host": host.name}
        yield Gauge("host_good", "1 for a good host, and 0 for a bad or untested one.", host.state == "good", labels)
        if host.ratio is not None:
            meaning = "The time of a host's slowest links, divided by that of healthy ones."
            yield Gauge("host_link_time_ratio", meaning, host.ratio, labels)
