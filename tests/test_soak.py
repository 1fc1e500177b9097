"""A soak checks every call, and tells when, where and in which case something went wrong."""

import gc
import json
import re
import signal
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import pytest

import hccl_bench
from hccl_bench.base.errors import UserError
from hccl_bench.documents.document import Plot
from hccl_bench.documents.formats import as_text
from hccl_bench.job.observer import Observer
from hccl_bench.measure.loop import Loop, case_sets
from hccl_bench.measure.ranks import RankFault
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.scenario import adapt_to_soak, resolve_request
from hccl_bench.soak.diary import EVENTS_A_MINUTE, CaseTally, SoakDiary
from hccl_bench.soak.page import soak_blocks, soak_document
from hccl_bench.soak.turns import Soak
from hccl_bench.store.run_folder import read_run
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.store.soak_log import read_soak
from hccl_bench.sweep.resume import stored_request
from hccl_bench.timing.soak import SoakReport, StallFinder
from tests.support.made_up import A3, CPU, ClockedRanks, plan_for, write_run
from tests.support.product import bench, column, fault, finish, refused, results, start, wait_until
from tests.support.rig import true_us, with_fault


class SoakedRanks(ClockedRanks):
    """`clock(case, now)` gives each call's seconds, by which `now` advances."""

    now, calls, wrong = 0.0, 0, False

    def ask(self, groups, doing, command, /, **arguments):
        if command != "soak":
            return super().ask(groups, doing, command, **arguments)
        times = [self.clock(arguments["workload"]["case"], self.now)] * arguments["checks"]
        self.now, self.calls = self.now + sum(times), self.calls + len(times)
        report = {"times": times, "cycles": times, "waits": [0] * len(times)}
        wrong = [(call, "bad") for call in range(len(times)) if self.wrong]
        return {rank: report | {"wrong": wrong if rank == 1 else []} for group in groups for rank in group}


def soak(ranks, out="run", **flags):
    """On the ranks' clock, so that hours take moments."""
    plan = make_plan(adapt_to_soak(resolve_request("allreduce", {"sizes": "1K", "out": out} | flags)), CPU, None)
    writer = RunWriter.create(plan, "soak", {})
    diary = SoakDiary(writer, plan.options.soak, Observer(), lambda: ranks.now)
    listener = SimpleNamespace(finished=lambda rows: (soaking.ended(rows), diary.ended(rows)), note=lambda text: None)
    soaking = Soak(Loop(plan, ranks, listener), plan.options.soak, diary, lambda: ranks.now)
    soaking.run(case_sets(plan.cases))
    diary.close()
    writer.end("complete", 0)
    return read_run(writer.folder)


def test_the_journal_is_bounded_when_every_call_is_wrong():
    ranks = SoakedRanks(lambda *_: 0.01)
    ranks.wrong = True
    run = soak(ranks, soak="10m")
    assert run.rows[0].status == "wrong" and run.rows[0].reason.startswith(f"{ranks.calls:,} of {ranks.calls:,} calls")
    assert soak_document(run).data["wrong"] == ranks.calls > 59_000
    assert 10 * EVENTS_A_MINUTE <= read_soak(run.path).counts["wrong"] <= 11 * EVENTS_A_MINUTE
    assert Path("run/journal.jsonl").stat().st_size < 10 * 12_000


def test_the_log_names_curves_by_key_so_their_titles_may_change():
    ranks = SoakedRanks(lambda *_: 0.01)
    ranks.wrong = True
    run = soak(ranks, soak="5s", dtype="bf16,int8")
    before, journal = as_text(soak_document(run)), Path("run/journal.jsonl")
    journal.write_text(re.sub(r'"(curve|case)":"[^"]*"', r'"\1":"another title"', journal.read_text()))
    assert as_text(soak_document(run)) == before and before.count("Calls of allreduce") == 2


def test_memory_stays_flat():
    used = {}

    def clock(case, now):
        if (minute := int(now // 60)) in (2, 9) and minute not in used:
            gc.collect()  # also empties Python's free lists
            used[minute] = tracemalloc.get_traced_memory()[0]
        return 0.02 + now % 1 / 100

    tracemalloc.start()
    try:
        soak(SoakedRanks(clock), soak="10m")
    finally:
        tracemalloc.stop()
    assert used[9] - used[2] < 60_000  # keeping each call's time would take 130,000 bytes or more


def test_throttling_shows_as_drift_and_is_no_stall():
    run = soak(SoakedRanks(lambda case, now: 0.065 if now > 400 else 0.05), soak="10m", sizes="1K,2K")
    document = soak_document(run)
    (table,) = [block for block in document.blocks if hasattr(block, "rows")]
    assert [row[-1] for row in table.rows] == ["+30%", "+30%"] and document.data["stalls"] == 0
    assert run.rows[0].time_us == pytest.approx(50_000, rel=0.003) and run.rows[0].timing == "isolated"
    assert run.rows[0].p99_us == pytest.approx(65_000, rel=0.003)
    (plot,) = [block for block in soak_blocks(run) if isinstance(block, Plot)]
    assert plot.draw().startswith("<svg")
    assert soak_blocks(read_run(write_run("other"))) == []


def test_groups_take_turns_and_every_case_runs_however_short_the_soak():
    ranks = SoakedRanks(lambda *_: 0.25)
    soak(ranks, soak="20m", devices="2,3")
    assert ranks.commands.count("open") == 4 and ranks.now == pytest.approx(1200, abs=1)
    assert [row.status for row in soak(ranks, "short", soak="0.1s", devices="2,3", sizes="1K,2K").rows] == ["ok"] * 4


def test_with_keep_going_a_case_comes_back_after_a_crash_unless_it_never_works():
    crashes = [10, 20]

    def clock(case, now):
        if case["size_bytes"] == 2048 or (crashes and now > crashes[0] and crashes.pop(0)):
            raise RankFault("rank 1 died")
        return 0.05

    ranks = SoakedRanks(clock)
    run = soak(ranks, soak="30s", sizes="1K,2K", keep_going=True)
    assert [row.status for row in run.rows] == ["failed", "failed"] and run.rows[0].reason.endswith("rank 1 died")
    assert ranks.now >= 30 and soak_document(run).data["faults"] == 3


def report(slow_call=None, slow_cycle=None, wait=0.0):
    each = SoakReport([0.001] * 20, [], [0.002] * 20, [0.0] * 20)
    if slow_call:
        each.times[slow_call] = 1
    each.cycles[slow_cycle], each.waits[slow_cycle] = 1, wait
    return each


@pytest.mark.parametrize(
    ("reports", "late"),
    [
        ([report(7, 7, wait=0.9), report(7, 7)], [1]),  # it entered the call late
        ([report(None, 7, wait=0.9), report(None, 7)], [1]),  # it was held up between two calls
        ([report(None, 8, wait=0.9), report(7, 7)], [1]),  # it froze as the call ended
        ([report(7, 7, wait=0.9), report(7, 7, wait=0.8)], []),  # the link was at fault
    ],
)
def test_a_stall_is_found_once_and_blamed_on_the_rank_that_did_not_wait(reports, late):
    assert [(stall.call, stall.late) for stall in StallFinder().find(dict(enumerate(reports)))] == [(7, late)]


@pytest.mark.parametrize("flag", [{"check": "0"}, {"timing": "graph"}, {"refine": "5"}, {"db": "x"}, {"rounds": "3"}])
def test_options_that_a_soak_cannot_honour_are_refused(flag):
    with pytest.raises(UserError, match=f"--{min(flag)} does not go with --soak"):
        hccl_bench.run("allreduce", soak="1s", dry_run=True, **flag)


def test_a_soak_is_neither_resumed_nor_filed_and_a_damaged_line_is_named():
    run = soak(SoakedRanks(lambda *_: 0.1), soak="3s")
    with pytest.raises(UserError, match="is a soak"):
        stored_request(run.path, {})
    assert "is a soak" in refused("db add run")
    journal = Path("run/journal.jsonl")
    journal.write_text(journal.read_text().replace('"wrong":0', '"wrong":"none"', 1))
    with pytest.raises(UserError, match=r"journal\.jsonl:1: a damaged line"):
        soak_blocks(run)


def test_rare_faults_are_caught_and_ctrl_c_keeps_everything(no_process_left):
    faults = fault("corrupt:1:1024,idle:all:2048,pause:1:4096,stale:0:8192") | {"FAULT_EVERY": "30"}
    process = start("run allreduce --sizes 1K,2K,4K,8K,16K -n 10 --soak 1h --out run", faults)
    journal = Path("run/journal.jsonl")
    wait_until(lambda: journal.exists() and journal.read_text().count('"kind":"wrong"') >= 6, 120)
    assert read_run(Path("run")).rows[0].status == "wrong"  # also if it were killed now
    process.send_signal(signal.SIGINT)
    said = " ".join(finish(process, 130).out.split())
    assert "calls gave wrong results" in said and "has not run its full time" in said
    assert column(results(), "status") == ["wrong", "wrong", "ok", "wrong", "ok"] and all(column(results(), "time_us"))
    events = {(event.kind, event.ranks, event.case.split()[-1]) for event in read_soak(Path("run")).events}
    assert events >= {("wrong", "1", "1K"), ("wrong", "0,1", "2K"), ("stall", "1", "4K"), ("wrong", "0", "8K")}
    assert json.loads(Path("run/run.json").read_text())["status"] == "interrupted"
    assert "<svg" in Path("run/soak.html").read_text() and "WRONG" in bench("report run").out


def test_from_python_every_collective_can_be_soaked_and_none_is_filed(monkeypatch):
    for name, value in (fault("corrupt:0:2048") | {"FAULT_EVERY": "2"}).items():
        monkeypatch.setenv(name, value)
    frame = hccl_bench.run(list(COLLECTIVES), sizes="2K", soak="1s", out="run").set_index("collective")
    assert set(frame["status"]) == {"ok", "wrong"} and frame.attrs["soak"]["calls"] >= 2 * len(COLLECTIVES)
    assert {"allreduce"} <= set(frame.index[frame["status"] == "wrong"]) <= {"allreduce", "allgather"}
    assert json.loads(Path("run/run.json").read_text())["exit_code"] == 1
    assert not Path("results").exists()


def test_on_an_accelerator_the_times_are_the_devices_and_wrong_data_is_caught(npu):
    env = npu | {"CANN_EMU_CORRUPT_BYTES": "8192", "CANN_EMU_DEVICES": "2"}
    done = bench("run allreduce --sizes 4K,8K,1M --soak 1s --out run", code=1, env=env)
    assert column(results(), "status") == ["ok", "wrong", "ok"] and "host-bound" not in done.out
    for row in results():
        assert row["timing"] == "isolated_device"
        assert float(row["p99_us"]) == pytest.approx(true_us(row["size_bytes"]), abs=2)  # hops, skew


@pytest.mark.quiet_machine
def test_behind_a_gate_a_stall_still_names_the_late_rank(npu):
    late = with_fault(npu, "pause:1:4096") | {"FAULT_EVERY": "20", "CANN_EMU_DEVICES": "2"}
    bench("run allreduce --sizes 4K -n 25 --soak 0.1s --out run", env=late)
    assert ("stall", "1") in {(event.kind, event.ranks) for event in read_soak(Path("run")).events}


def test_without_a_gate_a_soak_says_so_and_keeps_what_it_has_found(npu):
    env = npu | {"CANN_EMU_CORRUPT_BYTES": "8192", "CANN_EMU_DEVICES": "2", "CANN_EMU_NO_MATMUL": "1"}
    done = bench("run allreduce --sizes 8K,4K --soak 0.1s --out run", code=1, env=env)
    assert done.err.count("gets isolated timing") == 1
    rows = read_run(Path("run")).rows
    assert {(row.size_bytes, row.timing, row.status) for row in rows} == {
        (4096, "isolated", "ok"),
        (8192, "isolated", "wrong"),
    }


def test_a_call_that_missed_its_gate_on_any_rank_has_no_time():
    tally = CaseTally(plan_for("allreduce", sizes="1K").cases[0])
    tally.add_times({0: SoakReport([1, 9, 9], missed=[1]), 1: SoakReport([2, 9, 9], missed=[2])})
    tally.add_times({0: SoakReport([9]), 1: SoakReport([9], missed=[0])})
    row = tally.result(plan_for("allreduce"), "")
    assert row.p99_us == pytest.approx(2e6, rel=0.003) and row.rank_times_us == (1e6, 2e6) and row.rounds == 1


@pytest.mark.parametrize(
    ("inventory", "flags", "timing"),
    [(CPU, {}, "isolated"), (A3, {}, "isolated_device"), (A3, {"timing": "isolated"}, "isolated")],
)
def test_a_soaks_timing(inventory, flags, timing):
    request = adapt_to_soak(resolve_request("allreduce", {"sizes": "1K", "soak": "1s"} | flags))
    plan = make_plan(request, inventory, None)
    assert plan.rows[0].timing == timing and not plan.notes
