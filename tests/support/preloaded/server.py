"""The other end of hand_over.py: `python server.py LISTENING_DESCRIPTOR MODULE...`. It ends with its stdin."""

import ctypes
import fcntl
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
from importlib import import_module
from pathlib import Path


def become_worker(order, files):
    os.setsid()
    files, namespaces = files[: len(order["numbers"])], files[len(order["numbers"]) :]
    for namespace in namespaces:
        if ctypes.CDLL(None).setns(namespace, 0):
            raise OSError("cannot enter the worker's namespace")
        os.close(namespace)
    moved = [fcntl.fcntl(file, fcntl.F_DUPFD, max(order["numbers"] + files) + 1) for file in files]
    for file in files:
        os.close(file)
    for file, number in zip(moved, order["numbers"], strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(order["folder"])
    os.environ.clear()
    os.environ.update(order["environment"])
    sys.argv = ["worker", *order["arguments"]]
    sys.orig_argv = [sys.executable, "-m", "hccl_bench.ranks.worker.main", *order["arguments"]]
    sys.path[:0] = folders = os.environ["PYTHONPATH"].split(os.pathsep)
    runpy.run_path(str(next(path for folder in folders if (path := Path(folder, "sitecustomize.py")).exists())))
    import_module("hccl_bench.ranks.worker.main").main()


def watch_over(client):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    message, files, _, _ = socket.recv_fds(client, 1 << 20, 253)
    if not (pid := os.fork()):
        client.close()
        become_worker(json.loads(message), files)
    for file in files:
        os.close(file)
    if client in select.select([client, os.pidfd_open(pid)], [], [])[0]:
        os.kill(pid, signal.SIGKILL)
        os.killpg(pid, signal.SIGKILL)
    else:
        client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def main():
    gc.disable()
    listener = socket.socket(fileno=int(sys.argv[1]))
    for name in sys.argv[2:]:
        import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if not os.fork():
                try:
                    listener.close()
                    watch_over(client)
                finally:
                    os._exit(1)


main()
