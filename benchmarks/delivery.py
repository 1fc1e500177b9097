"""The limits for links that `accept --from` writes, on simulated clusters: see tests/support/simulated_cluster.py.

Each seed draws a healthy, uneven fabric and delivers it. Four pairs of its hosts are then held to those limits: as they
are, and with one port of one host made slower.
"""

import argparse
import random
import secrets
from collections import Counter

from common import state

from tests.support.deliveries import delivered, links_pass
from tests.support.simulated_cluster import SimulatedCluster

MARGIN, PAIRS, SLOWDOWNS = 0.1, 4, (1.25, 1.5, 2, 4)


def failures(seed: int) -> Counter[float]:
    """Counts the pairs that fail, by the factor of time that one port was given."""
    rng = random.Random(seed)
    cluster = SimulatedCluster.drawn(rng.choice((4, 8, 16, 32, 64)), rng.choice((1, 4, 8, 8)), seed)
    limits, failed = delivered(cluster).link_limits(MARGIN), Counter[float]()
    for _ in range(PAIRS):
        pair = sorted(rng.sample(range(cluster.hosts), 2))
        for factor in (1, *SLOWDOWNS):
            cluster.slow_ports = {rng.choice(cluster.ranks(rng.choice(pair))): factor}
            failed[factor] += not links_pass(cluster, pair, limits)
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=250)
    parser.add_argument("--first-seed", type=int, default=secrets.randbelow(10**9))
    given = parser.parse_args()
    print(f"{given.clusters} clusters from seed {given.first_seed}")
    failed = sum(map(failures, range(given.first_seed, given.first_seed + given.clusters)), Counter[float]())
    state("healthy pairs that fail, %", 100 * failed[1] / PAIRS / given.clusters, at_most=1)
    for factor in SLOWDOWNS:
        state(f"pairs that fail with a port {factor:g} times as slow, %", 100 * failed[factor] / PAIRS / given.clusters)
