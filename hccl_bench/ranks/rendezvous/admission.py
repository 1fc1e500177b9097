"""The lead admits its followers, turns strangers away, and notes who is absent."""

import contextlib
import os
import selectors
import socket
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import ValidationError

from hccl_bench.base.channel import MAX_MESSAGE_BYTES, POLL_SECONDS, Channel, Message, encode
from hccl_bench.ranks.rendezvous import handshake
from hccl_bench.ranks.rendezvous.handshake import Hello, Knock
from hccl_bench.ranks.rendezvous.members import Members, describe_refusal
from hccl_bench.ranks.watch import ParentWatch, interruption_from

MOST_VISITORS = 256  # connections that are not admitted yet
_VISIT_SECONDS = 1.0  # after which a visitor gives way to a newcomer. A follower then simply connects again
_SECOND_CHANCE_SECONDS = 3.0  # for the right follower to come, when its place is held by one with other flags
_MOST_REFUSALS_SHOWN = 5
_PING = encode({"do": "ping"})
_PING_SECONDS = 1.0


@dataclass
class _Visitor:
    challenge: str
    since: float
    knock: Knock | None = None  # once it is proved


class Admission:
    """With `keep_going`, a follower that leaves again does not end the wait for the others."""

    def __init__(
        self, members: Members, timeout: float, parent: ParentWatch, warn: Callable[[str], None], keep_going: bool
    ) -> None:
        launcher = members.launcher
        assert launcher
        self._members, self._launcher, self._timeout = members, launcher, timeout
        self._parent, self._warn, self._keep_going = parent, warn, keep_going
        self._own = handshake.knock_for(launcher, members.hellos[0].host)
        self._selector = selectors.DefaultSelector()
        self._visitors: dict[Channel, _Visitor] = {}  # the oldest first
        self._admitted: dict[Channel, int] = {}
        self._doubtful: set[int] = set()  # admitted with other flags than the lead's
        self._admitted_at = 0.0

    def hold(self, listener: socket.socket, seconds: float) -> None:
        """Fills in the members until all have come, or the time is up."""
        pinged = now = time.monotonic()
        deadline = now + seconds
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)
        try:
            while now < deadline and not self._complete(now):
                self._parent.check()
                for key, _ in self._selector.select(POLL_SECONDS):
                    if key.fileobj is listener:
                        self._accept(listener)
                    elif not key.data.closed:
                        self._read(key.data)
                if (now := time.monotonic()) - pinged > _PING_SECONDS:
                    pinged = now
                    for channel in self._admitted:
                        channel.send(_PING)
        finally:
            for channel in self._visitors:
                channel.close()
            self._selector.close()
            listener.close()

    def _complete(self, now: float) -> bool:
        settled = not self._doubtful or now - self._admitted_at > _SECOND_CHANCE_SECONDS
        if self._members.departed and not self._keep_going:
            return True
        return settled and len(self._members.hellos) + len(self._members.departed) == self._launcher.world

    def _accept(self, listener: socket.socket) -> None:
        if len(self._visitors) >= MOST_VISITORS:
            oldest = next(iter(self._visitors))
            if time.monotonic() - self._visitors[oldest].since < _VISIT_SECONDS:
                time.sleep(0.001)  # the newcomer waits in the kernel's queue
                return
            self._drop(oldest)
        with contextlib.suppress(ConnectionError, BlockingIOError):
            channel = Channel(listener.accept()[0], handshake.HANDSHAKE_BYTES)
            if is_another_users(channel.socket):
                channel.close()
                return
            self._visitors[channel] = visitor = _Visitor(handshake.new_nonce(), time.monotonic())
            self._selector.register(channel, selectors.EVENT_READ, channel)
            channel.send({"do": "challenge", "nonce": visitor.challenge})

    def _read(self, channel: Channel) -> None:
        for message in channel.receive():
            if channel in self._admitted:
                self._depart(channel, message)
            elif visitor := self._visitors.get(channel):
                try:
                    if visitor.knock:
                        self._admit(channel, visitor.knock, Hello.model_validate(message.get("hello")))
                    else:
                        self._answer(channel, visitor, Knock.model_validate(message.get("knock")), message.get("proof"))
                except ValidationError:  # a port scan, a health probe, or another program
                    self._drop(channel)

    def _answer(self, channel: Channel, visitor: _Visitor, knock: Knock, proof: object) -> None:
        own = self._own
        if not handshake.is_proof(proof, "follower", visitor.challenge, knock):
            self._turn_away(channel, knock, f"its {handshake.TOKEN_VARIABLE} is not the lead's")
        elif knock.per_host != own.per_host:
            self._turn_away(channel, knock, "only one of it and the lead has --per-host or --hostfile")
        elif knock.world != own.world or not 0 < knock.index < own.world:
            self._turn_away(channel, knock, f"it has a world of {knock.world}, but the lead has {own.world}")
        elif knock.job != own.job:
            other = "has another hostfile" if self._launcher.name == "hostfile" else "belongs to another job"
            self._turn_away(channel, knock, f"it {other}")
        else:
            visitor.knock, channel.limit = knock, handshake.HELLO_BYTES
            answer = handshake.proof("lead", visitor.challenge, knock)
            deadline = self._parent.deadline
            limits = {"timeout": self._timeout, "deadline": deadline.seconds and deadline.end - time.monotonic()}
            channel.send({"do": "welcome", "proof": answer, "lead": self._members.who(0)} | limits)

    def _admit(self, channel: Channel, knock: Knock, hello: Hello) -> None:
        members, index = self._members, knock.index
        doubtful = hello.plan.get("flags") != members.hellos[0].plan.get("flags")
        if index in members.hellos:
            if doubtful or index not in self._doubtful:
                self._turn_away(channel, knock, f"its place is taken by {members.who(index)}")
                return
            self._turn_away(members.channels[index], knock.model_copy(update={"host": members.hellos[index].host}),
                            "its flags are not the lead's")  # fmt: skip
        del self._visitors[channel]
        members.departed.pop(index, None)
        channel.limit = MAX_MESSAGE_BYTES
        members.hellos[index], members.channels[index], self._admitted[channel] = hello, channel, index
        if doubtful:
            self._doubtful.add(index)
        self._admitted_at = time.monotonic()

    def _depart(self, channel: Channel, message: Message) -> None:
        """An admitted follower has nothing to say yet, unless it is leaving."""
        index = self._admitted[channel]
        interruption = interruption_from(message, f"{self._members.who(index)} was ")
        if index not in self._doubtful:
            if interruption and not self._keep_going:
                raise interruption
            self._members.departed[index] = self._members.host(index)
        self._drop(channel)

    def _turn_away(self, channel: Channel, knock: Knock, reason: str) -> None:
        channel.send({"do": "turned_away", "reason": reason})
        self._drop(channel)
        refusals = self._members.refusals
        if knock.host not in refusals and len(refusals) < self._launcher.world + _MOST_REFUSALS_SHOWN:
            refusals[knock.host] = reason
            if len(refusals) <= _MOST_REFUSALS_SHOWN:
                self._warn(describe_refusal(knock.host, reason))

    def _drop(self, channel: Channel) -> None:
        self._visitors.pop(channel, None)
        if (index := self._admitted.pop(channel, None)) is not None:
            del self._members.hellos[index], self._members.channels[index]
            self._doubtful.discard(index)
        self._selector.unregister(channel)
        channel.close()


def is_another_users(connection: socket.socket) -> bool:
    """A local socket has no file and no permissions, but Linux tells whose the other end is."""
    if connection.family != socket.AF_UNIX:
        return False
    _, user, _ = struct.unpack("3I", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user != os.geteuid())
