"""Writing a run folder, so that whatever ends the run, the finished cases are in it."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import Fault, UserError
from hccl_bench.base.files import user_path, write_atomically
from hccl_bench.cases.case import AXES, Case
from hccl_bench.cases.result import Result, unmeasured
from hccl_bench.plan.plan import Plan
from hccl_bench.store.communicator_record import MOST_SAMPLES, CommunicatorRecord, by_kind
from hccl_bench.store.journal import Journal, Record
from hccl_bench.store.results_csv import format_results
from hccl_bench.store.rounds import round_record
from hccl_bench.store.run_folder import (
    JOURNAL_FILE,
    RESULTS_FILE,
    Dataset,
    Rows,
    in_order,
    keep,
    lost_from_journal,
    read_plan,
    replay,
)  # fmt: skip
from hccl_bench.store.run_record import RUN_FILE, RunRecord, Status, read_record
from hccl_bench.store.stored import FORMAT_VERSION
from hccl_bench.timing.estimate import Round

DEFAULT_PARENT = Path("results")
_RESERVE_FILE = ".reserve"
_REWRITE_SHARE = 0.02  # of the run's time, at most, goes into keeping results.csv current


def now() -> datetime:
    return datetime.now().astimezone().replace(microsecond=0)


def claim_folder(out: str | None, kind: str) -> Path:
    """Makes an empty folder for a run. Two runs that start at the same moment get different folders."""
    stamp = f"{kind}-{datetime.now():%Y%m%d-%H%M%S}"
    names = (stamp + (f"-{index}" if index > 1 else "") for index in count(1))
    for folder in [user_path(out)] if out else (DEFAULT_PARENT / name for name in names):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not any(folder.iterdir()):
                (folder / JOURNAL_FILE).touch(exist_ok=False)
                return folder
        except FileExistsError:
            pass
        except OSError as error:
            raise UserError(
                f"cannot write the run folder {folder}: {error.strerror}; choose another with --out"
            ) from None
    raise _in_use(str(out))


def require_unused(out: str | None) -> None:
    """Refuses now, without making anything, what `claim_folder` would refuse later."""
    if out and os.path.exists(folder := user_path(out)) and not (folder.is_dir() and not any(folder.iterdir())):
        raise _in_use(out)


def _in_use(out: str) -> UserError:
    resumable = f", or continue it with 'hccl-bench resume {out}'" if (user_path(out) / RUN_FILE).exists() else ""
    return UserError(f"--out {out} is already in use; choose a new or empty folder{resumable}")


class RunWriter:
    def __init__(self, folder: Path, journal: Journal, plan: Plan, run_record: RunRecord, rows: Rows) -> None:
        self.folder, self.plan, self.run_record, self.rows = folder, plan, run_record, rows
        self._journal = journal
        self._next_rewrite = 0.0

    @classmethod
    def create(cls, plan: Plan, kind: str, facts: Mapping[str, Any]) -> "RunWriter":
        folder = claim_folder(plan.options.out, kind)
        command = ["hccl-bench", *sys.argv[1:]]
        record = RunRecord(format_version=FORMAT_VERSION, kind=kind, status="running", exit_code=None, command=command)
        writer = cls(folder, Journal(folder / JOURNAL_FILE), plan, record, {row.key: row for row in plan.rows})
        writer.note(started=now(), tags=plan.options.tag, axes=list(AXES), plan=plan.as_data())
        writer.note(**facts)
        return writer

    @classmethod
    def reopen(cls, folder: Path) -> "RunWriter":
        record = read_record(folder)
        plan = read_plan(folder, record)
        try:
            journal = Journal(folder / JOURNAL_FILE)
        except OSError as error:
            raise UserError(f"cannot write in {folder}: {error.strerror}") from None
        try:
            rows = replay(folder, plan)
            lost = lost_from_journal(folder, record, rows)
        except UserError:
            journal.close()
            raise
        journal.drop_damaged_end()
        writer = cls(folder, journal, plan, record, rows)
        if lost:
            writer.record(lost)
        return writer

    def note(self, **fields: Any) -> None:
        """Sets fields of the run's record. `begin` and `end` write them to run.json."""
        record = self.run_record.updated(**fields)
        if undeclared := record.unknown_keys() - self.run_record.unknown_keys():
            raise TypeError(f"the models of run.json have no field for {', '.join(sorted(undeclared))}")
        self.run_record = record

    def dataset(self) -> Dataset:
        """Returns the run as it is now, without reading it back."""
        return Dataset(self.folder, self.results(), self.run_record, self.plan.topology)

    def begin(self) -> None:
        # A resumed run of an earlier release gains this release's columns and records.
        self.note(format_version=FORMAT_VERSION, axes=list(AXES), status="running", exit_code=None)
        try:
            self._write()
        except OSError as error:
            raise UserError(
                f"cannot write in {self.folder}: {error.strerror}; free some space, or choose another --out"
            ) from None
        # Given back at the end, so that the last writes succeed on a disk that has filled up.
        size = (self.folder / RUN_FILE).stat().st_size + 2 * (self.folder / RESULTS_FILE).stat().st_size + 8192
        try:
            (self.folder / _RESERVE_FILE).write_bytes(bytes(size))
        except OSError:
            (self.folder / _RESERVE_FILE).unlink(missing_ok=True)

    def replan(self, plan: Plan) -> None:
        """Stores another plan. The journal must still be empty, since its rows belong to the plan."""
        self.plan, self.rows = plan, {row.key: row for row in plan.rows}
        self.note(plan=plan.as_data())
        self.begin()

    def sampled(self, case_set: Sequence[Case], taken: Round) -> None:
        self._journal.append(round_record(case_set[0], taken))

    def opened(self, cost: CommunicatorRecord) -> None:
        """Adds what a communicator cost to the run's record, unless that has enough figures of its kind."""
        known = self.run_record.communicators
        if not any(each.kind == cost.kind and len(each.build_seconds) >= MOST_SAMPLES for each in known):
            self.note(communicators=list(by_kind([*known, cost]).values()))

    def record(self, rows: Sequence[Result]) -> None:
        """Stores results, or cases that were added to the plan."""
        self._journal.append({"type": "rows", "rows": [row.as_data() for row in rows]})
        for row in rows:
            keep(self.rows, row)
        if (started := time.monotonic()) >= self._next_rewrite:
            with contextlib.suppress(OSError):  # the journal is what counts, and reports its own trouble
                self._journal.sync()
                write_atomically({self.folder / RESULTS_FILE: format_results(self.results())})
            self._next_rewrite = started + (time.monotonic() - started) / _REWRITE_SHARE

    def revise(self, rows: Sequence[Result]) -> None:
        """Stores a soak's running totals. They include all earlier calls, so they may replace a wrong row."""
        self.rows |= {row.key: row for row in rows}
        self.record(rows)

    def append(self, record: Record) -> None:
        """Adds a record to the journal that changes no row."""
        self._journal.append(record)

    def withdraw(self, rows: Sequence[Case]) -> None:
        self._journal.append({"type": "withdrawn", "rows": [unmeasured(row).as_data() for row in rows]})
        for row in rows:
            del self.rows[row.key]

    def results(self) -> list[Result]:
        return in_order(self.rows)

    def end(self, status: Status, exit_code: int, **facts: Any) -> None:
        self.note(**{"status": status, "exit_code": int(exit_code), "ended": now(), **facts})
        try:
            (self.folder / _RESERVE_FILE).unlink(missing_ok=True)
            self._write()
        except OSError as error:
            raise Fault(
                f"cannot write in {self.folder}: {error.strerror}; the journal has the finished cases"
            ) from None
        finally:
            self._journal.close()

    def _write(self) -> None:
        write_atomically({self.folder / RESULTS_FILE: format_results(self.results())})
        # One key a line, but the plan, which is long, last and unindented.
        data: dict[str, Any] = {"format_version": self.run_record.format_version, "kind": self.run_record.kind}
        data |= self.run_record.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude={"plan"})
        data |= {"plan": self.run_record.plan}
        lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in data.items()]
        write_atomically({self.folder / RUN_FILE: "{\n" + ",\n".join(lines) + "\n}\n"})
