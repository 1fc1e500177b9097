"""hccl-bench run"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from hccl_bench.cli.flags import given, with_flags

if TYPE_CHECKING:
    from hccl_bench.plan.scenario import Request


@click.command(short_help="Sweep collectives and record the results.")
@click.argument("target", required=False)
@with_flags()
def run(target: str | None, **flags: Any) -> int:
    """Sweep collectives, print the results, and record them in a run folder and the database.

    TARGET is collectives joined by commas, a scenario file, or a bundled scenario (default: quick).
    Each option is also a scenario key, and a flag overrides the scenario.

    \b
    Examples:
      hccl-bench run allreduce,allgather -b 1K -e 64M -d bf16,int8 --devices 2,4
      hccl-bench run a3-matrix --dry-run
      hccl-bench run allreduce --sizes 4K,64M --soak 2h
    """
    from hccl_bench.base.errors import UserError
    from hccl_bench.plan.scenario import adapt_to_soak, resolve_request

    flags = given(flags)
    request: Request | UserError
    try:
        request = adapt_to_soak(resolve_request(target, flags))
    except UserError as error:
        if flags.get("dry_run"):
            raise
        request = error  # reported once the ranks have met, so that all exit alike
    if not isinstance(request, UserError) and request.options.dry_run:
        from hccl_bench.cli.dry_run import print_dry_run

        return print_dry_run(request)

    from hccl_bench.ranks.supervisor.standby import start_ahead

    if not isinstance(request, UserError) and start_ahead(request.options):
        import_module("hccl_bench.sweep.run")  # now, while the workers import torch
        import_module("hccl_bench.cli.sweep_output")

    from hccl_bench.cli.measuring import leading

    with leading({"target": target, **flags}, request) as job:
        from hccl_bench.cli.sweep_output import print_sweep
        from hccl_bench.sweep.run import run_sweep

        if job.request.options.soak:
            from hccl_bench.cli.soak_output import print_soak
            from hccl_bench.soak.run import run_soak

            return print_soak(run_soak(job), job.request.options.format)
        return print_sweep(run_sweep(job), job.request.options.format)
