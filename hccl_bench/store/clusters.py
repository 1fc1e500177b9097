"""Sorts runs by the cluster that they measured, so that two clusters never share a history."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hccl_bench.store.evidence import hosts_of
from hccl_bench.store.past_runs import PastRun

CLUSTER_TAG = "cluster"


class Cluster(NamedTuple):
    hardware: str  # the backend and the chip
    name: str  # the tag `cluster`, or the first of its hosts; empty for the runs whose hosts never come again


def by_cluster(runs: Sequence[PastRun]) -> dict[Cluster, list[PastRun]]:
    """Groups the runs, and keeps their order.

    The tag `cluster` decides. Without it, runs that share a host belong together, so a replaced host splits nothing.
    Runs whose hosts never come again, such as pods with generated names, form one group.
    """
    hosts = [hosts_of(run.about) for run in runs]
    leaders = _leaders(hosts)
    groups = [leaders[own[0]] if own else "" for own in hosts]
    tags = [run.about.record.tags.get(CLUSTER_TAG, "") for run in runs]
    sizes = Counter(groups)
    tags_in: dict[str, set[str]] = {}
    for group, tag in zip(groups, tags, strict=True):
        if group and tag:
            tags_in.setdefault(group, set()).add(tag)
    # Untagged runs join the tagged ones of their hosts, so that a history goes on when its runs get the tag.
    names = {group: group for group, size in sizes.items() if size > 1}
    names |= {group: min(own) for group, own in tags_in.items() if len(own) == 1}
    clusters: dict[Cluster, list[PastRun]] = {}
    for run, group, tag in zip(runs, groups, tags, strict=True):
        hardware = f"{run.about.record.backend} {run.about.record.chip}".strip()
        clusters.setdefault(Cluster(hardware, tag or names.get(group, "")), []).append(run)
    return clusters


def _leaders(hosts_of_runs: Sequence[Sequence[str]]) -> dict[str, str]:
    """Maps each host to the first host, by name, to which a chain of runs joins it (union-find)."""
    parents: dict[str, str] = {}

    def leader(host: str) -> str:
        while (parent := parents.setdefault(host, host)) != host:
            parents[host] = parents[parent]
            host = parent
        return host

    for hosts in filter(None, set(map(tuple, hosts_of_runs))):
        joined = set(map(leader, hosts))
        parents.update(dict.fromkeys(joined, min(joined)))
    return {host: leader(host) for host in list(parents)}
