"""Removes the verdicts that a command is about to replace, so that no way of ending can leave an old PASS.

This happens before the command line is parsed, because a usage error is one of those ways. Every rank does it,
because the rank that never starts may be rank 0.
"""

import os
import signal
from collections.abc import Sequence
from pathlib import Path

# The commands that can write a verdict, with their spellings of --output. `report` writes that of a soak.
_OUTPUT_FLAGS = {
    **dict.fromkeys(("accept", "compare", "diagnose", "history", "report"), ("--output", "-o")),
    "tune": ("--output",),  # its -o is --op
}
_HOST_LISTS = ("--good-hosts", "--bad-hosts")  # of accept and diagnose; they may have any name
_NO_VERDICT = {"-h", "--help", "--dry-run", "--from"}


def withdraw_old_verdicts(arguments: Sequence[str]) -> None:
    """Leaves alone a file that is no verdict: one with another ending, an input, or a part of stored results."""
    command = arguments[0] if arguments else ""
    outputs, others = _split(arguments[1:], _OUTPUT_FLAGS.get(command, ()))
    lists, others = _split(others, _HOST_LISTS if command in ("accept", "diagnose") else ())
    if not any(map(os.path.isfile, outputs + lists)) or _NO_VERDICT.intersection(others):
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        from hccl_bench.job.destinations import real_path, stored_in, withdraw

        inputs = {real_path(Path(word)) for word in others if word}
        for path in map(Path, [*lists, *(name for name in outputs if _holds_verdict(Path(name), command))]):
            if real_path(path) not in inputs and not stored_in(path):
                withdraw(path)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _split(arguments: Sequence[str], flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the values of these flags, and the other words."""
    outputs, others, words = [], [], iter(arguments)
    for word in words:
        flag, joined, value = word.partition("=") if word.startswith("--") else (word, "", "")
        if flag in flags:
            outputs.append(value if joined else next(words, ""))
        elif word[:2] in flags:  # as in -oFILE
            outputs.append(word[2:])
        else:
            others += [flag, value] if joined else [word]
    return outputs, others


def _holds_verdict(path: Path, command: str) -> bool:
    from hccl_bench.documents.formats import DOCUMENT_FORMATS
    from hccl_bench.job.destinations import SETTINGS_HEADER

    if path.suffix.lower() in DOCUMENT_FORMATS:
        return True
    if command != "tune" or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:  # recommended settings may have any name
        return file.read(len(SETTINGS_HEADER)) == SETTINGS_HEADER.encode()
