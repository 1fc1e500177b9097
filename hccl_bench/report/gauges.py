"""Gives the results of runs as gauges for Prometheus."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from hccl_bench.cases.case import AXES
from hccl_bench.cases.result import STATUSES, Result, timed_and_right
from hccl_bench.documents.document import Gauge
from hccl_bench.documents.prometheus import format_gauges
from hccl_bench.health.pages.hosts import host_gauges
from hccl_bench.health.verdict import judge
from hccl_bench.soak.page import soak_document
from hccl_bench.store.run_folder import Dataset

_SOAK_TOTALS = ("calls", "wrong", "stalls", "faults")


def results_prometheus(runs: list[Dataset]) -> str:
    """Labels each gauge with its run's tags. A lone run's name is left out, so that a series goes on over the runs."""
    gauges, label_of = [], _tag_labels({name for run in runs for name in run.record.tags})
    for run in runs:
        labels = {label_of[name]: value for name, value in run.record.tags.items()}
        labels |= {"run": run.name} if len(runs) > 1 else {}
        gauges += [replace(gauge, labels=labels | dict(gauge.labels)) for gauge in _run_gauges(run)]
    return format_gauges(gauges)


def _tag_labels(names: set[str]) -> dict[str, str]:
    """Gives each tag a valid label. Other characters become _, or their code where two tags would then be equal."""
    plain = {name: re.sub(r"[^a-zA-Z0-9]", "_", name) for name in names}
    uses = Counter(plain.values())
    labels: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (name != plain[name], name)):
        label = plain[name]
        if uses[label] > 1 or not name.isascii():
            label = re.sub(r"\W", lambda found: f"_u{ord(found[0]):04x}", name, flags=re.ASCII)
        while f"tag_{label}" in labels.values():
            label += "_"
        labels[name] = f"tag_{label}"
    return labels


def _run_gauges(run: Dataset) -> Iterator[Gauge]:
    record, statuses = run.record, Counter(row.status for row in run.rows)
    if record.status:
        yield Gauge("run_complete", "1 if the run ended with nothing failed.", record.status == "complete")
    if record.started:
        yield Gauge("run_start_timestamp_seconds", "When the run started.", record.started.timestamp())
    for status in (each for each in STATUSES if each != "planned"):
        yield Gauge("cases", "The number of cases with each status.", statuses[status], {"status": status})
    for row in timed_and_right(run.rows) if run.traits.measurements else ():
        labels = _case_labels(row)
        yield Gauge("call_duration_seconds", "The median time of one call.", row.time_us / 1e6, labels)
        if row.busbw_gb_s:
            yield Gauge("bus_bandwidth_bytes_per_second", "The bus bandwidth.", round(row.busbw_gb_s * 1e9), labels)
    if run.traits.has_soak_log:
        totals = soak_document(run, with_provenance=False).data
        yield from (
            Gauge("soak_events", "The totals of a soak.", totals[name], {"kind": name}) for name in _SOAK_TOTALS
        )
    if record.diagnosis and record.diagnosis.evidence:
        yield from host_gauges(judge([run]))


def _case_labels(row: Result) -> dict[str, str]:
    names = ("backend", "collective", "dtype", "reduce_op", "root", "num_devices", "topology_tier", "timing", "shape")
    axes = [name for name, axis in AXES.items() if getattr(row, name) != axis.default]
    labels = {name: str(value) for name in (*names, *axes, "size_bytes") if (value := getattr(row, name)) is not None}
    return labels | ({"first_rank": str(row.ranks[0])} if row.groups != "one" and row.ranks else {})
