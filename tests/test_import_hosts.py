"""Importing the logs of many hosts, and judging them."""

import json
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.health.accept import judge_stored
from hccl_bench.health.pages.acceptance import acceptance_document
from hccl_bench.logs.workflow import host_names
from hccl_bench.store.run_folder import read_run
from tests.support.product import bench, refused
from tests.test_accept import requirements, said

HEADER = "data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:"
ERROR = "[ERROR] HCCL(7): device 3 is lost, see https://me:sesame@logs.example/7"
FLAGS = "--collective allreduce --dtype bf16 --devices 2"
EACH = "collective: allreduce, devices: host, sizes: 1M, max_time_us: 150, each: host"


def log(name, time):
    Path(name).write_text(f"{HEADER}\n1048576 | {time}.00 | {1048.576 / time:.5f} | success\n")


@pytest.mark.parametrize(
    ("paths", "pattern", "names"),
    [
        ("logs/n1.log logs/n2.east.LOG.gz logs/10.0.0.3", None, "n1 n2.east 10.0.0.3"),
        ("n1/out.log n2/out.log", None, "n1 n2"),
        ("rack1/n1.log rack2/n2.log", None, "n1 n2"),
        ("n1/a.log n1/b.log n2/a.log", "{host}/*.log", "n1 n1 n2"),
        ("x/n1_all_reduce.log n2_all_gather.log", "{host}_*.log", "n1 n2"),
    ],
)
def test_a_hosts_name_comes_from_the_path(paths, pattern, names):
    assert host_names(list(map(Path, paths.split())), pattern) == names.split()


@pytest.mark.parametrize(
    ("paths", "pattern", "problem"),
    [
        ("a/x.log a/y.log b/x.log", None, "say which with --host-pattern"),
        ("n1.log", "*.log", "needs {host} once"),
        ("n1.log n2.txt", "{host}.log", "n2.txt does not fit"),
        ("...log", None, "gives no host"),
    ],
)
def test_a_hosts_name_is_not_guessed(paths, pattern, problem):
    with pytest.raises(UserError, match=problem):
        host_names(list(map(Path, paths.split())), pattern)


def test_a_delivery_of_logs():
    log("n1.log", 100), log("n2.log", 2500), log("n3.log", 101)
    Path("n4.log").write_text(f"starting\n{ERROR}\n")
    Path("n5.log").touch()
    shown = bench(f"import n1.log n2.log n3.log n4.log n5.log --per-host {FLAGS} --out d --format json", 1)
    assert [(each["host"], each["rows"]) for each in json.loads(shown.out)][2:4] == [("n3", 1), ("n4", 0)]
    assert [row.time_us for row in read_run(Path("d/n3")).rows] == [101]
    acceptance = judge_stored(requirements(EACH), [Path("d")])
    assert "2 of 5 hosts passed; n2, n4 and n5 did not." in said(acceptance) and not acceptance.set_aside
    reasons = [" ".join(each["reasons"]) for each in acceptance_document(acceptance).data["host_verdicts"]]
    assert "device 3 is lost" in reasons[3] and "the file is empty" in reasons[4]
    assert "sesame" not in shown.out + Path("d/n4/run.json").read_text()
    bench("report d")


def test_a_log_without_a_result_fails_however_it_was_imported():
    log("good.log", 100)
    Path("bad.log").write_text(ERROR)
    bench(f"import good.log bad.log {FLAGS} --out both")
    bench(f"import bad.log {FLAGS} --tag host=n2 --out tagged", 1)
    bench(f"import good.log {FLAGS} --out good")
    file = requirements("collective: allreduce, devices: 2, sizes: 1M, max_time_us: 150")
    for folders, passed in (("good", True), ("both", False), ("good tagged", False)):
        assert judge_stored(file, list(map(Path, folders.split()))).passed == passed


def test_a_slow_log_without_a_host_fails_each_host():
    log("a.log", 100), log("b.log", 2500)
    bench(f"import a.log {FLAGS} --tag host=n1 --out d/a")
    bench(f"import b.log {FLAGS} --out d/b")
    acceptance = judge_stored(requirements(EACH), [Path("d")])
    assert not acceptance.passed and "1M in b measured 2500 us" in said(acceptance)


def test_one_refused_log_leaves_no_part_of_a_delivery():
    log("n1.log", 100)
    Path("n2.log").write_text("$ mpirun -n 4 all_reduce_test -b 1M\n" + Path("n1.log").read_text())
    assert "n2.log" in refused(f"import n1.log n2.log --per-host {FLAGS} --out d") and not Path("d").exists()
