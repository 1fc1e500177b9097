"""Files rows in the database, after a sweep or through `db add`, and says what became of them."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import user_path
from hccl_bench.base.units import format_number, format_size, plural
from hccl_bench.cases.result import Result
from hccl_bench.database.merge import CONFLICT_FROM, Conflict, CurveId, Merge, Offer, Refusal
from hccl_bench.database.offers import (
    HOST_BOUND,
    LOWER_BOUND,
    UNCERTAIN,
    AddOptions,
    curve_of,
    exclusion,
    run_offer,
    stored_offers,
)
from hccl_bench.database.op_mapping import needed_reference
from hccl_bench.database.update import Destination, Filed, merge_into, require_same_device, require_writable
from hccl_bench.hardware.devices import is_ascend_name
from hccl_bench.hardware.settings import spoilers
from hccl_bench.hardware.topology import Topology
from hccl_bench.job.observer import Observer
from hccl_bench.plan.plan import Plan
from hccl_bench.store.database.folder import folder_for, open_database
from hccl_bench.store.database.lookup import dtype_disagreement
from hccl_bench.store.database.provenance import Entry

_CONFLICTS_SHOWN = 5
_FELL_BACK = "that fell back to another timing"
_CURES = {
    _FELL_BACK: "the host was busy, so measure again, or use 'db add'",
    HOST_BOUND: "leave out --timing, or use 'db add'",
    LOWER_BOUND: "such times lack the AI CPU's work, so measure with --timing graph, or use 'db add'",
    UNCERTAIN: "measure again on a quiet machine, or with a larger --time-budget",
}


def _destination(plan: Plan) -> Destination:
    root = user_path(plan.options.db)
    return Destination(folder_for(root, plan.device, plan.version), root)


def preview(plan: Plan, settings: Mapping[str, str], observer: Observer) -> None:
    """Says, before any time is spent, what will not reach the database."""
    if plan.options.no_db:
        return
    plain = [row for row in plan.rows if not exclusion(row)]
    if not plan.options.check:
        observer.warn("unchecked rows stay out of the database")
    elif plain and (spoiling := spoilers(settings)):
        observer.warn(f"with {' and '.join(spoiling)} the rows stay out of the database, unless 'db add' files them")
    elif plain:
        destination = _destination(plan)
        destination.require_right_level()
        folder = destination.folder
        require_writable(folder)
        database = open_database(folder)
        require_same_device(database, plan.device)
        merge, offer = Merge(database), run_offer(plan, plain, Path(), settings, None)
        refusals = [Refusal(Path(), curve, why) for curve in offer.curves if (why := merge.obstacle(offer, curve))]
        for line in _refusal_lines(folder, refusals, plan.topology):
            observer.warn(f"{line}; they stay in the run folder (use another --db, or later 'db add --replace')")


def file_sweep(
    plan: Plan, rows: list[Result], run: Path, started: datetime | None, settings: Mapping[str, str], observer: Observer
) -> None:
    """Files those of a sweep's rows that enter the database without `db add`."""
    if plan.options.no_db or not plan.options.check or spoilers(settings):
        return
    # A timing falls back where the host is too busy for it, and then the fallback's times are the host's.
    planned = {(curve_of(row), row.timing) for row in plan.rows}
    reasons = [
        _FELL_BACK if reason in ("", HOST_BOUND) and (curve_of(row), row.timing) not in planned else reason
        for row, reason in zip(rows, map(exclusion, rows), strict=True)
    ]
    for reason, count in Counter(reasons).items():
        if reason in _CURES:
            observer.warn(f"the database does not take {plural(count, 'row')} {reason}; {_CURES[reason]}")
    if not (plain := [row for row, reason in zip(rows, reasons, strict=True) if not reason]):
        return
    destination, offer = _destination(plan), run_offer(plan, plain, run, settings, started)
    first = not any(destination.folder.glob("hcom_*.csv"))
    filed = merge_into(destination, [offer])
    for line in (*dtype_warnings(filed), *objections(filed)):
        observer.warn(line)
    count, offered = filed.merge.holds(offer), sum(map(len, offer.curves.values()))
    left_out = f"; {offered - count:,} left out" if count < offered else ""
    observer.say(f"filed {plural(count, 'row')} in {destination.folder}{left_out}")
    for line in advice(filed):
        observer.say(line)
    # msmodeling's own mappings name other folders, such as v8.5 for CANN 8.5.0.
    got_first_table = first and filed.database.tables
    if got_first_table and is_ascend_name(plan.device) and (reference := needed_reference(destination.folder)):
        observer.say(f"for msmodeling, use 'hccl-bench db export', or make its op_mapping.yaml say {reference}")


def add(sources: Sequence[Path], options: AddOptions, observer: Observer) -> Iterator[Filed]:
    """Merges runs and other databases. All of them are read before anything is written."""
    if options.into and not options.into.is_dir():
        raise UserError(f"--into {options.into}: no such folder; to start a new database use --db")
    offers: dict[Destination, list[Offer]] = {}
    for offer in (each for source in sources for each in stored_offers(source, options, observer)):
        in_root = Destination(folder_for(options.root, offer.device, offer.version), options.root)
        offers.setdefault(Destination(options.into) if options.into else in_root, []).append(offer)
    for destination in offers:  # so that a bad one is found before the first has changed
        destination.require_right_level()
        open_database(destination.folder)
    for destination, offered in offers.items():
        yield merge_into(destination, offered, options.replace, options.dry_run)


def dtype_warnings(filed: Filed) -> Iterator[str]:
    touched = sorted({change.curve.collective for change in filed.changes} & filed.database.tables.keys())
    return filter(None, (dtype_disagreement(filed.database.tables[name]) for name in touched))


def objections(filed: Filed) -> Iterator[str]:
    """Says which offered rows were not taken, and why."""
    topology = filed.database.topology_or_blank
    conflicts = sorted(filed.merge.conflicts, key=lambda conflict: -conflict.factor)
    yield from (_conflict_line(conflict, topology) for conflict in conflicts[:_CONFLICTS_SHOWN])
    if (more := len(conflicts) - _CONFLICTS_SHOWN) > 0:
        yield f"{plural(more, 'more conflict')} of this kind; 'db add --dry-run' lists all"
    yield from _refusal_lines(filed.destination.folder, filed.merge.refusals, topology)


def advice(filed: Filed, flags: Sequence[str] = ()) -> Iterator[str]:
    """Gives the commands that take what was refused, and that bring back what was replaced."""
    refused = [each.source for each in filed.merge.conflicts] + [each.source for each in filed.merge.refusals]
    if refused:
        command = filed.destination.add_command(refused, *flags, "--replace")
        whole = " (a curve that was measured in another way is replaced whole)" if filed.merge.refusals else ""
        yield f"to take the new rows{whole}, and keep a backup of the old: {command}"
    if filed.backup and (count := sum(change.drops_a_time for change in filed.changes)):
        command = _restoring_command(filed.backup, filed.destination)
        yield f"to bring back the {plural(count, 'time')} that {'was' if count == 1 else 'were'} replaced: {command}"
    elif filed.backup:
        yield f"the old files are in {filed.backup}"


def _restoring_command(backup: Path, destination: Destination) -> str:
    old = open_database(backup)
    if old.device and old.topology and not any(table.tierless for table in old.all_tables.values()):
        return destination.add_command([backup], "--replace")
    return f"cp {shlex.quote(str(backup))}/* {shlex.quote(str(destination.folder))}"  # db add takes no such tables


def _curve_title(curve: CurveId, topology: Topology) -> str:
    if curve.num_devices == 1:
        return f"{curve.collective} on 1 device"
    return f"{curve.collective} on {curve.num_devices} devices at {topology.tier_title(curve.tier)}"


def _time_and_run(entry: Entry, otherwise: object) -> str:
    return f"{format_number(entry.time_us)} us (from {entry.origin.run if entry.origin else otherwise})"


def _conflict_line(conflict: Conflict, topology: Topology) -> str:
    old, new = conflict.old.point, conflict.new.point
    neighbour = "" if old.key == new.key else f" of its neighbour {format_size(old.message_bytes)}"
    return (
        f"conflict in {_curve_title(conflict.curve, topology)}, {new.dtype}, message {format_size(new.message_bytes)}: "
        f"the new {_time_and_run(conflict.new, conflict.source)} differs by over {CONFLICT_FROM:.0%} from the stored "
        f"{_time_and_run(conflict.old, 'an unknown run')}{neighbour}, which stays"
    )


def _refusal_lines(folder: Path, refusals: Iterable[Refusal], topology: Topology) -> Iterator[str]:
    """Gives one line for each reason."""
    curves: dict[str, dict[CurveId, None]] = {}
    for refusal in refusals:
        curves.setdefault(refusal.reason, {})[refusal.curve] = None
    for reason, (first, *others) in curves.items():
        more = f" and {plural(len(others), 'more curve')}" if others else ""
        yield f"{folder} does not take the rows of {_curve_title(first, topology)}{more}: {reason}"
