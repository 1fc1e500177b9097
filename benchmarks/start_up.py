"""Our start-up on the emulator: a whole command that makes one call, over one import of torch-npu.

The import is the least that any program with torch-npu needs. No figure from this script is an NPU's.
"""

import argparse
import os
import sys
import tempfile
from statistics import median

from common import PRODUCT, state, timed

from tests.support import rig

SMALLEST_RUN = "allreduce --sizes 1K -d fp32 -p 2 -n 1 --rounds 1 -w 0"
COMMAND = [*PRODUCT, "run", *SMALLEST_RUN.split(), "--backend", "hccl", "--no-db", "--format", "json"]
IMPORT = [sys.executable, "-c", "import os, torch, torch_npu; os._exit(0)"]  # our ranks skip the teardown too


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    os.environ.update(rig.environment())
    with tempfile.TemporaryDirectory() as folder:
        timed(COMMAND, folder)  # fills the page cache
        turns = [(timed(COMMAND, folder)[0], timed(IMPORT, folder)[0]) for _ in range(repeats)]
    command, imported = map(median, zip(*turns, strict=True))
    print(f"medians of {repeats}: the command {command:.2f} s, the import {imported:.2f} s")
    state("our start-up over one import of torch-npu", command / imported, at_most=1.15)


if __name__ == "__main__":
    main()
