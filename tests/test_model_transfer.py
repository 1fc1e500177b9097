"""The KV cache's size, and model --transfer."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

import hccl_bench
from hccl_bench.models.decoder import parse_decoder
from hccl_bench.models.engines.engine import Traffic
from hccl_bench.models.layout import Layout
from hccl_bench.models.machines import MachineOptions, find_machines
from hccl_bench.models.prices import RunPrices
from hccl_bench.models.transfer import plan_transfer, price_transfer
from hccl_bench.store.run_folder import read_run
from tests.support.decoders import DECODERS, HYBRIDS, write_config
from tests.support.made_up import A3, write_run
from tests.support.product import bench, refused
from tests.support.surveys import A2_DEVICE, DEVICE, file_a3, survey

LLAMA_TOKEN, DEEPSEEK_TOKEN = 32 * 2 * 8 * 128 * 2, 61 * (512 + 64) * 2  # the bytes of one token, in all layers


def transfer(name, kind="kv", **options):
    return hccl_bench.model(write_config(name), transfer=kind, **options).iloc[0]


@pytest.mark.parametrize(
    ("values", "size"),
    [
        (DECODERS["llama-8b"], 8192 * LLAMA_TOKEN),
        (DECODERS["llama-8b"] | {"model_type": "mistral", "sliding_window": 4096}, 4095 * LLAMA_TOKEN),
        (DECODERS["llama-8b"] | {"model_type": "qwen2", "sliding_window": 4096}, 8192 * LLAMA_TOKEN),
        (DECODERS["deepseek-v3"], 8192 * DEEPSEEK_TOKEN),
        (DECODERS["deepseek-v3"] | {"index_head_dim": 128}, 8192 * 61 * (512 + 64 + 128) * 2),
        (HYBRIDS["ling-3"], 7 * 8192 * (512 + 64) * 2 + 35 * 32 * (128 * 128 * 4 + 3 * 128 * 4 * 2)),
    ],
)
def test_the_size_of_a_cache(values, size):
    assert sum(tensor.device_bytes(8192, 1) for tensor in parse_decoder("", values).cache) == size


@pytest.mark.parametrize(
    ("name", "layouts", "senders", "total"),
    [
        ("llama-8b", {"tp": 8, "to_tp": 2}, 8, LLAMA_TOKEN),
        ("llama-8b", {"tp": 16, "to_tp": 2}, 8, LLAMA_TOKEN),
        ("llama-8b", {"tp": 4, "to_tp": 16}, 4, 2 * LLAMA_TOKEN),
        ("llama-8b", {"tp": 2, "pp": 2, "dp": 3, "sequences": 5}, 4, 5 * LLAMA_TOKEN),
        ("deepseek-v3", {"tp": 16, "ep": 16, "to_tp": 1}, 1, DEEPSEEK_TOKEN),
        ("deepseek-v3", {"tp": 16, "ep": 16, "to_tp": 4}, 4, 4 * DEEPSEEK_TOKEN),
    ],
)
def test_heads_are_divided_or_copied(name, layouts, senders, total):
    moved = transfer(name, context=1000, **layouts)
    assert (moved.senders, moved.total_bytes) == (senders, 1000 * total)


def test_every_byte_that_is_received_is_sent_once():
    rng = random.Random(0)
    for _ in range(40):
        layouts = {"tp": 2 ** rng.randrange(5), "to_tp": 2 ** rng.randrange(5), "pp": rng.choice([1, 3])}
        how = rng.choice([{"kind": "weights"}, {"context": rng.randrange(1, 10**5)}])
        moved = transfer(rng.choice(["llama-8b", "qwen3-30b", "deepseek-v3", "glm-5.3"]), **layouts, **how)
        assert 0 <= moved.senders * moved.sender_bytes - moved.total_bytes < 2 * moved.senders
        assert 0.999 * moved.unique_bytes <= moved.total_bytes <= moved.receivers * moved.unique_bytes
        assert 1 <= moved.blocks <= moved.sender_bytes


def test_weights_have_their_width_and_their_copied_heads():
    whole, spread = (transfer("llama-8b", "weights", tp=2, dp=4, to_tp=tp) for tp in (1, 16))
    assert (whole.senders, whole.total_bytes) == (8, pytest.approx(2 * 8_030_261_248, rel=1e-6))
    norms, keys_and_values = 32 * 2 * 4096, 32 * 2 * 4096 * 1024
    assert spread.total_bytes - whole.total_bytes == 2 * (15 * norms + keys_and_values)
    assert transfer("llama-8b", "weights", weight_bits=8).total_bytes == whole.total_bytes // 2


def test_nominal_links_price_each_tier_and_a_mesh_gives_each_peer_its_own_link():
    def times(**layouts):
        options = {"transfer": "kv", "context": 8192, "device_name": A2_DEVICE}
        frame = hccl_bench.model(write_config("llama-8b"), **options, **layouts)
        assert set(frame.priced_from) == {"nominal"}
        return dict(zip(frame.topology_tier, frame.time_s, strict=True))

    assert times(tp=1) == pytest.approx({1: 2**30 / 28e9, 0: 2**30 / 25e9}, rel=1e-3)
    assert times(tp=4, to_tp=1) == pytest.approx({1: 2**30 / (4 * 28e9), 0: 2**30 / 25e9}, rel=1e-3)
    assert times(tp=8) == pytest.approx({0: 2**27 / 25e9}, rel=1e-3)


def test_sendrecv_rows_price_a_transfer_and_the_output_says_so():
    for name, sizes in (("large", "1M,16M"), ("small", "1K,4K")):
        how = {"inventory": A3, "devices": "4", "sizes": sizes, "device_name": DEVICE}
        write_run(name, "sendrecv", lambda row: row.size_bytes / 1e5, **how)
    command = f"model {write_config('llama-8b')} --transfer kv --context 8192 --tp 2"
    data = json.loads(bench(f"{command} --db large --format json").out)["transfer"]
    assert (data["total_bytes"], data["priced_from"]) == (2**30, "sendrecv")
    assert data["time_s"] == pytest.approx(2**29 / 100e9, rel=1e-3)
    assert "by sendrecv" in (shown := " ".join(bench(f"{command} --db large").out.split())) and "Mooncake" in shown
    assert transfer("llama-8b", context=8192, tp=2, db="small").priced_from == "nominal"


def test_measured_transfers_come_before_sendrecv_but_only_with_the_same_senders():
    how = {"inventory": A3, "devices": "4", "sizes": "1M,16M", "device_name": DEVICE}
    run = read_run(write_run("run", "sendrecv", lambda row: 100, **how))
    run.rows += [replace(row, collective="transfer", senders="2", time_us=row.size_bytes / 1024) for row in run.rows]
    machines = replace(find_machines(MachineOptions([run.path])), price_lists=[RunPrices(run.path, [run])])
    even = plan_transfer("kv", Traffic(parse_decoder("", DECODERS["llama-8b"]), Layout(2), 1, context=128), 2)
    assert price_transfer("", even, machines).times[0] == (1, pytest.approx(8192e-6), "transfer")
    assert price_transfer("", replace(even, senders=3, receivers=1), machines).times[0].source == "sendrecv"


def test_a_transfer_over_unknown_links_has_no_time():
    write_run("cpu")
    done = bench(f"model {write_config('llama-8b')} --transfer weights --db cpu --output t.json", code=1)
    assert "is unknown" in done.out and json.loads(Path("t.json").read_text())["transfer"]["time_s"] is None


def test_running_the_scenario_gives_the_transfer_its_price(no_process_left):
    command = f"model {write_config('llama-8b', num_hidden_layers=2)} --transfer kv --context 200 --tp 2 --to-tp 1"
    bench(f"{command} --scenario s.yaml")
    bench("run s.yaml --backend gloo --rounds 2 --iters 1 --out run")
    row = hccl_bench.load("run").iloc[0]
    assert (row.num_devices, row.senders, row.blocks, row.size_bytes) == (3, "2", "8", 200 * LLAMA_TOKEN // 32)
    data = json.loads(bench(f"{command} --db run --format json").out)["transfer"]
    assert (data["priced_from"], data["time_s"]) == ("transfer", pytest.approx(row.time_us / 1e6, rel=1e-5))


def test_a_ranking_counts_the_cache_at_its_load():
    file_a3("2,8")
    options = {"tp": (2, 8), "devices": 8, "tokens": (64,)}
    assert len(survey("llama-8b", "results/db", **options).rankings[0].costs) == 2
    found = survey("llama-8b", "results/db", context=14800, **options)
    assert [cost.step.layout.tp for cost in found.rankings[0].costs] == [8]
    assert found.rankings[0].load == 64 and found.cache_too_large[0].cache_bytes == 64 * 14800 * LLAMA_TOKEN // 2
    found = survey("llama-8b", "results/db", context=8192, **options | {"tp": (2, 32), "devices": 32})
    assert [step.title() for step in found.cache_too_large] == ["tp=32 tokens=1024"]
    shown = bench("model llama-8b --tp 2 --tokens 64 --context 100000 --output m.json").out
    assert "KV cache do not fit" in shown and not json.loads(Path("m.json").read_text())["steps"][0]["fits"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--transfer kv", "pass --context"),
        ("--transfer kv --context 8 --tp 2,4", "give --tp one value"),
        ("--transfer kv --context 8 --to-tp 3", "--to-tp 3 does not divide"),
        ("--transfer kv --context 8 --engine fsdp", "has no KV cache"),
        ("--transfer weights --context 8", "--context does not change"),
        ("--to-tp 2", "also pass --transfer"),
        ("--engine megatron --context 8", "has no --context"),
    ],
)
def test_refusals(flags, message):
    assert message in refused(f"model {write_config('llama-8b')} {flags}")


def test_a_cache_of_unknown_size_is_refused_and_not_guessed():
    assert "is not known" in refused(f"model {write_config('deepseek-v3', model_type='minimax_m3')} --context 8")
