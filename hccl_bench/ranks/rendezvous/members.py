"""Which hosts take part in a job, and why the others do not."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from hccl_bench.base.errors import Fault
from hccl_bench.hardware import settings
from hccl_bench.hardware.survey import Facts
from hccl_bench.ranks.rendezvous.absence import LeftOut, odd_ones_out
from hccl_bench.ranks.rendezvous.admission import Roll


@dataclass
class Attendance:
    """With `keep_going`, a host that cannot take part is left out. Without it, it is only noted, for the output."""

    roll: Roll
    warn: Callable[[str], None]
    keep_going: bool = False
    names: dict[int, str] = field(default_factory=dict)  # the host of each supervisor that came
    left_out: dict[str, LeftOut] = field(default_factory=dict)

    @property
    def hosts(self) -> list[str]:
        """All hosts in the launcher's order, whether they came or not."""
        listed = {index: self.roll.host(index) for index in self.roll.absent() if self.roll.per_host}
        return list(dict.fromkeys([*(name for _, name in sorted((listed | self.names).items())), *self.left_out]))

    def taking_part(self) -> list[int]:
        """The supervisors of the hosts that are not left out."""
        return [index for index, name in self.names.items() if not (self.keep_going and name in self.left_out)]

    def note(self, found: LeftOut) -> None:
        if found.host not in self.left_out:
            self.left_out[found.host] = found
            if self.keep_going:
                self.warn(f"going on without {found.host}: {found.cause}")

    def note_absent(self, seconds: float) -> None:
        for name in self.roll.absent_hosts():
            left = name in self.roll.departed.values()
            cause = "it left before the run began" if left else f"it never arrived in {seconds:.0f} s"
            self.note(LeftOut(name, "absent", self.roll.refusal_of(name) or cause))

    def note_odd(self, facts: Mapping[int, Facts], on_cpu: bool, counts: bool) -> None:
        """Compares the hosts that are still in. With `counts`, their numbers of ranks or devices must agree too."""
        supervisors = Counter(self.names.values())
        has_slots = any(hello.slots for hello in self.roll.hellos.values())  # then the hosts may differ on purpose
        described: dict[str, dict[str, object]] = {}
        for index, found in sorted(facts.items()):
            if (name := self.names[index]) in self.left_out:
                continue
            hello = self.roll.hellos[index]
            own = described.setdefault(name, {})
            for key, value in (hello.versions | found.get("versions", {}) | settings.shared(hello.settings)).items():
                own[key] = value if own.get(key, value) == value else f"{own[key]} or {value}"
            if not on_cpu and "chip" in found:
                own["chip"] = found["chip"]
            if counts and not self.roll.per_host:
                own["devices"] = supervisors[name]
            elif counts and "device_count" in found and not has_slots:
                own["devices"] = found["device_count"]
        for odd in odd_ones_out(described):
            self.note(odd)

    def require_some(self) -> None:
        if not self.taking_part():
            first = next(iter(self.left_out.values()))
            raise Fault(f"no host is left to measure; the first is {first.host}: {first.cause}")
