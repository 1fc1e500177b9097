"""Turns what npu-smi and hccn_tool show into findings, and into the causes of findings that were measured."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.health.diagnosis import Diagnosis, Finding, HostState
from hccl_bench.store.hardware_record import HealthEvent

HARDWARE = "hardware"  # the kind of a finding that only the tools show
_MOST_ATTACHED = 8

Obstacles = Callable[[Sequence[RankLocation]], list[HealthEvent]]  # the signs because of which a group cannot work


def _by_host(signs: Iterable[HealthEvent]) -> dict[str, list[HealthEvent]]:
    hosts: dict[str, list[HealthEvent]] = {}
    for sign in signs:
        hosts.setdefault(sign.host, []).append(sign)
    return hosts


def hardware_findings(
    signs: Sequence[HealthEvent], locations: Iterable[RankLocation], obstacles: Obstacles
) -> list[Finding]:
    """Returns a finding for each set of a host's devices that has a fault, with the notes on those devices.

    A blocked finding has the first stage of the search that its ranks cannot take part in.
    """
    on_host: dict[str, list[RankLocation]] = {}
    for at in locations:
        on_host.setdefault(at.host, []).append(at)
    findings = []
    for host, own in _by_host(sign for sign in signs if not sign.unused).items():
        for devices in dict.fromkeys(sign.devices for sign in own if sign.weight != "note"):
            here = [s for s in own if s.devices == devices or (s.weight == "note" and {*s.devices} & {*devices})]
            blocked = any(sign.weight == "blocks" for sign in here)
            inside = not blocked or any(sign in here for sign in obstacles(on_host.get(host, [])))
            ranks = tuple(at.rank for at in on_host.get(host, ()) if at.physical in devices)
            findings.append(
                Finding(
                    HARDWARE, ranks, None, hosts=(host,), devices={host: devices}, dropped=(host,), signs=tuple(here),
                    symptom="blocked" if blocked else "degraded", stage="host" if inside else "pairs",
                )
            )  # fmt: skip
    return findings


def _attached(finding: Finding, signs: dict[str, list[HealthEvent]]) -> tuple[HealthEvent, ...]:
    """A finding without devices is about whole hosts. In a wide group, some device always has a note."""
    near = [
        sign
        for host in finding.hosts
        for sign in signs.get(host, ())
        if {*sign.devices} & {*finding.devices.get(host, sign.devices)}
        and (sign.weight != "note" or len(finding.hosts) <= 2)
    ]
    return tuple(sorted(near, key=lambda sign: sign.weight == "note")[:_MOST_ATTACHED])


def explained(
    diagnosis: Diagnosis, signs: Sequence[HealthEvent], locations: Iterable[RankLocation], obstacles: Obstacles
) -> Diagnosis:
    """Attaches the signs to the measured findings. A fault that explains none of them becomes a finding of its own."""
    # A blocked device was kept out of the groups that it would have spoiled, so it explains nothing.
    causes = _by_host(sign for sign in signs if not sign.unused and sign.weight != "blocks")
    measured = [replace(each, signs=_attached(each, causes)) for each in diagnosis.findings if each.kind != HARDWARE]
    told = {sign for each in measured for sign in each.signs if sign.host in each.dropped and sign.weight != "note"}
    own = hardware_findings([sign for sign in signs if sign not in told], locations, obstacles)
    states = {host: replace(diagnosis.hosts.get(host, HostState("bad")), state="bad") for f in own for host in f.hosts}
    return replace(diagnosis, findings=[*own, *measured], hosts=diagnosis.hosts | states)
