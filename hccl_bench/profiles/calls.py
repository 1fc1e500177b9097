"""Reads the ranks of an Ascend profile into one table, with a row for each call on each rank."""

import math
import re
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hccl_bench.base.errors import UserError, printable
from hccl_bench.base.units import format_number
from hccl_bench.documents.language import comma_list, tr
from hccl_bench.profiles.links import Group, LinkTraffic
from hccl_bench.vendor_output.kernel_files import Extras, communicator_id, output_folders, stream_kernels
from hccl_bench.vendor_output.profiler_files import CallTimes, read_call_times, read_matrix, read_metadata, reading

_MOST_NAMED = 100


class Kind(NamedTuple):
    """What many calls share. The table holds its number, so that a huge trace stays within bounds."""

    operator: str
    fused: bool
    dtype: str
    group: str
    group_size: int | None
    shapes: str


class PeerWait(NamedTuple):
    """The longest time for which any stream of a rank waited for a signal from another rank."""

    us: float
    rank: int
    peer: int  # its number within the call's group


@dataclass
class Uncounted:
    """The kernels of one type that are in no total, over all ranks."""

    kernels: int = 0
    total_us: float = 0.0


@dataclass
class Calls:
    table: pd.DataFrame = field(default_factory=pd.DataFrame)  # see `_read_rank`
    kinds: dict[Kind, int] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)  # by communicator id
    folders: dict[int, Path] = field(default_factory=dict)  # by rank
    unknown: dict[str, Uncounted] = field(default_factory=dict)  # by type; they may be communication
    parts: dict[str, Uncounted] = field(default_factory=dict)  # by type; they belong to calls in the table
    links: LinkTraffic = field(default_factory=LinkTraffic)
    settings: dict[int, dict[str, str]] = field(default_factory=dict)  # by rank, where it recorded any
    world_size: int = 0  # 0 where no rank recorded it
    longest_wait: PeerWait | None = None


def name_kernels(kernels: Mapping[str, Uncounted], ranks: int) -> str:
    """Names uncounted kernels, the longest first, with their number and time on an average rank."""
    named = []
    for name, each in sorted(kernels.items(), key=lambda item: -item[1].total_us)[:_MOST_NAMED]:
        count = -(-each.kernels // ranks)
        counted = tr("1 kernel") if count == 1 else tr("{count:,} kernels", count=count)
        named.append(f"{printable(name)} ({counted}, {format_number(each.total_us / ranks / 1e3)} ms)")
    if len(kernels) > _MOST_NAMED:
        named.append(tr("and {count:,} more types", count=len(kernels) - _MOST_NAMED))
    return comma_list(named)


def read_calls(folder: Path) -> Calls:
    if not folder.is_dir():
        raise UserError(f"{folder}: not a folder; give a profile's folder, such as one that ends in _ascend_pt")
    outputs = output_folders(folder)
    if not outputs:
        raise UserError(
            f"{folder}: no kernel_details.csv, trace_view.json, communication.json or profiler .db under it"
        )
    calls = Calls()
    for index, output in enumerate(outputs):
        rank = _rank_number(output, index)
        if (first := calls.folders.setdefault(rank, output)) != output:
            raise UserError(f"{first} and {output} are both rank {rank}; give the folder of one profiling run")
    calls.table = pd.concat([_read_rank(calls, rank) for rank in calls.folders], ignore_index=True)
    if calls.table.empty and (uncounted := name_kernels(calls.unknown | calls.parts, len(outputs))):
        raise UserError(
            f"{folder}: the profile holds no call that hccl-bench knows; these may communicate: {uncounted}"
        )
    if calls.table.empty:
        raise UserError(f"{folder}: the profile holds no communication kernels")
    return calls


def _read_rank(calls: Calls, rank: int) -> pd.DataFrame:
    """Returns a row for each kernel. `call` is the same on all the ranks that took part in it."""
    folder, extras = calls.folders[rank], Extras()
    named = _read_groups_and_settings(calls, rank)
    call_times = list(read_call_times(folder))
    calls.links.add_rank(rank, read_matrix(folder), call_times)
    local: dict[Kind, int] = {}
    names, durations, elements, kinds = array("q"), array("d"), array("q"), array("i")
    for kernel in stream_kernels(folder, call_times, extras):
        if kernel.role in ("part", "unknown"):
            tally = (calls.parts if kernel.role == "part" else calls.unknown).setdefault(kernel.operator, Uncounted())
            tally.kernels += 1
            tally.total_us += kernel.duration_us
            continue
        if not 0 <= kernel.duration_us < math.inf:
            raise UserError(f"{folder}: {kernel.name} lasts {kernel.duration_us} us; export the profile again")
        fused = kernel.role == "fused"
        kind = Kind(kernel.operator, fused, kernel.dtype, kernel.group, kernel.group_size, kernel.shapes)
        names.append(hash(kernel.name))
        durations.append(kernel.duration_us)
        elements.append(kernel.count or 0)
        kinds.append(local.setdefault(kind, len(local)))
    if extras.awaited_peer is not None:
        wait = PeerWait(extras.longest_wait_us, rank, extras.awaited_peer)
        calls.longest_wait = max(wait, calls.longest_wait or wait)
    full = [kind._replace(group=_full_id(kind.group, extras.group_ids, named)) for kind in local]
    numbers = np.array([calls.kinds.setdefault(kind, len(calls.kinds)) for kind in full], np.int32)
    group_marks = np.array([hash(kind.group) for kind in full], np.int64)
    peers = np.array([calls.links.peers(rank, kind.group, kind.operator) for kind in full], np.int32)
    marks, own_kinds = _numbered(np.asarray(names)), np.asarray(kinds)
    table = _times_table(call_times).reindex(marks).reset_index(drop=True)
    return table.assign(
        call=marks + group_marks[own_kinds],
        rank=np.int32(rank),
        kind=numbers[own_kinds],
        peers=peers[own_kinds],
        elements=np.asarray(elements),
        us=np.fmax(np.asarray(durations), table["us"]),
    )


def _numbered(names: np.ndarray) -> np.ndarray:
    """Makes the hashes of names unique by counting their repeats, since compiled graphs reuse a kernel's name."""
    return np.asarray(names + pd.Series(names).groupby(names, sort=False).cumcount().to_numpy())


def _times_table(calls: Sequence[CallTimes]) -> pd.DataFrame:
    rows = [
        (
            call.elapsed_us,
            call.transit_us,
            call.wait_us,
            sum(each.megabytes for each in call.traffic.values()),
            sum(each.us for each in call.traffic.values()),
        )
        for call in calls
    ]
    marks = _numbered(np.array([hash(call.name) for call in calls], np.int64))
    return pd.DataFrame(rows, marks, ["us", "transit", "wait", "link_mb", "link_us"], float)


def _rank_number(output: Path, index: int) -> int:
    names = [path.name for place in (output.parent, output) for path in place.glob("*profiler_*")]
    names += [output.parent.name, output.name]
    found = (re.search(r"(?:profiler_info_|pytorch_profiler_|^rank_?)(\d{1,7})(?!\d)", name) for name in names)
    return next((int(match[1]) for match in found if match), index)


def _read_groups_and_settings(calls: Calls, rank: int) -> dict[str, Group]:
    """Adds what the rank's metadata records to `calls`, and returns the rank's own groups."""
    path, metadata = read_metadata(calls.folders[rank])
    with reading(path):
        named = {
            communicator_id(name): Group(str(info.get("group_name") or name), tuple(map(int, info["global_ranks"])))
            for name, info in (metadata.get("parallel_group_info") or {}).items()
        }
        if recorded := metadata.get("ENV_VARIABLES"):
            calls.settings[rank] = {
                name: "" if value is None else str(value).strip() for name, value in recorded.items()
            }
    sizes = [max(group.members, default=0) + 1 for group in named.values()]
    calls.world_size = max([calls.world_size, *sizes])
    calls.groups |= named
    return named


def _full_id(digits: str, ids: dict[str, set[str]], named: dict[str, Group]) -> str:
    candidates = {known for known in ids.get(digits) or named if digits and known.endswith(digits)}
    candidates = candidates or ids.get(digits, set())
    return next(iter(candidates)) if len(candidates) == 1 else digits
