# DeepSeek-V3's public shape: hidden size 7168, vocabulary 129280, 256 routed experts, 8 experts
# a token, and 61 layers, of which the first 3 are dense.
# A token's activations are 7168 x 2 bytes = 14K in bf16, and 7K when quantised to int8.
# Sizes are per rank, so '--devices 4' runs the same messages on a smaller group.
description: DeepSeek-V3 decode on 32 devices, where a step has tp=32 ep=32 tokens=32
devices: 32
dtype: bf16
size_basis: message
sweeps:
  # One step, as 'hccl-bench model' lists it. Each rank routes one of the 32 tokens.
  - {name: attention, collectives: allreduce, sizes: 448K, calls_per_step: 61}
  - {name: feed-forward, collectives: allreduce, sizes: 448K, calls_per_step: 3}
  # Popular experts make some ranks receive more. The exponent is an assumption: on 32 devices
  # it gives the busiest rank 3.2 times the mean. Combine flows back from the same busy ranks.
  - {name: dispatch, collectives: alltoallv, dtype: int8, sizes: 56K, skew: "zipf:0.5", calls_per_step: 58}
  - {name: combine, collectives: alltoallv, sizes: 112K, skew: "zipf:0.5:reverse", calls_per_step: 58}
  - {name: expert output, collectives: allgather, sizes: 14K, calls_per_step: 58}
  - {name: logits, collectives: allgather, sizes: 258560, calls_per_step: 1}

  # Other batches, in which a rank holds 1, 8, 32 or 128 tokens. They are no part of that step.
  # tokens x 14K
  - collectives: [allreduce, allgather, reducescatter]
    sizes: [14K, 112K, 448K, 1792K]
  # Dispatch: tokens x 8 experts x 7K
  - collectives: alltoallv
    dtype: int8
    sizes: [448K, 1792K, 7168K]
    skew: zipf:0.5
  # Combine: tokens x 8 experts x 14K
  - collectives: alltoallv
    sizes: [896K, 3584K, 14336K]
    skew: zipf:0.5:reverse
