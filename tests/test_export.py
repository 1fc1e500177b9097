"""Handing a database to the simulator."""

import ast
import errno
import json
import os
import re
import shlex
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, pairwise
from math import log2
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.database.calibrated import builder_obstacles
from hccl_bench.database.export import ExportOptions, export
from hccl_bench.database.link_fit import fit_network
from hccl_bench.hardware.devices import DEVICES
from hccl_bench.ranks.signals import Interrupted
from hccl_bench.store.database.folder import find_folder, open_database
from tests.support.made_up import A3, plan_for, write_run
from tests.support.product import bench, column, refused, table
from tests.test_database import NAME, TABLE, snapshot

COMPUTE = Path(f"check out/data/{NAME}/vllm/v1")
MAPPING = f'# notes\ndevice: {NAME}\ncommunication_data_ref: "../../hccl/v8.5/"  # old\noperator_mappings: {{}}\n'
MAPPED = "allreduce,allgather,reducescatter,alltoallv"


@pytest.fixture(autouse=True)
def checkout(own_folder):
    COMPUTE.mkdir(parents=True)
    (COMPUTE / "op_mapping.yaml").write_text(MAPPING)
    (COMPUTE / "MatMul.csv").write_text("their,times\n")
    (COMPUTE / "hcom_allGather_.csv").write_text("their,times\n")
    Path("check out/cli/inference").mkdir(parents=True)
    Path("check out/cli/inference/text_generate.py").touch()


def exported(db="results/db", out="out", compute=COMPUTE):
    return export(Path(db), ExportOptions(compute, Path(out), "model"))


def test_the_folder_is_whole_and_the_checkout_is_untouched():
    bench(f"db add {write_run('a', devices='4')}")
    before = snapshot("check out")
    done = bench(["db", "export", "results/db", "--compute", "check out", "--out", "my out", "--model", "a'; b"])
    assert snapshot("check out") == before and "measured on CPU_GLOO" in done.err
    out = Path("my out").resolve()
    assert {str(path.relative_to(out)) for path in out.rglob("?*.*")} == {
        "simulate.py", "fitted_device.py", "compute/op_mapping.yaml", "compute/MatMul.csv", f"hccl/{TABLE}",
    }  # fmt: skip
    assert (out / "compute/op_mapping.yaml").read_text() == MAPPING.replace('"../../hccl/v8.5/"  # old', '"../hccl/"')
    assert (out / "hccl" / TABLE).read_text() == (find_folder(Path("results/db")) / TABLE).read_text()
    words = shlex.split(done.out[done.out.index("PYTHONPATH=") :].replace("\\\n", ""))
    assert words[:4] == [f"PYTHONPATH={Path('check out').resolve()}", "python", str(out / "simulate.py"), "a'; b"]
    values = dict(pairwise(words))
    assert [values[flag] for flag in ("--device", "--tp-size", "--profiling-database")] == [
        f"{NAME}_FITTED_TO_CPU_GLOO", "4", str(out / "compute"),
    ]  # fmt: skip
    assert "communication_data_ref" in done.out and "mean error" in done.out


def visible(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("owner", "step", "after", "trouble", "error"),
    [
        (shutil, "copyfile", 0, full_disk, UserError),
        (shutil, "copyfile", 0, lambda: signal.raise_signal(signal.SIGINT), Interrupted),
        (Path, "rename", 5, full_disk, UserError),
    ],
)
def test_an_export_that_is_stopped_leaves_the_earlier_one_whole(monkeypatch, owner, step, after, trouble, error):
    bench(f"db add {write_run('a')}")
    exported()
    Path("out/notes.txt").write_text("mine")
    before, real, calls = visible("out"), getattr(owner, step), count()
    (COMPUTE / "MatMul.csv").write_text("other,times\n")
    monkeypatch.setattr(owner, step, lambda *paths: trouble() if next(calls) == after else real(*paths))
    with pytest.raises(error):
        exported()
    assert visible("out") == before
    exported()
    assert visible("out") == before | {Path("out/compute/MatMul.csv"): b"other,times\n"}


def test_several_exports_at_once_leave_a_whole_one():
    bench(f"db add {write_run('a')}")
    for number in range(200):
        (COMPUTE / f"Op{number}.csv").write_text("their,times\n")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: exported(), range(4)))
    together = visible("out")
    exported()
    assert visible("out") == together and len(together) > 200


def test_only_an_earlier_export_is_replaced():
    bench(f"db add {write_run('a')}")
    exported()
    Path("out/hccl/hcom_alltoall_.csv").touch()
    exported()
    assert [path.name for path in Path("out/hccl").iterdir()] == [TABLE]
    for out, reason in (("a", "not an earlier export"), ("check out/new", "overlaps"), ("results", "overlaps")):
        with pytest.raises(UserError, match=reason):
            exported(out=out)
    (COMPUTE / "op_mapping.yaml").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match="operator_mappings"):
        exported()
    assert Path("out/hccl", TABLE).exists()


def test_users_text_stays_text_in_the_device_file():
    odd = 'x"""\'\nimport os #\\'
    bench(["db", "add", write_run("a", device_name="GPU 'one'"), "--db", odd])
    exported(odd)
    module = ast.parse(Path("out/fitted_device.py").read_text())
    texts = {node.value for node in ast.walk(module) if isinstance(node, ast.Constant)}
    assert str(find_folder(Path(odd)).resolve()) in texts and f"{NAME}_FITTED_TO_CPU_GPU_ONE_" in texts
    assert [node.names[0].name for node in module.body if isinstance(node, ast.Import)] == ["torch"]


def test_the_fit_recovers_the_simulators_own_figures():
    links = {0: (6, 20e3), 1: (1.5, 150e3)}  # microseconds a hop, and bytes a microsecond

    def formula(row):
        n, size, (hop, speed) = row.num_devices, row.size_bytes, links[row.topology_tier]
        speed *= (n - 1) / 7 if row.topology_tier == 1 else 1  # a full mesh of 8
        if row.collective == "allreduce":
            return 12 + min(2 * (n - 1) * (hop + size / n / speed), 2 * log2(n) * hop + 2 * size / speed)
        return 12 + log2(n) * hop + size * (n - 1) / n / speed

    bench(f"db add {write_run('a', MAPPED, formula, grid='4,8', devices='2,4,8,16,32', maxbytes='256M')}")
    fit = fit_network(open_database(find_folder(Path("results/db"))), (4, 8), full_mesh={1})
    assert fit.call_us == 12
    assert [(link.hop_latency_us, link.bandwidth_gbps, link.worst_error_percent) for link in fit.links] == [
        (6, 20, 0),
        (1.5, 150, 0),
    ]


def test_a_flat_curve_is_not_fitted_and_a_dimension_of_one_is_dropped():
    bench(f"db add {write_run('a', clock=lambda row: 20, grid='2,1,2', devices='2')}")
    device = exported().device
    assert (device.fit.links, device.grid[1:]) == ([], (2,))
    assert set(column(table(Path("out/hccl", TABLE).read_text()), "topology_tier")) == {"1"}
    assert Path("out/fitted_device.py").read_text().count("# not measured") == 2


def test_check_and_query_say_what_the_simulated_device_will_miss():
    bench(f"db add {write_run('a', MAPPED, sizes='1K', devices='2,4')}")
    found = json.loads(bench(f"db check results/db --device {NAME.lower()} --format json").out)["uncovered"]
    assert [(each["num_devices"], each["topology_tier"], each["other_tiers"]) for each in found] == [
        (2, 2, [1]), (8, 1, []), (16, 1, []), (32, 0, []), (64, 0, []),
    ]  # fmt: skip
    shown = " ".join(bench(f"db check results/db --device-name {NAME}").out.split())
    assert "asked tier rows at tier lacking 2 2 (die_level) 1 (intra_host) " in shown
    query = f"db query results/db --collective allreduce --sizes 1K --device-name {NAME} --devices"
    assert "exact hit" in bench(f"{query} 4").out
    said = " ".join(bench(f"{query} 2", code=1).out.split())
    assert "at tier 2, where msmodeling asks" in said and "there are rows at tier 1" in said


def test_add_gives_the_reference_unless_a_mapping_leads_there():
    run = write_run("a", inventory=A3, device_name=NAME)
    assert f'ref: "{Path.cwd()}/results/db/{NAME}/hccl/v8.3.RC1/"' in bench(f"db add {run}").out
    beside = ["db", "add", run, "--db", "check out/data"]
    added = bench(beside)
    assert 'ref: "../../hccl/v8.3.RC1/"' in added.out and "communication_data_ref" not in added.err
    assert "communication_data_ref" not in bench([*beside, "--cann-version", "8.5"]).out


def commands_in(text):
    return [shlex.split(line) for line in text.replace("\\\n", "").splitlines() if line.startswith("python ")]


def test_the_calibrated_model_needs_no_compute_database_and_gets_only_rows_that_it_takes():
    bench(f"db add {write_run('a', 'a3-matrix', inventory=A3, devices='2,16', maxbytes='4K')}")
    found = json.loads(bench("db check results/db --format json").out)
    assert not found["warnings"] and found["calibrated"]["dtypes"] == ["DT_BF16", "DT_FP16"]
    assert ["DT_INT8" in each for each in found["calibrated"]["obstacles"]] == [True] * 4
    exported(out="results/export")
    build, simulate = (dict(pairwise(words)) for words in commands_in(bench("db export results/db").out))
    out = Path("results/export").resolve()
    assert {path.name for path in out.glob("[!.]*")} == {"calibrated", "simulate.py", "fitted_device.py"}
    assert build["--device"] == simulate["--device"] == f"{NAME}_FITTED" and "--collective" not in build
    assert build["--output"] == simulate["--analytic-calibration-profile"] and str(out / "calibrated") in build
    assert not list(builder_obstacles(out / "calibrated"))
    filed = table((find_folder(Path("results/db")) / TABLE).read_text())
    assert (
        table((out / "calibrated" / TABLE).read_text()) == [row for row in filed if row["dtype"] != "DT_INT8"] != filed
    )


def test_the_builder_is_told_which_tables_there_are():
    bench(f"db add {write_run('a', 'allgather', dtype='int8')}")
    assert "no row for the calibrated model" in refused("db export results/db")
    bench(f"db add {write_run('b', 'allreduce,broadcast')}")
    done = bench(["db", "export", "results/db", "--msmodeling", "check out"])
    assert "has no calibrated model" in done.err and done.out.count("PYTHONPATH=") == 2
    assert (
        re.findall(r"--collective (\w+)", done.out) == ["all_reduce"] and "TEST_DEVICE_FITTED_TO_CPU_GLOO" in done.out
    )
    assert [path.name for path in Path("results/export/calibrated").iterdir()] == [TABLE]


COLUMNS = "message_bytes,num_devices,dtype,topology_tier,Duration(us)\n"


@pytest.mark.parametrize(
    ("text", "obstacle"),
    [
        (COLUMNS + "8,2,bf16,1,5\n", "1 row of bf16"),
        (COLUMNS + "8,2,DT_BF16,1,5\n8,2,DT_BF16,1,6\n", "a duplicate row"),
        (COLUMNS + "8,2,DT_BF16,1,5\n8,1,DT_BF16,1,5\n", "one device"),
        (COLUMNS + "8.0,2,DT_BF16,1,5\n", "plain numbers"),
        (COLUMNS.replace("Duration", "Average Duration") + "8,2,DT_BF16,1,5\n", "no column Duration(us)"),
        ("message_bytes,num_devices,dtype,Duration(us)\n8,2,DT_BF16,5\n", "no column topology_tier"),
    ],
)
def test_what_the_builder_refuses_is_named_and_an_export_mends_it(text, obstacle):
    Path("db").mkdir()
    Path("db", TABLE).write_text(text)
    absent, found = builder_obstacles(Path("db"))
    assert obstacle in found
    exported("db", compute=None)
    assert list(builder_obstacles(Path("out/calibrated"))) == [absent]
    assert "8,2,DT_BF16,1,5," in Path("out/calibrated", TABLE).read_text()


def test_a_calibrated_query_keeps_dtypes_apart_and_draws_a_line_between_the_neighbours():
    def clock(row):
        return (row.size_bytes / 1024) ** 2 * (2 if row.dtype == "fp16" else 1)

    bench(f"db add {write_run('a', clock=clock, dtype='bf16,fp16,int8', sizes='1K,2K,4K,8K')}")
    query = "db query results/db --collective allreduce --sizes 2K,3K --devices 2 --format json"
    for dtype, times in {"bf16": [4, 10], "fp16": [8, 20], "int8": [None] * 2, "fp32": [None] * 2}.items():
        found = json.loads(bench(f"{query} --calibrated --dtype {dtype}", code=int(None in times)).out)
        assert [each["time_us"] for each in found] == times
    assert "--calibrated" in refused(f"{query} --dtype fp16")
    assert json.loads(bench("db check results/db --format json").out)["calibrated"]["worst_percent"] == 50


@pytest.mark.parametrize(
    "name", ["ATLAS_850_486T_112G", "ATLAS_850E_425T_96G_ROCE", "ATLAS_850_486T_128G_FM16", "ATLAS_950_486T_144G"]
)
def test_an_atlas_850_or_950_is_filed_checked_and_exported_when_it_is_named(name):
    inventory = replace(A3, chip="Ascend950PR_9579", total_memory=110 << 30)
    assert plan_for("allreduce", inventory).device == "ATLAS_350_425T_112G"
    bench(f"db add {write_run('a', inventory=inventory, device_name=name, devices='8')}")
    found = json.loads(bench(f"db check results/db --device {name} --format json").out)
    assert found["missing"] and [curve["topology_tier"] for curve in found["curves"]] == [len(DEVICES[name].grid) - 1]
    assert exported(compute=None).device.name == f"{name}_FITTED"
