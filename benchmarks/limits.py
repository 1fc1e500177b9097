"""How quickly, and in how little memory, inputs past a limit are refused. Each command runs under `ulimit -v`."""

import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from common import PRODUCT, state

MEGABYTES = 300
RANGES = [f"r{rack}n[1-60000]" for rack in range(1000)]
HOSTFILES = {
    "1,000 large ranges on one line": ",".join(RANGES),
    "1,000 lines of large ranges": "\n".join(RANGES),
    "a long name before a range": "n" * 100_000 + "[1-65536]",
    "16 million blank lines": "\n" * 16_000_000,
    "8 million blank lines": "\n" * 8_000_000,
    "70,000 hosts": "".join(f"root@n{number} cpu=8\n" for number in range(70_000)),
}
COMMANDS = [
    "RANK=0 WORLD_SIZE=999999999 {} diagnose --per-host",
    "{} accept preflight --hosts 65536 -p 16 --dry-run",
    "RANK=1 WORLD_SIZE=2 MASTER_ADDR=a..b {} run",
    "{} diagnose --hostfile ~nosuchuser/x",
    "{} run allreduce --hostfile /dev/zero",
]


def refusal_seconds(command: str, folder: str) -> float:
    script = f"ulimit -v {MEGABYTES * 10**6 // 1024}; {command.format(' '.join(PRODUCT))}"
    started = time.perf_counter()
    done = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr, f"{command}: {done.stderr[-1000:]}"
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        commands = {command.format("hccl-bench"): command for command in COMMANDS}
        for number, (name, text) in enumerate(HOSTFILES.items()):
            Path(folder, str(number)).write_text(text)
            commands[f"a hostfile with {name}"] = f"{{}} run allreduce --hostfile {number}"
        for name, command in commands.items():
            seconds = median(refusal_seconds(command, folder) for _ in range(3))
            state(f"seconds to refuse {name}, in {MEGABYTES} MB", seconds, at_most=2)


if __name__ == "__main__":
    main()
