"""Reads the ranks of an Ascend profile into one table, with a row for each call."""

import re
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hccl_bench.base.errors import UserError, printable
from hccl_bench.base.files import read_json_object
from hccl_bench.base.units import format_number, plural
from hccl_bench.vendor_output.kernel_files import communicator_id, output_folders, stream_kernels

MAX_METADATA_BYTES = 64 << 20
_MOST_NAMED = 100


class Kind(NamedTuple):
    """What many calls share. The table holds its number, so that a huge trace stays within bounds."""

    operator: str
    fused: bool
    dtype: str
    group: str
    group_size: int | None
    shapes: str


class Group(NamedTuple):
    label: str
    members: tuple[int, ...]


@dataclass
class Uncounted:
    """The kernels of one type that are in no total, over all ranks."""

    kernels: int = 0
    total_us: float = 0.0


@dataclass
class Calls:
    table: pd.DataFrame = field(default_factory=pd.DataFrame)  # see `_join_ranks`
    kinds: dict[Kind, int] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)  # by communicator id
    folders: dict[int, Path] = field(default_factory=dict)  # by rank
    unknown: dict[str, Uncounted] = field(default_factory=dict)  # by type; they may be communication
    parts: dict[str, Uncounted] = field(default_factory=dict)  # by type; they belong to calls in the table

    def listed(self, kernels: Mapping[str, Uncounted]) -> str:
        """Names uncounted kernels, the longest first, with their number and time on an average rank."""
        ranks = len(self.folders)
        named = [
            f"{printable(name)} ({plural(-(-each.kernels // ranks), 'kernel')}, "
            f"{format_number(each.total_us / ranks / 1e3)} ms)"
            for name, each in sorted(kernels.items(), key=lambda item: -item[1].total_us)[:_MOST_NAMED]
        ]
        return ", ".join(named) + (f", and {len(kernels) - _MOST_NAMED:,} more" if len(kernels) > _MOST_NAMED else "")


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
    kernels = pd.concat([_read_rank(calls, rank) for rank in calls.folders], ignore_index=True)
    if kernels.empty and (uncounted := calls.listed(calls.unknown | calls.parts)):
        raise UserError(
            f"{folder}: the profile holds no call that hccl-bench knows; these may communicate: {uncounted}"
        )
    if kernels.empty:
        raise UserError(f"{folder}: the profile holds no communication kernels")
    calls.table = _join_ranks(kernels)
    return calls


def _read_rank(calls: Calls, rank: int) -> pd.DataFrame:
    """Returns a row for each kernel. `call` is the same on all the ranks that took part in it."""
    named = _named_groups(calls.folders[rank])
    calls.groups |= named
    ids: dict[str, set[str]] = {}
    local: dict[Kind, int] = {}
    names, durations, elements, kinds = array("q"), array("d"), array("q"), array("i")
    for kernel in stream_kernels(calls.folders[rank], ids):
        if kernel.role in ("part", "unknown"):
            tally = (calls.parts if kernel.role == "part" else calls.unknown).setdefault(kernel.operator, Uncounted())
            tally.kernels += 1
            tally.total_us += kernel.duration_us
            continue
        fused = kernel.role == "fused"
        kind = Kind(kernel.operator, fused, kernel.dtype, kernel.group, kernel.group_size, kernel.shapes)
        names.append(hash(kernel.name))
        durations.append(kernel.duration_us)
        elements.append(kernel.count or 0)
        kinds.append(local.setdefault(kind, len(local)))
    full = [kind._replace(group=_full_id(kind.group, ids, named)) for kind in local]
    numbers = np.array([calls.kinds.setdefault(kind, len(calls.kinds)) for kind in full], np.int32)
    group_marks = np.array([hash(kind.group) for kind in full], np.int64)
    name, own_kinds = pd.Series(np.asarray(names)), np.asarray(kinds)
    occurrence = name.groupby(name, sort=False).cumcount()  # compiled graphs repeat their kernels' names
    return pd.DataFrame(
        {
            "call": name + occurrence + group_marks[own_kinds],
            "rank": np.int32(rank),
            "kind": numbers[own_kinds],
            "elements": np.asarray(elements),
            "us": np.asarray(durations),
        }
    )


def _join_ranks(kernels: pd.DataFrame) -> pd.DataFrame:
    """Returns a row for each call, with the kind and count of its largest rank, since some ranks may give none."""
    calls = kernels.groupby("call", sort=False).agg(
        mean_us=("us", "mean"),
        shortest_us=("us", "min"),
        longest_us=("us", "max"),
        ranks=("us", "size"),
        fewest_elements=("elements", "min"),
    )
    busiest = kernels.sort_values("elements", kind="stable").drop_duplicates("call", keep="last")
    calls = calls.join(busiest.set_index("call")[["kind", "elements"]])
    quickest = kernels.sort_values("us", kind="stable").drop_duplicates("call")
    calls["quickest_rank"] = quickest.set_index("call")["rank"]
    return calls.reset_index(drop=True)


def _rank_number(output: Path, index: int) -> int:
    names = [path.name for place in (output.parent, output) for path in place.glob("*profiler_*")]
    names += [output.parent.name, output.name]
    found = (re.search(r"(?:profiler_info_|pytorch_profiler_|^rank_?)(\d{1,7})(?!\d)", name) for name in names)
    return next((int(match[1]) for match in found if match), index)


def _named_groups(output: Path) -> dict[str, Group]:
    path = next((p for place in (output, output.parent) if (p := place / "profiler_metadata.json").is_file()), None)
    try:
        described = read_json_object(path, MAX_METADATA_BYTES).get("parallel_group_info", {}) if path else {}
        return {
            communicator_id(name): Group(str(info.get("group_name") or name), tuple(map(int, info["global_ranks"])))
            for name, info in described.items()
        }
    except UserError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(
            f"{path}: parallel_group_info is not as torch-npu writes it; export the profile again"
        ) from None


def _full_id(digits: str, ids: dict[str, set[str]], named: dict[str, Group]) -> str:
    candidates = ids.get(digits) or {known for known in named if digits and known.endswith(digits)}
    return next(iter(candidates)) if len(candidates) == 1 else digits
