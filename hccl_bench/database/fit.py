"""A latency and a bandwidth for each tier of a database."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from hccl_bench.cases.result import significant
from hccl_bench.store.database.folder import Database

_LEAST_SIZES = 3


@dataclass(frozen=True)
class TierFit:
    tier: int
    rows: int
    latency_us: float | None
    bandwidth_gbps: float | None  # None where the sizes are too few or too small to show it
    error_percent: float | None


def fit_tiers(database: Database) -> list[TierFit]:
    """time = latency + bus bytes / bandwidth, by least relative error, so that small sizes count too."""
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
