"""Runs the first rounds of links of a stage. They keep every port busy, and are the same whatever the times are."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from hccl_bench.health.search import pairings
from hccl_bench.health.search.fabric import fabric_entry
from hccl_bench.health.search.link_search import LinkSearch
from hccl_bench.health.search.probes import Link
from hccl_bench.health.search.state import SearchState


def natural_order(name: str) -> list[int | str]:
    """Returns a key that sorts node2 before node10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", name))]


def rounds_inside_hosts(state: SearchState, search: LinkSearch) -> None:
    schedules = (pairings.pair_rounds(state.live(ranks)) for ranks in state.cluster.ranks_of.values())
    for links in pairings.side_by_side(schedules):
        search.run_round(filter(state.cluster.can_join, links))


def rounds_between_hosts(state: SearchState, search: LinkSearch) -> None:
    """Pairs each device with the same device of other hosts: on its own switch first, and then far away."""
    cluster = state.cluster
    order = sorted(cluster.ranks_of, key=lambda host: natural_order(cluster.switches.get(host, "")))
    hosts = [cluster.ranks_of[host] for host in order]
    rails = [state.live(rank for rank in rail if rank is not None) for rail in zip_longest(*hosts)]
    if pairings.pairs_all_hosts(cluster):
        for links in pairings.side_by_side(map(pairings.pair_rounds, rails)):
            search.run_round(links)
    else:
        for links in pairings.side_by_side(map(pairings.neighbour_rounds, rails)):
            search.run_round(links)
        for links in pairings.side_by_side(map(pairings.distant_rounds, rails)):
            search.run_round(links, near=False)
    _rounds_between_rails(state, search, hosts)


def _rounds_between_rails(state: SearchState, search: LinkSearch, hosts: Sequence[Sequence[int]]) -> None:
    """Pairs different devices of two hosts. If most of the first round fails, the network joins only equal ones."""
    cluster = state.cluster

    def crossed(pairs: list[Link], shift: int) -> list[Link]:
        links = pairings.crossed_round(((hosts[min(pair)], hosts[max(pair)]) for pair in pairs), shift)
        return search.untried(filter(state.excluded.isdisjoint, links))

    if not (links := crossed(pairings.neighbour_rounds(range(len(hosts)))[0], 1)):
        return
    working = {rank for record in search.table.read().working for rank in record.link}
    outcomes = state.measure("exchange", links)
    fair = [each for link, each in zip(links, outcomes, strict=True) if working.issuperset(link)]
    failed = [each for each in fair if each.failure in ("hung", "error")]
    if len(failed) > max(len(fair) / 2, 1):
        state.fabric.append(fabric_entry(cluster, "rails", [cluster.ranks_of], cause=failed[0].cause))
        return
    search.add_round(links, outcomes)
    if len(cluster.host_of) <= pairings.ALL_PAIRS_UP_TO:
        for shift in range(1, max(map(len, hosts))):
            for pairs in pairings.tournament(len(hosts)):
                search.run_round(crossed(pairs, shift))
