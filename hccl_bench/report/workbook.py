"""The report as an Excel workbook: all rows, a pivot for each collective, and the runs."""

import io

import pandas as pd

from hccl_bench.base.errors import UserError, printable
from hccl_bench.cases.result import Result, timed_and_right
from hccl_bench.documents.run_blocks import provenance
from hccl_bench.report.overview import curve_name
from hccl_bench.store.frames import results_frame
from hccl_bench.store.run_folder import Dataset

MAX_ROWS, MAX_COLUMNS, MAX_CELL_LENGTH = 1_000_000, 16_000, 32_000  # just within Excel's own limits
_WIDEST_COLUMN = 50


def render_workbook(datasets: list[Dataset]) -> bytes:
    if sum(len(dataset.rows) for dataset in datasets) > MAX_ROWS:
        raise UserError(f"a worksheet holds at most {MAX_ROWS:,} rows; report fewer runs, or write a .csv")
    results = results_frame(datasets)
    results["started"] = results["started"].dt.tz_localize(None)  # Excel has no time zones, so these are UTC
    runs = pd.DataFrame([{"run": dataset.name} | provenance(dataset) for dataset in datasets])
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as workbook:
        for name, sheet in {"results": results, **_pivots(datasets), "runs": runs}.items():
            _write(workbook, name, sheet)
    return content.getvalue()


def _pivots(datasets: list[Dataset]) -> dict[str, pd.DataFrame]:
    """Times in microseconds, with a row for each size and a column for each curve."""

    def title(dataset: Dataset, row: Result) -> str:
        return f"{curve_name(dataset, row, len(datasets) > 1)} ({row.timing or 'unknown'} timing, us)"

    times = pd.DataFrame(
        [
            (row.collective, row.size_bytes, title(dataset, row), row.time_us)
            for dataset in datasets
            for row in timed_and_right(dataset.rows)
        ],
        columns=["collective", "size_bytes", "curve", "time_us"],
    )
    return {
        str(name): own.pivot_table("time_us", "size_bytes", "curve", aggfunc="first", sort=False)
        .sort_index()
        .reset_index()
        for name, own in times.groupby("collective", sort=False)
    }


def _text(value: object) -> object:
    if isinstance(value, tuple):
        value = " ".join(map(str, value))
    return printable(value)[:MAX_CELL_LENGTH] if isinstance(value, str) else value


def _write(workbook: pd.ExcelWriter, name: str, frame: pd.DataFrame) -> None:
    if len(frame.columns) > MAX_COLUMNS:
        raise UserError(f"{name} has more than the limit of {MAX_COLUMNS:,} curves; report fewer runs")
    frame = frame.astype(object).apply(lambda column: column.map(_text)).rename(columns=lambda title: _text(title))
    frame.to_excel(workbook, sheet_name=name, index=False, freeze_panes=(1, 1))
    for column in workbook.sheets[name].columns:
        for cell in column:
            if isinstance(cell.value, str):
                cell.data_type = "s"  # openpyxl takes text that starts with '=' for a formula
        longest = max(len(str(cell.value)) for cell in column[:100])
        workbook.sheets[name].column_dimensions[column[0].column_letter].width = min(longest + 2, _WIDEST_COLUMN)
