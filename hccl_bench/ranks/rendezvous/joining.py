"""Joins this process to its job, however it was started."""

import contextlib
import json
import math
import os
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from hccl_bench import __version__
from hccl_bench.base.errors import ExitCode, Stop, UserError, printable
from hccl_bench.hardware import host, settings
from hccl_bench.plan.env_axis import Secrets
from hccl_bench.ranks.deadline import Deadline
from hccl_bench.ranks.launchers.address import find_lead, listen_for_hosts
from hccl_bench.ranks.launchers.detection import SSH, Launcher, slurm_switch
from hccl_bench.ranks.launchers.interfaces import LOOPBACK, address_towards, as_address, is_loopback, near_end
from hccl_bench.ranks.launchers.ssh import INVITATION_VARIABLE, Invitation, SshSessions, reach_lead
from hccl_bench.ranks.rank_pool import RankPool
from hccl_bench.ranks.rendezvous.admission import Admission
from hccl_bench.ranks.rendezvous.follower import Follower
from hccl_bench.ranks.rendezvous.handshake import TOKEN_VARIABLE, Hello, Identity, abridged, new_nonce
from hccl_bench.ranks.rendezvous.joined_ranks import JoinedRanks
from hccl_bench.ranks.rendezvous.members import Members
from hccl_bench.ranks.signals import ignore_signals, raising_on_signals
from hccl_bench.ranks.supervisor.standby import own_standby
from hccl_bench.ranks.supervisor.trust import Trust
from hccl_bench.ranks.supervisor_links import allow_many_sockets
from hccl_bench.ranks.timeouts import TIMEOUTS
from hccl_bench.ranks.watch import ParentWatch

_HOSTS_QUOTED = 3


class FollowerFinished(Exception):
    """Raised on every rank but 0, once it has served the lead to the end of the job."""

    def __init__(self, exit_code: int) -> None:
        super().__init__(f"rank 0 ended the job with exit code {exit_code}")
        self.exit_code = exit_code


@dataclass(frozen=True)
class Intent:
    """What this process was asked to do."""

    command_line: dict[str, Any]  # as far as all processes of the job must share it
    scenario: dict[str, Any] | None  # likewise
    timeout: float
    trust: Trust
    deadline: Deadline
    problem: UserError | None = None  # what is wrong with it
    keep_going: bool = False  # leave out the hosts that cannot take part
    may_be_idle: bool = False  # the command can succeed without measuring anything
    secrets: Secrets = field(default_factory=Secrets)
    missed_lead: Callable[[Stop], None] = lambda error: None  # called on a follower that never meets its lead
    say: Callable[[str], None] = lambda text: None


@contextlib.contextmanager
def join(
    launcher: Launcher | None, intent: Intent, report: Callable[[Stop, Members], None], warn: Callable[[str], None]
) -> Iterator[JoinedRanks]:
    """Only the lead enters the block. The other processes serve it, and then raise `FollowerFinished`.

    `report` gets any error before the followers may exit, since a launcher then kills the lead.
    """
    allow_many_sockets()
    own, ssh = _own_hello(launcher), SshSessions(launcher) if launcher and launcher.name == SSH else None
    members = Members(launcher, {} if ssh else {0: own}, warn, intent.keep_going)
    parent = ParentWatch(launcher, intent.deadline)
    joined = follower = None
    code: int = ExitCode.FAULT
    try:
        if ssh and not intent.problem:
            listener, identity = _invite_hosts(ssh, own, members, intent)
            _admit_followers(listener, members, own, identity, intent, parent, ssh)
            _warn_of_own_settings(own, members)
        elif launcher and launcher.world > 1 and not ssh:
            address, listening = find_lead(launcher, intent.timeout)
            identity = Identity(launcher, intent.command_line, intent.scenario)
            if listening is None:
                follower = Follower(identity, address, own, intent.timeout, intent.trust, parent, intent.say)
                raise FollowerFinished(follower.serve(intent.may_be_idle))
            _admit_followers(listening, members, own, identity, intent, parent)
        if intent.problem:
            raise intent.problem
        joined = JoinedRanks(members, _pool(members, _lead_address(members, own), parent, intent.secrets))
        yield joined
        code = joined.exit_code
    except Stop as error:
        ignore_signals()
        code = error.exit_code
        report(error, members)
        if launcher and launcher.rank and not follower:
            intent.missed_lead(error)
        raise
    finally:
        ignore_signals()
        try:
            (joined.pool if joined else _pool(members, LOOPBACK, parent, intent.secrets)).finish(code)
            if ssh:
                _show_last_words(ssh, members, min(TIMEOUTS.hosts_exit, intent.deadline.until_end() or math.inf))
        finally:
            if ssh:
                ssh.close()


def _invite_hosts(ssh: SshSessions, own: Hello, members: Members, intent: Intent) -> tuple[socket.socket, Identity]:
    """Starts the hosts. They get all their orders from the lead, so only the fresh token identifies the job."""
    launcher = members.launcher
    assert launcher
    (addresses, listener), token = listen_for_hosts(), new_nonce() + new_nonce()
    common = (addresses, listener.getsockname()[1], _network(own), intent.timeout, intent.trust.out)
    places = zip(launcher.supervisors, launcher.hostfile_lines, strict=True)
    invitations = [Invitation(__version__, index, launcher.world, line.slots, *common) for index, line in places]
    ssh.start(intent.command_line["command"], {TOKEN_VARIABLE: token}, invitations)
    return listener, Identity(Launcher(SSH, 0, launcher.world, per_host=True), {}, key=token.encode())


def follow_invitation() -> None:
    """Serves the lead that has started this process with --ssh. The lead reports how the job went."""
    if INVITATION_VARIABLE not in os.environ:
        raise UserError("--follow-ssh is only for the processes that --ssh starts")
    given = json.loads(os.environ.pop(INVITATION_VARIABLE))
    if given["version"] != __version__:
        raise UserError(f"it has hccl-bench {__version__}, but the lead has {given['version']}; install the same")
    allow_many_sockets()
    invitation = Invitation(**given)
    launcher = Launcher(SSH, invitation.index, invitation.world, per_host=True)
    hello, trust = replace(_own_hello(launcher), slots=invitation.slots), Trust(out=invitation.out)
    with raising_on_signals():
        address = reach_lead(invitation, _network(hello))
        follower = Follower(Identity(launcher, {}), address, hello, invitation.timeout, trust, ParentWatch(launcher))
        follower.serve(may_be_idle=True)


def _network(hello: Hello) -> str:
    return f"{hello.machine} {hello.network}"


def _warn_of_own_settings(own: Hello, members: Members) -> None:
    theirs = members.hellos[min(members.hellos)].settings
    if names := [name for name, value in settings.shared(own.settings).items() if theirs.get(name) != value]:
        members.warn(
            f"the hosts do not get this shell's {', '.join(names[:3])}; to set a variable there, "
            f"use --on-host 'env {names[0]}=VALUE {{}}'"
        )


def _show_last_words(ssh: SshSessions, members: Members, seconds: float) -> None:
    """Waits for the hosts to exit, and shows the output of the first few that failed, such as a traceback."""
    failed = [ended for ended in ssh.wait(set(members.hellos), seconds) if ended.code and ended.lines]
    for ended in failed[:_HOSTS_QUOTED]:
        for line in ended.lines:
            members.warn(f"{members.host(ended.index)}: {printable(line)}")


def _admit_followers(
    listener: socket.socket,
    members: Members,
    own: Hello,
    identity: Identity,
    intent: Intent,
    parent: ParentWatch,
    ssh: SshSessions | None = None,
) -> None:
    """Waits for the followers. A lead that must refuse its command waits only briefly, so that all exit alike."""
    at_most = min(intent.timeout, TIMEOUTS.after_bad_input) if intent.problem else intent.timeout
    try:
        seconds = Admission(members, identity, intent.timeout, parent, intent.say, ssh).wait_for_all(listener, at_most)
    finally:
        if not ssh:
            members.hellos[0] = replace(own, address=_lead_address(members, own))
        members.names = members.host_names(on_cpu=False)
    if not intent.problem:
        members.note_absent(seconds)
        if not intent.keep_going:
            members.require_all(seconds)


def _own_hello(launcher: Launcher | None) -> Hello:
    own, recorded = host.identity(), abridged(settings.recorded(os.environ))
    place = {name: getattr(launcher, name) for name in ("local_rank", "slots", "devices")} if launcher else {}
    name, has_npus = printable(own["host"]), bool(host.npu_nodes())
    place["switch"] = printable(slurm_switch(os.environ))
    place["pod"] = printable(socket.gethostname()) if own["host"] != socket.gethostname() else ""
    return Hello(name, own["machine"], own["network"], host.versions(), recorded, has_npus=has_npus, **place)


def _pool(members: Members, address: str, parent: ParentWatch, secrets: Secrets) -> RankPool:
    standby = own_standby(members.launcher.not_for_workers if members.launcher else ())
    names = {index: members.who(index) for index in (0, *members.hellos)}
    return RankPool(members.channels, names, address, parent, standby, secrets)


def _lead_address(members: Members, own: Hello) -> str:
    """Returns the lead's own address as other hosts reach it, or loopback if there are none."""
    for index, channel in members.channels.items():
        if _network(hello := members.hellos[index]) != _network(own):
            address = near_end(channel.socket)
            if is_loopback(address) and (peer := as_address(hello.address)):  # a proxy on this host has forwarded it
                address = address_towards(peer)
            if not is_loopback(address):
                return address
    return LOOPBACK
