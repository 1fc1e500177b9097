#!/bin/bash
# Collects the simulator's database on four A3 servers. Submit it again to continue an unfinished run.
# An A2 server has 8 tasks. 'hccl-bench run database --config DEVICE --hosts 4 --dry-run' estimates the time.
#SBATCH --job-name=hccl-bench
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=16
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@60

# Load CANN (source its set_env.sh) and activate your environment before submitting.
RUN=${RUN:-results/database}

if [ -f "$RUN/run.json" ]; then
    srun hccl-bench resume "$RUN"
else
    srun hccl-bench run "${SCENARIO:-database}" --keep-going --out "$RUN"
fi
