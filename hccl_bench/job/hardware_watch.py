"""Has every host ask npu-smi and hccn_tool before and after a run, and stores what they show."""

import contextlib
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import takewhile

from pydantic import TypeAdapter, ValidationError

from hccl_bench.base.errors import ExitCode
from hccl_bench.base.files import write_atomically
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Result, unmeasured
from hccl_bench.faults.hardware_text import by_place, cause_text, event_sentences, unchecked_lines
from hccl_bench.faults.health_events import Place, host_hardware, merged, run_events, state_events, stops, updated
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.servers import needs_roce_ports
from hccl_bench.hardware.tools.inspection import tool_timeout
from hccl_bench.hardware.tools.readings import HostReading
from hccl_bench.job.start import Job
from hccl_bench.plan.env_axis import env_values
from hccl_bench.ranks.rendezvous.joined_ranks import JoinedRanks
from hccl_bench.ranks.timeouts import TIMEOUTS
from hccl_bench.store.evidence_file import HARDWARE_FOLDER, pack_evidence
from hccl_bench.store.hardware_record import HardwareRecord, HealthEvent, HostHardware, Unchecked
from hccl_bench.store.kinds import ACCEPT, DOCTOR
from hccl_bench.store.run_writer import RunWriter

_ANSWER_SECONDS = 1.0  # for a host's answer to travel
_LEAD_SECONDS_PER_DEVICE = 0.0002  # to check, judge and store a reading
_FRESH_SECONDS = 30.0  # faults that follow each other so closely share one look
_VERBATIM_HOSTS = 128  # in a larger job, only what was read is sent to the lead
_MOST_NOTES = 1000  # in run.json; the readings beside it have every counter
_MOST_SAID = 4


def read_hosts(
    ranks: JoinedRanks, family: str, limit: float, again: bool = False, verbatim: bool = False
) -> dict[str, HostReading | None]:
    """Has every host that came ask its tools for at most `limit` seconds. A host that gives no reading has None."""
    arguments = {"family": family, "limit": limit, "again": again, "verbatim": verbatim}
    answers, checker = ranks.ask_hosts("hardware", limit + _ANSWER_SECONDS, **arguments), TypeAdapter(HostReading)
    readings: dict[str, HostReading | None] = dict.fromkeys(answers)
    for host, answer in answers.items():
        with contextlib.suppress(ValidationError):
            readings[host] = checker.validate_python(answer.value)
    return readings


class HardwareWatch:
    """Asks the tools on hccl only. A run that does not call `look_before` has them asked only after a fault."""

    def __init__(self, job: Job, writer: RunWriter) -> None:
        self._job, self._writer = job, writer
        self._active = job.inventory.traits.ascend and writer.run_record.kind != DOCTOR.name
        self._tool_seconds = tool_timeout() if self._active else 0.0
        self.events: list[HealthEvent] = []
        self._needed: set[Place] = set()
        self._before: dict[str, HostReading] = {}
        self._after: dict[str, HostReading] = {}
        self._missed: dict[str, str] = {}  # why each host missed a look
        self._watching = self._ended = False
        self._began = time.monotonic()
        self._looked_at: float | None = None

    def look_before(self, cases: Iterable[Case], all_together: bool = False) -> None:
        """Begins the watch. A RoCE port counts if a case needs it or, with `all_together`, a group of all ranks."""
        if not self._active:
            return
        self._watching = True
        self._need(cases, all_together)
        self._before = self._ask("before", again=False)
        self._store(self._state(self._before))
        for line in self._lines(self.events):
            self._job.observer.warn(line)

    def look_after(self, faulted: bool = False) -> None:
        """Ends the watch. Later calls do nothing."""
        if self._ended or not self._active:
            return
        self._ended = True
        if self._watching:
            self._look_again()
        elif faulted and self._looked_at is None:
            for line in self.after_fault(()):
                self._job.observer.warn(line)

    def after_fault(self, ranks: Sequence[int]) -> list[str]:
        """Says what the tools show after a fault among these ranks. A watched run says so once, at its end."""
        if not self._active or self._watching:
            return []
        if self._looked_at is None or time.monotonic() - self._looked_at > _FRESH_SECONDS:
            self._need((row for row in self._writer.rows.values() if row.status != "skipped"), all_together=False)
            self._look_again()
        hosts = {at.host for rank in ranks if (at := self._writer.plan.location_of.get(rank))}
        record = self._writer.run_record.hardware or HardwareRecord()
        lines = self._lines(sorted(self.events, key=lambda event: event.host not in hosts))
        return lines + unchecked_lines(record.hosts)[:_MOST_SAID]

    def obstacles(self, group: Sequence[RankLocation], settings: Mapping[str, str] | None = None) -> list[HealthEvent]:
        """Returns the events because of which this group cannot work."""
        blocking = list(takewhile(lambda event: event.weight == "blocks", self.events))  # they come first
        odd = {(event.host, number) for event in blocking if event.kind.startswith("tls") for number in event.devices}
        family, settings = self._job.inventory.family, settings or self._job.inventory.settings
        return [event for event in blocking if stops(event, group, family, settings, odd)]

    def runnable(self, cases: Sequence[Case], finished: Callable[[Sequence[Result]], None]) -> list[Case]:
        """Returns the cases that can work. The others would only wait for a time-out, so they end as skipped."""
        found = {key: self.obstacles(*self._group(*key)) for key in {(case.ranks, case.env) for case in cases}}
        stopped = [(case, events) for case in cases if (events := found[case.ranks, case.env])]
        if stopped:
            finished([unmeasured(case, "skipped", cause_text(events[:1])) for case, events in stopped])
        return [case for case in cases if not found[case.ranks, case.env]]

    def pack_evidence(self, exit_code: int) -> None:
        """Writes evidence.zip for an acceptance, and for any run that asked the tools and then went wrong."""
        wrong = exit_code in (ExitCode.FINDING, ExitCode.FAULT)
        if self._writer.run_record.hardware and (wrong or self._writer.run_record.kind == ACCEPT.name):
            try:
                path = pack_evidence(self._writer.folder)
                self._job.observer.say(f"wrote {path}, which you can send to the vendor")
            except OSError as error:
                self._job.observer.warn(f"cannot pack the evidence in {self._writer.folder}: {error.strerror}")

    def _group(self, ranks: Sequence[int], env: str) -> tuple[list[RankLocation], dict[str, str]]:
        return [self._writer.plan.location_of[rank] for rank in ranks], self._job.inventory.settings | env_values(env)

    def _need(self, cases: Iterable[Case], all_together: bool) -> None:
        keys = {(case.ranks, case.env) for case in cases}
        keys |= {(tuple(self._writer.plan.location_of), "")} if all_together else set()
        for group, settings in (self._group(*key) for key in keys):
            if needs_roce_ports(self._job.inventory.family, group, settings):
                self._needed.update((at.host, at.physical) for at in group if at.physical is not None)

    def _look_again(self) -> None:
        self._after = self._ask("after", again=self._watching)
        ended, seconds = datetime.now().astimezone(), time.monotonic() - self._began
        now = self._state(updated(self._before, self._after))
        happened = run_events(self._before, self._after, self._needed, ended.replace(microsecond=0), seconds)
        self._store([*happened, *self._state(self._before), *now])

    def _state(self, readings: Mapping[str, HostReading]) -> list[HealthEvent]:
        """Returns what is wrong in these readings. A host that was left out is not compared with the others."""
        taking_part = {location.host for location in self._writer.plan.locations}
        events = state_events({host: own for host, own in readings.items() if host in taking_part}, self._needed)
        return events + [
            event
            for host, own in readings.items()
            if host not in taking_part
            for event in state_events({host: own}, ())
        ]

    def _ask(self, when: str, again: bool) -> dict[str, HostReading]:
        """Returns each host's reading, without the devices that have no rank in the plan."""
        job, used = self._job, {(at.host, at.physical) for at in self._writer.plan.locations}
        if len(used) * _LEAD_SECONDS_PER_DEVICE > job.deadline.remaining() + TIMEOUTS.shortest_query:
            self._looked_at = time.monotonic()
            self._missed |= {host: "deadline" for host, _ in used}
            return {}
        limit = TIMEOUTS.vendor_tools(self._tool_seconds, job.deadline.remaining())
        answers = read_hosts(job.ranks, job.inventory.family, limit, again, len(job.ranks.hosts) <= _VERBATIM_HOSTS)
        self._looked_at, readings = time.monotonic(), {}
        for host, reading in answers.items():
            if reading is None:
                self._missed[host] = "silent"
                continue
            own = {number: device for number, device in reading.devices.items() if (host, number) in used}
            readings[host] = replace(reading, devices=reading.devices if host in job.ranks.left_out else own)
        said = (
            f"### {host}\n{command}\n{shown}\n"
            for host in readings
            for command, shown in readings[host].transcript.items()
        )
        self._write(f"{when}.txt", "".join(said))
        return {host: replace(reading, transcript={}) for host, reading in readings.items()}

    def _store(self, events: Iterable[HealthEvent]) -> None:
        self.events = merged(events)
        hosts = {host: host_hardware(reading) for host, reading in updated(self._before, self._after).items()}
        for host, why in sorted(self._missed.items()):
            known = hosts.get(host, HostHardware())
            missed = Unchecked(tool="", why=why, topics=("counters",) if host in hosts else ())
            hosts[host] = known.model_copy(update={"unchecked": [*known.unchecked, missed]})
        kept = sum(event.weight != "note" for event in self.events) + _MOST_NOTES
        self._writer.note(hardware=HardwareRecord(hosts=hosts, events=self.events[:kept]))
        both = {"before": self._before, "after": self._after}
        self._write("readings.json", json.dumps(both, default=vars))

    def _write(self, name: str, text: str) -> None:
        path = self._writer.folder / HARDWARE_FOLDER / name
        try:
            if text:
                path.parent.mkdir(exist_ok=True)
                write_atomically({path: text})
        except OSError as error:
            self._job.observer.warn(f"cannot write {path}: {error.strerror}")

    @staticmethod
    def _lines(events: Sequence[HealthEvent]) -> list[str]:
        places = by_place(event for event in events if not event.unused)
        lines = list(map(event_sentences, places[:_MOST_SAID]))
        return lines + [f"The run folder's run.json has {len(places) - _MOST_SAID:,} more."] * (
            len(places) > _MOST_SAID
        )
