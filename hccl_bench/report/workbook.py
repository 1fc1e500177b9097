"""Writes the report as an Excel workbook, for a reader who has never seen the tool."""

import io
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.chart import BarChart, Reference, ScatterChart, Series
from openpyxl.chart.shapes import GraphicalProperties
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter

from hccl_bench.base.errors import UserError, printable
from hccl_bench.base.units import format_size
from hccl_bench.cases.case import AXES
from hccl_bench.cases.result import MEANINGS, Result
from hccl_bench.documents.language import current, tr
from hccl_bench.documents.plotting.style import COLOURS
from hccl_bench.documents.run_blocks import on_cpu_paragraph, provenance, provenance_facts
from hccl_bench.documents.titles import curve_labels
from hccl_bench.report.overview import CurveSummary, Overview, opening, overview, remark_title, summarise
from hccl_bench.store.flat import flat_columns, flat_records
from hccl_bench.store.run_folder import Dataset

MAX_ROWS, MAX_COLUMNS, MAX_CELL_LENGTH = 1_000_000, 16_000, 32_000  # just within Excel's own limits
_MOST_CHARTED_CURVES, _MOST_BARS, _MOST_REMARKS = 80, 30, 10
_WIDEST_COLUMN, _FIGURE_WIDTH, _CHART_ROWS, _ROWS_IN_A_CM = 60, 16, 21, 2.1
_LINE_HEIGHT, _MOST_LINES = 15, 20
_FIGURE = "[<1]0.000;[<100]0.00;#,##0"
_BYTES = '[>=1000000]#,##0,," MB";[>=1000]0," kB";0" B"'
_HEADER = {
    "font": Font("Calibri", 11, bold=True),
    "fill": PatternFill("solid", fgColor="DDE6F0"),
}
_WRAPPED = Alignment(wrap_text=True, vertical="top")
_WRAPPED_RIGHT = Alignment(wrap_text=True, vertical="top", horizontal="right")
_RUN_MEANINGS = {
    "run": "The name of the run's folder.",
    "started": "When the run started, in UTC.",
    "hosts": "The hosts of the group's ranks.",
    "cann": "The version of CANN.",
    "kind": "The command that made the rows. Those of diagnose are only quick probes.",
    "tag": "A label that was given to the run with --tag.",
    "env": "The value of this setting, from --env.",
}


class _Sheet:
    """A worksheet that is written row by row, so that a large one needs little memory."""

    def __init__(self, book: Workbook, name: str, widths: Iterable[int]) -> None:
        self.sheet, self.rows = book.create_sheet(name), 0
        self.widths = [min(width, _WIDEST_COLUMN) for width in widths]
        for place, width in enumerate(self.widths, 1):
            self.sheet.column_dimensions[get_column_letter(place)].width = width
        self.sheet.page_setup.orientation, self.sheet.page_setup.fitToHeight = "landscape", 0
        self.sheet.sheet_properties.pageSetUpPr.fitToPage = True

    def add(self, values: Sequence[object] = (), **style: Any) -> None:
        self.rows += 1
        if "alignment" in style:  # not every program makes a row higher for wrapped text
            texts = zip((str(value or "")[:2000] for value in values), self.widths, strict=False)
            lines = max(len(textwrap.wrap(text, int(0.9 * width))) for text, width in texts)
            self.sheet.row_dimensions[self.rows].height = _LINE_HEIGHT * min(max(lines, 1), _MOST_LINES)
        cells = [self._cell(value, style) for value in values]
        if style.get("alignment") is _WRAPPED_RIGHT:
            cells[0].alignment = _WRAPPED  # the first column has names, and the others have figures
        self.sheet.append(cells)

    def _cell(self, value: object, style: Mapping[str, Any]) -> Any:
        if isinstance(value, tuple):
            value = " ".join(map(str, value))
        if isinstance(value, str):
            value = printable(value)[:MAX_CELL_LENGTH] or None
        if not style and not (isinstance(value, str) and value[0] in "=#"):
            return value
        cell = WriteOnlyCell(self.sheet, value)
        if isinstance(value, str):
            cell.data_type = "s"  # openpyxl would take it for a formula or an error code
        for name, setting in style.items():
            setattr(cell, name, setting)
        return cell

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], **style: Any) -> None:
        """Fills the sheet with one table, whose header is frozen and has a filter."""
        self.sheet.freeze_panes = "B2"
        self.add(header, **_HEADER, alignment=style.get("alignment", _WRAPPED))
        for row in rows:
            self.add(row, **style)
        self.sheet.auto_filter.ref = f"A1:{get_column_letter(len(header))}{self.rows}"

    def heading(self, text: str) -> None:
        self.add()
        self.add([text], font=Font("Calibri", 12, bold=True))

    def paragraph(self, text: str) -> None:
        for line in textwrap.wrap(text, 60 if current() == "zh" else 125):
            self.add([line])


def render_workbook(datasets: list[Dataset], columns: Sequence[str] = ()) -> bytes:
    """Without `columns`, the sheet of results has every column that holds a value."""
    if sum(len(dataset.rows) for dataset in datasets) > MAX_ROWS:
        raise UserError(f"a worksheet holds at most {MAX_ROWS:,} rows; report fewer runs, or write a .csv")
    by_collective: dict[str, list[CurveSummary]] = {}
    for curve in (curve for dataset in datasets for curve in summarise(dataset)):
        by_collective.setdefault(curve.peak.collective, []).append(curve)
    for name, curves in by_collective.items():
        if 2 * len(curves) > MAX_COLUMNS:
            raise UserError(f"{name} has more than the limit of {MAX_COLUMNS // 2:,} curves; report fewer runs")
    book = Workbook(write_only=True)
    _summary_sheet(book, datasets)
    for name, curves in by_collective.items():
        _collective_sheet(book, name, curves)
    shown = _case_sheet(book, "results", datasets, columns)
    if any(row.status == "skipped" for dataset in datasets for row in dataset.rows):
        shown += _case_sheet(book, "skipped", datasets, list(dict.fromkeys([*columns, "reason"])) if columns else ())
    runs = [{tr("run"): dataset.name, **provenance_facts(provenance(dataset)).values} for dataset in datasets]
    facts = list(dict.fromkeys(name for run in runs for name in run))
    widths = [_width(name, (run.get(name) for run in runs)) for name in facts]
    _Sheet(book, "runs", widths).table(facts, ([run.get(name) for name in facts] for run in runs), alignment=_WRAPPED)
    meanings = ([name, _meaning(name)] for name in dict.fromkeys(shown))
    _Sheet(book, "columns", [24, _WIDEST_COLUMN]).table([tr("column"), tr("meaning")], meanings, alignment=_WRAPPED)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _summary_sheet(book: Workbook, datasets: list[Dataset]) -> None:
    found = overview([dataset for dataset in datasets if not dataset.traits.probes])
    sheet = _Sheet(book, "summary", [_WIDEST_COLUMN, *[_FIGURE_WIDTH + 3] * 4])
    sheet.sheet.sheet_view.showGridLines = False
    sheet.add([tr("How fast the devices exchange data")], font=Font("Calibri", 16, bold=True))
    if any(dataset.on_cpu for dataset in datasets):
        sheet.paragraph(on_cpu_paragraph().text)
    for paragraph in opening(datasets):
        sheet.paragraph(paragraph.text)
    for sentence in (text for run in datasets if run.record.diagnosis for text in run.record.diagnosis.verdict):
        sheet.paragraph(sentence)
    for kind in ("wrong", "failed"):
        _remarks(sheet, found, kind)
    if found.curves:
        _peaks(sheet, found)
    _remarks(sheet, found, "cliffs")
    sheet.heading(tr("How to read this workbook"))
    for sentence in (
        tr("A curve is one collective on one group of devices, measured at several sizes."),
        tr("Bus bandwidth is the speed at which the links carried the data. Higher is better."),
        tr("Each collective has a sheet with its times, its bandwidths and their charts."),
        tr("The sheet 'results' has a row for each case, and the sheet 'columns' explains its columns."),
        tr("Cases that could not run here are in the sheet 'skipped', if there are any."),
        tr("The sheet 'runs' says where and how everything was measured."),
    ):
        sheet.paragraph(sentence)


def _remarks(sheet: _Sheet, found: Overview, kind: str) -> None:
    if lines := found.remarks.get(kind):
        sheet.heading(remark_title(kind, len(lines)))
        for line in lines[:_MOST_REMARKS]:
            sheet.paragraph(line)
        if len(lines) > _MOST_REMARKS:
            sheet.paragraph(tr("The first {count} are shown.", count=_MOST_REMARKS))


def _peaks(sheet: _Sheet, found: Overview) -> None:
    sheet.add()
    titles = [tr("peak bus bandwidth (GB/s)"), tr("shortest time (us)"), tr("size at the peak")]
    sheet.add([tr("curve"), *titles, tr("size at half of the peak")], **_HEADER, alignment=_WRAPPED_RIGHT)
    header = sheet.rows
    for (name, *_), curve in zip(found.table.rows, found.curves, strict=True):
        sizes = map(format_size, (curve.peak.size_bytes, curve.half_peak_bytes))
        sheet.add([name, curve.peak_gb_s, curve.latency_us, *sizes], number_format=_FIGURE, alignment=_WRAPPED_RIGHT)
    if 1 < len(found.curves) <= _MOST_BARS and any(curve.peak_gb_s for curve in found.curves):
        chart = BarChart(barDir="bar", gapWidth=60)
        chart.add_data(Reference(sheet.sheet, 2, header, 2, sheet.rows), titles_from_data=True)
        chart.set_categories(Reference(sheet.sheet, 1, header + 1, 1, sheet.rows))
        chart.series[0].graphicalProperties.solidFill = COLOURS[0].lstrip("#")
        _style(chart, titles[0])
        chart.legend, chart.width, chart.height = None, 24, 3 + 0.6 * len(found.curves)
        chart.x_axis.scaling.orientation, chart.y_axis.crosses, chart.y_axis.scaling.min = "maxMin", "max", 0
        sheet.sheet.add_chart(chart, f"A{sheet.rows + 2}")
        for _ in range(round(chart.height * _ROWS_IN_A_CM) + 1):
            sheet.add()


def _collective_sheet(book: Workbook, name: str, curves: list[CurveSummary]) -> None:
    """Writes a row for each size, with the time of every curve and then its bandwidth."""
    on_bus = all(row.busbw_gb_s for curve in curves for row in curve.rows)
    bandwidth = tr("bus bandwidth (GB/s)") if on_bus else tr("algorithm bandwidth (GB/s)")
    figures = {"time_us": tr("time (µs)"), "busbw_gb_s" if on_bus else "algbw_gb_s": bandwidth}
    by_size = [{row.size_bytes: row for row in curve.rows} for curve in curves]
    sizes, labels = sorted({size for rows in by_size for size in rows}), _labels(curves)
    header = [tr("size"), tr("size (bytes)"), *(f"{label}: {title}" for title in figures.values() for label in labels)]
    sheet = _Sheet(book, name, [10, _FIGURE_WIDTH, *[_FIGURE_WIDTH + 6] * (len(header) - 2)])

    def cells(size: int) -> list[object]:
        rows: list[Result | None] = [rows.get(size) for rows in by_size]
        return [format_size(size), size, *(row and getattr(row, column) for column in figures for row in rows)]

    sheet.table(header, map(cells, sizes), number_format=_FIGURE, alignment=_WRAPPED_RIGHT)
    # The charts stand beside a narrow table and under a wide one, with at most one curve for each colour.
    beside = len(curves) <= 2
    for page, start in enumerate(range(0, min(len(curves), _MOST_CHARTED_CURVES), len(COLOURS))):
        for place, (column, title) in enumerate(figures.items()):
            first = 3 + place * len(curves) + start
            chart = _curve_chart(sheet, dict(enumerate(labels[start : start + len(COLOURS)], first)), sizes)
            _style(chart, f"{name}: {title}")
            if column == "time_us":
                _logarithmic(chart.y_axis, [row.time_us for curve in curves for row in curve.rows])
            else:
                chart.y_axis.scaling.min = 0
            if beside:
                anchor = f"{get_column_letter(len(header) + 2)}{2 + place * _CHART_ROWS}"
            else:
                anchor = f"{'BF'[place]}{sheet.rows + 2 + page * _CHART_ROWS}"
            sheet.sheet.add_chart(chart, anchor)


def _labels(curves: list[CurveSummary]) -> list[str]:
    """Names each curve by its group of devices, and by whatever else sets it apart from the others."""
    parts = [
        {"run": curve.dataset.name, **curve_labels(curve.peak.curve), "timing": curve.peak.timing} for curve in curves
    ]
    names = {name for each in parts for name in each}
    telling = {"num_devices"} | {name for name in names if len({each.get(name) for each in parts}) > 1}
    return [printable(", ".join(text for name, text in each.items() if name in telling and text)) for each in parts]


def _curve_chart(sheet: _Sheet, labels: Mapping[int, str], sizes: Sequence[int]) -> ScatterChart:
    """Draws the columns that `labels` names by their numbers."""
    chart = ScatterChart(scatterStyle="lineMarker")
    across = Reference(sheet.sheet, 2, 2, 2, sheet.rows)
    for (column, label), colour in zip(labels.items(), COLOURS, strict=False):
        series = Series(Reference(sheet.sheet, column, 2, column, sheet.rows), across, title=label[:200])
        series.smooth, series.marker.symbol, series.marker.size = False, "circle", 5
        series.marker.graphicalProperties = GraphicalProperties(solidFill=colour.lstrip("#"))
        series.graphicalProperties.line.solidFill, series.graphicalProperties.line.width = colour.lstrip("#"), 19050
        chart.series.append(series)
    _logarithmic(chart.x_axis, sizes)
    chart.x_axis.number_format, chart.x_axis.majorGridlines = _BYTES, None
    chart.display_blanks, chart.legend.position, chart.width, chart.height = "span", "b", 16, 10
    chart.x_axis.crosses = chart.y_axis.crosses = "min"
    return chart


def _logarithmic(axis: Any, values: Sequence[float]) -> None:
    axis.scaling.logBase = 10
    axis.scaling.min = 10.0 ** math.floor(math.log10(min(values)))
    axis.scaling.max = 10.0 ** math.floor(math.log10(max(values)) + 1)


def _style(chart: Any, title: str) -> None:
    chart.title, chart.roundedCorners = title, False
    chart.title.overlay = chart.x_axis.delete = chart.y_axis.delete = False  # Excel reads an absent value as true
    chart.y_axis.number_format = "General"
    chart.y_axis.majorGridlines.spPr = GraphicalProperties()
    chart.y_axis.majorGridlines.spPr.ln.solidFill = "DDDDDD"


def _case_sheet(book: Workbook, name: str, datasets: list[Dataset], columns: Sequence[str]) -> list[str]:
    """Writes either the skipped cases or all the others, and returns the columns that it wrote."""

    def records() -> Iterator[dict[str, Any]]:
        return (record for record in flat_records(datasets) if (record["status"] == "skipped") == (name == "skipped"))

    examples: dict[str, list[object]] = {}
    for record in records():
        for column, value in record.items():
            if value not in (None, "", ()) and len(seen := examples.setdefault(column, [])) < 100:
                seen.append(value)
    if not columns:
        first = ["run"] * (len(datasets) > 1) + ["collective"] + ["reason"] * (name == "skipped")
        columns = list(dict.fromkeys([*first, *(column for column in flat_columns(datasets) if column in examples)]))
    sheet = _Sheet(book, name, [_width(column, examples.get(column, ())) for column in columns])
    sheet.table(columns, ([_value(record, column) for column in columns] for record in records()))
    return list(columns)


def _value(record: Mapping[str, Any], column: str) -> object:
    if column == "started" and record[column]:  # Excel has no time zones
        return datetime.fromisoformat(record[column]).astimezone(timezone.utc).replace(tzinfo=None)
    return record[column]


def _width(title: str, values: Iterable[object]) -> int:
    return max([len(title) + 5, *(len(str(value)) + 2 for value in values)])  # the filter's button needs room


def _meaning(column: str) -> str:
    if column in MEANINGS:
        return MEANINGS[column]
    return AXES[column].help if column in AXES else _RUN_MEANINGS.get(column.partition("_")[0], "")
