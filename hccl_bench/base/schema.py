"""Parsers for values that may come from a flag or from YAML, and the base of strict schemas."""

import math
import re
from collections.abc import Callable, Collection
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from hccl_bench.base.errors import UserError, unknown
from hccl_bench.base.units import parse_size
from hccl_bench.base.yaml_file import normal_key

Parser = Callable[[Any], Any]


def at(error: UserError, *place: str | int) -> UserError:
    """Notes which key or item of a value is at fault, so that the message can give its line."""
    error.place = (*place, *error.place)
    return error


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


def text(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        raise UserError("takes one value, not a list")
    return str(value).strip()


def whole(least: int, most: int) -> Parser:
    def parse(value: Any) -> int:
        digits = text(value)
        if not (digits.isascii() and digits.isdigit() and len(digits) < 30 and least <= int(digits) <= most):
            raise UserError(f"{digits[:40]!r} is not a whole number from {least} to {most:,}")
        return int(digits)

    return parse


def above(least: float, most: float = 1e9) -> Parser:
    def parse(value: Any) -> float:
        try:
            number = float(text(value).removesuffix("%"))
        except ValueError:
            number = math.nan
        if not least < number <= most:
            raise UserError(f"{text(value)[:40]!r} is not a number above {least:g} and up to {most:,.0f}")
        return number

    return parse


def size(value: Any) -> int:
    if re.match(r"0\d\d(?!\d)", text(value)):  # the end of 1,024
        raise UserError(f"{text(value)[:40]!r} looks like the end of a number; a comma separates sizes, not thousands")
    if not (parsed := parse_size(text(value))):
        raise UserError("a size must be at least 1 byte")
    return parsed


def choice(kind: str, names: Collection[str]) -> Parser:
    def parse(value: Any) -> str:
        if (name := text(value).lower()) not in names:
            raise unknown(kind, text(value), names)
        return name

    return parse


def listed(parse_item: Parser, repeats: bool = False) -> Parser:
    """A YAML list, or items joined by commas."""

    def parse(value: Any) -> tuple[Any, ...]:
        items = value if isinstance(value, list | tuple) else [part for part in text(value).split(",") if part.strip()]
        if not items:
            raise UserError("the list is empty")
        parsed = []
        for index, item in enumerate(items):
            try:
                parsed.append(parse_item(text(item)))
            except UserError as error:
                raise at(error, index) from None
        return tuple(parsed if repeats else dict.fromkeys(parsed))

    return parse
