"""Finds the rows that answer a required case, or says what is lacking."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import Case
from hccl_bench.cases.identity import differing_fields
from hccl_bench.cases.result import Result
from hccl_bench.hardware.devices import is_ascend_name
from hccl_bench.hardware.expectations import family_of
from hccl_bench.hardware.topology import Topology, tier_of
from hccl_bench.health.acceptance.host_facts import host_devices, run_options, spans
from hccl_bench.health.acceptance.requirements import Requirement, RequirementsFile
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.device_naming import requested_topology
from hccl_bench.plan.env_axis import env_values
from hccl_bench.plan.scenario import Request
from hccl_bench.store.datasets import rank_locations
from hccl_bench.store.evidence import Evidence, NearMiss, SetAside, Source, hosts_of
from hccl_bench.store.run_folder import NOT_REACHED, Dataset
from hccl_bench.timing.modes import is_lower_bound

# These fields need not simply be equal. `RequiredRows` has a rule for each.
_OPEN = ("ranks", "algorithm", "env", "timing", "call_path", "topology_tier", "groups")


class Gap(NamedTuple):
    """Why a required figure is missing."""

    kind: str
    detail: str = ""
    values: tuple[Any, ...] = ()  # of the column `detail`, in the rows that came nearest


Found = list[Source] | Gap


def swept_settings(run: Dataset) -> set[str] | None:
    """Returns the variables that the user varied with --env, or None where the run does not say."""
    if run.traits.env_is_setting:
        return set()
    if not run.traits.first_hand or run.record.plan is None:
        return None
    options = run_options(run)
    return {name for sweep in (options, *options.sweeps) for name in sweep.env}


def under_own_settings(row: Result, swept: set[str] | None) -> bool:
    """Says whether the row ran with the cluster's own settings, or only with ones that hccl-bench had to raise."""
    return not row.env or (swept is not None and not swept.intersection(env_values(row.env)))


class RequiredRows:
    """Matches rows to the cases of one requirements file. It remembers the rows that it passed over."""

    def __init__(self, file: RequirementsFile, runs: Sequence[Dataset], left_out: Collection[str] = ()) -> None:
        self._file, self._left_out = file, left_out
        self._evidence = Evidence(runs, self._other_hardware)
        self.runs = self._evidence.runs
        self.hosts = host_devices(runs)  # of the runs that were set aside too, so that no host is forgotten
        self._swept = {id(run): swept_settings(run) for run in self.runs if any(row.env for row in run.rows)}
        self._locations = {id(run): rank_locations(run) for run in self.runs}
        self._passed_over: dict[int, NearMiss] = {}
        self._used: set[int] = set()

    @cached_property
    def topology(self) -> Topology | None:
        """The file's own grid and nominal figures. They count in place of those that a run was made with."""
        file = self._file
        try:
            return requested_topology(Request(file.options, file.flagged, file.path.parent))
        except UserError:
            if any(each.tiers or each.min_of_nominal for each in file.requirements):
                raise
            return None

    @cached_property
    def spans(self) -> dict[str, int]:
        """The numbers of devices that `devices: host` and `devices: all` stand for."""
        largest = max((row.num_devices for run in self.runs for row in run.rows if _tried(row)), default=0)
        known = spans(self.hosts, self._file.expect.devices_per_host)
        in_job = known["all"] - sum(self.hosts[host].in_job for host in self._left_out if host in self.hosts)
        return {"host": known["host"] or largest or 1, "all": max(in_job or known["all"], largest, 1)}

    @property
    def meant_for_several_hosts(self) -> bool:
        return bool(self._left_out or self._file.links.min_gb_s or self._file.expect.host_count > 1)

    @property
    def set_aside(self) -> list[SetAside]:
        """The runs that do not count, and the rows that came close to a required case but answered none."""
        unused = (miss for key, miss in self._passed_over.items() if key not in self._used)
        counts = Counter((miss.source.run.name, ", ".join(miss.fields)) for miss in unused)
        rows = [SetAside(run, "differs", names, count) for (run, names), count in sorted(counts.items())]
        return self._evidence.set_aside + rows

    def answers(self, case: Case, requirement: Requirement) -> list[tuple[str, Found]]:
        """Returns the rows for a case, each time with the host that they answer for under `each: host`."""
        match = self._evidence.match(case, _OPEN)
        alike, missed = [], list(match.near_misses)
        for source in match.found:
            if fields := self._differing(case, requirement, source):
                missed.append(NearMiss(source, fields))
            else:
                alike.append(source)
        alike, others = self._preferred(case, requirement, alike, missed)
        missed = sorted(others, key=lambda miss: (len(miss.fields), miss.fields))
        self._passed_over |= {id(miss.source.row): miss for miss in missed}
        lacking = _nearest(missed) or _other_sizes(case, match.sizes)
        answers: list[tuple[str, Found]]
        if requirement.each:
            answers = self._by_host(case, alike, missed, lacking)
        elif requirement.span == "host" and not (self.hosts or self._file.expect.devices_per_host):
            answers = [("", Gap("no_hosts"))]
        else:
            answers = [("", _tried_if_any(alike) or lacking)]
        self._used |= {id(each.row) for _, found in answers if not isinstance(found, Gap) for each in found}
        return answers

    def tier_in_file(self, source: Source) -> int | None:
        """Returns the tier that a row spans in the file's grid, since a tier's number means nothing without a grid."""
        row, own, wanted = source.row, source.run.topology, self.topology
        if not own or not wanted or own.grid[1:] == wanted.grid[1:]:
            return row.topology_tier
        located = self._locations[id(source.run)]
        if self._spans_hosts(source) and own.by_host and not source.run.on_cpu:
            return 0
        if row.ranks and all(rank in located for rank in row.ranks):
            places = [located[rank].place for rank in row.ranks]
        else:  # as for an imported log, the ranks are taken to be consecutive
            places = [0, row.num_devices - 1]
        return tier_of((1 + max(places), *wanted.grid[1:]), places)

    def _other_hardware(self, run: Dataset) -> SetAside | None:
        options = self._file.options
        device = options.device_name or (self.topology.device if self.topology else None)
        for backend, measured in sorted({(row.backend, row.device) for row in run.rows}):
            if backend and options.backend not in ("auto", backend):
                return SetAside(run.name, "other_hardware", f"{backend} != {options.backend}")
            if device and is_ascend_name(device) and is_ascend_name(measured):
                families = {family_of(device.upper()), family_of(measured)}
                if len(families - {"Ascend"}) > 1:  # that is the family of a chip which is not known
                    return SetAside(run.name, "other_hardware", f"{measured} != {device}")
        return None

    def _differing(self, case: Case, requirement: Requirement, source: Source) -> list[str]:
        """Returns those of the fields in _OPEN in which a row differs from the required case."""
        row, named = source.row, requirement.model_fields_set
        # Other backends have no call for some plain collectives. A fused operator is never stood in for.
        only_form = row.algorithm == "composed" and case.collective in COLLECTIVES and row.backend != "hccl"
        same_form = "algorithm" not in differing_fields(case.curve, row.curve, ("ranks",))
        agrees = {
            "algorithm": same_form or (only_form and "algorithm" not in named),
            "env": under_own_settings(row, self._swept.get(id(source.run))),
            "timing": self._file.timing == row.timing or not (self._file.timing or is_lower_bound(row)),
            "call_path": row.call_path == case.call_path or "calls" not in named or not source.run.traits.first_hand,
            "groups": row.groups in (case.groups, "alone" if case.groups == "one" else "") or bool(requirement.each),
            "topology_tier": case.topology_tier is None or self.tier_in_file(source) == case.topology_tier,
            "ranks": not (requirement.within_host and self._spans_hosts(source)),
        }
        return [name for name, agreed in agrees.items() if not agreed]

    def _spans_hosts(self, source: Source) -> bool:
        """Says whether a row's group is on several hosts. Where an imported row has no ranks, its tier tells."""
        return len(source.hosts) > 1 and (bool(source.row.ranks) or source.row.topology_tier == 0)

    def _preferred(
        self, case: Case, requirement: Requirement, alike: list[Source], missed: list[NearMiss]
    ) -> tuple[list[Source], list[NearMiss]]:
        """Chooses among rows that all fit. Returns those that count, and all that do not."""
        # Within a run: the usual way to call, and for a host the rows in which all groups ran at once.
        for name in ("call_path", "groups"):
            exact = {id(each.run) for each in alike if getattr(each.row, name) == getattr(case, name)}
            fits = [getattr(each.row, name) == getattr(case, name) or id(each.run) not in exact for each in alike]
            alike, missed = _parted(alike, fits, name, missed)
        if case.topology_tier is None:  # neighbouring ranks, as `run` takes them
            innermost: dict[object, int] = {}
            for each in alike:
                if each.row.topology_tier is not None and _placed(each.row):
                    scope = _tier_scope(each, requirement)
                    innermost[scope] = max(each.row.topology_tier, innermost.get(scope, 0))
            fits = [
                each.row.topology_tier in (None, innermost.get(_tier_scope(each, requirement), each.row.topology_tier))
                or each.row.ranks == tuple(range(case.num_devices))
                for each in alike
            ]
            alike, missed = _parted(alike, fits, "topology_tier", missed)
        # The same ranks of the same hosts are the same links, whatever number another grid gives their tier.
        groups = {(each.hosts, each.row.ranks) for each in alike if each.row.ranks}
        others = []
        for miss in missed:
            if miss.fields == ["topology_tier"] and (miss.source.hosts, miss.source.row.ranks) in groups:
                alike.append(miss.source)
            else:
                others.append(miss)
        return alike, others

    def _by_host(
        self, case: Case, alike: list[Source], missed: list[NearMiss], lacking: Gap
    ) -> list[tuple[str, Found]]:
        """Gives every host an answer. Rows that name no host are judged too, since they may be any host's."""
        own: dict[str, list[Source]] = {}
        nameless: dict[int, list[Source]] = {}
        for source in alike:
            if owners := [source.host] if source.host else [] if _placed(source.row) else hosts_of(source.run):
                for host in owners:
                    own.setdefault(host, []).append(source)
            else:
                nameless.setdefault(id(source.run), []).append(source)
        near: dict[str, list[NearMiss]] = {}
        for miss in missed:
            near.setdefault(miss.source.host, []).append(miss)
        answers: list[tuple[str, Found]] = []
        for host, devices in self.hosts.items():
            found: Found = _tried_if_any(own.get(host, []))
            if host in self._left_out and not found:
                found = Gap("left_out")
            elif 0 < devices.in_job < case.num_devices and not any(_tried(each.row) for each in own.get(host, ())):
                found = Gap("few_devices", values=(devices.in_job,))
            answers.append((host, found or _nearest(near.get(host, [])) or (Gap("not_on_host") if alike else lacking)))
        if not self.hosts:
            answers.append(("", Gap("no_hosts") if alike else lacking))
        return answers + [("", _tried_if_any(found)) for found in nameless.values()]


def _parted(
    sources: list[Source], fits: list[bool], name: str, missed: list[NearMiss]
) -> tuple[list[Source], list[NearMiss]]:
    pairs = list(zip(sources, fits, strict=True))
    return [each for each, fit in pairs if fit], missed + [NearMiss(each, [name]) for each, fit in pairs if not fit]


def _tier_scope(source: Source, requirement: Requirement) -> object:
    """Returns a key that is equal for rows whose tier numbers can be compared."""
    topology = source.run.topology
    grid = topology.grid[1:] if topology and source.row.ranks else id(source.run)
    return grid, source.host if requirement.each else ""


def _nearest(missed: list[NearMiss]) -> Gap | None:
    if not missed:
        return None
    name = missed[0].fields[0]
    if name == "ranks":
        return Gap("across_hosts")
    rows = [miss.source.row for miss in missed if miss.fields == missed[0].fields]
    values = tuple(dict.fromkeys(getattr(row, name) for row in rows))
    return Gap("only_composed") if values == ("composed",) else Gap("column", name, values)


def _other_sizes(case: Case, sizes: list[int]) -> Gap:
    return Gap("size", values=(min(sizes, key=lambda size: abs(size - case.size_bytes)),)) if sizes else Gap("no_rows")


def _tried_if_any(found: list[Source]) -> list[Source]:
    """Drops the rows of runs that never tried the case, if another run did. A failed row is kept."""
    return [each for each in found if _tried(each.row)] or found


def _tried(row: Result) -> bool:
    return row.status != "skipped" and row.reason != NOT_REACHED


def _placed(row: Result) -> bool:
    """Says whether a row is of a real group. The planner also writes a skipped row where no such group exists."""
    return bool(row.ranks) or row.status != "skipped"
