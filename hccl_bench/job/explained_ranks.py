"""Stands between the loop and the ranks. It adds the cause to each fault, and checks HCCL's view of each group."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hccl_bench.base.errors import Fault
from hccl_bench.faults.hccl_view import differences, view_of
from hccl_bench.job.causes import Causes, Trouble
from hccl_bench.job.start import Job
from hccl_bench.measure.ranks import CallError, RankFault, Ranks
from hccl_bench.ranks.deadline import DeadlineReached
from hccl_bench.store.run_writer import RunWriter

_SHORTEST_HANG_SECONDS = 5.0  # a command that the deadline cuts off sooner was probably only at work
_MOST_MISSES = 2  # after which the hosts are taken to have no log


class ExplainedRanks:
    def __init__(self, ranks: Ranks, job: Job, writer: RunWriter, causes: Causes) -> None:
        self._ranks, self._job, self._writer, self._causes = ranks, job, writer, causes
        self.scratch = ranks.scratch
        self._env: Mapping[str, str] = {}
        self._opened: tuple[Sequence[int], float] | None = None  # the first of the open groups, and since when
        self._checked: set[Any] = set()
        self._misses = 0

    def start(self, env: Mapping[str, str]) -> None:
        self._env, self._opened = env, None
        self._causes.check_timeouts(env)
        with self._explaining():
            self._ranks.start(env)

    def stop(self, gently: bool = True) -> None:
        self._ranks.stop(gently)
        self._causes.keep_late_errors()

    def ask(self, groups: Sequence[Sequence[int]], doing: str, command: str, /, **arguments: Any) -> dict[int, Any]:
        if command == "open":
            self._opened = arguments["groups"][0]["ranks"], time.monotonic()
        elif command == "close" and self._opened:
            self._check_view(*self._opened)
        with self._explaining():
            return self._ranks.ask(groups, doing, command, **arguments)

    def _check_view(self, ranks: Sequence[int], since: float) -> None:
        """Records the mode and layout that HCCL has logged for this group, and warns if they are not ours."""
        inventory, group = self._job.inventory, [self._job.ranks.pool.location_of(rank) for rank in ranks]
        env = " ".join(f"{name}={value}" for name, value in self._env.items())
        key = env, len(group), frozenset((location.host, location.server) for location in group)
        if not inventory.traits.ascend or key in self._checked or self._misses >= _MOST_MISSES:
            return
        self._checked.add(key)
        hosts = self._causes.read_logs(ranks[:1], since - 1)
        if not (logs := [facts for host in hosts.values() for facts in host.facts.values()]):
            self._misses += 1
            return
        view, views = view_of(logs[0], len(group), env), self._writer.run_record.hccl_views
        if view not in views and (view.mode or view.ranks):
            self._writer.note(hccl_views=[*views, view])
        settings, cann = inventory.settings | dict(self._env), inventory.versions.get("cann", "")
        for difference in differences(view, group, inventory.family, settings, cann):
            self._causes.warn_once(difference)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        began, pool = time.monotonic(), self._job.ranks.pool
        try:
            yield
        except Fault as fault:
            waited = min(time.monotonic() - began, self._writer.plan.options.timeout)
            cut_off = isinstance(fault, DeadlineReached)
            if (ranks := sorted(pool.running_ranks())) and not (cut_off and waited < _SHORTEST_HANG_SECONDS):
                hung = cut_off or (isinstance(fault, RankFault) and not pool.dead_ranks())
                refused = isinstance(fault, CallError) and bool(fault.kind)
                trouble = Trouble(ranks, str(fault), waited if hung else 0)
                (found,) = self._causes.explain([trouble], began, self._env, read_logs=not refused)
                fault.args = fault.args if refused else (found.text,)
            raise
