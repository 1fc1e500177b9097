"""The table of one curve: a row for each size."""

from hccl_bench.analysis.fusion import hidden_is_unsure, rows_of
from hccl_bench.base.units import format_number, format_size
from hccl_bench.model.result import Measurement, Result
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.report.language import tr
from hccl_bench.timing.modes import host_bound


def measurement_columns(rows: list[Measurement]) -> tuple[list[str], list[list[str]]]:
    """The header and the cells. Columns that would be empty are left out."""
    with_compute = rows[0].hidden is not None  # a bandwidth would mislead
    table = {
        OPERATIONS[rows[0].collective].size_title: [str(rows_of(row)) if row.shape else "-" for row in rows],
        tr("size"): [format_size(row.size_bytes) for row in rows],
        tr("time us"): [format_number(row.time_us) for row in rows],
        "+/-": [_interval(row) for row in rows],
        tr("launch us"): [format_number(row.launch_us) for row in rows],
        "p90 us": [format_number(row.p90_us) for row in rows],
        "p99 us": [format_number(row.p99_us) for row in rows],
        tr("compute us"): [format_number(row.compute_us) for row in rows],
        tr("comm us"): [format_number(row.comm_us) for row in rows],
        tr("hidden"): [_hidden(row) for row in rows],
        tr("slowdowns"): [_slowdowns(row) for row in rows],
        tr("dispatch us"): [format_number(row.dispatch_us) for row in rows],
        tr("combine us"): [format_number(row.combine_us) for row in rows],
        tr("alg GB/s"): ["-" if with_compute else format_number(row.algbw_gb_s) for row in rows],
        tr("bus GB/s"): [format_number(row.busbw_gb_s) for row in rows],
        tr("vs alone"): ["-" if row.slowdown is None else f"{row.slowdown:.2f}x" for row in rows],
        tr("imbalance"): [_imbalance(row) for row in rows],
        tr("check"): [_remark(row) for row in rows],
    }
    table = {name: cells for name, cells in table.items() if set(cells) != {"-"}}
    return list(table), [list(cells) for cells in zip(*table.values(), strict=True)]


def column_notes(rows: list[Measurement]) -> list[str]:
    """What the less obvious columns of these rows mean."""
    notes = []
    if any(map(host_bound, rows)):
        notes.append(
            tr(
                "host-bound: this is mostly the host's time to launch the call. "
                "The device is faster, and --timing device gives its own time."
            )
        )
    if any(row.hidden is not None for row in rows):
        notes.append(
            tr(
                "hidden: the share of the shorter part that costs no time. "
                "A question mark means that the times are too noisy to tell."
            )
        )
    if any(row.compute_slowdown is not None for row in rows):
        notes.append(tr("slowdowns: how much longer the compute, and then the communication, takes beside the other."))
    if any(row.busiest_rank is not None for row in rows):
        notes.append(
            tr("imbalance: the load of the busiest rank divided by the mean. That rank's number follows the @.")
        )
    return notes


def _interval(row: Measurement) -> str:
    if row.ci_low_us is None:
        return "-"
    return f"{row.uncertainty:.1%}" if row.uncertainty < 1 else ">99%"


def _hidden(row: Measurement) -> str:
    return "-" if row.hidden is None else f"{round(row.hidden, 2) + 0:.2f}{'?' if hidden_is_unsure(row) else ''}"


def _slowdowns(row: Result) -> str:
    if row.compute_slowdown is None or row.comm_slowdown is None:
        return "-"
    return f"{row.compute_slowdown:.2f}x, {row.comm_slowdown:.2f}x"


def _imbalance(row: Result) -> str:
    if row.imbalance is None:
        return "-"
    return f"{row.imbalance:.2f}" + ("" if row.busiest_rank is None else f" @{row.busiest_rank}")


def _remark(row: Result) -> str:
    verdict = "WRONG" if row.status == "wrong" else "ok" if row.checked else "off"
    marks = {tr("noisy"): row.noisy, tr("added"): row.refined, "host-bound": host_bound(row)}
    return ", ".join([verdict, *(mark for mark, applies in marks.items() if applies)])
