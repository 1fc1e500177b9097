import json
import math
import random
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.cases.result import unmeasured
from hccl_bench.documents.formats import as_text
from hccl_bench.regression.compare.matching import compare
from hccl_bench.regression.compare.page import comparison_document
from hccl_bench.regression.compare.records import case_records
from hccl_bench.store.run_folder import NOT_REACHED, Dataset
from hccl_bench.store.run_record import RunRecord
from tests.support.made_up import plan_for, straight, timed_rows, write_run
from tests.support.product import SHARED, bench, refused, table

FOUR = "allreduce,allgather,reducescatter,alltoallv"


def noisy_run(plan, rng, slowed=lambda row: False, drift_by_curve=False):
    """5% noise between rounds and 3% drift between runs."""
    drifts = defaultdict(lambda: math.exp(rng.gauss(0, 0.03)))
    times = {
        id(row): straight(row) * drifts[drift_by_curve and row.curve] * (1.3 if slowed(row) else 1) for row in plan.rows
    }
    return Dataset(Path("run"), timed_rows(plan, lambda row: times[id(row)], 0.05, rng))


@pytest.mark.parametrize(
    ("repeats", "by_curve", "dtypes"), [(1, False, "bf16"), (3, False, "bf16"), (1, True, "bf16,int8,fp16")]
)
def test_same_against_same_rarely_fails(repeats, by_curve, dtypes):
    plan, rng = plan_for(FOUR, dtype=dtypes), random.Random(repeats)
    sides = ([noisy_run(plan, rng, drift_by_curve=by_curve) for _ in range(repeats)] for _ in range(101))
    assert sum(compare(*pair, 0.1).regressed for pair in pairwise(sides)) <= 5


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_30_percent_slowdown_always_fails(repeats):
    plan, rng = plan_for(FOUR), random.Random(repeats)
    slowdowns = [
        lambda row: row.collective == "allgather",
        lambda row: row.collective == "allgather" and row.size_bytes >= 4 << 20,
    ]
    for _ in range(60):
        base = [noisy_run(plan, rng) for _ in range(repeats)]
        for slowed in slowdowns:
            assert compare(base, [noisy_run(plan, rng, slowed) for _ in base], 0.1).curves[1].verdict == "slower"


def test_the_command_lists_what_differs():
    write_run("base", "allreduce,allgather", noise=0.01, facts={"settings": {"HCCL_ALGO": "ring"}})
    write_run(
        "new",
        clock=lambda row: straight(row) * (1.5 if row.size_bytes >= 8 << 20 else 1),
        noise=0.01,
        facts={"versions": {"torch": "3"}},
    )
    shown = bench("compare base new", code=1).out
    for part in (
        "slower",
        "8M to 16M",
        "only in the base",
        "HCCL_ALGO ring unset",
        "torch 2.13.0 3",
        "drift between runs is unknown",
    ):
        assert part in " ".join(shown.split())
    assert max(map(len, shown.splitlines())) <= 80
    assert not json.loads(bench("compare base new --threshold 60 --format json").out)["regression"]
    assert "drift" not in bench("compare new,new base,base").out


def test_what_cannot_be_compared_is_an_error():
    write_run("a")
    error = refused(f"compare a {write_run('b', timing='isolated')}")
    assert "isolated and pipelined timing" in error and "measure the new side with --timing pipelined" in error
    assert "no case in common" in refused(f"compare a {write_run('c', 'allgather')}")


def test_a_database_is_a_side_and_wrong_data_a_regression():
    bench(f"db add {write_run('a', 'allgather,broadcast,allreduce', dtype='bf16,fp8')}")
    assert "only in" not in bench("compare results/db a").out
    write_run("b", edit=lambda rows: [replace(rows[0], status="wrong", reason="rank 1"), *rows[1:]])
    assert "1 case gave wrong data." in " ".join(bench("compare a b", code=1).out.split())


def made_up(edit=lambda row: row, kind="run", **flags):
    rows = timed_rows(plan_for("allreduce,allgather", **flags), noise=0.01, rng=random.Random(0))
    return Dataset(Path(kind), [edited for row in rows if (edited := edit(row))], RunRecord(kind=kind))


def large_ones(status):
    def edit(row):
        if row.size_bytes < 1 << 20:
            return row
        return status and unmeasured(row, status, reason="out of memory")

    return edit


@pytest.mark.parametrize(
    ("status", "kind", "outcome", "verdict", "shown"),
    [
        ("failed", "run", "regression", "failed", "10 cases failed or never ran."),
        ("skipped", "run", "inconclusive", "only_base", "did not measure 10 cases of the base."),
        (None, "run", "no_regression", "only_base", "did not measure 10 cases of the base."),
        (None, "import", "inconclusive", "only_base", "past the end"),
    ],
)
def test_a_case_that_only_the_base_measured(status, kind, outcome, verdict, shown):
    result = compare([made_up()], [made_up(large_ones(status), kind)], 0.1, strict=True)
    assert result.outcome == outcome and result.fails == (outcome != "no_regression")
    assert shown in " ".join(as_text(comparison_document(result)).split())
    large = [record for record in case_records(result) if record["size_bytes"] >= 1 << 20]
    assert [(record["verdict"], record["new_status"]) for record in large] == [(verdict, status or "")] * 10


def test_a_failure_counts_only_against_a_measured_base_and_in_every_repeat():
    whole, broken = made_up(), made_up(large_ones("failed"))
    assert compare([broken], [broken], 0.1).outcome == "no_regression"
    assert compare([whole], [whole, broken], 0.1).outcome == "inconclusive"
    assert compare([whole], [broken, broken], 0.1).outcome == "regression"


def test_a_run_that_reached_nothing_is_a_regression():
    write_run("a")
    write_run("b", edit=lambda rows: [])
    bench("compare a b --output c.md", code=1)
    assert NOT_REACHED in Path("c.md").read_text()
    assert {row["verdict"] for row in table(bench("compare a b --format csv", code=1).out)} == {"failed"}


def test_a_run_may_mix_timings():
    mixed = made_up(lambda row: replace(row, timing="device") if row.collective == "allgather" else row)
    assert compare([mixed], [mixed], 0.1).outcome == "no_regression"
    with pytest.raises(UserError, match=r"allgather.*with --timing pipelined.*by default"):
        compare([made_up()], [mixed], 0.1)
    both = made_up()
    both.rows += [replace(row, timing="device", time_us=row.time_us / 2) for row in both.rows]
    result = compare([both], [made_up(lambda row: replace(row, timing="device"))], 0.1)
    assert [round(curve.ratio, 2) for curve in result.curves] == [2, 2] and len(result.only_base) == 30


@pytest.mark.skipif(not (SHARED.parent / "faults").is_dir(), reason="needs the sample logs")
def test_one_spike_in_a_log_is_inconclusive():
    for name in ("quiet", "one_spike"):
        bench(f"import {SHARED.parent}/faults/cmp_{name}.log --dtype fp32 --out {name}")
    assert "Inconclusive" in bench("compare quiet one_spike").out
    data = json.loads(bench("compare quiet one_spike --strict --format json", code=1).out)
    assert (data["regression"], data["outcome"]) == (False, "inconclusive")
    assert [(case["size_bytes"], case["verdict"]) for case in data["cases"] if case["ratio"] > 1.1] == [
        (65536, "unsure")
    ]


def test_the_page_shows_ratios_and_verdicts():
    write_run("base", "allreduce,allgather")
    write_run("new", "allreduce,allgather", lambda row: straight(row) * (1.5 if row.collective == "allgather" else 1))
    done = bench("compare base new --format json --output c.html --output c.md --output c.json --output c.xml", code=1)
    assert Path("c.json").read_text() == done.out and "<svg" in Path("c.html").read_text()
    assert "| slower | +50% | 1K to 16M |" in Path("c.md").read_text()
    cases = ElementTree.parse("c.xml").iter("testcase")
    assert [case.get("name").split()[0] for case in cases if case.find("failure") is not None] == ["allgather"]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("status", "kind"), [("failed", "run"), ("skipped", "run"), (None, "run"), (None, "import")])
def test_junit_fails_exactly_when_the_command_does(status, kind, strict):
    sides = [made_up()], [made_up(large_ones(status), kind)]
    result = compare(*sides, 0.1, strict)
    checks = comparison_document(result).checks
    assert any(check.outcome == "failed" for check in checks) == result.fails


def test_the_verdict_says_what_it_covers_and_what_it_set_aside():
    write_run("base")
    write_run("new/sweep")
    write_run("new/probes", clock=lambda row: 50 * straight(row), facts={"kind": "diagnose"})
    data = json.loads(bench("compare base new --strict --format json").out)
    assert [(each["run"], each["reason"]) for each in data["set_aside"]] == [("probes", "probes")]
    assert data["covers"]["new"]["devices"] == 2 and {case["ratio"] for case in data["cases"]} == {1}
    assert "probes is a diagnosis" in refused("compare base new/probes")
    (write_run("new/lost") / "run.json").unlink()
    shown = " ".join(bench("compare base new --strict", code=1).out.split())
    assert "new/lost: it cannot be read" in shown and "covers 2 devices on 1 host" in shown


def spoiled(run, how):
    if how == "status":
        return replace(run, record=RunRecord(kind="run", status="failed"))
    edit = {
        "slow": lambda row: replace(row, time_us=row.time_us * 3),
        "wrong": lambda row: replace(row, status="wrong"),
        "failed": lambda row: unmeasured(row, "failed"),
    }[how]
    return replace(run, rows=[edit(row) if row.collective == "allgather" else row for row in run.rows])


@pytest.mark.parametrize("seed", range(8))
def test_no_bad_run_hides_among_repeats_and_their_order_never_matters(seed):
    plan, rng = plan_for("allreduce,allgather"), random.Random(seed)

    def runs(count):
        return [Dataset(Path("run"), timed_rows(plan, noise=0.02, rng=rng)) for _ in range(count)]

    def verdicts(base, new):
        result = compare(base, new, 0.1)
        return result.outcome, [(curve.verdict, round(curve.ratio, 9)) for curve in result.curves]

    base, new = runs(rng.randint(1, 3)), runs(rng.randint(1, 5))
    assert verdicts(base, new)[0] == "no_regression"
    for how in ("slow", "wrong", "failed", "status"):
        more = [*new, spoiled(runs(1)[0], how)]
        assert verdicts(base, more)[0] != "no_regression", how
        assert verdicts(rng.sample(base, len(base)), rng.sample(more, len(more))) == verdicts(base, more)


def test_the_way_of_calling_pairs_up_unless_one_run_has_both():
    direct = made_up(lambda row: replace(row, call_path="direct"))
    result = compare([made_up(kind="import")], [direct], 0.1)
    assert len(result.curves) == 2 and result.differences == {"call_path": ("torch", "direct")}
    both = replace(direct, rows=[replace(row, time_us=2 * row.time_us) for row in made_up().rows] + direct.rows)
    assert [round(curve.ratio, 2) for curve in compare([both], [direct], 0.1).curves] == [1, 1]


def test_coarse_databases_in_which_one_size_is_slower_in_every_curve():
    sides = [SHARED.parent / "faults" / name for name in ("coarse_before", "coarse_after")]
    if not sides[0].is_dir():
        pytest.skip("needs the sample databases")
    data = json.loads(bench(f"compare {sides[0]} {sides[1]} --format json", code=1).out)
    assert [(curve["verdict"], curve["from_bytes"]) for curve in data["curves"]].count(("slower", 4 << 20)) == 12


def test_strict_does_not_pass_a_slow_size_that_noise_can_explain():
    def widened(rows):
        return [replace(row, ci_low_us=row.time_us * 0.92, ci_high_us=row.time_us * 1.08) for row in rows]

    def clock(row):
        return straight(row) * (1.13 if (row.collective, row.size_bytes) == ("allreduce", 1 << 20) else 1)

    write_run("base", "allreduce,allgather", edit=widened)
    write_run("new", "allreduce,allgather", clock=clock, edit=widened)
    assert "rose by more than that in 1 case" in " ".join(bench("compare base new").out.split())
    assert "Inconclusive." in bench("compare base new --strict", code=1).out
    assert "No regression." in bench("compare base base --strict").out
