"""Sums the calls of an Ascend profile, over all its ranks, into a row for each operator, size and group."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import match_dtype
from hccl_bench.profiles.calls import Calls, Kind, PeerWait, Uncounted, read_calls
from hccl_bench.profiles.causes import CAUSES, FIXED_COST_US, Cause, Straggler, split_calls
from hccl_bench.profiles.links import Delay, Group, Link
from hccl_bench.vendor_output.profiler_files import read_level

MOST_UNEVEN_SIZES = 16  # an expert layer sends another size in every call, so more than these are pooled
MOST_SHAPES = 64  # the same for a fused kernel, whose shapes follow the batch

# page.py has a note for each.
Remark = Literal[
    "pooled_sizes", "size_from_links", "one_group", "uneven_calls", "uneven_shapes", "no_shapes", "pooled_shapes"
]


@dataclass
class Entry:
    """The calls of one operator, dtype, size and group. The fields are the columns of the CSV and JSON."""

    operator: str
    fused: bool
    dtype: str
    message_bytes: int | None
    group: str
    num_devices: int | None
    ranks: tuple[int, ...]
    calls: int
    total_us: float  # per rank, averaged over the ranks profiled
    mean_us: float
    transfer_us: float | None  # `shortest_us`, where that is known to hold no waiting
    wait_us: float | None
    last_rank: int | None  # the rank that caused the most waiting
    database_us: float | None = None
    median_us: float = 0.0  # over calls, each averaged over its ranks, like the mean
    longest_us: float = 0.0  # of any call on any rank
    shapes: str = ""  # of a fused kernel's inputs
    transit_us: float | None = None
    idle_us: float | None = None
    link_gb_s: float | None = None  # of one link, while data moved on it
    link_mb: float | None = None  # what the busiest rank moved over all its links in one call
    shortest_us: float | None = None  # the mean of each call's shortest rank
    database_ratio: float | None = None  # `mean_us` over `database_us`


@dataclass
class Spending:
    """What an average rank of the profile spends on one entry. A rank outside the entry's group spends nothing."""

    entry: Entry
    calls: float
    causes: dict[Cause, float]  # in microseconds
    whole_group: bool


@dataclass
class Profile:
    folder: Path
    ranks: list[int]
    spending: list[Spending] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    lost_in_transit_us: float = 0.0  # what slow links cost an average rank, where the profiler counts it as transit
    lost_elsewhere_us: float = 0.0  # the same for links on other streams, whose time it counts as idle or waiting
    idle_us: dict[int, float] = field(default_factory=dict)  # by rank
    straggler: Straggler | None = None
    longest_wait: PeerWait | None = None
    settings: dict[int, dict[str, str]] = field(default_factory=dict)  # by rank
    level: str | None = None
    remarks: dict[Remark, list[str]] = field(default_factory=dict)  # each with the operators that it is about
    parts: dict[str, Uncounted] = field(default_factory=dict)  # kernels that belong to calls in the entries
    unknown: dict[str, Uncounted] = field(default_factory=dict)  # kernels that may communicate, and are in no entry
    database_device: str | None = None  # None without a database

    @property
    def entries(self) -> list[Entry]:
        return [each.entry for each in self.spending]

    def remark(self, remark: Remark, operator: str) -> None:
        if operator not in self.remarks.setdefault(remark, []):
            self.remarks[remark].append(operator)


def read_profile(folder: Path, devices: int | None = None) -> Profile:
    """`devices` is the size of the groups for which the profile records none."""
    calls = read_calls(folder)
    kinds = list(calls.kinds)
    profile = Profile(folder, sorted(calls.folders), settings=calls.settings, parts=calls.parts, unknown=calls.unknown)
    profile.level = next(filter(None, map(read_level, calls.folders.values())), None)
    sizes = _group_sizes(calls, devices, profile)
    profile.links, delays = calls.links.judge(calls.groups, {k.group: n for k, n in zip(kinds, sizes, strict=True)})
    split = split_calls(calls.table, kinds, sizes, profile.links)
    profile.straggler, profile.idle_us, profile.longest_wait = split.straggler, split.idle_us, calls.longest_wait
    _add_link_delays(profile, delays, split.groups)

    # Kinds that differ only in the group size that some file left out, or in shapes, are one family.
    families: dict[Kind, int] = {}
    family_of = [families.setdefault(kind._replace(group_size=None, shapes=""), len(families)) for kind in kinds]
    for _, family in split.calls.groupby(np.array(family_of)[split.calls["kind"]]):
        number = max(family["kind"].unique(), key=sizes.__getitem__)
        if (kind := kinds[number]).fused:
            profile.spending += _fused_entries(profile, family, kinds)
        else:
            group = calls.groups.get(kind.group, Group(kind.group[-3:], ()))
            profile.spending += _plain_entries(profile, family, kind, group, sizes[number] or None)
    profile.spending.sort(key=lambda each: (each.entry.fused, -each.entry.total_us))
    return profile


def _add_link_delays(profile: Profile, delays: Sequence[Delay], groups: pd.DataFrame) -> None:
    for group in {delay.group for delay in delays}.intersection(groups.index):
        own = [delay for delay in delays if delay.group == group]
        lost_us, usual_us = sum(delay.us for delay in own), sum(delay.usual_us for delay in own)
        in_transit = min(max(float(groups["transit"][group]) - usual_us, 0), lost_us)
        weight = int(groups["ranks"][group]) / len(profile.ranks)
        profile.lost_in_transit_us += in_transit * weight
        profile.lost_elsewhere_us += (lost_us - in_transit) * weight


def _group_sizes(calls: Calls, devices: int | None, profile: Profile) -> list[int]:
    """Returns the size of each kind's group, or 0. A fused kernel names no group, so it may span all the ranks."""
    recorded: dict[str, int] = defaultdict(int, {name: len(group.members) for name, group in calls.groups.items()})
    recorded |= {kind.group: kind.group_size for kind in calls.kinds if kind.group and kind.group_size}
    meshes, sizes = calls.links.mesh_sizes(), []
    for kind in calls.kinds:
        size = kind.group_size or recorded[kind.group] or devices or (calls.world_size if kind.fused else 0)
        if not size and kind.group in meshes:
            profile.remark("size_from_links", kind.operator)
        sizes.append(size or meshes.get(kind.group, 0))
    return sizes


def _plain_entries(
    profile: Profile, calls: pd.DataFrame, kind: Kind, group: Group, devices: int | None
) -> Iterator[Spending]:
    """Yields an entry for each size. Without sizes, the bytes on the links tell the calls apart."""
    scale = _bytes_per_count(kind, devices)
    sizes = calls["elements"] if scale else (calls["most_link_mb"].fillna(0).clip(upper=1e12) * 1e6).round()
    if (_is_uneven(kind) or not scale) and sizes.nunique() > MOST_UNEVEN_SIZES:
        sizes = _pooled(sizes)
        profile.remark("pooled_sizes", kind.operator)
    for size, alike in calls.groupby(sizes):
        spending = _summed(profile, kind, alike)
        entry = spending.entry
        entry.group, entry.ranks, entry.num_devices = group.label, group.members, devices
        entry.message_bytes = int(str(size)) * scale or None if scale else None
        yield spending


def _fused_entries(profile: Profile, calls: pd.DataFrame, kinds: Sequence[Kind]) -> Iterator[Spending]:
    """Yields an entry for each shape of one fused operator."""
    many = calls["kind"].nunique() > MOST_SHAPES
    remarks: dict[Remark, object] = {
        "one_group": calls["paired"].any(),
        "uneven_calls": calls["ranks"].nunique() > 1,
        "uneven_shapes": calls["fewest_elements"].between(1, calls["elements"] - 1).any(),
        "no_shapes": not calls["elements"].all(),
        "pooled_shapes": many,
    }
    for remark in filter(remarks.get, remarks):
        profile.remark(remark, kinds[calls["kind"].iloc[0]].operator)
    for _, alike in calls.groupby(_pooled(calls["elements"]) if many else calls["kind"]):
        yield _summed(profile, kinds[alike.sort_values("elements")["kind"].iloc[len(alike) // 2]], alike)


def _is_uneven(kind: Kind) -> bool:
    return kind.operator in COLLECTIVES and COLLECTIVES[kind.operator].uneven


def has_sizes(operator: str) -> bool:
    collective = COLLECTIVES.get(operator)
    return not collective or collective.counted_in_profile or collective.split == "pairs"


def _bytes_per_count(kind: Kind, num_devices: int | None) -> int:
    """Returns 0 where it is unknown. HCCL counts alltoall for one peer, but alltoallv and alltoallvc for all."""
    collective, dtype = COLLECTIVES.get(kind.operator), match_dtype(kind.dtype)
    if not dtype or not has_sizes(kind.operator):
        return 0
    if collective and collective.split == "pairs" and not collective.uneven:
        return dtype.itemsize * (num_devices or 0)
    return dtype.itemsize


def _pooled(counts: "pd.Series[int]") -> "pd.Series[int]":
    octaves = np.frexp(counts.to_numpy(float))[1]
    return counts.groupby(octaves).transform("median").round().astype("int64")


def _summed(profile: Profile, kind: Kind, calls: pd.DataFrame) -> Spending:
    dtype, times, whole_group = match_dtype(kind.dtype), calls["mean_us"], bool(calls["whole_group"].all())
    entry = Entry(
        operator=kind.operator,
        fused=kind.fused,
        dtype=dtype.name if dtype else "",
        message_bytes=None,
        group="",
        num_devices=None,
        ranks=(),
        calls=len(calls),
        total_us=round(float(times.sum()), 3),
        mean_us=round(float(times.mean()), 3),
        transfer_us=None,
        wait_us=_mean(calls["wait_us"]),
        last_rank=None,
        median_us=round(float(times.median()), 3),
        longest_us=round(float(calls["longest_us"].max()), 3),
        shapes=kind.shapes,
        transit_us=_mean(calls["transit_us"]),
        idle_us=_mean(calls["idle_us"]),
    )
    if link_us := calls["link_us"].sum():
        entry.link_gb_s = round(float(calls["link_mb"].sum() * 1e3 / link_us), 4)
        entry.link_mb = _mean(calls["most_link_mb"], digits=6)
    if len(paired := calls[calls["paired"]]):
        entry.shortest_us = round(float(paired["shortest_us"].mean()), 3)
        idle_or_waiting = (entry.idle_us or 0) > max(FIXED_COST_US, entry.shortest_us / 2)
        entry.transfer_us = entry.shortest_us if whole_group and not idle_or_waiting else None
        if paired["late_us"].any():
            entry.last_rank = int(np.bincount(paired["last_rank"], paired["late_us"]).argmax())
    weights = calls["ranks"].to_numpy() / len(profile.ranks)
    causes = {cause: float(calls[cause].to_numpy() @ weights) for cause in CAUSES}
    return Spending(entry, float(weights.sum()), causes, whole_group)


def _mean(values: "pd.Series[float]", digits: int = 3) -> float | None:
    """Returns the mean of the known values, or None if there is none."""
    return None if math.isnan(mean := float(values.mean())) else round(mean, digits)
