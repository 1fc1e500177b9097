"""The ranks' whole errors, as the lead hears of them. torch-npu's watchdog prints its own, and ends the process."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from hccl_bench.base.channel import Message
from hccl_bench.faults.error_codes import LONGEST_ERROR, summary

_WATCHDOG = re.compile(r"got ERROR via HcclGetCommAsyncError|HCCL watchdog thread terminated with exception")


@dataclass
class RankError:
    rank: int
    whole: str
    heard: datetime  # on the lead's clock, since the hosts' clocks may differ
    raised: str = ""  # the short form of an exception; empty if the error was printed

    @property
    def text(self) -> str:
        return self.raised or summary(self.whole)


class ErrorLog:
    def __init__(self) -> None:
        self._errors: list[RankError] = []
        self._last_words: dict[int, RankError | None] = {}  # of the ranks whose watchdog has spoken

    def take_error(self, report: Message) -> None:
        text = str(report["text"])[:LONGEST_ERROR]
        whole = str(report.get("whole") or text)[:LONGEST_ERROR]
        self._errors.append(RankError(int(report["rank"]), whole, datetime.now(), text))

    def take_printed(self, rank: int, lines: list[str]) -> list[str]:
        """Returns the lines to show. Those from the watchdog's error on are kept instead, as every rank has one."""
        starts = (place for place, line in enumerate(lines) if rank in self._last_words or _WATCHDOG.search(line))
        if (start := next(starts, None)) is None:
            return lines
        if not (error := self._last_words.get(rank)):
            self._errors.append(error := RankError(rank, "", datetime.now()))
            self._last_words[rank] = error
        error.whole = (error.whole + "".join(f"{line}\n" for line in lines[start:]))[:LONGEST_ERROR]
        return lines[:start]

    def forget_workers(self, ranks: Iterable[int]) -> None:
        for rank in ranks:
            self._last_words.pop(rank, None)

    def drain(self) -> list[RankError]:
        """Returns the errors since the last call, in the order of their arrival."""
        errors, self._errors, self._last_words = self._errors, [], dict.fromkeys(self._last_words)
        return errors
