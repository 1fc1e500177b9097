"""How many public configs `model` reads, and its parameter counts against those of transformers.

Usage: python benchmarks/model_configs.py FOLDER, which is `model_configs` of ai-dynamo/aiconfigurator at 095f58a5.
The counts need transformers. Each model is built on the meta device, so no weights are made.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import torch
import transformers
from common import state

from hccl_bench.base.errors import UserError
from hccl_bench.models.decoder import parse_decoder
from hccl_bench.models.machines import MachineOptions
from hccl_bench.models.options import StepOptions
from hccl_bench.models.workflow import survey_model

# The folder has no config of these types, so they are counted with the default sizes that transformers gives them.
AT_DEFAULT_SIZES = ("mistral", "qwen2", "qwen2_moe", "qwen3_next", "glm4_moe", "glm5_next", "bailing_hybrid")


def read_all(paths: list[Path]) -> list[Path]:
    read, causes = [], Counter()
    for path in paths:
        try:
            for engine in ("msmodeling", "vllm-ascend"):
                survey_model(path, StepOptions(tp=(2,), tokens=(8,), engine=engine), MachineOptions())
            read.append(path)
        except UserError as error:
            causes[str(error).removeprefix(f"{path}: ").partition(";")[0]] += 1
    for cause, count in causes.items():
        print(f"{count} refused: {cause}")
    return read


def their_count(values: dict) -> int:
    config = transformers.AutoConfig.for_model(
        **{key: value for key, value in values.items() if key != "quantization_config"}
    )
    with torch.device("meta"):
        if "text_config" not in values:
            return transformers.AutoModelForCausalLM.from_config(config).num_parameters()
        text = config.get_text_config()
        head = 0 if config.tie_word_embeddings else text.vocab_size * text.hidden_size
        return transformers.AutoModel.from_config(text).num_parameters() + head


def main() -> None:
    transformers.logging.set_verbosity_error()
    paths = sorted(path for path in Path(sys.argv[1]).glob("*_config.json") if "hf_quant" not in path.name)
    read = read_all(paths)
    configs = {path.name.removesuffix("_config.json"): json.loads(path.read_text()) for path in read}
    configs |= {name: transformers.AutoConfig.for_model(name).to_dict() for name in AT_DEFAULT_SIZES}
    errors, seen, not_built = {}, set(), set()
    for name, values in configs.items():
        model_type, ours = values["model_type"], parse_decoder(name, values).parameters
        if (model_type, ours) in seen:
            continue
        seen.add((model_type, ours))
        try:
            theirs = their_count(values)
        except Exception as error:  # transformers lacks the type, or rejects this config
            not_built.add(f"{model_type} ({type(error).__name__})")
            continue
        errors[model_type] = max(errors.get(model_type, 0), abs(ours / theirs - 1))
        print(f"{name:50} {ours:>18,} against {theirs:>18,} {ours / theirs - 1:+.3%}", flush=True)
    print(f"transformers {transformers.__version__} could not build: {', '.join(sorted(not_built))}")
    state(f"configs read, of {len(paths)}", len(read), at_least=70)
    state(f"model types within 1%, of {len(errors)}", sum(error <= 0.01 for error in errors.values()), at_least=10)
    state("the largest error, in percent", 100 * max(errors.values()), at_most=1)


if __name__ == "__main__":
    main()
