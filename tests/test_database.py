import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hccl_bench.store.database.lookup import LookupTable, leave_one_out
from hccl_bench.store.database.table import HEADER, read_points
from tests.support.made_up import A3, plan_for, straight, write_run
from tests.support.product import ONCE, SHARED, bench, column, finish, needs_shared, refused, start, table

NAME = "ATLAS_800_A3_752T_128G_DIE"
CPU_FOLDER, A3_FOLDER = Path("results/db/CPU_GLOO/hccl/v2.13.0"), Path(f"results/db/{NAME}/hccl/v8.3.RC1")
TABLE = "hcom_allReduce_.csv"
CONFIG = f"""# Our cluster
device: {NAME}
cann_version: 8.10
collection_date: 4.3.2026
owner: team  # not a key of ours
topology:
  grid_shape: [48, 8, 2]
  tiers:
    1: {{name: pod, bandwidth_gbps: 196, latency_us: 0.5, type: CLOS}}  # the switch
    2: {{name: die, bandwidth_gbps: 224, latency_us: 0.2, type: SIO}}
comm_operator_mappings:
  tensor_cast.reduce_scatter.default: HcomReduceScatter
"""


def rows(folder=CPU_FOLDER, name=TABLE):
    return table((folder / name).read_text())


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def test_rows_replace_their_key_and_bf16_comes_first():
    write_run("a", dtype="int8,bf16", sizes="1K,2K", clock=lambda row: 30 if row.dtype == "int8" else 20)
    write_run("b", sizes="2K", devices="2,4", clock=lambda row: 25)
    assert "dtypes differ by over 10%" in bench("db add a b").err
    assert (CPU_FOLDER / TABLE).read_text().splitlines()[0] == ",".join(HEADER)
    assert [(r["dtype"], r["num_devices"], r["Duration(us)"]) for r in rows()] == [
        ("DT_BF16", "2", "20.0"), ("DT_BF16", "2", "25.0"), ("DT_BF16", "4", "25.0"), *[("DT_INT8", "2", "30.0")] * 2,
    ]  # fmt: skip
    assert (
        rows()[0]["bandwidth_gbps"] == "0.0512"
        and "grid_shape: [1, 4]" in (CPU_FOLDER / "comm_config.yaml").read_text()
    )


def test_only_plain_rows_are_filed():
    Path("s.yaml").write_text("""
        sizes: 1K
        sweeps:
          - {collectives: [allreduce, reduce, allgatherv], devices: [1, 2], op: [sum, max], algorithm: [native, ring]}
          - {collectives: alltoallv, skew: zipf:1}
          - {collectives: allgather, cache: cold}
          - {collectives: alltoall, env: {A: 1}}
          - {collectives: reducescatter, groups: all}
          - {collectives: broadcast, root: 1}
    """)
    bench(f"db add {write_run('a', 's.yaml')}")
    assert [path.name for path in CPU_FOLDER.glob("*.csv")] == [TABLE] and len(rows()) == 1
    write_run("b", edit=lambda made: [replace(row, checked=False) for row in made])
    assert "not checked" in refused("db add b")


def test_a_given_config_keeps_its_comments_and_names_tables_twice():
    Path("c.yaml").write_text(CONFIG)
    write_run("a", "reducescatter", inventory=A3, config="c.yaml", sizes="1M")
    bench("db add a")
    written = (A3_FOLDER / "comm_config.yaml").read_text()
    assert all(
        part in written for part in ("# Our cluster", "owner: team  # not a key of ours", "# the switch", '"8.3.RC1"')
    )
    assert rows(A3_FOLDER, "HcomReduceScatter.csv") == rows(A3_FOLDER, "hcom_reduceScatter_.csv") != []


@pytest.mark.parametrize(
    ("other", "why"),
    [({"timing": "isolated"}, "not isolated timing"), ({"facts": {"settings": {"HCCL_ALGO": "x"}}}, "HCCL_ALGO=x"),
     ({"grid": "2,2"}, "not [2, 2]")],
)  # fmt: skip
def test_unlike_curves_never_mix_but_can_be_replaced_whole(other, why):
    bench(f"db add {write_run('a', sizes='1K,2K')}")
    before = snapshot("results")
    write_run("b", sizes="4K", devices="2", **other)
    assert why in bench("db add b", code=1).err
    bench("db add b --replace --dry-run")
    assert snapshot("results") == before
    bench("db add b --replace")
    assert column(rows(), "message_bytes") == ["4096"]
    assert [path.read_bytes() for path in CPU_FOLDER.glob(f"backups/*/{TABLE}")] == [before[CPU_FOLDER / TABLE]]


def test_run_says_before_timing_what_it_will_not_file():
    bench(f"db add {write_run('a', sizes='1K', cann_version='1', timing='isolated')}")
    folder = CPU_FOLDER.with_name("v1")
    said = bench(f"run allreduce,allgather --sizes 1K --cann-version 1 {ONCE}").err
    assert said.index("have isolated timing") < said.index("measuring")
    assert column(rows(folder), "Duration(us)") == ["20.1024"] and rows(folder, "hcom_allGather_.csv")


def test_into_an_msmodeling_folder():
    folder = Path(NAME, "hccl/v8.5")
    folder.mkdir(parents=True)
    (folder / TABLE).write_text(",".join(HEADER) + "\n1024,16,INT8,1,33.5,0.03\n")
    write_run("npu", inventory=A3, device_name=NAME, dtype="bf16,fp16", sizes="1K")
    assert 'communication_data_ref: "../../hccl/v8.5/"' in bench(f"db add npu --into {folder} --dtype bf16").out
    assert column(rows(folder), "num_devices") == ["2", "16"] and not (folder / "comm_config.yaml").exists()
    assert "CPU_GLOO" in refused(f"db add {write_run('cpu')} --into {folder}")


def test_writers_at_once_lose_nothing():
    runs = [write_run(f"r{n}", sizes="1K", devices=str(n)) for n in range(2, 8)]
    for process in [start(f"db add {run}") for run in runs]:
        finish(process)
    assert len(rows()) == 6


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMeasured in March\r\n\r\nMessage_Bytes;num_devices;DTYPE;topology_tier;Duration(us)\r\n"
        "1.048.576;2;INT8;1;1234,5\r\n;;;;\r\n",
        "message_bytes,num_devices,dtype,topology_tier,Average Duration(us),Duration(us)\n"
        '"1,048,576",2.0,dt_int8,1,"1,234.5",7\n',
    ],
)
def test_a_table_from_a_spreadsheet_reads_the_same(text):
    Path("t.csv").write_text(text, newline="")
    (point,) = read_points(Path("t.csv"), "allreduce").points
    assert (point.key, point.duration_us) == ("1048576,2,DT_INT8,1", 1234.5)


def test_the_lookup_rule():
    curve = LookupTable([(100, 10), (200, 50), (1000, 100), (100, 30)])
    slope, intercept = np.polyfit([100, 200, 1000, 100], [10, 50, 100, 30], 1)
    answers = [curve.look_up(size) for size in (100, 99, 1001, 600, 210)]
    assert [answer.how for answer in answers] == ["exact", "miss", "miss", "line", "clamped"]
    assert [answer.time_us for answer in answers] == [10, None, None, pytest.approx(intercept + 600 * slope), 50]
    assert curve.look_up(600, between=True).time_us == 75


def test_leave_one_out_equals_looking_up_without_the_size():
    rng = random.Random(2)
    pairs = [(128 << power, rng.uniform(1, 2) * (20 + 2**power / 100)) for _ in range(2) for power in range(24)]
    plainly = [
        abs(LookupTable([p for p in pairs if p[0] != size]).look_up(size).time_us / time - 1)
        for size, time in pairs[1:23]
    ]
    assert leave_one_out(pairs) == pytest.approx(plainly)


def test_query_says_how():
    bench(f"db add {write_run('a', sizes='10000,20000,40000')}")
    found = json.loads(
        bench("db query results/db --collective all_reduce --sizes 10000,30000,1G --devices 2 --format json", 1).out
    )
    assert [(each["method"], each["time_us"]) for each in found] == [
        ("exact", 21),
        ("line", pytest.approx(23)),
        ("miss", None),
    ]


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("1024,2,DT_BF16,2,99,0.0103", "a duplicate of line 2"),
        ("2048,4,DT_BF16,2,99,0.0207", "impossible tier"),
        ("2048,2,DT_BF16,7,99,0.0207", "has no tier 7"),
        ("1000000,2,DT_BF16,2,1,1000", "exceeds the links"),
        ("2048,2,DT_BF16,2,-1,1", "above 0"),
        ("2048,2,DT_B", "cut off"),
    ],
)
def test_check_finds_each_error_with_its_line(line, error):
    bench(f"db add {write_run('a', inventory=A3, device_name=NAME, sizes='1K')}")
    with (A3_FOLDER / TABLE).open("a") as file:
        file.write(line + "\n")
    (found,) = json.loads(bench("db check results/db --format json", code=1).out)["errors"]
    assert f"{TABLE}:3: " in found and error in found


@needs_shared
def test_an_lfs_pointer_is_named():
    assert "git lfs pull" in bench(f"db check {SHARED}/commdb/lfs_pointer", code=1).out
    assert "Git LFS pointer" in refused(f"report {SHARED}/commdb/lfs_pointer")


def test_checks_scenario_fills_exactly_the_gaps():
    def clock(row):
        return straight(row) * row.num_devices

    part = {"devices": "2,16", "maxbytes": "1M", "dtype": "bf16,fp8e4m3"}
    bench(f"db add {write_run('a', 'a3-matrix', clock, inventory=A3, **part)}")
    missing = json.loads(bench("db check results/db --scenario gaps.yaml --format json").out)["missing"]
    assert len(plan_for("gaps.yaml", A3).rows) == len(missing) > 1000
    assert not any(gap["dtype"] == "fp8e4m3" and gap["collective"] == "allreduce" for gap in missing)
    assert not any(
        gap["num_devices"] == 64 and gap["collective"] == "allgather" and gap["message_bytes"] == 1 << 30
        for gap in missing
    )
    bench(f"db add {write_run('b', 'gaps.yaml', clock, inventory=A3)}")
    assert not json.loads(bench("db check results/db --format json").out)["missing"]


def test_fit_recovers_latency_and_bandwidth_and_keeps_comments():
    Path("c.yaml").write_text(CONFIG)
    write_run(
        "a",
        "allgather",
        lambda row: 12 + row.size_bytes * 0.75 / 80e3,
        inventory=A3,
        config="c.yaml",
        devices="4",
        maxbytes="1G",
    )
    bench("db add a")
    (fit,) = json.loads(bench("db fit results/db --write --format json").out)
    assert (fit["tier"], fit["latency_us"], fit["bandwidth_gbps"], fit["config_bandwidth_gbps"]) == (1, 12, 80, 196)
    line = next(line for line in (A3_FOLDER / "comm_config.yaml").read_text().splitlines() if "name: pod" in line)
    assert "bandwidth_gbps: 80.0, latency_us: 12.0" in line and "# the switch" in line
