"""Device and graph timing through the real torch-npu, on an emulated device whose true times are known."""

import json
from itertools import groupby, pairwise
from pathlib import Path

import pytest

from hccl_bench.ranks.worker.gate import MOST_STEPS
from tests.support.launchers import by_hand
from tests.support.product import bench, column, finish, refused, results, table
from tests.support.rig import EXPAND_US, TORCH, traced, true_us, with_fault

pytestmark = pytest.mark.usefixtures("no_process_left")
DEVICE = "--device-name ATLAS_800_A2_313T_64G"
TABLE = Path("results/db/ATLAS_800_A2_313T_64G/hccl/v8.5.0/hcom_allReduce_.csv")
FEW = "--devices 2 --rounds 3"


def assert_true(rows, timing, within=0.03, **speed):
    assert rows and {(row["status"], row["checked"], row["timing"]) for row in rows} == {("ok", "true", timing)}
    for row in rows:
        assert float(row["time_us"]) == pytest.approx(true_us(row["size_bytes"], **speed), rel=within), row
        assert float(row["launch_us"]) > 0


def assert_times_are_read_after_a_synchronisation():
    """torch-npu's elapsed_time waits by itself, so no time would show this. CUDA's does not, and the code is shared."""
    ranks = [[call.function for call in calls] for calls in traced()]
    assert len(ranks) == 2
    for functions in ranks:
        assert {before for before, function in pairwise(functions) if function == "ElapsedTime"} == {
            "SynchronizeDevice",
            "ElapsedTime",
        }


@pytest.mark.cold_start
def test_a_plain_run_reads_and_files_the_true_time(npu):
    env = npu | {"CANN_EMU_TRACE": "trace"}
    bench(f"run allreduce,allgather,sendrecv --sizes 1K,1M --devices 2 {DEVICE} --out run", env=env)
    assert_times_are_read_after_a_synchronisation()
    assert_true(results(), "device")
    assert float(table(TABLE.read_text())[0]["Duration(us)"]) == pytest.approx(true_us(1024), rel=0.03)


def test_a_slow_host_a_short_queue_and_costly_handovers_change_nothing(npu):
    harsh = {"CANN_EMU_HOST_US": "400", "CANN_EMU_QUEUE_DEPTH": "64", "CANN_EMU_HANDOVER_US": "1"}
    fast = {"CANN_EMU_LATENCY_US": "30", "CANN_EMU_GB_S": "150"}
    harsh["CANN_EMU_GFLOPS"] = "1"  # or the gate's own steps fill so short a queue
    bench(f"run allreduce --sizes 1K,256K {FEW} -n 100 --no-db --out run", env=npu | harsh | fast)
    assert_true(results(), "device", latency_us=30, gb_s=150)
    assert all(float(row["launch_us"]) > 400 and row["calls"] == "100" for row in results())


def test_groups_that_run_together_and_cold_buffers_are_gated_too(npu):
    env = npu | {"CANN_EMU_L2_MIB": "1"}
    bench("run allgather --sizes 4K -p 4 --devices 2 --groups all --cache cold --rounds 2 --no-db --out run", env=env)
    assert_true(results(), "device")


@pytest.mark.parametrize(
    ("setting", "why"),
    [({"CANN_EMU_NO_MATMUL": "1"}, "matmul cannot run"), ({"ASCEND_LAUNCH_BLOCKING": "1"}, "ASCEND_LAUNCH_BLOCKING=1")],
)
def test_without_a_gate_the_rows_say_pipelined_and_stay_out_of_the_database(setting, why, npu):
    done = bench(f"run allreduce --sizes 1K,2K {FEW} -n 8 {DEVICE} --out run", env=npu | setting)
    assert [(row["status"], row["timing"]) for row in results()] == [("ok", "pipelined")] * 2
    assert why in done.err and "gets pipelined timing" in done.err and not TABLE.exists()
    Path("run/results.csv").unlink()
    assert column(table(bench("report run --format csv").out), "timing") == ["pipelined"] * 2


def test_a_pipelined_row_says_when_it_is_bound_by_the_host(npu):
    slow = {"CANN_EMU_HOST_US": "2000", "CANN_EMU_GB_S": "0.005", "CANN_EMU_TRACE": "trace"}
    done = bench(f"run allreduce --sizes 2,256K {FEW} -n 6 --timing pipelined {DEVICE}", env=npu | slow)
    assert_times_are_read_after_a_synchronisation()
    assert ["host-bound" in line for line in done.out.splitlines()[2:4]] == [True, False]
    assert column(table(TABLE.read_text()), "message_bytes") == ["262144"] and "1 row bound by the host" in done.err


def test_a_graph_reads_the_true_time_and_is_freed_before_its_group(npu):
    env = npu | {"CANN_EMU_TRACE": "trace", "CANN_EMU_NO_CAPTURE": "HcclBroadcast"}
    bench(
        f"run broadcast,allreduce,allgather,alltoallv --sizes 1K,8K,1M {FEW} --timing graph --no-db --out run", env=env
    )
    rows = results()
    assert column(rows[:3], "status") == ["skipped"] * 3 and "cannot be captured" in rows[0]["reason"]
    for row in rows[3:]:  # a model's graph hands over between two streams at each call, and a replay has a cost
        assert (row["status"], row["checked"], row["timing"]) == ("ok", "true", "graph")
        assert 1 < float(row["time_us"]) - true_us(row["size_bytes"]) < 1.7
    calls = [call.function for call in traced()[-1]]
    assert calls.count("Replay") > calls.count("CaptureEnd") >= 2 * 9


def test_a_late_burst_and_long_rounds_keep_the_gate_short_and_scatter_keeps_no_copies(npu):
    env = npu | {"CANN_EMU_TRACE": "trace", "CANN_EMU_LATE_CALL": "4"}
    bench("run allgather,scatter --sizes 1K,2M --devices 2 -n 128 --rounds 1 -w 1 -c 0 --out run", env=env)
    assert_true([row | {"checked": "true"} for row in results()[:2]], "device")
    assert column(results(), "timing") == ["device"] * 4
    for calls in traced():
        gates = [len(list(steps)) for function, steps in groupby(call.function for call in calls) if "Mm" in function]
        assert 0 < max(gates) <= MOST_STEPS
        # The communicator takes 400 MB and the gate 64. A copy for each call would add 256.
        used = max(int(call["used"]) for call in calls if call.function == "Malloc")
        assert used < (400 + 200) << 20 or TORCH == "2.7.1"  # whose allocator takes them back only when it runs out


def test_a_graph_on_an_a3_includes_the_ai_cpu_and_across_roce_holds_few_calls(npu):
    env = npu | {"CANN_EMU_CHIP": "Ascend910_9382", "CANN_EMU_TRACE": "trace"}
    ranks = by_hand(
        "run allreduce --sizes 1K --timing graph -n 40 --rounds 2 --no-db --out run",
        extra=lambda rank: env | {"CANN_EMU_SUPER_POD": str(rank)},
    )
    assert [finish(rank, None).returncode for rank in ranks] == [0, 0], ranks[0].err
    (row,) = results()
    assert (row["tier_name"], row["expansion"], row["reason"]) == ("RoCE", "AI_CPU", "")
    assert float(row["time_us"]) == pytest.approx(EXPAND_US, abs=2)
    assert sum(call.details.get("captured") == "1" for call in traced()[-1]) == 1 + 10


@pytest.mark.parametrize("mode", ["HOST", "AIV"])
def test_alltoallv_outside_one_mesh_of_an_a2_is_timed_with_its_wait_and_filed(mode, npu):
    env = npu | {"HCCL_OP_EXPANSION_MODE": mode, "CANN_EMU_DEVICES": "16", "CANN_EMU_LATENCY_US": "1000"}
    done = bench("run alltoallv,alltoall --sizes 1K --device-ids 0,8 --devices 2 -n 4 --out run", env=env)
    blocking, gated = results()
    assert (blocking["timing"], gated["timing"]) == ("blocking", "device")
    assert float(blocking["time_us"]) > 2 * 1000 and "filed 2 rows" in done.err  # the counts are gathered first


@pytest.mark.quiet_machine
def test_the_diagnosis_uses_device_time(npu):
    done = bench("diagnose --devices 3 --size 1K --out run", code=1, env=npu | {"CANN_EMU_SLOW_DEVICE": "2"})
    assert "Rank 2" in done.out and "3.0 times" in " ".join(done.out.split())


@pytest.mark.quiet_machine
def test_a_late_rank_does_not_hide_its_slow_device(npu):
    faulty = with_fault(npu, "late:2:64") | {"CANN_EMU_SLOW_DEVICE": "2"}  # late only in the probe, to be quick
    done = bench("diagnose --devices 3 --size 1K --format json --output d.md", code=1, env=faulty)
    found = json.loads(done.out)
    assert [(each["kind"], each["ranks"]) for each in found["findings"]] == [("rank", [2]), ("late", [2])]
    ratios = {tuple(link["ranks"]): link["ratio"] for link in found["links"]}
    assert ratios == pytest.approx({(0, 1): 1, (0, 2): 3, (1, 2): 3}, rel=0.03)
    assert "lowers the bandwidth" not in Path("d.md").read_text()


def test_the_cpu_has_neither_mode():
    assert "needs the hccl or nccl backend" in refused("run allreduce --timing device")
    assert "needs the hccl or nccl backend" in refused("run allreduce --timing graph")
