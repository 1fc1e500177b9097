"""Which processes have come to the rendezvous, which hosts take part in the job, and why the others do not."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hccl_bench.base.channel import Channel
from hccl_bench.base.errors import Fault, UserError
from hccl_bench.base.units import name_ranks
from hccl_bench.hardware import settings
from hccl_bench.hardware.survey import Facts
from hccl_bench.ranks.launchers.detection import SSH, Launcher
from hccl_bench.ranks.launchers.hostfile import same_name
from hccl_bench.ranks.launchers.interfaces import LOOPBACK, as_address, is_loopback
from hccl_bench.ranks.rendezvous.agreement import odd_ones_out
from hccl_bench.ranks.rendezvous.handshake import Hello
from hccl_bench.ranks.watch import list_hosts

_MOST_WARNINGS = 20


class LeftOut(NamedTuple):
    """A host that takes no part in the job."""

    host: str
    why: Literal["absent", "gone", "unusable", "differs"]
    cause: str = ""
    hint: str = ""  # as in a finding


@dataclass(frozen=True)
class Refusal:
    """Why the lead turned a process away."""

    host: str
    reason: str
    other_command: bool = False  # it may be one of this job's hosts, started differently by mistake

    def __str__(self) -> str:
        return f"a process on {self.host} was turned away, because {self.reason}"


@dataclass
class Members:
    """The job's supervisors, by the launcher's numbers. `hellos` starts with the lead's own, except under --ssh.

    With `keep_going`, a host that cannot take part is left out. Without it, it is only noted, for the output.
    """

    launcher: Launcher | None
    hellos: dict[int, Hello]
    warn: Callable[[str], None] = lambda text: None
    keep_going: bool = False
    channels: dict[int, Channel] = field(default_factory=dict)
    refusals: dict[int, Refusal] = field(default_factory=dict)  # the latest for each place that was asked for
    departed: dict[int, str] = field(default_factory=dict)  # the hosts of those that came and left again
    not_started: dict[int, str] = field(default_factory=dict)  # under --ssh, with what ssh or the host said
    left_out: dict[str, LeftOut] = field(default_factory=dict)
    names: dict[int, str] = field(init=False)  # the host of each supervisor that came

    def __post_init__(self) -> None:
        self.names = self.host_names(on_cpu=False)

    @property
    def per_host(self) -> bool:
        return bool(self.launcher and self.launcher.per_host)

    def absent(self) -> list[int]:
        return [index for index in (self.launcher.supervisors if self.launcher else [0]) if index not in self.hellos]

    def host(self, index: int) -> str:
        """Returns a supervisor's host. A hostfile's name for it comes first, since the user knows that one."""
        listed = self.launcher.hosts if self.launcher and len(self.launcher.hosts) == self.launcher.world else ()
        own = self.hellos[index].host if index in self.hellos else self.departed.get(index)
        if own and not (self.launcher and self.launcher.hostfile_lines):
            return own
        return listed[index] if listed else f"number {index}"

    def who(self, index: int) -> str:
        name = self.names.get(index) or self.host(index)
        if index == 0 and 0 not in self.hellos:
            return f"the lead on {name}"
        return f"host {name}" if self.per_host else f"rank {index} on {name}"

    def absent_hosts(self) -> list[str]:
        """Returns the hosts that did not come. Absent ranks whose host is unknown count as one host."""
        if not self.launcher or self.per_host:
            return [self.host(index) for index in self.absent()]
        unknown = [index for index in self.absent() if index not in self.departed]
        named = self._silent_hosts(self.launcher) or [f"the host of {name_ranks(unknown)}"] if unknown else []
        return list(dict.fromkeys([*self.departed.values(), *named]))

    def require_all(self, seconds: float) -> None:
        if not self.launcher or not (absent := self.absent()):
            return
        if failed := sorted(self.not_started):
            first = f"{self.host(failed[0])}: " if failed[1:] else ""
            raise Fault(f"{self.name_absent(failed)} cannot be started: {first}{self.not_started[failed[0]]}")
        if self.departed:
            raise Fault(f"{self.who(min(self.departed))} left before the run began; see its output")
        who, refusals = self.name_absent(absent), [self.refusals[index] for index in absent if index in self.refusals]
        check = "that ssh can run a command there" if self.launcher.name == SSH else "its output"
        hint = next(iter(refusals or self.refusals.values()), f"check {check}, and that it can reach the lead")
        if sum(refusal.other_command for refusal in refusals) == len(absent):
            raise UserError(f"{who} never arrived in {seconds:.3g} s; {hint}; start all hosts alike")
        raise Fault(f"{who} never arrived in {seconds:.3g} s; {hint}")

    def name_absent(self, absent: list[int]) -> str:
        assert self.launcher
        if self.per_host:
            names = list_hosts([self.host(index) for index in absent], most=16)
            return f"{names} ({len(absent)} of the job's {len(self.launcher.supervisors)} hosts)"
        silent = self._silent_hosts(self.launcher)
        hosts = f" (none came from {list_hosts(silent, most=16)})" if silent else ""
        return f"{name_ranks(absent)} of {self.launcher.world}{hosts}"

    def note_not_started(self, index: int, reason: str) -> None:
        self.not_started[index] = reason
        if len(self.not_started) <= _MOST_WARNINGS:
            self.warn(f"{self.host(index)} cannot be started: {reason}")

    def _silent_hosts(self, launcher: Launcher) -> list[str]:
        """Returns the launcher's hosts from which no rank came, if it calls them as they call themselves."""
        came = {hello.host.lower().partition(".")[0] for hello in self.hellos.values()}
        if not any(same_name(name, self.hellos[0].host) for name in launcher.hosts):
            return []
        return [name for name in launcher.hosts if name.lower().partition(".")[0] not in came]

    def host_names(self, on_cpu: bool) -> dict[int, str]:
        """Returns each supervisor's host. Each pod is a host of its own, and to gloo, so is each network namespace."""
        identities = {
            index: (self.host(index), hello.machine, hello.pod, hello.network if on_cpu else "")
            for index, hello in sorted(self.hellos.items())
        }
        firsts: dict[str, dict[tuple[str, ...], int]] = {}  # the first supervisor of each host, by the host's name
        for index, identity in identities.items():
            firsts.setdefault(identity[0], {}).setdefault(identity, index)
        names: dict[tuple[str, ...], str] = {}
        for name, hosts in firsts.items():
            names |= dict(zip(hosts, self._told_apart(name, list(hosts.values())), strict=True))
        return {index: names[identity] for index, identity in identities.items()}

    def _told_apart(self, name: str, supervisors: list[int]) -> list[str]:
        """Names hosts that share a name by their addresses, which a hostfile can hold, or else as in 'name#2'."""
        addresses = [as_address(self.hellos[index].address) or LOOPBACK for index in supervisors]
        if 1 < len(addresses) == len(set(addresses)) and not any(map(is_loopback, addresses)):
            return addresses
        return [name, *(f"{name}#{number}" for number in range(2, len(supervisors) + 1))]

    @property
    def hosts(self) -> list[str]:
        """Returns all hosts in the launcher's order, whether they came or not."""
        listed = {index: self.host(index) for index in self.absent() if self.per_host}
        return list(dict.fromkeys([*(name for _, name in sorted((listed | self.names).items())), *self.left_out]))

    @property
    def switches(self) -> dict[str, str]:
        """Returns each host's switch, as far as Slurm has told it."""
        return {name: switch for index, name in self.names.items() if (switch := self.hellos[index].switch)}

    def taking_part(self) -> list[int]:
        """Returns the supervisors of the hosts that are not left out."""
        return [index for index, name in self.names.items() if not (self.keep_going and name in self.left_out)]

    def note(self, found: LeftOut, said: bool = False) -> None:
        if found.host not in self.left_out:
            self.left_out[found.host] = found
            if self.keep_going and not said:
                self.warn(f"going on without {found.host}: {found.cause}")

    def note_absent(self, seconds: float) -> None:
        """Notes the hosts that did not come. If none came at all, the cause is likely on the lead's side."""
        if not self.hellos:
            self.require_all(seconds)
        for index, reason in sorted(self.not_started.items()):
            self.note(LeftOut(self.host(index), "absent", f"it cannot be started: {reason}"), said=True)
        if self.not_started and not self.keep_going:
            return  # the others were not waited for
        refusals = {refusal.host: refusal for refusal in self.refusals.values()}
        refusals |= {self.host(index): self.refusals[index] for index in self.absent() if index in self.refusals}
        departed = set(self.departed.values())
        for name in self.absent_hosts():
            cause = "it left before the run began" if name in departed else f"it never arrived in {seconds:.0f} s"
            refusal = refusals.get(name) or next((refusals[each] for each in refusals if same_name(each, name)), None)
            self.note(LeftOut(name, "absent", f"it was turned away, because {refusal.reason}" if refusal else cause))

    def note_odd(self, facts: Mapping[int, Facts], on_cpu: bool, counts: bool) -> None:
        """Compares the hosts that are still in. With `counts`, their numbers of ranks or devices must agree too."""
        supervisors = Counter(self.names.values())
        has_slots = any(hello.slots for hello in self.hellos.values())  # then the hosts may differ on purpose
        described: dict[str, dict[str, object]] = {}
        for index, found in sorted(facts.items()):
            if (name := self.names[index]) in self.left_out:
                continue
            hello = self.hellos[index]
            own = described.setdefault(name, {})
            for key, value in (hello.versions | found.get("versions", {}) | settings.shared(hello.settings)).items():
                own[key] = value if own.get(key, value) == value else f"{own[key]} or {value}"
            if not on_cpu and "chip" in found:
                own["chip"] = found["chip"]
            if counts and not self.per_host:
                own["devices"] = supervisors[name]
            elif counts and "device_count" in found and not has_slots:
                own["devices"] = found["device_count"]
        for name, (differences, tie) in odd_ones_out(described).items():
            self.note(LeftOut(name, "differs", differences, "tie" if tie else ""))

    def require_distinct(self) -> None:
        """Refuses a hostfile with two names for one host, whose ranks would share devices and spoil each other."""
        if not self.launcher or self.launcher.name != SSH:
            return
        first: dict[tuple[str, ...], int] = {}
        for index, hello in sorted(self.hellos.items()):
            if (other := first.setdefault((hello.host, hello.machine, hello.network, hello.pod), index)) != index:
                one, two = (self.launcher.hostfile_lines[each - 1] for each in (other, index))
                raise UserError(
                    f"{one.name} on line {one.number} of the hostfile and {two.name} on line {two.number} are the "
                    "same host; keep one"
                )

    def require_some(self) -> None:
        if not self.taking_part():
            first = next(iter(self.left_out.values()))
            raise Fault(f"no host is left to measure; the first is {first.host}: {first.cause}")
