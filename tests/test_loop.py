"""What a fault costs: only its own case."""

import json
from pathlib import Path

import pytest

from hccl_bench.measure.loop import NOT_TRIED, Loop, case_sets
from hccl_bench.measure.ranks import UNSUPPORTED, CallError, RankFault
from tests.support.made_up import A3, ClockedRanks, Deaf, plan_for
from tests.support.product import bench, column, fault, results


def statuses(plan, ranks):
    rows = Loop(plan, ranks, Deaf()).measure(case_sets(plan.rows))
    return [row.status for row in sorted(rows, key=lambda row: (row.env, row.size_bytes))]


@pytest.mark.parametrize(
    ("op", "kind", "from_size", "expected"),
    [
        ("prod", UNSUPPORTED, 1024, ["skipped", "skipped"]),
        ("prod", UNSUPPORTED, 2048, ["ok", "failed"]),  # it has just worked
        ("prod", "", 1024, ["failed", "failed"]),
        ("sum", UNSUPPORTED, 1024, ["failed", "failed"]),  # the documents agree that it must work
    ],
)
def test_only_a_doubted_case_that_the_backend_lacks_is_a_skip(op, kind, from_size, expected):
    def clock(case, rank):
        if case["size_bytes"] >= from_size:
            raise CallError("no", kind)
        return 10

    plan = plan_for("allreduce", A3, dtype="fp32", op=op, sizes="1K,2K", timing="pipelined", check="0", no_db=True)
    assert statuses(plan, ClockedRanks(clock)) == expected


def test_a_setting_under_which_no_worker_starts_costs_only_its_cases():
    class Fussy(ClockedRanks):
        def start(self, env):
            super().start(env)
            if env["A"] == "2":
                raise RankFault("rank 0 exited during start-up")

    plan = plan_for("allreduce", sizes="1K", devices="2,3", env=["A=1,2,3"], keep_going=True)
    ranks = Fussy(lambda *_: 10)
    assert statuses(plan, ranks) == ["ok", "ok", "failed", "failed", "ok", "ok"] and ranks.commands.count("start") == 3


def test_one_resume_gets_past_a_curve_that_hangs_and_keeps_earlier_rounds(no_process_left):
    hang = fault("stuck:1:4096,stuck:1:8192") | {"FAULT_WHEN": "A=1"}
    bench("run allreduce -b 1K -e 8K -n 2 --rounds 4 --env A=1,2 --timeout 3 --no-db --out run", code=3, env=hang)
    bench("resume run", code=3, env=hang)
    assert column(results(), "status") == ["ok", "ok", "failed", "failed"] + ["ok"] * 4
    records = map(json.loads, Path("run/journal.jsonl").read_text().splitlines())
    assert sum(record["type"] == "round" and record["size_bytes"] == 1024 for record in records) == 2 * 4
    assert results()[0]["rounds"] == "4"


def test_a_curve_that_always_hangs_is_measured_last_and_costs_two_time_outs():
    tried = []

    def clock(case, rank):
        tried.append((case["collective"], case["num_devices"], case["size_bytes"]))
        if tried[-1] >= ("reduce", 2, 4096) and case["num_devices"] == 2:
            raise RankFault("ranks 0-1 hung in the same call")
        return 10

    plan = plan_for("reduce,allreduce", sizes="1K,2K,4K,8K,16K,32K", devices="2,4", keep_going=True)
    rows = Loop(plan, ClockedRanks(clock), Deaf()).measure(case_sets(plan.rows))
    failed = {row.size_bytes: row.reason for row in rows if row.status != "ok"}
    assert len(rows) == 24 and sorted(failed) == [4096, 8192, 16384, 32768]
    assert "hung" in failed[4096] == failed[8192] != failed[16384] == failed[32768] == NOT_TRIED
    assert tried[-1] == ("reduce", 2, 8192) and tried.count(("reduce", 2, 4096)) == 1
