"""Prices that hold for every group, rankings of layouts, and prices from runs and for scenarios."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.cases.result import unmeasured
from hccl_bench.documents.document import Table
from hccl_bench.models.pages.page import model_document
from hccl_bench.models.pages.plot import _figure
from hccl_bench.models.scenario import model_scenario
from tests.support.decoders import write_config
from tests.support.made_up import A3, plan_for, write_run
from tests.support.product import bench, refused
from tests.support.surveys import A2_DEVICE, DEVICE, file_a3, listed, survey

ON_A3 = {"inventory": A3, "device_name": DEVICE}


def six_way_model():
    return write_config("llama-8b", num_attention_heads=24, num_key_value_heads=6, intermediate_size=6144)


def by_tier(out, tiers):
    """Six devices take 100 us between hosts of eight, and 10 us inside one."""
    how = {"sizes": "1K,1M", "size_basis": "message", "devices": "6", "grid": "3,8", "tiers": tiers}
    return str(write_run(out, "allreduce,allgather", lambda row: (100, 10)[row.topology_tier], **how))


def test_a_line_costs_what_its_slowest_group_costs():
    run = by_tier("both", "0,1")
    assert {(line.tier, line.time_us) for line in survey(six_way_model(), run, tp=6).costs[0].lines} == {(1, 10)}
    assert {(line.tier, line.time_us) for line in survey(six_way_model(), run, tp=6, dp=4).costs[0].lines} == {(0, 100)}


def test_a_line_has_no_price_while_one_of_its_groups_has_none():
    found = survey(six_way_model(), by_tier("inside", "1"), tp=6, dp=4)
    assert found.costs[0].total.known_us == 0 and {line.missing_tiers for line in found.misses} == {(0,)}
    Path("s.yaml").write_text(model_scenario(found, fused=False).text)
    assert {row.topology_tier for row in plan_for("s.yaml").rows} == {0}


def test_a_layout_whose_weights_do_not_fit_is_not_ranked():
    file_a3("2,4")
    command = f"model {write_config('deepseek-v3')} --tp 1,2,4 --ep 4 --devices 4 --db results/db"
    shown = " ".join(bench(f"{command} --output g.json").out.split())
    assert "* " not in shown and "none can hold the weights" in shown and "A device has 64 GiB" in shown
    steps = json.loads(Path("g.json").read_text())["steps"]
    assert not any(step["cheapest"] or step["fits"] for step in steps)
    assert steps[-1]["weight_bytes"] == pytest.approx(671e9 * 2 / 4, rel=0.01)
    assert bench(f"{command} --weight-bits 4 --device-memory 80G").out.count("* ") == 1


def test_layouts_are_ranked_at_the_same_total_load():
    def clock(row):
        return {2: 15, 4: 10}[row.num_devices]

    run = write_run("run", "allreduce,allgather", clock, devices="2,4", sizes="1K,64M", size_basis="message", **ON_A3)
    found = survey("llama-8b", str(run), tp=(2, 4), devices=8, tokens=8)
    (ranking,) = found.rankings
    assert [(cost.step.layout.dp, cost.step.tokens) for cost in ranking.costs] == [(4, 8), (2, 16)]
    # By the tokens that were typed, tp=2 would win, only because its four replicas serve twice as many.
    assert found.costs[0].per_token.time_us < found.costs[1].per_token.time_us
    assert ranking.cheapest.step.layout.tp == 4
    assert "128K" in model_scenario(found, fused=False).text


def test_a_message_beyond_the_tables_is_said_to_be_so():
    file_a3("4")
    lines = survey("llama-8b", "results/db", tp=4, tokens=16384, sequences=1).costs[0].lines
    assert (lines[0].time_us, lines[0].how) == (None, "beyond the largest size that was measured, 64M")


def served_run(out, **how):
    step = {"engine": "vllm-ascend", "tp": 2, "ep": 4, "pp": 2, "tokens": 8}
    Path("s.yaml").write_text(model_scenario(survey("qwen3-30b", device_name=DEVICE, **step), fused=False).text)
    how |= ON_A3 | {"inventory": replace(A3, vendor_calls=frozenset({"npu_moe_distribute_dispatch_v2"}))}
    write_run(out, "s.yaml", lambda row: 1000 if row.algorithm == "composed" else 10, **how)
    return step


def test_a_run_prices_sends_the_mc2_pair_and_its_own_scenario():
    step = served_run("runs/one")
    calls = 1 + 3 * 48 + 2 + 2 + 1
    for db in ("runs/one", "runs"):
        assert survey("qwen3-30b", db, **step).costs[0].total.time_us == 10 * calls
    assert survey("s.yaml", "runs").costs[0].total.time_us == 10 * calls
    bench("db add runs/one")
    lacking = survey("s.yaml", "results/db").misses
    assert [line.message.collective for line in lacking] == ["moe_dispatch_combine", "sendrecv"]
    assert bench("model s.yaml --db results/db --db runs").out.endswith(
        f"{10 * calls} us a step. Compute is not counted.\n"
    )


@pytest.mark.parametrize("spoil", [lambda row: unmeasured(row, "failed"), lambda row: replace(row, status="wrong")])
def test_neither_a_bad_row_nor_a_stand_in_prices_the_pair(spoil):
    def edit(rows):
        return [spoil(row) if row.shape and row.algorithm == "native" else row for row in rows]

    step = served_run("run", edit=edit)
    assert [line.message.collective for line in survey("qwen3-30b", "run", **step).misses] == ["moe_dispatch_combine"]


def test_groups_that_ran_together_count_as_their_slowest_and_their_conditions_are_named():
    Path("s.yaml").write_text("{collectives: allreduce, devices: 2, sizes: 3K}")
    how = {"devices": "2", "npus": "4", "groups": "all", "sizes": "2K,4K", "env": ["A=1"]}
    write_run("run", clock=lambda row: row.ranks[1] * row.size_bytes / 1024, **how)
    shown = " ".join(bench("model s.yaml --db run").out.split())
    assert "takes 9.00 us" in shown and "measured with A=1, groups all" in shown and "counts once" in shown
    write_run("half", edit=lambda rows: [unmeasured(row, "failed") if row.ranks[0] else row for row in rows], **how)
    assert survey("s.yaml", "half").misses


def test_prices_that_do_not_belong_together_are_refused():
    write_run("runs/cpu")
    write_run("runs/a3", **ON_A3)
    command = f"model {write_config('llama-8b')} --tp 2"
    assert "name the runs of one device" in refused(f"{command} --db runs")
    assert "give one device" in refused(f"{command} --db runs/cpu --db runs/a3")
    Path("s.yaml").write_text(model_scenario(survey("llama-8b", device_name=A2_DEVICE, tp=2), fused=False).text)
    assert "counts its tiers on the grid [128, 8]" in refused("model s.yaml --db runs/a3")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("{collectives: allreduce}", "pass --devices N"),
        ("{collectives: allreduce, devices: 2, dtype: [bf16, fp32]}", "several values of dtype"),
        ("{collectives: allreduce, devices: 2, tiers: all}", "several values of tiers"),
    ],
)
def test_a_scenario_that_is_not_one_step_is_refused(text, reason):
    Path("s.yaml").write_text(text)
    with pytest.raises(UserError, match=reason):
        survey("s.yaml")


@pytest.mark.parametrize("engine", ["msmodeling", "vllm-ascend"])
def test_a_step_above_the_largest_decode_batch_is_one_sequence(engine):
    def sequences(**flags):
        (logits,) = (line for line in listed("llama-8b", engine=engine, tp=2, **flags) if line[0] == "logits")
        return logits[4] / 128256

    assert [sequences(tokens=tokens) for tokens in (256, 257, 4096)] == [256, 1, 1]
    assert sequences(tokens=4096, sequences=4) == 4
    assert engine == "msmodeling" or sequences(tokens=512, mc2_tokens=512) == 512
    for tokens, assumed in ((4096, "the prefill of one sequence"), (8, "one sequence for each token")):
        assert assumed in " ".join(bench(f"model llama-8b --engine {engine} --tp 2 --tokens {tokens}").out.split())


def test_a_rankings_table_and_plot_show_one_load_and_decode_stays_decode():
    file_a3("2,8")
    found = survey("llama-8b", "results/db", tp=(2, 8), devices=8, tokens=(128,))
    assert [(cost.step.tokens, cost.step.sequences) for cost in found.rankings[0].costs] == [(128, 128), (512, 512)]
    steps = next(block for block in model_document(found).blocks if isinstance(block, Table))
    plotted = [line.get_xydata()[0] for line in _figure(found).axes[0].lines]
    assert steps.header[2] == "load: 512"
    assert [(512, float(row[2])) for row in steps.rows] == [(x, pytest.approx(y, rel=1e-3)) for x, y in plotted]
