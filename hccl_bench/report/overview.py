"""The summary that opens a report, as cells and sentences for any format to lay out."""

from dataclasses import dataclass

from hccl_bench.analysis.summary import CurveSummary, summarise
from hccl_bench.base.units import format_number, format_size
from hccl_bench.hardware.topology import format_grid
from hccl_bench.model.result import Result, by_curve
from hccl_bench.report.terminal import reasons
from hccl_bench.store.run_folder import Dataset


@dataclass(frozen=True)
class Overview:
    curves: list[CurveSummary]
    header: list[str]
    cells: list[list[str]]
    remarks: dict[str, list[str]]  # wrong, failed, cliffs, noisy, skipped


def curve_name(dataset: Dataset, row: Result, several: bool) -> str:
    return f"{dataset.name}: {row.curve.title()}" if several else row.curve.title()


def overview(datasets: list[Dataset]) -> Overview:
    several = len(datasets) > 1
    curves = [summary for dataset in datasets for summary in summarise(dataset)]
    header = ["peak bus GB/s", "of nominal", "least us", "half peak", "curve"]
    cells = [
        [
            format_number(curve.peak.busbw_gb_s),
            "-" if curve.share_of_nominal is None else f"{curve.share_of_nominal:.0%}",
            format_number(curve.latency_us),
            format_size(curve.half_peak_bytes),
            curve_name(curve.dataset, curve.peak, several),
        ]
        for curve in curves
    ]
    if all(row[1] == "-" for row in cells):
        for row in (header, *cells):
            del row[1]
    remarks: dict[str, list[str]] = {"Wrong": [], "Failed": [], "Cliffs": [], "Noisy": [], "Skipped": []}
    for curve in curves:
        name = curve_name(curve.dataset, curve.peak, several)
        for cliff in curve.cliffs:
            sizes = f"{format_size(cliff.before.size_bytes)} to {format_size(cliff.after.size_bytes)}"
            remarks["Cliffs"].append(f"{name}: bandwidth drops {cliff.drop:.0%} from {sizes}")
        if noisy := [format_size(row.size_bytes) for row in curve.rows if row.noisy]:
            remarks["Noisy"].append(f"{name}: {', '.join(noisy)}")
    for dataset in datasets:
        for status in ("wrong", "failed", "skipped"):
            for rows in by_curve([row for row in dataset.rows if row.status == status]):
                remarks[status.title()] += [
                    f"{curve_name(dataset, rows[0], several)}: {line}" for line in reasons(rows)
                ]
    return Overview(curves, header, cells, {kind: lines for kind, lines in remarks.items() if lines})


def provenance(dataset: Dataset) -> dict[str, str]:
    info, rows = dataset.info, dataset.rows

    def listed(value: object) -> str:
        return " ".join(map(str, value)) if isinstance(value, list) else str(value or "")

    facts = {
        "command": listed(info.get("command")),
        "started": listed(info.get("started")),
        "tags": ", ".join(f"{name}={value}" for name, value in dataset.facts("tags").items()),
        "status": listed(info.get("status")),
        "backend": listed(sorted({row.backend for row in rows})) + (" (CPU)" if dataset.on_cpu else ""),
        "device": listed(sorted({row.device for row in rows})),
        "chip": listed(info.get("chip")),
        "timing": " and ".join(sorted({row.timing or "unknown" for row in rows})),
        "grid": format_grid(dataset.topology.grid) if dataset.topology and info.get("kind") != "import" else "",
        "hosts": listed(info.get("hosts")),
        "launcher": listed(info.get("launcher")),
        "scheduling": listed(info.get("scheduling")),
        "versions": ", ".join(f"{name} {version}" for name, version in dataset.facts("versions").items()),
        "settings": " ".join(f"{name}={value}" for name, value in dataset.facts("settings").items()),
    }
    return {name: value for name, value in facts.items() if value.strip()}
