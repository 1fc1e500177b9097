"""What fusing gains, in sentences."""

from collections.abc import Iterable, Sequence

from hccl_bench.cases.result import Result
from hccl_bench.documents.document import Block, Bullets, Heading
from hccl_bench.documents.language import labelled, prose, tr
from hccl_bench.documents.titles import curve_title
from hccl_bench.sweep.tables.fusion import Fusion, fusions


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
