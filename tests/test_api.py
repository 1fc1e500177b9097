"""The Python interface."""

import json
import os
import pkgutil
import signal
import threading
from pathlib import Path

import pandas as pd
import pytest

import hccl_bench
from hccl_bench.cases.result import unmeasured
from hccl_bench.store.run_record import read_record
from tests.support.decoders import write_config
from tests.support.made_up import straight, write_run
from tests.support.product import ROOT, SHARED, bench, fault, journal_has, needs_shared, wait_until
from tests.support.surveys import file_a3

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def test_a_sweep_runs_in_a_thread_and_its_samples_give_its_times(capfd, no_process_left):
    frames = []
    options = {"sizes": ["1K", 4096], "devices": range(2, 4), "iters": 2, "rounds": 3, "no_db": True}
    options |= {"out": Path("run"), "tags": {"rack": 7, "api_token": "hunter2"}, "env": {"A": [1]}}
    thread = threading.Thread(target=lambda: frames.append(hccl_bench.run(["allreduce"], **options)))
    thread.start()
    thread.join()
    (frame,) = frames
    assert list(frame.status) == ["ok"] * 4 and list(frame.num_devices) == [2, 2, 3, 3]
    assert set(frame.tag_rack) == {"7"} and set(frame.env_A) == {"1"} and frame.attrs["folder"] == "run"
    assert "hunter2" not in Path("run/run.json").read_text()
    assert capfd.readouterr().out == ""
    samples = hccl_bench.load("run", samples=True)
    slowest = samples.groupby(["num_devices", "size_bytes", "round"]).time_us.max()
    assert list(slowest.groupby(["num_devices", "size_bytes"]).median()) == pytest.approx(list(frame.time_us), rel=1e-3)


def test_a_fault_is_an_exception_and_signal_handlers_come_back(monkeypatch, no_process_left):
    for name, value in fault("kill:1:4096").items():
        monkeypatch.setenv(name, value)
    before = [signal.getsignal(number) for number in SIGNALS]
    with pytest.raises(hccl_bench.Fault, match=r"rank 1.*the run folder is run"):
        hccl_bench.run("allreduce", sizes="4K", no_db=True, out="run")
    with pytest.raises(hccl_bench.UserError, match="did you mean 'sizes'"):
        hccl_bench.run("allreduce", size="4K")
    assert [signal.getsignal(number) for number in SIGNALS] == before


def test_sigterm_ends_a_sweep_and_then_reaches_the_caller_s_own_handler(monkeypatch, no_process_left):
    for name, value in fault("stuck:1:8192").items():
        monkeypatch.setenv(name, value)

    def terminate():
        wait_until(journal_has('"rows"'))
        os.kill(os.getpid(), signal.SIGTERM)

    heard = []
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(read_record(Path("run")).status))
    threading.Thread(target=terminate, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt, match="SIGTERM"):
            hccl_bench.run("allreduce", sizes="1K,8K", iters=1, rounds=1, no_db=True, out="run")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard == ["interrupted"]


def test_columns_have_proper_dtypes_even_when_empty():
    write_run("a", "allreduce,broadcast", sizes="1K")
    for frame in (hccl_bench.load("a"), hccl_bench.run("allreduce", dry_run=True)):
        kinds = frame.dtypes.astype(str)
        assert list(kinds[["size_bytes", "root", "time_us", "p99_us", "noisy"]]) == [
            *("int64", "Int64", "float64", "float64", "bool")
        ]
        assert pd.api.types.is_string_dtype(frame.collective) and str(frame.started.dt.tz) == "UTC"


def test_the_first_release_s_runs_load_with_their_samples():
    for run in (ROOT / "tests/fixtures/v1").glob("**/run.json"):
        rows, samples = (hccl_bench.load(run.parent, samples=wanted) for wanted in (False, True))
        journalled = run.with_name("journal.jsonl").read_text().count('"type":"round"')
        case = ["collective", "dtype", "num_devices", "size_bytes", "algorithm", "env", "groups", "skew", "cache"]
        assert len(rows) > 0
        assert len(samples[[*case, "reduce_op", "topology_tier", "round"]].drop_duplicates()) == journalled


def test_compare_gives_each_curve_its_worst_verdict():
    def fail_broadcast(rows):
        return [unmeasured(row, "failed", "hung") if row.collective == "broadcast" else row for row in rows]

    everything = "allreduce,allgather,broadcast"
    write_run("a", everything, noise=0.01)
    write_run(
        "b", everything, lambda c: straight(c) * (2 if c.collective == "allgather" else 1), 0.01, edit=fail_broadcast
    )
    curves = hccl_bench.compare("a", [Path("b")]).set_index("collective")
    assert curves.verdict.to_dict() == {"allreduce": "same", "allgather": "slower", "broadcast": "failed"}
    assert curves.ratio["allgather"] == pytest.approx(2, rel=0.05) and curves.attrs["outcome"] == "regression"


def same_rows(frame, printed):
    records = json.loads(frame.to_json(orient="records", double_precision=9))
    return records == printed and list(frame) == list(printed[0])


def test_model_gives_the_rows_of_the_command_and_its_totals(capfd):
    file_a3("2")
    config = write_config("llama-8b")
    frame = hccl_bench.model(config, engine="vllm-ascend", tp=[2, 4], tokens=8, db=Path("results/db"))
    assert capfd.readouterr() == ("", "")
    done = bench(f"model {config} --engine vllm-ascend --tp 2,4 --tokens 8 --db results/db --format json", code=1)
    assert same_rows(frame, json.loads(done.out)) and frame.time_us.isna().tolist() == list(frame.tp == 4)
    assert [step["step_us"] for step in frame.attrs["steps"]] == [pytest.approx(frame.step_us.sum()), None]
    assert hccl_bench.model(config).pipe(lambda silent: silent.empty and list(silent) == list(frame))
    assert hccl_bench.model(config, transfer="kv", context=1024, tp=8).total_bytes[0] == 128 << 20
    for options, message in (({"token": 2}, "did you mean 'tokens'"), ({"sequence_parallel": "no"}, "True or False")):
        with pytest.raises(hccl_bench.UserError, match=message):
            hccl_bench.model(config, **options)


def test_query_gives_the_rows_of_the_command_and_a_miss_is_a_row():
    file_a3("2")
    frame = hccl_bench.query(Path("results/db"), "AllReduce", [1024, "3M"], 2)
    done = bench("db query results/db --collective allreduce --sizes 1K,3M --devices 2 --format json")
    assert same_rows(frame, json.loads(done.out)) and frame.time_us[0] == 21
    missed = hccl_bench.query("results/db", "allreduce", "1M", devices=4)
    assert list(missed.method) == ["miss"] and missed.time_us.dtype == "float64" and missed.time_us.isna().all()


@needs_shared
def test_profile_gives_the_rows_and_the_verdict_of_the_command():
    frame = hccl_bench.profile(SHARED / "profiles/level1_text")
    bench(f"profile {SHARED}/profiles/level1_text --output p.json", code=None)
    written = json.loads(Path("p.json").read_text())
    assert same_rows(frame, written["rows"]) and frame.attrs["verdict"]["kind"] == written["verdict"]["kind"] == "idle"


def test_no_subpackage_hides_a_function():
    assert not {each.name for each in pkgutil.iter_modules(hccl_bench.__path__)} & set(hccl_bench.__all__)
