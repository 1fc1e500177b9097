"""Splits each call's time into transit, waiting and idle time, and puts each part down to a cause.

The profiler splits only a call's main stream: copies to other ranks are transit, waits for a signal are waiting, and
the rest is idle. So whatever happens on the call's other streams counts as idle there. We correct that with the
traffic on the links, and by comparing the ranks.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.profiles.calls import Kind
from hccl_bench.profiles.links import Link
from hccl_bench.vendor_output.kernel_names import waits_for_all_ranks

Cause = Literal["transit", "network", "straggler", "idle", "overhead", "pipeline", "fused", "unexplained"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
FIXED_COST_US = 50.0  # healthy calls of a few bytes take 3 to 60 us
_POINT_TO_POINT = ("send", "receive", "recv", "sendrecv", "batchsendrecv")
_CAUSED_TO_SUFFERED = 2


class Straggler(NamedTuple):
    """The ranks of one group that keep the others waiting, and seldom wait themselves."""

    ranks: tuple[int, ...]
    delay_us: float  # how long each of the others waits for them, over all calls


@dataclass
class Split:
    calls: pd.DataFrame  # a row for each call, with the columns of `_join_ranks` and one for each cause
    straggler: Straggler | None
    idle_us: dict[int, float]  # by rank, beyond the fixed cost of its calls
    groups: pd.DataFrame  # by id, with the number of profiled `ranks` and the `transit` of all calls


def split_calls(kernels: pd.DataFrame, kinds: Sequence[Kind], sizes: Sequence[int], links: Sequence[Link]) -> Split:
    """`kernels` is the table of `Calls`, which this changes. `sizes` has each kind's group size, or 0."""
    kernels["call"] = pd.factorize(kernels["call"])[0].astype(np.int32)
    call, kind = kernels["call"].to_numpy(), kernels["kind"].to_numpy()
    ranks = np.bincount(call)[call]
    size = np.array(sizes, np.int32)[kind]
    kernels["whole_group"] = (size > 0) & (ranks >= size)
    kernels["paired"] = (ranks > 1) & _waits_for_last_rank(kinds, kind, ranks)[kind]
    between_two = np.array([each.operator in _POINT_TO_POINT for each in kinds])
    kernels["peers"] = np.where(between_two[kind], 1, kernels["peers"].where(kernels["peers"] > 0, size - 1))
    _correct_transit(kernels)
    _add_waiting(kernels)
    calls = _join_ranks(kernels)
    fused = np.array([each.fused for each in kinds])
    _add_causes(calls, fused[calls["kind"]], between_two[calls["kind"]])

    collective = ~between_two[kind]
    idle = (kernels["known_idle"] - FIXED_COST_US).clip(lower=0).where(collective).groupby(kernels["rank"]).sum()
    held_up = kernels["wait"].where(collective).groupby(kernels["rank"]).sum()
    held_up += (idle - idle.quantile(0.5, interpolation="lower")).clip(lower=0)
    for link in (each for each in links if each.slow and each.rank in held_up):
        held_up[link.rank] += link.lost_us
    groups = np.array([each.group for each in kinds], object)[calls["kind"]]
    straggler = _straggler(calls, groups, _by_rank(held_up))
    by_group = calls.groupby(groups).agg(ranks=("ranks", "max"), transit=("transit", "sum"))
    return Split(calls, straggler, _by_rank(idle), by_group)


def _by_rank(times: "pd.Series[float]") -> dict[int, float]:
    return dict(zip(times.index.tolist(), times.tolist(), strict=True))


def _waits_for_last_rank(kinds: Sequence[Kind], kind: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Says for each kind whether no rank can finish a call before the last one starts it. A root or a sender can."""
    counts: dict[str, set[int]] = defaultdict(set)
    for number, extremes in pd.Series(ranks).groupby(kind).agg(["min", "max"]).to_dict("index").items():
        counts[kinds[int(str(number))].operator] |= set(extremes.values())

    def waits(each: Kind) -> bool:
        if each.fused:  # its calls are paired by their order, so every rank must have made as many
            return waits_for_all_ranks(each.operator) and len(counts[each.operator]) == 1
        collective = COLLECTIVES.get(each.operator)
        return bool(collective and collective.single_kernel and not collective.rooted and each.group)

    return np.array([waits(each) for each in kinds])


def _correct_transit(kernels: pd.DataFrame) -> None:
    """Where the data moved on other streams than the main one, the mean time of a link stands in for the transit."""
    transit, wait, link_us = kernels["transit"], kernels["wait"], kernels["link_us"]
    on_a_link = link_us / kernels["peers"].where(kernels["peers"] > 0)
    elsewhere = (transit < on_a_link / 2) | ((transit == 0) & (link_us > 0))
    recorded = transit + wait + link_us > 0  # AIV kernels, and some calls of old releases, record no tasks
    # With some ranks missing, the rest of such a call may just as well be waiting for one of them.
    kernels["idle_is_known"] = (transit + link_us > 0) & (~elsewhere | kernels["whole_group"])
    corrected = transit.where(~elsewhere, np.minimum(on_a_link, kernels["us"] - wait))
    kernels["transit"] = corrected.clip(0, kernels["us"]).where(recorded)
    kernels["wait"] = wait.where(recorded)


def _add_waiting(kernels: pd.DataFrame) -> None:
    """The last rank waits for none of the others, so the time by which they exceed it is waiting, unless data moved."""
    us, call, transit = kernels["us"], kernels["call"], kernels["transit"]
    still = us - transit.fillna(transit.groupby(call).transform("max")).fillna(0)
    late = np.minimum(us - us.groupby(call).transform("min"), still - still.groupby(call).transform("min"))
    kernels["late"] = pd.Series(late).where(kernels["paired"])
    kernels["wait"] = np.minimum(np.fmax(kernels["wait"], kernels["late"]), us - transit.fillna(0))
    kernels["idle"] = (us - transit - kernels["wait"]).clip(lower=0)
    kernels["known_idle"] = kernels["idle"].where(kernels["idle_is_known"])


def _join_ranks(kernels: pd.DataFrame) -> pd.DataFrame:
    """Returns a row for each call, with the kind and count of its largest rank, since some ranks may give none."""
    by_call = kernels.groupby("call")
    calls = by_call.agg(
        mean_us=("us", "mean"),
        shortest_us=("us", "min"),
        longest_us=("us", "max"),
        ranks=("us", "size"),
        fewest_elements=("elements", "min"),
        whole_group=("whole_group", "max"),
        paired=("paired", "min"),
        transit_us=("transit", "mean"),
        wait_us=("wait", "mean"),
        idle_us=("idle", "mean"),
        late_us=("late", "mean"),
        longest_transit_us=("transit", "max"),
        longest_idle_us=("known_idle", "max"),
        most_link_mb=("link_mb", "max"),
        link_mb=("link_mb", "sum"),
        link_us=("link_us", "sum"),
    )
    busiest, quickest = by_call["elements"].idxmax(), by_call["us"].idxmin()
    calls["kind"], calls["elements"] = (kernels[name].to_numpy()[busiest] for name in ("kind", "elements"))
    calls["last_rank"] = kernels["rank"].to_numpy()[quickest]
    return calls


def _add_causes(calls: pd.DataFrame, fused: np.ndarray, between_two: np.ndarray) -> None:
    """Gives each cause its part of a call's mean time. While one rank moves data or is idle, the others wait for it."""
    limits: dict[Cause, object] = {
        "straggler": calls["late_us"],
        "fused": calls["mean_us"] * fused,
        "transit": calls["longest_transit_us"],
        "overhead": FIXED_COST_US,
        "pipeline": calls["mean_us"] * between_two,
        "idle": calls["longest_idle_us"],
        "network": 0.0,  # the links and the database take this from the others later
        "unexplained": calls["mean_us"],
    }
    left = calls["mean_us"].to_numpy().copy()
    for cause, limit in limits.items():
        calls[cause] = part = np.minimum(left, np.nan_to_num(np.asarray(limit, float)))
        left -= part


def _straggler(calls: pd.DataFrame, groups: np.ndarray, held_up_us: Mapping[int, float]) -> Straggler | None:
    """A rank that comes last because it was held up in another call only passes the delay on, and is not named."""
    paired = calls[calls["paired"]]
    delay = paired["late_us"] * paired["ranks"] / (paired["ranks"] - 1)
    caused = _by_rank(delay.groupby(paired["last_rank"]).sum())
    suspects = {rank for rank, us in caused.items() if us > _CAUSED_TO_SUFFERED * held_up_us[rank]}
    last_in_group = paired["last_rank"].groupby(groups[calls["paired"]]).unique()
    sets = {tuple(sorted(suspects.intersection(ranks.tolist()))) for ranks in last_in_group}
    found = [Straggler(ranks, sum(caused[rank] for rank in ranks)) for ranks in sorted(sets) if ranks]
    return max(found, key=lambda each: each.delay_us, default=None)
