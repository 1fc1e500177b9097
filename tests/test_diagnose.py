"""diagnose with real workers. tests/test_screening.py has the search itself."""

import json
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.product import bench, command_for, fault, results

QUICK = "diagnose --size 4K --threshold 5 --format json --out run"


def findings(done):
    return [(each["kind"], each["symptom"], each["ranks"]) for each in json.loads(done.out)["findings"]]


@pytest.mark.quiet_machine
def test_a_delayed_rank_is_called_late_and_nothing_else():
    outputs = "--output d.html --output d.json --output d.xml"
    done = bench(f"{QUICK} --devices 3 {outputs}", code=1, env=fault("late:1:0"))
    assert Path("d.json").read_text() == done.out and len(json.loads(done.out)["links"]) == 3
    assert "ms late" in Path("d.html").read_text() and "<svg" in Path("d.html").read_text()
    cases = ElementTree.parse("d.xml").iter("testcase")
    assert "no rank is late" in [case.get("name") for case in cases if case.find("failure") is not None]
    assert findings(done) == [("late", "late", [1])]
    bench("report run --output page.html")
    assert "darker cell" in Path("page.html").read_text() and "ms late" in Path("page.html").read_text()
    assert "lowers the bandwidth" in Path("d.html").read_text()


@pytest.mark.quiet_machine
def test_a_dead_device_an_error_and_a_hang_are_each_named_and_the_rest_measured(no_process_left):
    done = bench(f"{QUICK} --devices 5 --timeout 3", code=1, env=fault("refused:0-2:0,cut:1-3:0,dead:4:0"))
    assert findings(done) == [("device", "lost", [4]), ("link", "error", [0, 2]), ("link", "hung", [1, 3])]
    found = json.loads(done.out)
    assert "rank 0 raised RuntimeError: injected" in found["findings"][1]["cause"]
    assert {tuple(link["ranks"]) for link in found["links"]} == set(combinations(range(4), 2)) - {(0, 2), (1, 3)}
    assert {row["ranks"] for row in results() if row["status"] == "failed"} == {"0 2", "1 3"}


@pytest.mark.quiet_machine
def test_an_allreduce_that_is_slower_than_its_links_allow():
    done = bench(f"{QUICK} --devices 3", code=1, env=fault("crowded:all:4096"))
    assert findings(done) == [("group", "slow", [0, 1, 2])]


@pytest.mark.parametrize(("setting", "symptom"), [("CALL_ERROR_BYTES", "error"), ("CORRUPT_BYTES", "wrong")])
@pytest.mark.quiet_machine
def test_one_host_of_three_is_named_with_its_error(hosts, npu, setting, symptom):
    def extra(rank):
        return {"LOCAL_RANK": "0"} | ({f"CANN_EMU_{setting}": "4096"} if rank == 1 else {})

    with hosts(3) as three:
        env = npu | {"CANN_EMU_SOCKETS": "./", "CANN_EMU_DEVICES": "1"}
        ended = three.launch(command_for(QUICK), ".", env=env, extra=extra)
    assert [each.returncode for each in ended] == [1] * 3, ended[0].stderr
    (finding,) = json.loads(ended[0].stdout)["findings"]
    assert (finding["kind"], finding["symptom"], finding["devices"]) == ("host", symptom, {"host1": [0]})
    assert finding["cause"].startswith("rank 1 raised" if symptom == "error" else "on rank 1")
    assert json.loads(Path("run/run.json").read_text())["diagnosis"]["findings"] == [finding]


@pytest.mark.quiet_machine
def test_a_slow_link_between_real_hosts(hosts):
    with hosts(3) as three:
        three.shape(80)
        three.shape(20, only=lambda link: link == (0, 2))
        lead = three.launch(command_for("diagnose --size 128K"), ".")[0]
    said = " ".join(lead.stdout.split())
    assert lead.returncode == 1
    assert "The link between rank 0 (host host0, CPU) and rank 2 (host host2, CPU) is slow" in said


@pytest.mark.quiet_machine
def test_lost_lanes_to_the_host_are_found_on_the_emulator(hosts, npu):
    env = npu | {"CANN_EMU_SOCKETS": "./", "CANN_EMU_DEVICES": "1", "CANN_EMU_SLOW_HOST_LINK": "host1:0"}
    with hosts(2) as two:
        lead = two.launch(command_for("diagnose --size 4K --format json"), ".", env=env | {"LOCAL_RANK": "0"})[0]
    (finding,) = json.loads(lead.stdout)["findings"]
    assert (finding["kind"], finding["devices"], lead.returncode) == ("device", {"host1": [0]}, 1)
    assert finding["ratio"] == pytest.approx(2, rel=0.03) and "PCIe lanes" in lead.stdout


@pytest.mark.quiet_machine
def test_every_third_allreduce_is_slow_and_the_median_does_not_hide_it(hosts):
    with hosts(3) as three:
        three.shape(80)
        env = fault("crowded:0:131072") | {"FAULT_EVERY": "3"}
        lead = three.launch(command_for("diagnose --size 128K --format json"), ".", env=env)[0]
    assert lead.returncode == 0 and "is erratic" in " ".join(json.loads(lead.stdout)["notes"]), lead.stdout
