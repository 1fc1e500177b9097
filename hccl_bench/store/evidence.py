"""Selects the runs and rows that a verdict may rest on, and returns what it set aside with the reason."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hccl_bench.cases.case import Case
from hccl_bench.cases.identity import differing_fields
from hccl_bench.cases.result import Result
from hccl_bench.store.datasets import RowHosts, rank_locations
from hccl_bench.store.run_folder import Dataset

# report/documents/coverage_blocks.py has the words for each. A caller's own reason is "other", with a detail.
Reason = Literal["probes", "trials", "unreadable", "differs", "other_hosts", "other_hardware", "other"]


@dataclass(frozen=True)
class SetAside:
    """A run, or some of its rows, that a verdict does not rest on."""

    run: str  # its name
    reason: Reason
    detail: str = ""
    rows: int | None = None  # None for the whole run


@dataclass(frozen=True)
class Coverage:
    """The hardware on which rows were measured. Logs and databases may name no host."""

    hosts: tuple[str, ...] = ()
    devices: int = 0


class Source(NamedTuple):
    row: Result
    run: Dataset
    hosts: tuple[str, ...]  # those that the row's ranks were on, as far as the run says

    @property
    def host(self) -> str:
        """Returns the one host that all the row's ranks were on, or an empty string."""
        return self.hosts[0] if len(self.hosts) == 1 else ""


class NearMiss(NamedTuple):
    """A row of the wanted operation, device count and size, which is another case all the same."""

    source: Source
    fields: list[str]  # those in which it differs


@dataclass
class Match:
    found: list[Source] = field(default_factory=list)  # of any status
    near_misses: list[NearMiss] = field(default_factory=list)  # the nearest first
    sizes: list[int] = field(default_factory=list)  # all that the operation has on this many devices

    @property
    def set_aside(self) -> list[SetAside]:
        counts = Counter((miss.source.run.name, ", ".join(miss.fields)) for miss in self.near_misses)
        return [SetAside(run, "differs", names, rows) for (run, names), rows in sorted(counts.items())]


def unfit(run: Dataset) -> SetAside | None:
    """Returns why a run's rows are no measurements, or None if they are."""
    if run.traits.measurements:
        return None
    return SetAside(run.name, "probes" if run.traits.probes else "trials")


class Evidence:
    """The runs that count, and an index of their rows. `objection` can set aside more runs, for a caller's reason."""

    def __init__(self, runs: Sequence[Dataset], objection: Callable[[Dataset], SetAside | None] | None = None) -> None:
        self.runs: list[Dataset] = []
        self.set_aside: list[SetAside] = []
        self._rows: dict[tuple[str, int], dict[int, list[Source]]] = {}
        for run in runs:
            if aside := unfit(run) or (objection and objection(run)):
                self.set_aside.append(aside)
                continue
            self.runs.append(run)
            for source in sources(run):
                sizes = self._rows.setdefault((source.row.collective, source.row.num_devices), {})
                sizes.setdefault(source.row.size_bytes, []).append(source)

    @property
    def hosts(self) -> list[str]:
        """Returns every host of the runs that count, whether or not anything was measured on it."""
        return sorted({host for run in self.runs for host in hosts_of(run)})

    def match(self, case: Case, ignoring: tuple[str, ...] = ()) -> Match:
        """Finds the rows of the same case. The fields in `ignoring` need not agree."""
        sizes = self._rows.get((case.collective, case.num_devices), {})
        match, curve = Match(sizes=sorted(sizes)), case.curve
        for source in sizes.get(case.size_bytes, ()):
            if names := differing_fields(curve, source.row.curve, ignoring):
                match.near_misses.append(NearMiss(source, names))
            else:
                match.found.append(source)
        match.near_misses.sort(key=lambda miss: (len(miss.fields), miss.fields))
        return match


def hosts_of(run: Dataset) -> list[str]:
    """Returns a run's hosts. hccl_test's logs name none, so the tag `host` can."""
    located = [location.host for location in rank_locations(run).values()]
    tagged = [run.record.tags["host"]] if run.record.tags.get("host") else []
    return list(dict.fromkeys(located or run.record.hosts or tagged))


def sources(run: Dataset) -> list[Source]:
    """Returns each row of a run with its hosts. After a resumption elsewhere, a row names both possible hosts."""
    named, everywhere = RowHosts(run), tuple(hosts_of(run))
    if not rank_locations(run):
        return [Source(row, run, everywhere) for row in run.rows]
    return [Source(row, run, named.names(row.ranks)) for row in run.rows]


def coverage(used: Iterable[Source]) -> Coverage:
    """Counts the hosts and devices that took part in these rows. A device that several runs used counts once."""
    groups = {(id(each.run), each.row.ranks, each.row.num_devices): each for each in used}
    runs = {id(each.run): each.run for each in groups.values()}
    located = {key: _devices(run) for key, run in runs.items()}
    devices: set[tuple[tuple[str, ...], int]] = set()
    for (run, ranks, count), source in groups.items():
        if ranks and all(rank in located[run] for rank in ranks):
            devices |= {located[run][rank] for rank in ranks}
        else:
            devices |= {(source.hosts, rank) for rank in ranks or range(count)}
    return Coverage(tuple(sorted({host for hosts, _ in devices for host in hosts if host})), len(devices))


def _devices(run: Dataset) -> dict[int, tuple[tuple[str, ...], int]]:
    """Returns each rank's host and device. A rank on the CPU counts as a device, numbered within its host."""
    devices: dict[int, tuple[tuple[str, ...], int]] = {}
    seen = Counter[str]()
    for rank, at in sorted(rank_locations(run).items()):
        devices[rank] = (at.host,), next(each for each in (at.physical, at.device, seen[at.host]) if each is not None)
        seen[at.host] += 1
    return devices


def measured_coverage(runs: Iterable[Dataset]) -> Coverage:
    """Counts the hosts and devices on which these runs measured anything with a right result."""
    return coverage(source for run in runs for source in sources(run) if source.row.status == "ok")
