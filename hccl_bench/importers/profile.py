"""The collectives of an Ascend profile, over all its ranks."""

import re
from array import array
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import read_json_object
from hccl_bench.base.units import name_ranks
from hccl_bench.importers.kernel_files import communicator_id, output_folders, stream_kernels
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import match_dtype

MAX_METADATA_BYTES = 64 << 20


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


@dataclass
class Profile:
    entries: list[Entry]
    ranks: list[int]
    notes: list[str] = field(default_factory=list)


class _Kind(NamedTuple):
    operator: str
    fused: bool
    dtype: str
    elements: int | None
    group: str
    group_size: int | None


class _Group(NamedTuple):
    label: str
    members: tuple[int, ...]


def read_profile(folder: Path, devices: int | None = None) -> Profile:
    if not folder.is_dir():
        raise UserError(f"{folder}: not a folder; give a profile's folder, such as one that ends in _ascend_pt")
    outputs = output_folders(folder)
    if not outputs:
        raise UserError(
            f"{folder}: no kernel_details.csv, trace_view.json, communication.json or profiler .db under it"
        )
    kinds: dict[_Kind, int] = {}
    groups: dict[str, _Group] = {}
    # A call takes 24 bytes here, which is what keeps a huge trace within bounds.
    keys, durations, kind_of, rank_of = array("q"), array("d"), array("i"), array("i")
    numbers: dict[int, Path] = {}
    for index, output in enumerate(outputs):
        rank = _rank_number(output, index)
        if numbers.setdefault(rank, output) != output:
            raise UserError(f"{numbers[rank]} and {output} are both rank {rank}; give the folder of one profiling run")
        named = _named_groups(output)
        groups |= named
        ids: dict[str, set[str]] = {}
        local: dict[_Kind, int] = {}
        first = len(keys)
        for kernel in stream_kernels(output, ids):
            kind = _Kind(kernel.operator, kernel.fused, kernel.dtype, kernel.count, kernel.group, kernel.group_size)
            keys.append(hash(kernel.name))
            durations.append(kernel.duration_us)
            kind_of.append(local.setdefault(kind, len(local)))
            rank_of.append(rank)
        full = [kind._replace(group=_full_id(kind.group, ids, named)) for kind in local]
        if full:
            own_kinds, own_keys = np.frombuffer(kind_of, np.int32)[first:], np.frombuffer(keys, np.int64)[first:]
            own_keys += _occurrence(own_keys) + np.array([hash(kind.group) for kind in full])[own_kinds]
            own_kinds[:] = np.array([kinds.setdefault(kind, len(kinds)) for kind in full])[own_kinds]
            del own_kinds, own_keys
    if not keys:
        raise UserError(f"{folder}: the profile holds no communication kernels")
    columns = (np.frombuffer(column, column.typecode) for column in (keys, durations, kind_of, rank_of))
    profile = Profile(_entries(list(kinds), groups, devices, *columns), sorted(numbers))
    _note_gaps(profile)
    return profile


def _occurrence(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal ones come before it. Compiled graphs repeat their kernels' names."""
    order = keys.argsort(kind="stable")
    ordered = keys[order]
    ordered = np.arange(len(keys)) - ordered.searchsorted(ordered)
    counted = np.empty_like(ordered)
    counted[order] = ordered
    return counted


def _rank_number(output: Path, index: int) -> int:
    names = [path.name for place in (output.parent, output) for path in place.glob("*profiler_*")]
    names += [output.parent.name, output.name]
    found = (re.search(r"(?:profiler_info_|pytorch_profiler_|^rank_?)(\d{1,7})(?!\d)", name) for name in names)
    return next((int(match[1]) for match in found if match), index)


def _named_groups(output: Path) -> dict[str, _Group]:
    path = next((p for place in (output, output.parent) if (p := place / "profiler_metadata.json").is_file()), None)
    try:
        described = read_json_object(path, MAX_METADATA_BYTES).get("parallel_group_info", {}) if path else {}
        return {
            communicator_id(name): _Group(str(info.get("group_name") or name), tuple(map(int, info["global_ranks"])))
            for name, info in described.items()
        }
    except UserError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(
            f"{path}: parallel_group_info is not as torch-npu writes it; export the profile again"
        ) from None


def _full_id(digits: str, ids: dict[str, set[str]], named: dict[str, _Group]) -> str:
    candidates = ids.get(digits) or {known for known in named if digits and known.endswith(digits)}
    return next(iter(candidates)) if len(candidates) == 1 else digits


def _entries(kinds: list[_Kind], groups: dict[str, _Group], devices: int | None, *columns: np.ndarray) -> list[Entry]:
    keys, durations, kind_of, rank_of = columns
    order = np.lexsort((durations, keys))  # each call's ranks side by side, the shortest first
    starts = np.flatnonzero(np.diff(keys[order], prepend=keys[order[0]] ^ 1))
    counts = np.diff(starts, append=len(order)).astype(np.int32)
    mean = np.add.reduceat(durations[order], starts) / counts
    # Where only some ranks' files give a call's size, it is the call's size.
    sized = np.array([(kind.elements is not None) * len(kinds) + i for i, kind in enumerate(kinds)], np.int32)
    call_kind = np.maximum.reduceat(sized[kind_of[order]], starts) % len(kinds)
    shortest, longest_us = order[starts], durations[order[starts + counts - 1]]
    del order, starts
    merged: dict[tuple[object, ...], list[int]] = {}
    for index in np.unique(call_kind):
        kind = kinds[index]
        merged.setdefault((kind.operator, kind.dtype, _message_bytes(kind), kind.group), []).append(int(index))
    by_kind = call_kind.argsort(kind="stable")
    bounds = call_kind[by_kind].searchsorted(np.arange(len(kinds) + 1))
    entries = []
    for indices in merged.values():
        kind, calls = kinds[indices[0]], np.concatenate([by_kind[bounds[i] : bounds[i + 1]] for i in indices])
        group, dtype = groups.get(kind.group, _Group(kind.group[-3:], ())), match_dtype(kind.dtype)
        entry = Entry(
            kind.operator, kind.fused, dtype.name if dtype else "", _message_bytes(kind), group.label,
            kind.group_size or len(group.members) or devices, group.members, len(calls),
            round(float(mean[calls].sum()), 3), round(float(mean[calls].mean()), 3), None, None, None,
            median_us=round(float(np.median(mean[calls])), 3), longest_us=round(float(longest_us[calls].max()), 3),
        )  # fmt: skip
        collective = COLLECTIVES.get(kind.operator)
        # A root, or a sender, may finish first without having come last.
        if collective and collective.single_kernel and not collective.rooted and kind.group and counts[calls].min() > 1:
            waits = mean[calls] - durations[shortest[calls]]
            entry.transfer_us, entry.wait_us = (
                round(entry.mean_us - float(waits.mean()), 3),
                round(float(waits.mean()), 3),
            )
            entry.last_rank = (
                int(np.bincount(rank_of[shortest[calls]], weights=waits).argmax()) if waits.any() else None
            )
        entries.append(entry)
    return sorted(entries, key=lambda entry: (entry.fused, -entry.total_us))


def _message_bytes(kind: _Kind) -> int | None:
    """Unknown for the all-to-alls, the V collectives and batched transfers, whose count means something else."""
    collective, dtype = COLLECTIVES.get(kind.operator), match_dtype(kind.dtype)
    if not kind.elements or not dtype or (collective and not collective.counted_in_profile):
        return None
    return kind.elements * dtype.itemsize


def _note_gaps(profile: Profile) -> None:
    plain = [entry for entry in profile.entries if not entry.fused]
    unsized = Counter(entry.operator for entry in plain if entry.message_bytes is None)
    if uncounted := [name for name in unsized if name in COLLECTIVES and not COLLECTIVES[name].counted_in_profile]:
        profile.notes.append(f"no sizes for {', '.join(uncounted)}: the profiler's count is not their message size")
    if len(unsized) > len(uncounted):
        profile.notes.append(
            "sizes and dtypes are missing: Level0 has none, and higher levels only in trace_view.json or the .db"
        )
    if any(entry.num_devices is None for entry in plain):
        profile.notes.append("group sizes are missing from this profile; give them with --devices")
    if len(profile.ranks) == 1:
        profile.notes.append("with one rank's profile, times include waiting for the other ranks")
    elif any(entry.wait_us is not None and (entry.num_devices or 1 << 30) > len(profile.ranks) for entry in plain):
        profile.notes.append(
            f"only {name_ranks(profile.ranks)} are profiled, so transfer may still include waiting for others"
        )
