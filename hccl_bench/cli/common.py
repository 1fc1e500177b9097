"""What several commands share in parsing and printing."""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import click

from hccl_bench.base.errors import Fault, UserError

Function = TypeVar("Function", bound=Callable[..., Any])


def format_option(*names: str) -> Callable[[Function], Function]:
    kinds = click.Choice(["table", *names], case_sensitive=False)
    return click.option("--format", "output_format", type=kinds, default="table", help="What goes to stdout.")


def parsed(flag: str, value: Any, parse: Callable[[Any], Any]) -> Any:
    """A flag's value, or None if it was not given."""
    try:
        return None if value is None else parse(value)
    except UserError as error:
        raise UserError(f"{flag}: {error}") from None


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
    from hccl_bench.report.tidy import format_records

    emit(format_records(records, output_format))


def emit_json(data: Any) -> None:
    emit(json.dumps(data) + "\n")
