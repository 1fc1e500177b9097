"""The truth of device and graph times, and our speed beside the vendor's hccl_test, on one emulated device.

No figure from this script is an NPU's. It needs g++ and Debian's mpich, and for a checkout also libmpich-dev.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import product
from pathlib import Path
from statistics import median

from common import PRODUCT, state, timed

from tests.support import rig

PARTS = ("accuracy", "scatter", "sweep", "start-up")
PROGRAMS = {
    "allreduce": "all_reduce_test",
    "allgather": "all_gather_test",
    "reducescatter": "reduce_scatter_test",
    "alltoallv": "alltoallv_test",
}
SWEEP, SWEEP_SIZES = "-b 1K -e 1M -f 4 -d fp32 -p 2", 6
SMALLEST_RUN = "allreduce --sizes 1K -d fp32 -p 2 -n 1 --rounds 1 -w 0"
IMPORT = [sys.executable, "-c", "import os, torch, torch_npu; os._exit(0)"]  # our ranks skip the teardown too
SPEEDS = {"fast": {"latency_us": 3, "gb_s": 200}, "slow": {"latency_us": 150, "gb_s": 2}}

# hccl_test names these for flags that are not used here. torch-npu's headers or the emulator lack them.
NEWER_THAN_THE_HEADERS = [
    "-DHcclCommSymWindow=void*",
    "-DHcclCommSymWinRegister(...)=HCCL_E_NOT_SUPPORT",
    "-DHcclCommSymWinDeregister(...)=HCCL_E_NOT_SUPPORT",
]
NEVER_CALLED = "-Wl" + "".join(
    f",--defsym={name}=0"
    for name in (
        *("HcclCommActivateCommMemory", "HcclCommDeactivateCommMemory"),
        *("HcclCommSetMemoryRange", "HcclCommUnsetMemoryRange", "aclrtMemGetAllocationGranularity"),
        *("aclprofCreateConfig", "aclprofInit", "aclprofStart", "aclprofStop", "aclprofFinalize"),
    )
)


def compiled(source: Path, folder: Path) -> Path:
    """The four programs, linked to the emulator."""
    headers = rig.site() / "torch_npu/include"
    includes = [headers, *headers.glob("third_party/*/inc"), source / "common/src", source / "opbase_test"]
    common = sorted((source / "common/src").glob("*.cc"))
    compiler = ["mpicxx.mpich", "-w", "-O1", *NEWER_THAN_THE_HEADERS, *(f"-I{path}" for path in includes)]
    timed([*compiler, "-c", *map(str, common)], folder)
    for collective, program in PROGRAMS.items():
        inputs = [f"{source}/opbase_test/hccl_{collective}_rootinfo_test.cc", *(f"{path.stem}.o" for path in common)]
        timed([*compiler, *inputs, f"-L{rig.libraries()}", "-lascendcl", NEVER_CALLED, "-o", program], folder)
    return folder


def ours(arguments: str, folder: Path, settings: dict[str, float] | None = None) -> tuple[float, list[dict]]:
    variables = [f"CANN_EMU_{name.upper()}={value}" for name, value in (settings or {}).items()]
    command = [*PRODUCT, "run", *arguments.split(), "--backend", "hccl", "--no-db", "--format", "json"]
    seconds, output = timed(["env", *variables, *command], folder)
    rows = json.loads(output)
    assert rows and all(row["status"] == "ok" and row["checked"] for row in rows), f"not all right: {arguments}"
    return seconds, rows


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
    """Each time is the median of that case's rounds."""
    for timing, speed, load in product(("device", "graph"), SPEEDS, ("idle", "one core busy")):
        with nullcontext() if load == "idle" else busy_core():
            _, rows = ours(f"{collectives} {sizes} --timing {timing}", folder, SPEEDS[speed])
        assert {row["timing"] for row in rows} == {timing}, "some cases fell back to another timing"
        for ranks in sorted({row["num_devices"] for row in rows}):
            errors = [
                (abs(row["time_us"] / rig.true_us(row["size_bytes"], **SPEEDS[speed]) - 1), row["size_bytes"])
                for row in rows
                if row["num_devices"] == ranks
            ]
            worst, size = max(errors)
            what = f"{timing}, {speed} device, {load}, {ranks} ranks: worst error in % of {len(errors)} cases"
            state(f"{what}, at {size} bytes", 100 * worst, at_most=3)


def scatter(sizes: str, folder: Path) -> None:
    """The emulator charges each of torch-npu's copies 2 us, and 1 us for each MB."""
    _, rows = ours(f"scatter {sizes}", folder)
    for ranks in sorted({row["num_devices"] for row in rows}):
        curve = [row for row in rows if row["num_devices"] == ranks]
        for row in curve[0], curve[-1]:
            truth = rig.true_us(row["size_bytes"])
            what = f"scatter, {ranks} ranks, {row['size_bytes']} bytes: copies add {row['time_us'] - truth:.1f} us"
            state(f"{what}; time over the truth", row["time_us"] / truth)


def speed(parts: list[str], programs: Path, repeats: int, folder: Path) -> None:
    """Start-up is a whole run of one call. The contenders take turns."""

    def whole_sweep() -> float:
        seconds, rows = ours(f"{','.join(PROGRAMS)} {SWEEP}", folder)
        assert len(rows) == len(PROGRAMS) * SWEEP_SIZES and all(row["ci_low_us"] for row in rows)
        return seconds

    contenders = {"start-up": lambda: ours(SMALLEST_RUN, folder)[0]}
    if "sweep" in parts:
        contenders |= {"our sweep": whole_sweep, "hccl_test": lambda: theirs(programs, folder)}
    if "start-up" in parts:
        contenders["import"] = lambda: timed(IMPORT, folder)[0]
    timed(IMPORT, folder)  # fills the page cache
    turns = [{name: run() for name, run in contenders.items()} for _ in range(repeats)]
    seconds = {name: median(turn[name] for turn in turns) for name in contenders}
    print(f"medians of {repeats}:", ", ".join(f"{name} {value:.2f} s" for name, value in seconds.items()))
    if "sweep" in parts:
        beyond = seconds["our sweep"] - seconds["start-up"]
        state("our time beyond start-up over hccl_test -t 1", beyond / seconds["hccl_test"], at_most=2)
    if "start-up" in parts:
        state("our start-up over one import of torch-npu", seconds["start-up"] / seconds["import"], at_most=1.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vendor", type=Path, help="a checkout of hicann/oam-tools, or a folder of its built programs")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--repeats", type=int, default=5, help="for sweep and start-up")
    parser.add_argument("--collectives", default="allreduce", help="for accuracy")
    parser.add_argument("--maxbytes", default="16M", help="for accuracy and scatter; sizes double from 1K")
    parser.add_argument("--devices", default="2,3,4", help="for accuracy and scatter")
    arguments = parser.parse_args()
    programs = arguments.vendor.resolve()
    source = programs / "src/hccl_test"
    if not (source.is_dir() or all((programs / program).is_file() for program in PROGRAMS.values())):
        parser.error(f"{programs} holds neither src/hccl_test nor {', '.join(PROGRAMS.values())}")
    os.environ.update(rig.environment())
    sizes = f"-b 1K -e {arguments.maxbytes} --devices {arguments.devices}"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "sweep" in arguments.parts and source.is_dir():
            programs = compiled(source, folder)
        if "accuracy" in arguments.parts:
            accuracy(arguments.collectives, sizes, folder)
        if "scatter" in arguments.parts:
            scatter(sizes, folder)
        if {"sweep", "start-up"} & set(arguments.parts):
            speed(arguments.parts, programs, arguments.repeats, folder)


if __name__ == "__main__":
    main()
