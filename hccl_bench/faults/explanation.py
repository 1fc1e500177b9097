"""Explains one fault from the ranks' errors and HCCL's logs: who failed first, why, and what to do."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hccl_bench.base.units import format_ranks, plural
from hccl_bench.faults.error_codes import Side, cause_of, side_of
from hccl_bench.faults.plog_lines import Clue, End, Kind, LogFacts, clues_in
from hccl_bench.hardware.inventory import RankLocation

_MOST_HOSTS = 4  # that a sentence names


class Device(NamedTuple):
    host: str  # or an address that belongs to no rank whose log was read
    number: int | None = None  # as the host numbers it


class Conclusion(NamedTuple):
    text: str
    suspects: Sequence[Device] = ()  # of a link, both ends


def device_of(location: RankLocation) -> Device:
    return Device(location.host, location.physical)


def name_devices(devices: Collection[Device]) -> str:
    """Returns a text such as 'node17, device 3' or 'node17, devices 0-7 and node18, device 2'."""
    by_host: dict[str, list[int]] = {}
    for host, number in devices:
        by_host.setdefault(host, []).extend([] if number is None else [number])
    names = [
        f"{host}, device{'s' if len(numbers) > 1 else ''} {format_ranks(numbers)}" if numbers else host
        for host, numbers in by_host.items()
    ]
    more = [plural(len(names) - _MOST_HOSTS, "more host")] if len(names) > _MOST_HOSTS else []
    return " and ".join(names[:_MOST_HOSTS] + more)


class _Placed(NamedTuple):
    kind: Kind
    about: Device
    waited: Device | None
    port: int


class _AddressBook:
    def __init__(
        self, logs: Mapping[int, LogFacts], locations: Mapping[int, RankLocation], hosts: Mapping[str, str]
    ) -> None:
        self._logs, self._locations, self._hosts = logs, locations, dict(hosts)
        self._devices: dict[str, dict[str, int]] = {}  # by address, then by host
        self._members: dict[tuple[str, int | None], Device] = {}
        for rank, log in logs.items():
            self._hosts[log.host_address] = host = locations[rank].host
            self._members[log.group, log.group_rank] = device_of(locations[rank])
            for address, number in log.device_addresses.items():
                self._devices.setdefault(address, {})[host] = number

    def place(self, rank: int, clue: Clue) -> _Placed:
        return _Placed(
            clue.kind, self._find(rank, clue.about), clue.waited and self._find(rank, clue.waited), clue.port
        )

    def _find(self, rank: int, end: End) -> Device:
        own = device_of(self._locations[rank])
        if end.group_rank is not None:
            unknown = Device(f"the group's rank {end.group_rank}")
            return self._members.get((self._logs[rank].group, end.group_rank), unknown)
        if end.device is not None:
            return Device(self._hosts.get(end.address, end.address) if end.address else own.host, end.device)
        if not end.address:
            return own
        # The addresses that devices use inside a server are the same in every server.
        owners = self._devices.get(end.address, {})
        host = own.host if own.host in owners else next(iter(owners)) if len(owners) == 1 else None
        return Device(host, owners[host]) if host else Device(f"the device at {end.address}")


def conclude(
    logs: Mapping[int, LogFacts], locations: Mapping[int, RankLocation], host_names: Mapping[str, str]
) -> Conclusion | None:
    """Returns what all logs together show. `host_names` has the addresses that are known without the logs."""
    book = _AddressBook(logs, locations, host_names)
    clues = list(dict.fromkeys(book.place(rank, clue) for rank, log in logs.items() for clue in log.clues))
    return next(filter(None, (rule(clues) for rule in _RULES)), None)


def _about(clues: Sequence[_Placed], kind: Kind) -> list[Device]:
    return list(dict.fromkeys(clue.about for clue in clues if clue.kind == kind))


def _taken_port(clues: Sequence[_Placed]) -> Conclusion | None:
    if not (taken := [clue for clue in clues if clue.kind in ("host_port", "npu_port")]):
        return None
    kind, port = taken[0].kind, taken[0].port
    devices, whose = _about(taken, kind), "host" if kind == "host_port" else "device"
    return Conclusion(f"{name_devices(devices)}: another process holds the {whose}'s port {port}", devices)


def _mixed_tls(clues: Sequence[_Placed]) -> Conclusion | None:
    on, off = _about(clues, "tls_on"), _about(clues, "tls_off")
    if not (on and off):
        return None
    if len(on) == len(off):
        return Conclusion(f"TLS is on for {name_devices(on)}, but off for {name_devices(off)}", on + off)
    few, many, state, other = (on, off, "on", "off") if len(on) < len(off) else (off, on, "off", "on")
    return Conclusion(f"{name_devices(few)}: TLS is {state}, but {other} for {plural(len(many), 'other device')}", few)


def _failed_resends(clues: Sequence[_Placed]) -> Conclusion | None:
    if found := _common_end(clues, "resends", "RoCE gave up resending packets"):
        return found
    devices = _about(clues, "resends")
    return Conclusion(f"{name_devices(devices)}: RoCE gave up resending packets", devices) if devices else None


def _reported(kind: Kind, what: str) -> Callable[[Sequence[_Placed]], Conclusion | None]:
    def rule(clues: Sequence[_Placed]) -> Conclusion | None:
        devices = _about(clues, kind)
        return Conclusion(f"{name_devices(devices)}: {what}", devices) if devices else None

    return rule


def _failed_links(clues: Sequence[_Placed]) -> Conclusion | None:
    """Blames the devices that are waited for and wait for nobody, since a wait passes from rank to rank."""
    links = [clue for clue in clues if clue.kind == "no_link"]
    waiting = {clue.waited for clue in links}
    silent = [device for device in _about(links, "no_link") if device not in waiting]
    mutual = {(clue.about, clue.waited) for clue in links}
    pairs = [clue for clue in links if (clue.waited, clue.about) in mutual]
    if known := [device for device in silent if device.number is not None] or ([] if pairs else silent):
        awaited = set(known)
        peers = plural(len({clue.waited for clue in links if clue.about in awaited}), "device")
        return Conclusion(f"{name_devices(known)}: no answer came from there, while {peers} tried to connect", known)
    return _common_end(pairs or links, "no_link", "no connection could be made")


def _common_end(clues: Sequence[_Placed], kind: Kind, what: str) -> Conclusion | None:
    """Names the device that all failed links share, or else the first link."""
    ends = [(clue.waited, clue.about) for clue in clues if clue.kind == kind and clue.waited]
    if not (links := {frozenset(pair) for pair in ends}):
        return None
    device, count = Counter(end for link in links for end in link).most_common(1)[0]
    if count == len(links) > 1:
        return Conclusion(f"{name_devices([device])}: {what} between it and {plural(count, 'other device')}", [device])
    more = f", and on {plural(len(links) - 1, 'more link')}" if len(links) > 1 else ""
    return Conclusion(f"{what} between {' and '.join(name_devices([end]) for end in ends[0])}{more}", ends[0])


# From the most direct evidence to the least. HCCL's guide ranks failed resends above a stuck peer and a lost one.
_RULES = (
    _taken_port,
    _mixed_tls,
    _reported("no_root", "it did not reach its group's first rank over the hosts' network"),
    _reported("absent", "it never arrived at its group's first rank"),
    _failed_resends,
    _reported("stuck", "HCCL's heartbeat finds its process stuck"),
    _reported("lost", "HCCL's heartbeat from it stopped, so its process ended or its network is cut"),
    _failed_links,
)


@dataclass(frozen=True)
class Explanation:
    first_rank: int | None = None
    first_error: str = ""
    victims: int = 0  # the other ranks that had an error
    cause: str = ""
    cure: str = ""
    suspects: Sequence[Device] = ()


def first_rank(errors: Mapping[int, str]) -> int:
    """Returns the rank whose error came first. One that only waited counts as later than those it waited for."""
    sides = {text: side_of(text) for text in set(errors.values())}
    return min(errors, key=lambda rank: sides[errors[rank]])


def explain(
    errors: Mapping[int, str],
    logs: Mapping[int, LogFacts],
    locations: Mapping[int, RankLocation],
    host_names: Mapping[str, str],
) -> Explanation:
    """Explains a fault. `errors` are by rank, in the order of their arrival, and `host_names` are by address."""
    first = first_rank(errors) if errors else None
    error = "" if first is None else errors[first]
    known, victims = cause_of(error), max(len(errors) - 1, 0)
    if first is not None and side_of(error) == Side.OWN:
        if not known:
            return Explanation(first, error, victims, suspects=[device_of(locations[first])])
        devices = [device_of(locations[rank]) for rank in sorted(errors) if cause_of(errors[rank]) is known]
        found: Conclusion | None = Conclusion(f"{name_devices(devices)}: {known.meaning}", devices)
    else:
        found = conclude(_with_clues_of(errors, logs), locations, host_names)
    found = found or Conclusion(known.meaning if known else "")
    return Explanation(first, error, victims, found.text, known.cure if known else "", found.suspects)


def _with_clues_of(errors: Mapping[int, str], logs: Mapping[int, LogFacts]) -> dict[int, LogFacts]:
    """Returns the logs, with the clues in the error of each rank that has no log."""
    unlogged = {rank: LogFacts(clues=list(clues_in(text))) for rank, text in errors.items() if rank not in logs}
    return dict(logs) | unlogged
