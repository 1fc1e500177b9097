"""What several commands share in parsing and printing."""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hccl_bench.base.errors import Fault, Stop, UserError, printable
from hccl_bench.base.files import user_path
from hccl_bench.base.parsers import parsed

if TYPE_CHECKING:
    from hccl_bench.documents.document import Document


Function = TypeVar("Function", bound=Callable[..., Any])


class _UserPath(click.Path):
    """A shell leaves the ~ in --flag=~/name for the program to expand."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if value == "":
            self.fail("the name is empty; is a variable unset?", param, ctx)
        return user_path(value)


PATH = _UserPath()


def format_option(*names: str) -> Callable[[Function], Function]:
    kinds = click.Choice(["table", *names], case_sensitive=False)
    return click.option(
        "--format", "output_format", type=kinds, default="table", help="The format of the standard output."
    )


def tell(text: str) -> None:
    """Writes a line to stderr."""
    with contextlib.suppress(OSError):  # a closed terminal must not cost the run
        print(printable(text), file=sys.stderr, flush=True)


def show_error(error: Stop) -> None:
    """Prints the message, unless that has been done."""
    if not error.shown:
        from hccl_bench.hardware.secrets import redacted

        error.shown = True
        tell(f"error: {redacted(str(error)) if isinstance(error, UserError) else error}")  # it may quote an input


def emit(content: str | bytes) -> None:
    """Writes to stdout. A reader that has gone, as `head` does, changes no exit code."""
    try:
        sys.stdout.buffer.write(
            content if isinstance(content, bytes) else content.encode(sys.stdout.encoding, "backslashreplace")
        )
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would fail again as it exits
        if not isinstance(error, BrokenPipeError):
            raise Fault(f"cannot write to stdout: {error.strerror}") from None


def emit_records(records: Sequence[Mapping[str, Any]], output_format: str) -> None:
    from hccl_bench.documents.text import format_records

    emit(format_records(records, output_format))


def emit_document(document: "Document", output_format: str = "table") -> None:
    from hccl_bench.documents.formats import as_json, as_text

    emit(as_json(document) if output_format == "json" else as_text(document))


def _known(context: click.Context, option: click.Parameter, spelling: str | None) -> str | None:
    from hccl_bench.database.coverage import find_simulated

    name: str | None = parsed("--device-name", spelling, find_simulated)
    return name


def simulated_device_option(help_text: str) -> Callable[[Function], Function]:
    """Gives a command the argument `device_name`. msmodeling spells it --device."""
    return click.option("--device-name", "--device", "device_name", metavar="NAME", callback=_known, help=help_text)
