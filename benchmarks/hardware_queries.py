"""How much the queries of npu-smi and hccn_tool add to a run, before and after it together.

It uses the tools' stand-ins, which sleep for a set time in each query. It says nothing of the real tools' speed.
"""

import argparse
import os
import time
from statistics import median

from common import state

from hccl_bench.hardware.tools.inspection import inspect_host
from tests.support.stand_ins import CHIPS, with_tools


def both_looks(family: str, devices: int) -> tuple[float, int]:
    """Returns the seconds, and the number of queries that were answered."""
    began = time.perf_counter()
    readings = [inspect_host(dict.fromkeys(range(devices), ()), family, again=again) for again in (False, True)]
    seconds = time.perf_counter() - began
    return seconds, sum(len(each.transcript) for each in readings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=16)
    parser.add_argument("--query-seconds", type=float, default=0.3)
    parser.add_argument("--repeats", type=int, default=1)
    given = parser.parse_args()
    for family, chip in CHIPS.items():
        os.environ.update(with_tools(chip=chip, devices=given.devices, tool_seconds=given.query_seconds))
        seconds, queries = zip(*(both_looks(family, given.devices) for _ in range(given.repeats)), strict=True)
        state(f"{family}: seconds for {queries[0]} queries of {given.query_seconds:g} s", median(seconds))


if __name__ == "__main__":
    main()
