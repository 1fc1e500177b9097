"""--output and --lang, for the commands whose answer is a document."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hccl_bench.cli.common import PATH, Function, tell
from hccl_bench.documents.language import LANGUAGES, speaking

if TYPE_CHECKING:
    from hccl_bench.documents.document import Document
    from hccl_bench.job.outputs import File

OUTPUT_HELP = (
    "Also write the result as .html, .md, .json, JUnit .xml or Prometheus's .prom. You can give several files."
)
language_option = click.option(
    "--lang",
    type=click.Choice(LANGUAGES, case_sensitive=False),
    default="en",
    help="The language of HTML and Markdown files. The default is en.",
)


def output_options(function: Function) -> Function:
    """Gives a command the arguments `outputs` and `lang`."""
    option = click.option("--output", "outputs", metavar="FILE", multiple=True, type=PATH, help=OUTPUT_HELP)
    return option(language_option(function))


def require_known_formats(paths: Sequence[Path]) -> Sequence[Path]:
    from hccl_bench.documents.formats import renderer_for

    for path in paths:
        renderer_for(path)
    return paths


def document_files(make: Callable[[], "Document"], outputs: Sequence[Path], lang: str) -> list["File"]:
    """Lays the document out in the format of each name's ending. The formats that programs read are in English."""
    from hccl_bench.documents.formats import as_html, as_markdown, file_text, renderer_for
    from hccl_bench.job.outputs import File

    files = []
    for path in outputs:
        with speaking(lang if renderer_for(path) in (as_html, as_markdown) else "en"), telling_warnings():
            files.append(File(path, file_text(make(), path)))
    return files


@contextlib.contextmanager
def telling_warnings() -> Iterator[None]:
    """Shows each warning about a plot once, as a plain line."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", module="hccl_bench")
        yield
    for message in dict.fromkeys(str(each.message) for each in caught):
        tell(f"warning: {message}")
