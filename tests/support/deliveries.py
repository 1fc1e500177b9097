"""Delivers a simulated cluster, and then holds two of its hosts to the limits for links that come from that."""

from hccl_bench.health.acceptance.delivery import read_delivery
from hccl_bench.health.acceptance.link_retests import LinkRetests
from hccl_bench.health.acceptance.requirements import LinkLimits
from hccl_bench.health.search.probes import Cluster
from hccl_bench.health.search.screening import Screening
from hccl_bench.health.stored_diagnosis import unstored_run
from hccl_bench.health.verdict import Required, findings_in, judge
from hccl_bench.store.run_record import RunRecord
from tests.support.simulated_cluster import BETWEEN, INSIDE, SIZE, locations, name

CONTRACT = "requirements: [{collective: allreduce, devices: all, sizes: 4K, max_time_us: 100}]"


def as_run(diagnosis, places):
    facts = {"kind": "accept", "requirements": CONTRACT, "plan": {"seats": list(map(vars, places))}}
    return unstored_run(diagnosis, RunRecord.model_validate(facts))


def retested(cluster, diagnosis, places, limits):
    links = LinkRetests(findings_in(as_run(diagnosis, places)), cluster.measure).run(limits, thorough=True)
    return as_run(diagnosis.model_copy(update={"links": links}), places)


def delivered(cluster):
    return read_delivery(retested(cluster, cluster.screen(), locations(cluster.hosts, cluster.devices), LinkLimits()))


def links_pass(cluster, pair, limits):
    """Diagnoses two hosts where they stand in the cluster. Says whether their links meet the limits."""
    devices, names = cluster.devices, list(map(name, pair))
    places = [at for at in locations(cluster.hosts, devices) if at.host in names]
    two = Cluster(places, False, lambda group: INSIDE if group[0] // devices == group[-1] // devices else BETWEEN)
    run = retested(cluster, Screening(two, cluster.measure, SIZE, None, [], names).run(), places, limits)
    verdict = judge([run], Required([], [], strict=False, needs_diagnosis=True, roce=False, links=limits))
    return not verdict.of_kind("slow_links", "no_links")
