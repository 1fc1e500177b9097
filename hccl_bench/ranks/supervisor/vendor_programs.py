"""Runs one of the vendor's hccl_test programs on this host, and reads its table."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.hardware.secrets import redacted
from hccl_bench.plan.hccl_test import is_shim
from hccl_bench.vendor_output.log_tables import Table, read_tables

_ENDING_SECONDS = 3.0


class ProgramFailed(Exception):
    """The vendor's program failed, or printed no table."""


def find_program(folder: Path, name: str) -> Path:
    """Finds the program in hccl_test's folder or in its bin, and makes sure that it can be started."""
    path = next((path for path in (folder / name, folder / "bin" / name) if path.is_file()), None)
    if path is None or not os.access(path, os.X_OK):
        raise UserError(f"--hccl-test {folder}: it has no program {name}; name the folder in which you built hccl_test")
    if is_shim(path):
        raise UserError(f"--hccl-test {folder}: its programs were written by hccl-bench; name the vendor's own")
    if not shutil.which("mpirun"):
        raise UserError("--hccl-test needs mpirun on PATH; use the MPI with which you built hccl_test")
    return path.absolute()


def run_program(
    program: Path, ranks: int, arguments: Sequence[object], settings: Mapping[str, str], seconds: float
) -> Table:
    """Runs the program on the host's first devices, which are those of our own ranks."""
    command = list(map(str, ["mpirun", "-n", ranks, program, "-p", ranks, *arguments]))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HCCL_TEST_")}
    with tempfile.NamedTemporaryFile() as output:
        code = _run(command, environment | dict(settings), output.fileno(), seconds)
        tables = [table for table in read_tables(Path(output.name)) if table.measurements]
        if code == 0 and tables:
            return tables[0]
        said = " ".join(redacted(Path(output.name).read_text(errors="replace")).split())[:300]  # the cause comes first
    ending = f"did not end within {seconds:.0f} s" if code is None else f"exited with {code}"
    raise ProgramFailed(f"{program.name} {ending if code != 0 else 'printed no table'}: {said or 'it said nothing'}")


def _run(command: list[str], environment: dict[str, str], output: int, seconds: float) -> int | None:
    """Returns the exit code, or None after a timeout."""
    process = subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
    )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        for ending in (signal.SIGTERM, signal.SIGKILL):  # mpirun passes only the first on to its ranks
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                if process.poll() is None:
                    os.killpg(process.pid, ending)
                    process.wait(_ENDING_SECONDS)
