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
@click.option(
    "--columns",
    metavar="A,B,...",
    help="The columns of a table, CSV, JSON or workbook, in this order. Each case is then one row.",
)
@language_option
def report(folders: tuple[Path, ...], kind: str | None, output: Path | None, columns: str | None, lang: str) -> int:
    """Report on run folders, database folders, or folders that hold many runs.

    Several runs are drawn together in the plots.

    \b
    Examples:
      hccl-bench report results/example --output report.html
      hccl-bench report results/example --columns collective,size_bytes,time_us
    """
    from hccl_bench.base.parsers import choice, listed
    from hccl_bench.documents.language import speaking
    from hccl_bench.job.outputs import File, Outputs
    from hccl_bench.report.formats import FORMATS, find_columns, format_for
    from hccl_bench.store.datasets import open_datasets

    kind = parsed("--format", kind, choice("format", FORMATS)) or (format_for(output) if output else "table")
    if FORMATS[kind].binary and not output and sys.stdout.isatty():
        raise UserError(f"{kind} is not for the terminal; pass --output FILE")
    if (names := parsed("--columns", columns, listed(str))) and not FORMATS[kind].has_columns:
        others = ", ".join(name for name, each in FORMATS.items() if each.has_columns)
        raise UserError(f"{kind} has no columns to choose; leave out --columns, or use one of the formats {others}")
    files, datasets = Outputs([output], folders), open_datasets(folders)
    chosen = {"columns": find_columns(datasets, names)} if names else {}
    with telling_warnings(), speaking(lang if FORMATS[kind].translated else "en"):
        content = FORMATS[kind].render(datasets, **chosen)
    if output:
        files.write([File(output, content)], tell)
    else:
        emit(content)
    return 0
