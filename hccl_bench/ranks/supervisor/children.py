"""Starts processes that cannot outlive this one."""

import contextlib
import subprocess
import time
from collections.abc import Collection, Mapping
from typing import Any

from hccl_bench.base.processes import die_with_parent
from hccl_bench.ranks.signals import holding_signals


def start_child(command: list[str], **options: Any) -> "subprocess.Popen[Any]":
    """Starts a child. Call it within `holding_signals`, since a fork would swallow a signal's exception."""
    return subprocess.Popen(command, preexec_fn=die_with_parent, **options)


def run_child(
    command: list[str], env: Mapping[str, str] | None = None, timeout: float | None = None
) -> "subprocess.CompletedProcess[str]":
    """Waits for a command, and returns what it printed."""
    with contextlib.ExitStack() as cleanup:
        with holding_signals():
            process = start_child(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, errors="replace")
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
        output, errors = process.communicate(timeout=timeout)
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def wait_for(processes: Collection["subprocess.Popen[Any]"], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(process.poll() is None for process in processes) and time.monotonic() < deadline:
        time.sleep(0.005)
