"""Verdicts of whole commands, on the emulator and the stand-ins for the vendor's tools."""

import json
from pathlib import Path

import pytest

from tests.support.product import ROOT, bench
from tests.test_hardware_runs import on_hosts, stack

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
    done = bench(f"accept preflight -p 1 {LISTS}", code=1, env=env)
    assert list(map(len, listed())) == [0, 0, 1] and "npu-smi did not answer in time" in " ".join(done.out.split())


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
