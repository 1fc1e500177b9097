"""A soak in the journal: its events, and what each case did in each period."""

from dataclasses import MISSING, dataclass, field, fields
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import Curve
from hccl_bench.store.journal import Record, read_journal
from hccl_bench.store.rows import SOAK_EVENT, SOAK_PERIOD, fits
from hccl_bench.store.run_folder import JOURNAL_FILE

EVENTS_READ = 200  # of each kind

Count = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


CurveKey = dict[str, str | int | tuple[int, ...]]  # the fields of a curve that are not at their defaults
_DEFAULTS = {each.name: each.default for each in fields(Curve)}
_NEEDED = {name for name, default in _DEFAULTS.items() if default is MISSING}


def curve_key(curve: Curve) -> CurveKey:
    return {name: getattr(curve, name) for name, default in _DEFAULTS.items() if getattr(curve, name) != default}


def curve_of(key: CurveKey) -> Curve:
    values: dict[str, Any] = key
    return Curve(**values)


def _whole_curve(key: CurveKey) -> CurveKey:
    if not _NEEDED <= key.keys() <= _DEFAULTS.keys() or not all(fits(name, value) for name, value in key.items()):
        raise ValueError("not a curve")
    return key


# Format version 1 has no keys, and names a curve or a case only by its English title.
Key = Annotated[CurveKey, AfterValidator(_whole_curve)] | None


class Event(BaseModel):
    at: datetime  # by rank 0's clock
    kind: Literal["wrong", "stall", "fault"]
    case: str  # its title, for people to read
    key: Key = None
    size_bytes: Count | None = None
    ranks: str = ""  # as in '0-3,16'; none where the ranks cannot be told apart, or the detail names them
    hosts: str = ""
    detail: str = ""
    stall_us: Positive | None = None
    usual_us: Positive | None = None


class CasePeriod(BaseModel):
    curve: str  # its title, for people to read
    key: Key = None
    size_bytes: Count
    calls: Count
    wrong: Count
    stalls: Count
    median_us: Positive | None  # none if only a warm-up fell in the period
    slowest_us: Positive | None


class Period(BaseModel):
    at: datetime  # its end
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]  # since the soak began
    cases: list[CasePeriod]


@dataclass
class SoakLog:
    events: list[Event] = field(default_factory=list)
    periods: list[Period] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=lambda: {"wrong": 0, "stall": 0, "fault": 0})  # of events written


def soak_record(entry: Event | Period) -> Record:
    return {"type": SOAK_EVENT if isinstance(entry, Event) else SOAK_PERIOD} | entry.model_dump(mode="json")


def read_soak(folder: Path) -> SoakLog:
    log = SoakLog()
    for number, record in read_journal(folder / JOURNAL_FILE, skip="rows"):
        kind = record.get("type") if isinstance(record, dict) else None
        try:
            if kind == SOAK_PERIOD:
                log.periods.append(Period.model_validate(record))
            elif kind == SOAK_EVENT:
                event = Event.model_validate(record)
                log.counts[event.kind] += 1
                if log.counts[event.kind] <= EVENTS_READ:
                    log.events.append(event)
        except ValidationError:
            raise UserError(f"{folder / JOURNAL_FILE}:{number}: a damaged line; delete it") from None
    return log
