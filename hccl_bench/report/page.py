"""Lays out runs as the document from which `report` makes its pages."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from hccl_bench.base.units import format_number
from hccl_bench.cases.result import by_curve, timed
from hccl_bench.documents.communicators import cost_blocks
from hccl_bench.documents.document import (
    Block,
    Bullets,
    Details,
    Document,
    Facts,
    Heading,
    Paragraph,
    Plot,
    Table,
)
from hccl_bench.documents.language import comma_list, tr
from hccl_bench.documents.run_blocks import provenance, provenance_facts
from hccl_bench.documents.titles import case_title, curve_title
from hccl_bench.documents.wording import count_cases
from hccl_bench.health.pages.links import heat_map
from hccl_bench.health.pages.reasons import diagnosis_sentences, first_few
from hccl_bench.health.verdict import judge
from hccl_bench.models.pages import step_cost
from hccl_bench.report.overview import Overview, curve_name, named_hints, opening, overview, remark_title
from hccl_bench.soak.page import soak_blocks
from hccl_bench.store.diagnosis_record import DiagnosisRecord
from hccl_bench.store.run_folder import Dataset
from hccl_bench.sweep.tables.curve import column_notes, measurement_columns
from hccl_bench.sweep.tables.fusion import fusion_blocks
from hccl_bench.sweep.tables.hints import hint_blocks
from hccl_bench.sweep.tables.winners import winners

if TYPE_CHECKING:
    from hccl_bench.documents.plotting.panels import Panel

MAX_SIZE_PANELS, MAX_DEVICE_PANELS = 80, 20
_OPEN_PANELS = 4  # further ones are folded away, so that their titles serve as an index
_OPEN_LINES = 5
_NAMES_IN_TITLE = 3


def report_document(datasets: list[Dataset], with_plots: bool) -> Document:
    sweeps = [dataset for dataset in datasets if not dataset.traits.probes]
    blocks = [*opening(datasets), *step_cost.report_blocks(datasets)]
    for dataset in datasets:
        if dataset.record.diagnosis:
            blocks += _diagnosis(dataset, dataset.record.diagnosis)
    blocks += [block for dataset in datasets for block in soak_blocks(dataset)]
    blocks += [*_summary(overview(sweeps)), *_winners(sweeps)]
    blocks += [block for dataset in sweeps for block in fusion_blocks(dataset.rows)]
    blocks += hint_blocks(named_hints(sweeps))
    for dataset in datasets:
        if dataset.traits.has_database_tables:
            from hccl_bench.database.pages import coverage_blocks  # it loads pandas

            blocks += coverage_blocks(dataset)
    if with_plots:
        blocks += _plots(sweeps)
    blocks += [*cost_blocks(datasets), *_numbers(datasets), *_provenance(datasets)]
    names = comma_list(dataset.name for dataset in datasets[:_NAMES_IN_TITLE])
    title = tr(
        "Collective communication report: {names}", names=names + (", ..." if datasets[_NAMES_IN_TITLE:] else "")
    )
    wrong = sum(row.status == "wrong" for dataset in datasets for row in dataset.rows)
    return Document(title, blocks, tr("{cases} gave wrong data.", cases=count_cases(wrong)) if wrong else "", "bad")


def _diagnosis(dataset: Dataset, found: DiagnosisRecord) -> Iterator[Block]:
    verdict = judge([dataset])
    yield Heading(tr("Diagnosis: {name}", name=dataset.name))
    # The first release kept only the English sentences.
    yield from map(Paragraph, first_few(diagnosis_sentences(verdict) if found.evidence else found.verdict))
    if found.links:
        yield heat_map(verdict.examined[0], {(a, b): ratio for a, b, ratio in found.links})


def _summary(summary: Overview) -> Iterator[Block]:
    if summary.curves or summary.remarks:
        yield Heading(tr("Summary"))
    if summary.curves:
        best = max(summary.curves, key=lambda curve: curve.peak.busbw_gb_s or 0).peak
        quickest = min(summary.curves, key=lambda curve: curve.latency_us)
        peak = {tr("Highest bus bandwidth"): f"{format_number(best.busbw_gb_s)} GB/s ({case_title(best)})"}
        shortest = {
            tr("Shortest time"): f"{format_number(quickest.latency_us)} µs ({curve_title(quickest.peak.curve)})"
        }
        yield Facts(peak | shortest if best.busbw_gb_s else shortest)
        yield summary.table
    for kind, lines in summary.remarks.items():
        shown = kind == "wrong" or (kind != "noisy" and len(lines) <= _OPEN_LINES)
        yield Details(remark_title(kind, len(lines)), [Bullets(lines)], open=shown)


def _winners(sweeps: list[Dataset]) -> Iterator[Block]:
    if found := [each for dataset in sweeps for each in winners(dataset.rows)]:
        blocks: list[Block] = [block for heading, lines in found for block in (Heading(heading, 3), Bullets(lines))]
        summary = tr("The fastest settings and algorithms ({count})", count=len(found))
        yield Details(summary, blocks, open=len(found) <= _OPEN_LINES)


def _plots(sweeps: list[Dataset]) -> Iterator[Block]:
    from hccl_bench.documents.plotting.panels import scaling_panels, size_panels  # pandas

    yield from _panels(tr("Plots by size"), size_panels(sweeps), over_devices=False)
    yield from _panels(tr("Plots by number of devices"), scaling_panels(sweeps), over_devices=True)


def _panel_svg(panel: "Panel", over_devices: bool) -> str:
    from hccl_bench.report.plots import panel_svg  # matplotlib is slow to load, and may be missing

    return panel_svg(panel, over_devices)


def _panels(heading: str, panels: list["Panel"], over_devices: bool) -> Iterator[Block]:
    shown = panels[: MAX_DEVICE_PANELS if over_devices else MAX_SIZE_PANELS]
    if shown:
        yield Heading(heading)
    if any(panel.has_bands for panel in shown):
        yield Paragraph(
            tr("The shaded bands are 95% intervals. They are drawn from half the time to twice the time at most."),
            quiet=True,
        )
    for index, panel in enumerate(shown):
        legend = [(series.label, series.colour) for series in panel.series]
        partly = any(getattr(series.rows[0], panel.second_column) is None for series in panel.series)
        caption = tr("Curves that do not have the second figure are drawn only in the plot of times.") if partly else ""
        plot = Plot(partial(_panel_svg, panel, over_devices), caption, legend)
        if len(shown) > _OPEN_PANELS:
            yield Details(panel.title, [plot], open=index < _OPEN_PANELS)
        else:
            yield from (Heading(panel.title, 3), plot)
    if left_out := len(panels) - len(shown):
        yield Paragraph(tr("{count} more plots are not drawn. Their numbers are below.", count=left_out))


def _numbers(datasets: list[Dataset]) -> Iterator[Block]:
    curves = [(dataset, curve) for dataset in datasets for curve in by_curve(timed(dataset.rows))]
    if curves:
        yield Heading(tr("All numbers"))
    yield from (Paragraph(note, quiet=True) for note in column_notes([row for _, curve in curves for row in curve]))
    for dataset, curve in curves:
        header, cells = measurement_columns(curve)
        wrong = [index for index, row in enumerate(curve) if row.status == "wrong"]
        table = Table(header, cells, "<".rjust(len(header), ">"), wrong)
        yield Details(curve_name(dataset, curve[0], len(datasets) > 1), [table], open=bool(wrong))


def _provenance(datasets: list[Dataset]) -> Iterator[Block]:
    yield Heading(tr("How it was measured"))
    for dataset in datasets:
        yield Heading(dataset.name, 3)
        yield provenance_facts(provenance(dataset))
