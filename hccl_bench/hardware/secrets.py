"""Recognises secrets, and hides them in text from outside: logs, errors, tools' output, flags and tags.

Such text passes through `redacted` once, where it comes in. What we make of it later is not searched again, so hiding
cannot touch a measured figure or break a file's format.
"""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from hccl_bench.hardware.known_settings import KNOWN_SETTINGS

HIDDEN = "<hidden>"

_SECRET_NAME = re.compile(
    r"KEY|TOKEN(?!IZER)|SECRET|(?<!BY)PASS|PWD|CRED|AUTH|COOKIE|PRIVATE|BEARER|SIGNATURE"
    r"|(^|_)(AK|SK|AKSK|PW|PSW|PSK|PAT|PIN|JWT|SIG|DSN)\d*($|_(?!MEM))",
    re.IGNORECASE,
)
# In lower case only, so that no environment variable is taken for harmless.
_HARMLESS_WORD = re.compile(r"(?<![^_])([Aa]uthors?|passe[sd]|keywords?|(?:(?:max|num|batch)_|^)tokens)(?![^_])")
# Logs say 'key[7]' and 'auth: failed', so outside an assignment a name must leave no doubt.
_CERTAIN_NAME = re.compile(
    r"(pass(wo?r?d|phrase)|_pass|_pwd|secrets?|credentials?|(?<!per_)token|authorization|cookie|(^|_)(pin|ak|sk|psk)"
    r"|(api|access|secret|private|auth|account|licen[cs]e)_?key(_?id)?)\d*$",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"[-+]?\d[\d.,:]*([KMG]i?B?)?")
_SHORTEST_VALUE = 6  # a shorter one, such as "false", would match in any text
_LONGEST_FIGURE = 12  # digits; a longer number is no size, count or time of ours
_WORKING_FOLDERS = ("PWD", "OLDPWD")

# Up to the last '@', since people leave '@' and '/' in passwords unescaped.
_URL_USER = re.compile(r"(?<=://)(?!/)\S{1,4096}(?=@)")
_URL_PARAMETER = re.compile(r"(?<=[?&;])([\w.-]{1,100})=[^&;\s]+")
_PEM_BLOCK = re.compile(
    r"(-----BEGIN [A-Z0-9 ]{1,40}-----)(?:(?:(?!-----).){1,20000}(?=-----END )|(?:(?:\s|\\n)+[\w+/=]{16,})+)", re.DOTALL
)
_KNOWN_SHAPES = re.compile(
    r"(?<=[Bb]earer )(?![a-z]{1,15}\b(?![-.]))[\w.~+/=-]+"
    r"|(?<![\w-])(?:eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|(?:gh[pousr]_|github_pat_|glpat-|hf_|sk-|xox[abprs]-)[\w-]{20,})"
    r"|\bAKIA[A-Z0-9]{16}\b"
    r"|(?<!\S)(?=\S{0,63}[A-Z])(?=\S{0,63}[g-z])[A-Za-z0-9+][A-Za-z0-9+/]{63}$",  # a line of a key that was cut apart
    re.MULTILINE,
)
_NAME_AND_LINK = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]{1,100})"
    r"""(?P<link>\\?["'\]]?(?: ?= ?|: ?|：| (?:is |was )?set (?:by \w+ )?to | is (?=[\["'])| |(?=\[)) *)"""
)
_VALUE = re.compile(
    r"""(?:(?:Bearer|Basic|Token) )?(?:\\"(?P<escaped>.*?)\\"|"(?P<double>(?:[^"\\]|\\.)*)"|'(?P<single>[^']*)'"""
    r"""|\[(?P<bracketed>\S*|[^\]]*)\]|(?P<bare>\S*[^\s,;)}\]"']))"""
)
_SUSPECT_LINE = re.compile(r"key|token|secret|pass|pw|cred|auth|cookie|private|bearer|sig|[as]k|pin|pat\b|psw|jwt|dsn")


@lru_cache(4096)
def suggests_secret(name: str) -> bool:
    return name not in KNOWN_SETTINGS and bool(_SECRET_NAME.search(name))


def is_secret(name: str, value: str) -> bool:
    """Says whether a variable, tag or flag holds a secret. MAX_NUM_BATCHED_TOKENS=131072 does not."""
    name = re.sub(r"[.-]", "_", name)
    if _FIGURE.fullmatch(value) and len(value) <= _LONGEST_FIGURE:
        return bool(_CERTAIN_NAME.search(name))
    return suggests_secret(_HARMLESS_WORD.sub("", name))


def redacted(text: str, environment: Mapping[str, str] = os.environ, mark: str = HIDDEN) -> str:
    """Hides what has the form of a secret, and the values of the secret variables of `environment`."""
    own = (value for name, value in environment.items() if suggests_secret(name) and name not in _WORKING_FOLDERS)
    if "://" in text:
        text = _URL_USER.sub(mark, text)
        text = _URL_PARAMETER.sub(lambda found: f"{found[1]}={mark}" if suggests_secret(found[1]) else found[0], text)
    text = _KNOWN_SHAPES.sub(mark, _PEM_BLOCK.sub(lambda found: found[1] + mark, without_values(text, own, mark)))
    lines = text.split("\n")
    return "\n".join(_without_named(line, mark) if _SUSPECT_LINE.search(line.lower()) else line for line in lines)


def without_values(text: str, values: Iterable[str], mark: str = HIDDEN, shortest: int = _SHORTEST_VALUE) -> str:
    """Hides these values wherever they stand. One that could be a size or an address is hidden only after its name."""
    lines = {line.strip() for value in values for line in value.splitlines()}
    for line in sorted(lines, key=len, reverse=True):
        is_figure = _FIGURE.fullmatch(line) and not (line.isdigit() and len(line) > _LONGEST_FIGURE)
        if len(line) >= shortest and not is_figure and not line.startswith("-----") and line not in HIDDEN:
            text = text.replace(line, mark)
    return text


def _without_named(line: str, mark: str) -> str:
    """Hides the values in NAME=x, name: x, "name": "x", name[x], --name x, and 'NAME set by environment to [x]'."""
    parts, done = [], 0
    for named in _NAME_AND_LINK.finditer(line):
        name, link = re.sub(r"[.-]", "_", named["name"]), named["link"]
        if named.start() < done or not suggests_secret(name) or not (value := _VALUE.match(line, named.end())):
            continue
        start, end = value.span(value.lastgroup or 0)
        if link.isspace():
            secret = bool(name.startswith("__") and _CERTAIN_NAME.search(name)) and line[start : start + 1] != "-"
        elif "=" in link or name.isupper():
            secret = is_secret(name, line[start:end]) and name not in _WORKING_FOLDERS
        else:
            secret = bool(_CERTAIN_NAME.search(name))
        if secret and line[start:end].strip(".") and not line.startswith("<hidden", start):
            parts += [line[done:start], mark]
            done = len(line) if name.lower().endswith("cookie") and ":" in link and value["bare"] else end
    return "".join([*parts, line[done:]])


def hide_in_argument(argument: str) -> str:
    """Hides the secret in one word of a command line. There, the value of NAME=VALUE may have spaces."""
    assignment = re.match(r"(?:--[\w-]+=)?\s*(\w[\w.-]*)\s*=(?=.)", argument, re.DOTALL)
    if assignment and is_secret(assignment[1], argument[assignment.end() :]):
        return assignment[0] + HIDDEN
    return redacted(argument)
