"""YAML read as text with line numbers, then checked against a schema.

Scalars stay text, so that `8.10` and `2026-03-04` arrive as typed and a file's values
pass through the same parsers as flags.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import read_text

MAX_BYTES = 1 << 20
MAX_DEPTH = 100
MAX_VALUES = 500_000
_CHARACTERS_PER_VALUE = 32
_FULL_WIDTH = {"\uff1a": ("colon", ":"), "\uff0c": ("comma", ",")}  # what a Chinese input method types
_KEY_WITH_FULL_WIDTH_COLON = re.compile(r"[ -]*\w[\w -]{0,100}\uff1a", re.ASCII)

Model = TypeVar("Model", bound=BaseModel)
Place = tuple[str | int, ...]


def normal_key(key: str) -> str:
    return key.strip().lower().replace("-", "_").replace(" ", "_")


@dataclass
class Document:
    name: str
    text: str
    data: Any = None
    lines: dict[Place, int] = field(default_factory=dict)

    def where(self, place: Sequence[str | int]) -> str:
        """Returns the 'file:line' of a value, or of its nearest parent that the file has."""
        path = tuple(part if isinstance(part, int) else normal_key(part) for part in place)
        known = (path[:length] for length in range(len(path), -1, -1))
        return f"{self.name}:{next((self.lines[p] for p in known if p in self.lines), 1)}"

    def describe(self, place: Place) -> str:
        keys = [part for part in place if isinstance(part, str)]
        return self.where(place) + (f": {keys[-1]}" if keys else "")


def read_yaml(path: Path) -> Document:
    return parse_yaml(str(path), read_text(path, MAX_BYTES))


def parse_yaml(name: str, text: str) -> Document:
    document = Document(name, text)
    try:
        _Builder(document, iter(YAML(typ="safe", pure=True).parse(text))).build()
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        start = getattr(error, "context_mark", None) or mark
        if mark and start:
            _check_colons(document, max(min(start.line, mark.line - 1), 0), mark.line + 1)
        problem = str(getattr(error, "problem", None) or error).splitlines()[0]
        near = "".join(text.splitlines()[max(mark.line - 1, 0) : mark.line + 1]) if mark else ""
        hint = "; use plain spaces, not tabs or no-break spaces" if {"\t", "\xa0"} & set(near) else ""
        raise UserError(f"{name}:{mark.line + 1 if mark else 1}: not valid YAML: {problem}{hint}") from None
    if not isinstance(document.data, dict):
        _check_colons(document, 0, None)
        raise UserError(
            f"{name}:1: " + ("the file is empty" if document.data is None else "expected 'key: value' lines")
        )
    return document


def _check_colons(document: Document, start: int, end: int | None) -> None:
    """Refuses a full-width colon. Call it only on lines that failed to parse, since text may hold any."""
    for number, line in enumerate(document.text.splitlines()[start:end], start + 1):
        if key := _KEY_WITH_FULL_WIDTH_COLON.match(line):
            raise UserError(f"{document.name}:{number}: {_full_width(key[0])}") from None


def _full_width(typed: str) -> str:
    for mark, (name, plain) in _FULL_WIDTH.items():
        if mark in typed:
            return f"'{mark}' is a full-width {name}; type '{plain}' and a space instead"
    return ""


class _Builder:
    """Builds plain data from parser events, within the limits above."""

    def __init__(self, document: Document, stream: Iterator[Any]) -> None:
        self.document = document
        self.stream = stream
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.values = 0

    def build(self) -> None:
        for event in self.stream:
            if isinstance(event, events.NodeEvent) and (value := self.value(event, ())) is not None:
                if self.document.data is not None:
                    raise self.error(event, "a second YAML document; keep one to a file")
                self.document.data = value

    def error(self, event: Any, problem: str) -> UserError:
        return UserError(f"{self.document.name}:{event.start_mark.line + 1}: {problem}")

    def value(self, event: Any, place: Place) -> Any:
        self.document.lines.setdefault(place, event.start_mark.line + 1)
        before = self.values
        self.values += 1
        if len(place) > MAX_DEPTH:
            raise self.error(event, f"nested deeper than the limit of {MAX_DEPTH}")
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"*{event.anchor} refers to no earlier, finished anchor")
            value, size = self.anchors[event.anchor]
            self.values += size
            if self.values > MAX_VALUES:
                raise self.error(event, f"aliases expand to more than the limit of {MAX_VALUES:,} values")
            return value
        if isinstance(event, events.ScalarEvent):
            if "\0" in event.value:
                raise self.error(event, "a value holds a NUL character (\\0); remove it")
            value = None if not event.style and event.value.lower() in ("", "~", "null") else event.value
            # Text is work too, and may be a list joined by commas.
            self.values += event.value.count(",") + len(event.value) // _CHARACTERS_PER_VALUE
        elif isinstance(event, events.SequenceStartEvent):
            value = [self.value(item, (*place, index)) for index, item in enumerate(self.children())]
        else:
            value = self.mapping(place)
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - before
        return value

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.stream), events.CollectionEndEvent):
            yield event

    def mapping(self, place: Place) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key in self.children():
            if not isinstance(key, events.ScalarEvent):
                raise self.error(key, "a key must be plain text")
            if found and not key.style:
                self.check_split_number(key, next(reversed(found.values())))
            inner = (*place, normal_key(key.value))
            if inner in self.document.lines:
                raise self.error(key, f"the key {key.value!r} appears twice; remove one")
            self.document.lines[inner] = key.start_mark.line + 1
            found[key.value] = self.value(next(self.stream), inner)
        return {**found.pop("<<"), **found} if isinstance(found.get("<<"), dict) else found

    def check_split_number(self, key: Any, before: Any) -> None:
        """Refuses a decimal comma, since YAML reads {latency_us: 5,5} as 5, and a key '5' without a value."""
        after = self.document.text[key.end_mark.index : key.end_mark.index + 20] if key.value[:1].isdigit() else ":"
        if isinstance(before, str) and before[-1:].isdigit() and not after.lstrip().startswith(":"):
            raise self.error(
                key,
                f"the comma in '{before[:40]},{key.value[:40]}' ends the value; "
                "write a number with a decimal point and no thousands separator, or a list in [ ]",
            )


def validate(model: type[Model], data: Any, describe: Callable[[Place], str]) -> Model:
    """Checks data against a schema, and turns its first complaint into one line."""
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        cause = error.get("ctx", {}).get("error")
        if isinstance(cause, UserError):
            problem = str(cause)
        elif error["type"] == "missing":
            problem = "this key is required"
        elif error["type"] in ("model_type", "dict_type"):
            problem = "expected 'key: value' lines here"
        else:
            expected = error["msg"].split(", unable")[0].replace("Input should", "should")
            problem = f"{repr(error['input'])[:60]} {expected}"
        if hint := _full_width(
            error["input"] if error["type"] == "model_type" and isinstance(error["input"], str) else problem
        ):
            problem = f"{problem.partition(';')[0]}: {hint}"
        raise UserError(f"{describe((*error['loc'], *getattr(cause, 'place', ())))}: {problem}") from None
