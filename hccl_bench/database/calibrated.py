"""The rules of msmodeling's calibrated model, which reads the tables since release 26.2.

It keeps a curve for each dtype, and interpolates between the two neighbours. Its builder refuses a whole folder
for one row that it cannot use.
"""

import csv
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from hccl_bench.base.units import plural
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.store.database.folder import Database
from hccl_bench.store.database.lookup import LookupTable
from hccl_bench.store.database.table import HEADER, Point, Table, table_path

DTYPES = ("DT_BF16", "DT_FP16", "DT_FLOAT")
# The builder's names for the tables that it reads.
TABLES = {name: each.simulator_op.split(".")[1] for name, each in COLLECTIVES.items() if each.simulator_op}


def usable_part(database: Database, dtypes: Collection[str] = DTYPES) -> Database:
    """Returns the tables and rows that the calibrated model can use, of these dtypes."""

    def usable(points: list[Point]) -> list[Point]:
        first: dict[str, Point] = {}
        for point in points:
            if point.dtype in DTYPES and point.dtype in dtypes and point.num_devices > 1:
                first.setdefault(point.key, replace(point, user_cells=()))
        return list(first.values())

    tables = {
        name: Table(table.path, name, usable(table.points), tierless=usable(table.tierless))
        for name, table in database.tables.items()
        if name in TABLES
    }
    return replace(database, tables={name: table for name, table in tables.items() if table.points or table.tierless})


def dtypes_of(database: Database) -> list[str]:
    """Lists the dtypes for which the calibrated model finds rows."""
    found = {point.dtype for table in usable_part(database).tables.values() for point in table.points + table.tierless}
    return [dtype for dtype in DTYPES if dtype in found]


def worst_error(database: Database) -> float | None:
    """Returns the largest relative error when one size is left out, and predicted from its two neighbours."""
    errors = []
    for dtype in DTYPES:
        for table in usable_part(database, [dtype]).tables.values():
            for points in replace(table, points=table.points or table.tierless).curves().values():
                pairs = sorted((point.message_bytes, point.duration_us) for point in points)
                for below, (size, time_us), above in zip(pairs, pairs[1:], pairs[2:], strict=False):
                    errors.append(abs(LookupTable([below, above]).time_inside(size, between=True) / time_us - 1))
    return max(errors, default=None)


def builder_obstacles(folder: Path) -> Iterator[str]:
    """Says why the builder would refuse the folder itself. None of this applies to an export."""
    paths = [table_path(folder, name) for name in TABLES]
    if absent := [path.name for path in paths if not path.is_file()]:
        yield f"there is no {', '.join(absent)}"
    for path in paths:
        if path.is_file() and (obstacle := _table_obstacle(path)):
            yield f"{path.name} {obstacle}"


def _table_obstacle(path: Path) -> str:
    """Reads the file as strictly as the builder does."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file)
            if absent := [name for name in HEADER[:-1] if name not in (reader.fieldnames or ())]:
                return f"has no column {absent[0]}"
            rows = list(reader)
        keys = [(int(r["message_bytes"]), int(r["num_devices"]), int(r["topology_tier"]), r["dtype"]) for r in rows]
        least_us = min((float(row["Duration(us)"]) for row in rows), default=0)
    except (OSError, ValueError, TypeError, csv.Error):
        return "is not plain CSV in UTF-8, with plain numbers"
    others = [str(dtype) for *_, dtype in keys if dtype not in DTYPES]
    reasons = {
        "has no rows": not keys,
        f"has {plural(len(others), 'row')} of {', '.join(sorted(set(others))[:4])}": others,
        "has a duplicate row": len(set(keys)) < len(keys),
        "has a row of one device": any(devices < 2 for _, devices, *_ in keys),
        "has a number that is too small": least_us < 0 or any(size < 1 or tier < 0 for size, _, tier, _ in keys),
    }
    return next((reason for reason, applies in reasons.items() if applies), "")
