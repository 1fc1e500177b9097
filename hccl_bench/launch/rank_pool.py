"""Sends the lead's commands to all ranks: to its own workers directly, and to the others through their supervisors."""

import contextlib
import resource
import selectors
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hccl_bench.base.channel import CLOSED, Channel, Message, encode
from hccl_bench.base.errors import Fault
from hccl_bench.hardware.survey import PROBE_SECONDS
from hccl_bench.launch.local_workers import QUIT_SECONDS, LocalWorkers
from hccl_bench.launch.standby import Standby
from hccl_bench.launch.watch import ParentWatch, Step, beat_seconds
from hccl_bench.launch.worker_output import WarningsOnce
from hccl_bench.plan.hccl_modes import ZERO_COPY, zero_copy_variables
from hccl_bench.plan.plan import Plan

_POLL_SECONDS = 0.25
_PING_SECONDS = 1.0
_TEARDOWN_SECONDS = 30.0
_ABSENT_SECONDS = 3.0


def allow_many_sockets() -> None:
    with contextlib.suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


class RankPool:
    def __init__(self, followers: dict[int, Channel], hosts: dict[int, str], address: str, parent: ParentWatch) -> None:
        self.scratch = str(Path(tempfile.gettempdir(), f"hccl-bench-{uuid.uuid4().hex}"))
        self.scheduling = ""
        self.standby = Standby()
        self._followers, self._hosts, self._address, self._parent = followers, hosts, address, parent
        self._selector = selectors.DefaultSelector()
        self._channels: dict[int, Channel] = {}
        self._backlogged: set[Channel] = set()
        self._workers: LocalWorkers | None = None
        self._output = WarningsOnce()
        self._running = False
        self._heard: dict[int, float] = {}
        self._pinged = self._checked = 0.0
        self._attach(followers)

    def assign(self, plan: Plan) -> None:
        self._plan = plan
        self._hosts = {location.rank: location.host for location in plan.locations}

    def probe(self, backend: str, device: int, expected_workers: int) -> dict[str, Any]:
        """Probes the lead's own device, while every supervisor's workers import torch."""
        self._send(list(self._followers), {"do": "stand_by", "backend": backend})
        self.standby.start(backend, expected_workers)
        return self.standby.probe(backend, device)

    def survey(self, backend: str, devices: Mapping[int, int]) -> dict[int, dict[str, Any]]:
        """Has each follower probe its own host and device."""
        for rank in self._followers:
            self._send([rank], {"do": "survey", "backend": backend, "device": devices[rank]})
        return self._await([list(self._followers)], "the probe", PROBE_SECONDS + 10)

    def start(self, env: Mapping[str, str]) -> None:
        plan, timeout = self._plan, self._plan.options.timeout
        world = [location.rank for location in plan.locations]
        mates: dict[str, list[int]] = {}
        for location in plan.locations:
            mates.setdefault(location.machine, []).append(location.rank)
        spec = {
            "do": "start", "backend": plan.backend, "env": dict(env), "scratch": self.scratch,
            "tune_scheduling": plan.options.tune_scheduling, "beat_seconds": beat_seconds(timeout, len(world)),
            "lead_address": self._address,
        }  # fmt: skip
        variables = zero_copy_variables(plan.locations) if env.get(ZERO_COPY) == "1" else {}
        self._running, own = True, []
        for location in plan.locations:
            brief = {"rank": location.rank, "device": location.device, "variables": variables.get(location.rank, {})}
            if location.rank in self._followers:
                self._send([location.rank], spec | {"location": brief, "machine_mates": mates[location.machine]})
            else:
                own.append(brief)
        self._workers = LocalWorkers(
            spec | {"machine_mates": mates[plan.locations[0].machine]}, own, self._address, self.standby
        )
        self._attach(self._workers.channels)
        self._heard = dict.fromkeys(world, time.monotonic())
        self._await([world], "start-up", timeout, starting=True)
        port = self.ask([world[:1]], "start-up", "listen", address=self._address)[world[0]]
        schedulings = self.ask([world], "start-up", "connect", address=self._address, port=port, world=world)
        self.scheduling = schedulings[world[0]]

    def ask(self, groups: Sequence[Sequence[int]], doing: str, command: str, /, **arguments: Any) -> dict[int, Any]:
        self._send([rank for group in groups for rank in group], {"do": command, "with": arguments, "doing": doing})
        timeout = self._plan.options.timeout
        return self._await(groups, doing, min(timeout, _TEARDOWN_SECONDS) if command == "close" else timeout)

    def stop(self, gently: bool = True) -> None:
        if not self._running:
            return
        self._running, self._heard = False, {}
        self._send(list(self._followers), {"do": "stop", "gently": gently})
        if self._workers:
            for rank, channel in self._workers.channels.items():
                self._detach(rank, channel)
            self._output.show(self._workers.stop(gently))
            self._workers = None
        # Whatever a follower sent before its acknowledgement concerns the old workers.
        waiting = {rank for rank, channel in self._followers.items() if not channel.closed}
        deadline = time.monotonic() + (QUIT_SECONDS + 5 if gently else 2)
        while waiting and time.monotonic() < deadline:
            waiting -= {rank for rank, message in self._poll() if message.get("is") in ("stopped", "closed")}

    def release(self) -> None:
        self._send(list(self._followers), {"do": "be_patient"})

    def finish(self, code: int) -> None:
        """Lets the followers exit, with the lead's code."""
        self.standby.dismiss()
        self.stop(gently=False)
        self._send(list(self._followers), {"do": "finish", "code": code})
        # Closing with their messages unread would reset the connection, and could lose this one.
        deadline = time.monotonic() + 1
        while any(not channel.closed for channel in self._followers.values()) and time.monotonic() < deadline:
            list(self._poll())

    def _attach(self, channels: Mapping[int, Channel]) -> None:
        for rank, channel in channels.items():
            self._channels[rank] = channel
            self._selector.register(channel, selectors.EVENT_READ, rank)

    def _detach(self, rank: int, channel: Channel) -> None:
        if self._channels.pop(rank, None):
            self._selector.unregister(channel)

    def _send(self, ranks: Sequence[int], message: Message) -> None:
        data = encode(message)
        for rank in ranks:
            if channel := self._channels.get(rank):
                channel.send(data)
                if channel.backlog:
                    self._backlogged.add(channel)

    def _poll(self) -> Iterator[tuple[int, Message]]:
        for channel in self._backlogged:
            channel.flush()
        self._backlogged = {channel for channel in self._backlogged if channel.backlog}
        for key, _ in self._selector.select(0.002 if self._backlogged else _POLL_SECONDS):
            rank, channel = key.data, self._channels[key.data]
            for message in channel.receive():
                if message is CLOSED:
                    self._detach(rank, channel)
                    if self._workers and rank in self._workers.channels:
                        message = self._workers.exit_message(rank)
                if message.get("is") == "printed":
                    self._output.show(message["lines"])
                else:
                    yield rank, message

    def _await(
        self, groups: Sequence[Sequence[int]], doing: str, timeout: float, starting: bool = False
    ) -> dict[int, Any]:
        step = Step(doing, groups, self._hosts, self._heard, timeout, time.monotonic())
        if gone := [rank for rank in step.pending if rank not in self._channels]:
            raise Fault(f"{step.who(gone)} is gone before {doing}")
        while step.pending:
            for rank, message in self._poll():
                step.take(rank, message, time.monotonic())
            now = time.monotonic()
            if now - self._checked > _ABSENT_SECONDS:
                # The lead itself was suspended or busy, which is no fault of the ranks.
                self._heard.update(dict.fromkeys(self._heard, now))
                step.progress_at = now
            if now - self._checked >= _POLL_SECONDS:
                self._checked = now
                self._look_around(step, now, starting)
        if not self._running:
            self._heard.clear()
        return step.result()

    def _look_around(self, step: Step, now: float, starting: bool) -> None:
        self._parent.check()
        if self._workers:
            self._output.show(self._workers.printed())
        if starting and self._workers:
            for rank in step.pending & self._workers.channels.keys():
                if beat := self._workers.startup_beat(rank):
                    step.take(rank, beat, now)
        if now - self._pinged >= _PING_SECONDS:
            self._pinged = now
            self._send(list(self._followers), {"do": "ping"})
        if step.pending:
            step.check(now)
