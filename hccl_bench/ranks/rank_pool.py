"""The lead's side of the supervisors. It sends each of them one message for a command, however many ranks it has.

`start`, `ask` and `stop` treat the job as one. Below them, `start_workers`, `send`, `wait` and `stop_workers` let
several groups have their own commands, time-outs and faults at once. `task` and `ask_hosts` are for the
supervisors themselves.
"""

import gc
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from hccl_bench.base.channel import POLL_SECONDS, Channel, Message
from hccl_bench.base.errors import Fault
from hccl_bench.base.processes import describe_exit
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.plan.hccl_modes import ZERO_COPY, zero_copy_variables
from hccl_bench.plan.plan import Plan
from hccl_bench.ranks.error_log import ErrorLog
from hccl_bench.ranks.rank_lists import shortened
from hccl_bench.ranks.signals import Interrupted
from hccl_bench.ranks.supervisor.host_jobs import HostAnswer
from hccl_bench.ranks.supervisor.local_workers import QUIT_SECONDS
from hccl_bench.ranks.supervisor.standby import Standby
from hccl_bench.ranks.supervisor.worker_output import WarningsOnce
from hccl_bench.ranks.supervisor_links import Peer, SupervisorLinks
from hccl_bench.ranks.watch import (
    SILENT_BEATS,
    ParentWatch,
    PendingCommand,
    beat_seconds,
    interruption_from,
    name_with_hosts,
)

_TEARDOWN_SECONDS = 30.0
_STOP_SECONDS = QUIT_SECONDS + 5
_ABSENT_SECONDS = 3.0
_OBJECTS_PER_RANK = 32
_GONE = "is gone (killed, or cut off)"

Groups = Sequence[Sequence[int]]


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
    ) -> None:
        self.scheduling = ""
        self.owners: dict[int, int] = {}  # the supervisor of each rank, unless that is the lead
        self.locations: Sequence[RankLocation] = ()  # of all ranks, whatever the current plan uses
        self.unconnected: set[int] = set()  # ranks whose workers have no further settings, and are in no torch world
        self.outlives_signals = False  # whether a follower that gets a signal is merely gone
        self.deadline = parent.deadline
        self.errors = ErrorLog()
        self.patience = 0.0  # the seconds within which HCCL should report a hang; 0 stands for the plan's time-out
        self._known: dict[int, RankLocation] = {}  # the ranks of every plan so far
        self._started: dict[int, list[dict[str, Any]]] = {}  # the pid and address of each worker that a rank has had
        self._address, self._parent = address, parent
        self._output, self._numbers = WarningsOnce(), count(1)
        self._links = SupervisorLinks(
            followers, names, address, standby or Standby(),
            take=self._take, lose=self._lose, during_task=self._during_task,
        )  # fmt: skip
        self._peers, self.local = self._links.peers, self._links.local
        self._commands: dict[int, PendingCommand] = {}
        self._tasks: dict[int, dict[int, Any]] = {}  # the results so far
        self._exits: dict[int, str] = {}  # how each rank's worker has ended, until it is stopped
        self._routed: tuple[Groups, dict[int, list[int]]] = ([], {})
        self._interruption: Interrupted | None = None
        self._beat_seconds, self._gc_threshold = 1.0, gc.get_threshold()[0]
        self._checked_at = 0.0

    def assign(self, plan: Plan) -> None:
        self._plan, self.locations = plan, self.locations or plan.locations
        self._known |= plan.location_of
        self._hosts = {location.rank: location.host for location in plan.locations}
        self._beat_seconds = beat_seconds(plan.options.timeout, len(self._peers))
        # Or the collector would search every rank's answer for cycles, which is half of the lead's work in a large job.
        gc.set_threshold(max(self._gc_threshold, _OBJECTS_PER_RANK * len(plan.locations)))

    def start(self, env: Mapping[str, str]) -> None:
        world = [location.rank for location in self._plan.locations]
        if env or not self.unconnected.issuperset(world):
            self.stop(gently=False)
            self._result(self.start_workers(world, env))
        self.stop_workers(self.running_ranks().difference(world))
        address = self.address_of(world[0])
        port = self.ask([world[:1]], "start-up", "listen", address=address)[world[0]]
        schedulings = self.ask([world], "start-up", "connect", address=address, port=port, world=world)
        self.scheduling = schedulings[world[0]]

    def ask(self, groups: Groups, doing: str, command: str, /, **arguments: Any) -> dict[int, Any]:
        timeout = min(self._plan.options.timeout, _TEARDOWN_SECONDS) if command == "close" else None
        return self._result(self.send(groups, doing, command, arguments, timeout))

    def stop(self, gently: bool = True) -> None:
        self.stop_workers(self.running_ranks(), gently and self.deadline.remaining() > _STOP_SECONDS)

    def running_ranks(self) -> set[int]:
        """The ranks whose workers were started and not stopped. They include the dead ones."""
        return {rank for peer in self._peers.values() for rank in peer.running}

    def dead_ranks(self) -> set[int]:
        return set(self._exits)

    def address_of(self, rank: int) -> str:
        """Where the other ranks reach this rank's host, once its worker has started."""
        return str(self._started[rank][-1]["address"])

    def host_names(self) -> dict[str, str]:
        """The host at each address that a worker has had."""
        return {self.address_of(rank): self._known[rank].host for rank in self._started}

    def location_of(self, rank: int) -> RankLocation:
        return self._known[rank]

    def who(self, ranks: Sequence[int]) -> str:
        return name_with_hosts(ranks, self._hosts)

    def _result(self, command: PendingCommand) -> dict[int, Any]:
        command.whole_job = True
        self._blame_earlier_losses(command)
        self.wait([command])
        return command.result()

    def start_workers(
        self, ranks: Sequence[int], env: Mapping[str, str], timeout: float | None = None, apart: bool = False
    ) -> PendingCommand:
        """Starts fresh workers, and returns at once. They then need `listen` and `connect`."""
        plan, command = self._plan, self._new_command([ranks], "start-up", timeout, apart)
        variables = zero_copy_variables([plan.location_of[rank] for rank in ranks]) if env.get(ZERO_COPY) == "1" else {}
        mates: dict[str, list[int]] = {}
        for location in plan.locations:
            mates.setdefault(location.machine, []).append(location.rank)
        common = {
            "do": "start", "number": command.number, "backend": plan.backend, "env": dict(env),
            "tune_scheduling": plan.options.tune_scheduling, "beat_seconds": self._beat_seconds,
            "lead_address": self._address, "patience": self.patience or plan.options.timeout,
        }  # fmt: skip
        self.errors.forget_workers(ranks)
        for index, own in command.ranks.items():
            peer = self._peers[index]
            peer.running |= dict.fromkeys(own, command.number)
            peer.heard_at = time.monotonic()
            self._forget_faults(peer, own)
            seats = {
                "ranks": own,
                "devices": [plan.location_of[rank].device for rank in own],
                "variables": [variables.get(rank, {}) for rank in own],
                "machine_mates": shortened(mates[plan.location_of[own[0]].machine]),
            }
            self._links.order(peer, common | seats)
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
        if name == "connect":
            self.unconnected.difference_update(arguments["world"])
        order = {"do": "ask", "number": command.number, "doing": doing, "command": name, "with": shortened(arguments)}
        self._links.order_ranks(order, command.ranks)
        self._blame_earlier_losses(command)
        return command

    def wait(self, commands: Collection[PendingCommand], until: float = float("inf")) -> list[PendingCommand]:
        """Returns the commands that are done, as soon as there is one, or else when time.monotonic() is `until`."""
        while True:
            self._raise_interruption()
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
                command.fault = command.fault or Fault(f"its workers were stopped during {command.doing}")
                del self._commands[number]
        arguments = {index: {"gently": gently, "ranks": own} for index, own in stopped.items()}
        seconds = _STOP_SECONDS if gently else 2 if self.deadline.remaining() else 0.5
        self._task("stop", arguments, seconds if wait else 0, interruptible=False)

    def task(self, name: str, arguments: Mapping[int, Mapping[str, Any]], timeout: float) -> dict[int, Any]:
        """Has these supervisors do one of `Supervisor`'s tasks, all at once, each with its own arguments.

        A supervisor that is gone, or has not answered in time, is missing from the result.
        """
        return self._task(name, arguments, timeout, interruptible=True)

    def ask_hosts(self, hosts: Mapping[int, str], job: str, seconds: float, **arguments: Any) -> dict[str, HostAnswer]:
        """Has one supervisor on each host do one of HOST_JOBS. `hosts` has the host of each supervisor.

        It returns within `seconds`, with an entry for every host. It never raises, so it works after a fault too.
        """
        chosen = {name: index for index, name in sorted(hosts.items(), key=lambda each: not self.is_gone(each[0]))}
        seats: dict[str, list[Any]] = {name: [] for name in chosen}
        for location in self.locations:
            pids = [worker["pid"] for worker in self._started.get(location.rank, ())]
            seats[hosts[self.owners.get(location.rank, 0)]].append([location.rank, location.physical, pids])
        common = {"name": job, "seconds": seconds, "arguments": arguments}
        orders = {index: common | {"seats": seats[name]} for name, index in chosen.items()}
        answers = self._task("job", orders, seconds, interruptible=False)
        late = HostAnswer(problem=f"it did not answer in {seconds:g} s")
        missing = {name: HostAnswer(problem=f"it {_GONE}") if self.is_gone(i) else late for name, i in chosen.items()}
        return missing | {name: HostAnswer(**answers[index]) for name, index in chosen.items() if index in answers}

    def is_gone(self, supervisor: int) -> bool:
        return self._peers[supervisor].gone

    def release(self) -> None:
        """Tells the followers to wait for the lead, however long it is silent."""
        self._links.tell_followers({"do": "be_patient"})

    def finish(self, code: int) -> None:
        """Lets the followers exit, with the lead's code."""
        self.stop(gently=False)
        self._links.finish(code)
        gc.set_threshold(self._gc_threshold)

    def _task(
        self, name: str, arguments: Mapping[int, Mapping[str, Any]], timeout: float, interruptible: bool
    ) -> dict[int, Any]:
        number, deadline = next(self._numbers), time.monotonic() + timeout
        results = self._tasks[number] = {}
        waiting = [self._peers[index] for index in sorted(arguments, reverse=True)]  # the lead's own task blocks
        for peer in waiting:
            self._links.order(peer, {"do": "task", "number": number, "task": name, "with": arguments[peer.index]})
        while waiting := [peer for peer in waiting if peer.index not in results and not peer.gone]:
            if (now := time.monotonic()) >= deadline:
                break
            self._links.poll(min(self.local.poll_seconds, deadline - now))
            self._links.ping(now)
            if interruptible:
                self._during_task()
        if interruptible:
            self._raise_interruption()
        return self._tasks.pop(number)

    def _during_task(self) -> None:
        self._links.poll(0)
        self._raise_interruption()
        self._look_around()

    def _raise_interruption(self) -> None:
        if self._interruption:
            raise self._interruption

    def _new_command(self, groups: Groups, doing: str, timeout: float | None, apart: bool) -> PendingCommand:
        if (frozen := [tuple(group) for group in groups]) != self._routed[0]:  # most commands repeat their groups
            self._routed = frozen, self._by_supervisor(rank for group in groups for rank in group)
        seconds, self.deadline.doing = timeout or self._plan.options.timeout, doing
        command = PendingCommand(next(self._numbers), doing, self._routed[1], self._hosts, seconds, time.monotonic())
        command.apart, self._commands[command.number] = apart, command
        return command

    def _by_supervisor(self, ranks: Iterable[int]) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for rank in ranks:
            found.setdefault(self.owners.get(rank, 0), []).append(rank)
        return found

    def _lose(self, peer: Peer) -> None:
        peer.gone = True
        for command in self._commands.values():
            self._blame_loss(command, peer, "during")

    def _take(self, peer: Peer, report: Message) -> None:
        peer.heard_at = now = time.monotonic()
        kind, command = report["is"], self._commands.get(report.get("number", 0))
        if kind == "answers" and command:
            command.take_answers(peer.index, report, now)
            if peer.running.get((ranks := report.get("ranks") or command.ranks[peer.index])[0]) == command.number:
                for rank, worker in zip(ranks, report["values"], strict=True):
                    self._started.setdefault(rank, []).append({"pid": int(worker["pid"]), "address": worker["address"]})
        elif kind == "error" and report["rank"] in self._known:
            self.errors.take_error(report)
            if command:
                command.take_error(report, now)
        elif kind == "beat":
            peer.silent = {rank: float(seconds) for rank, seconds in report["silent"] if rank in peer.running}
            for number, rank, position in report["positions"]:
                if number in self._commands:
                    self._commands[number].take_position(rank, position, now)
        elif kind == "exit" and peer.running.get(report["rank"]) == report["number"]:
            self._exits[report["rank"]] = describe_exit(report["code"])
            for command in self._commands.values():
                self._blame_exit(command, report["rank"])
        elif kind == "done" and report["number"] in self._tasks:
            self._tasks[report["number"]][peer.index] = report["value"]
        elif kind == "printed" and report["rank"] in self._known:
            self._output.show(self.errors.take_printed(report["rank"], report["lines"]))
        elif interruption := interruption_from(report, f"during {self.deadline.doing}, {peer.name} was "):
            if self.outlives_signals:
                self._lose(peer)
            else:
                peer.gone, self._interruption = True, self._interruption or interruption

    def _forget_faults(self, peer: Peer, ranks: Sequence[int]) -> None:
        for rank in ranks:
            self._exits.pop(rank, None)
            self.unconnected.discard(rank)
            peer.silent.pop(rank, None)

    def _blame_earlier_losses(self, command: PendingCommand) -> None:
        for peer in self._watched(command):
            if peer.gone:
                self._blame_loss(command, peer, "before")
        for rank in self._exits:
            self._blame_exit(command, rank)

    def _blame_loss(self, command: PendingCommand, peer: Peer, when: str) -> None:
        ranks = command.ranks.get(peer.index) or (list(peer.running) if command.whole_job else [])
        if ranks:
            command.blame(ranks, "gone", f"{_GONE} {when} {command.doing}", who=peer.name)

    def _blame_exit(self, command: PendingCommand, rank: int) -> None:
        if command.whole_job or rank in command.ranks.get(self.owners.get(rank, 0), ()):
            command.blame([rank], "exit", f"{self._exits[rank]} during {command.doing}")

    def _watched(self, command: PendingCommand) -> Iterable[Peer]:
        return self._peers.values() if command.whole_job else [self._peers[index] for index in command.ranks]

    def _look_around(self) -> None:
        now = time.monotonic()
        if now - self._checked_at > _ABSENT_SECONDS:
            # The lead itself was suspended or busy, which is no fault of the ranks.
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
        quiet = SILENT_BEATS * self._beat_seconds
        for command in self._commands.values():
            if not command.done:
                command.check(now, self._silent_ranks(command, now, quiet), quiet)

    def _silent_ranks(self, command: PendingCommand, now: float, quiet: float) -> dict[int, float]:
        """All the ranks of a supervisor that is itself silent count."""
        silent: dict[int, float] = {}
        for peer in self._watched(command):
            ranks = peer.running if command.whole_job else command.ranks[peer.index]
            if now - peer.heard_at > min(quiet, command.timeout):
                silent |= dict.fromkeys(ranks, now - peer.heard_at)
            elif peer.silent:
                silent |= {rank: seconds for rank, seconds in peer.silent.items() if rank in ranks}
        return silent
