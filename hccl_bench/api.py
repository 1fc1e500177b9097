"""This is the Python interface. Everything here raises exceptions, prints nothing, and works from any thread."""

import logging
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import pandas as pd

from hccl_bench.base.errors import Fault, UserError
from hccl_bench.base.files import user_path
from hccl_bench.base.parsers import above, listed, parsed, size, whole
from hccl_bench.database.coverage import find_simulated
from hccl_bench.database.query import query_database
from hccl_bench.job.observer import Observer
from hccl_bench.job.start import open_job, request_or_error
from hccl_bench.models.options import parse_options
from hccl_bench.models.pages.notes import basis, remarks
from hccl_bench.models.pages.records import LINE_COLUMNS, line_records, survey_data
from hccl_bench.models.pages.transfer import transfer_document, transfer_notes, transfer_records
from hccl_bench.models.workflow import survey_model, survey_transfer
from hccl_bench.operations.collectives import find_collective
from hccl_bench.operations.dtypes import find_dtype
from hccl_bench.plan.options import MAX_RANKS, Options
from hccl_bench.plan.scenario import adapt_to_soak, resolve_request
from hccl_bench.profiles.collectives import Entry
from hccl_bench.profiles.page import profile_document
from hccl_bench.profiles.workflow import examine_profile
from hccl_bench.ranks.rendezvous.joining import FollowerFinished
from hccl_bench.ranks.signals import Interrupted
from hccl_bench.regression.compare.matching import compare_folders
from hccl_bench.regression.compare.records import comparison_notes, curve_records, scope_data
from hccl_bench.soak.page import soak_document
from hccl_bench.soak.run import run_soak
from hccl_bench.store.datasets import open_datasets
from hccl_bench.store.frames import results_frame, samples_frame, with_dtypes
from hccl_bench.store.kinds import RUN
from hccl_bench.store.run_folder import Dataset, read_run
from hccl_bench.store.run_record import RunRecord
from hccl_bench.sweep.dry_run import dry_run
from hccl_bench.sweep.run import run_sweep

Folder = str | os.PathLike[str]
_log = logging.getLogger("hccl_bench")


class _Logged(Observer):
    def __init__(self) -> None:
        self.warnings: list[str] = []

    def say(self, text: str) -> None:
        _log.info("%s", text)

    def warn(self, text: str) -> None:
        self.warnings.append(text)


def run(target: Folder | Iterable[str] = "quick", **options: Any) -> pd.DataFrame:
    """Measures a sweep, and returns a row for each case.

    `target` is collectives, a scenario file, or the name of a bundled scenario. The options are a scenario's keys.
    A case that was wrong, failed or skipped is a row with that `status`. Bad options raise `UserError`.
    A sweep that cannot go on raises `Fault`, and its run folder keeps what was measured.
    Under torchrun, mpirun or srun, rank 0 gets the rows, and the other ranks get an empty frame.
    With `soak`, `frame.attrs["soak"]` holds the counts of calls, wrong results and stalls, and the first events.
    """
    name = os.fspath(target) if isinstance(target, str | os.PathLike) else ",".join(target)
    flags = {Options.field_for(key): _as_text(value) for key, value in options.items() if value is not None}
    request = request_or_error(lambda: adapt_to_soak(resolve_request(name, flags)))
    if not isinstance(request, UserError) and request.options.dry_run:
        planned = dry_run(request)
        return results_frame(
            [Dataset(Path(), planned.plan.rows, RunRecord(kind=RUN.name), label="dry run")] if planned else []
        )
    observer = _Logged()
    try:
        with open_job({"target": name, **flags}, request, observer) as job:
            job.command = ["hccl_bench.run", name, *(f"{key}={flags[key]}" for key in flags if key != "env")]
            outcome = run_soak(job) if job.request.options.soak else run_sweep(job)
        if outcome.error:
            outcome.error.args = (f"{outcome.error} (the run folder is {outcome.folder})",)
            raise outcome.error
    except FollowerFinished as follower:
        if follower.exit_code > 1:
            raise Fault(str(follower)) from None
        return results_frame([])
    except Interrupted as interruption:
        raise KeyboardInterrupt(str(interruption)) from None
    finally:
        for text in observer.warnings:
            warnings.warn(text, stacklevel=2)
    frame = load(outcome.folder)
    frame.attrs["folder"] = str(outcome.folder)
    if outcome.plan.options.soak:
        frame.attrs["soak"] = soak_document(read_run(outcome.folder)).data
    return frame


def load(*folders: Folder, samples: bool = False) -> pd.DataFrame:
    """Returns the rows of run folders, databases, or folders that hold many runs.

    With `samples`, it returns the raw samples instead: a row for each case, round, rank and sample.
    """
    datasets = open_datasets(_paths(folders))
    return samples_frame(datasets) if samples else results_frame(datasets)


def compare(
    base: Folder | Iterable[Folder], new: Folder | Iterable[Folder], threshold: float = 10, strict: bool = False
) -> pd.DataFrame:
    """Returns a row for each curve, with its `verdict` and the `ratio` of the new time to the base's.

    Several runs on one side count as repeats. `threshold` is the smallest slowdown that counts, in percent.
    `frame.attrs["outcome"]` is "regression", "inconclusive" or "no_regression".
    With `strict`, a size that was measured beyond the threshold is inconclusive even if noise can explain it.
    """
    sides = [_paths([side] if isinstance(side, str | os.PathLike) else side) for side in (base, new)]
    comparison = compare_folders(sides[0], sides[1], parsed("threshold", threshold, above(0)) / 100, strict)
    frame = with_dtypes(pd.DataFrame(curve_records(comparison)), ratio="float64", from_bytes="int64", to_bytes="int64")
    frame.attrs.update(outcome=comparison.outcome, notes=comparison.doubts + comparison_notes(comparison))
    frame.attrs.update(**scope_data(comparison))
    return frame


def model(source: Folder, **options: Any) -> pd.DataFrame:
    """Returns a row for each message of a model's step, under each layout and token count.

    `source` is a config.json, a trace of msmodeling, or a scenario. The options are the flags of `hccl-bench model`
    that describe the step and the machines. A message that `db` cannot price has no `time_us`.
    `frame.attrs` has the totals in "steps", the "rankings" and the "notes".
    With `transfer`, there is a row for each tier instead, and the first is the answer.
    """
    step, machines = parse_options({name: _as_text(value) for name, value in options.items()})
    if step.transfer:
        priced = survey_transfer(user_path(source), step, machines)
        return _frame(transfer_records(priced), {**transfer_document(priced).data, "notes": [*transfer_notes(priced)]})
    survey = survey_model(user_path(source), step, machines)
    notes = [*remarks(survey), *basis(survey.machines)]
    return _frame(line_records(survey), survey_data(survey) | {"notes": notes}, LINE_COLUMNS)


def profile(folder: Folder, *, devices: int | None = None, db: Folder | None = None) -> pd.DataFrame:
    """Returns a row for each kind of call in an Ascend profile.

    `devices` is the size of the groups whose size the profile does not give. `db` is a database or runs, with whose
    times the calls are compared. `frame.attrs["verdict"]["kind"]` says what the communication waits for.
    """
    count = parsed("devices", devices, whole(1, MAX_RANKS))
    data = dict(profile_document(examine_profile(user_path(folder), count, None if db is None else user_path(db))).data)
    return _frame(data.pop("rows"), data, [each.name for each in fields(Entry)])


def query(
    folder: Folder,
    collective: str,
    sizes: int | str | Iterable[int | str],
    devices: int,
    *,
    tier: int | None = None,
    device_name: str | None = None,
    bracket_linear: bool = False,
    calibrated: bool = False,
    dtype: str | None = None,
) -> pd.DataFrame:
    """Returns a row for each size, with the time that the simulator would look up in a database.

    The arguments are those of `hccl-bench db query`. A miss is a row whose `method` is "miss", and it has no `time_us`.
    """
    if dtype and not calibrated:
        raise UserError("the profiling model does not look at the dtype; pass calibrated=True, or leave out dtype")
    lookups, _ = query_database(
        user_path(folder),
        parsed("collective", str(collective), find_collective).name,
        parsed("sizes", _as_text(sizes) or "", listed(size, repeats=True)),
        parsed("devices", str(devices), whole(1, MAX_RANKS)),
        tier=parsed("tier", tier, whole(0, 15)),
        device_name=parsed("device_name", _as_text(device_name), find_simulated),
        bracket_linear=bracket_linear,
        calibrated_dtype=parsed("dtype", str(dtype or "bf16"), find_dtype) if calibrated else None,
    )
    return _frame(list(map(asdict, lookups)), {})


def _frame(records: Sequence[Mapping[str, Any]], attrs: Mapping[str, Any], columns: Sequence[str] = ()) -> pd.DataFrame:
    """Makes a frame in which an unknown figure is a missing number. `columns` are those of a frame without rows."""
    frame = pd.DataFrame(records) if records else pd.DataFrame(columns=list(columns))
    for name in frame.columns:
        values = [record[name] for record in records]
        kinds = set(map(type, values))
        if name.endswith(("_us", "_s")) or kinds == {type(None)}:
            frame[name] = frame[name].astype("float64")
        elif kinds == {int, type(None)}:
            frame[name] = pd.array(values, dtype="Int64")
    frame.attrs.update(attrs)
    return frame


def _paths(folders: Iterable[Folder]) -> list[Path]:
    if not (paths := [user_path(folder) for folder in folders]):
        raise UserError("name at least one folder")
    return paths


def _as_text(value: Any) -> Any:
    """Returns a Python value as it would arrive from a scenario file, where everything is text, a list or a mapping."""
    if isinstance(value, Mapping):
        return {str(key): _as_text(each) for key, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_as_text(each) for each in value]
    return value if value is None or isinstance(value, bool) else str(value)
