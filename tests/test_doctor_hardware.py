"""doctor --hardware, with the stand-ins for the vendor's tools."""

import copy
import json
import os
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hccl_bench.doctor.fleet import judge_fleet
from hccl_bench.doctor.fleet_page import fleet_document
from hccl_bench.documents.formats import as_text
from hccl_bench.hardware.tools.inspection import NO_JOB, inspect_host
from hccl_bench.hardware.tools.readings import Process
from tests.support.product import bench, finish, free_port, refused, start
from tests.support.sshd import SSHD, SshHosts
from tests.support.stand_ins import CHIPS, with_tools

LOOK = "doctor --hardware"


def states(data):
    return {host["host"]: host["state"] for host in data["host_states"]}


def look(code, **settings):
    """Returns the cells of this host's row by column, and the output."""
    shown = bench(f"{LOOK} --output h.json", code, env=with_tools(devices=2, **settings)).out
    header, row = (line.replace("dev ", "dev").split() for line in shown.splitlines()[:2])
    return dict(zip(header[1:], row[1:], strict=True)), " ".join(shown.split())


@pytest.mark.parametrize("family", CHIPS)
def test_a_healthy_host_passes_without_torch_and_without_a_run_folder(family):
    Path("no-torch").mkdir()
    Path("no-torch/sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    env = with_tools(chip=CHIPS[family], devices=2) | {"PYTHONPATH": "no-torch"}
    data = json.loads(bench(f"{LOOK} --format json", env=env).out)
    (host,) = data["host_states"]
    assert data["passed"] and host["unread"] == (["flaps", "optics"] if family == "950" else [])
    assert os.listdir() == ["no-torch"]


@pytest.mark.parametrize(
    ("fault", "column", "words"),
    [
        ("port_down", "ports", "RoCE port is down"),
        ("flapped", "flaps", "gone down 40 times"),
        ("dim_lane", "optics", "too little light"),
        ("lost_lane", "health", "only 2 of its 4 lanes"),
        ("port_taken", "processes", "pid 4194000 python3"),
    ],
)
def test_a_fault_stands_in_its_column(fault, column, words):
    cells, shown = look(1, **{fault: 1})
    assert [name for name, cell in cells.items() if cell == "dev1"] == [column] and words in shown
    assert [*states(json.loads(Path("h.json").read_text())).values()] == [
        "occupied" if column == "processes" else "bad"
    ]


@pytest.mark.parametrize(
    ("trouble", "unread", "why"),
    [
        ("hccn_tool:forbidden", ["ports", "flaps", "counters", "optics"], "may not run hccn_tool"),
        ("npu-smi:hung", ["ports", "flaps", "counters", "optics", "health", "versions", "processes"], "in time"),
    ],
)
def test_what_was_not_read_is_not_healthy(trouble, unread, why, monkeypatch):
    monkeypatch.setenv("HCCL_BENCH_TOOL_TIMEOUT", "4")
    cells, shown = look(1, tool_trouble=trouble)
    assert [name for name, cell in cells.items() if cell == "?"] == unread and why in shown
    assert "Nothing is wrong" not in shown
    assert [*states(json.loads(Path("h.json").read_text())).values()] == ["untested"]


def test_flags_that_do_not_fit_are_refused_and_change_no_file():
    Path("h.json").write_text("mine")
    assert "--hostfile is only for --hardware" in refused("doctor --hostfile hosts")
    assert "starts no rank" in refused(f"{LOOK} --devices 2 --output h.json")
    assert "end the name with" in refused(f"{LOOK} --output h.json --output h.doc")
    assert "hosts" in refused(f"{LOOK} --hostfile hosts --ssh --output h.json")
    assert "TOOL_TIMEOUT" in refused(f"{LOOK} --output h.json", env={"HCCL_BENCH_TOOL_TIMEOUT": "soon"})
    assert Path("h.json").read_text() == "mine"


def test_over_ssh_a_dead_first_host_and_the_odd_ones_come_first(hosts, no_process_left):
    if not SSHD:
        pytest.skip("needs OpenSSH's server")
    with SshHosts(4) as four:
        four.serve([1, 2], with_tools(devices=2, dim_lane="host2:1", port_taken="0,1", process_name="<b>train"))
        four.serve([3], with_tools(devices=2, tool_trouble="hccn_tool:busy"))
        outputs = "--output h.json --output h.html --output h.xml --output h.prom --lang zh"
        shown = bench(f"{LOOK} --hostfile hosts --ssh {outputs}", 1, **four.from_head()).out
    found = states(json.loads(Path("h.json").read_text()))
    assert found == {"host0": "bad", "host1": "occupied", "host2": "bad", "host3": "untested"}
    assert [line.split()[0] for line in shown.splitlines()[1:5]] == ["host0", "host2", "host3", "host1"]
    assert "Connection refused" in " ".join(shown.split())
    assert "光模块" in Path("h.html").read_text() and "<b>train" not in Path("h.html").read_text()
    assert ElementTree.parse("h.xml").find("testsuite").get("failures") == "4"
    assert 'hardware_host_bad{host="host2",report="h"} 1' in Path("h.prom").read_text()


@pytest.mark.parametrize(("came", "code"), [(3, 0), (2, 1)])
def test_started_once_on_each_host_all_exit_alike(came, code, hosts, no_process_left):
    Path("hosts").write_text("host[0-2]\n")
    env = with_tools(devices=2) | {"MASTER_PORT": str(free_port())}
    command = f"{LOOK} --hostfile hosts --format json" + " --timeout 8" * code
    with hosts(3) as three:
        started = [start(command, env, three.with_names(host)) for host in range(came)]
        lead, *others = (finish(process, code) for process in started)
    assert states(json.loads(lead.out)) == {"host0": "good", "host1": "good", "host2": "bad" if code else "good"}
    assert not any(other.out for other in others)


@pytest.fixture
def fleet(monkeypatch):
    """Returns a function that makes the readings of so many healthy hosts."""
    for name, value in with_tools(devices=4).items():
        monkeypatch.setenv(name, value)
    reading = replace(inspect_host({}, NO_JOB), transcript={})

    def make(count):
        readings = {f"n{number}": copy.deepcopy(reading) for number in range(count)}
        for number, own in enumerate(readings.values()):
            for physical, device in own.devices.items():
                device.ports[""].address = f"198.18.{number // 32}.{number % 32 * 4 + physical}"
                device.ports[""].counters["mac_rx_pfc_pkt_num"] = 3 ** ((number + physical) % 14)
        return readings

    return make


def judged(readings):
    return {host.name: host.state for host in judge_fleet(list(readings), readings, {}).hosts if host.state != "good"}


def test_a_thousand_hosts_with_a_hung_job_fit_on_a_screen(fleet):
    readings = fleet(1000)
    for number, own in enumerate(readings.values()):
        for physical, device in own.devices.items():
            device.strangers = [Process(number * 4 + physical, "python3", 30_000 + number)]
    readings["n700"].devices[2].ports[""].up = False
    readings["n800"].devices[1].ports[""].counters["mac_rx_fcs_err_pkt_num"] = 50_000
    readings["n900"] = None
    lines = as_text(fleet_document(judge_fleet(list(readings), readings, {}))).splitlines()
    assert len(lines) < 40 and max(map(len, lines)) <= 80
    assert [line.split()[0] for line in lines[1:4]] == ["n700", "n900", "n800"]
    assert "50,000 damaged frames" in " ".join(" ".join(lines).split())


def test_a_dead_switch_is_one_sentence(fleet):
    readings = fleet(40)
    for device in (device for number in range(8, 24) for device in readings[f"n{number}"].devices.values()):
        device.ports[""].up = False
    shown = as_text(fleet_document(judge_fleet(list(readings), readings, {})))
    assert shown.count("is down") == 1 and "n8-23, devices 0-3: its RoCE port is down" in shown


def test_hosts_are_compared_only_where_they_should_agree(fleet):
    readings = fleet(5)
    assert judged(readings) == {}
    del readings["n1"].devices[3]
    readings["n2"].cards = [replace(card, driver="24.1.0") for card in readings["n2"].cards]
    readings["n3"].cards = [replace(card, firmware="7.1") for card in readings["n3"].cards]
    readings["n4"].devices[0].health = "UNKNOWN"
    assert judged(readings) == {"n1": "bad", "n2": "bad", "n4": "untested"}
    assert judged({name: readings[name] for name in ("n0", "n2")}) == {}  # nothing says whose driver is right
    readings["n1"].cards = [replace(card, chip="Ascend 910B4") for card in readings["n1"].cards]
    assert "n1" not in judged(readings)


def test_ports_that_are_all_down_are_a_fault_unless_they_were_never_set_up(fleet):
    readings = fleet(2)
    ports = [device.ports[""] for own in readings.values() for device in own.devices.values()]
    for port in ports:
        port.up = False
    assert judged(readings) == {"n0": "bad", "n1": "bad"}
    for port in ports:
        port.address = ""
    assert judged(readings) == {}


def test_a_host_is_not_bad_because_the_lead_lacks_its_key():
    fleet = judge_fleet(["a", "b"], {}, {"a": "Host key verification failed.", "b": "No route to host"})
    assert {host.name: host.state for host in fleet.hosts} == {"a": "untested", "b": "bad"} and not fleet.passed
