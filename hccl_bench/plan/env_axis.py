"""The --env axis: settings to sweep, and the label that names one combination of them."""

import re
import shlex
from itertools import product
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.base.parsers import at, listed
from hccl_bench.hardware.secrets import hide_in_argument, redacted, suggests_secret, without_values

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT")
_PLACEHOLDER = re.compile(r"<hidden-\d+>")
_LONGEST_VALUE = 30_000  # Linux starts no program with a variable of 128 KiB, and a character may take four bytes
_SHORTEST_SCRUBBED = 4  # a shorter secret would match the numbers in any message

Settings = dict[str, tuple[str, ...]]


def is_placeholder(value: str) -> bool:
    return bool(_PLACEHOLDER.search(value))


class Secrets:
    """Swept secrets, and the numbered placeholders that plans and rows hold in their place."""

    def __init__(self) -> None:
        self._placeholders: dict[str, dict[str, str]] = {}  # by name, then by value
        self._values: dict[tuple[str, str], str] = {}

    def hide(self, name: str, value: str) -> str:
        whole = suggests_secret(name)
        if not value or is_placeholder(value) or (not whole and redacted(value) == value):
            return value
        known = self._placeholders.setdefault(name, {})
        if value not in known:
            mark = f"<hidden-{len(known) + 1}>"
            known[value] = mark if whole else redacted(value, mark=mark)
            self._values[name, known[value]] = value
        return known[value]

    def reveal(self, name: str, value: str) -> str:
        return self._values.get((name, value), value)

    def scrub(self, text: str) -> str:
        return without_values(text, self._values.values(), shortest=_SHORTEST_SCRUBBED)


def parse_settings(value: Any) -> Settings:
    """Reads settings from 'NAME=a,b' strings, or from a mapping of names to a value or a list of them."""
    settings: Settings = {}
    if isinstance(value, dict):
        pairs = [(name, v if isinstance(v, list | tuple) else [v or ""]) for name, v in value.items()]
    else:
        pairs = [_split(str(item)) for item in (value if isinstance(value, list | tuple) else [value])]
    for name, values in pairs:
        if not _NAME.fullmatch(name):
            raise at(UserError(f"{name!r} is not a variable name; write NAME=a,b"), name)
        if name in _RANK_VARIABLES or name.endswith("VISIBLE_DEVICES"):
            raise at(UserError(f"{name} decides where ranks run, so it cannot be swept"), name)
        settings[name] = listed(str)([*settings.get(name, ()), *(v or "" for v in values)])
        if any("\0" in each or len(each) > _LONGEST_VALUE for each in settings[name]):
            raise at(UserError(f"{name} can hold at most {_LONGEST_VALUE:,} characters, and no NUL"), name)
    return settings


def _split(argument: str) -> tuple[str, list[str]]:
    name, equals, values = argument.partition("=")
    if not equals:
        raise UserError(f"{hide_in_argument(argument)!r} has no values; write NAME=a,b")
    lexer = shlex.shlex(values, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = ",", True, ""
    try:
        return name.strip(), list(lexer) or [""]
    except ValueError as error:
        raise UserError(f"{hide_in_argument(argument)!r}: {str(error).lower()}") from None


def env_labels(settings: Settings) -> list[str]:
    names, secrets = sorted(settings), Secrets()
    combinations = product(*([secrets.hide(name, value) for value in settings[name]] for name in names))
    return [" ".join(f"{n}={shlex.quote(v)}" for n, v in zip(names, values, strict=True)) for values in combinations]


def env_values(label: str) -> dict[str, str]:
    """Returns the variables that a label stands for. An empty value means unset."""
    return {name: value for name, _, value in (item.partition("=") for item in shlex.split(label))}
