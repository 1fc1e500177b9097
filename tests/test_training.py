"""The training engines. The expected calls were recorded from the real trainers by benchmarks/training_traffic.py."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.models.engines.megatron import stage_messages
from hccl_bench.models.engines.megatron_stage import Stage
from hccl_bench.models.machines import MachineOptions
from hccl_bench.models.options import StepOptions
from hccl_bench.models.workflow import survey_model
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.scenario import resolve_request
from tests.support.decoders import DECODERS
from tests.support.made_up import plan_for
from tests.support.product import bench
from tests.support.trained import DEEPSEEK, LLAMA, QWEN3_06B, QWEN3_MOE

QWEN3_32B = QWEN3_06B | {
    "num_hidden_layers": 64, "hidden_size": 5120, "intermediate_size": 25600, "num_attention_heads": 64,
    "tie_word_embeddings": False,
}  # fmt: skip
LISTS = ("tp", "dp", "ep", "pp", "cp", "tokens")


def survey(config, engine="megatron", tokens=48, **flags):
    Path("config.json").write_text(json.dumps(config))
    given = {name: (value,) if name in LISTS else value for name, value in (flags | {"tokens": tokens}).items()}
    return survey_model(Path("config.json"), StepOptions(engine=engine, **given), MachineOptions())


def step_of(config, engine="megatron", **flags):
    return survey(config, engine, **flags).costs[0].step


def calls(messages):
    counted = Counter()
    for each in messages:
        counted[each.collective, tuple(each.ranks), each.dtype, each.message_bytes] += each.calls_per_step
    return counted


def whole_bytes(messages, purpose):
    return sum(
        COLLECTIVES[each.collective].whole_bytes(each.message_bytes, len(each.ranks)) * each.calls_per_step
        for each in messages
        if each.purpose == purpose
    )


PAIR, THREE, FOUR = (0, 1), (0, 1, 2), (0, 1, 2, 3)
RECORDED = {
    "tp": (LLAMA, {"tp": 2, "tokens": 40}, {
        ("allreduce", PAIR, "bf16", 5120): 18, ("allreduce", PAIR, "fp32", 160): 3,
    }),
    "sequence parallel": (LLAMA, {"tp": 2, "sequence_parallel": True}, {
        ("reducescatter", PAIR, "bf16", 3072): 18, ("allgather", PAIR, "bf16", 3072): 27,
        ("allreduce", PAIR, "fp32", 192): 3, ("allreduce", PAIR, "fp32", 2304): 1,
    }),
    "tied pipeline": (
        LLAMA | {"model_type": "qwen3", "head_dim": 32, "tie_word_embeddings": True},
        {"tp": 2, "pp": 2, "micro_batches": 3, "tokens": 40},
        {
            ("allreduce", PAIR, "bf16", 5120): 27, ("allreduce", PAIR, "fp32", 160): 9,
            ("sendrecv", (0, 2), "bf16", 5120): 3, ("allreduce", PAIR, "fp32", 512): 1,
            ("allreduce", (0, 2), "fp32", 65536): 1,
        },
    ),
    "ring": (LLAMA, {"cp": 3}, {
        ("sendrecv", THREE, "bf16", 2048): 24,
        ("reducescatter", THREE, "fp32", 334336): 1, ("allgather", THREE, "bf16", 167168): 1,
    }),
    "experts": (QWEN3_MOE, {"dp": 4, "ep": 2}, {
        ("allgather", PAIR, "int64", 32): 4,
        ("alltoallv", PAIR, "bf16", 12288): 16, ("alltoallv", PAIR, "bf16", 192): 8,
        ("reducescatter", FOUR, "fp32", 166016): 1, ("allgather", FOUR, "bf16", 83008): 1,
        ("reducescatter", (0, 2), "fp32", 147456): 1, ("allgather", (0, 2), "bf16", 73728): 1,
    }),
    "experts split by tp": (QWEN3_MOE, {"tp": 2, "sequence_parallel": True}, {
        ("reducescatter", PAIR, "bf16", 3072): 10, ("allgather", PAIR, "bf16", 3072): 15,
        ("allgather", PAIR, "int64", 32): 4, ("allreduce", PAIR, "fp32", 192): 3, ("allreduce", PAIR, "fp32", 7424): 1,
        ("allgather", PAIR, "bf16", 6144): 8, ("reducescatter", PAIR, "bf16", 6144): 8,
        ("allgather", PAIR, "bf16", 96): 4, ("reducescatter", PAIR, "bf16", 96): 4,
    }),
    "latent attention": (
        DEEPSEEK | {"q_lora_rank": 36, "kv_lora_rank": 20},
        {"tp": 2, "ep": 2, "sequence_parallel": True},
        {
            ("allgather", PAIR, "bf16", 3072): 19, ("reducescatter", PAIR, "bf16", 3072): 14,
            ("allgather", PAIR, "bf16", 1728): 8, ("reducescatter", PAIR, "bf16", 1728): 4,
            ("allgather", PAIR, "bf16", 960): 8, ("reducescatter", PAIR, "bf16", 960): 4,
            ("allgather", PAIR, "bf16", 384): 4, ("reducescatter", PAIR, "bf16", 384): 4,
            ("allgather", PAIR, "int64", 32): 3,
            ("alltoallv", PAIR, "bf16", 6144): 12, ("alltoallv", PAIR, "bf16", 96): 6,
            ("allreduce", PAIR, "fp32", 192): 3, ("allreduce", PAIR, "fp32", 71808): 1,
        },
    ),
    "fsdp": (LLAMA, {"engine": "fsdp", "dp": 3, "micro_batches": 2}, {
        ("allgather", THREE, "bf16", 43820): 2, ("reducescatter", THREE, "fp32", 87640): 2,
        ("allgather", THREE, "bf16", 31384): 16, ("reducescatter", THREE, "fp32", 62768): 8,
    }),
    "ddp": (
        LLAMA | {"hidden_size": 512, "intermediate_size": 2048},
        {"engine": "fsdp", "dp": 2, "zero": 0, "micro_batches": 2},
        {("allreduce", PAIR, "fp32", size): 1 for size in (1048576, 28317696, 27271168, 8392704)},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", RECORDED)
def test_a_step_has_the_calls_that_the_trainer_made(name):
    config, flags, recorded = RECORDED[name]
    assert calls(step_of(config, **flags).messages) == recorded


def test_a_step_has_the_calls_of_a_profile_from_npus():
    assert calls(step_of(QWEN3_06B, pp=2, dp=2, tokens=4096, micro_batches=2).messages) == {
        ("sendrecv", (0, 2), "bf16", 8388608): 2,
        ("reducescatter", PAIR, "fp32", 311164928): 1,
        ("reducescatter", PAIR, "fp32", 440468480): 1,
        ("allgather", PAIR, "bf16", 155582464): 1,
        ("allgather", PAIR, "bf16", 220234240): 1,
        ("allreduce", (0, 2), "fp32", 622329856): 1,
    }


def test_every_parameter_is_reduced_exactly_once():
    chance = random.Random(5)
    for _ in range(20):
        name = chance.choice(["llama-8b", "qwen3-30b", "deepseek-v3"])
        flags = {"pp": chance.randint(1, 5), "cp": chance.choice([1, 2]), "dp": 8, "zero": 0}
        (traffic,) = survey(DECODERS[name], ep=1 if "llama" in name else chance.choice([1, 4]), **flags).traffics
        messages = [each for index in range(flags["pp"]) for each in stage_messages(Stage(traffic, index))]
        of_experts = whole_bytes([each for each in messages if each.group == "expert dp"], "gradients")
        reduced = whole_bytes(messages, "gradients") + of_experts * (traffic.layout.ep - 1)
        assert reduced == 4 * traffic.decoder.parameters, (name, traffic.layout)


def test_only_the_first_stage_has_small_buckets_and_nothing_hides_its_last():
    (traffic,) = survey(DECODERS["llama-8b"], pp=2, dp=2, zero=0).traffics
    first, second = (
        [each for each in stage_messages(Stage(traffic, i)) if each.purpose == "gradients"] for i in (0, 1)
    )
    assert [(each.calls_per_step, each.hidden) for each in second] == [(1, True)]
    assert sum(each.calls_per_step for each in first) == 16 * 3 + 1
    (waited_for,) = (each for each in first if not each.hidden)
    assert waited_for.message_bytes == 4 * (128256 * 4096 + 4096)  # the embedding, and the first layer's norm


def test_a_layer_s_cost_is_taken_over_the_layers_of_the_listed_stage():
    step = step_of(DECODERS["deepseek-v3"], pp=8, ep=32, dp=32, tokens=4096, micro_batches=32)
    assert step.layers == {"expert": 8} and "stage 2 of 8" in step.notes[0]


def test_fsdp_spreads_experts_and_context_as_mindspeed_does():
    sent = calls(step_of(QWEN3_MOE, "fsdp", dp=2, cp=2, ep=2).messages)
    assert sent["alltoall", PAIR, "bf16", 24 * 4 * 32 * 2] == 8 * 4
    assert sent["alltoallv", PAIR, "bf16", 24 * 2 * 64 * 2] == 4 * 4
    assert sent["allgather", (0, 2), "bf16", 3 * 64 * 48 * 2] == 2 * 4  # half of each of its two experts


def test_a_device_holds_gradients_and_its_share_of_the_optimizer():
    llama, parameters = DECODERS["llama-8b"], 8_030_261_248
    assert step_of(llama, dp=4, zero=0).weight_bytes == 18 * parameters
    assert step_of(llama, dp=4).weight_bytes == (6 + 12 // 4) * parameters
    assert step_of(llama, "fsdp", dp=4).weight_bytes == 16 // 4 * parameters


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        (LLAMA, {"tp": 4}, "2 key-value heads"),
        (QWEN3_MOE, {"tp": 2}, "only with --sequence-parallel"),
        (QWEN3_MOE, {"dp": 3, "ep": 2}, "--ep 2 does not divide"),
        (LLAMA, {"cp": 2, "tokens": 6}, "4 parts"),
        (LLAMA, {"tp": 2, "sequence_parallel": True, "tokens": 7}, "divide the 7 tokens"),
        (QWEN3_MOE | {"model_type": "qwen3_next"}, {"cp": 2}, "different kinds of attention"),
        (LLAMA, {"engine": "fsdp", "tp": 2}, "has no --tp"),
        (LLAMA, {"engine": "fsdp", "dp": 2, "zero": 1}, "--zero 0 for DDP"),
        (LLAMA, {"engine": "fsdp", "cp": 3}, "4 attention heads"),
        (LLAMA, {"engine": "fsdp", "cp": 2, "tokens": 7}, "the 7 tokens"),
        (QWEN3_MOE, {"engine": "fsdp", "ep": 2, "zero": 0}, "keeps all experts"),
    ],
)
def test_a_layout_that_the_trainer_cannot_run_is_refused(config, flags, message):
    with pytest.raises(UserError, match=message):
        survey(config, **flags)


def test_a_scenario_runs_every_group_of_the_job():
    flags = {"tp": 2, "cp": 2, "dp": 2, "pp": 3, "ep": 4}
    step = step_of(DEEPSEEK | {"tie_word_embeddings": True}, sequence_parallel=True, **flags)
    given = " ".join(f"--{name} {size}" for name, size in flags.items())
    bench(f"model config.json --engine megatron {given} --sequence-parallel --tokens 48 --scenario step.yaml")
    planned = {(row.collective, row.message_bytes, row.ranks) for row in plan_for("step.yaml").rows}
    assert planned == {(each.collective, each.message_bytes, group) for each in step.messages for group in each.groups}


def test_the_bundled_scenario_is_the_step_that_it_names():
    step = step_of(QWEN3_32B, tp=8, pp=2, dp=2, tokens=8192, micro_batches=64, sequence_parallel=True)
    bundled = Counter()
    for sweep in resolve_request("qwen3-32b-training", {}).options.sweeps:
        stride = int(sweep.values("stride")[0])
        ranks = tuple(range(0, sweep.devices[0] * stride, stride))
        bundled[sweep.collectives[0], ranks, sweep.dtype[0], sweep.sizes[0]] += sweep.calls_per_step
    assert bundled == calls(step.messages)
