"""Ties the curve of a group to its host. With --groups all or `each: host`, a curve is stored by its ranks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from hccl_bench.base.units import format_ranks
from hccl_bench.cases.case import Curve
from hccl_bench.cases.identity import curve_identity
from hccl_bench.documents.coverage_blocks import some_names
from hccl_bench.documents.language import comma_list, tr
from hccl_bench.documents.titles import curve_labels
from hccl_bench.faults.hardware_text import place_text
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.store.past_runs import PastRun

Device = tuple[str, int]  # a host, and the physical id or, on the CPU, the rank's position on the host


def with_steady_ranks(runs: Sequence[PastRun]) -> list[PastRun]:
    """Renumbers the groups inside a host, so that a curve stays with its host when the hostfile changes.

    A device keeps the rank that it has in the later runs. One that never comes again keeps its own rank if that is
    free, so a replaced host continues the curve of the one before it.
    """
    ranks: dict[Device, int] = {}
    spare = count(max((rank + 1 for run in runs for rank in run.locations), default=0))
    steady = []
    for run in reversed(runs):
        devices, taken = _devices(run), set[int]()
        for rank, device in sorted(devices.items(), key=lambda each: each[1] not in ranks):
            if ranks.setdefault(device, rank) in taken:
                ranks[device] = next(spare)
            taken.add(ranks[device])
        steady.append(_renumbered(run, {rank: ranks[device] for rank, device in devices.items()}))
    return steady[::-1]


def _devices(run: PastRun) -> dict[int, Device]:
    seen: Counter[str] = Counter()
    devices = {}
    for rank, at in run.locations.items():
        devices[rank] = at.host, seen[at.host] if at.physical is None else at.physical
        seen[at.host] += 1
    return devices


def _renumbered(run: PastRun, new: Mapping[int, int]) -> PastRun:
    if all(old == rank for old, rank in new.items()):
        return run
    curves = [
        replace(curve, ranks=tuple(new[rank] for rank in curve.ranks)) if len(group_hosts(curve, run)) == 1 else curve
        for curve in run.rows.curves
    ]
    own = {curve_identity(after): before.ranks for before, after in zip(run.rows.curves, curves, strict=True)}
    return replace(run, rows=run.rows._replace(curves=curves), own_ranks=own)


def _members(curve: Curve, run: PastRun) -> list[RankLocation]:
    ranks = run.own_ranks.get(curve_identity(curve), curve.ranks)
    return [run.locations[rank] for rank in ranks] if all(rank in run.locations for rank in ranks) else []


def group_hosts(curve: Curve, run: PastRun) -> list[str]:
    """Returns the hosts of a group's curve in this run. Any other curve has none."""
    return list(dict.fromkeys(at.host for at in _members(curve, run)))


def title_in(curve: Curve, run: PastRun) -> str:
    """Returns a curve's title, with the hosts that its group had in this run."""
    labels, members, hosts = curve_labels(curve), _members(curve, run), group_hosts(curve, run)
    if hosts and "groups" in labels:
        devices = [at.physical for at in members if at.physical is not None]
        if len(members) == sum(at.host in hosts for at in run.locations.values()):
            labels["groups"] = tr("host {host}", host=hosts[0]) if len(hosts) == 1 else some_names(hosts)
        elif len(hosts) == 1 and devices:
            labels["groups"] = place_text(hosts[0], devices)
        else:
            ranks = format_ranks([at.rank for at in members], most=4)
            labels["groups"] = tr("{hosts} (ranks {ranks})", hosts=some_names(hosts), ranks=ranks)
    collective, *others = labels.values()
    return f"{collective} {comma_list(others)}"
