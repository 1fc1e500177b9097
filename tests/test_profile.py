import json
from pathlib import Path

import pytest

from hccl_bench.importers.profile import read_profile
from tests.support.made_up import A3, plan_for, write_run
from tests.support.product import SHARED, bench, needs_shared, refused

PROFILES = SHARED / "profiles"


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
    notes = " ".join(read_profile(Path("prof")).notes)
    assert "alltoall's sizes follow" in notes and "no sizes for allgatherv:" in notes and "Level" not in notes


def test_an_expert_layers_many_sizes_are_pooled():
    counts = [*range(1100, 1201), *range(5000, 5011)]
    write_rank(0, [], [traced(f"hcom_alltoallv__7_{index}_1", count) for index, count in enumerate(counts)])
    assert sizes_of() == {("alltoallv", 2300, 101), ("alltoallv", 10010, 11)}
    assert "median size" in read_profile(Path("prof")).notes[0]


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
    note = read_profile(Path("prof")).notes[0]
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
    assert {entry.num_devices for entry in entries} == {None}


@needs_shared
def test_level0_has_no_sizes_and_says_so():
    shown = bench(f"profile {PROFILES}/level0_text").out
    assert "Level1" in shown and "--devices" in shown and max(map(len, shown.splitlines())) <= 80
    assert "no message sizes" in refused(f"profile {PROFILES}/level0_text --devices 8 --scenario s.yaml")


@needs_shared
def test_groups_are_found_through_the_metadata():
    entries = {(e.operator, e.group): e for e in read_profile(PROFILES / "cann83_4p").entries}
    assert "this Level2 profile" in " ".join(read_profile(PROFILES / "cann83_4p").notes)
    dp = entries["allreduce", "dp"]
    assert (dp.ranks, dp.calls, dp.last_rank) == ((2, 3), 2, 3) and dp.transfer_us == pytest.approx(17, abs=1)
    assert entries["allreduce", "default_group"].num_devices == 4
    assert sum(entry.calls for entry in read_profile(PROFILES / "cann83_4p/rank_2_ascend_pt").entries) == 23


@needs_shared
def test_a_legacy_profile_counts_no_call_twice():
    operations = json.loads((PROFILES / "legacy_2023/communication.json").read_text())["step2"]
    calls = sum(name != "Total Op Info" for kind in operations.values() for name in kind)
    assert sum(entry.calls for entry in read_profile(PROFILES / "legacy_2023").entries) == calls
