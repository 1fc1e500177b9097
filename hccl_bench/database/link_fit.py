"""Fits msmodeling's own formulas for collectives to the tables. Their latency is that of a hop, not of a call."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from math import log2, prod
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from hccl_bench.cases.result import significant
from hccl_bench.hardware.topology import Grid
from hccl_bench.store.database.folder import Database

_LEAST_SIZES = 3
_ROUNDS = 8
_LEAST_SHARE = 0.1  # of some row's time, that the bytes must explain for a bandwidth to show


@dataclass(frozen=True)
class LinkFit:
    tier: int
    rows: int
    hop_latency_us: float
    bandwidth_gbps: float
    mean_error_percent: float
    worst_error_percent: float


@dataclass(frozen=True)
class NetworkFit:
    call_us: float | None  # what every call costs, at any tier; None if no tier could be fitted
    links: list[LinkFit]


class _Row(NamedTuple):
    tier: int
    time_us: float
    # Of the two algorithms between which the simulator takes the faster. Only allreduce has a real choice.
    hops: tuple[float, float]
    sent_bytes: tuple[float, float]


def fit_network(database: Database, grid: Grid, full_mesh: Collection[int]) -> NetworkFit:
    """Fits by least relative error, and leaves out a tier whose sizes are too few or small to show a bandwidth."""
    rows = list(_rows(database, grid, full_mesh))
    tiers = sorted({row.tier for row in rows})
    tiers = [at for at in tiers if len({row.sent_bytes for row in rows if row.tier == at}) >= _LEAST_SIZES]
    while tiers:
        fit = _fit([row for row in rows if row.tier in tiers], tiers)
        if len(fit.links) == len(tiers):
            return fit
        tiers = [link.tier for link in fit.links]
    return NetworkFit(None, [])


def _rows(database: Database, grid: Grid, full_mesh: Collection[int]) -> Iterator[_Row]:
    for name, table in database.tables.items():
        collective = table.collective
        if collective.rooted:  # the simulator has no formula for a broadcast
            continue
        for point in table.points:
            n, tier = point.num_devices, point.tier
            if n < 2 or tier >= len(grid):
                continue
            whole: float = collective.whole_bytes(point.message_bytes, n)
            if tier in full_mesh:  # a smaller group uses only some of the links
                whole *= (prod(grid[tier:]) - 1) / (n - 1)
            others = whole * (n - 1) / n
            if name == "allreduce":
                yield _Row(tier, point.duration_us, (2 * (n - 1), 2 * log2(n)), (2 * others, 2 * whole))
            else:
                yield _Row(tier, point.duration_us, (log2(n), log2(n)), (others, others))


def _fit(rows: list[_Row], tiers: list[int]) -> NetworkFit:
    """Once each row's algorithm is chosen the fit is linear, so choosing and fitting take turns."""
    count, index = len(tiers), np.arange(len(rows))
    place = np.array([tiers.index(row.tier) for row in rows])
    sent = np.array([row.sent_bytes for row in rows])
    terms = np.zeros((len(rows), 2, 1 + 2 * count))  # by row, algorithm and unknown
    terms[:, :, 0] = 1
    terms[index, :, 1 + place] = [row.hops for row in rows]
    terms[index, :, 1 + count + place] = sent / sent.max()
    terms /= np.array([row.time_us for row in rows])[:, None, None]
    candidates = []
    for choice in (np.zeros(len(rows), int), np.ones(len(rows), int)):
        for _ in range(_ROUNDS):
            candidates.append(nnls(terms[index, choice], np.ones(len(rows)))[0])
            choice = (terms @ candidates[-1]).argmin(axis=1)
    best = min(candidates, key=lambda unknowns: np.square((terms @ unknowns).min(axis=1) - 1).sum())
    errors = 100 * np.abs((terms @ best).min(axis=1) - 1)
    links = []
    for position, tier in enumerate(tiers):
        own, column = errors[place == position], 1 + count + position
        if (terms[:, 0, column] * best[column]).max() >= _LEAST_SHARE:
            latency, bandwidth = significant(best[1 + position], 4), significant(sent.max() / best[column] / 1e3, 4)
            mean, worst = round(float(own.mean()), 1), round(float(own.max()), 1)
            links.append(LinkFit(tier, len(own), latency, bandwidth, mean, worst))
    return NetworkFit(significant(best[0], 4), links)
