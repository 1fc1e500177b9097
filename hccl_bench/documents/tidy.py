"""Flat records as CSV or JSON, for programs to read."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from hccl_bench.base.csv_table import format_csv


def format_records(records: Sequence[Mapping[str, Any]], kind: str) -> str:
    if kind == "json":
        return "[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n"
    return format_csv([list(record) for record in records[:1]] + [list(record.values()) for record in records])
