"""Real processes and real gloo, under the built-in launcher."""

import json
import os
import pty
from pathlib import Path

import psutil
import pytest

from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.scenario import bundled_scenarios, load_scenario
from tests.support.product import ONCE, bench, column, fault, finish, journal_has, results, start, table, wait_until

pytestmark = pytest.mark.usefixtures("no_process_left")


@pytest.mark.cold_start
def test_the_default_run_leaves_a_table_a_run_folder_and_a_database():
    done = bench("run -e 64K", env={"HCCL_BUFFSIZE": "64", "HCCL_TOKEN": "hush", "OTHER": "private"})
    assert max(map(len, done.out.splitlines())) <= 80 and "16 cases: 16 ok" in done.out
    (folder,) = Path("results").glob("run-*")
    assert sorted(path.name for path in folder.iterdir()) == ["journal.jsonl", "results.csv", "run.json"]
    info = json.loads((folder / "run.json").read_text())
    assert (info["format_version"], info["status"], info["exit_code"]) == (3, "complete", 0)
    assert info["settings"] == {"HCCL_BUFFSIZE": "64", "HCCL_TOKEN": "<hidden>"}
    assert info["scheduling"] == "SCHED_BATCH, pinned"
    row = next(row for row in results(folder) if (row["collective"], row["size_bytes"]) == ("allgather", "65536"))
    assert float(row["ci_low_us"]) <= float(row["time_us"]) <= float(row["ci_high_us"])
    (filed,) = Path("results/db").glob("CPU_GLOO/hccl/v*/hcom_allGather_.csv")
    assert f"32768,2,DT_BF16,1,{row['time_us']}," in filed.read_text()
    before = (folder / "results.csv").read_text()
    (folder / "results.csv").unlink()
    rebuilt = table(bench(f"report {folder} --format csv").out)
    origin = {"run": folder.name, "started": info["started"], "hosts": info["hosts"][0], "cann": "", "kind": "run"}
    assert [row | origin for row in table(before)] == rebuilt


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    arguments = f"run all-collectives --sizes 1,1000,1200K -d bf16,int8,fp8,int16 --devices 1,2,3,6 {ONCE} --format csv"
    return table(bench(arguments, cwd=tmp_path_factory.mktemp("everything")).out)


@pytest.mark.xdist_group("everything")
@pytest.mark.parametrize("name", COLLECTIVES)
def test_each_collective_has_an_example_and_really_runs(name, everything):
    assert name in load_scenario(bundled_scenarios()["all-collectives"]).collectives
    rows = [row for row in everything if row["collective"] == name and row["num_devices"] != "1"]
    assert {row["num_devices"] for row in rows if row["status"] == "ok"} == {"2", "3", "6"}
    for row in rows:
        exotic = row["dtype"] in ("fp8e4m3", "int16")
        if exotic and COLLECTIVES[name].reduces:
            assert (row["status"], row["time_us"]) == ("skipped", "") and "cannot reduce" in row["reason"]
        else:
            label = "composed" if COLLECTIVES[name].composed else "bytes" if exotic else "native"
            assert (row["status"], row["checked"], row["algorithm"]) == ("ok", "true", label)


def test_every_operator_root_and_timing():
    collectives = "allreduce,reduce,reducescatter,reducescatterv,broadcast,scatter"
    bench(f"run {collectives} -o sum,prod,max,min -d fp16,int32,uint8,fp64 -r 2 --devices 3 --sizes 4,9K "
          "--timing isolated -n 2 --rounds 2 --out run")  # fmt: skip
    rows = [row for row in results() if "before torch 2.9" not in row["reason"]]
    assert set(column(rows, "status")) == {"ok"} and len(results()) == (4 * 4 + 2) * 4 * 2
    assert all(float(row["p50_us"]) <= float(row["p99_us"]) for row in rows)


def test_bf16_sums_are_checked_on_64_ranks():
    bench(f"run allreduce --devices 64 --sizes 1K {ONCE} --out run")
    assert [(row["status"], row["checked"]) for row in results()] == [("ok", "true")]


def test_tiers_of_a_rehearsed_grid_start_only_the_ranks_in_use():
    done = bench(
        f"run allreduce --config ATLAS_800_A3_752T_128G_DIE --backend gloo "
        f"--devices 1,4 --tiers all --sizes 1K {ONCE} --out run"
    )
    assert column(results(), "ranks") == ["0", "0 1 16 17", "0 1 2 3", ""] and "on 6 ranks" in done.err
    (filed,) = Path("results/db").glob("*/hccl/*/hcom_allReduce_.csv")
    assert filed.parts[2] == "CPU_GLOO" and column(table(filed.read_text()), "topology_tier") == ["0", "1"]


@pytest.mark.parametrize(
    ("collective", "spec", "reason"),
    [
        ("allreduce", "corrupt:1:4096", "rank 1: first bad index 5 holds"),
        ("allreduce", "idle:all:4096", "rank 0 (and 1 more): first bad index 0"),
        ("allgather", "swap:1:4096", "rank 1: first bad index 0"),
    ],
)
def test_a_wrong_result_is_named_and_stays_out_of_the_database(collective, spec, reason):
    done = bench(f"run {collective} --sizes 1K,4K {ONCE} --out run", code=1, env=fault(spec))
    assert column(results(), "status") == ["ok", "wrong"] and reason in results()[1]["reason"] and reason in done.err
    (filed,) = Path("results/db").rglob("hcom_*.csv")
    assert len(table(filed.read_text())) == 1


def test_further_axes_are_checked_and_stay_out_of_the_database():
    Path("m.csv").write_text("0,5,0,1\n7,0,0,0\n0,0,0,0\n2,3,0,9\n")
    Path("s.yaml").write_text("""
        npus: 4
        sweeps:
          - collectives: [alltoallv, alltoallvc, allgatherv, reducescatterv]
            skew: [zipf:1.2, "hot:1", zipf:2:reverse, m.csv]
            dtype: [bf16, int16]
            sizes: [8, 40K]
          - {collectives: alltoallv, skew: m.csv, dtype: int8}
          - {collectives: [allreduce, sendrecv], groups: all, devices: 2, sizes: 64K}
          - {collectives: allgather, cache: cold, devices: 2, sizes: [1K, 1M]}
    """)
    bench("run s.yaml -n 2 --rounds 2 --out run")
    rows = [row for row in results() if row["status"] != "skipped"]
    assert {(row["status"], row["checked"]) for row in rows} == {("ok", "true")} and not Path("results").exists()
    assert {row["imbalance"] for row in rows if row["skew"] == "hot:1"} == {"4.0"}
    assert [row["size_bytes"] for row in rows if row["dtype"] == "int8"] == ["7"]
    together = [row for row in rows if row["groups"] == "all"]
    assert column(together, "ranks") == ["0 1", "2 3"] * 2
    for row in together:
        assert float(row["slowdown"]) == pytest.approx(float(row["time_us"]) / float(row["lone_time_us"]), abs=0.002)


@pytest.mark.parametrize("scenario", ["deepseek-v3-decode", "qwen3-30b-prefill", "cpu-matrix"])
def test_bundled_scenarios_scale_down(scenario):
    bench(f"run {scenario} --devices 2 {ONCE} --out run")
    assert {row["status"] for row in results() if row["dtype"] != "fp8e4m3"} == {"ok"}


def test_refining_a_real_run_files_what_it_keeps():
    done = bench("run allreduce --sizes 1K,4M --refine 1 --refine-points 3 -n 1 --rounds 1 --out run")
    (filed,) = Path("results/db").rglob("hcom_*.csv")
    assert column(table(filed.read_text()), "message_bytes") == column(results(), "message_bytes")
    assert "the error left" in done.err and '"refined":true' in Path("run/journal.jsonl").read_text()


def test_nothing_measured_is_not_success():
    assert "nothing was measured" in bench("run allreduce -d fp8 --sizes 1K --out run", code=2).err
    assert column(results(), "status") == ["skipped"]


@pytest.mark.cold_start
def test_two_runs_at_once_listen_on_loopback_and_share_a_database():
    steady = fault("late:0:1024")  # a wait of 10 ms outweighs the noise, for which a row would be withheld
    runs = [start(f"run allreduce --devices {n} --sizes 1K -n 2 --rounds 100 --out run{n}", steady) for n in (2, 3)]
    wait_until(journal_has("round", "run2"))
    family = [psutil.Process(runs[0].pid), *psutil.Process(runs[0].pid).children(recursive=True)]
    listening = {c.laddr.ip for process in family for c in process.net_connections() if c.status == "LISTEN"}
    assert listening == {"127.0.0.1"}
    assert "libtorch" not in Path(f"/proc/{runs[0].pid}/maps").read_text()
    for run in runs:
        finish(run)
    (filed,) = Path("results/db").rglob("hcom_*.csv")
    assert column(table(filed.read_text()), "num_devices") == ["2", "3"]


def test_a_terminal_gets_a_progress_bar_and_stdout_stays_clean():
    screen, terminal = pty.openpty()
    process = start("run allreduce -e 8K -n 300 --rounds 5 --format json", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            shown += os.read(screen, 4096)
    assert len(json.loads(process.communicate()[0])) == 4 and "━" in shown.decode() and "/4" in shown.decode()
