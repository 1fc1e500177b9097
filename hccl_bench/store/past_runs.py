"""Reads the runs under a folder quickly: only the columns that a history needs, and no `Result` for each row."""

import contextlib
import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hccl_bench.base.csv_table import MAX_TABLE_BYTES, unescape
from hccl_bench.base.errors import UserError
from hccl_bench.base.files import read_text
from hccl_bench.cases.case import CURVE_FIELDS, Curve
from hccl_bench.cases.result import COLUMNS, STATUSES
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.store.datasets import rank_locations, runs_under, runs_without_record
from hccl_bench.store.results_csv import respelt
from hccl_bench.store.rows import REQUIRED, checked, whole_row
from hccl_bench.store.run_folder import RESULTS_FILE, Dataset, read_run
from hccl_bench.store.run_record import RUN_FILE, RunRecord, checked_record, record_data, step_identity

_CLOCK_ERROR = timedelta(days=1)
_WHOLE = ("root", "num_devices", "topology_tier")


class Rows(NamedTuple):
    """A run's rows, column by column. Those of a diagnosis may have only their status."""

    curves: Sequence[Curve]  # each of them once
    curve: NDArray[np.intp]  # places in `curves`
    size_bytes: NDArray[np.int64]
    time_us: NDArray[np.float64]  # NaN unless the row is ok
    status: NDArray[np.intp]  # places in STATUSES

    def count(self, status: str) -> int:
        return int((self.status == STATUSES.index(status)).sum())


class Links(NamedTuple):
    """The links that a run's diagnosis timed, column by column."""

    ranks: NDArray[np.intp]  # two in each row
    gb_s: NDArray[np.float64]

    @classmethod
    def of(cls, stored: Sequence[Mapping[str, Any]]) -> "Links":
        ranks = np.array([rank for link in stored for rank in link["ranks"]], np.intp).reshape(len(stored), 2)
        return cls(ranks, np.array([link["gb_s"] for link in stored], np.float64).reshape(len(stored)))


_NO_LINKS = Links.of([])


@dataclass(frozen=True)
class PastRun:
    about: Dataset  # without its rows, its plan, its diagnosis and its hardware
    started: datetime
    rows: Rows
    step: str = ""  # equal for runs of the same model's step, and empty without calls_per_step
    links: Links = _NO_LINKS
    locations: Mapping[int, RankLocation] = field(default_factory=dict)  # by rank, if it has a curve for each group
    own_ranks: Mapping[Curve, tuple[int, ...]] = field(default_factory=dict)  # of the curves that were renumbered

    @property
    def name(self) -> str:
        return self.about.name


@dataclass(frozen=True)
class DamagedRun:
    folder: Path
    name: str
    problem: str
    started: datetime  # or, if that is lost, when the folder was last written


def read_past_runs(
    folder: Path, tags: Mapping[str, str], visit: Callable[[PastRun, RunRecord], None] = lambda run, whole: None
) -> tuple[list[PastRun], list[DamagedRun]]:
    """Returns the runs that have all these tags, oldest first, and those that cannot be read or dated.

    `visit` gets each run with the record that its verdict needs, which is too large to keep.
    """
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder")
    if not (paths := runs_under(folder)):
        raise UserError(f"{folder} holds no run folder; name the folder above your runs, such as results")
    runs, damaged, seen_tags = [], [], set[str]()
    for path in [*paths, *runs_without_record(folder, paths)]:
        name, started = path.relative_to(folder).as_posix() if path != folder else path.resolve().name, None
        try:
            data = record_data(path)
            links = _taken_links(data)
            record = checked_record(path, data)
            seen_tags |= {f"{tag}={value}" for tag, value in record.tags.items()}
            if tags.items() <= record.tags.items():
                if (started := record.started) is None:
                    raise UserError(f"{path / RUN_FILE}: 'started' is not a date; restore the file from a copy")
                runs.append(_past_run(Dataset(path, [], record, label=name), started, links))
                visit(runs[-1], record)
        except (UserError, OSError) as error:
            damaged.append(DamagedRun(path, name, str(error), started or _last_written(path)))
    if not runs and damaged:
        raise UserError(f"no run under {folder} can be read; the first: {damaged[0].problem}")
    if not runs:
        have = f"they have {', '.join(sorted(seen_tags)[:20])}" if seen_tags else "none has a tag"
        raise UserError(f"no run under {folder} has the tags that you gave; {have}")
    latest = datetime.now().astimezone() + _CLOCK_ERROR
    if any(run.started <= latest for run in runs):  # if all are in the future, it is this machine's clock that is wrong
        damaged += [_misdated(run) for run in runs if run.started > latest]
        runs = [run for run in runs if run.started <= latest]
    return sorted(runs, key=lambda run: (run.started, run.name)), damaged


def _taken_links(data: dict[str, Any]) -> Links:
    """Returns the links, and takes out of `data` what the verdict does not need, since models of it are slow to make.

    Only requirements judge the links and the cards. A part of the wrong shape stays, and so is reported as damage.
    """
    links = _NO_LINKS
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError):
        links = Links.of(data["diagnosis"]["evidence"]["links"])
        data["diagnosis"].pop("links", None)
        if data.get("requirements") is None:
            del data["diagnosis"]["evidence"]["links"]
            for host in data["hardware"]["hosts"].values():
                host.update(cards=[], switches={})
    return links


def _past_run(whole: Dataset, started: datetime, links: Links) -> PastRun:
    rows, record = _rows(whole.path, whole.record), whole.record
    by_group = whole.traits.in_history and any(curve.ranks for curve in rows.curves)
    about = replace(whole, record=record.without_details())
    return PastRun(about, started, rows, step_identity(record), links, rank_locations(whole) if by_group else {})


def _last_written(folder: Path) -> datetime:
    path = folder / RUN_FILE if os.path.lexists(folder / RUN_FILE) else folder
    return datetime.fromtimestamp(path.lstat().st_mtime).astimezone()


def _misdated(run: PastRun) -> DamagedRun:
    folder = run.about.path
    problem = f"{folder / RUN_FILE}: 'started' is {run.started:%Y-%m-%d}, which is in the future; correct it"
    return DamagedRun(folder, run.name, problem, _last_written(folder))


def _rows(folder: Path, record: RunRecord) -> Rows:
    if record.status != "running" and (folder / RESULTS_FILE).exists():
        text = read_text(folder / RESULTS_FILE, MAX_TABLE_BYTES)
        try:
            return _only_statuses(text) if record.traits.probes else _as_written(text)
        except (ValueError, IndexError, OverflowError, UserError):
            pass  # a spreadsheet has saved it, or it is damaged; the ordinary reader knows which
    rows = read_run(folder, record).rows
    times = [row.time_us if row.status == "ok" else None for row in rows]
    return _columns([row.curve for row in rows], [row.size_bytes for row in rows], times, [row.status for row in rows])


def _only_statuses(text: str) -> Rows:
    """A diagnosis has thousands of rows, which are only counted. No column before the status holds a comma."""
    titles, *lines = text.removesuffix("\n").split("\n")
    column = titles.split(",").index("status")
    if not (lines and text.endswith("\n")):
        raise ValueError
    return _columns([], [], [], [line.split(",", column + 1)[column] for line in lines])


def _as_written(text: str) -> Rows:
    """Raises an error unless the table is as hccl-bench writes it."""
    import pandas as pd  # a run imports this module, and must need no pandas

    titles = text.partition("\n")[0].split(",")
    if not (set(REQUIRED) <= set(titles) <= set(COLUMNS) and len(set(titles)) == len(titles) and text.endswith("\n")):
        raise ValueError
    names = tuple(name for name in CURVE_FIELDS if name in titles)
    frame = pd.read_csv(io.StringIO(text), usecols=list({*names, *REQUIRED}), dtype=object, na_filter=False)
    # pandas pads and cuts rows without a word, so their widths are checked by counting commas outside quotes.
    if frame.empty or "".join(text.split('"')[::2]).count(",") != (len(titles) - 1) * (len(frame) + 1):
        raise ValueError
    cells = {name: frame[name].tolist() for name in frame.columns}
    curves = [_curve(names, values) for values in zip(*(cells[name] for name in names), strict=True)]
    times = [float(time) if ok == "ok" else None for time, ok in zip(cells["time_us"], cells["status"], strict=True)]
    rows = _columns(curves, list(map(int, cells["size_bytes"])), times, cells["status"])
    for name, values in (
        ("size_bytes", rows.size_bytes),
        ("time_us", rows.time_us[rows.status == STATUSES.index("ok")]),
    ):
        for extreme in (values.min(), values.max()) if values.size else ():
            checked(name, extreme.item())
    return rows


@lru_cache(maxsize=1 << 14)
def _curve(names: tuple[str, ...], cells: tuple[str, ...]) -> Curve:
    values: dict[str, Any] = {name: unescape(cell) for name, cell in zip(names, cells, strict=True) if cell}
    if any(cell != cell.strip() for cell in cells):
        raise ValueError
    values |= {name: int(values[name]) for name in _WHOLE if name in values}
    values["ranks"] = tuple(map(int, values.get("ranks", "").split()))
    values = {name: checked(name, respelt(name, value)) for name, value in values.items()}
    return whole_row(values | {"size_bytes": 1, "status": "planned"}).curve


def _columns(curves: list[Curve], sizes: list[int], times: list[float | None], statuses: list[str]) -> Rows:
    places: dict[Curve, int] = {}
    return Rows(
        curve=np.array([places.setdefault(curve, len(places)) for curve in curves], np.intp),
        curves=list(places),
        size_bytes=np.array(sizes, np.int64),
        time_us=np.array(times, np.float64),
        status=np.array(list(map(STATUSES.index, statuses)), np.intp),
    )
