"""The one policy for putting a run's rows in the database, after a sweep or through `db add`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import user_path
from hccl_bench.base.units import plural
from hccl_bench.cases.case import AXES, OVER_ROCE
from hccl_bench.cases.result import Result
from hccl_bench.database.merge import Contribution, Merge, conflicts, describe_conflicts, require_same_kind
from hccl_bench.database.op_mapping import needed_reference
from hccl_bench.database.placing import imported_plan
from hccl_bench.database.update import merge_into, require_writable
from hccl_bench.hardware.devices import DEVICES, is_ascend_name, is_roce_name
from hccl_bench.hardware.servers import by_server
from hccl_bench.hardware.settings import spoilers, tuning
from hccl_bench.hardware.topology import tier_of
from hccl_bench.job.observer import Observer
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.plan.device_naming import require_fit
from hccl_bench.plan.env_axis import env_values
from hccl_bench.plan.plan import Plan
from hccl_bench.store.database.folder import Origin, folder_for, open_database
from hccl_bench.store.run_folder import Dataset, read_plan, read_run
from hccl_bench.timing.modes import fidelity, host_bound

_NOT_CHECKED, _UNKNOWN_TIER, _HOST_BOUND = "not checked", "of unknown tier", "bound by the host"
_OVER_ROCE = "over RoCE between servers"
_CURES = {
    _NOT_CHECKED: "--unchecked takes those not checked",
    _UNKNOWN_TIER: "import them with --tier",
    _OVER_ROCE: "tier 0 of an A3 is HCCS; a run with a --device-name that ends in _ROCE files such rows",
}


@dataclass
class Filed:
    """What happened to one database folder."""

    folder: Path
    merge: Merge
    backups: list[Path]


@dataclass(frozen=True)
class AddOptions:
    """What `db add` was asked to do."""

    root: Path
    into: Path | None = None  # an existing msmodeling folder, in place of the root
    dtypes: Sequence[str] = field(default_factory=tuple)
    device_name: str | None = None
    cann_version: str | None = None
    replace: bool = False
    unchecked: bool = False
    dry_run: bool = False


def _further_axes(row: Result) -> list[str]:
    """Lists the axes on which the row has a value that the database does not take."""
    return [name for name, axis in AXES.items() if getattr(row, name) not in (axis.default, *axis.in_database)]


def exclusion(row: Result, unchecked_too: bool = False, host_bound_too: bool = False) -> str:
    """Says why the database does not take a row, or returns ''. A planned row is assumed to turn out right."""
    reasons = {
        "not measured": row.status in ("skipped", "failed"),
        "wrong": row.status == "wrong",
        "of a collective that has no table": not OPERATIONS[row.collective].in_database,
        "of a timing that the database does not take": not fidelity(row.timing),
        "of one device": row.num_devices < 2,
        "not the native call": "algorithm" in _further_axes(row),
        "not a sum": row.reduce_op not in ("", "sum"),
        "with an option that the database does not hold, such as --env": bool(row.root or _further_axes(row)),
        _OVER_ROCE: row.tier_name == OVER_ROCE,
        _NOT_CHECKED: row.status == "ok" and not row.checked and not unchecked_too,
        _UNKNOWN_TIER: row.topology_tier is None,
        _HOST_BOUND: host_bound(row) and not host_bound_too,
    }
    return next((reason for reason, applies in reasons.items() if applies), "")


def _contributions(
    plan: Plan, rows: list[Result], run: str, settings: Mapping[str, str] | None, version: str
) -> list[Contribution]:
    """Groups the rows by timing, with the most accurate first. `settings` is None for an imported log."""
    # A case that was called in both ways has one place in a table. It goes to torch's call, which a model makes.
    through_torch = {row.key for row in rows if not row.is_direct}
    rows = [row for row in rows if not row.is_direct or replace(row, call_path="torch").key not in through_torch]
    timings = sorted({row.timing for row in rows}, key=lambda timing: (-fidelity(timing), timing))
    return [
        Contribution(
            [row for row in rows if row.timing == timing],
            Origin(run, timing, None if settings is None else tuning(settings)),
            plan.topology,
            plan.device,
            version,
        )
        for timing in timings
    ]


def _own_folder(plan: Plan) -> Path:
    return folder_for(user_path(plan.options.db), plan.device, plan.version)


def _files_itself(plan: Plan, settings: Mapping[str, str]) -> bool:
    return not plan.options.no_db and plan.options.check and not spoilers(settings)


def preview(plan: Plan, settings: Mapping[str, str], observer: Observer) -> None:
    """Says, before any time is spent, what will not reach the database."""
    plain = [row for row in plan.rows if not exclusion(row)]
    if plan.options.no_db:
        return
    if not plan.options.check:
        observer.warn("unchecked rows stay out of the database")
    elif plain and not _files_itself(plan, settings):
        spoiling = " and ".join(spoilers(settings))
        observer.warn(f"with {spoiling} the rows stay out of the database, unless 'db add' files them")
    elif plain:
        folder = _own_folder(plan)
        require_writable(folder)
        database = open_database(folder)
        require_same_kind(database, plan.device)
        for contribution in _contributions(plan, plain, "", settings, plan.version):
            for line in describe_conflicts(folder, conflicts(database, contribution), plan.topology):
                observer.warn(f"{line}; they stay in the run folder (use another --db, or later 'db add --replace')")


def file_sweep(
    plan: Plan, rows: list[Result], run: Path, settings: Mapping[str, str], observer: Observer
) -> Filed | None:
    """Files those of a sweep's rows that enter the database without `db add`."""
    if not _files_itself(plan, settings):
        return None
    # A gate that failed points to a host too busy for the fallback's times to be the device's.
    asked = {row.timing for row in plan.rows}
    if fell_back := sum(row.timing not in asked and exclusion(row) in ("", _HOST_BOUND) for row in rows):
        observer.warn(
            f"{plural(fell_back, 'row')} that fell back from {min(asked)} timing left out of the database; "
            "measure again, or use 'db add'"
        )
    rows = [row for row in rows if row.timing in asked]
    if doubtful := sum(exclusion(row) == _HOST_BOUND for row in rows):
        observer.warn(
            f"{plural(doubtful, 'row')} bound by the host left out of the database; use --timing device, or 'db add'"
        )
    plain = [row for row in rows if not exclusion(row)]
    if not plain:
        return None
    folder = _own_folder(plan)
    first = not any(folder.glob("*.csv"))
    filed = Filed(folder, *merge_into(folder, _contributions(plan, plain, str(run.resolve()), settings, plan.version)))
    for warning in filed.merge.warnings():
        observer.warn(warning)
    count = filed.merge.counts["added"] + filed.merge.counts["updated"]
    observer.say(
        f"filed {plural(count, 'row')} in {folder}"
        + (f"; {len(plain) - count} left out" if filed.merge.refused else "")
    )
    # msmodeling's own mappings name other folders, such as v8.5 for CANN 8.5.0.
    if first and count and is_ascend_name(plan.device) and (reference := needed_reference(folder)):
        observer.say(f"msmodeling reads these rows once its op_mapping.yaml says {reference}")
    if filed.merge.superseded:
        observer.say(
            f"they replace {plural(len(filed.merge.superseded), 'curve')} that had a less accurate timing; "
            "the *.bak files keep the old ones"
        )
    return filed


def add_runs(runs: Sequence[Path], options: AddOptions, observer: Observer) -> list[Filed]:
    if options.into and not options.into.is_dir():
        raise UserError(f"--into {options.into}: no such folder; to start a new database use --db")
    folders: dict[Path, list[Contribution]] = {}
    for run in runs:
        for each in _stored_contributions(run, options, observer):
            folders.setdefault(options.into or folder_for(options.root, each.device, each.version), []).append(each)
    filed = []
    for folder, offered in folders.items():
        filed.append(Filed(folder, *merge_into(folder, offered, options.replace, bool(options.into), options.dry_run)))
    return filed


def _renamed(run: Dataset, plan: Plan, name: str) -> tuple[Plan, list[Result]]:
    """Assigns a run that knew only its chip to the named device, and gives its rows that device's tiers."""
    memory = run.record.devices.memory_bytes
    require_fit(name, plan.device, memory)
    if is_roce_name(name) and any(row.topology_tier == 0 and row.tier_name != OVER_ROCE for row in run.rows):
        raise UserError(f"{name} has RoCE between its servers, but {run.path} is not known to; name another device")
    topology, places = plan.topology, {location.rank: location.place for location in plan.locations}
    if device := DEVICES.get(name.upper()):
        name, topology, servers = device.name, device.topology, by_server(plan.locations)
        if (len(servers) > 1 and len(device.grid) == 1) or any(
            (each.physical or 0) >= device.per_host for each in plan.locations
        ):
            raise UserError(f"the ranks of {run.path} do not fit the grid of {name}; name another device")
        places = {each.rank: n * device.per_host + (each.physical or 0) for n, on in enumerate(servers) for each in on}

    def moved(row: Result) -> Result:
        tier = tier_of(topology.grid, [places[rank] for rank in row.ranks]) if row.time_us else row.topology_tier
        outside = row.tier_name == OVER_ROCE and not is_roce_name(name)
        return replace(
            row, device=name, topology_tier=tier, tier_name=OVER_ROCE if outside else topology.tier_name(tier)
        )

    return replace(plan, device=name, topology=topology), list(map(moved, run.rows))


def _stored_contributions(folder: Path, options: AddOptions, observer: Observer) -> list[Contribution]:
    run = read_run(folder)
    plan, rows = read_plan(folder, run.record), run.rows
    if not run.traits.in_database:
        raise UserError(f"{folder} is {run.traits.what}, whose times are not for the database; measure a plain sweep")
    if name := options.device_name:
        if is_ascend_name(plan.device) and plan.device == run.record.chip != name:
            plan, rows = _renamed(run, plan, name)
        elif plan.device and plan.device.upper() != name.upper():
            raise UserError(f"{folder} is a run of {plan.device}, so it cannot be filed under {name}")
        if not plan.device:
            plan, rows = imported_plan(rows, plan.options.model_copy(update={"device_name": name}), run.record.tier)
    if not plan.device:
        raise UserError(f"{folder} names no device; pass --device-name")
    version = options.cann_version or plan.version
    if not version and not options.into:
        observer.warn(f"{folder} names no version, so it is filed under vunknown; --cann-version names one")
    settings = run.record.comparable_settings if run.traits.first_hand else None
    if run.traits.env_is_setting:
        settings = run.record.comparable_settings | env_values(rows[0].env)
        rows = [replace(row, env="") for row in rows]
    rows = [row for row in rows if not options.dtypes or row.dtype in options.dtypes]
    reasons = [exclusion(row, options.unchecked, host_bound_too=True) for row in rows]
    counts = Counter(filter(None, reasons))
    left_out = ", ".join(f"{plural(count, 'row')} {reason}" for reason, count in counts.items())
    left_out += "".join(f" ({cure})" for reason, cure in _CURES.items() if reason in counts)
    plain = [row for row, reason in zip(rows, reasons, strict=True) if not reason]
    if not plain:
        raise UserError(f"{folder} has no row for the database: {left_out or 'none is of that dtype'}")
    if left_out:
        observer.say(f"note: left out of {folder}: {left_out}")
    if doubtful := sum(map(host_bound, plain)):
        observer.warn(f"{folder} has {plural(doubtful, 'row')} bound by the host, whose times are too high")
    return _contributions(plan, plain, str(folder.resolve()), settings, version or "unknown")
