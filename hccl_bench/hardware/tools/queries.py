"""Runs a query of npu-smi or hccn_tool within a time limit, and says why if there is no answer."""

import contextlib
import os
import re
import selectors
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from typing import Literal, TypeVar

from hccl_bench.hardware.secrets import redacted

NPU_SMI, HCCN_TOOL = "npu-smi", "hccn_tool"
# The driver installs them here, and a batch job's PATH often lacks these folders.
_FOLDERS = ("/usr/local/Ascend/driver/tools", "/usr/local/bin", "/usr/local/sbin")
_MOST_BYTES = 1 << 17  # of one answer; the longest real one has about 20 KB
_BUSY_TRIES, _BUSY_PAUSE_SECONDS = 2, 0.2
_HUNG_SECONDS = 2.0  # a query that is cut off sooner may just have had too little time

# 'late' means that the time for all queries was over. 'container' means that the tool sees too little from inside one.
Why = Literal["absent", "busy", "container", "forbidden", "hung", "late", "unsupported", "unknown"]
_REFUSALS: dict[Why, str] = {
    "busy": r"is busy|device is used",
    "forbidden": r"permission|not permitted|only (by )?root",
    "unsupported": r"not support",
}
Answer = TypeVar("Answer")


class NoAnswer(Exception):
    def __init__(self, why: Why) -> None:
        super().__init__(why)
        self.why = why


class Tools:
    """All queries share one time limit, which starts now. Several threads may ask at once.

    One query gets half of that time. A tool that exceeds it has hung, and is not asked again.
    """

    def __init__(self, seconds: float) -> None:
        self._until, self._query_seconds = time.monotonic() + seconds, seconds / 2
        self._hung: set[str] = set()
        self.transcript: dict[str, str] = {}  # what each command printed

    @property
    def seconds_left(self) -> float:
        return max(self._until - time.monotonic(), 0)

    def ask(self, tool: str, query: str, parse: Callable[[str], Answer | None]) -> Answer:
        """Returns what `parse` finds in the output, or raises NoAnswer. The tools' exit codes say too little to use."""
        program = shutil.which(tool) or shutil.which(tool, path=os.pathsep.join(_FOLDERS), mode=os.F_OK)
        if not program:
            raise NoAnswer("absent")
        for tries_left in reversed(range(_BUSY_TRIES)):
            self.transcript[f"{tool} {query}"] = shown = self._output([program, *query.split()])
            if (answer := parse(shown)) is not None:
                return answer
            refusals = (why for why, words in _REFUSALS.items() if re.search(words, shown, re.IGNORECASE))
            why: Why = next(refusals, "unknown")
            if why != "busy" or not tries_left:
                break
            time.sleep(_BUSY_PAUSE_SECONDS)
        raise NoAnswer(why)

    def _output(self, command: list[str]) -> str:
        if command[0] in self._hung:
            raise NoAnswer("hung")
        if not (seconds := min(self.seconds_left, self._query_seconds)):
            raise NoAnswer("late")
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            raise NoAnswer("forbidden" if isinstance(error, PermissionError) else "absent") from None
        assert process.stdout
        try:
            return redacted(_read(process.stdout.fileno(), time.monotonic() + seconds).decode(errors="replace"))
        except NoAnswer as problem:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            if problem.why == "late" and seconds == self._query_seconds >= _HUNG_SECONDS:
                self._hung.add(command[0])
                raise NoAnswer("hung") from None
            raise
        finally:
            process.stdout.close()
            with contextlib.suppress(subprocess.TimeoutExpired):  # one that hangs in the driver outlasts SIGKILL
                process.wait(0.1)


def _read(descriptor: int, until: float) -> bytes:
    output = b""
    with selectors.PollSelector() as selector:
        selector.register(descriptor, selectors.EVENT_READ)
        while len(output) <= _MOST_BYTES:
            if (left := until - time.monotonic()) <= 0 or not selector.select(left):
                raise NoAnswer("late")
            if not (more := os.read(descriptor, _MOST_BYTES)):
                return output
            output += more
    raise NoAnswer("unknown")


def as_text(value: str, most: int = 200) -> str:
    """Makes a tool's words fit for a sentence: one short line of printable characters."""
    return " ".join("".join(each if each.isprintable() else " " for each in value[: 8 * most]).split())[:most]


def named_values(shown: str) -> dict[str, str]:
    """Reads lines of the form 'name : value'. Names are in lower case, and a line without one continues the last."""
    values: dict[str, str] = {}
    last = ""
    for line in shown.splitlines():
        name, colon, value = line.partition(":")
        if colon and (name := " ".join(name.lower().split())):
            values[last := name] = value.strip()
        elif colon and last:
            values[last] += f"; {value.strip()}"
    return values


def table_rows(shown: str) -> list[list[str]]:
    """Returns the cells of each row of the boxed tables."""
    lines = (line.strip() for line in shown.splitlines())
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines if line[:1] == "|" == line[-1:]]


def whole_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,20}", text) else None
