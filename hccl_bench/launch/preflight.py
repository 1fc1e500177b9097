"""Before any timing: gathers the ranks, and names those that are missing or differ."""

import contextlib
import json
import selectors
import socket
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from hccl_bench.base.channel import CLOSED, Channel, Message
from hccl_bench.base.errors import Fault, UserError
from hccl_bench.base.units import name_ranks
from hccl_bench.launch.signals import Interrupted
from hccl_bench.launch.watch import ParentWatch


def gather(
    listener: socket.socket,
    hellos: dict[int, Message],
    channels: dict[int, Channel],
    timeout: float,
    parent: ParentWatch,
) -> None:
    """Fills in the followers' hellos and channels; `hellos` starts with the lead's own."""
    world, lead = hellos[0]["world"], f"rank 0 on {hellos[0]['host']}"
    deadline = time.monotonic() + timeout
    rank_of: dict[Channel, int] = {}
    with listener, selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        while len(hellos) < world:
            parent.check()
            if time.monotonic() > deadline:
                missing = name_ranks(rank for rank in range(world) if rank not in hellos)
                raise Fault(f"{missing} of {world} never arrived in {timeout:g} s; check its output, and MASTER_ADDR")
            for key, _ in selector.select(0.25):
                if key.fileobj is listener:
                    with contextlib.suppress(ConnectionError):
                        channel = Channel(listener.accept()[0])
                        selector.register(channel, selectors.EVENT_READ, channel)
                    continue
                for message in key.data.receive():
                    if key.data in rank_of:
                        _raise_departure(rank_of[key.data], hellos, message)
                    elif message is CLOSED:
                        selector.unregister(key.data)
                    elif message.get("is") == "hello":
                        rank = message["rank"]
                        channels[len(channels) + world if rank in hellos else rank] = key.data
                        key.data.send({"do": "welcome", "lead": lead, "timeout": timeout})
                        _admit(message, hellos)
                        rank_of[key.data] = rank


def _raise_departure(rank: int, hellos: Mapping[int, Message], message: Message) -> None:
    who = f"rank {rank} on {hellos[rank]['host']}"
    if message.get("is") == "signal":
        raise Interrupted(message["number"], f"{who} was ")
    raise Fault(f"{who} left before the run began; see its output")


def _admit(hello: Message, hellos: dict[int, Message]) -> None:
    rank = hello["rank"]
    if hello["world"] != hellos[0]["world"]:
        raise UserError(
            f"rank {rank} on {hello['host']} has a world of {hello['world']}, but rank 0 has {hellos[0]['world']}"
        )
    if rank in hellos:
        raise UserError(
            f"two processes are rank {rank}, on {hellos[rank]['host']} and {hello['host']}; give each its own"
        )
    hellos[rank] = hello


def require_agreement(what: str, values: Mapping[int, Mapping[str, Any]], hosts: Mapping[int, str]) -> None:
    """Names the ranks that are in the minority on any key."""
    for key in sorted({key for found in values.values() for key in found}):
        shown = {
            rank: "unset" if key not in found else json.dumps(found[key])[:80] for rank, found in sorted(values.items())
        }
        exact = {rank: json.dumps(found.get(key), sort_keys=True) for rank, found in sorted(values.items())}
        usual = Counter(exact.values()).most_common(1)[0][0]
        unusual = next((value for value in exact.values() if value != usual), None)
        if odd := [rank for rank in exact if exact[rank] == unusual]:
            others = [rank for rank in exact if exact[rank] == usual]
            raise UserError(
                f"ranks differ in {what}: {key} is {shown[odd[0]]} on {name_ranks(odd)} ({hosts[odd[0]]}), "
                f"but {shown[others[0]]} on {name_ranks(others)}; make them the same"
            )
