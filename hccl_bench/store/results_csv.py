"""results.csv: writing it, and reading it back even after a spreadsheet has had it."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from typing import Any

from hccl_bench.base.csv_table import Line, Sheet, format_csv, read_table
from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import NOT_TREES, CaseKey
from hccl_bench.cases.result import COLUMNS, Result, column_values
from hccl_bench.operations.dtypes import find_dtype
from hccl_bench.operations.registry import find_operation
from hccl_bench.store.rows import REQUIRED, checked, whole_row
from hccl_bench.store.stored import LaterRelease

_LOWER_CASE = ("reduce_op", "status", "backend", "timing", "groups", "cache")
_USUAL_WORDS = {"algorithm": NOT_TREES, "skew": ("even",)}  # their other values may be names of files


class NoRows(UserError):
    """The table has only its header."""


def format_results(rows: Iterable[Result]) -> str:
    return format_csv([COLUMNS, *map(column_values, rows)])


def _flag(line: Line, column: str) -> bool:
    cell = line.text(column)
    if cell.lower() not in ("true", "false", "1", "0"):
        raise line.error(f"{cell[:40]!r} is neither true nor false", column)
    return cell.lower() in ("true", "1")


@lru_cache(maxsize=256)
def _numbers(cell: str, kind: type) -> tuple[Any, ...]:
    return tuple(map(kind, cell.split()))


def _listed(kind: type) -> Callable[[Line, str], tuple[Any, ...]]:
    def read(line: Line, column: str) -> tuple[Any, ...]:
        try:  # a list is text to a spreadsheet, so it keeps its own decimal mark and has no thousands
            return _numbers(line.text(column).replace(",", "."), kind)
        except ValueError:
            raise line.error("expected numbers separated by spaces", column) from None

    return read


_BY_TYPE: dict[Any, Callable[[Line, str], Any]] = {
    str: Line.text, bool: _flag, int: Line.integer, int | None: Line.integer, float | None: Line.decimal,
    tuple[int, ...]: _listed(int), tuple[float, ...]: _listed(float),
}  # fmt: skip
_READERS = {column.name: _BY_TYPE[column.type] for column in fields(Result)}
_COLUMNS = {name: {Line.integer: int, Line.decimal: float}.get(read, str) for name, read in _READERS.items()}


def respelt(column: str, value: Any) -> Any:
    """Returns a value as hccl-bench spells it, since a user may have typed it in another way."""
    if column == "collective":
        return find_operation(value).name
    if column == "dtype":
        return find_dtype(value).name
    lower = column in _LOWER_CASE or (column in _USUAL_WORDS and value.lower() in _USUAL_WORDS[column])
    return value.lower() if lower else value


def _value(line: Line, column: str) -> Any:
    value = _READERS[column](line, column)
    try:
        return checked(column, respelt(column, value))
    except UserError as error:
        raise line.error(error) from None


def read_results(path: Path) -> list[Result]:
    sheet = read_table(path, _COLUMNS, REQUIRED)
    if not sheet.lines:
        raise NoRows(f"{path}:{sheet.header_line + 1}: no rows under the header")
    # Most cells repeat one above them, so each column remembers what it has read.
    columns: list[tuple[str, int, dict[str, Any]]] = [(name, place, {}) for name, place in sheet.places.items()]
    results = []
    for line in sheet.lines:
        line.check_width()
        values = {
            name: seen[cell] if cell in seen else seen.setdefault(cell, _value(line, name))
            for name, place, seen in columns
            if (cell := line.cells[place])
        }
        try:
            results.append(whole_row(values))
        except UserError as error:
            raise line.error(error) from None
    _refuse_unknown_axis(sheet, results)
    return results


def _refuse_unknown_axis(sheet: Sheet, results: list[Result]) -> None:
    """An unknown column is usually a user's notes. It is an axis if nothing else tells two rows' cases apart."""
    known = set(sheet.places.values())
    unknown_places = [place for place in range(len(sheet.titles)) if place not in known]
    if not unknown_places:
        return
    # `report --format csv` lists several runs, and adds columns of its own.
    run_place = sheet.titles.index("run") if "run" in sheet.titles else None
    first: dict[tuple[CaseKey, str], Line] = {}
    for line, result in zip(sheet.lines, results, strict=True):
        earlier = first.setdefault((result.key, "" if run_place is None else line.cells[run_place]), line)
        if differing := [place for place in unknown_places if earlier.cells[place] != line.cells[place]]:
            raise LaterRelease(
                sheet.path,
                f"lines {earlier.number} and {line.number} are one case but for the column "
                f"{sheet.titles[differing[0]][:40]!r}; if that column is your own, split the file by it",
            )
