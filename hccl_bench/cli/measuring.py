"""What the measuring commands share: progress on the terminal, and the end of a sweep."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.cli.common import show_error, tell
from hccl_bench.cli.messages import Messages
from hccl_bench.cli.printing import print_rows
from hccl_bench.cli.progress import Progress
from hccl_bench.launch.joining import FollowerFinished
from hccl_bench.launch.signals import ignore_signals
from hccl_bench.model.case import Case
from hccl_bench.model.result import Result
from hccl_bench.plan.scenario import Request
from hccl_bench.workflows.job import Job, open_job
from hccl_bench.workflows.sweep import SweepOutcome


class MessagesAndProgress(Messages):
    def started(self, cases: Sequence[Case]) -> None:
        self._progress = Progress(len(cases))

    def added(self, cases: Sequence[Case]) -> None:
        self._progress.grow(len(cases))

    def sampled(self, case: Case) -> None:
        self._progress.at(case)

    def finished(self, results: Sequence[Result]) -> None:
        self._progress.at(results[0], len(results))

    def ended(self) -> None:
        self._progress.close()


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


def print_sweep(outcome: SweepOutcome, output_format: str) -> int:
    print_rows(outcome.results, output_format)
    if outcome.error:
        show_error(outcome.error)
    if any(result.status == "failed" for result in outcome.results):
        tell(f"to measure the rest: hccl-bench resume {shlex.quote(str(outcome.folder))}")
    return outcome.exit_code
