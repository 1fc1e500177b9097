"""Why a case cannot be measured as asked: the reasons on skipped rows."""

from collections import Counter
from collections.abc import Sequence

from packaging.version import Version

from hccl_bench.base.units import format_size
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.support import refusal
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.trees.schedule import MAX_LOOPS
from hccl_bench.operations.trees.tree import TREE_COLLECTIVES
from hccl_bench.operations.workload import Workload
from hccl_bench.plan.env_axis import env_values
from hccl_bench.plan.row import NOT_TREES, Row
from hccl_bench.timing.modes import TIMINGS

_USABLE_SHARE = 0.9
_CPU_RANK_BYTES = 96 << 20  # a forked worker before it has any buffer
_COMMUNICATOR_BYTES = 1 << 30  # HCCL's own buffers, with room for a second communicator


def curve_obstacle(inventory: Inventory, row: Row) -> str:
    """What rules out every size of the row's curve, or ''."""
    collective = COLLECTIVES[row.collective]
    if row.num_devices < collective.least_devices:
        return f"{collective.name} needs at least {collective.least_devices} devices"
    if row.algorithm not in NOT_TREES and collective.name not in TREE_COLLECTIVES:
        return f"trees describe only {', '.join(TREE_COLLECTIVES)}"
    if reason := refusal(inventory.family, collective, DTYPES[row.dtype], row.reduce_op):
        return reason
    if row.reduce_op != "sum" and _always_sums(inventory, row):
        return f"before torch 2.9, gloo's reducescatter sums when asked for {row.reduce_op}"
    return TIMINGS[row.timing].obstacle(row, inventory.family, inventory.settings | env_values(row.env))


def _always_sums(inventory: Inventory, row: Row) -> bool:
    if (inventory.backend, row.collective, row.algorithm) != ("gloo", "reducescatter", "native"):
        return False
    return "torch" in inventory.versions and Version(inventory.versions["torch"]).release < (2, 9)


def memory_budget(inventory: Inventory, locations: Sequence[RankLocation]) -> int:
    """The bytes of buffers that each of these ranks can hold, all at once."""
    if not inventory.on_cpu:
        return max(int(inventory.memory * _USABLE_SHARE) - _COMMUNICATOR_BYTES, 0)
    sharing = max(Counter(location.machine for location in locations).values())
    # Half, because gloo makes a working copy of its own.
    return max(int(inventory.memory * _USABLE_SHARE) // sharing - _CPU_RANK_BYTES, 0) // 2


def size_obstacle(workload: Workload, budget: int, max_memory: int | None) -> str:
    if workload.is_tree and (not workload.slots.chunk or len(workload.slots.loops) > MAX_LOOPS):
        return f"a CCL buffer of {workload.ccl_bytes} bytes would take over {MAX_LOOPS:,} loops; raise --ccl-buffer"
    needed = workload.footprint()
    if needed <= min(budget, max_memory or budget):
        return ""
    limit = f"--max-memory is {format_size(max_memory)}" if max_memory and max_memory < needed else "more than is free"
    return f"needs {needed} bytes ({format_size(needed)}) of memory per rank; {limit}"
