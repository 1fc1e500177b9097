"""Judges times of the same cases that were measured in independent ways, and says which timing to trust."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import hypot
from typing import Literal, NamedTuple

TOLERANCE = 0.05  # half of the smallest error that must be caught
SHORT_ROUND, LONG_ROUND = 5, 40  # calls

# Upper bounds of known costs, in microseconds. They are times and not shares, so they cannot excuse the large case.
_SKEW_IN_HOST, _SKEW_ACROSS_HOSTS = 15.0, 50.0  # ranks in a public profile left a collective up to 12 us apart
_HANDOVERS = 2.0  # of one call; a public profile shows 0.5 us for each of the two
_REPLAY = 40.0  # an estimate
_BETWEEN_KERNELS = 6.0  # a public profile shows 3.7 us
_EXPANSION = 200.0  # the vendor's example shows 150 us
_LAUNCH = 150.0  # an estimate, for where the measured time is shorter


class Probe(NamedTuple):
    """A case that is measured in every way."""

    collective: str
    size_bytes: int


@dataclass(frozen=True)
class Reading:
    way: str
    probe: Probe
    time_us: float
    uncertainty: float = 0.0  # as a share of the time
    launch_us: float = 0.0


@dataclass(frozen=True)
class Omission:
    """A way that gave no time for a case. Unless it is `impossible` on this machine, that counts as a failure."""

    way: str
    why: str
    impossible: bool = False


@dataclass(frozen=True)
class Machine:
    on_ai_cpu: bool = False
    across_hosts: bool = False

    @property
    def skew_us(self) -> float:
        return _SKEW_ACROSS_HOSTS if self.across_hosts else _SKEW_IN_HOST


class Cause(NamedTuple):
    """A known reason why a way may read up to this much higher than its reference or, if negative, lower."""

    words: str
    gap_us: float


def _expansion(machine: Machine, reference: Reading) -> list[Cause]:
    words = "this includes the AI CPU's work, which device timing leaves out"
    return [Cause(words, max(_EXPANSION - reference.time_us, 0))] if machine.on_ai_cpu else []


def _less_expansion(machine: Machine, reference: Reading, words: str) -> list[Cause]:
    return [Cause(words, -reference.time_us)] if machine.on_ai_cpu and reference.time_us <= _EXPANSION else []


def _skew(machine: Machine, calls: int) -> Cause:
    return Cause("ranks leave the barrier before a round at different moments", machine.skew_us / calls)


def _short_causes(machine: Machine, reading: Reading, reference: Reading) -> list[Cause]:
    ahead = _less_expansion(machine, reference, "the AI CPU can work ahead for a short round, but not for a long one")
    return [_skew(machine, SHORT_ROUND), *ahead]


def _graph_causes(machine: Machine, reading: Reading, reference: Reading) -> list[Cause]:
    handovers = Cause("a graph changes streams at every call", _HANDOVERS + _REPLAY / LONG_ROUND)
    return [handovers, *_expansion(machine, reference)]


def _direct_causes(machine: Machine, reading: Reading, reference: Reading) -> list[Cause]:
    cached = _less_expansion(machine, reference, "the AI CPU caches calls that are out of place")
    return [Cause("direct calls need none of torch's events", -_HANDOVERS), *cached]


def _kernel_causes(machine: Machine, reading: Reading, reference: Reading) -> list[Cause]:
    pause = Cause("a kernel's time leaves out the pause before the next one", -_BETWEEN_KERNELS)
    return [pause, *_expansion(machine, reference)]


def _ungated_causes(machine: Machine, reading: Reading, reference: Reading) -> list[Cause]:
    # hccl_test does not tell its launch time, but it makes the same calls as its reference.
    launch_us = max(reading.launch_us or 2 * reference.launch_us, _LAUNCH)
    launch = Cause("the device waits for the host to launch each call", max(launch_us - reference.time_us, 0))
    return [launch, *_expansion(machine, reference)]


def _vendor_gated_causes(machine: Machine, reading: Reading, reference: Reading) -> list[Cause]:
    return [_skew(machine, SHORT_ROUND)]


@dataclass(frozen=True)
class Way:
    name: str
    title: str
    against: tuple[str, ...] = ()  # its reference is the first of these that has a time
    causes: Callable[[Machine, Reading, Reading], list[Cause]] = lambda machine, reading, reference: []
    timing: str = ""  # the timing mode that it speaks for


WAYS = {
    way.name: way
    for way in (
        Way("device", "device, long rounds", timing="device"),
        Way("short", "device, short rounds", ("device",), _short_causes, "device"),
        Way("graph", "graph", ("device",), _graph_causes, "graph"),
        Way("kernel", "kernel (profiler)", ("device",), _kernel_causes, "kernel"),
        Way("pipelined", "pipelined", ("device",), _ungated_causes, "pipelined"),
        Way("host", "host's clock", ("device",)),
        Way("direct", "direct calls", ("device",), _direct_causes),
        Way("vendor", "hccl_test", ("direct", "device"), _ungated_causes),
        Way("aiv", "device, AIV mode"),
        Way("vendor_gated", "hccl_test -t 1", ("aiv", "direct", "device"), _vendor_gated_causes),
    )
}

Verdict = Literal["reference", "agrees", "explained", "disagrees", "unclear"]


@dataclass(frozen=True)
class Judged:
    reading: Reading
    verdict: Verdict
    reference: Reading | None = None
    causes: tuple[str, ...] = ()

    @property
    def gap(self) -> float | None:
        """Returns how much higher the time is than its reference, as a share of the reference."""
        return self.reading.time_us / self.reference.time_us - 1 if self.reference else None

    @property
    def bad(self) -> bool:
        return self.verdict in ("disagrees", "unclear")


@dataclass(frozen=True)
class CrossCheck:
    judged: list[Judged]
    omissions: list[Omission]
    trusted: list[str]  # timing modes, the most useful first

    @property
    def passed(self) -> bool:
        failed = any(not each.impossible for each in self.omissions)
        return bool(self.trusted) and not failed and not any(each.bad for each in self.judged)


def cross_check(readings: Sequence[Reading], omissions: Sequence[Omission], machine: Machine) -> CrossCheck:
    known = {(each.way, each.probe): each for each in readings}
    judged = []
    for reading in sorted(readings, key=lambda each: (each.probe.size_bytes, list(WAYS).index(each.way))):
        way = WAYS[reading.way]
        reference = next((known[name, reading.probe] for name in way.against if (name, reading.probe) in known), None)
        if reference:
            judged.append(_judge(reading, reference, way.causes(machine, reading, reference)))
        else:
            judged.append(Judged(reading, "unclear" if way.against else "reference"))
    return CrossCheck(judged, list(dict.fromkeys(omissions)), _trusted(judged, omissions))


def _judge(reading: Reading, reference: Reading, causes: Sequence[Cause] = ()) -> Judged:
    gap, allowed = reading.time_us - reference.time_us, TOLERANCE * reference.time_us
    noise = hypot(reading.uncertainty * reading.time_us, reference.uncertainty * reference.time_us)
    fitting = sorted((cause for cause in causes if cause.gap_us * gap > 0), key=lambda cause: abs(cause.gap_us))
    beyond = abs(gap) - allowed
    if beyond <= 0:
        # Noise matters only where no known cost is larger than it.
        steady = noise <= allowed + max((abs(cause.gap_us) for cause in causes), default=0)
        return Judged(reading, "agrees" if steady else "unclear", reference)
    for count, cause in enumerate(fitting, 1):  # the smallest causes that are enough
        beyond -= abs(cause.gap_us)
        if beyond <= 0:
            return Judged(reading, "explained", reference, tuple(each.words for each in fitting[:count]))
    return Judged(reading, "disagrees" if beyond > noise else "unclear", reference)


def _trusted(judged: Sequence[Judged], omissions: Sequence[Omission]) -> list[str]:
    """Returns the modes that the host's clock confirms. All other times come from the device's own clock."""
    host = next((each for each in judged if each.reading.way == "host"), None)
    if host is None or (host.reference and host.verdict == "unclear"):
        return []
    beside = (each.reading for each in judged if each.reading.probe == host.reading.probe)
    confirmed = {each.way for each in beside if _judge(host.reading, each).verdict == "agrees"}
    doubted = {WAYS[each.way].timing for each in omissions if not each.impossible}
    if "device" in confirmed:
        doubted |= {WAYS[each.reading.way].timing for each in judged if each.bad}
    else:  # then a gap to device timing says nothing against the others
        doubted.add("graph")  # it has the same gate and events
        if (host.gap or 0) > 0:  # a busy host would lengthen both of these times alike
            doubted.add("pipelined")
    return [name for name, way in WAYS.items() if name == way.timing and name in confirmed - doubted]
