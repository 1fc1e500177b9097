"""The language of pages. Each phrase is written in English, and looked up in the catalog of another language."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from functools import cache
from pathlib import Path

LANGUAGES = ("en", "zh")
_current = ContextVar("language", default="en")


def current() -> str:
    return _current.get()


@contextlib.contextmanager
def speaking(language: str) -> Iterator[None]:
    token = _current.set(language)
    try:
        yield
    finally:
        _current.reset(token)


@cache
def catalog(language: str) -> dict[str, str]:
    """Each feature has its own file of phrases."""
    from ruamel.yaml import YAML

    files = sorted(Path(__file__).parents[1].glob(f"*/{language}/*.yaml"))
    return {phrase: text for path in files for phrase, text in YAML(typ="safe").load(path).items()}


def tr(phrase: str, /, **values: object) -> str:
    """Translates a phrase. It must be a literal, with {names} for the values, so that a test can find it."""
    return (phrase if current() == "en" else catalog(current()).get(phrase, phrase)).format(**values)


def comma_list(parts: Iterable[str]) -> str:
    return tr(", ").join(parts)


def prose(sentences: Iterable[str]) -> str:
    """Chinese has no space between sentences."""
    return ("" if current() == "zh" else " ").join(filter(None, sentences))


def labelled(label: str, text: str) -> str:
    return tr("{label}: {text}", label=label, text=text)
