"""A strict double of torch-npu's profiler, which needs CANN's msprof. It writes up the kernels that the emulator ran.

DOUBLE_DROP=kind:n loses the record of the n-th kernel of that kind.
"""

import csv
import ctypes
import json
import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path

WAIT_US = 100  # each rank's kernels include this much more waiting than the rank before it
KINDS = {
    "HcclAllReduce": "allReduce",
    "HcclAllGather": "allGather",
    "HcclAllGatherV": "allGatherv",
    "HcclReduceScatter": "reduceScatter",
    "HcclReduceScatterV": "reduceScatterv",
    "HcclAlltoAll": "alltoall",
    "HcclAlltoAllV": "alltoallv",
    "HcclAlltoAllVC": "alltoallvc",
    "HcclBroadcast": "broadcast",
    "HcclReduce": "reduce",
    "HcclScatter": "scatter",
    "HcclBatchSendRecv": "batchSendRecv",
}
_started = []


def tensorboard_trace_handler(dir_name=None):
    return Path(dir_name)


class profile:
    def __init__(self, *, activities=None, on_trace_ready=None, experimental_config=None):
        self.folder = on_trace_ready / f"host_{os.getpid()}_20260101000000_ascend_pt"
        self.sized = experimental_config._profiler_level != "Level0"
        self.emulator = ctypes.CDLL("libascendcl.so")

    def start(self):
        if _started:
            os.kill(os.getpid(), signal.SIGSEGV)  # restarting is known to crash
        _started.append(self)
        self.folder.mkdir(parents=True)
        self.emulator.EmulatorStartProfile(bytes(self.folder / "kernels"))

    def stop(self):
        self.emulator.EmulatorStopProfile()
        try:
            assert "PROFILING_MODE" not in os.environ, "PROFILING_MODE turns the profiler off"
            assert not multiprocessing.current_process().daemon, "parsing is refused in a daemon"
            assert shutil.which("msprof"), "msprof is not on PATH"
            self._write()
        except AssertionError as error:  # the real one also logs its errors and carries on
            print(f"[ERROR] profiler.py: {error}", file=sys.stderr)

    def _write(self):
        import torch.distributed as dist

        dropped_kind, _, dropped_at = os.environ.get("DOUBLE_DROP", ":").partition(":")
        table, events, seen = [], [], 0
        for index, line in enumerate((self.folder / "kernels").read_text().splitlines()):
            function, count, dtype, _, duration = line.split()
            kind, duration = KINDS[function], float(duration) + WAIT_US * dist.get_rank()
            seen += kind == dropped_kind
            if kind == dropped_kind and seen == int(dropped_at):
                continue
            name, kernel, start = f"hcom_{kind}__428_{index}_1", f"hcom_{kind}_", 1e15 + 1e4 * index
            table += [(name, kernel, f"{start}\t", duration), (f"{name}AivKernel", kernel, start + 1, 1)]
            table += [(f"{kind.lower()}AicpuKernel", f"{kind.lower()}AicpuKernel", start, 2)]
            sized = {"count": int(count), "data_type": dtype.upper(), "alg_type": "MESH"} if self.sized else {}
            events += [{"name": f"AscendCL@{kernel}", "ph": "X", "ts": str(start), "dur": 900, "args": {}}]
            events += [{"name": name, "ph": "X", "ts": str(start), "dur": duration, "args": sized}]
        output = self.folder / "ASCEND_PROFILER_OUTPUT"
        output.mkdir()
        with open(output / "kernel_details.csv", "w", newline="") as file:
            csv.writer(file).writerows([("Name", "Type", "Start Time(us)", "Duration(us)"), *table])
        (output / "trace_view.json").write_text(json.dumps(events[::-1]))
