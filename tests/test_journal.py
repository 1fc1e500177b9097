"""Reopening a run whose journal is lost or damaged, and waiting for the database's lock."""

import contextlib
import json
import shlex
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from filelock import FileLock

from hccl_bench.base.csv_table import format_csv
from hccl_bench.base.errors import UserError
from hccl_bench.cases.result import COLUMNS, unmeasured
from hccl_bench.store.past_runs import read_past_runs
from hccl_bench.store.rows import rows_of
from hccl_bench.store.run_folder import read_plan, read_run, replay
from hccl_bench.store.run_record import read_record
from hccl_bench.store.run_writer import RunWriter
from tests.support.made_up import plan_for, timed_rows, write_run
from tests.support.product import ONCE, ROOT, bench, column, finish, results, start, wait_until

RUN, JOURNAL = Path("run"), Path("run/journal.jsonl")


def reopened():
    writer = RunWriter.reopen(RUN)
    writer.begin()
    writer.record([])
    writer.end("complete", 0)
    return writer.results()


@pytest.mark.parametrize("left", [None, "", "garbage\n"])
def test_a_complete_run_outlives_its_journal(left):
    write_run(RUN, sizes="1K,4K", edit=lambda rows: [*rows, replace(rows[0], size_bytes=2048, refined=True)])
    before = Path("run/results.csv").read_text()
    JOURNAL.unlink()
    if left is not None:
        JOURNAL.write_text(left)
    assert [row.status for row in reopened()] == ["ok"] * 3 and Path("run/results.csv").read_text() == before
    Path("run/results.csv").unlink()
    assert [row.status for row in read_run(RUN).rows] == ["ok"] * 3  # the journal has them again


def test_the_only_copy_is_not_overwritten_when_it_cannot_be_read():
    write_run(RUN, sizes="1K")
    JOURNAL.unlink()
    Path("run/results.csv").write_text("my notes\n")
    with pytest.raises(UserError, match="restore either from a copy"):
        reopened()
    assert Path("run/results.csv").read_text() == "my notes\n"


@pytest.mark.parametrize("end", [b'{"type":"rows","ro\n', b"\0\0\xff\n\n", b'{"ty\n{"type":"ro', b'{"type":"ro'])
def test_a_garbled_end_is_dropped(end):
    shutil.copytree(ROOT / "tests/fixtures/v1/run", RUN)
    whole = JOURNAL.read_bytes()
    JOURNAL.write_bytes(whole + end)
    assert reopened() == reopened() == read_run(ROOT / "tests/fixtures/v1/run").rows
    assert JOURNAL.read_bytes() == whole + b'{"type":"rows","rows":[]}\n' * 2


def test_any_bad_field_is_one_clear_error():
    write_run(RUN, sizes="1K")
    plan, (row,) = read_plan(RUN, read_record(RUN)), json.loads(JOURNAL.read_text())["rows"]
    changes = [(name, value) for name in COLUMNS for value in ({}, [[1]], float("nan"), 10**400)]
    changes += [(name, -1) for name in ("num_devices", "size_bytes", "time_us", "ci_low_us", "calls", "checked", "env")]
    changes += [(name, "x") for name in COLUMNS if name not in ("reason", "tier_name", "expansion", "metrics")]
    changes += [("collective", "allredvce"), ("time_us", None), ("time_us", 0), ("time_us", True), ("size_bytes", 7)]
    records = [{"type": "rows", "rows": [row | {name: value}]} for name, value in changes]
    records += [5, None, [], {}, {"type": []}, {"type": "rows"}, {"type": "rows", "rows": [3]}]
    for record in [*records, {"type": "rows", "rows": [{}]}]:
        JOURNAL.write_text(json.dumps(record) + "\n")
        with pytest.raises(UserError, match=r"journal.jsonl:1: a damaged line \(.+\); delete it"):
            replay(RUN, plan)


@pytest.mark.parametrize(
    ("column", "value", "taken"),
    [
        ("launch_us", -1.0, True),
        ("hidden", -0.5, True),
        ("time_us", -1.0, False),
        ("size_bytes", 0, False),
        ("topology_tier", -1, False),
        ("dtype", "bf17", False),
        ("status", "fine", False),
    ],
)
def test_the_journal_the_table_and_a_history_take_the_same_rows(column, value, taken):
    (row,) = read_run(write_run(RUN, sizes="1K")).rows
    data = row.as_data() | {column: value}
    (RUN / "results.csv").write_text(format_csv([COLUMNS, data.values()]))
    readers = (
        lambda: rows_of({"type": "rows", "rows": [data]}),
        lambda: read_run(RUN),
        lambda: read_past_runs(RUN, {}),
    )
    for read in readers:
        with contextlib.nullcontext() if taken else pytest.raises(UserError, match=column):
            read()


@pytest.mark.parametrize("later", ["ok", "failed", "skipped", "planned"])
def test_no_later_result_replaces_a_wrong_one(later):
    plan = plan_for("allreduce", sizes="1K", out="run")
    (right,) = timed_rows(plan)
    wrong = replace(right, status="wrong", reason="rank 1")
    writer = RunWriter.create(plan, "run", {})
    writer.record([wrong])
    writer.record([right if later == "ok" else unmeasured(right, later)])
    writer.end("complete", 1)
    assert read_run(RUN).rows == reopened() == [wrong]
    Path("run/results.csv").unlink()
    assert read_run(RUN).rows == [wrong]


def ends_on_ctrl_c(process):
    process.send_signal(signal.SIGINT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    return process.returncode is not None


def test_ctrl_c_ends_the_wait_for_the_lock(no_process_left):
    folder = Path("my db/CPU_GLOO/hccl/v1")
    folder.mkdir(parents=True)
    with FileLock(folder / ".lock"):
        process = start(shlex.split(f"run allreduce --sizes 1K {ONCE} --out run --db 'my db' --cann-version 1"))
        # Signals are ignored from before the run is marked complete until the wait begins.
        wait_until(lambda: (RUN / "run.json").exists() and read_record(RUN).status == "complete")
        wait_until(lambda: not psutil.Process(process.pid).children())
        time.sleep(0.3)
        wait_until(lambda: ends_on_ctrl_c(process), 30)
        error = finish(process, 130).err.splitlines()[-1]
    assert "waiting for the lock" in error and column(results(), "status") == ["ok"]
    assert not list(folder.glob("hcom_*"))
    bench(shlex.split(error.partition("with: hccl-bench ")[2]))
    assert list(folder.glob("hcom_*"))
