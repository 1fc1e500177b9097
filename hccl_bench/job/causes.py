"""After a fault, gathers the ranks' errors and HCCL's logs, stores them in the run folder, and names the cause."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from pydantic import ValidationError

from hccl_bench.base.errors import printable
from hccl_bench.base.units import plural
from hccl_bench.faults import fault_files
from hccl_bench.faults.error_codes import code_of
from hccl_bench.faults.explanation import Explanation, device_of, explain, name_devices
from hccl_bench.faults.hccl_view import differences, view_of
from hccl_bench.faults.plog import HostLogs
from hccl_bench.faults.plog_lines import LogFacts
from hccl_bench.hardware.hccl_timeouts import cut_short, overlong_timeouts, timeout_settings
from hccl_bench.job.start import Job
from hccl_bench.ranks.messages import shortened
from hccl_bench.ranks.supervisor.worker_output import RankError
from hccl_bench.ranks.timeouts import TIMEOUTS
from hccl_bench.ranks.watch import Failure, list_hosts, only_waited
from hccl_bench.store.kinds import DOCTOR
from hccl_bench.store.run_record import FaultRecord
from hccl_bench.store.run_writer import RunWriter, now

_COPY_BYTES = 64 << 20  # after one fault, from all hosts together
_MOST_COPIES = 10  # later faults of a run keep only their errors
_MOST_RECORDS = 1000
_MOST_MISSING_LOGS = 2  # after which the hosts are taken to have none
_EARLIER_SECONDS = 5.0  # a device's error may surface only in the next command
_LONGEST_QUOTE = 300


class Causes:
    """The investigator of the job's ranks. `after_fault` says what the hardware shows for a fault's ranks."""

    def __init__(
        self,
        job: Job,
        writer: RunWriter,
        warn: Callable[[str], None],
        after_fault: Callable[[Sequence[int]], list[str]] = lambda ranks: [],
    ) -> None:
        self._job, self._writer, self._warn, self._after_fault = job, writer, warn, after_fault
        self._pool, self._ascend = job.ranks.pool, job.inventory.traits.ascend
        self._env: Mapping[str, str] = {}  # of the workers now running
        self._folder = ""  # of the latest fault, inside the run folder
        self._copies = self._missing_logs = 0
        self._scrub = job.secrets.scrub  # for swept secrets; each host has hidden its own
        self._said: set[str] = set()
        self._viewed: set[object] = set()

    @property
    def _settings(self) -> dict[str, str]:
        return self._job.inventory.settings | dict(self._env)

    def workers_starting(self, env: Mapping[str, str]) -> None:
        self._env = env
        for warning in overlong_timeouts(self._pool.hang_seconds, self._settings) if self._ascend else ():
            self.warn_once(warning)

    def workers_stopped(self) -> None:
        """Adds to the latest fault what its ranks have said since."""
        if late := self._pool.errors.drain():
            self._store(late, {}, self._folder)

    def group_closing(self, ranks: Sequence[int], opened_at: float) -> None:
        """Records the mode and layout that HCCL has logged for this group, and warns if they are not ours."""
        group = [self._pool.location_of(rank) for rank in ranks]
        env = " ".join(f"{name}={value}" for name, value in self._env.items())
        key = env, len(group), frozenset((location.host, location.server) for location in group)
        if not self._ascend or key in self._viewed or self._missing_logs >= _MOST_MISSING_LOGS:
            return
        self._viewed.add(key)
        hosts = self.read_logs(ranks[:1], opened_at - 1)
        if not (logs := [facts for host in hosts.values() for facts in host.facts.values()]):
            self._missing_logs += 1
            return
        view, views = view_of(logs[0], len(group), env), self._writer.run_record.hccl_views
        if view not in views and (view.mode or view.ranks):
            self._writer.note(hccl_views=[*views, view])
        for difference in differences(view, group, self._job.inventory.family, self._settings):
            self.warn_once(difference)

    def explain(self, failures: Sequence[Failure], began: float) -> list[Failure]:
        """Returns the failures with their first errors, victims and causes. It never raises."""
        ranks = [rank for failure in failures for rank in failure.ranks]
        hosts: dict[str, HostLogs] = {}
        if read_logs := self._ascend and not all(failure.error_kind for failure in failures):
            hosts = self.read_logs(ranks, began - _EARLIER_SECONDS, after_fault=True)
        heard = self._pool.errors.drain()
        self._store(heard, hosts)
        errors = {error.rank: self._clean(error.text) for error in reversed(heard)}  # each rank's first
        turn = {error.rank: place for place, error in reversed(list(enumerate(heard)))}
        logs = {rank: facts for host in hosts.values() for rank, facts in host.facts.items()}
        explained, records, names = [], [], self._pool.host_names()
        for failure in failures:
            own = {rank: errors[rank] for rank in sorted(errors.keys() & failure.ranks, key=turn.__getitem__)}
            locations = {rank: self._pool.location_of(rank) for rank in failure.ranks}
            found = explain(own, {rank: logs[rank] for rank in failure.ranks if rank in logs}, locations, names)
            text, cause = self._in_words(failure, found)
            records.append(self._record(text, found))
            named = set(found.suspects)
            suspects = tuple(rank for rank, location in locations.items() if device_of(location) in named)
            text = self._clean(failure.text) if failure.error_kind else text  # a refused call needs no cause
            explained.append(replace(with_printed_errors(failure, own), text=text, cause=cause, suspects=suspects))
        self._writer.note(faults=[*self._writer.run_record.faults, *records][:_MOST_RECORDS])
        if read_logs:
            self._show_evidence(hosts, ranks)
        return explained

    def read_logs(self, ranks: Sequence[int], since: float, after_fault: bool = False) -> dict[str, HostLogs]:
        """Has the hosts of these ranks read their workers' logs. Lines count from `since`, on time.monotonic()."""
        seconds = TIMEOUTS.read_logs(self._job.deadline.remaining())
        wanted, asked = set(ranks), {self._pool.location_of(rank).host for rank in ranks}
        share = _COPY_BYTES // len(asked) if after_fault and self._copies < _MOST_COPIES else 0
        answers = self._job.ranks.ask_hosts(
            "hccl_logs", seconds, ranks=shortened(sorted(ranks)), age=time.monotonic() - since,
            settle=TIMEOUTS.log_settling if after_fault else 0, copy_bytes=share,
        )  # fmt: skip
        hosts = {}
        for host in sorted(asked & answers.keys()):
            try:
                logs = HostLogs.model_validate(answers[host].value)
            except ValidationError:
                logs = HostLogs(problem=answers[host].problem or "its answer cannot be read")
            own = wanted & logs.facts.keys()
            logs.facts = {rank: logs.facts[rank] for rank in own if self._pool.location_of(rank).host == host}
            hosts[host] = logs
        return hosts

    def warn_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._warn(self._clean(text))

    def _in_words(self, failure: Failure, found: Explanation) -> tuple[str, str]:
        """Returns the whole message, and the cause with what to do."""
        text, first_error = self._clean(failure.text), found.first_error
        if found.first_rank is not None and first_error not in text:
            who = self._pool.who([found.first_rank])
            text += f": {first_error}" if text.startswith(f"{who} ") else f"; {who} had the first error: {first_error}"
        if found.victims:
            text = f"{text.rstrip('. ')}; {plural(found.victims, 'other rank')} failed with it"
        cause = self._clean("; ".join(filter(None, (found.cause, found.cure))))
        if cause:
            text = f"{text.rstrip('. ')}. Cause: {cause}"
        elif self._ascend and failure.is_hang and not first_error:
            why = cut_short(failure.seconds, self._settings | timeout_settings(self._pool.hang_seconds, self._settings))
            text += f". The cause may be missing: {why}" if why else ""
        return text, cause

    def _record(self, text: str, found: Explanation) -> FaultRecord:
        devices: dict[str, tuple[int, ...]] = {}
        for host, number in found.suspects:
            devices |= {} if number is None else {host: (*devices.get(host, ()), number)}
        return FaultRecord(
            at=now(), text=text, code=code_of(found.first_error), cause=self._clean(found.cause),
            first_rank=found.first_rank, victims=found.victims, devices=devices, folder=self._folder,
        )  # fmt: skip

    def _store(self, errors: Sequence[RankError], hosts: Mapping[str, HostLogs], place: str = "") -> None:
        copies = {host: logs.copies for host, logs in hosts.items() if logs.copies}
        self._folder, self._copies = place, self._copies + bool(copies)
        try:
            if errors or copies:
                folder = self._writer.folder / place if place else fault_files.new_fault_folder(self._writer.folder)
                self._folder = str(folder.relative_to(self._writer.folder))
                fault_files.add_errors(folder, [(self._heading(each), self._scrub(each.whole)) for each in errors])
                for host, files in copies.items():
                    fault_files.add_logs(folder, host, ((name, self._scrub(text)) for name, text in files))
        except OSError as error:
            self.warn_once(f"cannot keep the errors and logs in {self._writer.folder}: {error.strerror}")

    def _heading(self, error: RankError) -> str:
        where = name_devices([device_of(self._pool.location_of(error.rank))])
        how = "raised" if error.raised else "printed"
        return f"{error.heard:%Y-%m-%d %H:%M:%S.%f} rank {error.rank} on {where} {how}:"

    def _show_evidence(self, hosts: Mapping[str, HostLogs], ranks: Collection[int]) -> None:
        logs: dict[int, LogFacts] = {rank: facts for host in hosts.values() for rank, facts in host.facts.items()}
        if erring := [rank for rank in logs if logs[rank].first_error]:
            rank = max(erring, key=lambda rank: logs[rank].first_error_age)
            location, quote = self._pool.location_of(rank), self._clean(logs[rank].first_error)[:_LONGEST_QUOTE]
            where = f"{name_devices([device_of(location)])}, in {hosts[location.host].root}"
            self.warn_once(f"the first error in CANN's logs is on {where}: {quote}")
        if unread := [host for host in hosts if hosts[host].problem]:
            self.warn_once(f"HCCL's log was not read on {list_hosts(unread)}: {hosts[unread[0]].problem[:300]}")
        for line in self._after_fault(sorted(ranks)):
            self.warn_once(line)
        if self._folder and self._writer.run_record.kind != DOCTOR.name:  # whose folder is not kept
            self._job.observer.say(f"the ranks' whole errors and logs are in {self._writer.folder / self._folder}")

    def _clean(self, text: str) -> str:
        return printable(self._scrub(text))


def with_printed_errors(failure: Failure, errors: Mapping[int, str]) -> Failure:
    """Gives a worker that torch-npu's watchdog ended its error. It may only have waited for a peer."""
    failure = replace(failure, errors={**failure.errors, **errors})
    if failure.kind != "exit" or failure.blamed[0] not in errors:
        return failure
    if only_waited(failure.errors.values()) and (silent := [r for r in failure.ranks if r not in failure.errors]):
        return replace(failure, kind="stuck", blamed=silent)
    return replace(failure, kind="error")
