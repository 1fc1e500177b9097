"""Summarises runs as figures and sentences, with which every format of a report opens."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from hccl_bench.base.units import format_number, format_size
from hccl_bench.cases.result import STATUSES, Measurement, Result, by_curve, timed_and_right
from hccl_bench.documents.document import Paragraph, Table
from hccl_bench.documents.language import comma_list, labelled, prose, tr
from hccl_bench.documents.run_blocks import provenance
from hccl_bench.documents.titles import curve_title
from hccl_bench.documents.wording import status_word
from hccl_bench.hardware.expectations import share_of_nominal
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.store.run_folder import Dataset
from hccl_bench.sweep.tables.hints import Hint, hints, meaning_of_ok
from hccl_bench.sweep.tables.terminal import reasons
from hccl_bench.timing.estimate import intervals_apart

CLIFF_DROP = 0.25


@dataclass(frozen=True)
class Cliff:
    """A drop in bandwidth from one size to the next."""

    before: Measurement
    after: Measurement

    @property
    def drop(self) -> float:
        return 1 - self.after.algbw_gb_s / self.before.algbw_gb_s


@dataclass(frozen=True)
class CurveSummary:
    """The few numbers that describe a curve."""

    dataset: Dataset
    rows: list[Measurement]  # those that have a time and gave the right data
    peak: Measurement
    share_of_nominal: float | None
    latency_us: float
    half_peak_bytes: int
    cliffs: list[Cliff]

    @property
    def peak_gb_s(self) -> float | None:
        """This is the bus bandwidth or, for a copy over the host's link, the speed of one device."""
        operation = OPERATIONS.get(self.peak.collective)
        return self.peak.algbw_gb_s if operation and operation.over_host_link else self.peak.busbw_gb_s


def summarise(dataset: Dataset) -> Iterator[CurveSummary]:
    for rows in by_curve(timed_and_right(dataset.rows)):
        peak = max(rows, key=lambda row: row.algbw_gb_s)
        share = share_of_nominal(peak, dataset.topology)
        half = next(row for row in rows if row.algbw_gb_s >= peak.algbw_gb_s / 2)
        steps = (Cliff(before, after) for before, after in pairwise(rows))
        cliffs = [step for step in steps if intervals_apart(step.drop - CLIFF_DROP, step.before, step.after)]
        yield CurveSummary(dataset, rows, peak, share, min(row.time_us for row in rows), half.size_bytes, cliffs)


@dataclass(frozen=True)
class Overview:
    curves: list[CurveSummary]
    table: Table
    remarks: dict[str, list[str]]  # wrong, failed, cliffs, noisy, skipped


def curve_name(dataset: Dataset, row: Result, several: bool) -> str:
    return labelled(dataset.name, curve_title(row.curve)) if several else curve_title(row.curve)


def overview(datasets: list[Dataset]) -> Overview:
    several = len(datasets) > 1
    curves = [summary for dataset in datasets for summary in summarise(dataset)]
    remarks: dict[str, list[str]] = {"wrong": [], "failed": [], "cliffs": [], "noisy": [], "skipped": []}
    for curve in curves:
        name = curve_name(curve.dataset, curve.peak, several)
        remarks["cliffs"] += [
            tr(
                "{curve}: the bandwidth drops by {drop} from size {before} to size {after}",
                curve=name,
                drop=f"{cliff.drop:.0%}",
                before=format_size(cliff.before.size_bytes),
                after=format_size(cliff.after.size_bytes),
            )
            for cliff in curve.cliffs
        ]
        if noisy := [format_size(row.size_bytes) for row in curve.rows if row.noisy]:
            remarks["noisy"].append(labelled(name, comma_list(noisy)))
    for dataset in datasets:
        for status in ("wrong", "failed", "skipped"):
            for rows in by_curve([row for row in dataset.rows if row.status == status]):
                remarks[status] += [labelled(curve_name(dataset, rows[0], several), line) for line in reasons(rows)]
    return Overview(curves, _table(curves, several), {kind: lines for kind, lines in remarks.items() if lines})


def opening(datasets: list[Dataset]) -> Iterator[Paragraph]:
    """Yields what was measured, and how many cases have each status."""
    for dataset in datasets:
        facts = provenance(dataset)
        machine = " ".join(facts[name] for name in ("backend", "device") if name in facts)
        about = tr("{name}: {machine}, {timing} timing", name=dataset.name, machine=machine, timing=facts.get("timing"))
        if dataset.rows:
            yield Paragraph(about, quiet=True)
        if "error" in facts:
            yield Paragraph(tr("{name} ended with an error: {error}", name=dataset.name, error=facts["error"]))
    rows = [row for dataset in datasets for row in dataset.rows]
    counts = {status: sum(row.status == status for row in rows) for status in STATUSES}
    parts = comma_list(
        tr("{count:,} {status}", count=count, status=status_word(status)) for status, count in counts.items() if count
    )
    sentences = [tr("Cases: {total} in all ({parts}).", total=f"{len(rows):,}", parts=parts)]
    if noisy := sum(row.noisy and row.status == "ok" for row in rows):
        sentences.append(tr("Cases with noisy times: {count:,}.", count=noisy))
    yield Paragraph(prose([*sentences, meaning_of_ok()]), quiet=True)


def remark_title(kind: str, count: int) -> str:
    return {
        "wrong": tr("Wrong data ({count})", count=count),
        "failed": tr("Failed ({count})", count=count),
        "cliffs": tr("Drops in bandwidth ({count})", count=count),
        "noisy": tr("Curves with noisy times ({count})", count=count),
        "skipped": tr("Skipped ({count})", count=count),
    }[kind]


def _table(curves: list[CurveSummary], several: bool) -> Table:
    # Where the hints give a ceiling, it is the better yardstick: it also counts the inner tiers' links.
    shares = [
        None if any(hint.ceiling_gb_s for hint in hints(curve.rows, curve.dataset.topology)) else curve.share_of_nominal
        for curve in curves
    ]
    columns = {
        tr("curve"): [curve_name(curve.dataset, curve.peak, several) for curve in curves],
        tr("peak bus bandwidth (GB/s)"): [format_number(curve.peak_gb_s) for curve in curves],
        tr("share of nominal bandwidth"): ["-" if share is None else f"{share:.0%}" for share in shares],
        tr("shortest time (us)"): [format_number(curve.latency_us) for curve in curves],
        tr("size at half of the peak"): [format_size(curve.half_peak_bytes) for curve in curves],
    }
    if not any(shares):
        del columns[tr("share of nominal bandwidth")]
    return Table(list(columns), list(zip(*columns.values(), strict=True)), "<".ljust(len(columns), ">"))


def named_hints(datasets: list[Dataset]) -> list[tuple[str, Hint]]:
    return [
        (curve_name(dataset, hint.peak, len(datasets) > 1), hint)
        for dataset in datasets
        for hint in hints(dataset.rows, dataset.topology)
    ]
