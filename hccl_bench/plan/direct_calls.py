"""Where --calls direct is possible."""

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import NOT_TREES, Case
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.operations.direct import HCCL_FUNCTIONS


def require_hccl(inventory: Inventory, call_paths: set[str]) -> None:
    if "direct" in call_paths and not inventory.traits.ascend:
        raise UserError(f"--calls direct calls libhccl, but the backend here is {inventory.backend}; leave it out")


def unreachable(inventory: Inventory, collective: str) -> str:
    """Says why libhccl's function for this collective cannot be called on this machine, or returns ''."""
    function = HCCL_FUNCTIONS[collective]
    if function in inventory.vendor_calls or "torch_npu" not in inventory.versions:  # a dry run examines no machine
        return ""
    if inventory.vendor_calls.isdisjoint(HCCL_FUNCTIONS.values()):
        return "libhccl.so or torch-npu's communicator cannot be reached here"
    return f"this version of CANN has no {function}"


def obstacle(inventory: Inventory, case: Case) -> str:
    """Says why this case cannot be a direct call, or returns ''."""
    if case.collective not in HCCL_FUNCTIONS or case.algorithm not in NOT_TREES:
        return "--calls direct is only for HCCL's own collectives, and not for fused operations or trees"
    return unreachable(inventory, case.collective)
