"""Carries out the lead's orders on one host, for one rank or for all. The lead has a supervisor of its own too.

    Start   starts the workers of some ranks      -> Started, Error
    Ask     gives some ranks a command            -> Answers, Error
    a Task  is done by the supervisor itself      -> Done

Besides, it reports a worker's `Exit`, what the workers have `Printed`, and one `Beat` for the whole host.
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

from hccl_bench.base.channel import CLOSED, POLL_SECONDS, Switchboard, encode
from hccl_bench.faults.error_codes import LONGEST_ERROR, summary
from hccl_bench.hardware.hccl_timeouts import timeout_settings
from hccl_bench.hardware.survey import Facts, might_work, survey
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.ranks.launchers.interfaces import address_towards, is_loopback
from hccl_bench.ranks.messages import (
    OWN_BUG,
    Answers,
    Ask,
    Attach,
    Beat,
    Dismiss,
    Done,
    Ended,
    Error,
    Execute,
    Exit,
    HostJob,
    Order,
    Position,
    Printed,
    Raised,
    Report,
    Returned,
    StandBy,
    Start,
    Started,
    StopWorkers,
    Survey,
    Unreadable,
    restored,
)
from hccl_bench.ranks.signals import holding_signals
from hccl_bench.ranks.supervisor.host_jobs import begin_job
from hccl_bench.ranks.supervisor.local_workers import LocalWorkers, network_settings
from hccl_bench.ranks.supervisor.standby import Standby
from hccl_bench.ranks.supervisor.trust import Refused, Trust
from hccl_bench.ranks.timeouts import TIMEOUTS

_COMMAND_NAME = re.compile(r"(?!execute$)[a-z][a-z_]*")
_BOOKKEEPING = ("listen", "connect", "disconnect", "close", "quit")  # commands that show nothing about a host


@dataclass(eq=False)
class _Busy:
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
        report: Callable[[Report], None],
        meanwhile: Callable[[], None],
        trust: Trust,
        address: str,
        standby: Standby,
    ) -> None:
        self.took_part = False  # one of its workers has joined a group, or measured something
        self._board, self._report, self._meanwhile = board, report, meanwhile
        self._trust, self._address, self._standby = trust, address, standby
        self._workers = LocalWorkers(standby)
        self._busy: dict[int, _Busy] = {}  # by the ranks that have yet to answer
        self._heard: dict[int, float] = {}
        self._unattached: dict[int, Attach] = {}  # the new workers that must not open their devices yet
        self._scratch = Path(tempfile.gettempdir(), f"hccl-bench-{os.urandom(16).hex()}")
        self._beat_seconds, self._beaten_at = 1.0, 0.0

    @property
    def running(self) -> bool:
        return bool(self._workers.by_rank)

    @property
    def poll_seconds(self) -> float:
        """Returns how often `look_around` should be called."""
        return min(POLL_SECONDS, self._beat_seconds)

    def obey(self, order: Order) -> None:
        match order:
            case Ask():
                self._refusing(order, partial(self._ask, order))
            case Start():
                self._refusing(order, partial(self._start, order))
            case HostJob():
                self._board.connect(begin_job(order), lambda done: None if done is CLOSED else self._report(done))
            case Survey():
                facts = survey(order.backend, order.device, partial(self.probe, seconds=order.seconds))
                self._report(Done(order.number, facts))
            case StandBy():
                if not might_work(order.backend):
                    self._standby.start(order.backend, order.workers)
                self._report(Done(order.number))
            case StopWorkers():
                self.stop(order.gently, order.ranks)
                self._report(Done(order.number))
            case Dismiss():
                self._standby.dismiss()
                self._report(Done(order.number))

    def probe(self, backend: str, device: int, seconds: float) -> Facts:
        return self._standby.probe(backend, device, seconds, self._meanwhile)

    @holding_signals()
    def stop(self, gently: bool, ranks: list[int] | None = None) -> None:
        """Stops the workers of these ranks, or all."""
        workers = {rank: worker for rank, worker in self._workers.by_rank.items() if ranks is None or rank in ranks}
        self._pass_on(self._workers.stop(workers, gently))
        for rank, worker in workers.items():
            self._board.disconnect(worker.channel)
            self._busy.pop(rank, None)
            self._heard.pop(rank, None)
            self._unattached.pop(rank, None)
        if not self.running:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def close(self) -> None:
        self._standby.dismiss()
        self.stop(gently=False)

    def look_around(self, now: float) -> None:
        """Reports what the workers have printed, how far they have come, and which of them are silent."""
        if not self.running or now - self._beaten_at < self.poll_seconds:
            return
        self._attach_where_free()
        self._pass_on(self._workers.printed())
        if now - self._beaten_at < self._beat_seconds:
            return
        self._beaten_at = now
        for rank, busy in self._busy.items():
            if rank in self._unattached:  # that wait has a limit of its own, so it counts as progress
                busy.positions[rank], self._heard[rank] = [0, 0, now], now
            elif not busy.command and (position := self._workers.startup_position(rank)):
                busy.positions[rank], self._heard[rank] = position, now
        positions: list[tuple[int, int, list[float]]] = []
        for busy in set(self._busy.values()):
            self._report_answers(busy)
            positions += ((busy.number, rank, position) for rank, position in busy.positions.items())
            busy.positions = {}
        quiet = TIMEOUTS.silent_beats * self._beat_seconds
        self._report(Beat(positions, {rank: now - at for rank, at in self._heard.items() if now - at > quiet}))

    def _refusing(self, order: Start | Ask, step: Callable[[], None]) -> None:
        """Does a step. If this host will not or cannot do it, each of the order's ranks reports an error."""
        try:
            step()
        except (Refused, OSError) as problem:
            for rank in order.ranks:
                self._report(Error(order.number, rank, str(problem)))

    def _start(self, order: Start) -> None:
        for variables in (order.env, *(worker.variables for worker in order.workers)):
            self._trust.check_variables(variables)
        self.stop(gently=False, ranks=order.ranks)
        self._beat_seconds, self._address = order.beat_seconds, self._own_address(order.lead_address)
        given, mates = os.environ | order.env, restored(order.machine_mates)
        common = network_settings(order.backend, self._address, given)
        if BACKENDS[order.backend].ascend:
            common |= timeout_settings(order.hang_seconds, given)
        busy = _Busy(order.number, order.ranks)
        with holding_signals():
            self._workers.start(order.backend, order.env, {new.rank: new.device for new in order.workers})
            for new in order.workers:
                channel, variables = self._workers.by_rank[new.rank].channel, common | new.variables
                self._busy[new.rank], self._heard[new.rank] = busy, time.monotonic()
                self._board.connect(channel, partial(self._hear, new.rank, order.number))
                attach = Attach(new.rank, new.device, variables, mates, order.tune_scheduling, order.beat_seconds)
                self._unattached[new.rank] = attach
        self._attach_where_free()
        self._standby.dismiss()

    def _attach_where_free(self) -> None:
        for rank in [rank for rank in self._unattached if not self._workers.device_is_held(rank)]:
            self._board.send(self._workers.by_rank[rank].channel, self._unattached.pop(rank))

    def _own_address(self, lead_address: str) -> str:
        if is_loopback(lead_address):
            return lead_address
        # A tunnel or a sidecar may have carried our own connection, but it does not carry the workers'.
        return address_towards(lead_address) if is_loopback(self._address) else self._address

    def _ask(self, order: Ask) -> None:
        if not _COMMAND_NAME.fullmatch(order.command):
            raise Refused(f"{order.command[:60]!r} is not a command")
        if "folder" in (arguments := restored(order.arguments)):
            arguments["folder"] = str(self._trust.profile_folder(str(arguments["folder"]), self._scratch))
        if not all(rank in self._workers.by_rank for rank in order.ranks):
            raise Refused("it has no worker")
        busy, line = _Busy(order.number, order.ranks, order.command), encode(Execute(order.command, arguments))
        for rank in order.ranks:
            self._busy[rank] = busy
            self._board.send(self._workers.by_rank[rank].channel, line)

    def _hear(self, rank: int, started_by: int, message: object) -> None:
        if isinstance(message, Unreadable):
            raise message.fault(f"the worker of rank {rank}")
        if message is CLOSED or isinstance(message, Ended):
            if self._heard.pop(rank, None) is not None:  # a forked rank's end is both reported and seen
                code = message.code if isinstance(message, Ended) else self._workers.exit_code(rank)
                self._pass_on(self._workers.printed())  # which may say why
                self._report(Exit(started_by, rank, code))
                if busy := self._busy.get(rank):
                    self._count_off(busy, rank)
            return
        self._heard[rank] = time.monotonic()
        if not (busy := self._busy.get(rank)):
            return
        match message:
            case Returned():
                busy.answers[rank] = message.value
                if not busy.command:
                    self._workers.pids[rank] = message.value
                elif busy.command not in _BOOKKEEPING:
                    self.took_part = True
                self._count_off(busy, rank)
            case Position():
                busy.positions[rank] = message.position
            case Raised():  # never held back, so that the lead sees which error came first
                self._report(self._error(busy.number, rank, message))
                self._count_off(busy, rank)

    def _error(self, number: int, rank: int, raised: Raised) -> Error:
        whole = self._workers.by_rank[rank].output.without_secrets(raised.text)[:LONGEST_ERROR]
        if raised.kind == OWN_BUG:  # whose text is the traceback
            return Error(number, rank, raised.exception, whole, OWN_BUG)
        return Error(number, rank, f"{raised.exception}: {summary(whole)}", f"{raised.exception}: {whole}", raised.kind)

    def _count_off(self, busy: _Busy, rank: int) -> None:
        del self._busy[rank]
        busy.left -= 1
        if not busy.left:
            self._report_answers(busy)

    def _report_answers(self, busy: _Busy) -> None:
        answers, busy.answers = busy.answers, {}
        if answers and busy.command:
            self._report(Answers.of(busy.number, busy.command, busy.ranks, answers))
        elif answers:
            self._report(Started(busy.number, answers, self._address))

    def _pass_on(self, printed: dict[int, list[str]]) -> None:
        for rank, lines in printed.items():
            if lines:
                self._report(Printed(rank, lines))
