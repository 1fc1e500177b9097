"""Reads a profile, sets the times of a database beside its calls, and writes the scenario that measures them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import plural
from hccl_bench.hardware.topology import Topology, tier_of
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.scenario_writer import Wanted, scenario_text
from hccl_bench.profiles.collectives import Entry, Profile, read_profile
from hccl_bench.vendor_output.kernel_files import output_folders

_EVEN_TRAFFIC = ("allreduce", "allgather", "reducescatter", "alltoall")  # every rank moves the same bytes


@dataclass(frozen=True)
class ProfileScenario:
    text: str
    cases: int
    unsized_calls: int
    fused_calls: int


def examine_profile(folder: Path, devices: int | None, db: Path | None) -> Profile:
    """`db` is a database, a run folder, or a folder of runs."""
    profile = read_profile(folder, devices)
    if db:
        _add_database_times(profile, db)
    return profile


def _add_database_times(profile: Profile, folder: Path) -> None:
    # These are imported late, since a large trace leaves no memory to spare.
    from hccl_bench.models.prices import DatabasePrices, open_price_list
    from hccl_bench.models.step import Message
    from hccl_bench.store.database.lookup import consult

    prices = open_price_list(folder)
    profile.database_device = prices.device
    for entry in profile.entries:
        devices, size = entry.num_devices or 0, entry.message_bytes or _size_from_traffic(entry)
        if not size or devices < 2:
            continue
        if isinstance(prices, DatabasePrices):
            _, curve = consult(prices.database, entry.operator, devices, None, entry.ranks)
            entry.database_us = curve.look_up(size).time_us if curve else None
        else:
            ranks = entry.ranks if len(entry.ranks) == devices else range(devices)
            message = Message(
                purpose="",
                ranks=ranks,
                collective=entry.operator,
                dtype=entry.dtype or "bf16",
                message_bytes=size,
                calls_per_step=entry.calls,
            )
            times = (prices.price(message, tier).time_us for tier in _tiers(prices.topology, entry.ranks, devices))
            entry.database_us = next(filter(None, times), None)
        if entry.database_us:
            entry.database_ratio = round(entry.mean_us / entry.database_us, 3)


def _tiers(topology: Topology | None, ranks: Sequence[int], devices: int) -> list[int]:
    """Lists the tiers that a group may span, the likeliest first. Only known ranks on a real grid leave no choice."""
    grid = topology.grid if topology else (1, devices)
    likeliest = tier_of(grid, ranks or (0, devices - 1)) or 0
    return [likeliest] if ranks and topology and not topology.by_host else [likeliest, *range(len(grid))]


def _size_from_traffic(entry: Entry) -> int | None:
    """Estimates the message size from the bytes on a rank's links. Only a large message is sent with nothing extra."""
    if entry.operator not in _EVEN_TRAFFIC or (entry.link_mb or 0) < 1 or (devices := entry.num_devices or 0) < 2:
        return None
    collective = COLLECTIVES[entry.operator]
    return collective.message_bytes(round((entry.link_mb or 0) * 1e6 / collective.bus_factor(devices)), devices)


def has_scenario(profile: Profile) -> bool:
    """Says whether the profile gives the sizes and groups that `profile_scenario` needs."""
    return bool(sized := _sized(profile)) and all(entry.num_devices for entry in sized)


def _sized(profile: Profile) -> list[Entry]:
    return [entry for entry in profile.entries if entry.operator in COLLECTIVES and entry.message_bytes]


def profile_scenario(profile: Profile, folder: Path, steps: int) -> ProfileScenario:
    if not (sized := _sized(profile)):
        raise UserError(
            f"{folder} gives no message sizes, so there is no scenario to write; "
            "sizes come from the trace_view.json or the .db of a profile at Level1 or higher"
        )
    if any(entry.num_devices is None for entry in sized):
        raise UserError(f"{folder} does not give every group's size; pass --devices")
    counted = _groups_of_one_rank(profile, folder)
    wanted = [
        _case(entry)._replace(name=f"{entry.operator} {entry.group}".strip(), calls_per_step=entry.calls / steps)
        if (entry.group, entry.ranks) in counted
        else _case(entry)
        for entry in sorted(sized, key=_case)
    ]
    measured = {_case(entry) for entry in sized if (entry.group, entry.ranks) in counted}
    wanted = [case for case in wanted if case not in measured]
    unsized = sum(entry.calls for entry in profile.entries if not entry.fused) - sum(entry.calls for entry in sized)
    description = f"The collectives of the profile {folder.resolve().name}"
    fused = sum(entry.calls for entry in profile.entries if entry.fused)
    if absent := unsized + fused:
        description += f", without {plural(absent, 'call')} that are fused or of unknown size"
    if profile.unknown:
        description += ", and without its unknown kernels"
    text = scenario_text(description, {"timing": "kernel"}, wanted)
    return ProfileScenario(text, len(set(map(_case, sized))), unsized, fused)


def _case(entry: Entry) -> Wanted:
    return Wanted(entry.operator, entry.dtype, entry.num_devices or 0, None, entry.message_bytes or 0)


def _groups_of_one_rank(profile: Profile, folder: Path) -> set[tuple[str, tuple[int, ...]]]:
    """Returns the groups of one rank. The others work at the same time, so they do not lengthen a step."""
    groups = {(entry.group, entry.ranks) for entry in profile.entries if not entry.fused}
    if len(profile.ranks) == 1 or len(groups) == 1:
        return groups
    if all(ranks for _, ranks in groups):
        first = min({rank for _, ranks in groups for rank in ranks} & {*profile.ranks}, default=None)
        return {(name, ranks) for name, ranks in groups if first is None or first in ranks}
    return {(entry.group, entry.ranks) for entry in read_profile(output_folders(folder)[0]).entries}
