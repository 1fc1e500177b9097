"""The supervisor of any rank but 0 under an external launcher. It passes on the lead's commands."""

import contextlib
import select
import socket
import time

from hccl_bench.base.channel import CLOSED, Channel, Message
from hccl_bench.base.errors import Fault
from hccl_bench.hardware.survey import PROBE_SECONDS, survey
from hccl_bench.launch.address import Address
from hccl_bench.launch.detection import Launcher
from hccl_bench.launch.local_workers import LocalWorkers, is_loopback
from hccl_bench.launch.signals import Interrupted
from hccl_bench.launch.standby import Standby
from hccl_bench.launch.watch import ParentWatch
from hccl_bench.launch.worker_output import WarningsOnce

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 5  # lets the lead notice a fault first, since it knows more


class Follower:
    def __init__(self, launcher: Launcher, address: Address, hello: Message, timeout: float) -> None:
        self._rank, self._address, self._timeout = launcher.rank, address, timeout
        self._parent = ParentWatch(launcher)
        self._lead = Channel(self._connect())
        self._lead.send(hello)
        self._workers: LocalWorkers | None = None
        self._standby = Standby()
        self._starting = False
        self._patience = timeout + _GRACE_SECONDS
        self._lead_name, self._doing = f"rank 0 at {address}", "starting"
        self._greeted = False

    def _connect(self) -> socket.socket:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return self._address.connect()
            except OSError as error:
                self._parent.check()
                if time.monotonic() > deadline:
                    raise Fault(
                        f"rank 0 never arrived at {self._address} in {self._timeout:g} s ({error.strerror or error}); "
                        "check that it runs, and that MASTER_ADDR is its host"
                    ) from None
                time.sleep(0.05)

    def serve(self) -> int:
        """Returns the lead's exit code."""
        try:
            return self._relay()
        except Interrupted as signalled:
            self._stop(gently=False)
            self._lead.send({"is": "signal", "number": signalled.number})
            self._patience = _GRACE_SECONDS  # exiting now would have the launcher kill the lead as it writes
            with contextlib.suppress(Fault):
                self._relay()
            return signalled.exit_code
        finally:
            self._standby.dismiss()
            self._stop(gently=False)

    def _relay(self) -> int:
        heard = looked = time.monotonic()
        while True:
            worker = self._workers.channels[self._rank] if self._workers else None
            channels = [channel for channel in (self._lead, worker) if channel and not channel.closed]
            ready, writable, _ = select.select(channels, [c for c in channels if c.backlog], [], _POLL_SECONDS)
            for channel in writable:
                channel.flush()
            if worker and worker in ready and self._workers:
                self._starting = False
                for message in worker.receive():
                    self._lead.send(self._workers.exit_message(self._rank) if message is CLOSED else message)
            if self._lead in ready:
                for message in self._lead.receive():
                    if message.get("do") == "finish":
                        return int(message["code"])
                    self._handle(message)
                heard = time.monotonic()
            if (now := time.monotonic()) - looked >= _POLL_SECONDS:
                looked = now
                self._parent.check()
                if self._workers:
                    self._pass_on(self._workers.printed())
                if self._starting and self._workers and (beat := self._workers.startup_beat(self._rank)):
                    self._lead.send(beat)
                if now - heard > self._patience:
                    raise self._lost(f"has been silent for {self._patience:g} s")

    def _pass_on(self, lines: list[str]) -> None:
        """To the lead, which sees what all ranks repeat."""
        if self._lead.closed:
            WarningsOnce().show(lines)
        elif lines:
            self._lead.send({"is": "printed", "lines": lines})

    def _lost(self, how: str) -> Fault:
        if not self._greeted:
            return Fault(
                f"what listens at {self._address} is not rank 0 of this job; the port is in use, so set MASTER_PORT"
            )
        return Fault(f"{self._lead_name} {how} during {self._doing}; 'hccl-bench resume' measures the rest")

    def _handle(self, message: Message) -> None:
        self._doing = message.get("doing", self._doing)
        match message.get("do"):
            case None:
                if message is CLOSED:
                    raise self._lost("is gone")
            case "welcome":
                self._greeted, self._lead_name = True, message["lead"]
                self._timeout = message["timeout"]
                self._patience = self._timeout + 3 * PROBE_SECONDS
            case "stand_by":
                self._standby.start(message["backend"], 1)
            case "survey":
                facts = survey(message["backend"], message["device"], self._standby.probe)
                self._lead.send({"is": "answer", "value": facts})
            case "start":
                self._start(message)
            case "stop":
                self._stop(message["gently"])
                self._lead.send({"is": "stopped"})
            case "be_patient":  # the lead is writing, which may wait on a lock or a pager
                self._patience = float("inf")
            case "ping":
                pass
            case _:
                if self._workers:
                    self._workers.channels[self._rank].send(message)

    def _start(self, spec: Message) -> None:
        own = self._lead.socket.getsockname()[0] if self._address.port else "127.0.0.1"
        address = spec["lead_address"] if is_loopback(own) or is_loopback(spec["lead_address"]) else own
        self._workers, self._starting = LocalWorkers(spec, [spec["location"]], address, self._standby), True
        self._patience = self._timeout + _GRACE_SECONDS

    def _stop(self, gently: bool) -> None:
        if self._workers:
            self._pass_on(self._workers.stop(gently))
            self._workers = None
            self._patience = self._timeout + 4 * _GRACE_SECONDS
