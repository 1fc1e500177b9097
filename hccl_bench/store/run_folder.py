"""Reading a run folder."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import CaseKey, Curve
from hccl_bench.cases.result import Result, unmeasured
from hccl_bench.hardware.devices import is_cpu_name
from hccl_bench.hardware.topology import Topology
from hccl_bench.hardware.traits import runs_on_cpu
from hccl_bench.plan.plan import Plan, topology_from_data, with_tier_names
from hccl_bench.store.journal import damaged_line, read_journal
from hccl_bench.store.kinds import Kind
from hccl_bench.store.results_csv import NoRows, read_results
from hccl_bench.store.rows import require_known_record, rows_of
from hccl_bench.store.run_record import RunRecord, damaged, read_record
from hccl_bench.store.stored import LaterRelease
from hccl_bench.timing.modes import TIMINGS

RESULTS_FILE, JOURNAL_FILE = "results.csv", "journal.jsonl"
NOT_REACHED = "not measured: the run ended first"

Rows = dict[CaseKey, Result]


@dataclass
class Dataset:
    """Rows and where they came from: a run folder, or a database folder."""

    path: Path
    rows: list[Result]
    record: RunRecord = field(default_factory=RunRecord)
    topology: Topology | None = None
    label: str = ""

    @property
    def traits(self) -> Kind:
        return self.record.traits

    @property
    def name(self) -> str:
        return self.label or self.path.resolve().name

    @property
    def on_cpu(self) -> bool:
        return any(runs_on_cpu(row.backend) or is_cpu_name(row.device) for row in self.rows[:1])


def read_plan(folder: Path, record: RunRecord) -> Plan:
    try:
        return Plan.from_data(record.plan or {})
    except (KeyError, TypeError, ValueError, AttributeError):
        raise damaged(folder, "the plan") from None


def replay(folder: Path, plan: Plan) -> Rows:
    """Returns the plan's rows, with the journal's records applied to them in order."""
    rows = {row.key: row for row in plan.rows}
    curves = {row.curve: row for row in plan.rows}
    for number, record in read_journal(folder / JOURNAL_FILE, skip="round"):
        require_known_record(folder / JOURNAL_FILE, record)
        try:
            for row in rows_of(record):
                if curves:  # a diagnosis or an import plans no case
                    _require_planned(row, rows, curves)
                if record["type"] == "withdrawn":
                    rows.pop(row.key, None)
                else:
                    keep(rows, row)
                    if curves:
                        curves.setdefault(row.curve, row)
        except UserError as error:
            raise damaged_line(folder / JOURNAL_FILE, number, str(error)) from None
    return rows


def _require_planned(row: Result, rows: Rows, curves: dict[Curve, Result]) -> None:
    """Refuses a row that is not in the plan, unless --refine added it or its timing mode is a fallback."""
    case = rows.get(row.key) or (curves.get(row.curve) if row.refined else None)
    for mode in TIMINGS.values():
        if case is None and mode.fallback and mode.fallback == row.timing:
            case = rows.get(replace(row, timing=mode.name).key)
    if case is None or (case.ranks, case.backend, case.device) != (row.ranks, row.backend, row.device):
        raise UserError(f"the plan has no such case as {row.title()[:200]}")


def lost_from_journal(folder: Path, record: RunRecord, rows: Rows) -> list[Result]:
    """Returns the finished rows that are in results.csv, but not among the journal's `rows`."""
    if not (folder / RESULTS_FILE).exists():
        return []
    lacking = [row.status == "planned" for row in rows.values()]
    try:
        written = read_results(folder / RESULTS_FILE)
    except LaterRelease:
        raise
    except UserError as error:
        if all(lacking) or (any(lacking) and record.status == "complete"):
            raise UserError(f"{error}; the journal lacks these results too, so restore either from a copy") from None
        return []
    return [
        row
        for row in written
        if row.status not in ("planned", "failed")
        and (rows[row.key].status in ("planned", "failed") if row.key in rows else row.refined)
    ]


def keep(rows: Rows, row: Result) -> None:
    """Stores the row as its case's result. Nothing replaces a wrong row, and a planned row replaces no result."""
    known = rows.get(row.key)
    if known is None or (known.status != "wrong" and (row.status != "planned" or known.status == "planned")):
        rows[row.key] = row


def in_order(rows: Rows) -> list[Result]:
    """Sorts the rows by curve and size, and marks the cases that were never reached as failed."""
    curves = {curve: index for index, curve in enumerate(dict.fromkeys(key.curve for key in rows))}
    ordered = (rows[key] for key in sorted(rows, key=lambda key: (curves[key.curve], key.size_bytes)))
    return [unmeasured(row, "failed", NOT_REACHED) if row.status == "planned" else row for row in ordered]


def read_run(folder: Path, record: RunRecord | None = None) -> Dataset:
    record = record or read_record(folder)
    if record.status == "running" or not (folder / RESULTS_FILE).exists():
        rows = in_order(replay(folder, read_plan(folder, record)))  # results.csv may lag behind
    else:
        try:
            rows = read_results(folder / RESULTS_FILE)
        except NoRows:
            # An import or a diagnosis can fail before its first row. Any other run has lost its rows.
            if not (record.error or record.failures or record.diagnosis) or replay(folder, read_plan(folder, record)):
                raise
            rows = []
    try:
        topology = topology_from_data(record.plan["topology"]) if record.plan is not None else None
    except (KeyError, TypeError, ValueError, AttributeError):
        raise damaged(folder, "the plan") from None
    return Dataset(folder, with_tier_names(rows, topology), record, topology)
