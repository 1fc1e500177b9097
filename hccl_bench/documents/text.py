"""Plain text for a terminal, and flat records for programs. Nothing here interprets markup."""

import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hccl_bench.base.csv_table import format_csv
from hccl_bench.base.errors import printable

WIDTH = 80
_MANY_ROWS = 50


def wrap(text: str, indent: str = "", hang: str = "  ") -> list[str]:
    return textwrap.wrap(
        printable(text), WIDTH, initial_indent=indent, subsequent_indent=indent + hang, break_on_hyphens=False
    )


def rendered(renderable: Any, width: int = WIDTH) -> list[str]:
    """Draws one of rich's tables or trees as lines of plain ASCII."""
    from rich.console import Console

    console = Console(width=width, color_system=None, force_jupyter=False, markup=False, emoji=False, highlight=False)
    lines = console.render_lines(renderable, replace(console.options, encoding="ascii"), pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def columns(header: Sequence[str], rows: Iterable[Sequence[object]], align: str, indent: str = "") -> list[str]:
    """`align` has '<' or '>' for each column. Left-aligned columns wrap where they must."""
    from rich.table import Table
    from rich.text import Text

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    if len(cells) > _MANY_ROWS and (lines := _unwrapped([header, *cells], align, WIDTH - len(indent))):
        return [indent + line for line in lines]
    table = Table(box=None, pad_edge=False)
    for title, side in zip(header, align, strict=True):
        table.add_column(Text(title), justify="left" if side == "<" else "right", no_wrap=side == ">", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    return [indent + line for line in rendered(table, WIDTH - len(indent))]


def _unwrapped(cells: Sequence[Sequence[str]], align: str, width: int) -> list[str] | None:
    """Returns the lines that rich would give, far sooner, or None if a cell must wrap or may be wide."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    text = "".join(map("".join, cells))
    if sum(widths) + 2 * (len(widths) - 1) > width or not text.isascii() or "\n" in text:
        return None
    template = "  ".join(f"{{:{side}{each}}}" for side, each in zip(align, widths, strict=True))
    return [template.format(*row).rstrip() for row in cells]


def number_columns(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Figures by size, each row with a closing remark. A sweep has too many such rows for rich, at 1 ms each."""
    cells = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in cells]


def paragraphs(blocks: Iterable[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def format_records(records: Sequence[Mapping[str, Any]], kind: str) -> str:
    if kind == "json":
        return "[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n"
    return format_csv([list(record) for record in records[:1]] + [list(record.values()) for record in records])
