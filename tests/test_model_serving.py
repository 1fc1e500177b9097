"""What vllm-ascend sends, and where the ranks of a layout lie."""

import random
from collections import Counter

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.models.layout import Layout
from hccl_bench.models.scenario import model_scenario
from tests.support.decoders import write_config
from tests.support.product import bench, refused, table
from tests.support.surveys import A2_DEVICE, DEVICE, listed, survey

K, M = 1 << 10, 1 << 20
CHIP_950 = "ATLAS_350_425T_112G"
MC2 = "moe_dispatch_combine"


def served(model, device=DEVICE, **how):
    """Returns the lines without their tiers."""
    return [line[:3] + line[4:] for line in listed(model, engine="vllm-ascend", device_name=device, **how)]


def calls(model, device=DEVICE, **how):
    counted = Counter()
    for _, collective, _, _, count in served(model, device, **how):
        counted[collective] += count
    return counted


def test_an_a2_server_sends_no_alltoallv():
    assert calls("qwen3-235b", A2_DEVICE, tp=8, ep=8, tokens=32) == {"allreduce": 189, "allgather": 1}


def test_deepseek_decode_on_an_a3_has_the_mc2_pair_and_the_shared_experts_allreduce():
    assert calls("deepseek-v3", tp=4, ep=16, tokens=64) == {"allreduce": 123, MC2: 58, "allgather": 59}


@pytest.mark.parametrize(
    ("model", "device", "how", "collective"),
    [
        ("qwen3-235b", A2_DEVICE, {"ep": 16, "tokens": 256}, MC2),
        ("qwen3-235b", A2_DEVICE, {"ep": 16, "tokens": 257}, "reducescatter"),
        ("qwen3-235b", A2_DEVICE, {"ep": 8, "tokens": 1}, "reducescatter"),
        ("qwen3-235b", DEVICE, {"ep": 8, "tokens": 257}, "alltoallv"),
        ("qwen3-235b", DEVICE, {"ep": 8, "tokens": 1024, "mc2_tokens": 4096}, MC2),
        ("qwen3-235b", DEVICE, {"ep": 8, "tokens": 1025, "mc2_tokens": 4096}, "alltoallv"),
        ("qwen3-235b", DEVICE, {"dp": 4, "tokens": 1}, "reducescatter"),
        ("qwen3-235b", CHIP_950, {"ep": 8, "tokens": 257}, "reducescatter"),
        ("qwen3-235b", CHIP_950, {"ep": 16, "tokens": 257}, "alltoallv"),
    ],
)
def test_the_expert_method_follows_the_chip_and_the_tokens(model, device, how, collective):
    assert calls(model, device, tp=2, **how).keys() - {"allreduce", "allgather"} == {collective}


def test_all_to_all_exchanges_counts_and_scales():
    assert served("qwen3-30b", tp=4, ep=8, tokens=1024, dispatch_dtype="int8")[2:-1] == [
        ("token counts", "allgather", 8, 512, 48),
        ("scales", "alltoallv", 8, 8 * K, 48),
        ("dispatch", "alltoallv", 8, 4 * M, 48),
        ("combine", "alltoallv", 8, 8 * M, 48),
        ("expert output", "allgather", 4, M, 48),
    ]


def test_sequence_parallelism_replaces_every_allreduce():
    how = {"tp": 8, "ep": 16, "tokens": 4090, "sequence_parallel": True, "dispatch_dtype": "int8"}
    assert served("qwen3-235b", A2_DEVICE, **how)[:-1] == [
        ("embedding", "reducescatter", 8, 4 * M, 1),
        ("attention", "allgather", 8, 4 * M, 94),
        ("attention", "reducescatter", 8, 4 * M, 94),
        ("expert input", "allgather", 16, 2 * M, 94),
        ("router", "allgather", 16, 128 * K, 94),
        ("scales", "allgather", 16, 2 * K, 94),
        ("experts", "reducescatter", 16, 4 * M, 94),
        ("output", "allgather", 8, 4 * M, 1),
    ]
    latent = served("deepseek-v3", **how)
    assert [line[3] for line in latent[1:3]] == [1536 * K, 576 * K] and "allreduce" not in {line[1] for line in latent}
    dense = [calls("llama-8b", tp=4, tokens=count, sequence_parallel=True) for count in (1000, 1001)]
    assert dense == [{"allreduce": 65, "allgather": 1}, {"reducescatter": 65, "allgather": 66}]


def test_a_stage_sends_slices_of_two_tensors():
    assert served("llama-8b", tp=4, pp=3, tokens=8)[3:-1] == [
        ("pipeline", "sendrecv", 2, 16 * K, 4),
        ("pipeline", "allgather", 4, 16 * K, 4),
    ]


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ({"tp": 4, "dp": 2, "ep": 4}, "either 1 or tp x dp, which is 8"),
        ({"ep": 4, "sequence_parallel": True}, "needs --tp above 1"),
        ({"tp": 4, "sequence_parallel": True}, "needs --ep"),
        ({"ep": 4, "dispatch_dtype": "fp16"}, "is int8"),
        ({"tp": 2, "zero": 0}, "vllm-ascend has no --zero"),
    ],
)
def test_what_the_server_cannot_do_is_refused(how, reason):
    with pytest.raises(UserError, match=reason):
        served("qwen3-30b", **how)


def test_every_output_says_whose_traffic_it_lists():
    command = f"model {write_config('qwen3-30b')} --tp 2 --ep 4"
    assert "msmodeling simulator" in bench(command).out
    done = bench(f"{command} --engine vllm-ascend --format csv")
    assert {row["engine"] for row in table(done.out)} == {"vllm-ascend"}
    assert "vllm-ascend 0.23.0" in done.err and "chip A3" in done.err
    assert "--engine vllm-ascend" in refused(f"{command} --mc2-tokens 8")


def test_fused_adds_no_second_sweep_of_a_steps_own_pair():
    decode = survey("qwen3-30b", engine="vllm-ascend", tp=2, ep=4, tokens=8)
    assert model_scenario(decode, fused=True).text.count(MC2) == 1


def test_all_stages_of_a_replica_come_before_the_next_replica():
    layout = Layout(tp=4, dp=2, ep=8, pp=2)
    assert layout.groups("dp").first == (0, 8) and layout.between(0, 1).first == (0, 4)
    assert list(layout.groups("ep")) == [(0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)]
    for engine in ("msmodeling", "vllm-ascend"):
        lines = listed("mixtral", engine=engine, device_name=A2_DEVICE, tp=4, dp=2, pp=2)
        assert {"expert input": 0, "attention": 1, "pipeline": 1}.items() <= {
            line[0]: line[3] for line in lines
        }.items()


def test_the_groups_of_each_kind_hold_every_rank_once():
    rng = random.Random(27)
    for _ in range(100):
        tp, dp, pp, cp = (rng.randint(1, 4) for _ in range(4))
        ep = rng.choice([size for size in range(1, 65) if tp * dp * cp % size == 0])
        layout = Layout(tp, dp, ep, pp, cp, stages_outermost=rng.random() < 0.5)
        for groups in (*map(layout.groups, ("tp", "cp", "dp", "dp cp", "ep", "expert tp")), layout.between(*range(pp))):
            assert sorted(rank for group in groups for rank in group) == list(range(layout.devices))
            assert all(list(group) == sorted(group) for group in groups)
