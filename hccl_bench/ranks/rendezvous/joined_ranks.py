"""The job once its processes have met: the lead compares them, probes their hosts, and gives them their ranks."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hccl_bench.base.errors import ExitCode, Fault, Stop, UserError
from hccl_bench.hardware import settings
from hccl_bench.hardware.host import ASCEND_ROOT
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.servers import hccs_is_off, require_whole_logical_pods, with_servers
from hccl_bench.hardware.survey import Facts, choose, choose_among
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.plan.options import Options
from hccl_bench.ranks.launchers.detection import Launcher
from hccl_bench.ranks.messages import Dismiss, StandBy, Survey
from hccl_bench.ranks.rank_pool import GONE, RankPool
from hccl_bench.ranks.rendezvous.agreement import require_agreement
from hccl_bench.ranks.rendezvous.members import LeftOut, Members
from hccl_bench.ranks.rendezvous.placement import (
    first_devices,
    idle_devices,
    lacks_devices,
    place_by_host,
    place_one_each,
)
from hccl_bench.ranks.supervisor.host_jobs import HostAnswer
from hccl_bench.ranks.timeouts import TIMEOUTS

_NPU_BACKEND = next(name for name, traits in BACKENDS.items() if traits.ascend)
_SET_ENV = ASCEND_ROOT / "ascend-toolkit/set_env.sh"


@dataclass
class JoinedRanks:
    """The job, as its lead sees it."""

    members: Members
    pool: RankPool
    exit_code: int = ExitCode.FAULT

    @property
    def launcher(self) -> Launcher | None:
        return self.members.launcher

    @property
    def hosts(self) -> list[str]:
        return self.members.hosts

    @property
    def left_out(self) -> dict[str, LeftOut]:
        """Returns the hosts that take no part, by name, including those that have died since the start."""
        for index, name in self.members.names.items():
            if self.pool.is_lost(index):
                self.members.note(LeftOut(name, "gone", "its hccl-bench was killed, or cut off, during the run"))
        return self.members.left_out

    def ask_hosts(self, job: str, seconds: float, **arguments: Any) -> dict[str, HostAnswer]:
        """Has every host that came do one of HOST_JOBS, all at once, and returns within `seconds`."""
        return self.pool.ask_hosts(self.members.names, job, seconds, **arguments)

    def check_agreement(self) -> None:
        """Refuses hosts with other versions or settings. If hosts may be left out, `survey` compares them instead."""
        hellos = self.members.hellos
        if not self.members.keep_going:
            self.members.note_odd({index: {} for index in hellos}, on_cpu=True, counts=False)
            self._agree("versions", {index: hello.versions for index, hello in hellos.items()})
            self._agree("settings", {index: settings.shared(hello.settings) for index, hello in hellos.items()})

    def _agree(self, what: str, values: Mapping[int, Mapping[str, Any]]) -> None:
        require_agreement(what, values, self.members.host_names(on_cpu=True), self.members.per_host)

    def survey(self, options: Options, needs_npu: str | None) -> tuple[Inventory, str]:
        """Returns the inventory of the hosts that take part, and why its backend was chosen."""
        backend, facts, why = self._choose_and_probe(options, needs_npu)
        on_cpu = BACKENDS[backend].on_cpu
        self.members.names = self.members.host_names(on_cpu)
        if shared := [self.members.host(i) for i, name in self.members.names.items() if name != self.members.host(i)]:
            self.members.warn(f"several hosts have the name {shared[0]}, so they are told apart by address or number")
        facts = self._usable(backend, facts, options)
        self._agree("versions", {index: found["versions"] for index, found in facts.items()})
        if not on_cpu:
            self._agree("hardware", {index: {"chip": found["chip"]} for index, found in facts.items()})
        first = facts[min(facts)]
        recorded = settings.recorded(os.environ) if 0 in facts else self.members.hellos[min(facts)].settings
        inventory = Inventory(
            backend, first["chip"], min(found["memory"] for found in facts.values()), first["cache_bytes"],
            self.members.names[min(self.members.names)], self._place(options, facts, on_cpu), self._launched(),
            max(found.get("device_count", 0) for found in facts.values()), first.get("total_memory", 0),
            frozenset(first.get("vendor_calls", ())), first["versions"], recorded, first.get("hccs"),
        )  # fmt: skip
        return inventory, why

    def _launched(self) -> bool:
        """Says whether the launcher has fixed the ranks. A lone host without slots chooses them itself."""
        launcher = self.launcher
        return bool(launcher and (not launcher.per_host or launcher.world > 1 or launcher.slots))

    def _choose_and_probe(self, options: Options, needs_npu: str | None) -> tuple[str, dict[int, Facts], str]:
        """The lead chooses the backend, and then every supervisor probes its own host."""
        devices, own = first_devices(self.members, options), {}
        if equipped := [index for index, hello in self.members.hellos.items() if index and hello.has_npus]:
            needs_npu = needs_npu or f"{self.members.host(equipped[0])} has NPUs"
        if 0 not in devices:
            return self._choose_by_hosts(options, needs_npu, devices)

        def probe(backend: str, device: int) -> Facts:
            self._stand_by(backend, options)
            own[backend] = self.pool.local.probe(backend, device, self._probe_seconds(TIMEOUTS.probe))
            return own[backend]

        def without_the_lead(backend: str, cause: str) -> tuple[str, dict[int, Facts], str] | None:
            """Tries the backend on the other hosts, since the lead's own devices may be the broken ones."""
            others = self._probe_followers(backend, devices, options) if self.members.keep_going else {}
            if all("problem" in found for found in others.values()):
                return None
            return backend, {0: {"problem": own.get(backend, {}).get("problem", cause)}} | others, "as the other hosts"

        try:
            backend, facts, why = choose(options.backend, needs_npu, devices[0], self._launched(), probe)
        except UserError as error:
            if found := without_the_lead(_NPU_BACKEND if options.backend == "auto" else options.backend, str(error)):
                return found
            self.members.note(LeftOut(self.members.names[0], "unusable", str(error)))
            raise
        if backend != _NPU_BACKEND and _NPU_BACKEND in own and (found := without_the_lead(_NPU_BACKEND, why)):
            return found
        return backend, {0: facts} | self._probe_followers(backend, devices, options), why

    def _choose_by_hosts(
        self, options: Options, needs_npu: str | None, devices: Mapping[int, int]
    ) -> tuple[str, dict[int, Facts], str]:
        """Chooses the first backend that works on any host, since under --ssh the lead has no ranks."""
        probed: dict[str, dict[int, Facts]] = {}

        def ask(backend: str) -> Facts:
            if not BACKENDS[backend].on_cpu:
                self._stand_by(backend, options)
            facts = probed[backend] = self._probe_followers(backend, devices, options)
            if not facts:  # their devices may hang, so another backend's result would mislead
                self._usable(backend, facts, options)
            for found in facts.values():
                if "set_env.sh" in found.get("problem", ""):
                    found["problem"] += f", as in --on-host 'source {_SET_ENV} && {{}}'"
            if usable := [found for found in facts.values() if "problem" not in found]:
                return usable[0]
            return {"problem": f"{facts[min(facts)]['problem']} (on {self.members.host(min(facts))})"}

        backend, _, why = choose_among(options.backend, needs_npu, True, ask)
        return backend, probed[backend], why

    def _stand_by(self, backend: str, options: Options) -> None:
        hosts = self.members.hellos
        self.pool.task(hosts, lambda number, i: StandBy(number, backend, self._expected_workers(i, options)), 0)

    def _probe_seconds(self, usual: float) -> float:
        return TIMEOUTS.survey(usual, self.pool.deadline.remaining())

    def _probe_followers(self, backend: str, devices: Mapping[int, int], options: Options) -> dict[int, Facts]:
        # The CPU needs no probe, so a supervisor that is slow to answer has stopped.
        seconds = self._probe_seconds(options.timeout if BACKENDS[backend].on_cpu else TIMEOUTS.probe)
        self.pool.deadline.doing = "the probe"
        followers = devices.keys() - {0}
        facts = self.pool.task(followers, lambda number, i: Survey(number, backend, devices[i], seconds), seconds * 1.1)
        return dict(sorted(facts.items()))

    def _usable(self, backend: str, facts: dict[int, Facts], options: Options) -> dict[int, Facts]:
        """Returns the facts of the hosts that take part. Unless hosts may be left out, the first broken one raises."""
        members = self.members
        errors: list[Stop] = []
        for index, name in members.names.items():
            if index not in facts:
                how = GONE if self.pool.is_lost(index) else "stopped responding"
                members.note(LeftOut(name, "gone", f"it {how} during the probe"))
                errors.append(Fault(f"{self.members.who(index)} {how} during the probe"))
            elif problem := facts[index].get("problem"):
                members.note(LeftOut(name, "unusable", f"it cannot use {backend}: {problem}"))
                errors.append(UserError(f"{self.members.who(index)} cannot use {backend}: {problem}"))
            elif self._launched() and (lack := lacks_devices(self.members, options, index, facts[index])):
                members.note(LeftOut(name, "unusable", lack))  # unless it is left out, placing its ranks raises
        members.note_odd(facts, BACKENDS[backend].on_cpu, counts=members.keep_going)
        if errors and not members.keep_going:
            raise errors[0]
        members.require_some()
        usable = {index: facts[index] for index in members.taking_part()}
        self.pool.task(members.names.keys() - usable.keys(), lambda number, _: Dismiss(number), 0)
        return usable

    def _expected_workers(self, index: int, options: Options) -> int:
        """Guesses a host's ranks before its devices can be counted. 0 stands for all devices."""
        if self.launcher and not self.launcher.per_host:
            return 1
        hello = self.members.hellos[index]
        asked = (options.npus or len(options.device_ids)) if self._launched() else options.ranks_asked_for()
        return hello.slots or asked or hello.devices or 0

    def _place(self, options: Options, facts: dict[int, Facts], on_cpu: bool) -> tuple[RankLocation, ...] | None:
        if on_cpu and not self._launched():
            return None
        place = place_one_each if self.launcher and not self.launcher.per_host else place_by_host
        assignment = place(self.members, options, facts, on_cpu)
        self.pool.place(assignment.locations, owners := assignment.owners)
        if self._launched() and (warning := idle_devices(self.members, options, assignment, facts)):
            self.members.warn(warning)
        ids = {rank: tuple(facts[owner].get("pod_and_server") or ()) or None for rank, owner in owners.items()}
        logical = {
            r: self.members.hellos[owner].settings.get("HCCL_LOGIC_SUPERPOD_ID", "") for r, owner in owners.items()
        }
        locations = with_servers(assignment.locations, ids, logical)
        if not hccs_is_off(self.members.hellos[min(facts)].settings):
            require_whole_logical_pods(locations, ids, logical)
        return locations
