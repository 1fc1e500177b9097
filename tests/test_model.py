"""A model's messages, from its config or the simulator's trace, and their cost."""

import gzip
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.cases.result import unmeasured
from hccl_bench.cli.sweep_output import print_sweep
from hccl_bench.models.pages.measured_cost import measured_steps
from hccl_bench.models.scenario import model_scenario
from hccl_bench.plan.scenario import load_scenario
from hccl_bench.plan.scenario_writer import Wanted, scenario_text
from hccl_bench.profiles.workflow import examine_profile, profile_scenario
from hccl_bench.sweep.run import SweepOutcome
from tests.support.decoders import DECODERS, write_config
from tests.support.made_up import A3, plan_for, timed_rows, write_run
from tests.support.product import ONCE, bench, refused, results, table
from tests.support.surveys import A2_DEVICE, DEVICE, file_a3, listed, survey
from tests.test_profile import write_rank

K = 1024
VLLM = {"engine": "vllm-ascend", "ep": 16}


def test_a_dense_model_with_pipeline_stages():
    assert listed("llama-8b", tp=8, pp=4, tokens=100, sequences=2) == [
        ("attention", "allreduce", 8, 1, 800 * K, 32),
        ("feed-forward", "allreduce", 8, 1, 800 * K, 32),
        ("pipeline", "sendrecv", 2, 1, 800 * K, 2),
        ("pipeline", "sendrecv", 2, 0, 800 * K, 1),  # from rank 8 to rank 16
        ("logits", "allgather", 8, 1, 2 * 16032 * 2, 1),
    ]


def test_deepseek_has_dense_first_layers_and_int8_dispatch():
    assert listed("deepseek-v3", tp=4, dp=8, ep=32, tokens=22, dispatch_dtype="int8") == [
        ("attention", "allreduce", 4, 1, 22 * 14 * K, 3),
        ("feed-forward", "allreduce", 4, 1, 22 * 14 * K, 3),
        ("attention", "allreduce", 4, 1, 22 * 14 * K, 58),
        ("dispatch", "alltoallv", 32, 0, 6 * 8 * 7 * K, 58),
        ("combine", "alltoallv", 32, 0, 6 * 8 * 14 * K, 58),
        ("expert output", "allgather", 4, 1, 6 * 14 * K, 58),
        ("logits", "allgather", 4, 1, 22 * 32320 * 2, 1),
    ]


def test_experts_that_several_devices_share():
    assert listed("mixtral", tp=2, dp=2, tokens=3)[1:-1] == [
        ("expert input", "allgather", 2, 1, 3 * 8 * K, 32),
        ("experts", "allreduce", 4, 1, 6 * 8 * K, 32),
    ]
    assert listed("mixtral", tp=2, dp=4, ep=4, tokens=3)[1:-1] == [
        ("dispatch", "alltoallv", 4, 1, 6 * 8 * K, 32),
        ("experts", "allreduce", 2, 2, 6 * 8 * K, 32),
        ("combine", "alltoallv", 4, 1, 6 * 8 * K, 32),
    ]
    assert [line[:3] + line[4:5] for line in listed("mixtral", tp=8, ep=4, tokens=8)[1:-1]] == [
        ("dispatch", "alltoallv", 4, 16 * K),
        ("expert input", "allgather", 2, 16 * K),
        ("experts", "allreduce", 2, 32 * K),
        ("combine", "alltoallv", 4, 16 * K),
        ("expert output", "allgather", 8, 8 * K),
    ]


def test_qwen_names_its_dense_layers_and_a_config_may_be_saved_by_windows():
    text = json.dumps(DECODERS["qwen3-30b"] | {"decoder_sparse_step": 2, "mlp_only_layers": [0, 1]}, indent=1)
    Path("c.json").write_text(text, encoding="utf-16", newline="\r\n")
    assert survey("c.json", tp=2).costs[0].step.layers == {"dense": 25, "expert": 23}


@pytest.mark.parametrize(
    ("changes", "layout", "reason"),
    [
        ({"model_type": "glm5"}, {}, "'glm5' is not one of llama.*--chrome-trace"),
        ({}, {"tp": 3}, "does not divide the 32 attention heads.*--chrome-trace"),
        ({}, {"ep": 24}, "does not divide the 128 experts"),
        ({}, {"tp": 4, "dp": 2, "ep": 16}, "does not divide the 8 devices"),
        ({"model_type": "qwen3"}, {"ep": 2}, "needs experts"),
        ({}, {"pp": 49}, "more than the 48 layers"),
        ({}, {"tp": 8, "devices": 12}, "do not divide --devices 12"),
        ({}, {"tp": 2, "dispatch_dtype": "int8"}, "needs --ep"),
        ({"hidden_size": None}, {}, "hidden_size is missing"),
        ({"hidden_size": [1]}, {}, "hidden_size: takes one value"),
        ({"num_hidden_layers": 10**12}, {}, "num_hidden_layers: .* from 1 to 10,000"),
        ({}, {"tp": tuple(range(1, 200)), "tokens": tuple(range(1, 200))}, "over the limit of 10,000"),
    ],
)
def test_what_is_refused(changes, layout, reason):
    with pytest.raises(UserError, match=reason):
        survey(write_config("qwen3-30b", **changes), **layout)


def tensor(*shape, dtype="float16"):
    return f"tensor(..., device='meta', size={shape},\n       dtype=torch.{dtype})"


def write_trace(path, calls):
    events = [
        {"name": name, "pid": model, "ph": "X", "args": {"Inputs": f"({inputs}) kwargs: {{}}", "Output": output}}
        for name, inputs, output in calls
        for model in (0, 1)  # the analytic and the empirical one
    ]
    Path(path).write_text(json.dumps({"traceEvents": [{"ph": "M", "name": "process_name"}, *events]}))


def test_a_trace_of_the_simulator():
    layer = [
        ("pp_stage_0:tensor_cast.attention.default", "", ""),
        ("pp_stage_0:tensor_cast.all_reduce.default", f"{tensor(1, 8, 64)}, 0, [0, 1]", ""),
        ("tensor_cast.reduce_scatter.default", "tensor(..., device='meta', size=(8, 64)), 0, 0, [0, 1, 2, 3]", ""),
        ("tensor_cast.init_routing_v2.default", "", ""),
        ("tensor_cast.all_to_all.default", f"{tensor(16, 64, dtype='int8')}, [8, 8], [8, 8], 0, [0, 16]", ""),
        ("aten.silu.default", "", ""),
        ("tensor_cast.matmul_all_reduce.default", f"{tensor(8, 4)}, {tensor(4, 32)}, None, 0, [0, 1]", tensor(8, 32)),
        ("tensor_cast.dispatch_ffn_combine_quant.default", f"{tensor(2, 64)}, 0, [0, 1]", tensor(2, 8, 64)),
    ]
    ending = [
        ("pp_comm_0_to_1:tensor_cast.pipeline_send_recv.default", f"{tensor(8, 64)}, 0, 2, 0, 1", ""),
        ("tensor_cast.all_gather.default", f"{tensor(100)}, -1, 0, [0, 1]", ""),
    ]
    write_trace("t.json", 3 * layer + ending)
    assert listed("t.json") == [
        ("after attention", "allreduce", 2, 2, 1024, 3),
        ("after attention", "reducescatter", 4, 1, 512, 3),
        ("dispatch", "alltoallv", 2, 0, 1024, 3),
        ("after feed-forward, fused", "allreduce", 2, 2, 512, 3),
        ("dispatch, fused", "alltoallv", 2, 2, 2048, 3),
        ("combine, fused", "alltoallv", 2, 2, 2048, 3),
        ("pipeline", "sendrecv", 2, 1, 1024, 1),
        ("logits", "allgather", 2, 2, 200, 1),
    ]
    Path("t.json.gz").write_bytes(gzip.compress(Path("t.json").read_text().encode("utf-8-sig")))
    assert listed("t.json.gz") == listed("t.json")
    with pytest.raises(UserError, match="leave out --tp"):
        survey("t.json", tp=2)


def test_an_unknown_collective_of_a_trace_is_named_and_leaves_a_lower_bound():
    file_a3("2")
    known = "tensor_cast.all_reduce.default", f"{tensor(8, 64)}, 0, [0, 1]", ""
    new = [("tensor_cast.ring_exchange.default", known[1], ""), ("tensor_cast.broadcast.default", "", "")]
    write_trace("t.json", [known, *new, ("tensor_cast.scatter_nd_update_mla.default", "", ""), ("aten.gather", "", "")])
    assert survey("t.json").costs[0].step.unknown == tuple(name for name, _, _ in new)
    shown = " ".join(bench("model t.json --db results/db", code=1).out.split())
    assert "tensor_cast.ring_exchange.default" in shown and "takes more than 21.0 us" in shown
    write_trace("t.json", new)
    assert "messages are unknown" in bench("model t.json").out


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"traceEvents": [{"ph": "X", "na', "cut-off JSON"),
        ('{"traceEvents": ' + "[" * 100_000, "nested deeper"),
        ('{"traceEvents": [{"ph": "X", "name": "hcom_allReduce_"}]}', "hccl-bench profile"),
        ('{"traceEvents": [{"ph": "X", "name": "tensor_cast.all_reduce.default"}]}', "cannot read the Inputs"),
        ("{}", "neither model_type nor traceEvents"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_trace(text, reason):
    Path("t.json").write_text(text)
    with pytest.raises(UserError, match=f"t.json.*{reason}"):
        survey("t.json")


def test_a_step_is_priced_by_purpose_layer_and_step():
    file_a3("4,16")
    command = f"model {write_config('deepseek-v3')} --tp 4 --ep 16 --tokens 24 --db results/db"
    rows = table(bench(f"{command} --format csv --output step.json").out)
    assert list(rows[0])[:5] == ["collective", "num_devices", "message_bytes", "calls_per_step", "time_us"]
    assert [float(row["time_us"]) for row in rows] == [376, 376, 376, 832, 832, 124, 1555]
    (step,) = json.loads(Path("step.json").read_text())["steps"]
    assert step["layer_us"] == {"dense": 752, "expert": 2164} and step["purpose_us"]["attention"] == 61 * 376
    assert step["step_us"] == 3 * 752 + 58 * 2164 + 1555 == pytest.approx(96 * step["token_us"])
    shown = bench(command).out
    assert "takes 129323 us a step. Compute is not counted" in shown and max(map(len, shown.splitlines())) <= 80


def test_a_miss_has_no_price_and_its_scenario_fills_it():
    file_a3("4")
    command = f"model {write_config('qwen3-30b')} --tp 4 --ep 16 --tokens 24 --db results/db"
    shown = " ".join(bench(f"{command} --scenario s.yaml --output step.json", code=1).out.split())
    assert "no alltoallv rows for 16 devices at tier 1" in shown and "takes more than" in shown
    assert "on 16 devices at tier 1 (intra_pod): " in shown
    assert json.loads(Path("step.json").read_text())["steps"][0]["step_us"] is None
    plan = plan_for("s.yaml", A3)
    assert [(row.collective, row.num_devices, row.message_bytes) for row in plan.rows] == [("alltoallv", 16, 192 * K)]
    assert not measured_steps(plan, timed_rows(plan))
    bench(f"db add {write_run('filled', 's.yaml', inventory=A3)}")
    assert "exact row" in bench(command).out


def test_a_size_that_the_ranks_cannot_divide_is_measured_on_both_sides():
    file_a3("4")
    write_trace("t.json", [("tensor_cast.all_to_all.default", f"{tensor(100)}, [], [], 0, [0, 1, 2]", "")])
    Path("s.yaml").write_text(model_scenario(survey("t.json", "results/db"), fused=False).text)
    assert [row.message_bytes for row in plan_for("s.yaml", A3).rows] == [198, 204]


def test_another_devices_grid_decides_the_tiers_and_the_scenario():
    bench(f"db add {write_run('a', 'allreduce,allgather')}")
    assert not survey("llama-8b", "results/db", tp=2).costs[0].misses
    scenario = model_scenario(survey("llama-8b", "results/db", DEVICE, tp=2), fused=False)
    Path("s.yaml").write_text(scenario.text)
    assert {row.topology_tier for row in plan_for("s.yaml").rows} == {2} and "another grid" in scenario.warnings[0]


def test_lists_mark_the_cheapest_layout_that_has_no_miss():
    file_a3("2,4")
    config = write_config("llama-8b").parent.rename("<b>$x$")
    lists = "--tp 2,3,4,8 --devices 8 --tokens 1,32 --db results/db"
    shown = bench(f"model {config} {lists} --output g.json --output g.html --plot g.svg", code=1).out
    found = json.loads(Path("g.json").read_text())
    assert [(step["tp"], step["tokens"]) for step in found["steps"] if step["cheapest"]] == [(2, 1), (2, 32)]
    assert [layout["tp"] for layout in found["refused"]] == [3] and shown.count("* ") == 2
    page = Path("g.html").read_text()
    assert "<svg" in page and "<b>" not in page and "&lt;b&gt;$x$" in Path("g.svg").read_text()
    assert "nothing to plot" in refused(f"model {config} --tp 2,4 --plot g.png")


def test_fused_sweeps_have_the_models_own_shapes_and_only_the_chips_operators():
    def scenario(device):
        served = survey("deepseek-v3", device_name=device, tp=4, ep=16, tokens=(22, 64), dispatch_dtype="int8")
        return model_scenario(served, fused=True).text

    text = scenario(DEVICE)
    assert "calls_per_step" not in text and "matmul_allreduce" not in text
    assert text.splitlines()[-2:] == [
        "  - {name: feed-forward projection, collectives: matmul_reducescatter, shapes: [24x4608x7168, 64x4608x7168], "
        "devices: 4, dtype: bf16, comm_mode: aiv}",
        "  - {name: dispatch and combine, collectives: moe_dispatch_combine, tokens: [6, 16], hidden_size: 7168, "
        "experts: 256, experts_per_token: 8, devices: 16, quantize: int8}",
    ]
    assert "matmul_allreduce, shapes: [22x4096x7168, 64x4096x7168]" in scenario(A2_DEVICE)


@pytest.mark.parametrize("name", ["a, b: {c}", "null", "# x", 'say "hi"', "注意力"])
def test_a_name_stays_text_in_a_scenario(name):
    Path("s.yaml").write_text(scenario_text("", {}, [Wanted("allreduce", "bf16", 2, None, K, name, 1.5)] * 2))
    (sweep,) = load_scenario(Path("s.yaml")).sweeps
    assert (sweep.name, sweep.calls_per_step) == (name, 3)


@pytest.mark.parametrize(
    ("scenario", "model", "layout"),
    [
        ("deepseek-v3-decode", "deepseek-v3", {"tp": 32, "ep": 32, "tokens": 32, "dispatch_dtype": "int8"}),
        ("qwen3-30b-prefill", "qwen3-30b", {"tp": 16, "tokens": 4096, "sequences": 1}),
        ("deepseek-v3-vllm-decode", "deepseek-v3", VLLM | {"tp": 4, "tokens": 64, "dispatch_dtype": "int8"}),
        (
            "qwen3-235b-vllm-prefill",
            "qwen3-235b",
            VLLM | {"tp": 8, "tokens": 4096, "sequences": 1, "device_name": A2_DEVICE},
        ),
    ],
)
def test_the_bundled_models_have_their_counts(scenario, model, layout):
    plan, counted, derived = plan_for(scenario, A3, no_db=True, npus="32"), Counter(), Counter()
    for line in measured_steps(plan, timed_rows(plan))[0].lines:
        counted[line.name, line.row.collective, line.row.num_devices, line.row.message_bytes] += line.calls_per_step
    for purpose, collective, devices, _, size, calls in listed(model, **layout):
        derived[purpose, collective, devices, size] += calls
    assert counted == derived


STEP = """
size_basis: message
sweeps:
  - {name: attention, collectives: allreduce, sizes: [10000, 20000], calls_per_step: 10}
  - {name: again, collectives: allreduce, sizes: 10000, calls_per_step: 0.5}
  - {name: logits, collectives: allgather, devices: 2, sizes: 30000, calls_per_step: 1}
  - {collectives: allreduce, sizes: [10000, 1M], dtype: [bf16, fp32]}
"""


def test_each_value_of_an_axis_makes_a_step_of_its_own():
    Path("s.yaml").write_text(STEP)
    plan = plan_for("s.yaml", devices="2,4", env=["A=1,2"], groups="all", npus="4")
    rows = timed_rows(plan, lambda row: row.num_devices * int(row.env[-1]) + (row.ranks[0] == 2))
    assert [(*step.variant.values(), step.total.time_us) for step in measured_steps(plan, rows)] == [
        (2, "A=1", 21.5 * 3),
        (2, "A=2", 21.5 * 5),
        (4, "A=1", 21.5 * 4),
        (4, "A=2", 21.5 * 8),
    ]


def test_a_failed_or_wrong_message_leaves_only_a_lower_bound(capsys):
    Path("s.yaml").write_text(STEP)
    plan = plan_for("s.yaml")
    rows = timed_rows(plan)
    assert measured_steps(plan, rows)[0].total.time_us == 10 * (21 + 22) + 10.5 + 23
    rows[1], rows[2] = replace(rows[1], status="wrong"), unmeasured(rows[2], "failed")
    print_sweep(SweepOutcome(Path("run"), plan, rows, 1, None), "json")
    out, err = capsys.readouterr()
    assert len(json.loads(out)) == len(rows) and "takes more than 220 us a step" in err


def test_running_a_models_scenario_ends_with_the_cost_of_a_step():
    bench(f"model {write_config('llama-8b')} --tp 2 --tokens 2 --scenario s.yaml")
    ending = bench(f"run s.yaml {ONCE} --out run").out.splitlines()[-1]
    allreduce, allgather = (float(row["time_us"]) for row in results())
    assert float(ending.split()[2]) == pytest.approx(64 * allreduce + allgather, rel=0.005)


def test_a_profiles_scenario_counts_the_calls_of_one_rank():
    for rank, group in enumerate([7, 7, 8, 8]):
        names = [f"hcom_allReduce__{group}_{index}_1" for index in range(6)]
        sized = [
            {"name": name, "ph": "X", "ts": index, "dur": 9, "args": {"count": 512, "data_type": "BFP16"}}
            for index, name in enumerate(names)
        ]
        write_rank(rank, [(name, "hcom_allReduce_", 9) for name in names], sized)
    Path("s.yaml").write_text(profile_scenario(examine_profile(Path("prof"), 2, None), Path("prof"), steps=2).text)
    assert [(sweep.sizes, sweep.calls_per_step) for sweep in load_scenario(Path("s.yaml")).sweeps] == [((K,), 3)]


def test_a_profile_without_its_trace_is_not_called_level0():
    write_rank(0, [("hcom_allReduce__1_0_1", "hcom_allReduce_", 9)])
    said = refused("profile prof --devices 2 --scenario s.yaml")
    assert "trace_view.json" in said and "Level0" not in said


def test_other_sizes_are_no_longer_a_step():
    counted = [
        [sweep.calls_per_step for sweep in plan_for("qwen3-30b-prefill", **flags).options.sweeps]
        for flags in ({}, {"sizes": "1M"})
    ]
    assert any(counted[0]) and not any(counted[1])
