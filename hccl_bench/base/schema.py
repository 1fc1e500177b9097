"""The base of the strict schemas against which users' YAML is checked."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from hccl_bench.base.errors import UserError, unknown
from hccl_bench.base.parsers import at
from hccl_bench.base.yaml_file import normal_key


class Schema(BaseModel):
    """Takes keys in any case, with '-' or '_', and refuses unknown ones."""

    model_config = ConfigDict(frozen=True, defer_build=True)
    SPELLINGS: ClassVar[dict[str, str]] = {}

    @classmethod
    def field_for(cls, key: str) -> str:
        return cls.SPELLINGS.get(normal_key(key), normal_key(key))

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given: dict[str, Any] = {}
        for key, value in data.items():
            name = cls.field_for(key)
            if name not in cls.model_fields:
                raise at(unknown("key", key, [*cls.model_fields, *(s for s in cls.SPELLINGS if len(s) > 1)]), key)
            if name in given:
                raise at(UserError(f"{name} is given twice; remove one"), key)
            if value is not None:
                given[name] = value
        return given
