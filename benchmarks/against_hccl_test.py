"""The truth of device times, the cost of the gate, and our speed beside the vendor's hccl_test, on one emulated device.

No figure from this script is an NPU's. The part 'sweep' needs mpich, and the vendor's programs, already built.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import product
from operator import itemgetter
from pathlib import Path
from statistics import median

from common import PRODUCT, state, timed
from start_up import SMALLEST_RUN

from hccl_bench.hardware.support import COPIES_INCLUDED
from tests.support import rig

PARTS = ("accuracy", "by-design", "gate", "sweep")
PROGRAMS = {
    "allreduce": "all_reduce_test",
    "allgather": "all_gather_test",
    "reducescatter": "reduce_scatter_test",
    "alltoallv": "alltoallv_test",
}
SWEEP, SWEEP_SIZES = "-b 1K -e 1M -f 4 -d fp32 -p 2", 6
SPEEDS = {"fast": {"latency_us": 10, "gb_s": 200}, "slow": {"latency_us": 150, "gb_s": 2}}
ERROR_TARGETS = {"torch": 3, "direct": 1}  # in %, by --calls
SWEEP_TARGETS = {"torch": 1, "direct": 0.5}  # of hccl_test's time
A3 = {"chip": "Ascend910_9382"}
SLOW_MATMULS = {"gflops": 1000}  # the emulator's default is 300 times that
# The flags and the emulator's settings. The late call is among the first burst's, as when links are built lazily.
GATE_TRIALS = {
    "undisturbed": ("", {}),
    "after a burst 300 ms late": ("-c 0", {"late_call": 5}),
    "with -n 128": ("-n 128 --rounds 3", {}),
}


def ours(arguments: str, folder: Path, settings: dict | None = None) -> tuple[float, list[dict]]:
    """Returns the seconds of a whole run, and its rows."""
    variables = [f"CANN_EMU_{name.upper()}={value}" for name, value in (settings or {}).items()]
    command = [*PRODUCT, "run", *arguments.split(), "--backend", "hccl", "--no-db", "--format", "json"]
    seconds, output = timed(["env", *variables, *command], folder)
    rows = [row for row in json.loads(output) if row["status"] != "skipped"]
    assert rows and all(row["status"] == "ok" for row in rows), f"not all right: {arguments}"
    assert all(row["checked"] for row in rows) or "-c 0" in arguments
    assert "pipelined" not in {row["timing"] for row in rows}, "some cases fell back from the gate"
    return seconds, rows


def whole_sweep(flags: str, folder: Path, settings: dict | None = None) -> float:
    seconds, rows = ours(f"{','.join(PROGRAMS)} {SWEEP} {flags}", folder, settings)
    assert len(rows) == len(PROGRAMS) * SWEEP_SIZES and all(row["ci_low_us"] for row in rows)
    return seconds


def medians(contenders: dict[str, Callable[[], float]], repeats: int) -> dict[str, float]:
    """Returns the median seconds of each. They take turns."""
    turns = [{name: run() for name, run in contenders.items()} for _ in range(repeats)]
    seconds = {name: median(turn[name] for turn in turns) for name in contenders}
    print(f"medians of {repeats}:", ", ".join(f"{name} {value:.2f} s" for name, value in seconds.items()), flush=True)
    return seconds


def theirs(programs: Path, folder: Path) -> float:
    total = 0.0
    for program in PROGRAMS.values():
        seconds, output = timed(["mpirun.mpich", "-n", "2", str(programs / program), *SWEEP.split(), "-t", "1"], folder)
        assert output.count("success") == SWEEP_SIZES, output
        total += seconds
    return total


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def accuracy(collectives: str, sizes: str, folder: Path) -> None:
    """The fast device is also measured beside a busy core. torch's scatter is stated apart, since it makes copies."""
    for calls, (speed, busy) in product(ERROR_TARGETS, [("fast", False), ("fast", True), ("slow", False)]):
        with busy_core() if busy else nullcontext():
            _, rows = ours(f"{collectives} {sizes} --calls {calls}", folder, SPEEDS[speed])
        errors = [(abs(row["time_us"] / rig.true_us(row["size_bytes"], **SPEEDS[speed]) - 1), row) for row in rows]
        for copies in (False, True):
            if found := [(error, row) for error, row in errors if (COPIES_INCLUDED in row["reason"]) == copies]:
                worst, row = max(found, key=itemgetter(0))
                what = (
                    f"{calls} calls, {speed} device{', one core busy' * busy}: worst error in % of {len(found)} cases"
                )
                where = f"{row['collective']}, {row['num_devices']} ranks, {row['size_bytes']} bytes"
                stated = "; its row says that torch-npu copies" * copies
                state(f"{what} ({where}{stated})", 100 * worst, at_most=ERROR_TARGETS[calls])


def by_design(folder: Path) -> None:
    """Shows how far the other modes are from `device` on a small allreduce. The emulator's costs decide these."""
    for (chip, settings), calls, timing in product({"A2": {}, "A3": A3}.items(), ERROR_TARGETS, ("device", "graph")):
        _, (row,) = ours(f"allreduce --sizes 1K -p 2 --calls {calls} --timing {timing}", folder, settings)
        remark = f" ({row['reason']})" if row["reason"] else ""
        what = f"{chip}, {row['expansion']} mode, {calls} calls, {timing} timing{remark}"
        state(f"{what}: time over the execution's", row["time_us"] / rig.true_us(1024))


def gate(repeats: int, folder: Path) -> None:
    """Start-up is left out, since it would hide a slower sweep."""
    contenders = {"start-up": lambda: ours(SMALLEST_RUN, folder)[0]}
    for trial, (flags, settings) in GATE_TRIALS.items():
        contenders[f"slow matmuls {trial}"] = partial(whole_sweep, flags, folder, settings | SLOW_MATMULS)
        contenders[f"fast matmuls {trial}"] = partial(whole_sweep, flags, folder, settings)
    seconds = medians(contenders, repeats)
    for trial in GATE_TRIALS:
        fast, slow = (seconds[f"{speed} matmuls {trial}"] - seconds["start-up"] for speed in ("fast", "slow"))
        state(f"the sweep beyond start-up, with 300 times faster matmuls, {trial}", fast / slow, at_most=1.5)


def sweep(programs: Path, repeats: int, folder: Path) -> None:
    """Start-up is a whole run of one call."""
    contenders = {"start-up": lambda: ours(SMALLEST_RUN, folder)[0], "hccl_test": lambda: theirs(programs, folder)}
    contenders |= {calls: partial(whole_sweep, f"--calls {calls}", folder) for calls in SWEEP_TARGETS}
    seconds = medians(contenders, repeats)
    for calls, target in SWEEP_TARGETS.items():
        ratio = (seconds[calls] - seconds["start-up"]) / seconds["hccl_test"]
        state(f"{calls} calls: our time beyond start-up over hccl_test -t 1", ratio, at_most=target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, nargs="?", help="a folder of hccl_test's built programs, for sweep")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--repeats", type=int, default=3, help="for gate and sweep")
    parser.add_argument("--collectives", default="all-collectives", help="for accuracy")
    parser.add_argument("--sizes", default="1K,32K,1M", help="for accuracy")
    parser.add_argument("--devices", default="2,3", help="for accuracy")
    arguments = parser.parse_args()
    programs = arguments.programs
    if "sweep" in arguments.parts and not (programs and all((programs / name).is_file() for name in PROGRAMS.values())):
        parser.error(f"sweep needs a folder with {', '.join(PROGRAMS.values())}; name one, or choose other --parts")
    os.environ.update(rig.environment())
    sizes = f"--sizes {arguments.sizes} -d fp32 --devices {arguments.devices}"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        ours(SMALLEST_RUN, folder)  # fills the page cache
        if "accuracy" in arguments.parts:
            accuracy(arguments.collectives, sizes, folder)
        if "by-design" in arguments.parts:
            by_design(folder)
        if "gate" in arguments.parts:
            gate(arguments.repeats, folder)
        if "sweep" in arguments.parts:
            sweep(programs.resolve(), arguments.repeats, folder)


if __name__ == "__main__":
    main()
