"""The ranks as the loop sees them. Launchers provide this; so can a test, with any clock it likes."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from hccl_bench.base.errors import Fault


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
        """Start fresh, connected workers with these further settings."""

    def stop(self, gently: bool = True) -> None: ...

    def ask(self, groups: Sequence[Sequence[int]], doing: str, command: str, /, **arguments: Any) -> dict[int, Any]:
        """Sends one command to the groups' ranks, and returns their answers by rank."""
