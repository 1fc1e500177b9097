"""db fit: a latency and a bandwidth for each tier of a database, beside those of its config."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import nnls

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_number
from hccl_bench.cases.result import significant
from hccl_bench.database.update import set_fitted_tiers
from hccl_bench.documents.document import Block, Document, Paragraph, Table
from hccl_bench.hardware.topology import Tier
from hccl_bench.store.database.folder import Database, find_folder, open_database

_LEAST_SIZES = 3


@dataclass(frozen=True)
class TierFit:
    tier: int
    rows: int
    latency_us: float | None
    bandwidth_gbps: float | None  # None where the sizes are too few or too small to show it
    error_percent: float | None


def fit_tiers(database: Database) -> list[TierFit]:
    """Fits time = latency + bus bytes / bandwidth, by least relative error, so that small sizes count too."""
    samples: dict[int, list[tuple[float, float]]] = {}
    for table in database.tables.values():
        for point in table.points:
            n, collective = point.num_devices, table.collective
            bus_bytes = collective.whole_bytes(point.message_bytes, n) * collective.bus_factor(n)
            samples.setdefault(point.tier, []).append((bus_bytes, point.duration_us))
    return [_fit(tier, *np.array(pairs).T) for tier, pairs in sorted(samples.items())]


def _fit(tier: int, sizes: np.ndarray, times: np.ndarray) -> TierFit:
    if len(set(sizes)) < _LEAST_SIZES:
        return TierFit(tier, len(sizes), None, None, None)
    terms = np.column_stack([1 / times, sizes / sizes.max() / times])
    (latency, at_largest), _ = nnls(terms, np.ones(len(times)))
    error = float(np.abs(terms @ (latency, at_largest) - 1).mean())
    bandwidth = significant(sizes.max() / at_largest / 1e3, 4) if at_largest > latency else None
    return TierFit(tier, len(sizes), significant(latency, 4), bandwidth, round(100 * error, 1))


@dataclass(frozen=True)
class FitOutcome:
    tiers: list[tuple[TierFit, Tier]]  # each fit, with what the config said before
    backup: Path | None  # the old config, if the fitted figures were written


def fit_database(folder: Path, write: bool) -> FitOutcome:
    database = open_database(find_folder(folder))
    fits = fit_tiers(database)
    if not fits:
        raise UserError(f"{database.folder} has no rows to fit")
    listed = database.topology.tiers if database.topology else {}
    tiers = [(each, listed.get(each.tier, Tier("-"))) for each in fits]
    if not write:
        return FitOutcome(tiers, None)
    figures = {each.tier: (each.bandwidth_gbps, each.latency_us or 0) for each in fits if each.bandwidth_gbps}
    if not figures:
        raise UserError("no tier has sizes enough for a fit, so there is nothing to write; measure larger sizes")
    return FitOutcome(tiers, set_fitted_tiers(database.folder, figures))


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
