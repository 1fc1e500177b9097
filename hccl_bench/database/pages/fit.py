"""What `db fit` found, as a document and as records."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from hccl_bench.base.units import format_number
from hccl_bench.database.fit import TierFit
from hccl_bench.documents.document import Block, Document, Paragraph, Table
from hccl_bench.hardware.topology import Tier


def fit_document(tiers: Sequence[tuple[TierFit, Tier]]) -> Document:
    cells = []
    for fit, listed in tiers:
        figures = (fit.latency_us, listed.latency_us, fit.bandwidth_gbps, listed.bandwidth_gbps, fit.error_percent)
        cells.append([str(fit.tier), str(fit.rows), *map(format_number, figures), listed.name])
    header = ["tier", "rows", "latency us", "config", "GB/s", "config", "error %", "name"]
    blocks: list[Block] = [Table(header, cells, ">>>>>>><")]
    if not all(fit.bandwidth_gbps for fit, _ in tiers):
        blocks.append(Paragraph("'-': the sizes are too few, or too small to show the bandwidth.", quiet=True))
    return Document("Fitted tiers", blocks)


def fit_records(tiers: Sequence[tuple[TierFit, Tier]]) -> list[dict[str, Any]]:
    return [
        asdict(fit) | {"config_latency_us": listed.latency_us, "config_bandwidth_gbps": listed.bandwidth_gbps}
        for fit, listed in tiers
    ]
