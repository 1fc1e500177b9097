"""What the lead can ask each host to do by itself. To add a job, write a function and list it in HOST_JOBS.

A job runs in a thread of the host's supervisor, so one that hangs holds up nothing. It gets a `HostContext` and the
lead's keyword arguments, and returns JSON data. It must take no path and no command line from those arguments.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from hccl_bench.base.channel import Channel, encode
from hccl_bench.faults.plog import read_logs
from hccl_bench.hardware import host
from hccl_bench.hardware.tools.inspection import inspect_host
from hccl_bench.ranks.rank_lists import restored

_READING_SHARE = 0.6  # of the time, so that what was read still arrives
_MOST_COPY_BYTES = 4 << 20


@dataclass(frozen=True)
class HostContext:
    seconds: float  # after which nobody waits for the answer
    devices: dict[int, int | None]  # the physical device of each of this host's ranks
    pids: dict[int, list[int]]  # of every worker that each of those ranks has had


class HostAnswer(NamedTuple):
    value: Any = None
    problem: str = ""  # why there is no value


def hardware(context: HostContext, family: str, limit: float, again: bool, verbatim: bool) -> dict[str, Any]:
    """Asks npu-smi and hccn_tool. A host that was left out has no ranks, and is asked about all its devices."""
    workers = {device: context.pids[rank] for rank, device in context.devices.items() if device is not None}
    reading = inspect_host(workers or dict.fromkeys(host.npu_numbers(), ()), family, min(limit, context.seconds), again)
    return asdict(reading) | ({} if verbatim else {"transcript": {}})


def hccl_logs(context: HostContext, ranks: Any, age: float, settle: float, copy_bytes: int) -> dict[str, Any]:
    """Reads HCCL's logs of this host's workers, after `settle` seconds in which CANN writes its files."""
    wanted = set(restored(ranks))
    if not (pids := {rank: own[-1] for rank, own in context.pids.items() if own and rank in wanted}):
        return {}
    time.sleep(settle := min(settle, context.seconds / 2))
    seconds = _READING_SHARE * (context.seconds - settle)
    return read_logs(pids, age + settle, seconds, min(copy_bytes, _MOST_COPY_BYTES)).model_dump(mode="json")


HOST_JOBS: dict[str, Callable[..., Any]] = {"hardware": hardware, "hccl_logs": hccl_logs}


def begin_job(name: str, context: HostContext, arguments: Mapping[str, Any]) -> Channel:
    """Returns a channel that will carry one message, with the fields of a `HostAnswer`."""
    job, (ours, theirs) = HOST_JOBS[name], socket.socketpair()

    def run() -> None:
        try:
            answer = encode(HostAnswer(job(context, **arguments))._asdict())
        except Exception as error:
            answer = encode(HostAnswer(problem=f"{type(error).__name__}: {error}")._asdict())
        with theirs, contextlib.suppress(OSError):
            theirs.sendall(answer)

    threading.Thread(target=run, daemon=True).start()
    return Channel(ours)
