"""nccl, on a mock of torch.cuda. `make test-gpu` sets TEST_GPU=1, and the same tests then use one real GPU."""

import json
import os
from pathlib import Path

import pytest

from hccl_bench.operations.collectives import COLLECTIVES
from tests.support.gpu.mock_cuda import BYTES_PER_SECOND, LATENCY_SECONDS
from tests.support.launchers import by_hand
from tests.support.product import ONCE, SUPPORT, bench, column, finish, results

pytestmark = pytest.mark.usefixtures("no_process_left")

REAL = os.environ.get("TEST_GPU") == "1"
mock_only = pytest.mark.skipif(REAL, reason="needs the mock's known speed or its several GPUs")


@pytest.fixture
def gpu():
    folders = {"PYTHONPATH": os.pathsep.join([str(SUPPORT / "gpu"), str(SUPPORT / "preloaded")])}
    return folders if REAL else folders | {"MOCK_CUDA": "1", "PRELOADED_NCCL": os.environ["PRELOADED_GLOO"]}


def on_one_gpu(arguments, gpu, code=0):
    """NCCL and the product both allow two ranks on one GPU if they take them for two hosts."""

    def as_a_host(rank):
        names = {"HOST_NAME": f"host{rank}", "NCCL_HOSTID": f"host{rank}"}
        return gpu | names | {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "NCCL_IB_DISABLE": "1"}

    lead, _ = [finish(process, code) for process in by_hand(f"{arguments} --backend nccl", extra=as_a_host)]
    return lead


def test_every_collective_is_right_behind_the_gate_and_is_filed_under_the_version_of_nccl(gpu):
    on_one_gpu(f"run {','.join(COLLECTIVES)} --sizes 4K -n 3 --rounds 2 --out run --db db", gpu)
    rows, version = results(), json.loads(Path("run/run.json").read_text())["versions"]["nccl"]
    assert column(rows, "collective") == list(COLLECTIVES)
    assert {(row["status"], row["checked"], row["backend"], row["timing"]) for row in rows} == {
        ("ok", "true", "nccl", "device")
    }
    assert [path.name for path in Path("db").glob("*/hccl/*")] == [f"v{version}"]
    if not REAL:
        assert float(rows[0]["time_us"]) == pytest.approx((LATENCY_SECONDS + 4096 / BYTES_PER_SECOND) * 1e6, rel=0.01)


def test_the_copies_to_and_from_the_host_are_right_and_have_a_likely_speed(gpu):
    one_gpu = {} if REAL else {"CUDA_VISIBLE_DEVICES": "GPU-a"}
    copies = "host_to_device,device_to_host --host-memory pinned,pageable --sizes 4K,16M --devices 1"
    bench(f"run {copies} --backend nccl -n 2 --rounds 3 --no-db --out run", env=gpu | one_gpu)
    rows = results()
    assert len(rows) == 8 and all((row["status"], row["checked"]) == ("ok", "true") for row in rows)
    assert {(row["host_memory"], row["timing"]) for row in rows} == {("pinned", "device"), ("pageable", "blocking")}
    assert all(row["numa_nodes"].isdigit() for row in rows)
    if REAL:  # from PCIe 3 to NVLink-C2C; a time that missed the copy would be far above
        assert all(1 < float(row["algbw_gb_s"]) < 500 for row in rows if row["size_bytes"] == str(16 << 20))


def test_two_ranks_copy_at_once_and_transfer_in_blocks(gpu):
    cases = "host_to_device,device_to_host,transfer --blocks 1,16 --sizes 64K"
    on_one_gpu(f"run {cases} -n 2 --rounds 2 --no-db --out run", gpu)
    rows = results()
    assert [(row["status"], row["checked"]) for row in rows] == [("ok", "true")] * 4
    assert [len(row["numa_nodes"].split()) for row in rows] == [2, 2, 0, 0]
    (cost,) = json.loads(Path("run/run.json").read_text())["communicators"]
    assert cost["build_seconds"][0] > 0 and len(cost["memory_bytes"]) == 1


def test_the_cross_check_measures_in_every_way(gpu):
    """Two ranks on one GPU take turns, and the mock's host may be busy. So the times need not agree."""
    done = on_one_gpu("doctor --cross-check", gpu, code=None)
    print(done.out)
    assert done.returncode in (0, 1), done.err
    sent = json.loads(Path("cross-check.json").read_text())
    assert {each["way"] for each in sent["readings"]} == {"device", "short", "graph", "pipelined", "host"}
    assert not sent["not_measured"] and "host0" not in json.dumps(sent)


@mock_only
def test_two_gpus_are_found_without_being_asked_for(gpu):
    done = bench(f"run allreduce --sizes 1K --timing isolated {ONCE} --out run --no-db", env=gpu)
    assert "backend nccl: found 2 x Mock GPU" in done.err and column(results(), "status") == ["ok"]


@mock_only
@pytest.mark.parametrize(("uuids", "code"), [(["GPU-a", "GPU-b"], 0), (["GPU-a", "GPU-a"], 2)])
def test_ranks_that_each_see_one_gpu_are_told_apart_by_its_uuid(gpu, uuids, code):
    def masked(rank):
        return gpu | {"CUDA_VISIBLE_DEVICES": uuids[rank], "LOCAL_RANK": str(rank)}

    lead, _ = [finish(each, code) for each in by_hand(f"run allreduce --sizes 1K {ONCE} --no-db", extra=masked)]
    assert ("would share" if code else "backend nccl") in lead.err
