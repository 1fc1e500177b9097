"""Finds and reads the log files of this host's workers, within a bound on bytes and time. It never writes there."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

import psutil
from pydantic import BaseModel, ConfigDict, NonNegativeInt

from hccl_bench.faults.plog_lines import LogFacts, read_log
from hccl_bench.hardware.secrets import redacted

_MOST_READ_BYTES = 4 << 20  # on one host; a worker's logs have a few KB unless the user asks for more
_MOST_FILES = 40  # of one worker, which keeps ten of each kind
_NAME = re.compile(r"(?:plog|device)-(\d{1,10})_(\d{1,20})\.log", re.ASCII)
_DEVICE_FOLDER = re.compile(r"device-(\d{1,4})", re.ASCII)
_GAP = b"[hccl-bench left out the middle of this file]\n"
_TO_STDOUT = ("ASCEND_LOG_PRINT_TO_STDOUT", "ASCEND_SLOG_PRINT_TO_STDOUT")


class LogName(NamedTuple):
    """A file's place below the root. It holds no free text, so a host cannot choose where the lead writes."""

    kind: Literal["debug", "run"]
    device: NonNegativeInt | None  # for a device's own log
    pid: NonNegativeInt
    stamp: NonNegativeInt

    def path(self) -> Path:
        folder, stem = ("plog", "plog") if self.device is None else (f"device-{self.device}", "device")
        return Path(self.kind, folder, f"{stem}-{self.pid}_{self.stamp}.log")


class HostLogs(BaseModel):
    model_config = ConfigDict(defer_build=True)

    root: str = ""
    problem: str = ""  # why some or all are missing
    facts: dict[int, LogFacts] = {}  # by rank
    copies: list[tuple[LogName, str]] = []


class _File(NamedTuple):
    name: LogName
    path: Path


def log_root(environment: Mapping[str, str]) -> Path:
    if chosen := environment.get("ASCEND_PROCESS_LOG_PATH"):
        return Path(chosen)
    work = environment.get("ASCEND_WORK_PATH")
    return Path(work, "log") if work else Path(os.path.expanduser("~/ascend/log"))


def read_logs(pids: Mapping[int, int], age: float, seconds: float, copy_bytes: int) -> HostLogs:
    """Reads the logs of each rank's worker. Errors count from `age` seconds ago."""
    root, deadline, now = log_root(os.environ), time.monotonic() + seconds, datetime.now()
    logs = HostLogs(root=str(root))
    if names := [name for name in _TO_STDOUT if os.environ.get(name) == "1"]:
        logs.problem = f"{names[0]}=1 sends it to the terminal"
        return logs
    files = _find(root, set(pids.values()), deadline)
    count = sum(map(len, files.values()))
    for rank, pid in pids.items():
        own = [file for file in files.get(pid, ()) if time.monotonic() < deadline]
        read = {file.name: redacted(_ends(file.path, _MOST_READ_BYTES // count)) for file in own}
        if text := "\n".join(text for name, text in read.items() if text and name.device is None):
            logs.facts[rank] = read_log(text, now - timedelta(seconds=age), now)
        if copy_bytes:
            logs.copies += [(name, _shortened(text, copy_bytes // count)) for name, text in read.items() if text]
    if time.monotonic() >= deadline:
        logs.problem = f"reading it took more than {seconds:.2g} s"
    elif pids and not logs.facts:
        logs.problem = f"{root} has no readable file of the workers"
    return logs


def _find(root: Path, pids: set[int], deadline: float) -> dict[int, list[_File]]:
    """Returns the files by pid. The folders also hold those of all earlier jobs, so they can be very large."""
    found: dict[int, list[_File]] = {}
    if not pids:
        return found
    started = psutil.Process().create_time() - 2  # file systems and the kernel round their times
    for kind, device, folder in _folders(root):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if time.monotonic() > deadline:
                    break
                name = _NAME.fullmatch(entry.name)
                with contextlib.suppress(OSError):
                    # In a container, an earlier job's workers often had the same pids.
                    if name and int(name[1]) in pids and entry.stat().st_mtime >= started:
                        file = _File(LogName(kind, device, int(name[1]), int(name[2])), Path(entry.path))
                        found.setdefault(file.name.pid, []).append(file)
    return {pid: files[:_MOST_FILES] for pid, files in found.items()}


def _folders(root: Path) -> list[tuple[Literal["debug", "run"], int | None, Path]]:
    kinds: tuple[Literal["debug", "run"], ...] = ("debug", "run")
    devices = [(kind, _DEVICE_FOLDER.fullmatch(path.name), path) for kind in kinds for path in _listed(root / kind)]
    return [
        *((kind, None, root / kind / "plog") for kind in kinds),
        *((kind, int(name[1]), path) for kind, name, path in devices if name),
    ]


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _ends(path: Path, limit: int) -> str:
    """Returns a regular file's text, or whole lines of its start and its end if it is longer than `limit`."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                return ""
            if status.st_size <= limit:
                return file.read(limit).decode(errors="replace")
            start = file.read(limit // 2)
            file.seek(-(limit // 2), os.SEEK_END)
            return _joined(start, file.read(limit // 2))
    except OSError:
        return ""


def _shortened(text: str, limit: int) -> str:
    data = text.encode()
    return text if len(data) <= limit else _joined(data[: limit // 2], data[len(data) - limit // 2 :])


def _joined(start: bytes, end: bytes) -> str:
    return (start[: start.rfind(b"\n") + 1] + _GAP + end.partition(b"\n")[2]).decode(errors="replace")
