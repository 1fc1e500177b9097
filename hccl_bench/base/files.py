"""Reading users' text files, and replacing files without ever leaving half of one."""

import gzip
import io
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_size

_ENCODINGS = ("utf_8", "utf_16", "gb18030")  # in order of preference, since most UTF-8 is valid GB18030 too
_SAMPLE_BYTES = 1 << 16


def _encoding(data: bytes) -> str | None:
    from charset_normalizer import from_bytes

    # Tables and logs are not prose, so no amount of "mess" may rule an encoding out.
    matches = from_bytes(data, cp_isolation=list(_ENCODINGS), threshold=math.inf, preemptive_behaviour=False)
    valid = {name for match in matches for name in match.could_be_from_charset}
    return next((name.replace("utf_8", "utf_8_sig") for name in _ENCODINGS if name in valid), None)


def open_text(path: Path) -> TextIO:
    """Opens a user's text file or its .gz, for reading line by line. A byte that does not decode becomes U+FFFD."""
    raw: Any = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb", buffering=0)  # noqa: SIM115
    file = io.BufferedReader(raw, _SAMPLE_BYTES)
    try:
        start = file.peek()
    except BaseException:
        file.close()
        raise
    lines = start[: start.rfind(b"\n") + 1] or start
    lines += bytes(len(lines) % 2)  # the other half of UTF-16's newline
    return io.TextIOWrapper(file, _encoding(lines) or "utf_8_sig", errors="replace")


def read_text(path: Path, limit: int) -> str:
    """Returns the text of a file of at most `limit` bytes."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            data = file.read(limit + 1) if size <= limit else b""
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    if max(size, len(data)) > limit:
        raise UserError(f"{path}: larger than the limit of {format_size(limit)} for such a file")
    encoding = _encoding(data)
    if not encoding or "\0" in (text := io.TextIOWrapper(io.BytesIO(data), encoding).read()):
        raise UserError(f"{path}: not UTF-8, UTF-16 or GBK text; save it as UTF-8")
    return text


def read_json(path: Path, limit: int) -> Any:
    text = read_text(path, limit)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: {_json_mistake(error)}") from None
    except RecursionError:
        raise UserError(f"{path}: JSON nested too deeply") from None
    except ValueError:
        raise UserError(f"{path}: a number has thousands of digits; correct it") from None


def _json_mistake(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip()[-1:], error.doc[error.pos :].strip()
    if not after or (error.msg.startswith("Unterminated") and "\n" not in after):
        return "the JSON is cut off; restore it from a copy"
    if (before == "," and after[0] in "]}") or "trailing comma" in error.msg:
        return "JSON allows no comma after the last item; remove it"
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove them"
    if after.startswith("```"):
        return "the JSON is in a Markdown fence; remove the lines with ```"
    if after[0] in "'“”‘’，：":
        return f'JSON has no {after[0]}; write plain punctuation, and put text between " and "'
    return f"not valid JSON ({error.msg}); correct it"


def read_json_object(path: Path, limit: int) -> dict[str, Any]:
    if not isinstance(data := read_json(path, limit), dict):
        raise UserError(f"{path}: expected a JSON object")
    return data


def user_path(name: str | os.PathLike[str]) -> Path:
    """Expands ~ as a shell does, which leaves the ~ of an unknown user as it is."""
    return Path(os.path.expanduser(name))


def as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write_atomically(files: Mapping[Path, str | bytes], mode: int | None = None) -> None:
    """Readers see a file's old content or its new one. On a full disk, none of the files changes.

    Without `mode`, a file keeps the permissions that it had.
    """
    drafts = {path: path.with_name(f".{path.name[:50]}.{os.urandom(6).hex()}.tmp") for path in files}
    try:
        for path, draft in drafts.items():
            with draft.open("xb") as file:
                if mode is not None or path.exists():
                    draft.chmod(path.stat().st_mode if mode is None else mode)
                file.write(as_bytes(files[path]))
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
