"""Starts the product under each launcher."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.product import TORCHRUN, free_port, start


def launcher_command(name):
    if name == "torchrun":
        return [
            *TORCHRUN,
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            f"--master-port={free_port()}",
            "--no-python",
        ]
    if not shutil.which(f"mpirun.{name}"):
        pytest.skip(f"needs {name}")
    return [f"mpirun.{name}", "-n", "2", *["--allow-run-as-root", "--oversubscribe"] * (name == "openmpi")]


def by_hand(arguments, world=2, ranks=None, extra=lambda rank: {}, port=None):
    common = {"WORLD_SIZE": str(world), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port or free_port())}
    return [start(arguments, env=common | {"RANK": str(rank)} | extra(rank)) for rank in ranks or range(world)]


def ssh_between(cluster):
    """An `ssh` on PATH that enters the namespace with that address."""
    entries = "".join(
        f'{cluster.address(host)}) exec {shlex.join(cluster.on(host, ["sh", "-c"]))} "$*";;\n'
        for host in range(len(cluster.names))
    )
    skip_options = 'while [ "${1#-}" != "$1" ]; do shift; done'
    Path("bin/ssh").write_text(f"#!/bin/sh\n{skip_options}\nhost=$1; shift\ncase $host in\n{entries}esac\nexit 255\n")
    Path("bin/ssh").chmod(0o755)
    return {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}"}
