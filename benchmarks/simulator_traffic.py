"""The sizes and counts that `model` derives from a config, against those that msmodeling's simulator sends.

Usage: python benchmarks/simulator_traffic.py MSMODELING_CHECKOUT [MODEL...], with msmodeling's requirements installed.
"""

import contextlib
import io
import os
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from common import state

from hccl_bench.models.machines import MachineOptions
from hccl_bench.models.options import StepOptions
from hccl_bench.models.workflow import survey_model
from tests.support.decoders import DECODERS, write_config


class Trial(NamedTuple):
    model: str  # one of the checkout's configs, or of ours
    tokens: int
    tp: int
    dp: int = 1
    ep: int = 1
    pp: int = 1
    sequences: int | None = None
    differs_in: str = ""  # the purpose of the one message that docs/model.md says will differ


_DENSE = [{"tp": 2, "tokens": 1}, {"tp": 4, "dp": 2, "tokens": 24}, {"tp": 4, "pp": 2, "tokens": 256, "sequences": 2}]
TRIALS = [
    *(Trial(model, **layout) for model in ("qwen3_dense_8b", "llama-8b", "qwen2-7b") for layout in _DENSE),
    Trial("qwen3_dense_32b", 32, tp=8),
    Trial("qwen3_dense_32b", 7, tp=16),
    Trial("qwen3_dense_32b", 512, tp=2, dp=2, pp=4, sequences=1),
    Trial("qwen3_moe_30b_a3b", 64, tp=4, dp=4, ep=16),
    Trial("qwen3_moe_30b_a3b", 32, tp=1, dp=8, ep=8),
    Trial("qwen3_moe_30b_a3b", 62, tp=4, dp=2, ep=8, pp=2),
    Trial("qwen3_moe_30b_a3b", 24, tp=4, dp=4, ep=16, differs_in="combine"),
    Trial("qwen3_moe_30b_a3b", 32, tp=2, dp=8, ep=8, differs_in="experts"),
    Trial("qwen3_moe_30b_a3b", 32, tp=4, dp=2, differs_in="experts"),
    Trial("deepseek_v3", 128, tp=4, dp=8, ep=32),
    Trial("deepseek_v3", 32, tp=1, dp=64, ep=64),
    Trial("deepseek_v3", 1024, tp=16, dp=2, ep=32, pp=2, sequences=1),
    Trial("deepseek_v3", 32, tp=32, ep=32, differs_in="combine"),
]


def config_for(model: str, checkout: Path, folder: Path) -> Path:
    """Puts the config in a folder of our own, since the simulator refuses one to which others can write."""
    if model in DECODERS:
        return write_config(model, folder)
    (folder / model).mkdir(exist_ok=True)
    path = folder / model / "config.json"
    path.write_bytes((checkout / "tests/assets/model_config" / model / "config.json").read_bytes())
    return path


def simulate(trial: Trial, config: Path, trace: Path) -> None:
    from cli.inference import text_generate

    sequences = trial.sequences or trial.tokens
    flags = (
        f"--num-devices {trial.tp * trial.dp * trial.pp} --tp-size {trial.tp} --ep-size {trial.ep} "
        f"--pp-size {trial.pp} --num-queries {sequences * trial.dp} --query-length {trial.tokens // sequences} "
        f"--device ATLAS_800_A3_752T_128G_DIE {'' if trial.sequences else '--context-length 128 --decode'}"
    )
    sys.argv = ["text_generate", str(config.parent), *flags.split(), "--chrome-trace", str(trace)]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        text_generate.main()


def calls_of(source: Path, serving: StepOptions, purpose: str | None = None) -> Counter:
    calls = Counter()
    (cost,) = survey_model(source, serving, MachineOptions()).costs
    for message in cost.step.messages:
        if purpose in (None, message.purpose):
            ranks = tuple(message.ranks)
            if (layout := cost.step.layout) and message.group != "pp":  # the trace counts ranks within their stage
                ranks = replace(layout, pp=1).groups(message.group).first
            calls[message.collective, ranks, message.message_bytes] += message.calls_per_step
    return calls


def described(calls: Counter) -> str:
    return "; ".join(f"{n} x {name} of {size} on {len(ranks)}" for (name, ranks, size), n in calls.items()) or "none"


def compare(trial: Trial, config: Path, trace: Path) -> str:
    serving = StepOptions((trial.tp,), (trial.dp,), (trial.ep,), (trial.pp,), (), (trial.tokens,), trial.sequences)
    ours, theirs = calls_of(config, serving), calls_of(trace, StepOptions())
    if ours == theirs:
        return "equal"
    print(f"  only ours: {described(ours - theirs)}\n  only the simulator's: {described(theirs - ours)}")
    known = calls_of(config, serving, trial.differs_in)
    same_kind = {(name, ranks) for name, ranks, _ in known} >= {(name, ranks) for name, ranks, _ in theirs - ours}
    return "explained" if same_kind and ours - theirs <= known else "unexplained"


def main() -> None:
    checkout, models = Path(sys.argv[1]).resolve(), sys.argv[2:]
    sys.path.append(str(checkout))
    os.umask(0o022)
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as name:
        for trial in (trial for trial in TRIALS if not models or trial.model in models):
            config, trace = config_for(trial.model, checkout, Path(name)), Path(name, "trace.json")
            print(trial, flush=True)
            simulate(trial, config, trace)
            outcome = compare(trial, config, trace)
            outcomes[outcome] += 1
            print(f"  {outcome}", flush=True)
    state("layouts in which every size, group and count is equal", outcomes["equal"])
    state("layouts that differ only as the docs explain", outcomes["explained"])
    state("layouts that differ otherwise", outcomes["unexplained"], at_most=0)


if __name__ == "__main__":
    main()
