"""The lead's side of the supervisors. It sends each of them one message for a command, however many ranks it has.

`start`, `ask` and `stop` treat the job as one. Below them, `ready_apart`, `send`, `wait` and `stop_workers` let
several groups have their own commands, time-outs and failures at once. `task` and `ask_hosts` are for the
supervisors themselves.
"""

import gc
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, Protocol

from hccl_bench.base.channel import CLOSED, POLL_SECONDS, Channel
from hccl_bench.base.errors import Stop
from hccl_bench.base.processes import describe_exit
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.plan.env_axis import Secrets
from hccl_bench.plan.hccl_modes import ZERO_COPY, zero_copy_variables
from hccl_bench.plan.plan import Plan
from hccl_bench.ranks.deadline import DeadlineReached
from hccl_bench.ranks.messages import (
    OWN_BUG,
    Answers,
    Ask,
    Beat,
    Crashed,
    Done,
    Error,
    Exit,
    HostJob,
    NewWorker,
    Printed,
    Signalled,
    Start,
    Started,
    StopWorkers,
    Task,
    Unreadable,
    Writing,
    shortened,
)
from hccl_bench.ranks.supervisor.host_jobs import HostAnswer
from hccl_bench.ranks.supervisor.standby import Standby
from hccl_bench.ranks.supervisor.worker_output import ErrorLog, WarningsOnce
from hccl_bench.ranks.supervisor_links import Peer, SupervisorLinks
from hccl_bench.ranks.timeouts import TIMEOUTS
from hccl_bench.ranks.watch import Failure, ParentWatch, PendingCommand, name_with_hosts, own_bug, stop_for

GONE = "is gone (killed, or cut off)"
_OBJECTS_PER_RANK = 32
_SETUP_COMMANDS = ("connect", "open")

Groups = Sequence[Sequence[int]]


class Investigator(Protocol):
    """Hears what the workers do, and finds the causes of their failures."""

    def workers_starting(self, env: Mapping[str, str]) -> None: ...

    def group_closing(self, ranks: Sequence[int], opened_at: float) -> None: ...

    def workers_stopped(self) -> None: ...

    def explain(self, failures: Sequence[Failure], began: float) -> list[Failure]: ...


class RankPool:
    """`followers` and `names` are by the launcher's numbers, in which the lead is 0. `address` is the lead's."""

    scratch = ""  # a relative folder is in each supervisor's own scratch folder

    def __init__(
        self,
        followers: Mapping[int, Channel],
        names: Mapping[int, str],
        address: str,
        parent: ParentWatch,
        standby: Standby | None = None,
        secrets: Secrets | None = None,
    ) -> None:
        self.scheduling = ""
        self.deadline = parent.deadline
        self.errors = ErrorLog()
        self.kept_bugs: list[Stop] | None = None  # once this is a list, `ask_hosts` adds to it and does not raise
        self.hang_seconds = float("inf")  # after which a hang is ended, so that HCCL should report it sooner
        self._owners: Mapping[int, int] = {}  # the supervisor of each rank, unless that is the lead
        self._locations: Sequence[RankLocation] = ()  # of all ranks, whatever the current plan uses
        self._unconnected: set[int] = set()  # ranks whose workers have no further settings, and are in no torch world
        self._known: dict[int, RankLocation] = {}  # the ranks of every plan so far
        self._pids: dict[int, list[int]] = {}  # of each worker that a rank has had
        self._addresses: dict[int, str] = {}
        self._address, self._parent, self._secrets = address, parent, secrets or Secrets()
        self._output, self._numbers = WarningsOnce(), count(1)
        self._links = SupervisorLinks(
            followers, names, address, standby or Standby(), take=self._take, during_task=self._during_task
        )
        self._peers, self.local = self._links.peers, self._links.local
        self._investigator: Investigator | None = None
        self._opened: tuple[Sequence[int], float] | None = None  # the first of the job's open groups, and since when
        self._commands: dict[int, PendingCommand] = {}
        self._tasks: dict[int, dict[int, Done]] = {}  # the results so far
        self._exits: dict[int, str] = {}  # how each rank's worker has ended, until it is stopped
        self._routed: tuple[Groups, dict[int, list[int]]] = ([], {})
        self._stop: Stop | None = None  # ends the job at the next wait
        self._beat_seconds, self._gc_threshold = 1.0, gc.get_threshold()[0]
        self._checked_at = 0.0

    def place(self, locations: Sequence[RankLocation], owners: Mapping[int, int]) -> None:
        """Takes the job's ranks, and the supervisor of each. Without this, the lead starts the ranks of its plan."""
        self._locations, self._owners = locations, owners

    def assign(self, plan: Plan) -> None:
        self._plan, self._locations = plan, self._locations or plan.locations
        self._known |= plan.location_of
        self._hosts = {location.rank: location.host for location in plan.locations}
        self._beat_seconds = TIMEOUTS.beat(plan.options.timeout, len(self._peers))
        self.end_hangs_within(min(plan.options.timeout, self.deadline.remaining()))
        # Or the collector would search every rank's answer for cycles, which is half of the lead's work in a large job.
        gc.set_threshold(max(self._gc_threshold, _OBJECTS_PER_RANK * len(plan.locations)))

    def report_to(self, investigator: Investigator) -> None:
        self._investigator = investigator

    def end_hangs_within(self, seconds: float) -> None:
        """Tells the workers that start from now on that a hang is ended this soon."""
        self.hang_seconds = min(self.hang_seconds, seconds)

    def start(self, env: Mapping[str, str]) -> None:
        world, self._opened = [location.rank for location in self._plan.locations], None
        if env or not self._unconnected.issuperset(world):
            self.stop(gently=False)
            self._result(self._start_workers(world, env))
        self.stop_workers(self.running_ranks().difference(world))
        address = self.address_of(world[0])
        port = self.ask([world[:1]], "start-up", "listen", address=address)[world[0]]
        schedulings = self.ask([world], "start-up", "connect", address=address, port=port, world=world)
        self.scheduling = schedulings[world[0]]

    def ask(self, groups: Groups, doing: str, command: str, /, **arguments: Any) -> dict[int, Any]:
        if command == "open":
            self._opened = arguments["groups"][0]["ranks"], time.monotonic()
        elif command == "close" and self._opened and self._investigator:
            self._investigator.group_closing(*self._opened)
        timeout = min(self._plan.options.timeout, TIMEOUTS.close_group) if command == "close" else None
        return self._result(self.send(groups, doing, command, arguments, timeout))

    def stop(self, gently: bool = True) -> None:
        remaining = self.deadline.remaining()
        self.stop_workers(self.running_ranks(), gently and remaining > TIMEOUTS.stop(gently, remaining))
        if self._investigator:
            self._investigator.workers_stopped()

    def running_ranks(self) -> set[int]:
        """Returns the ranks whose workers were started and not stopped. They include the dead ones."""
        return {rank for peer in self._peers.values() for rank in peer.running}

    def address_of(self, rank: int) -> str:
        """Returns where the other ranks reach this rank's host, once its worker has started."""
        return self._addresses[rank]

    def host_names(self) -> dict[str, str]:
        """Returns the host at each address that a worker has had."""
        return {address: self._known[rank].host for rank, address in self._addresses.items()}

    def location_of(self, rank: int) -> RankLocation:
        return self._known[rank]

    def who(self, ranks: Sequence[int]) -> str:
        return name_with_hosts(ranks, self._hosts)

    def explained(self, failures: Sequence[Failure], began: float) -> list[Failure]:
        """Adds the causes to failures of disjoint ranks, which came after `began` on time.monotonic()."""
        return self._investigator.explain(failures, began) if self._investigator and failures else list(failures)

    def _result(self, command: PendingCommand) -> dict[int, Any]:
        command.whole_job = True
        self._blame_earlier_losses(command)
        try:
            self.wait([command])
            failure = command.failure()
        except DeadlineReached as reached:
            if (waited := time.monotonic() - command.sent_at) < TIMEOUTS.shortest_hang:
                raise
            failure = Failure("deadline", str(reached), (), seconds=min(waited, command.timeout))
        if failure:
            (failure,) = self.explained([replace(failure, ranks=sorted(self.running_ranks()))], command.sent_at)
            raise failure.as_error()
        return command.answers

    def ready_apart(self, ranks: Sequence[int], timeout: float) -> dict[int, Error]:
        """Gives each rank a worker that is in no world, and returns the error of each whose worker cannot start."""
        if connected := sorted(self.running_ranks().intersection(ranks) - self._unconnected):
            command = self.send([connected], "leaving a group", "disconnect", {}, TIMEOUTS.leave_world, apart=True)
            self.wait([command])
            self._unconnected.update(command.answers)
        self.stop_workers(self._exits.keys() | (set(connected) - self._unconnected), wait=False)
        if not (missing := sorted(set(ranks) - self.running_ranks())):
            return {}
        command = self._start_workers(missing, {}, max(timeout, TIMEOUTS.start), apart=True)
        if not self.wait([command], until=time.monotonic() + max(timeout, TIMEOUTS.probe)):
            command.blame(command.pending(), "hang", "did not finish starting")
        self._unconnected.update(command.answers)
        self.stop_workers(command.errors, wait=False)
        return command.errors

    def _start_workers(
        self, ranks: Sequence[int], env: Mapping[str, str], timeout: float | None = None, apart: bool = False
    ) -> PendingCommand:
        """Starts fresh workers, and returns at once. Only they get the true values of the secrets in `env`."""
        if self._investigator:
            self._investigator.workers_starting(env)
        plan, command = self._plan, self._new_command([ranks], "start-up", timeout, apart)
        variables = zero_copy_variables([plan.location_of[rank] for rank in ranks]) if env.get(ZERO_COPY) == "1" else {}
        revealed = {name: self._secrets.reveal(name, value) for name, value in env.items()}
        mates: dict[str, list[int]] = {}
        for location in plan.locations:
            mates.setdefault(location.machine, []).append(location.rank)
        self.errors.forget_workers(ranks)
        for index, own in command.ranks.items():
            peer = self._peers[index]
            peer.running |= dict.fromkeys(own, command.number)
            peer.heard_at = time.monotonic()
            self._forget_faults(peer, own)
            workers = [NewWorker(rank, plan.location_of[rank].device, variables.get(rank, {})) for rank in own]
            order = Start(
                command.number, plan.backend, workers, revealed, shortened(mates[plan.location_of[own[0]].machine]),
                plan.options.tune_scheduling, self._address, self._beat_seconds, self.hang_seconds,
            )  # fmt: skip
            self._links.order(peer, order)
        self._blame_earlier_losses(command)
        return command

    def send(
        self,
        groups: Groups,
        doing: str,
        name: str,
        arguments: Mapping[str, Any],
        timeout: float | None = None,
        apart: bool = False,
    ) -> PendingCommand:
        """Gives ranks a command, and returns at once. A rank takes one command at a time."""
        command = self._new_command(groups, doing, timeout, apart)
        if name in _SETUP_COMMANDS and command.timeout_source:  # a shorter limit is the caller's own choice
            ranks = sum(map(len, groups))
            if (seconds := TIMEOUTS.setup(command.timeout, ranks, self.deadline.remaining())) > command.timeout:
                command.timeout, command.timeout_source = seconds, f"--timeout, lengthened for {ranks:,} ranks"
        if name == "connect":
            self._unconnected.difference_update(arguments["world"])
        self._links.ask(Ask([], command.number, doing, name, shortened(dict(arguments))), command.ranks)
        self._blame_earlier_losses(command)
        return command

    def wait(self, commands: Collection[PendingCommand], until: float = float("inf")) -> list[PendingCommand]:
        """Returns the commands that are done, as soon as there is one, or else when time.monotonic() is `until`."""
        while True:
            self._raise_stop()
            if (done := [command for command in commands if command.done]) or time.monotonic() >= until:
                for command in done:
                    self._commands.pop(command.number, None)
                return done
            self._links.poll(self.local.poll_seconds)
            self._look_around()

    def stop_workers(self, ranks: Iterable[int], gently: bool = False, wait: bool = True) -> None:
        """Waits a few seconds at most. The commands that these ranks were busy with are dropped."""
        if not (stopped := self._by_supervisor(ranks)):
            return
        for index, own in stopped.items():
            self._forget_faults(self._peers[index], own)
            for rank in own:
                self._peers[index].running.pop(rank, None)
        for number, command in list(self._commands.items()):
            if any(set(stopped[index]).intersection(command.ranks[index]) for index in stopped.keys() & command.ranks):
                if not command.done:
                    command.blame(command.pending(), "exit", f"was stopped during {command.doing}")
                del self._commands[number]
        seconds = TIMEOUTS.stop(gently, self.deadline.remaining()) if wait else 0
        self._task(stopped, lambda number, index: StopWorkers(number, stopped[index], gently), seconds, False)

    def task(self, supervisors: Iterable[int], order: Callable[[int, int], Task], timeout: float) -> dict[int, Any]:
        """Has these supervisors each do a task, all at once. `order` makes it from a number and the supervisor.

        A supervisor that is gone, or has not answered in time, is missing from the result.
        """
        return {index: done.value for index, done in self._task(supervisors, order, timeout, True).items()}

    def ask_hosts(self, hosts: Mapping[int, str], job: str, seconds: float, **arguments: Any) -> dict[str, HostAnswer]:
        """Has one supervisor on each host do one of HOST_JOBS. `hosts` has the host of each supervisor.

        It returns within `seconds`, with an entry for every host. It works after a fault too, and raises only for
        a bug of ours.
        """
        chosen = {name: index for index, name in sorted(hosts.items(), key=lambda each: not self._peers[each[0]].gone)}
        devices: dict[str, dict[int, int | None]] = {name: {} for name in chosen}
        for location in self._locations:
            devices[hosts[self._owners.get(location.rank, 0)]][location.rank] = location.physical

        def order(number: int, index: int) -> HostJob:
            own = devices[hosts[index]]
            return HostJob(number, job, seconds, own, {rank: list(self._pids.get(rank, ())) for rank in own}, arguments)

        def answer(peer: Peer) -> HostAnswer:
            if done := results.get(peer.index):
                return HostAnswer(done.value, done.problem)
            if peer.gone:
                return HostAnswer(problem=f"it {GONE}" if peer.lost else "it has left the job")
            return HostAnswer(problem=f"it did not answer in {seconds:g} s")

        results = self._task(chosen.values(), order, seconds, interruptible=False)
        for index, done in results.items():
            if done.bug:
                bug = own_bug(f"host {hosts[index]}", done.problem)
                if self.kept_bugs is None:
                    raise bug
                self.kept_bugs.append(bug)
        return {name: answer(self._peers[index]) for name, index in chosen.items()}

    def is_lost(self, supervisor: int) -> bool:
        """Says whether a supervisor has ended without a word, and before the job began to stop."""
        return self._peers[supervisor].lost

    def release(self) -> None:
        """Tells the followers to wait for the lead, however long it is silent."""
        self._links.tell_followers(Writing())

    def finish(self, code: int) -> None:
        """Lets the followers exit, with the lead's code."""
        try:
            self.stop_workers(self.running_ranks(), wait=False)
        finally:
            self._links.finish(code)
            gc.set_threshold(self._gc_threshold)

    def _task(
        self, supervisors: Iterable[int], order: Callable[[int, int], Task], timeout: float, interruptible: bool
    ) -> dict[int, Done]:
        number, until = next(self._numbers), time.monotonic() + timeout
        results = self._tasks[number] = {}
        waiting = [self._peers[index] for index in sorted(supervisors, reverse=True)]  # the lead's own task blocks
        for peer in waiting:
            self._links.order(peer, order(number, peer.index))
        while waiting := [peer for peer in waiting if peer.index not in results and not peer.gone]:
            if (now := time.monotonic()) >= until:
                break
            self._links.poll(min(self.local.poll_seconds, until - now))
            self._links.ping(now)
            if interruptible:
                self._during_task()
        if interruptible:
            self._raise_stop()
        return self._tasks.pop(number)

    def _during_task(self) -> None:
        self._links.poll(0)
        self._raise_stop()
        self._look_around()

    def _raise_stop(self) -> None:
        if self._stop:
            raise self._stop

    def _new_command(self, groups: Groups, doing: str, timeout: float | None, apart: bool) -> PendingCommand:
        if (frozen := [tuple(group) for group in groups]) != self._routed[0]:  # most commands repeat their groups
            self._routed = frozen, self._by_supervisor(rank for group in groups for rank in group)
        seconds, self.deadline.doing = timeout or self._plan.options.timeout, doing
        source = "--timeout" if seconds == self._plan.options.timeout else ""
        number, now = next(self._numbers), time.monotonic()
        self._commands[number] = PendingCommand(
            number, doing, self._routed[1], self._hosts, seconds, source, now, apart=apart
        )
        return self._commands[number]

    def _by_supervisor(self, ranks: Iterable[int]) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for rank in ranks:
            found.setdefault(self._owners.get(rank, 0), []).append(rank)
        return found

    def _take(self, peer: Peer, report: object) -> None:
        peer.heard_at = now = time.monotonic()
        match report:
            case Answers() if (command := self._commands.get(report.number)) and peer.index in command.ranks:
                if len(ranks := report.ranks or command.ranks[peer.index]) == len(report.values):
                    command.take_answers(zip(ranks, report.of_each_rank(), strict=True), now)
                else:
                    self._take(peer, Unreadable("it has not one answer for each rank"))
            case Beat():
                peer.silent = {rank: seconds for rank, seconds in report.silent.items() if rank in peer.running}
                for number, rank, position in report.positions:
                    if number in self._commands:
                        self._commands[number].take_position(rank, position, now)
            case Started() if command := self._commands.get(report.number):
                for rank in (started := report.pids.keys() & peer.running.keys()):
                    self._pids.setdefault(rank, []).append(report.pids[rank])
                    self._addresses[rank] = report.address
                command.take_answers(((rank, None) for rank in started), now)
            case Error() if report.kind == OWN_BUG:
                if not self._stop:
                    self._output.show(report.whole.splitlines())
                    self._stop = own_bug(f"the worker of rank {report.rank}", report.text)
            case Error() if report.rank in self._known:
                self.errors.take_error(report)
                if (command := self._commands.get(report.number)) and report.rank in command.ranks.get(peer.index, ()):
                    command.take_error(report, now)
            case Exit() if peer.running.get(report.rank) == report.number:
                self._exits[report.rank] = describe_exit(report.code)
                for command in self._commands.values():
                    self._blame_exit(command, report.rank)
            case Done() if report.number in self._tasks:
                self._tasks[report.number][peer.index] = report
            case Printed() if report.rank in self._known:
                self._output.show(self.errors.take_printed(report.rank, report.lines))
            case Signalled() | Crashed():
                peer.left = True
                self._stop = self._stop or stop_for(report, peer.name, f"during {self.deadline.doing}, ")
            case Unreadable():
                self._stop = self._stop or report.fault(peer.name)
            case _ if report is CLOSED:
                self._lose(peer)

    def _lose(self, peer: Peer) -> None:
        if self._stop or peer.left:  # a launcher kills the other followers once one has exited
            peer.left = True
            return
        peer.lost = True
        for command in self._commands.values():
            self._blame_loss(command, peer, "during")

    def _forget_faults(self, peer: Peer, ranks: Sequence[int]) -> None:
        for rank in ranks:
            self._exits.pop(rank, None)
            self._unconnected.discard(rank)
            peer.silent.pop(rank, None)

    def _blame_earlier_losses(self, command: PendingCommand) -> None:
        for peer in self._watched(command):
            if peer.lost:
                self._blame_loss(command, peer, "before")
        for rank in self._exits:
            self._blame_exit(command, rank)

    def _blame_loss(self, command: PendingCommand, peer: Peer, when: str) -> None:
        ranks = command.ranks.get(peer.index) or (list(peer.running) if command.whole_job else [])
        if ranks:
            command.blame(ranks, "gone", f"{GONE} {when} {command.doing}", who=peer.name)

    def _blame_exit(self, command: PendingCommand, rank: int) -> None:
        if command.whole_job or rank in command.ranks.get(self._owners.get(rank, 0), ()):
            command.blame([rank], "exit", f"{self._exits[rank]} during {command.doing}")

    def _watched(self, command: PendingCommand) -> Iterable[Peer]:
        return self._peers.values() if command.whole_job else [self._peers[index] for index in command.ranks]

    def _look_around(self) -> None:
        now = time.monotonic()
        if now - self._checked_at > TIMEOUTS.lead_suspended:
            self._links.poll(0)
            for peer in self._peers.values():
                peer.heard_at = now
            for command in self._commands.values():
                command.progress_at = now
        self.local.look_around(now)
        if now - self._checked_at < POLL_SECONDS:
            return
        self._checked_at = now
        self._parent.check()
        self._links.ping(now)
        quiet = TIMEOUTS.silent_beats * self._beat_seconds
        for command in self._commands.values():
            if not command.done:
                command.check(now, self._silent_ranks(command, now, quiet), quiet)

    def _silent_ranks(self, command: PendingCommand, now: float, quiet: float) -> dict[int, float]:
        """Returns how long each silent rank has been so. A supervisor's silence counts for all its ranks."""
        silent: dict[int, float] = {}
        for peer in self._watched(command):
            ranks = peer.running if command.whole_job else command.ranks[peer.index]
            if now - peer.heard_at > min(quiet, command.timeout):
                silent |= dict.fromkeys(ranks, now - peer.heard_at)
            elif peer.silent:
                silent |= {rank: seconds for rank, seconds in peer.silent.items() if rank in ranks}
        return silent
