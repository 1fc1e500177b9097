"""The self-contained HTML report."""

from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from hccl_bench.base.units import format_number, plural
from hccl_bench.model.result import by_curve, timed
from hccl_bench.report import plots, terminal
from hccl_bench.report.overview import curve_name, overview, provenance
from hccl_bench.report.panels import scaling_panels, size_panels
from hccl_bench.store.run_folder import Dataset

MAX_PANELS = {"size": 80, "devices": 20}


def _diagnosis(dataset: Dataset) -> dict[str, Any]:
    found = dataset.info["diagnosis"]
    ratios = {(a, b): ratio for a, b, ratio in found["links"]}
    return {
        "name": dataset.name,
        "verdict": found["verdict"],
        "svg": Markup(plots.heat_map_svg(found["ranks"], ratios)),
    }


def render_page(datasets: list[Dataset]) -> str:
    sweeps = [dataset for dataset in datasets if "diagnosis" not in dataset.info]
    summary = overview(sweeps)
    sections = []
    for across, panels in (("size", size_panels(sweeps)), ("devices", scaling_panels(sweeps))):
        shown = [(panel, Markup(plots.panel_svg(panel, across == "devices"))) for panel in panels[: MAX_PANELS[across]]]
        sections += [{"across": across, "panels": shown, "left_out": len(panels) - len(shown)}] if panels else []
    tables = [
        (curve_name(dataset, curve[0], len(datasets) > 1), *terminal.measurement_columns(curve))
        for dataset in datasets
        for curve in by_curve(timed(dataset.rows))
    ]
    environment = Environment(
        loader=PackageLoader("hccl_bench.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": format_number, "plural": plural}
    return environment.get_template("report.html").render(
        datasets=datasets,
        summary=summary,
        best=max(summary.curves, key=lambda curve: curve.peak.busbw_gb_s or 0, default=None),
        quickest=min(summary.curves, key=lambda curve: curve.latency_us, default=None),
        tally=terminal.tally([row for dataset in datasets for row in dataset.rows]),
        winners=[block for dataset in sweeps for block in terminal.winner_blocks(dataset.rows)],
        diagnoses=[_diagnosis(dataset) for dataset in datasets if "diagnosis" in dataset.info],
        sections=sections,
        tables=tables,
        provenance=[(dataset.name, provenance(dataset)) for dataset in datasets],
    )
