"""Waits on many channels at once, and hands each message to its channel's receiver."""

import selectors
from collections.abc import Callable

from hccl_bench.base.channel import CLOSED, Channel, Message

POLL_SECONDS = 0.25
_FLUSH_SECONDS = 0.002

Receiver = Callable[[Message], None]


class Switchboard:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._receivers: dict[Channel, Receiver] = {}
        self._backlogged: set[Channel] = set()

    def connect(self, channel: Channel, receiver: Receiver) -> None:
        self._receivers[channel] = receiver
        self._selector.register(channel, selectors.EVENT_READ, channel)

    def disconnect(self, channel: Channel) -> None:
        if self._receivers.pop(channel, None):
            self._selector.unregister(channel)
        self._backlogged.discard(channel)
        channel.close()

    def send(self, channel: Channel, message: Message | bytes) -> None:
        if not channel.closed:
            channel.send(message)
            if channel.backlog:
                self._backlogged.add(channel)

    def poll(self, seconds: float = POLL_SECONDS) -> None:
        """Waits at most this long for messages. A channel that has ended is disconnected, and gives CLOSED."""
        for channel in self._backlogged:
            channel.flush()
        self._backlogged = {channel for channel in self._backlogged if channel.backlog}
        for key, _ in self._selector.select(min(seconds, _FLUSH_SECONDS) if self._backlogged else seconds):
            channel = key.data
            if receiver := self._receivers.get(channel):
                for message in channel.receive():
                    if message is CLOSED:
                        self.disconnect(channel)
                    receiver(message)

    def close(self) -> None:
        for channel in list(self._receivers):
            self.disconnect(channel)
        self._selector.close()
