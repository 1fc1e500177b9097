"""Carries the lead's orders to the supervisors, its own included, and their reports back."""

import contextlib
import resource
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from hccl_bench.base.channel import Channel, Switchboard, encode
from hccl_bench.base.errors import ExitCode
from hccl_bench.ranks.messages import Ask, Finish, Order, Ping, Report, Writing, reader
from hccl_bench.ranks.supervisor.standby import Standby
from hccl_bench.ranks.supervisor.supervisor import Supervisor
from hccl_bench.ranks.supervisor.trust import Trust
from hccl_bench.ranks.timeouts import TIMEOUTS


def allow_many_sockets() -> None:
    with contextlib.suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


@dataclass(eq=False)
class Peer:
    """A supervisor as the lead sees it. The lead's own has no channel."""

    index: int
    name: str
    channel: Channel | None
    heard_at: float = 0.0
    left: bool = False  # it has said that it ends, for a reason that is no fault of its host
    lost: bool = False  # it has ended without a word
    running: dict[int, int] = field(default_factory=dict)  # for each rank, the order that started its worker
    silent: dict[int, float] = field(default_factory=dict)  # seconds, by rank

    @property
    def gone(self) -> bool:
        return self.left or self.lost


class SupervisorLinks:
    """`take` gets each report, and CLOSED for a follower that is cut off. The lead's own tasks call `during_task`."""

    def __init__(
        self,
        followers: Mapping[int, Channel],
        names: Mapping[int, str],
        address: str,
        standby: Standby,
        *,
        take: Callable[[Peer, Any], None],
        during_task: Callable[[], None],
    ) -> None:
        self._board, self._pinged_at = Switchboard(), 0.0
        self.peers = {index: Peer(index, names[index], channel) for index, channel in sorted(followers.items())}
        for index, channel in followers.items():
            channel.decode = reader(Report)
            self._board.connect(channel, partial(take, self.peers[index]))
        own = self.peers.setdefault(0, Peer(0, names[0], None))
        self.local = Supervisor(self._board, partial(take, own), during_task, Trust(own_lead=True), address, standby)

    def poll(self, seconds: float) -> None:
        self._board.poll(seconds)

    def order(self, peer: Peer, order: Order) -> None:
        if peer.channel:
            self._board.send(peer.channel, order)
        else:
            self.local.obey(order)

    def ask(self, order: Ask, ranks_of: Mapping[int, list[int]]) -> None:
        """Gives several supervisors an order that has no ranks yet, each for its own ranks."""
        rest = encode(order).removeprefix(b'{"ranks":[]')  # encoded once for all
        for index, ranks in ranks_of.items():
            if channel := self.peers[index].channel:
                self._board.send(channel, b'{"ranks":%a%b' % (ranks, rest))
            else:
                self.local.obey(replace(order, ranks=ranks))
        if len(ranks_of) == len(self.peers):
            self._pinged_at = time.monotonic()

    def tell_followers(self, message: Ping | Writing | Finish) -> None:
        line = encode(message)
        for peer in self.peers.values():
            if peer.channel:
                self._board.send(peer.channel, line)

    def ping(self, now: float) -> None:
        if now - self._pinged_at >= TIMEOUTS.ping:
            self._pinged_at = now
            self.tell_followers(Ping())

    def finish(self, code: int) -> None:
        self.local.close()
        self.tell_followers(Finish(ExitCode(code)))
        # Closing with their messages unread would reset the connection, and could lose this one.
        channels = [peer.channel for peer in self.peers.values() if peer.channel and not peer.channel.closed]
        for channel in channels:
            self._board.disregard(channel)
        until = time.monotonic() + TIMEOUTS.finish
        while any(not channel.closed for channel in channels) and time.monotonic() < until:
            self._board.poll()
        self._board.close()
