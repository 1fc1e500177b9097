"""Carries the lead's orders to the supervisors, its own included, and their reports back."""

import contextlib
import json
import resource
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from hccl_bench.base.channel import CLOSED, Channel, Message, Switchboard, encode
from hccl_bench.ranks.supervisor.standby import Standby
from hccl_bench.ranks.supervisor.supervisor import Supervisor
from hccl_bench.ranks.supervisor.trust import Trust
from hccl_bench.ranks.watch import MALFORMED

_PING_SECONDS = 1.0
_ANY_JSON: TypeAdapter[Any] = TypeAdapter(Any)


def allow_many_sockets() -> None:
    with contextlib.suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _decode_quickly(line: bytearray) -> Any:
    """Most of what the lead reads is times, which pydantic's parser reads several times faster than Python's."""
    try:
        return _ANY_JSON.validate_json(line)
    except ValueError:  # it is stricter, for instance with half a surrogate pair in an error's text
        return json.loads(line)


@dataclass(eq=False)
class Peer:
    """A supervisor as the lead sees it. The lead's own has no channel."""

    index: int
    name: str
    channel: Channel | None
    heard_at: float = 0.0
    gone: bool = False  # it has ended, or is ending after a signal
    running: dict[int, int] = field(default_factory=dict)  # for each rank, the order that started its worker
    silent: dict[int, float] = field(default_factory=dict)  # seconds, by rank


class SupervisorLinks:
    """`take` gets each report, and `lose` each follower that is cut off. The lead's own tasks call `during_task`."""

    def __init__(
        self,
        followers: Mapping[int, Channel],
        names: Mapping[int, str],
        address: str,
        standby: Standby,
        *,
        take: Callable[[Peer, Message], None],
        lose: Callable[[Peer], None],
        during_task: Callable[[], None],
    ) -> None:
        self._board, self._take, self._lose = Switchboard(), take, lose
        self._pinged_at = 0.0
        self.peers = {index: Peer(index, names[index], channel) for index, channel in sorted(followers.items())}
        for index, channel in followers.items():
            channel.decode = _decode_quickly
            self._board.connect(channel, partial(self._hear, self.peers[index]))
        own = self.peers.setdefault(0, Peer(0, names[0], None))
        self.local = Supervisor(self._board, partial(take, own), during_task, Trust(own_lead=True), address, standby)

    def poll(self, seconds: float) -> None:
        self._board.poll(seconds)

    def order(self, peer: Peer, order: Message) -> None:
        if peer.channel:
            self._board.send(peer.channel, order)
        else:
            self.local.obey(order)

    def order_ranks(self, order: Message, ranks_of: Mapping[int, Sequence[int]]) -> None:
        """Gives several supervisors the same order, each for its own ranks."""
        rest = encode(order)[1:]  # encoded once for all
        for index, ranks in ranks_of.items():
            if channel := self.peers[index].channel:
                self._board.send(channel, b'{"ranks":%a,%b' % (ranks, rest))
            else:
                self.local.obey(order | {"ranks": ranks})
        if len(ranks_of) == len(self.peers):
            self._pinged_at = time.monotonic()

    def tell_followers(self, message: Message) -> None:
        data = encode(message)
        for peer in self.peers.values():
            if peer.channel:
                self._board.send(peer.channel, data)

    def ping(self, now: float) -> None:
        if now - self._pinged_at >= _PING_SECONDS:
            self._pinged_at = now
            self.tell_followers({"do": "ping"})

    def finish(self, code: int) -> None:
        self.local.close()
        self.tell_followers({"do": "finish", "code": code})
        # Closing with their messages unread would reset the connection, and could lose this one.
        deadline = time.monotonic() + 1
        channels = [peer.channel for peer in self.peers.values() if peer.channel]
        while any(not channel.closed for channel in channels) and time.monotonic() < deadline:
            self._board.poll()
        self._board.close()

    def _hear(self, peer: Peer, message: Message) -> None:
        """A follower that talks nonsense is cut off."""
        if message is not CLOSED:
            with contextlib.suppress(*MALFORMED):
                self._take(peer, message)
                return
        assert peer.channel
        self._board.disconnect(peer.channel)
        self._lose(peer)
