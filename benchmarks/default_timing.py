"""On an emulated A3, how near the default time is to a graph's, and how long its sweep takes beside device timing's.

The three sweeps take turns, so that the machine's drift is in all of them alike.
"""

import argparse
import json
import os
import tempfile
from statistics import median

from common import PRODUCT, state, timed

from tests.support import rig

TIMINGS = {"default": [], "graph": ["--timing", "graph"], "device": ["--timing", "device"]}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--repeats", type=int, default=5)
parser.add_argument("--collectives", default="allreduce,allgather,reducescatter,alltoall")
arguments = parser.parse_args()
sweep = [
    *PRODUCT,
    "run",
    arguments.collectives,
    "-b",
    "1K",
    "-e",
    "1M",
    "--devices",
    "2",
    "--no-db",
    "--format",
    "json",
]
os.environ |= rig.environment() | {"CANN_EMU_CHIP": "Ascend910_9382"}
os.environ.pop("HCCL_OP_EXPANSION_MODE", None)

seconds: dict[str, list[float]] = {name: [] for name in TIMINGS}
times: dict[str, dict[tuple, list[float]]] = {name: {} for name in TIMINGS}
with tempfile.TemporaryDirectory() as scratch:
    timed([*sweep, "-e", "1K"], scratch)  # so that no timing pays for the cold file cache
    for _ in range(arguments.repeats):
        for name, flags in TIMINGS.items():
            took, output = timed([*sweep, *flags], scratch)
            seconds[name].append(took)
            for row in json.loads(output):
                times[name].setdefault((row["collective"], row["size_bytes"]), []).append(row["time_us"])


def largest_gap(name: str) -> float:
    return 100 * max(abs(median(times[name][case]) / median(graph) - 1) for case, graph in times["graph"].items())


state("largest gap between the default time and a graph's, in percent", largest_gap("default"), at_most=3)
state("  the same for device timing", largest_gap("device"))
ratios = [default / device for default, device in zip(seconds["default"], seconds["device"], strict=True)]
state("the default sweep's duration over that with device timing", median(ratios), at_most=1.5)
