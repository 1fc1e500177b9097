"""Turns a soak's rounds into rows, events and messages, and limits how many of them a minute can bring."""

import time
from array import array
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from statistics import median
from typing import Any, NamedTuple

from hccl_bench.base.units import format_ranks, name_ranks, plural
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Result, significant, unmeasured
from hccl_bench.job.observer import Observer
from hccl_bench.measure.trial import CaseSet, Times
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.timing_choice import expansion_of
from hccl_bench.soak.page import clock_time, event_line, format_duration
from hccl_bench.soak.turns import Reports
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.store.soak_log import CasePeriod, Event, Period, curve_key, soak_record
from hccl_bench.timing.estimate import Estimate, estimate
from hccl_bench.timing.soak import Histogram, SoakReport, StallFinder, slowest, timed_calls

_ROUNDS_KEPT = 64


class _Medians(NamedTuple):
    """The figures of one round. Times are in seconds."""

    time: float
    launch: float | None
    by_rank: "array[float]"


@dataclass
class _Counts:
    calls: int = 0
    wrong: int = 0
    stalls: int = 0
    times: Histogram = field(default_factory=Histogram)


class CaseTally:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.total, self._period = _Counts(), _Counts()
        self.first_wrong = self.first_fault = ""
        self._rounds = self._calls_a_round = 0
        self._kept: list[_Medians] = []
        self._stride = 1  # every so many rounds is kept, so that those kept span the whole soak

    def count(self, calls: int = 0, wrong: int = 0, stalls: int = 0) -> None:
        for counts in (self.total, self._period):
            counts.calls += calls
            counts.wrong += wrong
            counts.stalls += stalls

    def add_times(self, reports: Mapping[int, SoakReport]) -> None:
        own = [reports[rank] for rank in self.case.ranks]
        if not (calls := timed_calls(own)):
            return
        own = [replace(report, times=[report.times[call] for call in calls]) for report in own]
        times = slowest(own)
        if self._rounds % self._stride == 0:
            launch = max((median(report.launches) for report in own if report.launches), default=None)
            self._kept.append(_Medians(median(times), launch, array("f", (median(each.times) for each in own))))
        if len(self._kept) == _ROUNDS_KEPT:
            self._kept, self._stride = self._kept[::2], self._stride * 2
        self._rounds, self._calls_a_round = self._rounds + 1, len(times)
        for counts in (self.total, self._period):
            counts.times.add(times)

    def retime(self, case: Case) -> None:
        """Changes the case's timing. The counts of calls are kept, and the times so far are dropped."""
        self.case, self._kept = case, []
        self._rounds, self._stride = 0, 1
        self.total.times, self._period.times = Histogram(), Histogram()

    def end_period(self) -> CasePeriod | None:
        """Ends the period and returns it, or None if the case has made no call in it."""
        period, self._period = self._period, _Counts()
        if not period.calls:
            return None
        return CasePeriod(
            curve=self.case.curve.title(),
            key=curve_key(self.case.curve),
            size_bytes=self.case.size_bytes,
            calls=period.calls,
            wrong=period.wrong,
            stalls=period.stalls,
            median_us=_microseconds(period.times.percentile(50)) if period.times.count else None,
            slowest_us=_microseconds(period.times.percentile(100)) if period.times.count else None,
        )

    def result(self, plan: Plan, expansion: str) -> Result:
        """Returns the row so far."""
        total = self.total
        wrong = self.first_wrong and f"{total.wrong:,} of {total.calls:,} calls; the first {self.first_wrong}"
        if self.first_fault and not wrong:
            return unmeasured(self.case, "failed", self.first_fault)
        if not total.times.count:
            return unmeasured(self.case, "wrong" if wrong else "planned", wrong)
        # The time is the median of all calls, and its interval comes from the rounds that were kept.
        time_us = _microseconds(total.times.percentile(50))
        spread = estimate([[_microseconds(kept.time)] for kept in self._kept])
        times = Times(
            time=Estimate(time_us, spread.low and min(spread.low, time_us), spread.high and max(spread.high, time_us)),
            rounds=self._rounds,
            calls=self._calls_a_round,
            launches=[kept.launch * 1e6 for kept in self._kept if kept.launch is not None],
            by_rank=[_microseconds(median(own)) for own in zip(*(kept.by_rank for kept in self._kept), strict=True)],
            percentile=lambda percent: _microseconds(total.times.percentile(percent)),
        )
        return times.row(self.case, plan, expansion, wrong, checked=True)


def _microseconds(seconds: float) -> float:
    return significant(max(seconds * 1e6, 1e-3), 4)


EVENTS_A_MINUTE = 10  # of wrong results, and of stalls; the rest are only counted
_HOSTS_NAMED = 4
_MOST_PERIODS = 1000  # of the longest length, however long the soak


def _after(elapsed: float, share: float, least: float, most: float) -> float:
    """Returns when a periodic task is next due. The wait is a `share` of the time so far, within the two limits."""
    return elapsed + min(max(elapsed * share, least), most)


class SoakDiary:
    """A soak with its `own_plan` is part of another kind of run, and so leaves that run's rows as they are."""

    def __init__(
        self,
        writer: RunWriter,
        seconds: float,
        observer: Observer,
        clock: Callable[[], float] = time.monotonic,
        own_plan: Plan | None = None,
    ) -> None:
        self._plan, self._keeps_rows = own_plan or writer.plan, own_plan is None
        self._writer, self._seconds, self._observer, self._clock = writer, seconds, observer, clock
        self._tallies = {case.key: CaseTally(case) for case in self._plan.cases}
        self._finders = {key: StallFinder() for key in self._tallies}
        self._last_fault = ""  # since the last round
        self._minute = 0
        self._listed: Counter[str] = Counter()  # this minute's events, by kind
        self.begin()

    def begin(self) -> None:
        self._began = self._clock()
        self._period_due, self._rows_due, self._progress_due = 1.0, 5.0, 5.0

    def checked(self, case_set: CaseSet, reports: Reports, warmup: bool) -> None:
        self._last_fault = ""
        for case in case_set:
            self._tallies[case.key].count(calls=len(reports[case.ranks[0]].times))
            self._note_wrong(case, reports)
            if not warmup:
                self._tallies[case.key].add_times(reports)
        if not warmup:
            self._note_stalls(case_set, reports)
        self._write_what_is_due()

    def retimed(self, old: CaseSet, new: CaseSet) -> None:
        for before, case in zip(old, new, strict=True):
            self._tallies[case.key] = self._tallies.pop(before.key)
            self._tallies[case.key].retime(case)
            self._finders[case.key] = StallFinder()

    def ended(self, rows: Sequence[Result]) -> None:
        """Records the cases that the loop has ended after a fault."""
        if rows[0].status != "failed":
            if self._keeps_rows:
                self._writer.record(rows)
            for row in rows:
                del self._tallies[row.key]
            return
        event = Event(at=_now(), kind="fault", **_about(rows[0]), detail=rows[0].reason)
        if event.detail != self._last_fault:  # one fault may end many cases
            self._writer.append(soak_record(event))
        self._last_fault = event.detail
        for row in rows:
            tally = self._tallies[row.key]
            tally.first_fault = tally.first_fault or f"at {clock_time(event.at)}, {row.reason}"
        self._write_rows([self._tallies[row.key] for row in rows])

    def close(self) -> None:
        self._write_period()
        self._write_rows(list(self._tallies.values()))

    def _elapsed(self) -> float:
        return self._clock() - self._began

    def _note_wrong(self, case: Case, reports: Reports) -> None:
        tally = self._tallies[case.key]
        by_call: dict[int, dict[int, str]] = {}
        for rank in case.ranks:
            for call, mismatch in reports[rank].wrong:
                by_call.setdefault(call, {})[rank] = mismatch
        tally.count(wrong=len(by_call))
        for call, mismatches in sorted(by_call.items()):
            at, detail = _time_of(call, reports), mismatches[min(mismatches)]
            first = not tally.first_wrong
            if first:
                tally.first_wrong = f"at {clock_time(at)}, {name_ranks(mismatches)}: {detail}"
                self._write_rows([tally])
            if self._has_room("wrong") or first:
                self._list(Event(at=at, kind="wrong", **_about(case), detail=detail, **self._who(list(mismatches))))

    def _note_stalls(self, case_set: CaseSet, reports: Reports) -> None:
        for stall in self._finders[case_set[0].key].find(reports):
            times = {rank: report.times[stall.call] for rank, report in reports.items()}
            concerned = stall.late[0] if stall.late else max(times, key=times.__getitem__)
            case = next(case for case in case_set if concerned in case.ranks)
            self._tallies[case.key].count(stalls=1)
            if self._has_room("stall"):
                event = Event(
                    at=_time_of(stall.call, reports),
                    kind="stall",
                    **_about(case),
                    stall_us=significant(stall.seconds * 1e6, 4),
                    usual_us=significant(stall.usual * 1e6, 4),
                    **self._who(stall.late),
                )
                self._list(event)

    def _who(self, ranks: list[int]) -> Mapping[str, Any]:
        hosts = list(dict.fromkeys(self._plan.location_of[rank].host for rank in ranks))
        shown = hosts if len(hosts) <= _HOSTS_NAMED else [*hosts[:_HOSTS_NAMED], "..."]
        return {"ranks": format_ranks(ranks), "hosts": ", ".join(shown)}

    def _has_room(self, kind: str) -> bool:
        if (minute := int(self._elapsed() // 60)) != self._minute:
            self._minute, self._listed = minute, Counter()
        self._listed[kind] += 1
        return self._listed[kind] <= EVENTS_A_MINUTE

    def _list(self, event: Event) -> None:
        self._writer.append(soak_record(event))
        self._observer.say(event_line(event))

    def _write_what_is_due(self) -> None:
        elapsed = self._elapsed()
        if elapsed >= self._period_due:
            self._period_due = _after(elapsed, 1 / 30, 1, max(30, self._seconds / _MOST_PERIODS))
            self._write_period()
        if elapsed >= self._rows_due:  # for a soak that is killed, and cannot write its last rows
            self._rows_due = _after(elapsed, 1, 5, 600)
            self._write_rows(list(self._tallies.values()))
        if elapsed >= self._progress_due:
            self._progress_due = _after(elapsed, 1, 5, 60)
            totals = [tally.total for tally in self._tallies.values()]
            self._observer.say(
                f"{format_duration(elapsed)} of {format_duration(self._seconds)}: "
                f"{plural(sum(each.calls for each in totals), 'call')} checked, "
                f"{sum(each.wrong for each in totals):,} wrong, {plural(sum(each.stalls for each in totals), 'stall')}"
            )

    def _write_period(self) -> None:
        if cases := [period for tally in self._tallies.values() if (period := tally.end_period())]:
            self._writer.append(soak_record(Period(at=_now(), seconds=round(self._elapsed(), 3), cases=cases)))

    def _write_rows(self, tallies: Sequence[CaseTally]) -> None:
        if not self._keeps_rows:
            return
        plan, settings = self._plan, self._writer.run_record.settings or {}
        rows = [each.result(plan, expansion_of(each.case, plan.family, settings, plan.versions)) for each in tallies]
        self._writer.revise(rows)


def _about(case: Case) -> Mapping[str, Any]:
    return {"case": case.title(), "key": curve_key(case.curve), "size_bytes": case.size_bytes}


def _now() -> datetime:
    return datetime.now().astimezone()


def _time_of(call: int, reports: Reports) -> datetime:
    """Returns when a call ended. It counts back from the round's end, so the hosts' clocks need not agree."""
    return _now() - timedelta(seconds=sum(reports[min(reports)].cycles[call + 1 :]))
