"""Writes gauges in Prometheus's text format, for node_exporter's textfile collector."""

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from hccl_bench.base.errors import printable
from hccl_bench.documents.document import Document, Gauge

if TYPE_CHECKING:
    from prometheus_client.core import Metric

_PREFIX = "hccl_bench_"


class _Families:
    """A collector, as prometheus_client wants one."""

    def __init__(self, families: Iterable["Metric"]) -> None:
        self._families = list(families)

    def collect(self) -> Iterable["Metric"]:
        return self._families


def format_gauges(gauges: Iterable[Gauge], **common: str) -> str:
    """Adds the labels `common` to each gauge. Of two with the same labels the lower stays, as both would be refused."""
    from prometheus_client import generate_latest
    from prometheus_client.core import Metric

    families: dict[str, Metric] = {}
    values: dict[tuple[str, tuple[tuple[str, str], ...]], float] = {}
    for gauge in gauges:
        if gauge.name not in families:
            families[gauge.name] = Metric(_PREFIX + gauge.name, gauge.meaning, "gauge")
        labels = tuple((name, printable(value)) for name, value in (common | dict(gauge.labels)).items() if value)
        values[gauge.name, labels] = min(gauge.value, values.get((gauge.name, labels), gauge.value))
    for (name, labels), value in values.items():
        families[name].add_sample(_PREFIX + name, dict(labels), value)
    return generate_latest(_Families(families.values())).decode()  # type: ignore[arg-type, unused-ignore]


def as_prometheus(document: Document, report: str = "") -> str:
    """Writes the gauges. `report` becomes a label, so that the files in one folder have distinct series."""
    return format_gauges([*_verdict(document), *document.gauges], report=report)


def _verdict(document: Document) -> Iterator[Gauge]:
    judged = [check for check in document.checks if check.outcome != "skipped"]
    if judged or document.tone == "bad":
        passed = document.tone != "bad" and all(check.outcome == "passed" for check in judged)
        yield Gauge("passed", "1 if the verdict is good, and 0 if it is bad or could not be given.", passed)
    yield Gauge("finished", "0 while the job runs, and if it was killed or could not start.", document.finished)
    yield Gauge("in_doubt", "1 if the verdict is inconclusive, or comes with remarks.", document.tone == "unsure")
    yield Gauge("verdict_timestamp_seconds", "When the verdict was written.", round(time.time()))
    for check in (each for each in judged if not each.name.startswith("host ")):  # hosts have gauges of their own
        yield Gauge("check_passed", "Whether each test case passed.", check.outcome == "passed", {"check": check.name})
