"""Reads from a cluster's acceptance what its sound hosts had in common, so that any few of them can be held to it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.hardware.devices import DEVICES
from hccl_bench.health.acceptance.host_facts import device_numbers, host_devices, host_versions, run_options
from hccl_bench.health.acceptance.judge import judge_recorded
from hccl_bench.health.acceptance.readings import link_floors
from hccl_bench.health.acceptance.requirements import LinkLimits
from hccl_bench.health.search.standard import FABRIC_THRESHOLD
from hccl_bench.health.verdict import Examined, HostVerdict, ProblemKind
from hccl_bench.plan.options import Options
from hccl_bench.store.diagnosis_record import MeasuredLink
from hccl_bench.store.run_folder import Dataset

_SICK: tuple[ProblemKind, ...] = ("finding", "unfinished", "no_partner", "untraced")
_CARRIED_OVER = ("device_name", "precision", "time_budget", "timeout")


@dataclass(frozen=True)
class Delivery:
    examined: Examined
    hosts: list[str]  # the sound ones
    unsound: list[str]
    links: list[MeasuredLink]  # between sound hosts
    passed: bool
    strict: bool

    def options(self) -> dict[str, Any]:
        """Returns the options that must be the same when a host is measured again."""
        run = self.examined.run
        options, usual = run_options(run), Options()
        found: dict[str, Any] = {"backend": run.record.backend}
        if (options.config or "").upper() in DEVICES:
            found["config"] = options.config
        elif run.topology and (options.config or options.grid):  # the file of a config may be gone
            found["grid"] = list(run.topology.grid)
        found |= {name: value for name in _CARRIED_OVER if (value := getattr(options, name)) != getattr(usual, name)}
        return found | ({"strict": True} if self.strict else {})

    def expect(self) -> dict[str, Any]:
        """Returns what every sound host had. Where they had several versions, each of those is allowed."""
        run, devices = self.examined.run, host_devices([self.examined.run])
        expect: dict[str, Any] = {"devices_per_host": min(devices[host].in_job for host in self.hosts)}
        hardware = run.record.hardware.hosts if run.record.hardware else {}
        if all(host in hardware and self._ports_are_up(host, hardware[host].roce_up) for host in self.hosts):
            expect["roce"] = True
        for name in ("driver", "firmware"):
            seen = sorted({version for host in self.hosts for version in host_versions(run, host, name)})
            if all(seen):
                expect.setdefault("versions", {})[name] = seen if len(seen) > 1 else seen[0]
        return expect

    def _ports_are_up(self, host: str, up: dict[int, bool]) -> bool:
        devices = self.examined.devices.get(host, [])
        return bool(devices) and all(up.get(device) for device in devices)

    def link_limits(self, margin: float) -> LinkLimits:
        """Takes the limits from the slowest healthy link, since any two hosts may be chosen.

        There is no limit under load, because two hosts cannot load a network.
        """
        if not self.links:
            return LinkLimits()
        share = 1 - margin
        limits = {"min_gb_s": share * min(link.gb_s for link in self.links)}
        ceilings = link_floors(self.examined.run, self.links, LinkLimits.model_construct(min_of_known_nominal=100))
        if len(ceilings) > 1 and all(ceilings.values()):  # one figure in GB/s would fit only the slowest network
            reached = min(link.gb_s / ceilings[link.tier, link.tier_name] for link in self.links)
            limits["min_of_known_nominal"] = 100 * share * reached
        return LinkLimits().model_copy(update=limits)

    def unevenness(self, ranks: Sequence[int]) -> float:
        """Returns the bandwidth of the slowest link as a share of a usual link of this group."""
        members = set(ranks)
        own = [link.gb_s for link in self.links if members.issuperset(link.ranks)] or [e.gb_s for e in self.links]
        return min(link.gb_s for link in self.links) / median(own) if own else 1.0


def read_delivery(run: Dataset) -> Delivery:
    """Finds the sound hosts and their links. A host that was faulty at delivery must not lower the limits."""
    acceptance = judge_recorded(run)
    (examined,), everyone = acceptance.verdict.examined, acceptance.verdict.hosts
    if not (sound := _sound_hosts(everyone)):
        raise UserError(f"{run.path} has no host that its diagnosis found to work, so it is not a good run")
    host_of = {rank: at.host for rank, at in examined.locations.items() if at.host in sound}
    ends = ((link, {host_of.get(rank) for rank in link.ranks}) for link in examined.diagnosis.links)
    links = _unhindered([link for link, hosts in ends if len(hosts) == 2 and None not in hosts], examined)
    unsound = [host.name for host in everyone if host.name not in sound]
    return Delivery(examined, sorted(sound), unsound, links, acceptance.passed, acceptance.file.strict)


def _sound_hosts(hosts: Sequence[HostVerdict]) -> set[str]:
    """Leaves out the hosts that are broken, then the slow ones, then those that missed a limit, while any remain."""
    working = [host for host in hosts if not any(p.fatal and p.kind in _SICK for p in host.problems)]
    healthy = [host for host in working if not any(p.kind in _SICK for p in host.problems)] or working
    return {host.name for host in [host for host in healthy if host.state != "bad"] or healthy}


def _unhindered(links: list[MeasuredLink], examined: Examined) -> list[MeasuredLink]:
    """Leaves out the links that were slow only because their flows collided with others. Paths may differ by design.

    Links between different rails were timed mostly under load, so the fastest of them shows what they can do.
    """
    diagnosis, rail_of = examined.diagnosis, device_numbers(examined.locations.values())
    distant = max((each.ratio or 1 for each in diagnosis.fabric if each.symptom == "slow"), default=1)
    healthy = distant * diagnosis.thresholds.get("pairs", 1)
    kept, crossed = [], defaultdict(list)
    for link in (each for each in links if each.ratio < max(healthy, FABRIC_THRESHOLD)):
        if rail_of[link.ranks[0]] == rail_of[link.ranks[1]]:
            kept.append(link)
        else:
            crossed[link.tier, link.tier_name].append(link)
    for own in crossed.values():
        fast = max(link.gb_s for link in own)
        kept += [link for link in own if link.gb_s * healthy >= fast]
    return kept or links
