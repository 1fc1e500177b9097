"""hccl-bench diagnose"""

from typing import Any

import click

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.cli.common import emit, emit_json, format_option, parsed
from hccl_bench.cli.flags import given, with_flags

_DEFAULT_SIZES = {True: 1 << 20, False: 64 << 20}  # on the CPU, and not


@click.command(short_help="Name slow hosts and links; slow, late or stalling ranks.")
@click.option("--devices", metavar="N", help="Ranks to start. Default: all devices; 4 on the CPU.")
@click.option("--size", metavar="SIZE", help="What each pair exchanges. Default 64M; 1M on the CPU.")
@click.option(
    "--threshold", metavar="RATIO", help="A link is slow from this many times its like. Default 1.3; 2 on the CPU."
)
@with_flags("backend", "config", "grid", "device_ids", "out", "timeout")
@format_option("json")
def diagnose(size: str | None, threshold: str | None, output_format: str, **flags: Any) -> int:
    """Measure pairs of ranks, say who is to blame for a slow collective, and exit 1 on a finding.

    \b
    Examples:
      hccl-bench diagnose --devices 4
      srun hccl-bench diagnose
    """
    from dataclasses import replace

    from hccl_bench.base import schema
    from hccl_bench.plan.planner import make_plan
    from hccl_bench.plan.scenario import resolve_request
    from hccl_bench.report.findings import verdict
    from hccl_bench.report.progress import tell
    from hccl_bench.report.text import paragraphs, wrap
    from hccl_bench.store.run_writer import RunWriter
    from hccl_bench.workflows import job
    from hccl_bench.workflows.examination import Examination

    flags = given(flags)
    size_bytes, ratio = parsed("--size", size, schema.size), parsed("--threshold", threshold, schema.above(1))
    request = resolve_request(
        "sendrecv", flags | {"dtype": "int8", "no_db": True, "precision": 10, "time_budget": 0.03}
    )
    with job.lead(flags | {"size": size, "threshold": threshold}, request) as joined:
        inventory, axes = joined.inventory, request.options.sweeps[0]
        counts = axes.devices or (len(inventory.locations) if inventory.locations else 4,)
        if len(counts) > 1 or counts[0] < 2 or (inventory.launched and counts[0] != len(inventory.locations or ())):
            raise UserError("--devices must be one number, 2 or more; under a launcher, leave it out")
        exact = axes.model_copy(update={"devices": counts, "sizes": (size_bytes or _DEFAULT_SIZES[inventory.on_cpu],)})
        plan = make_plan(
            replace(request, options=request.options.model_copy(update={"sweeps": (exact,)})),
            inventory,
            joined.topology,
        )
        template = plan.rows.pop()
        if template.status == "skipped":
            raise UserError(f"cannot diagnose: {template.reason}")
        writer = RunWriter.create(plan, "diagnose", job.machine_facts(joined, plan))
        tell(f"examining {len(plan.locations)} ranks; run folder {writer.folder}")
        with job.Recording(joined, writer) as recording:
            result = Examination(recording.loop, template, ratio).run()
            sentences = verdict(result, plan.location_of)
            findings = [{"kind": f.kind, "ranks": f.ranks, "ratio": f.ratio} for f in result.findings]
            links = [[*link, round(each, 3)] for link, each in result.ratios.items()]
            outcome = {"findings": findings, "verdict": sentences, "notes": result.notes}
            recording.facts["diagnosis"] = outcome | {"ranks": plan.in_grid_order(template.ranks), "links": links}
            recording.exit_code = ExitCode.FINDING if findings else ExitCode.OK
        if recording.stopped:
            return recording.exit_code
        if output_format == "json":
            emit_json(outcome | {"run": str(writer.folder)})
        else:
            emit(
                paragraphs(
                    [*(wrap(text, hang="") for text in sentences), *(wrap(f"Note: {note}.") for note in result.notes)]
                )
            )
        return recording.exit_code
