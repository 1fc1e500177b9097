"""Decides, from what the ranks report, whether one is at fault, and which."""

import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import psutil

from hccl_bench.base.errors import Fault, Stop, printable
from hccl_bench.base.units import name_ranks
from hccl_bench.faults.error_codes import is_waiting, waited_in_call
from hccl_bench.faults.explanation import first_rank
from hccl_bench.measure.ranks import CallError, RankFault
from hccl_bench.ranks.deadline import Deadline, DeadlineReached
from hccl_bench.ranks.launchers.detection import SSH, Launcher
from hccl_bench.ranks.launchers.ssh import require_connection
from hccl_bench.ranks.messages import Crashed, Error, Signalled
from hccl_bench.ranks.signals import Interrupted, raise_lost_signal
from hccl_bench.ranks.timeouts import TIMEOUTS

FailureKind = Literal["error", "exit", "gone", "start", "silent", "stuck", "hang", "deadline"]


def list_hosts(hosts: Sequence[str], most: int = 4) -> str:
    return f"{', '.join(hosts[:most])}{', ...' if len(hosts) > most else ''}"


def name_with_hosts(ranks: Sequence[int], hosts: Mapping[int, str]) -> str:
    return f"{name_ranks(ranks)} on {list_hosts(list(dict.fromkeys(hosts[rank] for rank in ranks)))}"


def own_bug(who: str, what: str) -> Fault:
    return Fault(f"{who} met a bug in hccl-bench ({printable(what[:200])}); no host is at fault, so please report it")


def stop_for(report: Signalled | Crashed, who: str, when: str = "") -> Stop:
    """Returns the error that ends the job when a follower says that it is leaving."""
    if isinstance(report, Crashed):
        return own_bug(who, report.text)
    return Interrupted(report.signal, f"{when}{who} was ")


def only_waited(errors: Iterable[str]) -> bool:
    """Says whether these ranks failed only because another made no call. HCCL's time-out ends before ours."""
    texts = list(errors)
    return any(map(waited_in_call, texts)) and all(map(is_waiting, texts))


class ParentWatch:
    """Notices that this process must end: it got a signal, its time is up, or its launcher was killed."""

    def __init__(self, launcher: Launcher | None, deadline: Deadline | None = None) -> None:
        self.deadline = deadline or Deadline()
        self._name = launcher and launcher.name
        self._parent = launcher and launcher.parent()
        self._started_by_ssh = bool(launcher and launcher.name == SSH and launcher.rank)

    def check(self) -> None:
        raise_lost_signal()
        self.deadline.check()
        if self._started_by_ssh:
            require_connection()
        if self._parent:
            with contextlib.suppress(psutil.NoSuchProcess):
                if self._parent.is_running() and self._parent.status() != psutil.STATUS_ZOMBIE:
                    return
            raise Fault(f"the launcher ({self._name}) is gone")


@dataclass(frozen=True)
class Failure:
    """What went wrong in one group of ranks, or in the whole job. Its `kind` says which ranks are `blamed`:

    error   the rank whose error came first          silent    the ranks that stopped responding
    exit    the rank whose worker ended              stuck     the ranks that came least far
    gone    the ranks of a supervisor that ended     hang      all ranks, which wait in the same call
    start   the ranks whose workers cannot start     deadline  none
    """

    kind: FailureKind
    text: str
    ranks: Sequence[int]
    blamed: Sequence[int] = ()
    errors: Mapping[int, str] = field(default_factory=dict)  # by rank, the first to arrive first
    error_kind: str | None = None  # set if the call itself failed, as for a CallError
    seconds: float = 0.0  # for which the ranks were waited for
    cause: str = ""  # with what to do, if the errors and logs tell
    suspects: Sequence[int] = ()  # the ranks that those point at

    @property
    def is_hang(self) -> bool:
        return self.kind in ("silent", "stuck", "hang", "deadline")

    def as_error(self) -> Fault:
        """The measuring loop can outlive a RankFault, but not a lost host or the deadline."""
        if self.kind in ("gone", "deadline"):
            return Fault(self.text) if self.kind == "gone" else DeadlineReached(self.text)
        return RankFault(self.text) if self.error_kind is None else CallError(self.text, self.error_kind)


@dataclass(eq=False)
class PendingCommand:
    """One command to some ranks, from sending it until all have answered or one is at fault."""

    number: int
    doing: str
    ranks: Mapping[int, list[int]]  # by supervisor
    hosts: Mapping[int, str]  # by rank
    timeout: float
    timeout_source: str  # for messages, if the user can change it
    sent_at: float
    whole_job: bool = False  # a fault of any other rank ends it too
    apart: bool = False  # the ranks do not wait for each other, so one's fault is only its entry in `errors`
    answers: dict[int, Any] = field(default_factory=dict)
    errors: dict[int, Error] = field(default_factory=dict)  # in order of arrival
    positions: dict[int, list[float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.progress_at = self.sent_at
        self._count = sum(map(len, self.ranks.values()))
        self._failure: Failure | None = None

    @property
    def done(self) -> bool:
        return self._failure is not None or len(self.answers) + len(self.errors) >= self._count

    def failure(self) -> Failure | None:
        """Returns what went wrong, once it is done."""
        if self.errors and not self._failure:
            self._blame_first_error(call_failed=True)
        return self._failure

    def pending(self) -> list[int]:
        asked = (rank for ranks in self.ranks.values() for rank in ranks)
        return sorted(rank for rank in asked if rank not in self.answers and rank not in self.errors)

    def blame(self, ranks: Sequence[int], kind: FailureKind, what: str, who: str = "") -> None:
        if self.apart:
            for rank in ranks:
                self.errors.setdefault(rank, Error(self.number, rank, f"it {what}", kind=kind))
                self.answers.pop(rank, None)
        elif not self.done:
            self._fail(kind, f"{who or name_with_hosts(ranks, self.hosts)} {what}", ranks)

    def take_answers(self, answers: Iterable[tuple[int, Any]], now: float) -> None:
        self.answers.update(answers)
        for rank in self.errors if self.apart else ():  # an answer that comes after its rank was blamed
            self.answers.pop(rank, None)
        self.progress_at = now

    def take_error(self, error: Error, now: float) -> None:
        self.errors[error.rank], self.progress_at = error, now

    def take_position(self, rank: int, position: list[float], now: float) -> None:
        if self.positions.get(rank) != position and (self.apart or not self.errors):
            self.progress_at = now
        self.positions[rank] = position

    def check(self, now: float, silent: Mapping[int, float], quiet: float) -> None:
        """Blames ranks if the wait is too long. `silent` has the seconds of silence that are longer than `quiet`."""
        waited = now - self.progress_at
        limit = f"no progress for {round(self.timeout, 1):g} s{self.timeout_source and f' ({self.timeout_source})'}"
        if self.errors and waited > TIMEOUTS.error_grace and not self.apart:
            if not only_waited(error.text for error in self.errors.values()):
                # After a refusal of the call, torch-npu can leave another rank waiting.
                self._blame_first_error(call_failed=all(error.kind for error in self.errors.values()))
            elif silent:
                self.blame(sorted(silent), "silent", f"stopped responding during {self.doing}")
            else:
                self.blame(self._behind(), "stuck", f"is stuck during {self.doing}")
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
        """Returns the ranks that have come least far, if others have come further."""
        reached = {rank: tuple(self.positions.get(rank, (0, 0))[:2]) for rank in self.pending()}
        least = min(reached.values())
        others_are_further = len(reached) < self._count or least < max(reached.values())
        return [rank for rank, at in reached.items() if at == least] if others_are_further else []

    def _blame_first_error(self, call_failed: bool) -> None:
        rank = first_rank({rank: error.text for rank, error in self.errors.items()})
        kinds = {error.kind for error in self.errors.values()}
        text = f"{name_with_hosts([rank], self.hosts)} failed during {self.doing}: {self.errors[rank].text}"
        self._fail("error", text, [rank], (min(kinds) if len(kinds) == 1 else "") if call_failed else None)

    def _fail(self, kind: FailureKind, text: str, blamed: Sequence[int], error_kind: str | None = None) -> None:
        asked = [rank for ranks in self.ranks.values() for rank in ranks]
        errors = {rank: error.text for rank, error in self.errors.items()}
        seconds = min(time.monotonic() - self.sent_at, self.timeout)
        self._failure = Failure(kind, text, asked, blamed, errors, error_kind, seconds)
