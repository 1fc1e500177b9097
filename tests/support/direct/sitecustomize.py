"""Changes a worker's direct calls, from outside the product. DIRECT_CALLS says how.

hasty: they do not wait for torch-npu's queue. stuck: rank 1 never makes its allreduce of 1,024 elements.
unreachable: libhccl.so cannot be loaded.
"""

import ctypes
import os
import sys
import time
from functools import cache

from hand_over import hand_over


def hasty():
    import torch_npu

    torch_npu._C._npu_getCurrentRawStream = cache(torch_npu._C._npu_getCurrentRawStream)


def stuck():
    import torch.distributed as dist

    from hccl_bench.ranks.worker.backends.libhccl import Libhccl

    real = Libhccl.bind

    def bind(self, name, arguments, group):
        hit = dist.get_rank() == 1 and arguments[2].value == 1024
        return (lambda: time.sleep(600)) if hit else real(self, name, arguments, group)

    Libhccl.bind = bind


def unreachable():
    real = ctypes.CDLL.__init__
    ctypes.CDLL.__init__ = lambda self, name, *more, **options: real(
        self, "libmissing.so" if name == "libhccl.so" else name, *more, **options
    )


hand_over()
if "hccl_bench.ranks.worker.main" in sys.orig_argv:
    {"unchanged": lambda: None, "hasty": hasty, "stuck": stuck, "unreachable": unreachable}[
        os.environ["DIRECT_CALLS"]
    ]()
