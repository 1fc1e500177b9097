"""hccl-bench accept"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.base.parsers import parsed
from hccl_bench.cli.common import PATH, emit, emit_document, format_option, tell
from hccl_bench.cli.documents import require_known_formats
from hccl_bench.cli.flags import given, with_flags
from hccl_bench.cli.verdict_files import VerdictFiles, topology_option, verdict_file_options

if TYPE_CHECKING:
    from hccl_bench.health.acceptance.judge import Acceptance
    from hccl_bench.plan.scenario import Request

_DEFAULT_MARGIN = "10"


@click.command(short_help="Give PASS or FAIL for each of a file's requirements.")
@click.argument("requirements", required=False, type=PATH)
@click.argument("runs", metavar="[RUN]...", nargs=-1, type=PATH)
@click.option("--from", "good_run", metavar="RUN", type=PATH, help="Write requirements from this known good run.")
@click.option(
    "--margin",
    metavar="PERCENT",
    help=f"With --from: how much worse than that run may still pass. Default {_DEFAULT_MARGIN}.",
)
@click.option("--strict", is_flag=True, help="Also fail a host that the diagnosis finds slow, or that had none.")
@click.option("--no-diagnosis", is_flag=True, help="Measure only the requirements.")
@topology_option
@with_flags("backend", "hostfile", "per_host", "npus", "device_ids", "config", "grid", "rank_table", "hosts")
@with_flags("device_name", "precision", "time_budget", "tag", "out", "timeout", "deadline", "keep_going", "dry_run")
@format_option("json")
@verdict_file_options
def accept(
    requirements: Path | None,
    runs: tuple[Path, ...],
    good_run: Path | None,
    margin: str | None,
    strict: bool,
    no_diagnosis: bool,
    topology: Path | None,
    output_format: str,
    **flags: Any,
) -> int:
    """Diagnose the ranks, measure what the file REQUIREMENTS asks for, and exit 1 unless every requirement is met.

    The bundled file 'preflight' fits any job. With RUN folders, imported logs or databases, judge those and measure
    nothing. The file that --from makes of an earlier acceptance fits any number of hosts, such as a repaired one and
    a partner.

    \b
    Examples:
      hccl-bench accept cluster.yaml --hostfile hosts --ssh --output page.html
      srun hccl-bench accept preflight --good-hosts good
      hccl-bench accept cluster.yaml results/monday
      hccl-bench accept --from results/good --margin 10 --output cluster.yaml
    """
    files = VerdictFiles.take_from(flags)
    flags = given(flags)
    if not good_run:
        require_known_formats(files.documents)
    if (runs or good_run) and (flags or no_diagnosis or topology):
        flag = next(iter(flags), "topology" if topology else "no_diagnosis").replace("_", "-")
        raise UserError(f"--{flag} is for measuring, and stored runs are not measured again; leave it out")
    if good_run:
        if requirements:
            raise UserError(f"--from writes requirements and judges nothing; to save them, use --output {requirements}")
        if files.lists:
            raise UserError("--from writes requirements and judges no host; leave out the lists of hosts")
        return _write_requirements(good_run, margin or _DEFAULT_MARGIN, files.documents)
    if margin:
        raise UserError("--margin is for --from; to judge with another margin, change the limits in the file")
    if not requirements:
        raise UserError("name a requirements file, or write one with 'hccl-bench accept --from RUN --output FILE.yaml'")
    if strict and no_diagnosis:
        raise UserError("--strict judges the diagnosis, and --no-diagnosis leaves it out; give only one of them")
    if "hosts" in flags and not flags.get("dry_run"):
        raise UserError("--hosts is for --dry-run; name real hosts with --hostfile")
    files.inputs += [requirements, *runs, *([topology] if topology else [])]

    from hccl_bench.health import accept as workflow
    from hccl_bench.health.acceptance.requirements import read_requirements
    from hccl_bench.health.switches import read_switches

    if runs:
        files.check()
        acceptance = workflow.judge_stored(read_requirements(requirements), runs, strict)
        _show(acceptance, output_format, files)
        return ExitCode.OK if acceptance.passed else ExitCode.FINDING
    flags |= files.implied_flags(flags)
    request: Request | UserError
    try:
        file, switches = read_requirements(requirements), read_switches(topology) if topology else None
        if file.strict and no_diagnosis:
            raise UserError(f"{requirements} is strict, and so needs the diagnosis; leave out --no-diagnosis")
        if no_diagnosis and (file.links.min_gb_s or file.links.min_under_load):
            raise UserError(f"{requirements} has limits for links, which need the diagnosis; leave out --no-diagnosis")
        request, strict = file.request(flags), strict or file.strict
    except UserError as error:
        if flags.get("dry_run"):
            raise
        request = error  # reported once the ranks have met, since only rank 0's host needs the file
    if flags.get("dry_run") and not isinstance(request, UserError):
        from hccl_bench.cli.screening_dry_run import print_forecast
        from hccl_bench.health.dry_run import forecast_acceptance

        forecast = forecast_acceptance(file, request)
        if forecast and file.soak:  # the plan's duration includes its soak
            forecast.planned.plan.options = forecast.planned.plan.options.model_copy(update={"soak": file.soak})
        return print_forecast(forecast, output_format, True, not no_diagnosis)
    with files.leading(flags, request, screening=True, needs_npu=files.needs_devices(strict)) as job:
        outcome = workflow.accept(job, file, not no_diagnosis, strict, switches)
        _show(outcome.acceptance, output_format, files)
        return outcome.exit_code


def _show(acceptance: "Acceptance", output_format: str, files: VerdictFiles) -> None:
    from hccl_bench.health.pages.acceptance import acceptance_document
    from hccl_bench.health.pages.hosts import host_entries

    files.write(
        lambda document: emit_document(document, output_format),
        lambda: acceptance_document(acceptance),
        lambda: host_entries(acceptance.verdict),
    )


def _write_requirements(folder: Path, margin: str, outputs: Sequence[Path]) -> int:
    from hccl_bench.base.parsers import above
    from hccl_bench.base.units import plural
    from hccl_bench.health.acceptance.baseline import baseline
    from hccl_bench.job.outputs import File, Outputs
    from hccl_bench.store.datasets import open_dataset

    percent = parsed("--margin", margin, above(0, 99))
    if unfit := [path for path in outputs if path.suffix.lower() not in (".yaml", ".yml")]:
        raise UserError(f"cannot write requirements to {unfit[0]}; end the name with .yaml")
    files = Outputs(outputs, [folder])
    written = baseline(open_dataset(folder), percent / 100)
    count = plural(written.requirements, "requirement")
    files.write([File(path, written.text, f"wrote {count} to {path}") for path in outputs], tell)
    if not outputs:
        emit(written.text)
    for note in written.notes:
        tell(f"note: {note}")
    return ExitCode.OK
