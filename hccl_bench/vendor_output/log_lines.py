"""Streams a log's lines without what launchers, terminals and libraries have mixed into them."""

import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import open_text
from hccl_bench.hardware.secrets import redacted

MAX_LINE = 1 << 16  # the rest of a longer line is noise

# A message of NCCL, from the end of its host's name, or of CANN. It runs to the end of the line.
_MESSAGE = re.compile(r":\d+:\d+ \[\d+\] (?:\S+ )?[NR]CCL |\[(?:DEBUG|INFO|WARN|WARNING|ERROR|EVENT|TRACE)\] ?[A-Z]+\(")
# The cells after which nccl-tests starts to communicate, so that a host's name can follow with no space.
_LAST_CELL = re.compile(r"-1|\de[+-]\d\d|0|\d+|N/A|sum|prod|max|min|avg|none|float|half|double|u?int(?:8|32|64)|")
_WORTH_READING = re.compile(r"\d\s+[-\dN]|\||_test|_perf|CCL_|inbytes|nThread|Rank\s|size\s|bounds|backend\s|reset|\\$")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Tags of mpirun and srun, and time stamps. They come with each write, so also in the middle of a row.
_TAG = re.compile(
    r"\[[\d,]+\]<std\w+>:|\[\d+\] |(?<!\S)\d+: "
    r"|\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|(?<![\w:]))\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?"
)
_PREFIX = re.compile(r"(?:\s*(?:\[[^\]]*\](?:<std\w+>)?:?|[\w.@-]+:(?=\s)|>))*\s*")  # pod names, prompts and quotes
_ERROR = re.compile(
    r"\b(?:errors?|fail(?:ed|ure)?|fatal|abort(?:ed)?|killed|fault|time(?:d )?out|denied|refused|not found|no route)\b",
    re.IGNORECASE,
)
_ERROR_LENGTH = 300


def first_error(path: Path) -> str:
    """Returns the first line that reports an error, or ''. It is for a log that `log_lines` could read."""
    with open_text(path) as file:
        while line := file.readline(MAX_LINE):
            words = _COLOUR.sub("", line).split()
            is_command = any(word in ("export", "$", "+") for word in words[:1])
            if _ERROR.search(" ".join(words)) and not is_command and "size" not in words[:2]:  # nor a table's header
                return redacted(" ".join(words))[:_ERROR_LENGTH]
    return ""


def log_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields the numbered lines that could matter, with single spaces. A backslash continues a line."""
    number, continued = 0, ""
    try:
        with open_text(path) as file:
            while line := file.readline(MAX_LINE):
                number, rest = number + 1, line
                while len(rest) == MAX_LINE and not rest.endswith("\n"):
                    rest = file.readline(MAX_LINE)
                if number == 1 and line.count("\0") > len(line) // 4:
                    raise UserError(f"{path}:1: not UTF-8, UTF-16 or GBK text; save it as UTF-8")
                if "\x1b" in line:
                    line = _COLOUR.sub("", line)
                if message := _MESSAGE.search(line):
                    line = line[: message.start()]
                if continued or _WORTH_READING.search(line):
                    text = continued + _cleaned(line, ends_in_host=bool(message and message[0].startswith(":")))
                    continued = text[:-1] + " " if text.endswith("\\") and len(text) < MAX_LINE else ""
                    if not continued:
                        yield number, text
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or 'not a gzip file, or a damaged one'}") from None
    except (EOFError, zlib.error):
        raise UserError(f"{path}: the gzip file is damaged or cut off; import what zcat recovers of it") from None


def _cleaned(line: str, ends_in_host: bool) -> str:
    line = _TAG.sub("\t", line)
    line = line[_PREFIX.match(line).end() :]  # type: ignore[union-attr]
    if ends_in_host and line:
        word = line.split()[-1]
        line = line.removesuffix(word)
        if line.endswith(" "):
            line += _LAST_CELL.match(word)[0]  # type: ignore[index]
    return " ".join(line.split())
