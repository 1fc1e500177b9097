import json
import math
import os
import random
import shutil
from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import Curve
from hccl_bench.cases.result import STATUSES, unmeasured
from hccl_bench.regression.history.change_points import find_change_points
from hccl_bench.regression.history.level_tests import judge_bands
from hccl_bench.regression.history.page import history_document
from hccl_bench.regression.history.plot import HEIGHT, WIDTH, trend_svg
from hccl_bench.regression.history.workflow import follow, history_of
from hccl_bench.store import past_runs
from hccl_bench.store.past_runs import DamagedRun, PastRun, Rows, read_past_runs
from hccl_bench.store.run_folder import Dataset, read_run
from hccl_bench.store.run_record import RunRecord
from tests.support.made_up import straight, write_run
from tests.support.product import ROOT, bench, refused


def drifting(seed, runs=30, drift=0.05):
    rng = np.random.default_rng(seed)
    return rng.normal(0, drift, (runs, 1)) + rng.normal(0, drift / 5, (runs, 3))


def test_drift_alone_rarely_steps_or_fails():
    histories = [drifting(seed) for seed in range(200)]
    assert sum(bool(find_change_points(levels, 0.1, 3)) for levels in histories) <= 4
    assert sum(any(each.verdict == "slower" for each in judge_bands(levels, 0.1, 3)) for levels in histories) <= 4


def test_a_step_is_within_its_range_and_a_known_change_dates_it_better():
    dated = with_change = within = 0
    for seed in range(100):
        levels, at = drifting(seed), 6 + seed % 19
        levels[at:] += math.log(1.2)
        steps = find_change_points(levels, 0.1, 3)
        dated += [step.place for step in steps] == [at]
        within += any(step.earliest <= at <= step.latest for step in steps)
        with_change += [step.place for step in find_change_points(levels, 0.1, 3, np.arange(30) == at)] == [at]
    assert 88 <= dated < with_change and within >= 95


def test_the_drift_that_steady_curves_share_is_taken_out_to_date_a_step():
    dated = Counter()
    for seed in range(100):
        levels, at = drifting(seed), 6 + seed % 19
        alike = levels.mean(axis=1) + np.random.default_rng([seed, 1]).normal(0, 0.01, 30)
        levels[at:] += math.log(1.2)
        others = {"none": None, "alike": alike, "unrelated": drifting(seed + 100)[:, 0], "stepped": levels[:, 0]}
        for name, steady in others.items():
            dated[name] += [step.place for step in find_change_points(levels, 0.1, 3, steady=steady)] == [at]
    assert dated["alike"] >= 98 > dated["none"] and min(dated.values()) >= dated["none"] - 1


def test_several_steps_a_spike_and_gaps():
    levels = drifting(0, runs=100, drift=0.02)
    levels[20:26, 2] += 0.4
    levels[60:] -= 0.3
    levels[40] += 1
    levels[::7, 0] = np.nan
    found = [(step.place, sorted(step.changes)) for step in find_change_points(levels, 0.1, 3)]
    assert found == [(20, [2]), (26, [2]), (60, [0, 1, 2])]
    levels[-1] += 0.3  # back to the old level, which is slower than the present one
    assert [each.verdict for each in judge_bands(levels, 0.1, 3)] == ["slower"] * 3


def test_the_same_change_counts_only_where_runs_drift_little():
    for drift, verdict in ((0.01, "slower"), (0.2, "unsure")):
        levels = drifting(1, drift=drift)
        levels[-1] = 0.2
        assert judge_bands(levels, 0.1, 3)[0].verdict == verdict


def nightly(day, slow=lambda row: 1, cann="8.2", chip="A", target="allreduce,allgather", facts=None, **more):
    factor = random.Random(day).lognormvariate(0, 0.01)
    facts = {"started": f"2025-03-{day:02}T02:00:00+08:00", "versions": {"cann": cann}, "chip": chip} | (facts or {})
    name = f"runs/{99 - day}"  # so that names and dates disagree
    flags = {"sizes": "1K,4K,64K,256K,4M,16M"} | more
    return write_run(name, target, lambda row: straight(row) * factor * slow(row), 0, facts, **flags)


def checked():
    return follow(*read_past_runs(Path("runs"), {}), 0.1, check=True)


@pytest.mark.parametrize("apart", [timedelta(0), timedelta(seconds=20), timedelta(hours=5), timedelta(days=400)])
def test_a_plot_has_dates_and_rises_at_its_step(apart):
    for day in range(1, 9):
        nightly(day, lambda row, day=day: 2 if day > 4 else 1)
    trend = checked().trends[0]
    about = replace(trend.runs[0].about, label="<b>&")
    trend.runs = [
        replace(run, about=about, started=trend.runs[0].started + n * apart) for n, run in enumerate(trend.runs)
    ]
    plot = ElementTree.fromstring(trend_svg(trend))
    points = [tuple(map(float, point.split(","))) for point in plot.find("polyline").get("points").split()]
    assert all(0 < x < WIDTH and 0 < y < HEIGHT for x, y in points) and points[4][1] < points[3][1] - HEIGHT / 2
    assert plot.find("path[@stroke-dasharray]").get("d").startswith(f"M{points[4][0]} ")
    assert 2 <= sum("-" in text.text for text in plot.iter("text")) <= 9 and plot.find("circle/title").text == "<b>&"


def test_the_command_names_the_step_and_what_changed():
    def large(row):
        return 1.3 if row.collective == "allgather" and row.size_bytes >= 4 << 20 else 1

    for day in range(1, 12):
        nightly(day, *([large, "8.3"] if day >= 7 else []), tag=["site=<east>"])
    nightly(12, lambda row: 3, tag=["site=west"])
    (nightly(13, tag=["site=north"]) / "results.csv").write_text("cut off")
    outputs = "--output h.html --output h.json --output h.md"
    shown = bench(f"history runs --tag site=<east> --check {outputs}", code=1).out
    assert "At 92, cann went from 8.2 to 8.3." in shown and max(map(len, shown.splitlines())) <= 80
    (step,) = json.loads(Path("h.json").read_text())["steps"]
    assert (step["collective"], step["run"], step["from_bytes"]) == ("allgather", "92", 4 << 20)
    assert step["ratio"] == pytest.approx(1.3, abs=0.03)
    assert Path("h.html").read_text().count("<svg") == 2 and "<east>" not in Path("h.html").read_text()
    assert "runs/86/results.csv" in bench("history runs").out
    assert "may be the newest run: runs/86/results.csv" in refused("history runs --check")
    assert "site=west" in refused("history runs --tag site=east2 --tag a=b")
    shutil.rmtree("runs/86")
    bench("history runs --check --output h.xml", code=1)
    assert ElementTree.parse("h.xml").find("testsuite").get("failures") == "2"


def test_a_curve_with_too_few_runs_is_not_called_steady():
    for day in range(1, 4):
        nightly(day, lambda row, day=day: day)
    assert "No curve has the 4 runs" in bench("history runs").out
    nightly(4)
    nightly(5, chip="B")
    assert "more than 10%. For 2 curves, there are too few runs to tell." in " ".join(bench("history runs").out.split())


@pytest.mark.parametrize(
    ("newest", "verdict", "outcome"),
    [
        ({}, "same", "no_regression"),
        ({"slow": lambda row: 0.5}, "faster", "no_regression"),
        ({"edit": lambda rows: [replace(rows[0], status="wrong"), *rows[1:]]}, "wrong", "regression"),
        ({"edit": lambda rows: rows[1:]}, "failed", "regression"),
        ({"edit": lambda rows: [unmeasured(rows[0], "skipped"), *rows[1:]]}, "skipped", "inconclusive"),
        ({"sizes": "4K,64K,16M"}, "same", "no_regression"),
        ({"sizes": "4K,16M"}, "absent", "inconclusive"),
        ({"target": "allreduce"}, "absent", "inconclusive"),
        ({"timing": "isolated", "slow": lambda row: 10}, "absent", "inconclusive"),
        ({"chip": "B", "slow": lambda row: 9}, "new", "inconclusive"),
    ],
)
def test_the_newest_run(newest, verdict, outcome):
    for day in range(1, 7):
        nightly(day)
    nightly(7, **newest)
    history = checked()
    assert (history.newest.curves[0].verdict, history.newest.outcome) == (verdict, outcome)
    for strict in (False, True):
        checks = history_document(history, strict).checks
        assert any(check.outcome == "failed" for check in checks) == history.newest.fails(strict)


def rewrite(folder, **fields):
    path = folder / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def week():
    return [nightly(day) for day in range(1, 8)]


def test_a_lasting_slowdown_fails_until_it_is_accepted():
    for day in range(1, 15):
        nightly(day, lambda row, day=day: 1.3 if day > 5 else 1)
    shown = " ".join(bench("history runs --check", code=1).out.split())
    assert "against the baseline, which begins with the run 98" in shown and "covers 2 devices on 1 host" in shown
    data = json.loads(bench("history runs --check --strict --baseline runs/93 --format json").out)
    assert (data["check"]["baseline"], data["covers"]["devices"]) == ("93", 2)
    assert "not one of the runs" in refused("history runs --check --baseline 7")


def accepted_from(name):
    return history_of(Path("runs"), {}, 0.1, True, name).newest


def test_a_baseline_serves_from_the_next_run_on_and_forgets_dropped_curves():
    week()
    nightly(8, lambda row: 2, target="allreduce")
    assert (accepted_from(None).outcome, accepted_from("91").outcome) == ("regression", "inconclusive")
    nightly(9, lambda row: 2, target="allreduce")
    assert [curve.verdict for curve in accepted_from("91").curves] == ["same"]
    nightly(10, lambda row: 3, target="allreduce")
    assert accepted_from("91").outcome == "regression"


def test_a_repaired_cluster_passes_at_once():
    for day in range(1, 16):
        nightly(day, lambda row, day=day: 1.3 if 8 < day < 15 else 1)
    assert checked().newest.outcome == "no_regression"


@pytest.mark.parametrize("kind", ["diagnose", "tune"])
def test_probes_and_trials_are_no_nights(kind):
    week()
    nightly(8, lambda row: 9, facts={"kind": kind}, edit=lambda rows: rows[1:])
    history = checked()
    assert (history.newest.run.name, history.newest.outcome) == ("92", "no_regression")
    assert {len(trend.runs) for trend in history.trends} == {7} and [each.run for each in history.set_aside] == ["91"]
    assert "1 run had to be set aside." in history_document(history).verdict


@pytest.mark.parametrize(("status", "outcome"), [("failed", "regression"), ("interrupted", "inconclusive")])
def test_a_run_that_did_not_end_well_never_passes(status, outcome):
    rewrite(week()[-1], status=status)
    history = checked()
    assert history.newest.outcome == outcome
    assert any(check.outcome == "failed" for check in history_document(history, strict=True).checks)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda runs: (runs[-1] / "run.json").unlink(), "runs/92: no run.json"),
        (lambda runs: Path("runs/empty").mkdir(), "runs/empty: no run.json"),
        (lambda runs: rewrite(runs[1], started="2153-01-01T00:00:00Z"), "in the future"),
        (lambda runs: rewrite(runs[1], started="2025-03-06T18:00:00Z"), "92 and 97 both started"),
        (lambda runs: rewrite(runs[-1], format_version=99), "upgrade"),
    ],
)
def test_no_other_run_is_judged_in_place_of_the_newest(spoil, message):
    spoil(week())
    with pytest.raises(UserError, match=message):
        checked()


def test_an_old_run_with_a_future_date_is_set_aside():
    old = week()[1]
    rewrite(old, started="2153-01-01T00:00:00Z")
    os.utime(old / "run.json", (0, 0))
    history = checked()
    assert history.newest.run.name == "92" and [each.run for each in history.set_aside] == ["97"]


@pytest.mark.parametrize(
    ("hosts", "tag", "followed"),
    [
        (lambda day: ["east1", "east2"] if day % 2 else ["west1", "west2"], lambda day: "", 5),
        (lambda day: ["n1", f"spare{day // 4}"], lambda day: "", 10),
        (lambda day: [f"pod-{day}"], lambda day: "", 10),
        (lambda day: [f"n{day % 2}"], lambda day: "a", 10),
        (lambda day: ["n1"], lambda day: "ab"[day % 2], 5),
        (lambda day: ["n1"], lambda day: "a" * (day > 8), 10),
    ],
)
def test_clusters_are_followed_apart(hosts, tag, followed):
    records = [RunRecord(kind="run", status="complete", hosts=hosts(d), tags={"cluster": tag(d)}) for d in range(10)]
    history = follow(in_memory(np.ones((10, 1, 3)), records), [], 0.1, check=True)
    assert {len(trend.runs) for trend in history.trends} == {followed} and len(history.set_aside) == 10 - followed


def in_memory(times, records=None):
    """`times` is by run, curve and size."""
    _, count, sizes = times.shape
    curves = [Curve(collective="allreduce", dtype="bf16", num_devices=2 + n) for n in range(count)]
    places = np.repeat(np.arange(count), sizes), np.tile(1024 << np.arange(sizes), count)
    return [
        PastRun(
            Dataset(Path(), [], records[day] if records else RunRecord(kind="run", status="complete"), label=str(day)),
            datetime(2025, 1, 1, tzinfo=timezone.utc) + timedelta(days=day),
            Rows(curves, *places, run.ravel(), np.zeros(count * sizes, int)),
        )
        for day, run in enumerate(times)
    ]


def simulated(seed, runs, curves, drift):
    rng = np.random.default_rng(seed)
    return rng.lognormal(0, drift, (runs, 1, 1)) * rng.lognormal(0, 0.01, (runs, curves, 6))


def outcome_of(runs):
    return follow(runs, [], 0.1, check=True).newest.outcome


def test_a_broad_slowdown_after_four_runs_never_passes():
    slowed = np.array([1, 1, 1, 1, 1.3])[:, None, None]
    outcomes = Counter(outcome_of(in_memory(simulated(seed, 5, 24, 0.03) * slowed)) for seed in range(10))
    assert outcomes["no_regression"] == 0 and outcomes["regression"] >= 9


@pytest.mark.parametrize("seed", range(6))
def test_a_creep_is_a_regression_before_it_reaches_20_percent(seed):
    times = simulated(seed, 37, 2, 0.02)
    assert outcome_of(in_memory(times)) == "no_regression"
    assert outcome_of(in_memory(times * 1.005 ** np.arange(37)[:, None, None])) == "regression"


def test_same_must_be_shown():
    for drift, newest, verdict in ((0.02, 0.02, "same"), (0.02, 0.09, "unsure"), (0.15, 0.0, "unsure")):
        levels = np.resize([drift, -drift], (13, 1))
        levels[-1] = newest
        (judged,) = judge_bands(levels, 0.1, 1)
        assert (judged.verdict, judged.may_be_slower) == (verdict, verdict == "unsure")


@pytest.mark.parametrize("seed", range(10))
def test_a_bad_newest_run_never_passes_and_the_order_of_the_runs_never_matters(seed):
    rng = random.Random(seed)
    *earlier, newest = in_memory(simulated(seed, rng.randint(5, 25), 3, 0.01))
    assert outcome_of([*earlier, newest]) == "no_regression"
    rows, hit = newest.rows, newest.rows.curve == rng.randrange(3)
    spoiled = [
        rows._replace(time_us=np.where(hit, 1.3, 1) * rows.time_us),
        rows._replace(**{name: getattr(rows, name)[~hit] for name in rows._fields[1:]}),
        *(
            rows._replace(time_us=np.where(hit, np.nan, rows.time_us), status=hit * STATUSES.index(status))
            for status in ("wrong", "failed", "skipped")
        ),
    ]
    for bad in spoiled:
        runs = [*earlier, replace(newest, rows=bad)]
        assert "no_regression" != outcome_of(runs) == outcome_of(rng.sample(runs, len(runs)))
    unreadable = DamagedRun(Path("x"), "x", "cut off", rng.choice(earlier).started)
    verdict = history_document(follow([*earlier, newest], [unreadable], 0.1, check=True)).verdict
    assert "1 run could not be read." in verdict


def rows_of(folder):
    (run,), _ = read_past_runs(folder, {})
    rows = run.rows
    times = [None if math.isnan(time) else time for time in rows.time_us]
    return list(zip([rows.curves[place] for place in rows.curve], rows.size_bytes, times, strict=True))


def test_the_quick_reader_agrees_with_the_ordinary_one(monkeypatch):
    flags = {"devices": "2,4", "groups": "one,all", "dtype": "bf16,fp8", "env": ["A='\"a,b\",c'"], "sizes": "1K,1M"}
    for folder in (write_run("run", "allreduce,broadcast", **flags), ROOT / "tests/fixtures/v1/run"):
        expected = [(row.curve, row.size_bytes, row.time_us) for row in read_run(folder).rows]
        with monkeypatch.context() as patch:
            patch.setattr(past_runs, "read_run", None)
            assert rows_of(folder) == expected


def test_a_table_that_a_spreadsheet_saved_or_that_was_cut():
    table = nightly(1) / "results.csv"
    clean, text = rows_of(Path("runs")), table.read_text()
    for saved in (
        text.replace(",", ";").replace(".", ","),
        text.replace("allr", "AllR"),
        "\ufeff" + text.replace("\n", "\r\n"),
    ):
        table.write_text(saved)
        assert rows_of(Path("runs")) == clean
    table.write_text(text[: text.rindex("gloo")] + "\n")
    with pytest.raises(UserError, match="cut off"):
        rows_of(Path("runs"))
