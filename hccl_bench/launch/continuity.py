"""Whether a run can go on at this inventory, with results that belong together."""

from dataclasses import replace
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import plural
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.settings import format_settings, tuning
from hccl_bench.plan.plan import Plan


def relocate(plan: Plan, info: dict[str, Any], inventory: Inventory) -> list[RankLocation]:
    """The plan's ranks on today's hosts, which may have other names but must be laid out alike."""

    def refuse(what: str, then: object, now: object) -> UserError:
        return UserError(
            f"the run was measured with {what} {then}, but now it is {now}; restore that, or start a new run"
        )

    if info.get("backend", plan.backend) != inventory.backend:
        raise refuse("the backend", info["backend"], inventory.backend)
    if info.get("chip") != inventory.chip:
        raise refuse("the device", info.get("chip"), inventory.chip)
    for name in ("torch", "torch_npu", "cann"):
        if info.get("versions", {}).get(name) != inventory.versions.get(name):
            raise refuse(name, info.get("versions", {}).get(name), inventory.versions.get(name))
    if tuning(info.get("settings", {})) != tuning(inventory.settings):
        raise refuse(
            "the tuning",
            *(format_settings(tuning(settings)) for settings in (info.get("settings", {}), inventory.settings)),
        )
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
