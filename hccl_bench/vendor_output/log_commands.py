"""Reads an echoed command line as a shell would."""

import re
import shlex
from dataclasses import dataclass, field
from itertools import groupby, pairwise, takewhile

from hccl_bench.operations.collectives import match_collective

_PROGRAM = re.compile(r"(?<![a-z_])([a-z_]+_(?:test|perf))(?:_mpi)?(?![\w/.\]-])")
# A program that we do not know counts only where it announces itself, or is given sizes to test.
_ANNOUNCED = re.compile(r"test starting: (?:\S*/)?(\w+_(?:test|perf)\w*)")
_GIVEN_SIZES = re.compile(
    r"(?<![\w.-])(\w+_(?:test|perf)(?:_mpi)?)(?: -[\w-]+(?:[ =][^ -]\S*)?){0,30}? (?:-[be] ?[\d$]|--m(?:in|ax)bytes)"
)
_WRAPPER = re.compile(r"ccl|^run_")  # as in nccl_test and run_perf, which name no operation
_LAUNCHER = re.compile(r"mpirun|mpiexec|srun")
_OPTION = re.compile(r"(--[\w-]+|-np|-\w)=?(.*)")
# Only settings that tune a collective, so that no secret reaches a label.
_SETTING = re.compile(
    r"\b([HNR]CCL_\w{0,40}(?:ALGO|PROTO|BUFFSIZE|MODE|DETERMINISTIC|CHANNELS|CTAS|ABLE|LEVEL|THRESHOLD))="
    r"(.*?)(?=,\w+=|$)"
)


@dataclass(frozen=True)
class Command:
    program: str = ""
    options: dict[str, str] = field(default_factory=dict)
    ranks: int | None = None
    settings: dict[str, str] = field(default_factory=dict)
    complete: bool = False  # all its options are in sight, so the others kept their defaults

    @property
    def is_unknown(self) -> bool:
        return bool(self.program) and not match_collective(self.program)

    def option(self, short: str, long: str) -> str | None:
        return self.options.get(short) or self.options.get(long)


def is_variable(word: str) -> bool:
    return any(sign in word for sign in "$`{")


def unknown_program_in(text: str) -> str:
    """Returns the test program that this line starts, for a line in which `program_in` finds no known one."""
    found = _ANNOUNCED.search(text) or _GIVEN_SIZES.search(text)
    return found[1][:100] if found and not _WRAPPER.search(found[1]) else ""


def program_in(text: str) -> str:
    return next((name for name in _PROGRAM.findall(text) if match_collective(name)), "")


def settings_in(words: list[str]) -> dict[str, str]:
    return {name: value for word in words for name, value in _SETTING.findall(word)}


def shell_words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars="|;&<>")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:  # an apostrophe in the prose around the command
        return shell_words(re.sub(r"['\"\\]", "", line))


def parse_command(line: str) -> Command | None:
    """Returns the first command on the line that runs a test program, or None if it only mentions one."""
    if " -" not in line and not _LAUNCHER.search(line):
        return None
    # The script of `bash -c` is one word.
    words = [part for word in shell_words(line) for part in (shell_words(word) if program_in(word) else [word])]
    before: list[str] = []
    for _, group in groupby(words, key=lambda word: word in ("|", "|&", "||", "&", "&&", ";")):
        simple = list(group)
        for at, word in enumerate(simple):
            if not (program := program_in(word)):
                continue
            arguments = list(takewhile(lambda word: not word.startswith("#"), simple[at + 1 :]))
            launcher = [i for i, word in enumerate(simple[:at]) if _LAUNCHER.search(word)]
            if not (launcher or "".join(arguments[:1]).startswith("-")):
                break
            started = _options(simple[launcher[-1] : at]) if launcher else []
            counts = [n for name, n in started if name in ("-n", "-np", "--np", "--ntasks") and n.isdecimal()]
            hidden = any(
                (is_variable(word) or word == "...") and not previous.startswith(("-", ">", "&>"))
                for previous, word in pairwise(["", *arguments])
            )
            ranks = int(counts[-1][:10]) if counts else None
            return Command(program, dict(_options(arguments)), ranks, settings_in(before + simple[:at]), not hidden)
        before += simple
    return None


def _options(words: list[str]) -> list[tuple[str, str]]:
    found = ((_OPTION.fullmatch(word), following) for word, following in pairwise([*words, ""]))
    return [(option[1], option[2] or following) for option, following in found if option]
