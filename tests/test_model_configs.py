"""Which configs are read, and the parameters that follow from them."""

import json
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.models.decoder import parse_decoder
from tests.support.decoders import DECODERS, HYBRIDS, write_config
from tests.support.product import SHARED, bench

DEEPSEEK, QWEN = DECODERS["deepseek-v3"], DECODERS["qwen3-30b"]


def decoder(values):
    return parse_decoder("c.json", values)


@pytest.mark.parametrize(
    ("name", "counted_by_transformers"),
    [
        ("llama-8b", 8_030_261_248),
        ("mixtral", 46_702_792_704),
        ("qwen3-30b", 30_532_122_624),
        ("qwen3-235b", 235_093_634_560),
        ("deepseek-v3", 671_026_404_352),
    ],
)
def test_parameter_counts(name, counted_by_transformers):
    assert decoder(DECODERS[name]).parameters == counted_by_transformers


@pytest.mark.parametrize(
    "values",
    [
        DEEPSEEK | {"model_type": "deepseek_v32"},
        DEEPSEEK | {"model_type": "our_own", "architectures": ["DeepseekV3ForCausalLM"]},
        DEEPSEEK
        | {
            "model_type": "glm_moe_dsa",
            "first_k_dense_replace": None,
            "mlp_layer_types": 3 * ["dense"] + 58 * ["sparse"],
        },
        DEEPSEEK | {"moe_layer_freq": 3 * [0] + 58 * [1]},
        {"model_type": "a_new_wrapper", "text_config": DEEPSEEK},
        {"model_type": "kimi_k25", "hidden_size": 1152, "text_config": DEEPSEEK | {"model_type": None}},
    ],
)
def test_other_spellings_of_a_model_give_the_same_layers(values):
    assert decoder(values).stack == decoder(DEEPSEEK).stack


def test_a_hybrid_models_layers_differ_and_its_shared_expert_counts():
    linear = {f"linear_{key}": 16 for key in ("num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim")}
    read = decoder(QWEN | linear | {"model_type": "qwen3_next", "shared_expert_intermediate_size": 512})
    assert read.stack[0] == read.stack[2] != read.stack[3] and read.stack[0].shared == 3 * 2048 * 512


def test_the_parts_that_are_not_counted_are_named():
    path = write_config("qwen3-30b", model_type="qwen3_vl_moe", vision_config={"depth": 2}, num_nextn_predict_layers=1)
    shown = " ".join(bench(f"model {path} --tp 2").out.split())
    assert "not counted: the vision encoder; the layers that draft further tokens" in shown


@pytest.mark.parametrize(
    ("changes", "bits"),
    [
        ({}, 16),
        ({"quantization_config": {"quant_method": "fp8"}}, 8),
        ({"quantization_config": {"quant_method": "fp8"}, "expert_dtype": "fp4"}, 4),
        ({"quantization_config": {"quant_method": "fp8", "expert_dtype": "fp4"}}, 4),
        ({"quantization_config": {"quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}}}, 4),
        ({"quantization_config": {"quant_method": "awq", "bits": 4}}, 4),
        ({"quantization_config": {"config_groups": {"a": {"weights": {"num_bits": 4}}, "b": None}}}, 4),
        ({"quantize": "w8a8_dynamic", "quantization_config": "none"}, 8),
    ],
)
def test_the_width_of_the_weights(changes, bits):
    assert decoder(QWEN | changes).weight_bits == bits


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (QWEN | {"model_type": "nemotron_h"}, "nemotron_h, because each of its layers has only one of"),
        ({"model_type": "kimi_k3", "text_config": DEEPSEEK}, "kimi_k3, because"),
        ({"model_type": "llava", "text_config": {"model_type": "llama"}}, "text_config: num_hidden_layers is missing"),
        (DEEPSEEK | {"mlp_layer_types": ["dense"]}, "mlp_layer_types has 1 entries, but there are 61 layers"),
    ],
)
def test_a_refusal_names_its_cause(values, reason):
    with pytest.raises(UserError, match=reason):
        decoder(values)


@pytest.mark.parametrize("name", ["v41", "pangu_dense", "nested_expert_dtype"])
def test_the_sample_configs_are_read_and_fit(name):
    path = SHARED.parent / "faults" / f"config_{name}.json"
    if not path.exists():
        pytest.skip("needs the sample configs")
    layout = {"v41": "--tp 8 --ep 32", "pangu_dense": "--tp 2", "nested_expert_dtype": "--tp 8 --ep 8"}[name]
    bench(f"model {path} --engine vllm-ascend --device ATLAS_800_A2_313T_64G {layout} --output m.json")
    data = json.loads(Path("m.json").read_text())
    assert data["steps"][0]["fits"] and ("the Engram tables" in data["not_counted"]) == ("nested" in name)


@pytest.mark.parametrize(
    ("name", "counted_by_transformers"), [("glm-5.3", 313_326_799_870), ("ling-3", 124_414_191_072)]
)
def test_hybrids_of_linear_and_latent_attention(name, counted_by_transformers):
    assert decoder(HYBRIDS[name]).parameters == pytest.approx(counted_by_transformers, rel=5e-4)


def test_ling_counts_its_shared_experts():
    read = decoder(QWEN | {"model_type": "bailing_moe", "first_k_dense_replace": 1, "num_shared_experts": 2})
    assert (read.dense_layers, read.experts.shared_size) == (1, 2 * 768)
