"""Which readings of the vendor's tools count against a host, and which switch each host is on."""

import os
import random
import threading
import time
from itertools import product

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.faults.hardware_text import unchecked_lines
from hccl_bench.faults.health_events import host_hardware, host_switches, state_events, updated
from hccl_bench.hardware.tools import device_users, hccn_tool, inspection, npu_smi
from hccl_bench.hardware.tools.queries import Tools
from hccl_bench.hardware.tools.readings import DeviceReading, HostReading, LinkHistory, Neighbor, PortReading, Process
from hccl_bench.store.hardware_record import HardwareRecord, HostHardware, StoredSwitch
from tests.test_hardware_tools import EVERY_PORT, look  # noqa: F401

# ruff: noqa: F811
UNCABLED = {False: {"1/4", "1/7", "1/8"}, True: {"0/6", "0/7", "0/8"}}  # in each half of an Atlas 950's devices


def found(readings):
    return [(each.host, *each.devices, each.kind, each.weight) for each in state_events(readings, EVERY_PORT)]


def atlas_950(broken=None):
    def ports(device):
        names = (f"{die}/{port}" for die, port in product(range(2), range(9)))
        return {name: PortReading(up=name not in UNCABLED[device > 3] and (device, name) != broken) for name in names}

    return HostReading({device: DeviceReading(ports=ports(device)) for device in range(8)})


def test_a_950s_port_is_compared_with_the_same_device_of_other_hosts():
    assert found({"a": atlas_950()}) == found(dict.fromkeys("abc", atlas_950())) == []
    for port in ("0/1", "0/6"):  # all devices use the first, and only half of them the second
        assert found({"a": atlas_950(), "b": atlas_950((2, port))}) == [("b", 2, "port_down", "fault")]
    assert found({"a": atlas_950((2, "0/1"))}) == [("a", 2, "port_down", "note")]
    assert found(dict.fromkeys("ab", atlas_950((2, "0/1")))) == []


@pytest.mark.parametrize(
    ("code", "weight"),
    [("80818C00", "fault"), ("A4025021 8C464E00", "fault"), ("8C1DA005", "fault"), ("8C024E00", "note")],
)
def test_a_warning_is_a_fault_if_the_vendor_resets_the_chip_for_it(look, code, weight):
    assert found({"n": look(devices=[1], warning=1, warning_code=code)}) == [("n", 1, "health", weight)]


@pytest.mark.parametrize(
    ("downs", "minutes_ago", "peers_downs", "weight"),
    [
        (40, [2], 1, "fault"),
        (3, [2, 30, 600], 3, "fault"),
        (None, [2, 3, 4], 0, "fault"),
        (40, [2, 9000, 90000], 40, "note"),  # a switch was restarted, in a cluster that has run for long
        (1, [2], 0, "note"),
        (40, [500, 501, 502], 1, None),  # its cable was changed since
    ],
)
def test_a_link_that_went_down_before_the_run_is_a_fault_if_it_does_so_often(downs, minutes_ago, peers_downs, weight):
    def device(count, minutes):
        return DeviceReading(ports={"": PortReading(history=LinkHistory(count, [-60 * m for m in minutes], 0))})

    devices = {0: device(downs, minutes_ago), 1: device(peers_downs, []), 2: device(peers_downs, [])}
    assert found({"n": HostReading(devices)}) == ([("n", 0, "earlier_flaps", weight)] if weight else [])


def test_a_link_that_flaps_counts_even_if_the_job_does_not_need_it(look):
    events = state_events({"n": look(devices=[0, 1, 2], flapped=1, port_down=2)}, needed=())
    assert [(each.kind, each.weight, each.unused) for each in events] == [
        ("earlier_flaps", "fault", False),
        ("port_down", "note", True),
    ]


def test_the_light_and_the_counters_of_damage_are_stored_if_they_were_read(look):
    stored = host_hardware(look(devices=[0, 1], dim_lane=1, flapped=0))
    assert stored.light_mw == {0: 1.02, 1: 0.0061}
    assert stored.counters == {"link_downs": {0: 40, 1: 1}, "damaged_frames": {0: 2, 1: 2}, "hccs_errors": {0: 3, 1: 3}}
    unread = host_hardware(look(devices=[0], tool_trouble="hccn_tool:forbidden"))
    assert not (unread.light_mw or unread.counters["link_downs"] or unread.counters["damaged_frames"])


def test_the_ports_of_a_host_that_is_tested_alone_are_stored(look):
    assert host_hardware(look(devices=[0, 1], port_down="0,1")).roce_up == {0: False, 1: False}
    assert host_hardware(look(devices=[0, 1], port_down=1)).roce_up == {0: True, 1: False}
    assert host_hardware(look(devices=[0], tool_trouble="hccn_tool:forbidden")).roce_up == {}


@pytest.mark.parametrize(("family", "most"), [("A3", 8), ("950", 1)])
def test_health_is_asked_first_and_alone_and_few_queries_run_at_once(look, family, most, monkeypatch):
    running, seen, lock, output = [], [], threading.Lock(), Tools._output

    def counted(self, command):
        with lock:
            running.append(command)
            seen.append((command[1:], len(running)))
        try:
            return output(self, command)
        finally:
            running.remove(command)

    monkeypatch.setattr(Tools, "_output", counted)
    look(family)
    assert seen[:2] == [(["info", "-m"], 1), (["info"], 1)] and seen[2][1] == 1
    assert max(count for _, count in seen) <= most


def test_a_hung_tool_leaves_time_for_the_other_and_is_told_from_a_lack_of_time(look):
    began, hung = time.monotonic(), look(devices=[0], seconds=4, port_down=0, tool_trouble="npu-smi:hung")
    assert time.monotonic() - began < 30 and hung.devices[0].ports[""].up is False
    of_npu_smi = [(each.why, each.failed) for each in host_hardware(hung).unchecked if each.tool == "npu-smi"]
    assert of_npu_smi == [("hung", True)]
    whole, late = look(devices=[0]), look(devices=[0], seconds=0, again=True)
    assert any(each.failed for each in host_hardware(late).unchecked)
    (missed,) = host_hardware(updated({"n": whole}, {"n": late})["n"]).unchecked
    assert (missed.topics, missed.failed) == (("counters",), False)
    assert any(each.failed for each in host_hardware(updated({"n": whole}, {"n": hung})["n"]).unchecked)


def test_users_can_lengthen_the_time_for_the_tools(monkeypatch):
    for text, seconds in (("", 20), ("90", 90), (" 45s", 45)):
        monkeypatch.setenv(inspection.TIMEOUT_VARIABLE, text)
        assert inspection.tool_timeout() == seconds
    for text in ("soon", "0", "nan", "1e9"):
        monkeypatch.setenv(inspection.TIMEOUT_VARIABLE, text)
        with pytest.raises(UserError, match="give a number of seconds"):
            inspection.tool_timeout()


def test_an_ordinary_container_does_not_vouch_for_other_processes(look, monkeypatch):
    monkeypatch.setattr(inspection, "sees_all_processes", lambda: False)
    hardware = host_hardware(look(devices=[0]))
    assert [(each.topics, each.failed) for each in hardware.unchecked] == [(("processes",), False)]
    assert "lists only this container's processes" in unchecked_lines({"n": hardware})[0]


@pytest.mark.parametrize(("capabilities", "sees"), [("00000000a80425fb", False), ("000001ffffffffff", True)])
def test_only_a_privileged_container_sees_all_processes(capabilities, sees, monkeypatch):
    monkeypatch.setattr(device_users, "in_container", lambda: True)
    monkeypatch.setattr(device_users.Path, "read_text", lambda *_, **__: f"Name:\tx\nCapEff:\t{capabilities}\n")
    assert device_users.sees_all_processes() == sees


def test_a_process_that_is_leaving_its_device_is_no_stranger(look, monkeypatch):
    parse, answers = npu_smi.parse_overview, []

    def gone_at_the_second_look(shown):
        answers.append(parse(shown))
        return answers[-1]._replace(processes={}) if answers[1:] else answers[-1]

    monkeypatch.setattr(npu_smi, "parse_overview", gone_at_the_second_look)
    assert found({"n": look(devices=[0], port_taken=0)}) == [] and answers[0].processes


def test_each_worker_that_has_not_ended_yet_excuses_one_process():
    old, new, foreign = Process(4194001, "", 900), Process(4194002, "", 500), Process(4194003, "", 30000)
    alive, ended = [os.getpid(), os.getppid()], [4194300, os.getpid()]
    assert device_users.strangers([old, new, foreign], alive, pids_are_ours=False) == [foreign]
    assert device_users.strangers([new, foreign], ended, pids_are_ours=False) == [foreign]


def test_lldp_is_read_before_the_run(look):
    name = os.uname().nodename
    reading = look(switches=f"{name}=leaf7,{name}:1=leaf9,{name}:2=none", port_down=3)
    switches = host_hardware(reading).switches
    assert {device: each.name for device, each in switches.items()} == {0: "leaf7", 1: "leaf9"}
    assert switches[0].chassis != switches[1].chassis


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_switch_needs_no_name(newline):
    shown = "Chassis ID TLV\n\tMAC: 02:AB:00:00:00:01\nPort ID TLV\n\tIfname: 400GE1/1/20:2\nSystem Name TLV\nEnd TLV\n"
    assert hccn_tool.parse_neighbor(shown.replace("\n", newline)) == Neighbor("02:ab:00:00:00:01", "", "400GE1/1/20:2")
    assert hccn_tool.parse_neighbor("Command execute failed!") is None


def switches_of(cabling, name=str):
    """`cabling` has a letter for each device of each host, which is its switch, or '-' where LLDP tells nothing."""

    def ports(letters):
        return {n: StoredSwitch(chassis=each, name=name(each)) for n, each in enumerate(letters) if each != "-"}

    return host_switches(
        HardwareRecord(hosts={host: HostHardware(switches=ports(own)) for host, own in cabling.items()})
    )


def test_hosts_are_grouped_by_the_switches_of_most_of_their_ports():
    cabling = {"h1": "aaaa", "h2": "aaaa", "h3": "baaa", "h4": "b-bb", "h5": "bbbb", "h6": "----"}
    assert switches_of(cabling) == {"h1": "a", "h2": "a", "h3": "a", "h4": "b", "h5": "b"}
    assert switches_of({"h1": "abab", "h2": "-bab", "h3": "cdcd"}) == {"h1": "a+b", "h2": "a+b", "h3": "c+d"}
    assert switches_of({"h1": "aa", "h2": "bb"}, lambda _: "HUAWEI") == {"h1": "HUAWEI a", "h2": "HUAWEI b"}
    assert switches_of({"h1": "aa"}, lambda _: "") == {"h1": "a"} and host_switches(None) == {}


@pytest.mark.parametrize("seed", range(10))
def test_ports_without_lldp_change_no_hosts_switch(seed):
    chance = random.Random(seed)
    whole = {f"h{number}": chance.choice(["aaaaaaaa", "bbbbbbbb", "cdcdcdcd"]) for number in range(20)}
    holes = {host: "".join(chance.choice(each * 9 + "-") for each in own) for host, own in whole.items()}
    assert switches_of(holes) == switches_of(whole)
