"""The copies to and from the host, and transfer: their accuracy, their memory, and what they add to a default sweep.

No figure from this script is an NPU's. The part `link` needs root.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from common import PRODUCT, state, timed
from known_link import LARGE, run, socket_gb_s

from tests.support import rig
from tests.support.network import Hosts

MIB = 1 << 20
EMULATED = ["env", *(f"{name}={value}" for name, value in rig.environment().items())]
COPIES = "host_to_device,device_to_host"
PAGEABLE_GB_S = 2  # slow enough that this CPU can play the link, since the host's clock times such a copy


def true_us(row: dict) -> float:
    if row["collective"] == "transfer":
        senders = int(row["senders"])
        return rig.true_us(row["size_bytes"] * max(senders / (row["num_devices"] - senders), 1))
    pinned_gb_s = rig.TO_DEVICE_GB_S if row["collective"] == "host_to_device" else rig.TO_HOST_GB_S
    gb_s = pinned_gb_s if row["host_memory"] == "pinned" else PAGEABLE_GB_S
    return rig.true_us(row["size_bytes"], rig.COPY_US, gb_s)


def accuracy(folder: str) -> None:
    sweeps = {
        "pinned copies, 1 and 4 devices, 4K to 64M": f"{COPIES} --devices 1,4 -b 4K -e 64M -f 4",
        "pageable copies of 64M": f"{COPIES} --devices 1 --host-memory pageable --sizes 64M",
        "transfers of 1 to 3 senders among 4, in 1 and 64 blocks": (
            "transfer --devices 4 --senders 1,2,3 --blocks 1,64 --sizes 4K,256K,16M"
        ),
    }
    for what, arguments in sweeps.items():
        command = [*PRODUCT, "run", *arguments.split(), "--no-db", "--format", "json"]
        rows = json.loads(timed([*EMULATED, f"CANN_EMU_PAGEABLE_GB_S={PAGEABLE_GB_S}", *command], folder)[1])
        worst = max(abs(row["time_us"] / true_us(row) - 1) for row in rows)
        state(f"{what}: worst error of {len(rows)} rows, in percent", 100 * worst, at_most=3)


def link(folder: str) -> None:
    with Hosts(2) as pair:
        pair.shape(200)
        wire = median(socket_gb_s(pair, both_ways=False) for _ in range(3))
        print(f"200 Mbit/s: a socket moves {wire * 1e3:.1f} MB/s one way")
        for row in run(pair, f"transfer --blocks 1,1024 --sizes {LARGE} --rounds 5", folder):
            state(f"  transfer with --blocks {row['blocks']}, over the socket", row["algbw_gb_s"] / wire, 1.05, 0.95)


def peak_of_ranks(command: list[str]) -> int:
    """The highest peak of any rank, in bytes. The ranks have no children, and their parent can be larger than they."""
    peaks, parents = {}, set()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as lead:
        while lead.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):
                for child in lead.children(recursive=True):
                    parents.add(child.ppid())
                    for kibibytes in re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
                        peaks[child.pid] = int(kibibytes) << 10
            time.sleep(0.02)
    if lead.returncode:
        sys.exit(f"{' '.join(command)} exited with {lead.returncode}")
    return max(peak for pid, peak in peaks.items() if pid not in parents)


def memory(folder: str) -> None:
    """Compares a rank's peak with that in a tiny transfer. The emulator's device memory counts."""
    size = 4096 * (32 << 10)
    for backend, prefix in (("gloo", []), ("hccl", EMULATED)):
        peaks = []
        # The tiny one has no gate, whose matmul would take memory.
        for case in ("--sizes 4K --timing pipelined", f"--sizes {size} --blocks 4096"):
            out = Path(folder, f"{backend}{len(peaks)}")
            arguments = f"run transfer --devices 2 {case} --backend {backend} --rounds 3 --no-db --out {out}"
            peaks.append(peak_of_ranks([*prefix, *PRODUCT, *arguments.split()]))
        # Far below 0, the peak would not be a rank's.
        state(f"{backend}: MiB beyond the buffer, for 4,096 blocks of 32K", (peaks[1] - peaks[0] - size) / MIB, 64, -16)


def default_sweep(folder: str, earlier: Path, repeats: int) -> None:
    def seconds(checkout: Path) -> float:
        command = [*PRODUCT, "run", "allreduce", "--backend", "gloo", "--db", tempfile.mkdtemp(dir=folder)]
        return timed(["env", f"PYTHONPATH={checkout.resolve()}", *command], folder)[0]

    if not (earlier / "hccl_bench/__main__.py").is_file():
        sys.exit(f"{earlier} is not a checkout of hccl-bench")
    checkouts = earlier, Path(__file__).parents[1]
    _, *turns = [[seconds(checkout) for checkout in checkouts] for _ in range(repeats + 1)]  # the first fills caches
    before, now = map(median, zip(*turns, strict=True))
    ratios = sorted(new / old for old, new in turns)
    print(f"medians of {repeats}: {before:.2f} s before, and {now:.2f} s now")
    print(f"turn by turn, the ratio is from {ratios[0]:.2f} to {ratios[-1]:.2f}")
    state("a default sweep, now over before", now / before, at_most=1.02)


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, link, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(parts))
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="Only time a default sweep, here and there.")
    parser.add_argument("--repeats", type=int, default=9, help="The number of turns for --against.")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # a fresh checkout would be compiled in every turn
    with tempfile.TemporaryDirectory() as folder:
        if options.against:
            default_sweep(folder, options.against, options.repeats)
        else:
            for name in [options.only] if options.only else parts:
                parts[name](folder)


if __name__ == "__main__":
    main()
