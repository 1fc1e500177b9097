"""HOST_NAME gives a process another host name, and MOCK_CUDA gives it GPUs that do not exist."""

import os
import socket
import sys

from hand_over import hand_over

hand_over()
if "HOST_NAME" in os.environ:
    socket.gethostname = lambda: os.environ["HOST_NAME"]
if "MOCK_CUDA" in os.environ and "hccl_bench.ranks.worker.main" in sys.orig_argv:
    import mock_cuda

    mock_cuda.install()
elif "MOCK_CUDA" in os.environ and "hccl_bench" in sys.orig_argv:
    from hccl_bench.hardware import survey

    survey.might_work = lambda backend: "torch-npu is not installed" * (backend == "hccl")
