"""Lays out what `doctor --hardware` saw. Hosts that look the same share a row, so a large fleet stays short."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from hccl_bench.base.units import format_ranks
from hccl_bench.doctor.fleet import STATES, Fleet, FleetHost
from hccl_bench.documents.document import Block, Bullets, Check, Details, Document, Gauge, Paragraph, Table, Tone
from hccl_bench.documents.language import labelled, prose, tr
from hccl_bench.faults.hardware_page import card_blocks
from hccl_bench.faults.hardware_text import by_place, cause_text, event_sentences, unchecked_lines
from hccl_bench.faults.health_events import merged
from hccl_bench.health.finding_kinds import host_ranges
from hccl_bench.store.hardware_record import HardwareRecord, HealthEvent

_MOST_ROWS, _MOST_LINES = 20, 12
_LONGEST_NAMES = 16  # characters, so that a row fits in a terminal
_MOST_SWITCH_PORTS = 4  # that are named for one kind of event; so many point to the switch
_UNREAD = "?"
# Each column's topics with the main one first, and its kinds of event. Any other kind is about the ports.
_COLUMNS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "ports": (("link", "address", "tls", "speed"), ()),
    "flaps": ((), ("earlier_flaps",)),
    "counters": (("counters",), ("high_count",)),
    "optics": (("optics",), ("no_module", "dim_in", "dim_out", "too_bright", "signal_lost")),
    "health": (("health", "hccs"), ("health", "hccs_lanes", "hccs_links", "hccs_health", "few_devices")),
    "versions": ((), ("other_driver", "other_firmware")),
    "processes": (("processes",), ("process",)),
}
_COLUMN_OF = {kind: column for column, (_, kinds) in _COLUMNS.items() for kind in kinds}


def fleet_document(fleet: Fleet) -> Document:
    hardware = {host.name: host.hardware for host in fleet.hosts if not host.absence}
    unchecked = unchecked_lines(hardware)
    blocks = [
        *_table(fleet.hosts),
        *_folded(_odd_lines(fleet.hosts)),
        *_folded(list(_process_lines(fleet.hosts))),
        *_folded(unchecked),
        *card_blocks({name: own for name, own in hardware.items() if own.cards}),
    ]
    tone: Tone = "bad" if not fleet.passed else "unsure" if unchecked or any(h.events for h in fleet.hosts) else "good"
    record = HardwareRecord(hosts=hardware, events=[event for host in fleet.hosts for event in host.events])
    data = {
        "passed": fleet.passed,
        "host_states": list(map(_host_data, fleet.hosts)),
        "not_checked": unchecked,
        "hardware": record.model_dump(mode="json", by_alias=True),
    }
    checks = [Check(f"host {h.name}", "passed" if h.state == "good" else "failed", _reason(h)) for h in fleet.hosts]
    return Document(tr("Hardware"), blocks, _verdict(fleet, bool(unchecked)), tone, checks, data, list(_gauges(fleet)))


def _is_unread(host: FleetHost, column: str) -> bool:
    devices = host.reading.devices.values()
    if column == "versions":
        return not (host.hardware.driver and host.hardware.firmware)
    if column == "flaps":  # without the device's clock, nothing says how recent they are
        histories = [port.history for device in devices for port in device.ports.values()] or [None]
        return any(not each or (each.down_at and each.now is None) for each in histories)
    main, *others = _COLUMNS[column][0]
    missed = {topic: why for device in devices for topic, why in device.unchecked.items()}
    return not devices or main in missed or any(missed.get(topic, "unsupported") != "unsupported" for topic in others)


def _cell(host: FleetHost, column: str) -> str:
    events = [event for event in host.events if _COLUMN_OF.get(event.kind, "ports") == column]
    faults = [event for event in events if event.weight != "note"]
    unread = _UNREAD if _is_unread(host, column) else ""
    if not events:
        return unread or (tr("none") if column in ("flaps", "processes") else tr("OK"))
    devices = sorted({device for event in faults or events for device in event.devices})
    text = tr("dev {numbers}", numbers=format_ranks(devices)) if devices else tr("differs")
    return (text if faults else f"({text})") + unread


def _names_or_count(hosts: Sequence[FleetHost]) -> str:
    """The sentences below the table name the odd hosts in full."""
    names = host_ranges([host.name for host in hosts])
    return tr("{count} hosts", count=len(hosts)) if hosts[1:] and len(names) > _LONGEST_NAMES else names


def _table(hosts: Sequence[FleetHost]) -> Iterator[Block]:
    alike: dict[tuple[str, ...], list[FleetHost]] = {}
    for host in hosts:
        cells = [tr("absent"), *[""] * (len(_COLUMNS) - 1)] if host.absence else [_cell(host, c) for c in _COLUMNS]
        alike.setdefault((host.state, *cells), []).append(host)
    # Among hosts of one state, the rarer look is the more telling.
    groups = sorted(alike.items(), key=lambda each: (STATES.index(each[0][0]), not each[1][0].absence, len(each[1])))
    rows = [[_names_or_count(own), *cells] for (_, *cells), own in groups]
    header = [tr("hosts"), tr("ports"), tr("flaps"), tr("counters"), tr("optics"), tr("health"), tr("versions")]
    header, align, bad = [*header, tr("processes")], "<" * len(rows[0]), sum(key[0] == "bad" for key in alike)
    yield Table(header, rows[:_MOST_ROWS], align, range(min(bad, _MOST_ROWS)))
    if more := rows[_MOST_ROWS:]:
        yield Paragraph(tr("The page and the JSON list {count:,} more.", count=len(more)), quiet=True)
        yield Details(tr("The other rows"), [Table(header, more, align, range(max(bad - _MOST_ROWS, 0)))])
    cells = [cell for row in rows for cell in row[1:]]
    legend = [
        tr("What is in brackets is only a remark.") if any("(" in cell for cell in cells) else "",
        tr("? means that it could not be read.") if any(_UNREAD in cell for cell in cells) else "",
    ]
    if any(legend):
        yield Paragraph(prose(legend), quiet=True)


def _folded(lines: Sequence[str]) -> Iterator[Block]:
    if lines:
        yield Bullets(lines[:_MOST_LINES])
    if more := lines[_MOST_LINES:]:
        yield Paragraph(tr("The page and the JSON list {count:,} more.", count=len(more)), quiet=True)
        yield Details(tr("More of what the tools show"), [Bullets(more)])


def _odd_lines(hosts: Sequence[FleetHost]) -> list[str]:
    """Says what is odd, apart from the processes. Hosts with the same events share a sentence, and faults are first."""
    absent: dict[str, list[str]] = {}
    alike: dict[tuple[HealthEvent, ...], list[str]] = {}
    counts = Counter(event.kind for host in hosts for event in host.events if event.switch_port)
    common = {kind for kind, count in counts.items() if count > _MOST_SWITCH_PORTS}
    for host in hosts:
        if host.absence:
            absent.setdefault(host.absence, []).append(host.name)
        odd = (event for event in host.events if event.kind != "process")
        for events in by_place(
            merged(e.model_copy(update={"switch_port": ""}) if e.kind in common else e for e in odd)
        ):
            alike.setdefault(tuple(event.model_copy(update={"host": ""}) for event in events), []).append(host.name)
    ordered = sorted(alike.items(), key=lambda each: (each[0][0].weight == "note", len(each[1])))
    return [
        *(_absence(host_ranges(names), cause) for cause, names in absent.items()),
        *(
            event_sentences([event.model_copy(update={"host": host_ranges(names)}) for event in events])
            for events, names in ordered
        ),
    ]


def _absence(names: str, cause: str) -> str:
    return labelled(names, tr("absent; {cause}.", cause=cause.rstrip(". ")))


def _process_lines(hosts: Sequence[FleetHost]) -> Iterator[str]:
    """A job that hangs has a process on every device, so each name gets one sentence, with one example."""
    by_name: dict[str, list[HealthEvent]] = {}
    for event in (event for host in hosts for event in host.events if event.kind == "process"):
        by_name.setdefault(event.text.partition(" ")[2], []).append(event)
    for events in by_name.values():
        names = list(dict.fromkeys(event.host for event in events))
        others = tr("Processes of this name are on {hosts}.", hosts=host_ranges(names)) if events[1:] else ""
        yield prose([tr("{sentence}.", sentence=cause_text(events[:1])), others])


def _verdict(fleet: Fleet, unchecked: bool) -> str:
    names: dict[str, list[str]] = {}
    for host in fleet.hosts:
        names.setdefault("absent" if host.absence else host.state, []).append(host.name)
    total, good = len(fleet.hosts), len(names.get("good", ()))
    if total == 1:
        first = tr("Nothing is wrong in what was read on {host}.", host=fleet.hosts[0].name) if good else ""
    else:
        first = tr("Nothing is wrong in what was read on {good:,} of {total:,} hosts.", good=good, total=total)
    labels = {
        "absent": tr("Absent"),
        "bad": tr("With a fault"),
        "untested": tr("Not fully read"),
        "occupied": tr("With only a process on a device"),
    }
    parts = [
        tr("{sentence}.", sentence=labelled(label, host_ranges(names[key])))
        for key, label in labels.items()
        if key in names
    ]
    gaps = tr("Some things were not checked.") if unchecked and "untested" not in names else ""
    return prose([first if good else "", *parts, gaps])


def _reason(host: FleetHost) -> str:
    said = [_absence(host.name, host.absence)] if host.absence else map(event_sentences, by_place(host.events))
    return prose([*said, *unchecked_lines({host.name: host.hardware})])


def _host_data(host: FleetHost) -> dict[str, Any]:
    unread = [column for column in _COLUMNS if _is_unread(host, column)]
    return {"host": host.name, "state": host.state, "reason": _reason(host), "unread": unread}


def _gauges(fleet: Fleet) -> Iterator[Gauge]:
    counts = Counter(host.state for host in fleet.hosts)
    for state in STATES:
        yield Gauge("hardware_hosts", "The number of hosts in each state.", counts[state], {"state": state})
    for host in fleet.hosts:
        labels = {"host": host.name}
        meaning = "1 if npu-smi and hccn_tool were read, and show no fault and no process."
        yield Gauge("hardware_host_good", meaning, host.state == "good", labels)
        yield Gauge("hardware_host_bad", "1 for a host that is absent, or has a fault.", host.state == "bad", labels)
