"""Finds the result tables in the output of hccl_test and nccl-tests, and reads their cells by the header."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.hardware.traits import CPU_BACKEND
from hccl_bench.vendor_output.log_commands import (
    Command,
    parse_command,
    program_in,
    settings_in,
    shell_words,
    unknown_program_in,
)
from hccl_bench.vendor_output.log_lines import log_lines

MAX_ROWS = 1_000_000
_MAX_ROW_LENGTH = 1000
_OLD_ERROR_LIMIT = 0.1  # old nccl-tests print the largest difference, which rounding keeps far below this

_BANNER = re.compile(r"the minbytes is \d|nThread \d+ nGpus")
_CALLS = re.compile(r"(?<!warmup )(?<!agg )\biters(?: is|:) (\d{1,18})")
_HCCL_HEADER = re.compile(r"data_size ?\(bytes\)[^|]{0,9}\|", re.IGNORECASE)
_HCCL_COLUMNS = {"data_size": "size", "g_time": "time", "alg": "algbw", "bus": "busbw", "check": "check"}
_NCCL_HEADER = re.compile(r"#? ?size count type ")
_RANK = re.compile(r"#? ?Rank (\d{1,9}) (?:Group (\d+) )?(?:Pid \d+ )?on (\S+) device \d+ (?:\[[^\]]*\])? ?(.*)")
_FAILED_RANK = re.compile(r"rank_id (\d{1,9}), check result failed, ?(\d{1,19})")
_FAILED_FOOTER = re.compile(r"Out of bounds values ?: ?\d+ FAILED")
_BACKEND = re.compile(r"#? ?backend (gloo|hccl|nccl)\b")  # printed by our own hccl-test
_ROW_START = re.compile(r"(?:\| ?)?[\d,]+ ?\||\d+ \d+ [a-z]")
_ROW_PART = re.compile(r"(?:\| ?)?-?\d[\d.,e+]* (?:[\d|]|N/A)|\| ?\w+$")
_ROW_END = re.compile(r"\d ?\| ?(?:success|failed|NULL)|\.\d\d \d+\.\d\d (?:\d|N/A)")
_VERDICT = re.compile(r"\| ?(success|failed|null)", re.IGNORECASE)


@dataclass(slots=True)
class LoggedRow:
    """One row of a table. Its figures stay as printed, because their digits tell their precision."""

    line: int
    size: int
    time: str
    algbw: str
    busbw: str
    verdict: str  # 'success', 'failed', or '' where nothing was checked
    failed_in_place: bool  # the second half of a row of nccl-tests, which `verdict` does not cover
    dtype: str
    op: str
    root: str


@dataclass
class Table:
    """One run of one program."""

    path: Path
    line: int
    command: Command
    settings: dict[str, str]
    from_hccl: bool = False
    backend: str = ""
    timing_reset: bool = False  # hccl_test ignored its -t 1
    calls: int | None = None
    columns: list[str] = field(default_factory=list)
    hosts: dict[int, str] = field(default_factory=dict)  # by rank
    split_groups: bool = False
    chip: str = ""
    failed_elsewhere: dict[int, int] = field(default_factory=dict)  # size -> a rank whose check failed
    footer_failed: bool = False
    measurements: list[LoggedRow] = field(default_factory=list)
    unread: dict[int, str] = field(default_factory=dict)  # by line

    def error(self, problem: str, line: int | None = None) -> UserError:
        return UserError(f"{self.path}:{line or self.line}: {problem}")


def read_tables(path: Path) -> list[Table]:
    reader = _Reader(path)
    for number, text in log_lines(path):
        reader.read(number, text)
        if reader.rows + len(reader.tables) > MAX_ROWS:
            raise UserError(f"{path}:{number}: more than the limit of {MAX_ROWS:,} rows; split the log")
    return reader.tables


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.tables: list[Table] = []
        self.exported: dict[str, str] = {}
        self.command, self.backend, self.timing_reset = Command(), "", False  # of the run to come
        self.rows = self.unfinished = 0  # `unfinished` is the line of a row whose rest may follow

    def starting(self, number: int, banner: bool = False) -> Table:
        """Returns the run that has printed no rows yet. A command describes only the one run that follows it."""
        last = self.tables[-1] if self.tables else None
        if not last or last.measurements or last.unread or (banner and self.command.program):
            self.tables.append(Table(self.path, number, self.command, self.exported | self.command.settings))
            self.command, self.unfinished = Command(), 0
        return self.tables[-1]

    def read(self, number: int, text: str) -> None:
        table = self.tables[-1] if self.tables else None
        if table and (failure := _FAILED_RANK.search(text)):
            table.failed_elsewhere.setdefault(int(failure[2]), int(failure[1]))
        elif table and table.columns and (_ROW_START.match(text) or _ROW_PART.match(text) or _ROW_END.search(text)):
            self.row(table, number, text)
        elif _BANNER.search(text):
            calls = _CALLS.search(text)
            self.starting(number, banner=True).calls = int(calls[1]) if calls else None
        elif header := _HCCL_HEADER.search(text):
            table, titles = self.starting(number), text[header.start() :].lower().split("|")
            table.columns = [next((v for k, v in _HCCL_COLUMNS.items() if k in title), "") for title in titles]
            table.from_hccl = True
        elif _NCCL_HEADER.match(text):
            self.starting(number).columns = text.lstrip("#").split()
        elif rank := _RANK.match(text):
            table = self.starting(number)
            table.hosts[int(rank[1])], table.chip = rank[3], rank[4]
            table.split_groups |= rank[2] not in (None, "0")
        elif table and _FAILED_FOOTER.search(text):
            table.footer_failed = True
        elif backend := _BACKEND.match(text):
            self.backend = backend[1]
        elif "-t auto reset to 0" in text:
            self.timing_reset = True
        elif (program := program_in(text)) and "concluded" not in text:
            mentioned = self.command if program == self.command.program else Command(program)
            self.command = parse_command(text) or mentioned
        elif program := unknown_program_in(text):
            self.command = Command(program)
        elif "export " in text:
            self.exported |= settings_in(shell_words(text))

    def row(self, table: Table, number: int, text: str) -> None:
        if not (table.measurements or table.unread):
            on_cpu = CPU_BACKEND in (self.backend, table.command.options.get("--backend"))
            table.backend = CPU_BACKEND if on_cpu else self.backend or ("hccl" if table.from_hccl else "nccl")
            table.timing_reset, self.backend, self.timing_reset = self.timing_reset, "", False
        if self.unfinished and _ROW_PART.match(text) and not _ROW_START.match(text):
            number, text = self.unfinished, f"{table.unread.pop(self.unfinished)} {text}"
        self.rows += 1
        try:
            table.measurements.append(_measurement(table, number, text[:_MAX_ROW_LENGTH]))
            self.unfinished = 0
        except ValueError:
            table.unread[number], self.unfinished = text[:_MAX_ROW_LENGTH], number


def _measurement(table: Table, number: int, text: str) -> LoggedRow:
    """Raises ValueError unless the row is whole."""
    columns = table.columns
    cells = [cell.strip() for cell in text.strip("|").split("|")] if table.from_hccl else text.split()
    for name, look in (("redop", "[a-z]+"), ("root", r"-?\d+")):  # old nccl-tests leave these blank
        if name in columns[: len(cells)] and not re.fullmatch(look, cells[columns.index(name)]):
            cells.insert(columns.index(name), "")
    named = list(zip(columns, cells, strict=False))
    cell = dict(reversed(named))  # the first of each name, which is the out-of-place one
    if {"time", "busbw", "#wrong", "error", "check"} & set(columns[len(cells) :]):
        raise ValueError(text)
    if table.from_hccl:
        checked = _VERDICT.search(text)
        if "check" in columns and not checked:
            raise ValueError(text)
        verdict, failed = checked[1].lower().replace("null", "") if checked else "", []
    else:
        errors = [value for name, value in named if name in ("#wrong", "error")] or ["N/A"]
        limit = _OLD_ERROR_LIMIT if "error" in columns else 0
        failed = [error != "N/A" and not float(error) <= limit for error in errors]
        verdict = "failed" if failed[0] else "" if errors[0] == "N/A" else "success"
    if not re.fullmatch(r"\d{1,19}|\d{1,3}(,\d{3}){1,5}", cell["size"]):
        raise ValueError(text)
    return LoggedRow(
        line=number, size=int(cell["size"].replace(",", "")), time=cell.get("time", ""), verdict=verdict,
        algbw=cell.get("algbw", ""), busbw=cell.get("busbw", ""), dtype=cell.get("type", ""),
        op=cell.get("redop", "").replace("none", ""), root=cell.get("root", ""), failed_in_place=any(failed[1:]),
    )  # fmt: skip
