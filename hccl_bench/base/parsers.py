"""Parsers for values that may come from a flag or from YAML."""

import math
import re
from collections.abc import Callable, Collection
from typing import Any

from hccl_bench.base.errors import UserError, unknown
from hccl_bench.base.units import parse_size

Parser = Callable[[Any], Any]


def at(error: UserError, *place: str | int) -> UserError:
    """Notes which key or item of a value is at fault, so that the message can give its line."""
    error.place = (*place, *error.place)
    return error


def text(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        raise UserError("takes one value, not a list")
    return str(value).strip()


def file_name(value: Any) -> str:
    if not (name := text(value)) or "\0" in name:
        raise UserError("the name is empty; is a variable unset?" if not name else "a name cannot hold a NUL")
    return name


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


_SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_LONGEST_DAYS = 90


def duration(value: Any) -> float:
    """Reads seconds from '90', '45s', '10m', '2h' or '1h30m'."""
    typed = text(value).lower().replace(" ", "")[:100]
    parts = re.findall(r"(\d+(?:\.\d+)?)([a-z]*)", typed, re.ASCII)
    if "".join(map("".join, parts)) == typed and all(unit in _SECONDS for _, unit in parts):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
        if 0 < seconds <= _LONGEST_DAYS * _SECONDS["d"] and (len(parts) == 1 or parts[-1][1]):
            return seconds
    raise UserError(f"{typed[:40]!r} is not a duration of up to {_LONGEST_DAYS} days; write it like 45s, 10m or 2h")


def matmul_shape(value: Any) -> str:
    """Returns 'MxKxN' in its usual spelling."""
    typed = text(value)[:100]
    found = re.fullmatch(r"\s*[xX×*]\s*".join([r"([0-9]{1,10})"] * 3), typed)
    if not found or not all(0 < int(number) < 2**31 for number in found.groups()):
        raise UserError(
            f"{typed[:40]!r} is not a shape; write MxKxN with three whole numbers above 0, as in 128x4096x4096"
        )
    return "x".join(str(int(number)) for number in found.groups())


def choice(kind: str, names: Collection[str]) -> Parser:
    def parse(value: Any) -> str:
        if (name := text(value).lower()) not in names:
            raise unknown(kind, text(value), names)
        return name

    return parse


def listed(parse_item: Parser, repeats: bool = False) -> Parser:
    """Returns a parser for a YAML list, or for items joined by commas."""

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


def parsed(name: str, value: Any, parse: Parser) -> Any:
    """Parses the value of a flag or variable, whose name then begins any error. None stays None."""
    try:
        return None if value is None else parse(value)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
