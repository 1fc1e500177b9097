# The collection matrix that msmodeling's reference config recommends, plus alltoall.
# It starts at 128 bytes because models also send a few hundred. Groups that the job
# is too small for, and FP8 reductions, become skipped rows.
description: The whole collection matrix for the Atlas A3, in kernel time
config: ATLAS_800_A3_752T_128G_DIE
collectives: [allreduce, allgather, reducescatter, alltoallv, alltoall]
dtype: [bf16, fp16, int8, fp8e4m3]
devices: [2, 4, 8, 16, 32, 64]
tiers: all
size_basis: message
minbytes: 128
maxbytes: 1G
stepfactor: 2
prefer_aiv: true  # on the A3 and the 950, unless you choose a mode
timing: kernel
