"""The rules by which offered rows join those of a database. Nothing here touches a file."""

from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from hccl_bench.hardware.known_settings import on_ai_cpu
from hccl_bench.hardware.topology import Topology, format_grid
from hccl_bench.store.database.folder import Database
from hccl_bench.store.database.provenance import Entry, Origin
from hccl_bench.timing.modes import fidelity

CONFLICT_FROM = 0.25  # of the stored time


class CurveId(NamedTuple):
    """What the simulator tells a table's curves apart by."""

    collective: str
    num_devices: int
    tier: int


Curves = dict[CurveId, dict[str, Entry]]  # each curve's rows, by their keys


@dataclass(frozen=True)
class Offer:
    """The rows that one run or one other database offers."""

    source: Path
    curves: Curves
    topology: Topology
    device: str
    version: str
    measured_tiers: Mapping[str, str] = field(default_factory=dict)  # as in Provenance, of the topology's config
    is_backup: bool = False


@dataclass(frozen=True)
class Change:
    """A row that is added, updated or removed."""

    curve: CurveId
    old: Entry | None
    new: Entry | None

    @property
    def verb(self) -> str:
        return "removed" if self.new is None else "added" if self.old is None else "updated"

    @property
    def drops_a_time(self) -> bool:
        return self.old is not None and (self.new is None or self.new.time_us != self.old.time_us)


@dataclass(frozen=True)
class Conflict:
    """An offered row whose time contradicts a stored row: that of its own size, or else a neighbour."""

    source: Path
    curve: CurveId
    old: Entry
    new: Entry

    @property
    def factor(self) -> float:
        return max(self.new.time_us / self.old.time_us, self.old.time_us / self.new.time_us)


@dataclass(frozen=True)
class Refusal:
    """An offered curve of which no row is taken."""

    source: Path
    curve: CurveId
    reason: str


def curves_of(entries: Iterable[tuple[str, Entry]]) -> Curves:
    """Groups entries that come with their collective. The first row of a key wins, as in the simulator."""
    curves: Curves = {}
    for collective, entry in entries:
        curves.setdefault(CurveId(collective, *entry.point.curve), {}).setdefault(entry.key, entry)
    return curves


def stored_curves(database: Database) -> Curves:
    return curves_of((name, entry) for name in database.all_tables for entry in database.entries(name))


def same_tiers(one: Topology, other: Topology) -> bool:
    return one.by_host == other.by_host and (one.by_host or one.grid[1:] == other.grid[1:])


class Merge:
    """Works out what offers change in a database.

    Without `replacing`, no size leaves a curve, and the only stored times that change much are lower bounds.
    """

    def __init__(self, database: Database, replacing: bool = False) -> None:
        self.replacing = replacing
        self.before = stored_curves(database)
        self.curves = {curve: dict(rows) for curve, rows in self.before.items()}
        self.tierless = {name for name, table in database.all_tables.items() if table.tierless}
        self.topology = database.topology if database.config or database.all_tables else None
        self.has_new_grid = False
        self.used: list[Offer] = []  # those of which a row was taken, since the grid was last replaced
        self.conflicts: list[Conflict] = []
        self.refusals: list[Refusal] = []

    def add(self, offers: Sequence[Offer]) -> None:
        # One offer can settle another's conflict. Repeating until nothing changes leaves nothing for a second merge.
        changed = True
        while changed:
            self.conflicts, self.refusals = [], []
            taken = [self._add_offer(offer) for offer in offers]
            changed = any(taken) and not self.replacing

    def changes(self) -> list[Change]:
        found = []
        for curve in sorted(self.before.keys() | self.curves.keys()):
            old, new = self.before.get(curve, {}), self.curves.get(curve, {})
            for key, entry in sorted((old | new).items(), key=lambda item: _place(item[1])):
                if key not in new or not _is_stored(entry, old):
                    found.append(Change(curve, old.get(key), new.get(key)))
        return found

    def holds(self, offer: Offer) -> int:
        """Counts the offered rows that the database now has."""
        stored = ((self.curves.get(curve, {}), rows) for curve, rows in offer.curves.items())
        return sum(_is_stored(entry, own) for own, rows in stored for entry in rows.values())

    def obstacle(self, offer: Offer, curve: CurveId) -> str:
        """Says why the database will not take this curve whatever its times are, or returns ''."""
        if self.topology and not same_tiers(self.topology, offer.topology):
            grids = (
                "[hosts, ranks per host]" if t.by_host else format_grid(t.grid) for t in (self.topology, offer.topology)
            )
            return "its tiers are those of the grid {}, not {}".format(*grids)
        if curve.collective in self.tierless:
            return "its table has no topology_tier column"
        offered = offer.curves[curve]
        if new := _main_origin(offered):
            for key, old in _measured_otherwise(self.curves.get(curve, {}), offered).items():
                if not (_is_more_accurate(new, old) and key in offered):
                    return f"its rows there have {old.method()}, not {new.method()}"
        return ""

    def _add_offer(self, offer: Offer) -> bool:
        """Returns whether a row was taken."""
        if self.replacing and self.topology and not same_tiers(self.topology, offer.topology):
            self.curves, self.tierless, self.topology, self.used, self.has_new_grid = {}, set(), None, [], True
        taken = False
        for curve, offered in offer.curves.items():
            stored = self.curves.setdefault(curve, {})
            fresh = [entry for entry in offered.values() if not _is_stored(entry, stored)]
            if fresh and self.replacing:
                if offer.is_backup:
                    _undo_runs(stored, offered)
                self._make_room(curve, offered)
            elif fresh:
                fresh = self._acceptable(offer, curve, fresh)
            stored.update((entry.key, entry) for entry in fresh)
            taken |= bool(fresh)
        if taken:
            self.used.append(offer)
            self.topology = self.topology or offer.topology
        return taken

    def _make_room(self, curve: CurveId, offered: dict[str, Entry]) -> None:
        """Removes the rows that must not stand beside the offered ones."""
        if curve.collective in self.tierless:
            self.tierless.remove(curve.collective)
            for other in self.curves:
                if other.collective == curve.collective:
                    self.curves[other].clear()
        for key in _measured_otherwise(self.curves[curve], offered):
            del self.curves[curve][key]

    def _acceptable(self, offer: Offer, curve: CurveId, fresh: list[Entry]) -> list[Entry]:
        """Returns those of the fresh rows that are taken, and notes why the others are not."""
        if reason := self.obstacle(offer, curve):
            self.refusals.append(Refusal(offer.source, curve, reason))
            return []
        stored, offered = self.curves[curve], offer.curves[curve]
        shared = [(stored[key], new) for key, new in offered.items() if key in stored]
        shared = [(old, new) for old, new in shared if not _corrects(new, old)]
        # Where a method is not known, only the times can show that the rows belong to one curve.
        methods_known = _main_origin(stored) and _main_origin(offered)
        compared = shared if shared or methods_known else _with_neighbours(stored, fresh)
        conflicts = [Conflict(offer.source, curve, old, new) for old, new in compared if _contradicts(new, old)]
        self.conflicts += conflicts
        all_or_none = not methods_known or _measured_otherwise(stored, offered)
        if conflicts and (all_or_none or 2 * len(conflicts) > len(compared)):
            if len(fresh) > len(conflicts):
                reason = "some of their times conflict with the stored ones, so the others are in doubt too"
                self.refusals.append(Refusal(offer.source, curve, reason))
            return []
        return [new for new in fresh if new.key not in stored or _supersedes(new, stored[new.key])]


def _place(entry: Entry) -> tuple[str, int]:
    return entry.point.dtype, entry.point.message_bytes


def _is_stored(entry: Entry, stored: Mapping[str, Entry]) -> bool:
    old = stored.get(entry.key)
    if old is None or old.time_us != entry.time_us:
        return False
    if entry.origin and old.origin and entry.origin.started:  # a run that was copied elsewhere is still the same run
        same_spread = (entry.interval, entry.noisy) == (old.interval, old.noisy)
        return replace(entry.origin, run=old.origin.run) == old.origin and same_spread
    return entry.origin in (None, old.origin)


def _main_origin(rows: Mapping[str, Entry]) -> Origin | None:
    """Returns an origin with the method of a curve. Lower bounds count only if it has no other row of known origin."""
    origins = (entry.origin for entry in rows.values() if entry.origin)
    return min(origins, key=lambda origin: origin.lower_bound, default=None)


def _measured_otherwise(stored: Mapping[str, Entry], offered: Mapping[str, Entry]) -> dict[str, Origin]:
    """Finds the stored rows whose method is known to differ from that of the offered ones.

    Lower bounds do not keep whole times out, whatever their expansion mode. They stay until each is measured again.
    """
    if not (new := _main_origin(offered)):
        return {}
    method, settings = new.method(), new.settings()
    return {
        key: old
        for key, entry in stored.items()
        if (old := entry.origin) and old.method() != method
        if not (old.lower_bound and not new.lower_bound and old.settings() == settings)
    }


def _undo_runs(stored: dict[str, Entry], backup: Mapping[str, Entry]) -> None:
    """Removes the sizes that a run added to a curve, if the backup takes back that run's other times there."""
    undone = [old.origin for key, old in stored.items() if key in backup and not _is_stored(backup[key], stored)]
    for key in [key for key, old in stored.items() if key not in backup and old.origin and old.origin in undone]:
        del stored[key]


def _is_more_accurate(new: Origin, old: Origin) -> bool:
    ai_cpu = on_ai_cpu(new.expansion)
    alike = (new.expansion, new.settings()) == (old.expansion, old.settings()) and not new.lower_bound
    return alike and fidelity(new.timing, ai_cpu) > fidelity(old.timing, ai_cpu) > 0


def _corrects(new: Entry, old: Entry) -> bool:
    return old.is_lower_bound and new.origin is not None and not new.is_lower_bound


def _ends(entry: Entry) -> tuple[float, ...]:
    return entry.interval or (entry.time_us, entry.time_us)


def _is_far(new: Entry, old: Entry) -> bool:
    return abs(new.time_us - old.time_us) > CONFLICT_FROM * old.time_us


def _contradicts(new: Entry, old: Entry) -> bool:
    (new_low, new_high), (old_low, old_high) = _ends(new), _ends(old)
    return _is_far(new, old) and (new_low > old_high or new_high < old_low)


def _supersedes(new: Entry, old: Entry) -> bool:
    """Says whether an offered row takes the place of the stored row of its key."""
    if _corrects(new, old):
        return True
    if new.origin is None or _contradicts(new, old) or (new.is_lower_bound and not old.is_lower_bound):
        return False
    if old.origin is None:  # somebody chose this time, so it stays; at most it gets its provenance back
        return new.time_us == old.time_us
    if _is_more_accurate(new.origin, old.origin):
        return True
    (new_low, new_high), (old_low, old_high) = _ends(new), _ends(old)
    if _is_far(new, old) and new_high - new_low >= old_high - old_low:
        return False  # only its wider interval saves it from being a conflict
    return (new.origin.started, new.origin.run) > (old.origin.started, old.origin.run)


def _with_neighbours(stored: Mapping[str, Entry], offered: Iterable[Entry]) -> list[tuple[Entry, Entry]]:
    """Pairs each offered row whose time is not between those of its two stored neighbours with the nearer of them."""
    ordered, pairs = sorted(stored.values(), key=_place), []
    for new in offered:
        index = bisect(ordered, _place(new), key=_place)
        around = [old for old in ordered[max(index - 1, 0) : index + 1] if old.point.dtype == new.point.dtype]
        if len(around) == 2 and (new.time_us - around[0].time_us) * (new.time_us - around[1].time_us) > 0:
            pairs.append((min(around, key=lambda old: abs(old.time_us - new.time_us)), new))
    return pairs
