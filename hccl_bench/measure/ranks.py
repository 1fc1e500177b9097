"""How the lead talks to the ranks: commands, scripts of commands, and the faults that can answer them."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from hccl_bench.base.errors import Fault

UNSUPPORTED, NOT_CAPTURABLE = "unsupported", "not capturable"


class NotCapturable(Exception):
    """The call works, but not inside a graph."""


class RankFault(Fault):
    """A rank died, stopped or is stuck. The workers are no longer usable."""


class CallError(RankFault):
    """Every rank answered, and some with an error. `kind` is set if all of those errors are of one known kind."""

    def __init__(self, text: str, kind: str = "") -> None:
        super().__init__(text)
        self.kind = kind


class Ranks(Protocol):
    scratch: str  # a folder name that every rank may use, removed when the workers stop

    def start(self, env: Mapping[str, str]) -> None:
        """Starts fresh, connected workers with these further settings."""

    def stop(self, gently: bool = True) -> None: ...

    def ask(self, groups: Sequence[Sequence[int]], doing: str, command: str, /, **arguments: Any) -> dict[int, Any]:
        """Sends one command to the groups' ranks, and returns their answers by rank."""


class Command(NamedTuple):
    doing: str  # for messages
    name: str  # a method of the worker's `Commands`
    arguments: Mapping[str, Any] = {}
    groups: Sequence[Sequence[int]] | None = None  # if not all the ranks of the script


Answers = dict[int, Any]  # by rank
Value = TypeVar("Value")
# A script yields commands and is sent their answers. So one can run alone, or many at once on different groups.
Script = Generator[Command, Answers, Value]


def run_alone(script: Script[Value], ranks: Ranks, everyone: Sequence[int]) -> Value:
    """Runs a script to its end. A command's fault is raised inside the script, which may handle it."""
    try:
        command = next(script)
        while True:
            try:
                answers = ranks.ask(command.groups or [everyone], command.doing, command.name, **command.arguments)
            except RankFault as fault:
                command = script.throw(fault)
            else:
                command = script.send(answers)
    except StopIteration as ended:
        value: Value = ended.value
        return value
