"""`history` follows hosts over diagnoses and acceptances."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.regression.history.hosts import follow_hosts
from hccl_bench.regression.history.page import history_document
from hccl_bench.regression.history.workflow import history_of
from hccl_bench.regression.history.worsening import find_rises
from tests.support.fleet_history import SimulatedFleet
from tests.support.made_up import CPU, straight, write_run
from tests.support.product import ROOT, bench

EVEN = {"oversubscription": 0, "between_racks": 1, "disturbed": 0, "noise": 0.01}


def steady_fleet(hosts=6, devices=2, **options):
    fleet = SimulatedFleet(hosts, devices, seed=3, **EVEN | options)
    fleet.staying = list(range(hosts))
    return fleet


def hosts_of(folder="runs"):
    return {host["host"]: host for host in history_document(history_of(Path(folder), {}, 0.1)).data["hosts"]}


def worsening(screenings):
    return {(h.name, each.device, each.measure) for h in follow_hosts(screenings, 0.1) for each in h.worsening}


def test_the_command_says_who_was_bad_and_why_and_who_is_getting_worse():
    fleet = steady_fleet()
    for night in range(20):
        fleet.cluster.slow_chips = {2: 2} if night in (3, 4) else {}
        fleet.cluster.dead_cards = {4: "hung"} if night == 19 else {}
        fleet.cluster.dead_routes = {(4, 5)} if night == 7 else set()
        fleet.worse["light"][7] = max(night - 8, 0) / 2
        fleet.write("runs")
    outputs = "--output h.json --output h.html --output h.xml --output h.prom --lang zh"
    shown = bench(f"history runs {outputs}").out
    data = json.loads(Path("h.json").read_text())
    hosts = {host["host"]: host for host in data["hosts"]}
    assert list(hosts)[:2] == ["h2", "h3"] and data["set_aside"] == []
    assert {name: own["causes"] for name, own in hosts.items() if own["bad"]} == {"h1": {"slow": 2}, "h2": {"hung": 1}}
    assert hosts["h4"]["untested"] + hosts["h5"]["untested"] == 1  # left out only to clear a link
    assert [(each["measure"], each["device"]) for host in hosts.values() for each in host["worsening"]] == [
        ("light", 1)
    ]
    assert "Still bad when last tested: h2. Getting worse: h3." in " ".join(shown.split())
    assert max(map(len, shown.splitlines())) <= 80 and "No curve" not in shown
    page = Path("h.html").read_text()
    assert page.count("<svg") == 1 and "接收光功率" in page and "is slow" not in page
    assert ElementTree.parse("h.xml").find("testsuite").get("failures") == "0"
    assert 'host_runs{host="h1",report="h",state="bad"} 2' in Path("h.prom").read_text()


@pytest.mark.parametrize(
    ("fault", "value", "measure"),
    [
        ("links", 1.17, "links_between_hosts"),
        ("light", 4, "light"),
        ("damaged_frames", 1e6, "damaged_frames"),
        ("link_downs", 20, "link_downs"),
    ],
)
def test_only_the_port_that_got_worse_is_named_until_it_is_mended(fault, value, measure):
    fleet = steady_fleet(with_links=fault == "links")
    screenings = [fleet.summary() for _ in range(10)]
    fleet.worse[fault][5] = value
    screenings += [fleet.summary() for _ in range(2)]
    assert worsening(screenings) == set()
    screenings += [fleet.summary() for _ in range(4)]
    assert worsening(screenings) == {("h2", 1, measure)}
    fleet.worse[fault].clear()
    assert worsening([*screenings, fleet.summary()]) == set()


def test_a_healthy_fleet_that_is_uneven_and_changes_its_members_names_nobody():
    for seed, with_links, hosts in ((0, False, 64), (1, True, 8)):
        fleet = SimulatedFleet(hosts, 8 if hosts > 8 else 2, seed, with_links)
        screenings = [fleet.summary() for _ in range(30)]
        assert len({tuple(each.states) for each in screenings}) > 3
        assert all(host.followed for host in follow_hosts(screenings, 0.1))
        assert [worsening(screenings[:nights]) for nights in (10, 20, 30)] == [set()] * 3


def test_a_host_whose_near_partner_has_left_is_not_getting_worse():
    fleet = steady_fleet(8, 1, leaf_per_rail=False, per_leaf=2, leaves_per_rack=1, between_racks=1.4, shuffled=False)
    screenings = [fleet.summary() for _ in range(10)]
    fleet.gone = [1]
    screenings += [fleet.summary() for _ in range(6)]
    assert screenings[-1].links["links_between_hosts"].best["h0", 0] > 1.3 and worsening(screenings) == set()


def test_a_port_that_has_always_counted_errors_is_not_getting_worse():
    fleet = steady_fleet(with_links=False)
    fleet.worse["damaged_frames"][0] = 1e5
    assert worsening([fleet.summary() for _ in range(40)]) == set()


def test_a_rise_counts_from_the_best_level_and_only_beyond_the_noise():
    rng = np.random.default_rng(0)
    mended_then_worse = np.repeat([1.0, 0, 1], 16)
    (rise,) = find_rises([mended_then_worse + rng.normal(0, 0.02, 48)], 0.5)
    assert rise.since == 32 and rise.now - rise.before == pytest.approx(1, abs=0.05)
    assert find_rises([rng.normal(0, 2, 48) + mended_then_worse for _ in range(50)], 0.5).count(None) >= 49
    assert find_rises([np.repeat([0.0, 9], [3, 4])], 0.5) == [None]
    step, fade = find_rises([np.repeat([0, 2.5], 15), np.interp(range(30), (10, 25), (0, 2.5))], 2, sudden=3)
    assert not step and fade


def test_too_few_readings_do_not_pass_for_steady_ones():
    fleet = steady_fleet()
    for _ in range(3):
        fleet.write("runs")
    assert "too few readings" in history_document(history_of(Path("runs"), {}, 0.1)).verdict
    assert hosts_of()["h0"]["followed"] == []


def test_two_clusters_with_the_same_names_are_kept_apart():
    fleet = steady_fleet(3)
    fleet.write("runs")
    fleet.write("runs", tags={"cluster": "east"})
    assert hosts_of()["h0"]["runs"] == 2
    fleet.write("runs", tags={"cluster": "west"})
    hosts = history_of(Path("runs"), {}, 0.1).hosts
    assert sorted(host.cluster for host in hosts if host.name == "h0") == ["", "east", "west"]


@pytest.mark.parametrize(
    "evidence",
    [
        {"findings": [{"kind": "rank", "ranks": [99]}]},
        {"links": [{"ranks": [0, 99], "gb_s": 1}]},
        {"links": [{"ranks": [0, 1, 2], "gb_s": 1}]},
        {"links": [{"ranks": [0, 1], "gb_s": "fast"}]},
        {"links": 7},
    ],
)
def test_a_damaged_diagnosis_is_set_aside_and_the_others_count(evidence):
    fleet = steady_fleet(3)
    fleet.write("runs")
    fleet.write("runs", diagnosis={"evidence": evidence})
    history = history_of(Path("runs"), {}, 0.1)
    (aside,) = history.set_aside
    assert aside.run == "night001" and "is damaged" in aside.detail and history.screenings == 1


def test_an_acceptance_counts_by_its_own_requirements_and_only_for_its_own_hosts():
    requirement = "requirements:\n- {collective: allreduce, devices: 2, sizes: 1K, max_time_us: 100}\n"
    facts = {"kind": "accept", "requirements": f"expect: {{hosts: [localhost, other]}}\n{requirement}"}
    write_run("runs/fast", sizes="1K", facts=facts)
    write_run("runs/slow", sizes="1K", facts=facts, clock=lambda row: 500)
    (host,) = hosts_of().values()
    assert (host["host"], host["good"], host["causes"]) == ("localhost", 1, {"requirement": 1})
    assert "Requirement 1" in host["faults"][0]["reason"]


@pytest.mark.parametrize("release", ["v1-153b26e", "v1-42f9986", "v2"])
def test_the_diagnoses_and_acceptances_of_earlier_releases_count(release):
    folders = [each for kind in ("diagnose", "accept") if (each := ROOT / "tests/fixtures" / release / kind).exists()]
    for folder in folders:
        shutil.copytree(folder, Path("runs", folder.name))
    history = history_of(Path("runs"), {}, 0.1)
    assert history.screenings == len(folders) and history.set_aside == []
    assert [host.causes for host in history.hosts if host.faults] == [{"late": 1}]


def test_a_groups_curve_has_its_hosts_name_and_stays_with_it_when_the_hostfile_changes():
    for day in range(1, 11):
        order = ["a", "b", "c"] if day % 2 else ["c", "a", "b"]
        seats = tuple(RankLocation(rank, order[rank // 2]) for rank in range(6))

        def clock(row, day=day, seats=seats):
            return straight(row) * (1.5 if day > 6 and seats[row.ranks[0]].host == "b" else 1)

        facts, cluster = {"started": f"2025-03-{day:02}T02:00:00Z"}, replace(CPU, locations=seats, launched=True)
        write_run(f"runs/{day}", "allreduce", clock, 0, facts, cluster, sizes="1K", devices="2", groups="all")
    document = history_document(history_of(Path("runs"), {}, 0.1, check=True))
    assert [(step["hosts"], step["run"]) for step in document.data["steps"]] == [(["b"], "7")]
    assert [curve["hosts"] for curve in document.data["check"]["curves"] if curve["verdict"] != "same"] == [["b"]]
    assert "host b" in document.verdict and "group" not in document.verdict
