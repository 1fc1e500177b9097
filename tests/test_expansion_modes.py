"""What HCCL's expansion mode changes: the default timing, the scenarios' mode, graphs, and the 950's default."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.measure.loop import case_sets, sessions
from hccl_bench.measure.trial import LOWER_BOUND
from hccl_bench.plan.scenario import resolve_request
from hccl_bench.timing.modes import is_lower_bound
from hccl_bench.tuning.candidates import plan_tuning
from tests.support.made_up import A3, CPU, plan_for
from tests.support.product import bench, column, results
from tests.support.rig import EXPAND_US, traced, true_us, with_profiler

MODE = "HCCL_OP_EXPANSION_MODE"
A2, A950 = replace(A3, chip="Ascend910B3"), replace(A3, chip="Ascend950PR_9599", versions={"cann": "9.1.0"})
FIRST_950 = replace(A950, versions={"cann": "9.0.0"})
ON_A3 = {"CANN_EMU_CHIP": "Ascend910_9382"}


def exporting(inventory, **settings):
    return replace(inventory, settings=settings)


@pytest.mark.parametrize(
    ("inventory", "flags", "timing"),
    [
        (A3, {}, "graph"),
        (A950, {}, "graph"),
        (exporting(A2, **{MODE: "AI_CPU"}), {}, "graph"),
        (A3, {"env": [f"{MODE}=AI_CPU,AIV"]}, "graph"),  # the two are to be compared
        (A2, {"env": [f"{MODE}=HOST,AI_CPU"]}, "graph"),
        (A3, {"cache": "warm,cold"}, "pipelined"),
        (A3, {"memory": "zero_copy", "sizes": "64M"}, "pipelined"),
        (exporting(A3, TASK_QUEUE_ENABLE="2"), {}, "pipelined"),
        (exporting(A3, ASCEND_LAUNCH_BLOCKING="1"), {}, "pipelined"),
        (A2, {}, "device"),
        (FIRST_950, {}, "device"),
        (exporting(A3, **{MODE: "AIV"}), {}, "device"),
        (A950, {"accelerator": "ccu_sched"}, "device"),
        (A3, {"devices": "1"}, "device"),
    ],
)
def test_no_default_time_is_a_lower_bound(inventory, flags, timing):
    plan = plan_for("allreduce", inventory, **{"sizes": "1K"} | flags)
    assert {(row.status, row.timing) for row in plan.rows} == {("planned", timing)}
    assert not any(map(is_lower_bound, plan.rows))
    assert any("pipelined timing" in note for note in plan.notes) == (timing == "pipelined")


def test_device_timing_is_a_lower_bound_only_on_an_ai_cpu():
    plan = plan_for("allreduce", A3, sizes="1K", timing="device", env=[f"{MODE}=AI_CPU,AIV"])
    assert [(row.timing, is_lower_bound(row)) for row in plan.rows] == [("device", True), ("device", False)]


def test_on_an_a3_the_default_has_the_expansion_unless_a_graph_cannot_and_device_timing_says_that_it_has_not(npu):
    env, line = npu | ON_A3 | {"CANN_EMU_NO_CAPTURE": "HcclBroadcast"}, "--sizes 4K --devices 2 --no-db"
    done = bench(f"run broadcast,allreduce {line} --rounds 3 --out run", env=env)
    by_name = {row["collective"]: row for row in results()}
    assert {name: row["timing"] for name, row in by_name.items()} == {"allreduce": "graph", "broadcast": "pipelined"}
    assert float(by_name["allreduce"]["time_us"]) == pytest.approx(EXPAND_US, abs=2)
    assert "broadcast gets pipelined timing" in done.err
    Path("run/results.csv").unlink()
    assert "pipelined" in bench("report run --format csv").out  # the journal is readable
    done = bench(f"run allreduce {line} --timing device --out low", env=env)
    (low,) = results("low")
    assert float(low["time_us"]) == pytest.approx(true_us(4096), rel=0.03)
    assert low["reason"] == LOWER_BOUND and "lower bound" in done.out


def test_a_kernels_time_on_an_ai_cpu_has_the_expansion(npu):
    env = with_profiler(npu) | ON_A3 | {"CANN_EMU_EXPAND_US": "2000", "CANN_EMU_HOST_US": "400"}
    bench("run allreduce --sizes 4K --devices 2 --timing kernel --no-db --out run", env=env)
    (row,) = results()
    assert float(row["time_us"]) > 1000 and not row["reason"]


@pytest.mark.parametrize("inventory", [A2, A3, A950, FIRST_950])
def test_tune_gives_every_candidate_one_timing_that_is_no_lower_bound(inventory):
    plan = plan_tuning(resolve_request("allgather", {"sizes": "1K"}), inventory, None)
    rows = [row for candidate in ({}, *plan.candidates) for row in plan.rows(candidate)]
    assert {row.timing for row in rows} == {"graph"}
    places = [row.expansion.replace("AICPU_TS", "AI_CPU") for row in rows]
    assert len(set(places)) == len(places) and {"AI_CPU", "AIV"} <= set(places)


@pytest.mark.parametrize("scenario", ["database", "a3-matrix"])
@pytest.mark.parametrize(
    ("inventory", "flags", "mode"),
    [
        (A3, {}, "AIV"),
        (exporting(A3, **{MODE: "AI_CPU"}), {}, "AI_CPU"),
        (A3, {"env": [f"{MODE}=AICPU_TS"]}, "AICPU_TS"),
    ],
)
def test_the_databases_scenarios_use_aiv_unless_the_user_chose(scenario, inventory, flags, mode):
    plan = plan_for(scenario, inventory, sizes="1K", devices="2", **flags)
    assert {row.expansion for row in plan.rows} == {mode}
    assert any("AIV mode" in note for note in plan.notes) == (mode == "AIV")


@pytest.mark.parametrize(("inventory", "mode"), [(A950, "AIV"), (A2, "HOST"), (CPU, "")])
def test_only_the_a3_and_the_950_prefer_aiv(inventory, mode):
    assert {row.expansion for row in plan_for("database", inventory, sizes="1K", devices="2").rows} == {mode}


def test_the_scenarios_aiv_reaches_the_ranks_the_record_and_a_resumed_run(npu):
    env = npu | ON_A3 | {"CANN_EMU_SPEED_WHEN": f"{MODE}=AIV:3:1"}
    line = "run database --sizes 1K,2K --devices 2 -p allreduce --out run"
    done = bench(line, code=3, env=env | {"CANN_EMU_CALL_ERROR_BYTES": "2048"})
    assert "AIV mode" in done.err and json.loads(Path("run/run.json").read_text())["settings"][MODE] == "AIV"
    bench("resume run", env=env)
    rows = [row for row in results() if row["status"] != "skipped"]
    assert {(row["status"], row["timing"], row["expansion"], row["env"]) for row in rows} == {
        ("ok", "device", "AIV", "")
    }
    assert all(float(row["time_us"]) == pytest.approx(30, abs=1) for row in rows)


def test_in_aiv_no_graph_has_the_id_of_an_earlier_one_on_its_communicator(npu):
    env = npu | {MODE: "AIV", "CANN_EMU_TRACE": "trace"}
    bench("run allreduce -b 1K -e 36K -i 1K --devices 2 --timing graph -n 2 --rounds 1 --no-db --out run", env=env)
    assert column(results(), "status") == ["ok"] * 36
    functions = [call.function for call in traced()[-1]]
    assert functions.count("HcclCommDestroy") > 1 and functions.count("GraphDestroy") == functions.count("CaptureEnd")


def test_fused_operators_that_need_different_contexts_never_share_their_groups():
    calls = frozenset({"npu_mm_all_reduce_base", "npu_moe_distribute_dispatch_v2"})
    inventory = replace(A2, vendor_calls=calls)
    plan = plan_for("matmul_allreduce,moe_dispatch_combine", inventory, devices="8", comm_alg="fullmesh,hierarchy")
    native = [row for row in plan.rows if row.algorithm == "native"]
    kinds = [{(each[0].collective, each[0].comm_alg) for each in sets} for sets in sessions(case_sets(native))]
    assert [len(each) for each in kinds] == [1, 1, 1]


@pytest.mark.cold_start  # torch-npu reads CANN's version as it is imported
def test_cann_9_0_gives_a_950_the_ccu_and_rejects_two_words_for_the_ai_cpu(ascend_950):
    env = ascend_950 | {"CANN_EMU_VERSION": "9.0.0"}
    bench("run allreduce --sizes 1K --devices 2 --timing graph --no-db --out run", env=env)
    (row,) = results()
    assert row["expansion"] == "CCU_SCHED" and float(row["time_us"]) < EXPAND_US / 2
    for inventory, rejected in ((FIRST_950, True), (A950, False)):
        notes = plan_for("allreduce", inventory, sizes="1K", env=[f"{MODE}=AICPU_TS"]).notes
        assert any("rejected by CANN 9.0.0" in note for note in notes) == rejected
    with pytest.raises(UserError, match="use aicpu_ts"):
        plan_for("allreduce", A950, accelerator="aicpu")


def test_on_a_950_an_interval_between_marks_keeps_its_sign(ascend_950):
    program = """
from hccl_bench.ranks.worker.backends.accelerator import open_accelerator
backend = open_accelerator("hccl", 0)
marks = []
for _ in range(2):
    marks.append(backend.mark())
    backend.synchronize()
print(backend.between(*marks) > 0, backend.between(*reversed(marks)) < 0, flush=True)
"""
    env = {**os.environ, **ascend_950}
    assert subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True).stdout.endswith(
        "True True\n"
    )
