"""--output and --lang, for the commands whose answer is a document."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hccl_bench.cli.common import Function, emit, tell
from hccl_bench.documents.language import LANGUAGES, speaking

if TYPE_CHECKING:
    from hccl_bench.documents.document import Document

OUTPUT_HELP = (
    "Also write the result as .html, .md, .json, JUnit .xml or Prometheus's .prom. You can give several files."
)
language_option = click.option(
    "--lang",
    type=click.Choice(LANGUAGES, case_sensitive=False),
    default="en",
    help="The language of HTML and Markdown files. The default is en.",
)


def require_known_formats(paths: Sequence[Path]) -> Sequence[Path]:
    from hccl_bench.documents.formats import renderer_for

    for path in paths:
        renderer_for(path)
    return paths


def _checked(context: click.Context, option: click.Parameter, paths: Sequence[Path]) -> Sequence[Path]:
    if paths:
        from hccl_bench.job.destinations import check_destinations

        check_destinations(require_known_formats(paths))
    return paths


def _output_option(callback: Callable[..., Sequence[Path]] | None) -> Callable[[Function], Function]:
    kind = click.Path(path_type=Path)
    return click.option(
        "--output", "outputs", metavar="FILE", multiple=True, type=kind, callback=callback, help=OUTPUT_HELP
    )


def output_options(function: Function) -> Function:
    """Gives a command the arguments `outputs` and `lang`, and refuses an output that it must not write."""
    return _output_option(_checked)(language_option(function))


def unchecked_output_options(function: Function) -> Function:
    """Does the same for a command that measures. Its rank 0 checks the outputs, since only that rank writes."""
    return _output_option(None)(language_option(function))


def write_documents(make: Callable[[], "Document"], outputs: Sequence[Path], lang: str) -> None:
    """Writes each file in the format of its ending. The formats that programs read are always in English."""
    from hccl_bench.documents.formats import as_html, as_markdown, renderer_for
    from hccl_bench.job.destinations import write_verdict

    for path in outputs:
        render = renderer_for(path)
        with speaking(lang if render in (as_html, as_markdown) else "en"), telling_warnings():
            write_verdict(path, render(make()))
        tell(f"wrote {path}")


@contextlib.contextmanager
def telling_warnings() -> Iterator[None]:
    """Shows each warning about a plot once, as a plain line."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", module="hccl_bench")
        yield
    for message in dict.fromkeys(str(each.message) for each in caught):
        tell(f"warning: {message}")


def emit_document(document: "Document", output_format: str) -> None:
    from hccl_bench.documents.formats import as_json, as_text

    emit(as_json(document) if output_format == "json" else as_text(document))
