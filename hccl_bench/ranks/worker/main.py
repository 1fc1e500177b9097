"""The worker process: one rank, or for the CPU a parent that imports torch once and forks several."""

import contextlib
import gc
import os
import re
import socket
import sys
import threading
import time
import traceback
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from hccl_bench.base.channel import encode
from hccl_bench.base.errors import is_own_bug
from hccl_bench.base.processes import die_with_parent
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.measure.ranks import NOT_CAPTURABLE, UNSUPPORTED, NotCapturable
from hccl_bench.ranks.messages import (
    OWN_BUG,
    Attach,
    Ended,
    Execute,
    Position,
    Probe,
    Raised,
    Returned,
    WorkerReport,
    read_worker_order,
)
from hccl_bench.ranks.worker.backends.probe import probe, unusable

if TYPE_CHECKING:
    from hccl_bench.ranks.worker.commands import Commands

# HCCL_E_NOT_SUPPORT is 5, and torch-npu's own code for the same is ERR02007.
# Through torch-npu's task queue neither code arrives, only HCCL's report of an invalid dtype.
_REFUSAL = re.compile(r"unsupported|not support|error code(?: is)?:? 5\b|ERR\d\d007|EI0003.*dataType", re.IGNORECASE)


class _Line:
    """The worker's end of its channel, shared with the heartbeat thread."""

    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.setblocking(True)
        self.socket.set_inheritable(False)
        self._lock = threading.Lock()

    def send(self, message: WorkerReport) -> None:
        try:
            with self._lock:
                self.socket.sendall(encode(message))
        except OSError:
            os._exit(1)  # the supervisor is gone


def _raised(error: BaseException) -> Raised:
    """The supervisor hides the secrets in the text, and shortens it."""
    if is_own_bug(error):
        return Raised(type(error).__name__, "".join(traceback.format_exception(error)), OWN_BUG)
    kind = NOT_CAPTURABLE if isinstance(error, NotCapturable) else UNSUPPORTED if _REFUSAL.search(str(error)) else ""
    return Raised(type(error.__cause__ if isinstance(error, NotCapturable) else error).__name__, str(error), kind)


def _import_stack(backend: str) -> Exception | None:
    """Returns any error, to keep for whoever asks first, since a failed import of torch-npu cannot be repeated."""
    try:
        import_module("hccl_bench.ranks.worker.commands")
        if BACKENDS[backend].ascend:
            import_module("torch_npu")
    except Exception as error:
        return error
    gc.freeze()
    return None


def _attach(backend_name: str, order: Attach) -> "Commands":
    from hccl_bench.ranks.worker.backends.accelerator import open_accelerator
    from hccl_bench.ranks.worker.backends.cpu import Gloo
    from hccl_bench.ranks.worker.commands import Commands

    os.environ.update(order.variables)
    on_cpu = BACKENDS[backend_name].on_cpu
    backend = Gloo(order.tune_scheduling) if on_cpu else open_accelerator(backend_name, order.device or 0)
    return Commands(backend, order.rank, order.machine_mates)


def serve(backend: str, descriptor: int, import_error: Exception | None) -> NoReturn:
    """A worker may first be asked to probe its device. Then it is attached to a rank, and takes commands."""
    line = _Line(descriptor)
    orders = map(read_worker_order, line.socket.makefile("rb"))
    while isinstance(order := next(orders, None), Probe):
        line.send(Returned(unusable(import_error) if import_error else probe(backend, order.device)))
    if not isinstance(order, Attach):
        os._exit(0)
    try:
        if import_error:
            raise import_error
        commands = _attach(backend, order)
    except Exception as error:
        line.send(_raised(error))
        line.socket.recv(1)  # an exit now would be reported in place of its cause
        os._exit(1)

    def beat() -> None:
        while True:
            time.sleep(order.beat_seconds)
            line.send(Position(list(commands.member.position())))

    threading.Thread(target=beat, daemon=True).start()
    line.send(Returned(os.getpid()))
    for asked in orders:
        assert isinstance(asked, Execute)
        try:
            line.send(Returned(commands.execute(asked.command, asked.arguments)))
        except Exception as error:
            line.send(_raised(error))
        if asked.command == "quit":
            break
    sys.stderr.flush()
    os._exit(0)  # skips the interpreter's teardown, where torch-npu is known to crash


def fork_ranks(backend: str, descriptors: list[int], import_error: Exception | None) -> NoReturn:
    children = {}
    for descriptor in descriptors:
        if not (pid := os.fork()):
            die_with_parent()
            for other in set(descriptors) - {descriptor}:
                os.close(other)
            serve(backend, descriptor, import_error)
        children[pid] = descriptor
    while children:
        pid, status = os.wait()
        descriptor = children.pop(pid)
        with contextlib.suppress(OSError):
            os.write(descriptor, b"\n" + encode(Ended(os.waitstatus_to_exitcode(status))))
        os.close(descriptor)
    os._exit(0)


def main() -> None:
    gc.disable()  # importing torch is a third faster without it
    backend, descriptors = sys.argv[1], list(map(int, sys.argv[2:]))
    import_error = _import_stack(backend)
    if len(descriptors) > 1:
        fork_ranks(backend, descriptors, import_error)
    serve(backend, descriptors[0], import_error)


if __name__ == "__main__":
    main()
