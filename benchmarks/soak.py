"""How soon a soak on two CPU ranks catches one wrong call in 300, and whether its memory and journal stay flat."""

import argparse
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from common import PRODUCT, state

from tests.support.product import fault

SOAK = [*PRODUCT, "run", "allreduce", "--sizes", "4K", "--devices", "2", "--backend", "gloo", "--soak"]


def start(duration: str, folder: str, every: int) -> subprocess.Popen:
    env = os.environ | fault("corrupt:1:4096") | {"FAULT_EVERY": str(every)}
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*SOAK, duration, "--out", folder], env=env, **pipes)


def seconds_to_catch(folder: str) -> float:
    """From the start of the command, so with the import of torch, until it says so."""
    started, process = time.perf_counter(), start("60s", folder, every=300)
    caught = any("wrong result on rank 1" in line for line in process.stderr)
    seconds = time.perf_counter() - started
    process.send_signal(signal.SIGINT)
    process.communicate()
    return seconds if caught else float("inf")


def growth(folder: str, seconds: float) -> tuple[float, float]:
    """With every call wrong: memory at the end over memory after a quarter, and the journal's kilobytes a minute."""
    process = start("1h", folder, every=1)
    next(line for line in process.stderr if "wrong result" in line)
    lead, resident = psutil.Process(process.pid), []
    for share in (0.25, 0.75):
        time.sleep(share * seconds)
        resident.append(sum(each.memory_info().rss for each in (lead, *lead.children(recursive=True))))
    kilobytes = Path(folder, "journal.jsonl").stat().st_size / 1e3
    process.send_signal(signal.SIGINT)
    process.communicate()
    return resident[1] / resident[0], kilobytes / seconds * 60


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--repeats", type=int, default=5)
parser.add_argument("--seconds", type=float, default=60, help="of the soak whose growth is watched")
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    catches = [seconds_to_catch(f"{scratch}/{repeat}") for repeat in range(arguments.repeats)]
    state("seconds until one wrong call in 300 is reported", median(catches), at_most=8)
    memory, journal = growth(f"{scratch}/long", arguments.seconds)
    state("memory of all processes at the end, over that after a quarter", memory, at_most=1.02)
    state("kilobytes of journal a minute, with every call wrong", journal)
