"""Rows as terminal tables."""

import re
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest

from hccl_bench.analysis.hints import Hint, hints
from hccl_bench.analysis.winners import contests
from hccl_bench.base.units import format_number, format_ranks, format_size, plural
from hccl_bench.hardware.topology import Topology
from hccl_bench.model.result import Measurement, Result, by_curve, timed
from hccl_bench.plan.env_axis import env_values
from hccl_bench.report.document import Block, Document, Table
from hccl_bench.report.document_formats import as_text
from hccl_bench.report.fusion import fusion_blocks
from hccl_bench.report.hints import hint_blocks, meaning_of_ok
from hccl_bench.report.language import tr
from hccl_bench.report.text import columns, number_columns, paragraphs, wrap
from hccl_bench.timing.modes import host_bound

_LOG_LABELS = ("log", "backend", "zero_copy", "symmetric_memory")
_MOST_COLUMNS = 8  # that fit a terminal
_SPARE_COLUMNS = ("alg GB/s", "p90 us", "launch us")
_MOST_SKIPPED_CURVES = 8  # more than these are counted by their reason, and not listed
_MOST_REASONS = 5
_TITLE_WIDTH = 9


def meaning_of_host_bound() -> str:
    return tr(
        "host-bound: the time is mostly the host's time to launch the call, and the device is faster. "
        "--timing device gives the device's own time."
    )


def size_range(first: int, last: int) -> str:
    if first == last:
        return format_size(first)
    return tr("{first} to {last}", first=format_size(first), last=format_size(last))


def tally(rows: list[Result]) -> str:
    """'60 cases: 58 ok (3 noisy), 2 skipped'."""
    parts = []
    for status in ("planned", "ok", "wrong", "failed", "skipped"):
        if count := sum(row.status == status for row in rows):
            noisy = sum(row.noisy and row.status == status == "ok" for row in rows)
            parts.append(f"{count:,} {status}" + (f" ({noisy:,} noisy)" if noisy else ""))
    return f"{plural(len(rows), 'case')}: {', '.join(parts)}"


def measurement_columns(rows: list[Measurement]) -> tuple[list[str], list[list[str]]]:
    """The header and cells of one curve's table. Columns that would be empty are left out."""
    table = {
        tr("size"): [format_size(row.size_bytes) for row in rows],
        tr("time us"): [format_number(row.time_us) for row in rows],
        "+/-": [
            "-" if row.ci_low_us is None else f"{row.uncertainty:.1%}" if row.uncertainty < 1 else ">99%"
            for row in rows
        ],
        tr("launch us"): [format_number(row.launch_us) for row in rows],
        "p90 us": [format_number(row.p90_us) for row in rows],
        "p99 us": [format_number(row.p99_us) for row in rows],
        tr("alg GB/s"): [format_number(row.algbw_gb_s) for row in rows],
        tr("bus GB/s"): [format_number(row.busbw_gb_s) for row in rows],
        tr("vs lone"): ["-" if row.slowdown is None else f"{row.slowdown:.2f}x" for row in rows],
        tr("imbalance"): ["-" if row.imbalance is None else f"{row.imbalance:.2f}" for row in rows],
        tr("check"): [_remark(row) for row in rows],
    }
    table = {name: cells for name, cells in table.items() if set(cells) != {"-"}}
    return list(table), [list(cells) for cells in zip(*table.values(), strict=True)]


def _remark(row: Result) -> str:
    verdict = "WRONG" if row.status == "wrong" else "ok" if row.checked else "off"
    marks = {tr("noisy"): row.noisy, tr("added"): row.refined, "host-bound": host_bound(row)}
    return ", ".join([verdict, *(mark for mark, applies in marks.items() if applies)])


def reasons(curve: list[Result]) -> Iterator[str]:
    """A line for each stretch of sizes that is not simply measured and right."""
    for (status, _), alike in groupby(
        curve, key=lambda row: (row.status, "" if " of memory " in row.reason else row.reason)
    ):
        first, *rest = alike
        if status not in ("ok", "planned"):
            sizes = size_range(first.size_bytes, (rest or [first])[-1].size_bytes)
            yield f"{sizes} {status.upper() if status == 'wrong' else status}: {first.reason}"


def _title(row: Result) -> str:
    scattered = row.groups == "one" and row.ranks != tuple(range(len(row.ranks)))
    return row.curve.title() + (f" (ranks {format_ranks(row.ranks, most=4)})" if scattered else "")


def results_table(rows: list[Result], topology: Topology | None = None) -> str:
    named = [(hint.peak.curve.title(), hint) for hint in hints(rows, topology)]
    return paragraphs([*curve_blocks(rows), hint_lines(named), closing_lines(rows)])


def closing_lines(rows: list[Result]) -> list[str]:
    return (wrap(meaning_of_ok(), hang="") if any(row.status == "ok" for row in rows) else []) + wrap(tally(rows))


def hint_lines(named: Sequence[tuple[str, Hint]]) -> list[str]:
    return _lines(hint_blocks(named))


def _lines(blocks: Sequence[Block]) -> list[str]:
    return as_text(Document("", blocks)).strip().splitlines()


def narrow_table(table: Table) -> list[str]:
    """With its titles on two lines, which leaves room for a long first column."""
    titles = [textwrap.wrap(title, _TITLE_WIDTH)[::-1] for title in table.header]
    top, *others = reversed(list(zip_longest(*titles, fillvalue="")))
    return columns(top, [*others, *table.rows], table.align)


def skipped_lines(skipped: list[Result]) -> list[str]:
    """How many cases were skipped for each reason. Reasons that differ only in their numbers count as one."""
    kinds: dict[str, list[str]] = {}
    for row in skipped:
        kinds.setdefault(re.sub(r"\d[\d.]*[KMGT]?", "", row.reason), []).append(row.reason)
    commonest = sorted(kinds.values(), key=len, reverse=True)
    counted = [
        (len(reasons), reasons[0] + (" (and the like)" if len(set(reasons)) > 1 else ""))
        for reasons in commonest[:_MOST_REASONS]
    ]
    if others := sum(map(len, commonest[_MOST_REASONS:])):
        counted.append((others, "other reasons, which --format csv lists"))
    width = len(f"{len(skipped):,}")
    lines = [f"Skipped: {plural(len(skipped), 'case')}"]
    for count, reason in counted:
        lines += wrap(f"{count:>{width},}  {reason}", "  ", " " * (width + 2))
    return lines


def curve_blocks(rows: list[Result]) -> list[list[str]]:
    """A table for each curve, and then the winners among them."""
    curves = by_curve(rows)
    skipped = [curve for curve in curves if all(row.status == "skipped" for row in curve)]
    counted = len(skipped) > _MOST_SKIPPED_CURVES
    if counted:
        curves = [curve for curve in curves if any(row.status != "skipped" for row in curve)]
    blocks = []
    for curve in curves:
        block = wrap(_title(curve[0]))
        if measurements := timed(curve):
            header, cells = measurement_columns(measurements)
            for spare in [name for name in _SPARE_COLUMNS if name in header][: max(len(header) - _MOST_COLUMNS, 0)]:
                index = header.index(spare)
                for line in (header, *cells):
                    del line[index]
            block += number_columns(header, cells)
        blocks.append(block + [line for reason in reasons(curve) for line in wrap(reason, "  ")])
    if counted:
        blocks.append(skipped_lines([row for curve in skipped for row in curve]))
    if any(map(host_bound, rows)):
        blocks.append(wrap(meaning_of_host_bound()))
    return [*blocks, *winner_blocks(rows), _lines(fusion_blocks(rows))]


def winner_blocks(rows: list[Result]) -> list[list[str]]:
    """Which setting, and which algorithm, wins over which sizes."""
    blocks = []
    for axis in ("env", "algorithm"):
        if len({getattr(row, axis) for row in rows}) < 2:
            continue
        for contest in contests(rows, axis):
            if axis == "env":
                block = wrap(tr("Fastest setting for {curve}", curve=contest.title))
            else:
                block = wrap(tr("Fastest algorithm for {curve}", curve=contest.title))
            for stretch in contest.stretches:
                lead = f"{stretch.lead:.2f}"
                if stretch.clear:
                    margin = tr("{lead}x the next", lead=lead)
                else:
                    margin = tr("{lead}x the next, within noise", lead=lead)
                sizes = size_range(stretch.first_bytes, stretch.last_bytes)
                block += wrap(f"{sizes}: {stretch.winner or tr('no further setting')} ({margin})", "  ")
                if axis == "env":  # never wrapped, so that they can be pasted
                    # An imported log's own labels, such as its file, are no variables.
                    settings = [
                        (name, value) for name, value in env_values(stretch.winner).items() if name not in _LOG_LABELS
                    ]
                    block += [f"    export {n}={shlex.quote(v)}" if v else f"    unset {n}" for n, v in settings]
            blocks.append(block)
    return blocks
