"""Replaces several files and folders inside a folder together, or not at all.

The folder itself stays where it is, since it may be a mount point, or hold files that the user added.
"""

import contextlib
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from hccl_bench.base.errors import UserError
from hccl_bench.database.update import LOCK_SECONDS
from hccl_bench.ranks.signals import ignore_signals, raising_on_signals

_LOCK, _DRAFT, _REPLACED = ".lock", ".draft", ".replaced"


def was_staged(folder: Path) -> bool:
    """Tells whether `staged` is writing this folder, or was stopped there before it had a whole first version."""
    names = {path.name for path in folder.iterdir()}
    return names == {_LOCK} or (_LOCK in names and _DRAFT in names)


@contextlib.contextmanager
def staged(folder: Path, entry: str, outdated: Collection[str]) -> Iterator[Path]:
    """Yields an empty folder. When the block ends well, what it holds replaces the same names in `folder`.

    `entry` is the file through which the others are used. It is absent while they move, so that even a killed
    process leaves no mixture of old and new that could be used. The `outdated` names go, even if
    nothing replaces them.
    """
    draft, replaced = folder / _DRAFT, folder / _REPLACED
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with raising_on_signals(), FileLock(folder / _LOCK, timeout=LOCK_SECONDS):
            try:
                _remove(draft, replaced)
                draft.mkdir()
                replaced.mkdir()
                yield draft
                ignore_signals()
                _swap(folder, draft, replaced, entry, outdated)
            finally:
                ignore_signals()
                _remove(draft, replaced)
    except Timeout:
        raise UserError(f"{folder} has been locked by another hccl-bench for {LOCK_SECONDS} s; try again") from None
    except OSError as error:
        raise UserError(f"cannot write in {folder}: {error.strerror or error}; nothing there has changed") from None


def _swap(folder: Path, draft: Path, replaced: Path, entry: str, outdated: Collection[str]) -> None:
    others = [path.name for path in draft.iterdir() if path.name != entry]
    present = {path.name for path in folder.iterdir()}
    moves = [(folder / name, replaced / name) for name in dict.fromkeys((entry, *others, *outdated)) if name in present]
    moves += [(draft / name, folder / name) for name in (*others, entry)]
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()


def _remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
