"""Warnings about settings that will not do what their user expects."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches

from hccl_bench.base.errors import unknown
from hccl_bench.hardware.known_settings import (
    ANY_LETTER_CASE,
    EXPANSION_MODE,
    KNOWN_SETTINGS,
    NUMBERS,
    WORDS,
    expansion_modes,
)
from hccl_bench.hardware.secrets import suggests_secret
from hccl_bench.hardware.settings import is_related

_ALIKE = 0.85  # of two names, above which one is taken for a slip of the other
_FORM = "write it like level0:NA;level1:ring"
_LEVELS = ("level0", "level1", "level2", "level3")
_ALGORITHMS = (
    "ring",
    "H-D_R",
    "NHR",
    "NHR_V1",
    "NB",
    "AHC",
    "AHC_BROKE",
    "pipeline",
    "pairwise",
    "fullmesh",
    "NA",
    "null",
)
_OPERATORS = (
    *("allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "reduce", "scatter", "gather"),
    *("send", "receive", "sendrecv"),
)


def advice(
    swept: Iterable[Mapping[str, Sequence[str]]], exported: Mapping[str, str], backend: str, family: str, cann: str = ""
) -> list[str]:
    """Returns warnings about settings. Exported ones draw fewer, since a shell also serves other programs."""
    found: list[str] = []
    for name, values in (setting for settings in swept for setting in settings.items()):
        if name not in KNOWN_SETTINGS:
            if nearest := _nearest_name(name):
                found.append(_misspelt(name, nearest))
            elif is_related(name) and not suggests_secret(name):
                found.append(f"{name} is not a setting that hccl-bench knows, so it may have no effect")
            continue
        found += _wrong_values(name, values, family, cann)
        if (owner := KNOWN_SETTINGS[name].backend) != backend:
            found.append(f"{name} is a setting of {owner}, so it has no effect on {backend}")
    for name, value in exported.items():
        if name in KNOWN_SETTINGS:
            found += _wrong_values(name, [value], family, cann) if KNOWN_SETTINGS[name].backend == backend else ()
        elif (nearest := _nearest_name(name)) and KNOWN_SETTINGS[nearest].backend == backend:
            found.append(_misspelt(name, nearest))
    return list(dict.fromkeys(found))


def _nearest_name(name: str) -> str:
    return next(iter(get_close_matches(name.upper()[:100], KNOWN_SETTINGS, n=1, cutoff=_ALIKE)), "")


def _misspelt(name: str, nearest: str) -> str:
    return f"{name} is not a known setting, so it may have no effect; did you mean {nearest}?"


def _wrong_values(name: str, values: Sequence[str], family: str, cann: str) -> Iterator[str]:
    for value in filter(None, values):
        if mistake := _mistake(name, value):
            yield f"{name} has no value {value[:60]!r}; {mistake}"
        elif name == EXPANSION_MODE and value not in (modes := expansion_modes(family, cann) or WORDS[name]):
            later = value in expansion_modes(family)
            why = f"is rejected by CANN {cann}" if later else f"is for other chips, and not for the {family}"
            yield f"{name}={value} {why}; choose from {', '.join(modes)}"


def _mistake(name: str, value: str) -> str:
    if name == "HCCL_ALGO":
        return algo_mistake(value)
    if name in NUMBERS:
        allowed, described = NUMBERS[name]
        right = value.isascii() and value.isdecimal() and len(value) < 30 and int(value) in allowed
        return "" if right else f"it takes {described}"
    words = {word.upper(): word for word in WORDS.get(name, ())}
    if not words or value in words.values() or (name in ANY_LETTER_CASE and value.upper() in words):
        return ""
    nearest = get_close_matches(value.upper()[:100], words, n=1)
    return f"did you mean {words[nearest[0]]}?" if nearest else f"choose from {', '.join(WORDS[name])}"


def algo_mistake(value: str) -> str:
    """Says what HCCL would refuse in this value and what to do, or ''. HCCL ignores spaces, but not case."""
    entries = value.replace(" ", "").split("/")
    for entry in entries:
        operator, named, levels = entry.rpartition("=")
        if not named and len(entries) > 1:
            return "with '/', start each part with its operator, as in allreduce=level0:NA;level1:ring"
        if named and operator not in _OPERATORS:
            return str(unknown("operator", operator, _OPERATORS))
        if mistake := _levels_mistake(levels):
            return mistake
    return ""


def _levels_mistake(text: str) -> str:
    seen = set()
    for part in text.split(";"):
        if not re.fullmatch(r"[^:]+:[^:]+", part):
            return _FORM
        level, algorithm = part.split(":")
        if level not in _LEVELS:
            return str(unknown("level", level, _LEVELS))
        if algorithm not in _ALGORITHMS:
            return str(unknown("algorithm", algorithm, _ALGORITHMS))
        if level in seen:
            return f"give {level} only once"
        seen.add(level)
    return ""
