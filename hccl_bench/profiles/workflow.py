"""profile: an Ascend profile's collectives, beside a database's times, and the scenario that measures them."""

from dataclasses import dataclass
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import plural
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.scenario_writer import Wanted, scenario_text
from hccl_bench.profiles.collectives import Entry, Profile, read_profile
from hccl_bench.vendor_output.kernel_files import output_folders


@dataclass(frozen=True)
class ProfileScenario:
    text: str
    cases: int
    unsized_calls: int
    fused_calls: int


def examine_profile(folder: Path, devices: int | None, db: Path | None) -> Profile:
    profile = read_profile(folder, devices)
    if db:
        _add_database_times(profile, db)
    return profile


def _add_database_times(profile: Profile, folder: Path) -> None:
    from hccl_bench.store.database.folder import find_folder, open_database
    from hccl_bench.store.database.lookup import consult  # a large trace leaves no memory to spare

    database = open_database(find_folder(folder))
    for entry in profile.entries:
        if entry.message_bytes and entry.num_devices:
            _, curve = consult(database, entry.operator, entry.num_devices, None, entry.ranks)
            entry.database_us = curve.look_up(entry.message_bytes).time_us if curve else None
    profile.notes.append(
        f"database times are those of {database.device}; '-' is a miss, or a call of unknown size or group"
    )


def profile_scenario(profile: Profile, folder: Path, steps: int) -> ProfileScenario:
    sized = [entry for entry in profile.entries if entry.operator in COLLECTIVES and entry.message_bytes]
    if not sized:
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
    if profile.unknown_kernels:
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
