"""Checks and writes the files that the user names. Every command writes them through `Outputs`."""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from hccl_bench.base.errors import Fault, Stop, UserError
from hccl_bench.base.files import as_bytes, user_path, write_atomically
from hccl_bench.ranks.signals import interruptible
from hccl_bench.store.database.folder import holds_database
from hccl_bench.store.run_folder import JOURNAL_FILE, RESULTS_FILE
from hccl_bench.store.run_record import RUN_FILE

_RUN_PARTS = (RUN_FILE, RESULTS_FILE, JOURNAL_FILE, "evidence.zip", "faults", "hardware", "profiles")
_DATABASE_PART = re.compile(r"comm_config\.yaml.*|provenance\.json.*|hcom.*\.csv.*|\.lock", re.IGNORECASE)
_DESCRIPTOR = re.compile(r"/proc/\d+/fd/(\d+)")
_MOST_LINKS = 40  # as in Linux


@dataclass(frozen=True)
class File:
    """What to write to one output."""

    path: Path
    content: str | bytes
    message: str = ""  # in place of 'wrote PATH'
    mode: int | None = None  # by default, that of the file which it replaces


class Outputs:
    """The outputs of one command. Making this refuses any that must not be written, and changes nothing.

    `inputs` are the files and folders that the command reads, and `out` is the run folder that it is about to make.
    """

    def __init__(
        self, paths: Iterable[Path | None], inputs: Iterable[Path | None] = (), out: str | None = None
    ) -> None:
        self._paths = [path for path in paths if path]
        self._out = real_path(user_path(out)) if out else None
        self._old: dict[Path, BinaryIO | None] = {}
        self._new_folders: list[Path] = []
        read = [each for path in inputs if path for each in (path, path / RESULTS_FILE)]
        files = [real_path(path) for path in self._paths if not is_stream(path)]
        for path in self._paths:
            place = real_path(path)
            if problem := self._problem(path, read):
                raise UserError(f"the output {path} {problem}")
            if files.count(place) > 1:
                raise UserError(f"{path} is named for two outputs; give each its own file")
            if any(place in other.parents for other in files):
                raise UserError(f"the output {path} is the folder of another output; choose another name")

    def _problem(self, path: Path, inputs: Sequence[Path]) -> str:
        place = real_path(path)
        if str(path).startswith("-"):
            return "looks like a flag; is a file name missing before it? To print the output, name /dev/stdout"
        if os.path.isdir(path) or os.path.isdir(place) or (self._out and self._out.is_relative_to(place)):
            return "is a folder; name a file"
        if any(_same_file(path, each) for each in inputs):
            return "is also read by this command; choose another name"
        if any(place.relative_to(run).parts[0] in _RUN_PARTS for run in self.run_folders_above(path)):
            return "is part of a run folder; choose another name"
        if _DATABASE_PART.fullmatch(place.name) and holds_database(place.parent):
            return "is part of a database; choose another name"
        return "" if _can_write(path) else "cannot be written; choose another place"

    def run_folders_above(self, path: Path) -> list[Path]:
        """Lists the run folders that would hold this file, innermost first."""
        return [
            folder
            for folder in real_path(path).parents
            if folder == self._out or any(os.path.isfile(folder / name) for name in (RUN_FILE, JOURNAL_FILE))
        ]

    def write(self, files: Sequence[File], say: Callable[[str], None], show: Callable[[], None] = lambda: None) -> None:
        """Calls `show`, which prints the answer, and writes the files. If one of them fails, the rest is still done."""
        failures = []
        try:
            show()
        except Fault as fault:
            failures.append(str(fault))
        for file in files:
            assert file.path in self._paths, "every output must be checked first"
            try:
                _write(file)
                say(file.message or f"wrote {file.path}")
            except OSError as error:
                kept = ", so it keeps its old content" if os.path.isfile(file.path) else ""
                failures.append(f"cannot write {file.path} ({error.strerror}){kept}")
            except Stop as interruption:
                failures.append(str(interruption))
        if failures:
            raise Fault("; ".join(failures))

    def write_for_now(self, files: Sequence[File], warn: Callable[[str], None]) -> None:
        """Replaces files until the real ones are ready. `restore` undoes this.

        A pipe gets only the real output, and the new run folder has no old file and must stay empty.
        """
        for file in files:
            place = real_path(file.path)
            if is_stream(file.path) or (self._out and place.is_relative_to(self._out)):
                continue
            try:
                old = place.open("rb") if place.exists() else None
                self._new_folders += [folder for folder in place.parents if not folder.exists()]
                _write(file)
                self._old[place] = old
            except OSError as error:
                warn(f"cannot write {file.path} ({error.strerror}), so it does not belong to this job yet")

    def restore(self) -> None:
        """Puts back what `write_for_now` replaced, for a command that turns out to be refused."""
        for place, old in self._old.items():
            with contextlib.suppress(OSError):
                if old:
                    was = os.fstat(old.fileno())
                    write_atomically({place: old.read()}, was.st_mode)
                    os.utime(place, ns=(was.st_atime_ns, was.st_mtime_ns))
                else:
                    place.unlink()
        for folder in sorted(self._new_folders, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises an error on a loop of links


def is_stream(path: Path) -> bool:
    """Says whether this is a pipe, a device, or a name such as /dev/stdout. These are never replaced."""
    return _descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


def _descriptor(path: Path) -> int | None:
    """Returns the open descriptor that a name such as /dev/stdout stands for. It may lead to an ordinary file."""
    for _ in range(_MOST_LINKS):
        if found := _DESCRIPTOR.fullmatch(str(path := real_path(path.parent) / path.name)):
            return int(found[1])
        if not os.path.islink(path):
            break
        path = path.parent / os.readlink(path)
    return None


def _same_file(output: Path, other: Path) -> bool:
    if os.path.exists(output) and os.path.exists(other):
        return os.path.isfile(output) and os.path.samefile(output, other)
    return real_path(output) == real_path(other)


def _can_write(path: Path) -> bool:
    if _descriptor(path) is not None:
        return os.path.exists(path)
    try:
        is_file = stat.S_ISREG(os.stat(path).st_mode)
    except FileNotFoundError:
        is_file = True
    except OSError:  # a loop of links, a name that is too long, or a file in the place of a folder
        return False
    if os.path.exists(path) and not os.access(path, os.W_OK):
        return False
    folder = next(each for each in real_path(path).parents if os.path.exists(each))
    return not is_file or (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK))


def _write(file: File) -> None:
    if not is_stream(file.path):
        place = real_path(file.path)  # so that a link stays a link
        place.parent.mkdir(parents=True, exist_ok=True)
        write_atomically({place: file.content}, file.mode)
        return
    descriptor = _descriptor(file.path)
    with (
        contextlib.suppress(BrokenPipeError),  # a reader such as `head` has had enough
        interruptible(f" while {file.path} had no reader"),
        open(file.path if descriptor is None else os.dup(descriptor), "wb") as stream,
    ):
        stream.write(as_bytes(file.content))
