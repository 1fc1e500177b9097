"""Why a case cannot be measured as asked: the reasons on skipped rows."""

from collections import Counter
from collections.abc import Mapping, Sequence

from hccl_bench.base.units import format_size
from hccl_bench.cases.case import NOT_TREES, Case
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.support import copies_shares, refusal, version_refusal
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.experts.shape import buffsize_mb
from hccl_bench.operations.operation import Site
from hccl_bench.operations.registry import OPERATIONS, called_operation, operation_of
from hccl_bench.operations.trees.tree import TREE_COLLECTIVES
from hccl_bench.operations.workload import Workload
from hccl_bench.plan import direct_calls
from hccl_bench.plan.env_axis import env_values
from hccl_bench.timing.modes import TIMINGS

_USABLE_SHARE = 0.9
_CPU_RANK_BYTES = 96 << 20  # a forked worker before it has any buffer
_RUNTIME_BYTES = 600 << 20  # what the backend takes on a device, besides the buffers that HCCL_BUFFSIZE sets


def curve_obstacle(inventory: Inventory, case: Case) -> str:
    """Returns what rules out every size of the case's curve, or ''."""
    operation = called_operation(case)
    if case.num_devices < operation.least_devices:
        return f"{operation.name} needs at least {operation.least_devices} devices"
    if case.algorithm not in NOT_TREES and operation.name not in TREE_COLLECTIVES:
        return f"trees describe only {', '.join(TREE_COLLECTIVES)}"
    if case.algorithm == "native" and operation.vendor_call and operation.vendor_call not in inventory.vendor_calls:
        return f"this version of torch-npu has no {operation.vendor_call}"
    if reason := refusal(inventory.family, operation, DTYPES[case.dtype], case.reduce_op, case.is_direct):
        return reason
    if case.is_direct and (reason := direct_calls.obstacle(inventory, case)):
        return reason
    if not case.is_direct and (reason := version_refusal(inventory.family, inventory.versions, case)):
        return reason
    return TIMINGS[case.timing].obstacle(case, inventory.family, inventory.settings | env_values(case.env))


def memory_needed(workload: Workload, family: str) -> int:
    """Returns the bytes that the busiest rank holds. A copy is freed only after its call, so two may be alive."""
    copies = 2 * workload.case.size_bytes if copies_shares(family, workload.case) else 0
    return operation_of(workload.case).footprint(workload) + workload.evict_bytes + copies


def memory_budget(inventory: Inventory, locations: Sequence[RankLocation]) -> int:
    """Returns the bytes of buffers that each of these ranks can hold, all at once."""
    if not inventory.on_cpu:
        return max(int(inventory.memory * _USABLE_SHARE) - _RUNTIME_BYTES, 0)
    sharing = max(Counter(location.machine for location in locations).values())
    # Half, because gloo makes a working copy of its own.
    return max(int(inventory.memory * _USABLE_SHARE) // sharing - _CPU_RANK_BYTES, 0) // 2


def communicator_bytes(case: Case, settings: Mapping[str, str]) -> int:
    """Returns what HCCL takes on each rank. Every communicator has one buffer to send and one to receive."""
    communicators = 2 if case.algorithm == "native" and OPERATIONS[case.collective].needs_private_group else 1
    return communicators * 2 * (buffsize_mb(settings) << 20)


def size_obstacle(workload: Workload, inventory: Inventory, site: Site, budget: int, max_memory: int | None) -> str:
    if reason := operation_of(workload.case).obstacle(workload, site):
        return reason
    needed = memory_needed(workload, inventory.family)
    for_hccl = communicator_bytes(workload.case, site.settings) if inventory.traits.ascend else 0
    if max_memory and max_memory < needed:
        limit = f"--max-memory is {format_size(max_memory)}"
    elif needed > budget:
        limit = "that is more than is free"
    elif needed + for_hccl > budget:
        limit = f"that is more than is free beside the {format_size(for_hccl)} that HCCL_BUFFSIZE takes"
    else:
        return ""
    return f"needs {needed} bytes ({format_size(needed)}) of memory per rank; {limit}"
