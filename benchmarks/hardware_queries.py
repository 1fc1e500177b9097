"""What asking npu-smi and hccn_tool costs. Their stand-ins sleep for a set time in each query.

It says nothing of the real tools' speed.

`run` is how much the queries add to a run, before and after it together.
`fleet` is the whole of `doctor --hardware --ssh`, on namespaces with a real sshd each. It needs root.
"""

import argparse
import json
import os
import tempfile
import time
from statistics import median

from common import PRODUCT, state, timed

from hccl_bench.hardware.tools.inspection import inspect_host
from tests.support.sshd import SshHosts
from tests.support.stand_ins import CHIPS, with_tools


def both_looks(family: str, devices: int) -> tuple[float, int]:
    """Returns the seconds, and the number of queries that were answered."""
    began = time.perf_counter()
    readings = [inspect_host(dict.fromkeys(range(devices), ()), family, again=again) for again in (False, True)]
    seconds = time.perf_counter() - began
    return seconds, sum(len(each.transcript) for each in readings)


def in_a_run(given: argparse.Namespace) -> None:
    for family, chip in CHIPS.items():
        os.environ.update(with_tools(chip=chip, devices=given.devices, tool_seconds=given.query_seconds))
        seconds, queries = zip(*(both_looks(family, given.devices) for _ in range(given.repeats)), strict=True)
        state(f"{family}: seconds for {queries[0]} queries of {given.query_seconds:g} s", median(seconds))


def over_a_fleet(given: argparse.Namespace) -> None:
    for family, devices in (("A2", 8), ("A3", 16)):
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            with SshHosts(given.hosts) as hosts:
                hosts.serve(env=with_tools(chip=CHIPS[family], devices=devices, tool_seconds=given.query_seconds))
                head = hosts.from_head()
                command = [*head["under"], "env", f"PATH={head['env']['PATH']}", *PRODUCT, "doctor", "--hardware"]
                command += ["--hostfile", "hosts", "--ssh", "--format", "json"]
                seconds, outputs = zip(*(timed(command, scratch) for _ in range(given.repeats)), strict=True)
            os.chdir("/")
        what = f"doctor --hardware on {given.hosts} hosts of {devices} {family} devices"
        state(f"{what}: seconds, at {given.query_seconds:g} s a query", median(seconds), at_most=10)
        state(
            f"{what}: gaps in what was read", sum(len(json.loads(each)["not_checked"]) for each in outputs), at_most=0
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["run", "fleet"], help="default: both")
    parser.add_argument("--devices", type=int, default=16, help="in `run`")
    parser.add_argument("--hosts", type=int, default=8, help="in `fleet`")
    parser.add_argument("--query-seconds", type=float, default=0.3)
    parser.add_argument("--repeats", type=int, default=1)
    given = parser.parse_args()
    if given.part in (None, "fleet"):
        over_a_fleet(given)
    if given.part in (None, "run"):
        in_a_run(given)


if __name__ == "__main__":
    main()
