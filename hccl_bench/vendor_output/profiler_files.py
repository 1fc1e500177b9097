"""Reads what the Ascend profiler itself worked out for one rank: each call's times, its links and its settings.

Each of these has a JSON form and an SQLite form. The JSON form is read where a folder has both.
"""

import contextlib
import json
import math
import re
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import ijson

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import read_json_object
from hccl_bench.base.json_stream import BoundedJson

MAX_METADATA_BYTES = 64 << 20
PROFILER_DB = "ascend_pytorch_profiler*.db"
_TRANSPORTS = ("HCCS", "RDMA", "PCIE", "SIO")  # the entry SDMA repeats the sum of HCCS, PCIE and SIO
_TIMES, _BANDWIDTH = "Communication Time Info", "Communication Bandwidth Info"
_SIZE, _TRANSIT = "Transit Size(MB)", "Transit Time(ms)"
_LARGEST_FIGURE = 1e18


class Traffic(NamedTuple):
    megabytes: float
    us: float  # summed over the links, even where they worked at the same time


@dataclass(slots=True)
class CallTimes:
    """One call on one rank. Its transit and waiting are those of its main stream, but its traffic is of all streams."""

    name: str
    group_id: str
    start_us: float
    elapsed_us: float
    transit_us: float
    wait_us: float
    traffic: dict[str, Traffic] = field(default_factory=dict)  # by transport


class MatrixRow(NamedTuple):
    """The traffic on one link. Its two ends are numbered within the group."""

    name: str  # of one call, or else an operator with -total, or with a sample such as -top1 or -middle
    group_id: str
    source: int
    target: int
    transport: str
    traffic: Traffic


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever is wrong with one of the profiler's files into an error that names it."""
    try:
        yield
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise UserError(f"{path}: a record has a missing or bad field ({error}); export the profile again") from None


def json_stream(path: Path, parse: Callable[[Any, bytes], Iterator[Any]]) -> Iterator[Any]:
    """Calls `parse` with the open file and its first character."""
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


def query(path: Path, table: str, sql: str) -> Iterator[sqlite3.Row]:
    """Yields the rows, or nothing if the table is absent. The file is opened so that it is never written to."""
    try:
        with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as database:
            database.row_factory = sqlite3.Row
            if database.execute("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", (table,)).fetchone():
                yield from database.execute(sql)
    except sqlite3.Error as error:
        raise UserError(f"{path}: {error}; export the profile again") from None


def _operations(path: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yields the name, group and fields of each object at step > collective or p2p > name@group, without the totals."""
    parents: list[tuple[dict[str, Any], str]] = []
    fields: dict[str, Any] = {}
    key = ""
    for event, value in json_stream(path, lambda file, _: ijson.basic_parse(file, use_float=True)):
        if event == "map_key":
            key = value
        elif event == "start_map":
            parents.append((fields, key))
            fields = {}
        elif event == "end_map":
            inner, (fields, key) = fields, parents.pop()
            if len(parents) > 3:
                fields[key] = inner
            elif len(parents) == 3 and not key.startswith("Total"):
                name, _, group_id = key.partition("@")
                yield name, group_id, inner
        else:
            fields[key] = value


def _figure(value: Any, scale: float = 1.0) -> float:
    if not 0 <= (number := round(float(value), 9)) < _LARGEST_FIGURE:  # a difference can be just below 0
        raise ValueError(f"{number} is no time or size")
    return number * scale


def _traffic(megabytes: Any, milliseconds: Any) -> Traffic:
    return Traffic(_figure(megabytes), _figure(milliseconds, 1e3))


def _call_times(name: str, group_id: str, start_us: Any, *milliseconds: Any) -> CallTimes:
    elapsed, transit, wait = (math.nan if each is None else _figure(each, 1e3) for each in milliseconds)
    if math.isnan(elapsed):
        raise ValueError(f"{name} has no elapsed time")
    return CallTimes(name, group_id, float(start_us or 0), elapsed, transit, wait)


def read_call_times(folder: Path) -> Iterator[CallTimes]:
    """Yields nothing for a profile at Level0, which has neither file."""
    if (path := folder / "communication.json").is_file():
        with reading(path):
            for name, group_id, fields in _operations(path):
                titles = ("Start Timestamp(us)", "Elapse Time(ms)", _TRANSIT, "Wait Time(ms)")
                call = _call_times(name, group_id, *map(fields[_TIMES].get, titles))
                for transport, moved in fields.get(_BANDWIDTH, {}).items():
                    if transport in _TRANSPORTS and moved.get(_SIZE):
                        call.traffic[transport] = _traffic(moved[_SIZE], moved[_TRANSIT])
                yield call
    elif (path := folder / "analysis.db").is_file():
        with reading(path):
            yield from _call_times_in_db(path)


def _call_times_in_db(path: Path) -> Iterator[CallTimes]:
    traffic: dict[tuple[str, str, str], dict[str, Traffic]] = {}
    for row in map(dict, query(path, "CommAnalyzerBandwidth", "SELECT * FROM CommAnalyzerBandwidth")):
        if row["transport_type"] in _TRANSPORTS and row["transit_size"]:  # each size of packet repeats the call's sums
            moved = traffic.setdefault((row["hccl_op_name"], row["group_name"], row.get("step", "")), {})
            moved[row["transport_type"]] = _traffic(row["transit_size"], row["transit_time"])
    for row in map(dict, query(path, "CommAnalyzerTime", "SELECT * FROM CommAnalyzerTime")):
        if not (name := row["hccl_op_name"]).startswith("Total"):
            figures = map(row.get, ("start_timestamp", "elapse_time", "transit_time", "wait_time"))
            call = _call_times(name, str(row["group_name"]), *figures)
            call.traffic = traffic.get((name, row["group_name"], row.get("step", "")), {})
            yield call


def read_matrix(folder: Path) -> Iterator[MatrixRow]:
    """Yields the rank's links to others, and its copies to itself."""
    if (path := folder / "communication_matrix.json").is_file():
        with reading(path):
            for name, group_id, links in _operations(path):
                for ends, link in links.items():
                    source, target = map(int, ends.split("-"))
                    traffic = _traffic(link[_SIZE], link[_TRANSIT])
                    yield MatrixRow(name, group_id, source, target, str(link["Transport Type"]), traffic)
    elif (path := folder / "analysis.db").is_file():
        sql = """SELECT hccl_op_name, group_name, src_rank, dst_rank, transport_type, transit_size, transit_time
            FROM CommAnalyzerMatrix WHERE hccl_op_name NOT LIKE 'Total%'"""
        with reading(path):
            for name, group_id, source, target, transport, *moved in query(path, "CommAnalyzerMatrix", sql):
                yield MatrixRow(str(name), str(group_id), int(source), int(target), str(transport), _traffic(*moved))


def read_metadata(folder: Path) -> tuple[Path, dict[str, Any]]:
    """Returns the file that holds the rank's groups and environment variables, and its content."""
    for path in (folder / "profiler_metadata.json", folder.parent / "profiler_metadata.json"):
        if path.is_file():
            return path, read_json_object(path, MAX_METADATA_BYTES)
    sql = """SELECT name, value FROM META_DATA
        WHERE name IN ('ENV_VARIABLES', 'parallel_group_info')"""
    for path in sorted(folder.glob(PROFILER_DB)):
        with reading(path):
            try:
                return path, {name: json.loads(value) for name, value in query(path, "META_DATA", sql)}
            except RecursionError:
                raise ValueError("META_DATA is nested too deeply") from None
    return folder, {}


def read_level(folder: Path) -> str | None:
    """Returns the profiler's level, where the rank's folder records it."""
    for path in (*folder.parent.glob("profiler_info*.json"), *folder.glob("profiler_info*.json")):
        with contextlib.suppress(UserError, KeyError, TypeError):  # it only words a note
            level = read_json_object(path, MAX_METADATA_BYTES)["config"]["experimental_config"]["_profiler_level"]
            return str(level) if level in ("Level0", "Level1", "Level2") else None
    return None
