"""host_to_device and device_to_host, through the real torch-npu on the emulator's link of known speed."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.made_up import A3, plan_for, write_run
from tests.support.product import ONCE, bench, results
from tests.support.rig import COPY_US, TO_DEVICE_GB_S, TO_HOST_GB_S, traced, true_us

pytestmark = pytest.mark.usefixtures("no_process_left")

COPIES = "host_to_device,device_to_host"


def test_the_cpu_skips_the_copies():
    rows = plan_for(f"{COPIES},allreduce", sizes="4K").rows
    assert [row.status for row in rows] == ["skipped", "skipped", "planned"] and "no link" in rows[0].reason


def test_no_mode_of_hccl_bears_on_a_copy():
    plan = plan_for("host_to_device", A3, host_memory="pinned,pageable", devices="8", sizes="1G")
    assert [(row.timing, row.expansion) for row in plan.rows] == [("device", ""), ("blocking", "")]
    assert not plan.notes


def test_the_scenario_has_one_device_and_all_at_once():
    assert {row.num_devices for row in plan_for("host-link", A3, grid="1,8,2").rows} == {1, 16}


def test_a_wide_table_keeps_the_bandwidth_of_a_copy():
    def widened(rows):
        columns = {"launch_us": 1e4, "noisy": True, "numa_nodes": (0, 1, 2, 3), "rank_times_us": (1, 1, 1, 2)}
        return [replace(row, metrics="total_gb_s=0.0637", **columns) for row in rows]

    run = write_run("run", "host_to_device", inventory=A3, edit=widened, devices="4", sizes="4K")
    header = next(line for line in bench(f"report {run}").out.splitlines() if "time us" in line)
    assert "alg GB/s" in header and "launch us" not in header


def test_the_sizes_start_at_4k_unless_they_are_named():
    assert plan_for("host_to_device", A3).rows[0].size_bytes == 4096
    assert plan_for("host_to_device", A3, minbytes="64").rows[0].size_bytes == 64


@pytest.mark.parametrize(
    ("flags", "reason"),
    [({"sizes": "5G"}, "limited to 4G"), ({"host_memory": "pageable", "timing": "graph"}, "a graph cannot hold")],
)
def test_a_copy_that_cannot_be_made_is_skipped_with_the_reason(flags, reason):
    assert reason in plan_for("device_to_host", A3, **{"sizes": "4K"} | flags).rows[0].reason


def test_each_direction_and_each_device_has_its_own_speed(npu):
    env = npu | {"CANN_EMU_SLOW_HOST_LINK": "1", "CANN_EMU_CHIP": "Ascend910_9382"}
    shown = bench(f"run {COPIES} --devices 2 --sizes 4K,4M --no-db --out run", env=env).out
    nodes = {path.name[4:] for path in Path("/sys/devices/system/node").glob("node[0-9]*")} or {"0"}
    for row in results():
        gb_s = TO_DEVICE_GB_S if row["collective"] == "host_to_device" else TO_HOST_GB_S
        truth = [true_us(row["size_bytes"], COPY_US, speed) for speed in (gb_s, gb_s / 2)]
        assert list(map(float, row["rank_times_us"].split())) == pytest.approx(truth, rel=0.03)
        assert float(row["time_us"]) == pytest.approx(truth[1], rel=0.03)
        assert (row["status"], row["checked"], row["reason"], row["busbw_gb_s"]) == ("ok", "true", "", "")
        assert len(row["numa_nodes"].split()) == 2 and set(row["numa_nodes"].split()) <= nodes
    assert "total_gb_s" in shown and "NUMA" in shown and "x @1" in shown


def test_pageable_memory_is_slower_and_is_never_copied_asynchronously(npu):
    env = npu | {"CANN_EMU_PAGEABLE_GB_S": "0.5", "CANN_EMU_TRACE": "trace"}
    bench(f"run {COPIES} --devices 1 --host-memory pageable --sizes 1M -n 2 --rounds 3 --no-db --out run", env=env)
    assert all(float(row["time_us"]) >= true_us(1 << 20, COPY_US, 0.5) for row in results())
    copies = [call for calls in traced() for call in calls if call.function == "aclrtMemcpyAsync"]
    assert not [call for call in copies if call["bytes"] == str(1 << 20) and call["kind"] in "12"]


def test_one_wrong_bit_is_found_in_every_kind_of_copy(npu):
    size = (1 << 20) + 512  # the check's own copies take 1M at a time
    env = npu | {"CANN_EMU_CORRUPT_COPY_BYTES": str(size), "CANN_EMU_L2_MIB": "2"}
    kinds = "--host-memory pinned,pageable --cache warm,cold"
    bench(f"run {COPIES} --devices 1 {kinds} --sizes 8K,{size} {ONCE} --no-db --out run", env=env, code=1)
    rows = results()
    assert len(rows) == 16
    for row in rows:
        assert (
            f"first bad index {size // 2 - 1}" in row["reason"]
            if row["size_bytes"] == str(size)
            else row["status"] == "ok"
        )
