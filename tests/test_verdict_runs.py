"""Verdicts of whole commands, on the emulator and the stand-ins for the vendor's tools."""

import json
import signal
from pathlib import Path

import pytest

from tests.support.product import ROOT, bench, command_for, finish, start, wait_until
from tests.test_hardware_runs import on_hosts, stack
from tests.test_job_stops import with_code

pytestmark = pytest.mark.usefixtures("no_process_left")

LISTS = "--good-hosts good --bad-hosts bad --untested-hosts untested"
PREFLIGHT = ROOT / "scenarios/requirements/preflight.yaml"


def listed():
    return [[line.split()[0] for line in Path(name).read_text().splitlines()] for name in ("good", "bad", "untested")]


@pytest.mark.quiet_machine
def test_the_partner_of_a_host_whose_port_is_down_is_untested(hosts, npu):
    env = stack(npu, port_down="host0:0", unreachable="host1:0") | {"CANN_EMU_DEVICES": "1"}
    ended = on_hosts(hosts, 2, f"diagnose --size 4K {LISTS}", env)
    assert [each.returncode for each in ended] == [1, 1], ended[0].stderr
    assert listed() == [[], ["host0"], ["host1"]] and "No healthy partner" in Path("untested").read_text()


def test_a_host_whose_npu_smi_hangs_is_untested(npu):
    env = stack(npu, alarm=1, tool_trouble="npu-smi:hung") | {"HCCL_BENCH_TOOL_TIMEOUT": "1"}
    bench(f"accept preflight -p 1 {LISTS}", code=1, env=env)
    assert list(map(len, listed())) == [0, 0, 1] and "Not checked: health" in Path("untested").read_text()


def test_a_bug_of_ours_while_the_tools_are_asked_blames_nobody(npu):
    planted = with_code("from hccl_bench.hardware.tools.queries import Tools\ndel Tools._output")["PYTHONPATH"]
    env = stack(npu) | {"PYTHONPATH": f"{planted}:{npu['PYTHONPATH']}"}
    done = bench(f"accept preflight -p 1 {LISTS}", code=None, env=env)
    assert done.returncode == 3 and "Traceback" in done.err and "no host is at fault" in done.err
    assert list(map(len, listed())) == [0, 0, 1]


BUG_IN_THE_LAST_QUERY = """
from hccl_bench.ranks.supervisor import host_jobs
real = host_jobs.inspect_host
host_jobs.inspect_host = lambda *given: real(None, *given[1:]) if given[-1] else real(*given)
"""


@pytest.mark.parametrize("command", ["diagnose --size 4K", "accept preflight"])
def test_a_bug_of_ours_in_the_last_query_keeps_a_known_fault(hosts, npu, command):
    planted = with_code(BUG_IN_THE_LAST_QUERY)["PYTHONPATH"]
    env = stack(npu, alarm="host1:0") | {"PYTHONPATH": f"{planted}:{npu['PYTHONPATH']}", "CANN_EMU_DEVICES": "1"}
    lead, other = on_hosts(hosts, 2, f"{command} {LISTS}", env)
    assert (lead.returncode, other.returncode) == (3, 3) and "no host is at fault" in lead.stderr, lead.stderr
    assert listed() == [[], ["host1"], ["host0"]] and "its health is Alarm" in Path("bad").read_text()


@pytest.mark.quiet_machine
def test_a_new_judgement_of_a_diagnosis_does_not_pass_hosts_whose_tools_hung(hosts, npu):
    env = stack(npu, tool_trouble="npu-smi:hung") | {"HCCL_BENCH_TOOL_TIMEOUT": "1", "CANN_EMU_DEVICES": "1"}
    on_hosts(hosts, 2, "diagnose --size 4K", env)
    assert "judging 1 pair of hosts" in bench(f"diagnose run --threshold 2 {LISTS}", 1).err
    assert listed() == [[], [], ["host0", "host1"]]
    assert "at 1M; it has 4K" in bench("diagnose run --size 1M", 2).err


def test_a_port_that_keeps_going_down_is_a_finding_on_a_host_that_is_tested_alone(npu):
    done = bench(f"diagnose --size 4K {LISTS}", code=1, env=stack(npu, flapped=1))
    assert "stage 3/3: each host alone" in done.err and " cases, " not in done.err
    assert "device 1: the link has gone down 40 times, last about 2 min" in Path("bad").read_text()


@pytest.mark.parametrize("command", ["accept preflight", "diagnose --good-hosts good"])
def test_a_check_before_a_job_never_falls_back_to_the_cpu(npu, command):
    done = bench(f"{command} --output v.json", code=2, env=npu | {"CANN_EMU_DEVICES": "0"})
    assert "pass --backend gloo" in done.err and not json.loads(Path("v.json").read_text())["passed"]


@pytest.mark.quiet_machine
def test_the_preflight_check_fails_below_a_tenth_of_the_ceiling(npu):
    Path("r.yaml").write_text(PREFLIGHT.read_text().replace("16M", "1M").replace("strict: true", ""))
    env = npu | {"CANN_EMU_DEVICES": "2", "CANN_EMU_GB_S": "0.05"}
    done = bench(f"accept r.yaml --no-diagnosis --format json {LISTS}", code=1, env=env)
    missed = [each["key"] for each in json.loads(done.out)["requirements"][0]["readings"] if each["outcome"] != "met"]
    assert missed == ["min_of_known_nominal"] and list(map(len, listed())) == [0, 1, 0]


@pytest.mark.quiet_machine
def test_a_diagnosis_warns_of_a_misspelt_setting(npu):
    done = bench("diagnose --devices 2 --size 4K", env=npu | {"HCCL_BUFSIZE": "400"})
    assert "HCCL_BUFSIZE" in done.err and "HCCL_BUFFSIZE" in done.err


@pytest.mark.parametrize(("flag", "leaves"), [("", ["s0", "s1"]), ("--topology leaves.csv", ["a", "b"])])
def test_the_search_is_told_each_hosts_switch(hosts, flag, leaves):
    def slurm(rank):
        return {"SLURM_TOPOLOGY_ADDR": f"top.s{rank}.host{rank}", "SLURM_TOPOLOGY_ADDR_PATTERN": "switch.switch.node"}

    Path("leaves.csv").write_text("host,switch\nhost0,a\nhost1,b\n")
    with hosts(2) as two:
        lead, _ = two.launch(command_for(f"diagnose --backend gloo --size 4K --out run {flag}"), ".", extra=slurm)
    tests = json.loads(Path("run/run.json").read_text())["diagnosis"]["evidence"]["hosts"]
    assert [host["switch"] for host in tests.values()] == leaves, lead.stderr


def test_a_fault_of_the_hardware_stays_when_the_run_is_interrupted(npu):
    running = start(f"accept preflight --out run {LISTS}", env=stack(npu, alarm=1))
    wait_until(Path("run/hardware/readings.json").exists)
    running.send_signal(signal.SIGTERM)
    assert finish(running, None).returncode > 1
    assert list(map(len, listed())) == [0, 1, 0] and "its health is Alarm" in Path("bad").read_text()
