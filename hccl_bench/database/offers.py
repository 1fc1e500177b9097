"""Which rows of a run, or of another database, are offered to a database."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import plural
from hccl_bench.cases.case import AXES, OVER_ROCE
from hccl_bench.cases.result import Measurement, Result
from hccl_bench.database.merge import CurveId, Offer, curves_of
from hccl_bench.database.placing import imported_plan, renamed_plan
from hccl_bench.hardware.devices import DEVICES, is_ascend_name
from hccl_bench.hardware.known_settings import on_ai_cpu
from hccl_bench.hardware.settings import tuning
from hccl_bench.job.observer import Observer
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.plan.env_axis import env_values
from hccl_bench.plan.plan import Plan
from hccl_bench.store.database.folder import BACKUPS, find_folder, find_folders, open_database
from hccl_bench.store.database.provenance import Entry, Origin, migrated
from hccl_bench.store.database.table import point_of
from hccl_bench.store.run_folder import read_plan, read_run
from hccl_bench.store.run_record import RUN_FILE
from hccl_bench.timing.estimate import WORST_FILED_ERROR
from hccl_bench.timing.modes import fidelity, host_bound, is_lower_bound

HOST_BOUND, LOWER_BOUND = "bound by the host", "with only a lower bound"
UNCERTAIN = f"with an uncertainty of over {WORST_FILED_ERROR:.0%}"
_NOT_CHECKED, _UNKNOWN_TIER, _OVER_ROCE = "not checked", "of unknown tier", "over RoCE between servers"
_CURES = {
    _NOT_CHECKED: "--unchecked takes those not checked",
    UNCERTAIN: "--unchecked takes the uncertain ones",
    _UNKNOWN_TIER: "import them with --tier",
    _OVER_ROCE: "tier 0 of an A3 is HCCS; a run with a --device-name that ends in _ROCE files such rows",
}


@dataclass(frozen=True)
class AddOptions:
    """What `db add` was asked to do."""

    root: Path
    into: Path | None = None  # an existing msmodeling folder, in place of the root
    dtypes: Sequence[str] = ()
    device_name: str | None = None
    cann_version: str | None = None
    replace: bool = False
    unchecked: bool = False
    dry_run: bool = False

    def choosing_flags(self) -> list[str]:
        """Returns the flags that chose the rows and their folder, for a command that repeats this one."""
        values = {"dtype": ",".join(self.dtypes), "device-name": self.device_name, "cann-version": self.cann_version}
        flags = [word for name, value in values.items() if value for word in (f"--{name}", value)]
        return flags + ["--unchecked"] * self.unchecked


def _further_axes(row: Result) -> list[str]:
    """Lists the axes on which the row has a value that the database does not take."""
    if row.senders.isdecimal() and 2 * int(row.senders) == row.num_devices:  # a row has the number, and not "half"
        row = replace(row, senders=AXES["senders"].default)
    return [name for name, axis in AXES.items() if getattr(row, name) not in (axis.default, *axis.in_database)]


def exclusion(row: Result, unchecked_too: bool = False, biased_too: bool = False) -> str:
    """Says why the database does not take a row, or returns ''. A planned row is assumed to turn out right."""
    operation = OPERATIONS[row.collective]
    lone_copy = operation.over_host_link and row.num_devices == 1
    reasons = {
        "not measured": row.status in ("skipped", "failed"),
        "wrong": row.status == "wrong",
        "of a collective that has no table": not operation.in_database,
        "of a timing that the database does not take": not fidelity(row.timing),
        "of one device": row.num_devices < 2 and not lone_copy,
        "not the native call": "algorithm" in _further_axes(row),
        "not a sum": row.reduce_op not in ("", "sum"),
        "with an option that the database does not hold, such as --env": bool(row.root or _further_axes(row)),
        _OVER_ROCE: row.tier_name == OVER_ROCE,
        _NOT_CHECKED: row.status == "ok" and not row.checked and not unchecked_too,
        _UNKNOWN_TIER: row.topology_tier is None and not lone_copy,
        LOWER_BOUND: is_lower_bound(row) and not biased_too,
        HOST_BOUND: host_bound(row) and not biased_too,
        UNCERTAIN: isinstance(row, Measurement) and row.uncertainty > WORST_FILED_ERROR and not unchecked_too,
    }
    return next((reason for reason, applies in reasons.items() if applies), "")


def curve_of(row: Result) -> CurveId:
    return CurveId(row.collective, row.num_devices, row.topology_tier or 0)


def best_rows(rows: Sequence[Result]) -> list[Result]:
    """Keeps one timing in each curve, which is the most accurate, and one row for each place in a table."""

    def accuracy(row: Result) -> tuple[bool, int, str]:
        return not is_lower_bound(row), fidelity(row.timing, on_ai_cpu(row.expansion)), row.timing

    best = {curve_of(row): row.timing for row in sorted(rows, key=accuracy)}
    # Of a case that was called in both ways, torch's call is kept, because that is the one that a model makes.
    kept = sorted((row for row in rows if row.timing == best[curve_of(row)]), key=lambda row: not row.is_direct)
    return list({(row.collective, point_of(row).key): row for row in kept}.values())


def run_offer(
    plan: Plan, rows: Sequence[Result], run: Path, settings: Mapping[str, str] | None, started: datetime | None
) -> Offer:
    """Offers rows that the database takes. `settings` is None for an imported log."""
    how = Origin(
        str(run.resolve()),
        "",
        None if settings is None else tuning(settings),
        started=started.astimezone(timezone.utc).isoformat() if started else "",
    )

    def entry(row: Result) -> Entry:
        origin = replace(how, timing=row.timing, expansion=row.expansion, lower_bound=is_lower_bound(row))
        interval = () if row.ci_low_us is None or row.ci_high_us is None else (row.ci_low_us, row.ci_high_us)
        return Entry(point_of(row), origin, interval, row.noisy)

    curves = curves_of((row.collective, entry(row)) for row in best_rows(rows))
    return Offer(run, curves, plan.topology, plan.device, plan.version)


def stored_offers(path: Path, options: AddOptions, observer: Observer) -> Iterator[Offer]:
    """Offers the rows of a run folder, of a database folder, or of each database under a root."""
    if path.is_file():
        raise UserError(f"{path} is a file; name the folder of its run or its database")
    if (path / RUN_FILE).exists() or not path.exists():
        offers = [_stored_run_offer(path, options, observer)]
    else:
        try:
            folders = find_folders(path)
        except UserError:
            raise UserError(f"{path}: neither a run folder (no run.json) nor a database (no hcom_*.csv)") from None
        if options.into or options.cann_version:  # several versions must not meet in one folder
            folders = [find_folder(path)]
        if not (offers := [offer for folder in folders if (offer := _database_offer(folder, options)).curves]):
            raise UserError(f"{path} has no rows{' of that dtype' if options.dtypes else ''}")
    for offer in offers:
        version = options.cann_version or offer.version
        if not version and not options.into:
            observer.warn(f"{offer.source} names no version, so it is filed under vunknown; --cann-version names one")
        yield replace(offer, version=version or "unknown")


def _stored_run_offer(folder: Path, options: AddOptions, observer: Observer) -> Offer:
    run = read_run(folder)
    plan, rows = read_plan(folder, run.record), run.rows
    if not run.traits.in_database:
        raise UserError(f"{folder} is {run.traits.what}, whose times are not for the database; measure a plain sweep")
    if name := options.device_name:
        if is_ascend_name(plan.device) and plan.device == run.record.chip != name:
            plan, rows = renamed_plan(run, plan, name)
        elif plan.device and plan.device.upper() != name.upper():
            raise UserError(f"{folder} is a run of {plan.device}, so it cannot be filed under {name}")
        if not plan.device:
            plan, rows = imported_plan(rows, plan.options.model_copy(update={"device_name": name}), run.record.tier)
    if not plan.device:
        raise UserError(f"{folder} names no device; pass --device-name")
    settings = run.record.comparable_settings if run.traits.first_hand else None
    if run.traits.env_is_setting:
        settings = run.record.comparable_settings | env_values(rows[0].env)
        rows = [replace(row, env="") for row in rows]
    rows = [row for row in rows if not options.dtypes or row.dtype in options.dtypes]
    reasons = [exclusion(row, options.unchecked, biased_too=True) for row in rows]
    plain = [row for row, reason in zip(rows, reasons, strict=True) if not reason]
    best = best_rows(plain)
    counts = Counter(filter(None, reasons)) + Counter({"also measured in a better way": len(plain) - len(best)})
    left_out = ", ".join(f"{plural(count, 'row')} {reason}" for reason, count in counts.items())
    left_out += "".join(f" ({cure})" for reason, cure in _CURES.items() if reason in counts)
    if not best:
        raise UserError(f"{folder} has no row for the database: {left_out or 'none is of that dtype'}")
    if left_out:
        observer.say(f"note: left out of {folder}: {left_out}")
    if count := sum(map(host_bound, best)):
        observer.warn(f"{folder} has {plural(count, 'row')} {HOST_BOUND}, whose times are too high")
    offer = run_offer(plan, best, folder, settings, run.record.started)
    entries = [(curve.collective, entry) for curve, own in offer.curves.items() for entry in own.values()]
    if run.record.format_version < 3:
        entries = [
            (name, replace(entry, origin=entry.origin and migrated(entry.origin, plan.device, plan.version)))
            for name, entry in entries
        ]
    if count := sum(entry.is_lower_bound for _, entry in entries):
        observer.warn(f"{folder} has {plural(count, 'row')} {LOWER_BOUND}, whose times leave out the AI CPU's work")
    return replace(offer, curves=curves_of(entries))


def _database_offer(folder: Path, options: AddOptions) -> Offer:
    database, named = open_database(folder), options.device_name or ""
    named = named.upper() if named.upper() in DEVICES else named
    if named and database.device and database.device.upper() != named.upper():
        raise UserError(f"{folder} is a database of {database.device}, so it cannot be filed under {named}")
    # Bare tables say nothing of their machine, so they are taken to be of the one that the user names.
    into = open_database(options.into) if options.into else None
    if not (device := database.device or named or (into and into.device)):
        raise UserError(f"{folder} names no device; pass --device-name")
    topology = database.topology or (DEVICES[device].topology if device in DEVICES else into and into.topology)
    if not topology:
        raise UserError(f"{folder} has no comm_config.yaml, so the meaning of its tiers is not known; add that file")
    if tierless := next((table for table in database.all_tables.values() if table.tierless), None):
        raise UserError(
            f"{tierless.path} has no topology_tier column, so it cannot be merged; add it, or copy the file"
        )
    dtypes = {DTYPES[name].database_name for name in options.dtypes}
    entries = ((name, entry) for name in database.all_tables for entry in database.entries(name))
    curves = curves_of((name, entry) for name, entry in entries if not dtypes or entry.point.dtype in dtypes)
    is_backup = folder.resolve().parent.name == BACKUPS
    return Offer(folder, curves, topology, device, database.version, database.provenance.measured_tiers, is_backup)
