# Qwen3-30B-A3B's public shape: hidden size 2048, vocabulary 151936, 48 layers, bf16.
# Sizes are per rank, so '--devices 4' runs the same messages on a smaller group.
description: Qwen3-30B prefill on 16 devices, where a step has tp=16 tokens=4096
devices: 16
dtype: bf16
size_basis: message
sweeps:
  # One step with one prompt, as 'hccl-bench model' lists it.
  # After attention and after the experts: tokens x 2048 x 2 bytes = tokens x 4K.
  - {name: attention, collectives: allreduce, sizes: 16M, calls_per_step: 48}
  - {name: experts, collectives: allreduce, sizes: 16M, calls_per_step: 48}
  # The logits of each sequence's last token: sequences x 151936 / 16 x 2 bytes.
  - {name: logits, collectives: allgather, sizes: 18992, calls_per_step: 1}

  # Prompts of 512, 2048 and 8192 tokens, and 4 and 16 sequences. They are no part of that step.
  - {collectives: allreduce, sizes: [2M, 8M, 32M]}
  - {collectives: allgather, sizes: [75968, 303872]}
