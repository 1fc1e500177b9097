"""How the cost of `profile` grows with the ranks, and how often its verdict is right on made-up jobs.

Usage: python benchmarks/profiles.py [--layers N] [--jobs N]
"""

import argparse
import random
import tempfile
from pathlib import Path

from common import PRODUCT, peak_memory, state

from hccl_bench.profiles.collectives import read_profile
from hccl_bench.profiles.verdict import judge
from tests.support.profiles import write_job

FIRST_SEED = 1000  # the tests use the seeds below it


def cost(folder: Path, hosts: int, per_host: int, layers: int) -> tuple[float, float]:
    return peak_memory([*PRODUCT, "profile", str(write_job(folder, hosts, per_host, layers))])


def is_right(fault: str, seed: int) -> bool:
    rng = random.Random(seed)
    hosts, per_host = rng.choice([(1, 8), (2, 4), (4, 4), (2, 8)])
    rank = rng.randrange(hosts * per_host)
    planted = {
        "none": {},
        "network": {"links": {(rank, rank ^ 1): rng.uniform(2, 4)}},
        "straggler": {"compute": {rank: rng.uniform(1.1, 1.5)}},
        "idle": {"idle": {rank: rng.uniform(300, 3000)}},
    }
    with tempfile.TemporaryDirectory() as folder:
        verdict = judge(read_profile(write_job(Path(folder), hosts, per_host, 24, seed, **planted[fault])))
    links = [(link.rank, link.peer) for link in verdict.slow_links]
    named = {"network": links == [(rank, rank ^ 1)], "straggler": verdict.late_ranks == (rank,)}
    return verdict.kind == fault and named.get(fault, True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=4000, help="a rank makes 1.25 calls for each")
    parser.add_argument("--jobs", type=int, default=25, help="for each kind of verdict")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        few = cost(Path(folder, "few"), 2, 3, given.layers)
        many = cost(Path(folder, "many"), 8, 8, given.layers)
    print(f"{given.layers * 5 // 4:,} calls on each rank: {few[0]:.1f} s for 6 ranks, and {many[0]:.1f} s for 64")
    state("time for 64 ranks over that for 6", many[0] / few[0], at_most=12)
    state("MB for 64 ranks", many[1], at_most=500)
    for fault in ("none", "network", "straggler", "idle"):
        right = sum(is_right(fault, FIRST_SEED + job) for job in range(given.jobs))
        state(f"right verdicts for {given.jobs} jobs whose fault is {fault}", right)


if __name__ == "__main__":
    main()
