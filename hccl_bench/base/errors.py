"""Exit codes, and the errors that end a command with one line and no traceback."""

import re
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum


def printable(text: str) -> str:
    """Returns the text on one line, with nothing that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: repr(found[0])[1:-1], text)


class ExitCode(IntEnum):
    OK = 0
    FINDING = 1
    USAGE = 2
    FAULT = 3
    INTERRUPTED = 130


class Stop(Exception):
    """Ends the command. The message says where the trouble is and what to do."""

    exit_code = ExitCode.FAULT
    shown = False


class UserError(Stop, ValueError):
    """Bad usage or input. A ValueError, so that schemas can attach its place."""

    exit_code = ExitCode.USAGE
    place: tuple[str | int, ...] = ()  # the key or item at fault, within the value being parsed


class Fault(Stop):
    """A rank died or hung, or the results cannot be written."""


def is_own_bug(error: BaseException) -> bool:
    """Says whether this is a slip in our code. Where that calls torch, a release may just lack the call."""
    if not isinstance(error, NameError | AttributeError | TypeError | LookupError) or not error.__traceback__:
        return False
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = getattr(frame.f_globals.get("__spec__"), "name", "")
    calls_torch = module.startswith(("hccl_bench.operations.", "hccl_bench.ranks.worker.backends."))
    return module.startswith("hccl_bench.") and (isinstance(error, NameError) or not calls_torch)


def unknown(kind: str, word: str, known: Iterable[str]) -> UserError:
    """Returns the error for a misspelt name, with the nearest valid one."""
    names = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower()[:100], names, n=1, cutoff=0.5)
    hint = f"did you mean '{names[nearest[0]]}'?" if nearest else f"choose from {', '.join(names.values())}"
    return UserError(f"unknown {kind} {word[:100]!r}; {hint}")
