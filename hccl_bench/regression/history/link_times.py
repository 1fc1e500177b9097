"""Keeps the times of a diagnosis's links in a form that can be compared from run to run.

A slow device slows all its links, while a slow partner or a collision slows only some. So a device's figure is its
best link. The diagnosis's own ratios would not do, since what counts as healthy there changes with the collisions.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.regression.history.change_points import Levels
from hccl_bench.store.past_runs import PastRun
from hccl_bench.store.run_record import damaged

LINKS_BETWEEN, LINKS_INSIDE = "links_between_hosts", "links_inside_host"
_PARTNERS = 2  # since one link does not say which of its ends is slow


class Port(NamedTuple):
    host: str
    device: int | None  # the physical id, or None on the CPU


@dataclass(frozen=True)
class LinkTimes:
    """Each link is in the arrays twice, once for each end."""

    ports: list[Port]
    own: NDArray[np.intp]  # places in `ports`
    other: NDArray[np.intp]
    ratios: Levels  # of its time to the usual time of a device's best link in this run
    by_host: bool  # whether a partner is a whole host, which holds between three hosts or more
    best: dict[Port, float]  # for the devices that had enough partners

    def of(self, port: Port) -> Iterator[tuple[object, float]]:
        """Yields the partner and the ratio of each link of this device."""
        mine = self.own == self.ports.index(port)
        for other, ratio in zip(self.other[mine].tolist(), self.ratios[mine].tolist(), strict=True):
            yield self.ports[other].host if self.by_host else self.ports[other], ratio


def link_times(run: PastRun, locations: Mapping[int, RankLocation]) -> Iterator[tuple[str, LinkTimes]]:
    """Yields the links between hosts, and those inside hosts."""
    timed = (run.links.gb_s > 0) & np.isfinite(run.links.gb_s)
    ranks, link_ends = np.unique(run.links.ranks[timed].ravel(), return_inverse=True)
    if not locations.keys() >= set(ranks.tolist()):
        raise damaged(run.about.path, "the diagnosis")
    if not ranks.size:
        return
    places: dict[Port, int] = {}
    members = map(locations.__getitem__, ranks.tolist())
    ends = np.array([places.setdefault(Port(at.host, at.physical), len(places)) for at in members])[link_ends]
    ports, host = list(places), np.unique([port.host for port in places], return_inverse=True)[1]
    own, other, times = ends, ends.reshape(-1, 2)[:, ::-1].ravel(), 1 / np.repeat(run.links.gb_s[timed], 2)
    between = host[own] != host[other]
    for measure, chosen in ((LINKS_BETWEEN, between), (LINKS_INSIDE, ~between & (own != other))):
        by_host = measure == LINKS_BETWEEN and host.max() >= _PARTNERS
        pairs = np.unique(own[chosen] * len(ports) + (host[other] if by_host else other)[chosen])
        enough = np.flatnonzero(np.bincount(pairs // len(ports), minlength=len(ports)) >= _PARTNERS)
        if enough.size:
            least = np.full(len(ports), np.inf)
            np.minimum.at(least, own[chosen], times[chosen])
            usual = np.median(least[enough])
            best = dict(zip([ports[place] for place in enough], (least[enough] / usual).tolist(), strict=True))
            yield measure, LinkTimes(ports, own[chosen], other[chosen], times[chosen] / usual, bool(by_host), best)


def slower_with_old_partners(port: Port, before: Sequence[LinkTimes], now: Sequence[LinkTimes], factor: float) -> bool:
    """Says whether a device has become slower with most of the partners that it had before too.

    If not, its best link is only slower because a near partner has left, or has become slow itself.
    """
    old: dict[object, list[float]] = {}
    new: dict[object, list[float]] = {}
    for ratios, runs in ((old, before), (new, now)):
        for partner, ratio in (link for run in runs for link in run.of(port)):
            ratios.setdefault(partner, []).append(ratio)
    # The lower quartile stands for the times without a collision.
    slower = [min(new[each]) > factor * float(np.quantile(old[each], 0.25)) for each in new.keys() & old.keys()]
    return sum(slower) >= _PARTNERS and 2 * sum(slower) > len(slower)
