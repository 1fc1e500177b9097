"""The search for bad hosts, on simulated clusters."""

import math
import random
from collections import Counter
from itertools import combinations

import pytest

from hccl_bench.documents.language import speaking
from hccl_bench.hardware.topology import NamedTier
from hccl_bench.health.diagnosis import Finding, late_ranks, located
from hccl_bench.health.pages.findings import notes, verdict
from hccl_bench.health.search import screening, together
from hccl_bench.health.search.duration import screen_seconds
from hccl_bench.health.search.pairings import pair_rounds
from hccl_bench.health.search.probes import Cluster, Outcome
from hccl_bench.health.search.standard import healthy_time, threshold_for
from tests.support.simulated_cluster import SIZE, SimulatedCluster, locations, name


def cluster(hosts, devices=1, seed=0, noise=0.0, **faults):
    made = SimulatedCluster(hosts, devices, seed, noise)
    vars(made).update(faults)
    return made


def found(diagnosis):
    return [(each.kind, each.symptom, each.ranks) for each in diagnosis.findings]


def bad(diagnosis):
    return [host for host, own in diagnosis.hosts.items() if own.state == "bad"]


def said(made, diagnosis):
    return " ".join(verdict(diagnosis, dict(enumerate(locations(made.hosts, made.devices)))))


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


def test_the_standard_is_set_by_healthy_links_however_few():
    rng = random.Random(0)
    times = [rng.gauss(1, 0.03) * factor for factor in [100] * 200 + [118] * 300 + [300] * 500]
    assert healthy_time(times, 1.1) == pytest.approx(100, rel=0.01)
    assert healthy_time([50] + [100] * 99, 1.1) == 100 == healthy_time([100] + [300] * 5, 1.1)


def test_the_threshold_follows_the_noise():
    assert [threshold_for([noise] * 3, on_cpu=False) for noise in (0, 0.03, 0.06, 0.5)] == [1.1, 1.1, 1.18, 1.3]
    assert threshold_for([0.5], on_cpu=True) == 2


def test_two_slow_hosts_of_four_are_both_named():
    assert bad(cluster(4, slow_ports={1: 3, 3: 3}).screen()) == ["h1", "h3"]


@pytest.mark.parametrize("loss", [0.15, 0.2])
def test_a_small_steady_loss_is_a_finding(loss):
    made = cluster(4, 2, slow_ports=dict.fromkeys((4, 5), 1 / (1 - loss)))
    (finding,) = (diagnosis := made.screen()).findings
    assert (finding.kind, finding.hosts, finding.devices) == ("host", ("h2",), {"h2": (0, 1)})
    assert f"take {1 / (1 - loss):.2f} times as long" in said(made, diagnosis)
    assert not made.screen(threshold=1.3).findings


def test_a_clean_result_gives_the_worst_host_and_the_threshold():
    made = cluster(6, slow_ports={2: 1.05})
    text = said(made, diagnosis := made.screen())
    assert "worst host is h2, where links take 1.05 times" in text and "The threshold is 1.1." in text
    assert {host.state for host in diagnosis.hosts.values()} == {"good"}


@pytest.mark.parametrize(("hosts", "devices"), [(4, 1), (1, 4)])
@pytest.mark.parametrize(
    ("link", "fault", "symptom"), [((0, 2), "error", "error"), ((1, 3), "hung", "hung"), ((1, 2), 4, "slow")]
)
def test_one_bad_link_is_named_and_the_rest_measured(hosts, devices, link, fault, symptom):
    diagnosis = cluster(hosts, devices, links={link: fault}).screen()
    assert found(diagnosis) == [("link", symptom, link)] and len(bad(diagnosis)) == 1
    assert set(diagnosis.ratios) >= set(combinations(range(4), 2)) - {link}


def test_the_end_that_raised_the_error_is_the_one_dropped():
    made = cluster(4, links={(0, 2): "error"})
    assert "the error of rank 0. Either end may be at fault; leaving out h0" in said(made, made.screen())


def test_the_fewest_hosts_that_clear_the_links_are_dropped():
    assert bad(cluster(8, dead_routes={(1, 2), (1, 5), (3, 4), (4, 7)}).screen()) == ["h1", "h4"]


@pytest.mark.parametrize("hosts", [2, 3, 12])
def test_who_raises_the_error_is_blamed_and_not_who_waits(hosts):
    (finding,) = cluster(hosts, dead_ports={1: "error"}).screen().findings
    assert (finding.kind, finding.dropped, finding.cause) == ("host", ("h1",), "the error of rank 1")


def test_two_hosts_are_told_apart_by_their_other_ports():
    assert found(cluster(2).screen()) == [] and found(cluster(2, dead_ports={1: "hung"}).screen())[0][0] == "link"
    assert found(cluster(2, 4, dead_ports={1: "hung"}).screen()) == [("rank", "hung", (1,))]


@pytest.mark.parametrize("way", ["sends", "receives"])
def test_wrong_data_is_blamed_on_the_rank_that_is_always_there(way):
    assert found(cluster(40, 4, corrupting={11: way}).screen()) == [("rank", "wrong", (11,))]


def test_a_throttled_chip_is_found_alone():
    made = cluster(3, 4, slow_chips={5: 1.2})
    assert "Rank 5 (host h1, device 1) is slow by itself: a matmul takes 1.20 times" in said(made, made.screen())


def test_a_host_whose_inner_links_are_all_slow_is_one_finding():
    made = cluster(3, 8, slow_inside=dict.fromkeys(range(8, 16), 2))
    assert found(made.screen()) == [("host", "slow", tuple(range(8, 16)))] and made.batches < 60


def test_one_fault_hides_no_other_on_the_same_host():
    made = cluster(6, 4, dead_cards={0: "hung"}, slow_inside={1: 3}, dead_ports={2: "hung"}, stalling={7: 0.75})
    kinds = [(kind, ranks) for kind, _, ranks in found(made.screen())]
    assert kinds[:2] == [("device", (0,)), ("stall", (7,))] and ("rank", (1,)) in kinds and ("rank", (2,)) in kinds


def test_a_late_rank_is_not_called_slow():
    diagnosis = cluster(4, 2, late={3: 10_000}).screen()
    assert found(diagnosis) == [("late", "late", (3,))] and diagnosis.delay_subtracted


def test_the_rank_that_waits_least_is_late():
    (finding,) = late_ranks({0: 10_200, 1: 300, 2: 10_100, 3: 10_300}, 4000)
    assert (finding.ranks, finding.late_us) == ((1,), 9900) and not late_ranks({0: 900, 1: 100}, 4000)
    assert late_ranks({0: 31_900, 1: 21_900}, 4000) and not late_ranks({0: 60_000, 1: 55_000}, 4000)


def test_links_that_slow_each_other_blame_nobody_and_hide_nobody():
    assert found(cluster(1, 8, crowding=2.5).screen()) == []
    assert found(cluster(1, 8, crowding=2.5, slow_inside={6: 2}).screen()) == [("rank", "slow", (6,))]


def test_a_passing_disturbance_blames_nobody():
    made = cluster(6, 2, slow_ports={3: 5}, slow_inside={0: 5}, late={9: 9000})
    measure, seen = made.measure, Counter()

    def once(probe, groups, patient):
        seen.update(groups if probe == "exchange" else ())
        outcomes = zip(groups, measure(probe, groups, patient), strict=True)
        return [Outcome(3200 if probe == "exchange" else 1500) if seen[g] > 1 else each for g, each in outcomes]

    made.measure = once
    assert found(made.screen()) == []


@pytest.mark.parametrize("hosts", [3, 6, 20])
def test_a_group_that_is_slower_than_its_links_allow(hosts):
    made = cluster(hosts, group_us=lambda group: 50_000 * (len(group) > 2))
    diagnosis = made.screen()
    assert found(diagnosis) == [("group", "slow", tuple(range(hosts)))] and bad(diagnosis) == []
    assert "is slower than its links allow" in said(made, diagnosis)


def test_a_slow_group_is_narrowed_down():
    in_any_three = cluster(20, group_us=lambda group: 50_000 * (13 in group and len(group) > 2))
    assert found(in_any_three.screen()) == [("host", "slow", (13,))]
    between_two = cluster(40, group_us=lambda group: 50_000 * ({5, 31} <= set(group)))
    assert found(between_two.screen()) == [("link", "slow", (5, 31))]


@pytest.mark.parametrize("telling", [True, False])
def test_dead_links_between_hosts_that_are_never_paired(telling, monkeypatch):
    monkeypatch.setattr(together, "MOST_REACHED", 32)
    routes = {(3, 40), (7, 9), (7, 70), (20, 66)}
    diagnosis = cluster(75, dead_routes=routes, telling=telling).screen()
    assert {each.ranks for each in diagnosis.findings} <= routes
    assert all({name(a), name(b)} & set(bad(diagnosis)) for a, b in routes) and len(bad(diagnosis)) <= 4


def test_a_dead_network_leaves_no_good_host():
    diagnosis = cluster(12, 4, dead_ports=dict.fromkeys(range(48), "hung")).screen()
    assert len(diagnosis.findings) == 1 and len(bad(diagnosis)) == 12


def test_a_port_that_is_known_to_be_down_costs_no_wait():
    made = cluster(4, 2, dead_ports={3: "hung"})
    down = located(Finding("rank", (3,), None, symptom="hung", stage="pairs"), locations(4, 2)[3:4])
    diagnosis = made.screen(known=[down])
    assert diagnosis.findings == [down] and not made.waits and (2, 3) in diagnosis.ratios


def test_the_ports_between_super_pods_are_used():
    made, places = cluster(16, 4), locations(16, 4)
    made.screen()

    def tier(group):
        return NamedTier(int(group[0] // 4 == group[-1] // 4), "RoCE" if group[0] // 32 != group[-1] // 32 else "")

    def measure(probe, groups, patient):
        outcomes = zip(groups, made.measure(probe, groups, patient), strict=True)
        return [Outcome(failure="hung") if 9 in group and tier(group).name else each for group, each in outcomes]

    assert found(screening.Screening(Cluster(places, False, tier), measure, SIZE).run()) == [("rank", "hung", (9,))]


@pytest.mark.parametrize("seconds", [0, 2, 10, 310, 335])
def test_after_the_deadline_no_host_is_good(seconds):
    made = cluster(12, 4, dead_ports={5: "hung"}, deadline=seconds)
    diagnosis = made.screen()
    assert diagnosis.unfinished and "good" not in {host.state for host in diagnosis.hosts.values()}
    assert "no host counts as good" in said(made, diagnosis)


def test_without_a_matmul_on_any_device_the_rest_is_measured():
    made = cluster(2, 2)
    made._matmul = lambda groups: [Outcome(failure="error", culprits=group) for group in groups]
    made._copy = lambda groups: [Outcome(500)] * len(groups)
    diagnosis = made.screen()
    assert not diagnosis.findings and "no device could run a matmul" in notes(diagnosis, {})[-1]


@pytest.mark.parametrize(("hosts", "devices"), [(4, 8), (9, 1), (64, 4)])
def test_mixed_faults(hosts, devices):
    for seed in range(15):
        made = SimulatedCluster(hosts, devices, seed).plant_mixed()
        diagnosis = made.screen()
        named = {host for each in diagnosis.findings for host in each.hosts}
        assert named == set(map(name, made.bad)) and made.waits["whole"] <= 4, seed
        assert len(bad(diagnosis)) == len(made.bad) - len(made.dead_routes)
        with speaking("zh"):
            assert all(host in said(made, diagnosis) for host in named)


@pytest.mark.parametrize(("hosts", "devices"), [(1, 8), (4, 8), (64, 8), (2048, 1)])
def test_the_dry_runs_duration_is_that_of_the_search(hosts, devices):
    made = cluster(hosts, devices)
    made.screen()
    assert screen_seconds(hosts, devices, False, SIZE) == pytest.approx(made.seconds, rel=0.1)


@pytest.mark.parametrize(("hosts", "for_every_peer", "found"), [(1, False, [1]), (6, False, []), (6, True, [1])])
def test_one_link_makes_a_rank_late_only_where_it_has_no_other(hosts, for_every_peer, found):
    class LateForItsMate(SimulatedCluster):
        def _faulty_pair(self, a, b, inside, time):
            return super()._faulty_pair(a, b, inside, time) if inside or for_every_peer else self._timed(time)

    cluster = LateForItsMate(hosts, 2)
    cluster.late[1] = 600
    assert [(each.kind, *each.ranks) for each in cluster.screen().findings] == [("late", rank) for rank in found]


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize(("failure", "sign"), [("hung", "behind"), ("hung", "culprits"), ("wrong", "culprits")])
@pytest.mark.parametrize(("hosts", "links"), [(2, {}), (3, {(0, 2): 2.3})])
def test_of_the_last_two_hosts_the_one_that_only_waited_stays(hosts, links, failure, sign, victim):
    made = cluster(hosts, links=links)
    made._allreduce = lambda groups: [Outcome(failure=failure, **{sign: (victim,)}) for _ in groups]
    last = made.screen().findings[-1]
    assert (last.stage, last.hosts, last.dropped) == ("together", ("h0", "h1"), (name(victim),))


@pytest.mark.parametrize(("behind", "dropped"), [((2, 3), ["h1"]), ((), ["h0", "h1", "h2", "h3"])])
def test_a_hang_that_no_half_repeats_is_blamed_on_the_only_host_that_was_stuck(behind, dropped):
    made, hang = cluster(4, 2), Outcome(failure="hung", behind=behind)
    made._allreduce = lambda groups: [hang if len(group) > 4 and 2 in group else Outcome(1500) for group in groups]
    assert bad(made.screen()) == dropped
