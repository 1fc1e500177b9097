"""What the lead can ask each host to do by itself. To add a job, write a function and list it in HOST_JOBS.

A job runs in a thread of the host's supervisor, so one that hangs holds up nothing. It gets the order and the
lead's keyword arguments, and returns JSON data. It must take no path and no command line from those arguments.
"""

import contextlib
import socket
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

from hccl_bench.base.channel import Channel, encode
from hccl_bench.base.errors import is_own_bug
from hccl_bench.faults.plog import read_logs
from hccl_bench.hardware import host
from hccl_bench.hardware.tools.inspection import inspect_host
from hccl_bench.ranks.messages import Done, HostJob, Report, reader, restored

_READING_SHARE = 0.6  # of the time, so that what was read still arrives
_MOST_COPY_BYTES = 4 << 20


class HostAnswer(NamedTuple):
    value: Any = None
    problem: str = ""  # why there is no value


def hardware(order: HostJob, family: str, limit: float, again: bool, verbatim: bool) -> dict[str, Any]:
    """Asks npu-smi and hccn_tool. A host that was left out has no ranks, and is asked about all its devices."""
    workers = {device: order.pids[rank] for rank, device in order.devices.items() if device is not None}
    reading = inspect_host(workers or dict.fromkeys(host.npu_numbers(), ()), family, min(limit, order.seconds), again)
    return asdict(reading) | ({} if verbatim else {"transcript": {}})


def hccl_logs(order: HostJob, ranks: Any, age: float, settle: float, copy_bytes: int) -> dict[str, Any]:
    """Reads HCCL's logs of this host's workers, after `settle` seconds in which CANN writes its files."""
    wanted = set(restored(ranks))
    if not (pids := {rank: own[-1] for rank, own in order.pids.items() if own and rank in wanted}):
        return {}
    time.sleep(settle := min(settle, order.seconds / 2))
    seconds = _READING_SHARE * (order.seconds - settle)
    return read_logs(pids, age + settle, seconds, min(copy_bytes, _MOST_COPY_BYTES)).model_dump(mode="json")


HOST_JOBS: dict[str, Callable[..., Any]] = {"hardware": hardware, "hccl_logs": hccl_logs}


def begin_job(order: HostJob) -> Channel:
    """Returns a channel that will carry the job's `Done`. A job that fails only leaves its host unchecked."""
    ours, theirs = socket.socketpair()

    def run() -> None:
        try:
            answer = encode(Done(order.number, HOST_JOBS[order.name](order, **order.arguments)))
        except Exception as error:
            if bug := is_own_bug(error):
                traceback.print_exc()
            answer = encode(Done(order.number, problem=f"{type(error).__name__}: {error}", bug=bug))
        with theirs, contextlib.suppress(OSError):
            theirs.sendall(answer)

    threading.Thread(target=run, daemon=True).start()
    return Channel(ours, reader(Report))
