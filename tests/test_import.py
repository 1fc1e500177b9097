from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.logs.rows import Given, import_logs
from tests.support.product import SHARED, bench, column, needs_shared, refused, results, table

HCCL = """$ mpirun -n 4 ./bin/all_gather_test -b 8K -e 16K -f 2 -d bfp16 -p 4
the minbytes is 8192, maxbytes is 16384, iters is 20, warmup_iters is 10
data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:
8192              | 40.96          | 0.18626              | success
16384             | 81.92          | 0.18626              | success
"""
NCCL = """# Collective test starting: broadcast_perf
# nThread 1 nGpus 2 minBytes 8 maxBytes 16 step: 2(factor) warmup iters: 5 iters: 30 agg iters: 1
#  Rank  0 Group  0 Pid  1 on  a device  0 [0x01] Some GPU
#  Rank  1 Group  0 Pid  1 on  a device  1 [0x02] Some GPU
#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong
      0      0  half   none     1   1.0   0.00   0.00       0   1.0   0.00   0.00       0
   8000   4000  half   none     1   4.0   2.00   2.00       0   5.0   1.60   1.60       0
  16000   8000  half   none     1   8.0   2.00   2.00       0   9.0   1.78   1.78      12
"""


def imported(text, **given):
    Path("log").write_text(text, newline="")
    return import_logs([Path("log")], Given(**given)).rows


@pytest.mark.parametrize(
    "change",
    [
        str, lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda text: text.replace("aveg", "avg"),
        *(lambda text, p=prefix: "".join(p + line for line in text.splitlines(True))
          for prefix in ("[1,0]<stdout>:", " 3: ", "[0] ", "2026-03-04T10:00:00.123Z ", "\x1b[32m")),
        lambda text: text.replace("\n1", "\n[WARNING] 12 things | happened\n\n1").replace("-n 4 ", "-n 4 \\\n"),
    ],
)  # fmt: skip
def test_hccl_test_as_really_saved(change):
    rows = imported(change(HCCL))
    assert [(r.collective, r.dtype, r.num_devices, r.message_bytes, r.time_us) for r in rows] == [
        ("allgather", "bf16", 4, 2048, 40.96), ("allgather", "bf16", 4, 4096, 81.92),
    ]  # fmt: skip
    assert (rows[0].algbw_gb_s, rows[0].busbw_gb_s, rows[0].checked) == (0.2, 0.15, True)


def test_nccl_tests_give_the_out_of_place_time():
    assert [(r.collective, r.dtype, r.root, r.time_us, r.status, r.calls) for r in imported(NCCL)] == [
        ("broadcast", "fp16", 1, 4.0, "ok", 30), ("broadcast", "fp16", 1, 8.0, "wrong", 30),
    ]  # fmt: skip


def test_several_runs_in_a_file():
    first = "40.96          | 0.18626"
    rows = imported(HCCL + NCCL + HCCL.replace(first, "42.00 | 0.18165") + HCCL.replace(first, "50.00 | 0.15259"))
    assert [(row.collective, row.time_us, row.rounds) for row in rows[::2]] == [
        ("allgather", 42, 3),
        ("broadcast", 4, 1),
    ]


def test_null_and_failed_checks():
    other = "local rank_id 2, check result failed, 16384 | 80.00 | 0.2 | failed\n"
    first, second = imported(HCCL.replace("success", "NULL", 1) + other)
    assert (first.status, first.checked, second.status) == ("ok", False, "wrong") and "rank 2" in second.reason


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        (HCCL.partition("\n")[2], {}, "log:1: .*pass --collective"),
        (HCCL.partition("\n")[2], {"collective": "allgather"}, "pass --devices"),
        (HCCL.partition("\n")[2], {"collective": "allgather", "devices": 4}, "pass --dtype"),
        (HCCL + HCCL.partition("\n")[2], {}, "log:6: .*pass --collective"),
        (HCCL, {"devices": 8}, "the log says 4, but --devices is 8"),
        (HCCL[: HCCL.index("data_")], {}, "log:2: .*no results"), ("", {}, "empty"), ("hello\n", {}, "no table"),
    ],
)  # fmt: skip
def test_nothing_is_guessed(text, given, message):
    with pytest.raises(UserError, match=message):
        imported(text, **given)


def test_with_a_device_named_the_rows_are_filed():
    Path("log").write_text(HCCL)
    bench("import log --out bare")
    assert "--device-name" in refused("db add bare")
    bench("import log --out run --device-name ATLAS_800_A3_752T_128G_DIE --cann-version 8.5")
    bench("db add run")
    bench("db add bare --device-name ATLAS_800_A3_752T_128G_DIE --cann-version 8.5")
    filed = table(Path("results/db/ATLAS_800_A3_752T_128G_DIE/hccl/v8.5/hcom_allGather_.csv").read_text())
    assert [(row["message_bytes"], row["topology_tier"]) for row in filed] == [("2048", "1"), ("4096", "1")]


@needs_shared
@pytest.mark.parametrize(
    ("name", "flags", "count", "devices", "first_time"),
    [
        ("hccl_test/allreduce_8p_fp32_docs_avg_time", "--collective allreduce --dtype fp32 --devices 8", 14, 8, 764.55),
        ("hccl_test/allreduce_8p_fp32_screenshot_aveg_time", "", 14, 8, 764.55),
        ("nccl_tests/old_alltoall_8gpu_a100", "--collective alltoall", 29, 8, 89.0),
        ("nccl_tests/old_allreduce_16gpu_2node_mpi_tagged_info", "--collective allreduce", 30, 16, 179.1),
        ("nccl_tests/v2.18.2_allreduce_2gpu_2node", "", 8, 2, 339.61),
    ],
)
def test_public_logs(name, flags, count, devices, first_time):
    bench(f"import {SHARED}/{name}.log {flags} --out run")
    assert column(results(), "num_devices") == [str(devices)] * count and float(results()[0]["time_us"]) == first_time
    assert set(column(results(), "status")) == {"ok"}
