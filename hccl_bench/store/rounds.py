"""Raw samples in the journal: writing a round, and reading rounds back by their case."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import CURVE_FIELDS, Case, CaseKey
from hccl_bench.cases.result import result_from
from hccl_bench.store.journal import Record, read_journal
from hccl_bench.store.novelty import require_known
from hccl_bench.store.run_folder import JOURNAL_FILE
from hccl_bench.store.stored import LaterRelease
from hccl_bench.timing.estimate import Round


def round_record(case: Case, taken: Round) -> Record:
    """Returns the journal's record of a round. Its `case` is for people to read, and its `key` is for programs."""
    microseconds = {
        rank: [round(seconds * 1e9) / 1e3 for seconds in taken.samples[rank]] for rank in sorted(taken.samples)
    }
    return {
        "type": "round",
        "case": case.title(),
        "size_bytes": case.size_bytes,
        "calls": taken.calls,
        "us": microseconds,
        "key": {axis: getattr(case, axis) for axis in CURVE_FIELDS if axis not in ("ranks", "tier_name")},
        "elapsed_us": round(taken.elapsed * 1e6),
        "launch_us": taken.launch and round(taken.launch * 1e6, 3),
    }


def read_rounds(folder: Path, cases: Iterable[Case], titled_too: bool = False) -> Iterator[tuple[Case, Round]]:
    """Yields the rounds of these cases in order. `titled_too` adds the first release's rounds, which have no key."""
    alike: dict[CaseKey, list[Case]] = {}
    for case in cases:
        alike.setdefault(replace(case, ranks=()).key, []).append(case)
    by_title = (
        {replace(case, tier_name="").title(): each for each in alike.values() for case in each} if titled_too else {}
    )
    for number, record in read_journal(folder / JOURNAL_FILE, skip="rows"):
        try:
            if record["type"] != "round":
                continue
            if "key" in record:
                require_known(folder / JOURNAL_FILE, "axis", record["key"].keys(), CURVE_FIELDS)
                key = Case(**record["key"], size_bytes=record["size_bytes"], message_bytes=0).key
                owners = alike.get(key, [])
            else:
                owners = [case for case in by_title.get(record["case"], []) if case.size_bytes == record["size_bytes"]]
            taken = _round(record)
        except LaterRelease:
            raise
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UserError(f"{folder / JOURNAL_FILE}:{number}: a damaged line; delete it") from None
        yield from ((case, taken) for case in owners if taken.samples.keys() >= set(case.ranks))


def rounds_by_case(folder: Path, cases: Iterable[Case]) -> dict[CaseKey, list[Round]]:
    found: dict[CaseKey, list[Round]] = {}
    for case, taken in read_rounds(folder, cases):
        found.setdefault(case.key, []).append(taken)
    return found


def _round(record: Record) -> Round:
    samples = {int(rank): [float(us) / 1e6 for us in times] for rank, times in record["us"].items()}
    if len({len(times) for times in samples.values()}) != 1 or not all(samples.values()) or record["calls"] < 1:
        raise ValueError
    launch = record.get("launch_us")
    return Round(samples, int(record["calls"]), record.get("elapsed_us", 0) / 1e6, launch and launch / 1e6)


def failure_order(folder: Path) -> dict[CaseKey, int]:
    """Numbers the failed cases in the order of their failures. Cases that one fault ended get the same number."""
    order, turn, last_reason = {}, 0, ""
    for _, record in read_journal(folder / JOURNAL_FILE, skip="round"):
        for row in map(result_from, record.get("rows", ())):
            if row.status == "failed":
                turn, last_reason = turn + (row.reason != last_reason), row.reason
                order[row.key] = turn
    return order
