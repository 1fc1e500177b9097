"""The `memory` and `accelerator` axes: what they need, and the settings that their workers get.

HCCL and torch-npu fall back to the ordinary path in silence, and no call says whether they did.
So a case is planned only where every known condition holds.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_size
from hccl_bench.cases.case import Case
from hccl_bench.hardware.devices import SERVER_GRIDS
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.known_settings import EXPANSION_MODE
from hccl_bench.hardware.servers import by_server, crosses_roce
from hccl_bench.hardware.support import MEMORY_POOL_CALL
from hccl_bench.plan.env_axis import env_labels, env_values

ZERO_COPY = "TORCH_HCCL_ZERO_COPY"
_ALLOCATOR = "PYTORCH_NPU_ALLOC_CONF"
_RETRY = "HCCL_OP_RETRY_ENABLE"

_TITLES = {
    "zero_copy": "zero copy (-z 1, --memory zero_copy)",
    "symmetric": "symmetric memory (-m 1, --memory symmetric)",
}
_SETTINGS = {
    "plain": {},
    "zero_copy": {EXPANSION_MODE: "AI_CPU", ZERO_COPY: "1", _ALLOCATOR: "expandable_segments:True"},
    "symmetric": {EXPANSION_MODE: "AI_CPU", ZERO_COPY: "0", _ALLOCATOR: "expandable_segments:False"},
}
_COLLECTIVES: dict[str, dict[str, tuple[str, ...]]] = {
    "zero_copy": {"A3": ("allreduce", "allgather", "reducescatter", "broadcast")},
    "symmetric": {"A3": ("allreduce", "allgather", "reducescatter", "alltoall"), "950": ("allgather",)},
}
_FIRST_CANN = {"zero_copy": (8, 3), "symmetric": (9, 2)}
_RETRY_IS_HARMLESS_FROM = (8, 5)
# Up to these sizes, an A3 may choose an algorithm that copies through HCCL's own buffer.
_COPIED_PER_SERVER, _COPIED_PER_RANK = 16 << 20, 2 << 20


def worker_settings(case: Case) -> str:
    """Returns the label of all the settings under which the case's workers start."""
    if not (needed := _SETTINGS[case.memory]):
        return case.env
    return env_labels({name: (value,) for name, value in (env_values(case.env) | needed).items()})[0]


def _cann(inventory: Inventory) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", inventory.versions.get("cann", ""))[:2]))


def require_machine(inventory: Inventory, memories: set[str], accelerators: set[str]) -> None:
    """Refuses a mode that no case can have here."""
    here = inventory.chip if inventory.traits.ascend else f"the backend {inventory.backend}"
    if (asked := accelerators - {"default"}) and inventory.family != "950":
        raise UserError(f"-a {min(asked)} (--accelerator) needs a 950, but this is {here}; leave it out")
    if "aicpu" in accelerators:
        raise UserError("HCCL rejects --accelerator aicpu on the 950; use aicpu_ts, which is its AI CPU mode")
    for memory in sorted(memories - {"plain"}):
        title, families = _TITLES[memory], _COLLECTIVES[memory]
        if inventory.family not in families:
            raise UserError(f"{title} needs the chip {' or '.join(families)}, but this is {here}; leave it out")
        if "torch_npu" not in inventory.versions:  # a dry run has not examined the machine
            continue
        if _cann(inventory) < _FIRST_CANN[memory]:
            first, found = ".".join(map(str, _FIRST_CANN[memory])), inventory.versions.get("cann", "unknown")
            raise UserError(f"{title} needs CANN {first} or later, but its version here is {found}")
        if memory == "symmetric" and MEMORY_POOL_CALL not in inventory.vendor_calls:
            raise UserError(
                f"{title} needs {MEMORY_POOL_CALL}, which torch-npu {inventory.versions['torch_npu']} lacks"
            )


def require_ranks(locations: Sequence[RankLocation]) -> None:
    """Refuses ranks that skip a device, since under zero copy each process moves to the device of its local rank."""
    for server in by_server(locations):
        devices = [location.device for location in server]
        if None not in devices and set(devices) != set(range(len(devices))):
            raise UserError(
                f"{_TITLES['zero_copy']} needs each server's ranks on its first devices, but {server[0].host} "
                f"would use {', '.join(map(str, devices))}; choose them with one ASCEND_RT_VISIBLE_DEVICES per host"
            )


def zero_copy_variables(locations: Sequence[RankLocation]) -> dict[int, dict[str, str]]:
    """Returns the variables that torchrun would give each rank. Without any one of them, zero copy stays off."""
    index = {location.rank: number for number, location in enumerate(locations)}
    return {
        location.rank: {
            "RANK": str(index[location.rank]),
            "LOCAL_RANK": str(location.device),
            "GROUP_RANK": str(number),
            "LOCAL_WORLD_SIZE": str(len(server)),
        }
        for number, server in enumerate(by_server(locations))
        for location in server
    }


def obstacle(case: Case, inventory: Inventory, groups: Sequence[Sequence[RankLocation]]) -> str:
    """Returns why this case might not really have its memory mode, or ''."""
    if case.memory == "plain":
        return ""
    settings = inventory.settings | env_values(case.env)
    needs = [_call_needs(case, inventory.family, settings)]
    if inventory.family == "A3":
        needs += [_group_needs(case, inventory, settings, group) for group in groups]
    return next((f"{_TITLES[case.memory]} needs {need}" for need in needs if need), "")


def _call_needs(case: Case, family: str, settings: Mapping[str, str]) -> str:
    if case.collective not in (collectives := _COLLECTIVES[case.memory][family]):
        return f"one of {', '.join(collectives)}"
    if case.algorithm not in ("native", "bytes"):
        return "HCCL's own call, not a tree"
    if (mode := settings.get(EXPANSION_MODE) or "AI_CPU") not in ("AI_CPU", "AICPU_TS"):
        return f"the AI CPU mode, but {EXPANSION_MODE} is {mode}"
    if case.accelerator not in ("default", "aicpu_ts"):
        return f"the AI CPU mode, not {case.accelerator}"
    if settings.get("HCCL_DETERMINISTIC", "").lower() not in ("", "false"):
        return "HCCL_DETERMINISTIC to be off"
    if settings.get("PYTORCH_NO_NPU_MEMORY_CACHING") == "1":
        return "PYTORCH_NO_NPU_MEMORY_CACHING to be off"
    if case.reduce_op == "prod" or (case.reduce_op and case.dtype == "int64"):
        return "a reduction that the links can do, which prod and int64 are not"
    return "calls that are not captured in a graph" if case.timing == "graph" else ""


def _group_needs(case: Case, inventory: Inventory, settings: Mapping[str, str], group: Sequence[RankLocation]) -> str:
    ranks_in = Counter(location.place // prod(SERVER_GRIDS["A3"]) for location in group)
    if len(set(ranks_in.values())) > 1 or min(ranks_in.values()) < 2:
        return "the same number of ranks in each server, and at least two"
    if case.memory == "symmetric" and crosses_roce(group, settings):
        return "a group that RoCE does not join"
    retry = settings.get(_RETRY, "")
    unsure = not retry and len(ranks_in) > 1 and () < _cann(inventory) < _RETRY_IS_HARMLESS_FROM
    if unsure or re.search(r":\s*1", retry):
        return f"{_RETRY} to be 0 on every level"
    copied = max(_COPIED_PER_SERVER * len(ranks_in), _COPIED_PER_RANK * len(group))
    if case.size_bytes <= copied:
        return f"a size above {format_size(copied)} on this group, or HCCL may still copy"
    return ""
