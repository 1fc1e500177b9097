"""The output formats of `report`. Adding one means adding an entry to FORMATS."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hccl_bench.base.errors import UserError, printable
from hccl_bench.model.result import by_curve, timed
from hccl_bench.report import terminal
from hccl_bench.report.overview import overview, provenance
from hccl_bench.report.text import columns, paragraphs, wrap
from hccl_bench.report.tidy import format_records
from hccl_bench.store.flat import flat_records
from hccl_bench.store.run_folder import Dataset


def _table(datasets: list[Dataset]) -> str:
    blocks = []
    for dataset in datasets:
        facts = provenance(dataset)
        about = ", ".join(facts[name] for name in ("backend", "device") if name in facts)
        blocks += [
            wrap(f"{dataset.name}: {about}, {facts['timing']} timing")
            + (wrap(f"tags: {facts['tags']}") if "tags" in facts else []),
            terminal.results_table(dataset.rows).splitlines(),
        ]
        blocks += [wrap(text, hang="") for text in dataset.info.get("diagnosis", {}).get("verdict", ())]
    summary = overview(datasets)
    if summary.cells:
        blocks.append(columns(summary.header, summary.cells, ">" * (len(summary.header) - 1) + "<"))
    blocks.append([line for cliff in summary.remarks.get("Cliffs", ()) for line in wrap(f"Cliff: {cliff}")])
    return paragraphs(blocks)


def _tidy(kind: str) -> Callable[[list[Dataset]], str]:
    def render(datasets: list[Dataset]) -> str:
        return format_records(list(flat_records(datasets)), kind)

    return render


def _plain(text: str) -> str:
    """Text that Markdown will show as it is."""
    escaped = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|~$]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9]))", r"\\\1", escaped)


def _markdown_table(header: Sequence[str], cells: Iterable[Sequence[str]]) -> list[str]:
    rule = ["--:"] * (len(header) - 1) + [":--"]
    return ["| " + " | ".join(row) + " |" for row in (header, rule, *([_plain(cell) for cell in row] for row in cells))]


def _markdown(datasets: list[Dataset]) -> str:
    summary = overview(datasets)
    blocks = [["# Collective communication report"], ["## Summary"], _markdown_table(summary.header, summary.cells)]
    for kind, lines in summary.remarks.items():
        blocks += [[f"### {kind}"], [f"- {_plain(line)}" for line in lines]]
    for dataset in datasets:
        blocks += [
            [f"## {_plain(dataset.name)}"],
            [f"- {name}: {_plain(value)}" for name, value in provenance(dataset).items()],
        ]
        for curve in by_curve(timed(dataset.rows)):
            blocks += [[f"### {_plain(curve[0].curve.title())}"], _markdown_table(*terminal.measurement_columns(curve))]
    return paragraphs(blocks)


def _html(datasets: list[Dataset]) -> str:
    from hccl_bench.report.page import render_page  # matplotlib takes half a second to load

    return render_page(datasets)


def _workbook(datasets: list[Dataset]) -> bytes:
    from hccl_bench.report.workbook import render_workbook

    return render_workbook(datasets)


def _image(kind: str) -> Callable[[list[Dataset]], bytes]:
    def render(datasets: list[Dataset]) -> bytes:
        from hccl_bench.report.plots import export_image

        return export_image(datasets, kind)

    return render


@dataclass(frozen=True)
class Format:
    suffixes: tuple[str, ...]
    render: Callable[[list[Dataset]], str | bytes]
    binary: bool = False  # not for a terminal


FORMATS = {
    "table": Format(("", ".txt", ".log"), _table),
    "csv": Format((".csv",), _tidy("csv")),
    "json": Format((".json",), _tidy("json")),
    "markdown": Format((".md",), _markdown),
    "html": Format((".html", ".htm"), _html),
    "png": Format((".png",), _image("png"), binary=True),
    "svg": Format((".svg",), _image("svg")),
    "xlsx": Format((".xlsx",), _workbook, binary=True),
}


def format_for(path: Path) -> str:
    for name, each in FORMATS.items():
        if path.suffix.lower() in each.suffixes:
            return name
    endings = ", ".join(suffix for each in FORMATS.values() for suffix in each.suffixes if suffix)
    raise UserError(f"cannot write a {path.suffix} file; end the name with one of {endings}, or give --format")
