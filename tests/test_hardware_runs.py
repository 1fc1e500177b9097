"""What npu-smi and hccn_tool add to whole commands, on the emulator and the tools' stand-ins."""

import json
import zipfile
from pathlib import Path

import pytest

from tests.support.product import ONCE, bench, column, command_for, results
from tests.support.stand_ins import with_tools

pytestmark = pytest.mark.usefixtures("no_process_left")


def stack(npu, **settings):
    return npu | {"CANN_EMU_SOCKETS": f"{Path.cwd()}/s"} | with_tools(devices=2, tool_log="asked", **settings)


def on_hosts(hosts, count, command, env):
    with hosts(count) as several:
        return several.launch(command_for(f"{command} --per-host --out run"), ".", env=env)


def words(text):
    return " ".join(text.split())


@pytest.mark.quiet_machine
def test_a_diagnosis_names_each_planted_fault_and_waits_for_no_time_out(hosts, npu):
    env = stack(npu, port_down="host1:1", port_taken="host1:0", lost_lane="host0:0", flapping="host0:1")
    ended = on_hosts(hosts, 2, "diagnose --size 4K --format json --output page.html", env)
    assert [each.returncode for each in ended] == [1] * 2, ended[0].stderr
    findings = json.loads(ended[0].stdout)["findings"]
    planted = {
        ("host1", 1): "its RoCE port is down",
        ("host1", 0): "another process (pid 4194000 python3)",
        ("host0", 0): "HCCS link 2 has only 2 of its 4 lanes",
        ("host0", 1): "the link went down",
    }
    for (host, device), cause in planted.items():
        named = [each["cause"] for each in findings if device in each["devices"].get(host, ())]
        assert f"{host}, device {device}: {cause}" in " ".join(named), findings
    assert "1 3" not in column(results(), "ranks")
    assert "switch port leaf0 400GE1/0/2" in Path("page.html").read_text()
    with zipfile.ZipFile("run/evidence.zip") as archive:
        assert "### host1\nhccn_tool -i 1 -link -g\nlink status: DOWN" in archive.read("hardware/before.txt").decode()


def test_a_healthy_cluster_is_accepted_with_its_cards_driver_and_firmware(hosts, npu):
    Path("r.yaml").write_text("requirements:\n- {collective: allreduce, devices: all, sizes: 4K, max_time_us: 99999}\n")
    lead = on_hosts(hosts, 2, "accept r.yaml --no-diagnosis --output page.html", stack(npu))[0]
    assert lead.returncode == 0, lead.stdout + lead.stderr
    assert "2 x Ascend 910B3 STAND-IN 25.2.0 7.7.0.6.236 host0, host1" in words(lead.stdout)
    assert "show nothing amiss" in lead.stdout and "MADEUP1-1" in Path("page.html").read_text()
    assert json.loads(Path("run/run.json").read_text())["hardware"]["signs"] == []
    assert Path("run/evidence.zip").exists()


def test_a_soak_skips_only_the_groups_that_a_tls_mismatch_would_stop(npu):
    env = stack(npu, tls_on=3, port_down=0) | {"CANN_EMU_DEVICES": "4"}
    done = bench("run allreduce --devices 2,4 --sizes 1K --soak 1s --out run", code=1, env=env)
    rows = {row["num_devices"]: row for row in results()}
    assert (rows["2"]["status"], rows["4"]["status"]) == ("ok", "skipped")
    assert rows["4"]["reason"].endswith("device 3: TLS is on here, but off on the other devices")
    assert "device 0: its RoCE port is down. Only jobs that use RoCE need that port." in words(done.out)


def test_a_plain_run_asks_only_after_a_fault(npu):
    command, env = f"run allreduce --devices 2 --sizes 1K {ONCE} --no-db", stack(npu, alarm=1)
    bench(f"{command} --out good", env=env)
    assert not Path("asked").exists() and not Path("good/evidence.zip").exists()
    done = bench(f"{command} --out run", code=3, env=env | {"CANN_EMU_DEVICE_ERROR_BYTES": "1024"})
    assert column(results(), "status") == ["failed"] and Path("run/evidence.zip").exists()
    assert "device 1: its health is Alarm (80E01801" in words(done.err) and "Call the server's vendor" in words(
        done.err
    )


def test_the_doctor_passes_a_host_without_msprof_whose_hccn_tool_is_forbidden(npu):
    said = words(bench("doctor", env=stack(npu, tool_trouble="hccn_tool:forbidden")).out)
    assert "note msprof: msprof is not on PATH" in said and "failed: nothing" in said
    assert "since this user may not run hccn_tool" in said
    assert "ok hardware: nothing is amiss in health, other processes, HCCS lanes ok firmware" in said
