"""Lets a worker skip its import of torch, which would otherwise be most of the suite's time.

The process that the product starts hands its arguments, environment and files to a server that has done the import.
The server forks the real worker, which ends when this process ends, and this process ends as that worker does.
Tests that examine the processes themselves are marked `cold_start`, and go without this.
"""

import json
import os
import signal
import socket
import sys

WORKER = "hccl_bench.worker.main"


def hand_over():
    if WORKER not in sys.orig_argv:
        return
    backend, *descriptors = arguments = sys.orig_argv[sys.orig_argv.index(WORKER) + 1 :]
    network, _, address = os.environ.pop(f"PRELOADED_{backend.upper()}", "").partition(" ")
    if network != os.readlink("/proc/self/ns/net"):
        return
    numbers = [1, 2, *map(int, descriptors)]
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.connect(address)
    order = {"arguments": arguments, "environment": dict(os.environ), "folder": os.getcwd(), "numbers": numbers}
    socket.send_fds(server, [json.dumps(order).encode()], numbers)
    for number in numbers[2:]:
        os.close(number)
    code = int(server.recv(16) or 1)
    if code < 0:
        os.kill(os.getpid(), signal.Signals(-code))
    os._exit(code)
