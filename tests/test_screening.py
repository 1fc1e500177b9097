"""The search for bad hosts, on simulated clusters. tests/test_fabric.py has the faults of switches."""

import math
import random
from collections import Counter
from itertools import combinations

import pytest

from hccl_bench.documents.language import speaking
from hccl_bench.hardware.topology import NamedTier
from hccl_bench.health.pages.reasons import blind_spots, diagnosis_sentences, remark_sentences
from hccl_bench.health.search import together
from hccl_bench.health.search.duration import screen_seconds
from hccl_bench.health.search.pairings import pair_rounds
from hccl_bench.health.search.probe_scripts import late_rank
from hccl_bench.health.search.probes import Lateness, ProbeOutcome
from hccl_bench.health.search.standard import healthy_time, threshold_for_noise, threshold_for_spread
from hccl_bench.health.search.state import fewest_hosts
from hccl_bench.store.diagnosis_record import Finding
from tests.support.simulated_cluster import SIZE, name, overriding
from tests.support.simulated_cluster import SimulatedCluster as Cluster

HUNG = ProbeOutcome(failure="hung")


def found(diagnosis):
    return [(each.kind, each.symptom, each.ranks) for each in diagnosis.findings]


def not_good(made, diagnosis=None):
    return {host: state for host, state in made.states(diagnosis or made.screen()).items() if state != "good"}


def said(made, diagnosis):
    return " ".join(diagnosis_sentences(made.verdict(diagnosis)))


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


def test_a_few_fast_times_set_no_standard_and_half_may_be_slow():
    assert healthy_time([70, 70, 100, 100, 100, 101]) == 100 == healthy_time([99, 101, 300, 300])


def test_the_threshold_follows_the_noise():
    thresholds = [threshold_for_noise([noise] * 3, on_cpu=False) for noise in (0, 0.03, 0.06, 0.5)]
    assert thresholds == [1.12, 1.12, 1.18, 1.3] and threshold_for_noise([0.5], on_cpu=True) == 2


def test_the_threshold_is_beyond_the_slowest_of_the_healthy():
    rng = random.Random(0)
    for count, spread, most in [(8, 0.005, 1.12), (8, 0.03, 1.2), (30_000, 0.03, 1.19), (2000, 0.06, 1.4)]:
        times = [rng.gauss(1, spread) for _ in range(count)]
        assert max(times) < threshold_for_spread([[*times, 1.5, 3]]) <= most


def test_chips_that_differ_by_a_few_percent_are_healthy():
    made = Cluster(200, 8, chip_spread=0.03, slow_chips={77: 1.35})
    assert found(made.screen()) == [("device", "slow", (77,))]


@pytest.mark.parametrize("factor", [1.2, 3])
def test_two_slow_hosts_of_four_are_both_named(factor):
    assert not_good(Cluster(4, slow_ports={1: factor, 3: factor})) == {"h1": "bad", "h3": "bad"}


@pytest.mark.parametrize("hosts", [4, 40])
def test_a_small_steady_loss_is_a_finding(hosts):
    made = Cluster(hosts, 2, slow_ports=dict.fromkeys((4, 5), 1.15))
    (finding,) = (diagnosis := made.screen()).findings
    assert (finding.kind, finding.hosts, finding.devices) == ("host", ("h2",), {"h2": (0, 1)})
    assert (finding.usual_gb_s, finding.gb_s) == pytest.approx((SIZE / 3e6, SIZE / 3e6 / 1.15), rel=0.01)
    assert "take 1.15 times as long" in said(made, diagnosis)
    assert not made.screen(threshold=1.3).findings


def test_a_clean_result_gives_the_worst_host_and_the_threshold():
    made = Cluster(6, slow_ports={2: 1.05})
    text = said(made, diagnosis := made.screen())
    assert "worst host is h2, where links take 1.05 times" in text and "The threshold is 1.12." in text
    assert not not_good(made, diagnosis) and not diagnosis.fabric


@pytest.mark.parametrize(("hosts", "devices", "state"), [(4, 1, "untested"), (1, 4, "bad")])
@pytest.mark.parametrize(
    ("link", "fault", "symptom"), [((0, 2), "error", "error"), ((1, 3), "hung", "hung"), ((1, 2), 4, "slow")]
)
def test_one_bad_link_is_named_and_the_rest_measured(hosts, devices, state, link, fault, symptom):
    made = Cluster(hosts, devices, links={link: fault})
    diagnosis = made.screen()
    assert found(diagnosis) == [("link", symptom, link)] and [*not_good(made, diagnosis).values()] == [state]
    assert {each.ranks for each in diagnosis.links} >= set(combinations(range(4), 2)) - {link}


def test_a_link_between_hosts_may_be_a_little_slower_unless_the_user_says_otherwise():
    assert not Cluster(5, links={(1, 2): 1.4}).screen().findings
    assert found(Cluster(5, links={(1, 2): 1.4}).screen(threshold=1.2)) == [("link", "slow", (1, 2))]
    assert found(Cluster(5, links={(1, 2): 1.6}).screen()) == [("link", "slow", (1, 2))]


def test_the_end_that_raised_a_links_error_is_left_out_but_not_blamed():
    made = Cluster(4, links={(0, 2): "error"})
    assert not_good(made) == {"h0": "untested"} and "the error of rank 0" in said(made, made.screen())


@pytest.mark.parametrize("slower", [1, 2])
def test_of_the_ends_of_a_dead_link_the_slower_one_is_left_out(slower):
    assert not_good(Cluster(5, links={(1, 2): "hung"}, slow_ports={slower: 1.05})) == {name(slower): "untested"}


def test_the_fewest_hosts_that_clear_the_links_are_left_out():
    assert not_good(Cluster(8, dead_routes={(1, 2), (1, 5), (3, 4), (4, 7)})) == {"h1": "untested", "h4": "untested"}
    # The host with the most bad links is no part of the smallest cover here.
    links = [dict.fromkeys(ends, (False, 0)) for ends in ("xa", "xb", "xc", "aA", "bB", "cC")]
    assert fewest_hosts(links, "xabcABC") == {"a", "b", "c"}


def test_a_host_is_taken_back_when_its_partner_is_found_bad():
    made, groups = Cluster(6, links={(1, 2): "error"}), []

    def lost_in_the_last_stage(probe, group, full_wait):
        groups.append(group)
        return ProbeOutcome(failure="lost", culprits=(2,)) if probe == "allreduce" and 2 in group else None

    assert not_good(overriding(made, lost_in_the_last_stage)) == {"h2": "bad"}
    assert groups[-2:] == [(0, 2, 3, 4, 5), (0, 1, 3, 4, 5)]


@pytest.mark.parametrize("hosts", [2, 3, 12])
def test_who_raises_the_error_is_blamed_and_not_who_waits(hosts):
    (finding,) = Cluster(hosts, dead_ports={1: "error"}).screen().findings
    assert (finding.kind, finding.dropped, finding.symptom) == ("host", ("h1",), "error")


def test_two_hosts_are_told_apart_by_their_other_ports():
    assert not_good(Cluster(2)) == {} and not_good(Cluster(2, dead_ports={1: "hung"})).keys() == {"h0", "h1"}
    assert found(Cluster(2, dead_ports={1: "hung"}).screen()) == [("link", "hung", (0, 1))]
    made = Cluster(2, 8, dead_ports={1: "hung"})
    assert found(made.screen()) == [("rank", "hung", (1,))] and made.waits.total() <= 3
    assert found(Cluster(2, 4, slow_ports={6: 1.3}).screen()) == [("rank", "slow", (6,))]


@pytest.mark.parametrize("way", ["sends", "receives"])
def test_wrong_data_is_blamed_on_the_rank_that_is_always_there(way):
    assert found(Cluster(40, 4, corrupting={11: way}).screen()) == [("rank", "wrong", (11,))]


@pytest.mark.parametrize(("fault", "work"), [("slow_chips", "a matmul"), ("slow_copies", "a copy")])
def test_a_throttled_chip_is_found_alone(fault, work):
    made = Cluster(3, 4, **{fault: {5: 1.2}})
    assert f"Rank 5 (host h1, device 1) is slow by itself: {work} takes 1.20 times" in said(made, made.screen())


def test_lost_lanes_show_against_the_same_device_of_other_hosts():
    narrow_slots = {rank: 2 for rank in range(12) if rank % 4 == 3}
    made = Cluster(3, 4, slow_host_links=narrow_slots | {5: 2, 10: 1.5})
    (finding,) = (diagnosis := made.screen()).findings
    assert (finding.kind, finding.probe, finding.ranks, finding.ratio) == ("device", "host_copy", (5,), 2)
    assert not_good(made, diagnosis) == {"h1": "bad"} and not diagnosis.remarks


def test_on_a_single_host_lost_lanes_are_a_note():
    made = Cluster(1, 4, slow_host_links={2: 2, 3: 1.5})
    diagnosis = made.screen()
    assert made.verdict(diagnosis).passed and [(each.ranks, each.ratio) for each in diagnosis.remarks] == [((2,), 2)]


def test_a_host_copy_that_fails_blames_its_device_unless_it_fails_on_all():
    def failing(ranks):
        error = ProbeOutcome(failure="error")
        return overriding(Cluster(2, 2), lambda probe, group, _: probe == "host_copy" and group[0] in ranks and error)

    assert found(failing([3]).screen()) == [("device", "error", (3,))]
    assert not (diagnosis := failing(range(4)).screen()).findings and diagnosis.unmeasured == ["host_copy"]


def test_a_host_whose_inner_links_are_all_slow_is_one_finding():
    made = Cluster(3, 8, slow_inside=dict.fromkeys(range(8, 16), 2))
    assert found(made.screen()) == [("host", "slow", tuple(range(8, 16)))] and made.steps < 60


@pytest.mark.parametrize("hosts", [1, 2, 5])
@pytest.mark.parametrize(("island", "factor"), [(2, 1.15), (2, 2), (4, 1.15), (4, 1.5)])
def test_islands_inside_a_host_are_healthy_and_hide_no_slow_device(hosts, island, factor):
    assert found(Cluster(hosts, 8, island=island, between_islands=factor).screen()) == []
    slow = Cluster(hosts, 8, island=island, between_islands=factor, slow_inside={2: 1.3})
    assert found(slow.screen()) == [("rank", "slow", (2,))]


def test_islands_that_the_other_hosts_do_not_have_are_a_fault():
    bridge = {(a, b): 2 for a in (4, 5) for b in (6, 7)}
    assert not_good(Cluster(4, 4, links=bridge)) == {"h1": "bad"}


def test_one_fault_hides_no_other_on_the_same_host():
    made = Cluster(6, 5, dead_cards={0: "hung"}, slow_inside={1: 3}, dead_ports={2: "hung"}, stalling={7: 0.75})
    kinds = [(kind, ranks) for kind, _, ranks in found(made.screen())]
    assert kinds == [("device", (0,)), ("stall", (7,)), ("rank", (1,)), ("rank", (2,))]


def test_a_late_rank_is_not_called_slow():
    diagnosis = Cluster(4, 2, late={3: 10_000}).screen()
    assert found(diagnosis) == [("late", "late", (3,))] and diagnosis.delay_subtracted


def test_the_rank_that_waits_least_is_late():
    assert late_rank({0: 10_200, 1: 300}, 4000) == (1, 34, 9900) and not late_rank({0: 900, 1: 100}, 4000)
    assert late_rank({0: 31_900, 1: 21_900}, 4000) and not late_rank({0: 60_000, 1: 55_000}, 4000)


@pytest.mark.parametrize(("hosts", "late"), [(1, [("late", "late", (1,))]), (6, [])])
def test_one_link_makes_a_rank_late_only_where_it_has_no_other(hosts, late):
    def only_for_its_mate(probe, group, full_wait):
        return ProbeOutcome(3000) if probe == "exchange" and group[0] // 2 != group[1] // 2 else None

    assert found(overriding(Cluster(hosts, 2, late={1: 600}), only_for_its_mate).screen()) == late


def test_a_rank_that_is_late_for_one_partner_of_many_is_not_late():
    late = ProbeOutcome(3000, late=Lateness(1, 20, 1000))
    assert not overriding(Cluster(5), lambda probe, group, _: group == (1, 2) and late).screen().findings


def test_one_lucky_time_sets_no_standard_for_two_devices():
    lucky = iter([ProbeOutcome(400)])
    made = overriding(Cluster(2), lambda probe, group, _: (probe, group) == ("matmul", (0,)) and next(lucky, None))
    assert not made.screen().findings


def test_links_that_slow_each_other_blame_nobody_and_hide_nobody():
    assert found(Cluster(1, 8, crowding=2.5).screen()) == []
    assert found(Cluster(1, 8, crowding=2.5, slow_inside={6: 2}).screen()) == [("rank", "slow", (6,))]


def test_a_passing_disturbance_blames_nobody():
    made = Cluster(6, 2, slow_chips={7: 5}, slow_ports={3: 5}, slow_inside={0: 5}, late={9: 9000})
    seen = Counter()

    def only_once(probe, group, full_wait):
        seen[probe, group] += 1
        usual = {"matmul": 500, "exchange": 3000}.get(probe)
        return ProbeOutcome(usual or 1500) if probe == "allreduce" or (usual and seen[probe, group] > 1) else None

    assert found(overriding(made, only_once).screen()) == []


@pytest.mark.parametrize(("hosts", "devices"), [(3, 1), (4, 8), (64, 8), (256, 8)])
def test_an_allreduce_of_all_is_slow_from_twice_what_the_links_allow(hosts, devices):
    def slower(factor):
        return Cluster(hosts, devices, group_factor=lambda group: factor if len(group) > max(devices, 2) else 1)

    made = slower(2.8)
    diagnosis = made.screen()
    assert found(diagnosis) == [("group", "slow", tuple(range(hosts * devices)))] and not not_good(made, diagnosis)
    assert "is slower than its links allow" in said(made, diagnosis) and not slower(1.8).screen().findings


@pytest.mark.parametrize(("factor", "kinds"), [(2.8, []), (3.5, ["group"])])
def test_on_the_cpu_an_allreduce_is_slow_from_three_times(factor, kinds):
    made = Cluster(3, on_cpu=True, group_factor=lambda group: factor if len(group) > 2 else 1)
    assert [each.kind for each in made.screen().findings] == kinds


def test_an_allreduce_that_is_bad_inside_every_host_makes_none_bad():
    slow = Cluster(3, 4, group_factor=lambda group: 30 if len(group) == 4 else 1)
    assert found(slow.screen()) == [("group", "slow", tuple(range(12)))] and not not_good(slow)
    hung = overriding(Cluster(3, 4), lambda probe, group, full_wait: HUNG if len(group) == 4 else None)
    assert not_good(hung) == dict.fromkeys(["h0", "h1", "h2"], "untested")
    assert not_good(overriding(Cluster(3, 4), lambda _, group, __: group == (4, 5, 6, 7) and HUNG)) == {"h1": "bad"}


def test_a_single_host_may_take_as_long_for_its_allreduce_as_a_ring_over_its_links():
    assert not Cluster(1, 8, group_factor=lambda group: 12).screen().findings
    assert not_good(Cluster(1, 8, group_factor=lambda group: 20)) == {"h0": "bad"}


def test_where_every_group_from_some_size_on_is_slow_no_part_of_the_job_is_blamed():
    made = Cluster(40, group_factor=lambda group: 9 if len(group) > 5 else 1)
    assert found(made.screen()) == [("group", "slow", tuple(range(40)))] and not not_good(made)


def test_hosts_that_are_slow_only_all_together_are_left_out():
    made = Cluster(40, group_factor=lambda group: 9 if set(range(5)) <= set(group) else 1)
    assert not_good(made) == {name(host): "untested" for host in range(5)}


def test_a_slow_group_is_narrowed_down():
    in_any_three = Cluster(20, group_factor=lambda group: 9 if 13 in group and len(group) > 2 else 1)
    assert found(in_any_three.screen()) == [("host", "slow", (13,))]
    between_two = Cluster(40, group_factor=lambda group: 9 if {5, 31} <= set(group) else 1)
    assert found(between_two.screen()) == [("link", "slow", (5, 31))]


@pytest.mark.parametrize(("slow", "remarks"), [(2, 0), (6, 1)])
def test_a_few_slow_allreduces_are_said(slow, remarks):
    outcome = ProbeOutcome(6000, samples_us=[42_000] * slow + [6000] * (16 - slow))
    made = overriding(Cluster(4), lambda probe, group, full_wait: outcome if probe == "allreduce" else None)
    verdict = made.verdict(made.screen())
    text = " ".join(remark_sentences(verdict.examined[0]))
    assert verdict.passed and text.count("38% of its calls take 7.0 times as long") == text.count("erratic") == remarks


@pytest.mark.parametrize("telling", [True, False])
def test_dead_links_between_hosts_that_are_never_paired(telling, monkeypatch):
    monkeypatch.setattr(together, "MOST_REACHED", 32)
    routes = {(3, 40), (7, 9), (7, 70), (20, 66)}
    made = Cluster(75, dead_routes=routes, telling=telling)
    left_out = not_good(made, diagnosis := made.screen())
    assert {each.ranks for each in diagnosis.findings} <= routes and set(left_out.values()) == {"untested"}
    assert all({name(a), name(b)} & left_out.keys() for a, b in routes) and len(left_out) <= 4


@pytest.mark.parametrize(
    "faults",
    [
        {"dead_ports": dict.fromkeys(range(48), "hung")},
        {"dead_ports": dict.fromkeys(range(48), "error")},
        {"dead_ports": dict.fromkeys(range(2, 48, 4), "hung")},
        {"dead_cards": dict.fromkeys(range(48), "hung")},
        {"corrupting": dict.fromkeys(range(48), "receives")},
    ],
)
def test_what_fails_everywhere_alike_blames_nobody(faults):
    made = Cluster(12, 4, **faults)
    diagnosis = made.screen()
    assert [each.kind for each in diagnosis.findings] == ["job"]
    assert Counter(made.states(diagnosis).values()) == {"untested": 12}


@pytest.mark.parametrize("most_ranks", [256, 100])
def test_a_failure_of_the_whole_job_makes_no_host_bad(most_ranks):
    made = overriding(Cluster(64, 8), lambda probe, group, full_wait: HUNG if len(group) > most_ranks else None)
    diagnosis = made.screen()
    assert Counter(made.states(diagnosis).values()) == {"untested": 64} and "--timeout" in said(made, diagnosis)


@pytest.mark.parametrize(("behind", "left_out"), [((2, 3), ["h1"]), ((), ["h0", "h1", "h2", "h3"])])
def test_after_a_hang_that_no_half_repeats_the_only_host_that_was_stuck_is_left_out(behind, left_out):
    hang = ProbeOutcome(failure="hung", behind=behind)
    made = overriding(Cluster(4, 2), lambda probe, group, full_wait: hang if len(group) > 4 and 2 in group else None)
    assert not_good(made) == dict.fromkeys(left_out, "untested")


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize(("failure", "field"), [("hung", "behind"), ("wrong", "culprits")])
def test_of_the_last_two_hosts_the_one_that_only_waited_stays(failure, field, victim):
    outcome = ProbeOutcome(failure=failure, **{field: (victim,)})
    made = overriding(Cluster(2), lambda probe, group, full_wait: outcome if probe == "allreduce" else None)
    (last,) = made.screen().findings
    assert (last.stage, last.hosts, last.dropped) == ("together", ("h0", "h1"), (name(victim),))


def test_a_port_that_is_known_to_be_down_costs_no_wait():
    made = Cluster(4, 2, dead_ports={3: "hung"})
    down = Finding(kind="hardware", symptom="blocked", stage="pairs", ranks=(3,), hosts=("h1",), dropped=("h1",))
    diagnosis = made.screen(known=[down])
    assert diagnosis.findings == [down] and not made.waits and (2, 3) in [link.ranks for link in diagnosis.links]


def test_a_host_whose_only_partner_is_blocked_is_untested():
    down = Finding(kind="hardware", symptom="blocked", stage="pairs", ranks=(0,), hosts=("h0",), dropped=("h0",))
    made = Cluster(2)
    diagnosis = made.screen(known=[down])
    assert diagnosis.hosts["h1"].omitted == {"pairs": "no_partner"} and made.states(diagnosis)["h1"] == "untested"


@pytest.mark.parametrize(("how", "hint"), [("large", "mtu"), ("hung", "")])
def test_small_messages_that_pass_hint_at_the_mtu(how, hint):
    assert [(each.hosts, each.hint) for each in Cluster(6, dead_ports={2: how}).screen().findings] == [(("h2",), hint)]


def test_the_ports_between_super_pods_are_used():
    def tier(group):
        return NamedTier(int(group[0] // 4 == group[-1] // 4), "RoCE" if group[0] // 32 != group[-1] // 32 else "")

    made = overriding(Cluster(16, 4), lambda probe, group, full_wait: HUNG if 9 in group and tier(group).name else None)
    assert found(made.screen(tier=tier)) == [("rank", "hung", (9,))]
    made = overriding(Cluster(16, 4), lambda probe, group, full_wait: HUNG if tier(group).name else None)
    diagnosis = made.screen(tier=tier)
    assert not diagnosis.findings and [len(hosts) for hosts in diagnosis.fabric[0].sets] == [8, 8]


def test_a_known_fault_stays_wherever_the_deadline_comes_and_no_other_host_is_judged():
    whole = Cluster(12, 4, dead_cards={5: "error"}, dead_ports={22: "hung"}, slow_ports={40: 2})
    assert not_good(whole) == dict.fromkeys(["h1", "h5", "h10"], "bad")
    bad = set()
    for deadline in [*range(0, 40, 3), *range(325, int(whole.seconds) - 6, 3)]:
        made = Cluster(12, 4, dead_cards={5: "error"}, dead_ports={22: "hung"}, slow_ports={40: 2}, deadline=deadline)
        states = made.states(diagnosis := made.screen())
        assert diagnosis.unfinished and "good" not in states.values()
        assert bad <= (bad := {host for host in states if states[host] == "bad"}) <= {"h1", "h5", "h10"}
    assert len(bad) == 3


@pytest.mark.parametrize("ending", [ProbeOutcome(failure="untried"), KeyboardInterrupt])
def test_slow_links_are_reported_if_the_run_ends_before_they_are_tried_alone(ending):
    made = Cluster(8, slow_ports={2: 3, 5: 3})

    def after_all_pairs(probe, group, full_wait):
        if made.steps > 12 and ending is KeyboardInterrupt:
            raise ending
        return ending if made.steps > 12 else None

    screening = overriding(made, after_all_pairs).screening()
    with pytest.raises(ending) if ending is KeyboardInterrupt else speaking("en"):
        screening.run()
    diagnosis = screening.diagnosis()
    assert found(diagnosis) == [("host", "slow", (2,)), ("host", "slow", (5,))] and len(diagnosis.links) == 28
    assert diagnosis.unfinished == "pairs" and set(made.states(diagnosis).values()) == {"untested"}


@pytest.mark.parametrize(("times", "left_out"), [(2, {}), (9, dict.fromkeys(["h0", "h1", "h2", "h3"], "untested"))])
def test_a_device_that_our_own_worker_still_holds_blames_nobody(times, left_out):
    busy = iter([ProbeOutcome(failure="busy")] * times)
    assert not_good(overriding(Cluster(4), lambda probe, group, _: group == (0, 2) and next(busy, None))) == left_out


def test_without_a_matmul_on_any_device_the_rest_is_measured():
    error = ProbeOutcome(failure="error")
    made = overriding(Cluster(2, 2), lambda probe, group, full_wait: error if probe == "matmul" else None)
    verdict = made.verdict(made.screen())
    assert verdict.passed and "no device could run a matmul" in " ".join(blind_spots(verdict.examined[0]))


@pytest.mark.parametrize(("hosts", "devices"), [(4, 8), (12, 1), (32, 4)])
def test_mixed_faults_on_uneven_fabrics(hosts, devices):
    for seed in range(10):
        made = Cluster.drawn(hosts, devices, seed).plant_hosts(2)
        diagnosis = made.screen()
        assert not_good(made, diagnosis) == dict.fromkeys(map(name, made.bad), "bad") and made.waits["whole"] <= 4, seed
        with speaking("zh"):
            assert all(name(host) in said(made, diagnosis) for host in made.bad)


@pytest.mark.parametrize(("hosts", "devices"), [(1, 8), (2, 1), (4, 8), (8, 8), (20, 1), (64, 8), (2048, 1)])
def test_the_dry_runs_duration_is_that_of_the_search(hosts, devices):
    made = Cluster(hosts, devices)
    made.screen()
    assert screen_seconds(hosts, devices, False, SIZE) == pytest.approx(made.seconds, rel=0.03)
