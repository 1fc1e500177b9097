"""Reading users' text files, and replacing files without ever leaving half of one."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_size


def open_text(path: Path) -> TextIO:
    """A user's text file, for reading line by line."""
    return path.open(encoding="utf-8-sig", errors="replace")


def read_text(path: Path, limit: int) -> str:
    """The text of a UTF-8 file of at most `limit` bytes."""
    try:
        if path.stat().st_size > limit:
            raise UserError(f"{path}: larger than the limit of {format_size(limit)} for such a file")
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit)
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    if "\0" in text:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8")
    return text


def read_json_object(path: Path, limit: int) -> dict[str, Any]:
    try:
        data = json.loads(read_text(path, limit))
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}:{error.lineno}: damaged or cut-off JSON ({error.msg}); restore it from a copy"
        ) from None
    except RecursionError:
        raise UserError(f"{path}: JSON nested too deeply") from None
    if not isinstance(data, dict):
        raise UserError(f"{path}: expected a JSON object")
    return data


def write_atomically(files: Mapping[Path, str]) -> None:
    """Readers see a file's old text or its new one. On a full disk, none of the files changes."""
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}.tmp") for path in files}
    try:
        for path, draft in drafts.items():
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.write(files[path])
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                draft.chmod(path.stat().st_mode)
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def write_output(path: Path, content: str | bytes) -> None:
    """Write a file that the user named, making its folder."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
