"""One broadcast through MPICH's mpirun. It gives each rank a socket that speaks PMI-1, so no library is needed."""

import os
import socket

_KEY = "hccl-bench-lead"


def broadcast(text: str | None, timeout: float) -> str:
    """Rank 0 gives the text, which must hold no space or '='. Raises OSError if mpirun does not play its part."""
    descriptor = os.environ.get("PMI_FD", "")
    if not descriptor.isdecimal():
        raise OSError("PMI_FD is not set")
    with socket.socket(fileno=int(descriptor)) as connection, connection.makefile() as replies:
        connection.settimeout(timeout)

        def ask(command: str) -> dict[str, str]:
            connection.sendall(f"cmd={command}\n".encode())
            reply = {name: value for name, _, value in (word.partition("=") for word in replies.readline().split())}
            if not reply or reply.get("rc", "0") != "0":
                raise OSError(f"it refused '{command.split()[0]}'")
            return reply

        ask("init pmi_version=1 pmi_subversion=1")
        entry = f"kvsname={ask('get_my_kvsname').get('kvsname')} key={_KEY}"
        if text:
            ask(f"put {entry} value={text}")
        ask("barrier_in")
        text = text or ask(f"get {entry}").get("value", "")
        ask("finalize")  # or mpirun takes this rank's exit for a crash
    return text
