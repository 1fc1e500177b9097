"""What fusing a matmul with its collective gains, and how far the simulator's plain sum of the two is off."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from hccl_bench.cases.case import Curve
from hccl_bench.cases.result import Measurement, Result, by_curve, timed_and_right
from hccl_bench.documents.document import Block, Bullets, Heading
from hccl_bench.documents.language import labelled, prose, tr
from hccl_bench.documents.titles import curve_title
from hccl_bench.operations.operation import dimensions
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.timing.estimate import clearly_faster

_MOST_DOUBT = 0.2  # in `hidden`


@dataclass(frozen=True)
class Fusion:
    curve: Curve
    fused: bool  # False where only the composed form was measured
    compared: list[int]  # the values of M at which both forms were measured
    wins_from: int | None  # the fused form is clearly faster from this M up to the last
    speedups: list[float]  # composed over fused, for each of `compared`
    sum_errors: list[float]  # the plain sum over the measured time, less 1, for each M


def rows_of(result: Result) -> int:
    return dimensions(result.shape)[0]


def hidden_is_unsure(row: Measurement) -> bool:
    """Says whether the noise of the whole time is large beside the shorter part, by which `hidden` is divided."""
    if row.compute_us is None or row.comm_us is None:
        return False
    return row.uncertainty * row.time_us > _MOST_DOUBT * min(row.compute_us, row.comm_us)


def fusions(results: Iterable[Result]) -> list[Fusion]:
    """Each mode of a fused operator is compared with the one composed form."""
    curves = by_curve(row for row in timed_and_right(results) if row.shape and row.hidden is not None)
    composed = {rows[0].curve: rows for rows in curves if rows[0].algorithm == "composed"}
    stand_ins = {
        rows[0].curve: OPERATIONS[rows[0].collective].in_form(rows[0].case, "composed").curve for rows in curves
    }
    with_rival = {stand_in for curve, stand_in in stand_ins.items() if curve != stand_in}
    return [
        _fusion(replace(curve, algorithm="native"), [] if curve == stand_in else rows, composed.get(stand_in, []))
        for rows, (curve, stand_in) in zip(curves, stand_ins.items(), strict=True)
        if curve not in with_rival
    ]


def _fusion(curve: Curve, fused: list[Measurement], composed: list[Measurement]) -> Fusion:
    by_shape = {row.shape: row for row in composed}
    pairs = [(row, by_shape[row.shape]) for row in fused if row.shape in by_shape]
    winning = list(takewhile(lambda pair: clearly_faster(*pair), reversed(pairs)))
    return Fusion(
        curve,
        fused=bool(fused),
        compared=[rows_of(row) for row, _ in pairs],
        wins_from=rows_of(winning[-1][0]) if winning else None,
        speedups=[plain.time_us / row.time_us for row, plain in pairs],
        sum_errors=[
            (row.compute_us + row.comm_us) / row.time_us - 1
            for row in fused or composed
            if row.compute_us and row.comm_us
        ],
    )


def fusion_blocks(results: Iterable[Result]) -> list[Block]:
    items = [labelled(curve_title(each.curve), prose([_gain(each), _sum_error(each)])) for each in fusions(results)]
    return [Heading(tr("What fusing gains")), Bullets(items)] if items else []


def _span(values: Sequence[float], style: str) -> str:
    low, high = format(min(values), style), format(max(values), style)
    return low if low == high else tr("{low} to {high}", low=low, high=high)


def _gain(fusion: Fusion) -> str:
    if not fusion.compared:
        return tr("Only the fused form was measured.") if fusion.fused else tr("No fused operator was measured.")
    if fusion.wins_from is None:
        return tr(
            "Fusing is not clearly faster at M = {rows}, the largest that was measured.", rows=fusion.compared[-1]
        )
    times = _span(fusion.speedups[fusion.compared.index(fusion.wins_from) :], ".2f")
    if fusion.wins_from == fusion.compared[0]:
        return tr("Fusing is faster at every M that was measured, by a factor of {times}.", times=times)
    return tr("Fusing is faster from M = {rows}, by a factor of {times}.", rows=fusion.wins_from, times=times)


def _sum_error(fusion: Fusion) -> str:
    error = _span(fusion.sum_errors, "+.0%")
    return tr("The simulator adds the times of the two parts, and that sum is off by {error}.", error=error)
