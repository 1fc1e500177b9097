"""What accelerator workers print. Every rank repeats the vendor's warnings, so each is passed on once."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable

_MOST_BYTES = 1 << 20  # at one reading
_MOST_REMEMBERED = 10_000
# The time, rank and process in the prefixes of torch's and torch-npu's logs.
_VARYING = re.compile(r"\[rank\d+\]:?\s*|[WEI]\d{4}(?= )|\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d[.,\d]*( \d+)?|\[\d+\]")
# torch-npu's allocator says this in every process on some chips. It describes normal work, and asks for nothing.
_ROUTINE = "require processing for 32 padding size"


class OutputFile:
    """A file and not a pipe, so that a worker never waits for its supervisor, and a crash loses nothing."""

    def __init__(self) -> None:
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
        return data.decode(errors="replace").splitlines()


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
