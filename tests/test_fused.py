"""Fused matmuls, overlap and expert traffic: planned, run on gloo, and run through the real torch-npu."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hccl_bench
from hccl_bench.base.errors import UserError
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.releases import release_of
from hccl_bench.operations.experts.routing import routing_of
from hccl_bench.operations.registry import OPERATIONS
from tests.support.made_up import A3, plan_for
from tests.support.product import ONCE, bench, column, fault, results
from tests.support.rig import TORCH, traced, true_us

MATMULS = "matmul_allreduce,allgather_matmul,matmul_reducescatter"
WHEEL = frozenset(operation.vendor_call for operation in OPERATIONS.values() if operation.vendor_call)
ON_A3 = replace(A3, vendor_calls=WHEEL, versions={"torch_npu": "2.10.0", "cann": "9.0.0"})
ON_A2 = replace(ON_A3, chip="Ascend910B3")
SMALL = """
sweeps:
  - {collectives: [matmul_allreduce, allgather_matmul, matmul_reducescatter], shapes: [12x256x32, 24x256x32]}
  - {collectives: [allreduce, sendrecv], sizes: 12K, overlap: 16x256x32}
  - {collectives: moe_dispatch_combine, tokens: 6, hidden_size: 64, experts: 12, experts_per_token: 3,
     skew: [even, "hot:1"], quantize: [none, int8]}
"""
OLD = {"7.1": ("2.6.0", "8.2.RC1"), "7.2": ("2.8.0", "8.3.RC1"), "7.3": ("2.7.1.post2", "8.5.0")}
LAYERED = {"HCCL_INTRA_PCIE_ENABLE": "1", "HCCL_INTRA_ROCE_ENABLE": "0"}
MOE = "moe_dispatch_combine"
SHARDED = ("allgather_matmul", "matmul_reducescatter")


def released(inventory, release, **changes):
    return replace(inventory, versions=dict(zip(("torch_npu", "cann"), OLD[release], strict=True)), **changes)


def on_hosts(inventory, hosts, each, pods=False):
    places = [(f"n{host}", device) for host in range(hosts) for device in range(each)]
    locations = (
        RankLocation(rank, host, host, device, device, server=host, pod=host if pods else "")
        for rank, (host, device) in enumerate(places)
    )
    return replace(inventory, locations=tuple(locations), launched=True, device_count=each)


def native_reasons(target, inventory, **flags):
    rows = plan_for(target, inventory, no_db=True, **flags).rows
    return [row.reason for row in rows if row.algorithm == "native"]


@pytest.mark.parametrize(
    ("target", "inventory", "flags", "reason"),
    [
        ("matmul_allreduce", ON_A3, {}, "an A3 has no fused matmul_allreduce"),
        ("matmul_allreduce", ON_A2, {"devices": "3"}, "needs 2, 4 or 8 devices"),
        ("matmul_allreduce", ON_A2, {"grid": "2,8", "devices": "2", "tiers": "0"}, "inside one host"),
        ("allgather_matmul", ON_A2, {"shapes": "8x255x8"}, "a K from 256 to 65534"),
        ("matmul_reducescatter", ON_A2, {"shapes": "7x256x8"}, "multiple of the 2 devices"),
        ("matmul_allreduce", ON_A2, {"dtype": "fp32"}, "only bf16 and fp16"),
        ("matmul_allreduce", ON_A2, {"shapes": "1000000x1000000x1"}, "needs 2000008000000 bytes"),
        ("moe_dispatch_combine", ON_A2, {"tokens": "257"}, "at most 256 tokens"),
        ("moe_dispatch_combine", ON_A3, {"hidden_size": "512"}, "from 1024 to 8192"),
        ("moe_dispatch_combine", ON_A3, {"devices": "3"}, "cannot be shared equally"),
        ("moe_dispatch_combine", replace(ON_A3, vendor_calls={"all_to_all_vc"}), {}, "this version of torch-npu"),
        ("matmul_reducescatter", released(ON_A2, "7.1"), {"comm_mode": "aiv"}, "needs torch-npu 7.2"),
        ("allgather_matmul", on_hosts(ON_A3, 2, 16, pods=True), {}, "inside one super-pod"),
        ("matmul_allreduce", on_hosts(ON_A2, 1, 16), {"devices": "2", "tiers": "1"}, "one module"),
        (MOE, released(ON_A2, "7.3"), {"devices": "8"}, "16 devices or more; fewer need torch-npu 26.0"),
        (MOE, on_hosts(released(ON_A2, "7.2"), 2, 8), {"experts": "512"}, "at most 24 experts on each device"),
        (MOE, on_hosts(released(ON_A2, "7.3"), 8, 8), {"experts": "1024"}, "at most 512 experts"),
        (MOE, on_hosts(released(ON_A2, "7.1"), 16, 8), {}, "16, 32 or 64 devices"),
        (MOE, on_hosts(ON_A2, 2, 2), {}, "all 8 devices of each server"),
        (MOE, replace(ON_A2, settings=LAYERED), {"devices": "8"}, "hierarchy dispatch needs 16, 32 or 64 devices"),
        (MOE, released(ON_A3, "7.1"), {"comm_alg": "hierarchy"}, "--comm-alg needs torch-npu 7.2"),
        (MOE, released(ON_A3, "7.2"), {"comm_alg": "fullmesh_v2"}, "needs torch-npu 7.3"),
        (MOE, ON_A3, {"comm_alg": "fullmesh"}, "needs an A2"),
        (MOE, ON_A2, {"comm_alg": "fullmesh_v2"}, "needs an A3"),
        (MOE, on_hosts(ON_A3, 2, 16, pods=True), {}, "crosses RoCE"),
    ],
)
def test_what_the_vendor_does_not_support_is_skipped_with_the_reason(target, inventory, flags, reason):
    assert reason in native_reasons(target, inventory, **flags)[0]


@pytest.mark.parametrize("flags", [{"shapes": "8x8"}, {"shapes": "0x8x8"}, {"shapes": "8xKx8"}, {"overlap": "8,8,8"}])
def test_a_malformed_shape_is_one_error(flags):
    with pytest.raises(UserError, match="write MxKxN"):
        plan_for("matmul_allreduce,allreduce", **flags)


def test_an_option_that_sizes_other_operations_is_refused():
    with pytest.raises(UserError, match="--sizes does not apply to matmul_allreduce, which takes --shapes"):
        plan_for("matmul_allreduce", sizes="1M")


def test_the_buffer_that_dispatch_needs_is_set_or_said():
    deepseek = {"tokens": "128", "devices": "16", "no_db": True}
    plan = plan_for("moe_dispatch_combine", ON_A3, **deepseek)
    assert {(row.env, row.status) for row in plan.rows} == {("HCCL_BUFFSIZE=960", "planned")}
    native, composed = plan_for(
        "moe_dispatch_combine", replace(ON_A3, settings={"HCCL_BUFFSIZE": "500"}), **deepseek
    ).rows
    assert "needs HCCL_BUFFSIZE=960" in native.reason and composed.status == "planned"


@pytest.mark.parametrize(
    ("inventory", "comm_alg", "megabytes"),
    [
        (released(ON_A2, "7.3"), "default", 452),
        (released(ON_A2, "7.3", settings=LAYERED), "default", 556),
        (released(ON_A2, "7.3", settings=LAYERED), "fullmesh", 452),
        (ON_A2, "hierarchy", 468),
        (ON_A3, "hierarchy", 856),
        (ON_A3, "fullmesh_v2", 992),
    ],
)
def test_each_algorithm_of_dispatch_gets_its_own_buffer(inventory, comm_alg, megabytes):
    cluster = on_hosts(inventory, *((1, 16) if inventory.family == "A3" else (2, 8)))
    plan = plan_for(MOE, cluster, tokens="128", comm_alg=comm_alg, no_db=True)
    assert {(row.env, row.status) for row in plan.rows} == {(f"HCCL_BUFFSIZE={megabytes}", "planned")}
    assert any("uses the algorithm hierarchy" in note for note in plan.notes) == (megabytes == 556)


def test_the_older_of_torch_npu_and_cann_decides_the_release():
    assert [release_of(released(A3, name).versions) for name in OLD] == [(7, 1), (7, 2), (7, 3)]
    assert release_of({"torch_npu": "2.13.0", "cann": "8.5.0.alpha001"}) == (7, 3)
    assert release_of({"torch_npu": "2.9.0", "cann": "9.1.0"}) == (7, 3)
    assert release_of({}) == release_of({"torch_npu": "2.9.0.post2"}) == (26, 0)


def test_the_modes_of_a_fused_matmul_share_one_composed_row():
    rows = plan_for("matmul_reducescatter", ON_A3, shapes="8x256x8", comm_mode="aiv,ai_cpu", no_db=True).rows
    assert [(row.algorithm, row.comm_mode) for row in rows] == [
        ("native", "aiv"),
        ("composed", "ai_cpu"),
        ("native", "ai_cpu"),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_token_never_picks_an_expert_twice_and_even_routing_is_even(seed):
    rng = random.Random(seed)
    n, local = rng.randint(2, 9), rng.randint(1, 5)
    shape = {"tokens": rng.randint(1, 40), "experts": n * local, "experts_per_token": rng.randint(1, n * local)}
    plan = plan_for("moe_dispatch_combine", devices=str(n), skew="even,zipf:2,hot:1", seed=seed, **shape)
    routings = [routing_of(plan.workload(case)) for case in plan.cases]
    for ids in (routing.expert_ids for routing in routings):
        assert ids.min() >= 0 and ids.max() < n * local and (np.diff(ids) > 0).all()
    assert np.ptp(routings[0].received) <= 2 and max(routings[2].received) == routings[2].shape.most_received
    for routing in routings:
        sends = np.array([routing.sends(rank) for rank in range(n)])
        assert sends.T.tolist() == [routing.receives(rank) for rank in range(n)]
        assert sends.sum(axis=0).tolist() == routing.received


def test_the_composed_forms_are_right_on_two_three_and_four_ranks_and_stay_out_of_the_database():
    Path("s.yaml").write_text(SMALL)
    shown = bench(f"run s.yaml --devices 2,3,4 -d bf16,fp32 {ONCE} --out run").out
    rows = results()
    assert len(rows) == 72 and {(row["status"], row["checked"]) for row in rows} == {("ok", "true")}
    assert all((row["dispatch_us"] and row["combine_us"]) or (row["compute_us"] and row["hidden"]) for row in rows)
    assert all(row["busiest_rank"] for row in rows if row["skew"] == "hot:1")
    assert not Path("results/db").exists() and "hidden" in shown and "dispatch us" in shown
    assert "no row for the database" in bench("db add run", code=2).err
    Path("run/results.csv").unlink()  # so that the rows come from the plan and the journal
    assert len(hccl_bench.load("run")) == 72 and set(hccl_bench.load("run", samples=True)["shape"]) >= {"12x256x32", ""}
    assert set(hccl_bench.compare("run", "run")["ratio"]) == {1}
    assert "compute alone (µs)" in bench("report run --format html").out


def test_a_misplaced_shard_or_token_is_wrong():
    Path("s.yaml").write_text(SMALL.replace("allreduce, sendrecv", "allreduce"))
    bench(f"run s.yaml --devices 2 {ONCE} --no-db --out run", code=1, env=fault("misplace:0:0"))
    assert set(column(results(), "status")) == {"wrong"}


@pytest.mark.parametrize("timing", ["device", "graph"])
def test_the_real_operators_are_right_and_their_hidden_share_is_read(timing, npu, no_process_left):
    matmuls = SMALL.partition(f"  - {{collectives: {MOE}")[0]
    Path("s.yaml").write_text(matmuls.replace("[12x256x32, 24x256x32]", "24x256x32, comm_mode: [ai_cpu, aiv]"))
    env = npu | {"CANN_EMU_GFLOPS": "2", "CANN_EMU_LATENCY_US": "100", "CANN_EMU_TRACE": "trace"}
    shown = bench(f"run s.yaml --devices 2 -n 3 --rounds 2 --timing {timing} --no-db --out run", env=env).out
    rows = results()
    assert len(rows) == 10 and {(row["status"], row["timing"]) for row in rows} == {("ok", timing)}
    for row in rows:
        if row["overlap"]:
            found = [float(row[name]) for name in ("hidden", "compute_slowdown", "comm_slowdown")]
            assert found == pytest.approx([1, 1, 1], abs=0.05), row
        else:
            assert float(row["hidden"]) == pytest.approx(0.75 if row["algorithm"] == "native" else 0, abs=0.05), row
    assert " ".join(shown.split()).count("Fusing is faster at every M") == 5
    assert {call["mode"] for call in traced()[-1] if call.function == "FusedMatmul"} == {"ai_cpu", "aiv"}


@pytest.mark.parametrize(("timing", "comm_alg"), [("device", "fullmesh_v2"), ("graph", "default")])
def test_the_real_expert_pair_is_right_and_each_way_is_timed(timing, comm_alg, npu, no_process_left):
    if comm_alg == "fullmesh_v2" and TORCH == "2.7.1":
        comm_alg = "default"  # that wheel is older than the algorithm
    env = npu | {"CANN_EMU_CHIP": "Ascend910_9382", "CANN_EMU_LATENCY_US": "200", "CANN_EMU_TRACE": "trace"}
    layer = "--tokens 48 --hidden-size 1024 --experts 1024 --experts-per-token 3 --quantize none,int8 --skew hot:1"
    rounds = f"-n 3 --rounds 2 --timing {timing}"
    bench(f"run {MOE} {layer} --comm-alg {comm_alg} --devices 2 {rounds} --no-db --out run", env=env)
    rows, calls = results(), traced()[-1]
    assert [(row["status"], row["timing"], row["env"]) for row in rows] == [("ok", timing, "HCCL_BUFFSIZE=241")] * 4
    for row in (row for row in rows if row["algorithm"] == "native"):
        back = int(row["size_bytes"])
        there = back * (1024 + 4) // 2048 if row["quantize"] == "int8" else back
        true = [true_us(size, latency_us=200) for size in (there, back)]
        assert [float(row["dispatch_us"]), float(row["combine_us"])] == pytest.approx(true, rel=0.02)
    algorithm = comm_alg.replace("default", "fullmesh_v1")
    dispatches = {(call["algorithm"], call["quant_mode"]) for call in calls if call.function == "Dispatch"}
    assert dispatches == {(algorithm, "0"), (algorithm, "2")}
    assert sum(call.function == "HcclCommInit" for call in calls) == 3  # the composed form has one, and dispatch two


def test_an_a3_server_runs_the_mode_aiv_only_on_up_to_eight_devices():
    rows = plan_for("fused", on_hosts(ON_A3, 1, 16), no_db=True).rows
    native = [row for row in rows if row.algorithm == "native" and row.collective in SHARDED]
    assert {(row.comm_mode, row.status) for row in native} == {("aiv", "skipped"), ("ai_cpu", "planned")}
    assert native_reasons(SHARDED[0], on_hosts(ON_A3, 1, 16), devices="8", comm_mode="aiv") == [""] * 3


@pytest.mark.cold_start  # torch-npu reads CANN's version while it is imported
def test_one_a2_server_runs_fused_matmuls_and_then_experts(npu, no_process_left):
    """Its AI CPU keeps the context of only one communicator, and the two kinds use different ones."""
    if TORCH == "2.7.1":
        pytest.skip("dispatch inside one A2 server needs torch-npu 26.0")
    Path("s.yaml").write_text(
        "sweeps:\n- {collectives: matmul_allreduce, shapes: 12x256x32}\n"
        f"- {{collectives: {MOE}, tokens: 6, hidden_size: 64, experts: 12, experts_per_token: 3}}\n"
    )
    bench(f"run s.yaml --devices 2 {ONCE} --no-db --out run", env=npu | {"CANN_EMU_VERSION": "9.0.0"})
    assert [row["status"] for row in results() if row["algorithm"] == "native"] == ["ok", "ok"]
