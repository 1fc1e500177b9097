"""How a measuring command joins its job."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import click

from hccl_bench.base.errors import UserError
from hccl_bench.cli.flags import given
from hccl_bench.cli.progress import MessagesAndProgress
from hccl_bench.job.start import Job, Verdicts, open_job
from hccl_bench.plan.scenario import Request
from hccl_bench.ranks.deadline import own_age
from hccl_bench.ranks.rendezvous.joining import FollowerFinished
from hccl_bench.ranks.signals import ignore_signals


@contextlib.contextmanager
def leading(
    flags: dict[str, Any],
    request: Request | UserError,
    needs_npu: str | None = None,
    *,
    screening: bool = False,
    alone: bool = False,
    survey: bool = True,
    verdicts: Verdicts | None = None,
) -> Iterator[Job]:
    """Rank 0 enters the block. The other ranks exit with its code. See `open_job` for the arguments."""
    observer, started = MessagesAndProgress(), time.monotonic() - own_age()
    try:
        with open_job(
            flags, request, observer, needs_npu, alone=alone, screening=screening, survey=survey,
            verdicts=verdicts, started=started, command_line=_command_line(),
        ) as job:  # fmt: skip
            yield job
    except FollowerFinished as follower:
        raise SystemExit(follower.exit_code) from None
    finally:
        ignore_signals()  # a launcher signals the other ranks once one has exited, which must not change the code


def _command_line() -> dict[str, Any]:
    """Returns the command and what was typed for it, whatever the order and the spelling of its options."""
    context = click.get_current_context()
    typed = given(context.params)
    return {"command": context.command.name} | {
        next((each for each in parameter.opts if each.startswith("--")), parameter.name): typed[parameter.name]
        for parameter in context.command.params
        if parameter.name in typed
    }
