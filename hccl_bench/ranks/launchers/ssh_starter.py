"""A process that runs ssh to some hosts through ClusterShell, for as long as the lead lives.

It reads its hosts as one line of JSON, and writes a line for each host that ends. See ssh.py.
"""

import json
import os
import signal
import sys
import threading
from collections import deque
from typing import Any

from hccl_bench.base.bundle import prefer_libraries

_LINES_KEPT, _LONGEST_LINE = 60, 500
# ClusterShell adds BatchMode, so that nothing prompts.
_SSH_OPTIONS = (
    "-oRequestTTY=no",  # a terminal would echo the script, which holds the token
    "-oLogLevel=ERROR",  # this hides a host's banner, and still tells why ssh has failed
    "-oControlMaster=no",  # ssh is killed in the end, so the user's other sessions must not depend on it
)


def run_hosts(command: str, seconds: float, port: int | None, hosts: list[tuple[int, str, str]]) -> None:
    """Each host has its number, the name to give ssh, and the script for its standard input."""
    from ClusterShell.Event import EventHandler
    from ClusterShell.Task import task_self
    from ClusterShell.Worker.Ssh import WorkerSsh

    class Host(EventHandler):  # type: ignore[misc]
        def __init__(self, index: int) -> None:
            self.index, self.lines = index, deque[str](maxlen=_LINES_KEPT)

        def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
            if line := msg[:_LONGEST_LINE].decode(errors="replace").rstrip():
                self.lines.append(line)

        def ev_hup(self, worker: Any, node: str, rc: int) -> None:
            print(json.dumps([self.index, rc, list(self.lines)]), flush=True)

    task = task_self()
    task.set_default("stdout_msgtree", False)
    options = " ".join([*_SSH_OPTIONS, *([f"-oPort={port}"] if port else [])])
    for name, value in {"fanout": len(hosts), "connect_timeout": seconds, "ssh_options": options}.items():
        task.set_info(name, value)
    for index, login, script in hosts:
        worker = WorkerSsh(login, Host(index), command=command)
        task.schedule(worker)
        worker.write(os.fsencode(script))
    task.resume()


def _end_with_the_lead() -> None:
    try:
        os.read(0, 1)
    finally:
        os.killpg(0, signal.SIGKILL)  # this process leads its own group, which holds every ssh


if __name__ == "__main__":
    prefer_libraries()
    os.environ["SSH_ASKPASS_REQUIRE"] = "never"
    if order := sys.stdin.buffer.readline():
        watcher = threading.Thread(target=_end_with_the_lead, daemon=True)
        watcher.start()
        try:
            run_hosts(**json.loads(order))
        except (BrokenPipeError, ConnectionResetError):
            watcher.join()
