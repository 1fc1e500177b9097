"""hccl-bench resume"""

from pathlib import Path
from typing import Any

import click

from hccl_bench.cli.common import PATH
from hccl_bench.cli.flags import given, with_flags


@click.command(short_help="Measure what an unfinished run still lacks.")
@click.argument("folder", metavar="RUN", type=PATH)
@click.option("--env", metavar="NAME=a,b", multiple=True, help="Give the secret values of the run's --env again.")
@with_flags("backend", "hostfile", "per_host", "timeout", "keep_going", "db", "no_db", "format")
def resume(folder: Path, **flags: Any) -> int:
    """Measure the cases of RUN that are missing or failed.

    Start it as the run was started. It refuses another backend, device, world or tuning.
    A soak cannot be resumed.

    \b
    Example:
      hccl-bench resume results/run-20260304-101500
    """
    from hccl_bench.cli.measuring import leading
    from hccl_bench.job.start import request_or_error
    from hccl_bench.sweep.resume import resume_sweep, stored_request

    flags = given(flags)
    with leading(flags, request_or_error(lambda: stored_request(folder, flags))) as job:
        from hccl_bench.cli.sweep_output import print_sweep

        return print_sweep(resume_sweep(job, folder), job.request.options.format)
