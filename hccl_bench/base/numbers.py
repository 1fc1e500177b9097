"""Numbers as spreadsheets write them. A file has one format, which its own cells reveal."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from hccl_bench.base.errors import UserError

_MARKS = {".": "point", ",": "comma"}
_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(?:\d*|[1-9]\d?\d?(?P<thousands>[{other} '’\xa0\u202f])\d{{3}}(?:\1\d{{3}})*)"
        rf"(?P<fraction>[{mark}]\d*)?(?:[eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_LONGEST = 60
_USUAL_MARK = {",": ".", ";": ","}  # by the file's separator


@dataclass(frozen=True)
class NumberFormat:
    mark: str = "."  # the decimal mark
    shown_by: str = ""  # the cell that settled it
    doubtful: bool = False  # nothing settled it, so a cell such as 1.234 cannot be read

    @classmethod
    def of(cls, cells: Iterable[tuple[str, bool]], separator: str) -> "NumberFormat":
        """From each numeric cell and whether it must be whole. The first that fits only one mark decides."""
        usual, doubtful = _USUAL_MARK.get(separator), False
        for cell, whole in cells:
            if "." in cell or "," in cell:
                fitting = [mark for mark in _MARKS if _value(cell, mark, whole) is not None]
                if len(fitting) == 1:
                    return cls(fitting[0], cell)
                # The separator is trusted only if it puts decimals in times and thousands in counts.
                doubtful |= bool(fitting) and (usual is None or (usual in cell) == whole)
        return cls(usual or ".", doubtful=doubtful)

    def read(self, cell: str, whole: bool = False) -> float:
        value = _value(cell, self.mark, whole)
        if value is not None and not (self.doubtful and ("." in cell or "," in cell)):
            return value
        if value is not None:
            problem = "may have a decimal mark or a thousands separator; write plain digits, or one more decimal"
        elif whole and re.fullmatch(r"\d[.,]\d+[eE]\+?\d\d?", cell):
            problem = "was rounded by a spreadsheet; format the column as a number and save it again"
        elif self.shown_by and any(_value(cell, mark, whole) is not None for mark in _MARKS):
            problem = f"does not fit the decimal {_MARKS[self.mark]} that {self.shown_by!r} implies; use one format"
        else:
            problem = "is not a whole number" if whole else "is not a number"
        raise UserError(f"{cell[:40]!r} {problem}")


def _value(cell: str, mark: str, whole: bool) -> float | None:
    if len(cell) < 30 and cell.isascii() and cell.isdigit():
        return int(cell)
    if not whole and mark == "." and len(cell) < 30 and cell.isascii() and cell.replace(".", "", 1).isdigit():
        return float(cell)
    if len(cell) > _LONGEST or not (match := _PATTERNS[mark].fullmatch(cell)):
        return None
    plain = cell.replace(match["thousands"] or " ", "").replace(mark, ".")
    if not whole:
        return value if math.isfinite(value := float(plain)) else None
    exact = Decimal(plain)
    rounded = match["fraction"] and int(exact.as_tuple().exponent) > 0  # 1.07374E+09 has lost its last digits
    return None if rounded or exact.adjusted() >= 30 or exact != int(exact) else int(exact)
