"""Lists the output formats of `report`. A new one is an entry in FORMATS."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from hccl_bench.base.errors import UserError, printable, unknown
from hccl_bench.documents.communicators import cost_blocks
from hccl_bench.documents.document import Document
from hccl_bench.documents.formats import as_html, as_markdown, as_text
from hccl_bench.documents.plotting.failures import drawing
from hccl_bench.documents.run_blocks import provenance
from hccl_bench.documents.text import format_records, paragraphs, wrap
from hccl_bench.models.pages import step_cost
from hccl_bench.report.gauges import results_prometheus
from hccl_bench.report.overview import named_hints, overview
from hccl_bench.report.page import report_document
from hccl_bench.store.flat import flat_columns, flat_records
from hccl_bench.store.run_folder import Dataset
from hccl_bench.sweep.tables import terminal
from hccl_bench.sweep.tables.hints import hint_lines


def find_columns(datasets: list[Dataset], names: Iterable[str]) -> list[str]:
    """Returns the columns with these names, in any letter case."""
    known = flat_columns(datasets)
    spellings = {name.lower(): name for name in known} | {name: name for name in known}
    columns = []
    for name in names:
        if not (column := spellings.get(name) or spellings.get(name.lower())):
            raise UserError(f"--columns: {unknown('column', name, known)}")
        columns.append(column)
    return list(dict.fromkeys(columns))


def _records(datasets: list[Dataset], columns: Sequence[str]) -> list[dict[str, Any]]:
    return [{name: record[name] for name in columns or record} for record in flat_records(datasets)]


def _flat_table(datasets: list[Dataset], columns: Sequence[str]) -> str:
    """Writes one line for each case. No line is wrapped, so that grep and sort work on them."""

    def shown(value: object) -> str:
        text = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
        return "-" if value is None or not text else printable(text)

    records, padded = _records(datasets, columns), []
    for name in columns:
        cells = [name, *(shown(record[name]) for record in records)]
        width, numbers = max(map(cell_len, cells)), any(type(record[name]) in (int, float) for record in records)
        gaps = (" " * (width - cell_len(cell)) for cell in cells)
        padded.append([gap + cell if numbers else cell + gap for gap, cell in zip(gaps, cells, strict=True)])
    return "".join("  ".join(line).rstrip() + "\n" for line in zip(*padded, strict=True))


def _table(datasets: list[Dataset], columns: Sequence[str] = ()) -> str:
    if columns:
        return _flat_table(datasets, columns)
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
    if costs := cost_blocks(datasets):
        blocks.append(as_text(Document("", costs)).splitlines())
    summary = overview(datasets)
    if summary.curves:
        blocks.append(terminal.narrow_table(summary.table))
    blocks.append([line for cliff in summary.remarks.get("cliffs", ()) for line in wrap(f"Note: {cliff}.")])
    return paragraphs([*blocks, hint_lines(named_hints(datasets))])


def _csv(datasets: list[Dataset], columns: Sequence[str] = ()) -> str:
    return format_records(_records(datasets, columns), "csv")


def _json(datasets: list[Dataset], columns: Sequence[str] = ()) -> str:
    if columns:
        return format_records(_records(datasets, columns), "json")
    steps = (record for dataset in datasets for record in step_cost.row_data(dataset))
    return format_records([row | own for row, own in zip(flat_records(datasets), steps, strict=True)], "json")


def _markdown(datasets: list[Dataset]) -> str:
    return as_markdown(report_document(datasets, with_plots=False))


def _html(datasets: list[Dataset]) -> str:
    return as_html(report_document(datasets, with_plots=True))


def _workbook(datasets: list[Dataset], columns: Sequence[str] = ()) -> bytes:
    from hccl_bench.report.workbook import render_workbook

    return render_workbook(datasets, columns)


def _image(kind: str) -> Callable[[list[Dataset]], bytes]:
    def render(datasets: list[Dataset]) -> bytes:
        with drawing():
            from hccl_bench.report.plots import export_image

            return export_image(datasets, kind)

    return render


@dataclass(frozen=True)
class Format:
    suffixes: tuple[str, ...]
    render: Callable[..., str | bytes]  # it takes the datasets
    binary: bool = False  # not for a terminal
    translated: bool = False  # it follows --lang
    has_columns: bool = False  # `render` also takes the columns of --columns


FORMATS = {
    "table": Format(("", ".txt", ".log"), _table, has_columns=True),
    "csv": Format((".csv",), _csv, has_columns=True),
    "json": Format((".json",), _json, has_columns=True),
    "markdown": Format((".md",), _markdown, translated=True),
    "html": Format((".html", ".htm"), _html, translated=True),
    "png": Format((".png",), _image("png"), binary=True, translated=True),
    "svg": Format((".svg",), _image("svg"), translated=True),
    "prometheus": Format((".prom",), results_prometheus),
    "xlsx": Format((".xlsx",), _workbook, binary=True, translated=True, has_columns=True),
}


def format_for(path: Path) -> str:
    for name, each in FORMATS.items():
        if path.suffix.lower() in each.suffixes:
            return name
    endings = ", ".join(suffix for each in FORMATS.values() for suffix in each.suffixes if suffix)
    raise UserError(f"cannot write a {path.suffix} file; end the name with one of {endings}, or give --format")
