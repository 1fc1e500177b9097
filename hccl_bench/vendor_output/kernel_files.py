"""Streams the communication kernels out of one rank's Ascend profile, whichever files it has."""

import math
import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ijson
import numpy as np

from hccl_bench.base.csv_table import stream_table
from hccl_bench.base.json_stream import CHUNK_BYTES
from hccl_bench.vendor_output.kernel_names import Role, recognise
from hccl_bench.vendor_output.profiler_files import (
    PROFILER_DB,
    CallTimes,
    json_stream,
    query,
    read_call_times,
    reading,
)

_SHAPES = re.compile(r"(\d{1,12}(?:,\d{1,12}){0,15})(?:;|$)")
_LONGEST_SHAPES = 500
_NO_PEER = 0xFFFFFFFF
_CORE_TASK = re.compile(r"AI_?(?:CORE|VECTOR|CPU)|MIX_AI|AI[CV]\b")
_KERNEL_TABLES = (PROFILER_DB, "kernel_details.csv", "op_summary*.csv")


@dataclass(slots=True)
class Kernel:
    name: str
    operator: str  # a collective's name, 'send', 'receive', or the type of any other kernel
    role: Role
    group: str  # the last three digits of its communicator's id, or ''
    start_us: float
    duration_us: float
    count: int | None = None  # for a fused kernel, the elements of its first input
    dtype: str = ""  # as the profile spells it
    group_size: int | None = None
    group_id: str = ""  # in full, where the file has it
    shapes: str = ""  # of a fused kernel's inputs, as in 16x1024 16x4


@dataclass
class Extras:
    """What `stream_kernels` finds in a rank's files besides the kernels."""

    group_ids: dict[str, set[str]] = field(default_factory=dict)  # the full ids, by their last three digits
    longest_wait_us: float = 0.0  # for a signal from another rank, on any stream
    awaited_peer: int | None = None  # that rank's number within the call's group

    def add_wait(self, duration_us: float, own: object, peer: object) -> None:
        is_peer = isinstance(peer, int) and peer != own and 0 <= peer < _NO_PEER
        if is_peer and self.longest_wait_us < duration_us < math.inf:
            self.longest_wait_us, self.awaited_peer = duration_us, int(str(peer))


def _kernel(name: str, kind: str, start_us: float, duration_us: float, core: str = "") -> Kernel | None:
    """Returns None for a kernel that only computes."""
    found = recognise(name, kind, core)
    return Kernel(name, *found, start_us, duration_us) if found else None


def _add_inputs(kernel: Kernel, shapes: str, dtypes: str) -> None:
    """Gives a fused kernel its inputs, since the profiler records no message size for it."""
    shapes = shapes[:_LONGEST_SHAPES].strip('"').replace(" ", "")
    if kernel.role == "fused" and (first := _SHAPES.match(shapes)):
        kernel.shapes = " ".join(shapes.replace(",", "x").replace(";", " ").split())
        kernel.count = _positive(math.prod(map(int, first[1].split(","))))
        kernel.dtype = dtypes.partition(";")[0].removeprefix("DT_")


def communicator_id(name: str) -> str:
    """Returns the number by which the profiler refers to a communicator."""
    high = low = 0
    for byte in name.encode():
        high, low = (high * 29 + byte) % 2**32, (low * 131 + byte) % 2**32
    return name if name.isdigit() else str(high << 32 | low)


def _from_trace(path: Path, extras: Extras) -> Iterator[Kernel]:
    def events(file: Any, first: bytes) -> Any:
        prefix = "item" if first == b"[" else "traceEvents.item"
        return ijson.items(file, prefix, use_float=True, buf_size=CHUNK_BYTES)

    # Those tables also give a kernel's type and shapes, so the device's lane is read only where they are absent.
    alone = not any(any(path.parent.glob(pattern)) for pattern in _KERNEL_TABLES)
    for event in json_stream(path, events):
        name = event.get("name") if isinstance(event, dict) else None
        if name == "Notify_Wait" and isinstance(args := event.get("args"), dict):
            extras.add_wait(float(event.get("dur", 0)), args.get("src rank"), args.get("dst rank"))
        if not isinstance(name, str) or not (alone or name[:4] in ("hcom", "Hcom")) or event.get("ph") != "X":
            continue
        args = event.get("args") or {}
        if name[:4] not in ("hcom", "Hcom"):
            on_a_core = isinstance(args, dict) and _CORE_TASK.search(str(args.get("Task Type", "")))
            if on_a_core and (kernel := _kernel(name, "", float(event["ts"]), float(event["dur"]))):
                yield kernel
        # Only the communication lane has these; other lanes repeat the name for the host's call.
        elif ("count" in args or "alg_type" in args) and (
            kernel := _kernel(name, "", float(event["ts"]), float(event["dur"]))
        ):
            kernel.count, kernel.group_size = _positive(args.get("count")), _positive(args.get("rank_size"))
            kernel.dtype = str(args.get("data_type", ""))
            yield kernel


def _positive(value: object) -> int | None:
    return int(str(value)) if str(value).isdecimal() and 0 < int(str(value)) < 2**63 else None


def _from_csv(path: Path, extras: Extras) -> Iterator[Kernel]:
    titles = ("Name", "Type", "Start Time(us)", "Duration(us)", "Accelerator Core")
    summary_titles = ("Op Name", "OP Type", "Task Start Time(us)", "Task Duration(us)", "Task Type")
    columns = dict(zip(titles + summary_titles, (str, str, float, float, str) * 2, strict=True))
    columns |= dict.fromkeys(inputs := ("Input Shapes", "Input Data Types"), str)
    required = summary_titles[:1] if path.name.startswith("op_summary") else titles[:1]
    used: list[str] = []
    for line in stream_table(path, columns, required):
        used = used or [a if a in line.sheet.places else b for a, b in zip(titles, summary_titles, strict=True)]
        if kernel := _kernel(line.text(used[0]), line.text(used[1]), 0, 0, line.text(used[4])):
            line.check_width()
            _add_inputs(kernel, *map(line.text, inputs))
            start, duration = line.decimal(used[2]), line.decimal(used[3])
            if start is None or duration is None:
                raise line.error(f"{kernel.name} has no start time or duration; the file may be cut off")
            kernel.start_us, kernel.duration_us = start, duration
            yield kernel


def _from_profiler_db(path: Path, extras: Extras) -> Iterator[Kernel]:
    text = "(SELECT value FROM STRING_IDS WHERE id = {})".format
    operations = f"""SELECT *, {text("opName")} AS op, {text("groupName")} AS communicator, {text("opType")} AS kind,
        (SELECT name FROM ENUM_HCCL_DATA_TYPE WHERE id = dataType) AS dtype FROM COMMUNICATION_OP"""
    for row in map(dict, query(path, "COMMUNICATION_OP", operations)):
        if kernel := _kernel(
            row["op"] or "", row["kind"] or "", row["startNs"] / 1e3, (row["endNs"] - row["startNs"]) / 1e3, "HCCL"
        ):
            kernel.count, kernel.group_size = _positive(row["count"]), _positive(row.get("rankSize"))
            kernel.dtype, kernel.group_id = row["dtype"] or "", communicator_id(row["communicator"] or "")
            yield kernel
    tasks = f"""SELECT {text("name")}, {text("opType")}, startNs, endNs, {text("inputShapes")},
        {text("inputDataTypes")} FROM COMPUTE_TASK_INFO JOIN TASK USING (globalTaskId) ORDER BY startNs"""
    for name, kind, start, end, shapes, dtypes in query(path, "COMPUTE_TASK_INFO", tasks):
        kernel = _kernel(name or "", kind or "", start / 1e3, (end - start) / 1e3)
        if kernel and kernel.role != "collective":
            _add_inputs(kernel, shapes or "", dtypes or "")
            yield kernel
    wait = f"""SELECT max(endNs - startNs), srcRank, dstRank FROM COMMUNICATION_TASK_INFO AS info
        JOIN TASK USING (globalTaskId)
        WHERE {text("info.taskType")} = 'Notify_Wait' AND dstRank NOT IN (srcRank, {_NO_PEER})"""
    for nanoseconds, own, peer in query(path, "COMMUNICATION_TASK_INFO", wait):
        extras.add_wait((nanoseconds or 0) / 1e3, own, peer)


# The richest first. Later files add only the calls that earlier ones lack.
_SOURCES: dict[str, Callable[[Path, Extras], Iterator[Kernel]]] = {
    PROFILER_DB: _from_profiler_db,
    "trace_view.json": _from_trace,
    "kernel_details.csv": _from_csv,
    "op_summary*.csv": _from_csv,
}


def _from_files(folder: Path, extras: Extras) -> Iterator[Iterator[Kernel]]:
    def kernels(path: Path, read: Callable[[Path, Extras], Iterator[Kernel]]) -> Iterator[Kernel]:
        with reading(path):
            yield from read(path, extras)

    return (kernels(path, read) for pattern, read in _SOURCES.items() for path in sorted(folder.glob(pattern)))


def _from_call_times(calls: Iterable[CallTimes]) -> Iterator[Kernel]:
    for call in calls:
        if kernel := _kernel(call.name, "", call.start_us, call.elapsed_us, "HCCL"):
            kernel.group_id = call.group_id
            yield kernel


def output_folders(folder: Path) -> list[Path]:
    """Returns the folders under this one that hold a rank's profile, one for each rank."""
    patterns = (*_SOURCES, "communication.json", "analysis.db")
    found = {path.parent for pattern in patterns for path in folder.rglob(pattern)}
    parsed = {path.parent for path in found if path.name == "ASCEND_PROFILER_OUTPUT"}
    return sorted(path for path in found if path.name == "ASCEND_PROFILER_OUTPUT" or not parsed & {*path.parents})


def stream_kernels(folder: Path, call_times: Iterable[CallTimes], extras: Extras) -> Iterator[Kernel]:
    """Yields each kernel once, including the calls that only `call_times` has, and fills `extras`."""
    seen = array("q")
    for kernels in (*_from_files(folder, extras), _from_call_times(call_times)):
        earlier = np.sort(np.array(seen, dtype=np.int64))
        for kernel in kernels:
            if kernel.group_id and kernel.group:
                extras.group_ids.setdefault(kernel.group, set()).add(kernel.group_id)
            mark = hash((kernel.name, kernel.role == "part"))
            if not len(earlier) or earlier[min(int(earlier.searchsorted(mark)), len(earlier) - 1)] != mark:
                seen.append(mark)
                yield kernel


def read_kernels(folder: Path) -> list[Kernel]:
    """Returns the calls that are known to communicate."""
    ranks = (stream_kernels(output, read_call_times(output), Extras()) for output in output_folders(folder))
    return [kernel for kernels in ranks for kernel in kernels if kernel.role in ("collective", "fused")]
