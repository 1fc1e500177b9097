"""A soak's summary, events and plot."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import groupby

from hccl_bench.base.units import format_number, format_size
from hccl_bench.cases.case import Curve
from hccl_bench.documents.document import Block, Bullets, Details, Document, Heading, Paragraph, Plot, Table
from hccl_bench.documents.language import comma_list, prose, tr
from hccl_bench.documents.run_blocks import provenance, provenance_facts
from hccl_bench.documents.titles import case_title, curve_title
from hccl_bench.faults.hardware_page import hardware_blocks, hardware_data, hardware_verdict, stall_cause
from hccl_bench.faults.health_events import faults_of
from hccl_bench.soak.summary import CaseHistory, case_histories
from hccl_bench.store.hardware_record import HealthEvent
from hccl_bench.store.run_folder import JOURNAL_FILE, Dataset
from hccl_bench.store.soak_log import Event, SoakLog, curve_of, read_soak
from hccl_bench.timing.soak import STALL_FACTOR, STALL_SECONDS

_EVENTS_IN_VIEW = 5  # of each kind
_CASE_COLOUR, _MEDIAN_COLOUR = "#b4c3d1", "#14508c"
_EVENT_COLOURS = {"wrong": "#c4001f", "stall": "#e08a00", "fault": "#000000"}


def clock_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def format_duration(seconds: float) -> str:
    """Formats a duration as --soak takes it: '45s', '10m' or '1h30m'."""
    if seconds < 10:
        return f"{seconds:.2g}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count)


def event_line(event: Event, titles: Mapping[str, str] | None = None) -> str:
    values = {"time": clock_time(event.at), **event.model_dump(include={"case", "hosts", "detail"})}
    if event.key and event.size_bytes:
        values["case"] = comma_list([curve_title(curve_of(event.key)), format_size(event.size_bytes)])
    else:
        values["case"] = (titles or {}).get(event.case, event.case)
    values["ranks"] = tr("rank {n}", n=event.ranks) if event.ranks.isdecimal() else tr("ranks {n}", n=event.ranks)
    if event.kind == "fault":
        return tr("{time} fault: {detail}", **values)
    if event.kind == "wrong":
        return tr("{time} wrong result on {ranks} ({hosts}) in {case}: {detail}", **values)
    values["stall"], values["usual"] = (format_number(us and us / 1e3) for us in (event.stall_us, event.usual_us))
    if event.ranks:
        return tr(
            "{time} stall on {ranks} ({hosts}) in {case}: the others waited {stall} ms, and {usual} ms is usual",
            **values,
        )
    return tr("{time} stall on all ranks in {case}: it took {stall} ms, and {usual} ms is usual", **values)


def has_soak_log(run: Dataset) -> bool:
    """An acceptance that was copied without its journal, as in evidence.zip, has no evidence of its soak."""
    return run.traits.has_soak_log or (run.record.with_soak and (run.path / JOURNAL_FILE).exists())


def soak_blocks(dataset: Dataset) -> list[Block]:
    """Returns a soak's part of a report, and nothing for a run without one."""
    if not has_soak_log(dataset):
        return []
    document = soak_document(dataset, with_provenance=False)
    return [Heading(document.title), Paragraph(document.verdict), *document.blocks]


def soak_document(dataset: Dataset, with_provenance: bool = True) -> Document:
    log = read_soak(dataset.path)
    cases = case_histories(log, {row.curve for row in dataset.rows})
    # A soak that was killed has events from its last period, which it could not write.
    totals = {
        "calls": sum(case.calls for case in cases),
        "wrong": max(sum(case.wrong for case in cases), log.counts["wrong"]),
        "stalls": max(sum(case.stalls for case in cases), log.counts["stall"]),
        "faults": log.counts["fault"],
    }
    seconds = log.periods[-1].seconds if log.periods else 0.0
    early = dataset.record.status in ("interrupted", "running") or bool(dataset.record.error)
    events = totals["wrong"] + totals["stalls"] + totals["faults"]
    titles = {row.title(): case_title(row) for row in dataset.rows}  # for the events of an older log
    health_events = dataset.record.hardware.events if dataset.record.hardware else []
    blocks = [*_plot(log, cases), *_events(log, events, titles, health_events)]
    if dataset.traits.has_soak_log:
        blocks += [*hardware_blocks([dataset], level=3), *_cases(cases)]
    elif cases:  # an acceptance shows the hardware itself, and has cases for each of its hosts
        blocks.append(Details(tr("The calls of each case"), _cases(cases)))
    if with_provenance:
        blocks.append(Details(tr("How it was measured"), [provenance_facts(provenance(dataset))]))
    bad = totals["wrong"] or totals["faults"] or faults_of(dataset)
    unsure = early or totals["stalls"] or not totals["calls"]
    listed = [event.model_dump(mode="json") for event in log.events]
    return Document(
        tr("Soak test: {name}", name=dataset.name),
        blocks,
        prose([_verdict(totals, seconds, early), hardware_verdict(dataset)]),
        "bad" if bad else "unsure" if unsure else "good",
        data={"seconds": seconds, **totals, "events": listed, "hardware": hardware_data([dataset])},
    )


def _title(curve: Curve | str) -> str:
    return curve if isinstance(curve, str) else curve_title(curve)


def _verdict(totals: dict[str, int], seconds: float, early: bool) -> str:
    values = {name: f"{count:,}" for name, count in totals.items()} | {"time": format_duration(seconds)}
    if totals["wrong"]:
        sentences = [tr("{wrong} of {calls} calls gave wrong results in {time}.", **values)]
    elif totals["calls"]:
        sentences = [tr("All {calls} calls gave right results in {time}.", **values)]
    else:
        sentences = [tr("No call was checked.")]
    if totals["faults"]:
        several = tr("The ranks crashed, hung or gave an error {faults} times.", **values)
        sentences.append(several if totals["faults"] > 1 else tr("The ranks crashed, hung or gave an error once."))
    if totals["stalls"]:
        several = tr("The ranks stalled {stalls} times.", **values)
        sentences.append(several if totals["stalls"] > 1 else tr("The ranks stalled once."))
    if totals["calls"] and not totals["faults"] and not totals["stalls"]:
        sentences.append(tr("Nothing stalled, hung or crashed."))
    if early:
        sentences.append(tr("The soak has not run its full time."))
    return prose(sentences)


def _plot(log: SoakLog, cases: Sequence[CaseHistory]) -> list[Block]:
    timed = [case for case in cases if case.medians_us]
    if not timed:
        return []
    names = {"wrong": tr("wrong result"), "stall": tr("stall"), "fault": tr("crash, hang or error")}
    legend = [(tr("the median of the cases"), _MEDIAN_COLOUR), (tr("one case"), _CASE_COLOUR)]
    if len(timed) == 1:
        legend = [(comma_list([_title(timed[0].curve), format_size(timed[0].size_bytes)]), _MEDIAN_COLOUR)]
    legend += [(names[kind], colour) for kind, colour in _EVENT_COLOURS.items() if log.counts[kind]]
    caption = tr("The plot shows the median time of a call, by rank 0's clock. Throttling shows as a lasting rise.")
    return [Plot(partial(_draw, log, timed), caption, legend)]


def _draw(log: SoakLog, cases: Sequence[CaseHistory]) -> str:
    from hccl_bench.soak.plot import soak_svg  # the terminal needs no matplotlib

    return soak_svg(log, cases, _CASE_COLOUR, _MEDIAN_COLOUR, _EVENT_COLOURS)


def _events(log: SoakLog, total: int, titles: Mapping[str, str], health_events: Sequence[HealthEvent]) -> list[Block]:
    if not log.events:
        return []

    def line(event: Event) -> str:
        cause = "" if event.kind == "wrong" else stall_cause(event, health_events)
        return tr("; ").join(filter(None, [event_line(event, titles), cause]))

    by_kind = [[event for event in log.events if event.kind == kind] for kind in log.counts]
    first = sorted((event for events in by_kind for event in events[:_EVENTS_IN_VIEW]), key=lambda event: event.at)
    blocks: list[Block] = [Heading(tr("Events"), 3), Bullets(list(map(line, first)))]
    if total > len(first):
        text = tr(
            "There are {total} events in all, and these are the first of each kind. "
            "The page and the journal list more.",
            total=f"{total:,}",
        )
        blocks.append(Paragraph(text, quiet=True))
    if len(log.events) > len(first):
        summary = tr("A longer list, of {count} events", count=len(log.events))
        blocks.append(Details(summary, [Bullets(list(map(line, log.events)))]))
    if log.counts["stall"]:
        text = tr(
            "A stall is a call, or a pause between two calls, that takes over {factor} times as long as usual, "
            "and at least {seconds} s longer.",
            factor=STALL_FACTOR,
            seconds=STALL_SECONDS,
        )
        blocks.append(Paragraph(text, quiet=True))
    return blocks


def _cases(cases: Sequence[CaseHistory]) -> list[Block]:
    header = [tr("size"), tr("calls"), tr("wrong results"), tr("stalls"), tr("slowest call (us)"), tr("drift")]
    blocks: list[Block] = []
    for curve, members in groupby(cases, key=lambda case: case.curve):
        own = list(members)
        rows = [
            [
                format_size(case.size_bytes),
                *(f"{count:,}" for count in (case.calls, case.wrong, case.stalls)),
                format_number(case.slowest_us),
                "-" if case.drift is None else f"{case.drift:+.0%}",
            ]
            for case in own
        ]
        alarming = [index for index, case in enumerate(own) if case.wrong]
        blocks += [
            Heading(tr("Calls of {curve}", curve=_title(curve)), 3),
            Table(header, rows, ">" * len(header), alarming),
        ]
    note = tr("The drift is how much longer a call took in the last quarter of the soak than in the first.")
    return [*blocks, Paragraph(note, quiet=True)] if blocks else []
