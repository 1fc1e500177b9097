"""hccl-bench history"""

from collections.abc import Sequence
from pathlib import Path

import click

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.base.parsers import parsed
from hccl_bench.cli.common import PATH, emit_document, format_option, tell
from hccl_bench.cli.documents import document_files, output_options, require_known_formats


@click.command(short_help="Follow each curve and host over the runs under a folder.")
@click.argument("folder", type=PATH)
@click.option("--tag", metavar="NAME=VALUE", multiple=True, help="Only the runs with this tag. You can give several.")
@click.option("--check", is_flag=True, help="Judge the newest run against the earlier ones; exit 1 on a regression.")
@click.option(
    "--threshold", metavar="PERCENT", default="10", help="The smallest change that counts. The default is 10."
)
@click.option(
    "--baseline",
    metavar="RUN",
    help="With --check: accept the level from this run on. The default is the first run.",
)
@click.option("--strict", is_flag=True, help="With --check: also exit 1 if the result is inconclusive.")
@format_option("json")
@output_options
def history(
    folder: Path,
    tag: Sequence[str],
    check: bool,
    threshold: str,
    baseline: str | None,
    strict: bool,
    output_format: str,
    outputs: Sequence[Path],
    lang: str,
) -> int:
    """List the runs under FOLDER, and say where a curve stepped and what changed there.

    Over the diagnoses and acceptances among them, say how often each host was bad and why, and whose links, light or
    counters are getting worse.

    \b
    Examples:
      hccl-bench history results --output history.html
      hccl-bench history results --tag cluster=east --check
      hccl-bench history results --check --baseline results/after-upgrade
    """
    from hccl_bench.base.parsers import above
    from hccl_bench.job.outputs import Outputs
    from hccl_bench.plan.tags import parse_tag_filter
    from hccl_bench.regression.history.page import history_document
    from hccl_bench.regression.history.workflow import history_of

    if not check and (strict or baseline is not None):
        raise UserError(f"{'--strict' if strict else '--baseline'} is for --check; give both")
    percent, tags = parsed("--threshold", threshold, above(0)), parsed("--tag", tag, parse_tag_filter)
    files = Outputs(require_known_formats(outputs), [folder])
    followed = history_of(folder, tags, percent / 100, check, baseline)
    pages = document_files(lambda: history_document(followed, strict), outputs, lang)
    files.write(pages, tell, lambda: emit_document(history_document(followed, strict), output_format))
    return ExitCode.FINDING if followed.newest and followed.newest.fails(strict) else ExitCode.OK
