"""Reads the blocks of a guide, and runs them as a reader who pastes them does."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

BLOCK = re.compile(r"^```(sh|console|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
# Open MPI otherwise refuses root, and more ranks than cores.
ANY_MACHINE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    shown: str | None  # the output that the page shows below it


def blocks(page):
    return [Block(*match.groups()) for match in BLOCK.finditer(page.read_text())]


def paste(block, env, python=sys.executable):
    """Both streams come back as `stdout`, as a terminal shows them."""
    command = [python, "-c"] if block.language == "python" else ["bash", "-ec"]
    path = {"PATH": f"{Path(python).parent}{os.pathsep}{env.get('PATH', os.environ['PATH'])}"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run([*command, block.code], env=os.environ | ANY_MACHINE | env | path, text=True, **streams)
