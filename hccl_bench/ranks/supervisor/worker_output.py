"""What the workers print, and their errors. Every rank repeats the vendor's warnings, so each is shown once."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from hccl_bench.faults.error_codes import LONGEST_ERROR, summary
from hccl_bench.hardware.secrets import redacted
from hccl_bench.ranks.messages import Error

_MOST_BYTES = 1 << 20  # at one reading
_MOST_REMEMBERED = 10_000
# The time, rank and process in the prefixes of torch's and torch-npu's logs.
_VARYING = re.compile(r"\[rank\d+\]:?\s*|[WEI]\d{4}(?= )|\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d[.,\d]*( \d+)?|\[\d+\]")
# torch-npu's allocator says this in every process on some chips. It describes normal work, and asks for nothing.
_ROUTINE = "require processing for 32 padding size"
_WATCHDOG = re.compile(r"got ERROR via HcclGetCommAsyncError|HCCL watchdog thread terminated with exception")


class OutputFile:
    """Workers print to a file, since a pipe could make them wait. `environment` is theirs, and has their secrets."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self._read = 0

    def new_lines(self, finished: bool = False) -> list[str]:
        data = b""
        while more := os.pread(self.file.fileno(), _MOST_BYTES, self._read + len(data)):
            data += more
            if not finished:
                data = data[: data.rfind(b"\n") + 1] if b"\n" in data or len(data) < _MOST_BYTES else data
                break
        self._read += len(data)
        return self.without_secrets(data.decode(errors="replace")).splitlines() if data else []

    def without_secrets(self, text: str) -> str:
        """All text from a worker passes through here, before it is shown, sent or shortened."""
        return redacted(text, self._environment)


class WarningsOnce:
    """Passes lines to stderr, without a routine notice and the warnings that it has passed before."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def show(self, lines: Iterable[str]) -> None:
        repeated = False
        for line in lines:
            if not (repeated and line[:1] in ("", " ", "\t")):  # an indented line goes with the one above
                key = _VARYING.sub("", line)
                repeated = key in self._seen or _ROUTINE in line
                if ("warn" in line.lower() or "[W" in line[:20]) and len(self._seen) < _MOST_REMEMBERED:
                    self._seen.add(key)
            if not repeated:
                print(line, file=sys.stderr, flush=True)


@dataclass
class RankError:
    rank: int
    whole: str
    heard: datetime  # on the lead's clock, since the hosts' clocks may differ
    raised: str = ""  # the short form of an exception; empty if the error was printed

    @property
    def text(self) -> str:
        return self.raised or summary(self.whole)


class ErrorLog:
    """The ranks' whole errors, as the lead hears of them. torch-npu's watchdog prints its own, and ends the process."""

    def __init__(self) -> None:
        self._errors: list[RankError] = []
        self._last_words: dict[int, RankError | None] = {}  # of the ranks whose watchdog has spoken

    def take_error(self, report: Error) -> None:
        whole = (report.whole or report.text)[:LONGEST_ERROR]
        self._errors.append(RankError(report.rank, whole, datetime.now(), report.text[:LONGEST_ERROR]))

    def take_printed(self, rank: int, lines: list[str]) -> list[str]:
        """Returns the lines to show. Those from the watchdog's error on are kept instead, as every rank has one."""
        starts = (place for place, line in enumerate(lines) if rank in self._last_words or _WATCHDOG.search(line))
        if (start := next(starts, None)) is None:
            return lines
        if not (error := self._last_words.get(rank)):
            self._errors.append(error := RankError(rank, "", datetime.now()))
            self._last_words[rank] = error
        error.whole = (error.whole + "".join(f"{line}\n" for line in lines[start:]))[:LONGEST_ERROR]
        return lines[:start]

    def forget_workers(self, ranks: Iterable[int]) -> None:
        for rank in ranks:
            self._last_words.pop(rank, None)

    def drain(self) -> list[RankError]:
        """Returns the errors since the last call, in the order of their arrival."""
        errors, self._errors, self._last_words = self._errors, [], dict.fromkeys(self._last_words)
        return errors
