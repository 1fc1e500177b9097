"""hccl-bench compare"""

from collections.abc import Sequence
from pathlib import Path

import click

from hccl_bench.base.errors import ExitCode, UserError
from hccl_bench.base.files import user_path
from hccl_bench.base.parsers import parsed
from hccl_bench.cli.common import emit_document, emit_records, format_option, tell
from hccl_bench.cli.documents import document_files, output_options, require_known_formats


@click.command(short_help="Say whether the new runs are slower than the base.")
@click.argument("base")
@click.argument("new")
@click.option(
    "--threshold", metavar="PERCENT", default="10", help="The smallest slowdown that counts. The default is 10."
)
@click.option(
    "--strict",
    is_flag=True,
    help="Also exit 1 if the result is inconclusive, or if any slower size may be beyond the threshold.",
)
@format_option("csv", "json")
@output_options
def compare(
    base: str, new: str, threshold: str, strict: bool, output_format: str, outputs: Sequence[Path], lang: str
) -> int:
    """Compare NEW with BASE, and exit 1 on a regression.

    Each side is a run or database folder, or several joined by commas, which count as repeats. A regression is a
    slower curve, a wrong result, or a case that BASE measured and NEW failed or never reached.

    \b
    Examples:
      hccl-bench compare results/before1,results/before2 results/after
      hccl-bench compare results/before results/after --output change.html
    """
    from hccl_bench.base.parsers import above
    from hccl_bench.job.outputs import Outputs
    from hccl_bench.regression.compare.matching import compare_folders
    from hccl_bench.regression.compare.page import comparison_document, comparison_verdict
    from hccl_bench.regression.compare.records import case_records, comparison_notes

    files = Outputs(require_known_formats(outputs), [*_paths(base), *_paths(new)])
    result = compare_folders(_paths(base), _paths(new), parsed("--threshold", threshold, above(0)) / 100, strict)

    def show() -> None:
        if output_format == "csv":
            emit_records(case_records(result), output_format)
            for note in comparison_notes(result):
                tell(f"note: {note}")
            tell(comparison_verdict(result))
        else:
            emit_document(comparison_document(result), output_format)

    files.write(document_files(lambda: comparison_document(result), outputs, lang), tell, show)
    return ExitCode.FINDING if result.fails else ExitCode.OK


def _paths(side: str) -> list[Path]:
    if not side.strip(", "):
        raise UserError("a side names no folder")
    return [Path(side)] if Path(side).exists() else [user_path(part) for part in side.split(",") if part]
