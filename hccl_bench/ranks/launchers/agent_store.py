"""A short process that posts the lead's address in torchrun's store, or reads it, so that supervisors need no torch."""

import os
import sys
from datetime import timedelta

from torch.distributed import TCPStore


def main() -> None:
    address, seconds = sys.argv[1], float(sys.argv[2])
    store = TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=timedelta(seconds=seconds))
    # A job script may run several sweeps under one torchrun; each rank counts its own.
    prefix = f"hccl-bench/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    key = f"{prefix}/address/{store.add(prefix + '/runs/' + os.environ['RANK'], 1)}"
    if address:
        store.set(key, address)
    print(store.get(key).decode())


if __name__ == "__main__":
    main()
