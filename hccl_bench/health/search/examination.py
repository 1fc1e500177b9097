"""Measures on a job's real ranks what the search for bad hosts asks for."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Result, unmeasured
from hccl_bench.faults.error_codes import is_waiting, retry_can_help, waited_in_call
from hccl_bench.hardware import box16
from hccl_bench.hardware.settings import blocks_host
from hccl_bench.hardware.topology import NamedTier, tier_of
from hccl_bench.hardware.traits import runs_on_cpu
from hccl_bench.health.search.duration import FIRST_STEP_SECONDS, brief_timeout
from hccl_bench.health.search.probe_scripts import Script, Scripts
from hccl_bench.health.search.probes import Cluster, Group, Probe, ProbeOutcome, Symptom
from hccl_bench.health.search.screening import Screening
from hccl_bench.health.search.state import FULL_WAIT_STAGES
from hccl_bench.job.start import Job
from hccl_bench.measure.loop import wait_for_busy_device
from hccl_bench.measure.sampler import Listener
from hccl_bench.plan.plan import Plan
from hccl_bench.ranks import watch
from hccl_bench.ranks.groups import GroupProbe, GroupResult, GroupRunner
from hccl_bench.ranks.timeouts import TIMEOUTS
from hccl_bench.store.diagnosis_record import Diagnosis, Finding
from hccl_bench.timing.modes import TIMINGS

_COPY_BYTES = (4 << 20, 256 << 20)  # at least and at most; the second is more than an NPU's cache
_HOST_COPY_BYTES = 64 << 20  # at most, since torch keeps pinned memory for good
_FIRST_910 = re.compile(r"Ascend910(Pro|Premium)?[AB]?")
_HALF = 4  # of the first 910's eight devices, which a pair cannot leave
_WITHOUT_NETWORK = "Ascend310P"  # a 300I Duo has no collectives between servers


class Examination:
    """`template` is an exchange over all ranks. The rows that are measured go to `listener`."""

    def __init__(self, job: Job, plan: Plan, listener: Listener, template: Case) -> None:
        self._job, self._plan, self._listener, self._template = job, plan, listener, template
        self._settings, self._on_cpu = job.inventory.settings, runs_on_cpu(plan.backend)
        self._runner, self._scripts = GroupRunner(job.ranks.pool), Scripts(plan, listener, self._settings)
        self._gated = TIMINGS[template.timing].gated and not blocks_host(self._settings)
        self._slowest_step = 0.0  # of any group that worked
        self._measured: set[Group] = set()
        self._wrong: list[Result] = []
        self._replaced: set[int] = set()  # ranks whose workers we ended, after their group failed
        self._screening: Screening | None = None
        job.ranks.pool.end_hangs_within(self._share_of_deadline())

    def run(
        self,
        threshold: float | None,
        known: Sequence[Finding],
        hosts: Sequence[str],
        switches: Mapping[str, str] | None = None,
    ) -> Diagnosis:
        in_order = sorted(self._plan.locations, key=lambda at: at.place)
        has_network = not self._job.inventory.chip.startswith(_WITHOUT_NETWORK)
        cluster = Cluster(in_order, self._on_cpu, self._tier, self._can_join, switches or {}, has_network)
        self._screening = Screening(cluster, self.measure, self._template.size_bytes, threshold, known, hosts)
        return self._with_wrong_rows(self._screening.run(self._job.observer.stage))

    def so_far(self) -> Diagnosis:
        """Returns what was found until `run` raised an exception."""
        return self._with_wrong_rows(self._screening.diagnosis() if self._screening else Diagnosis())

    def _with_wrong_rows(self, found: Diagnosis) -> Diagnosis:
        return found.model_copy(update={"wrong": [row.as_data() for row in self._wrong]})

    def measure(self, probe: Probe, groups: Sequence[Group], full_wait: bool) -> list[ProbeOutcome]:
        cases = {group: self._case(probe, group) for group in groups if len(group) > 1}
        stored = cases if probe != "reach" else {}
        self._listener.added(list(stored.values()))

        def run(groups: Sequence[Group]) -> dict[Group, GroupResult]:
            probes = [GroupProbe(g, self._script(probe, g, cases.get(g)), self._timeout(g, full_wait)) for g in groups]
            return dict(zip(groups, self._runner.run(probes), strict=True))

        results = run(groups)
        failures = {group: result.failure for group, result in results.items() if result.failure}
        busy = [group for group, failure in failures.items() if any(map(retry_can_help, failure.errors.values()))]
        first = failures[busy[0]] if busy else None
        if first and wait_for_busy_device(
            first.text, first.errors.values(), self._listener, self._job.deadline.remaining()
        ):
            results |= run(busy)
        worked = [result for result in results.values() if not result.failure]
        self._slowest_step = max([self._slowest_step, *(result.longest_step for result in worked)])
        if probe == "matmul" and not worked:
            self._gated = False  # a gate is made of matmuls
        self._store([(case, results[group]) for group, case in stored.items()])
        outcomes = [
            outcome_of_failure(each.failure, self._replaced) if each.failure else each.value.outcome
            for each in results.values()
        ]
        self._replaced.update(rank for group, result in results.items() if result.failure for rank in group)
        return outcomes

    def _script(self, probe: Probe, group: Group, case: Case | None) -> Script:
        if case:
            return self._scripts.reach(case) if probe == "reach" else self._scripts.timed(case)
        if probe == "stalls":
            return self._scripts.stalls(group[0])
        copy_bytes = min(max(4 * self._template.size_bytes, _COPY_BYTES[0]), _COPY_BYTES[1])
        if probe == "host_copy":
            copy_bytes = min(copy_bytes, _HOST_COPY_BYTES)
        return self._scripts.device(group[0], probe, copy_bytes, self._gated)

    def _timeout(self, group: Group, full_wait: bool) -> float:
        """Returns how long to wait for a group. Under a deadline, one hang may take only a share of what is left."""
        hosts = len({self._plan.location_of[rank].host for rank in group})
        brief = brief_timeout(self._slowest_step or FIRST_STEP_SECONDS[self._on_cpu], hosts, self._on_cpu)
        return min(self._plan.options.timeout, max(brief, self._share_of_deadline()) if full_wait else brief)

    def _share_of_deadline(self) -> float:
        return TIMEOUTS.stage(len(FULL_WAIT_STAGES), self._job.deadline.remaining())

    def _store(self, results: list[tuple[Case, GroupResult]]) -> None:
        rows: list[Result] = []
        for case, result in results:
            if not (failure := result.failure) or failure.kind != "deadline":
                rows.append(unmeasured(case, "failed", failure.text) if failure else result.value.row)
                if rows[-1].timing != case.timing:
                    self._listener.replaced([case], [rows[-1].case])
        self._measured.update(row.ranks for row in rows if row.collective == self._template.collective)
        self._wrong += [row for row in rows if row.status == "wrong"]
        if rows:
            self._listener.finished(rows)

    def _case(self, probe: Probe, ranks: Group) -> Case:
        """Returns a group's case. A link's later rows are marked as alone, so that they do not replace the first."""
        tier, name = self._tier(ranks)
        changes: dict[str, Any] = {"num_devices": len(ranks), "ranks": ranks, "topology_tier": tier, "tier_name": name}
        changes["groups"] = "alone" if probe == "exchange" and ranks in self._measured else "all"
        if probe == "allreduce":
            changes |= {"collective": "allreduce", "reduce_op": "sum"}
        if TIMINGS[self._template.timing].gated and not self._gated:
            changes["timing"] = TIMINGS[self._template.timing].fallback
        return replace(self._template, **changes)

    def _tier(self, ranks: Group) -> NamedTier:
        plan = self._plan
        group = [plan.location_of[rank] for rank in ranks]
        number = tier_of(plan.topology.grid, [location.place for location in group]) or 0
        return NamedTier(number, plan.tier_name(number, group, self._settings))

    def _can_join(self, ranks: Group) -> bool:
        group = [self._plan.location_of[rank] for rank in ranks]
        if len(group) == 2 and group[0].host == group[1].host and _FIRST_910.fullmatch(self._job.inventory.chip):
            return len({(at.physical or 0) // _HALF for at in group}) == 1
        return not box16.is_unmatched(self._plan.topology, group, self._settings)


def outcome_of_failure(result: watch.Failure, replaced: Collection[int] = ()) -> ProbeOutcome:
    """Says who is to blame as far as one group shows it: who raised an error of its own, and never who waited.

    `replaced` are the ranks whose earlier workers we ended. If their device is still held, that is our own doing.
    """
    if result.kind == "deadline":
        return ProbeOutcome(failure="untried")
    held = {rank for rank, text in result.errors.items() if rank in replaced and retry_can_help(text)}
    blamed = tuple(rank for rank in result.blamed if rank not in held)
    own = [rank for rank, text in result.errors.items() if not is_waiting(text) and rank not in held]
    if held and not own:
        return ProbeOutcome(failure="busy", cause=result.cause or result.text)
    if result.kind in ("gone", "start"):
        return ProbeOutcome(failure="lost", cause=result.text, culprits=blamed)
    if own:
        cause = result.cause or f"rank {own[0]} raised {result.errors[own[0]]}"
        return ProbeOutcome(failure="error", cause=cause, culprits=tuple(sorted(own)))
    if result.kind in ("exit", "silent"):
        symptom: Symptom = "error" if result.kind == "exit" else "hung"
        return ProbeOutcome(failure=symptom, cause=result.text, culprits=blamed)
    return ProbeOutcome(failure="hung", cause=result.cause or result.text, behind=_behind(result))


def _behind(result: watch.Failure) -> Group:
    """Returns the ranks that a hang points at. A rank that timed out inside a call was waiting for a silent one."""
    if result.kind == "stuck":
        return tuple(result.blamed)
    if result.suspects:
        return tuple(result.suspects)
    if result.errors and all(map(waited_in_call, result.errors.values())):
        return tuple(rank for rank in result.ranks if rank not in result.errors)
    return tuple(sorted(result.errors) or result.blamed)
