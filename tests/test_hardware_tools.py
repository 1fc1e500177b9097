"""Asking npu-smi and hccn_tool on one host, reading their output, and what follows from it."""

import json
import random
import re
import subprocess
import sys
import time
import zipfile
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import TypeAdapter

from hccl_bench.documents.document import Document
from hccl_bench.documents.formats import as_html
from hccl_bench.documents.language import speaking
from hccl_bench.faults.hardware_page import hardware_blocks, stall_cause
from hccl_bench.faults.hardware_text import by_place, cause_text, event_sentences, unchecked_lines
from hccl_bench.faults.health_events import host_hardware, merged, run_events, state_events, stops, updated
from hccl_bench.hardware import host
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.servers import needs_roce_ports
from hccl_bench.hardware.tools import hccn_tool, inspection, npu_smi
from hccl_bench.hardware.tools.device_users import strangers
from hccl_bench.hardware.tools.inspection import TOPICS, inspect_host
from hccl_bench.hardware.tools.queries import Tools
from hccl_bench.hardware.tools.readings import DeviceReading, HostReading, PortReading, Process
from hccl_bench.health.findings import hardware_findings, with_hardware
from hccl_bench.job.hardware_watch import HardwareWatch
from hccl_bench.job.observer import Observer
from hccl_bench.ranks.deadline import Deadline
from hccl_bench.ranks.supervisor.host_jobs import HostAnswer
from hccl_bench.store.diagnosis_record import Diagnosis, Finding
from hccl_bench.store.evidence_file import pack_evidence
from hccl_bench.store.hardware_record import HardwareRecord, HealthEvent
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.run_record import RunRecord
from hccl_bench.store.soak_log import Event
from tests.support.made_up import A3
from tests.support.product import SHARED, needs_shared
from tests.support.stand_ins import CHIPS, with_tools

NOW = datetime(2026, 1, 2, 3, 4, 5).astimezone()
EVERY_PORT = {(name, device) for name in "nabc" for device in range(16)}
PARSERS = [parse for module in (npu_smi, hccn_tool) for name, parse in vars(module).items() if "parse_" in name]


@pytest.fixture
def look(monkeypatch):
    monkeypatch.setattr(inspection, "_EXIT_SECONDS", 0)
    monkeypatch.setattr(inspection, "sees_all_processes", lambda: True)

    def inspect(family="A2", devices=range(4), seconds=60, again=False, **settings):
        with monkeypatch.context() as patch:
            for name, value in with_tools(chip=CHIPS[family], devices=4, **settings).items():
                patch.setenv(name, value)
            return inspect_host(dict.fromkeys(devices, ()), family, seconds, again)

    return inspect


def said(events):
    return [event_sentences(own) for own in by_place(merged(events))]


def page(readings, events):
    hardware = HardwareRecord(hosts={name: host_hardware(each) for name, each in readings.items()}, events=events)
    run = Dataset(Path("run"), [], RunRecord(hardware=hardware), None)
    return as_html(Document("", list(hardware_blocks([run], with_cards=True))))


@pytest.mark.parametrize("family", CHIPS)
def test_a_healthy_host_has_no_event_and_every_query_only_reads(look, family):
    before, after = ({"n": look(family, again=again, tool_log="asked")} for again in (False, True))
    assert state_events(updated(before, after), EVERY_PORT) == run_events(before, after, EVERY_PORT, NOW, 9) == []
    hardware = host_hardware(before["n"])
    assert (len(hardware.cards), hardware.driver) == (2 if family == "A3" else 4, "25.2.0")
    assert hardware.firmware == ["7.7.0.6.236"]
    lacking = [topic for each in hardware.unchecked for topic in each.topics]
    assert lacking == (["address", "speed", "optics"] if family == "950" else [])
    queries = [line.split()[1:] for line in Path("asked").read_text().splitlines()]
    assert all("-s" not in words and (words[1] == "info" or "-g" in words) for words in queries)
    assert "Owner" not in json.dumps(before["n"].transcript)


@pytest.mark.parametrize(
    ("family", "fault", "words"),
    [
        ("A2", "port_down", "its RoCE port is down. Ask the network team"),
        ("950", "port_down", "its port 0/4 is down"),
        ("950", "tls_on", "TLS is on here, but off on the other devices. Ask the cluster's administrator"),
        ("A3", "lost_lane", "HCCS link 2 has only 2 of its 4 lanes. Call the server's vendor"),
        ("A3", "port_taken", "another process (pid 4194000 python3) holds 30,210 MB on it"),
        ("950", "port_taken", "another process"),
        ("A3", "alarm", "its health is Alarm (80E01801: node type=HBM"),
        ("A2", "warning", "its health is Warning (8C084E00: event state=made-up). Call the server's vendor"),
        ("A2", "flapped", "the link has gone down 40 times, last about 2 min before the check. Ask the network team"),
        ("A2", "dim_lane", "lane 1 receives too little light"),
        ("A2", "slow_port", "its RoCE port runs at 100 Gb/s, and the others at 200"),
        ("A2", "no_address", "its RoCE port has no address"),
    ],
)
def test_each_fault_is_named_with_its_device(look, family, fault, words):
    (sentence,) = said(state_events({"n": look(family, **{fault: 3})}, EVERY_PORT))
    assert sentence.startswith(f"n, device 3: {words}")


def test_a_port_counts_only_where_the_job_needs_it(look):
    (event,) = state_events({"n": look(port_down=3)}, needed=())
    assert event.weight == "note" and "Only jobs that use RoCE" in event_sentences([event])

    def group(*places):
        return [RankLocation(0, name, physical=physical, pod=pod) for name, physical, pod in places]

    one, two = group(("a", 0, "1"), ("a", 8, "1")), group(("a", 0, "1"), ("b", 0, "1"))
    assert [needs_roce_ports("A2", each, {}) for each in (one, two)] == [False, True]
    assert needs_roce_ports("A2", one, {"HCCL_INTRA_ROCE_ENABLE": "1"})
    assert not needs_roce_ports("A3", two, {}) and needs_roce_ports("A3", two, {"HCCL_INTER_HCCS_DISABLE": "TRUE"})
    assert needs_roce_ports("A3", group(("a", 0, "1"), ("b", 0, "2")), {})
    tls = HealthEvent(kind="tls_on", weight="blocks", host="a", devices=(0, 8))
    assert [stops(tls, each, "A2", {}, {("a", 0), ("a", 8)}) for each in (one, two)] == [False, True]


def test_hosts_are_compared_with_each_other(look):
    readings = {name: look(tls_on=tls) for name, tls in (("a", "0,1,2,3"), ("b", ""), ("c", "0,1,2,3"))}
    readings["b"].devices[2].hccs.lanes[0] = 0
    assert [cause_text([event]) for event in merged(state_events(readings, ()))] == [
        "b, devices 0-3: TLS is off here, but the other devices use it",
        "b, device 2: only 6 of its 7 HCCS links work",
    ]
    twins = merged(state_events({name: readings[name] for name in "ac"}, {("a", 1), ("c", 1)}))
    assert len(twins) == 2 and re.fullmatch(
        r"a, device 1: it has .*\.2, and so has device 1 of c", cause_text(twins[:1])
    )


def test_a_container_numbers_its_devices_from_zero(look, monkeypatch):
    """npu-smi's two logical devices are the physical 2 and 3, which is what hccn_tool takes, except on a 950."""
    monkeypatch.setattr(host, "npu_numbers", lambda: [2, 3])
    mapping = "\tNPU ID   Chip ID   Chip Logic ID   Chip Name\n\t40   0   0   Ascend 910B4\n\t41   0   1   Ascend 910B4"
    assert {n: chip.id for n, chip in npu_smi.parse_chips(mapping, [2, 3]).items()} == {2: (40, 0), 3: (41, 0)}
    assert "hccn_tool -i 3 -link -g" in look(devices=[3]).transcript
    assert "hccn_tool -g -dev_info -i 1" in look("950", devices=[3]).transcript


@pytest.mark.parametrize("trouble", ["absent", "busy", "forbidden", "hung", "flood", "unknown"])
def test_a_tool_without_an_answer_costs_seconds_and_reads_not_checked(look, trouble, monkeypatch):
    monkeypatch.setattr("hccl_bench.hardware.tools.queries._FOLDERS", ())
    monkeypatch.setattr("hccl_bench.hardware.tools.queries._HUNG_SECONDS", 0.1)
    began = time.monotonic()
    if trouble == "absent":
        monkeypatch.setenv("PATH", "")
        reading = inspect_host({0: ()}, "A2")
    else:
        seconds = 0.5 if trouble == "hung" else 60
        reading = look(devices=[0], seconds=seconds, port_down=0, tool_trouble=f"npu-smi:{trouble},hccn_tool:{trouble}")
    assert time.monotonic() - began < 30  # the stand-in would hang for a minute
    assert any(each.failed for each in host_hardware(reading).unchecked) == (trouble not in ("absent", "forbidden"))
    why = trouble.replace("flood", "unknown")
    of_hccn_tool = "late" if trouble == "hung" else why  # npu-smi has used up half of the time
    assert reading.devices[0].unchecked == {t: why if tool == "npu-smi" else of_hccn_tool for t, tool in TOPICS.items()}
    assert state_events({"n": reading}, EVERY_PORT) == []
    lines = unchecked_lines({"n": host_hardware(reading)})
    assert len(lines) == 2 and all(line.startswith("Not checked on n (device 0): ") for line in lines)
    assert "nothing amiss" not in page({"n": reading}, [])


def test_our_own_worker_is_no_stranger():
    small, large = Process(11, "", 120), Process(12, "", 30000)
    assert strangers([small, large], [12], pids_are_ours=True) == [small]
    assert strangers([replace(large, pid_in_container=7)], [7], pids_are_ours=True) == []
    # In a container, pids tell nothing. An idle worker is small, and a rank has one worker.
    assert strangers([small, large], [], pids_are_ours=False) == strangers([large], [], False) == [large]
    assert strangers([large], [7], pids_are_ours=False) == []
    with subprocess.Popen(
        [sys.executable, "-c", "input()", "hccl_bench.ranks.worker.main"], stdin=subprocess.PIPE
    ) as worker:
        unknown = replace(small, pid=4194000)
        assert strangers([replace(small, pid=worker.pid), unknown], [], pids_are_ours=True) == [unknown]
        worker.kill()


def test_a_flap_is_dated_and_explains_the_stall_at_that_time(look):
    before = {"n": look(flapping=1)}
    time.sleep(1.05)
    after = {"n": look(flapping=1, dim_lane=1, again=True)}
    events = merged(run_events(before, after, EVERY_PORT, NOW, 60) + state_events(updated(before, after), EVERY_PORT))
    pattern = r"n, device 1: the link went down .* during the run, .*lane 1 receives too little light, and .* resent"
    assert re.match(pattern, event_sentences(events)) and "400GE1/0/2." in event_sentences(events)
    stall = Event(at=NOW, kind="stall", case="", stall_us=1e6)
    assert stall_cause(stall, events).endswith("the link went down on n, device 1")
    later = stall.model_copy(update={"at": NOW + timedelta(minutes=5)})
    assert stall_cause(later, events) == ""
    assert "lost packet" in stall_cause(later.model_copy(update={"stall_us": 4.3e6}), events)
    # Without an earlier reading, only the dates tell. Counters that were cleared tell nothing.
    assert [event.kind for event in run_events({}, after, EVERY_PORT, NOW, 60)] == ["flaps"]
    assert run_events(after, before, EVERY_PORT, NOW, 60) == []


def test_events_explain_measured_findings_or_become_findings():
    places = [RankLocation(rank, "ab"[rank // 2], physical=4 + rank % 2) for rank in range(4)]
    slow = Finding(kind="rank", ranks=(1,), ratio=2.0, hosts=("a",), devices={"a": (5,)}, dropped=("a",))
    lanes, flaps = (
        HealthEvent(kind=k, weight="fault", host=h, devices=(5,)) for k, h in (("hccs_lanes", "a"), ("flaps", "b"))
    )
    note = HealthEvent(kind="resends", weight="note", host="b", devices=(4,))
    found = with_hardware(Diagnosis(findings=[slow]), [lanes, flaps, note], places)
    assert [(each.kind, each.ranks, each.events) for each in found.findings] == [
        ("hardware", (3,), (flaps,)),
        ("rank", (1,), (lanes,)),
    ]


@pytest.mark.parametrize(
    ("kind", "devices", "stage"), [("port_down", (4,), "pairs"), ("tls_on", (4,), "host"), ("tls_on", (4, 5), "pairs")]
)
def test_a_blocked_device_is_tested_for_as_long_as_it_can_work(kind, devices, stage):
    places = [RankLocation(rank, "ab"[rank // 2], physical=4 + rank % 2) for rank in range(4)]
    event, odd = HealthEvent(kind=kind, weight="blocks", host="b", devices=devices), {("b", each) for each in devices}
    (found,) = hardware_findings([event], places, lambda group: [event] * stops(event, group, "A2", {}, odd))
    assert (found.symptom, found.stage, found.ranks) == ("blocked", stage, (2, 3)[: len(devices)])


def real_sample(name):
    """Returns the output of each command in a sample, by the command without its folder."""
    parts = re.split(
        r"(?m)^(?:/usr/local/\S*/)?((?:hccn_tool|npu-smi|cat|lspci|pip) .*)\n", (SHARED / "cluster" / name).read_text()
    )
    return dict(zip(parts[1::2], parts[2::2], strict=True))


@needs_shared
def test_the_real_samples():
    before, after = real_sample("tools_before.txt"), real_sample("tools_after.txt")
    assert [chip.id for chip in npu_smi.parse_chips(before["npu-smi info -m"]).values()] == [(n, 0) for n in range(8)]
    card = npu_smi.parse_board(before["npu-smi info -i 0 -t board"])
    assert (card.driver, card.firmware) == ("23.0.5", "7.1.0.7.220")
    assert npu_smi.parse_board(after["npu-smi info -i 0 -t board"]) is None
    assert npu_smi.parse_overview(before["npu-smi info"]) is None
    detail = npu_smi.parse_health_detail(after["npu-smi info -i 0 -c 0 -t health"])
    assert detail.startswith("A4025021 8C03A000 8C084E00: ascend_monitor") and detail.endswith("Heartbeat Lost.")
    addresses = [hccn_tool.parse_address(before[f"hccn_tool -i {n} -ip -g"]) for n in range(3)]
    assert addresses == ["192.0.2.21", "192.0.2.22", None]

    def reading(sample):
        port = PortReading(
            history=hccn_tool.parse_history(sample["hccn_tool -i 0 -link_stat -g"]),
            counters=hccn_tool.parse_counters(sample["hccn_tool -i 0 -stat -g"]),
            optics=hccn_tool.parse_optics(before["hccn_tool -i 0 -optical -g"]),
            probe=hccn_tool.parse_probe(before["hccn_tool -i 0 -net_health -g"]),
        )
        return {"n": HostReading({0: DeviceReading(ports={"": port})})}

    events = run_events(reading(before), reading(after), EVERY_PORT, NOW, 1800) + state_events(
        reading(after), EVERY_PORT
    )
    assert cause_text(merged(events)) == (
        "n, device 0: the link went down once during the run, lane 1 receives too little light, lane 0 has too much "
        "light, and the driver's own ping from its RoCE port ends with 'Socket failed'"
    )


def test_newer_drivers_add_a_column_of_container_pids():
    shown = """
| 7     Ascend910 | Warning      | -   35   0 / 0   |
| 1     15        | 0000:83:00.0 | 0   0 / 0   31877/ 65536 |
| NPU     Chip    | Process id | Process name | Process memory(MB) | Process id in container |
| 7       1       | 6001       | python3.1    | 197                | 52                      |
"""
    assert npu_smi.parse_overview(shown) == ({(7, 1): "Warning"}, {(7, 1): [Process(6001, "python3.1", 197, 52)]}, True)
    assert npu_smi.parse_overview(shown.replace("6001", "?")).processes is None


HOSTILE = ["<script>x</script>", "\x1b[2J", "\0", "|", ":", "9" * 5000, "²", "nan", "-1", "\n", "{x}", "\u202e", " "]


def mutated(text, chance):
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(text) + 1)
        inserted = chance.choice([chance.choice(HOSTILE), text[chance.randrange(len(text) + 1) :][:40], ""])
        text = text[:at] + inserted + text[at + chance.choice([0, 1, 8, len(text)]) :]
    return text


@needs_shared
def test_the_parsers_survive_mutations_of_the_real_samples():
    chance = random.Random(1)
    samples = [*real_sample("tools_before.txt").values(), *real_sample("tools_after.txt").values()]
    read = [parse(mutated(text, chance)) for text in samples * 12 for parse in PARSERS]
    assert sum(each is not None for each in read) > 50 and "\\x1b" not in repr(read)


@pytest.mark.parametrize("family", CHIPS)
def test_mutated_output_stays_text_from_the_tool_to_the_page(look, family, monkeypatch):
    faults = dict.fromkeys(("alarm", "port_taken", "lost_lane", "dim_lane", "unreachable", "flapping"), 1)
    faults |= dict.fromkeys(("process_name", "firmware"), "<script>x</script>\x1b[2J")
    first = look(family, **faults)
    assert "&lt;script&gt;" in page({"n": first}, state_events({"n": first}, ()))
    shown, chance = first.transcript | look(family, again=True, **faults).transcript, random.Random(family)

    def output(self, command):
        text = shown.get(" ".join([Path(command[0]).name, *command[1:]]), "")
        choice = random.Random(f"{seed}{command}")
        return mutated(text, choice) if choice.random() < 0.5 else text

    monkeypatch.setattr(Tools, "_output", output)
    for _ in range(6):
        seed = chance.random()
        sent = json.loads(json.dumps(asdict(look(family, again=seed < 0.5))))
        readings = {"n": TypeAdapter(HostReading).validate_python(sent)}
        events = run_events({"n": first}, readings, EVERY_PORT, NOW, 9) + state_events(readings, EVERY_PORT)
        with speaking(chance.choice(["en", "zh"])):
            text = page(readings, merged(events))
        assert "<script>x" not in text and not re.search("[\0\x1b\u202e]", text)


def test_the_evidence_has_the_runs_files_and_none_of_the_users():
    log = Path("run/faults/1/n/debug/plog/plog-1.log")
    log.parent.mkdir(parents=True)
    log.write_text("EI0006")
    for name in ("run.json", "results.csv", "my-notes.txt"):
        Path("run", name).write_text("{}")
    Path("run/faults/link").symlink_to("../my-notes.txt")
    with zipfile.ZipFile(pack_evidence(Path("run"))) as archive:
        assert archive.namelist() == ["README.txt", "run.json", "results.csv", str(log.relative_to("run"))]


@pytest.mark.parametrize(("host_count", "asked_again"), [(4, True), (400, False)])
def test_a_deadline_leaves_the_counters_of_a_large_job_unchecked(host_count, asked_again):
    names, looks, stored = [f"n{number}" for number in range(host_count)], [], {}

    def ask_hosts(*_, again, **__):
        looks.append(again)
        return dict.fromkeys(names, HostAnswer(asdict(HostReading({}))))

    locations = [RankLocation(rank, names[rank // 16], "", physical=rank % 16) for rank in range(16 * host_count)]
    ranks = SimpleNamespace(ask_hosts=ask_hosts, hosts=names, left_out={})
    job = SimpleNamespace(inventory=A3, ranks=ranks, deadline=Deadline(600), observer=Observer())
    plan = SimpleNamespace(locations=locations)
    watch = HardwareWatch(job, SimpleNamespace(run_record=RunRecord(), plan=plan, folder=Path(), note=stored.update))
    watch.look_before([])
    job.deadline = Deadline(0)
    watch.look_after()
    lines = unchecked_lines(stored["hardware"].hosts)
    assert looks == ([False, True] if asked_again else [False])
    assert any("counters, since --deadline left no time" in line for line in lines) != asked_again
