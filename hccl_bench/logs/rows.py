"""Turns logs of hccl_test and nccl-tests into result rows, and names whatever it leaves out."""

from dataclasses import dataclass, field
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import plural
from hccl_bench.cases.case import CaseKey, Curve
from hccl_bench.cases.result import Measurement, by_curve
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.logs.repeats import LoggedCurve, label_experiments, merged, place_on_hosts
from hccl_bench.logs.runs import TIMINGS, Given, LoggedRun
from hccl_bench.vendor_output.log_lines import first_error
from hccl_bench.vendor_output.log_tables import Table, read_tables

__all__ = ["TIMINGS", "Given", "Imported", "import_logs", "read_logs", "timings_by_file"]

_MOST_WARNINGS = 50


@dataclass
class Imported:
    rows: list[Measurement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    chips: list[str] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)  # the logs without any result, and the error in each
    log_hosts: dict[Path, tuple[str, ...]] = field(default_factory=dict)  # those that each log names
    locations: list[RankLocation] = field(default_factory=list)  # if the logs of different hosts are kept apart


def timings_by_file(given: Given, files: int) -> tuple[str, ...]:
    """Returns the --timing of each file, or nothing if none was given."""
    if len(given.timings) not in (0, 1, files):
        raise UserError(f"--timing has {len(given.timings)} names for {plural(files, 'file')}; give one for each")
    return given.timings * files if len(given.timings) == 1 else given.timings


def import_logs(paths: list[Path], given: Given, merge_far_apart: bool = False) -> Imported:
    """Reads the logs, and refuses them if none has a result."""
    imported = read_logs(paths, given, merge_far_apart)
    if not imported.rows:
        raise UserError(
            next(iter(imported.warnings), f"{paths[0]}: every row has size 0, so there is nothing to import")
        )
    return imported


def read_logs(paths: list[Path], given: Given, merge_far_apart: bool = False) -> Imported:
    timings = timings_by_file(given, len(paths))
    imported, empty = Imported(), 0
    in_order: list[LoggedCurve] = []
    hosts: dict[str, None] = {}
    unknown_programs: set[str] = set()
    for index, path in enumerate(paths):
        timing, curves_before = timings[index] if timings else None, len(in_order)
        warned = len(imported.warnings)
        tables, pair = read_tables(path), given.pairs.get(path, ())
        imported.log_hosts[path] = tuple({host: None for table in tables for host in table.hosts.values()}) or pair
        for table in _tables_with_rows(path, tables, imported.warnings):
            if table.command.is_unknown:
                unknown_programs.add(program := table.command.program)
                imported.warnings.append(
                    f"{path}:{table.line}: left out this run of {program}, a program that hccl-bench does not know"
                )
                continue
            imported.chips = list(dict.fromkeys(filter(None, [*imported.chips, table.chip])))
            run, own = LoggedRun(table, given, timing), []
            hosts.update(dict.fromkeys(table.hosts.values() or pair))
            for found in table.measurements:
                if not found.size or found.time in ("0", "0.0", "0.00"):
                    empty += 1
                elif row := run.row(found):
                    own.append(row)
                else:
                    problem = f"left out a row: {found.time[:30]!r} is not a time that the row's bandwidth confirms"
                    imported.warnings.append(f"{path}:{found.line}: {problem}")
            for curve in by_curve(own):
                in_order.append(LoggedCurve(curve, run.settings, f"{path}:{table.line}", run.hosts))
        if len(in_order) == curves_before:
            why = next(iter(imported.warnings[warned:]), "every row has size 0")
            imported.failures[path] = first_error(path) or why.partition(f"{path}:")[2].partition(": ")[2] or why
    if (more := len(imported.warnings) - _MOST_WARNINGS) > 0:
        named = f"; the unknown programs are {', '.join(sorted(unknown_programs))}" if unknown_programs else ""
        imported.warnings[_MOST_WARNINGS:] = [f"left out {more:,} more rows or runs{named}"]
    if empty:
        imported.notes.append(f"left out {plural(empty, 'row')} of size or time 0")
    imported.hosts = list(hosts)
    elsewhere = any(len({frozenset(run.hosts) for run in runs if run.hosts}) > 1 for runs in _by_curve(in_order))
    if elsewhere and not merge_far_apart:
        imported.locations = place_on_hosts(in_order)
        imported.notes.append(
            "logs of different hosts are kept apart, so that 'diagnose' and 'accept' can name a slow host; "
            "for 'db add', import them with --merge-repeats"
        )
    if sum(label_experiments(runs, merge_far_apart) for runs in _by_curve(in_order)):
        imported.warnings.append(
            "runs of one curve have times far apart, so each is a curve named after its log; "
            "pass --timing if they were timed differently, or --merge-repeats if they are repeats"
        )
    _merge_repeats([row for curve in in_order for row in curve.rows], imported)
    return imported


def _by_curve(runs: list[LoggedCurve]) -> list[list[LoggedCurve]]:
    curves: dict[Curve, list[LoggedCurve]] = {}
    for run in runs:
        curves.setdefault(run.rows[0].curve, []).append(run)
    return list(curves.values())


def _tables_with_rows(path: Path, tables: list[Table], warnings: list[str]) -> list[Table]:
    if not tables:
        problem = "no table of hccl_test or nccl-tests in this file" if path.stat().st_size else "the file is empty"
        warnings.append(f"{path}:1: {problem}")
    for table in tables:
        warnings += [f"{path}:{line}: left out a row that is cut off or garbled" for line in table.unread]
        if not (table.measurements or table.unread):
            warnings.append(f"{path}:{table.line}: a run starts here but has no results; it failed, or is cut off")
    return [table for table in tables if table.measurements]


def _merge_repeats(rows: list[Measurement], imported: Imported) -> None:
    repeats: dict[CaseKey, list[Measurement]] = {}
    for row in rows:
        repeats.setdefault(row.key, []).append(row)
    imported.rows = [merged(each) for each in repeats.values()]
    if repeated := sum(len(each) > 1 for each in repeats.values()):
        imported.notes.append(f"{plural(repeated, 'case')} measured more than once; each has the median of its repeats")
    if noisy := sum(row.noisy for row in imported.rows):
        imported.warnings.append(f"the repeats are far apart in {noisy} of the rows, which are marked noisy")
    if wrong := sum(row.status == "wrong" for row in imported.rows):
        imported.warnings.append(f"the log's check failed in {wrong} of the rows, which are marked wrong")
