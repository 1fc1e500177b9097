# The five tables that msmodeling reads, on whichever device the run finds. Only bf16, because the
# simulator ignores the dtype, and a second one would spoil its interpolation. It starts at 128 bytes
# because models also send a few hundred. Groups that the job is too small for become skipped rows.
description: What the simulator reads, in bf16, on whichever device is found
collectives: [allreduce, allgather, reducescatter, alltoallv, alltoall]
dtype: bf16
devices: [2, 4, 8, 16, 32, 64]
tiers: all
size_basis: message
minbytes: 128
maxbytes: 1G
stepfactor: 2
prefer_aiv: true  # on the A3 and the 950, unless you choose a mode
on_cpu: {devices: [2, 4], maxbytes: 2M, stepfactor: 4}
