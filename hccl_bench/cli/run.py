"""hccl-bench run"""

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
    """
    from hccl_bench.base.errors import UserError
    from hccl_bench.plan.scenario import resolve_request

    flags = given(flags)
    request: Request | UserError
    try:
        request = resolve_request(target, flags)
    except UserError as error:
        if flags.get("dry_run"):
            raise
        request = error  # reported once the ranks have met, so that all exit alike
    if not isinstance(request, UserError) and request.options.dry_run:
        return _dry_run(request)

    from hccl_bench.plan.planner import make_plan
    from hccl_bench.report.progress import tell
    from hccl_bench.store.run_writer import RunWriter
    from hccl_bench.workflows import filing, job, sweep

    with job.lead({"target": target, **flags}, request) as joined:
        plan = make_plan(joined.request, joined.inventory, joined.topology)
        filing.preview(plan, joined.inventory.settings, tell)
        return sweep.complete(joined, RunWriter.create(plan, "run", job.machine_facts(joined, plan)))


def _dry_run(request: "Request") -> int:
    from hccl_bench.cli.printing import print_rows
    from hccl_bench.launch.assumed import assumed_inventory
    from hccl_bench.launch.detection import detect
    from hccl_bench.plan.device_naming import named_ascend_device, requested_topology
    from hccl_bench.plan.planner import make_plan
    from hccl_bench.report.progress import tell

    if (launcher := detect()) and launcher.rank:
        return 0
    topology = requested_topology(request)
    inventory, assumption = assumed_inventory(
        request.options, named_ascend_device(request.options, topology), launcher.world if launcher else None
    )
    plan = make_plan(request, inventory, topology)
    tell(f"dry run, {assumption}")
    for note in plan.notes:
        tell(f"warning: {note}")
    print_rows(plan.rows, request.options.format)
    return 0
