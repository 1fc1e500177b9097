"""The summary that opens a report, as cells and sentences for any format to lay out."""

from dataclasses import dataclass

from hccl_bench.base.units import format_number, format_size
from hccl_bench.cases.result import Result, by_curve
from hccl_bench.documents.document import Table
from hccl_bench.documents.language import comma_list, labelled, tr
from hccl_bench.documents.titles import curve_title
from hccl_bench.report.summary import CurveSummary, summarise
from hccl_bench.store.run_folder import Dataset
from hccl_bench.sweep.tables.hints import Hint, hints
from hccl_bench.sweep.tables.terminal import reasons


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


def _table(curves: list[CurveSummary], several: bool) -> Table:
    # Where the hints give a ceiling, it is the better yardstick: it also counts the inner tiers' links.
    shares = [
        None if any(hint.ceiling_gb_s for hint in hints(curve.rows, curve.dataset.topology)) else curve.share_of_nominal
        for curve in curves
    ]
    columns = {
        tr("curve"): [curve_name(curve.dataset, curve.peak, several) for curve in curves],
        tr("peak bus bandwidth (GB/s)"): [format_number(curve.peak.busbw_gb_s) for curve in curves],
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
