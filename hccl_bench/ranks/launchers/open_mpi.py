"""One broadcast through Open MPI's own library, in a short process, so that the supervisor never loads it."""

import contextlib
import ctypes
import subprocess
import sys
from pathlib import Path

import psutil

from hccl_bench.ranks.supervisor.children import run_child

_LIBRARY = "libmpi.so.40"  # of Open MPI 3 to 5
_MOST_BYTES = 1024


def broadcast(text: str | None, timeout: float, daemon: psutil.Process | None) -> str:
    """Rank 0 gives the text. `daemon` is Open MPI's process on this host. Raises OSError if that fails."""
    command = [sys.executable, "-m", __name__, _library_of(daemon), text or ""]
    try:
        done = run_child(command, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    if done.returncode or not done.stdout.split():
        said = [line.strip() for line in done.stderr.splitlines() if line.strip("-* ")]
        raise OSError(said[0] if said else f"its library ended with code {done.returncode}")
    return done.stdout.split()[-1]


def _library_of(daemon: psutil.Process | None) -> str:
    """The one that was installed with this mpirun, which need not be on the loader's path."""
    with contextlib.suppress(psutil.Error):
        if daemon:
            prefix = Path(daemon.exe()).parent.parent
            return next((str(path) for path in sorted(prefix.glob(f"lib*/{_LIBRARY}"))), _LIBRARY)
    return _LIBRARY


def main() -> None:
    try:
        mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)  # its plug-ins need its symbols
    except OSError as error:
        sys.exit(str(error))
    world, byte = (ctypes.byref(ctypes.c_char.in_dll(mpi, name)) for name in ("ompi_mpi_comm_world", "ompi_mpi_byte"))
    message = ctypes.create_string_buffer(sys.argv[2].encode(), _MOST_BYTES)
    mpi.MPI_Init(None, None)  # any error ends this process
    mpi.MPI_Bcast(message, _MOST_BYTES, byte, 0, world)
    mpi.MPI_Finalize()
    print(message.value.decode())


if __name__ == "__main__":
    main()
