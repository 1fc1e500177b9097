"""`doctor --hardware` asks npu-smi and hccn_tool on every host, and compares the hosts with each other."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hccl_bench.base.errors import UserError
from hccl_bench.faults.health_events import Place, Readings, counter_totals, host_hardware, merged, state_events
from hccl_bench.hardware.tools.inspection import NO_JOB, tool_timeout
from hccl_bench.hardware.tools.queries import NPU_SMI
from hccl_bench.hardware.tools.readings import HostReading
from hccl_bench.job.hardware_watch import read_hosts
from hccl_bench.job.start import request_or_error
from hccl_bench.plan.scenario import Request, resolve_request
from hccl_bench.ranks.launchers.ssh import may_be_the_leads_fault
from hccl_bench.ranks.rendezvous.joined_ranks import JoinedRanks
from hccl_bench.store.hardware_record import HealthEvent, HostHardware, Unchecked

# A host is occupied if nothing is wrong with it but a process, which may belong to a job that runs as it should.
State = Literal["bad", "untested", "occupied", "good"]
STATES: tuple[State, ...] = ("bad", "untested", "occupied", "good")  # the worst first
_ESSENTIAL = {"health", "link"}  # a host is not good while these topics are unread
# A counter stands out from this count on, and from this multiple of what nine in ten devices stay within.
_LEAST_COUNT, _LEAST_DOWNS, _FACTOR = 1000, 20, 10


@dataclass
class FleetHost:
    name: str
    reading: HostReading = field(default_factory=lambda: HostReading({}))
    hardware: HostHardware = field(default_factory=HostHardware)
    events: list[HealthEvent] = field(default_factory=list)  # the most serious first
    absence: str = ""  # why it never came

    @property
    def state(self) -> State:
        faults = {event.kind for event in self.events if event.weight != "note"}
        if self.absence:
            return "untested" if may_be_the_leads_fault(self.absence) else "bad"
        if faults - {"process"}:
            return "bad"
        unread = any(each.failed or _ESSENTIAL & {*(each.topics or _ESSENTIAL)} for each in self.hardware.unchecked)
        if unread or any(device.health == "UNKNOWN" for device in self.reading.devices.values()):
            return "untested"
        return "occupied" if faults else "good"


@dataclass(frozen=True)
class Fleet:
    hosts: list[FleetHost]  # the odd ones first

    @property
    def passed(self) -> bool:
        return all(host.state == "good" for host in self.hosts)


def fleet_request(flags: dict[str, Any]) -> Request | UserError:
    """Returns a request that only says how the hosts meet. Nothing of it is measured."""

    def make() -> Request:
        tool_timeout()  # so that a bad value is refused before any host is started
        return resolve_request("allreduce", flags | {"keep_going": True, "no_db": True})

    return request_or_error(make)


def ask_fleet(ranks: JoinedRanks) -> Fleet:
    readings = read_hosts(ranks, NO_JOB, tool_timeout())
    return judge_fleet(ranks.hosts, readings, {name: each.cause for name, each in ranks.left_out.items()})


def judge_fleet(names: Sequence[str], answers: Mapping[str, HostReading | None], absent: Mapping[str, str]) -> Fleet:
    """`answers` has the hosts that came, with None for those that then gave no reading. `absent` has the causes."""
    hosts = {name: FleetHost(name) for name in names}
    for name, host in hosts.items():
        if reading := answers.get(name):
            host.reading, host.hardware = reading, host_hardware(reading)
            if not reading.devices:
                unlisted = Unchecked(tool=NPU_SMI, why=reading.unlisted or "unknown")
                host.hardware = host.hardware.model_copy(update={"unchecked": [unlisted]})
        elif name in answers:
            host.hardware = HostHardware(unchecked=[Unchecked(tool="", why="silent")])
        else:
            host.absence = absent.get(name) or "it never arrived"
    for alike in _by_chip([host for host in hosts.values() if host.reading.devices]):
        readings = {host.name: host.reading for host in alike}
        events = state_events(readings, _ports_in_use(readings))
        flapped = {(event.host, event.devices, "link_downs") for event in events if event.kind == "earlier_flaps"}
        events += [each for each in _high_counts(readings) if (each.host, each.devices, each.text) not in flapped]
        for event in merged([*events, *_differences(alike)]):
            hosts[event.host].events.append(event)
    return Fleet(sorted(hosts.values(), key=_oddness))


def _oddness(host: FleetHost) -> tuple[int, bool, bool, bool]:
    plain = all(event.kind == "process" for event in host.events)
    return STATES.index(host.state), not host.absence, plain, not host.hardware.unchecked


def _by_chip(hosts: Sequence[FleetHost]) -> list[list[FleetHost]]:
    """Groups the hosts, since different chips rightly differ. A host whose chip is unknown joins the commonest."""
    chips = {host.name: host.reading.cards[0].chip for host in hosts if host.reading.cards}
    usual = next((chip for chip, _ in Counter(chips.values()).most_common(1)), "")
    groups: dict[str, list[FleetHost]] = {}
    for host in hosts:
        groups.setdefault(chips.get(host.name, usual), []).append(host)
    return list(groups.values())


def _ports_in_use(readings: Readings) -> set[Place]:
    """No job says which RoCE ports are needed. A port is spare only if it has no address, and nor have most others."""
    addresses = {
        (host, number): device.ports[""].address
        for host, own in readings.items()
        for number, device in own.devices.items()
        if "" in device.ports
    }
    spare = {place for place, address in addresses.items() if address == ""}
    return addresses.keys() - spare if 2 * len(spare) > len(addresses) else set(addresses)


def _high_counts(readings: Readings) -> Iterator[HealthEvent]:
    """Yields the counters that are far above the others. They count from a host's start, so they are only notes."""
    counts: dict[str, dict[Place, int]] = {}
    for host, own in readings.items():
        for number, device in own.devices.items():
            for kind, count in counter_totals(device).items():
                counts.setdefault(kind, {})[host, number] = count
    for kind, by_place in counts.items():
        usual = sorted(by_place.values())[int(0.9 * (len(by_place) - 1))]
        least = max(_LEAST_DOWNS if kind == "link_downs" else _LEAST_COUNT, _FACTOR * usual)
        for (host, number), count in by_place.items():
            if count >= least:
                facts: dict[str, Any] = {"text": kind, "value": count, "usual": usual}
                yield HealthEvent(kind="high_count", weight="note", host=host, devices=(number,), **facts)


def _differences(hosts: Sequence[FleetHost]) -> Iterator[HealthEvent]:
    """Yields the hosts that lack devices, or have other versions. Only a majority makes another driver a fault."""
    counts = Counter(len(host.reading.devices) for host in hosts)
    usual = max(counts, key=lambda count: (counts[count], count))
    for host in hosts:
        if (count := len(host.reading.devices)) < usual:
            yield HealthEvent(kind="few_devices", weight="fault", host=host.name, devices=(), value=count, usual=usual)
    for kind, versions in (
        ("other_driver", {host.name: host.hardware.driver for host in hosts}),
        ("other_firmware", {host.name: ", ".join(host.hardware.firmware) for host in hosts}),
    ):
        known = Counter(filter(None, versions.values()))
        for common, shared in known.most_common(1):
            fault = kind == "other_driver" and 2 * shared > known.total()
            for name, own in versions.items():
                if own not in ("", common):
                    text = f"{own}\n{common}"
                    yield HealthEvent(kind=kind, weight="fault" if fault else "note", host=name, devices=(), text=text)
