"""Rows as terminal tables."""

import shlex
from collections.abc import Iterator
from itertools import groupby

from hccl_bench.analysis.winners import contests
from hccl_bench.base.units import format_number, format_ranks, format_size, plural
from hccl_bench.model.result import Measurement, Result, by_curve, timed
from hccl_bench.plan.env_axis import env_values
from hccl_bench.report.text import number_columns, paragraphs, wrap
from hccl_bench.timing.modes import host_bound

_LOG_LABELS = ("log", "backend", "zero_copy", "symmetric_memory")
_MOST_COLUMNS = 8  # that fit a terminal
_SPARE_COLUMNS = ("alg GB/s", "p90 us", "launch us")
_HOST_BOUND = (
    "host-bound: the time is mostly the host's time to launch the call, and the device is faster. "
    "--timing device gives the device's own time."
)


def size_range(first: int, last: int) -> str:
    return format_size(first) if first == last else f"{format_size(first)} to {format_size(last)}"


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
        "size": [format_size(row.size_bytes) for row in rows],
        "time us": [format_number(row.time_us) for row in rows],
        "+/-": [
            "-" if row.ci_low_us is None else f"{row.uncertainty:.1%}" if row.uncertainty < 1 else ">99%"
            for row in rows
        ],
        "launch us": [format_number(row.launch_us) for row in rows],
        "p90 us": [format_number(row.p90_us) for row in rows],
        "p99 us": [format_number(row.p99_us) for row in rows],
        "alg GB/s": [format_number(row.algbw_gb_s) for row in rows],
        "bus GB/s": [format_number(row.busbw_gb_s) for row in rows],
        "vs lone": ["-" if row.slowdown is None else f"{row.slowdown:.2f}x" for row in rows],
        "imbalance": ["-" if row.imbalance is None else f"{row.imbalance:.2f}" for row in rows],
        "check": [_remark(row) for row in rows],
    }
    table = {name: cells for name, cells in table.items() if set(cells) != {"-"}}
    return list(table), [list(cells) for cells in zip(*table.values(), strict=True)]


def _remark(row: Result) -> str:
    verdict = "WRONG" if row.status == "wrong" else "ok" if row.checked else "off"
    return ", ".join([verdict, *["noisy"] * row.noisy, *["added"] * row.refined, *["host-bound"] * host_bound(row)])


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


def results_table(rows: list[Result]) -> str:
    blocks = []
    for curve in by_curve(rows):
        block = wrap(_title(curve[0]))
        if measurements := timed(curve):
            header, cells = measurement_columns(measurements)
            for spare in [name for name in _SPARE_COLUMNS if name in header][: max(len(header) - _MOST_COLUMNS, 0)]:
                index = header.index(spare)
                for line in (header, *cells):
                    del line[index]
            block += number_columns(header, cells)
        elif planned := [row for row in curve if row.status == "planned"]:
            block += [
                f"  {size_range(planned[0].size_bytes, planned[-1].size_bytes)} planned: {plural(len(planned), 'size')}"
            ]
        blocks.append(block + [line for reason in reasons(curve) for line in wrap(reason, "  ")])
    if any(map(host_bound, rows)):
        blocks.append(wrap(_HOST_BOUND))
    return paragraphs([*blocks, *winner_blocks(rows), wrap(tally(rows))])


def winner_blocks(rows: list[Result]) -> list[list[str]]:
    """Which setting, and which algorithm, wins over which sizes."""
    blocks = []
    for axis, noun in (("env", "setting"), ("algorithm", "algorithm")):
        if len({getattr(row, axis) for row in rows}) < 2:
            continue
        for contest in contests(rows, axis):
            block = wrap(f"Fastest {noun} for {contest.title}")
            for stretch in contest.stretches:
                margin = f"{stretch.lead:.2f}x the next" + ("" if stretch.clear else ", within noise")
                sizes = size_range(stretch.first_bytes, stretch.last_bytes)
                block += wrap(f"{sizes}: {stretch.winner or 'no further setting'} ({margin})", "  ")
                if axis == "env":  # never wrapped, so that they can be pasted
                    # An imported log's own labels, such as its file, are no variables.
                    settings = [
                        (name, value) for name, value in env_values(stretch.winner).items() if name not in _LOG_LABELS
                    ]
                    block += [f"    export {n}={shlex.quote(v)}" if v else f"    unset {n}" for n, v in settings]
            blocks.append(block)
    return blocks
