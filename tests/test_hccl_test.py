import re
import signal
import subprocess
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.hccl_test import buffer_bytes, expansion_mode, sweep_values
from tests.support.launchers import launcher_command
from tests.support.product import bench, column, fault, finish, refused, results, start

ROW = r"[\d ]{17} \| [\d. ]{14} \| [\d. ]{20} \| "


def test_sizes_follow_hccl_test():
    gather, reduce, exchange = (COLLECTIVES[name] for name in ("allgather", "allreduce", "alltoall"))
    assert sweep_values(gather, 6, 8192, 40000, None, 2) == (8190, 39996, [8190, 16380, 32760])
    assert sweep_values(gather, 6, 64 << 20, 64 << 20, None, None)[2] == [67107840]
    assert sweep_values(reduce, 6, 1000, 2000, None, None)[2] == list(range(1000, 2001, 100))
    assert [buffer_bytes(c, 4, 6, 8190) for c in (reduce, gather, exchange)] == [8192, 8208, 9216]


def test_accelerator_modes():
    assert [expansion_mode(None, family, False) for family in ("950", "A3")] == ["CCU_SCHED", ""]
    assert expansion_mode(None, "950", True) == "" and expansion_mode("aicpu_ts", "950", False) == "AICPU_TS"
    with pytest.raises(UserError, match="-a ccu_ms"):
        expansion_mode("ccu_ms", "A2", False)


def test_the_banner_and_table_and_a_run_folder():
    done = bench("hccl-test all_gather_test -b 8K -e 32K -f 2 -d bfp16 -p 3 -r 1 --backend gloo --out run")
    banner, header, *lines = done.out.splitlines()
    assert banner == "the minbytes is 8190, maxbytes is 32766, iters is 20, warmup_iters is 10"
    assert header == "data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:"
    assert all(re.fullmatch(ROW + "success", line) for line in lines) and len(lines) == 3
    size, time, bandwidth, _ = lines[0].split("|")
    assert float(time) == pytest.approx(float(results()[0]["rank_times_us"].split()[1]), abs=0.006)
    assert float(bandwidth) == pytest.approx(int(size) / float(time) / 1e3, abs=1e-4)
    Path("log").write_text(done.out)
    bench("import log --collective allgather --dtype bf16 --devices 3 --out back")
    assert column(results("back"), "size_bytes") == column(results(), "size_bytes")


def test_a_failed_check_on_another_rank_shows_and_exits_1():
    done = bench("hccl-test all_reduce_test -b 4K -e 4K --backend gloo", code=1, env=fault("corrupt:1:4096"))
    assert re.fullmatch(ROW + "failed", done.out.splitlines()[-1])


def test_shims_run_under_mpirun():
    bench("hccl-test --install-shims bin --backend gloo")
    assert len(list(Path("bin").iterdir())) == 11
    command = [*launcher_command("mpich"), "./bin/reduce_scatterv_test", "-b", "1K", "-e", "1K", "-p", "2", "-c", "0"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(lines) == 3 and re.fullmatch(ROW + "NULL", lines[2])
    Path("bin/scatter_test").write_bytes(b"\x7fELF")
    assert "was not written by --install-shims" in refused("hccl-test --install-shims bin")


@pytest.mark.parametrize("flag", ["-z 1", "-m 1", "-s 1", "-t 1", "-a aiv_only"])
def test_what_cannot_be_honoured_is_refused_by_name(flag):
    assert flag in refused(f"hccl-test all_reduce_test {flag} --backend gloo")


def test_it_does_not_fall_back_to_the_cpu():
    assert "--backend gloo" in refused("hccl-test all_reduce_test")


def test_a_soak_repeats_until_interrupted(no_process_left):
    process = start("hccl-test broadcast_test -b 1K -e 1K -i 0 --backend gloo --out run")
    lines = [process.stdout.readline() for _ in range(8)]
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert all(line.startswith("1024 ") for line in lines[2:]) and column(results(), "status") == ["ok"]
