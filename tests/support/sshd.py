"""A real sshd on each of some network namespaces, with keys, known hosts and a configuration of their own."""

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.support.network import Hosts
from tests.support.product import wait_until

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/bin")
_PASSED_ON = ("PATH", "PYTHON", "PRELOADED_", "LD_LIBRARY_PATH", "CANN_EMU_")


class SshHosts(Hosts):
    """The hosts host0, host1 and so on, and one more namespace as the head node. Their files are in `ssh-setup`."""

    def __init__(self, count):
        super().__init__(count + 1)
        self.head, self.folder = count, Path("ssh-setup").resolve()

    def __enter__(self):
        folder = self.folder
        (folder / "bin").mkdir(parents=True)
        for key in ("host", "user", "other"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "banner").write_text("Authorized users only.\n")
        public = (folder / "host.pub").read_text()
        (folder / "known_hosts").write_text("".join(f"{self.address(host)} {public}" for host in range(self.head)))
        (folder / "config").write_text(
            f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\nKexAlgorithms curve25519-sha256\n"
            f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\n"
            + "".join(f"Host host{host}\nHostName {self.address(host)}\n" for host in range(self.head))
        )
        real = shlex.join([shutil.which("ssh"), "-F", str(folder / "config")])
        (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {real} "$@"\n')
        (folder / "bin/ssh").chmod(0o755)
        Path("hosts").write_text("".join(f"host{host}\n" for host in range(self.head)))
        return super().__enter__()

    def serve(self, hosts=None, env=None, host_key="host", user_key="user", hide=(), port=22):
        """Starts sshd on these hosts. Its sessions get `env`, and do not see what is in the folders `hide`."""
        folder, hosts = self.folder, range(self.head) if hosts is None else hosts
        usual = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
        variables = usual | {"HOME": str(folder)} | (env or {})
        options = {
            "HostKey": folder / host_key, "AuthorizedKeysFile": folder / f"{user_key}.pub", "StrictModes": "no",
            "PermitRootLogin": "yes", "PermitUserRC": "no", "UsePAM": "no", "PidFile": "none", "Port": port,
            "Banner": folder / "banner",
            "SetEnv": " ".join(f'"{name}={value}"' for name, value in variables.items()),
        }  # fmt: skip
        sshd = [SSHD, "-D", "-e", "-f", os.devnull, *(f"-o{name}={value}" for name, value in options.items())]
        mounts = "".join(f"mount -t tmpfs none {shlex.quote(str(each))} && " for each in ("/run", *hide))
        for host in hosts:
            with open(folder / f"log{host}", "w") as log:
                command = self.with_names(host, ["sh", "-c", f'{mounts}mkdir /run/sshd && exec "$@"', "sh", *sshd])
                server = self._undo.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log))
            self._undo.callback(server.kill)
            self._undo.callback(self._end_sessions, host)
        wait_until(lambda: all("listening" in (folder / f"log{host}").read_text() for host in hosts))
        return self

    def pids(self, host):
        listed = subprocess.run(["ip", "netns", "pids", self.names[host]], capture_output=True, text=True)
        return [int(pid) for pid in listed.stdout.split()]

    def _end_sessions(self, host):
        """An sshd session whose client was cut off would stay for hours."""
        for pid in self.pids(host):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, 9)

    def from_head(self, **env):
        """Returns the arguments with which `bench` and `start` run the product on the head node."""
        return {"under": self.on(self.head), "env": {"PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}", **env}}
