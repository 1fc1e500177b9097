"""doctor --cross-check on the emulator: it must pass a sound device, and catch planted errors.

No figure from this script is an NPU's. Run it on an idle machine, because the host's clock is one of the ways.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from common import PRODUCT, state

from tests.support import rig

# What the emulator gets wrong, and the way that must then disagree.
ERRORS = {"none": None, "events": "host", "graph": "graph", "direct": "direct", "kernel": "kernel"}
SLOW_ENOUGH_GB_S = "0.05"  # for the CPU to move the data in the time that the device claims


def cross_check(settings: dict[str, str], vendor: Path | None) -> tuple[float, dict]:
    command = [*PRODUCT, "doctor", "--cross-check", *(["--hccl-test", vendor.resolve()] if vendor else [])]
    environment = os.environ | rig.with_profiler(rig.environment()) | settings
    with tempfile.TemporaryDirectory() as scratch:
        began = time.monotonic()
        done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stderr
        return time.monotonic() - began, json.loads(Path(scratch, "cross-check.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--errors", nargs="+", choices=ERRORS, default=list(ERRORS))
    parser.add_argument("--factor", default="1.1", help="by which a planted error multiplies a time")
    parser.add_argument("--chip", default="Ascend910_9382")
    parser.add_argument("--hccl-test", type=Path, help="a folder with all_reduce_test, built for the emulator")
    arguments = parser.parse_args()
    for error in arguments.errors:
        settings = {"CANN_EMU_CHIP": arguments.chip, "CANN_EMU_GB_S": SLOW_ENOUGH_GB_S}
        settings |= {"CANN_EMU_WRONG_TIME": f"{error}:{arguments.factor}"} if ERRORS[error] else {}
        seconds, sent = cross_check(settings, arguments.hccl_test)
        disagreeing = sorted({each["way"] for each in sent["readings"] if each["verdict"] == "disagrees"})
        print(f"error {error}: disagreeing {disagreeing}, trusted {sent['trusted']}")
        right = ERRORS[error] in disagreeing if ERRORS[error] else sent["passed"]
        state(f"error {error}: wrong verdicts", int(not right), at_most=0)
        state(f"error {error}: seconds", seconds)


if __name__ == "__main__":
    main()
