"""Logs between pairs of hosts: importing them, and judging them with `diagnose RUN` and `accept`."""

import csv
import json
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import pytest

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.health.accept import judge_stored
from hccl_bench.health.acceptance.judge import judge_runs
from hccl_bench.health.stored_pairs import diagnose_stored
from hccl_bench.store.run_folder import read_run
from tests.support.diagnoses import diagnosis_of, finding_on
from tests.support.made_up import CPU, write_run
from tests.support.product import ROOT, SHARED, bench, needs_shared, refused
from tests.test_accept import requirements
from tests.test_import_hosts import EACH, FLAGS, HEADER, log
from tests.test_verdict import states

HOSTS = [f"node{number}" for number in range(1, 7)]
BY_NAME = "--host-pattern {host}_{host}.log"


def imported(time, pairs=None, out="run", named=False):
    """`time` gives the microseconds of a pair, or None if it failed. A `named` log lists its ranks' hosts."""
    Path(folder := f"{out}-logs").mkdir()
    for number, pair in enumerate(pairs or combinations(HOSTS, 2)):
        path = Path(folder, "_".join(pair) + ".log")
        if microseconds := time(*pair):
            log(path, microseconds + number % 5)
        else:
            path.write_text("[ERROR] HCCL(7): EI0006: the connection timed out\n")
        if named:
            ranks = (f"#  Rank {n} Group 0 Pid 41 on {host} device 0 [0000:1b:00] GPU\n" for n, host in enumerate(pair))
            path.write_text("".join(ranks) + path.read_text())
    logs = " ".join(map(str, sorted(Path(folder).iterdir())))
    return bench(f"import {logs} {FLAGS} --out {out} {'' if named else BY_NAME}")


def diagnosed(arguments="run", code=1):
    data = json.loads(bench(f"diagnose {arguments} --format json", code).out)
    return "".join(host["state"][0] for host in data["host_states"]), data


def crosses(one, other):
    return (one in HOSTS[:4]) != (other in HOSTS[:4])


@pytest.mark.parametrize("named", [False, True])
def test_a_slow_host_is_named_by_both_commands(named):
    imported(lambda *pair: 1400 if "node3" in pair else 1000, named=named)
    found, data = diagnosed("run --bad-hosts bad --output page.html")
    assert found == "ggbggg" and data["verdict"][0].startswith("Host node3 is slow: its links to other hosts take 1.")
    assert Path("bad").read_text().startswith("node3  # ") and "<svg" in Path("page.html").read_text()
    file = requirements("collective: allreduce, devices: 2, sizes: 1M, max_time_us: 1200")
    assert states(judge_stored(file, [Path("run")]).verdict) == "ggbggg"


def test_missing_pairs_are_no_fault_and_several_runs_are_joined():
    imported(lambda *pair: 1000, [HOSTS[:2], HOSTS[1:3]], out="a")
    imported(lambda *pair: 1000, [HOSTS[3:5]], out="b")
    assert diagnosed("a b", code=0)[0] == "ggggg"


def test_a_slow_uplink_is_one_sentence_with_the_switches_names():
    imported(lambda *pair: 4200 if crosses(*pair) else 1000)
    Path("topology.conf").write_text("SwitchName=leaf1 Nodes=node[1-4]\nSwitchName=leaf2 Nodes=node[5-6]\n")
    found, data = diagnosed("run --topology topology.conf")
    sentence = "node1-4 (leaf1) and node5-6 (leaf2) are each well inside, and 4.2 times slower between them."
    assert found == "gggggg" and len(data["verdict"]) == 1 and data["verdict"][0].startswith(sentence)
    assert diagnosed()[1]["fabric"][0]["sets"] == data["fabric"][0]["sets"] == [HOSTS[:4], HOSTS[4:]]


def test_logs_without_a_result_show_a_split():
    imported(lambda *pair: None if crosses(*pair) else 1000)
    found, data = diagnosed()
    assert found == "gggguu" and [each["symptom"] for each in data["findings"]] == ["split"]


@needs_shared
def test_the_two_sets_of_a_real_cluster_fail_nothing_and_the_verdict_mentions_them():
    rows = csv.DictReader((SHARED / "pairs/h100_17_hosts.csv").read_text().splitlines())
    chosen = (row for row in rows if (row["collective"], row["devices_per_host"]) == ("alltoall", "8"))
    times = {(row["host_a"], row["host_b"]): round(float(row["time_us"])) for row in chosen}
    imported(lambda *pair: times[pair], times)
    found, data = diagnosed("run --output page.md", code=0)
    assert found == "g" * 17 and sorted(map(len, data["fabric"][0]["sets"])) == [8, 9]
    assert "somewhat slower" in data["verdict"][0] and "The other" not in Path("page.md").read_text()


def test_the_heat_map_marks_no_link_by_the_ranks_of_another_run():
    imported(lambda *pair: None if "node6" in pair else 1000)
    locations = tuple(RankLocation(rank, host) for rank, host in enumerate(("other1", "other2")))
    hung = diagnosis_of(locations, [finding_on(locations, "other1", symptom="hung", links=((0, 1),))])
    inventory = replace(CPU, locations=locations, launched=True)
    earlier = write_run("earlier", sizes="1M", inventory=inventory, facts={"diagnosis": {"evidence": hung}})
    stored = replace(read_run(earlier), rows=[])
    with patch("hccl_bench.health.stored_pairs.open_datasets", lambda paths: [read_run(Path("run")), stored]):
        verdict = diagnose_stored([Path("run")], None, None, None, print)
    assert {each.hosts: len(each.links) for each in verdict.findings} == {("other1",): 0, ("node6",): 5}


def test_a_pair_with_wrong_data_does_not_pass():
    imported(lambda *pair: 1000, out="good")
    Path("node1_node2.log").write_text(f"{HEADER}\n4096 | 100.00 | 0.04096 | failed\n")
    bench(f"import node1_node2.log {FLAGS} {BY_NAME} --out wrong")
    assert diagnosed("good wrong")[0] in ("uggggg", "gugggg")


def test_a_stored_diagnosis_gives_its_verdict_again():
    found, data = diagnosed(ROOT / "tests/fixtures/v2/diagnose")
    assert found == "b" and [each["kind"] for each in data["findings"]] == ["late"]


def test_what_cannot_be_judged_is_refused():
    log("a_b_c.log", 100)
    assert "may be a or a_b" in refused(f"import a_b_c.log {FLAGS} {BY_NAME}")
    bench(f"import a_b_c.log {FLAGS} --out run")
    assert "no result between exactly two hosts" in refused("diagnose run")
    assert "--timeout is for measuring" in refused("diagnose run --timeout 3")


def test_a_name_or_a_version_means_the_same_however_it_is_written():
    for name in ("n01", "N02.east", "rack 3"):
        log(f"{name}.log", 100)
    bench(
        [
            "import",
            "n01.log",
            "N02.east.log",
            "rack 3.log",
            *FLAGS.split(),
            "--per-host",
            "--cann-version=8.5.0",
            "--out=run",
        ]
    )
    for expect, passed in (
        ("hosts: ['n[01-02]', rack 3], versions: {cann: v8.5}", True),
        ("hosts: 'n[01-03]'", False),
        ("versions: {cann: 8.50}", False),
    ):
        assert judge_stored(requirements(EACH, head=f"expect: {{{expect}}}\n"), [Path("run")]).passed == passed


def test_a_measured_host_may_have_a_space_in_its_name():
    locations = tuple(RankLocation(rank, "rack 3") for rank in range(2))
    run = write_run(
        "run", sizes="1M", clock=lambda row: 100, inventory=replace(CPU, locations=locations, launched=True)
    )
    acceptance = judge_runs(requirements(EACH), [read_run(run)])
    assert acceptance.passed and [host.name for host in acceptance.verdict.hosts] == ["rack 3"]
