"""Runs a script on each of several groups of ranks at once, and gives a result for each.

Each group is a torch world of its own, so no call involves the other ranks. A group that fails loses its workers.
The others keep theirs for the next run.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hccl_bench.hardware.survey import PROBE_SECONDS
from hccl_bench.measure.ranks import Command, Script
from hccl_bench.ranks.deadline import DeadlineReached
from hccl_bench.ranks.rank_pool import RankPool
from hccl_bench.ranks.watch import PendingCommand

_LEAVING_SECONDS = 5.0  # a worker that takes longer to leave its world is replaced
_STARTING_SECONDS = 30.0  # without progress, at least


class GroupProbe(NamedTuple):
    ranks: Sequence[int]
    script: Script[Any]
    timeout: float  # for each command, without progress


@dataclass
class GroupResult:
    """`kind` is '' if the script ended. Otherwise it is one of `PendingCommand`'s kinds, 'start' or 'deadline'."""

    ranks: Sequence[int]
    value: Any = None  # what the script returned
    kind: str = ""
    fault: str = ""
    blamed: Sequence[int] = ()
    errors: dict[int, str] = field(default_factory=dict)  # by rank, the first to arrive first
    cause: str = ""  # with what to do, if the errors and logs tell
    suspects: Sequence[int] = ()  # the ranks that they point at
    seconds: float = 0.0
    longest_step: float = 0.0  # the seconds of its slowest command


@dataclass(eq=False)
class _Running:
    probe: GroupProbe
    script: Script[Any]
    result: GroupResult
    began_at: float
    sent_at: float = 0.0


class GroupRunner:
    """The pool must have its plan. Workers that are running already are used."""

    def __init__(self, pool: RankPool) -> None:
        self._pool = pool
        self._running: dict[PendingCommand, _Running] = {}
        self._unfinished: set[int] = set()  # the ids of results

    def run(self, probes: Sequence[GroupProbe]) -> list[GroupResult]:
        """No rank may be in two of the groups. Only a signal, or the loss of the launcher, raises an error."""
        results = [GroupResult(probe.ranks) for probe in probes]
        ranks = [rank for probe in probes for rank in probe.ranks]
        if len(set(ranks)) < len(ranks):
            raise ValueError("groups that run at the same time must not share a rank")
        self._unfinished = set(map(id, results))
        try:
            self._pool.deadline.check()
            self._leave_worlds(ranks)
            unstarted = self._start_missing(ranks, max((probe.timeout for probe in probes), default=0))
            for probe, result in zip(probes, results, strict=True):
                self._begin(probe, result, unstarted)
            while self._running:
                self._take(self._pool.wait(self._running))
        except DeadlineReached as reached:
            for result in results:
                if id(result) in self._unfinished:
                    result.kind, result.fault = "deadline", str(reached)
        finally:
            self._pool.stop_workers([rank for each in self._running.values() for rank in each.probe.ranks], wait=False)
            self._running = {}
        return results

    def _leave_worlds(self, ranks: Sequence[int]) -> None:
        if connected := sorted(self._pool.running_ranks().intersection(ranks) - self._pool.unconnected):
            command = self._pool.send([connected], "leaving a group", "disconnect", {}, _LEAVING_SECONDS, apart=True)
            self._pool.wait([command])
            self._pool.unconnected.update(command.answers)
        self._pool.stop_workers(self._pool.dead_ranks() | (set(connected) - self._pool.unconnected), wait=False)

    def _start_missing(self, ranks: Sequence[int], timeout: float) -> dict[int, dict[str, Any]]:
        """Returns the error of each rank whose worker cannot start."""
        if not (missing := sorted(set(ranks) - self._pool.running_ranks())):
            return {}
        command = self._pool.start_workers(missing, {}, max(timeout, _STARTING_SECONDS), apart=True)
        if not self._pool.wait([command], until=time.monotonic() + max(timeout, PROBE_SECONDS)):
            command.blame(command.pending(), "hang", "did not finish starting")  # a busy loop looks like progress
        self._pool.unconnected.update(command.answers)
        self._pool.stop_workers(command.errors, wait=False)
        return command.errors

    def _begin(self, probe: GroupProbe, result: GroupResult, unstarted: Mapping[int, Mapping[str, Any]]) -> None:
        if not (errors := {rank: unstarted[rank]["text"] for rank in probe.ranks if rank in unstarted}):
            self._advance(_Running(probe, self._in_own_world(probe), result, time.monotonic()), None)
            return
        gone = [rank for rank in errors if unstarted[rank]["kind"] == "gone"]
        result.kind, result.blamed, result.errors = "gone" if gone else "start", gone or list(errors), errors
        result.fault = f"{self._pool.who(result.blamed[:1])} cannot start: {errors[result.blamed[0]]}"
        self._unfinished.remove(id(result))

    def _in_own_world(self, probe: GroupProbe) -> Script[Any]:
        if len(probe.ranks) > 1:
            first, doing = probe.ranks[0], "connecting"
            address = self._pool.address_of(first)
            port = (yield Command(doing, "listen", {"address": address}, [[first]]))[first]
            yield Command(doing, "connect", {"address": address, "port": port, "world": list(probe.ranks)})
        return (yield from probe.script)

    def _advance(self, running: _Running, answers: Any) -> None:
        try:
            doing, name, arguments, groups = running.script.send(answers)
        except StopIteration as ended:
            running.result.value = ended.value
            self._end(running)
            return
        running.sent_at = time.monotonic()
        command = self._pool.send(groups or [running.probe.ranks], doing, name, arguments, running.probe.timeout)
        self._running[command] = running

    def _take(self, commands: Sequence[PendingCommand]) -> None:
        failed: list[int] = []
        for command in commands:
            running = self._running.pop(command)
            result = running.result
            if fault := command.failure():
                result.kind, result.fault, result.blamed = command.kind, str(fault), command.blamed
                result.errors = {rank: error["text"] for rank, error in command.errors.items()}
                failed += running.probe.ranks
                running.script.close()
                self._end(running)
            else:
                result.longest_step = max(result.longest_step, time.monotonic() - running.sent_at)
                self._advance(running, command.answers)
        self._pool.stop_workers(failed, wait=False)

    def _end(self, running: _Running) -> None:
        running.result.seconds = time.monotonic() - running.began_at
        self._unfinished.remove(id(running.result))
