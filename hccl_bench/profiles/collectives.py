"""The collectives of an Ascend profile, over all its ranks."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import read_json_object
from hccl_bench.base.units import name_ranks
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import match_dtype
from hccl_bench.profiles.calls import MAX_METADATA_BYTES, Calls, Group, Kind, read_calls
from hccl_bench.vendor_output.kernel_names import waits_for_all_ranks

MOST_UNEVEN_SIZES = 16  # an expert layer sends another size in every call, so more than these are pooled
MOST_SHAPES = 64  # the same for a fused kernel, whose shapes follow the batch


@dataclass
class Entry:
    """The calls of one operator, dtype, size and group."""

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
    transfer_us: float | None  # the mean of each call's shortest rank
    wait_us: float | None
    last_rank: int | None  # the rank that most often arrived last
    database_us: float | None = None
    median_us: float = 0.0  # over calls, each averaged over its ranks, like the mean
    longest_us: float = 0.0  # of any call on any rank
    shapes: str = ""  # of a fused kernel's inputs


@dataclass
class Profile:
    entries: list[Entry]
    ranks: list[int]
    notes: list[str] = field(default_factory=list)
    unknown_kernels: str = ""  # those that may be communication, and are in no entry


def read_profile(folder: Path, devices: int | None = None) -> Profile:
    calls = read_calls(folder)
    kinds, table = list(calls.kinds), calls.table
    # Kinds that differ only in the group size that some file left out, or in shapes, are one family.
    families: dict[Kind, int] = {}
    family_of = [families.setdefault(kind._replace(group_size=None, shapes=""), len(families)) for kind in kinds]
    table["family"] = np.array(family_of)[table["kind"]]
    entries: list[Entry] = []
    pooled = set()
    remarks: dict[str, list[str]] = {}  # each with the fused operators that it is about
    for _, family in table.groupby("family"):
        kind = max((kinds[number] for number in family["kind"].unique()), key=lambda each: each.group_size or 0)
        if kind.fused:
            entries += _fused_entries(family, kinds, remarks)
            continue
        group = calls.groups.get(kind.group, Group(kind.group[-3:], ()))
        num_devices = kind.group_size or len(group.members) or devices
        scale = _bytes_per_count(kind, num_devices)
        sizes = family["elements"] if scale else family["elements"] * 0
        if _is_uneven(kind) and sizes.nunique() > MOST_UNEVEN_SIZES:
            sizes = _pooled(sizes)
            pooled.add(kind.operator)
        for _, alike in family.assign(elements=sizes).groupby("elements"):
            entries.append(_entry(kind, group, num_devices, int(alike["elements"].iloc[0]) * scale or None, alike))
    profile = Profile(sorted(entries, key=lambda entry: (entry.fused, -entry.total_us)), sorted(calls.folders))
    if pooled:
        profile.notes.append(
            f"the sizes of {', '.join(sorted(pooled))} vary, so calls between two powers of two share a row, "
            "which gives their median size"
        )
    _note_gaps(profile, calls)
    profile.notes += [f"{', '.join(dict.fromkeys(names))}: {remark}" for remark, names in remarks.items()]
    if calls.parts:
        profile.notes.append(f"taken as parts of the calls, and not counted again: {calls.listed(calls.parts)}")
    profile.unknown_kernels = calls.listed(calls.unknown)
    return profile


def _fused_entries(calls: pd.DataFrame, kinds: Sequence[Kind], remarks: dict[str, list[str]]) -> Iterator[Entry]:
    """Yields an entry for each shape of one fused operator. Its calls are paired across ranks by their order."""
    operator, ranks = kinds[calls["kind"].iloc[0]].operator, calls["ranks"]
    paired = ranks.min() == ranks.max() > 1 and waits_for_all_ranks(operator)
    many = calls["kind"].nunique() > MOST_SHAPES
    for remark, holds in {
        "the profile gives no group, so the ranks that ran it are taken as one": paired,
        "the ranks made different numbers of calls, so the times include waiting": ranks.min() < ranks.max(),
        "the ranks differ in their shapes, and a call has those of its largest rank": (
            calls["fewest_elements"].between(1, calls["elements"] - 1).any()
        ),
        "the profile gives no shapes, so calls of different sizes may share a row": not calls["elements"].all(),
        "the shapes vary, so calls between two powers of two share a row, which gives their median shapes": many,
    }.items():
        if holds:
            remarks.setdefault(remark, []).append(operator)
    for _, alike in calls.groupby(_pooled(calls["elements"]) if many else calls["kind"]):
        kind = kinds[alike.sort_values("elements")["kind"].iloc[len(alike) // 2]]
        entry = _entry(kind, Group("", ()), None, None, alike)
        if paired:
            _split_waiting(entry, alike)
        yield entry


def _is_uneven(kind: Kind) -> bool:
    return kind.operator in COLLECTIVES and COLLECTIVES[kind.operator].uneven


def _has_sizes(operator: str) -> bool:
    collective = COLLECTIVES.get(operator)
    return not collective or collective.counted_in_profile or collective.split == "pairs"


def _bytes_per_count(kind: Kind, num_devices: int | None) -> int:
    """Returns 0 where it is unknown. HCCL counts alltoall for one peer, but alltoallv and alltoallvc for all."""
    collective, dtype = COLLECTIVES.get(kind.operator), match_dtype(kind.dtype)
    if not dtype or not _has_sizes(kind.operator):
        return 0
    if collective and collective.split == "pairs" and not collective.uneven:
        return dtype.itemsize * (num_devices or 0)
    return dtype.itemsize


def _pooled(counts: "pd.Series[int]") -> "pd.Series[int]":
    octaves = np.frexp(counts.to_numpy(float))[1]
    return counts.groupby(octaves).transform("median").round().astype("int64")


def _entry(kind: Kind, group: Group, num_devices: int | None, message_bytes: int | None, calls: pd.DataFrame) -> Entry:
    dtype, collective, times = match_dtype(kind.dtype), COLLECTIVES.get(kind.operator), calls["mean_us"]
    entry = Entry(
        operator=kind.operator,
        fused=kind.fused,
        dtype=dtype.name if dtype else "",
        message_bytes=message_bytes,
        group=group.label,
        num_devices=num_devices,
        ranks=group.members,
        calls=len(calls),
        total_us=_rounded(times.sum()),
        mean_us=_rounded(times.mean()),
        transfer_us=None,
        wait_us=None,
        last_rank=None,
        median_us=_rounded(times.median()),
        longest_us=_rounded(calls["longest_us"].max()),
        shapes=kind.shapes,
    )
    # A root, or a sender, may finish first without having come last.
    if collective and collective.single_kernel and not collective.rooted and kind.group and calls["ranks"].min() > 1:
        _split_waiting(entry, calls)
    return entry


def _split_waiting(entry: Entry, calls: pd.DataFrame) -> None:
    """The rank that comes last waits for nobody, so its time is the call's own, and the others' rest is waiting."""
    waits = calls["mean_us"] - calls["shortest_us"]
    entry.transfer_us, entry.wait_us = _rounded(calls["shortest_us"].mean()), _rounded(waits.mean())
    if entry.wait_us:
        entry.last_rank = int(np.bincount(calls["quickest_rank"], weights=waits).argmax())


def _rounded(microseconds: float) -> float:
    return round(float(microseconds), 3)


def _note_gaps(profile: Profile, calls: Calls) -> None:
    plain = [entry for entry in profile.entries if not entry.fused]
    unsized = [entry for entry in plain if entry.message_bytes is None]
    if uncounted := dict.fromkeys(entry.operator for entry in unsized if not _has_sizes(entry.operator)):
        profile.notes.append(f"no sizes for {', '.join(uncounted)}: the profiler's count is not their message size")
    if any(_has_sizes(entry.operator) and not entry.dtype for entry in unsized):
        profile.notes.append(
            f"sizes and dtypes are missing, so calls of different sizes may share a row: "
            f"{_why_unsized(calls.folders.values())}"
        )
    if any(entry.num_devices is None for entry in plain):
        also = ", and alltoall's sizes follow from them" if any(e.operator == "alltoall" for e in unsized) else ""
        profile.notes.append(f"group sizes are missing from this profile{also}; give them with --devices")
    if len(profile.ranks) == 1:
        profile.notes.append("with one rank's profile, times include waiting for the other ranks")
    elif any(entry.wait_us is not None and (entry.num_devices or 1 << 30) > len(profile.ranks) for entry in plain):
        profile.notes.append(
            f"only {name_ranks(profile.ranks)} are profiled, so transfer may still include waiting for others"
        )


def _why_unsized(outputs: Iterable[Path]) -> str:
    level = next(filter(None, map(_level, outputs)), None)
    if level == "Level0":
        return "Level0 does not record them, so profile again at Level1"
    if level:
        return f"this {level} profile has them only in trace_view.json or the .db, so export or copy one of those too"
    return "they are only in trace_view.json or the .db, of a profile at Level1 or higher"


def _level(output: Path) -> str | None:
    """Returns the profiler's level, where the rank's folder records it."""
    for path in (*output.parent.glob("profiler_info*.json"), *output.glob("profiler_info*.json")):
        with contextlib.suppress(UserError, KeyError, TypeError):  # it only words a note
            level = read_json_object(path, MAX_METADATA_BYTES)["config"]["experimental_config"]["_profiler_level"]
            return str(level) if level in ("Level0", "Level1", "Level2") else None
    return None
