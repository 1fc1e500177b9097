"""What lies between the hosts is blamed on the fabric: on simulated clusters, in stored tables, and for real."""

import csv
import json
from collections import defaultdict
from pathlib import Path

import pytest

from hccl_bench.health.pages.reasons import diagnosis_sentences
from hccl_bench.health.search.probes import ProbeOutcome
from hccl_bench.health.search.screening import judge_pairs
from hccl_bench.health.verdict import judge_diagnosis
from tests.support.network import TwoLeaves
from tests.support.product import command_for
from tests.support.simulated_cluster import SIZE, name, overriding
from tests.support.simulated_cluster import SimulatedCluster as Cluster

SHARED = Path(__file__).parents[2] / "shared"


def names(*hosts):
    return tuple(name(host) for own in hosts for host in own)


def fabric(diagnosis):
    return [(each.symptom, [len(hosts) for hosts in each.sets], each.ratio) for each in diagnosis.fabric]


def hosts_on(made, *leaves):
    return tuple(name(host) for host, leaf in enumerate(made.leaf) if leaf in leaves)


def shared_tables(path):
    """Returns a file's tables of pair times, by collective and devices."""
    if not (SHARED / path).exists():
        pytest.skip(f"no {path} beside the repository")
    tables = defaultdict(dict)
    for row in csv.DictReader((SHARED / path).read_text().splitlines()):
        times = [] if row["time_us"] == "dead" else [float(row["time_us"])]
        tables[row.get("collective"), row.get("devices_per_host")][row["host_a"], row["host_b"]] = times
    return tables


def left_out(diagnosis):
    return {host.name: host.state for host in judge_diagnosis(diagnosis).hosts if host.state != "good"}


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("stable_hash", [False, True])
@pytest.mark.parametrize("hosts", [8, 64])
def test_flows_that_collide_blame_nobody_and_hide_nobody(hosts, stable_hash, shuffled, known):
    traits = {"per_leaf": 4, "stable_hash": stable_hash, "shuffled": shuffled, "known_switches": known, "noise": 0.01}
    made, even = Cluster(hosts, 8, oversubscription=2, **traits), Cluster(hosts, 8)
    diagnosis = made.screen()
    even.screen()
    assert made.verdict(diagnosis).passed and made.steps <= 2 * even.steps
    assert 0.2 < diagnosis.under_load < 0.7 and diagnosis.fabric[0].symptom == "congested"
    (finding,) = Cluster(hosts, 8, oversubscription=2, slow_ports={21: 1.2}, **traits).screen().findings
    assert (finding.ranks, finding.ratio) == ((21,), pytest.approx(1.2, abs=0.02))


@pytest.mark.parametrize("known", [False, True])
def test_racks_that_differ_by_design_are_a_note(known):
    made = Cluster(64, 8, per_leaf=8, between_racks=1.15, known_switches=known)
    diagnosis = made.screen()
    assert fabric(diagnosis) == [("slow", [8] * 8, 1.15)] and diagnosis.sets[1] == names(range(8, 16))
    assert made.verdict(diagnosis).passed and set(made.states(diagnosis).values()) == {"good"}


def test_racks_hide_no_loss_under_load():
    made = Cluster(16, 4, per_leaf=8, between_racks=1.25, oversubscription=4, known_switches=True)
    assert [each.symptom for each in made.screen().fabric] == ["slow", "congested"]


@pytest.mark.parametrize("hosts", [8, 64])
def test_racks_hide_no_slow_host(hosts):
    diagnosis = Cluster(hosts, 4, per_leaf=4, between_racks=1.25, slow_ports={9: 1.3}).screen()
    assert [each.ranks for each in diagnosis.findings] == [(9,)]


def test_a_slow_uplink_is_one_sentence():
    made = Cluster(6, per_leaf=3, slow_leaves={1: 4.2}, known_switches=True)
    verdict = made.verdict(made.screen())
    (text,) = diagnosis_sentences(verdict)
    assert "h0-2 (leaf0) and h3-5 (leaf1) are each well inside, and 4.2 times slower between them." in text
    assert not verdict.passed and {host.state for host in verdict.hosts} == {"good"}


@pytest.mark.parametrize("rail", [None, 2])
@pytest.mark.parametrize("shuffled", [False, True])
def test_the_hosts_behind_a_slow_leaf_are_found_from_the_times(shuffled, rail):
    made = Cluster(48, 4, per_leaf=4, slow_leaves={5: 2}, shuffled=shuffled, faulty_rail=rail)
    diagnosis = made.screen()
    assert fabric(diagnosis) == [("slow", [44, 4], 2)] and diagnosis.fabric[0].sets[1] == hosts_on(made, 5)
    assert not diagnosis.findings


def test_a_slow_host_behind_a_slow_uplink_is_named_with_its_own_ratio():
    diagnosis = Cluster(8, per_leaf=4, slow_leaves={1: 4}, slow_ports={6: 1.3}).screen()
    assert [(each.hosts, each.ratio) for each in diagnosis.findings] == [(("h6",), 1.3)]
    assert [each.symptom for each in diagnosis.fabric] == ["slow"]


@pytest.mark.parametrize(("factor", "passed"), [(1.3, True), (4, False)])
def test_a_host_that_is_alone_on_its_switch_is_not_blamed_for_its_distance(factor, passed):
    made = Cluster(5, 4, per_leaf=4, slow_leaves={1: factor}, known_switches=True)
    diagnosis = made.screen()
    assert fabric(diagnosis) == [("slow", [4, 1], factor)] and not diagnosis.findings
    assert made.verdict(diagnosis).passed == passed
    one_port = Cluster(5, 4, per_leaf=4, slow_ports={17: factor}, known_switches=True)
    assert [each.ranks for each in one_port.screen().findings] == [(17,)]


@pytest.mark.parametrize(("factor", "known", "hint"), [(1.3, False, "distance"), (1.3, True, ""), (2, False, "")])
def test_without_a_topology_a_slow_host_may_only_stand_in_another_rack(factor, known, hint):
    (finding,) = Cluster(6, per_leaf=3, slow_ports={4: factor}, known_switches=known).screen().findings
    assert (finding.hosts, finding.hint) == (("h4",), hint)


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("hosts", [6, 64])
def test_an_uplink_as_fast_as_one_port_is_congested_and_not_slow(hosts, known):
    half = hosts // 2
    made = Cluster(hosts, per_leaf=half, oversubscription=half, uplink_flows=1, known_switches=known)
    diagnosis = made.screen()
    assert [each.symptom for each in diagnosis.fabric] == ["congested"] and made.verdict(diagnosis).passed
    assert diagnosis.under_load == pytest.approx(1 / half, abs=0.002)
    assert diagnosis.fabric[0].gb_s == pytest.approx(diagnosis.fabric[0].usual_gb_s / half, rel=0.01)
    assert sorted(diagnosis.fabric[0].sets) == [names(range(half)), names(range(half, hosts))]


@pytest.mark.parametrize("known", [False, True])
def test_a_leaf_that_has_lost_uplinks_is_named(known):
    made = Cluster(64, 8, per_leaf=4, oversubscription=1, uplinks={3: 3}, known_switches=known)
    worst = made.screen().fabric[-1]
    assert (worst.symptom, worst.sets[0]) == ("congested", hosts_on(made, 3)) and worst.ratio > 4


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("hosts", "devices"), [(16, 1), (8, 4), (64, 8)])
def test_of_a_split_the_larger_side_is_good(hosts, devices, shuffled):
    made = Cluster(hosts, devices, per_leaf=hosts // 4, cut_leaves={0}, shuffled=shuffled)
    diagnosis = made.screen()
    assert diagnosis.fabric[0].sets == (hosts_on(made, 1, 2, 3), hosts_on(made, 0)) and not diagnosis.findings
    untested = tuple(host for host, state in made.states(diagnosis).items() if state != "good")
    assert untested == hosts_on(made, 0) and "bad" not in made.states(diagnosis).values()
    assert made.waits["whole"] == 1 and made.waits.total() <= 4 + (hosts < 64)


def test_a_dead_link_beside_a_split_is_still_cleared():
    diagnosis = Cluster(8, per_leaf=6, cut_leaves={1}, links={(1, 2): "hung"}).screen()
    assert [(each.kind, each.stage, each.ranks) for each in diagnosis.findings] == [("link", "pairs", (1, 2))]


@pytest.mark.parametrize("small_ones_pass", [False, True])
def test_a_split_that_small_messages_pass_hints_at_the_mtu(small_ones_pass):
    made = Cluster(6, per_leaf=4, cut_leaves={1})
    overriding(made, lambda probe, group, full_wait: small_ones_pass and probe == "reach" and ProbeOutcome())
    assert [(each.symptom, each.hint) for each in made.screen().fabric] == [("split", "mtu" * small_ones_pass)]


def test_a_dead_host_beside_a_split_is_still_bad():
    made = Cluster(32, 2, per_leaf=8, cut_leaves={3}, dead_ports={10: "hung"})
    diagnosis = made.screen()
    assert fabric(diagnosis)[0] == ("split", [23, 8], None) and [each.ranks for each in diagnosis.findings] == [(10,)]


def test_without_a_spine_no_host_is_bad():
    routes = {(a, b) for a in range(48) for b in range(a + 1, 48) if a % 12 != b % 12}
    made = Cluster(48, dead_routes=routes)
    assert "bad" not in made.states(made.screen()).values()


def test_a_dead_switch_is_named_where_it_is_known():
    made = Cluster(16, 4, per_leaf=4, dead_leaves={2}, known_switches=True)
    diagnosis = made.screen()
    assert diagnosis.fabric[0].switches == ("leaf0,leaf1,leaf3", "leaf2") and not diagnosis.findings


@pytest.mark.parametrize("rail", [None, 1])
def test_the_hosts_on_a_dead_switch_are_never_the_side_that_is_used(rail):
    made = Cluster(11, 2, per_leaf=8, dead_leaves={0}, faulty_rail=rail, known_switches=True)
    assert made.states(made.screen()) == {name(host): "untested" if host < 8 else "good" for host in range(11)}


def test_a_rail_that_met_only_near_partners_sets_no_standard():
    made = Cluster.drawn(20, 8, seed=1538)  # five racks in a shuffled hostfile, with no switches known
    assert (made.between_racks, made.shuffled, made.known_switches) == (1.25, True, False)
    assert made.verdict(made.screen()).passed


def test_a_rail_that_is_slow_on_all_hosts_is_said_and_drops_nobody():
    made = Cluster(12, 4, slow_ports=dict.fromkeys(range(1, 48, 4), 3))
    (finding,) = (diagnosis := made.screen()).findings
    assert (finding.kind, finding.ratio, finding.devices["h7"]) == ("group", 3, (1,))
    assert set(made.states(diagnosis).values()) == {"good"}


@pytest.mark.parametrize("hosts", [2, 4, 5, 64])
def test_where_only_equal_devices_connect_that_is_said_at_any_size(hosts):
    made = Cluster(hosts, 8, rails_only=True)
    diagnosis = made.screen()
    assert fabric(diagnosis) == [("rails", [hosts], None)] and not diagnosis.findings and made.waits.total() == 1
    assert not diagnosis.sets
    assert set(made.states(diagnosis).values()) == {"good"} and not made.verdict(diagnosis).passed


def test_one_dead_link_between_rails_is_only_a_link():
    diagnosis = Cluster(3, 4, links={(1, 11): "hung"}).screen()
    assert [(each.kind, each.ranks) for each in diagnosis.findings] == [("link", (1, 11))] and not diagnosis.fabric


@pytest.mark.parametrize("path", ["data/pairs/h100_10_hosts.csv", "faults/fabric/few_fast_pairs.csv"])
def test_nobody_is_dropped_from_a_real_cluster_but_a_slowed_host(path):
    for key, times in shared_tables(path).items():
        diagnosis = judge_pairs(times, SIZE)
        assert not left_out(diagnosis) and not diagnosis.findings, key
        assert max(host.ratio for host in diagnosis.hosts.values()) < 1.05, key
        for slow in diagnosis.hosts:
            slowed = {pair: [own[0] * (1.3 if slow in pair else 1)] for pair, own in times.items()}
            assert left_out(judge_pairs(slowed, SIZE)) == {slow: "bad"}, key


def test_the_two_sets_of_a_real_cluster_are_named():
    tables = shared_tables("data/pairs/h100_17_hosts.csv")
    diagnosis = judge_pairs(tables["alltoall", "8"], SIZE)
    assert fabric(diagnosis) == [("slow", [9, 8], 1.4)] and not diagnosis.findings
    assert max(host.ratio for host in diagnosis.hosts.values()) < 1.12
    assert diagnosis.sets[1] == ("h04", "h06", "h07", "h09", "h10", "h12", "h13", "h14")
    assert not any(left_out(judge_pairs(times, SIZE)) for times in tables.values())


@pytest.mark.parametrize(
    ("file", "entry", "untested"),
    [("two_switches", ("slow", [4, 4], 1.25), 0), ("split_16", ("split", [12, 4], None), 4)],
)
def test_stored_tables_of_a_fabric(file, entry, untested):
    (times,) = shared_tables(f"faults/fabric/{file}.csv").values()
    diagnosis = judge_pairs(times, SIZE)
    assert fabric(diagnosis) == [entry] and [*left_out(diagnosis).values()] == ["untested"] * untested


def test_missing_pairs_are_no_fault():
    apart = {("a", "b"): [100], ("c", "d"): [101], ("n10", "n2"): [99, 500]}
    diagnosis = judge_pairs(apart, SIZE)
    assert not left_out(diagnosis) and not diagnosis.fabric and [*diagnosis.hosts][-2:] == ["n2", "n10"]
    one_partner = judge_pairs(apart | {("a", "e"): [300]}, SIZE)
    assert left_out(one_partner) == {"e": "untested"}
    assert left_out(judge_pairs(apart | {("a", "e"): [300], ("e", "c"): [300]}, SIZE)) == {"e": "bad"}


@pytest.mark.quiet_machine
@pytest.mark.parametrize("uplink", ["healthy", "congested", "slow", "cut"])
def test_two_real_leaves(hosts, uplink):
    with TwoLeaves(4 if uplink in ("healthy", "cut") else 6) as leaves:
        leaves.set_uplink(uplink)
        command = command_for("diagnose --size 256K --timeout 3 --format json")
        lead = leaves.launch(command, ".", env=leaves.ENVIRONMENT)[0]
    output = json.loads(lead.stdout)
    assert not leaves.mistakes(uplink, lead.returncode, output, "host{}".format), (output["verdict"], output["fabric"])
