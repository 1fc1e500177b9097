"""Logs as jobs really leave them. Each gives its right values, or a message that names the cause."""

import gzip
import random
import re
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.logs.rows import Given, import_logs
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.vendor_output import log_tables
from tests.support.product import SHARED, bench, column, refused, results

TIMES = [50, 80, 140]
FLAGS = {"collective": "allreduce", "dtype": "bf16", "devices": 8}
COMMAND = "mpirun -n 8 ./bin/all_reduce_test -p 8"
FAULTS = SHARED.parent / "faults"


def hccl(command=COMMAND, times=TIMES):
    rows = [f"{2**20 << i} | {time:.2f} | {(2**20 << i) / time / 1e3:.5f} | success\n" for i, time in enumerate(times)]
    banner = "the minbytes is 1048576, maxbytes is 4194304, iters is 20, warmup_iters is 5"
    return (
        f"{command}\n{banner}\ndata_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:\n"
        + "".join(rows)
    )


def nccl(ranks=4, listed=None, collective="allreduce", halves=2, extra=("", ""), times=TIMES):
    text = "# nThread 1 nGpus 1 minBytes 1048576 maxBytes 4194304 step: 2(factor) warmup iters: 5 iters: 20\n"
    for rank in range(ranks) if listed is None else listed:
        text += f"#  Rank {rank} Group  0 Pid 7 on node{rank // 2} device  0 [0000:01:00] Some GPU\n"
    text += "#  size  count  type  redop  root" + f"  time  algbw  busbw  #wrong {extra[0]}" * halves + "\n"
    for i, time in enumerate(times):
        size = 2**20 << i
        algbw = size / time / 1e3
        half = f"  {time:.2f}  {algbw:.2f}  {algbw * COLLECTIVES[collective].bus_factor(ranks):.2f}  0{extra[1]}"
        op = "sum" if COLLECTIVES[collective].reduces else "none"
        text += f"  {size}  {size // 4}  float  {op}  -1{half * halves}\n"
    return text


def read(*texts, merge=False, **given):
    paths = [Path(f"{name}.log") for name in "abc"[: len(texts)]]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return import_logs(paths, Given(**given), merge)


def of(imported, name):
    return [getattr(row, name) for row in imported.rows]


@pytest.mark.parametrize(
    "text",
    [
        nccl(halves=1),
        nccl(extra=("i_min  i_max  i_p99  i_cv%", "  48.00  56.00  56.00  3.10")),
        nccl().replace("# ", " "),
        nccl().replace(" ", "\u00a0"),
        nccl().replace("#wrong \n", "#wrong timestamp\n").replace("0\n  ", "0  2026-03-04 10:00:00\n  "),
        nccl().replace("  sum  -1", "  sum"),
        "1" * 60_000 + "x\n" + "1" + " " * 60_000 + "x\n" + "1 " * 30_000 + "x\n" + "x" * 200_000 + "\n" + nccl(),
        nccl() + "1" * 60_000 + "\n" + " " * 60_000 + "\n",
    ],
    ids=["in place", "per iteration", "no hashes", "pasted", "time stamps", "blank root", "long lines", "long tail"],
)
def test_nccl_columns_are_read_by_their_header(text):
    imported = read(text, collective="allreduce")
    assert (of(imported, "time_us"), of(imported, "status"), imported.warnings) == (TIMES, ["ok"] * 3, [])
    assert (imported.hosts, imported.chips) == (["node0", "node1"], ["Some GPU"])


def test_noise_between_any_two_writes_changes_nothing():
    noise = [
        "", "[1,0]<stdout>:", "\x1b[0m", " 0: ", "[0] ", " 2026-03-04T10:00:00.123Z ",
        "node0:10:11 [0] NCCL INFO Launch mode Parallel\n", "3f2a:10:11 [0] NCCL INFO 8 8 channels\n",
        "[1,3]<stdout>:0ab:10:11 [3] NCCL INFO Connected\n[1,0]<stdout>:",
        "\n[2026-03-04 10:00:00] min-1:10:11 [0] net.cc:12 NCCL WARN retry 2 3\n", "[INFO] HCCL(12,x): 1 | 2\n",
    ]  # fmt: skip
    chance = random.Random(1)
    for _ in range(100):
        text = re.sub(r"(?<=  -1)|(?<=\d  0)(?=  |\n)", lambda _: chance.choice(noise), nccl())
        imported = read(text, collective="allreduce")
        assert (of(imported, "time_us"), of(imported, "status"), imported.warnings) == (TIMES, ["ok"] * 3, []), text


def test_a_message_inside_a_row_of_hccl_test():
    text = hccl().replace("26.21440 | success", "26.21440 | failed [INFO] HCCL(12,x): done")
    imported = read(text.replace("50.00", "50.00[WARNING] HCCL(1): slow\n"))
    assert (of(imported, "time_us"), of(imported, "status")) == (TIMES, ["ok", "wrong", "ok"])


@pytest.mark.parametrize(
    ("command", "given", "expected"),
    [
        (f"{COMMAND} -d bfp16 -t 1 2>&1 | tee all_reduce_test.log", {}, ("bf16", "device")),
        (f"{COMMAND} -d 'fp16' | tee all_gather_test | cut -d ' ' -f 1", {}, ("fp16", "pipelined")),
        (f'make all_reduce_test && bash -c "{COMMAND} --datatype=int8 -t1"', {}, ("int8", "device")),
        (f"Let's run {COMMAND} -dfp16  # not -d int8", {}, ("fp16", "pipelined")),
        (f"{COMMAND} -t 1\nWarning: -t is 1 but HCCL_BUFFSIZE <= 100MB , -t auto reset to 0!", {},
         ("fp32", "pipelined")),
        (f"{COMMAND} -d $DTYPE", {"dtype": "bf16"}, ("bf16", "pipelined")),
        (COMMAND, {"dtype": "bf16", "timings": ("device",)}, ("bf16", "device")),
    ],
)  # fmt: skip
def test_a_command_is_read_as_a_shell_would(command, given, expected):
    assert {(row.dtype, row.timing, row.num_devices) for row in read(hccl(command), **given).rows} == {(*expected, 8)}


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        (hccl(f"{COMMAND} -d $DTYPE"), {}, "pass --dtype"),
        (hccl(f"{COMMAND} $ARGS"), {}, "pass --dtype"),
        (hccl(f"{COMMAND} -t ${{T}}"), {}, "pass --timing"),
        (hccl(f"{COMMAND} -t 1"), {"timings": ("pipelined",)}, "says device, but --timing"),
        (hccl(), {"timings": ("device", "device")}, "2 names for 1 file"),
        (hccl(times=[50]).replace("50.00", "9" * 400), {}, "a.log:4: .*not a time"),
        (nccl().replace(" time", " cputime"), {"collective": "allreduce"}, "without -C 1"),
        (nccl(), {"collective": "reducescatter"}, "bus bandwidth is not that of reducescatter"),
        (nccl(8, collective="reducescatter"), {"collective": "allreduce"}, "bus bandwidth is not that of allreduce"),
        (nccl(listed=[3]), {"collective": "allreduce", "devices": 8}, "on 8 ranks, but on 4"),
        (nccl(1024, listed=[0, 1]), {"collective": "allreduce"}, "pass --devices"),
    ],
)
def test_a_doubt_is_refused_by_its_cause(text, given, message):
    with pytest.raises(UserError, match=message):
        read(text, **given)


@pytest.mark.parametrize("collective", ["allreduce", "allgather", "alltoall"])
@pytest.mark.parametrize("ranks", [2, 3, 8, 16])
@pytest.mark.parametrize("listed", [[], [0], [0, 1]])
def test_bus_bandwidth_gives_the_ranks_of_a_cut_list(collective, ranks, listed):
    for devices in (None, ranks):
        imported = read(nccl(ranks, listed, collective), collective=collective, devices=devices)
        assert of(imported, "num_devices") == [ranks] * 3
        assert set(of(imported, "topology_tier")) == {1 if len(listed) == ranks else None}


def test_tables_without_banners_keep_their_own_ranks():
    text = "".join(nccl(ranks, [ranks - 1]).partition("\n")[2] for ranks in (4, 8))
    assert of(read(text, collective="allreduce"), "num_devices") == [4, 4, 4, 8, 8, 8]


@pytest.mark.parametrize(
    ("time", "printed"), [(1573, "1,573"), (1.573, "1,573"), (1573.45, "1,573.45"), (50.5, "50,50")]
)
def test_bandwidth_settles_what_a_comma_means(time, printed):
    assert of(read(hccl(times=[time]).replace(f" {time:.2f} ", f" {printed} ")), "time_us") == [time]


@pytest.mark.parametrize(
    "text",
    [
        hccl().replace("80.00", "8.00"), hccl().replace("80.00", "inf"), hccl().replace("26.21440 | success", "26"),
        hccl().replace("\n2097152", "\n" + "2" * 5000), hccl().replace("\n2097152", "\nx2097152"),
        nccl(2).replace("80.00", "8.00"), nccl(2).replace("-1  80.00  26.21  26.21  0  80.00  26.21  26.21  0", "-1"),
    ],
    ids=range(7),
)  # fmt: skip
def test_a_bad_row_is_named_and_the_rest_imported(text):
    imported = read(text, collective="allreduce")
    line = 5 if "data_size" in text else 6
    assert of(imported, "time_us") == [50, 140]
    assert [warning.partition(" left out")[0] for warning in imported.warnings] == [f"a.log:{line}:"]


def test_a_failed_footer_marks_rows_wrong():
    footer = "# Out of bounds values : 6 FAILED\n"
    assert of(read(nccl().replace("#wrong", "error") + footer, collective="allreduce"), "status") == ["wrong"] * 3
    assert of(read(nccl()[:-2] + "6\n" + footer, collective="allreduce"), "status") == ["ok", "ok", "wrong"]


def test_settings_that_differ_make_curves():
    modes = read(hccl(f"HCCL_BUFFSIZE=512 {COMMAND} -a aiv"), hccl(f"HCCL_BUFFSIZE=512 {COMMAND} -a aicpu"))
    assert of(modes, "env")[::3] == ["HCCL_OP_EXPANSION_MODE=AIV", "HCCL_OP_EXPANSION_MODE=AI_CPU"]
    ring = "mpirun -x NCCL_ALGO=Ring -x NCCL_TOKEN=abc all_reduce_perf\n" + nccl()
    tree = "export NCCL_ALGO=Tree\n" + nccl()
    assert of(read(ring, tree, collective="allreduce"), "env")[::3] == ["NCCL_ALGO=Ring", "NCCL_ALGO=Tree"]
    assert of(read(ring, ring), "env") == [""] * 3


def test_repeats_far_apart_are_merged_only_when_asked():
    slow = hccl(times=[200, 320, 560])
    apart = read(slow, hccl(), hccl())
    assert [(row.time_us, row.rounds, row.env) for row in apart.rows[::3]] == [
        (200, 1, "log=a.log:2"), (50, 2, "log=b.log:2"),
    ]  # fmt: skip
    assert "--merge-repeats" in apart.warnings[0]
    timed = read(slow, hccl(), timings=("pipelined", "device"))
    assert (of(timed, "timing")[::3], of(timed, "env"), timed.warnings) == (["pipelined", "device"], [""] * 6, [])
    assert [(row.time_us, row.noisy) for row in read(slow, hccl(), merge=True).rows[:1]] == [(125, True)]


def test_a_log_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(log_tables, "MAX_ROWS", 2)
    with pytest.raises(UserError, match="limit of 2 rows"):
        read(hccl())


@pytest.mark.parametrize("data", [b"plain text", gzip.compress(hccl().encode())[:-20]], ids=["not gzip", "cut"])
def test_a_damaged_archive_is_named(data):
    Path("log.gz").write_bytes(data)
    with pytest.raises(UserError, match=r"log\.gz: .*damaged"):
        import_logs([Path("log.gz")], Given())


def test_the_command_imports_what_it_can():
    Path("a.gz").write_bytes(gzip.compress(hccl("# 第二台机器\n" + COMMAND).encode("gbk")))
    Path("b.log").write_text(hccl(), encoding="utf-16")
    Path("died.log").write_text(hccl().partition("data_size")[0])
    done = bench("import a.gz b.log died.log --timing pipelined,device,device --out run")
    assert column(results(), "timing") == ["pipelined"] * 3 + ["device"] * 3
    assert "warning: died.log:2: a run starts here" in done.err


def test_a_run_on_the_cpu_is_not_filed_under_an_npu():
    assert of(read(hccl("hccl-bench hccl-test all_reduce_test --backend gloo"), devices=2), "backend") == ["gloo"] * 3
    said = "backend gloo on the CPU: as asked\n"
    assert of(read(said + hccl() + hccl(f"{COMMAND} -d fp16")), "backend") == ["gloo"] * 3 + ["hccl"] * 3
    assert of(read(hccl().replace("check_result:\n", f"check_result:\n{said}")), "backend") == ["gloo"] * 3
    assert "run on the CPU" in refused("import a.log --device-name ATLAS_800_A3_752T_128G_DIE")
    bench("import a.log --out run")
    assert "CPU_GLOO" in refused("db add run --device-name ATLAS_800_A3_752T_128G_DIE")


@pytest.mark.skipif(not FAULTS.is_dir(), reason="needs the sample files")
@pytest.mark.parametrize(
    ("names", "given", "field", "expected"),
    [
        ("glued_failed.log", FLAGS, "status", ["ok", "wrong", "ok"]),
        ("hccl_tee.log", {}, "timing", ["device"] * 3),
        ("per_iteration.log", {}, "status", ["ok"] * 3),
        ("old_out_of_bounds.log", {}, "status", ["wrong"] * 3),
        ("rank_list_cut.log", {}, "num_devices", [8] * 3),
        ("stand_in_on_cpu.log", {}, "backend", ["gloo"] * 2),
        ("hccl_t0.log hccl_t1.log", FLAGS, "time_us", [200, 320, 560, *TIMES]),
        ("hccl_two_modes.log", {}, "time_us", [*TIMES, 200, 320, 560]),
        ("two_settings.log", {}, "env", ["NCCL_ALGO=Ring"] * 3 + ["NCCL_ALGO=Tree"] * 3),
        ("two_tables_no_banner.md", {"collective": "allreduce"}, "num_devices", [4, 4, 4, 8, 8, 8]),
        ("tags_inside_rows.log", {}, "time_us", TIMES),
        ("info_inside_one_row.log", {}, "time_us", TIMES),
        ("no_hash_marks.log", {}, "time_us", TIMES),
        ("rccl_in_place_only.log", {}, "time_us", TIMES),
        ("hccl_bus_column.log", {}, "time_us", TIMES),
        ("suite_with_gather.log", {"collective": "allgather"}, "time_us", [100, 200, 300]),
        ("suite_with_hypercube.log", {}, "collective", ["allreduce"] * 3),
        ("old_in_place_sendrecv.log", {}, "status", ["ok"] * 2),
        ("good.log job_died.log", {}, "time_us", TIMES),
    ],
)
def test_sample_logs(names, given, field, expected):
    assert of(import_logs([FAULTS / name for name in names.split()], Given(**given)), field) == expected


def announced(program, **table):
    return f"# Collective test starting: {program}\n{nccl(**table)}# Collective test concluded: {program}\n"


@pytest.mark.parametrize("given", [{}, {"collective": "allgather"}])
@pytest.mark.parametrize(
    ("program", "other"),
    [
        ("gather_perf", announced("gather_perf", collective="allgather", times=[55, 88, 150])),
        ("all2all_perf_mpi", announced("all2all_perf_mpi", collective="allgather")),
        ("hypercube_perf", "mpirun -np 4 ./build/hypercube_perf -g 1 -b 1M\n" + nccl(collective="sendrecv")),
        ("gather_test", hccl("mpirun -n 8 ./bin/gather_test -p 8 --minbytes=1M")),
    ],
    ids=range(4),
)
def test_an_unknown_program_is_named_and_never_merged(program, other, given):
    known = announced("all_gather_perf", collective="allgather")
    for text in (known + other, other + known):
        imported = read(text, **given)
        assert (of(imported, "time_us"), of(imported, "rounds")) == (TIMES, [1] * 3)
        assert [f"left out this run of {program}," in warning for warning in imported.warnings] == [True]
    with pytest.raises(UserError, match=f"{program}, a program that"):
        read(other, **given)


@pytest.mark.parametrize(
    "line", ["cd tools/hccl_test", "./run_perf -b 1M", "./nccl_test -b 8", "conda activate my_test"]
)
def test_a_folder_or_a_wrapper_is_no_unknown_program(line):
    imported = read(f"{line}\n{nccl()}", collective="allreduce")
    assert (of(imported, "time_us"), imported.warnings) == (TIMES, [])


def test_a_root_shows_that_an_unnamed_run_is_no_allgather():
    with pytest.raises(UserError, match="have a root, which allgather has not"):
        read(nccl(collective="allgather").replace("  -1", "  0"), collective="allgather")


@pytest.mark.parametrize(("collective", "status"), [("sendrecv", "ok"), ("alltoall", "ok"), ("allgather", "wrong")])
def test_an_in_place_error_counts_only_where_nccl_tests_count_it(collective, status):
    table = nccl(collective=collective).replace("#wrong", "error")
    assert of(read(table.replace("  0\n", "  2e+02\n"), collective=collective), "status") == [status] * 3
    assert of(read(table.replace("  0  50", "  2e+02  50"), collective=collective), "status") == ["wrong", "ok", "ok"]
