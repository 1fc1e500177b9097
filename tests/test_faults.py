"""Ranks that die or hang, signals, full disks, and resuming."""

import json
import resource
import signal
import time
from pathlib import Path

import pytest

from tests.support.product import (
    ONCE,
    bench,
    column,
    fault,
    finish,
    journal_has,
    refused,
    results,
    start,
    table,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("no_process_left")

SWEEP = f"run allreduce --devices 3 --sizes 1K,2K,4K {ONCE} --out run"
ENDLESS = "run allreduce --devices 1,2 --sizes 1K -n 20000 --rounds 3 -w 0 --out run"


def info():
    return json.loads(Path("run/run.json").read_text())


@pytest.mark.parametrize(
    ("kind", "words"),
    [("kill", "was killed by SIGKILL"), ("stop", "stopped responding"), ("stuck", "is stuck"), ("raise", "injected")],
)
@pytest.mark.cold_start
def test_a_bad_rank_is_named_and_finished_rows_are_kept(kind, words):
    process = start(f"{SWEEP} --timeout 3", env=fault(f"{kind}:1:2048"))
    wait_until(journal_has('"ok"'))
    since = time.monotonic()
    (error,) = [line for line in finish(process, 3).err.splitlines() if line.startswith("error")]
    assert time.monotonic() - since < 3 + 10
    assert error.startswith(f"error: rank 1 on {info()['hosts'][0]} ") and words in error
    assert "allreduce bf16 sum, 3 devices, tier 1 (intra_host), 2K" in error
    assert column(results(), "status") == ["ok", "failed", "failed"]
    assert (info()["status"], info()["exit_code"]) == ("failed", 3)


def test_keep_going_passes_the_crash_and_resume_fills_it_in():
    bench(f"{SWEEP} --keep-going", code=3, env=fault("kill:2:2048"))
    before = results()
    assert column(before, "status") == ["ok", "failed", "ok"]
    with open("run/journal.jsonl", "a") as journal:
        journal.write('{"type":"rows","rows":[{"collec')
    assert "not hccl" in refused("resume run --backend hccl")
    assert "HCCL_BUFFSIZE=7" in refused("resume run", env={"HCCL_BUFFSIZE": "7"})
    assert "measuring 1 case" in bench("resume run").err
    assert column(results(), "status") == ["ok"] * 3 and [results()[0], results()[2]] == [before[0], before[2]]
    assert (info()["status"], info()["exit_code"]) == ("complete", 0)
    (filed,) = Path("results/db").rglob("hcom_*.csv")
    assert len(table(filed.read_text())) == 3
    assert "measuring 0 cases" in bench("resume run").err


def test_an_error_on_every_rank_fails_only_its_case():
    bench(SWEEP, code=3, env=fault("raise:all:2048"))
    assert column(results(), "status") == ["ok", "failed", "ok"] and "injected" in results()[1]["reason"]


def test_a_crash_in_teardown_costs_nothing():
    done = bench(f"run allreduce --devices 2,3 --sizes 1K {ONCE} --out run", env=fault("teardown:all:0"))
    assert column(results(), "status") == ["ok", "ok"] and "nothing measured is lost" in done.err


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 3), (signal.SIGKILL, -9)])
@pytest.mark.cold_start
def test_signals_leave_no_rank_and_lose_no_finished_case(number, code):
    process = start(ENDLESS)
    wait_until(journal_has('"ok"'))
    assert "another hccl-bench is writing" in refused("resume run")
    process.send_signal(number)
    finish(process, code)
    assert column(table(bench("report run --format csv").out), "status") == ["ok", "failed"]
    assert info()["status"] == ("running" if number == signal.SIGKILL else "interrupted")


def test_a_journal_that_cannot_grow_ends_the_run_and_resumes():
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    done = bench(f"run allreduce -b 1K -e 40K -i 1K {ONCE} --out run --no-db", code=3, preexec_fn=small_files)
    kept = [row for row in results() if row["status"] == "ok"]
    assert "cannot write run/journal.jsonl" in done.err and 5 < len(kept) < 40
    bench("resume run")
    assert results()[: len(kept)] == kept and column(results(), "status") == ["ok"] * 40
