"""The unchanged hccl code, against the strict double of torch_npu. None of this is hardware."""

import json
import random
from pathlib import Path

import pytest

from hccl_bench.importers.kernel_files import Kernel
from hccl_bench.importers.kernel_matching import Burst, match
from tests.support.launchers import by_hand
from tests.support.product import DOUBLE, ONCE, bench, column, finish, refused, results, table

pytestmark = pytest.mark.usefixtures("no_process_left")

A3 = "--device-name ATLAS_800_A3_752T_128G_DIE"


def made_up_us(row):
    """The double's clock."""
    return 20 + int(row["size_bytes"]) / 1e4


def test_a_whole_sweep_with_one_communicator_per_rank_set():
    sweep = "all-collectives -d bf16,int16,uint8,fp8,uint32 -o sum,max --sizes 60K --devices 2,4 --tiers all"
    done = bench(f"run {sweep} {A3} -n 3 --rounds 2 --out run", env=DOUBLE | {"DOUBLE_LOG": "log"})
    assert "backend hccl: found 4 x Ascend910_9382" in done.err
    rows = [row for row in results() if row["status"] != "skipped"]
    assert set(column(rows, "status")) == {"ok"} and len(set(column(rows, "collective"))) == 12
    assert set(column(rows, "algorithm")) == {"native", "bytes"}
    assert all(
        float(row["time_us"]) == pytest.approx(made_up_us(row)) for row in rows if row["collective"] != "scatter"
    )
    events = [line.split(" ", 3) for line in Path("log").read_text().splitlines() if line.split()[1] == "0"]
    assert [(event[0], event[3]) for event in events] == [
        (verb, ranks) for ranks in ("[0, 2]", "[0, 1]", "[0, 1, 2, 3]") for verb in ("create", "free")
    ]
    assert Path("results/db/ATLAS_800_A3_752T_128G_DIE/hccl/v8.3.RC1/hcom_alltoallv_.csv").exists()
    assert json.loads(Path("run/run.json").read_text())["versions"]["driver"] == "25.2.0"


def test_kernel_time_over_several_batches():
    collectives = "allreduce,allgather,reducescatter,alltoallv,alltoall,broadcast,allgatherv"
    sweep = f"{collectives} -d fp32,int8 --sizes 4,8,16K,32K --devices 2 --timing kernel --keep-profile"
    bench(f"run {sweep} {A3} -n 2 --rounds 2 --out run", env=DOUBLE)
    for row in results():
        waiting = 100 if row["collective"] == "broadcast" else 0  # rooted: the slowest rank; otherwise the shortest
        assert row["status"] == "ok" and float(row["time_us"]) == pytest.approx(made_up_us(row) + waiting, 1e-5), row
    assert sorted(path.name for path in Path("run/profiles").iterdir()) == ["batch1", "batch2"]
    listed = json.loads(bench("profile run/profiles/batch1 --format json").out)
    assert any(e["operator"] == "allgather" and e["message_bytes"] == 8192 and e["wait_us"] == 50 for e in listed)


def test_a_missing_record_fails_its_case_alone():
    sweep = f"run alltoallv --sizes 10000,20000,30000 --devices 2 --timing kernel {A3} -n 2 -w 0 --rounds 2 --out run"
    bench(sweep, code=3, env=DOUBLE | {"DOUBLE_DROP": "alltoallv:6"})
    assert [(row["status"], row["time_us"]) for row in results()] == [("ok", "21.0"), ("failed", ""), ("ok", "23.0")]
    assert "1 alltoallv kernels for 2 calls" in results()[1]["reason"]


def test_no_missing_record_ever_shifts_a_time():
    rng = random.Random(3)
    for _ in range(300):
        kinds = [rng.choice([("allreduce", 8), ("allreduce", 16), ("alltoallv", None)]) for _ in range(5)]
        bursts = [Burst(case, kind, 2) for case, kind in enumerate(kinds) for _ in range(2)]
        calls = [call for b in bursts for call in [(("allreduce", 1), 999), *[(b.signature, b.case + 1)] * 2]]
        kernels = [Kernel("k", name, False, "428", at, us, count or 2) for at, ((name, count), us) in enumerate(calls)]
        lost = [kernels.pop(rng.randrange(len(kernels))) for _ in range(rng.randrange(3))]
        matched = match([*kernels, Kernel("k", "allreduce", False, "777", 3, 55, 8)], bursts, fence=1)
        for case, times in matched.items():
            assert isinstance(times, str) or times == [[(case + 1) / 1e6] * 2] * 2
        if all(kernel.count != 1 for kernel in lost):
            assert {case + 1 for case, times in matched.items() if isinstance(times, str)} == {
                k.duration_us for k in lost
            }


def test_a_profiler_that_swallows_its_error_fails_the_cases():
    bench(f"run allreduce --sizes 1K --devices 2 -t 1 {A3} --out run", code=3, env=DOUBLE | {"PROFILING_MODE": "true"})
    assert "the profiler wrote no kernels" in results()[0]["reason"]


def test_a_sweep_over_settings_names_the_winners():
    done = bench(f"run allreduce --sizes 1K,2K,2M --devices 2 --env HCCL_OP_EXPANSION_MODE=AI_CPU,AIV {ONCE} {A3}",
                 env=DOUBLE | {"HCCL_BUFFSIZE": "1"})  # fmt: skip
    assert "1K to 2K: HCCL_OP_EXPANSION_MODE=AIV" in done.out and "2M: HCCL_OP_EXPANSION_MODE=AI_CPU" in done.out
    assert "export HCCL_OP_EXPANSION_MODE=AIV" in done.out and "exceed HCCL_BUFFSIZE=1" in done.err
    assert not Path("results/db").exists()


def test_where_the_documents_disagree_the_case_is_tried():
    sweep = f"run allreduce -d fp32 -o prod,sum --sizes 1K,2K --devices 2 {ONCE} {A3} --out run"
    bench(sweep, env=DOUBLE | {"DOUBLE_NO_PROD": "1", "DOUBLE_TEARDOWN_CRASH": "1"})
    assert (
        column(results(), "status") == ["skipped", "skipped", "ok", "ok"] and "error code 5" in results()[0]["reason"]
    )


def test_the_device_is_named_only_where_it_is_certain():
    assert "pass --device-name" in refused("run allreduce", env=DOUBLE)
    assert "this host has 4" in refused(f"run allreduce --devices 8 {A3}", env=DOUBLE)
    assert "the chip here is Ascend910B3" in refused(f"run allreduce {A3}", env=DOUBLE | {"DOUBLE_CHIP": "Ascend910B3"})
    env = DOUBLE | {"DOUBLE_CHIP": "Ascend950PR_9599", "DOUBLE_GIB": "110"}
    (row,) = table(bench(f"run allgather -d fp8 --sizes 1K --devices 2 {ONCE} --format csv", env=env).out)
    assert (row["device"], row["algorithm"], row["status"]) == ("ATLAS_350_425T_112G", "native", "ok")


def test_trees_run_on_hccl():
    bench(f"run allreduce,allgather --algorithm parallel,ring --sizes 1000 {ONCE} {A3} --out run", env=DOUBLE)
    assert column(results(), "status") == ["ok"] * 4


def test_under_a_launcher_the_tier_comes_from_the_physical_devices():
    ranks = by_hand(
        f"run allreduce --sizes 1K {ONCE} {A3} --out run",
        extra=lambda rank: DOUBLE | {"ASCEND_RT_VISIBLE_DEVICES": str(rank + 1)},
    )
    assert [finish(rank).returncode for rank in ranks] == [0, 0] and column(results(), "topology_tier") == ["1"]


def test_without_cann_auto_falls_back_and_says_why():
    env = DOUBLE | {"DOUBLE_NO_CANN": "1"}
    assert (
        "backend gloo on the CPU: torch-npu is installed but CANN is missing"
        in bench(f"run reduce -e 1K {ONCE}", env=env).err
    )
    assert "set_env.sh" in refused("run allreduce --backend hccl", env=env)
    assert "ascending" in refused("run allreduce --backend hccl", env=DOUBLE | {"ASCEND_RT_VISIBLE_DEVICES": "1,0"})


def test_the_doctor_tries_everything_and_keeps_secrets():
    secrets = {"HCCL_API_TOKEN": "hush", "HCCL_IF_IP": "192.0.2.9"}
    report = bench("doctor", env=DOUBLE | secrets).out
    assert "ok    kernel timing" in report and "ok    alltoallvc" in report and "failed: nothing" in report
    assert "cann: 8.3.RC1" in report and not any(secret in report for secret in secrets.values())


def test_the_doctor_names_the_cause_and_goes_on_with_gloo():
    report = " ".join(bench("doctor", code=1, env=DOUBLE | {"DOUBLE_NO_CANN": "1"}).out.split())
    assert "FAIL hccl: torch-npu is installed but CANN is missing" in report and "ok sendrecv" in report
