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

Why = Literal["absent", "busy", "forbidden", "hung", "unsupported", "unknown"]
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
    """All queries share one time limit, which starts now. Several threads may ask at once."""

    def __init__(self, seconds: float) -> None:
        self._until = time.monotonic() + seconds
        self.transcript: dict[str, str] = {}  # what each command printed

    def ask(self, tool: str, query: str, parse: Callable[[str], Answer | None]) -> Answer:
        """Returns what `parse` finds in the output, or raises NoAnswer. The tools' exit codes say too little to use."""
        program = shutil.which(tool) or shutil.which(tool, path=os.pathsep.join(_FOLDERS), mode=os.F_OK)
        if not program:
            raise NoAnswer("absent")
        for tries_left in reversed(range(_BUSY_TRIES)):
            self.transcript[f"{tool} {query}"] = shown = self._output([program, *query.split()])
            if (answer := parse(shown)) is not None:
                return answer
            refusals = (why for why, signs in _REFUSALS.items() if re.search(signs, shown, re.IGNORECASE))
            why: Why = next(refusals, "unknown")
            if why != "busy" or not tries_left:
                break
            time.sleep(_BUSY_PAUSE_SECONDS)
        raise NoAnswer(why)

    def _output(self, command: list[str]) -> str:
        if time.monotonic() >= self._until:
            raise NoAnswer("hung")
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            raise NoAnswer("forbidden" if isinstance(error, PermissionError) else "absent") from None
        assert process.stdout
        try:
            return redacted(self._read(process.stdout.fileno()).decode(errors="replace"))
        except NoAnswer:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
        finally:
            process.stdout.close()
            with contextlib.suppress(subprocess.TimeoutExpired):  # one that hangs in the driver outlasts SIGKILL
                process.wait(0.1)

    def _read(self, descriptor: int) -> bytes:
        output = b""
        with selectors.PollSelector() as selector:
            selector.register(descriptor, selectors.EVENT_READ)
            while len(output) <= _MOST_BYTES:
                if (left := self._until - time.monotonic()) <= 0 or not selector.select(left):
                    raise NoAnswer("hung")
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
