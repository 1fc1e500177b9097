import json
import random
from dataclasses import replace
from itertools import combinations
from math import prod
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import exact_size, parse_size
from hccl_bench.cli.flags import FLAGS
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.topology import groups_at_tier, shape_of, tier_of
from hccl_bench.operations.collectives import COLLECTIVES, find_collective
from hccl_bench.operations.dtypes import find_dtype
from hccl_bench.plan.env_axis import env_labels, env_values, parse_settings
from hccl_bench.plan.options import Options
from hccl_bench.plan.plan import Plan
from tests.support.made_up import A3, plan_for
from tests.support.product import SHARED, bench, column, needs_shared, refused, table

A3_NAME = "ATLAS_800_A3_752T_128G_DIE"


@pytest.mark.parametrize(
    ("text", "size"), [("8k", 8192), ("8 KiB", 8192), ("1.5MB", 3 << 19), ("1t", 1 << 40), ("7", 7)]
)
def test_sizes_in_any_spelling(text, size):
    assert parse_size(text) == size == parse_size(exact_size(size))


def test_other_tools_spellings():
    for name in ("all_reduce", "ALL_REDUCE_TEST", "hcom_allReduce_", "HcomAllReduce", "all_reduce_perf", "AllReduce"):
        assert find_collective(name).name == "allreduce"
    assert find_collective("all_to_all").name == "alltoall"
    assert [find_dtype(n).name for n in ("bfp16", "torch.bfloat16", "DT_BF16", "FP8", "float", "INT8")] == [
        *["bf16"] * 3, "fp8e4m3", "fp32", "int8",
    ]  # fmt: skip


def test_a_tier_between_servers_is_skipped_in_plain_words_on_one_server():
    one_server = replace(A3, locations=tuple(RankLocation(rank, "a", "a", rank, rank) for rank in range(16)))
    (row,) = plan_for("allreduce", one_server, sizes="1K", devices="2", tiers="0").rows
    assert row.reason.endswith("is between servers, and you have only one")


def test_every_flag_is_a_scenario_key():
    without_flag = {"collectives", "description", "sweeps", "name", "calls_per_step", "prefer_aiv"}
    assert set(FLAGS) == set(Options.model_fields) - without_flag


@pytest.mark.parametrize(
    ("n", "tier", "ranks"),
    [(4, 0, (0, 1, 16, 17)), (2, 0, (0, 16)), (2, 1, (0, 2)), (2, 2, (0, 1)), (16, 1, tuple(range(16))),
     (3, 1, (0, 2, 4)), (6, 1, tuple(range(6))), (64, 0, tuple(range(64))), (4, 2, ()), (32, 1, ())],
)  # fmt: skip
def test_groups_span_their_tier(n, tier, ranks):
    (row,) = plan_for("allreduce", grid="48,8,2", devices=str(n), tiers=str(tier), sizes="1K").rows
    assert (row.ranks, row.topology_tier, row.status) == (ranks, tier, "planned" if ranks else "skipped")


def test_groups_are_disjoint_symmetric_and_at_their_tier():
    rng, found = random.Random(1), 0
    for _ in range(400):
        grid = tuple(rng.randint(1, 5) for _ in range(rng.randint(1, 4)))
        places = [place for place in range(prod(grid)) if rng.random() < 0.9]
        n, tier = rng.randint(2, 12), rng.randrange(len(grid))
        groups = list(groups_at_tier(grid, places, n, tier))
        found += len(groups)
        for group in groups:
            assert len(set(group) & set(places)) == n and tier_of(grid, group) == tier
            assert shape_of(grid, group) == shape_of(grid, groups[0]) and shape_of(grid, group)[tier] > 1
        assert not any(set(a) & set(b) for a, b in combinations(groups, 2))
    assert found > 200


def a3_hosts(*devices_by_host):
    locations = [(f"host{h}", device) for h, devices in enumerate(devices_by_host) for device in devices]
    locations = tuple(RankLocation(rank, host, host, device, device) for rank, (host, device) in enumerate(locations))
    return Inventory(
        "hccl", A3.chip, A3.memory, 1, locations=locations, launched=True, device_count=16, versions=A3.versions
    )


def test_tiers_follow_the_real_placement():
    inventory = a3_hosts(range(8), range(8))
    assert plan_for("allreduce", inventory, config=A3_NAME, sizes="1K").rows[0].topology_tier == 0
    rows = plan_for("allreduce", inventory, config=A3_NAME, sizes="1K", devices="4,32", tiers="0").rows
    assert [(row.ranks, row.status) for row in rows] == [((0, 1, 8, 9), "planned"), ((), "skipped")]
    assert plan_for("allreduce", a3_hosts([1, 2]), config=A3_NAME, sizes="1K").rows[0].topology_tier == 1


@pytest.mark.parametrize("grid", ["128,8", "2,32", "32"])
def test_a_grid_that_contradicts_the_placement_is_refused(grid):
    with pytest.raises(UserError, match="contradicts the placement"):
        plan_for("allreduce", a3_hosts(range(8), range(8)), grid=grid, no_db=True)


def test_sizes_round_up_and_merge():
    rows = plan_for("allgather", sizes="1,2,6,7,1K", devices="3").rows
    assert [(row.size_bytes, row.message_bytes) for row in rows] == [(6, 2), (12, 4), (1026, 342)]
    (row,) = plan_for("reducescatter", sizes="1K", devices="3", size_basis="message").rows
    assert (row.size_bytes, row.message_bytes) == (3072, 1024)


def test_sizes_beyond_32_bits_survive_planning_and_storing():
    plan = plan_for("alltoallv,allreduce", sizes="1T", dtype="int8", skew="even,hot:0.75", algorithm="native,ring")
    assert {row.size_bytes for row in plan.rows} == {1 << 40}
    assert sorted(COLLECTIVES[plan.rows[1].collective].counts(plan.workload(plan.rows[1])).sends(0)) == [
        1 << 38,
        3 << 38,
    ]
    assert Plan.from_data(json.loads(json.dumps(plan.as_data()))).rows == plan.rows


def test_memory_limits_give_the_bytes_needed():
    small, large = plan_for("allgather", sizes="1M,4M", max_memory="2M").rows
    assert (small.status, large.status) == ("planned", "skipped") and f"{6 << 20} bytes" in large.reason
    host = Inventory("gloo", "CPU", 8 << 30, 1)
    assert [row.status for row in plan_for("allreduce", host, sizes="1G", devices="2,8").rows] == ["planned", "skipped"]


def test_what_hccl_cannot_do_is_skipped_or_labelled():
    plan = plan_for("allreduce,allgather", A3, dtype="uint8,fp8,bf16", op="sum,prod", sizes="1K", no_db=True)
    found = {(r.collective, r.dtype, r.reduce_op): r.reason or r.algorithm for r in plan.rows}
    assert "four times the bytes" in found["allreduce", "uint8", "sum"]
    assert "cannot reduce" in found["allreduce", "fp8e4m3", "sum"] and "no prod" in found["allreduce", "bf16", "prod"]
    assert (found["allgather", "fp8e4m3", ""], found["allgather", "uint8", ""]) == ("bytes", "native")


@pytest.mark.parametrize(("torch", "skipped"), [("2.5.1", 1), ("2.8.0+cpu", 1), ("2.9.0a0", 0), ("2.13.0", 0)])
def test_a_reduction_that_old_gloo_gets_wrong_is_skipped(torch, skipped):
    inventory = Inventory("gloo", "CPU", 8 << 30, 1, versions={"torch": torch})
    plan = plan_for("allreduce,reducescatter", inventory, op="sum,max", algorithm="native,mesh", sizes="1K")
    found = [(row.collective, row.reduce_op, row.algorithm) for row in plan.rows if row.status == "skipped"]
    assert found == [("reducescatter", "max", "native")] * skipped


def test_flags_override_a_scenario_and_its_sweeps():
    Path("s.yaml").write_text(
        "DType: int8\nsweeps:\n- {collectives: allreduce, sizes: [1K, 8K]}\n- {collective: [scatter], e: 2K}\n"
    )
    assert [(r.collective, r.dtype, r.size_bytes) for r in plan_for("s.yaml").rows] == [
        ("allreduce", "int8", 1024), ("allreduce", "int8", 8192), ("scatter", "int8", 1024), ("scatter", "int8", 2048),
    ]  # fmt: skip
    assert {(r.dtype, r.size_bytes) for r in plan_for("s.yaml", dtype="fp32", sizes="4K").rows} == {("fp32", 4096)}
    assert {row.collective for row in plan_for(None, npus="allgather").rows} == {"allgather"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("collectives: allreduce\n\ndevises: 2\n", r"s.yaml:3: .*did you mean 'devices'"),
        ("collectives:\n  - allreduce\n  - algather\n", r"s.yaml:3: .*did you mean 'allgather'"),
        ("sweeps:\n  - collectives: allreduce\n    datatype: bf61\n", r"s.yaml:3: .*did you mean 'bf16'"),
        ("collectives: allreduce\ntiming: isolate\n", r"s.yaml:2: .*did you mean 'isolated'"),
        ("collectives: allreduce\ndtype: bf16\ndtype: int8\n", r"s.yaml:3: .*twice"),
        ("collectives: [allreduce\nsizes: 1K\n", r"s.yaml:2: not valid YAML"),
        ("a: " + "[" * 150, "nested deeper"),
        pytest.param("a:\n" + "- " * 5000, "nested deeper", id="deeper than Python's stack"),
        (
            "a: &a [1, 1]\n"
            + "".join(
                f"{chr(98 + i)}: &{chr(98 + i)} [*{chr(97 + i)}, *{chr(97 + i)}, *{chr(97 + i)}]\n" for i in range(20)
            ),
            "aliases expand",
        ),
        ("", "empty"),
        ("collectives: allreduce\nsize_basis：message\n\nno_db: true\n", "s.yaml:2: .*full-width colon"),
        ("size_basis：message\ncollectives: allreduce\n", "s.yaml:1: .*full-width colon"),
        ("description: 说明：解码\ncollectives: allreduce\nsizes：1K", "s.yaml:3: .*full-width colon"),
        ("# mine\ncollectives：allreduce\n", "s.yaml:2: .*full-width colon"),
        ("sweeps:\n  - collectives：allreduce\n", "s.yaml:2: .*full-width colon"),
        ("sweeps:\n  - {collectives：allreduce}\n", "s.yaml:2: .*full-width colon"),
        ("collectives: allreduce\ndevices: [2，4]\n", "s.yaml:2: .*full-width comma"),
        ("sweeps:\n  - {collectives: allreduce, stepfactor: 1,5}\n", "s.yaml:2: the comma in '1,5'"),
        ("collectives: allreduce\nsizes: [1,024]\n", "s.yaml:2: .*a comma separates sizes"),
        pytest.param("collectives: allreduce\nsizes: " + "9" * 5000, "s.yaml:2: .*not a size", id="long size"),
        pytest.param(
            f"description: &a {'x' * 50_000}\ntiers: [{'*a,' * 5000}]", "s.yaml:2: aliases expand", id="long text"
        ),
    ],
)
def test_a_bad_scenario_gives_its_line(text, message):
    Path("s.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        plan_for("s.yaml")


def test_too_many_cases_are_refused_before_any_is_made(monkeypatch):
    monkeypatch.setattr("hccl_bench.plan.planner.Result", None)
    Path("s.yaml").write_text("sweeps:\n- &s {collectives: allreduce, b: 2, e: 100000, i: 2}\n" + "- *s\n" * 50)
    with pytest.raises(UserError, match=r"counting repeats, .* 200,000 cases"):
        plan_for("s.yaml")


def test_the_count_of_cases_is_exact(monkeypatch):
    axes = {"dtype": "int8,fp32", "op": "sum,max", "skew": "even,zipf:1", "sizes": "1,2,1K", "devices": "2,3"}
    axes |= {"npus": "6", "groups": "one,all", "cache": "warm,cold", "env": ["A=1,2"]}
    count = len(plan_for("allreduce,alltoallv", **axes).rows)
    monkeypatch.setattr("hccl_bench.plan.sizes.MAX_CASES", count)
    plan_for("allreduce,alltoallv", **axes)
    monkeypatch.setattr("hccl_bench.plan.sizes.MAX_CASES", count - 1)
    with pytest.raises(UserError, match="limit"):
        plan_for("allreduce,alltoallv", **axes)


def test_a_comma_in_a_configs_number_is_named():
    Path("c.yaml").write_text("topology:\n  tiers:\n    0: {name: a, bandwidth_gbps: 1,224, latency_us: 5}\n")
    with pytest.raises(UserError, match=r"c\.yaml:3: the comma in '1,224'"):
        plan_for("allreduce", config="c.yaml")


def test_a_scenario_saved_on_windows_reads_the_same():
    Path("s.yaml").write_bytes(b"\xef\xbb\xbfcollectives: AllReduce\r\n\r\ncann-version: 8.10\r\nsizes: 1kb\r\n")
    plan = plan_for("s.yaml")
    assert (plan.version, plan.rows[0].size_bytes) == ("8.10", 1024)


def test_settings_may_hold_commas_and_semicolons():
    labels = env_labels(parse_settings(['A=level0:NA;level1:ring,"x, y",p\\,q', "B=1"]))
    assert [env_values(label) for label in labels] == [
        {"A": a, "B": "1"} for a in ("level0:NA;level1:ring", "x, y", "p,q")
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("allreduce -b 2X", "'2X' is not a size"),
        ("allreduce -b 2M -e 1M", "is above -e"),
        ("allreduce -f 1", "above 1"),
        ("broadcast -r 2", "outside a group of 2"),
        ("allreduce --devices 4000", "more than this host"),
        ("alreduce", "did you mean 'allreduce'"),
        ("allreduce --tiers 2", "has tiers 0 to 1"),
        ("allreduce --timing kernel", "needs the hccl backend"),
        ("allreduce -b 1 -e 1G -i 1", "limit"),
        ("allreduce --out /dev/null/x", "cannot write"),
        ("allreduce --db /dev/null/x", "cannot write"),
        ("allreduce --skew zipf:1", "applies only"),
        ("alltoallv --skew hot:2", "a fraction"),
        (f"allreduce --config {A3_NAME}", "--backend gloo"),
        ("allreduce --backend hccl", "torch-npu is not installed"),
        ("allreduce --frobnicate", "No such option"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(arguments, words):
    assert words in refused(f"run {arguments}")
    assert not list(Path().iterdir())


def test_a_used_out_folder_is_refused():
    Path("used").mkdir()
    Path("used/notes.txt").write_text("mine")
    assert "already in use" in refused("run allreduce --out used")


def test_the_a3_matrix_plans_without_torch_or_hardware():
    Path("torch.py").write_text("raise SystemExit('torch was imported')")
    done = bench("run a3-matrix --dry-run --format csv")
    rows = table(done.out)
    assert len(rows) == 5 * 4 * 24 * 6 * 3 and set(column(rows, "status")) == {"planned", "skipped"}
    assert set(column(rows, "timing")) == {"kernel"} and "assuming hccl" in done.err
    assert not Path("results").exists()


def test_a_scenarios_kernel_timing_becomes_isolated_on_the_cpu():
    plan = plan_for("a3-matrix", devices="2", sizes="1K")
    assert {row.timing for row in plan.rows} == {"isolated"} and "isolated" in plan.notes[0]
    assert plan.device == "CPU_GLOO"


@needs_shared
def test_the_reference_config_loads_as_it_is():
    plan = plan_for("allreduce", A3, config=str(SHARED / "commdb/comm_config_example.yaml"))
    assert (plan.device, plan.topology.grid, plan.topology.tiers[2].bandwidth_gbps) == (A3_NAME, (48, 8, 2), 224)
