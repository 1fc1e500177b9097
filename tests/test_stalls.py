"""A rank that stalls is named, and nobody else is."""

import json
import random
from itertools import accumulate, cycle
from pathlib import Path

import pytest

from hccl_bench.health.pages.reasons import diagnosis_sentences
from hccl_bench.health.search.devices import find_stalls
from hccl_bench.health.search.pairings import machine_turns
from hccl_bench.ranks.worker.lone_probes import stalled_share
from tests.support.product import bench, fault
from tests.support.simulated_cluster import SimulatedCluster


def test_gaps_are_added_up():
    held = accumulate(cycle([1e-5] * 200 + [6e-3]))
    assert stalled_share(0.2, held.__next__) == pytest.approx(0.75, abs=0.02)
    assert stalled_share(0.2, accumulate(cycle([1e-5, 5e-5])).__next__) == 0


def named(n, per_host, share, seed=0):
    rng = random.Random(seed)
    hosts = {rank: f"h{rank // per_host}" for rank in range(n)}
    findings = find_stalls(hosts, 1.25, lambda: {rank: share(rank) + rng.uniform(0, 0.03) for rank in hosts})
    return [finding.ranks for finding in findings]


@pytest.mark.parametrize(("n", "per_host"), [(2, 2), (4, 4), (16, 8), (4096, 16)])
def test_only_a_rank_with_more_gaps_than_the_others_stalls(n, per_host):
    assert named(n, per_host, lambda rank: 0.75 * (rank == 1)) == [(1,)]
    assert named(n, per_host, lambda rank: 0.85 if rank == 1 else 0.5) == [(1,)]
    assert named(n, per_host, lambda rank: 0) == named(n, per_host, lambda rank: 0.75) == []


def test_a_host_that_stalls_is_one_finding():
    assert named(16, 8, lambda rank: 0.5 * (rank >= 8)) == [tuple(range(8, 16))]


def test_an_overloaded_machine_is_no_stall_of_one_rank():
    assert named(12, 2, lambda rank: 0.88 if rank == 1 else 0.8) == []
    assert named(12, 2, lambda rank: 0.96 if rank == 1 else 0.8) == [(1,)]


def test_a_passing_disturbance_is_no_stall():
    probes = iter([{0: 0, 1: 1.0}, {0: 0, 1: 0.9}, {0: 0, 1: 0}])
    assert find_stalls({0: "a", 1: "a"}, 1.25, probes.__next__) == []


def test_turns_do_not_grow_with_the_number_of_machines():
    turns = machine_turns({rank: f"m{rank // 8}" for rank in range(4001)})
    assert len(turns) == 8 and sorted(rank for turn in turns for rank in turn) == list(range(4001))
    assert all(len({rank // 8 for rank in turn}) == len(turn) for turn in turns)


def test_its_delay_is_kept_off_the_others():
    made = SimulatedCluster(1, 4, noise=0)
    made.stalling, made.slow_inside = {1: 0.75}, {1: 90}
    result = made.screen()
    assert [(each.kind, each.ranks, each.ratio) for each in result.findings] == [("stall", (1,), 3.96)]
    assert sorted(link.ranks for link in result.links) == [(0, 2), (0, 3), (2, 3)]
    assert "stalls: it stands still for 75% of the time" in diagnosis_sentences(made.verdict(result))[0]


@pytest.mark.quiet_machine
def test_a_worker_that_is_really_held(no_process_left):
    held = fault("stall:1:0") | {"STALL_MS": "60,2"}  # hard enough to stand out on a busy machine
    done = bench("diagnose --devices 2 --size 4K --format json --out run", code=1, env=held)
    assert [(each["kind"], each["ranks"]) for each in json.loads(done.out)["findings"]] == [("stall", [1])]
    bench("report run --output page.html")
    assert "stalls" in Path("page.html").read_text()
