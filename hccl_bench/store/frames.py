"""Stored results and their raw samples as DataFrames."""

from collections import Counter
from collections.abc import Sequence
from typing import get_type_hints

import pandas as pd

from hccl_bench.cases.case import CURVE_FIELDS, CaseKey
from hccl_bench.cases.result import Result
from hccl_bench.store.datasets import RowHosts
from hccl_bench.store.flat import ORIGIN_COLUMNS, flat_columns, flat_records
from hccl_bench.store.rounds import read_rounds
from hccl_bench.store.run_folder import JOURNAL_FILE, Dataset

_BY_TYPE = {str: "string", bool: "bool", int: "int64", int | None: "Int64", float | None: "float64"}
_DTYPES = {name: _BY_TYPE.get(hint, "object") for name, hint in get_type_hints(Result).items()}
_SAMPLE_DTYPES = {"round": "int64", "rank": "int64", "sample": "int64", "calls": "int64", "time_us": "float64"}


def with_dtypes(frame: pd.DataFrame, **further: str) -> pd.DataFrame:
    """Gives each column its dtype: a result's own, one of `further`, or else text."""
    frame = frame.astype({name: further.get(name) or _DTYPES.get(name, "string") for name in frame.columns})
    if "started" in frame:
        frame["started"] = pd.to_datetime(frame["started"], utc=True, errors="coerce")
    return frame


def results_frame(datasets: Sequence[Dataset]) -> pd.DataFrame:
    rows = [tuple(record.values()) for record in flat_records(datasets)]
    return with_dtypes(pd.DataFrame(rows, columns=flat_columns(datasets)))


def samples_frame(datasets: Sequence[Dataset]) -> pd.DataFrame:
    """Returns a row for each sample of each rank. Databases and imported logs have none."""
    case_columns, rows = [*CURVE_FIELDS, "size_bytes", "message_bytes"], []
    for dataset in datasets:
        if not (dataset.path / JOURNAL_FILE).is_file():
            continue
        rounds: Counter[CaseKey] = Counter()
        record, hosts = dataset.record, RowHosts(dataset)
        for case, taken in read_rounds(dataset.path, dataset.rows, titled_too=True):
            shared = (dataset.name, *(getattr(case, name) for name in case_columns), rounds[case.key])
            rounds[case.key] += 1
            origin = (hosts.of(case.ranks), record.cann, record.kind)
            rows += [
                (*shared, rank, number, taken.calls, round(seconds * 1e6, 3), hosts.of((rank,)), *origin)
                for rank in case.ranks
                for number, seconds in enumerate(taken.samples[rank])
            ]
    columns = ["run", *case_columns, *_SAMPLE_DTYPES, "host", *ORIGIN_COLUMNS]
    return with_dtypes(pd.DataFrame(rows, columns=columns), **_SAMPLE_DTYPES)
