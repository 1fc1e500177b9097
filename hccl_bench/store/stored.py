"""What all stored formats share: their version, and the base of their models."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, PlainSerializer

from hccl_bench.base.errors import UserError

# Raise it with each release that stores something new. Version N was written by release 0.N.
FORMAT_VERSION = 3


class Stored(BaseModel):
    """A part of a stored file. A field that is added later needs a default, which is what older files mean.

    Keys that the model does not know, such as a user's own notes, are kept and written back.
    """

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    def as_data(self) -> dict[str, Any]:
        """Returns the keys that were given, as JSON holds them."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def unknown_keys(self) -> set[str]:
        """Returns the keys that no field declares, here or in any part, as in 'diagnosis.evidence.colour'."""
        found = set(self.model_extra or ())
        for name in type(self).model_fields:
            value = getattr(self, name)
            parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            found |= {f"{name}.{key}" for part in parts if isinstance(part, Stored) for key in part.unknown_keys()}
        return found


def _with_zone(moment: datetime) -> datetime:
    try:
        return moment if moment.tzinfo else moment.astimezone()
    except OverflowError:
        raise ValueError("not a date") from None


Moment = Annotated[datetime, AfterValidator(_with_zone), PlainSerializer(datetime.isoformat, return_type=str)]


class LaterRelease(UserError):
    """The file is whole, but this release cannot understand all of it."""

    def __init__(self, path: Path, novelty: str) -> None:
        super().__init__(f"{path}: written by a later release ({novelty}); upgrade hccl-bench")


def check_version(path: Path, data: dict[str, Any]) -> None:
    version = data.get("format_version")
    if not isinstance(version, int | float) or not version >= 1:
        raise UserError(f"{path}: no format_version, so it is damaged or not hccl-bench's; restore it from a copy")
    if version > FORMAT_VERSION:
        raise LaterRelease(path, f"it has format version {version}, and this release reads up to {FORMAT_VERSION}")
