"""Streams the communication kernels out of one rank's Ascend profile, whichever files it has."""

import math
import re
import sqlite3
from array import array
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ijson
import numpy as np

from hccl_bench.base.csv_table import stream_table
from hccl_bench.base.errors import UserError
from hccl_bench.base.json_stream import CHUNK_BYTES, BoundedJson
from hccl_bench.vendor_output.kernel_names import Role, recognise

_SHAPES = re.compile(r"(\d{1,12}(?:,\d{1,12}){0,15})(?:;|$)")
_LONGEST_SHAPES = 500
_CORE_TASK = re.compile(r"AI_?(?:CORE|VECTOR|CPU)|MIX_AI|AI[CV]\b")
_KERNEL_TABLES = ("ascend_pytorch_profiler*.db", "kernel_details.csv", "op_summary*.csv")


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


def _json_stream(path: Path, parse: Callable[[Any, bytes], Iterator[Any]]) -> Iterator[Any]:
    with path.open("rb") as file:
        head = file.read(1 << 16)
        start = re.match(rb"(?:\xef\xbb\xbf)?\s*", head).end()  # type: ignore[union-attr]
        file.seek(start)
        try:
            yield from parse(BoundedJson(path, file.read), head[start : start + 1])
        except (ijson.JSONError, UnicodeDecodeError):
            raise UserError(
                f"{path}: damaged or cut-off JSON before byte {file.tell()}; export the profile again"
            ) from None


def _from_trace(path: Path) -> Iterator[Kernel]:
    def events(file: Any, first: bytes) -> Any:
        prefix = "item" if first == b"[" else "traceEvents.item"
        return ijson.items(file, prefix, use_float=True, buf_size=CHUNK_BYTES)

    # Those tables also give a kernel's type and shapes, so the device's lane is read only where they are absent.
    alone = not any(any(path.parent.glob(pattern)) for pattern in _KERNEL_TABLES)
    for event in _json_stream(path, events):
        name = event.get("name") if isinstance(event, dict) else None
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


def _from_csv(path: Path) -> Iterator[Kernel]:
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


def _from_communication_json(path: Path) -> Iterator[Kernel]:
    keys: list[str] = []  # step, collective or p2p, name@group, section, field
    start = 0.0
    for event, value in _json_stream(path, lambda file, _: ijson.basic_parse(file, use_float=True)):
        if event == "start_map":
            keys.append("")
        elif event == "end_map":
            keys.pop()
        elif event == "map_key":
            keys[-1] = value
        elif len(keys) == 5 and keys[4] == "Start Timestamp(us)":
            start = float(value)
        elif len(keys) == 5 and keys[4] == "Elapse Time(ms)":
            name, _, group_id = keys[2].partition("@")
            if kernel := _kernel(name, "", start, float(value) * 1e3, "" if name.startswith("Total") else "HCCL"):
                kernel.group_id = group_id
                yield kernel


def _query(path: Path, table: str, sql: str) -> Iterator[sqlite3.Row]:
    """Yields the rows, or nothing if the table is absent. The file is opened so that it is never written to."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as database:
            database.row_factory = sqlite3.Row
            if database.execute("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", (table,)).fetchone():
                yield from database.execute(sql)
    except sqlite3.Error as error:
        raise UserError(f"{path}: {error}; export the profile again") from None


def _from_profiler_db(path: Path) -> Iterator[Kernel]:
    text = "(SELECT value FROM STRING_IDS WHERE id = {})".format
    operations = f"""SELECT *, {text("opName")} AS op, {text("groupName")} AS communicator, {text("opType")} AS kind,
        (SELECT name FROM ENUM_HCCL_DATA_TYPE WHERE id = dataType) AS dtype FROM COMMUNICATION_OP"""
    for row in map(dict, _query(path, "COMMUNICATION_OP", operations)):
        if kernel := _kernel(
            row["op"] or "", row["kind"] or "", row["startNs"] / 1e3, (row["endNs"] - row["startNs"]) / 1e3, "HCCL"
        ):
            kernel.count, kernel.group_size = _positive(row["count"]), _positive(row.get("rankSize"))
            kernel.dtype, kernel.group_id = row["dtype"] or "", communicator_id(row["communicator"] or "")
            yield kernel
    tasks = f"""SELECT {text("name")}, {text("opType")}, startNs, endNs, {text("inputShapes")},
        {text("inputDataTypes")} FROM COMPUTE_TASK_INFO JOIN TASK USING (globalTaskId) ORDER BY startNs"""
    for name, kind, start, end, shapes, dtypes in _query(path, "COMPUTE_TASK_INFO", tasks):
        kernel = _kernel(name or "", kind or "", start / 1e3, (end - start) / 1e3)
        if kernel and kernel.role != "collective":
            _add_inputs(kernel, shapes or "", dtypes or "")
            yield kernel


def _from_analysis_db(path: Path) -> Iterator[Kernel]:
    sql = "SELECT hccl_op_name, group_name, start_timestamp, elapse_time FROM CommAnalyzerTime"
    for name, group_id, start, milliseconds in _query(path, "CommAnalyzerTime", sql):
        if kernel := _kernel(name, "", start, milliseconds * 1e3, "" if name.startswith("Total") else "HCCL"):
            kernel.group_id = str(group_id)
            yield kernel


# The richest first. Later files add only the calls that earlier ones lack.
_SOURCES: dict[str, Callable[[Path], Iterator[Kernel]]] = {
    "ascend_pytorch_profiler*.db": _from_profiler_db,
    "trace_view.json": _from_trace,
    "kernel_details.csv": _from_csv,
    "op_summary*.csv": _from_csv,
    "communication.json": _from_communication_json,
    "analysis.db": _from_analysis_db,
}


def output_folders(folder: Path) -> list[Path]:
    """Returns the folders under this one that hold a rank's profile, one for each rank."""
    found = {path.parent for pattern in _SOURCES for path in folder.rglob(pattern)}
    parsed = {path.parent for path in found if path.name == "ASCEND_PROFILER_OUTPUT"}
    return sorted(path for path in found if path.name == "ASCEND_PROFILER_OUTPUT" or not parsed & {*path.parents})


def stream_kernels(folder: Path, group_ids: dict[str, set[str]]) -> Iterator[Kernel]:
    """Yields each kernel once, and fills `group_ids` with the full ids behind each group's last digits."""
    seen = array("q")
    for pattern, read in _SOURCES.items():
        for path in sorted(folder.glob(pattern)):
            earlier = np.sort(np.array(seen, dtype=np.int64))
            try:
                for kernel in read(path):
                    if kernel.group_id and kernel.group:
                        group_ids.setdefault(kernel.group, set()).add(kernel.group_id)
                    mark = hash((kernel.name, kernel.role == "part"))
                    if not len(earlier) or earlier[min(int(earlier.searchsorted(mark)), len(earlier) - 1)] != mark:
                        seen.append(mark)
                        yield kernel
            except UserError:
                raise
            except OSError as error:
                raise UserError(f"{path}: {error.strerror}") from None
            except (KeyError, TypeError, ValueError) as error:
                raise UserError(
                    f"{path}: a record has a missing or bad field ({error}); export the profile again"
                ) from None


def read_kernels(folder: Path) -> list[Kernel]:
    """Returns the calls that are known to communicate."""
    kernels = (kernel for output in output_folders(folder) for kernel in stream_kernels(output, {}))
    return [kernel for kernel in kernels if kernel.role in ("collective", "fused")]
