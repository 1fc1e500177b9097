"""Checks that a run is resumed on machines like those that it began on, so that its results belong together."""

from dataclasses import replace

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import plural
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.settings import format_settings, tuning
from hccl_bench.plan.plan import Plan
from hccl_bench.store.run_record import RunRecord


def relocate(plan: Plan, record: RunRecord, inventory: Inventory) -> list[RankLocation]:
    """Places the plan's ranks on today's hosts. The hosts may have other names, but must have the same layout."""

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
