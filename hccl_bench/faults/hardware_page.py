"""The hardware's part of a page: what is amiss, what was not checked, and each host's cards, driver and firmware."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

from hccl_bench.documents.coverage_blocks import some_names
from hccl_bench.documents.document import Block, Bullets, Details, Heading, Paragraph, Table
from hccl_bench.documents.language import comma_list, prose, tr
from hccl_bench.faults.hardware_text import by_place, cause_text, event_sentences, place_text, unchecked_lines
from hccl_bench.faults.health_events import faults_of
from hccl_bench.store.hardware_record import HardwareRecord, HealthEvent, HostHardware
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.soak_log import Event

_MOST_SHOWN, _MOST_FOLDED, _MOST_PLACES = 8, 2000, 4
_SLACK_SECONDS = 7  # a device's dates have whole seconds, and the hosts' answers take a few more
_RESEND_SECONDS = 4  # RoCE waits 4.3 s before it resends, unless HCCL_RDMA_TIMEOUT is set


def _joined(runs: Sequence[Dataset]) -> HardwareRecord:
    """Joins the records of several runs. A host's equipment comes from its latest run."""
    dated = sorted(runs, key=lambda run: run.record.started.timestamp() if run.record.started else 0)
    records = [run.record.hardware for run in dated if run.record.hardware]
    hosts = {host: own for record in records for host, own in record.hosts.items()}
    return HardwareRecord(hosts=hosts, events=[event for record in records for event in record.events])


def _in_findings(runs: Sequence[Dataset]) -> set[HealthEvent]:
    diagnoses = [run.record.diagnosis.evidence for run in runs if run.record.diagnosis]
    return {event for each in diagnoses if each for finding in each.findings for event in finding.events}


def hardware_blocks(runs: Sequence[Dataset], with_cards: bool = False, level: int = 2) -> Iterator[Block]:
    record = _joined(runs)
    if not record.hosts:
        return
    yield Heading(tr("Hardware"), level)
    told = _in_findings(runs)
    lines = list(dict.fromkeys(map(event_sentences, by_place(event for event in record.events if event not in told))))
    if told:
        yield Paragraph(tr("What npu-smi and hccn_tool show of a bad host is given with its finding."))
    if lines:
        yield Bullets(lines[:_MOST_SHOWN])
    if more := lines[_MOST_SHOWN:]:
        yield Paragraph(tr("The page and run.json list {count:,} more.", count=len(more)), quiet=True)
        yield Details(tr("More of what the tools show"), [Bullets(more[:_MOST_FOLDED])])
    unasked = [host for run in runs for host in run.record.hosts if host not in record.hosts]
    unchecked = unchecked_lines(record.hosts)
    if unasked:
        unchecked.append(tr("The hardware of {hosts} was not checked.", hosts=some_names(list(dict.fromkeys(unasked)))))
    if unchecked:
        yield Bullets(unchecked[:_MOST_SHOWN])
    elif not record.events:
        yield Paragraph(tr("npu-smi and hccn_tool show nothing amiss on the job's devices."))
    if with_cards:
        yield from card_blocks(record.hosts)


def _equipment(hardware: HostHardware) -> tuple[str, ...]:
    models = Counter(" ".join(filter(None, (card.chip, card.product))) for card in hardware.cards)
    cards = comma_list(f"{count} x {model}" for model, count in models.items())
    return tuple(each or tr("not checked") for each in (cards, hardware.driver, comma_list(hardware.firmware)))


def card_blocks(hosts: Mapping[str, HostHardware]) -> Iterator[Block]:
    """Yields the tables of equipment. Equal hosts share a row, and the rarest equipment comes first."""
    equal: dict[tuple[str, ...], list[str]] = {}
    for host, hardware in hosts.items():
        equal.setdefault(_equipment(hardware), []).append(host)
    if all(cell == tr("not checked") for equipment in equal for cell in equipment):
        return  # the lines above say so, with the cause
    header = [tr("cards"), tr("driver"), tr("firmware")]
    rows = [
        [*equipment, some_names(names)] for equipment, names in sorted(equal.items(), key=lambda each: len(each[1]))
    ]
    yield Table([*header, tr("hosts")], rows, "<<<<", range(len(rows) - 1))
    each_host = [
        [
            host,
            *_equipment(hardware),
            comma_list(f"{card.number}: {card.serial}" for card in hardware.cards if card.serial),
        ]
        for host, hardware in hosts.items()
    ]
    yield Details(tr("Each host's cards"), [Table([tr("host"), *header, tr("serial numbers")], each_host, "<<<<<")])


def hardware_verdict(run: Dataset) -> str:
    """Returns a sentence on the first fault, or '' if there is none."""
    if not (places := by_place(faults_of(run))):
        return ""
    more = tr("Further faults of the hardware: {count:,}.", count=len(places) - 1) if places[1:] else ""
    return prose([tr("{sentence}.", sentence=cause_text(places[0])), more])


def hardware_data(runs: Sequence[Dataset]) -> dict[str, Any] | None:
    record = _joined(runs)
    return record.model_dump(mode="json", by_alias=True) if record.hosts else None


def stall_cause(stall: Event, events: Sequence[HealthEvent]) -> str:
    """Says what the hardware did at the time of a soak's stall or fault, or returns ''."""
    seconds = (stall.stall_us or 0) / 1e6
    first, last = (stall.at + timedelta(seconds=each) for each in (-seconds - _SLACK_SECONDS, _SLACK_SECONDS))
    used = [event for event in events if not event.unused]
    if flapped := [event for event in used if any(first <= at <= last for at in event.times)]:
        return tr("at about that time the link went down on {places}", places=_places(flapped))
    if seconds >= _RESEND_SECONDS and (resent := [event for event in used if event.kind == "resends"]):
        return tr("a lost packet takes this long, and packets were resent by {places}", places=_places(resent))
    return ""


def _places(events: Sequence[HealthEvent]) -> str:
    places = [place_text(event.host, event.devices) for event in events]
    return tr("; ").join([*places[:_MOST_PLACES], *(["..."] if places[_MOST_PLACES:] else [])])
