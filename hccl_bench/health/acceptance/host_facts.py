"""Collects what runs say about their hosts: the devices of each, and where the hosts differ."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from hccl_bench.hardware import settings
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.plan.options import Options
from hccl_bench.store.datasets import rank_locations
from hccl_bench.store.evidence import Source, hosts_of
from hccl_bench.store.hardware_record import HostHardware
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.run_record import damaged


@dataclass
class HostDevices:
    """A host's devices. A rank on the CPU counts as a device."""

    in_job: int = 0  # those that have a rank, or that the job could have started one on
    whole: int = 0  # what `devices: host` means here: all that it has, unless -p or --device-ids chose some
    present: int = 0  # all that it has, in the job or not
    numbers: set[int] = field(default_factory=set)  # of those whose number is known


@dataclass(frozen=True)
class MeasuredDevices:
    present: int = 0
    measured: int = 0  # those that every `each: host` requirement ran on or, without one, any requirement
    left_out: Sequence[int] = ()  # the others, if all their numbers are known


@dataclass(frozen=True)
class Difference:
    name: str  # of a version or a setting, or 'chip' or 'devices'
    hosts: dict[str, list[str]]  # by value, the rarest first


def run_options(run: Dataset) -> Options:
    try:
        return Options.model_validate((run.record.plan or {}).get("options", {}))
    except ValueError:
        raise damaged(run.path, "the plan") from None


def device_numbers(locations: Iterable[RankLocation]) -> dict[int, int]:
    """Returns each rank's device as its host numbers it."""
    numbers: dict[int, int] = {}
    seen: dict[str, int] = {}
    for at in sorted(locations, key=lambda at: at.rank):
        numbers[at.rank] = next(each for each in (at.physical, at.device, seen.get(at.host, 0)) if each is not None)
        seen[at.host] = seen.get(at.host, 0) + 1
    return numbers


def devices_in_job(
    hosts: Sequence[str], locations: Sequence[RankLocation], count: int, options: Options, launched: bool
) -> dict[str, HostDevices]:
    """Describes the hosts of one job. `count` is the number of devices that a host has."""
    chosen, numbers = options.npus or len(options.device_ids) or count, device_numbers(locations)
    on_host: dict[str, list[RankLocation]] = {host: [] for host in hosts}
    for at in locations:
        on_host.setdefault(at.host, []).append(at)
    found = {}
    for host, own in on_host.items():
        whole, known = max(len(own), chosen), {numbers[at.rank] for at in own}
        if all(at.physical == at.device for at in own):  # no mask has renumbered them
            known |= set(range(count))
        in_job = len(own) if launched or len(on_host) > 1 else whole
        found[host] = HostDevices(in_job, whole, max(in_job, count), known)
    return found


def host_devices(runs: Sequence[Dataset]) -> dict[str, HostDevices]:
    """Describes every host that the runs name, with the most devices that any run saw on it."""
    found: dict[str, HostDevices] = {}
    for run in runs:
        for host, seen in _devices_in_run(run).items():
            known = found.get(host, HostDevices())
            found[host] = HostDevices(
                max(known.in_job, seen.in_job),
                max(known.whole, seen.whole),
                max(known.present, seen.present),
                known.numbers | seen.numbers,
            )
    return dict(sorted(found.items()))


def _devices_in_run(run: Dataset) -> dict[str, HostDevices]:
    hosts, record = hosts_of(run), run.record
    if not run.traits.first_hand:  # a log shows only the devices that took part
        count = max((row.num_devices for row in run.rows), default=0) // max(len(hosts), 1)
        counts = Counter(at.host for at in rank_locations(run).values()) or dict.fromkeys(hosts, count)
        return {host: HostDevices(count, count, count) for host, count in counts.items()}
    locations, launched = list(rank_locations(run).values()), record.launcher not in ("", "local")
    return devices_in_job(hosts, locations, record.devices.count, run_options(run), launched)


def spans(hosts: Mapping[str, HostDevices], expected_per_host: int) -> dict[str, int]:
    """Returns what `devices: host` and `devices: all` mean. The best host counts, so one that lost a card fails."""
    return {
        "host": max([expected_per_host, *(each.whole for each in hosts.values())]),
        "all": sum(each.in_job for each in hosts.values()),
    }


def versions_of(run: Dataset) -> dict[str, str]:
    """Returns a run's versions. An imported log has only the one that --cann-version gave it."""
    stated = None if run.traits.first_hand else run_options(run).cann_version
    return ({"cann": stated} if stated else {}) | run.record.versions


def host_versions(run: Dataset, host: str, name: str) -> set[str]:
    """Returns one host's versions of something, with '' for each that could not be read.

    Only the cards can tell their firmware, since the installed package does not follow a card that was replaced.
    """
    hardware = (run.record.hardware.hosts if run.record.hardware else {}).get(host, HostHardware())
    if name == "firmware":
        return {card.firmware for card in hardware.cards} or {""}
    return {(name == "driver" and hardware.driver) or versions_of(run).get(name, "")}


def differences(runs: Sequence[Dataset], hosts: Mapping[str, HostDevices]) -> list[Difference]:
    """Finds the facts in which hosts differ. A host that does not record a fact is not compared in it."""
    tuning = [None if run.record.settings is None else settings.shared(run.record.comparable_settings) for run in runs]
    unset = dict.fromkeys((name for each in tuning for name in each or ()), "")
    values: dict[str, dict[str, set[str]]] = {"devices": {}}
    for host, devices in hosts.items():
        if devices.in_job:
            values["devices"].setdefault(str(devices.in_job), set()).add(host)
    for run, own in zip(runs, tuning, strict=True):
        facts = versions_of(run) | ({"chip": run.record.chip} if run.record.chip else {})
        if named := hosts_of(run):
            for name, value in (facts | ({} if own is None else unset | own)).items():
                values.setdefault(name, {}).setdefault(value, set()).update(named)
        for host in named:
            for value in filter(None, host_versions(run, host, "firmware")):
                values.setdefault("firmware", {}).setdefault(value, set()).add(host)
    return [
        Difference(name, {value: sorted(found[value]) for value in sorted(found, key=lambda v: (len(found[v]), v))})
        for name, found in sorted(values.items(), key=lambda item: (item[0].isupper(), item[0]))
        if len(set(map(frozenset, found.values()))) > 1
    ]


def measured_devices(
    hosts: Mapping[str, HostDevices], valued: Sequence[tuple[int, Source]], for_each: set[int]
) -> dict[str, MeasuredDevices]:
    """Says which devices of each host were measured.

    `valued` has each row that gave a value, with its requirement's number. `for_each` has the numbers of the
    requirements with `each: host`.
    """
    used, found = _devices_used(valued), {}
    for name, host in hosts.items():
        by_requirement = used.get(name, {})
        own = [devices for number, devices in by_requirement.items() if number in for_each]
        numbers = set.intersection(*own) if own else set().union(*by_requirement.values())
        measured, others = min(len(numbers), host.present), sorted(host.numbers - numbers)
        found[name] = MeasuredDevices(host.present, measured, others if len(others) == host.present - measured else [])
    return found


def _devices_used(valued: Sequence[tuple[int, Source]]) -> dict[str, dict[int, set[int]]]:
    """Returns the devices that have a value, by host and then by requirement."""
    used: dict[str, dict[int, set[int]]] = {}
    placed: dict[int, dict[int, tuple[str, int]]] = {}
    seen = set()
    for number, (row, run, hosts) in valued:
        if (key := (number, id(run), row.ranks, row.num_devices)) in seen:
            continue
        seen.add(key)
        if id(run) not in placed:
            locations = rank_locations(run)
            numbers = device_numbers(locations.values())
            placed[id(run)] = {rank: (at.host, numbers[rank]) for rank, at in locations.items()}
        devices = [placed[id(run)][rank] for rank in row.ranks if rank in placed[id(run)]]
        for host, device in devices or [(host, n) for host in hosts for n in range(row.num_devices // len(hosts))]:
            used.setdefault(host, {}).setdefault(number, set()).add(device)
    return used
