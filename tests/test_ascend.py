"""The hccl backend through the real torch-npu, on emulated devices. None of this is hardware."""

import json
from pathlib import Path

import pytest

from tests.support.launchers import by_hand
from tests.support.product import ONCE, bench, column, finish, results, table
from tests.support.rig import GAP_US, traced, true_us, wheel_has, with_profiler, without_cann

pytestmark = pytest.mark.usefixtures("no_process_left")


@pytest.fixture
def a3(npu):
    return npu | {"CANN_EMU_CHIP": "Ascend910_9382", "CANN_EMU_DEVICES": "4"}


def assert_no_warning_twice(text):
    warnings = [line.partition("Warning")[2] for line in text.splitlines() if "Warning" in line]
    assert len(warnings) == len(set(warnings)) and "32 padding size" not in text, text  # every rank prints that


def test_a_whole_sweep_with_one_communicator_per_rank_set(a3):
    sweep = "all-collectives -d bf16,int16,uint8,fp8,uint32 -o sum,max --sizes 6K --devices 2,4 --tiers all"
    env = a3 | {"CANN_EMU_TRACE": "trace", "RANK_TABLE_FILE": __file__}
    done = bench(f"run {sweep} --timing device -n 3 --rounds 1 --out run", env=env)
    assert "backend hccl: found 4 x Ascend910_9382" in done.err and "the device is ATLAS_800_A3_752T" in done.err
    assert "4 devices, tier 1 (intra_pod)" in done.out
    assert_no_warning_twice(done.err)
    rows = [row for row in results() if row["status"] != "skipped"]
    assert set(column(rows, "status")) == {"ok"} and len(set(column(rows, "collective"))) >= 12
    composed = {row["collective"] for row in rows if row["algorithm"] == "composed"}
    assert composed == (set() if wheel_has("all_to_all_vc") else {"alltoallvc"}) and "bytes" in column(
        rows, "algorithm"
    )
    for row in rows:
        if row["collective"] == "scatter":
            assert "copy of each share" in row["reason"]
        else:
            one_by_one = row["algorithm"] == "composed" or "a few calls" in row["reason"]
            hops = 1.5 if one_by_one else 0.6  # us, of so short a round
            assert float(row["time_us"]) == pytest.approx(true_us(row["size_bytes"]), abs=hops), row
        assert row["expansion"] == "AI_CPU" and "leaves out the AI CPU's work" in row["reason"]
    lives = [[call for call in calls if call.function.startswith("HcclComm")] for calls in traced()]
    (first_device,) = [calls for calls in lives if calls and calls[0]["device"] == "0"]
    assert [(call.function, call["ranks"]) for call in first_device] == [
        (function, ranks) for ranks in "224" for function in ("HcclCommInit", "HcclCommDestroy")
    ]
    assert first_device[0]["table"] == "0" and "without RANK_TABLE_FILE" in done.err
    assert not list(Path("results").rglob("hcom_*.csv"))  # these times are only lower bounds
    assert json.loads(Path("run/run.json").read_text())["versions"]["driver"] == "25.2.0"


def test_kernel_time_over_several_batches_and_with_a_missing_record(a3):
    collectives = "alltoallv,allreduce,allgather,reducescatter,alltoall,broadcast,allgatherv"
    sweep = f"{collectives} -d fp32,int8 --sizes 4,8,16K,32K --devices 2 --timing kernel --keep-profile"
    env = with_profiler(a3) | {"DOUBLE_DROP": "alltoallv:6", "HCCL_OP_EXPANSION_MODE": "AIV"}
    bench(f"run {sweep} -n 2 -w 0 --rounds 2 --out run", code=3, env=env)
    (lost,) = [row for row in results() if row["status"] != "ok"]
    assert (lost["status"], lost["time_us"]) == ("failed", "") and "1 alltoallv kernels for 2 calls" in lost["reason"]
    for row in results():
        waiting = 100 if row["collective"] == "broadcast" else 0  # rooted: the slowest rank; otherwise the shortest
        kernel_us = true_us(row["size_bytes"]) - GAP_US + waiting
        assert row == lost or float(row["time_us"]) == pytest.approx(kernel_us, abs=0.7), row  # the ranks' skew
    assert sorted(path.name for path in Path("run/profiles").iterdir()) == ["batch1", "batch2"]
    listed = json.loads(bench("profile run/profiles/batch1 --format json").out)
    assert any(e["operator"] == "allgather" and e["message_bytes"] == 8192 and e["wait_us"] > 49 for e in listed)


def test_a_profiler_that_swallows_its_error_fails_the_cases(a3):
    env = with_profiler(a3) | {"PROFILING_MODE": "true"}
    bench("run allreduce --sizes 1K --devices 2 -t 1 --out run", code=3, env=env)
    assert "the profiler wrote no kernels" in results()[0]["reason"]


@pytest.mark.cold_start  # torch-npu reads CANN's version at import
def test_a_sweep_over_settings_names_the_winners(a3):
    env = a3 | {"HCCL_BUFFSIZE": "1", "CANN_EMU_SPEED_WHEN": "HCCL_OP_EXPANSION_MODE=AIV:0.25:0.1"}
    env["CANN_EMU_VERSION"] = "\udcff\udcfe"  # what torch-npu finds when CANN's install files are not mounted
    sweep = "allreduce --sizes 1K,2K,2M --devices 2 --env HCCL_OP_EXPANSION_MODE=AI_CPU,AIV"
    done = bench(f"run {sweep} {ONCE} --cann-version 8.5 --out run", env=env)
    assert "cann" not in json.loads(Path("run/run.json").read_text())["versions"]
    assert "1K to 2K: HCCL_OP_EXPANSION_MODE=AIV" in done.out and "2M: HCCL_OP_EXPANSION_MODE=AI_CPU" in done.out
    assert "'hccl-bench tune'" in done.out and "exceed HCCL_BUFFSIZE=1" in done.err
    assert not Path("results/db").exists()


def test_what_hccl_refuses_on_an_unknown_chip_is_skipped_and_a_crash_at_the_end_loses_nothing(npu):
    env = npu | {"CANN_EMU_CHIP": "Ascend310B1", "CANN_EMU_NO_PROD": "1", "CANN_EMU_CRASH_AT_DESTROY": "1"}
    sweep = "allreduce -d fp32 -o prod,sum --sizes 1K,2K --devices 2 --backend hccl"
    done = bench(f"run {sweep} {ONCE} --no-db --out run", env=env)
    assert column(results(), "status") == ["skipped", "skipped", "ok", "ok"]
    assert "EI0003" in results()[0]["reason"] and "nothing measured is lost" in done.err


def test_a_busy_device_is_tried_again_and_an_error_at_a_later_synchronisation_fails_its_own_case(npu):
    env = npu | {"CANN_EMU_DEVICE_ERROR_BYTES": "2048", "CANN_EMU_CORRUPT_BYTES": "4096"}
    for device in "01":
        Path(f"busy{device}").touch()
    sweep = f"run allreduce --sizes 1K,2K,4K,8K --devices 2 {ONCE} --keep-going --no-db --out run"
    assert "trying once more" in bench(sweep, code=1, env=env | {"CANN_EMU_BUSY_ONCE": "busy"}).err
    _, failed, wrong, after = rows = results()
    assert column(rows, "status") == ["ok", "failed", "wrong", "ok"]
    assert "507048" in failed["reason"] and not failed["time_us"] and "first bad index 2047" in wrong["reason"]
    assert float(after["time_us"]) == pytest.approx(true_us(8192), abs=2)


def memory_of_calls(function):
    return {call["memory"] for calls in traced() for call in calls if call.function == function}


def test_zero_copy_reaches_hccl(a3):
    done = bench(
        "hccl-test all_gather_test -b 33M -e 33M -p 2 -n 1 -w 0 -z 1 --out run", env=a3 | {"CANN_EMU_TRACE": "trace"}
    )
    assert "| success" in done.out and column(results(), "memory") == ["zero_copy"]
    assert memory_of_calls("HcclAllGather") == {"zero_copy"}


@pytest.mark.cold_start  # torch-npu reads CANN's version at import
def test_the_950_names_itself_moves_fp8_as_it_is_and_has_its_modes(ascend_950):
    sweep = "allgather -d fp8 --sizes 1K,4M --devices 2 --memory plain,symmetric --accelerator default,aiv_only"
    env = ascend_950 | {"CANN_EMU_VERSION": "9.2.0", "CANN_EMU_TRACE": "trace"}
    rows = table(bench(f"run {sweep} {ONCE} --format csv", env=env).out)
    assert {(row["device"], row["algorithm"]) for row in rows} == {("ATLAS_350_425T_112G", "native")}
    assert column(rows, "status") == ["ok"] * 6 + ["skipped"] * 2 and "not aiv_only" in rows[-1]["reason"]
    found = set()
    for calls in traced():
        for call in calls:
            if call.function == "HcclCommInit":
                aiv_only = call["mode"] == "4"
            elif call.function == "HcclAllGather":
                found.add((aiv_only, call["memory"]))
    assert found == {(False, "plain"), (True, "plain"), (False, "symmetric")}


@pytest.mark.cold_start  # some wheels warn only at import
def test_trees_run_under_a_launcher_and_the_tier_comes_from_the_physical_devices(a3):
    a3 = a3 | {"CANN_EMU_VERSION": "9.0.0"}  # where torch-npu posts a batch between HcclGroupStart and HcclGroupEnd
    ranks = by_hand(
        f"run allreduce,allgather --algorithm native,parallel,ring --sizes 1000 {ONCE} --timeout 60 --out run",
        extra=lambda rank: a3 | {"ASCEND_RT_VISIBLE_DEVICES": str(rank + 1), "CANN_EMU_SUPER_POD": "7"},
    )
    assert [finish(rank, None).returncode for rank in ranks] == [0, 0], ranks[0].err
    assert [(row["status"], row["topology_tier"]) for row in results()] == [("ok", "1")] * 6
    assert column(json.loads(Path("run/run.json").read_text())["plan"]["seats"], "pod") == ["7", "7"]
    assert "one link at a time" in ranks[0].err
    assert_no_warning_twice(ranks[0].err + ranks[1].err)


def test_without_cann_auto_falls_back_and_says_why(npu):
    done = bench(f"run reduce -e 1K {ONCE}", env=without_cann(npu))
    assert "backend gloo on the CPU: torch-npu is installed but CANN is missing" in done.err
    assert "set_env.sh" in done.err


def test_the_doctor_tries_everything_and_keeps_secrets(a3):
    secrets = {"HCCL_API_TOKEN": "hush", "HCCL_IF_IP": "192.0.2.9"}
    done = bench("doctor", env=with_profiler(a3) | secrets)
    for check in ("allreduce", "sendrecv", "pipelined timing", "isolated timing", "device timing", "kernel timing"):
        assert f"ok    {check}: right on 2 ranks" in done.out
    assert "gets pipelined timing" not in done.err  # so the collectives had graph timing
    assert "failed: nothing" in done.out and "cann: 8.5.0" in done.out
    assert not any(secret in done.out for secret in secrets.values())


def test_the_doctor_names_the_cause_and_goes_on_with_gloo(npu):
    report = " ".join(bench("doctor", code=1, env=without_cann(npu)).out.split())
    assert "FAIL hccl: torch-npu is installed but CANN is missing" in report and "libhccl.so" in report
    assert "ok sendrecv" in report and "numpy: " in report.partition("Summary for")[0]
