"""Which setting, and which algorithm, is fastest over which sizes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hccl_bench.cases.case import AXES
from hccl_bench.cases.result import Result
from hccl_bench.documents.language import labelled, tr
from hccl_bench.documents.titles import curve_title
from hccl_bench.documents.wording import size_span
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.sweep.tables.winners import Stretch, contests


def winners(rows: list[Result]) -> Iterator[tuple[str, list[str]]]:
    """For each curve that has rivals: a heading, and a line for each stretch of sizes."""
    rows = [row for row in rows if row.collective in COLLECTIVES or not row.compute_us]  # fusing has its own summary
    for axis in ("env", "algorithm"):
        if len({getattr(row, axis) for row in rows}) < 2:
            continue
        usual: dict[str, Any] = {axis: AXES[axis].default}
        curves = (replace(curve, **usual) for curve in {row.curve for row in rows})
        titles = {curve.title(): curve_title(curve) for curve in curves}
        for contest in contests(rows, axis):
            title = titles.get(contest.title, contest.title)
            if axis == "env":
                heading = tr("Fastest setting for {curve}", curve=title)
            else:
                heading = tr("Fastest algorithm for {curve}", curve=title)
            yield heading, list(map(_line, contest.stretches))


def _line(stretch: Stretch) -> str:
    values = {"winner": stretch.winner or tr("no further setting"), "lead": f"{stretch.lead:.2f}"}
    if stretch.clear:
        text = tr("{winner} (the next best takes {lead} times as long)", **values)
    else:
        text = tr("{winner} (the next best takes {lead} times as long, which is within noise)", **values)
    return labelled(size_span(stretch.first_bytes, stretch.last_bytes), text)
