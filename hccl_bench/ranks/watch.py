"""Decides, from what the ranks report, whether one is at fault, and which."""

import contextlib
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import psutil

from hccl_bench.base.channel import Message
from hccl_bench.base.errors import Fault
from hccl_bench.base.units import name_ranks
from hccl_bench.faults.error_codes import waited_in_call
from hccl_bench.faults.explanation import first_rank
from hccl_bench.measure.ranks import CallError, RankFault
from hccl_bench.ranks.deadline import Deadline
from hccl_bench.ranks.launchers.detection import Launcher
from hccl_bench.ranks.signals import Interrupted, raise_lost_signal
from hccl_bench.ranks.supervisor.host_answers import values_in

SILENT_BEATS = 3
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)  # what a wrong message raises
_ERROR_GRACE_SECONDS = 3.0  # for the other ranks to fail too, or for the real cause to show


def beat_seconds(timeout: float, supervisors: int) -> float:
    return min(max(timeout / 8, 0.1, supervisors / 2000), 1.5)


def list_hosts(hosts: Sequence[str], most: int = 4) -> str:
    return f"{', '.join(hosts[:most])}{', ...' if len(hosts) > most else ''}"


def name_with_hosts(ranks: Sequence[int], hosts: Mapping[int, str]) -> str:
    return f"{name_ranks(ranks)} on {list_hosts(list(dict.fromkeys(hosts[rank] for rank in ranks)))}"


def interruption_from(message: Message, where: str) -> Interrupted | None:
    """The error for a follower's report that it got a signal."""
    known = message.get("is") == "signal" and message.get("signal") in list(signal.Signals)
    return Interrupted(message["signal"], where) if known else None


class ParentWatch:
    """Notices that this process must end: it got a signal, its time is up, or its launcher was killed."""

    def __init__(self, launcher: Launcher | None, deadline: Deadline | None = None) -> None:
        self.deadline = deadline or Deadline()
        self._name = launcher and launcher.name
        self._parent = launcher and launcher.parent()

    def check(self) -> None:
        raise_lost_signal()
        self.deadline.check()
        if self._parent:
            with contextlib.suppress(psutil.NoSuchProcess):
                if self._parent.is_running() and self._parent.status() != psutil.STATUS_ZOMBIE:
                    return
            raise Fault(f"the launcher ({self._name}) is gone")


@dataclass(eq=False)
class PendingCommand:
    """One command to some ranks, from sending it until all have answered or one is at fault.

    After a fault, `kind` is one of these, and `blamed` has the ranks that it speaks of:

        error   the rank whose error arrived first       silent  the ranks that stopped responding
        exit    the rank whose worker ended              stuck   the ranks that came least far
        gone    the ranks of a supervisor that ended     hang    all ranks, which wait in the same call
    """

    number: int
    doing: str
    ranks: Mapping[int, Sequence[int]]  # by supervisor
    hosts: Mapping[int, str]  # by rank
    timeout: float
    progress_at: float
    whole_job: bool = False  # a fault of any other rank ends it too
    apart: bool = False  # the ranks do not wait for each other, so one's fault is only its entry in `errors`
    answers: dict[int, Any] = field(default_factory=dict)
    errors: dict[int, Message] = field(default_factory=dict)  # in order of arrival, with `text`, `kind` and `at`
    positions: dict[int, list[float]] = field(default_factory=dict)
    fault: Fault | None = None
    kind: str = ""
    blamed: Sequence[int] = ()

    def __post_init__(self) -> None:
        self._count = sum(map(len, self.ranks.values()))

    @property
    def done(self) -> bool:
        return self.fault is not None or len(self.answers) + len(self.errors) >= self._count

    def failure(self) -> Fault | None:
        """What went wrong, once it is done."""
        if self.errors and not self.fault:
            self._blame_first_error(self._call_error())
        return self.fault

    def result(self) -> dict[int, Any]:
        """The answers by rank, once it is done. It raises the failure, if there was one."""
        if fault := self.failure():
            raise fault
        return self.answers

    def pending(self) -> list[int]:
        asked = (rank for ranks in self.ranks.values() for rank in ranks)
        return sorted(rank for rank in asked if rank not in self.answers and rank not in self.errors)

    def blame(self, ranks: Sequence[int], kind: str, what: str, who: str = "") -> None:
        if self.apart:
            self.errors |= {rank: {"text": f"it {what}", "kind": kind} for rank in ranks if rank not in self.errors}
            for rank in ranks:
                self.answers.pop(rank, None)
        elif not self.done:
            text = f"{who or name_with_hosts(ranks, self.hosts)} {what}"
            self.blamed, self.kind, self.fault = ranks, kind, Fault(text) if kind == "gone" else RankFault(text)

    def _blame_first_error(self, fault: Fault) -> None:
        self.blamed, self.kind, self.fault = [self._first_rank()], "error", fault

    def take_answers(self, supervisor: int, report: Message, now: float) -> None:
        self.answers.update(zip(report.get("ranks") or self.ranks[supervisor], values_in(report), strict=True))
        for rank in self.errors if self.apart else ():  # an answer that comes after its rank was blamed
            self.answers.pop(rank, None)
        self.progress_at = now

    def take_error(self, report: Message, now: float) -> None:
        if report["rank"] not in self.hosts:
            raise KeyError(report["rank"])
        self.errors[report["rank"]] = report | {"text": str(report["text"]), "kind": str(report.get("kind", ""))}
        self.progress_at = now

    def take_position(self, rank: int, position: list[float], now: float) -> None:
        if self.positions.get(rank) != position and (self.apart or not self.errors):
            self.progress_at = now
        self.positions[rank] = position

    def check(self, now: float, silent: Mapping[int, float], quiet: float) -> None:
        """`silent` has the seconds since each rank last spoke, for those where that is more than `quiet`."""
        waited = now - self.progress_at
        limit = f"no progress for {self.timeout:g} s (--timeout)"
        if self.errors and waited > _ERROR_GRACE_SECONDS and not self.apart:
            if all(waited_in_call(error["text"]) for error in self.errors.values()):
                # HCCL's time-out ends before ours, on the ranks that wait. The cause lies with the others.
                kind, what = ("silent", "stopped responding") if silent else ("stuck", "is stuck")
                self.blame(sorted(silent) or self._behind(), kind, f"{what} during {self.doing}")
                return
            # After a refusal of the call, torch-npu can leave another rank waiting.
            refused = all(error["kind"] for error in self.errors.values())
            self._blame_first_error(self._call_error() if refused else RankFault(self._first_error()))
        elif self.apart and waited > self.timeout:
            self.blame(self.pending(), "hang", f"hung during {self.doing}: {limit}")
        elif waited <= self.timeout and max(silent.values(), default=0) <= self.timeout + quiet:
            return
        elif silent:
            self.blame(sorted(silent), "silent", f"stopped responding during {self.doing}: {limit}")
        elif behind := self._behind():
            self.blame(behind, "stuck", f"is stuck during {self.doing}, and the others are waiting for it: {limit}")
        else:
            self.blame(self.pending(), "hang", f"hung in the same call during {self.doing}: {limit}")

    def _behind(self) -> list[int]:
        """The ranks that have come least far, if others have come further."""
        reached = {rank: tuple(self.positions.get(rank, (0, 0))[:2]) for rank in self.pending()}
        least = min(reached.values())
        others_are_further = len(reached) < self._count or least < max(reached.values())
        return [rank for rank, at in reached.items() if at == least] if others_are_further else []

    def _call_error(self) -> CallError:
        kinds = {error["kind"] for error in self.errors.values()}
        return CallError(self._first_error(), min(kinds) if len(kinds) == 1 else "")

    def _first_rank(self) -> int:
        return first_rank({rank: error["text"] for rank, error in self.errors.items()})

    def _first_error(self) -> str:
        rank = self._first_rank()
        return f"{name_with_hosts([rank], self.hosts)} failed during {self.doing}: {self.errors[rank]['text']}"
