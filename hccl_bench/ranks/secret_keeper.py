"""Stands between the loop and the ranks, so that only the workers ever hold a swept secret."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hccl_bench.base.errors import Fault
from hccl_bench.measure.ranks import Ranks
from hccl_bench.plan.env_axis import Secrets


class SecretKeeper:
    def __init__(self, ranks: Ranks, secrets: Secrets) -> None:
        self._ranks, self._secrets = ranks, secrets
        self.scratch = ranks.scratch

    def start(self, env: Mapping[str, str]) -> None:
        with self._scrubbing():
            self._ranks.start({name: self._secrets.reveal(name, value) for name, value in env.items()})

    def stop(self, gently: bool = True) -> None:
        self._ranks.stop(gently)

    def ask(self, groups: Sequence[Sequence[int]], doing: str, command: str, /, **arguments: Any) -> dict[int, Any]:
        with self._scrubbing():
            return self._ranks.ask(groups, doing, command, **arguments)

    @contextlib.contextmanager
    def _scrubbing(self) -> Iterator[None]:
        """A library may quote a setting in its error, which becomes a row's reason."""
        try:
            yield
        except Fault as fault:
            fault.args = (self._secrets.scrub(str(fault)),)
            raise
