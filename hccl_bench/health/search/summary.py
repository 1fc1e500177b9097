"""Sums up the tables of links for the stored diagnosis: each link's speed, and how far each host's tests got."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import median_low

from hccl_bench.cases.result import bandwidth_gb_s
from hccl_bench.health.search.link_table import LinkRecord, LinkTable
from hccl_bench.health.search.probes import SearchStage
from hccl_bench.health.search.state import SearchState
from hccl_bench.store.diagnosis_record import Fabric, Finding, HostTests, MeasuredLink, Omission


def measured_link(record: LinkRecord, size_bytes: int) -> MeasuredLink:
    tier, gb_s = record.network.tier, bandwidth_gb_s(size_bytes, record.best_us)
    return MeasuredLink(
        ranks=record.link, ratio=round(record.ratio, 3), tier=tier.number, tier_name=tier.name, gb_s=gb_s
    )


def rank_ratios(table: LinkTable, fabric: Iterable[Fabric]) -> dict[int, float]:
    """Returns how many times as long each rank's usual link takes as that of a healthy rank.

    Links that cross a slow uplink or may only have collided are left out, if the rank has others.
    """
    reading, host_of, ratios = table.read(), table.cluster.host_of, defaultdict(list)
    sets = next((each.sets for each in fabric if each.symptom == "slow"), ())
    set_of = {host: number for number, hosts in enumerate(sets) for host in hosts}
    for record in reading.working:
        one, other = record.link
        sure = record.tries_alone > 0 or record.ratio < reading.threshold
        fair = sure and set_of.get(host_of[one]) == set_of.get(host_of[other])
        for rank in record.link:
            ratios[rank].append((record.ratio, fair))
    # The links' ratios are to the best times, which most links miss by a little.
    fair_ratios = [ratio for own in ratios.values() for ratio, fair in own if fair]
    healthy = min(max(median_low(fair_ratios or [1]), 1), reading.threshold)
    return {
        rank: median_low([ratio for ratio, fair in own if fair] or [min(own)[0]]) / healthy
        for rank, own in ratios.items()
    }


def host_tests(
    state: SearchState,
    findings: Iterable[Finding],
    hosts: Iterable[str],
    stages: Sequence[SearchStage],
    finished: Collection[SearchStage],
) -> dict[str, HostTests]:
    """`hosts` are all that the job lists, present or not."""
    cluster, worst = state.cluster, defaultdict[str, float](float)
    for table in state.tables.values():
        for rank, ratio in rank_ratios(table, state.fabric).items():
            worst[cluster.host_of[rank]] = max(round(ratio, 3), worst[cluster.host_of[rank]])
    between = state.tables["pairs"].read().working if "pairs" in state.tables else []
    paired = {cluster.host_of[rank] for record in between for rank in record.link}
    failed = {(host, each.stage) for each in findings for host in each.dropped}
    left, tests = set(state.survivors(cluster.ranks_of)), {}
    for host in hosts:
        omitted: dict[str, Omission] = {}
        for stage in stages:
            if (host, stage) in failed:
                omitted[stage] = "failed"
            elif stage not in finished or host not in cluster.ranks_of:
                omitted[stage] = "not_reached"
            elif (stage == "pairs" and host not in paired) or (stage == "together" and host not in left):
                omitted[stage] = "not_reached" if omitted else "no_partner"
        worked = tuple(stage for stage in stages if stage not in omitted)
        switch = cluster.switches.get(host, "")
        tests[host] = HostTests(worked=worked, omitted=omitted, ratio=worst.get(host), switch=switch)
    return tests
