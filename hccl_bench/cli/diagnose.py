"""hccl-bench diagnose"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hccl_bench.base import parsers
from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.base.parsers import parsed
from hccl_bench.cli.common import PATH, emit, emit_document, format_option, tell
from hccl_bench.cli.documents import require_known_formats
from hccl_bench.cli.flags import given, with_flags
from hccl_bench.cli.verdict_files import VerdictFiles, topology_option, verdict_file_options

if TYPE_CHECKING:
    from hccl_bench.documents.document import Document
    from hccl_bench.health.verdict import Verdict
    from hccl_bench.plan.scenario import Request


def slowdown_ratio(typed: str) -> float:
    """Reads a ratio, or a percentage as compare and history take it."""
    in_percent = typed.strip().endswith("%")
    return float(1 + parsers.above(0)(typed) / 100 if in_percent else parsers.above(1)(typed))


@click.command(short_help="Find the bad host, link or device, and list the good hosts.")
@click.argument("runs", metavar="[RUN]...", nargs=-1, type=PATH)
@click.option(
    "--devices", metavar="N", help="The number of ranks to start. The default is all devices, or 4 on the CPU."
)
@click.option("--size", metavar="SIZE", help="What each pair of ranks exchanges. The default is 64M, or 1M on the CPU.")
@click.option(
    "--threshold",
    metavar="RATIO",
    help="A link is slow if it takes this many times as long as healthy ones: 1.3 and 30% mean the same. "
    "By default, the noise decides.",
)
@topology_option
@with_flags("backend", "hostfile", "per_host", "npus", "device_ids", "config", "grid", "hosts", "tag", "out")
@with_flags("timeout", "deadline", "keep_going", "dry_run")
@format_option("json")
@verdict_file_options
def diagnose(
    runs: tuple[Path, ...],
    size: str | None,
    threshold: str | None,
    topology: Path | None,
    output_format: str,
    **flags: Any,
) -> int:
    """Test each device, each host and the links between them, say who is to blame, and exit 1 on a finding.

    With --ssh or a list of hosts to write, it goes on without the hosts that cannot take part. With RUN folders,
    judge their results between pairs of hosts, and measure nothing.

    \b
    Examples:
      hccl-bench diagnose --devices 4
      hccl-bench diagnose --hostfile hosts --ssh --good-hosts good
      srun hccl-bench diagnose --output links.html
      hccl-bench diagnose results/pairs --topology topology.conf
    """
    from hccl_bench.health import diagnose as workflow
    from hccl_bench.health.switches import read_switches

    files = VerdictFiles.take_from(flags)
    require_known_formats(files.documents)
    flags = given(flags)
    files.inputs += [*runs, *([topology] if topology else [])]
    size_bytes, ratio = parsed("--size", size, parsers.size), parsed("--threshold", threshold, slowdown_ratio)
    if runs:
        from hccl_bench.health.stored_pairs import diagnose_stored

        if flags:
            flag = next(iter(flags)).replace("_", "-")
            raise UserError(f"--{flag} is for measuring, and stored runs are not measured again; leave it out")
        files.check()
        verdict = diagnose_stored(runs, size_bytes, ratio, read_switches(topology) if topology else None, tell)
        _show(verdict, output_format, files)
        return ExitCode.OK if verdict.passed else ExitCode.FINDING
    flags |= files.implied_flags(flags)
    request: Request | UserError
    try:
        switches, request = read_switches(topology) if topology else None, workflow.diagnosis_request(flags)
    except UserError as error:
        if flags.get("dry_run"):
            raise
        request = error  # reported once the ranks have met, since only rank 0's host needs the file
    if flags.get("dry_run") and not isinstance(request, UserError):
        from hccl_bench.cli.screening_dry_run import print_forecast
        from hccl_bench.health.dry_run import forecast_diagnosis

        return print_forecast(forecast_diagnosis(request, size_bytes), output_format)
    if "hosts" in flags:
        raise UserError("--hosts is for --dry-run; name real hosts with --hostfile")
    agreed = flags | {"size": size, "threshold": threshold}
    with files.leading(agreed, request, screening=True, needs_npu=files.needs_devices()) as job:
        outcome = workflow.diagnose(job, size_bytes, ratio, switches)
        _show(outcome.verdict, output_format, files)
        return outcome.exit_code


def _show(verdict: "Verdict", output_format: str, files: VerdictFiles) -> None:
    from hccl_bench.health.pages import diagnosis as page
    from hccl_bench.health.pages.hosts import host_entries

    def show(document: "Document") -> None:
        if output_format == "json":
            emit_document(document, "json")
        else:
            emit(page.diagnosis_text(verdict))

    files.write(show, lambda: page.diagnosis_document(verdict), lambda: host_entries(verdict))
