"""Decides which ranks each supervisor gets, and on which devices."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import plural
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.settings import format_settings, tuning
from hccl_bench.hardware.survey import Facts
from hccl_bench.plan.options import Options
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.planner import MAX_LOCAL_CPU_RANKS
from hccl_bench.ranks.launchers.detection import MAX_JOB_RANKS
from hccl_bench.ranks.rendezvous.members import Members
from hccl_bench.ranks.watch import list_hosts
from hccl_bench.store.run_record import RunRecord


@dataclass(frozen=True)
class Assignment:
    locations: tuple[RankLocation, ...]
    owners: dict[int, int]  # the supervisor of each rank


def first_devices(members: Members, options: Options) -> dict[int, int]:
    """Returns the device of each supervisor's first rank."""
    seen: Counter[str] = Counter()
    wanted = {}
    for index, name in members.host_names(on_cpu=False).items():
        given = 0 if members.per_host else members.hellos[index].local_rank
        local = seen[name] if given is None else given
        seen[name] += 1
        wanted[index] = first_device(options, local)
    return wanted


def first_device(options: Options, local_rank: int) -> int:
    return options.device_ids[local_rank % len(options.device_ids)] if options.device_ids else local_rank


def place_one_each(members: Members, options: Options, facts: Mapping[int, Facts], on_cpu: bool) -> Assignment:
    """Gives one rank to each supervisor that has `facts`, for a launcher that starts one for each device."""
    hosts = {index: name for index, name in members.host_names(on_cpu).items() if index in facts}
    wanted, owners = first_devices(members, options), dict(enumerate(hosts))
    busiest, most = Counter(hosts.values()).most_common(1)[0]
    if options.npus and most > options.npus and not on_cpu:
        raise UserError(f"-p is {options.npus}, but the launcher put {most} ranks on {busiest}")
    locations = []
    for rank, index in owners.items():
        location = RankLocation(rank, name := hosts[index], members.hellos[index].machine)
        if not on_cpu:
            found = facts[index]
            sees_only_its_own = found["device_count"] == 1 and (found["visible"] or found.get("uuid"))
            device = 0 if sees_only_its_own else wanted[index]
            location = replace(location, device=device, physical=_physical(found, device, f"rank {rank} on {name}"))
        locations.append(location)
    if not on_cpu:
        locations = _told_apart(locations, {rank: facts[index].get("uuid", "") for rank, index in owners.items()})
    return _unshared(Assignment(tuple(locations), owners))


def _told_apart(locations: list[RankLocation], uuids: Mapping[int, str]) -> list[RankLocation]:
    """Slurm's cgroups show each rank its own GPU as number 0. Such GPUs are numbered in the order of their ranks."""
    numbers: dict[str, dict[str, int]] = {}
    physicals: dict[str, set[int | None]] = {}
    for location in locations:
        known = numbers.setdefault(location.host, {})
        known.setdefault(uuids[location.rank], len(known))
        physicals.setdefault(location.host, set()).add(location.physical)
    unclear = {name for name, known in numbers.items() if "" not in known and len(physicals[name]) < len(known)}
    return [
        replace(each, physical=numbers[each.host][uuids[each.rank]]) if each.host in unclear else each
        for each in locations
    ]


def place_by_host(members: Members, options: Options, facts: Mapping[int, Facts], on_cpu: bool) -> Assignment:
    """Each supervisor starts all the ranks of its host. The ranks are numbered host by host."""
    locations: list[RankLocation] = []
    owners = {}
    is_alone = members.launcher and len(members.launcher.supervisors) == 1
    cpu_ranks = (options.ranks_asked_for() or 2) if is_alone else 1
    for index, name in members.host_names(on_cpu).items():
        if index not in facts:
            continue
        hello, found = members.hellos[index], facts[index]
        given = hello.slots or options.npus or len(options.device_ids) or hello.devices
        ranks = given or found.get("device_count", cpu_ranks)
        _check_count(name, ranks, hello.slots, options, found)
        if len(locations) + ranks > MAX_JOB_RANKS:
            raise UserError(f"the job has more than the limit of {MAX_JOB_RANKS:,} ranks")
        for device in (options.device_ids or range(ranks))[:ranks]:
            rank = len(locations)
            location = RankLocation(rank, name, hello.machine if members.launcher else "")
            if not on_cpu:
                who = f"rank {rank} on {name}" if members.launcher else f"rank {rank}"
                location = replace(location, device=device, physical=_physical(found, device, who))
            locations.append(location)
            owners[rank] = index
    return _unshared(Assignment(tuple(locations), owners))


def _check_count(name: str, ranks: int, slots: int | None, options: Options, facts: Facts) -> None:
    source = f"the hostfile gives {name} {plural(ranks, 'slot')}" if slots else f"-p is {ranks}"
    if "device_count" not in facts:
        if ranks > MAX_LOCAL_CPU_RANKS:
            raise UserError(f"{source}, but a host starts at most {MAX_LOCAL_CPU_RANKS} ranks")
    elif slots and slots > facts["device_count"]:
        raise UserError(
            f"{source}, but it has {plural(facts['device_count'], 'device')}; correct its line, or find the others"
        )
    elif slots and options.npus and slots > options.npus:
        raise UserError(f"{source}, but -p is {options.npus}; leave out one of them")
    if options.device_ids and ranks > len(options.device_ids):
        raise UserError(f"{source}, but only {len(options.device_ids)} device ids are given")


def lacks_devices(members: Members, options: Options, index: int, facts: Facts) -> str:
    """Returns the problem if a supervisor sees fewer devices than its ranks need, or else ''."""
    hello, present = members.hellos[index], facts.get("device_count")
    if members.per_host:
        ranks = hello.slots or options.npus or len(options.device_ids) or hello.devices or 0
        needed = max(options.device_ids[:ranks], default=ranks - 1) + 1
    else:
        needed = 1 if present == 1 else first_device(options, hello.local_rank or 0) + 1
    return f"it has {plural(present, 'device')}, and needs {needed}" if present and present < needed else ""


def _physical(facts: Facts, device: int, who: str) -> int:
    if device >= facts["device_count"]:
        raise UserError(f"{who} needs device {device}, but the host has {facts['device_count']}; ask for fewer devices")
    visible = facts["visible"] or []
    return int(visible[device]) if device < len(visible) else device


def _unshared(assignment: Assignment) -> Assignment:
    taken: dict[tuple[str, int], int] = {}
    for each in assignment.locations:
        if (
            each.physical is not None
            and (other := taken.setdefault((each.host, each.physical), each.rank)) != each.rank
        ):
            raise UserError(
                f"ranks {other} and {each.rank} would share device {each.physical} on {each.host}; start one per device"
            )
    return assignment


def idle_devices(members: Members, options: Options, assignment: Assignment, facts: Mapping[int, Facts]) -> str:
    """Returns a warning about the devices that no rank uses, or ''."""
    used = Counter(location.host for location in assignment.locations)
    present = {each.host: facts[assignment.owners[each.rank]].get("device_count", 0) for each in assignment.locations}
    if not (idle := [name for name in used if used[name] < present[name]]):
        return ""
    first, unused = idle[0], sum(present[name] - used[name] for name in idle)
    text = f"this run leaves {plural(unused, 'device')} idle on {list_hosts(idle)}: {first} has {present[first]}, and "
    if any(hello.slots for hello in members.hellos.values()):
        return f"{text}the hostfile gives it {plural(used[first], 'slot')}"
    text += f"runs {plural(used[first], 'rank')}"
    unasked = not (members.per_host or options.npus or options.device_ids) and max(used.values()) == 1
    return f"{text}; with one process on each host, add --per-host to use them all" if unasked else text


def relocate(plan: Plan, record: RunRecord, inventory: Inventory) -> list[RankLocation]:
    """Places a resumed run's ranks on today's hosts. These may have other names, but must otherwise be alike."""

    def refuse(what: str, then: object, now: object) -> UserError:
        return UserError(
            f"the run was measured with {what} {then}, but now it is {now}; restore that, or start a new run"
        )

    if plan.backend != inventory.backend:
        raise refuse("the backend", plan.backend, inventory.backend)
    if record.chip != inventory.chip:
        raise refuse("the device", record.chip, inventory.chip)
    for name in ("torch", "torch_npu", "cann"):
        if record.versions.get(name) != inventory.versions.get(name):
            raise refuse(name, record.versions.get(name), inventory.versions.get(name))
    tuned_then, tuned_now = tuning(record.settings or {}), tuning(inventory.settings)
    if tuned_then != tuned_now:
        raise refuse("the tuning", format_settings(tuned_then), format_settings(tuned_now))
    offered = {
        location.rank: location
        for location in inventory.locations
        or [RankLocation(location.rank, inventory.host) for location in plan.locations]
    }
    wanted = {location.rank for location in plan.locations}
    if not wanted <= offered.keys() or (inventory.launched and len(offered) != len(wanted)):
        raise refuse("a world of", plural(len(wanted), "rank"), len(offered))
    locations = [replace(offered[location.rank], place=location.place) for location in plan.locations]
    if _layout(locations) != _layout(plan.locations):
        then, now = (plural(len({location.host for location in each}), "host") for each in (plan.locations, locations))
        raise refuse("a world on", then, f"{now}, with its ranks placed differently")
    known = all(location.pod for location in (*locations, *plan.locations))
    if known and not plan.options.rank_table and _pods(locations) != _pods(plan.locations):
        then, now = (plural(len(set(_pods(each))), "super-pod") for each in (plan.locations, locations))
        raise refuse("a world in", then, f"{now}, with its servers placed differently")
    return locations


def _pods(locations: list[RankLocation]) -> list[int]:
    pods: dict[str, int] = {}
    return [pods.setdefault(location.pod, len(pods)) for location in locations]


def _layout(locations: list[RankLocation]) -> list[tuple[int, int | None]]:
    hosts: dict[str, int] = {}
    return [(hosts.setdefault(location.host, len(hosts)), location.physical) for location in locations]
