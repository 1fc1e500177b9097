"""Lets a worker skip its import of torch, which would otherwise be most of the suite's time.

The process that the product starts hands its arguments, environment, files and namespaces to a server that has done
the import. The server forks the real worker. Each of the two processes ends when the other does.
Tests that examine the processes themselves are marked `cold_start`, and go without this.
"""

import json
import os
import signal
import socket
import sys

WORKER = "hccl_bench.ranks.worker.main"


def _namespaces(kind, server):
    pid = int.from_bytes(server.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4), sys.byteorder)
    return f"/proc/self/ns/{kind}", f"/proc/{pid}/ns/{kind}"


def hand_over():
    if WORKER not in sys.orig_argv:
        return
    backend, *descriptors = arguments = sys.orig_argv[sys.orig_argv.index(WORKER) + 1 :]
    if not (address := os.environ.pop(f"PRELOADED_{backend.upper()}", "")):
        return
    numbers = [1, 2, *map(int, descriptors)]
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.connect(address)
    order = {"arguments": arguments, "environment": dict(os.environ), "folder": os.getcwd(), "numbers": numbers}
    foreign = [kind for kind in ("net", "uts", "mnt") if not os.path.samefile(*_namespaces(kind, server))]
    namespaces = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in foreign]
    socket.send_fds(server, [json.dumps(order).encode()], numbers + namespaces)
    for number in numbers[2:]:
        os.close(number)
    code = int(server.recv(16) or 1)
    if code < 0:
        os.kill(os.getpid(), signal.Signals(-code))
    os._exit(code)
