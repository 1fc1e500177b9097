"""A user's first commands on Ascend hosts: the real torch-npu on emulated devices, with namespaces as the hosts."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.launchers import launcher_command, ssh_between
from tests.support.product import ONCE, bench, column, refused, results
from tests.support.rig import traced, true_us

pytestmark = pytest.mark.usefixtures("no_process_left")


def test_the_vendors_line_on_two_super_pods(npu, hosts):
    mpirun = launcher_command("mpich")[0]
    bench("hccl-test --install-shims bin --timeout 120")
    # Each host's devices report a super-pod of their own.
    Path("on-host").write_text('#!/bin/sh\nCANN_EMU_SUPER_POD=$(hostname | tr -d a-z) exec "$@"\n')
    Path("on-host").chmod(0o755)
    machine = {"CANN_EMU_CHIP": "Ascend910_9382", "CANN_EMU_DEVICES": "1", "CANN_EMU_TRACE": "trace"}
    with hosts(2) as pair:
        Path("hostfile").write_text(f"{pair.address(0)}:1\n{pair.address(1)}:1\n")
        line = f"{mpirun} -f hostfile -n 2 ./on-host ./bin/all_reduce_test -p 1 -b 8K -e 8K -t 1"
        env = os.environ | npu | machine | ssh_between(pair) | {"CANN_EMU_SOCKETS": "./"}
        done = subprocess.run(pair.on(0, line.split()), env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and done.stdout.count("success") == 1, done.stdout + done.stderr
    (run,) = Path("results").iterdir()
    (row,) = results(run)
    assert (row["device"], row["topology_tier"], row["tier_name"]) == ("ATLAS_800_A3_752T_128G_DIE", "0", "RoCE")
    assert float(row["time_us"]) == pytest.approx(true_us(8192), rel=0.01)
    addresses = {call["rank"]: call["ip"] for calls in traced() for call in calls if call.function == "HcclCommInit"}
    assert addresses == {"0": pair.address(0), "1": pair.address(1)}
    assert "RoCE" in bench(f"db add {run} --db db", code=2).err and not list(Path().glob("db/**/*.csv"))


def test_a_plain_run_asks_npu_smi_how_a_910b4_is_wired(npu):
    Path("npu-smi").write_text("#!/bin/sh\necho 'NPU0  X  PHB  0-23\nNPU1  PHB  X  0-23\n\nLegend:\n  HCCS = HCCS'\n")
    Path("npu-smi").chmod(0o755)
    machine = {"CANN_EMU_CHIP": "Ascend910B4", "CANN_EMU_DEVICES": "2", "CANN_EMU_MEMORY_GIB": "30"}
    done = bench(f"run allreduce --sizes 1K {ONCE}", env=npu | machine | {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"})
    assert "the device is ATLAS_800_A2_280T_32G_PCIE" in done.err and "tier 0 (pcie)" in done.out
    assert Path("results/db/ATLAS_800_A2_280T_32G_PCIE/hccl/v8.5.0/hcom_allReduce_.csv").exists()


def test_a_rank_table_overrides_the_super_pod_that_the_devices_report(npu):
    server = {"server_id": "s0", "device": [{"device_id": str(rank), "rank_id": str(rank)} for rank in (0, 1)]}
    pods = [{"super_pod_id": "9", "server_list": [{"server_id": "s0"}]}]
    table = {"status": "completed", "version": "1.2", "server_list": [server], "super_pod_list": pods}
    Path("table.json").write_text(json.dumps(table))
    machine = {"CANN_EMU_CHIP": "Ascend910_9382", "CANN_EMU_DEVICES": "2", "CANN_EMU_SUPER_POD": "7"}
    bench(f"run allreduce --sizes 1K {ONCE} --rank-table table.json --out run", env=npu | machine)
    assert [(row["tier_name"], row["status"]) for row in results()] == [("die_level", "ok")]
    assert column(json.loads(Path("run/run.json").read_text())["plan"]["seats"], "pod") == ["9", "9"]


@pytest.mark.usefixtures("hosts")  # for the right to make a namespace
def test_a_mask_that_names_the_mounted_devices_by_their_numbers_is_explained(npu):
    Path("mounted").mkdir()
    Path("work").mkdir()
    for number in range(4, 8):
        Path(f"mounted/davinci{number}").touch()
    mount = 'mount -t overlay -o lowerdir=/dev,upperdir=mounted,workdir=work none /dev && exec "$@"'
    container = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("needs overlayfs, to show device nodes that this host lacks")
    env = npu | {"CANN_EMU_DEVICES": "4", "ASCEND_RT_VISIBLE_DEVICES": "4,5,6,7"}
    assert "its indices are 0 to 3" in refused("run", env=env, under=container)
