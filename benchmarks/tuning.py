"""How often `tune` finds a planted gain of 10%, and how often it keeps the defaults without one.

The emulator's times are exact, so a simulation shows what noise does.
"""

import argparse
import json
import os
import tempfile

from common import PRODUCT, state, timed

from tests.support import rig
from tests.support.preloading import FOLDER, preloading
from tests.support.simulated_tuning import GRID, winners

SETTING = {"HCCL_OP_EXPANSION_MODE": "AIV"}  # on an A2, where the mode changes nothing else
SEEDS = range(1000, 2000)  # not those of the tests
TUNE = [*PRODUCT, "tune", "allreduce", "--devices", "2", "--sizes", "4K,256K", "--format", "json"]


def answers(speed_when: str, repeats: int) -> list[dict]:
    os.environ["CANN_EMU_SPEED_WHEN"] = speed_when
    with tempfile.TemporaryDirectory() as scratch:
        return [json.loads(timed(TUNE, scratch)[1]) for _ in range(repeats)]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--repeats", type=int, default=10)
repeats = parser.parse_args().repeats
for noise in (0.01, 0.03, 0.05):
    state(
        f"simulated noise of {noise:.0%}: share that finds the gain",
        winners(0.1, noise, seeds=SEEDS).count(GRID[1]) / len(SEEDS),
    )
    state("  share that keeps the defaults without one", winners(0, noise, seeds=SEEDS).count(None) / len(SEEDS))
os.environ |= rig.environment() | {"CANN_EMU_DEVICES": "2"}
os.environ["PYTHONPATH"] += f"{os.pathsep}{FOLDER}"
with preloading("hccl", ["torch_npu"], {}) as variable:  # this counts and does not time, so workers may start sooner
    os.environ |= variable
    found = [answer["settings"] == SETTING for answer in answers(f"HCCL_OP_EXPANSION_MODE=AIV:0.9:{1 / 0.9}", repeats)]
    state("share of runs that find a planted gain of 10%", sum(found) / repeats, at_least=0.9)
    kept = [answer["keep_defaults"] for answer in answers("", repeats)]
    state("share of runs that keep the defaults when there is no gain", sum(kept) / repeats, at_least=0.9)
