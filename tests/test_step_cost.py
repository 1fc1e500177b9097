"""The cost of a model's step in report, compare and history."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from hccl_bench.cases.result import unmeasured
from hccl_bench.documents.formats import as_text
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.models.pages.measured_cost import measured_document, measured_steps
from hccl_bench.models.step_cost import median_times, priced
from hccl_bench.models.step_messages import counted_steps
from tests.support.made_up import CPU, plan_for, timed_rows, write_run
from tests.support.product import bench

STEP = """
sweeps:
  - {name: attention, collectives: allreduce, devices: 2, sizes: 64K, calls_per_step: 60}
  - {name: logits, collectives: allgather, devices: 2, sizes: 1M, calls_per_step: 1}
"""
PROJECTION = "  - {name: attention projection, collectives: matmul_allreduce, devices: 2, shapes: 32x1024x1024}\n"
EXPERTS = "collectives: moe_dispatch_combine, devices: 16, tokens: 256, experts: 64, quantize: int8"
CALLS = frozenset({"npu_mm_all_reduce_base", "npu_mm_reduce_scatter_base", "npu_moe_distribute_dispatch_v2"})
A2 = Inventory("hccl", "Ascend910B3", 64 << 30, 192 << 20, versions={"cann": "8.5.0"}, vendor_calls=CALLS)
A3 = replace(A2, chip="Ascend910_9382")


def run(name, attention=60.0, scenario=STEP, day=1, **more):
    def clock(row):
        fused = 150 if row.algorithm == "native" else 200
        return {"allreduce": attention, "allgather": 146}.get(row.collective, fused)

    Path("s.yaml").write_text(scenario)
    folder = write_run(name, "s.yaml", clock, **more)
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | {"started": f"2025-01-{day:02}T00:00:00+00:00"}))


def said(command, code=0):
    return " ".join(bench(command, code=code).out.split())


def steps(scenario, inventory=A2, clock=lambda row: 10 if row.algorithm == "native" else 30, **flags):
    Path("s.yaml").write_text(scenario)
    plan = plan_for("s.yaml", inventory, no_db=True, **flags)
    return measured_steps(plan, timed_rows(plan, clock))


def totals(found):
    return [(*step.variant.values(), step.total.time_us) for step in found]


def test_all_three_commands_begin_with_the_step():
    run("runs/a", 50, day=1), run("runs/b", 60, day=2), run("runs/c", 64.1, day=3)
    write_run("runs/quick", sizes="1K")
    change = "A step's communication went from 3,746 to 3,992 us (+6.6%)."
    assert said("report runs/b").startswith("The cost of a step - A step's communication takes 3,746 us.")
    assert f"The cost of a step {change}" in said("compare runs/b runs/c")[:200]
    assert "attention allreduce 64K 60 60.0 64.1 +246.0" in said("compare runs/b runs/c")
    assert f"{change} This compares the run c with b. Since a, where it took 3,146 us" in said("history runs")[:350]
    for command in ("report runs/c", "compare runs/b runs/c", "history runs"):
        bench(f"{command} --lang zh --output page.md")
        assert "3,992 µs" in Path("page.md").read_text(encoding="utf-8")

    (compared,) = json.loads(bench("compare runs/b runs/c --format json").out)["step_costs"]
    assert (compared["base"]["step_us"], compared["new"]["step_us"], compared["ratio"]) == (3746, 3992, 1.0657)
    (followed,) = json.loads(bench("history runs --format json").out)["step_costs"]
    assert [(each["run"], each["step_us"]) for each in followed["runs"]] == [("a", 3146), ("b", 3746), ("c", 3992)]
    parts = [row["step_costs"][0] for row in json.loads(bench("report runs/b --format json").out)]
    assert [(part["calls_per_step"], part["step_us"]) for part in parts] == [(60, 3746), (1, 3746)]
    assert "step" not in said("report runs/quick") + said("report runs/quick --format json")


@pytest.mark.parametrize("status", ["failed", "skipped", "wrong", "deleted"])
def test_a_partial_step_is_never_compared(status):
    def spoiled(rows):
        first = replace(rows[0], status="wrong") if status == "wrong" else unmeasured(rows[0], status, "x")
        return rows if status == "deleted" else [first, *rows[1:]]

    run("runs/a", day=1), run("runs/b", day=2, edit=spoiled)
    if status == "deleted":
        lines = Path("runs/b/results.csv").read_text().splitlines(keepends=True)
        Path("runs/b/results.csv").write_text("".join(line for line in lines if not line.startswith("allreduce")))
    partial = "The step is partial: 1 of its 2 messages have no time, and the others take 146 us."
    assert partial in said("report runs/b") and partial in said("history runs")
    assert "1 in the base and 0 in the new runs, of 2" in said("compare runs/b runs/a")
    code = int(status in ("failed", "wrong"))
    (change,) = json.loads(bench("compare runs/a runs/b --format json", code=code).out)["step_costs"]
    assert (change["ratio"], change["new"]) == (None, {"step_us": None, "partial": True, "known_us": 146, "missing": 1})
    run("runs/c", day=3)
    assert "(+0.0%). This compares the run c with a." in said("history runs")


def test_both_sides_are_priced_with_the_same_counts():
    run("old", scenario=STEP.replace("calls_per_step: 60", "calls_per_step: 30")), run("new", 64.1)
    run("plain", scenario=STEP.replace(", calls_per_step: 60", "").replace(", calls_per_step: 1", ""))
    assert "3,746 to 3,992" in (shown := said("compare old new")) and "The base counted other calls" in shown
    assert "3,746 to 3,992" in said("compare plain new") and "3,992 to 3,746" in said("compare new plain")


def test_a_fused_sweep_takes_the_place_of_its_message():
    run("a", scenario=STEP + PROJECTION, inventory=A2), run("b", 64.1, scenario=STEP + PROJECTION, inventory=A2)
    shown = said("report a")
    assert "- With fusing: A step's communication and matmuls take 9,146 us." in shown
    assert "- Without fusing: A step's communication and matmuls take 12,146 us." in shown
    assert "As counted 3,746 3,992 +6.6% With fusing 9,146 9,146 +0.0% Without fusing 12,146" in said("compare a b")
    ending = as_text(measured_document("", steps(STEP + PROJECTION)))
    assert "Without fusing" in ending and "include the matmuls" in ending


@pytest.mark.parametrize(
    ("projection", "inventory"),
    [(PROJECTION, CPU), (PROJECTION.replace("32x", "64x"), A2), (PROJECTION.replace("attention", "other"), A2)],
)
def test_a_fused_sweep_of_another_message_or_without_a_fused_form_changes_nothing(projection, inventory):
    assert totals(steps(STEP + projection, inventory)) == [(610,)]


def test_counted_fused_rows_are_found_with_their_own_settings_and_options():
    scenario = f"{STEP}  - {{{EXPERTS}, calls_per_step: 5}}\n"
    found = steps(scenario, A3, env=["A=1,2"])
    assert "HCCL_BUFFSIZE" in found[0].lines[-1].row.env
    assert totals(found) == [("on", "A=1", 660), ("on", "A=2", 660), ("off", "A=1", 760), ("off", "A=2", 760)]
    modes = "sweeps: [{collectives: matmul_reducescatter, shapes: 32x1024x1024, comm_mode: aiv, calls_per_step: 2}]"
    assert totals(steps(modes)) == [("on", 20), ("off", 60)]
    assert totals(steps(modes, CPU)) == [("off", 60)]


def test_a_dispatch_and_its_combine_become_one_fused_call():
    sends = [
        f"  - {{name: {name}, collectives: alltoallv, devices: 16, sizes: 1M, calls_per_step: 7}}\n"
        for name in ("token counts", "dispatch", "combine")
    ]
    scenario = f"sweeps:\n{''.join(sends)}  - {{name: dispatch and combine, {EXPERTS}}}\n"
    assert totals(steps(scenario, A3)) == [(210,), ("on", 70), ("off", 210)]


def test_a_step_is_whole_only_with_every_group_of_every_message():
    strided = "  - {collectives: allreduce, devices: 2, stride: 2, sizes: 4K, calls_per_step: 3}\n"
    Path("s.yaml").write_text(STEP + strided)
    plan = plan_for("s.yaml", groups="all", npus="4")
    rows, rng = timed_rows(plan, lambda row: 10 + row.ranks[0]), random.Random(1)
    (step,) = counted_steps(plan, rows)
    assert priced(step, median_times(rows)).time_us == 61 * 12 + 3 * 11
    for _ in range(20):
        kept = rng.sample(rows, rng.randrange(len(rows)))
        assert priced(step, median_times(kept)).time_us is None is measured_steps(plan, kept)[0].total.time_us
