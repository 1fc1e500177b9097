"""Runs a script on each of several groups of ranks at once, and gives a result for each.

Each group is a torch world of its own, so no call involves the other ranks. A group that fails loses its workers.
The others keep theirs for the next run.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from hccl_bench.measure.ranks import Command, Script
from hccl_bench.ranks.deadline import DeadlineReached
from hccl_bench.ranks.messages import Error
from hccl_bench.ranks.rank_pool import RankPool
from hccl_bench.ranks.watch import Failure, PendingCommand


class GroupProbe(NamedTuple):
    ranks: Sequence[int]
    script: Script[Any]
    timeout: float  # for each command, without progress


@dataclass
class GroupResult:
    ranks: Sequence[int]
    value: Any = None  # what the script returned, unless it failed
    failure: Failure | None = None
    seconds: float = 0.0
    longest_step: float = 0.0  # the seconds of its slowest command


@dataclass(eq=False)
class _Running:
    probe: GroupProbe
    script: Script[Any]
    result: GroupResult
    began_at: float


class GroupRunner:
    """The pool must have its plan. Workers that are running already are used."""

    def __init__(self, pool: RankPool) -> None:
        self._pool = pool
        self._running: dict[PendingCommand, _Running] = {}
        self._unfinished: set[int] = set()  # the ids of results

    def run(self, probes: Sequence[GroupProbe]) -> list[GroupResult]:
        """No rank may be in two of the groups. Only what ends the whole job, such as a signal, raises an error."""
        results = [GroupResult(probe.ranks) for probe in probes]
        ranks = [rank for probe in probes for rank in probe.ranks]
        if len(set(ranks)) < len(ranks):
            raise ValueError("groups that run at the same time must not share a rank")
        self._unfinished, began = set(map(id, results)), time.monotonic()
        try:
            self._pool.deadline.check()
            unstarted = self._pool.ready_apart(ranks, max((probe.timeout for probe in probes), default=0))
            for probe, result in zip(probes, results, strict=True):
                self._begin(probe, result, unstarted)
            while self._running:
                self._take(self._pool.wait(self._running))
        except DeadlineReached as reached:
            for result in results:
                if id(result) in self._unfinished:
                    result.failure = Failure("deadline", str(reached), result.ranks)
        finally:
            self._pool.stop_workers([rank for each in self._running.values() for rank in each.probe.ranks], wait=False)
            self._running = {}
        failed = [(each, each.failure) for each in results if each.failure and each.failure.kind != "deadline"]
        for (result, _), failure in zip(failed, self._pool.explained([own for _, own in failed], began), strict=True):
            result.failure = failure
        return results

    def _begin(self, probe: GroupProbe, result: GroupResult, unstarted: Mapping[int, Error]) -> None:
        if not (errors := {rank: unstarted[rank].text for rank in probe.ranks if rank in unstarted}):
            self._advance(_Running(probe, self._in_own_world(probe), result, time.monotonic()), None)
            return
        gone = [rank for rank in errors if unstarted[rank].kind == "gone"]
        blamed = gone or list(errors)
        text = f"{self._pool.who(blamed[:1])} cannot start: {errors[blamed[0]]}"
        result.failure = Failure("gone" if gone else "start", text, probe.ranks, blamed, errors)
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
        command = self._pool.send(groups or [running.probe.ranks], doing, name, arguments, running.probe.timeout)
        self._running[command] = running

    def _take(self, commands: Sequence[PendingCommand]) -> None:
        failed: list[int] = []
        for command in commands:
            running = self._running.pop(command)
            result = running.result
            if failure := command.failure():
                result.failure = replace(failure, ranks=running.probe.ranks)
                failed += running.probe.ranks
                running.script.close()
                self._end(running)
            else:
                result.longest_step = max(result.longest_step, time.monotonic() - command.sent_at)
                self._advance(running, command.answers)
        self._pool.stop_workers(failed, wait=False)

    def _end(self, running: _Running) -> None:
        running.result.seconds = time.monotonic() - running.began_at
        self._unfinished.remove(id(running.result))
