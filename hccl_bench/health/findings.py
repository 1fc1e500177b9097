"""Makes the findings that need no search: those of the rendezvous, of the vendor's tools, and of the fabric."""

from collections.abc import Callable, Iterable, Sequence

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.ranks.launchers.ssh import may_be_the_leads_fault
from hccl_bench.ranks.rendezvous.members import LeftOut
from hccl_bench.store.diagnosis_record import Diagnosis, Fabric, Finding
from hccl_bench.store.hardware_record import HealthEvent

SLOW_FABRIC = 1.5  # below this ratio, sets of hosts may differ by design
_MOST_ATTACHED = 8

Obstacles = Callable[[Sequence[RankLocation]], list[HealthEvent]]  # gives the events that stop a group from working


def roll_call_findings(left_out: Iterable[LeftOut]) -> list[Finding]:
    return [
        Finding(
            kind="roll_call", symptom=why, stage="roll_call", hosts=(host,), dropped=(host,), cause=cause, hint=hint
        )
        for host, why, cause, hint in left_out
    ]


def spare_unreached(findings: Sequence[Finding], hosts: int) -> list[Finding]:
    """Marks the findings about hosts that the lead could not reach, where the cause may as well be the lead's.

    That is so if ssh could not log in, or if most of the job's `hosts` were cut off.
    """

    def is_cut_off(finding: Finding) -> bool:
        return finding.symptom in ("lost", "gone") and "killed, or cut off" in finding.cause

    cut_off = {host for finding in filter(is_cut_off, findings) for host in finding.dropped}
    most = len(cut_off) > max(hosts / 2, 1)
    return [
        each.model_copy(update={"hint": "lead"})
        if (most and is_cut_off(each)) or (each.symptom == "absent" and may_be_the_leads_fault(each.cause))
        else each
        for each in findings
    ]


def _by_host(events: Iterable[HealthEvent]) -> dict[str, list[HealthEvent]]:
    hosts: dict[str, list[HealthEvent]] = {}
    for event in events:
        hosts.setdefault(event.host, []).append(event)
    return hosts


def hardware_findings(
    events: Sequence[HealthEvent], locations: Iterable[RankLocation], obstacles: Obstacles = lambda group: []
) -> list[Finding]:
    """Returns a finding for each set of a host's devices that has a fault, with the notes on those devices.

    A blocked finding has the first stage of the search that its ranks cannot take part in.
    """
    on_host: dict[str, list[RankLocation]] = {}
    for at in locations:
        on_host.setdefault(at.host, []).append(at)
    findings = []
    for host, own in _by_host(event for event in events if not event.unused).items():
        for devices in dict.fromkeys(event.devices for event in own if event.weight != "note"):
            here = [e for e in own if e.devices == devices or (e.weight == "note" and {*e.devices} & {*devices})]
            blocked = any(event.weight == "blocks" for event in here)
            inside = not blocked or any(event in here for event in obstacles(on_host.get(host, [])))
            findings.append(
                Finding(
                    kind="hardware",
                    symptom="blocked" if blocked else "degraded",
                    stage="host" if inside else "pairs",
                    ranks=tuple(at.rank for at in on_host.get(host, ()) if at.physical in devices),
                    hosts=(host,),
                    devices={host: devices},
                    dropped=(host,),
                    events=tuple(here),
                )
            )
    return findings


def _events_near(finding: Finding, events: dict[str, list[HealthEvent]]) -> tuple[HealthEvent, ...]:
    """Returns the events on a finding's devices. A wide group gets no notes, since some device always has one."""
    near = [
        event
        for host in finding.hosts
        for event in events.get(host, ())
        if {*event.devices} & {*finding.devices.get(host, event.devices)}
        and (event.weight != "note" or len(finding.hosts) <= 2)
    ]
    return tuple(sorted(near, key=lambda event: event.weight == "note")[:_MOST_ATTACHED])


def with_hardware(diagnosis: Diagnosis, events: Sequence[HealthEvent], locations: Iterable[RankLocation]) -> Diagnosis:
    """Attaches the events to the measured findings. A fault that explains none of them is a finding of its own."""
    if not events:
        return diagnosis
    # A blocked device was kept out of the groups that it would have spoiled, so it explains nothing.
    causes = _by_host(event for event in events if not event.unused and event.weight != "blocks")
    measured = [
        each.model_copy(update={"events": _events_near(each, causes)})
        for each in diagnosis.findings
        if each.kind != "hardware"
    ]
    told = {e for each in measured for e in each.events if e.host in each.dropped and e.weight != "note"}
    stages = {(each.hosts, each.ranks): each.stage for each in diagnosis.findings if each.kind == "hardware"}
    own = [
        each.model_copy(update={"stage": stages.get((each.hosts, each.ranks), each.stage)})
        for each in hardware_findings([event for event in events if event not in told], locations)
    ]
    return diagnosis.model_copy(update={"findings": [*own, *measured]})


def fabric_finding(seen: Fabric) -> Finding:
    """Returns the finding for what was seen. Of a split, it drops every side but the first."""
    apart = seen.sets[1:] if seen.symptom == "split" else ()
    return Finding(
        kind="fabric",
        stage="pairs",
        hosts=tuple(host for hosts in seen.sets for host in hosts),
        dropped=tuple(host for hosts in apart for host in hosts),
        **{name: getattr(seen, name) for name in Fabric.model_fields},
    )


def sort_fabric(diagnosis: Diagnosis, min_under_load: float | None = None) -> tuple[list[Finding], list[Finding]]:
    """Returns what was seen of the fabric as findings, and as remarks. `min_under_load` is a share of 1."""
    seen, share = list(diagnosis.fabric), diagnosis.under_load
    too_little = bool(min_under_load and share and share < min_under_load)
    if share and too_little and not any(each.symptom == "congested" for each in seen):
        seen.append(Fabric(symptom="congested", sets=diagnosis.sets or (tuple(diagnosis.hosts),), ratio=1 / share))
    findings: list[Finding] = []
    remarks: list[Finding] = []
    for each in seen:
        fails = {"slow": (each.ratio or 0) >= SLOW_FABRIC, "congested": too_little}.get(each.symptom, True)
        (findings if fails else remarks).append(fabric_finding(each))
    return findings, remarks
