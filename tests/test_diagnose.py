import json
import math
import random
from collections import Counter
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hccl_bench.analysis.diagnosis import Network, diagnose_lateness, diagnose_links, late_ranks
from hccl_bench.analysis.pairings import pair_rounds
from tests.support.product import bench, command_for, fault


@pytest.mark.parametrize("n", [2, 3, 7, 32, 33, 100, 1024])
def test_rounds_are_disjoint_and_few(n):
    rounds = pair_rounds(range(n))
    links = [link for pairs in rounds for link in pairs]
    assert all(len({rank for link in pairs for rank in link}) == 2 * len(pairs) for pairs in rounds)
    if n <= 32:
        assert sorted(links) == list(combinations(range(n), 2)) and len(rounds) <= n
    else:
        degrees = Counter(rank for link in links for rank in link)
        assert len(rounds) <= math.log2(n) + 4 and min(degrees[rank] for rank in range(n)) >= 3


def verdict(n, per_host, slow, seed, only_together=False):
    rng = random.Random(seed)
    tiers = {link: int(link[0] // per_host == link[1] // per_host) for pairs in pair_rounds(range(n)) for link in pairs}

    def times(links, faulty=True):
        return {
            link: (100 if tiers[link] else 900) * (4 if faulty and slow(link) else 1) * rng.lognormvariate(0, 0.05)
            for link in links
        }

    network = Network({rank: f"h{rank // per_host}" for rank in range(n)}, tiers, 1.3)
    findings, _ = diagnose_links(network, times(tiers), lambda links: times(links, not only_together))
    assert all(3.2 < finding.ratio < 5 for finding in findings)
    return [(finding.kind, finding.ranks) for finding in findings]


@pytest.mark.parametrize(("n", "per_host"), [(8, 2), (24, 8), (64, 8), (100, 4), (1024, 16)])
@pytest.mark.parametrize("seed", range(4))
def test_culprits_are_told_apart(n, per_host, seed):
    rank = random.Random(seed).randrange(n)
    host = tuple(range(rank // per_host * per_host, (rank // per_host + 1) * per_host))
    link = random.Random(seed).choice(random.Random(seed).choice(pair_rounds(range(n))))
    assert verdict(n, per_host, lambda each: False, seed) == []
    assert verdict(n, per_host, lambda each: rank in each, seed) == [("rank", (rank,))]
    assert verdict(n, per_host, lambda each: len(set(each) & set(host)) == 1, seed) == [("host", host)]
    assert verdict(n, per_host, lambda each: each == link, seed) == [("link", link)]
    assert verdict(n, per_host, lambda each: rank in each, seed, only_together=True) == []


def test_small_worlds():
    assert verdict(4, 1, lambda link: 2 in link, 0) == [("host", (2,))]
    assert verdict(4, 4, lambda link: 2 in link, 0) == [("rank", (2,))]
    assert verdict(4, 1, lambda link: link == (1, 3), 0) == [("link", (1, 3))]
    assert verdict(8, 2, lambda link: (link[0] // 2, link[1] // 2) == (0, 2), 0) == [("link", (0, 1, 4, 5))]


def test_the_rank_that_waits_least_is_late():
    (finding,) = late_ranks({0: 10_200, 1: 300, 2: 10_100, 3: 10_300}, 4000)
    assert (finding.ranks, finding.late_us) == ((1,), 9900) and not late_ranks({0: 900, 1: 100}, 4000)


def test_lateness_shows_where_the_collective_itself_is_slow():
    assert [each.ranks for each in late_ranks({0: 31_900, 1: 21_900, 2: 32_200}, 4000)] == [(1,)]
    assert late_ranks({0: 60_000, 1: 55_000, 2: 61_000}, 4000) == []


@pytest.mark.parametrize(
    ("last_in_each_probe", "late"),
    [([0, 0, 0], [(0,)]), ([0, 0, None], []), ([0, 0, 1], []), ([0, 1], []), ([None], [])],
)
def test_a_rank_must_be_late_three_times_in_a_row(last_in_each_probe, late):
    probes = ({rank: 1400 if rank == last else 2600 for rank in range(3)} for last in last_in_each_probe)
    assert [finding.ranks for finding in diagnose_lateness(500, probes.__next__)] == late
    assert list(probes) == []


def test_a_delayed_rank_is_called_late_and_nothing_else():
    command = "diagnose --devices 3 --size 4K --threshold 5 --format json --out run"
    done = bench(f"{command} --output d.html --output d.json --output d.xml", code=1, env=fault("late:1:0"))
    assert Path("d.json").read_text() == done.out and len(json.loads(done.out)["links"]) == 3
    assert "ms late" in Path("d.html").read_text() and "<svg" in Path("d.html").read_text()
    cases = ElementTree.parse("d.xml").iter("testcase")
    assert [case.get("name") for case in cases if case.find("failure") is not None] == ["no rank is late"]
    assert [(each["kind"], each["ranks"]) for each in json.loads(done.out)["findings"]] == [("late", [1])]
    bench("report run --output page.html")
    assert "Heat map" in Path("page.html").read_text() and "ms late" in Path("page.html").read_text()
    assert "lowers the bandwidth" in Path("d.html").read_text()


def test_a_slow_link_between_real_hosts(hosts):
    with hosts(3) as three:
        three.shape(80)
        three.shape(20, only=lambda link: link == (0, 2))
        lead = three.launch(command_for("diagnose --size 512K"), ".")[0]
    said = " ".join(lead.stdout.split())
    assert (
        lead.returncode == 1
        and "The link between rank 0 (host host0, CPU) and rank 2 (host host2, CPU) is slow" in said
    )
