"""Decides, from what the ranks report, whether one is at fault, and which."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import psutil

from hccl_bench.base.channel import Message
from hccl_bench.base.errors import Fault
from hccl_bench.base.processes import describe_exit
from hccl_bench.base.units import name_ranks
from hccl_bench.launch.detection import Launcher
from hccl_bench.launch.signals import Interrupted
from hccl_bench.measure.ranks import CallError, RankFault

_ERROR_GRACE_SECONDS = 3.0  # for the other ranks to fail too, or for the real cause to show
_SILENT_BEATS = 3


def beat_seconds(timeout: float, world: int) -> float:
    return min(max(timeout / 8, 0.1, world / 2000), 1.5)


class ParentWatch:
    """Notices that the external launcher was killed without killing its ranks."""

    def __init__(self, launcher: Launcher | None) -> None:
        self._name = launcher and launcher.name
        self._parent = launcher and launcher.parent()

    def check(self) -> None:
        if self._parent:
            with contextlib.suppress(psutil.NoSuchProcess):
                if self._parent.is_running() and self._parent.status() != psutil.STATUS_ZOMBIE:
                    return
            raise Fault(f"the launcher ({self._name}) is gone")


@dataclass
class Step:
    """One command, from sending it until every rank has answered."""

    doing: str
    groups: Sequence[Sequence[int]]
    hosts: Mapping[int, str]
    heard: dict[int, float]  # when each running rank last spoke
    timeout: float
    progress_at: float
    pending: set[int] = field(init=False)
    answers: dict[int, Any] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    error_kinds: set[str] = field(default_factory=set)
    positions: dict[int, list[float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.pending = {rank for group in self.groups for rank in group}

    def who(self, ranks: Sequence[int]) -> str:
        hosts = list(dict.fromkeys(self.hosts[rank] for rank in ranks))
        return f"{name_ranks(ranks)} on {', '.join(hosts[:4])}{', ...' if len(hosts) > 4 else ''}"

    def take(self, rank: int, message: Message, now: float) -> None:
        kind = message.get("is")
        if kind == "exit":
            raise RankFault(f"{self.who([rank])} {describe_exit(message['code'])} during {self.doing}")
        if kind == "closed":
            raise Fault(f"{self.who([rank])} is gone (killed, or cut off) during {self.doing}")
        if kind == "signal":
            raise Interrupted(message["number"], f"during {self.doing}, {self.who([rank])} was ")
        self.heard[rank] = now
        if rank not in self.pending:
            return
        if kind == "beat":
            if self.positions.get(rank) != message["position"] and not self.errors:
                self.progress_at = now
            self.positions[rank] = message["position"]
        elif kind in ("answer", "error"):
            self.pending.remove(rank)
            self.progress_at = now
            if kind == "answer":
                self.answers[rank] = message["value"]
            else:
                self.errors[rank] = message["text"]
                self.error_kinds.add(message.get("kind", ""))

    def result(self) -> dict[int, Any]:
        if self.errors:
            raise CallError(self._first_error(), min(self.error_kinds) if len(self.error_kinds) == 1 else "")
        return self.answers

    def check(self, now: float) -> None:
        waited = now - self.progress_at
        if self.errors and waited > _ERROR_GRACE_SECONDS:
            if all(self.error_kinds):  # a refusal of the call, after which torch-npu can leave another rank waiting
                self.result()
            raise RankFault(self._first_error())
        quiet = _SILENT_BEATS * beat_seconds(self.timeout, len(self.hosts))
        if waited <= self.timeout and now - min(self.heard.values(), default=now) <= self.timeout + quiet:
            return
        silent = [rank for rank, at in sorted(self.heard.items()) if now - at > min(quiet, self.timeout)]
        limit = f"no progress for {self.timeout:g} s (--timeout)"
        if silent:
            raise RankFault(f"{self.who(silent)} stopped responding during {self.doing}: {limit}")
        if behind := self._behind():
            raise RankFault(
                f"{self.who(behind)} is stuck during {self.doing}, and the others are waiting for it: {limit}"
            )
        raise RankFault(f"{self.who(sorted(self.pending))} hung in the same call during {self.doing}: {limit}")

    def _behind(self) -> list[int]:
        """The ranks that have come least far, if others have come further."""
        done = (float("inf"),)
        reached = {
            rank: tuple(self.positions.get(rank, (0, 0))[:2]) if rank in self.pending else done
            for group in self.groups
            for rank in group
        }
        least = min(reached.values())
        return sorted(rank for rank, at in reached.items() if at == least) if least < max(reached.values()) else []

    def _first_error(self) -> str:
        rank, text = next(iter(self.errors.items()))
        return f"{self.who([rank])} failed during {self.doing}: {text}"
