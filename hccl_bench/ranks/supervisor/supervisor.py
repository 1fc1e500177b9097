"""Carries out the lead's orders on one host, for one rank or for all. The lead has a supervisor of its own too.

Orders have a `number`, which the reports repeat:

    start   starts the workers of some ranks      -> answers, error
    ask     gives some ranks a command            -> answers, error
    task    is done by the supervisor itself      -> done

Besides, it reports a worker's `exit`, what the workers have `printed`, and one `beat` for the whole host.
"""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from hccl_bench.base.channel import CLOSED, POLL_SECONDS, Message, Receiver, Switchboard, encode
from hccl_bench.hardware import host
from hccl_bench.hardware.hccl_timeouts import timeout_settings
from hccl_bench.hardware.secrets import redacted
from hccl_bench.hardware.survey import Facts, survey
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.ranks.launchers.interfaces import address_towards, is_loopback
from hccl_bench.ranks.rank_lists import restored
from hccl_bench.ranks.signals import holding_signals
from hccl_bench.ranks.supervisor.host_answers import answers_report
from hccl_bench.ranks.supervisor.host_jobs import HostContext, begin_job
from hccl_bench.ranks.supervisor.local_workers import LocalWorkers, network_settings
from hccl_bench.ranks.supervisor.standby import Standby
from hccl_bench.ranks.supervisor.trust import Refused, Trust
from hccl_bench.ranks.watch import SILENT_BEATS

_COMMAND_NAME = re.compile(r"(?!execute$)[a-z][a-z_]*")


@dataclass(eq=False)
class _Order:
    """An order that workers are busy with. Their answers go to the lead together."""

    number: int
    ranks: list[int]
    command: str = ""  # or none, while the workers start
    answers: dict[int, Any] = field(default_factory=dict)  # not yet reported
    positions: dict[int, list[float]] = field(default_factory=dict)  # likewise
    left: int = field(init=False)

    def __post_init__(self) -> None:
        self.left = len(self.ranks)


class Supervisor:
    """`address` is this host's, on the way to the lead. `meanwhile` is called during long tasks, and may raise."""

    def __init__(
        self,
        board: Switchboard,
        report: Receiver,
        meanwhile: Callable[[], None],
        trust: Trust,
        address: str,
        standby: Standby,
    ) -> None:
        self._board, self._report, self._meanwhile = board, report, meanwhile
        self._trust, self._address, self._standby = trust, address, standby
        self._workers = LocalWorkers(standby)
        self._orders: dict[int, _Order] = {}  # by the ranks that have yet to answer
        self._heard: dict[int, float] = {}
        self._scratch = Path(tempfile.gettempdir(), f"hccl-bench-{os.urandom(16).hex()}")
        self._beat_seconds, self._beaten_at = 1.0, 0.0
        self._tasks: dict[str, Callable[..., Any]] = {
            "stand_by": self.stand_by,
            "survey": self.survey,
            "stop": self.stop,
            "dismiss": standby.dismiss,
        }

    @property
    def running(self) -> bool:
        return bool(self._workers.by_rank)

    @property
    def poll_seconds(self) -> float:
        """How often `look_around` should be called."""
        return min(POLL_SECONDS, self._beat_seconds)

    def obey(self, order: Message) -> None:
        if order["do"] == "task" and order["task"] == "job":
            self._begin_job(order["number"], **order["with"])
            return
        if order["do"] == "task":
            value = self._tasks[order["task"]](**order["with"])
            self._report({"is": "done", "number": order["number"], "value": value})
            return
        try:
            {"start": self._start, "ask": self._ask}[order["do"]](order)
        except (Refused, OSError) as problem:
            for rank in order["ranks"]:
                self._report_error(order["number"], rank, {"is": "error", "text": str(problem)})

    def stand_by(self, backend: str, wanted: int) -> None:
        """Lets workers import torch before they have a rank. `wanted` is a guess, or 0, and only saves time."""
        present = len(host.npu_nodes())
        self._standby.start(backend, min(wanted or present or 2, present or os.cpu_count() or 2))

    def probe(self, backend: str, device: int, seconds: float) -> Facts:
        return self._standby.probe(backend, device, seconds, self._meanwhile)

    def survey(self, backend: str, device: int, seconds: float) -> Facts:
        return survey(backend, device, partial(self.probe, seconds=seconds))

    def _begin_job(self, number: int, name: str, seconds: float, seats: list[Any], arguments: Message) -> None:
        def finished(answer: Message) -> None:
            if answer is not CLOSED:
                self._report({"is": "done", "number": number, "value": answer})

        devices, pids = {rank: device for rank, device, _ in seats}, {rank: pids for rank, _, pids in seats}
        self._board.connect(begin_job(name, HostContext(seconds, devices, pids), arguments), finished)

    @holding_signals()
    def stop(self, gently: bool, ranks: list[int] | None = None) -> None:
        """Stops the workers of these ranks, or all."""
        workers = {rank: worker for rank, worker in self._workers.by_rank.items() if ranks is None or rank in ranks}
        self._pass_on(self._workers.stop(workers, gently))
        for rank, worker in workers.items():
            self._board.disconnect(worker.channel)
            self._orders.pop(rank, None)
            self._heard.pop(rank, None)
        if not self.running:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def close(self) -> None:
        self._standby.dismiss()
        self.stop(gently=False)

    def look_around(self, now: float) -> None:
        """Reports what the workers have printed, how far they have come, and which of them are silent."""
        if not self.running or now - self._beaten_at < self.poll_seconds:
            return
        self._pass_on(self._workers.printed())
        if now - self._beaten_at < self._beat_seconds:
            return
        self._beaten_at = now
        for rank, order in self._orders.items():
            if not order.command and (position := self._workers.startup_position(rank)):
                order.positions[rank], self._heard[rank] = position, now
        positions: list[Any] = []
        for order in set(self._orders.values()):
            self._report_answers(order)
            positions += ([order.number, rank, position] for rank, position in order.positions.items())
            order.positions = {}
        quiet = SILENT_BEATS * self._beat_seconds
        silent = [[rank, now - at] for rank, at in self._heard.items() if now - at > quiet]
        self._report({"is": "beat", "positions": positions, "silent": silent})

    def _start(self, message: Message) -> None:
        ranks, backend, env = message["ranks"], message["backend"], message["env"]
        for variables in (env, *message["variables"]):
            self._trust.check_variables(variables)
        self.stop(gently=False, ranks=ranks)
        self._beat_seconds = float(message["beat_seconds"])
        self._address = self._own_address(message["lead_address"])
        common = {
            "do": "attach", "tune_scheduling": message["tune_scheduling"], "beat_seconds": self._beat_seconds,
            "machine_mates": restored(message["machine_mates"]),
            "network": network_settings(backend, self._address, os.environ | env),
        }  # fmt: skip
        if BACKENDS[backend].ascend:
            common["network"] |= timeout_settings(float(message["patience"]), os.environ | env)
        order = _Order(message["number"], ranks)
        with holding_signals():
            self._workers.start(backend, env, dict(zip(ranks, message["devices"], strict=True)))
            for rank, device, variables in zip(ranks, message["devices"], message["variables"], strict=True):
                channel = self._workers.by_rank[rank].channel
                self._orders[rank], self._heard[rank] = order, time.monotonic()
                self._board.connect(channel, partial(self._hear, rank, order.number))
                self._board.send(channel, common | {"rank": rank, "device": device, "variables": variables})
        self._standby.dismiss()

    def _own_address(self, lead_address: str) -> str:
        if is_loopback(lead_address):
            return lead_address
        # A tunnel or a sidecar may have carried our own connection, but it does not carry the workers'.
        return address_towards(lead_address) if is_loopback(self._address) else self._address

    def _ask(self, message: Message) -> None:
        name, arguments = message["command"], restored(message["with"])
        if not _COMMAND_NAME.fullmatch(name):
            raise Refused(f"{name[:60]!r} is not a command")
        if "folder" in arguments:
            arguments["folder"] = str(self._trust.profile_folder(arguments["folder"], self._scratch))
        order, command = _Order(message["number"], message["ranks"], name), encode({"do": name, "with": arguments})
        if not all(rank in self._workers.by_rank for rank in order.ranks):
            raise Refused("it has no worker")
        for rank in order.ranks:
            self._orders[rank] = order
            self._board.send(self._workers.by_rank[rank].channel, command)

    def _hear(self, rank: int, started_by: int, message: Message) -> None:
        if message is CLOSED or message["is"] == "exit":
            if self._heard.pop(rank, None) is not None:  # a forked rank's end is both reported and seen
                code = self._workers.exit_code(rank) if message is CLOSED else message["code"]
                self._pass_on(self._workers.printed())  # which may say why
                self._report({"is": "exit", "number": started_by, "rank": rank, "code": code})
                if order := self._orders.get(rank):
                    self._count_off(order, rank)
            return
        self._heard[rank] = time.monotonic()
        if not (order := self._orders.get(rank)):
            return
        if message["is"] == "beat":
            order.positions[rank] = message["position"]
            return
        if message["is"] == "error":
            self._report_error(order.number, rank, message)
        else:
            order.answers[rank] = message["value"]
            if not order.command:
                self._workers.pids[rank] = message["value"]["pid"]
                order.answers[rank] |= {"address": self._address}
        self._count_off(order, rank)

    def _count_off(self, order: _Order, rank: int) -> None:
        del self._orders[rank]
        order.left -= 1
        if not order.left:
            self._report_answers(order)

    def _report_error(self, number: int, rank: int, error: Message) -> None:
        """An error is never held back, so that the lead sees which came first."""
        self._report(error | {"number": number, "rank": rank, "at": time.time()})

    def _report_answers(self, order: _Order) -> None:
        answers, order.answers = order.answers, {}
        if answers:
            self._report(answers_report(order.number, order.command, order.ranks, answers))

    def _pass_on(self, printed: dict[int, list[str]]) -> None:
        for rank, lines in printed.items():
            if lines:
                self._report({"is": "printed", "rank": rank, "lines": redacted("\n".join(lines)).split("\n")})
