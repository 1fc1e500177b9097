"""Rows as terminal tables."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest

from hccl_bench.base.units import format_ranks, plural
from hccl_bench.cases.case import CaseKey
from hccl_bench.cases.result import Result, by_curve, timed
from hccl_bench.documents.document import Block, Document, Table
from hccl_bench.documents.formats import as_text
from hccl_bench.documents.language import labelled, tr
from hccl_bench.documents.text import WIDTH, columns, number_columns, paragraphs, wrap
from hccl_bench.documents.wording import size_span, skip_counts, status_word
from hccl_bench.hardware.topology import Topology
from hccl_bench.sweep.tables.curve import column_notes, measurement_columns
from hccl_bench.sweep.tables.fusion import fusion_blocks
from hccl_bench.sweep.tables.hints import hint_lines, hints, meaning_of_ok
from hccl_bench.sweep.tables.winners import winners

_SPARE_COLUMNS = ("alg GB/s", "p90 us", "launch us", "bus GB/s", "size")  # left out, in this order, until a table fits
_MOST_SKIPPED_CURVES = 8  # more than these are counted by their reason, and not listed
_TITLE_WIDTH = 9


def tally(rows: list[Result]) -> str:
    """Counts the rows, as in '60 cases: 58 ok (3 noisy), 2 skipped'."""
    parts = []
    for status in ("planned", "ok", "wrong", "failed", "skipped"):
        if count := sum(row.status == status for row in rows):
            noisy = sum(row.noisy and row.status == status == "ok" for row in rows)
            parts.append(f"{count:,} {status}" + (f" ({noisy:,} noisy)" if noisy else ""))
    return f"{plural(len(rows), 'case')}: {', '.join(parts)}"


def reasons(curve: list[Result]) -> Iterator[str]:
    """Returns a line for each stretch of sizes that is not simply measured and right."""
    for (status, _), alike in groupby(
        curve, key=lambda row: (row.status, "" if " of memory " in row.reason else row.reason)
    ):
        first, *rest = alike
        if status not in ("ok", "planned"):
            sizes = size_span(first.size_bytes, (rest or [first])[-1].size_bytes)
            word = tr("WRONG") if status == "wrong" else status_word(status)
            yield labelled(f"{sizes} {word}", first.reason.replace(f" during {first.title()}:", ":"))


def _title(row: Result) -> str:
    scattered = row.groups == "one" and row.ranks != tuple(range(len(row.ranks)))
    return row.curve.title() + (f", on ranks {format_ranks(row.ranks, most=4)}" if scattered else "")


def results_table(rows: list[Result], topology: Topology | None = None) -> str:
    named = [(hint.peak.curve.title(), hint) for hint in hints(rows, topology)]
    return paragraphs([*curve_blocks(rows), hint_lines(named), closing_lines(rows)])


def closing_lines(rows: list[Result]) -> list[str]:
    statuses = {row.status for row in rows}
    looks_good = "ok" in statuses and statuses.isdisjoint(("wrong", "failed"))
    return (wrap(meaning_of_ok(), hang="") if looks_good else []) + wrap(tally(rows))


def _lines(blocks: Sequence[Block]) -> list[str]:
    return as_text(Document("", blocks)).strip().splitlines()


def narrow_table(table: Table) -> list[str]:
    """Draws a table with its titles on two lines, which leaves room for a long first column."""
    titles = [textwrap.wrap(title, _TITLE_WIDTH)[::-1] for title in table.header]
    top, *others = reversed(list(zip_longest(*titles, fillvalue="")))
    return columns(top, [*others, *table.rows], table.align)


def skipped_lines(skipped: list[Result]) -> list[str]:
    """Says how many cases were skipped for each reason."""
    width = len(f"{len(skipped):,}")
    lines = [f"Skipped: {plural(len(skipped), 'case')}"]
    for count, reason in skip_counts(skipped):
        lines += wrap(f"{count:>{width},}  {reason}", "  ", " " * (width + 2))
    return lines


def _fitted(header: list[str], cells: list[list[str]]) -> list[str]:
    only_bandwidth = "bus GB/s" not in header
    for spare in sorted(_SPARE_COLUMNS, key=lambda title: only_bandwidth and title == "alg GB/s"):
        if spare in header[1:] and max(map(len, number_columns(header, cells))) > WIDTH:
            index = header.index(spare)
            for line in (header, *cells):
                del line[index]
    return number_columns(header, cells)


def curve_blocks(rows: list[Result]) -> list[list[str]]:
    """Returns a table for each curve, and then the winners among them."""
    curves = by_curve(rows)
    skipped = [curve for curve in curves if all(row.status == "skipped" for row in curve)]
    counted = len(skipped) > _MOST_SKIPPED_CURVES
    if counted:
        curves = [curve for curve in curves if any(row.status != "skipped" for row in curve)]
    blocks = []
    for curve in curves:
        block = wrap(_title(curve[0]))
        if measurements := timed(curve):
            block += _fitted(*measurement_columns(measurements, short_titles=True))
        blocks.append(block + [line for reason in reasons(curve) for line in wrap(reason, "  ")])
    if counted:
        blocks.append(skipped_lines([row for curve in skipped for row in curve]))
    blocks.append([line for note in column_notes(timed(rows)) for line in wrap(note)])
    return [*blocks, *winner_blocks(rows), tuning_advice(rows), _lines(fusion_blocks(rows))]


def winner_blocks(rows: list[Result]) -> list[list[str]]:
    return [wrap(heading) + [line for text in lines for line in wrap(text, "  ")] for heading, lines in winners(rows)]


def tuning_advice(rows: list[Result]) -> list[str]:
    """Advises only on rivals that hccl-bench itself measured. An imported log has no times of single ranks."""
    settings: dict[CaseKey, set[str]] = {}
    for row in rows:
        if row.env and row.rank_times_us:
            settings.setdefault(replace(row, env="").key, set()).add(row.env)
    if all(len(rivals) < 2 for rivals in settings.values()):
        return []
    return wrap(
        "To get one recommendation that is confirmed in fresh runs, give the same options to 'hccl-bench tune'.",
        hang="",
    )
