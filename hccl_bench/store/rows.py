"""The one check of a stored row, for the journal, results.csv and a history alike, and the journal's rows."""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from hccl_bench.base.errors import UserError, unknown
from hccl_bench.cases.result import STATUSES, Result, result_from
from hccl_bench.operations.collective import Collective
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.store.novelty import require_known

SOAK_EVENT, SOAK_PERIOD = "soak_event", "soak_period"
_WITHOUT_ROWS = ("round", SOAK_EVENT, SOAK_PERIOD)
_TYPES = ("rows", "withdrawn", *_WITHOUT_ROWS)
REQUIRED = ("collective", "dtype", "num_devices", "size_bytes", "time_us", "status")  # the time only of an ok row
_CHOICES: dict[str, Collection[str]] = {"collective": OPERATIONS, "dtype": DTYPES, "status": STATUSES}
# Other code divides by these, or counts with them. Any other figure may have either sign.
_ABOVE_ZERO = ("num_devices", "size_bytes", "time_us", "ci_low_us", "ci_high_us")
_NOT_NEGATIVE = ("root", "topology_tier", "ranks", "message_bytes", "rounds", "calls")
_LARGEST = 2**63


def _test_for(hint: Any, above: int) -> Callable[[Any], bool]:
    if get_origin(hint) is tuple:
        item_fits = _test_for(get_args(hint)[0], above)
        return lambda value: isinstance(value, list | tuple) and all(map(item_fits, value))
    types = set(get_args(hint) or [hint])
    if float in types:
        types.add(int)
    # The comparison also refuses NaN and infinity.
    return lambda value: type(value) in types and (type(value) not in (int, float) or above < value < _LARGEST)


_FITS = {
    name: _test_for(hint, 0 if name in _ABOVE_ZERO else -1 if name in _NOT_NEGATIVE else -_LARGEST)
    for name, hint in get_type_hints(Result).items()
}


def fits(column: str, value: Any) -> bool:
    return _FITS[column](value) and (column not in _CHOICES or value in _CHOICES[column])


def checked(column: str, value: Any) -> Any:
    """Returns the value, if the column can hold it."""
    if fits(column, value):
        return value
    if column in _CHOICES and isinstance(value, str):
        raise unknown(column, value, _CHOICES[column])
    advice = "; it must be above 0" if column in _ABOVE_ZERO else ""
    raise UserError(f"{column} cannot be {json.dumps(value)[:40]}{advice}")


def whole_row(values: dict[str, Any]) -> Result:
    """Makes a row of values that have each been `checked`, if none is missing."""
    for name in REQUIRED:
        if values.get(name) is None and (name != "time_us" or values.get("status") == "ok"):
            raise UserError(f"{name} is empty")
    if "message_bytes" not in values:
        operation, size, n = OPERATIONS[values["collective"]], values["size_bytes"], values["num_devices"]
        values["message_bytes"] = operation.message_bytes(size, n) if isinstance(operation, Collective) else size
    return result_from(values)


def require_known_record(path: Path, record: Any) -> None:
    """Refuses a record that a later release wrote."""
    if isinstance(record, dict):
        require_known(path, "record type", [record.get("type")], _TYPES)
        for row in record["rows"] if isinstance(record.get("rows"), list) else ():
            if isinstance(row, dict) and not row.keys() <= _FITS.keys():
                require_known(path, "column", row, _FITS)


def rows_of(record: Any) -> list[Result]:
    if not isinstance(record, dict) or record.get("type") not in _TYPES:
        raise UserError("it is no record of a known type")
    if record["type"] in _WITHOUT_ROWS:
        return []
    if not isinstance(record.get("rows"), list) or not all(isinstance(data, dict) for data in record["rows"]):
        raise UserError("it has no list of rows")
    return [whole_row({name: checked(name, row[name]) for name in row if name in _FITS}) for row in record["rows"]]
