"""hccl-bench tune"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hccl_bench.cli.common import PATH, emit_document, format_option, tell
from hccl_bench.cli.documents import language_option
from hccl_bench.cli.flags import FLAGS, given, with_flags
from hccl_bench.cli.verdict_files import VerdictFiles

if TYPE_CHECKING:
    from hccl_bench.plan.scenario import Request

_NOT_FOR_TUNING = ("soak", "refine", "refine_points", "check", "keep_going", "db", "no_db", "format")
_DOCUMENT_ENDINGS = (".html", ".htm", ".md", ".json", ".xml", ".prom")


@click.command(short_help="Recommend one set of HCCL settings, or the defaults.")
@click.argument("target", required=False)
@click.option(
    "--output",
    "outputs",
    metavar="FILE",
    multiple=True,
    type=PATH,
    help="Write the settings as a file that a shell can source. "
    "A name that ends in .html, .md, .json, .xml or .prom gets the report. You can give several files.",
)
@language_option
@format_option("json")
@with_flags(*(name for name in FLAGS if name not in _NOT_FOR_TUNING))
def tune(target: str | None, outputs: tuple[Path, ...], lang: str, output_format: str, **flags: Any) -> int:
    """Measure TARGET under several settings, and recommend the best if its gain holds in fresh runs.

    TARGET is as for run (default: quick). A scenario's calls_per_step says how much each sweep counts.
    Without --env, it tries the settings that the vendor documents for this chip.

    \b
    Examples:
      hccl-bench tune deepseek-v3-decode --output hccl.env
      hccl-bench tune allreduce --env HCCL_BUFFSIZE=400,800 --timeout 60
    """
    from hccl_bench.documents.run_blocks import provenance
    from hccl_bench.job.start import request_or_error
    from hccl_bench.plan.scenario import Request, resolve_request
    from hccl_bench.store.run_folder import read_run
    from hccl_bench.tuning import tune as workflow
    from hccl_bench.tuning.page import (
        recommended,
        refuse_secrets_in_runs,
        settings_file,
        tuning_document,
        unfinished_document,
    )

    flags = given(flags)
    request = request_or_error(lambda: resolve_request(target, flags))
    if flags.get("dry_run") and not isinstance(request, Request):
        raise request
    if isinstance(request, Request) and request.options.dry_run:
        return _print_plan(request, output_format)
    reports = [path for path in outputs if path.suffix.lower() in _DOCUMENT_ENDINGS]
    shell_files = [path for path in outputs if path not in reports]
    files = VerdictFiles(reports, lang, others=shell_files)
    with files.leading({"target": target, **flags}, request) as job:
        assert files.outputs
        refuse_secrets_in_runs(files.outputs, shell_files, job.request.options)
        outcome = workflow.tune(job)
        if outcome.error:
            if output_format == "table":
                emit_document(unfinished_document(outcome.tuner))
            files.failed(outcome.error)
            return outcome.exit_code
        facts, settings = provenance(read_run(outcome.folder)), recommended(outcome.plan, outcome.tuner)
        files.write(
            lambda document: emit_document(document, output_format),
            lambda: tuning_document(outcome.plan, outcome.tuner, facts),
            others=[settings_file(path, settings, job.secrets) for path in shell_files],
        )
        return outcome.exit_code


def _print_plan(request: "Request", output_format: str) -> int:
    from hccl_bench.tuning.page import plan_document
    from hccl_bench.tuning.tune import plan_without_ranks

    if planned := plan_without_ranks(request):
        plan, assumption = planned
        tell(f"dry run, assuming {assumption}")
        for note in plan.step.notes:
            tell(f"warning: {note}")
        emit_document(plan_document(plan), output_format)
    return 0
