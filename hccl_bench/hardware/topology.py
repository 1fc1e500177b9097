"""Grids, tiers, and the groups of ranks that span a tier."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import prod
from typing import NamedTuple

from hccl_bench.cases.case import tier_title

Grid = tuple[int, ...]


@dataclass(frozen=True)
class Tier:
    """A tier's nominal figures, where they are known."""

    name: str
    bandwidth_gbps: float | None = None
    latency_us: float | None = None
    type: str = "CLOS"


class NamedTier(NamedTuple):
    """One number can have two names: tier 0 of an A3 is HCCS inside a super-pod, and RoCE between two."""

    number: int
    name: str

    @property
    def cell(self) -> str:
        """Returns a text such as '1 (intra_node)', for a column whose heading says 'tier'."""
        return f"{self.number} ({self.name})" if self.name else str(self.number)


@dataclass(frozen=True)
class Topology:
    grid: Grid  # outermost first
    tiers: Mapping[int, Tier] = field(default_factory=dict)
    device: str | None = None
    cann_version: str | None = None
    config_text: str | None = None  # the comm_config.yaml that it came from
    by_host: bool = False  # the default [hosts, ranks per host], whose tiers mean the same at any size

    @property
    def inner_size(self) -> int:
        """Returns the number of places in one unit of tier 0."""
        return prod(self.grid[1:])

    def tier_name(self, tier: int | None) -> str:
        """Returns the tier's name, or ''. The placeholders in a config for a bare grid are no names."""
        name = self.tiers[tier].name if tier is not None and tier in self.tiers else ""
        return "" if name == f"tier_{tier}" else name

    def tier_cell(self, tier: int) -> str:
        return NamedTier(tier, self.tier_name(tier)).cell

    def tier_title(self, tier: int) -> str:
        return tier_title(tier, self.tier_name(tier))


def format_grid(grid: Sequence[int]) -> str:
    return f"[{', '.join(map(str, grid))}]"


def tier_of(grid: Grid, places: Sequence[int]) -> int | None:
    """Returns the outermost dimension in which these places of the grid differ, or None for a single place."""
    low, high = min(places), max(places)
    return next((t for t in range(len(grid)) if low // prod(grid[t + 1 :]) != high // prod(grid[t + 1 :])), None)


def tier_capacity(grid: Grid, tier: int) -> int:
    return prod(grid[tier:])


def shape_of(grid: Grid, places: Sequence[int]) -> Grid:
    """Returns the grid that a group forms by itself. It has one level if the group's parts differ in size."""
    shape, units = [], [list(places)]
    for dimension in range(len(grid)):
        stride = prod(grid[dimension + 1 :])
        children = [[list(part) for _, part in groupby(unit, key=lambda place: place // stride)] for unit in units]
        if len({len(parts) for parts in children}) > 1:
            return (1,) * (len(grid) - 1) + (len(places),)
        shape.append(len(children[0]))
        units = [part for parts in children for part in parts]
    return tuple(shape)


def groups_at_tier(grid: Grid, places: Sequence[int], n: int, tier: int) -> Iterator[list[int]]:
    """Splits these ascending places into groups of n that each span the tier.

    They share one shape: the same number in every unit, and as few outer units as possible.
    """
    for shape in _shapes(grid[tier:], n, least=2):
        tiles = _tiles(grid, places, (1,) * tier + shape)
        if (first := next(tiles, None)) is not None:
            yield first
            yield from tiles
            return


def _shapes(limits: Grid, n: int, least: int = 1) -> Iterator[Grid]:
    if len(limits) == 1:
        yield from [(n,)] if least <= n <= limits[0] else []
        return
    for units in range(max(least, -(-n // prod(limits[1:]))), min(limits[0], n) + 1):
        if n % units == 0:
            yield from ((units, *inner) for inner in _shapes(limits[1:], n // units))


def _tiles(grid: Grid, places: Sequence[int], shape: Grid) -> Iterator[list[int]]:
    if not grid:
        yield list(places)
        return
    stride = prod(grid[1:])
    waiting: list[list[list[int]]] = []  # the k-th tiles of successive units join up
    for _, unit in groupby(places, key=lambda place: place // stride):
        for index, tile in enumerate(_tiles(grid[1:], list(unit), shape[1:])):
            if index == len(waiting):
                waiting.append([])
            waiting[index].append(tile)
            if len(waiting[index]) == shape[0]:
                yield [place for part in waiting[index] for place in part]
                waiting[index] = []
