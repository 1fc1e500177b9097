"""Joins this process to its job, however it was started."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from hccl_bench.base.errors import ExitCode, Stop, UserError, printable
from hccl_bench.hardware import host, settings
from hccl_bench.plan.env_axis import Secrets
from hccl_bench.ranks.deadline import Deadline
from hccl_bench.ranks.launchers.address import find_lead
from hccl_bench.ranks.launchers.detection import Launcher, slurm_switch
from hccl_bench.ranks.launchers.interfaces import LOOPBACK, address_towards, as_address, is_loopback, near_end
from hccl_bench.ranks.rank_pool import RankPool
from hccl_bench.ranks.rendezvous.admission import Admission
from hccl_bench.ranks.rendezvous.follower import Follower
from hccl_bench.ranks.rendezvous.handshake import Hello, Identity, abridged
from hccl_bench.ranks.rendezvous.joined_ranks import JoinedRanks
from hccl_bench.ranks.rendezvous.members import Members
from hccl_bench.ranks.signals import ignore_signals
from hccl_bench.ranks.supervisor.standby import own_standby
from hccl_bench.ranks.supervisor.trust import Trust
from hccl_bench.ranks.supervisor_links import allow_many_sockets
from hccl_bench.ranks.timeouts import TIMEOUTS
from hccl_bench.ranks.watch import ParentWatch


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


@contextlib.contextmanager
def join(
    launcher: Launcher | None, intent: Intent, report: Callable[[Stop, Members], None], warn: Callable[[str], None]
) -> Iterator[JoinedRanks]:
    """Only the lead enters the block. The other processes serve it, and then raise `FollowerFinished`.

    `report` gets any error before the followers may exit, since a launcher then kills the lead.
    """
    allow_many_sockets()
    members = Members(launcher, {0: _own_hello(launcher)}, warn, intent.keep_going)
    parent = ParentWatch(launcher, intent.deadline)
    joined = follower = None
    code: int = ExitCode.FAULT
    try:
        if launcher and launcher.world > 1:
            address, listener = find_lead(launcher, intent.timeout)
            identity = Identity(launcher, intent.command_line, intent.scenario)
            if listener is None:
                follower = Follower(identity, address, members.hellos[0], intent.timeout, intent.trust, parent)
                raise FollowerFinished(follower.serve(intent.may_be_idle))
            _admit_followers(listener, members, identity, intent, parent)
        if intent.problem:
            raise intent.problem
        joined = JoinedRanks(members, _pool(members, members.hellos[0].address or LOOPBACK, parent, intent.secrets))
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
        (joined.pool if joined else _pool(members, LOOPBACK, parent, intent.secrets)).finish(code)


def _admit_followers(
    listener: socket.socket, members: Members, identity: Identity, intent: Intent, parent: ParentWatch
) -> None:
    """A lead whose intent has a problem waits only briefly for the others, so that all exit alike."""
    at_most = min(intent.timeout, TIMEOUTS.after_bad_input) if intent.problem else intent.timeout
    try:
        seconds = Admission(members, identity, intent.timeout, parent).wait_for_all(listener, at_most)
    finally:
        members.hellos[0] = replace(members.hellos[0], address=_lead_address(members))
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
    return Hello(name, own["machine"], own["network"], host.versions(), recorded, has_npus=has_npus, **place)


def _pool(members: Members, address: str, parent: ParentWatch, secrets: Secrets) -> RankPool:
    standby = own_standby(members.launcher.not_for_workers if members.launcher else ())
    names = {index: members.who(index) for index in members.hellos}
    return RankPool(members.channels, names, address, parent, standby, secrets)


def _lead_address(members: Members) -> str:
    """Returns the lead's own address as other hosts reach it, or loopback if there are none."""
    own = members.hellos[0]
    for index, channel in members.channels.items():
        if ((hello := members.hellos[index]).machine, hello.network) != (own.machine, own.network):
            address = near_end(channel.socket)
            if is_loopback(address) and (peer := as_address(hello.address)):  # a proxy on this host has forwarded it
                address = address_towards(peer)
            if not is_loopback(address):
                return address
    return LOOPBACK
