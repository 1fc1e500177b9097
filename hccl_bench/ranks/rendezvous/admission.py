"""The lead admits its followers, turns strangers away, and notes who is absent."""

import contextlib
import os
import selectors
import socket
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import ValidationError

from hccl_bench.base.channel import MAX_MESSAGE_BYTES, POLL_SECONDS, Channel, Message, encode
from hccl_bench.base.errors import Fault
from hccl_bench.base.units import name_ranks
from hccl_bench.ranks.launchers.detection import Launcher
from hccl_bench.ranks.launchers.hostfile import same_name
from hccl_bench.ranks.rendezvous import handshake
from hccl_bench.ranks.rendezvous.handshake import Hello, Knock
from hccl_bench.ranks.watch import ParentWatch, interruption_from, list_hosts

MOST_VISITORS = 256  # connections that are not admitted yet
_VISIT_SECONDS = 1.0  # after which a visitor gives way to a newcomer. A follower then simply connects again
_SECOND_CHANCE_SECONDS = 3.0  # for the right follower to come, when its place is held by one with other flags
_MOST_REFUSALS_SHOWN = 5
_PING = encode({"do": "ping"})
_PING_SECONDS = 1.0


@dataclass
class Roll:
    """Who has come, by the launcher's numbers. `hellos` starts with the lead's own."""

    launcher: Launcher | None
    hellos: dict[int, Hello]
    channels: dict[int, Channel] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)  # why a process was turned away, by its host
    departed: dict[int, str] = field(default_factory=dict)  # the hosts of those that came and left again

    @property
    def per_host(self) -> bool:
        return bool(self.launcher and self.launcher.per_host)

    def absent(self) -> list[int]:
        return [index for index in range(self.launcher.world if self.launcher else 1) if index not in self.hellos]

    def host(self, index: int) -> str:
        """A hostfile's name for the host comes first, since that is the one that the user knows."""
        listed = self.launcher.hosts if self.launcher and len(self.launcher.hosts) == self.launcher.world else ()
        own = self.hellos[index].host if index in self.hellos else self.departed.get(index)
        if own and not (self.launcher and self.launcher.name == "hostfile"):
            return own
        return listed[index] if listed else f"number {index}"

    def who(self, index: int) -> str:
        return f"host {self.host(index)}" if self.per_host else f"rank {index} on {self.host(index)}"

    def absent_hosts(self) -> list[str]:
        """Where the launcher does not tell the hosts of absent ranks, those ranks stand for one host."""
        if not self.launcher or self.per_host:
            return [self.host(index) for index in self.absent()]
        unknown = [index for index in self.absent() if index not in self.departed]
        named = self._silent_hosts(self.launcher) or [f"the host of {name_ranks(unknown)}"] if unknown else []
        return list(dict.fromkeys([*self.departed.values(), *named]))

    def refusal_of(self, host: str) -> str:
        reason = next((reason for name, reason in self.refusals.items() if same_name(name, host)), "")
        return reason and f"it was turned away, because {reason}"

    def require_all(self, seconds: float) -> None:
        if not self.launcher or not (absent := self.absent()):
            return
        if self.departed:
            raise Fault(f"{self.who(min(self.departed))} left before the run began; see its output")
        if self.per_host:
            who = f"{list_hosts([self.host(index) for index in absent], most=16)} ({len(absent)} of the job's "
            who += f"{self.launcher.world} hosts)"
        else:
            who = f"{name_ranks(absent)} of {self.launcher.world}"
            if silent := self._silent_hosts(self.launcher):
                who += f" (none came from {list_hosts(silent, most=16)})"
        hints = [
            *(_refusal(*each) for each in self.refusals.items()),
            "check its output, and that it can reach the lead",
        ]
        raise Fault(f"{who} never arrived in {seconds:.3g} s; {hints[0]}")

    def _silent_hosts(self, launcher: Launcher) -> list[str]:
        """The list is empty if the launcher's names are not those by which the hosts call themselves."""
        came = {hello.host.lower().partition(".")[0] for hello in self.hellos.values()}
        if not any(same_name(name, self.hellos[0].host) for name in launcher.hosts):
            return []
        return [name for name in launcher.hosts if name.lower().partition(".")[0] not in came]


def _refusal(host: str, reason: str) -> str:
    return f"a process on {host} was turned away, because {reason}"


@dataclass
class _Visitor:
    challenge: str
    since: float
    knock: Knock | None = None  # once it is proved


class RollCall:
    """With `keep_going`, a follower that leaves again does not end the wait for the others."""

    def __init__(
        self, roll: Roll, timeout: float, parent: ParentWatch, warn: Callable[[str], None], keep_going: bool
    ) -> None:
        launcher = roll.launcher
        assert launcher
        self._roll, self._launcher, self._timeout = roll, launcher, timeout
        self._parent, self._warn, self._keep_going = parent, warn, keep_going
        self._own = handshake.knock_for(launcher, roll.hellos[0].host)
        self._selector = selectors.DefaultSelector()
        self._visitors: dict[Channel, _Visitor] = {}  # the oldest first
        self._admitted: dict[Channel, int] = {}
        self._doubtful: set[int] = set()  # admitted with other flags than the lead's
        self._admitted_at = 0.0

    def hold(self, listener: socket.socket, seconds: float) -> None:
        """Fills in the roll until all have come, or the time is up."""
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
        if self._roll.departed and not self._keep_going:
            return True
        return settled and len(self._roll.hellos) + len(self._roll.departed) == self._launcher.world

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
            channel.send({"do": "welcome", "proof": answer, "lead": self._roll.who(0)} | limits)

    def _admit(self, channel: Channel, knock: Knock, hello: Hello) -> None:
        roll, index = self._roll, knock.index
        doubtful = hello.plan.get("flags") != roll.hellos[0].plan.get("flags")
        if index in roll.hellos:
            if doubtful or index not in self._doubtful:
                self._turn_away(channel, knock, f"its place is taken by {roll.who(index)}")
                return
            self._turn_away(roll.channels[index], knock.model_copy(update={"host": roll.hellos[index].host}),
                            "its flags are not the lead's")  # fmt: skip
        del self._visitors[channel]
        roll.departed.pop(index, None)
        channel.limit = MAX_MESSAGE_BYTES
        roll.hellos[index], roll.channels[index], self._admitted[channel] = hello, channel, index
        if doubtful:
            self._doubtful.add(index)
        self._admitted_at = time.monotonic()

    def _depart(self, channel: Channel, message: Message) -> None:
        """An admitted follower has nothing to say yet, unless it is leaving."""
        index = self._admitted[channel]
        interruption = interruption_from(message, f"{self._roll.who(index)} was ")
        if index not in self._doubtful:
            if interruption and not self._keep_going:
                raise interruption
            self._roll.departed[index] = self._roll.host(index)
        self._drop(channel)

    def _turn_away(self, channel: Channel, knock: Knock, reason: str) -> None:
        channel.send({"do": "turned_away", "reason": reason})
        self._drop(channel)
        refusals = self._roll.refusals
        if knock.host not in refusals and len(refusals) < self._launcher.world + _MOST_REFUSALS_SHOWN:
            refusals[knock.host] = reason
            if len(refusals) <= _MOST_REFUSALS_SHOWN:
                self._warn(_refusal(knock.host, reason))

    def _drop(self, channel: Channel) -> None:
        self._visitors.pop(channel, None)
        if (index := self._admitted.pop(channel, None)) is not None:
            del self._roll.hellos[index], self._roll.channels[index]
            self._doubtful.discard(index)
        self._selector.unregister(channel)
        channel.close()


def is_another_users(connection: socket.socket) -> bool:
    """A local socket has no file and no permissions, but Linux tells whose the other end is."""
    if connection.family != socket.AF_UNIX:
        return False
    _, user, _ = struct.unpack("3I", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user != os.geteuid())
