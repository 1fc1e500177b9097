"""Prints the dry run of diagnose and of accept."""

import sys
from dataclasses import replace

from hccl_bench.base.units import format_size, plural
from hccl_bench.cli.common import emit_document, tell
from hccl_bench.cli.dry_run import real_arguments
from hccl_bench.documents.document import Block, Code, Document, Facts, Paragraph
from hccl_bench.health.dry_run import ScreenForecast
from hccl_bench.sweep.dry_run_page import dry_run_document, rough_duration


def print_forecast(
    forecast: ScreenForecast | None, output_format: str, requirements: bool = False, diagnosis: bool = True
) -> int:
    if forecast is None:
        return 0
    plan, booking = forecast.planned.plan, forecast.planned.booking()
    seconds = booking.seconds * requirements + forecast.seconds * diagnosis
    whole = dry_run_document(plan, booking, list(real_arguments(sys.argv[1:])))
    assumption, *rest = whole.blocks
    launch = rest[-2:] if rest and isinstance(rest[-1], Code) else []
    blocks: list[Block] = [assumption, *(rest[: len(rest) - len(launch)] if requirements else [])]
    if diagnosis:
        blocks.append(_diagnosis_facts(forecast))
    if (deadline := plan.options.deadline) and deadline < seconds:
        blocks.append(Paragraph(f"The deadline of {rough_duration(deadline)} is too short even for a healthy cluster."))
    for note in plan.notes if requirements else ():
        tell(f"warning: {note}")
    data = {"hosts": booking.hosts, "ranks": booking.ranks, "seconds": round(seconds, 1)}
    if "--ssh" in sys.argv:
        launch = [Paragraph("Start the same command without --dry-run.")]
    elif any(word.partition("=")[0] in ("--hostfile", "--per-host") for word in sys.argv):
        launch = [Paragraph("Start the same command without --dry-run, once on each host.")]
    document = Document("Dry run", blocks + launch, data=data)
    emit_document(replace(document, verdict=whole.verdict) if requirements else document, output_format)
    return 0


def _diagnosis_facts(forecast: ScreenForecast) -> Facts:
    planned = forecast.planned
    stages = "the rendezvous, each device alone, each host alone"
    stages += f", pairs of hosts, and all {plural(planned.ranks, 'rank')} together" if planned.hosts > 1 else ""
    deadline = planned.plan.options.deadline
    limit = f"; the deadline ends it after {rough_duration(deadline)}" if deadline else ""
    return Facts(
        {
            "Diagnosis": f"{stages}, with exchanges of {format_size(forecast.size_bytes)}",
            "If all is well": f"roughly {rough_duration(forecast.seconds)} for the diagnosis, once the ranks are up",
            "If parts hang": f"time-outs can add {rough_duration(forecast.longest_wait)}{limit}",
        }
    )
