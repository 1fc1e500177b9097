"""How a measuring command joins its job."""

import contextlib
from collections.abc import Iterator
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.cli.progress import MessagesAndProgress
from hccl_bench.launch.joining import FollowerFinished
from hccl_bench.launch.signals import ignore_signals
from hccl_bench.plan.scenario import Request
from hccl_bench.workflows.job import Job, open_job


@contextlib.contextmanager
def leading(flags: dict[str, Any], request: Request | UserError, needs_npu: str | None = None) -> Iterator[Job]:
    """Rank 0 enters the block. The other ranks exit with its code."""
    try:
        with open_job(flags, request, MessagesAndProgress(), needs_npu) as job:
            yield job
    except FollowerFinished as follower:
        raise SystemExit(follower.exit_code) from None
    finally:
        ignore_signals()  # a launcher signals the other ranks once one has exited, which must not change the code
