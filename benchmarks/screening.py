"""The search for bad hosts against simulated clusters: see tests/support/simulated_cluster.py.

Each seed draws one fabric, which is screened four times: healthy, with bad hosts, quiet with hosts that are only 15%
slower, and with a fault of a leaf or a rack. Small clusters are drawn most often, since they are the cheapest to
simulate and the hardest to judge. Of 1,000 seeds, 700 have 4 to 32 hosts, 270 have 33 to 128, 27 have 129 to 512, two
have 513 to 2,048, and one has 4,096. Durations on the cluster come from the dry run's model, and are no measurement.
"""

import argparse
import gc
import os
import random
import resource
import secrets
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache

from common import state

from tests.support.simulated_cluster import FABRIC_FAULTS, HOST_FAULTS, SLOW_FAULTS, TIMEOUT, SimulatedCluster, name

SIZES = {700: (4, 32), 970: (33, 128), 997: (129, 512), 999: (513, 2048), 1000: (4096, 4096)}  # by seeds in 1,000
QUIET = {"noise": 0.002, "chip_spread": 0.005, "link_spread": 0.003, "between_racks": 1, "disturbed": 0}
SYMPTOMS = {"slow": "slow", "cut": "split", "dead": "split", "congested": "congested"}


def size(seed: int) -> tuple[int, int]:
    """Any 1,000 seeds in a row have the same mix of sizes."""
    rng = random.Random(seed)
    least, most = next(hosts for limit, hosts in SIZES.items() if seed * 337 % 1000 < limit)
    devices = rng.choice((1, 2, 4, 8, 8, 8, 8, 8, 16)) if most <= 128 else 8
    return round(least * (most / least) ** rng.random()), devices


@cache
def even_steps(hosts: int, devices: int) -> int:
    """Returns the steps on an even cluster, where nothing is tried again."""
    cluster = SimulatedCluster(hosts, devices)
    cluster.screen()
    return cluster.steps


def healthy(cluster: SimulatedCluster) -> tuple[Counter, float]:
    """Also returns its steps, divided by those of an even cluster."""
    verdict = cluster.verdict(cluster.screen())
    dropped = [int(host.name[1:]) for host in verdict.hosts if host.state != "good"]
    racks = [leaf // cluster.leaves_per_rack for leaf in cluster.leaf]
    alone = bool(dropped) and not cluster.known_switches and all(racks.count(racks[host]) == 1 for host in dropped)
    counts = Counter(healthy=cluster.hosts, dropped=len(dropped), failed=not verdict.passed, alone=alone)
    return counts, cluster.steps / even_steps(cluster.hosts, cluster.devices)


def with_bad_hosts(cluster: SimulatedCluster, label: str) -> Counter:
    states, counts = cluster.states(cluster.screen()), Counter()
    for host in range(cluster.hosts):
        kind = cluster.bad.get(host, "innocent")
        counts[label, kind] += 1
        counts[label, kind, "bad"] += states[name(host)] == "bad"
    return counts


def with_fabric_fault(cluster: SimulatedCluster) -> Counter:
    """A fault counts as named if an entry has its symptom, and two sets of which one is a side of it."""
    if not (kind := cluster.plant_fabric()):
        return Counter()
    found, behind = cluster.screen(), set(map(name, cluster.behind_fault))
    states = cluster.states(found)
    sides = [behind, states.keys() - behind]
    entries = [each for each in found.fabric if each.symptom == SYMPTOMS[kind.split()[0]]]
    named = any(set(hosts) in sides for each in entries for hosts in each.sets if len(each.sets) == 2)
    blamed = sum(states[host] == "bad" for host in behind)
    counts = Counter(behind=len(behind), blamed=blamed, others=bool(found.findings))
    return counts + Counter({kind: 1, (kind, "named"): named})


def one_seed(seed: int) -> tuple[Counter, float]:
    cluster = SimulatedCluster.drawn(*size(seed), seed)
    counts, steps = healthy(cluster)
    counts.update(with_bad_hosts(SimulatedCluster.drawn(*size(seed), seed).plant_hosts(1.3), "30%"))
    if cluster.hosts <= 128:
        quiet = SimulatedCluster.drawn(*size(seed), seed, **QUIET)
        counts.update(with_bad_hosts(quiet.plant_hosts(1.15, SLOW_FAULTS), "15%"))
    counts.update(with_fabric_fault(SimulatedCluster.drawn(*size(seed), seed)))
    return counts, steps


def accuracy(pool: ProcessPoolExecutor, seeds: range) -> None:
    results = list(pool.map(one_seed, sorted(seeds, key=size, reverse=True)))
    counts, steps = sum((each[0] for each in results), Counter()), sorted(each[1] for each in results)
    print(f"{len(seeds):,} healthy fabrics with {counts['healthy']:,} hosts, from seed {seeds[0]}")
    state("  hosts dropped (%)", 100 * counts["dropped"] / counts["healthy"], at_most=0.1)
    state("  runs that exit 1 (%)", 100 * counts["failed"] / len(seeds), at_most=1)
    state("    for a host alone in its rack, with no switches known (%)", 100 * counts["alone"] / len(seeds))
    state("  steps, to those of an even cluster: median", steps[len(steps) // 2])
    state("    99th percentile", steps[len(steps) * 99 // 100], at_most=2)
    state("    at most", steps[-1], at_most=2)
    for label, title in (("30%", "broken or 30% slower"), ("15%", "15% slower, on a quiet cluster of up to 128")):
        kinds = [kind for kind in HOST_FAULTS if counts[label, kind]]
        bad, named = (sum(counts[(label, kind, *more)] for kind in kinds) for more in ((), ("bad",)))
        print(f"{bad:,} hosts that are {title}")
        state("  named (%)", 100 * named / bad, at_least=99)
        print("   ", ", ".join(f"{kind} {counts[label, kind, 'bad'] / counts[label, kind]:.1%}" for kind in kinds))
        state("  other hosts called bad (%)", 100 * counts[label, "innocent", "bad"] / counts[label, "innocent"])
    kinds = [kind for kind in FABRIC_FAULTS if counts[kind]]
    faults = sum(counts[kind] for kind in kinds)
    print(f"{faults:,} faults of a leaf or a rack, with {counts['behind']:,} hosts behind them")
    state("  named as such (%)", 100 * sum(counts[kind, "named"] for kind in kinds) / max(faults, 1), at_least=95)
    print("   ", ", ".join(f"{kind} {counts[kind, 'named']} of {counts[kind]}" for kind in kinds))
    state("  hosts behind them called bad (%)", 100 * counts["blamed"] / max(counts["behind"], 1), at_most=0.1)
    state("  runs with a finding about a host or link too (%)", 100 * counts["others"] / max(faults, 1))


def split(seed: int) -> tuple[int, float]:
    """Returns the waits of a split of 48 and 16 hosts, and the seconds that it adds."""
    whole = SimulatedCluster.drawn(64, 8, seed, per_leaf=16)
    cut = replace(whole, cut_leaves={seed % 4})
    whole.screen()
    assert [len(hosts) for hosts in cut.screen().fabric[0].sets] == [48, 16]
    return cut.waits.total(), cut.seconds - whole.seconds


def large(seed: int) -> None:
    """Searches and judges 4,096 hosts, with colliding flows and with bad hosts among them."""
    cluster = SimulatedCluster.drawn(4096, 8, seed, oversubscription=1).plant_hosts(1.3)
    simulate, simulating = cluster.measure, []

    def measure(*order):
        began = time.process_time()
        outcomes = simulate(*order)
        simulating.append(time.process_time() - began)
        return outcomes

    cluster.measure, began = measure, time.process_time()
    cluster.states(cluster.screen())
    seconds = time.process_time() - began - sum(simulating)
    print(f"4,096 hosts of 8 devices, {len(cluster.bad)} of them bad, from seed {seed}: {cluster.steps} steps")
    state("  CPU seconds to search and judge", seconds, at_most=30)
    state("  CPU seconds of the simulation", sum(simulating))
    state("  gigabytes of both", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, at_most=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=secrets.randbelow(10**9), help="The default is a fresh one.")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("parts", nargs="*", help="Some of accuracy, split and large. The default is all.")
    arguments = parser.parse_args()
    seeds, parts = range(arguments.first_seed, arguments.first_seed + arguments.seeds), arguments.parts
    with ProcessPoolExecutor(arguments.processes, initializer=gc.set_threshold, initargs=(500_000,)) as pool:
        if "accuracy" in parts or not parts:
            accuracy(pool, seeds)
        if "split" in parts or not parts:
            waits, seconds = map(max, zip(*pool.map(split, seeds[:20]), strict=True))
            state("a split of 64 hosts: steps that hang, at most", waits, at_most=4)
            state(f"  modelled time that it adds, in timeouts of {TIMEOUT} s", seconds / TIMEOUT, at_most=4)
    if "large" in parts or not parts:
        with ProcessPoolExecutor(1) as fresh:
            fresh.submit(large, seeds[0]).result()


if __name__ == "__main__":
    main()
