"""Rows as flat records, with what people group them by: their run, tags, swept settings, hosts and CANN version."""

from collections.abc import Iterator, Sequence
from typing import Any

from hccl_bench.cases.result import COLUMNS
from hccl_bench.plan.env_axis import env_values
from hccl_bench.store.datasets import RowHosts
from hccl_bench.store.run_folder import Dataset

# Programs may read columns by their place, so `run` stays here, and new columns go to the end.
_BEFORE_RUN = COLUMNS.index("rank_times_us") + 1
ORIGIN_COLUMNS = ("hosts", "cann", "kind")


def flat_columns(datasets: Sequence[Dataset]) -> list[str]:
    tags = sorted({name for dataset in datasets for name in dataset.record.tags})
    labels = {row.env for dataset in datasets for row in dataset.rows}
    settings = sorted({name for label in labels for name in _settings(label)})
    return [
        *COLUMNS[:_BEFORE_RUN],
        "run",
        *COLUMNS[_BEFORE_RUN:],
        "started",
        *(f"tag_{name}" for name in tags),
        *(f"env_{name}" for name in settings),
        *ORIGIN_COLUMNS,
    ]


def flat_records(datasets: Sequence[Dataset]) -> Iterator[dict[str, Any]]:
    """Yields a record for each row. Every record has every column, and what is not known is None."""
    blank = dict.fromkeys(flat_columns(datasets))
    for dataset in datasets:
        record, hosts = dataset.record, RowHosts(dataset)
        started = record.started and record.started.isoformat()
        of_run = blank | {"run": dataset.name, "started": started, "cann": record.cann, "kind": record.kind}
        of_run |= {f"tag_{name}": value for name, value in record.tags.items()}
        by_label = {
            label: of_run | {f"env_{name}": value for name, value in _settings(label).items()}
            for label in {row.env for row in dataset.rows}
        }
        for row in dataset.rows:
            yield by_label[row.env] | row.as_data() | {"hosts": hosts.of(row.ranks)}


def _settings(label: str) -> dict[str, str]:
    try:
        return env_values(label)
    except ValueError:  # a user's edit left a quote open, so the label is only text
        return {}
