"""Finds the result tables in the output of hccl_test and nccl-tests, among everything else in a log."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import open_text
from hccl_bench.collectives.records import match_collective

MAX_LINE = 1 << 16  # a longer line is noise
MAX_ROWS = 1_000_000

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# mpirun's tags, srun's labels, pod names and time stamps.
_PREFIX = re.compile(
    r"(?:\s*(?:\[[^\]]*\](?:<std\w+>)?:?|[\w.@-]+:(?=\s)|\d{4}-\d\d-\d\d[T ][\d:.,+Z-]+|\d\d:\d\d:\d\d\S*))*\s*"
)
_PROGRAM = re.compile(r"(?<![a-z_])([a-z_]+_(?:test|perf))(?:_mpi)?(?![\w/.\]-])")
_WORTH_READING = re.compile(
    r"_test|_perf|\||minbytes|#|\d\s+\d+\s+[a-z]|check result failed|\d[\d\s]*$|\\$", re.IGNORECASE
)
_HCCL_HEADER = re.compile(r"data_size\s*\(bytes\).*ave?g_time", re.IGNORECASE)
_NCCL_HEADER = re.compile(r"#\s*size\s+count\s+type\b", re.IGNORECASE)
_HCCL_ROW = re.compile(r"(\d+)\s*\|\s*(\S+)\s*\|\s*\S+\s*\|\s*(success|failed|null)\b", re.IGNORECASE)
_HCCL_OTHER_RANK = re.compile(r"rank_id (\d+), check result failed,\s*(\d+)")
_NCCL_RANK = re.compile(
    r"#\s*Rank\s+(\d+)\s+(?:Group\s+(\d+)\s+)?Pid\s+\d+\s+on\s+(\S+)\s+device\s+\d+\s+\[[^\]]*\]\s*(.*)"
)
_NCCL_ROW = re.compile(r"(\d+)\s+\d+\s+[a-z]\w*(\s|$)")
_RUN_BANNER = re.compile(r"the minbytes is \d+|#\s*nThread \d+", re.IGNORECASE)
_OLD_ERROR_LIMIT = 0.1  # old nccl-tests print the largest difference, which rounding keeps far below this


@dataclass
class Measurement:
    line: int
    size: int
    time_us: float
    verdict: str  # 'success', 'failed', or '' where nothing was checked
    dtype: str = ""
    op: str = ""
    root: int | None = None


@dataclass
class Table:
    """One run of one program."""

    path: Path
    line: int
    tool: str = ""
    command: str = ""
    program: str = ""
    calls: int | None = None
    columns: list[str] = field(default_factory=list)
    hosts: dict[int, str] = field(default_factory=dict)  # by rank
    split_groups: bool = False
    chip: str = ""
    failed_elsewhere: dict[int, int] = field(default_factory=dict)  # size -> a rank whose check failed
    measurements: list[Measurement] = field(default_factory=list)

    def error(self, problem: str, line: int | None = None) -> UserError:
        return UserError(f"{self.path}:{line or self.line}: {problem}")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with open_text(path) as file:
            number = 0
            while line := file.readline(MAX_LINE):
                number += 1
                if len(line) == MAX_LINE:
                    while line and not line.endswith("\n"):
                        line = file.readline(MAX_LINE)
                elif number == 1 and line.count("\0") > len(line) // 4:
                    raise UserError(f"{path}:1: not UTF-8 text; save it as UTF-8")
                elif not _is_plain_noise(line) and _WORTH_READING.search(line):
                    yield number, " ".join(_COLOUR.sub("", line).split())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def _is_plain_noise(line: str) -> bool:
    """Most of a large log, told without a regular expression."""
    return "INFO" in line and "_perf" not in line and "_test" not in line and not line.lstrip()[:1].isdigit()


def read_tables(path: Path) -> list[Table]:
    reader = _Reader(path)
    for number, line in _lines(path):
        reader.read(number, line)
    tables = [table for table in reader.tables if table.measurements]
    if not tables:
        if reader.tables:
            raise reader.tables[0].error("a run starts here but printed no results; it failed, or the log is cut off")
        problem = "no table of hccl_test or nccl-tests in this file" if path.stat().st_size else "the file is empty"
        raise UserError(f"{path}:1: {problem}")
    return tables


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.tables: list[Table] = []
        self.command = self.program = self.continued = ""
        self.rows = 0

    def begin(self, number: int) -> Table:
        """A command describes the one run that follows it, and no later one."""
        if self.tables and not self.tables[-1].measurements and not self.program:
            self.tables[-1].line = number  # several ranks printed the banner
            return self.tables[-1]
        self.tables.append(Table(self.path, number, command=self.command, program=self.program))
        self.command = self.program = ""
        return self.tables[-1]

    def read(self, number: int, line: str) -> None:
        line, self.continued = self.continued + line, ""
        if line.endswith("\\") and len(line) < MAX_LINE:
            self.continued = line[:-1] + " "
            return
        text = line[_PREFIX.match(line).end() :]  # type: ignore[union-attr]
        table = self.tables[-1] if self.tables else None
        if _RUN_BANNER.search(text):
            iters = re.search(r"(?<!warmup )(?<!agg )\biters(?: is|:) (\d+)", text)
            self.begin(number).calls = int(iters[1]) if iters else None
        elif _HCCL_HEADER.search(line):
            self.header(number, "hccl_test", [])
        elif _NCCL_HEADER.match(text):
            self.header(number, "nccl-tests", text.lower().split()[1:])
        elif table and (rank := _NCCL_RANK.match(text)):
            table.hosts[int(rank[1])], table.chip = rank[3], rank[4]
            table.split_groups |= bool(int(rank[2] or 0))
        elif table and (failure := _HCCL_OTHER_RANK.search(text)):
            table.failed_elsewhere.setdefault(int(failure[2]), int(failure[1]))
        elif table and table.tool and text[:1].isdigit() and self.row(table, number, text):
            self.rows += 1
            if self.rows > MAX_ROWS:
                raise table.error(f"more than the limit of {MAX_ROWS:,} rows; split the log", number)
        elif "concluded" not in text:
            for program in _PROGRAM.findall(line):
                if match_collective(program):
                    self.program = program
                    if re.search(rf"{program}\S*\s+-|(mpirun|mpiexec|srun)\S*\s", line):
                        self.command = line

    def header(self, number: int, tool: str, columns: list[str]) -> None:
        table = self.tables[-1] if self.tables and not self.tables[-1].measurements else self.begin(number)
        table.tool, table.columns = tool, columns

    def row(self, table: Table, number: int, text: str) -> bool:
        if table.tool == "hccl_test":
            if found := _HCCL_ROW.match(text):
                verdict = found[3].lower().replace("null", "")
                table.measurements.append(Measurement(number, int(found[1]), _time(table, number, found[2]), verdict))
            elif re.match(r"\d+\s*\|", text):
                raise table.error("this row is cut off or garbled; delete the line to import the rest", number)
            return bool(found)
        if not _NCCL_ROW.match(text):
            return False
        table.measurements.append(_nccl_row(table, number, text.split()))
        return True


def _time(table: Table, number: int, cell: str) -> float:
    if not re.fullmatch(r"\d+([.,]\d+)?([eE][+-]?\d{1,2})?", cell):
        raise table.error(f"{cell[:30]!r} is not a time; delete the line to import the rest", number)
    return float(cell.replace(",", "."))


def _nccl_row(table: Table, number: int, cells: list[str]) -> Measurement:
    """Old versions leave the redop and root cells blank, so those are known by their look."""
    rest = cells[3:]
    op = rest.pop(0) if rest and rest[0].isalpha() else ""
    has_root = "root" in table.columns and bool(rest) and re.fullmatch(r"-?\d+", rest[0]) is not None and len(rest) > 8
    root = int(rest.pop(0)) if has_root else -1
    if len(rest) < 8 or not all(re.fullmatch(r"[\d.e+-]+|N/A|nan|inf", cell) for cell in rest[:8]):
        raise table.error("this row is cut off or garbled; delete the line to import the rest", number)
    limit = 0 if "#wrong" in table.columns else _OLD_ERROR_LIMIT
    try:
        errors = [float(cell) for cell in (rest[3], rest[7]) if cell != "N/A"]
    except ValueError:
        raise table.error("this row is garbled; delete the line to import the rest", number) from None
    verdict = "failed" if any(not error <= limit for error in errors) else "" if rest[3] == "N/A" else "success"
    time_us = _time(table, number, rest[0])
    return Measurement(
        number, int(cells[0]), time_us, verdict, cells[2], op.replace("none", ""), root if root >= 0 else None
    )
