"""The lead admits its followers, and turns strangers away."""

import contextlib
import math
import os
import selectors
import socket
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass

from hccl_bench.base.channel import MAX_MESSAGE_BYTES, POLL_SECONDS, Channel
from hccl_bench.ranks.launchers.interfaces import far_end
from hccl_bench.ranks.launchers.ssh import SshSessions
from hccl_bench.ranks.messages import Crashed, Ping, Report, Signalled, Unreadable, reader
from hccl_bench.ranks.rendezvous.handshake import (
    HANDSHAKE_BYTES,
    HELLO_BYTES,
    Admitted,
    Challenge,
    FromFollower,
    Hello,
    Identity,
    JoinRequest,
    TurnedAway,
    Welcome,
    new_nonce,
)
from hccl_bench.ranks.rendezvous.members import Members, Refusal
from hccl_bench.ranks.timeouts import TIMEOUTS
from hccl_bench.ranks.watch import ParentWatch, stop_for

MOST_CANDIDATES = 256  # connections that are not admitted yet
_MOST_REFUSALS_SHOWN = 5
_NO_PLACE = -1


@dataclass
class _Candidate:
    challenge: str
    since: float
    request: JoinRequest | None = None  # once it is proved


class Admission:
    """Fills in `members`. Unless hosts may be left out, a follower that leaves again ends the wait for the others."""

    def __init__(
        self,
        members: Members,
        identity: Identity,
        timeout: float,
        parent: ParentWatch,
        say: Callable[[str], None],
        ssh: SshSessions | None = None,
    ) -> None:
        self._members, self._identity, self._timeout, self._parent = members, identity, timeout, parent
        self._say, self._ssh = say, ssh
        self._give_up_at = math.inf  # once a host cannot be started
        self._selector = selectors.DefaultSelector()
        self._candidates: dict[Channel, _Candidate] = {}  # the oldest first
        self._admitted: dict[Channel, int] = {}
        self._warned: set[str] = set()

    def wait_for_all(self, listener: socket.socket, at_most: float) -> float:
        """Returns once all have come or the time is up, with the seconds that they were given."""
        pinged = began = now = time.monotonic()
        say_after = TIMEOUTS.say_absent
        listener.setblocking(False)
        starters = self._ssh.channels if self._ssh else []
        for channel in starters:
            self._selector.register(channel, selectors.EVENT_READ, channel)
        self._selector.register(listener, selectors.EVENT_READ)
        try:
            while now - began < (seconds := self._seconds(at_most, now - began)) and not self._complete():
                self._parent.check()
                for key, _ in self._selector.select(POLL_SECONDS):
                    if key.fileobj is listener:
                        self._accept(listener)
                    elif key.data in starters:
                        self._read_starter(key.data)
                    elif not key.data.closed:
                        self._read(key.data)
                if (now := time.monotonic()) - pinged > TIMEOUTS.ping:
                    pinged = now
                    for channel in self._admitted:
                        channel.send(Ping())
                    if now - began > say_after and (awaited := self._awaited()):
                        say_after *= 2
                        left = max(began + seconds - now, 1)
                        self._say(f"waiting for {self._members.name_absent(awaited)}, for up to {left:.0f} s more")
            return seconds
        finally:
            for channel in self._candidates:
                channel.close()
            self._selector.close()
            listener.close()

    def _seconds(self, at_most: float, waited: float) -> float:
        """This is asked again and again, since a follower may bring an earlier deadline."""
        return TIMEOUTS.rendezvous(at_most, waited + self._parent.deadline.remaining(), self._members.keep_going)

    def _complete(self) -> bool:
        members = self._members
        if (members.departed and not members.keep_going) or time.monotonic() > self._give_up_at:
            return True
        settled = len(members.hellos) + len(members.departed) + len(members.not_started)
        return settled == len(self._identity.launcher.supervisors)

    def _awaited(self) -> list[int]:
        given_up = self._members.departed | self._members.not_started
        return [index for index in self._members.absent() if index not in given_up]

    def _read_starter(self, channel: Channel) -> None:
        assert self._ssh
        for ended in self._ssh.receive(channel):
            if own := self._members.channels.get(ended.index):
                self._drop(own)
            self._members.note_not_started(ended.index, ended.reason)
            if not self._members.keep_going:
                self._give_up_at = min(self._give_up_at, time.monotonic() + TIMEOUTS.more_failures)
        if channel.closed:
            self._selector.unregister(channel)

    def _accept(self, listener: socket.socket) -> None:
        if len(self._candidates) >= MOST_CANDIDATES:
            oldest = next(iter(self._candidates))
            if time.monotonic() - self._candidates[oldest].since < TIMEOUTS.handshake:
                time.sleep(0.001)  # the newcomer waits in the kernel's queue
                return
            self._drop(oldest)  # if it is a follower, it simply connects again
        with contextlib.suppress(ConnectionError, BlockingIOError):
            channel = Channel(listener.accept()[0], reader(FromFollower | Report), HANDSHAKE_BYTES)
            if is_another_users(channel.socket):
                channel.close()
                return
            self._candidates[channel] = candidate = _Candidate(new_nonce(), time.monotonic())
            self._selector.register(channel, selectors.EVENT_READ, channel)
            channel.send(Challenge(candidate.challenge))

    def _read(self, channel: Channel) -> None:
        for message in channel.receive():
            if channel in self._admitted:
                self._depart(channel, message)
            elif not (candidate := self._candidates.get(channel)):
                return
            elif isinstance(message, JoinRequest) and not candidate.request:
                self._answer(channel, candidate, message)
            elif isinstance(message, Hello) and candidate.request:
                self._admit(channel, candidate.request, message)
            elif isinstance(message, Unreadable):
                reason = "it is not this version of hccl-bench"
                self._turn_away(channel, _NO_PLACE, Refusal(far_end(channel.socket), reason))
            else:  # a port scan, a health probe, or another program
                self._drop(channel)

    def _answer(self, channel: Channel, candidate: _Candidate, request: JoinRequest) -> None:
        if reason := self._identity.other_job(candidate.challenge, request):
            self._turn_away(channel, request.index, Refusal(request.host, reason))
        elif reason := self._identity.other_command(request):
            self._turn_away(channel, request.index, Refusal(request.host, reason, other_command=True))
        else:
            candidate.request, channel.limit = request, HELLO_BYTES
            channel.send(Welcome(self._identity.leads_proof(candidate.challenge, request)))

    def _admit(self, channel: Channel, request: JoinRequest, hello: Hello) -> None:
        members, index, deadline = self._members, request.index, self._parent.deadline
        if index in members.hellos:
            self._turn_away(channel, _NO_PLACE, Refusal(request.host, f"its place is taken by {members.who(index)}"))
            return
        if index in members.not_started:  # its ssh has just ended
            self._drop(channel)
            return
        if self._ssh:
            channel.give_up_after(TIMEOUTS.cut_off)
        del self._candidates[channel]
        members.departed.pop(index, None)
        channel.limit = MAX_MESSAGE_BYTES
        members.hellos[index], members.channels[index], self._admitted[channel] = hello, channel, index
        deadline.shorten(hello.deadline)
        channel.send(Admitted(members.who(0), self._timeout, deadline.until_end()))

    def _depart(self, channel: Channel, message: object) -> None:
        """An admitted follower has nothing to say yet, unless it is leaving."""
        index = self._admitted[channel]
        if isinstance(message, Signalled | Crashed):
            raise stop_for(message, self._members.who(index))
        if not self._ssh:  # whose end will tell why
            self._members.departed[index] = self._members.host(index)
        self._drop(channel)

    def _turn_away(self, channel: Channel, index: int, refusal: Refusal) -> None:
        channel.send(TurnedAway(refusal.reason))
        self._drop(channel)
        self._members.refusals[index if 0 < index < self._identity.launcher.world else _NO_PLACE] = refusal
        if refusal.host not in self._warned and len(self._warned) < _MOST_REFUSALS_SHOWN:
            self._warned.add(refusal.host)
            self._members.warn(str(refusal))

    def _drop(self, channel: Channel) -> None:
        self._candidates.pop(channel, None)
        if (index := self._admitted.pop(channel, None)) is not None:
            del self._members.hellos[index], self._members.channels[index]
        self._selector.unregister(channel)
        channel.close()


def is_another_users(connection: socket.socket) -> bool:
    """A local socket has no file and no permissions, but Linux tells whose the other end is."""
    if connection.family != socket.AF_UNIX:
        return False
    _, user, _ = struct.unpack("3I", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user != os.geteuid())
