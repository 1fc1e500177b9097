"""The dry run's estimate, and the progress bar's time left, against real durations: on the CPU and on the emulator.

Usage: estimates.py [REPEATS [SWEEP]]. With a SWEEP, such as "allreduce -e 4K", only that runs, and on the CPU.
"""

import contextlib
import os
import pty
import re
import subprocess
import sys
import tempfile
import time
from statistics import median

from common import PRODUCT, state

from tests.support import rig

CPU_SWEEPS = (
    "quick",
    "database",
    "allreduce,allgather,reducescatter,alltoallv -b 1K -e 16M",
    "allreduce,allgather -b 1M -e 256M -f 4",
    "allreduce -e 1M -f 4 --devices 2,4 --env A=1,2,3",
    "allreduce -e 4M -n 20 --rounds 30",
)
# The emulator moves data on the CPU, so the largest messages take far longer than on the device that is estimated.
EMULATOR_SWEEPS = (
    "quick --devices 2",
    "database --devices 2,4 -e 4M -f 4",
    "allreduce,allgather --devices 2 -e 16M --timing pipelined",
    "allreduce --devices 2 -e 1M -f 4 --env HCCL_BUFFSIZE=100,200",
)
UNITS = {"second": 1, "minute": 60, "hour": 3600}
LEAST_SECONDS_LEFT = 2  # below this, the bar's whole seconds are too coarse for a ratio


def estimate(command: list[str], env: dict[str, str]) -> float:
    screen = subprocess.run([*command, "--dry-run"], env=env, capture_output=True, text=True, check=True).stdout
    number, unit = re.search(r"Duration: roughly ([\d.]+) (second|minute|hour)", screen).groups()
    return float(number) * UNITS[unit]


def on_a_terminal(command: list[str], env: dict[str, str]) -> tuple[float, list[float]]:
    """The seconds that the run takes, and each time left that the bar showed over the time that really was left."""
    ours, theirs = pty.openpty()
    shown = []
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=theirs)
        os.close(theirs)
        with contextlib.suppress(OSError):  # how a terminal ends
            while text := os.read(ours, 1 << 16):
                for hours, minutes, seconds in re.findall(rb"(?:(\d+):)?(\d+):(\d\d) left", text)[-1:]:
                    shown.append((time.monotonic(), int(hours or 0) * 3600 + int(minutes) * 60 + int(seconds)))
        os.close(ours)
        if process.wait():
            sys.exit(f"{' '.join(command)} exited with {process.returncode}")
        ended = time.monotonic()
    last = shown[-1][0] if shown else ended  # the bar ends with the measuring
    return ended - started, [left / (last - at) for at, left in shown if last - at >= LEAST_SECONDS_LEFT]


def compare(sweep: str, backend: str, extra: dict[str, str], repeats: int) -> None:
    command = [*PRODUCT, "run", *sweep.split(), "--backend", backend, "--no-db"]
    env = os.environ | extra | {"TERM": "xterm", "COLUMNS": "100"}
    expected = estimate(command, env)
    runs = [on_a_terminal(command, env) for _ in range(repeats)]
    real = median(seconds for seconds, _ in runs)
    print(f"{backend}: {sweep}: {real:.0f} s")
    state("  the estimate over the real duration", expected / real, at_least=0.5, at_most=2)
    if ratios := [ratio for _, own in runs for ratio in own]:
        state("  the bar's time left over the real one, median", median(ratios), at_least=0.5, at_most=2)
        within = sum(0.5 <= ratio <= 2 for ratio in ratios) / len(ratios)
        print(f"    {within:.0%} of {len(ratios)} readings are within two; {min(ratios):.2f} to {max(ratios):.2f}")


def main() -> None:
    repeats = int(sys.argv[1]) if sys.argv[1:] else 3
    for sweep in sys.argv[2:] or CPU_SWEEPS:
        compare(sweep, "gloo", {}, repeats)
    for sweep in () if sys.argv[2:] else EMULATOR_SWEEPS:
        compare(sweep, "hccl", rig.environment(), repeats)


if __name__ == "__main__":
    main()
