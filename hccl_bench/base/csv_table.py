"""CSV as spreadsheets save it, and CSV that is safe to open in one."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import open_text, read_text
from hccl_bench.base.numbers import NumberFormat

MAX_TABLE_BYTES = 1 << 30
MAX_COLUMNS = 1 << 16
MAX_CELLS = 10**8
SEPARATORS = ",;\t|"
_MAX_CELL_CHARACTERS = 1 << 24
_HEADER_WITHIN = 20
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")

Columns = Mapping[str, type]  # the columns that a reader uses, each with int, float or another type
Record = tuple[int, list[str]]  # a line's number, and its cells

csv.field_size_limit(_MAX_CELL_CHARACTERS)


@dataclass
class Sheet:
    """A table's header and number format. Columns go by the names that the reader gave."""

    path: Path
    header_line: int
    separator: str
    titles: list[str]  # as the file spells them
    places: dict[str, int]
    numbers: NumberFormat = field(default_factory=NumberFormat)
    lines: list["Line"] = field(default_factory=list)
    has_remarks: bool = False  # a title or comments, which are in no row

    def lines_of(self, records: Iterable[Record]) -> Iterator["Line"]:
        needed = max(self.places.values()) + 1
        for number, cells in records:
            # Tables that were joined with cat repeat the header.
            if any(cells) and not is_comment(cells) and cells[:needed] != self.titles[:needed]:
                yield Line(self, number, cells + [""] * (len(self.titles) - len(cells)), len(cells) < needed)


@dataclass(slots=True)
class Line:
    sheet: Sheet
    number: int
    cells: list[str]
    short: bool

    def error(self, problem: object, column: str = "") -> UserError:
        where = f"column {self.sheet.titles[self.sheet.places[column]]}: " if column else ""
        return UserError(f"{self.sheet.path}:{self.number}: {where}{problem}")

    def check_width(self) -> None:
        if self.short:
            raise self.error("the row has fewer cells than the header; the file may be cut off")
        if any(self.cells[(width := len(self.sheet.titles)) :]):
            raise self.error(
                f"{len(self.cells)} cells under {width} columns; quote those with {self.sheet.separator!r}"
            )

    def text(self, column: str) -> str:
        return unescape(self.cells[self.sheet.places[column]]) if column in self.sheet.places else ""

    def decimal(self, column: str, whole: bool = False) -> float | None:
        try:
            return self.sheet.numbers.read(cell, whole) if (cell := self.text(column)) else None
        except UserError as error:
            raise self.error(error, column) from None

    def integer(self, column: str) -> int | None:
        return None if (value := self.decimal(column, whole=True)) is None else int(value)


def is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("# ", "```", "~~~"))  # or the fence around a table that was copied from Markdown


def read_lines(path: Path, limit: int) -> list[str]:
    return io.StringIO(read_text(path, limit), newline=None).readlines()


def split_cells(path: Path, lines: list[str], separator: str, first: int = 1) -> Iterator[Record]:
    """Returns the records of these lines that are not empty. Cells stay text until the number format is known."""
    separators = [line.count(separator) for line in lines]
    _check_size(path, max(separators, default=0) + 1, sum(separators) + len(lines))
    reader, number = csv.reader([*lines, "\n"], delimiter=separator, skipinitialspace=True), first
    try:
        for cells in reader:
            if cells and reader.line_num > len(lines):  # it has swallowed the added empty line
                raise UserError(f"{path}:{number}: a quotation mark is never closed; the file may be cut off")
            if any(stripped := [*map(str.strip, cells)]):
                yield number, stripped
            number = first + reader.line_num
    except csv.Error:
        raise UserError(
            f"{path}:{number}: a cell is longer than the limit of {_MAX_CELL_CHARACTERS:,} characters; "
            "look for a quotation mark that is never closed"
        ) from None


def _check_size(path: Path, columns: int, cells: int) -> None:
    if columns > MAX_COLUMNS or cells > MAX_CELLS:
        raise UserError(f"{path}: more than the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells")


def read_table(path: Path, columns: Columns, required: Collection[str]) -> Sheet:
    """Returns the rows under the first line that names every required column."""
    lines = read_lines(path, MAX_TABLE_BYTES)
    sheet = _find_header(path, lines, columns, required)
    records = list(split_cells(path, lines[sheet.header_line :], sheet.separator, sheet.header_line + 1))
    _check_size(path, len(sheet.titles), len(sheet.titles) * len(records))  # short rows are padded
    sheet.lines = list(sheet.lines_of(records))
    sheet.has_remarks = sheet.header_line > 1 or any(is_comment(cells) for _, cells in records)
    numeric = [(place, columns[name] is int) for name, place in sheet.places.items() if columns[name] in (int, float)]
    cells = ((line.cells[place], whole) for line in sheet.lines for place, whole in numeric)
    sheet.numbers = NumberFormat.of(cells, sheet.separator)
    return sheet


def stream_table(path: Path, columns: Columns, required: Collection[str]) -> Iterator[Line]:
    """Reads a table that a program wrote, with commas and decimal points, in constant memory."""
    with open_text(path) as file:
        sheet = _find_header(path, file, columns, required)
        if sheet.separator != ",":  # a spreadsheet has saved it since
            yield from read_table(path, columns, required).lines
            return
        reader = csv.reader(file, skipinitialspace=True)
        try:
            yield from sheet.lines_of((sheet.header_line + reader.line_num, [*map(str.strip, row)]) for row in reader)
        except csv.Error as error:
            raise UserError(f"{path}:{sheet.header_line + reader.line_num}: {error}") from None


def _key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def _find_header(path: Path, lines: Iterable[str], columns: Columns, required: Collection[str]) -> Sheet:
    names, missing, empty = {_key(name): name for name in columns}, list(required), True
    for number, line in enumerate(islice(lines, _HEADER_WITHIN), 1):
        if line.startswith("version https://git-lfs"):
            raise UserError(f"{path}:1: a Git LFS pointer, not a table; run 'git lfs pull' in its repository")
        empty = empty and not line.strip()
        for separator in SEPARATORS:
            # No header is longer than this, so a huge line costs nothing.
            cells = next(csv.reader([line[: 1 << 16]], delimiter=separator, skipinitialspace=True), [])
            known = [(names[_key(title)], place) for place, title in enumerate(cells) if _key(title) in names]
            places = dict(known)
            if absent := [name for name in required if name not in places]:
                missing = min(missing, absent, key=len)
            elif twice := [name for name, place in known if places[name] != place]:
                raise UserError(f"{path}:{number}: the column {twice[0]} appears twice; remove one")
            else:
                return Sheet(path, number, separator, [title.strip() for title in cells], places)
    raise UserError(f"{path}:1: " + ("the file is empty" if empty else f"the header lacks {', '.join(missing)}"))


def unescape(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell


def format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple | list):
        return " ".join(map(str, value))
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS) and not re.fullmatch(r"[-+][\d.,]+%?", value):
        return "'" + value  # or a spreadsheet would run it
    return str(value)


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([format_cell(value) for value in row] for row in rows)
    return out.getvalue()
