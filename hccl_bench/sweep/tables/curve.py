"""The table of one curve: a row for each size."""

from collections.abc import Sequence
from operator import attrgetter
from statistics import median_low

from hccl_bench.base.units import format_number, format_size
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Measurement, Result
from hccl_bench.documents.language import comma_list, tr
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.sweep.tables.fusion import hidden_is_unsure, rows_of
from hccl_bench.timing.modes import host_bound, is_lower_bound

_MOST_SHARES_SHOWN = 4


def measurement_columns(rows: list[Measurement], short_titles: bool = False) -> tuple[list[str], list[list[str]]]:
    """Returns the header and the cells, without empty columns. A terminal needs the short titles."""

    def numbers(column: str) -> list[str]:
        values = list(map(attrgetter(column), rows))
        return ["-"] if values.count(None) == len(values) else list(map(format_number, values))

    with_compute = rows[0].hidden is not None  # a bandwidth would mislead
    own_metrics = dict.fromkeys(name for row in rows if row.metrics for name in row.metric_values)
    size_title = OPERATIONS[rows[0].collective].size_title
    table = [
        (size_title, size_title, [str(rows_of(row)) if row.shape else "-" for row in rows]),
        ("size", tr("size"), [format_size(row.size_bytes) for row in rows]),
        ("time us", tr("time (µs)"), numbers("time_us")),
        ("+/-", tr("95% interval (±)"), list(map(_interval, rows))),
        ("launch us", tr("launch time (µs)"), numbers("launch_us")),
        ("p90 us", "p90 (µs)", numbers("p90_us")),
        ("p99 us", "p99 (µs)", numbers("p99_us")),
        ("compute us", tr("compute alone (µs)"), numbers("compute_us")),
        ("comm us", tr("communication alone (µs)"), numbers("comm_us")),
        ("hidden", tr("hidden"), list(map(_hidden, rows))),
        ("slowdowns", tr("slowdowns"), list(map(_slowdowns, rows))),
        ("dispatch us", "dispatch (µs)", numbers("dispatch_us")),
        ("combine us", "combine (µs)", numbers("combine_us")),
        *((name, name, [row.metric_values.get(name, "-") for row in rows]) for name in own_metrics),
        ("alg GB/s", tr("algorithm bandwidth (GB/s)"), ["-"] if with_compute else numbers("algbw_gb_s")),
        ("bus GB/s", tr("bus bandwidth (GB/s)"), numbers("busbw_gb_s")),
        ("slowdown", tr("slowdown"), ["-" if row.slowdown is None else f"{row.slowdown:.2f}x" for row in rows]),
        ("imbalance", tr("imbalance"), list(map(_imbalance, rows))),
        ("senders' shares", tr("senders' shares"), list(map(_sender_shares, rows))),
        ("slowest", tr("slowest rank"), list(map(_slowest_copy, rows))),
        ("NUMA", tr("NUMA nodes"), [",".join(map(str, sorted(set(row.numa_nodes)))) or "-" for row in rows]),
        ("check", tr("data check"), list(map(_remark, rows))),
    ]
    shown = {short if short_titles else title: cells for short, title, cells in table if set(cells) != {"-"}}
    return list(shown), [list(cells) for cells in zip(*shown.values(), strict=True)]


def tier_notes(cases: Sequence[Case]) -> list[str]:
    """Explains these cases' tiers, if they are an A3's. Its names are msmodeling's, whose pod is one server."""
    meanings = {
        "inter_pod": tr("inter_pod is between servers"),
        "intra_pod": tr("intra_pod is inside one server"),
        "die_level": tr("die_level is between the two dies of a module"),
    }
    names = {case.tier_name for case in cases}
    known = [meaning for name, meaning in meanings.items() if name in names]
    return [tr("{sentence}.", sentence=tr("; ").join(known))] if known else []


def column_notes(rows: list[Measurement]) -> list[str]:
    """Explains the less obvious columns and names of these rows."""
    notes = tier_notes(rows)
    if any(map(host_bound, rows)):
        notes.append(
            tr(
                "host-bound: this is mostly the host's time to launch the call. "
                "The device is faster, and --timing device gives its own time."
            )
        )
    if any(map(is_lower_bound, rows)):
        notes.append(
            tr("In the AI CPU mode, this timing is a lower bound: it leaves out the AI CPU's work on each call.")
        )
    if any(row.hidden is not None for row in rows):
        notes.append(
            tr(
                "hidden: the share of the shorter part (compute or communication) that adds no time. "
                "A question mark means that the times are too noisy to tell."
            )
        )
    if any(row.compute_slowdown is not None for row in rows):
        notes.append(
            tr(
                "slowdowns: how many times as long each part takes when both run together. "
                "The first figure is for compute, and the second is for communication."
            )
        )
    if any(row.slowdown is not None for row in rows):
        notes.append(tr("slowdown: the time when all groups run at once, divided by the time of one group alone."))
    if any(row.busiest_rank is not None for row in rows):
        notes.append(
            tr("imbalance: the load of the busiest rank divided by the mean. That rank's number follows the @.")
        )
    if any(row.sender_shares for row in rows):
        notes.append(
            tr(
                "senders' shares: each sender's part of their summed speed, when they all start together. "
                "Of many senders, only the least and the most are shown, with the rank after the @."
            )
        )
    if any(_slowest_copy(row) != "-" for row in rows):
        notes.append(tr("slowest: the time of the slowest rank divided by the median. Its number follows the @."))
    return notes


def _interval(row: Measurement) -> str:
    if row.ci_low_us is None:
        return "-"
    return f"{row.uncertainty:.1%}" if row.uncertainty < 1 else ">99%"


def _hidden(row: Measurement) -> str:
    return "-" if row.hidden is None else f"{round(row.hidden, 2) + 0:.2f}{'?' if hidden_is_unsure(row) else ''}"


def _slowdowns(row: Result) -> str:
    if row.compute_slowdown is None:
        return "-"
    return ", ".join("-" if each is None else f"{each:.2f}x" for each in (row.compute_slowdown, row.comm_slowdown))


def _imbalance(row: Result) -> str:
    if row.imbalance is None:
        return "-"
    return f"{row.imbalance:.2f}" + ("" if row.busiest_rank is None else f" @{row.busiest_rank}")


def _sender_shares(row: Result) -> str:
    if len(row.sender_shares) <= _MOST_SHARES_SHOWN:
        return " ".join(f"{share:.0%}" for share in row.sender_shares) or "-"
    ordered = sorted(zip(row.sender_shares, row.ranks or range(row.num_devices), strict=False))
    return " .. ".join(f"{share:.1%} @{rank}" for share, rank in (ordered[0], ordered[-1]))


def _slowest_copy(row: Result) -> str:
    if len(row.rank_times_us) < 2 or not OPERATIONS[row.collective].over_host_link:
        return "-"
    time_us, rank = max(zip(row.rank_times_us, row.ranks or range(row.num_devices), strict=False))
    ratio = time_us / median_low(row.rank_times_us)
    return f"{ratio:.2f}x" + (f" @{rank}" if round(ratio, 2) > 1 else "")


def _remark(row: Result) -> str:
    verdict = tr("WRONG") if row.status == "wrong" else tr("ok") if row.checked else tr("off")
    marks = {tr("noisy"): row.noisy, tr("added"): row.refined, tr("host-bound"): host_bound(row)}
    return comma_list([verdict, *(mark for mark, applies in marks.items() if applies)])
