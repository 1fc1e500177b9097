"""Raw samples in the journal: writing a round, and reading rounds back by their case."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.plan.row import CURVE_AXES, Row
from hccl_bench.store.journal import Record, read_journal
from hccl_bench.store.run_folder import JOURNAL_FILE
from hccl_bench.timing.rounds import Round


def round_record(case: Row, taken: Round) -> Record:
    """`case` is for people to read, and `key` for programs."""
    microseconds = {
        rank: [round(seconds * 1e6, 3) for seconds in taken.samples[rank]] for rank in sorted(taken.samples)
    }
    return {
        "type": "round",
        "case": case.title(),
        "size_bytes": case.size_bytes,
        "calls": taken.calls,
        "us": microseconds,
        "key": {axis: getattr(case, axis) for axis in CURVE_AXES},
        "elapsed_us": round(taken.elapsed * 1e6),
        "launch_us": taken.launch and round(taken.launch * 1e6, 3),
    }


def rounds_by_case(folder: Path, cases: Iterable[Row]) -> dict[tuple[Any, ...], list[Round]]:
    """The rounds of these cases."""
    by_axes: dict[tuple[Any, ...], list[Row]] = {}
    for case in cases:
        by_axes.setdefault((*(getattr(case, axis) for axis in CURVE_AXES), case.size_bytes), []).append(case)
    found: dict[tuple[Any, ...], list[Round]] = {}
    for number, record in read_journal(folder / JOURNAL_FILE, skip="rows"):
        try:
            if record["type"] == "round" and "key" in record:
                taken = _round(record)
                for case in by_axes.get((*(record["key"][axis] for axis in CURVE_AXES), record["size_bytes"]), ()):
                    if taken.samples.keys() >= set(case.ranks):
                        found.setdefault(case.key, []).append(taken)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UserError(f"{folder / JOURNAL_FILE}:{number}: a damaged line; delete it") from None
    return found


def _round(record: Record) -> Round:
    samples = {int(rank): [float(us) / 1e6 for us in times] for rank, times in record["us"].items()}
    if len({len(times) for times in samples.values()}) != 1 or not all(samples.values()) or record["calls"] < 1:
        raise ValueError
    launch = record.get("launch_us")
    return Round(samples, int(record["calls"]), record.get("elapsed_us", 0) / 1e6, launch and launch / 1e6)


def failure_order(folder: Path) -> dict[tuple[Any, ...], int]:
    """For each case that has failed, a number that grows with time. The cases that one fault ended share theirs."""
    order, turn, last_reason = {}, 0, ""
    for _, record in read_journal(folder / JOURNAL_FILE, skip="round"):
        for row in map(Row.from_data, record.get("rows", ())):
            if row.status == "failed":
                turn, last_reason = turn + (row.reason != last_reason), row.reason
                order[row.key] = turn
    return order
