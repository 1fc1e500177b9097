import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from hccl_bench.profiles.collectives import read_profile
from hccl_bench.profiles.page import profile_document
from tests.support.made_up import A3, plan_for, write_run
from tests.support.product import SHARED, bench, needs_shared, refused

PROFILES = SHARED / "profiles"
FAULTS = SHARED.parent / "faults"


def notes_of(folder="prof"):
    return " ".join(profile_document(read_profile(Path(folder))).data["notes"])


def write_rank(rank, kernels, trace=()):
    output = Path(f"prof/rank{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT")
    output.mkdir(parents=True)
    lines = [f"{name},{kind},{index},{us}" for index, (name, kind, us) in enumerate(kernels)]
    (output / "kernel_details.csv").write_text("\n".join(["Name,Type,Start Time(us),Duration(us)", *lines]))
    (output / "trace_view.json").write_text(json.dumps({"traceEvents": list(trace)}))
    return output


def test_variants_fold_into_one_operator_and_fused_kernels_stand_apart():
    write_rank(0, [
        ("hcom_allGather__1_0_1", "hcom_allGather_", 10), ("hcom_allGather__1_0_1AivKernel", "hcom_allGather_", 9),
        ("allgatherAicpuKernel", "allgatherAicpuKernel", 8), *[("HcomAllGather_7", "HcomAllGather", 20)] * 2,
        ("aclnnMatmulAllReduce_x", "MatmulAllReduce", 70), ("aclnnReduceSum", "ReduceSum", 5),
    ])  # fmt: skip
    found = [(e.operator, e.fused, e.calls, e.total_us) for e in read_profile(Path("prof")).entries]
    assert found == [("allgather", False, 2, 40), ("allgather", False, 1, 10), ("MatmulAllReduce", True, 1, 70)]


def test_one_stall_shows_as_the_longest_call_and_not_in_the_median():
    for rank, times in enumerate([(20, 20, 9000, 20, 20), (40, 40, 1000, 40, 40)]):
        write_rank(rank, [(f"hcom_allReduce__1_{index}_1", "N/A", us) for index, us in enumerate(times)])
    (entry,) = read_profile(Path("prof")).entries
    assert (entry.mean_us, entry.median_us, entry.longest_us) == (1024, 30, 9000)
    assert "30.0 9000" in " ".join(bench("profile prof").out.split())


def traced(name, count, us=10, **more):
    return {"name": name, "ph": "X", "ts": "5", "dur": us, "args": {"count": count, "data_type": "BFP16", **more}}


def sizes_of(**options):
    return {(e.operator, e.message_bytes, e.calls) for e in read_profile(Path("prof"), **options).entries}


def test_alltoall_is_counted_for_one_peer_and_alltoallv_for_all():
    for rank in range(2):
        names = [
            f"hcom_{kind}__7_{i}_1" for i, kind in enumerate(["alltoall", "alltoallv", "alltoallvc", "allGatherv"])
        ]
        write_rank(rank, [], map(traced, names, (100, 300 + 50 * rank, 700, 900)))
    uneven = {("alltoallv", 700, 1), ("alltoallvc", 1400, 1), ("allgatherv", None, 1)}
    assert sizes_of(devices=8) == {("alltoall", 1600, 1), *uneven}
    assert sizes_of() == {("alltoall", None, 1), *uneven}
    notes = notes_of()
    assert "alltoall's sizes follow" in notes and "no sizes for allgatherv:" in notes and "Level" not in notes


def test_an_expert_layers_many_sizes_are_pooled():
    counts = [*range(1100, 1201), *range(5000, 5011)]
    write_rank(0, [], [traced(f"hcom_alltoallv__7_{index}_1", count) for index, count in enumerate(counts)])
    assert sizes_of() == {("alltoallv", 2300, 101), ("alltoallv", 10010, 11)}
    assert "median size" in notes_of()


@pytest.mark.parametrize("typed", [True, False])
def test_on_the_950_the_aicpu_kernel_is_the_call(typed):
    kinds = ["hcom_allReduce_AicpuKernel", "hcom_send_AicpuKernel"]
    kernels = [(f"{kind}_612_{index}_1", kind if typed else "N/A", 30 - index) for index, kind in enumerate(kinds)]
    parts = [
        (name, name, 9) for name in ("allreduceAicpuKernel", "HcclLaunchAicpuKernel", "MatmulAllReduceAicpuKernel")
    ]
    write_rank(0, kernels + parts, [traced(kernels[0][0], 8, 30)])
    found = [(e.operator, e.group, e.message_bytes, e.total_us) for e in read_profile(Path("prof")).entries]
    assert found == [("allreduce", "612", 16, 30), ("send", "612", None, 29)]


@pytest.mark.parametrize(
    ("level", "said"), [("Level0", "Level0 does not"), ("Level2", "this Level2"), ([], "or higher")]
)
def test_missing_sizes_are_put_down_to_the_real_level(level, said):
    output = write_rank(0, [("hcom_allReduce__1_0_1", "N/A", 5)])
    info = {"config": {"experimental_config": {"_profiler_level": level}}}
    (output.parent / "profiler_info_0.json").write_text(json.dumps(info))
    note = notes_of()
    assert said in note and ("Level0" in note) == (level == "Level0")


def test_kernel_details_saved_by_a_spreadsheet():
    output = write_rank(0, [])
    text = "Name;Type;Start Time(us);Duration(us)\nhcom_allReduce__1_0_1;N/A;5,5;1.234\n"
    (output / "kernel_details.csv").write_text(text)
    assert [entry.mean_us for entry in read_profile(Path("prof")).entries] == [1234]


def test_waiting_sizes_the_scenario_and_the_database():
    name = "hcom_allGather__9_0_1"
    sized = {"name": name, "ph": "X", "ts": "5", "dur": 130, "args": {"count": 5000, "data_type": "BFP16"}}
    write_rank(0, [(name, "hcom_allGather_", 130)], [sized])
    output = write_rank(1, [(name, "hcom_allGather_", 30)])
    assert "pass --devices" in refused("profile prof --scenario s.yaml")
    bench(f"db add {write_run('a', 'allgather', sizes='20000')}")
    (entry,) = json.loads(bench("profile prof --devices 2 --scenario s.yaml --db results/db --format json").out)
    assert [entry[key] for key in ("calls", "transfer_us", "wait_us", "last_rank", "database_us")] == [1, 30, 50, 1, 21]
    (case,) = plan_for("s.yaml", A3, no_db=True).rows
    assert (case.collective, case.dtype, case.num_devices, case.message_bytes) == ("allgather", "bf16", 2, 10000)
    (output / "trace_view.json").write_text('[{"name": "x"}, {"na')
    assert "cut-off JSON" in refused("profile prof")


@needs_shared
@pytest.mark.parametrize("folder", ["level1_text", "level1_db"])
def test_public_profiles_with_sizes(folder):
    entries = read_profile(PROFILES / folder).entries
    assert sorted((e.operator, e.dtype, e.message_bytes // 4, e.calls) for e in entries) == [
        ("allreduce", "fp32", count, 1) for count in (2469696, 4097000, 16781312, 37752832)
    ]
    assert {entry.num_devices for entry in entries} == {8}


@needs_shared
def test_level0_has_no_sizes_and_says_so():
    shown = bench(f"profile {PROFILES}/level0_text").out
    assert "Level1" in shown and "--devices" in shown and max(map(len, shown.splitlines())) <= 80
    assert "no message sizes" in refused(f"profile {PROFILES}/level0_text --devices 8 --scenario s.yaml")


@needs_shared
def test_groups_are_found_through_the_metadata():
    entries = {(e.operator, e.group): e for e in read_profile(PROFILES / "cann83_4p").entries}
    assert "this Level2 profile" in notes_of(PROFILES / "cann83_4p")
    dp = entries["allreduce", "dp"]
    assert (dp.ranks, dp.calls, dp.last_rank) == ((2, 3), 2, 3) and dp.transfer_us == pytest.approx(17, abs=1)
    assert entries["allreduce", "default_group"].num_devices == 4
    assert sum(entry.calls for entry in read_profile(PROFILES / "cann83_4p/rank_2_ascend_pt").entries) == 23


@needs_shared
def test_a_legacy_profile_counts_no_call_twice():
    operations = json.loads((PROFILES / "legacy_2023/communication.json").read_text())["step2"]
    calls = sum(name != "Total Op Info" for kind in operations.values() for name in kind)
    assert sum(entry.calls for entry in read_profile(PROFILES / "legacy_2023").entries) == calls


def write_kernels(rank, kernels):
    """Each kernel is its type, its time and its shapes."""
    lines = [
        f'{kind},{kind},MIX_AIV,{at},{us},"""{shapes}""",DT_BF16;INT32' for at, (kind, us, shapes) in enumerate(kernels)
    ]
    header = "Name,Type,Accelerator Core,Start Time(us),Duration(us),Input Shapes,Input Data Types"
    (write_rank(rank, []) / "kernel_details.csv").write_text("\n".join([header, *lines]))


FUSED = [
    "CamMoeDispatchNormal", "CamMoeCombineNormal", "NotifyDispatch", "NotifyDispatchA2", "DispatchNormalA2",
    "FusedDeepMoe", "MoeLowLatencyDispatchV2", "MoeDistributeCombineA2", "DispatchFFNCombineBF16",
    "DispatchGmmCombineDecode", "MoeCombineNormal", "DistributeBarrier", "AlltoAllvGroupedMatMul",
    "BatchMatMulReduceScatterAlltoAll", "AttentionToFFN",
    # The other operators in mc2 of ops-transformer, in August 2026.
    "AllGatherMatmul", "AllGatherMatmulV2", "AlltoAllAllGatherBatchMatMul", "AlltoAllMatmul", "BandwidthTest",
    "AlltoAllvQuantGroupedMatMul", "DistributeBarrierExtend", "EngramFetch", "EngramFetchGrad", "EngramFetchWait",
    "FFNToAttention", "GroupedMatMulAllReduce", "GroupedMatMulAlltoAllv", "InplaceMatmulAllReduceAddRmsNorm",
    "MatmulAllReduce", "MatmulAllReduceAddRmsNorm", "MatmulAlltoAll", "MatmulReduceScatter", "MatmulReduceScatterV2",
    "MegaMoe", "MoeEpCombine", "MoeEpDispatch", "MoeEpDispatchEpilogue", "MoeDistributeCombineAddRmsNorm",
    "QuantAllReduce", "QuantGroupedMatMulAlltoAllv", "QuantReduceScatter",
    *(f"MoeDistribute{half}{end}" for half in ("Dispatch", "Combine") for end in ("", "V2", "V3", "Setup", "Teardown")),
]  # fmt: skip
LOCAL = [
    "DispatchLayout", "BroadcastTo", "GatherV2", "ReduceSum", "MoeUpdateExpert", "Mc2MatMulV3", "Mc2BatchMatMulV3",
    "MoeInitRoutingV2", "MoeGatingTopKSoftmax", "MoeTokenUnpermute", "MoeFinalizeRouting", "MoeComputeExpertTokens",
]  # fmt: skip


@pytest.mark.parametrize("source", ["typed", "level0", "trace"])
def test_fused_kernels_are_listed_and_doubtful_ones_named(source):
    kinds = [*FUSED, "LcalAllReduce", "ShmemPut", "GigaMoe", *LOCAL]
    kernels = [(f"{kind}_7", kind if source == "typed" else "N/A", 1000) for kind in kinds]
    lanes = [{"Task Type": "MIX_AIV"}, {}]  # the device's, and the host's
    events = [{"name": name, "ph": "X", "ts": 1, "dur": us, "args": args} for name, _, us in kernels for args in lanes]
    output = write_rank(0, kernels, events)
    if source == "trace":
        (output / "kernel_details.csv").unlink()
    profile = read_profile(Path("prof"))
    assert sorted((e.operator, e.fused, e.calls) for e in profile.entries) == [(k, True, 1) for k in sorted(FUSED)]
    assert (
        profile_document(profile)
        .data["warnings"][0]
        .endswith(": LcalAllReduce (1 kernel, 1.00 ms), ShmemPut (1 kernel, 1.00 ms), GigaMoe (1 kernel, 1.00 ms).")
    )


def test_every_format_names_what_is_not_counted():
    output = write_rank(0, [])
    lines = ["Name,Type,Accelerator Core,Start Time(us),Duration(us)", "x,NewThing,HCCL,1,500", "AivKernel,N/A,N/A,2,9"]
    (output / "kernel_details.csv").write_text("\n".join(lines))
    assert "NewThing (1 kernel, 0.500 ms), AivKernel" in " ".join(refused("profile prof").split())
    (output / "kernel_details.csv").write_text("\n".join([*lines, "hcom_allReduce__1_0_1,N/A,HCCL,3,10"]))
    for said in (bench("profile prof").out, bench("profile prof --format json").err):
        assert "NewThing" in said and "AivKernel" in said


def test_a_fused_kernel_has_a_row_for_each_shape_and_names_the_late_rank():
    for rank, waited in enumerate([9000, 9000, 0]):
        small = f"{4 - rank},1024;4,4;;"
        write_kernels(
            rank,
            [("MoeDistributeDispatchV2", us + waited, shapes) for us, shapes in [(40, small), (900, "256,1024")] * 3],
        )
    profile = read_profile(Path("prof"))
    assert [(e.dtype, e.shapes, e.calls, e.shortest_us, e.wait_us, e.last_rank) for e in profile.entries] == [
        ("bf16", "256x1024", 3, 900, 6000, 2), ("bf16", "4x1024 4x4", 3, 40, 6000, 2),
    ]  # fmt: skip
    shown = " ".join(bench("profile prof").out.split())
    assert "3 40.0 6000 9040 2" in shown and "6040" not in shown and "the ranks differ in their shapes" in shown


def test_fused_calls_are_not_paired_where_the_ranks_made_different_numbers():
    for rank in range(2):
        write_kernels(rank, [("MatmulAllReduce", 50 + 900 * rank, "8,8")] * (2 + rank))
    profile = read_profile(Path("prof"))
    assert [(e.transfer_us, e.last_rank) for e in profile.entries] == [(None, None)]
    assert "different numbers of calls" in notes_of()


def test_a_prefills_many_shapes_are_pooled():
    write_kernels(0, [("MatmulAllReduce", 5, f"{rows},8") for rows in [*range(130, 231), 4000]])
    profile = read_profile(Path("prof"))
    assert [(e.shapes, e.calls) for e in profile.entries] == [("180x8", 101), ("4000x8", 1)]
    assert "median shapes" in notes_of()


def test_the_database_gives_shapes_and_doubtful_kernels_too():
    with closing(sqlite3.connect(write_rank(0, []) / "ascend_pytorch_profiler_0.db")) as database:
        database.executescript("""
            CREATE TABLE STRING_IDS (id, value); CREATE TABLE TASK (globalTaskId, startNs, endNs);
            CREATE TABLE COMPUTE_TASK_INFO (name, globalTaskId, opType, inputShapes, inputDataTypes);
            INSERT INTO STRING_IDS VALUES (1, 'FusedDeepMoe'), (2, '"4,8;4,2"'), (3, 'INT8;INT32'), (4, 'MyAllToAll');
            INSERT INTO COMPUTE_TASK_INFO VALUES (1, 1, 1, 2, 3), (4, 2, 4, NULL, NULL);
            INSERT INTO TASK VALUES (1, 0, 7000), (2, 9000, 11000);""")
    profile = read_profile(Path("prof"))
    assert [(e.operator, e.dtype, e.shapes, e.mean_us) for e in profile.entries] == [
        ("FusedDeepMoe", "int8", "4x8 4x2", 7)
    ]
    assert list(profile.unknown) == ["MyAllToAll"]


@pytest.mark.skipif(not FAULTS.is_dir(), reason="needs the sample files")
def test_sample_profiles_of_fused_kernels():
    assert sum(e.total_us for e in read_profile(FAULTS / "deepep_prefill").entries if e.fused) == 5000
    late = read_profile(FAULTS / "mc2_late_dispatch").entries[0]
    assert (late.shortest_us, late.transfer_us, late.last_rank) == (60, None, 2)
    assert read_profile(FAULTS / "mc2_late_dispatch", devices=3).entries[0].transfer_us == 60
    assert [e.mean_us for e in read_profile(FAULTS / "mc2_two_batches").entries] == [900, 40]


@needs_shared
@pytest.mark.parametrize("folder", ["level0_text", "level1_text", "level1_db", "cann83_4p", "legacy_2023"])
def test_no_kernel_of_a_public_profile_is_in_doubt(folder):
    assert read_profile(PROFILES / folder).unknown == {}
