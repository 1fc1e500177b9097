"""Finds the health events in the readings of npu-smi and hccn_tool. What was not read is neither good nor bad."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from statistics import median_low
from typing import Any, TypeVar

from hccl_bench.base.units import format_ranks
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.servers import needs_roce_ports
from hccl_bench.hardware.tools.hccn_tool import COUNTERS
from hccl_bench.hardware.tools.inspection import TOPICS
from hccl_bench.hardware.tools.readings import DeviceReading, HostReading, LinkHistory, PortReading
from hccl_bench.store.hardware_record import (
    HardwareRecord,
    HealthEvent,
    HostHardware,
    StoredCard,
    StoredSwitch,
    Unchecked,
    Weight,
)
from hccl_bench.store.run_folder import Dataset

Readings = Mapping[str, HostReading]  # by host
Place = tuple[str, int]  # a host and a physical device

_WEIGHTS: tuple[Weight, ...] = ("blocks", "fault", "note")
_HEALTH_WEIGHTS: dict[str, Weight] = {"Critical": "fault", "Alarm": "fault", "Warning": "note", "UNKNOWN": "note"}
# The driver calls these warnings, but the vendor's scheduler resets or isolates the chip for them.
_SERIOUS_WARNING = re.compile(r"80818C00|8C1[79D]A005|8C(0[468ACE]|1[02]|46)4E00", re.IGNORECASE)
_RECENT_SECONDS, _DAY_SECONDS = 3600, 86400
_OFTEN_IN_A_DAY, _OFTEN_BEYOND_PEERS = 3, 10  # times that a link went down
_NO_PROBE_FAILURE = (None, "Success", "Init", "Detect ip set", "Unknown")
_FULL_LANES = 4  # of an HCCS link
_PROCESSES_NAMED = 3
# These counters show damage on the device's own links. Resends and pauses also depend on the partners and the load.
_DAMAGE = ("link_downs", "damaged_frames", "hccs_errors")

Value = TypeVar("Value", bound=Hashable)
Reading = TypeVar("Reading", DeviceReading, PortReading)


def _usual(values: Iterable[Value]) -> Value | None:
    """Returns the commonest value, and of equally common ones the first."""
    return next((value for value, _ in Counter(values).most_common(1)), None)


def _devices(readings: Readings) -> dict[Place, DeviceReading]:
    return {(host, number): device for host, own in readings.items() for number, device in own.devices.items()}


@dataclass(frozen=True)
class _Subject:
    """A device, or one of its ports."""

    place: Place
    port: str = ""
    unused: bool = False
    switch_port: str = ""

    def event(self, kind: str, weight: Weight, **facts: Any) -> HealthEvent:
        # A link that comes and goes is cabled, so it counts whether or not this job needs it.
        unused = self.unused and not (kind in ("flaps", "earlier_flaps") and weight == "fault")
        facts |= {"port": self.port, "unused": unused, "switch_port": self.switch_port}
        given = {name: value for name, value in facts.items() if value}
        host, number = self.place
        return HealthEvent(kind=kind, weight="note" if unused else weight, host=host, devices=(number,), **given)


@dataclass(frozen=True)
class _Port:
    subject: _Subject
    reading: PortReading


def _ports(readings: Readings, needed: Collection[Place]) -> list[_Port]:
    return [
        _Port(_Subject(place, name, not name and place not in needed, _switch_port(port)), port)
        for place, device in _devices(readings).items()
        for name, port in device.ports.items()
    ]


def _switch_port(port: PortReading) -> str:
    return f"{port.neighbor.name} {port.neighbor.port}".strip() if port.neighbor else ""


def state_events(readings: Readings, needed: Collection[Place]) -> list[HealthEvent]:
    """Returns what is wrong at one moment. `needed` are the devices whose RoCE ports the job needs."""
    devices, ports = _devices(readings), _ports(readings, needed)
    events = [event for place, device in devices.items() for event in _health(_Subject(place), device)]
    events += [*_hccs(devices), *_tls(devices), *_addresses(ports), *_speeds(ports), *_earlier_flaps(ports)]
    events += _ports_down_on_950([port for port in ports if port.subject.port])
    return events + [event for port in ports if not port.subject.port for event in _link(port.subject, port.reading)]


def _health(subject: _Subject, device: DeviceReading) -> Iterator[HealthEvent]:
    if weight := _HEALTH_WEIGHTS.get(device.health or ""):
        text = f"{device.health} ({device.health_detail})" if device.health_detail else str(device.health)
        yield subject.event("health", "fault" if _SERIOUS_WARNING.search(text) else weight, text=text)
    for process in (device.strangers or [])[:_PROCESSES_NAMED]:
        yield subject.event("process", "fault", text=f"{process.pid} {process.name}".strip(), value=process.memory_mb)


def _ports_down_on_950(ports: list[_Port]) -> Iterator[HealthEvent]:
    """Yields the ports that should be up. Nothing tells which are cabled, and a host's devices use different ones.

    So a port is a fault only if it is up on the same device of most other hosts. With no other host to compare with,
    it is a note if it is up on most of the host's devices.
    """
    across_hosts: dict[tuple[int, str], Counter[bool]] = {}
    inside_host: dict[tuple[str, str], Counter[bool]] = {}
    for port in ports:
        (host, device), name = port.subject.place, port.subject.port
        across_hosts.setdefault((device, name), Counter())[bool(port.reading.up)] += 1
        inside_host.setdefault((host, name), Counter())[bool(port.reading.up)] += 1
    for subject in (port.subject for port in ports if not port.reading.up):
        host, device = subject.place
        across, inside = across_hosts[device, subject.port], inside_host[host, subject.port]
        if across[True] >= across[False]:  # this port itself is among those that are down
            yield subject.event("port_down", "fault")
        elif across.total() == 1 and inside[True] > inside[False]:
            yield subject.event("port_down", "note")


def _earlier_flaps(ports: list[_Port]) -> Iterator[HealthEvent]:
    """Yields the links that went down in the last hour. That is a fault if they do so often.

    The count alone says little, since it grows from the host's start, and with every restart of a switch.
    """
    histories = [(port.subject, history) for port in ports if (history := port.reading.history)]
    usual = median_low([history.downs or 0 for _, history in histories] or [0])
    for subject, history in histories:
        ages = [history.now - at for at in history.down_at if history.now is not None and at <= history.now]
        if ages and min(ages) <= _RECENT_SECONDS:
            count, today = history.downs or len(ages), sum(age <= _DAY_SECONDS for age in ages)
            often = today >= _OFTEN_IN_A_DAY or count >= usual + _OFTEN_BEYOND_PEERS
            minutes = str(max(round(min(ages) / 60), 1))
            yield subject.event("earlier_flaps", "fault" if often else "note", value=count, text=minutes)


def _hccs(devices: Mapping[Place, DeviceReading]) -> Iterator[HealthEvent]:
    """Yields the faults of HCCS. A link without lanes may be unused, so devices are compared with each other."""
    read = {place: device.hccs for place, device in devices.items() if device.hccs}
    working = {place: sum(map(bool, hccs.lanes)) for place, hccs in read.items()}
    usual = _usual(sorted(working.values(), reverse=True))
    for place, hccs in read.items() if usual else ():
        subject = _Subject(place)
        narrow = {link: lanes for link, lanes in enumerate(hccs.lanes) if 0 < lanes < _FULL_LANES}
        for lanes in sorted(set(narrow.values())):
            links = format_ranks(link for link in narrow if narrow[link] == lanes)
            yield subject.event("hccs_lanes", "fault", text=links, value=lanes, usual=_FULL_LANES)
        if working[place] < (usual or 0):
            yield subject.event("hccs_links", "fault", value=working[place], usual=usual)
        elif not hccs.healthy and not narrow:
            yield subject.event("hccs_health", "fault")


def _tls(devices: Mapping[Place, DeviceReading]) -> Iterator[HealthEvent]:
    switches = {place: device.tls for place, device in devices.items() if device.tls is not None}
    usual = _usual(switches.values())
    for place, switch in switches.items():
        if switch != usual:
            yield _Subject(place).event("tls_on" if switch else "tls_off", "blocks")


def _addresses(ports: list[_Port]) -> Iterator[HealthEvent]:
    used = [(port.subject, port.reading.address) for port in ports if not port.subject.unused and port.reading.address]
    usually_six = _usual(":" in address for _, address in used)
    owners: dict[str, list[Place]] = {}
    for subject, address in used:
        owners.setdefault(address, []).append(subject.place)
    for subject, address in used:
        if other := next((place for place in owners[address] if place != subject.place), None):
            yield subject.event("same_address", "blocks", text=f"{address} {other[0]}", value=other[1])
        elif (":" in address) != usually_six:
            yield subject.event("address_family", "blocks", text=address)
    yield from (port.subject.event("no_address", "blocks") for port in ports if port.reading.address == "")


def _speeds(ports: list[_Port]) -> Iterator[HealthEvent]:
    speeds = [(port.subject, port.reading.speed_mbit) for port in ports if port.reading.speed_mbit]
    usual = _usual(sorted((speed for _, speed in speeds), reverse=True)) or 0
    yield from (
        subject.event("slow_port", "fault", value=speed, usual=usual) for subject, speed in speeds if speed < usual
    )


def _link(subject: _Subject, port: PortReading) -> Iterator[HealthEvent]:
    if port.up is False:
        yield subject.event("port_down", "blocks")
    elif port.probe not in _NO_PROBE_FAILURE:  # the address that it pings may never have been set up
        yield subject.event("probe", "note", text=port.probe)
    if not (optics := port.optics):
        return
    if port.up is False and not optics.present:  # a copper cable needs none
        yield subject.event("no_module", "note")
    for kind, lanes in (("dim_in", optics.dim_in), ("dim_out", optics.dim_out), ("too_bright", optics.too_bright)):
        if lanes:
            yield subject.event(kind, "fault", text=format_ranks(lanes))
    if optics.signal_lost and not (optics.dim_in or optics.dim_out):  # the flag may be left from an earlier loss
        yield subject.event("signal_lost", "note")


def run_events(
    before: Readings, after: Readings, needed: Collection[Place], ended: datetime, seconds: float
) -> list[HealthEvent]:
    """Returns what happened during a run of this length. Without a reading `before`, only a link's history tells."""
    earlier = _devices(before)
    events: list[HealthEvent] = []
    for port in _ports(after, needed):
        old = earlier.get(port.subject.place, DeviceReading()).ports.get(port.subject.port, PortReading())
        subject = replace(port.subject, switch_port=port.subject.switch_port or _switch_port(old))
        if port.reading.history:
            events += _flaps(subject, old.history, port.reading.history, ended, seconds)
        for kind, names in COUNTERS.items():
            counts = [((old.counters or {}).get(name), (port.reading.counters or {}).get(name)) for name in names]
            # The largest, since one packet may be in several counters.
            if grown := max(_growth(*pair) for pair in counts):
                events.append(subject.event(kind, "note", value=grown))
    for place, device in _devices(after).items():
        if (new := device.hccs) and (first := earlier.get(place, DeviceReading()).hccs):
            growths = {"hccs_retries": (first.retries, new.retries), "hccs_errors": (first.errors, new.errors)}
            events += [
                _Subject(place).event(kind, "note", value=_growth(*pair))
                for kind, pair in growths.items()
                if _growth(*pair)
            ]
    return events


def _growth(old: int | None, new: int | None) -> int:
    """Returns how much a counter grew. One that fell was cleared, and gives 0."""
    return 0 if old is None or new is None else max(new - old, 0)


def _flaps(
    subject: _Subject, old: LinkHistory | None, new: LinkHistory, ended: datetime, seconds: float
) -> Iterator[HealthEvent]:
    if old:
        downs = sorted((Counter(new.down_at) - Counter(old.down_at)).elements())
    else:
        downs = sorted(at for at in new.down_at if new.now is not None and 0 <= new.now - at < seconds)
    # The count wins where there is one, since the dates move when the device's clock is set.
    counted = old and old.downs is not None and new.downs is not None
    if count := _growth(old.downs, new.downs) if old and counted else len(downs):
        ages = [] if new.now is None else [new.now - at for at in downs]
        times = tuple(ended - timedelta(seconds=age) for age in ages if 0 <= age <= seconds + 60)
        yield subject.event("flaps", "fault", value=count, times=times)


def updated(before: Readings, after: Readings) -> dict[str, HostReading]:
    """Returns the later readings, with what only the earlier ones have.

    A link keeps its earlier history, since `run_events` reports what happened in between.
    """

    def filled(old: Reading, new: Reading) -> Reading:
        return replace(old, **{name: value for name, value in vars(new).items() if value is not None})

    def port(old: PortReading, new: PortReading) -> PortReading:
        return replace(filled(old, new), history=old.history or new.history)

    def device(old: DeviceReading, new: DeviceReading) -> DeviceReading:
        ports = old.ports | {name: port(old.ports.get(name, own), own) for name, own in new.ports.items()}
        # Only the counters need both readings. For the rest, a lack of time leaves the earlier one valid.
        missed = {topic: why for topic, why in new.unchecked.items() if why != "late" or topic == "counters"}
        hung = {topic: why for topic, why in missed.items() if why == "hung"}
        return replace(filled(old, new), ports=ports, unchecked=missed | old.unchecked | hung)

    hosts = dict(before)
    for host, new in after.items():
        old = before.get(host, new)
        devices = {number: device(old.devices.get(number, own), own) for number, own in new.devices.items()}
        hosts[host] = replace(old, devices=old.devices | devices)
    return hosts


def merged(events: Iterable[HealthEvent]) -> list[HealthEvent]:
    """Joins equal events on a host's devices into one, and puts the most serious first.

    Of two events of a kind on one device, the later one counts.
    """
    latest = {
        (
            event.host,
            event.devices,
            event.port,
            event.kind,
            event.text if event.kind in ("process", "hccs_lanes", "high_count") else "",
        ): event
        for event in events
    }
    devices: dict[HealthEvent, list[int]] = {}
    for event in latest.values():
        devices.setdefault(event.model_copy(update={"devices": ()}), []).extend(event.devices)
    joined = (event.model_copy(update={"devices": tuple(sorted(numbers))}) for event, numbers in devices.items())
    return sorted(joined, key=_importance)


def _importance(event: HealthEvent) -> tuple[int, bool, bool, int]:
    """Orders events by weight, and counters by size. Congestion comes last, since a busy network always has some."""
    counted = event.kind in COUNTERS
    return _WEIGHTS.index(event.weight), counted, event.kind == "congestion", -event.value * counted


def faults_of(run: Dataset) -> list[HealthEvent]:
    return [event for event in run.record.hardware.events if event.weight != "note"] if run.record.hardware else []


def stops(
    event: HealthEvent, group: Sequence[RankLocation], family: str, settings: Mapping[str, str], odd: Collection[Place]
) -> bool:
    """Says whether a group cannot work because of this event. `odd` are all devices whose TLS differs from most."""
    if event.weight != "blocks" or not any(at.host == event.host and at.physical in event.devices for at in group):
        return False
    if event.kind.startswith("tls"):
        return any((at.host, at.physical) not in odd for at in group)
    return needs_roce_ports(family, group, settings)


def counter_totals(device: DeviceReading) -> dict[str, int]:
    """Returns what a device has counted on all its ports, by kind. A kind is left out unless every port told it."""
    ports = device.ports.values()
    counts: dict[str, list[int | None]] = {
        "link_downs": [port.history.downs if port.history else None for port in ports],
        "hccs_errors": [device.hccs.errors if device.hccs else None],
        "hccs_retries": [device.hccs.retries if device.hccs else None],
    }
    for kind, names in COUNTERS.items():  # the largest, since one packet may be in several counters
        read = (port.counters or {} for port in ports)
        counts[kind] = [max((own[name] for name in names if name in own), default=None) for own in read]
    return {kind: sum(filter(None, own)) for kind, own in counts.items() if own and None not in own}


def host_hardware(reading: HostReading) -> HostHardware:
    """Returns a host's cards and versions, and what could not be checked on it."""
    devices: dict[tuple[str, str, tuple[str, ...]], list[int]] = {}
    for number, device in reading.devices.items():
        topics: dict[tuple[str, str], list[str]] = {}
        for topic in TOPICS:
            if why := device.unchecked.get(topic):
                topics.setdefault((TOPICS[topic], why), []).append(topic)
        for (tool, reason), names in topics.items():
            devices.setdefault((tool, reason, tuple(names)), []).append(number)
    cards = reading.cards
    roce = {number: device.ports[""] for number, device in reading.devices.items() if "" in device.ports}
    neighbors = {number: port.neighbor for number, port in roce.items() if port.neighbor}
    light = {number: port.optics.weakest_in_mw for number, port in roce.items() if port.optics and port.optics.present}
    totals = {number: counter_totals(device) for number, device in reading.devices.items()}
    return HostHardware(
        cards=[StoredCard(**{name: getattr(card, name) for name in StoredCard.model_fields}) for card in cards],
        driver=next((card.driver for card in cards if card.driver), reading.driver),
        firmware=sorted({card.firmware for card in cards} - {""} or {reading.firmware} - {""}),
        unchecked=[
            Unchecked(tool=tool, why=why, topics=names, devices=tuple(numbers))
            for (tool, why, names), numbers in devices.items()
        ],
        roce_up={number: port.up for number, port in roce.items() if port.up is not None},
        switches={
            number: StoredSwitch(chassis=each.chassis, name=each.name)
            for number, each in neighbors.items()
            if each.chassis or each.name
        },
        light_mw={number: power for number, power in light.items() if power is not None},
        counters={kind: {n: own[kind] for n, own in totals.items() if kind in own} for kind in _DAMAGE},
    )


def host_switches(record: HardwareRecord | None) -> dict[str, str]:
    """Returns the name of each host's switch, by LLDP. Hosts with the same name share their switches.

    A host whose devices are on several switches gets all their names, joined by '+'. It is grouped with the hosts that
    most of its ports agree with, so a port that is down or miscabled does not set it apart. A host is left out if
    none of its ports told its switch.
    """
    cabling = {
        host: frozenset((device, switch.chassis or switch.name) for device, switch in own.switches.items())
        for host, own in (record.hosts if record else {}).items()
        if own.switches
    }
    switches = (switch for own in (record.hosts if record else {}).values() for switch in own.switches.values())
    names = {switch.chassis or switch.name: switch.name for switch in switches}
    uses = Counter(names.values())
    titles = {key: name if name and uses[name] == 1 else f"{name} {key}".strip() for key, name in names.items()}
    hosts_with, usual, groups = Counter(cabling.values()), list[frozenset[tuple[int, str]]](), {}
    for ports in sorted(hosts_with, key=lambda each: (-len(each), -hosts_with[each], sorted(each))):
        group = next((each for each in usual if 2 * len(each & ports) > len(ports)), None)
        if group is None:
            usual.append(group := ports)
        groups[ports] = "+".join(sorted({titles[key] for _, key in group}))
    return {host: groups[ports] for host, ports in cabling.items()}
