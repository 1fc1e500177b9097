"""The evidence of each fault in a run folder: faults/N/errors.txt, and faults/N/HOST/ with HCCL's logs."""

import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from hccl_bench.base.errors import printable
from hccl_bench.faults.plog import LogName

FAULTS_FOLDER, ERRORS_FILE = "faults", "errors.txt"


def new_fault_folder(run_folder: Path) -> Path:
    """Makes the next fault's folder. A resumed run goes on with the next number."""
    folders = (run_folder / FAULTS_FOLDER / str(number) for number in count(1))
    (folder := next(folder for folder in folders if not folder.exists())).mkdir(parents=True)
    return folder


def add_errors(folder: Path, errors: Iterable[tuple[str, str]]) -> None:
    """Appends each error's heading and text to a file that is safe to print in a terminal."""
    with (folder / ERRORS_FILE).open("a", encoding="utf-8") as file:
        for heading, text in errors:
            lines = (f"=== {heading}", *text.expandtabs().splitlines(), "")
            file.writelines(f"{printable(line)}\n" for line in lines)


def add_logs(folder: Path, host: str, copies: Iterable[tuple[LogName, str]]) -> None:
    """Copies a host's logs in CANN's own layout, so that the vendor's tools can read them."""
    safe = re.sub(r"^\.|[^\w.-]", "_", host[:100], flags=re.ASCII) or "_"
    names = (safe + (f"-{number}" if number > 1 else "") for number in count(1))
    own = next(folder / name for name in names if name != ERRORS_FILE and not (folder / name).exists())
    for name, text in copies:
        (path := own / name.path()).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
