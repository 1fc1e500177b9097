"""The messages that `model` lists for a training step, against those that real trainers send.

Usage: python benchmarks/training_traffic.py [--torch] [--megatron CHECKOUT --mindspeed CHECKOUT] [--profile FOLDER]

All trials take about three minutes.
--torch needs transformers, and --megatron needs einops. The checkouts are Megatron-LM at core_v0.12.1 and MindSpeed at
26.1.0_core_r0.12.1. FOLDER is test/st/level2 of Ascend/msinsight, a profile of Qwen3-0.6B on four NPUs.
"""

import argparse
import csv
import json
import sys
from collections import Counter
from pathlib import Path

from common import state

from hccl_bench.models.decoder import parse_decoder
from hccl_bench.models.engines.engine import Traffic
from hccl_bench.models.engines.megatron import stage_messages
from hccl_bench.models.engines.megatron_stage import Stage
from hccl_bench.models.engines.registry import ENGINES
from hccl_bench.models.layout import SIZES, Layout
from tests.support.trained import DEEPSEEK, LLAMA, QWEN3_06B, QWEN3_MOE

TOKENS = 48
TIED = {"tie_word_embeddings": True}
QWEN3 = LLAMA | {"model_type": "qwen3", "head_dim": 32}
WIDE = LLAMA | {"hidden_size": 512, "intermediate_size": 2048}  # four of DDP's buckets
WIDER = LLAMA | {"hidden_size": 1024, "intermediate_size": 6144}  # three of Megatron's buckets
SEQUENCE = {"sequence_parallel": True}
TRIALS = {
    "fsdp": [
        (LLAMA, {"dp": 2}),
        (LLAMA, {"dp": 3, "micro_batches": 2}),
        (QWEN3 | TIED, {"dp": 4}),
        (QWEN3_MOE, {"dp": 3}),
        (WIDE, {"dp": 2, "zero": 0, "micro_batches": 2}),
        (WIDE | TIED, {"dp": 2, "zero": 0}),
    ],
    "megatron": [
        (LLAMA, {"tp": 2, "dp": 2, "zero": 0}),
        (LLAMA | {"model_type": "qwen2"}, {"tp": 2, "dp": 2, "micro_batches": 2, **SEQUENCE}),
        (QWEN3 | TIED, {"tp": 2, "pp": 2, "dp": 2, "micro_batches": 3}),
        (LLAMA | TIED, {"pp": 4, "micro_batches": 4}),
        (LLAMA, {"cp": 3}),
        (QWEN3, {"tp": 2, "cp": 2, "pp": 2, "micro_batches": 2, **SEQUENCE}),
        (WIDER, {"dp": 2}),
        (QWEN3_MOE, {"dp": 4, "ep": 2}),
        (QWEN3_MOE, {"tp": 2, "dp": 2, **SEQUENCE}),
        (DEEPSEEK, {"tp": 2, "dp": 2, "ep": 2, "pp": 2, "micro_batches": 2, **SEQUENCE}),
        (DEEPSEEK, {"cp": 2, "dp": 2, "ep": 4}),
    ],
}
SMALLEST = 8  # bytes; below it are scalars such as the gradients' norm, which `model` does not list


def traffic_of(engine, config, flags, tokens):
    decoder = parse_decoder("config", config)
    layout = ENGINES[engine].arrange(Layout(**{name: flags.get(name, 1) for name in SIZES}), decoder)
    return Traffic(decoder, layout, tokens, **{name: value for name, value in flags.items() if name not in SIZES})


def listed(engine, traffic, rank):
    """Counts our messages of one rank as the recorder does, each with the group that holds this rank."""
    stage = Stage(traffic, rank // traffic.layout.stage_devices)
    calls = Counter()
    for message in stage_messages(stage) if engine == "megatron" else ENGINES[engine].step(traffic).messages:
        group = next(group for group in message.groups if rank in group)
        calls[message.collective, group, message.dtype, message.message_bytes] += message.calls_per_step
    return calls


def comparable(ranks):
    """Routing makes each alltoallv uneven. So its calls are compared on each rank, and its bytes over each group."""
    calls, routed = Counter(), Counter()
    for rank, counts in enumerate(ranks):
        for (collective, group, dtype, size), count in counts.items():
            if collective == "alltoallv":
                routed[group, dtype] += size * count
            calls[rank, collective, group, dtype, 0 if collective == "alltoallv" else size] += count
    return calls, routed


def differences(ours, theirs):
    for key in sorted(ours.keys() | theirs.keys()):
        if ours[key] != theirs[key]:
            print(f"    {key}: we list {ours[key]}, and it sent {theirs[key]}")
    return (ours - theirs).total() + (theirs - ours).total()


def is_unlisted(collective, group, dtype, size):
    """DDP broadcasts the model's buffers, which are a few hundred bytes of rotary frequencies."""
    return size < (1024 if collective == "broadcast" else SMALLEST)


def against_trainer(engine, prepare, only):
    from trainers.recording import record

    wrong = compared = unlisted = 0
    for config, flags in (trial for number, trial in enumerate(TRIALS[engine], 1) if not only or number in only):
        traffic = traffic_of(engine, config, flags, TOKENS)
        recorded = record(traffic.layout.devices, prepare, config, flags | {"tokens": TOKENS})
        kept = [Counter({key: n for key, n in calls.items() if not is_unlisted(*key)}) for calls in recorded]
        theirs, their_bytes = comparable(kept)
        ours, our_bytes = comparable([listed(engine, traffic, rank) for rank in range(len(recorded))])
        print(f"  {config['model_type']} {flags}: {theirs.total()} calls on {len(recorded)} ranks", flush=True)
        wrong += differences(ours, theirs) + bool(differences(our_bytes, their_bytes))
        compared += theirs.total()
        unlisted += sum(calls.total() for calls in recorded) - theirs.total()
    print(f"{engine}: {compared} calls compared; {unlisted} scalars and buffers are not listed")
    state(f"{engine}: calls that differ in group, dtype, size or count", wrong, at_most=0)


def against_profile(folder):
    """On two ranks, the bytes that cross the link are the database's size of the message."""
    ours, theirs, unlisted = Counter(), Counter(), 0
    rank_2 = folder / "rank_2_ascend_pt"
    given = json.loads((rank_2 / "profiler_metadata.json").read_text())["distributed_args"]
    flags = {"tp": given["tensor_model_parallel_size"], "pp": given["pipeline_model_parallel_size"]}
    with open(rank_2 / "ASCEND_PROFILER_OUTPUT/kernel_details.csv") as file:
        shapes = [row["Input Shapes"] for row in csv.DictReader(file) if row["Type"] == "FlashAttentionScore"]
    # The attention kernels tell the tokens and the micro-batches, so nothing is fitted to the messages.
    length, batch = map(int, shapes[0].strip('"').split(",")[:2])
    flags |= {
        "dp": given["data_parallel_size"],
        "micro_batches": len(shapes) * flags["pp"] // QWEN3_06B["num_hidden_layers"],
    }
    traffic = traffic_of("megatron", QWEN3_06B, flags, length * batch)
    for rank in (2, 3):
        for (collective, _, _, size), count in listed("megatron", traffic, rank).items():
            ours[rank, collective, size] += count
        path = folder / f"rank_{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT/communication.json"
        (step,) = json.loads(path.read_text()).values()
        for name, call in (step["p2p"] | step["collective"]).items():
            size = round(call["Communication Bandwidth Info"]["HCCS"]["Transit Size(MB)"] * 1e6)
            if name.startswith("hcom_") and size >= 1024:
                theirs[rank, name.split("_")[1].lower().removeprefix("batch"), size] += 1
            else:
                unlisted += name.startswith("hcom_")
    print(f"profile {flags}: {theirs.total()} calls compared; {unlisted} that move less than 1K are not listed")
    state("profile: calls that differ in size or count", differences(ours, theirs), at_most=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch", action="store_true")
    for name in ("--megatron", "--mindspeed", "--profile"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--only", type=int, nargs="+", metavar="N", help="run only these trials, counted from 1")
    given = parser.parse_args()
    if not (given.torch or given.megatron or given.profile) or bool(given.megatron) != bool(given.mindspeed):
        parser.error("give --torch, --profile, or both --megatron and --mindspeed")
    if given.profile:
        against_profile(given.profile)
    if given.torch:
        from trainers import with_torch

        against_trainer("fsdp", with_torch.prepare, given.only)
    if given.megatron:
        sys.path += [str(given.megatron), str(given.mindspeed)]
        from trainers import with_megatron

        against_trainer("megatron", with_megatron.prepare, given.only)


if __name__ == "__main__":
    main()
