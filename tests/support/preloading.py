"""Starts the servers of tests/support/preloaded."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(__file__).with_name("preloaded")
_AS_IN_A_WORKER = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@contextlib.contextmanager
def preloading(backend, modules, environment):
    """Gives the variable with which this backend's workers find the server."""
    with tempfile.TemporaryDirectory() as scratch, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address := f"{scratch}/socket")
        listener.listen(64)
        with subprocess.Popen(
            [
                sys.executable,
                FOLDER / "server.py",
                str(listener.fileno()),
                "hccl_bench.ranks.worker.commands",
                *modules,
            ],
            env=os.environ | _AS_IN_A_WORKER | environment,
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            cwd=scratch,
        ) as server:
            listener.close()
            yield {f"PRELOADED_{backend.upper()}": address}
            server.kill()
