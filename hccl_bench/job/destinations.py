"""Decides where a command may write the files that the user names with --output."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import write_atomically, write_output
from hccl_bench.store.database.folder import PROVENANCE_FILE, holds_database
from hccl_bench.store.run_folder import JOURNAL_FILE, RESULTS_FILE
from hccl_bench.store.run_record import RUN_FILE

SETTINGS_HEADER = "# The settings that 'hccl-bench tune' recommends.\n"


def check_destinations(outputs: Sequence[Path], out: str | None = None, inputs: Iterable[Path] = ()) -> None:
    """Refuses an output that cannot be written, or that would destroy stored results or one of the `inputs`.

    `out` is the run folder that the command is about to make. Only rank 0 calls this, since only it writes.
    """
    read = {real_path(path) for path in inputs}
    for path in outputs:
        place = real_path(path)
        if os.path.isdir(place) or (out and real_path(Path(out).expanduser()).is_relative_to(place)):
            raise UserError(f"the output {path} is a folder; name a file")
        if place in read:
            raise UserError(f"the output {path} is also read by this command; choose another name")
        if owner := stored_in(path, out):
            raise UserError(f"the output {path} is part of {owner}; choose another name")
        nearest = next(each for each in (path, *place.parents) if os.path.exists(each))
        if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
            raise UserError(f"cannot write {path}; choose another place")


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises an error on a loop of links


def run_folders_above(path: Path, out: str | None) -> list[Path]:
    """Lists the run folders that would hold this file, innermost first. `out` counts as one."""
    own = real_path(Path(out).expanduser()) if out else None
    return [folder for folder in real_path(path).parents if folder == own or os.path.exists(folder / RUN_FILE)]


def stored_in(path: Path, out: str | None = None) -> str:
    """Says which kind of stored results this file is a part of, or returns ''."""
    place = real_path(path)
    if place.name in (RUN_FILE, RESULTS_FILE, JOURNAL_FILE) and place.parent in run_folders_above(place, out):
        return "a run folder"
    return "a database" if place.name == PROVENANCE_FILE and holds_database(place.parent) else ""


def write_verdict(path: Path, text: str) -> None:
    """Writes a file so that no reader sees a part of it, since half a page would still show its banner."""
    if not os.path.exists(path):
        with contextlib.suppress(OSError):
            real_path(path).parent.mkdir(parents=True, exist_ok=True)
            return write_atomically({real_path(path): text})
    try:  # a file that could not be removed, or a pipe; this also reports why a new file cannot be made
        write_output(path, text)
    except BaseException:
        withdraw(path)
        raise


def withdraw(path: Path) -> None:
    """Removes a verdict that no longer holds. This needs no free space. A link stays, and loses its target."""
    place = real_path(path)
    if not os.path.isfile(place):
        return
    try:
        place.unlink()
    except OSError:  # its folder is read-only, or the file is mounted into a container by itself
        with contextlib.suppress(OSError):  # check_destinations reports a file that cannot be written at all
            os.truncate(place, 0)
