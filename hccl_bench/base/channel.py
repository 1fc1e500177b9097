"""Messages as lines of JSON over a socket that never blocks."""

import contextlib
import json
import selectors
import socket
from collections.abc import Callable
from typing import Any

MAX_MESSAGE_BYTES = 1 << 28
_READ_BYTES = 1 << 16
POLL_SECONDS = 0.25
_FLUSH_SECONDS = 0.002
CLOSED = object()  # is received once the peer has gone


def encode(message: Any) -> bytes:
    """A message is a dataclass of JSON data, or of further dataclasses."""
    return json.dumps(message, separators=(",", ":"), default=vars).encode() + b"\n"


class Channel:
    """`decode` turns a line into a message. It raises ValueError for one that is no JSON."""

    def __init__(
        self, connection: socket.socket, decode: Callable[[bytearray], Any], limit: int = MAX_MESSAGE_BYTES
    ) -> None:
        self.socket, self.decode = connection, decode
        self.limit = limit  # a longer message counts as the end of the connection
        self.closed = False
        self._incoming = bytearray()
        self._outgoing = bytearray()
        connection.setblocking(False)
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def give_up_after(self, seconds: int) -> None:
        """Has Linux end a TCP connection whose other end has acknowledged nothing for this long, even if it is idle."""
        options = {socket.TCP_KEEPIDLE: 1, socket.TCP_KEEPINTVL: 1, socket.TCP_USER_TIMEOUT: seconds * 1000}
        for option, value in options.items():
            self.socket.setsockopt(socket.IPPROTO_TCP, option, value)

    def fileno(self) -> int:
        return self.socket.fileno()

    @property
    def backlog(self) -> bool:
        return bool(self._outgoing)

    def send(self, message: Any) -> None:
        """Sends what the socket takes now; `flush` sends the rest. A stopped peer cannot hold us up."""
        self._outgoing += message if isinstance(message, bytes) else encode(message)
        self.flush()

    def flush(self) -> None:
        try:
            del self._outgoing[: self.socket.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()  # `receive` reports the loss

    def receive(self) -> list[Any]:
        """Returns the messages that have arrived, and CLOSED once the peer has gone."""
        try:
            data = self.socket.recv(min(_READ_BYTES, self.limit))
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        self._incoming += data
        if not data or len(self._incoming) > self.limit:
            self.closed = True
            return [CLOSED]
        if b"\n" not in data:
            return []
        *lines, self._incoming = self._incoming.split(b"\n")
        messages = []
        for line in lines:
            with contextlib.suppress(ValueError, RecursionError):  # cut off by a kill, or from a stranger
                messages.append(self.decode(line))
        return messages

    def close(self) -> None:
        self.closed = True
        self.socket.close()


Receiver = Callable[[Any], None]


class Switchboard:
    """Waits on many channels at once, and hands each message to its channel's receiver."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._receivers: dict[Channel, Receiver] = {}
        self._backlogged: set[Channel] = set()

    def connect(self, channel: Channel, receiver: Receiver) -> None:
        self._receivers[channel] = receiver
        self._selector.register(channel, selectors.EVENT_READ, channel)

    def disregard(self, channel: Channel) -> None:
        """Goes on reading the channel, but drops its messages."""
        self._receivers[channel] = lambda message: None

    def disconnect(self, channel: Channel) -> None:
        if self._receivers.pop(channel, None):
            self._selector.unregister(channel)
        self._backlogged.discard(channel)
        channel.close()

    def send(self, channel: Channel, message: Any) -> None:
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
