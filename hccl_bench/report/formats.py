"""The output formats of `report`. Adding one means adding an entry to FORMATS."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.documents.document import Document
from hccl_bench.documents.formats import as_html, as_markdown, as_text
from hccl_bench.documents.plotting.failures import drawing
from hccl_bench.documents.run_blocks import provenance
from hccl_bench.documents.text import paragraphs, wrap
from hccl_bench.documents.tidy import format_records
from hccl_bench.model.pages import step_cost
from hccl_bench.report.gauges import results_prometheus
from hccl_bench.report.overview import named_hints, overview
from hccl_bench.report.page import report_document
from hccl_bench.store.flat import flat_records
from hccl_bench.store.run_folder import Dataset
from hccl_bench.sweep.tables import terminal
from hccl_bench.sweep.tables.hints_text import hint_lines


def _table(datasets: list[Dataset]) -> str:
    steps = step_cost.report_blocks(datasets)
    blocks = [as_text(Document("", steps)).splitlines()] if steps else []
    for dataset in datasets:
        facts = provenance(dataset)
        about = [facts[name] for name in ("backend", "device") if name in facts]
        about += [f"{facts['timing']} timing"] if dataset.rows else ["no results"]
        blocks += [
            wrap(f"{dataset.name}: {', '.join(about)}")
            + [line for name in ("tags", "error") if name in facts for line in wrap(f"{name}: {facts[name]}")],
            *terminal.curve_blocks(dataset.rows),
            terminal.closing_lines(dataset.rows) if dataset.rows else [],
        ]
        if diagnosis := dataset.record.diagnosis:
            blocks += [wrap(text, hang="") for text in diagnosis.verdict]
    summary = overview(datasets)
    if summary.curves:
        blocks.append(terminal.narrow_table(summary.table))
    blocks.append([line for cliff in summary.remarks.get("cliffs", ()) for line in wrap(f"Note: {cliff}.")])
    return paragraphs([*blocks, hint_lines(named_hints(datasets))])


def _csv(datasets: list[Dataset]) -> str:
    return format_records(list(flat_records(datasets)), "csv")


def _json(datasets: list[Dataset]) -> str:
    steps = (record for dataset in datasets for record in step_cost.row_data(dataset))
    return format_records([row | own for row, own in zip(flat_records(datasets), steps, strict=True)], "json")


def _markdown(datasets: list[Dataset]) -> str:
    return as_markdown(report_document(datasets, with_plots=False))


def _html(datasets: list[Dataset]) -> str:
    return as_html(report_document(datasets, with_plots=True))


def _workbook(datasets: list[Dataset]) -> bytes:
    from hccl_bench.report.workbook import render_workbook

    return render_workbook(datasets)


def _image(kind: str) -> Callable[[list[Dataset]], bytes]:
    def render(datasets: list[Dataset]) -> bytes:
        with drawing():
            from hccl_bench.report.plots import export_image

            return export_image(datasets, kind)

    return render


@dataclass(frozen=True)
class Format:
    suffixes: tuple[str, ...]
    render: Callable[[list[Dataset]], str | bytes]
    binary: bool = False  # not for a terminal
    translated: bool = False  # it follows --lang


FORMATS = {
    "table": Format(("", ".txt", ".log"), _table),
    "csv": Format((".csv",), _csv),
    "json": Format((".json",), _json),
    "markdown": Format((".md",), _markdown, translated=True),
    "html": Format((".html", ".htm"), _html, translated=True),
    "png": Format((".png",), _image("png"), binary=True, translated=True),
    "svg": Format((".svg",), _image("svg"), translated=True),
    "prometheus": Format((".prom",), results_prometheus),
    "xlsx": Format((".xlsx",), _workbook, binary=True),
}


def format_for(path: Path) -> str:
    for name, each in FORMATS.items():
        if path.suffix.lower() in each.suffixes:
            return name
    endings = ", ".join(suffix for each in FORMATS.values() for suffix in each.suffixes if suffix)
    raise UserError(f"cannot write a {path.suffix} file; end the name with one of {endings}, or give --format")
