"""hccl-bench report"""

import sys
from pathlib import Path

import click

from hccl_bench.base.errors import UserError
from hccl_bench.base.parsers import parsed
from hccl_bench.cli.common import PATH, emit, tell
from hccl_bench.cli.documents import language_option, telling_warnings


@click.command(short_help="Show runs as a table, data, a page or a plot.")
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=PATH)
@click.option(
    "--format",
    "kind",
    metavar="NAME",
    help="table, csv, json, markdown, html, xlsx, png, svg or prometheus. By default, --output's ending decides.",
)
@click.option("-o", "--output", metavar="FILE", type=PATH, help="Write this file, instead of printing.")
@language_option
def report(folders: tuple[Path, ...], kind: str | None, output: Path | None, lang: str) -> int:
    """Report on run folders, database folders, or folders that hold many runs.

    Several runs are drawn together in the plots.

    \b
    Example:
      hccl-bench report results/example --output report.html
    """
    from hccl_bench.base.parsers import choice
    from hccl_bench.documents.language import speaking
    from hccl_bench.job.outputs import File, Outputs
    from hccl_bench.report.formats import FORMATS, format_for
    from hccl_bench.store.datasets import open_datasets

    kind = parsed("--format", kind, choice("format", FORMATS)) or (format_for(output) if output else "table")
    if FORMATS[kind].binary and not output and sys.stdout.isatty():
        raise UserError(f"{kind} is not for the terminal; pass --output FILE")
    files, datasets = Outputs([output], folders), open_datasets(folders)
    with telling_warnings(), speaking(lang if FORMATS[kind].translated else "en"):
        content = FORMATS[kind].render(datasets)
    if output:
        files.write([File(output, content)], tell)
    else:
        emit(content)
    return 0
