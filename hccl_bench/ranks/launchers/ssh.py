"""--ssh: the lead starts a follower on each host, and hears when one of them ends.

What ssh runs on a host is only `sh`, inside the user's --on-host. That shell reads a short script from its standard
input, which starts hccl-bench with an `Invitation` and the token in its environment. So the token is on no command
line, and nothing needs quoting for the login shell or for the template. The standard input then stays open for as
long as ssh is connected.
"""

import contextlib
import ipaddress
import json
import os
import re
import resource
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from hccl_bench.base.bundle import own_command
from hccl_bench.base.channel import CLOSED, POLL_SECONDS, Channel, encode
from hccl_bench.base.errors import Fault, UserError, printable
from hccl_bench.base.processes import describe_exit
from hccl_bench.hardware.secrets import redacted
from hccl_bench.ranks.launchers.address import Address
from hccl_bench.ranks.launchers.detection import Launcher
from hccl_bench.ranks.launchers.interfaces import LOOPBACK, as_address, own_addresses
from hccl_bench.ranks.signals import holding_signals
from hccl_bench.ranks.timeouts import TIMEOUTS

INVITATION_VARIABLE = "HCCL_BENCH_INVITATION"
_FOLLOW_FLAG = "--follow-ssh"
_PROGRAM = "hccl-bench"
_HOSTS_PER_STARTER = 400  # each takes two of a starter's open files
_SPARE_FILES = 64
_LINES_QUOTED, _LONGEST_QUOTE = 3, 280
# These come from the lead's keys, name service, jump host or firewall as often as from the host.
_NO_ACCESS = (
    "Host key verification failed", "Permission denied (", "Too many authentication failures",
    "Could not resolve hostname", "kex_exchange_identification", "cannot reach the lead",
)  # fmt: skip


@dataclass(frozen=True)
class Invitation:
    """What a host must know to join the job."""

    version: str
    index: int
    world: int
    slots: int | None
    addresses: list[str]  # at which the lead may be reached
    port: int
    network: str  # the lead's machine and network namespace
    timeout: float
    out: str | None


@dataclass(frozen=True)
class Ended:
    """A host's ssh has ended. `lines` are the last that it printed."""

    index: int
    code: int
    lines: list[str]

    @property
    def reason(self) -> str:
        """Says why a host that has not joined has ended."""
        said = printable(" ".join(self.lines[-_LINES_QUOTED:]).removeprefix("error: ")[-_LONGEST_QUOTE:])
        if not self.code:
            hint = "it ended without starting hccl-bench; --on-host must pass on its input, as 'docker exec -i' does"
            return f"{hint}. It printed: {said}" if said else hint
        if _FOLLOW_FLAG in said and "no such option" in said.lower():
            return "its hccl-bench is older than the lead's, and has no --ssh; install the same version"
        return said or f"ssh {describe_exit(self.code)}, and printed nothing"


def may_be_the_leads_fault(reason: str) -> bool:
    """Says whether a host that could not be started for this reason may well be healthy."""
    return any(words in reason for words in _NO_ACCESS)


def host_script(command: str, variables: Mapping[str, str], in_template: bool) -> str:
    """Returns what a host's shell reads.

    It starts this program from the path and in the folder that it has here. A template may enter a container or
    activate an environment, so inside one, the folder is left alone and PATH comes first.
    """
    program = [os.path.abspath(sys.argv[0])] if Path(sys.argv[0]).name == _PROGRAM else own_command()
    arguments = shlex.join([command, _FOLLOW_FLAG])
    as_here = f"[ -x {shlex.quote(program[0])} ] && exec {shlex.join(program)} {arguments}"
    on_path = f"command -v {_PROGRAM} >/dev/null && exec {_PROGRAM} {arguments}"
    missing = f"{_PROGRAM} is not found, neither as {program[0]} nor on PATH; install it, or see --on-host"
    steps = [
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        *([on_path, as_here] if in_template else [f"cd {shlex.quote(os.getcwd())} 2>/dev/null", as_here, on_path]),
        f"printf '%s\\n' {shlex.quote(missing)}",
        "exit 127",
    ]
    return f"{{ {'; '.join(steps)}; }}\n"


class SshSessions:
    """The ssh connections of one job. Processes of ssh_starter.py hold them, and end them once the lead is gone."""

    def __init__(self, launcher: Launcher) -> None:
        self.channels: list[Channel] = []  # to the starters; `receive` reads them
        self._launcher = launcher
        self._starters: list[subprocess.Popen[bytes]] = []

    def start(self, command: str, secrets: Mapping[str, str], invitations: Sequence[Invitation]) -> None:
        """Starts the hosts, with an invitation for each and `secrets` in its environment, and returns at once."""
        if not shutil.which("ssh"):
            raise UserError("--ssh needs the program ssh, which is not on PATH; install OpenSSH's client")
        needed = max(len(invitations), 2 * min(len(invitations), _HOSTS_PER_STARTER)) + _SPARE_FILES
        if (allowed := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < needed:
            raise UserError(
                f"{len(invitations):,} hosts need {needed:,} open files, but the hard limit here is {allowed:,}; "
                "have it raised (see 'ulimit -Hn')"
            )
        template = self._launcher.on_host
        by_port: dict[int | None, list[tuple[int, str, str]]] = {}
        for invitation, line in zip(invitations, self._launcher.hostfile_lines, strict=True):
            variables = {**secrets, INVITATION_VARIABLE: json.dumps(vars(invitation))}
            script = host_script(command, variables, template is not None)
            by_port.setdefault(line.port, []).append((invitation.index, line.login, script))
        common = {"command": (template or "{}").replace("{}", "sh"), "seconds": TIMEOUTS.ssh_connect(len(invitations))}
        orders = [
            common | {"port": port, "hosts": hosts[first : first + _HOSTS_PER_STARTER]}
            for port, hosts in by_port.items()
            for first in range(0, len(hosts), _HOSTS_PER_STARTER)
        ]
        hidden = {**os.environ, **secrets, **_secrets_of(template or "")}
        ends = [self._new_starter() for _ in orders]  # all first, since sending waits for a starter to read
        for end, order in zip(ends, orders, strict=True):
            with contextlib.suppress(ConnectionError):  # `receive` reports a starter that has failed
                end.sendall(encode(order))
            self.channels.append(Channel(end, partial(_read_ended, hidden)))

    def _new_starter(self) -> socket.socket:
        """Starts a starter in a session of its own, so that ssh cannot prompt and Ctrl-C reaches only the lead."""
        ours, theirs = socket.socketpair()
        with theirs, holding_signals():
            starter, end = [sys.executable, "-m", "hccl_bench.ranks.launchers.ssh_starter"], theirs.fileno()
            self._starters.append(subprocess.Popen(starter, stdin=end, stdout=end, start_new_session=True))
        return ours

    def receive(self, channel: Channel) -> list[Ended]:
        """Reads one of `channels`. It is closed once all of its starter's hosts have ended."""
        messages = channel.receive()
        if channel.closed and (code := self._starters[self.channels.index(channel)].wait()):
            raise Fault(f"the process that runs ssh {describe_exit(code)}; no host is at fault")
        return [message for message in messages if message is not CLOSED]

    def wait(self, indices: set[int], seconds: float) -> Iterator[Ended]:
        """Yields the ends of these hosts, for at most this long."""
        until, waiting = time.monotonic() + seconds, set(indices)
        while waiting and time.monotonic() < until and (live := [each for each in self.channels if not each.closed]):
            poller = select.poll()
            for channel in live:
                poller.register(channel, select.POLLIN)
            poller.poll(POLL_SECONDS * 1000)
            for ended in (message for channel in live for message in channel.receive()):
                if ended is not CLOSED and ended.index in waiting:
                    waiting.remove(ended.index)
                    yield ended

    def close(self) -> None:
        for starter in self._starters:
            if starter.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(starter.pid, signal.SIGKILL)
                starter.wait()
        for channel in self.channels:
            channel.close()


def _secrets_of(template: str) -> dict[str, str]:
    """Returns, as variables, what to hide in the hosts' output. A shell quotes the whole of a line that it refuses."""
    pattern = "(.*?)".join(map(re.escape, redacted(template, mark="\0").split("\0")))
    named = found.groups() if (found := re.fullmatch(pattern, template, re.DOTALL)) else ()
    return {f"SECRET_{number}": value for number, value in enumerate([template.replace("{}", "sh"), *named])}


def _read_ended(environment: Mapping[str, str], line: bytearray) -> Ended:
    """Reads a starter's line and hides the secrets in it, since a template may echo the token."""
    index, code, lines = json.loads(line)
    return Ended(index, code, redacted("\n".join(lines), environment).splitlines())


def reach_lead(invitation: Invitation, network: str) -> Address:
    """Returns the first of the lead's addresses that answers. `network` is this host's, as in the invitation."""
    candidates = [LOOPBACK] if network == invitation.network else _by_promise(invitation.addresses)
    until, problem = time.monotonic() + min(TIMEOUTS.reach_lead, invitation.timeout), "it has no address of its own"
    while candidates and time.monotonic() < until:
        for address in (Address(candidate, invitation.port) for candidate in candidates):
            require_connection()
            try:
                address.connect().close()
                return address
            except OSError as error:
                problem = error.strerror or str(error)
        time.sleep(POLL_SECONDS)
    raise Fault(
        f"it cannot reach the lead on port {invitation.port} of {' or '.join(candidates[:3]) or 'any address'} "
        f"({problem}); on the lead, set MASTER_ADDR and MASTER_PORT to an address and a port that the hosts can reach"
    )


def _by_promise(addresses: list[str]) -> list[str]:
    """Puts the address that ssh came from first, and then those on this host's own networks.

    An address that this host has too, such as that of Docker's bridge, would not lead to the lead.
    """
    client, own = as_address(os.environ.get("SSH_CONNECTION", "").partition(" ")[0]), own_addresses()
    networks = [
        ipaddress.ip_network(f"{each.address}/{each.netmask}", strict=False)
        for found in psutil.net_if_addrs().values()
        for each in found
        if each.family == socket.AF_INET and each.netmask
    ]

    def is_near(address: str) -> bool:
        return bool(as_address(address)) and any(ipaddress.ip_address(address) in each for each in networks)

    return sorted((each for each in addresses if each not in own), key=lambda each: (each != client, not is_near(each)))


def require_connection() -> None:
    """Raises once the ssh that started this follower has ended, which closes its standard input."""
    if select.select([0], [], [], 0)[0] and not os.read(0, 1 << 16):
        raise Fault("the ssh connection from the lead is closed")
